"""Gaps, weights and batches beside covariates and `within`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xgcca
from xgcca import GCCA, MGCCA, RGCCA, Blocks


def study(n, strength, shared=0.0, seed=0):
    """Cells (n, 12), the same with gaps in a third of the rows, and each way to adjust them."""
    rng = np.random.default_rng(seed)
    covariates, sites = rng.normal(size=(n, 3)), rng.integers(4, size=n)
    effects = {
        "covariates": covariates @ rng.normal(size=(3, 12)),
        "within": rng.normal(size=(4, 12))[sites],
    }
    rest = shared * rng.normal(size=(n, 1)) + rng.normal(size=(n, 12))
    gaps = (rng.random((n, 1)) < 1 / 3) & (rng.random((n, 12)) < 0.4)
    given = {"covariates": covariates + 50, "within": sites}
    return lambda *names: (
        cells := rest + strength * sum(effects[name] for name in names),
        np.where(gaps, np.nan, cells),
        {name: given[name] for name in names},
    )


DESIGNS = pytest.mark.parametrize("names", [["covariates"], ["within"], ["covariates", "within"]])


def halves(cells, design):
    return Blocks(np.hsplit(cells, 2), **design)


@DESIGNS
def test_imputing_leaves_no_trace_of_the_design(names):
    """The fit is the same however strong the effects are, so they cannot make blocks agree."""
    weak, strong = (
        GCCA(1, missing="mask").fit(halves(*study(1000, strength)(*names)[1:])).eigenvalues_
        for strength in (0.0, 5.0)
    )
    assert_allclose(strong, weak, atol=1e-3)
    assert 2 * strong[0] - 1 < 0.2


@DESIGNS
@pytest.mark.parametrize("rule", ["mask", "mean", "drop"])
def test_gaps_are_filled_around_each_rows_own_mean(names, rule):
    cells, gappy, design = study(600, 5.0, shared=1.0)(*names)
    model = RGCCA(missing=rule).fit(halves(gappy, design))
    filled = np.hstack(model.impute(halves(gappy, design)).blocks)
    # The noise is 1, and the design alone would leave √2.
    assert np.sqrt(np.mean((filled - cells)[np.isnan(gappy)] ** 2)) < 1.15


@DESIGNS
def test_tensors_on_dask_are_imputed_alike(names):
    _, gappy, design = study(200, 3.0, shared=1.0)(*names)
    tensor, other = gappy[:, :6].reshape(-1, 2, 3), gappy[:, 6:]
    dense, lazy = (
        MGCCA(missing="mask").fit(Blocks([own, other], **design)).criterion_
        for own in (tensor, da.from_array(tensor, (70, 1, 3)))
    )
    assert_allclose(lazy, dense, rtol=1e-6)


@pytest.mark.parametrize("rule", ["raise", "drop"])
def test_weighted_or_dropped_training_rows_are_recognised_within_labels(rule):
    cells, gappy, design = study(120, 3.0, shared=1.0)("within")
    blocks, weights = halves(gappy if rule == "drop" else cells, design), 1.0 + np.arange(120) % 4
    model = RGCCA(missing=rule).fit(blocks, sample_weight=weights)
    kept = ~np.isnan(np.hstack(blocks.blocks)).any(axis=1)
    wanted = xgcca.variance_explained(model, blocks[kept], sample_weight=weights[kept])
    assert_allclose(xgcca.variance_explained(model, blocks), wanted, atol=1e-9)
    assert xgcca.residuals(model, blocks).q_limit[0] > 0


def test_limits_for_new_rows_allow_for_the_covariates():
    rng, rates = np.random.default_rng(0), []
    for _ in range(20):
        factor = rng.normal(size=(460, 1))
        cells = [factor * rng.normal(size=20) + rng.normal(size=(460, 20)) for _ in "ab"]
        blocks = Blocks(cells, covariates=rng.normal(size=(460, 10)))
        found = xgcca.residuals(RGCCA().fit(blocks[:60]), blocks[60:], reference=blocks[:60])
        rates.append(
            [np.mean(found.q[0] > found.q_limit[0]), np.mean(found.t2[0] > found.t2_limit[0])]
        )
    assert_allclose(np.mean(rates, axis=0), 0.05, atol=0.025)


def test_a_site_that_lacks_a_block_is_named():
    cells, _, design = study(120, 3.0, shared=1.0)("within")
    for site, name in enumerate("abcd"):
        first = np.where(design["within"][:, None] == site, np.nan, cells[:, :6])
        sites = pd.DataFrame({"site": np.array(list("abcd"))[design["within"]]})
        with pytest.warns(UserWarning, match=f"No row of block 0 has '{name}' in the covariate"):
            RGCCA(missing="mask").fit(Blocks([first, cells[:, 6:]], covariates=sites))


@pytest.mark.parametrize("model", [GCCA(2), RGCCA(2, superblock=True)], ids=["gcca", "superblock"])
def test_tables_do_not_take_the_last_batch_for_all_rows(model):
    blocks = halves(study(100, 0.0, shared=1.0)("within")[0], {})
    wanted = xgcca.variance_explained(model.fit(blocks), blocks)
    model = model.__sklearn_clone__().partial_fit(blocks)
    assert_allclose(xgcca.variance_explained(model, blocks), wanted, atol=1e-6)
    model.partial_fit(blocks[:8])
    for table in (xgcca.variance_explained, xgcca.common_scores, type(model).impute):
        with pytest.raises(ValueError, match="partial_fit keeps only"):
            table(model, blocks)
    for plot in (xgcca.plot.individuals, xgcca.plot.biplot, xgcca.plot.correlation_circle):
        pytest.importorskip("matplotlib.pyplot").close(plot(model).figure)
