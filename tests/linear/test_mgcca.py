"""MGCCA against its stationarity conditions, planted signals and the paper's study design."""

from functools import reduce

import numpy as np
import pytest
import xarray as xr
from linear_cases import (
    SLOPES,
    assert_never_falls,
    assert_parallel,
    assert_same_up_to_sign,
    deflated,
    planted,
    random_connection,
    unfolded,
)
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning
from tensorly.datasets import load_covid19_serology

import xgcca
from xgcca.solvers.core.algebra import triangular_inverse
from xgcca_backends import to_host

LAYOUTS = [
    (40, [(5, 4), (3, 4, 3), (5,)]),
    (1500, [(4, 3), (3, 3, 2), (4,)]),
    (36, [(90, 85), (5, 40, 38), (6,)]),
]


def rebuilt(model, block, component):
    factors, terms = model.factors_[block], model.factor_weights_[block]
    rank = len(terms) // len(model.criterion_)
    columns = range(component * rank, (component + 1) * rank)
    return sum(terms[c] * reduce(np.kron, [factor[:, c] for factor in factors]) for c in columns)


def contracted(vector, factors, mode, column):
    tensor = vector.reshape([len(factor) for factor in factors])
    for other in reversed(range(len(factors))):
        if other != mode:
            tensor = np.tensordot(tensor, factors[other][:, column], (other, 0))
    return tensor


@pytest.mark.parametrize("seed", range(24))
def test_the_exact_metric_reaches_a_feasible_stationary_point(seed):
    rng = np.random.default_rng(seed)
    n, shapes = LAYOUTS[seed % 3]
    rank = 1 + seed // 3 % 2
    taus = [rng.choice([1, rng.uniform(0.1, 1), 0 if n > 100 else 0.5]) for _ in shapes]
    model = xgcca.MGCCA(
        2,
        rank=rank,
        orthogonal_mode=int(rng.integers(1, 3)),
        tau=taus,
        connection=random_connection(rng, 3),
        scheme=list(SLOPES)[rng.integers(4)],
        deflation=["scores", "weights"][rng.integers(2)],
        scale=[None, True, 2][rng.integers(3)],
        n_init=1 + seed % 2,
        tol=1e-9,
        max_iter=5000,
    )
    blocks = planted(rng, n, shapes)
    model.fit(blocks)
    assert_never_falls(model)
    for h, current, weights, gradients in deflated(model, blocks):
        for j, (x, a, tau, gradient) in enumerate(
            zip(current, weights, taus, gradients, strict=True)
        ):
            weighed = tau * a + (1 - tau) * x.T @ (x @ a) / n
            assert_allclose(a @ weighed, 1, rtol=1e-8)
            assert_allclose(rebuilt(model, j, h), a, atol=1e-10)
            assert_allclose(model.scores_[j][:, h], x @ a, atol=1e-8)
            factors, residual = model.factors_[j], gradient - (gradient @ a) * weighed
            if len(factors) == 1:
                continue
            columns, orthogonal = range(h * rank, (h + 1) * rank), model.orthogonal_mode - 1
            own = factors[orthogonal][:, columns]
            assert_allclose(own.T @ own, np.eye(rank), atol=1e-9)
            for mode in range(len(factors)):
                slopes = np.array([contracted(residual, factors, mode, c) for c in columns]).T
                if mode == orthogonal:
                    slopes = slopes - own @ (own.T @ slopes)
                assert np.linalg.norm(slopes) < 1e-5 * np.linalg.norm(gradient)


@pytest.mark.parametrize("metric", ["exact", "separable"])
@pytest.mark.parametrize("tau", [0.0, 0.4, 1.0])
def test_a_tensor_of_full_rank_or_of_one_mode_is_a_matrix(metric, tau):
    blocks = planted(np.random.default_rng(0), 70, [(4, 2), (5,)])
    matrices = [block.reshape(70, -1) for block in blocks]
    expected = xgcca.RGCCA(2, tau=tau, tol=1e-11).fit(matrices)
    one_mode = xgcca.MGCCA(2, tau=tau, metric=metric, tol=1e-11).fit(
        [m[:, :, None] for m in matrices]
    )
    assert_allclose(np.hstack(one_mode.scores_), np.hstack(expected.scores_), atol=1e-8)
    if metric == "exact":
        full = xgcca.MGCCA(2, tau=tau, rank=2, scale=True, tol=1e-11).fit(blocks)
        assert_same_up_to_sign(full.scores_, expected.scores_)


