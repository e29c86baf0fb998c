"""Rows that blocks lack at random leave a fit's reported association as complete rows give it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xgcca import GCCA, RGCCA
from xgcca_backends import to_host


def planted(n=3000, widths=(4, 5, 6), noise=0.5):
    """Blocks that share two factors, and the same with a fifth and most of two blocks absent."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n, 2)) * [1.5, 1.0]
    axes = [np.linalg.qr(rng.normal(size=(p, 2)))[0].T * p**0.5 for p in widths]
    whole = [factors @ own + noise * rng.normal(size=(n, own.shape[1])) for own in axes]
    holed = [block.copy() for block in whole]
    holed[0][rng.random(n) < 0.2] = np.nan
    holed[-1][: 7 * n // 10] = np.nan
    return whole, holed


def spread_ratio(scores):
    """Of the rows that lack the last block, over the others."""
    cut = 7 * len(scores) // 10
    return scores[:cut].std(axis=0) / scores[cut:].std(axis=0)


@pytest.mark.parametrize("tau", [0.0, 0.5])
@pytest.mark.parametrize("widths", [(4, 5), (4, 5, 6)])
def test_gcca(tau, widths):
    whole, holed = planted(widths=widths)
    kept = ~np.isnan(holed[0][:, 0])
    model = GCCA(1, tau=tau, missing="mask", block_weights=widths).fit(holed)
    wanted = GCCA(1, tau=tau, block_weights=widths).fit(whole)
    assert_allclose(model.eigenvalues_, wanted.eigenvalues_, rtol=0.02)
    ratios = [spread_ratio(np.where(kept[:, None], m.variates_, 0)) for m in (model, wanted)]
    assert_allclose(*ratios, rtol=0.05)
    lengths = [[np.linalg.norm(own) for own in m.loadings_] for m in (model, wanted)]
    assert_allclose(*lengths, rtol=0.05)


def test_two_blocks_give_the_correlation_of_their_shared_rows(backend):
    _, holed = planted(400, (4, 5))
    moved = [backend.asarray(block) for block in holed]
    for model in (GCCA(1, missing="mask"), RGCCA(tau=0.0, missing="mask")):
        scores = np.hstack([to_host(own) for own in model.fit(moved).scores_])
        r = np.corrcoef(scores[~np.isnan(scores).any(axis=1)].T)[0, 1]
        if isinstance(model, GCCA):
            assert_allclose(2 * to_host(model.eigenvalues_) - 1, r)
        else:
            assert_allclose(to_host(model.inner_explained_variance_), r**2)
            assert_allclose(to_host(model.criterion_), 2 * r**2)


@pytest.mark.parametrize("settings", [{}, {"superblock": True}, {"n_components": [2, 1, 2]}])
def test_rgcca(settings):
    whole, holed = planted()
    model = RGCCA(**{"n_components": 2} | settings, missing="mask").fit(holed)
    wanted = RGCCA(**{"n_components": 2} | settings).fit(whole)
    for name in ("criterion_", "inner_explained_variance_", "outer_explained_variance_"):
        assert_allclose(getattr(model, name)[0], getattr(wanted, name)[0], rtol=0.05, err_msg=name)
    assert_allclose(abs(model.loadings_[-1]), abs(wanted.loadings_[-1]), atol=0.08)


@pytest.mark.parametrize("in_training", [True, False])
def test_a_superblock_scores_rows_from_the_blocks_that_they_have(in_training, backend):
    whole, holed = planted(1000, (12, 10, 8))
    model = RGCCA.from_method("mfa", n_components=2, missing="mask")
    model.fit([backend.asarray(block) for block in (holed if in_training else whole)])
    wanted = to_host(model.transform([backend.asarray(block) for block in whole])[-1])
    for blocks in ([backend.asarray(block) for block in holed], [None, whole[1], None]):
        scores = to_host(model.transform(blocks)[-1])
        assert np.all((scores - wanted).std(axis=0) < 0.25 * wanted.std(axis=0))


def test_blocks_that_never_meet():
    whole, _ = planted()
    holed = [block.copy() for block in whole]
    holed[1][:1500] = holed[2][1500:] = np.nan
    for model, name in ((GCCA(1), "eigenvalues_"), (RGCCA(), "inner_explained_variance_")):
        wanted = getattr(model.fit(whole), name)
        assert_allclose(getattr(model.set_params(missing="mask").fit(holed), name), wanted, 0.02)
