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