@pytest.mark.parametrize("layout", range(3))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "settings",
    [
        {"tau": 0.5, "scale": 1},
        {"tau": 0.5, "metric": "separable", "rank": 2},
        {
            "tau": [0.7, 1, 1],
            "smoothness": {0: (2.0, 0)},
            "n_nonzero": {1: {2: 2}},
            "deflation": "factors",
        },
    ],
)
def test_every_backend_and_precision_gives_the_same_fit(backend, layout, dtype, settings):
    blocks = planted(np.random.default_rng(0), *LAYOUTS[layout])
    model = xgcca.MGCCA(2, n_init=2, **settings)
    expected = model.fit(blocks).weights_
    model.fit([backend.asarray(block, dtype) for block in blocks])
    for ours, theirs in zip(model.weights_, expected, strict=True):
        assert_allclose(
            to_host(ours),
            theirs,
            atol=(2e-3 if dtype == "float32" else 1e-5) * np.abs(theirs).max(),
        )


def test_supplied_metrics_give_the_generalised_singular_pair():
    rng = np.random.default_rng(1)
    tensor, outcome = planted(rng, 50, [(5, 4), (1,)])
    metrics = tuple(np.cov(rng.standard_normal((size, 12))) for size in (5, 4))
    model = xgcca.MGCCA(metric=[metrics, "exact"], scale_block=None).fit([tensor, outcome])
    roots = [np.linalg.inv(np.linalg.cholesky(metric)) for metric in metrics]
    gradient = np.tensordot(outcome[:, 0] - outcome.mean(), tensor, 1)
    left, _, right = np.linalg.svd(roots[0] @ gradient @ roots[1].T)
    expected = np.outer(left[:, 0] @ roots[0], right[0] @ roots[1])
    assert_same_up_to_sign([model.weights_[0]], [expected[..., None]])


def test_smoothness_is_a_metric_of_first_differences():
    blocks = planted(np.random.default_rng(2), 40, [(9, 4), (12,)])
    penalties = [np.eye(p) + 5 * np.diff(np.eye(p)) @ np.diff(np.eye(p)).T for p in (9, 12)]
    smooth = xgcca.MGCCA(2, tau=0.6, smoothness=[(5, 0), 5]).fit(blocks)
    supplied = xgcca.MGCCA(2, tau=0.6, metric=[(penalties[0], None), (penalties[1],)]).fit(blocks)
    assert_same_up_to_sign(smooth.weights_, supplied.weights_)
    _, current, weights, gradients = next(deflated(smooth, blocks))
    weighed = (0.6 * penalties[1] + 0.4 * current[1].T @ current[1] / 40) @ weights[1]
    assert_allclose(weights[1] @ weighed, 1)
    assert_parallel(weighed, gradients[1], 1e-5)


