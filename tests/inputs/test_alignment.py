"""Rows, columns and modes are matched by name, or refused; never paired by accident."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from toy_estimator import RowSums

from xgcca.inputs import between_blocks, per_block

rng = np.random.default_rng(1)
ROWS = [f"s{row}" for row in range(12)]
A = pd.DataFrame(rng.normal(size=(12, 3)), ROWS, ["x", "y", "z"])
B = pd.DataFrame(rng.normal(size=(12, 2)), ROWS, ["u", "v"])
TENSOR = xr.DataArray(
    rng.normal(size=(12, 3, 3)),
    {"sample": ROWS, "time": [0.5, 1.0, 2.0], "depth": list("abc")},
    ("sample", "time", "depth"),
)
ORDER = rng.permutation(12)


def plain(frame):
    return frame.reset_index(drop=True)


def test_outcome_weights_and_groups_follow_their_labels():
    numbers = pd.Series(np.arange(12.0), ROWS)
    data = RowSums()._read(
        [A, B.iloc[ORDER]], numbers.iloc[::-1], numbers.iloc[ORDER], numbers.iloc[ORDER] // 3
    )
    assert_array_equal(data.sources[1], B)
    assert_array_equal(data.sources[2][:, 0], numbers)
    assert_array_equal(data.weights, numbers)
    assert_array_equal(data.groups, np.arange(12) // 3)


def test_weights_may_have_more_labels_but_not_fewer():
    weights = pd.Series(np.arange(12.0), ROWS)
    assert_array_equal(RowSums()._read([A[3:], B[3:]], None, weights).weights, weights[3:])
    with pytest.raises(ValueError, match=r"sample_weight lacks 3 of the 12 row labels: 's0'"):
        RowSums(missing="drop")._read([A, B], None, weights[3:])


@pytest.mark.parametrize("unlabelled", [np.asarray, pl.from_pandas])
def test_unlabelled_rows_need_the_labelled_ones_to_agree(unlabelled):
    assert list(RowSums().fit([A, B, unlabelled(B)]).scores_[2].index) == ROWS
    with pytest.raises(ValueError, match="rows of block 2 have no labels"):
        RowSums().fit([A, B.iloc[ORDER], unlabelled(B)])
    with pytest.raises(ValueError, match="rows of y have no labels"):
        RowSums().fit([A, B.iloc[ORDER]], np.arange(12))


def test_a_labelled_outcome_leaves_results_as_arrays():
    model = RowSums().fit([A.to_numpy(), B.to_numpy()], A["x"].iloc[ORDER])
    assert all(type(scores) is np.ndarray for scores in model.scores_)


def test_a_shuffle_of_the_default_index_is_matched_with_a_warning():
    with pytest.warns(UserWarning, match="matched by label to the default index") as caught:
        data = RowSums()._read([plain(A), plain(B).iloc[ORDER]])
    assert_array_equal(data.sources[1], B)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_a_named_range_is_labels_like_any_other():
    blocks = [plain(A).rename_axis("id")[:8], plain(B).rename_axis("id")]
    assert RowSums(missing="drop")._read(blocks).n_rows == 8


@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([plain(A[4:]), plain(B)[4:]], "8 rows of block 0 have the default index"),
        ([plain(A[4:]), plain(B)], "block 0 has 8, block 1 has 12"),
        ([plain(A), B], "default index"),
        ([A.iloc[[0, 0, 1, 2]], B.iloc[[0, 1, 0, 2]]], r"repeat \('s0'\)"),
        ([A, B.rename(str.upper)], "same type and spelling"),
        ([A, B.set_index("u", append=True)], "has 2 levels"),
    ],
)
def test_no_rule_guesses_at_rows(blocks, message, rule):
    with pytest.raises(ValueError, match=message):
        RowSums(missing=rule).fit(blocks)


def test_index_levels_are_matched_by_name():
    index = pd.MultiIndex.from_product([range(3), range(4)], names=["subject", "visit"])
    data = RowSums()._read([A.set_axis(index), B.set_axis(index).swaplevel().sort_index()])
    assert_array_equal(data.sources[1], B)


def test_modes_and_their_coordinates_are_matched_by_name():
    model = RowSums().fit({"t": TENSOR, "b": B})
    moved = TENSOR.isel(sample=ORDER, time=[2, 0, 1], depth=[1, 0, 2]).transpose(
        "depth", "sample", "time"
    )
    scores = model.transform({"b": B, "t": moved})["t"]
    pd.testing.assert_frame_equal(scores, model.scores_["t"], check_names=False)
    with pytest.raises(ValueError, match=r"dimension 'time'.*2\.0 are missing; 3\.0 are unknown"):
        model.transform({"t": TENSOR.assign_coords(time=[0.5, 1.0, 3.0])})
    with pytest.raises(ValueError, match="without 'depth'"):
        model.transform({"t": TENSOR.rename(depth="layer")})


def test_the_row_dimension_is_the_one_that_the_tensors_share():
    other = TENSOR.rename(time="t", depth="d").transpose("t", "sample", "d")
    scores = RowSums().fit([other, TENSOR]).scores_
    assert scores[0].dims == ("sample", "component")
    assert scores[0]["sample"].values.tolist() == ROWS
    assert_allclose(scores[0], scores[1])


def test_scores_can_be_the_input_of_another_model():
    model = RowSums().fit(RowSums().fit([TENSOR, TENSOR]).scores_)
    assert model._by_variable(0, np.ones((2, 2))).dims == ("input_component", "component")


def test_repeated_column_names_are_taken_only_in_the_same_order():
    twice = A.set_axis(["x", "x", "z"], axis=1)
    model = RowSums().fit([twice, B])
    assert_allclose(model.transform([twice, B])[0], model.scores_[0])
    with pytest.raises(ValueError, match="some repeat"):
        model.transform([twice.iloc[:, ::-1], B])


def test_blocks_may_be_left_out_at_transform():
    by_name = RowSums().fit({"a": A, "b": B}, A["x"])
    assert list(by_name.scores_) == ["a", "b", "response"]
    assert list(by_name.transform({"b": B})) == ["b"]
    assert list(by_name.fit_transform({"a": A, "b": B}, A["x"])) == ["a", "b"]
    by_position = RowSums(response=0).fit([A[["x"]], A, B])
    assert_allclose(by_position.transform([A, B]), by_position.scores_[1:])
    assert by_position.transform([None, None, B])[:2] == [None, None]


def test_names_come_back_in_each_library():
    frame = pl.from_pandas(A).with_columns(c=pl.Series(list("pqr") * 4))
    model = RowSums().fit({"a": A, "t": TENSOR, "p": frame, "n": B.to_numpy()})
    assert list(model._by_variable(0, np.ones((3, 2))).index) == ["x", "y", "z"]
    weights = model._by_variable(1, np.ones((3, 3, 2)))
    assert weights.dims == ("time", "depth", "component")
    assert weights["time"].values.tolist() == [0.5, 1.0, 2.0]
    factors = model._per_mode(1, [model._by_mode(1, m, np.ones((3, 4)), rank=2) for m in (0, 1)])
    assert factors["depth"]["depth"].values.tolist() == list("abc")
    assert factors["depth"]["component"].values[1] == "component_1_term_2"
    assert model._by_variable(2, np.ones((6, 2)))["variable"].to_list()[2:4] == ["z", "c=p"]
    assert type(model._by_variable(3, np.ones((2, 2)))) is np.ndarray
    superblock = model._by_variable(4, np.ones((20, 2)))
    assert superblock.index[3] == ("t", (0.5, "a"))
    assert isinstance(RowSums().fit([frame, frame]).scores_[0], pl.DataFrame)


@pytest.mark.parametrize("labelled", [A, TENSOR, A.to_numpy()])
def test_changing_a_result_does_not_change_the_model(labelled):
    model = RowSums().fit([labelled, labelled])
    before = np.array(model.scores_[0])
    model.scores_[0][:] = 0
    assert_array_equal(model.scores_[0], before)


SCHEMA = RowSums()._read({"a": A, "b": B}).schema


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, [9, 9, 9]),
        ((1, 2), [(1, 2)] * 3),
        ([1, 2], [1, 2, 9]),
        (np.array([1, 2, 3]), [1, 2, 3]),
        ({"superblock": 1, "b": 2}, [9, 2, 1]),
        (pd.Series({"b": 1, "a": 2}), [2, 1, 9]),
    ],
)
def test_per_block_settings(value, expected):
    assert per_block(value, SCHEMA, "tau", 9, superblock=True) == expected


def test_settings_that_do_not_fit_the_blocks_are_refused():
    with pytest.raises(ValueError, match="tau names 'c', but the blocks are 'a', 'b'"):
        per_block({"c": 1}, SCHEMA, "tau", 0)
    with pytest.raises(ValueError, match="tau has 3 entries for the 2 blocks"):
        per_block([1, 1, 1], SCHEMA, "tau", 0)
    with pytest.raises(ValueError, match=r"connection has the shape \(3, 3\)"):
        between_blocks(np.eye(3), SCHEMA, "connection")
    with pytest.raises(ValueError, match="one row and one column for each"):
        between_blocks(pd.DataFrame([[1]], ["a"], ["a"]), SCHEMA, "connection")


def test_a_matrix_between_blocks_is_matched_by_name():
    frame = pd.DataFrame([[1, 2], [3, 4]], ["b", "a"], ["a", "b"])
    assert between_blocks(frame, SCHEMA, "connection").tolist() == [[3, 4], [1, 2]]
    assert between_blocks({"b": {"a": 5}}, SCHEMA, "connection").tolist() == [[0, 0], [5, 0]]
