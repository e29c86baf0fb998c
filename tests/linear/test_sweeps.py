"""The sweep loop's shortcuts against the plain loop, and its starts against planted signals."""

from itertools import product

import numpy as np
import pytest
from linear_cases import assert_never_falls, assert_parallel, deflated, planted
from numpy.testing import assert_allclose

import xgcca
from xgcca.core.links import link_matrix
from xgcca.solvers.linear.ascent import screening, stack
from xgcca.solvers.linear.ascent.component import maximise
from xgcca.solvers.linear.problem import SCHEMES, BlockSpec, ModeSpec, Problem
from xgcca.solvers.linear.updates import kronecker, tensor_metric
from xgcca.solvers.linear.updates.factored import Factored
from xgcca.solvers.linear.updates.matrix import UnitCombinations
from xgcca_backends import to_host

CHAIN = np.eye(9, k=1) + np.eye(9, k=-1)


def assert_same_fit(ours, theirs, tolerance=1e-6):
    assert_allclose(to_host(ours.criterion_), theirs.criterion_, rtol=tolerance)
    for one, other in zip(ours.weights_, theirs.weights_, strict=True):
        assert_allclose(to_host(one), other, atol=tolerance * np.abs(other).max())


@pytest.mark.parametrize(
    "settings",
    [
        {"tau": 0.5},
        {"tau": 0.0, "scheme": "horst", "connection": CHAIN},
        {"scheme": "centroid", "connection": "all", "deflation": "weights"},
        {"scheme": (lambda x: x**2 + x**4, lambda x: 2 * x + 4 * x**3, "even")},
        {"superblock": True},
        {"response": 3, "tau": 0.2},
        {"n_nonzero": {2: 2}},
    ],
)
def test_blocks_that_move_together_reach_the_optimum_of_moving_in_turn(
    backend, settings, monkeypatch
):
    blocks = planted(np.random.default_rng(0), 60, (4, 6, 5, 3, 40, 7, 4, 3, 6))
    together = xgcca.RGCCA(2, tol=1e-9, **settings).fit(list(map(backend.asarray, blocks)))
    monkeypatch.setattr(stack, "_FEWEST", 100)
    in_turn = xgcca.RGCCA(2, tol=1e-9, **settings).fit(blocks)
    assert_same_fit(together, in_turn)


@pytest.mark.parametrize("scheme", ["horst", "factorial", "quartic"])
@pytest.mark.parametrize("connection", [None, CHAIN])
def test_blocks_of_noise_that_move_together_never_lower_the_criterion(scheme, connection):
    blocks = planted(np.random.default_rng(1), 25, [6] * 9, strength=0)
    model = xgcca.RGCCA(2, scheme=scheme, connection=connection, tol=1e-9, max_iter=5000)
    assert_never_falls(model.fit(blocks))
    for _, _, weights, gradients in deflated(model, blocks):
        for own, gradient in zip(weights, gradients, strict=True):
            assert_parallel(own, gradient)


