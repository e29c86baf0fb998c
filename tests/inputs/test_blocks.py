"""`Blocks` takes rows from every kind of block, by position, with their labels."""

import pickle

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import train_test_split
from toy_estimator import RowSums

from xgcca import Blocks
from xgcca_backends import to_host

X = np.arange(20.0).reshape(10, 2)
FRAME = pd.DataFrame(X, list("abcdefghij"))
KINDS = [
    X.tolist(),
    FRAME,
    pl.DataFrame(X),
    xr.DataArray(X[:, :, None]),
    anndata.AnnData(FRAME.rename(columns=str)),
    sparse.coo_array(X),
    da.from_array(X, chunks=3),
    zarr.array(X, chunks=(3, 2)),
]


@pytest.mark.parametrize(
    "key", [slice(2, 9, 3), [7, -1, 0], np.arange(10) % 3 == 0, 4, (np.array([3, 1]), ...)]
)
def test_rows_are_taken_from_every_kind(key):
    part = Blocks(KINDS)[key]
    expected = np.atleast_2d(X[key])
    assert part.shape == (len(expected), 2 * len(KINDS))
    assert_array_equal(np.asarray(part), np.tile(expected, len(KINDS)))
    assert list(part.index) == list(FRAME.index[(expected[:, 0] // 2).astype(int)])


def test_rows_are_taken_on_any_backend(backend):
    assert_array_equal(to_host(Blocks([backend.asarray(X)])[[3, 3, 0]].blocks[0]), X[[3, 3, 0]])


def test_labels_stay_matched_through_a_split():
    blocks = Blocks({"a": FRAME, "b": FRAME[::-1]})
    train, _, y, _ = train_test_split(blocks, X[:, 0], random_state=0)
    data = RowSums()._read(train, y)
    assert_array_equal(data.sources[0], data.sources[1])
    assert_array_equal(data.sources[0][:, :1], data.sources[2])
    assert_array_equal(np.asarray(pickle.loads(pickle.dumps(train))), np.asarray(train))


def test_rows_may_repeat_and_masks_follow_their_labels():
    blocks = Blocks([FRAME, FRAME[::-1]])
    assert_array_equal(np.asarray(blocks[[0, 0, 3]]), np.tile(X[[0, 0, 3]], 2))
    assert list(blocks[(FRAME[0] < 4)[::-1]].index) == ["a", "b"]


@pytest.mark.parametrize("rule", ["mask", "drop"])
def test_partly_shared_rows_give_one_result_for_each_row(rule):
    blocks = Blocks({"a": FRAME[:7], "b": FRAME[3:]})
    model = RowSums(missing=rule).fit(blocks, X[:, 0])
    for rows in ([9, 0, 4], [9, 8]):
        scores = model.transform(blocks[rows])
        assert list(scores.index) == list(FRAME.index[rows])
        expected = np.where(np.array(rows) < 7, X[rows].sum(axis=1), np.nan)
        assert_array_equal(np.asarray(scores)[:, 0], expected)


@pytest.mark.parametrize("rule", ["raise", "mask", "drop"])
def test_an_outcome_that_was_split_in_another_order_is_refused(rule):
    train, _, y, _ = train_test_split(Blocks([FRAME]), FRAME[0][::-1], random_state=0)
    with pytest.raises(ValueError, match="splits y by position"):
        RowSums(missing=rule).fit(train, y)


def test_what_blocks_cannot_do_is_refused():
    with pytest.raises(ValueError, match="block 0 has 10, block 1 has 9"):
        Blocks([X, X[1:]])
    with pytest.raises(IndexError, match="rows only"):
        Blocks([X, X])[:, 0]
    with pytest.raises(TypeError, match="labels in block 1, column 0"):
        np.asarray(Blocks([X, ["p", "q"] * 5]))
    with pytest.raises(ValueError, match="share 4 of 10 row labels"):
        RowSums().fit(Blocks([FRAME[:7], FRAME[3:]]))
