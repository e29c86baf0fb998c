"""Labels as users have them, through every estimator."""

import html
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from awkward_cases import (
    arrays,
    assert_same_directions,
    assert_same_scores,
    estimators,
    every_estimator,
    every_estimator_with_weights,
    every_linear_estimator,
    every_sweeping_estimator,
    frames,
    simulate,
)
from numpy.testing import assert_allclose, assert_array_equal

import xgcca

FACTORS = pd.DataFrame(simulate()[1]).rename(index="s{}".format)
GRADE = pd.qcut(FACTORS[0], 3, ["low", "mid", "high"])


def shuffled(labelled, seed=0):
    return labelled.sample(frac=1, random_state=seed)


def with_column(column):
    blocks = frames()
    return blocks | {"a": blocks["a"].assign(grade=column)}


@every_estimator
def test_rows_in_other_orders_are_matched(make):
    blocks = frames()
    mixed = blocks | {"b": shuffled(blocks["b"]), "c": shuffled(blocks["c"], 1)}
    weights = pd.Series(1 + np.arange(60) % 3, FACTORS.index)
    model = make().fit(mixed, FACTORS, shuffled(weights, 2), shuffled(weights, 3))
    expected = make().fit(blocks, FACTORS, weights, weights)
    assert_same_scores(model.scores_, expected.scores_)
    assert_same_scores(model.transform(mixed), expected.transform(blocks))
    assert all(scores.index.equals(FACTORS.index) for scores in model.scores_.values())
    assert model.score(mixed, shuffled(FACTORS, 4)) == pytest.approx(
        expected.score(blocks, FACTORS)
    )


@every_sweeping_estimator
@pytest.mark.parametrize("y", [FACTORS[0], GRADE], ids=["numbers", "classes"])
def test_the_outcome_is_matched(make, y):
    assert_same_scores(make(1).fit(frames(), shuffled(y)).scores_, make(1).fit(frames(), y).scores_)


@every_estimator
def test_partly_shared_rows(make):
    blocks = frames()
    partial = blocks | {"a": blocks["a"][5:], "b": blocks["b"][:-3]}
    for rule in ("raise", "mean"):
        with pytest.raises(ValueError, match=r"share 52 of 60 row labels.*'a' lacks 's0', 's1'"):
            make(missing=rule).fit(partial)
    dropped = make(missing="drop").fit(partial)
    assert_same_scores(dropped.scores_, make().fit({k: b[5:-3] for k, b in blocks.items()}).scores_)
    assert set(dropped.dropped_rows_) == set(FACTORS.index) - set(FACTORS.index[5:-3])
    union = make(missing="mask").fit(partial).scores_
    padded = {name: block.reindex(union["a"].index) for name, block in partial.items()}
    assert set(union["a"].index) == set(FACTORS.index)
    assert_same_scores(union, make(missing="mask").fit(padded).scores_)


@every_estimator
@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
def test_blocks_that_share_no_row_are_refused(make, rule):
    blocks = frames()
    with pytest.raises(ValueError, match=r"(?s)(?=.*\b0\b)(?=.*'[sS]0').*same type and spelling"):
        make(missing=rule).fit(blocks | {"b": blocks["b"].rename(str.upper)})