def test_an_unrelated_block_among_many_is_named():
    rng = np.random.default_rng(2)
    blocks = planted(rng, 60, [3] * 6)
    taken = np.hstack([np.ones((60, 1)), *blocks, rng.standard_normal((60, 3))])
    blocks.insert(2, np.linalg.qr(taken)[0][:, -3:])
    with pytest.warns(UserWarning, match="nothing is correlated with block 2"):
        model = xgcca.RGCCA().fit(blocks)
    assert model.converged_
    assert np.linalg.norm(model.weights_[2]) == pytest.approx(1)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {"tau": [1, 0.3]},
        {"n_nonzero": {1: 3}, "scheme": "horst"},
        {"tau": 0.5, "metric": "separable", "rank": 2, "deflation": "factors"},
    ],
)
def test_one_response_variable_needs_no_sweeps(backend, n_classes, settings):
    *blocks, y = planted(np.random.default_rng(3), 60, [(6, 4), (8,), (1,)])
    y = (
        y[:, 0]
        if not n_classes
        else np.array(list("abc"))[np.argsort(np.argsort(y[:, 0])) * n_classes // 60]
    )
    model = xgcca.MGCCA(2, tol=1e-9, **settings).fit(list(map(backend.asarray, blocks)), y)
    assert_same_fit(model, xgcca.MGCCA(2, tol=1e-9, n_init=5, **settings).fit(blocks, y))
    assert (to_host(model.n_iter_).max() == 1) == (n_classes < 3)


def test_a_block_unrelated_to_the_response_keeps_feasible_weights():
    rng = np.random.default_rng(4)
    basis = np.linalg.qr(np.c_[np.ones(20), rng.standard_normal((20, 6))])[0][:, 1:]
    with pytest.warns(UserWarning, match="nothing is correlated with block 1"):
        model = xgcca.RGCCA().fit([basis[:, :3], basis[:, 3:]], basis[:, 0])
    assert_allclose(model.weights_[0][:, 0], [1, 0, 0], atol=1e-9)
    assert np.linalg.norm(model.weights_[1]) == pytest.approx(1)


def few_shared(rng, n, widths, strength=1.5):
    """The last five variables of each block share a factor."""
    factor, blocks = rng.standard_normal((n, 1)), [rng.standard_normal((n, p)) for p in widths]
    for block in blocks:
        block[:, -5:] += strength * factor
    return blocks


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("widths", "settings"),
    [
        ((2000, 2000), {"n_nonzero": 5}),
        ((3000, 1500, 1000), {"n_nonzero": 5, "scheme": "horst"}),
        ((2000, 2000), {"sparsity": 0.048}),
    ],
)
def test_five_shared_variables_are_found_among_thousands(seed, widths, settings):
    model = xgcca.RGCCA(**settings).fit(few_shared(np.random.default_rng(seed), 100, widths))
    for weights in model.weights_:
        assert np.linalg.norm(weights[-5:]) > 0.99


def test_they_are_found_under_a_dense_factor_and_in_every_draw():
    rng = np.random.default_rng(0)
    blocks = few_shared(rng, 100, (1200, 1000), strength=2)
    draws = xgcca.bootstrap(
        xgcca.RGCCA(n_nonzero=5), blocks, n_resamples=8, random_state=0, progress=False
    )
    assert np.abs(draws.weights[0].mean[-5:]).min() > 0.4
    batch = 4 * rng.standard_normal((100, 1))
    for block in blocks:
        block[:, :300] += batch
    assert np.all(xgcca.RGCCA(2, n_nonzero=5).fit(blocks).weights_[0][-5:, 1] > 0)


@pytest.mark.parametrize("n", [100, 1100])
def test_they_are_found_beside_a_weak_factor_in_every_other_variable(n):
    rng = np.random.default_rng(2)
    blocks, batch = few_shared(rng, n, (1000, 900)), rng.standard_normal((n, 1))
    for block in blocks:
        block[:, :-5] += 0.3 * batch * rng.standard_normal(block.shape[1] - 5)
    assert np.all(xgcca.RGCCA(n_nonzero=5).fit(blocks).weights_[0][-5:] > 0)


def test_they_are_found_by_random_probes_where_scores_are_long(backend, monkeypatch):
    monkeypatch.setattr(screening, "_EXACT_LENGTH", 10)
    blocks = few_shared(np.random.default_rng(1), 150, (1500, 1500))
    model = xgcca.RGCCA(n_nonzero=5).fit(list(map(backend.asarray, blocks)))
    assert np.all(to_host(model.weights_[0])[-5:] > 0)


