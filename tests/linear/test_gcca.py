"""Carroll's GCCA reduces to CCA, PCA and MCA."""

import numpy as np
import pytest
from linear_cases import assert_same_up_to_sign, planted
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles

import xgcca
from xgcca_backends import to_host


def standardised(block):
    return (block - block.mean(axis=0)) / block.std(axis=0)


@pytest.mark.parametrize(("n", "widths"), [(50, (4, 6, 3)), (4000, (4, 6, 3)), (30, (9000, 50, 3))])
def test_variates_are_eigenvectors_of_the_weighted_mean_projector(backend, n, widths):
    blocks, taus, weights = planted(np.random.default_rng(0), n, widths), [0.3, 0.6, 0], [1, 2, 5]
    features = []
    for block, tau, weight in zip(blocks, taus, weights, strict=True):
        left, values, _ = np.linalg.svd(standardised(block) / np.sqrt(n), full_matrices=False)
        features.append(left * values * np.sqrt(weight / 8 / (tau + (1 - tau) * values**2)))
    vectors, values, _ = np.linalg.svd(np.hstack(features), full_matrices=False)
    moved = [backend.asarray(block) for block in blocks]
    model = xgcca.GCCA(3, tau=taus, block_weights=weights).fit(moved)
    variates = to_host(model.variates_)
    assert_allclose(to_host(model.eigenvalues_), values[:3] ** 2)
    assert_same_up_to_sign([variates], [vectors[:, :3]])
    assert_allclose(to_host(model.transform_variates(moved)), variates, atol=1e-12)
    assert_allclose(
        standardised(blocks[1]) @ to_host(model.weights_[1]), to_host(model.scores_[1]), atol=1e-10
    )
    assert_allclose(
        to_host(model.loadings_[2]), np.corrcoef(blocks[2].T, variates.T)[:3, 3:], atol=1e-9
    )


def test_two_blocks_give_cca():
    blocks = planted(np.random.default_rng(1), 80, (5, 3), strength=0.3)
    correlations = np.cos(subspace_angles(*map(standardised, blocks)))[::-1]
    assert_allclose(2 * xgcca.GCCA(3).fit(blocks).eigenvalues_ - 1, correlations)


def test_single_variables_give_pca():
    (block,) = planted(np.random.default_rng(2), 60, (6,))
    model = xgcca.GCCA(3).fit(list(block.T))
    vectors, values, _ = np.linalg.svd(standardised(block), full_matrices=False)
    assert_allclose(model.eigenvalues_, values[:3] ** 2 / block.size)
    assert_same_up_to_sign([model.variates_], [vectors[:, :3]])


@pytest.mark.parametrize("n", [200, 5000])
def test_nominal_items_give_mca(n):
    items = list(xgcca.datasets.make_survey(n, (4, 3, 5, 2)).blocks.values())
    table = np.hstack([np.reshape(item, (n, 1)) == np.unique(item) for item in items]) / (4 * n)
    independent = np.outer(table.sum(axis=1), table.sum(axis=0))
    vectors, values, _ = np.linalg.svd(
        (table - independent) / np.sqrt(independent), full_matrices=False
    )
    model = xgcca.GCCA(4, levels="nominal").fit(items)
    assert_allclose(model.eigenvalues_, values[:4] ** 2)
    assert_same_up_to_sign([model.variates_], [vectors[:, :4]])


@pytest.mark.parametrize("n", [300, 6000])
def test_rows_absent_from_blocks_leave_orthonormal_variates_that_follow_the_truth(n):
    simulation, rng = (
        xgcca.datasets.make_linear(n, (8, 8, 8, 8), noise=0.3),
        np.random.default_rng(0),
    )
    blocks = list(simulation.blocks.values())
    for block, absent in zip(blocks, rng.integers(4, size=n) == np.arange(4)[:, None], strict=True):
        block[absent] = np.nan
    variates = xgcca.GCCA(2, missing="mask").fit(blocks).variates_
    assert_allclose(variates.T @ variates, np.eye(2), atol=1e-10)
    assert_allclose(variates.sum(axis=0), 0, atol=1e-10)
    assert np.cos(subspace_angles(variates, standardised(simulation.latent))).min() > 0.95