@pytest.mark.parametrize("tau", [1.0, 0.4])
@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("shape", [(7, 5), (7, 3, 4)])
def test_deflation_by_factors_keeps_a_mode_orthogonal(tau, rank, shape):
    blocks = planted(np.random.default_rng(3), 50, [shape, (6,)])
    model = xgcca.MGCCA(3, tau=[[tau, 1], [tau, 1], [0.7, 1]], rank=rank, deflation="factors").fit(
        blocks
    )
    assert_never_falls(model)
    factors = model.factors_[0][0]
    assert_allclose(factors.T @ factors, np.eye(3 * rank), atol=1e-9)
    assert_allclose(model.rotations_[0], model.weights_[0])
    assert_allclose(np.corrcoef(model.scores_[1].T), np.eye(3), atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_each_modes_constraints_hold(seed):
    rng = np.random.default_rng(seed)
    blocks = planted(rng, 40, [(12, 6), (4, 9, 3), (7,)])
    tau = [1.0, 0.5][seed % 2]
    model = xgcca.MGCCA(
        2,
        tau=[tau, tau, 1],
        metric=["exact", "separable"][seed // 2 % 2],
        scheme=["factorial", "horst", "centroid"][seed // 4],
        sparsity={0: (0.5, None)},
        smoothness={0: (3, 0)},
        n_nonzero={1: {2: 4}},
        nonnegative={0: (False, True), 1: {2: True}, 2: True},
    ).fit(blocks)
    assert_never_falls(model)
    (sparse, positive), (_, counted, _), (matrix,) = model.factors_
    assert np.all(
        np.abs(sparse).sum(axis=0) <= 0.5 * np.sqrt(12) * np.linalg.norm(sparse, axis=0) + 1e-9
    )
    assert np.all(np.count_nonzero(counted, axis=0) <= 4)
    assert min(positive.min(), counted.min(), matrix.min()) >= 0
    for j in range(3):
        assert_allclose(rebuilt(model, j, 1), unfolded(model.weights_[j])[:, 1], atol=1e-12)


def test_non_negative_factors_solve_non_negative_least_squares():
    tensor, outcome = planted(np.random.default_rng(4), 200, [(8, 3), (1,)], strength=0.3)
    model = xgcca.MGCCA(tau=0, nonnegative={0: (True, False)}, tol=1e-10).fit([tensor, outcome])
    first, second = (factor[:, 0] for factor in model.factors_[0])
    design = (tensor - tensor.mean(axis=0)) @ second
    target = model.scores_[1][:, 0] * np.sign(model.scores_[1][:, 0] @ model.scores_[0][:, 0])
    assert (first == 0).any()
    assert_parallel(first, nnls(design, target)[0], 1e-5)


def test_modes_are_found_by_dimension_name():
    first, second = planted(np.random.default_rng(5), 30, [(8, 4), (3, 8)])
    named = {
        "a": xr.DataArray(first, dims=("row", "wave", "time")),
        "b": xr.DataArray(second, dims=("row", "depth", "wave")),
    }
    model = xgcca.MGCCA(n_nonzero={"wave": 3}, smoothness={"a": {"time": 1}}, scale="wave").fit(
        named
    )
    plain = xgcca.MGCCA(n_nonzero=[{1: 3}, {2: 3}], smoothness=[(0, 1), None], scale=[1, 2]).fit(
        [first, second]
    )
    assert_allclose(model.factors_["b"]["wave"], plain.factors_[1][1])
    assert np.count_nonzero(model.factors_["b"]["wave"]) == 3


def test_scaling_within_slabs_undoes_each_slabs_units():
    blocks = planted(np.random.default_rng(6), 30, [(5, 3), (4,)])
    model = xgcca.MGCCA(2, scale=2)
    scores = model.fit(blocks).scores_
    assert_allclose(model.fit([blocks[0] * [1e3, 1, 1e-2], blocks[1]]).scores_, scores, atol=1e-6)


@pytest.mark.parametrize("metric", ["exact", "separable"])
@pytest.mark.parametrize("settings", [{"superblock": True}, {"response": 2}])
def test_optimal_tau_superblock_and_response_take_tensors(metric, settings):
    blocks = planted(np.random.default_rng(7), *LAYOUTS[0])
    model = xgcca.MGCCA(2, tau="optimal", metric=metric, **settings).fit(blocks)
    matrices = xgcca.RGCCA(tau="optimal").fit([block.reshape(40, -1) for block in blocks])
    assert_allclose([tau[0] for tau in model.tau_[:3]], np.ravel(matrices.tau_))
    covariances = np.einsum("jih,kih->hjk", model.scores_, model.scores_) / 40
    assert_allclose(np.sum(model.connection_ * covariances**2, axis=(1, 2)), model.criterion_)


def test_structure_recovers_the_band_and_profile_of_simulated_spectra():
    study = xgcca.datasets.make_raman()
    blocks, truth = list(study.blocks.values()), np.outer(study.band, study.profile).ravel()

    def recovery(model, blocks):
        weights = [own.ravel() for own in model.fit(blocks, study.treated).weights_[:5]]
        return np.mean(
            [abs(w @ truth) / np.linalg.norm(w) / np.linalg.norm(truth) for w in weights]
        )

    flat = [block.reshape(26, -1) for block in blocks]
    matrices = max(recovery(xgcca.RGCCA(scale=scale), flat) for scale in (False, True))
    tensors = recovery(xgcca.MGCCA(), blocks)
    structured = recovery(xgcca.MGCCA(smoothness=(30, 0), sparsity=(0.5, 1)), blocks)
    assert matrices + 0.1 < tensors < structured - 0.03


@pytest.mark.parametrize("random_state", [None, 1, 2, 3, 4])
def test_the_covid_tensor_reaches_its_best_correlation_with_severity(random_state):
    data = load_covid19_serology()
    order = ["Negative", "Mild", "Moderate", "Severe", "Deceased"]
    severity = np.array([order.index(label) + 1.0 for label in data.ticks[0]])
    model = xgcca.MGCCA(tau=0, random_state=random_state).fit([np.asarray(data.tensor), severity])
    assert abs(np.corrcoef(model.scores_[0][:, 0], severity)[0, 1]) >= 0.515


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 5}, "allows at most 4"),
        ({"rank": [1, 2]}, "rank for block 1"),
        ({"rank": 2, "sparsity": {0: (0.7, 1)}}, "orthogonal mode"),
        ({"tau": 0, "smoothness": 1}, "no effect"),
        ({"smoothness": {0: (1, 2, 3)}}, "2 mode"),
        ({"orthogonal_mode": 0}, "axis from 1 to 2"),
        ({"metric": {0: (-np.eye(5), None)}}, "positive definite"),
        ({"n_components": 3, "rank": 2, "deflation": "factors"}, "6 orthogonal factors"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        xgcca.MGCCA(**settings).fit(planted(np.random.default_rng(0), 30, [(5, 4), (6,)]))


def test_the_joint_start_finds_what_all_blocks_share_under_what_pairs_do():
    """Six links of covariance 1 beat two of 1.2², but a pair's factor leads in each block."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((40, 3))
    shared, *pairs = np.linalg.qr(noise - noise.mean(axis=0))[0].T
    blocks = []
    for j in range(4):
        rows, columns = (np.linalg.qr(rng.standard_normal((p, 2)))[0] for p in (12, 6))
        blocks.append(np.einsum("kn,ik,jk->nij", [shared, 1.2 * pairs[j // 2]], rows, columns))
    alone, joint = (xgcca.MGCCA(n_init=count).fit(blocks) for count in (1, 2))
    assert_allclose(joint.criterion_ / alone.criterion_, 6 / (2 * 1.2**4))
    for scores in joint.scores_:
        assert_parallel(scores[:, 0], shared)


@pytest.mark.parametrize("deflation", ["scores", "weights"])
def test_a_second_component_with_no_optimum_is_explained(deflation):
    """With x₀₀ taken, the best score is x₀₁ + x₁₀, but [[c, 1], [1, 0]] never has rank 1."""
    noise = np.random.default_rng(0).standard_normal((40, 6))
    unit = np.linalg.qr(noise - noise.mean(axis=0))[0]
    partner = np.column_stack([unit[:, 0] + 0.1 * unit[:, 4], unit[:, [1, 2, 5]].sum(axis=1)])
    blocks = [unit[:, :4].reshape(40, 2, 2), partner]
    model = xgcca.MGCCA(2, tau=0, deflation=deflation)
    with pytest.warns(ConvergenceWarning, match="component 2.*no optimum.*deflation='factors'"):
        model.fit(blocks)
    assert not model.converged_
    assert_parallel(*unfolded(model.weights_[0]).T, tolerance=0.01)
    reached = np.corrcoef(model.scores_[0][:, 1], model.scores_[1][:, 1])[0, 1]
    assert abs(reached) == pytest.approx(np.sqrt(2 / 3), abs=1e-6)
    assert model.set_params(tau=0.01).fit(blocks).converged_
    assert model.set_params(tau=0, deflation="factors").fit(blocks).converged_


@pytest.mark.parametrize("size", [5, 128, 301])
def test_the_inverse_of_a_long_modes_factor(backend, size):
    columns = np.random.default_rng(0).standard_normal((2, size, 2 * size))
    lower = np.linalg.cholesky(columns @ columns.mT)
    result = to_host(triangular_inverse(backend.asarray(lower)))
    assert_allclose(result @ lower, np.broadcast_to(np.eye(size), lower.shape), atol=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tau": 0.3},
        {"tau": 0.6, "nonnegative": True},
        {"tau": 0.1, "nonnegative": True},
        {"smoothness": (0.3, 0)},
    ],
)
@pytest.mark.parametrize("n", [20, 200])
def test_factors_pass_through_cells_that_no_row_has(backend, settings, n):
    rng = np.random.default_rng(0)
    amount, band = rng.uniform(0, 3, n), np.exp(-0.5 * ((np.arange(30) - 20) / 3) ** 2)
    tensor = amount[:, None, None] * band[:, None] * np.linspace(1, 2, 8)
    tensor += 0.05 * rng.standard_normal(tensor.shape)
    complete = xgcca.MGCCA(**settings).fit([tensor], amount)
    tensor[:, 0, :] = np.nan
    for column in range(8):
        tensor[:, 14 + column : 17 + column, column] = np.nan
    model = xgcca.MGCCA(missing="mask", **settings).fit([backend.asarray(tensor)], amount)
    for ours, theirs in zip(model.factors_[0], complete.factors_[0], strict=True):
        assert_parallel(to_host(ours), theirs, 0.05)
    assert abs(to_host(model.factors_[0][0])[0, 0]) < 0.01
    assert np.all(np.diff(to_host(model.history_[0])) > -1e-12)
