"""Wide blocks, many units and many components."""

from itertools import count

import numpy as np
import pytest
from network_cases import assert_same, curved, fit_briefly, recovery, with_absent_rows
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning

import xgcca
from asv_bench.benchmarks.workloads import linear
from xgcca.ngcano.preparation import plan_modules
from xgcca.solvers.network.objective import gradients, solve_heads
from xgcca.solvers.network.tracking import follow_heads
from xgcca.solvers.network.training.batches import Batch
from xgcca_backends import to_host

pytestmark = pytest.mark.filterwarnings("ignore:Constant columns")


def digit_halves():
    images = load_digits().images
    return [half.reshape(-1, 32) for half in (images[:, :, :4], images[:, :, 4:])]


@pytest.mark.parametrize(
    ("blocks", "n_components"),
    [(digit_halves(), 12), (np.split(load_breast_cancer().data, 3, axis=1), 3)],
    ids=["digits", "breast cancer"],
)
def test_the_default_reaches_the_best_linear_gcca_on_real_data(blocks, n_components):
    is_test = np.random.default_rng(0).random(len(blocks[0])) < 0.3
    train, test = [b[~is_test] for b in blocks], [b[is_test] for b in blocks]
    linears = (xgcca.GCCA(n_components, tau=tau).fit(train) for tau in (0, 0.01, 0.1, 0.5))
    best = max(model.score(test) for model in linears)
    assert xgcca.NGCANO(n_components).fit(train).score(test) >= best


def test_linear_modules_get_the_ridge_that_held_out_rows_favour():
    blocks = linear(1300, [120, 120])
    train, test = [b[:300] for b in blocks], [b[300:] for b in blocks]
    scores = [xgcca.GCCA(2, tau=tau).fit(train).score(test) for tau in (0, 0.3, 0.6, 0.9)]
    for model in (xgcca.NGCANO(hidden=()), xgcca.NGCANO()):
        assert model.fit(train).score(test) > max(scores) - 0.02 > scores[0] + 0.1


def test_a_column_that_is_nearly_always_constant_is_not_blown_up():
    blocks = curved(400)
    blocks[0][:, 0] = 5 + 7.0 * (np.arange(400) < 2)
    inputs = fit_briefly(blocks, hidden=2, penalty=1e-2).networks_[0].inputs(blocks[0])
    np.testing.assert_allclose(np.ptp(inputs[:, 0]), 2, rtol=0.01)
    np.testing.assert_allclose(inputs[:, 1:].std(axis=0), 1)


def test_unscaled_columns_keep_their_relative_sizes():
    blocks = [block * [1e3, 2e3, 5e2] for block in curved()]
    model = fit_briefly(blocks, hidden=2, penalty=1e-2, scale=[False, True, True])
    spreads = [net.inputs(b).std(axis=0) for net, b in zip(model.networks_, blocks, strict=True)]
    sizes = blocks[0].std(axis=0)
    assert_same(spreads[:2], [sizes / np.sqrt(np.mean(sizes**2)), np.ones(3)], 1e-12)


def test_a_module_with_n_pcs_reads_the_leading_principal_components(backend):
    blocks = linear(200, [60, 8])
    blocks[0] = blocks[0][:, :3] @ np.random.default_rng(0).normal(size=(3, 60)) + 0.1 * blocks[0]
    model = xgcca.NGCANO(hidden=(), penalty=0, n_pcs=[3, None])
    variates = to_host(model.fit([backend.asarray(block) for block in blocks]).variates_)
    standard = (blocks[0] - blocks[0].mean(axis=0)) / blocks[0].std(axis=0)
    leading = np.linalg.svd(standard, full_matrices=False)[0][:, :3]
    assert recovery(variates, xgcca.GCCA(2).fit([leading, blocks[1]]).variates_) > 1 - 1e-8
    loadings = np.corrcoef(blocks[0], variates, rowvar=False)[:-2, -2:]
    assert_same([model.loadings_[0]], [loadings], 1e-8)


@pytest.mark.parametrize("is_leading", [True, False])
def test_a_wide_block_is_reduced_only_if_that_keeps_the_signal(is_leading, monkeypatch):
    monkeypatch.setattr("xgcca.solvers.network.training.reduction._LEAST_PCS", 6)
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((600, 1))
    # Eight directions of noise outrank a signal that only one column carries.
    wide = rng.normal(size=(600, 8)) @ rng.normal(size=(8, 20)) + 0.1 * rng.normal(size=(600, 20))
    wide += factor * (3 * rng.standard_normal(20) if is_leading else np.eye(20)[0])
    blocks = [wide, factor + 0.1 * rng.standard_normal((600, 3))]
    model = xgcca.NGCANO(1, hidden=[10, 2]).fit(blocks)
    assert (np.linalg.matrix_rank(model.networks_[0].weights[0]) <= 6) == is_leading
    assert recovery(model.scores_[0], factor) > 0.95


@pytest.mark.parametrize("absent", [0, 0.2])
@pytest.mark.parametrize("n_blocks", [4, 10], ids=["from cross-products", "by passes"])
def test_following_the_variates_reaches_those_of_the_eigenproblem(n_blocks, absent, backend):
    blocks = [backend.asarray(b) for b in with_absent_rows(curved(n_blocks=n_blocks), absent)]
    hidden, weights = [40, 36, 20, 40, *[40] * (n_blocks - 4)], list(range(1, n_blocks + 1))
    model = xgcca.NGCANO(hidden=hidden, penalty=1e-3, missing="mask", block_weights=weights)
    data = model._read(blocks, sample_weight=np.arange(150) % 3)
    settings, terms = model._settings(data), [model._terms(data)]
    batch = Batch.assemble(
        data.rows(), plan_modules(data, settings, data.rows(), terms), terms, settings
    )
    problem, start = batch.problem(), batch.start()
    exact, network = solve_heads(problem, start), solve_heads(problem, batch.start(1))
    losses = []
    for _ in range(60):
        network = follow_heads(problem, start, network)
        losses.append(to_host(network.loss - exact.loss)[0])
    assert losses[0] > 1e-9 > losses[-1] > -1e-10
    assert_same(gradients(problem, network), gradients(problem, exact), 1e-4)


@pytest.mark.parametrize("settings", [{}, {"penalty": 1e-4}, {"penalty": 1e-4, "algorithm": "I"}])
def test_max_time_finishes_the_state_that_it_has_reached(settings, monkeypatch):
    clock = count()
    for module in ("descent", "training.batches"):
        monkeypatch.setattr(f"xgcca.solvers.network.{module}.monotonic", lambda: next(clock))
    blocks = curved(200, width=5, seed=3)
    with pytest.warns(ConvergenceWarning, match="max_time=6"):
        model = xgcca.NGCANO(hidden=8, max_time=6, **settings).fit(blocks)
    assert model.n_iter_ <= 6
    assert not model.converged_
    np.testing.assert_allclose(model.variates_.T @ model.variates_, np.eye(2), atol=1e-9)


def test_only_a_long_fit_shows_its_progress(monkeypatch, capsys):
    fit_briefly(curved(), hidden=2)
    monkeypatch.setattr("xgcca.ngcano.progress._QUIET_SECONDS", 0.0)
    fit_briefly(curved(), hidden=2, progress=False)
    assert capsys.readouterr() == ("", "")
    fit_briefly(curved(), 7, hidden=2, penalty=1e-3)
    assert "NGCANO: 7 iterations" in capsys.readouterr().err
