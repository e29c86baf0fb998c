"""Properties of RGCCA over random shapes and settings, and its closed-form special cases."""

import numpy as np
import pandas as pd
import pytest
from linear_cases import (
    SLOPES,
    assert_never_falls,
    assert_parallel,
    assert_same_up_to_sign,
    deflated,
    planted,
    random_connection,
)
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from scipy.optimize import brentq
from sklearn.cross_decomposition import PLSCanonical
from sklearn.exceptions import ConvergenceWarning

import xgcca
from xgcca.linear.methods import METHODS
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca_backends import to_host

# Between them these hold a block as a copy, as a root of the covariance, and in place.
LAYOUTS = {"small": (40, (5, 8, 4)), "tall": (3000, (6, 9, 4)), "wide": (30, (9000, 60, 5))}


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, widths = list(LAYOUTS.values())[seed % 3]
    widths = [*widths, 6][: rng.integers(2, 5)]
    settings = {
        "connection": random_connection(rng, len(widths)),
        "tau": [rng.choice([1, rng.uniform(0.01, 1), 0 if p < n / 2 else 0.5]) for p in widths],
        "scheme": list(SLOPES)[rng.integers(4)],
        "deflation": ["scores", "weights"][rng.integers(2)],
        "scale": bool(rng.integers(2)),
        "scale_block": ["inertia", "lambda1", None][rng.integers(3)],
    }
    return planted(rng, n, widths), xgcca.RGCCA(3, tol=1e-11, max_iter=5000, **settings)


@pytest.mark.parametrize("seed", range(36))
def test_the_criterion_rises_to_a_feasible_stationary_point(seed):
    blocks, model = random_problem(seed)
    model.fit(blocks)
    assert_never_falls(model)
    for h, current, weights, gradients in deflated(model, blocks):
        for j, (x, a, tau) in enumerate(zip(current, weights, model.tau, strict=True)):
            weighed = tau * a + (1 - tau) * x.T @ (x @ a) / len(x)
            assert_allclose(a @ weighed, 1, rtol=1e-8)
            assert_parallel(weighed, gradients[j])
            assert_allclose(model.scores_[j][:, h], x @ a, atol=1e-7 * np.abs(x @ a).max())


@pytest.mark.parametrize("seed", range(12))
def test_the_order_of_rows_does_not_matter(seed):
    blocks, model = random_problem(seed)
    order = np.random.default_rng(seed).permutation(len(blocks[0]))
    weights = model.fit(blocks).weights_
    for ours, theirs in zip(model.fit([b[order] for b in blocks]).weights_, weights, strict=True):
        assert_allclose(ours, theirs, atol=1e-7 * np.abs(theirs).max())


