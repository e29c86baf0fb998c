import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback

from xgcca_backends import HOST, defer_over_rows, map_over_rows, sum_over_rows

RNG = np.random.default_rng(0)
TENSOR, MATRIX, WEIGHTS = RNG.normal(size=(200, 4, 3)), RNG.normal(size=(200, 5)), RNG.random(200)


def mixed_sources():
    """Chunked differently, along features too, with an empty chunk, a file and a plain vector."""
    tensor = da.from_array(TENSOR, chunks=((11, 0, *[9] * 21), (1, 3), (2, 1)))
    return [tensor, da.from_array(MATRIX, chunks=(64, 2)), zarr.array(MATRIX), None, WEIGHTS]


def by_row(tensor, matrix, file, nothing, weights):
    return weights[:, None, None] * tensor, (matrix * file).sum(axis=1).astype(np.float32)


def test_sum():
    def cross(tensor, matrix, file, nothing, weights):
        return np.einsum("nij,nk,nk,n->ijk", tensor, matrix, file, weights), weights.sum()

    expected = cross(TENSOR, MATRIX, MATRIX, None, WEIGHTS)
    for result, truth in zip(sum_over_rows(cross, mixed_sources(), HOST), expected, strict=True):
        assert isinstance(result, np.ndarray | np.float64)
        np.testing.assert_allclose(result, truth)


def test_map_is_eager_and_defer_is_lazy():
    expected = by_row(TENSOR, MATRIX, MATRIX, None, WEIGHTS)
    started = []
    with Callback(start=started.append):
        lazy = defer_over_rows(by_row, mixed_sources(), HOST)
        assert not started
        eager = map_over_rows(by_row, mixed_sources(), HOST)
        assert len(started) == 1
    for deferred, result, truth in zip(lazy, eager, expected, strict=True):
        assert (deferred.shape, deferred.dtype) == (truth.shape, truth.dtype)
        np.testing.assert_array_equal(result, truth)
        np.testing.assert_array_equal(deferred[50:70].compute(), truth[50:70])


def test_a_single_chunk():
    (total,) = sum_over_rows(lambda x: (x.sum(),), [da.from_array(MATRIX, chunks=-1)], HOST)
    assert total == pytest.approx(MATRIX.sum())


def test_joining_features_does_not_make_huge_tasks():
    by_column = da.from_array(MATRIX, chunks=(200, 1))
    with dask.config.set({"array.chunk-size": 2000}):
        (same,) = defer_over_rows(lambda x: (x,), [by_column], HOST)
    assert same.chunks[0] == (50,) * 4
    np.testing.assert_array_equal(same.compute(), MATRIX)