@pytest.mark.parametrize("seed", range(8))
def test_the_centroid_scheme_reaches_the_best_pattern_of_signs(seed):
    """Σ|cov| is the largest Horst criterion over the signs of the links, each solved here."""
    rng = np.random.default_rng(seed)
    blocks = [
        block + 6 * rng.standard_normal((80, 1)) * rng.standard_normal(5)
        for block in planted(rng, 80, [5] * 3, strength=0.5)
    ]
    model = xgcca.RGCCA(scheme="centroid").fit(blocks)
    _, current, _, _ = next(deflated(model, blocks))
    cross = {
        (j, k): current[j].T @ current[k] / 80 for j, k in product(range(3), repeat=2) if j != k
    }
    best = 0
    for sign in (1, -1):
        links = {pair: own * (sign if 2 not in pair else 1) for pair, own in cross.items()}
        weights = list(rng.standard_normal((3, 5, 20)))
        for j in [0, 1, 2] * 100:
            weights[j] = sum(links[j, k] @ weights[k] for k in range(3) if k != j)
            weights[j] /= np.linalg.norm(weights[j], axis=0)
        values = sum(
            np.sum(weights[j] * (own @ weights[k]), axis=0) for (j, k), own in links.items()
        )
        best = max(best, values.max())
    assert model.criterion_[0] == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"rank": [2, 1]},
        {"n_nonzero": {0: {2: 2}}, "smoothness": {0: {1: 2.0}}, "deflation": "factors"},
        {"nonnegative": {0: {3: True}}},
    ],
)
def test_bounding_the_exact_metric_reaches_the_optimum_of_solving_with_it(
    backend, settings, monkeypatch
):
    blocks = planted(np.random.default_rng(5), 50, [(5, 4, 3), (6,)])
    bounded = xgcca.MGCCA(2, tau=0.6, tol=1e-9, **settings).fit(list(map(backend.asarray, blocks)))
    monkeypatch.setattr(kronecker, "_WELL_CONDITIONED", 0)
    assert_same_fit(bounded, xgcca.MGCCA(2, tau=0.6, tol=1e-9, **settings).fit(blocks), 1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"n_nonzero": {0: {1: 9}}}, {"deflation": "factors", "rank": 2}]
)
def test_a_long_modes_separable_metric_is_the_dense_one(backend, settings, monkeypatch):
    blocks = planted(np.random.default_rng(6), 12, [(90, 3), (6,)])
    settings = {"tau": 0.05, "metric": "separable", "tol": 1e-9, "n_init": 1} | settings
    low_rank = xgcca.MGCCA(2, **settings).fit(list(map(backend.asarray, blocks)))
    for module in (kronecker, tensor_metric):
        monkeypatch.setattr(module, "short_modes", lambda *_: [0, 1])
    assert_same_fit(low_rank, xgcca.MGCCA(2, **settings).fit(blocks), 1e-5)


def test_starts_that_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr("xgcca_backends.memory.free_memory", lambda _: 1 << 27)
    with pytest.raises(ValueError, match=r"n_init=10000 needs.*Lower n_init"):
        xgcca.RGCCA(n_init=10_000).fit(planted(np.random.default_rng(0), 100, (80, 80)))


@pytest.mark.parametrize("hub", [None, 0])
def test_a_sweeps_operations_do_not_grow_with_the_blocks(gpu, counting, hub):
    def counted(n_blocks, max_iter):
        bases = gpu.asarray(np.random.default_rng(0).standard_normal((n_blocks, 1, 4, 30)))
        updaters = tuple(UnitCombinations(Factored(basis)) for basis in bases)
        specs = ((BlockSpec((ModeSpec(4),)),) * n_blocks,)
        links = link_matrix(n_blocks, hub)
        problem = Problem(specs, (1,) * n_blocks, links, SCHEMES["horst"], tol=0, max_iter=max_iter)
        with gpu.activate(), counting() as counts:
            maximise(updaters, [basis[:, :1, :] for basis in bases], problem, 0, 1e-16)
        return np.array([counts.operations.total(), counts.reads.total()])

    few, many = (counted(n_blocks, 16) - counted(n_blocks, 8) for n_blocks in (6, 24))
    assert few[0] == many[0] > 0
    assert few[1] == many[1] == 1