@pytest.mark.parametrize("seed", range(8))
def test_units_do_not_matter_without_shrinkage(seed):
    rng = np.random.default_rng(seed)
    blocks = planted(rng, [60, 4000][seed % 2], (5, 7, 4), strength=0.3)
    model = xgcca.RGCCA(3, tau=0, scale=False, scheme=list(SLOPES)[seed // 2], tol=1e-11)
    scores = model.fit(blocks).scores_
    model.fit([block * 10 ** rng.uniform(-5, 5, block.shape[1]) for block in blocks])
    assert_same_up_to_sign(model.scores_, scores)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "settings", [{"tau": 0.5}, {"sparsity": 0.7}, {"tau": "optimal", "superblock": True}]
)
def test_every_backend_and_precision_gives_the_same_fit(backend, layout, dtype, settings):
    blocks = planted(np.random.default_rng(0), *LAYOUTS[layout])
    expected = xgcca.RGCCA(2, **settings).fit(blocks)
    moved = [backend.asarray(block, dtype) for block in blocks]
    model = xgcca.RGCCA(2, **settings).fit(moved)
    scores = model.transform(moved)
    assert scores[0].dtype == moved[0].dtype
    for ours, theirs in zip(
        [*scores, *model.weights_], [*expected.scores_, *expected.weights_], strict=True
    ):
        assert_allclose(
            to_host(ours),
            theirs,
            atol=(1e-3 if dtype == "float32" else 1e-6) * np.abs(theirs).max(),
        )


@pytest.mark.parametrize("n", [80, 5000])
def test_cca_gives_the_principal_angles(n):
    blocks = planted(np.random.default_rng(1), n, (6, 4), strength=0.3)
    model = xgcca.RGCCA.from_method("cca", n_components=4).fit(blocks)
    angles = subspace_angles(*(block - block.mean(axis=0) for block in blocks))
    assert_allclose(model.criterion_ / 2, np.cos(angles)[::-1], rtol=1e-9)


def test_pca_gives_the_singular_vectors():
    (block,) = planted(np.random.default_rng(2), 50, (7,))
    model = xgcca.RGCCA.from_method("pca", n_components=3, scale=False).fit([block])
    _, values, vectors = np.linalg.svd(block - block.mean(axis=0))
    assert_same_up_to_sign([model.weights_[0]], [vectors[:3].T])
    assert_allclose(model.explained_variance_[0], values[:3] ** 2 / np.sum(values**2))


@pytest.mark.parametrize("n", [60, 4000])
def test_the_gcca_method_gives_carrolls_later_components(n):
    blocks = planted(np.random.default_rng(3), n, (4, 5, 2), strength=0.5)
    model = xgcca.RGCCA.from_method("gcca", n_components=4, tol=1e-10).fit(blocks)
    closed = xgcca.GCCA(4).fit(blocks)
    assert_allclose(model.criterion_, 2 * 3 * closed.eigenvalues_)
    assert_same_up_to_sign([model.scores_[-1] / np.sqrt(n)], [closed.variates_])


def test_there_are_36_named_methods_and_none_overrides_a_setting():
    assert len(METHODS) == 36
    blocks = planted(np.random.default_rng(0), 30, (3, 4, 5))
    with pytest.raises(ValueError, match="fixes tau"):
        xgcca.RGCCA.from_method("cca", tau=1)
    with pytest.raises(ValueError, match="fixes scheme"):
        xgcca.RGCCA.from_method("sumcor").set_params(scheme="factorial").fit(blocks)
    with pytest.raises(ValueError, match="takes 2 block"):
        xgcca.RGCCA.from_method("pls").fit(blocks)


def test_a_users_scheme_reaches_its_own_stationary_point():
    blocks = planted(np.random.default_rng(4), 50, (4, 5, 3))
    named = xgcca.RGCCA(2, tau=0.3).fit(blocks)
    own = xgcca.RGCCA(2, tau=0.3, scheme=(np.square, lambda x: 2 * x, "even")).fit(blocks)
    assert_allclose(np.vstack(own.weights_), np.vstack(named.weights_), atol=1e-6)
    model = xgcca.RGCCA(scheme=(np.exp, np.exp), tol=1e-11).fit(blocks)
    scores = np.hstack(model.scores_).T
    pulls = model.connection_ * np.exp(scores @ scores.T / 50)
    assert_allclose(model.criterion_, pulls.sum())
    for block, scale, weights, target in zip(
        blocks, model.scale_, model.weights_, pulls @ scores, strict=True
    ):
        assert_parallel(weights, block.T @ target / scale)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ((np.sin, np.cos), "not convex"),
        ((np.square, np.sign), "not the derivative"),
        ((np.exp, np.exp, "even"), "'even'"),
    ],
)
def test_a_wrong_scheme_is_refused(scheme, message):
    with pytest.raises(ValueError, match=message):
        xgcca.RGCCA(scheme=scheme).fit(planted(np.random.default_rng(0), 20, (3, 3)))


def soft_threshold(vector, bound):
    def kept(level):
        return np.sign(vector) * np.maximum(np.abs(vector) - level, 0)

    def excess(level):
        return np.abs(kept(level)).sum() / np.linalg.norm(kept(level)) - bound

    level = 0 if excess(0) <= 0 else brentq(excess, 0, np.sort(np.abs(vector))[-2], xtol=1e-15)
    return kept(level) / np.linalg.norm(kept(level))