@every_estimator
def test_identical_indexes_may_repeat(make):
    blocks = {name: block.set_axis(np.arange(60) // 2) for name, block in frames().items()}
    scores = make().fit(blocks).scores_
    assert_same_scores(scores, make().fit(arrays()).scores_)
    assert_array_equal(scores["a"].index, np.arange(60) // 2)


@every_estimator
def test_unequal_row_counts_are_each_given(make):
    blocks = arrays()
    with pytest.raises(ValueError, match="'a' has 60, block 'b' has 59, block 'c' has 60"):
        make().fit(blocks | {"b": blocks["b"][1:]})


@every_estimator
def test_blocks_and_columns_in_another_order_are_matched(make):
    blocks = frames()
    model = make().fit(blocks)
    turned = {name: blocks[name].iloc[:, ::-1] for name in "cab"}
    assert_same_scores(model.transform(turned), model.scores_, atol=1e-9)
    as_polars = {name: pl.from_pandas(block) for name, block in turned.items()}
    assert_same_scores(model.transform(as_polars), model.scores_, atol=1e-9)
    with pytest.raises(ValueError, match="names 'd', but the blocks are 'a', 'b', 'c'"):
        model.transform(blocks | {"d": blocks["a"]})
    with pytest.raises(ValueError, match=r"block 'a'.*'extra' are unknown"):
        model.transform(blocks | {"a": blocks["a"].assign(extra=1.0)})


@every_sweeping_estimator
def test_a_connection_and_settings_in_another_order_are_matched(make):
    matrix = pd.DataFrame([[0, 1, 0.2], [1, 0, 0], [0.2, 0, 0]], list("abc"), list("abc"))
    by_position = make(connection=matrix.to_numpy(), tau=[0.1, 0.5, 0.9]).fit(frames())
    turned = matrix.loc[list("cab"), list("bca")]
    by_name = make(connection=turned, tau={"c": 0.9, "a": 0.1, "b": 0.5}).fit(frames())
    assert_same_scores(by_name.scores_, by_position.scores_, atol=0)
    with pytest.raises(ValueError, match="connection names 'z'"):
        make(connection=matrix.rename({"a": "z"})).fit(frames())
    with pytest.raises(ValueError, match="tau names 'z'"):
        make(tau={"z": 1}).fit(frames())


@estimators("GCCA", "NGCANO")
def test_block_weights_in_another_order_are_matched(make):
    by_name = make(block_weights={"c": 3, "a": 1, "b": 2}).fit(frames())
    assert_same_scores(by_name.scores_, make(block_weights=[1, 2, 3]).fit(frames()).scores_, atol=0)
    with pytest.raises(ValueError, match="block_weights names 'z'"):
        make(block_weights={"z": 1}).fit(frames())


@every_estimator
def test_a_column_missing_at_transform_is_named(make):
    blocks = frames()
    with pytest.raises(ValueError, match=r"block 'c'.*'c3' are missing"):
        make().fit(blocks).transform(blocks | {"c": blocks["c"].drop(columns="c3")})


@every_sweeping_estimator
def test_a_sparse_model_needs_only_the_columns_that_it_uses(make):
    blocks = frames(widths=(20, 3, 5))
    model = make(tau=1.0, sparsity={"a": 0.3}).fit(blocks)
    used = model.weights_["a"].any(axis=1)
    assert used.sum() < 12
    scores = model.transform(blocks | {"a": blocks["a"].loc[:, used]})
    assert_same_scores(scores, model.scores_, atol=1e-9)
    with pytest.raises(ValueError, match=f"{used.idxmax()!r} are missing"):
        model.transform(blocks | {"a": blocks["a"].drop(columns=used.idxmax())})


@every_estimator
def test_numbers_read_as_text_are_refused(make):
    blocks = frames()
    text = blocks["b"]["b1"].round(1).astype(str).mask(FACTORS.index == "s9", "n.d.")
    spoiled = blocks | {"b": blocks["b"].assign(b1=text)}
    for call in (make().fit, make(missing="mask").fit, make().fit(blocks).transform):
        with pytest.raises(ValueError, match=r"block 'b', column 'b1'.*'n\.d\.'"):
            call(spoiled)


@every_linear_estimator
def test_text_is_nominal(make):
    indicators = pd.get_dummies(GRADE, drop_first=True, dtype=float)
    expected = make().fit(frames() | {"a": frames()["a"].join(indicators)}).scores_
    for column in (GRADE.astype(str), GRADE.cat.as_unordered()):
        assert_same_directions(make().fit(with_column(column)).scores_, expected)


@every_estimator_with_weights
def test_an_ordered_categorical_is_its_ranks(make):
    expected = make().fit(with_column(GRADE.cat.codes)).scores_
    assert_same_scores(make().fit(with_column(GRADE)).scores_, expected)


@estimators("RGCCA", "MGCCA", "GCCA", "NGCANO")
@pytest.mark.parametrize("tau", [0.0, 0.5, 1.0])
def test_relabelling_nominal_levels_changes_nothing(make, tau):
    model = make(tau=tau) if "tau" in make().get_params() else make()
    scores = model.fit(with_column(GRADE.astype(str))).scores_
    renamed = GRADE.astype(str).map({"low": "a", "mid": "c", "high": "b"})
    assert_same_directions(scores, model.fit(with_column(renamed)).scores_, atol=1e-3)


@every_estimator
@pytest.mark.parametrize("column", [GRADE, GRADE.astype(str)], ids=["ordinal", "nominal"])
@pytest.mark.parametrize("left_out", ["low", "high"])
def test_a_category_absent_at_transform_keeps_the_encoding(make, column, left_out):
    model, rows = make().fit(with_column(column)), left_out != GRADE
    part = {name: block[rows] for name, block in with_column(GRADE.astype(str)).items()}
    expected = {name: scores[rows] for name, scores in model.scores_.items()}
    assert_same_scores(model.transform(part), expected, atol=1e-9)


@every_estimator
@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
def test_an_unseen_category_is_refused_or_missing(make, rule):
    text = GRADE.astype(str)
    model = make(missing=rule).fit(with_column(text))
    unseen = with_column(text.mask(text.index == "s4", "new"))
    if rule == "raise":
        with pytest.raises(ValueError, match="'new' in block 'a', column 'grade' was not seen"):
            model.transform(unseen)
        return
    scores = model.transform(unseen)
    assert_same_scores(scores, model.transform(with_column(text.mask(text.index == "s4"))), atol=0)
    assert scores["a"].isna().any(axis=1).sum() == (rule == "drop")


@every_estimator
@pytest.mark.parametrize("rule", ["mean", "drop", "mask"])
def test_nulls_are_nan(make, rule):
    blocks = frames()
    a = (10 * blocks["a"]).round().mask(np.eye(60, 4, dtype=bool))
    expected = make(missing=rule).fit(blocks | {"a": a}).scores_
    objects = a.astype(object).where(a.notna(), pd.NA)
    for nullable in (a.astype("Int64"), a.astype("Float64"), objects, pl.from_pandas(a)):
        assert_same_scores(make(missing=rule).fit(blocks | {"a": nullable}).scores_, expected)
        with pytest.raises(ValueError, match=r"missing value \(NaN\) in block 'a', column 'a0'"):
            make().fit(blocks | {"a": nullable})


@every_estimator
@pytest.mark.parametrize("column", [pd.date_range("2020", periods=60), FACTORS.index])
def test_dates_and_identifiers_are_refused(make, column):
    with pytest.raises((ValueError, TypeError), match="block 'a', column 'grade'"):
        make().fit(with_column(column))


@every_estimator
def test_labels_stay_text_in_the_summary(make):
    names = ["$5 < x$", "<script>alert(1)</script>", "Crème & <b>"]
    blocks = dict(zip(names, frames().values(), strict=True))
    blocks = {name: block.rename({"s0": "<i>"}) for name, block in blocks.items()}
    blocks[names[0]].iloc[0, 0] = np.nan
    summary = make(missing="drop").fit(blocks).summary()
    page = summary._repr_html_()
    assert not re.search("<(script|b|i)>", page)
    shown = html.unescape(re.sub("<[^>]*>", "", page))
    assert all(name in shown and name in str(summary) for name in [*names, "<i>"])


@every_estimator_with_weights
def test_names_come_back_on_weights(make):
    blocks = with_column(GRADE.astype(str))
    weights = make().fit(blocks).weights_
    assert list(weights["a"].index[:4]) == ["a0", "a1", "a2", "a3"]
    assert all(name.startswith("grade=") for name in weights["a"].index[4:])
    assert list(weights["b"].columns) == ["component_1", "component_2"]


def test_names_come_back_on_the_factors_of_a_tensor():
    blocks = frames(widths=(12, 3, 5))
    coordinates = {"sample": FACTORS.index, "time": [1.0, 2, 4, 8], "depth": list("xyz")}
    tensor = xr.DataArray(blocks["a"].to_numpy().reshape(60, 4, 3), coordinates, list(coordinates))
    model = xgcca.MGCCA(2, random_state=0).fit(blocks | {"a": tensor})
    time, depth = model.factors_["a"]["time"], model.factors_["a"]["depth"]
    assert time["time"].values.tolist() == [1, 2, 4, 8]
    assert model.weights_["a"].dims == ("time", "depth", "component")
    ratio = model.weights_["a"] / (time * depth)
    assert_allclose(ratio.std(["time", "depth"]), 0, atol=1e-9)
    turned = tensor.transpose("depth", "sample", "time").isel(time=[3, 1, 0, 2])
    assert_allclose(model.transform({"a": turned})["a"], model.scores_["a"], atol=1e-9)
