"""A member of a batch equals a separate fit."""

import numpy as np
import pytest
from linear_cases import planted
from numpy.testing import assert_allclose
from sklearn.base import clone

import xgcca
from xgcca.linear import permuted
from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca_backends import to_host

MATRICES = {"small": (40, (5, 8, 4)), "tall": (9000, (6, 5, 4)), "wide": (30, (4000, 60, 5))}
TENSORS = {
    "tall": (5000, [(4, 3), (2, 3, 2), 5]),
    "small": (40, [(5, 4), (3, 4, 3), 5]),
    "wide": (30, [(70, 60), (4, 30, 30), 6]),
}
CASES = [
    *(
        pytest.param(model, layout, id=f"{name}-{size}")
        for size, layout in MATRICES.items()
        for name, model in {
            "ridge": xgcca.RGCCA(2, tau=[0.5, 1, 0], tol=1e-10),
            "optimal": xgcca.RGCCA(
                2, tau="optimal", scale_block="lambda1", deflation="weights", tol=1e-10
            ),
            "sparse": xgcca.RGCCA(2, sparsity=0.7, scheme="horst", tol=1e-10),
            "mcoa": xgcca.RGCCA.from_method("mcoa", n_components=2, tol=1e-10),
            "gcca": xgcca.GCCA(2, tau=0.2),
        }.items()
    ),
    *(
        pytest.param(model, layout, id=f"{name}-{size}")
        for size, layout in TENSORS.items()
        for name, model in {
            "exact": xgcca.MGCCA(2, tau=0.5, tol=1e-10),
            "cells": xgcca.MGCCA(2, tau=0.5, scale=True, deflation="factors", n_init=1, tol=1e-10),
            "separable": xgcca.MGCCA(2, tau=0.5, metric="separable", rank=2, n_init=1, tol=1e-10),
            "smooth": xgcca.MGCCA(smoothness={0: 2}, n_nonzero={0: {2: 3}}, n_init=2, tol=1e-10),
        }.items()
    ),
]


def assert_close(ours, theirs):
    assert_allclose(to_host(ours), theirs, rtol=0, atol=1e-6 * np.abs(theirs).max())


@pytest.mark.parametrize(("model", "layout"), CASES)
def test_reweighted_members_equal_fits_on_repeated_rows(model, layout, backend):
    rng = np.random.default_rng(0)
    blocks, n = planted(rng, *layout), layout[0]
    counts = rng.multinomial(n, np.ones(n) / n, size=3)
    data = model._read([backend.asarray(block) for block in blocks])
    batch = model._refit(data, backend.asarray(counts, "float64"))
    scores, estimates = batch.scores(data), batch.estimates()
    assert to_host(batch.converged).all()
    assert not to_host(batch.degenerate).any()
    for b, own in enumerate(counts):
        alone = clone(model).fit([np.repeat(block, own, axis=0) for block in blocks])
        for j, expected in enumerate(alone.transform(blocks)):
            assert_close(scores[j][b, ...], expected)
            assert_close(estimates["weights"][j][b, ...], alone.weights_[j])
            assert_close(estimates["loadings"][j][b, ...], alone.loadings_[j])


