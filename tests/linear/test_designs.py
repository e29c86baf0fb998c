"""Supervised designs, settings for each component, and the remedies that errors name."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from linear_cases import planted
from numpy.testing import assert_allclose, assert_array_equal

import xgcca

REAL = Path(__file__).parents[3] / "shared" / "reference"
BLOCKS = dict(zip("abc", planted(np.random.default_rng(0), 45, (9, 8, 7)), strict=True))
CLASSES = np.array(["x", "y", "z"] * 15)
AMONG = 0.1 * (1 - np.eye(3))


@pytest.mark.parametrize(
    "design",
    [
        0.1,
        AMONG,
        AMONG.tolist(),
        pd.DataFrame(AMONG, list("cab"), list("cab")),
        {j: {k: 0.1 for k in "abc" if k != j} for j in "abc"},
    ],
)
def test_a_design_need_not_mention_the_response(design):
    whole = np.block([[AMONG, np.ones((3, 1))], [np.ones(3), 0]])
    model = xgcca.RGCCA.from_method("diablo", design=design).fit(BLOCKS, CLASSES)
    assert_array_equal(model.connection_, whole)
    expected = xgcca.RGCCA(connection=whole, scheme="horst", scale_block=None).fit(BLOCKS, CLASSES)
    assert_allclose(model.weights_["a"], expected.weights_["a"])


def test_a_response_may_be_any_block_and_the_only_link():
    model = xgcca.RGCCA(response="b", connection=[[0, 0.3], [0.3, 0]]).fit(BLOCKS)
    assert model.connection_.tolist() == [[0, 1, 0.3], [1, 0, 1], [0.3, 1, 0]]
    null = xgcca.RGCCA(response="b", connection=0).fit(BLOCKS)
    assert null.connection_.tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, None, "needs classes"),
        ({"design": -0.1}, CLASSES, "at least 0"),
        ({"design": 0.1, "connection": 0.2}, CLASSES, "only one"),
        ({"design": np.eye(2)}, CLASSES, "shape"),
        ({"n_components": 2, "n_nonzero": {"a": [1, 2, 3]}}, CLASSES, "3 values.*is 2"),
        ({"n_init": 10**9}, CLASSES, "at most 10000"),
    ],
)
def test_wrong_settings_are_refused(settings, y, message):
    with pytest.raises(ValueError, match=message):
        xgcca.RGCCA.from_method("diablo", **settings).fit(BLOCKS, y)


@pytest.mark.skipif(not REAL.exists(), reason="the real data sets are not distributed with xgcca")
def test_diablo_selects_what_mixomics_does_on_breast_tumours():
    counts = {"mrna": [8, 25], "mirna": [14, 5], "protein": [10, 5]}
    *frames, subtype = (
        pd.read_csv(REAL / "data" / f"tcga_train_{name}.csv", index_col=0)
        for name in (*counts, "subtype")
    )
    model = xgcca.RGCCA.from_method("diablo", n_components=2, design=0.1, n_nonzero=counts)
    model.fit(dict(zip(counts, frames, strict=True)), subtype.iloc[:, 0])
    theirs = pd.read_csv(REAL / "diablo" / "weights.csv", index_col=["block", "variable"])
    ours = pd.concat({name: model.weights_[name] for name in counts}).loc[theirs.index].to_numpy()
    products = ours * theirs.to_numpy()
    assert np.count_nonzero(products) >= 64


@pytest.mark.parametrize(
    ("name", "values"), [("n_nonzero", [2, 5]), ("sparsity", (0.5, 0.8)), ("tau", [0.2, "optimal"])]
)
def test_a_blocks_list_runs_over_components(name, values):
    by_block = xgcca.RGCCA(2, **{name: {"a": values, "c": values[0]}}).fit(BLOCKS)
    by_component = xgcca.RGCCA(2, **{name: [{"a": v, "c": values[0]} for v in values]}).fit(BLOCKS)
    assert_array_equal(by_block.weights_["a"], by_component.weights_["a"])


def test_a_block_with_fewer_components_needs_fewer_values():
    model = xgcca.RGCCA([2, 3, 3], n_nonzero={"a": [2, 5], "b": np.array([3, 1, 4])}).fit(BLOCKS)
    counts = [np.count_nonzero(model.weights_[name], axis=0).tolist() for name in "ab"]
    assert counts == [[2, 5], [3, 1, 4]]


@pytest.mark.parametrize(
    ("entry", "counts"),
    [
        ([(2, 3), (4, None)], [[2, 4], [3, 5]]),
        ({1: [2, 4]}, [[2, 4], [5, 5]]),
        ((2, 4), [[2, 2], [4, 4]]),
        ([2, 4], [[2, 2], [4, 4]]),
    ],
)
def test_a_tensor_takes_its_modes_counts_for_each_component(entry, counts):
    blocks = planted(np.random.default_rng(0), 40, [(6, 5), (4,)])
    model = xgcca.MGCCA(2, n_nonzero={0: entry}).fit(blocks)
    assert [np.count_nonzero(factor, axis=0).tolist() for factor in model.factors_[0]] == counts


def test_the_remedy_for_one_tensor_works():
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal(6), rng.standard_normal(5)
    tensor = np.einsum("n,i,j->nij", rng.standard_normal(40), first, second)
    with pytest.raises(ValueError, match=r"MGCCA\.from_method\('pca'\)"):
        xgcca.MGCCA().fit([tensor])
    factor = xgcca.MGCCA.from_method("pca").fit([tensor]).factors_[0][0][:, 0]
    assert abs(factor @ first) == pytest.approx(np.linalg.norm(first))