def test_the_l1_projection_matches_root_finding(backend):
    rng = np.random.default_rng(5)
    vectors, bounds = rng.standard_t(3, (40, 3, 25)), rng.uniform(1.01, 5, 40)
    vectors[::4, :, :12] = 0
    constraint = Constraint(backend.asarray(bounds[:, None, None]), None, False)
    expected = [
        [soft_threshold(v, bound) for v in own] for own, bound in zip(vectors, bounds, strict=True)
    ]
    assert_allclose(to_host(constraint.best_unit(backend.asarray(vectors))), expected, atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("deflation", ["scores", "weights"])
def test_sparse_weights_are_the_thresholded_gradient(layout, deflation):
    blocks = planted(np.random.default_rng(6), *LAYOUTS[layout])
    model = xgcca.RGCCA(
        2, sparsity=[0.55, 0.6, None], n_nonzero={2: 2}, deflation=deflation, tol=1e-11
    ).fit(blocks)
    assert_never_falls(model)
    for _, _, weights, gradients in deflated(model, blocks):
        for a, gradient, sparsity in zip(weights, gradients, (0.55, 0.6), strict=False):
            assert_allclose(a, soft_threshold(gradient, sparsity * np.sqrt(len(a))), atol=1e-7)
        top_two = np.abs(gradients[2]) >= np.sort(np.abs(gradients[2]))[-2]
        assert np.count_nonzero(weights[2]) == 2
        assert_parallel(weights[2], gradients[2] * top_two)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_optimal_tau_matches_the_formula_on_each_deflated_block(layout):
    n, widths = LAYOUTS[layout]
    blocks = planted(np.random.default_rng(7), n, np.minimum(widths, 80), strength=0.3)
    model = xgcca.RGCCA(2, tau="optimal").fit(blocks)
    for h, current, _, _ in deflated(model, blocks):
        for x, tau in zip(current, model.tau_, strict=True):
            u = x / x.std(axis=0, ddof=1)
            off = ~np.eye(x.shape[1], dtype=bool)
            spread = (u[:, :, None] * u[:, None, :]).var(axis=0)[off].sum() * n**2 / (n - 1) ** 3
            assert_allclose(tau[h], min(spread / np.sum(np.corrcoef(x.T)[off] ** 2), 1), rtol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("missing", ["raise", "mean", "mask"])
@pytest.mark.parametrize("sparsity", [None, 0.7])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"deflation": "weights"},
        {"response": 2},
        *({"superblock": True, "deflation": how} for how in ("scores", "weights", "superblock")),
    ],
)
def test_transform_gives_the_scores_that_reached_the_criterion(layout, missing, sparsity, settings):
    rng = np.random.default_rng(8)
    n, widths = LAYOUTS[layout]
    blocks = planted(rng, n, widths)
    if missing == "mean":
        blocks[1][rng.random(blocks[1].shape) < 0.1] = np.nan
    if missing == "mask":
        blocks[0][:5], blocks[1][3:12] = np.nan, np.nan
    model = xgcca.RGCCA(3, sparsity=sparsity, missing=missing, **settings).fit(blocks)
    scores = np.array(model.transform(blocks))
    assert_allclose(scores, model.scores_, atol=1e-10)
    if missing == "mask" and "superblock" in settings:
        # The sweeps' superblock is 0 where a block is absent; the reported one makes up for that.
        parts = [(x - m) / s for x, m, s in zip(blocks, model.mean_, model.scale_, strict=True)]
        parts = [np.nan_to_num(x) / np.sqrt(np.isfinite(x[:, 0]).mean()) for x in parts]
        scores[-1] = np.hstack(parts) @ model.rotations_[-1]
    if missing == "mask" and settings.get("deflation") == "scores":
        # Deflation by the superblock gives absent rows values that no result shows.
        scores = scores[:, :, :1]
    roots = np.nan_to_num(scores) / np.sqrt(np.isfinite(scores).sum(axis=1, keepdims=True))
    covariances = np.einsum("jih,kih->hjk", roots, roots)
    reached = np.sum(model.connection_ * covariances**2, axis=(1, 2))
    # With absent rows, criterion_ takes each pair over the rows that it shares.
    wanted = [own[-1] for own in model.history_] if missing == "mask" else model.criterion_
    assert_allclose(reached, wanted[: len(reached)], rtol=1e-8)


@pytest.mark.parametrize("scheme", ["horst", "factorial"])
def test_signs_do_not_depend_on_the_start(scheme):
    blocks = planted(np.random.default_rng(9), 60, (8, 9, 7))
    fits = [
        xgcca.RGCCA(2, scheme=scheme, sparsity=0.6, n_init=6, random_state=s).fit(blocks)
        for s in range(4)
    ]
    for fit in fits[1:]:
        assert_allclose(np.vstack(fit.weights_), np.vstack(fits[0].weights_), atol=1e-5)


def test_more_starts_find_better_optima_and_count_them():
    gains, agreeing = [], []
    for seed in range(10):
        blocks = planted(np.random.default_rng(seed), 25, (40, 30), strength=0)
        one, many = (xgcca.RGCCA(n_nonzero=3, n_init=count).fit(blocks) for count in (1, 30))
        gains.append(many.criterion_[0] / one.criterion_[0])
        agreeing.append(many.n_agreeing_starts_[0])
    assert min(gains) > 1 - 1e-9
    assert np.median(gains) > 1.02
    assert 1 <= min(agreeing) <= max(agreeing) < 30
    strong = xgcca.RGCCA(n_init=5).fit(planted(np.random.default_rng(0), 50, (4, 5)))
    assert strong.n_agreeing_starts_.tolist() == [5]


