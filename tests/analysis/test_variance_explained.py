"""The common scores, and what they explain."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from analysis_cases import BLOCKS, COUNTS, DATA, FRAMES, REPEATED, r_squared, standard, with_gaps
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA

import xgcca

MODELS = {
    "superblock": xgcca.RGCCA(2, superblock=True),
    "mean of scores": xgcca.RGCCA(2),
    "GCCA": xgcca.GCCA(2),
    "NGCANO": xgcca.NGCANO(2, hidden=2, penalty=1e-2),
}


def expected(model, blocks, preprocessed):
    scores = np.asarray(xgcca.common_scores(model, blocks))
    return [[r_squared(score, x) for x in preprocessed] for score in scores.T]


@pytest.mark.parametrize("name", MODELS)
def test_it_is_the_r_squared_of_each_block_on_each_common_score(name):
    model = MODELS[name].fit(FRAMES)
    table = xgcca.variance_explained(model, FRAMES)
    assert (list(table.index), list(table)) == (["component_1", "component_2"], list(FRAMES))
    assert_allclose(table, expected(model, FRAMES, [standard(x) for x in BLOCKS.values()]))


def test_the_common_scores_are_the_models_own_or_else_the_blocks_mean():
    model = xgcca.RGCCA(2, superblock=True).fit(BLOCKS)
    assert_allclose(xgcca.common_scores(model), model.scores_["superblock"])
    model = xgcca.GCCA(2).fit(BLOCKS)
    assert_allclose(xgcca.common_scores(model), model.variates_ * (80 * model.eigenvalues_) ** 0.5)
    model = xgcca.RGCCA([2, 2, 1]).fit(BLOCKS, DATA.latent[:, 0])
    first, second, third, _ = map(standard, model.scores_.values())
    common = xgcca.common_scores(model, BLOCKS)
    assert_allclose(common[:, :1], (first[:, :1] + second[:, :1] + third) / 3)
    assert_allclose(
        abs(common[:, 1]), abs(first + second * np.sign((first * second).sum(0)))[:, 1] / 2
    )


def test_a_factor_of_one_block_does_not_look_shared():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(2, 300, 1))
    blocks = {name: shared * rng.normal(size=20) + rng.normal(size=(300, 20)) for name in "abc"}
    blocks["b"] += 1.2 * own * rng.normal(size=20)
    model = xgcca.RGCCA.from_method("mfa", n_components=2).fit(blocks)
    table = xgcca.variance_explained(model, blocks)
    assert table.loc["component_1"].min() > 0.15
    assert table.loc["component_2", "b"] > 0.25 > 0.02 > table.loc["component_2", ["a", "c"]].max()
    about = model.summary().tables[0]
    shown = [row[about.header.index("explained by the superblock")] for row in about.rows[:3]]
    assert shown == [f"{first:.1%}, {second:.1%}" for first, second in table.T.to_numpy()]


def test_new_rows_are_scaled_as_in_training_and_may_lack_blocks():
    model = xgcca.GCCA(2).fit({name: x[:50] for name, x in BLOCKS.items()})
    new = {name: BLOCKS[name][50:] for name in ("block_3", "block_1")}
    scaled = [new[name] / BLOCKS[name][:50].std(axis=0) for name in ("block_1", "block_3")]
    assert_allclose(xgcca.variance_explained(model, new), expected(model, new, scaled))


@pytest.mark.parametrize("name", ["superblock", "mean of scores", "GCCA"])
def test_the_training_rows_keep_their_weights(name):
    repeated = xgcca.variance_explained(MODELS[name].fit(REPEATED), REPEATED)
    model = MODELS[name].fit(FRAMES, sample_weight=COUNTS)
    backwards = {name: frame[::-1] for name, frame in FRAMES.items()}
    assert_allclose(xgcca.variance_explained(model, backwards), repeated, rtol=1e-5)


@pytest.mark.parametrize(("rule", "absent"), [("mean", 0), ("mask", 9), ("drop", 9)])
def test_only_observed_cells_count(rule, absent):
    blocks = with_gaps(absent)
    model = xgcca.RGCCA(2, superblock=True, scale=False, missing=rule).fit(blocks)
    assert_allclose(
        xgcca.variance_explained(model, blocks), expected(model, blocks, blocks.values())
    )


def test_tensors_and_a_response():
    data = xgcca.datasets.make_multiway(50, [(4, 3)])
    (tensor,), y = data.blocks.values(), data.latent[:, :1]
    model = xgcca.MultiblockRegressor(xgcca.MGCCA(2)).fit(data.blocks, y[:, 0])
    table = xgcca.variance_explained(model, data.blocks, y[:, 0])
    assert_allclose(table, expected(model, data.blocks, [tensor.reshape(50, -1), y]))


def test_covariates_are_removed_first():
    age, site = DATA.latent[:, :1] + 5, np.arange(80) % 3
    blocks = xgcca.Blocks(BLOCKS, covariates=age, within=site)
    model, design = xgcca.GCCA(2).fit(blocks), np.c_[age, np.eye(3)[site]]
    left = [standard(x - design @ np.linalg.lstsq(design, x)[0]) for x in BLOCKS.values()]
    assert_allclose(xgcca.variance_explained(model, blocks), expected(model, blocks, left))


@pytest.mark.parametrize(
    "convert", [sparse.csr_array, lambda x: da.from_array(x, (30, -1)), pl.DataFrame]
)
def test_the_container_does_not_matter(convert):
    blocks = {name: x * (x > 0) for name, x in BLOCKS.items()}
    model, other = xgcca.GCCA(2).fit(blocks), {name: convert(x) for name, x in blocks.items()}
    table = xgcca.variance_explained(xgcca.GCCA(2).fit(other), other, library="polars")
    assert_allclose(table.drop("component"), xgcca.variance_explained(model, blocks))


def test_any_backend(backend):
    blocks = {name: backend.asarray(x) for name, x in BLOCKS.items()}
    model, host = xgcca.GCCA(2).fit(blocks), xgcca.GCCA(2).fit(BLOCKS)
    assert_allclose(xgcca.variance_explained(model, blocks), xgcca.variance_explained(host, BLOCKS))
    assert_allclose(
        xgcca.residuals(model, blocks).table().q, xgcca.residuals(host, BLOCKS).table().q
    )


def test_the_per_cent_of_inertia_is_that_of_pca():
    x = BLOCKS["block_1"]
    percent = 100 * PCA(3).fit(standard(x)).explained_variance_ratio_
    by_column = xgcca.inertia(xgcca.GCCA(3).fit(dict(pd.DataFrame(x).items())))
    assert_allclose(by_column.percent, percent)
    assert_allclose(by_column.cumulative_percent, percent.cumsum())
    joined = xgcca.inertia(xgcca.RGCCA.from_method("pca", n_components=3).fit([x]))
    assert_allclose(joined.percent, percent, rtol=1e-6)
    with pytest.raises(TypeError, match="Without a superblock"):
        xgcca.inertia(xgcca.RGCCA().fit(BLOCKS))


def test_mfa_is_princes():
    prince, joined = pytest.importorskip("prince"), pd.concat(FRAMES.values(), axis=1)
    groups = {name: list(frame) for name, frame in FRAMES.items()}
    theirs = prince.MFA(n_components=2, engine="scipy").fit(joined, groups=groups)
    model = xgcca.RGCCA.from_method("mfa", n_components=2).fit(FRAMES)
    expected = np.c_[theirs.eigenvalues_, theirs.percentage_of_variance_]
    assert_allclose(xgcca.inertia(model)[["eigenvalue", "percent"]], expected, rtol=1e-6)
    assert_allclose(abs(xgcca.common_scores(model)), abs(theirs.row_coordinates(joined)), atol=1e-5)
