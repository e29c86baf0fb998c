"""Q, T², their limits, the reconstruction and the particular components."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from analysis_cases import BLOCKS, COUNTS, DATA, FRAMES, REPEATED, left_by, standard, with_gaps
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA

import xgcca


def pca(count, **settings):
    return xgcca.RGCCA.from_method(
        "pca", n_components=count, scale_block=None, tol=1e-12, **settings
    )


def test_pca_leaves_its_later_components():
    frame, x = FRAMES["block_1"], BLOCKS["block_1"]
    result = xgcca.residuals(pca(2, scale=False).fit([frame]), [frame])
    whole, two = PCA().fit(x), PCA(2).fit(x)
    scores = whole.transform(x)
    assert list(result.q[0].index) == list(frame.index)
    assert_allclose(result.q[0], (scores[:, 2:] ** 2).sum(axis=1))
    assert_allclose(result.t2[0], (scores**2 / whole.explained_variance_)[:, :2].sum(axis=1))
    rebuilt = pd.DataFrame(two.inverse_transform(scores[:, :2]), frame.index, frame.columns)
    pd.testing.assert_frame_equal(result.reconstruction[0], rebuilt)
    assert_allclose(result.particular_weights[0], whole.components_[2:4].T, atol=1e-7)
    assert_allclose(result.particular_scores[0], scores[:, 2:4], atol=1e-7)
    assert_allclose(result.particular_variance[0], whole.explained_variance_ratio_[2:4])


def test_new_rows_are_reconstructed_as_pls_does():
    x, y = BLOCKS["block_1"], DATA.latent[:, 0]
    model = xgcca.MultiblockRegressor(xgcca.RGCCA(3)).fit([x[:60]], y[:60])
    pls = PLSRegression(3).fit(x[:60], y[:60])
    result = xgcca.residuals(model, [x[60:61]], reference=[x[:60]])
    assert_allclose(result.reconstruction, [pls.inverse_transform(pls.transform(x[60:61]))])
    with pytest.raises(ValueError, match="training blocks too, as reference="):
        xgcca.residuals(model, [x[20:]])


@pytest.mark.parametrize("seed", range(2))
def test_the_limits_hold_their_level_and_tell_two_faults_apart(seed):
    rng = np.random.default_rng(seed)
    loadings = 2 * rng.normal(size=(2, 30))
    x = rng.normal(size=(4400, 2)) @ loadings + rng.normal(size=(4400, 30))
    x[-2] += 8 * loadings[0]
    x[-1, :3] += [9, -9, 9]
    training, new = [x[:400]], [x[400:]]
    model = pca(2).fit(training)
    for result in xgcca.residuals(model, training), xgcca.residuals(model, new, reference=training):
        table = result.table()
        assert 0.025 < (table.q > table.q_limit).mean() < 0.075
        assert 0.025 < (table.t2 > table.t2_limit).mean() < 0.075
    assert table.t2.idxmax() == len(table) - 2
    assert table.q.idxmax() == len(table) - 1
    assert table.outlier[-2:].all()
    assert_allclose(result.t2_limit[0], 2 * 399 * 401 / (400 * 398) * stats.f.ppf(0.95, 2, 398))


def test_a_blocks_own_factor_is_its_particular_component():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(2, 300, 1))
    blocks = {name: shared * rng.normal(size=60) + rng.normal(size=(300, 60)) for name in "abc"}
    blocks["b"] += own * rng.normal(size=60)
    result = xgcca.residuals(xgcca.GCCA(1).fit(blocks), blocks)
    assert abs(np.corrcoef(result.particular_scores["b"][:, 0], own[:, 0])[0, 1]) > 0.95
    assert result.particular_variance["b"][0] > 8 * result.particular_variance["a"][0]


def test_weights_count_rows():
    weighted = xgcca.residuals(xgcca.GCCA(2).fit(BLOCKS, sample_weight=COUNTS), BLOCKS)
    repeated = xgcca.residuals(xgcca.GCCA(2).fit(REPEATED), REPEATED)
    for name in ("q", "t2", "reconstruction", "particular_scores"):
        own = getattr(weighted, name)["block_1"].repeat(COUNTS, axis=0)
        assert_allclose(own, getattr(repeated, name)["block_1"], atol=1e-8)
    assert weighted.q_limit == pytest.approx(repeated.q_limit)
    assert weighted.t2_limit == pytest.approx(repeated.t2_limit)


@pytest.mark.parametrize(("rule", "absent"), [("mean", 0), ("mask", 9), ("drop", 9)])
def test_gaps_are_left_out_and_absent_rows_have_no_distance(rule, absent):
    blocks = with_gaps(absent)
    model = xgcca.RGCCA(2, superblock=True, scale=False, scale_block=None, missing=rule).fit(blocks)
    result, scores = xgcca.residuals(model, blocks), model.transform(blocks)["superblock"]
    for name, x in blocks.items():
        left = pd.DataFrame(left_by(scores, x))
        assert_allclose(result.q[name], (left**2).mean(axis=1) * x.shape[1])
        assert_allclose(x - result.reconstruction[name], left, atol=1e-8)
    assert rule == "drop" or np.isfinite(result.reconstruction["block_2"]).all()


def test_a_tensor_keeps_its_labels():
    data = xgcca.datasets.make_multiway(40, [(4, 3)])
    cube = xr.DataArray(data.blocks["block_1"], {"nm": [1, 2, 4, 8]}, ["sample", "nm", "time"])
    model = xgcca.MGCCA(2, scale_block=None).fit({"cube": cube}, data.latent[:, 0])
    result = xgcca.residuals(model, {"cube": cube})
    left = cube - result.reconstruction["cube"]
    assert_allclose((left**2).sum(["nm", "time"]), result.q["cube"])
    assert result.particular_weights["cube"].dims == ("nm", "time", "component")


def test_a_block_that_its_scores_span_has_no_outliers_in_q():
    blocks = [BLOCKS["block_1"], BLOCKS["block_2"][:, :2]]
    result = xgcca.residuals(xgcca.RGCCA(2).fit(blocks), blocks)
    assert not result.q[1].any()
    assert not result.particular_variance[1].any()
    assert result.q[0].all()


def test_a_wide_sparse_block_is_never_made_dense():
    rng = np.random.default_rng(0)
    wide = sparse.random_array((1000, 20_000), density=0.004, format="csr", rng=rng)
    wide += sparse.csr_array((np.ones(20_000), (np.arange(20_000) % 1000, np.arange(20_000))))
    blocks, y = [wide], rng.normal(size=1000)
    model = xgcca.RGCCA(1, scale_block=None).fit(blocks, y)
    tracemalloc.start()
    try:
        q, shares = xgcca.residuals(model, blocks).q[0], xgcca.variance_explained(model, blocks)
        assert tracemalloc.get_traced_memory()[1] < 1000 * 20_000
    finally:
        tracemalloc.stop()
    assert_allclose(shares[0], model.explained_variance_[0])
    assert_allclose(q.mean(), 20_000 * (1 - shares[0]))
    narrow = [wide[:, :50]]
    model = xgcca.RGCCA(1, scale_block=None).fit(narrow, y)
    left = left_by(model.scores_[0], standard(narrow[0].toarray()))
    assert_allclose(xgcca.residuals(model, narrow).q[0], (left**2).sum(axis=1))


def test_tiny_residuals_survive_single_precision():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 40)) + 1e-3 * rng.normal(size=(100, 40))
    double, single = (
        xgcca.residuals(pca(2).set_params(tol=1e-6).fit([own]), [own]) for own in (x, np.float32(x))
    )
    assert_allclose(single.q[0], double.q[0], rtol=0.01)


def test_the_limit_holds_for_new_rows_of_a_wide_block():
    x = xgcca.datasets.make_linear(660, (2000,)).blocks["block_1"]
    table = xgcca.residuals(pca(2).fit([x[:60]]), [x[60:]], reference=[x[:60]]).table()
    assert 0.01 < (table.q > table.q_limit).mean() < 0.1


def test_a_cell_that_no_row_has_is_not_reconstructed():
    tensors = 100 + np.random.default_rng(0).standard_normal((2, 30, 4, 3))
    tensors[0, :, 1, 2] = np.nan
    blocks = list(tensors)
    reconstruction = xgcca.residuals(
        xgcca.MGCCA(missing="mask").fit(blocks), blocks
    ).reconstruction[0]
    assert (np.isnan(reconstruction) == np.isnan(tensors[0])).all()