@pytest.mark.parametrize(
    ("model", "layout", "grid"),
    [
        *(
            (xgcca.RGCCA(2), layout, {"tau": [0.1, "optimal", 1, [0.5, 0.5, 0], 0.7]})
            for layout in MATRICES.values()
        ),
        (xgcca.RGCCA(2), MATRICES["wide"], {"sparsity": [0.5, 1, {0: 0.1}, 0.8]}),
        (xgcca.RGCCA(2, superblock=True), MATRICES["small"], {"n_nonzero": [2, 3]}),
        (xgcca.GCCA(2), MATRICES["wide"], {"tau": [0.1, [1, 0.5, 0]]}),
        *(
            (xgcca.MGCCA(2, metric=metric), layout, {"tau": [0.2, {1: 0.6}, 0.9]})
            for layout in TENSORS.values()
            for metric in ("exact", "separable")
        ),
        (xgcca.MGCCA(2), TENSORS["small"], {"sparsity": [0.7, 0.8]}),
    ],
)
def test_candidates_equal_separate_fits(model, layout, grid):
    blocks, ((name, values),) = planted(np.random.default_rng(1), *layout), grid.items()
    training = np.arange(layout[0]) % 5 > 0
    candidates = [clone(model).set_params(**{name: value}) for value in values]
    data = model._read(blocks)
    scores = model._refit_candidates(data, training * 1.0, candidates).scores(data)
    for c, candidate in enumerate(candidates):
        alone = candidate.fit([block[training] for block in blocks])
        for j, expected in enumerate(alone.transform(blocks)):
            assert_allclose(scores[j][c], expected, atol=1e-4 * np.abs(expected).max())


def permuted_statistics(model, blocks, orders):
    statistics = clone(model).fit(blocks)._permuted_statistics(model._read(blocks))
    return to_host(statistics.of(Rearrangement.of_orders(orders)))


@pytest.mark.parametrize(("model", "layout"), CASES)
def test_permuted_members_equal_fits_on_permuted_rows(model, layout, backend):
    rng = np.random.default_rng(2)
    blocks, n = planted(rng, *layout), layout[0]
    # Mild shuffles keep one optimum, which any start finds.
    orders = np.tile(np.arange(n), (4, 3, 1))
    for order in orders[1:].reshape(-1, n):
        swapped = rng.choice(n, 3, replace=False)
        order[swapped] = np.roll(swapped, 1)
    moved = [backend.asarray(block) for block in blocks]
    statistics = permuted_statistics(model, moved, backend.asarray(orders))
    name = "eigenvalues_" if isinstance(model, xgcca.GCCA) else "criterion_"
    for own, order in zip(statistics, orders, strict=True):
        alone = clone(model).fit([block[rows] for block, rows in zip(blocks, order, strict=True)])
        assert_allclose(own[0], getattr(alone, name)[0], rtol=1e-6)
    if name == "criterion_" and model.deflation == "scores" and not model.superblock:
        assert_allclose(statistics[0], clone(model).fit(blocks).criterion_, rtol=1e-6)


@pytest.mark.parametrize(("reduce", "superblock"), [(True, False), (False, False), (False, True)])
def test_permutations_of_tensors_reach_the_local_optima_of_fits(reduce, superblock, monkeypatch):
    """A test is valid only if null statistics are searched for as hard as the observed one."""
    monkeypatch.setattr(permuted, "_is_tall", lambda *_: reduce)
    rng = np.random.default_rng(4)
    blocks = list(rng.standard_normal((3, 80, 5, 4)))
    orders = np.array([[rng.permutation(80) for _ in blocks] for _ in range(12)])
    model = xgcca.MGCCA(superblock=superblock, n_init=4, tol=1e-12)
    statistics = permuted_statistics(model, blocks, orders)[:, 0]
    shuffled = [[b[rows] for b, rows in zip(blocks, order, strict=True)] for order in orders]
    assert_allclose(statistics, [clone(model).fit(b).criterion_[0] for b in shuffled], rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        xgcca.RGCCA(3, tau=[0.5, 0], tol=1e-14),
        xgcca.RGCCA(3, deflation="weights", tol=1e-14),
    ],
)
def test_later_components_of_permutations_are_the_same_when_reduced(model, monkeypatch):
    blocks = planted(np.random.default_rng(3), 60, (7, 5))

    def null_statistics(reduce):
        monkeypatch.setattr(permuted, "_is_tall", lambda *_: reduce)
        test = xgcca.permutation_test(model, blocks, n_permutations=9, random_state=0)
        return test.null_statistics

    assert_allclose(null_statistics(True), null_statistics(False), rtol=1e-7)
