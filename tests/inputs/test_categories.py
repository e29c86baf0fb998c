"""Which columns are categorical, how they are coded, and what only looks like a category."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from toy_estimator import RowSums

from xgcca.inputs import as_classes, with_indicators

OTHER = np.arange(12.0)
TEXT = ["red", "blue", "green"] * 4
SIZES = ["small", "medium", "large"]


def read(column, **settings):
    return RowSums(**settings)._read([column, OTHER])


@pytest.mark.parametrize(
    "column",
    [
        TEXT,
        np.array(TEXT),
        pd.Series(TEXT),
        pd.Series(TEXT, dtype="string"),
        pd.Categorical(TEXT, categories=["unused", "red", "green", "blue"]),
        pl.Series(TEXT),
        pl.Series(TEXT, dtype=pl.Categorical),
    ],
)
def test_labels_are_nominal_and_sorted(column):
    data = read(column)
    assert data.schema.blocks[0].categories == {0: ("blue", "green", "red")}
    assert data.schema.blocks[0].ordinal == ()
    assert_array_equal(with_indicators(data).sources[0][:3], np.eye(3)[[2, 0, 1]])
    as_response = with_indicators(read(column, response=0))
    assert_array_equal(as_response.sources[0][:3], [[0, 1], [0, 0], [1, 0]])


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(SIZES[::-1] * 4, SIZES, True),
        pl.Series(SIZES[::-1] * 4, dtype=pl.Enum(SIZES)),
    ],
)
def test_ordered_categoricals_are_ranks(column):
    data = with_indicators(read(column))
    assert data.schema.blocks[0].ordinal == (0,)
    assert_array_equal(data.sources[0][:3, 0], [2, 1, 0])


def test_indicators_keep_their_place_among_other_columns():
    frame = pd.DataFrame({"c": TEXT, "x": OTHER, "o": pd.Categorical(SIZES * 4, SIZES, True)})
    data = with_indicators(read(frame.assign(one="same", two=["no", "yes"] * 6)))
    block = data.schema.blocks[0]
    assert block.coordinates == (("c=blue", "c=green", "c=red", "x", "o", "one=same", "two=yes"),)
    assert (block.categories, block.ordinal) == ({4: tuple(SIZES)}, (4,))
    assert_array_equal(data.sources[0][2], [0, 1, 0, 2, 2, 1, 0])
    assert with_indicators(data) is data


def test_levels_override_the_dtype():
    frame = pd.DataFrame({"n": [30, 10, 20] * 4, "o": [0.5, 9, 2] * 4})
    frame["c"] = pd.Categorical([7, 8] * 6)
    data = read(frame, levels={0: {"n": "nominal", "o": "ordinal", "c": "numeric"}})
    assert data.schema.blocks[0].categories == {0: (10, 20, 30), 1: (0.5, 2, 9)}
    assert_array_equal(data.sources[0][:2], [[2, 0, 7], [0, 2, 8]])
    assert read(["1", "2", "3+"] * 4, levels=["nominal", None]).schema.blocks[0].categories


@pytest.mark.parametrize(
    ("column", "levels", "message"),
    [
        (TEXT, "ordinal", "labels have no order"),
        (TEXT, "numeric", "Numbers are expected in block 0, column 0, but it holds 'red'"),
        (TEXT, "interval", "levels is 'interval'"),
        (TEXT, [{"nope": "nominal"}, None], "levels names 'nope'"),
        (TEXT, [("nominal", "nominal"), None], "2 entries for the 1 columns"),
        (np.ones((12, 2, 2)), "nominal", "a tensor"),
        ([1, 2, np.inf] * 4, "nominal", "infinite value in block 0, column 0"),
    ],
)
def test_levels_that_cannot_hold_are_refused(column, levels, message):
    with pytest.raises(ValueError, match=message):
        read(column, levels=levels)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("name", "column", "message"),
    [
        ("v", ["1.5", "2", "n.d."] * 4, "stored as text, because of 'n.d.'"),
        ("v", ["<0.1"] * 9 + ["0.2", "0.3", "0.4"], "because of '<0.1'"),
        ("v", ["n.d."] * 11 + ["0.2"], "because of 'n.d.'"),
        ("v", ["1,5", "2,25"] * 6, "stored as text, such as '1,5'"),
        ("v", ["2020-01-05", "2021-11-30"] * 6, "holds dates"),
        ("v", [datetime.date(2020, 1, 1)] * 12, "(?i)of type date"),
        ("v", [datetime.datetime(2020, 1, 1)] * 12, "(?i)of type datetime"),
        ("v", [f"P{row}" for row in range(12)], "identifier"),
        ("patient_id", list(range(100, 112)), "identifier"),
    ],
)
def test_what_only_looks_like_data_is_refused(library, name, column, message):
    with pytest.raises((ValueError, TypeError), match=message) as error:
        read(library({"fine": OTHER, name: column}))
    assert f"block 0, column {name!r}" in str(error.value)


def test_distinct_whole_numbers_under_other_names_are_data():
    frame = pd.DataFrame({"lipid": range(12), "ID1": range(12), "id": OTHER})
    assert read(frame).sources[0].shape == (12, 3)


def test_a_few_new_rows_are_not_taken_for_identifiers():
    frame = pd.DataFrame({"dose_id": [1, 2, 3] * 4, "colour": TEXT})
    model = RowSums().fit([frame, OTHER])
    assert_array_equal(model.transform([frame[:3], None])[0], model.scores_[0][:3])


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (TEXT, ("blue", "green", "red")),
        ([True, False] * 6, (False, True)),
        (pd.Series([True, False] * 6, dtype="boolean"), (False, True)),
        (pl.Series([True, False] * 6), (False, True)),
        (["0", "1"] * 6, ("0", "1")),
        (pd.Categorical(SIZES * 4, SIZES, True), tuple(sorted(SIZES))),
        (as_classes([5, 3] * 6), (3, 5)),
        ([5, 3] * 6, None),
        (np.ones((12, 2)), None),
    ],
)
def test_an_outcome_is_classes_unless_it_is_numbers(y, classes):
    model = RowSums().fit([OTHER], y)
    assert model._schema.response == 1
    assert (model._schema.blocks[1].categories or {}).get(0) == classes
    assert model._schema.blocks[1].ordinal == ()
    assert_array_equal(model._read_new([OTHER], y).sources[1], model._read([OTHER], y).sources[1])


def test_the_response_is_given_once_and_exists():
    assert RowSums(response="b")._read({"a": OTHER, "b": TEXT}).schema.response == 1
    with pytest.raises(ValueError, match="Both y and response"):
        RowSums(response=0).fit([OTHER, OTHER], OTHER)
    with pytest.raises(ValueError, match="response='c' is neither"):
        RowSums(response="c").fit({"a": OTHER, "b": TEXT})
    with pytest.raises(ValueError, match=r"because of 'n\.d\.'"):
        RowSums().fit([OTHER], ["1.5", "2.5", "n.d."] * 4)


def test_a_category_without_weight_is_no_category():
    weights = np.array([0, 1, 1] * 4)
    data = RowSums()._read([TEXT, OTHER], sample_weight=weights)
    assert data.schema.blocks[0].categories == {0: ("blue", "green")}
    assert_array_equal(data.present[0], weights)
    assert np.isfinite(data.sources[0]).all()
    with pytest.raises(ValueError, match="missing value"):
        RowSums()._read([["red", None, *TEXT[2:]], OTHER], sample_weight=weights)


def test_a_missing_category_under_each_rule():
    frame = pd.DataFrame({"c": [None, *TEXT[1:]], "x": OTHER})
    with pytest.raises(ValueError, match=r"missing value \(NaN\) in block 0, column 'c'"):
        read(frame)
    assert read(frame, missing="drop").n_rows == 11
    filled = with_indicators(read(frame, missing="mean"))
    assert filled.gaps == (True, False)
    assert_array_equal(filled.sources[0][0], [np.nan, np.nan, np.nan, 0])
    assert read(frame, missing="mask").sources[0][0, 0] in (0, 1, 2)
    assert read(frame["c"], missing="mask").present[0][:2].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": -OTHER}, "not negative, but is -1.0 at position 1"),
        ({"sample_weight": OTHER * np.nan}, "must be finite"),
        ({"sample_weight": OTHER * 0}, "at least 2 rows of positive weight"),
        ({"sample_weight": TEXT}, "must hold numbers"),
        ({"sample_weight": np.ones((12, 2))}, "one value per row"),
        ({"sample_weight": OTHER[1:]}, "sample_weight has 11"),
        ({"groups": [None, *TEXT[1:]]}, "groups has missing labels"),
        ({"groups": pd.array([None, *TEXT[1:]], "string")}, "groups has missing labels"),
        ({"groups": pl.Series([None, *TEXT[1:]])}, "groups has missing labels"),
        ({"groups": np.ones((12, 2, 2))}, "one label per row"),
    ],
)
def test_bad_weights_and_groups_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RowSums().fit([OTHER, OTHER], **arguments)


def test_groups_may_be_dates_or_numbers_too_long_for_a_float():
    for groups in (pd.date_range("2020", periods=6).repeat(2), 2**60 + np.arange(12) // 2):
        assert_array_equal(RowSums()._read([OTHER, OTHER], groups=groups).groups, OTHER // 2)
