"""Members of a batch equal separate fits."""

import numpy as np
import pytest
from network_cases import assert_same, curved, fit_briefly, items, with_absent_rows
from sklearn.base import clone

import xgcca
from asv_bench.benchmarks.workloads import linear
from xgcca.ngcano.resampling import curve_inputs
from xgcca_backends import to_host

N = 120
COUNTS = np.random.default_rng(0).multinomial(N, [1 / N] * N, size=3).astype(float)
GRADED = [np.c_[np.digitize(b[:, 0], [-0.7, 0, 0.7]), b[:, 1:]] for b in curved(N)]
CASES = {
    "given penalty": (curved(N), {"hidden": [3, (3, 2), ()], "penalty": 1e-3, "n_init": 2}),
    "Algorithm I": (curved(N), {"hidden": 3, "penalty": 1e-3, "algorithm": "I"}),
    "automatic": (curved(N, width=5, seed=3), {}),
    "robust": (
        curved(N, width=5, seed=3),
        {"hidden": 3, "penalty": 3e-3, "block_weights": "robust"},
    ),
    "absent rows": (with_absent_rows(curved(N)), {"hidden": 3, "penalty": 1e-3, "missing": "mask"}),
    "wide": (linear(N, [300, 5]), {"hidden": 2, "penalty": 1e-2}),
    "table": (items(N, (3, 3, 2, 3)), {"penalty": 1e-4}),
    "levels": (
        GRADED,
        {"hidden": 3, "penalty": 1e-3, "levels": {0: {0: "nominal"}, 1: {0: "ordinal"}}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_replicate_equals_a_fit_on_the_resampled_rows(case):
    blocks, settings = CASES[case]
    model = xgcca.NGCANO(max_iter=12, **settings)
    data = model._read(blocks)
    replicates = model._refit(data, COUNTS)
    scores, loadings = replicates.scores(data), replicates.estimates()["loadings"]
    for member, counts in enumerate(COUNTS.astype(int)):
        alone = fit_briefly([block.repeat(counts, axis=0) for block in blocks], 12, **settings)
        for block, expected in enumerate(alone.transform(blocks)):
            held = ~np.isnan(expected[:, 0])
            assert_same([scores[block][member][held]], [expected[held]], 1e-5)
        assert_same([block[member] for block in loadings], alone.loadings_, 1e-5)
        assert replicates.converged[member] == alone.converged_


def test_members_stop_on_their_own(backend):
    blocks, settings = curved(N), {"hidden": 2, "penalty": 3e-3, "tol": 1e-3}
    model = xgcca.NGCANO(**settings)
    data = model._read([backend.asarray(block) for block in blocks])
    scores = to_host(model._refit(data, backend.asarray(COUNTS)).scores(data)[0])
    fits = [xgcca.NGCANO(**settings).fit(blocks, sample_weight=counts) for counts in COUNTS]
    assert len({fit.n_iter_ for fit in fits}) > 1
    assert_same(scores, [fit.scores_[0] for fit in fits], 1e-6)


def test_linear_and_nonlinear_members_share_a_batch():
    straight, bent = linear(200, [6, 6, 6]), curved(200, width=6, seed=3)
    blocks = [np.vstack(pair) for pair in zip(straight, bent, strict=True)]
    halves = np.kron([[0.0, 1], [1, 0], [0, 1]], np.ones(200))
    model = xgcca.NGCANO(max_iter=5)
    data = model._read(blocks)
    fits = [fit_briefly(blocks, 5, weights) for weights in halves]
    assert [fit.validation_.linear for fit in fits] == [False, True, False]
    assert_same(model._refit(data, halves).scores(data)[1], [fit.scores_[1] for fit in fits], 1e-5)


def test_candidate_penalties_equal_separate_fits():
    blocks, model = curved(N), xgcca.NGCANO(hidden=3, max_iter=10)
    penalties = [1e-2, "auto", (1e-4, xgcca.Smoothness(0.1)), {0: 1e-3}, [0, 1e-3, 1e-2]]
    data, candidates = model._read(blocks), [clone(model).set_params(penalty=p) for p in penalties]
    scores = model._refit_candidates(data, COUNTS[0], candidates).scores(data)
    fits = [fit_briefly(blocks, 10, COUNTS[0], hidden=3, penalty=p) for p in penalties]
    assert_same(scores[2], [fit.scores_[2] for fit in fits], 1e-5)


def test_curves_are_the_outputs_along_each_column():
    blocks, settings = CASES["levels"]
    model = fit_briefly(blocks, **settings)
    data = model._read(blocks)
    curves = model._refit(data, np.ones((1, N))).estimates()["curves"]
    for network, grid, found in zip(model.networks_, curve_inputs(data), curves, strict=True):
        np.testing.assert_allclose(grid[:, [0, -1]], network.ranges)
        inputs = np.full((grid.shape[1], 3), np.nan)
        inputs[:, 0] = grid[0]
        assert_same([found[0, 0]], [np.sqrt(N) * network.outputs(inputs)], 1e-8)


def test_a_draw_that_loses_a_category_is_counted():
    blocks = items(N)
    model = xgcca.NGCANO(levels="nominal", penalty=0)
    data = model._read(blocks)
    replicates = model._refit(data, np.stack([np.ones(N), 1.0 * (blocks[1][:, 0] != 2)]))
    assert replicates.degenerate.tolist() == [False, True]
    assert np.isfinite(replicates.scores(data)).all()


def test_permuted_statistics_do_not_depend_on_the_batch(backend):
    blocks = [backend.asarray(block) for block in with_absent_rows(curved(60), 0.1)]
    model = xgcca.NGCANO(hidden=[3, (), 2], penalty=3e-3, missing="mask", tol=1e-3)
    together, alone = (
        xgcca.permutation_test(model, blocks, n_permutations=1, random_state=0, batch_size=size)
        for size in (2, 1)
    )
    assert (together.statistics > together.null_statistics).all()
    np.testing.assert_allclose(alone.null_statistics, together.null_statistics, atol=1e-6)


def test_both_traits_of_a_survey_are_significant():
    blocks = items(300, (4, 4, 5, 5, 4, 4))
    test = xgcca.permutation_test(xgcca.NGCANO(), blocks, n_permutations=19, random_state=0)
    assert (test.pvalues == 0.05).all()


def test_permutation_p_values_are_valid_after_a_true_component():
    p_values = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        factor = rng.standard_normal((80, 1))
        blocks = [factor * [1, -1, 0.5] + rng.standard_normal((80, 3)) for _ in range(3)]
        model = xgcca.NGCANO(hidden=3, tol=1e-3)
        test = xgcca.permutation_test(model, blocks, n_permutations=19, random_state=seed)
        p_values.append(test.pvalues)
    first, second = np.transpose(p_values)
    assert (first == 0.05).all()
    assert 0.3 < second.mean() < 0.8