def test_a_start_on_a_saddle_point_is_left():
    """Each block's first principal component is unrelated to the other block."""
    basis = np.linalg.qr(np.c_[np.ones(20), np.random.default_rng(0).standard_normal((20, 3))])[0][
        :, 1:
    ]
    blocks = [basis[:, [0, 2]] * [3, 1], basis[:, [1, 2]] * [3, 1]]
    model = xgcca.RGCCA(scale=False).fit(blocks)
    assert_allclose(np.vstack(model.weights_)[:, 0] ** 2, [0, 1, 0, 1], atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_later_components_survive_a_column_in_huge_units(layout):
    blocks = planted(np.random.default_rng(0), *LAYOUTS[layout])
    blocks[0][:, 0] *= 1e8
    model = xgcca.RGCCA(2, tau=0.5, scale=False, scale_block=None, tol=1e-9).fit(blocks)
    *_, (_, current, weights, gradients) = deflated(model, blocks)
    x, a = current[0], weights[0]
    assert_parallel((a + x.T @ (x @ a) / len(x))[1:], gradients[0][1:], 1e-4)


def test_the_cap_on_sweeps_is_reported():
    blocks = planted(np.random.default_rng(0), 50, (9, 9, 9), strength=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = xgcca.RGCCA(max_iter=3, n_init=2).fit(blocks)
    assert not model.converged_
    assert model.n_iter_.tolist() == [3]


def test_classes_as_y_equal_a_categorical_response_block():
    blocks = dict(zip("ab", planted(np.random.default_rng(0), 60, (5, 6)), strict=True))
    labels = np.array(["low", "mid", "high"])[np.argsort(np.argsort(blocks["a"][:, 0])) // 20]
    by_y = xgcca.RGCCA(2, tau=[0.5, 0.2]).fit(blocks, labels)
    block = pd.DataFrame({"class": pd.Categorical(labels)})
    by_name = xgcca.RGCCA(2, tau={"a": 0.5, "b": 0.2}, response="y").fit(blocks | {"y": block})
    assert_allclose(by_y.criterion_, by_name.criterion_)
    assert by_name.tau_["y"].tolist() == [0, 0]


@pytest.mark.parametrize(
    "make", [lambda **k: xgcca.RGCCA(2, tau=0.3, **k), lambda **k: xgcca.GCCA(2, **k)]
)
@pytest.mark.parametrize("missing", ["raise", "drop", "mask"])
def test_partial_fit_equals_one_fit(make, missing):
    rng = np.random.default_rng(0)
    blocks, weights = planted(rng, 300, (5, 4, 6)), rng.integers(0, 4, 300)
    blocks[0] += 1e6
    if missing != "raise":
        blocks[1][130:170] = np.nan
    whole, streamed = (
        make(missing=missing).fit(blocks, sample_weight=weights),
        make(missing=missing),
    )
    for rows in np.split(np.arange(300), [100, 101, 220]):
        streamed.partial_fit([block[rows] for block in blocks], sample_weight=weights[rows])
    for ours, theirs in zip(streamed.transform(blocks), whole.transform(blocks), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)
    with pytest.raises(ValueError, match="cannot go on from fit"):
        whole.partial_fit(blocks)


@pytest.mark.parametrize("widths", [(9, 7), (7, 9)])
def test_nearly_tied_canonical_correlations_need_few_sweeps(backend, widths):
    rng = np.random.default_rng(0)
    correlations = np.array([0.9, 0.6, 0.30002, 0.30001, 0.3])
    columns = rng.standard_normal((60, 16))
    basis = np.linalg.qr(columns - columns.mean(axis=0))[0]
    first, second = basis[:, : widths[0]], basis[:, widths[0] :].copy()
    second[:, :5] = correlations * first[:, :5] + np.sqrt(1 - correlations**2) * second[:, :5]
    blocks = [x @ rng.standard_normal((x.shape[1],) * 2) for x in (first, second)]
    model = xgcca.RGCCA(5, tau=0, tol=1e-10).fit(list(map(backend.asarray, blocks)))
    for scores, truth in zip(model.scores_, (first, second), strict=True):
        for h in range(5):
            assert_parallel(to_host(scores)[:, h], truth[:, h])
    assert to_host(model.n_iter_)[2:].max() <= 3


@pytest.mark.parametrize(("n", "widths"), [(40, (8, 6)), (3000, (6, 9)), (30, (9000, 60))])
def test_many_components_of_two_blocks_are_those_of_canonical_pls(n, widths):
    blocks = planted(np.random.default_rng(1), n, widths)
    model = xgcca.RGCCA(5, tol=1e-10).fit(blocks)
    reference = PLSCanonical(5, algorithm="svd").fit(*blocks)
    assert_same_up_to_sign(model.weights_, [reference.x_weights_, reference.y_weights_])


@pytest.mark.parametrize("width", [9000, 150_000])
def test_sparse_weights_ignore_far_means_whether_or_not_the_block_is_copied(width):
    blocks = planted(np.random.default_rng(2), 30, (width, 20))
    model = xgcca.RGCCA(2, n_nonzero=10, n_init=1)
    near = model.fit(blocks).weights_
    assert_same_up_to_sign(model.fit([block + 1e6 for block in blocks]).weights_, near)
