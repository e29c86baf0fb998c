"""The loss, its derivatives and the three algorithms, on every backend."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from network_cases import (
    ALGORITHMS,
    assert_same,
    curved,
    fit_briefly,
    indicators,
    items,
    projector_eigenvalues,
    with_absent_rows,
)

import xgcca
from xgcca.ngcano.preparation import plan_modules
from xgcca.solvers.core.integrator import integrate
from xgcca.solvers.network.jacobians import gauss_newton
from xgcca.solvers.network.objective import gradients, solve_heads
from xgcca.solvers.network.samples import Streamed, hold
from xgcca.solvers.network.training.batches import Batch
from xgcca_backends import to_host

WEIGHTS = np.random.default_rng(0).integers(0, 4, 150)
PENALTIES = [(1e-3, xgcca.Smoothness(0.1, 1)), 1e-2, xgcca.Quadratic(0.05, [[1.0, 2.0, -1.0]])]


def graded(blocks):
    """The first column of each block in four grades."""
    return [np.c_[np.digitize(b[:, 0], [-0.7, 0, 0.7]), b[:, 1:]] for b in blocks]


# Each is the blocks, the row weights and the settings.
CASES = {
    "unequal widths": (curved(), None, {"hidden": [3, 5, 2], "penalty": 0}),
    "deep and linear": (
        curved(),
        WEIGHTS,
        {"hidden": [(4, 3), (), 3], "activation": [("tanh", "softplus"), "sigmoid", "linear"]},
    ),
    "relu": (curved(), None, {"hidden": (4, 2), "activation": "relu"}),
    "several terms": (curved(), None, {"hidden": [3, 4, ()], "penalty": PENALTIES}),
    "absent rows": (
        with_absent_rows(curved()),
        WEIGHTS,
        {"hidden": 3, "missing": "mask", "block_weights": [1, 2, 0.5]},
    ),
    "table": (items(150), WEIGHTS, {"hidden": 2}),
    "table with absent rows": (
        with_absent_rows(items(150)),
        None,
        {"hidden": 2, "missing": "mask"},
    ),
    "ordinal": (
        graded(curved()),
        None,
        {"hidden": [(3, 2), (), 3], "levels": [{0: "ordinal"}, {0: "ordinal"}, {0: "nominal"}]},
    ),
}


def on(backend, blocks):
    return [backend.asarray(block) for block in blocks]


def batch_and_start(case, backend):
    blocks, weights, settings = CASES[case]
    model = xgcca.NGCANO(**{"penalty": 1e-3} | settings)
    data = model._read(on(backend, blocks), sample_weight=weights)
    settings, rows = model._settings(data), data.rows()
    blueprints = plan_modules(data, settings, rows, [model._terms(data)])
    batch = Batch.assemble(rows, blueprints, [model._terms(data)], settings)
    return batch, batch.start()


def test_the_integrator_gives_the_mean_projectors_eigenvectors(backend):
    bases = [np.linalg.qr(block - block.mean(axis=0))[0] for block in curved()]
    joined, weights = np.hstack(bases), np.array([0.5, 0.3, 0.2])
    gram, shares = on(backend, [(joined.T @ joined)[None], weights.repeat(3)])
    result = integrate(gram, shares, 2)
    variates, values = joined @ to_host(result.common)[0], to_host(result.eigenvalues)[0]
    projector = sum(w * b @ b.T for w, b in zip(weights, bases, strict=True))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(projector)[:-3:-1])
    np.testing.assert_allclose(projector @ variates, variates * values, atol=1e-12)
    np.testing.assert_allclose(to_host(result.coefficients)[0], joined.T @ variates, atol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_gradients_agree_with_finite_differences(case, backend):
    batch, start = batch_and_start(case, backend)
    problem, rng = batch.problem(), np.random.default_rng(1)
    found = gradients(problem, solve_heads(problem, start))
    for index, group in enumerate(problem.layout.groups):
        move = rng.standard_normal(start[index].shape) * to_host(group.free)

        def loss(size, index=index, move=move):
            moved = list(start)
            moved[index] = start[index] + backend.asarray(size * move)
            return to_host(solve_heads(problem, moved).loss)[0]

        shares = to_host(problem.shares[index])[..., None]
        slope = 2 * (shares * to_host(found[index]) * move).sum()
        assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-4, abs=1e-8)


@pytest.mark.parametrize("case", ["unequal widths", "deep and linear", "table"])
def test_curvature_is_the_gram_matrix_of_a_numerical_jacobian(case, backend):
    batch, start = batch_and_start(case, backend)
    problem = batch.problem()
    piece, head = problem.probe.piece, solve_heads(problem, start).heads[0]
    weights = piece.module_weights[0]
    roots = 1.0 if weights is None else np.sqrt(to_host(weights))

    def outputs(vector):
        size = start[0].shape[-1]
        features = to_host(piece.run(0, backend.asarray(vector[..., :size]))[1][-1])
        return (roots * (vector[..., size:].reshape(head.shape) @ features))[0, 0].ravel()

    point = np.concatenate([to_host(start[0]), to_host(head).reshape(*head.shape[:2], -1)], -1)
    steps = 1e-6 * np.eye(point.shape[-1])
    jacobian = np.array([(outputs(point + step) - outputs(point - step)) / 2e-6 for step in steps])
    hidden, cross, own = (to_host(part)[0, 0] for part in gauss_newton(piece, 0, start[0], head))
    found = np.block([[hidden, cross], [cross.T, np.kron(np.eye(2), own)]])
    assert_same([found], [jacobian @ jacobian.T], 1e-7)


@pytest.mark.parametrize("case", ["absent rows", "table", "table with absent rows", "ordinal"])
def test_rows_held_streamed_or_tabulated_give_one_loss_and_gradient(case, monkeypatch, backend):
    monkeypatch.setattr("xgcca_backends.memory._HOST_WORKING_BYTES", 1 << 14)
    batch, start = batch_and_start(case, backend)
    problem, total = batch.problem(), batch.rows.total(backend)
    results = []
    for sample in [
        problem.sample,
        hold(batch.layout, batch.rows),
        Streamed(batch.layout, batch.rows, total),
    ]:
        network = solve_heads(variant := replace(problem, sample=sample), start)
        results.append([network.loss, *(g for g in gradients(variant, network) if g.shape[-1])])
    assert_same(results[1], results[0], 1e-9)
    assert_same(results[2], results[0], 1e-9)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("case", CASES)
def test_the_loss_never_rises_and_the_variates_are_orthonormal(case, algorithm):
    blocks, weights, settings = CASES[case]
    model = fit_briefly(blocks, 30, weights, **{"penalty": 1e-3} | settings, algorithm=algorithm)
    assert np.diff(model.history_).max() <= 1e-12
    assert model.loss_ <= model.history_[-1] + 1e-12
    assert model.history_[-1] < model.history_[0]
    held = ~np.isnan(model.variates_[:, 0])
    variates = model.variates_[held]
    weights = np.ones(len(variates)) if weights is None else weights[held]
    np.testing.assert_allclose(variates.T * weights @ variates, np.eye(2), atol=1e-9)
    np.testing.assert_allclose(weights @ variates, 0, atol=1e-9)
    assert model.eigenvalues_[0] >= model.eigenvalues_[1]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 5e-3)])
@pytest.mark.parametrize("case", ["deep and linear", "absent rows", "ordinal"])
def test_a_seed_gives_the_same_fit_on_every_backend(case, dtype, tolerance, algorithm, backend):
    blocks, weights, settings = CASES[case]
    fit = partial(
        fit_briefly, max_iter=3, sample_weight=weights, penalty=1e-3, n_init=2, **settings
    )
    model = fit(on(backend, blocks), algorithm=algorithm, dtype=dtype)
    assert to_host(model.variates_).dtype == dtype
    assert_same(model.scores_, fit(blocks, algorithm=algorithm).scores_, tolerance)


@pytest.mark.parametrize(
    ("blocks", "settings"),
    [
        (curved(200, width=4), {"block_weights": "robust"}),
        (curved(60, width=12), {"hidden": 20, "penalty": 1e-3}),
        (items(), {}),
    ],
    ids=["automatic and robust", "Kronecker curvature", "table"],
)
def test_other_paths_agree_between_backends(blocks, settings, backend):
    model, reference = (fit_briefly(b, 5, **settings) for b in (on(backend, blocks), blocks))
    assert model.penalty_ == reference.penalty_
    assert_same(
        [model.variates_, *model.loadings_], [reference.variates_, *reference.loadings_], 1e-4
    )


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_items_give_the_eigenvalues_of_mca(dtype, backend):
    blocks = items()
    model = xgcca.NGCANO(3, hidden=[2, 3, 1, 4], penalty=0, dtype=dtype).fit(on(backend, blocks))
    expected = projector_eigenvalues(list(map(indicators, blocks)))[:3]
    np.testing.assert_allclose(to_host(model.eigenvalues_), expected, atol=1e-9)


def test_the_algorithms_reach_one_optimum():
    settings = {"n_components": 1, "hidden": 1, "penalty": 3e-3, "tol": 1e-9, "max_iter": 5000}
    losses = [xgcca.NGCANO(algorithm=a, **settings).fit(curved(80)).loss_ for a in ALGORITHMS]
    assert losses[1:] == pytest.approx([losses[0]] * 2, rel=1e-5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_iteration_reads_from_the_device_once(algorithm, device_reads):
    blocks = on(device_reads.backend, curved(40))
    fit = partial(
        fit_briefly, blocks, hidden=[3, (2, 2), 2], penalty=1e-3, n_init=2, algorithm=algorithm
    )
    short, long = (len(device_reads.during(partial(fit, count))[0]) for count in (2, 7))
    assert long - short == 5
