"""A draw of the bootstrap is a fit on resampled rows, however and wherever it is computed."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xgcca
from xgcca import GCCA, MGCCA, NGCANO, RGCCA
from xgcca.datasets import make_linear, make_multiway
from xgcca.inference import batches
from xgcca.inference.draws import Resampler
from xgcca_backends import to_host

MATRICES = list(make_linear(60, (6, 8, 5)).blocks.values())
WIDE = list(make_linear(30, (80, 50), n_informative=20).blocks.values())
TENSORS = list(make_multiway(50, ((5, 4), (4, 3, 3)), noise=1.0).blocks.values())
rng = np.random.default_rng(0)
GAPS = [np.where(rng.random(block.shape) < 0.05, np.nan, block) for block in MATRICES]

CASES = {
    "gcca": (GCCA(2), MATRICES),
    "rgcca": (RGCCA(2, tau=0.3), MATRICES),
    "optimal tau": (RGCCA(2, tau="optimal"), MATRICES),
    "uneven components": (RGCCA([2, 1, 2]), MATRICES),
    "superblock": (RGCCA(2, superblock=True), MATRICES),
    "wide": (RGCCA(2, tau=0.5), WIDE),
    "sparse": (RGCCA(2, sparsity=0.6), MATRICES),
    "mgcca": (MGCCA(2, tau=0.5), TENSORS),
    "mean": (RGCCA(2, missing="mean"), GAPS),
    "mask": (RGCCA(2, missing="mask"), GAPS),
    "ngcano": (NGCANO(2, hidden=2, penalty=0.01, tol=1e-12, max_iter=2000), MATRICES),
}


def counts(model, blocks, count, y=None, stratify=True, **vectors):
    return Resampler.of(model._read(blocks, y, **vectors), 0, stratify).draw(range(count))


@pytest.mark.parametrize("case", CASES)
def test_a_draw_equals_a_separate_fit_on_the_same_rows(case):
    model, blocks = CASES[case]
    result = xgcca.bootstrap(model, blocks, n_resamples=3, random_state=0, keep_draws=True)
    tolerance = 2e-3 if case == "ngcano" else 1e-5
    for draw, own in enumerate(counts(model, blocks, 3)):
        rows = np.arange(len(own)).repeat(own.astype(int))
        alone = clone(model).fit([block[rows] for block in blocks])
        for quantity in {"weights", "loadings"} & set(result.quantities):
            pairs = zip(getattr(result, quantity), getattr(alone, quantity + "_"), strict=True)
            for estimate, expected in pairs:
                # Matching may have changed the order and the signs.
                drawn = np.sort(np.abs(estimate.draws[draw]))
                assert_allclose(drawn, np.sort(np.abs(expected)), atol=tolerance)


def test_summaries_are_those_of_the_draws():
    result = xgcca.bootstrap(RGCCA(2), MATRICES, n_resamples=40, keep_draws=True, batch_size=7)
    for own in [*result.weights, *result.loadings, *result.explained_variance, result.correlations]:
        assert_allclose(own.mean, own.draws.mean(axis=0), atol=1e-12)
        spread = own.draws.std(axis=0, ddof=1) * (60 / 59) ** 0.5
        assert_allclose(own.standard_error, spread, atol=1e-9)
        assert np.all((own.lower <= own.estimate + 1e-4) & (own.estimate <= own.upper + 1e-4))


def summary(model, blocks, **options):
    result = xgcca.bootstrap(model, blocks, n_resamples=10, random_state=3, **options)
    test = xgcca.permutation_test(model, blocks, n_permutations=10, random_state=3, **options)
    parts = [result.loadings[0].lower, result.correlations.upper, test.null_statistics]
    return np.concatenate([to_host(part).ravel() for part in parts])


@pytest.mark.parametrize("case", ["gcca", "sparse", "mgcca"])
def test_the_batch_size_changes_nothing(case):
    assert_allclose(summary(*CASES[case], batch_size=3), summary(*CASES[case]), atol=1e-5)


def test_a_generator_in_the_model_gives_every_batch_the_same_starts():
    model = RGCCA(sparsity=0.5, random_state=np.random.default_rng(0))
    assert_allclose(summary(model, MATRICES, batch_size=3), summary(model, MATRICES), atol=1e-5)


@pytest.mark.parametrize(
    "model", [GCCA(2), MGCCA(n_init=1, tol=1e-5), NGCANO(1, hidden=(), penalty=0.0)], ids=repr
)
def test_the_backend_changes_nothing(model, backend):
    blocks = TENSORS if isinstance(model, MGCCA) else MATRICES
    moved = [backend.asarray(block) for block in blocks]
    assert_allclose(summary(model, moved), summary(model, blocks), atol=1e-5)


def test_tuning_selection_and_prediction_run_on_every_backend(backend):
    def results(blocks):
        model, y = xgcca.MultiblockRegressor(RGCCA(tol=1e-5), cross_fit=True), MATRICES[2][:, 0]
        search = xgcca.tune(model, blocks, {"tau": [0.2, 1.0]}, y, cv=2)
        stable = xgcca.stability_selection(GCCA(1), blocks, keep=3, n_resamples=5, random_state=0)
        agreement = xgcca.tune(GCCA(1), blocks, {"tau": [0.2, 1.0]}, cv=2).scores_
        parts = search.scores_, search.predict(blocks), search.best_estimator_.coef_[0]
        return np.concatenate([to_host(part) for part in (*parts, agreement, stable.vip[0])])

    assert_allclose(
        results(list(map(backend.asarray, MATRICES[:2]))), results(MATRICES[:2]), atol=1e-6
    )


@pytest.mark.parametrize("workers", ["loky", "multiprocessing"])
def test_processes_change_nothing(workers):
    with joblib.parallel_config(backend=workers):
        spread = summary(*CASES["rgcca"], n_jobs=2)
    assert_allclose(spread, summary(*CASES["rgcca"]), atol=1e-6)


def test_draws_and_folds_spread_over_dask_workers():
    distributed = pytest.importorskip("distributed")
    model, blocks = CASES["rgcca"]
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
        distributed.get_task_stream() as stream,
    ):
        spread = summary(model, blocks, n_jobs=-1, batch_size=2)
        search = xgcca.tune(model, blocks, {"tau": [0.1, 1.0]}, n_jobs=-1)
    assert len({task["worker"] for task in stream.data}) == 2
    assert_allclose(spread, summary(model, blocks), atol=1e-6)
    assert_allclose(search.scores_, xgcca.tune(model, blocks, {"tau": [0.1, 1.0]}).scores_)


def test_groups_are_drawn_whole_and_classes_keep_their_sizes():
    groups = np.arange(60) // 3
    y = np.array(["a", "b", "b", "b"])[groups % 4]
    drawn = counts(RGCCA(), MATRICES, 200, y, groups=groups)
    assert_array_equal(drawn, drawn[:, ::3].repeat(3, axis=1))
    assert_array_equal(drawn[:, y == "a"].sum(axis=1), 15)
    assert_allclose(drawn.mean(axis=0), 1, atol=0.3)
    assert counts(RGCCA(), MATRICES, 200, y, stratify=False)[:, y == "a"].sum(axis=1).std() > 2


def test_a_weighted_row_is_drawn_like_a_group_of_its_copies():
    weights = np.arange(60) % 3
    rows, options = np.arange(60).repeat(weights), {"n_resamples": 20, "random_state": 0}
    weighted = xgcca.bootstrap(RGCCA(), MATRICES, sample_weight=weights, **options)
    repeated = xgcca.bootstrap(RGCCA(), [b[rows] for b in MATRICES], groups=rows, **options)
    assert_allclose(weighted.weights[0].lower, repeated.weights[0].lower, atol=1e-6)
    assert_allclose(weighted.correlations.lower, repeated.correlations.lower, atol=1e-6)


def test_batches_shrink_to_the_free_memory(monkeypatch):
    model = RGCCA()
    data = model._read(MATRICES)
    monkeypatch.setattr(batches, "free_memory", lambda _: 6 * model._member_bytes(data))
    assert batches.Schedule().members(model, data) == 3
    assert batches.Schedule(n_jobs=8).members(model, data) == 1


def test_only_a_long_run_shows_progress(monkeypatch, capsys):
    xgcca.bootstrap(GCCA(1), MATRICES, n_resamples=5)
    monkeypatch.setattr(batches, "_QUIET_SECONDS", 0)
    xgcca.bootstrap(GCCA(1), MATRICES, n_resamples=5, progress=False)
    assert capsys.readouterr().err == ""
    xgcca.bootstrap(GCCA(1), MATRICES, n_resamples=5)
    assert "5/5" in capsys.readouterr().err