def one_weak_factor(n, widths, seed=0):
    rng = np.random.default_rng(seed)
    factor = rng.standard_normal((n, 1))
    noises = [3 * rng.standard_normal((n, width)) for width in widths]
    return [factor * rng.standard_normal(noise.shape[1]) + noise for noise in noises], factor[:, 0]


@pytest.mark.parametrize("widths", [(60, 60), (60, 60, 60), (400, 5), (2000, 300, 40)])
def test_the_default_shrinks_where_ranks_force_a_perfect_correlation(widths, backend):
    blocks, factor = one_weak_factor(100, widths)
    model = xgcca.GCCA().fit([backend.asarray(block) for block in blocks])
    ridges = [(1 + np.sqrt(width / 99)) ** 2 - 1 for width in widths]
    kernels = [own @ own.T / 100 for own in map(standardised, blocks)]
    terms = [
        np.linalg.solve(kernel + ridge * np.eye(100), kernel)
        for kernel, ridge in zip(kernels, ridges, strict=True)
    ]
    values, vectors = np.linalg.eigh(np.mean(terms, axis=0))
    assert_allclose(to_host(model.eigenvalues_), values[:-3:-1])
    assert_same_up_to_sign([to_host(model.variates_)], [vectors[:, :-3:-1]])
    assert_allclose(model.tau_, [ridge / (1 + ridge) for ridge in ridges])
    assert abs(np.corrcoef(vectors[:, -1], factor)[0, 1]) > 0.7
    with pytest.raises(ValueError, match="With tau=0, a correlation of 1 is guaranteed"):
        xgcca.GCCA(tau=0).fit(blocks)


def test_the_default_goes_by_ranks_and_spares_other_blocks():
    blocks, _ = one_weak_factor(100, (60, 60, 39))
    assert np.sign(xgcca.GCCA().fit(blocks).tau_).tolist() == [1, 1, 0]
    repeated = [np.tile(blocks[0], 3), blocks[2]]
    assert xgcca.GCCA().fit(repeated).tau_ == [0, 0]
    assert xgcca.GCCA(tau=[0.5, "auto", 0]).fit(blocks).tau_ == [0.5, 0, 0]


def test_each_draw_decides_for_itself_whether_to_shrink():
    blocks, _ = one_weak_factor(100, (40, 40))
    weights = np.stack([np.ones(100), np.arange(100) < 70])
    model = xgcca.GCCA(1)
    scores = model._refit(model._read(blocks), weights).scores(model._read(blocks))
    for member, shrinks in enumerate([False, True]):
        alone = xgcca.GCCA(1).fit([block[weights[member] > 0] for block in blocks])
        assert any(alone.tau_) == shrinks
        assert_allclose(scores[0][member], alone.transform(blocks)[0], atol=1e-10)
    refits = xgcca.GCCA(1, tau=0)._refit(model._read(blocks), weights)
    assert refits.degenerate.tolist() == [False, True]


def test_without_scaling_full_shrinkage_gives_principal_components_of_the_covariance():
    blocks = [b * np.arange(1, 5) for b in planted(np.random.default_rng(3), 50, (4, 4))]
    model = xgcca.GCCA(2, tau=1, scale=[False, True]).fit(blocks)
    joined = np.hstack([blocks[0] - blocks[0].mean(axis=0), standardised(blocks[1])])
    vectors, values, _ = np.linalg.svd(joined, full_matrices=False)
    assert_allclose(model.eigenvalues_, values[:2] ** 2 / 100)
    assert_same_up_to_sign([model.variates_], [vectors[:, :2]])
