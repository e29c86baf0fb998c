import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from asv_bench.error_rates import study
from xgcca import GCCA, NGCANO, RGCCA, Blocks, MultiblockClassifier, bootstrap, permutation_test
from xgcca.inference.shuffling import Shuffler
from xgcca.linear import permuted
from xgcca.prediction.outcome import read_for
from xgcca.solvers.linear.permutation import criteria, in_subspace
from xgcca.solvers.linear.routes import Route

BLOCKS = study(0, 60, [6, 6, 6], [2])[0]


def orders(model, blocks, count, y=None, groups=None, exchange="auto"):
    """(count, moved blocks, n)."""
    shuffler = Shuffler.of(read_for(model, blocks, y, None, groups), 0, exchange)
    return shuffler.row_orders(range(count))


@pytest.mark.parametrize(
    ("model", "statistic"), [(GCCA(2), "eigenvalues_"), (RGCCA(2, tau=0.5), "criterion_")]
)
def test_a_permutation_equals_a_separate_fit_on_the_same_rows(model, statistic):
    result = permutation_test(model, BLOCKS, n_permutations=4, random_state=0)
    firsts = np.append(result.statistics[0], result.null_statistics[:, 0])
    for first, order in zip(firsts, orders(model, BLOCKS, 5), strict=True):
        alone = model.fit([BLOCKS[0], BLOCKS[1][order[0]], BLOCKS[2][order[1]]])
        assert_allclose(first, getattr(alone, statistic)[0], rtol=1e-5)


def test_pvalues_are_never_zero_and_never_fall():
    result = permutation_test(RGCCA(4), BLOCKS, n_permutations=49, random_state=0)
    nulls = np.array([result.null_statistics, result.flipped_statistics])
    own = (1 + np.sum(nulls >= result.statistics, axis=1).max(axis=0)) / 50
    assert result.pvalues[0] == 1 / 50
    assert_allclose(result.pvalues, np.maximum.accumulate(own))
    assert_array_equal(result.table().pvalue, result.pvalues)


def test_networks_find_a_dependence_that_no_correlation_shows():
    x = np.linspace(-1, 1, 100)[:, None]
    blocks, options = [x, x**2 + 0.01 * x], {"n_permutations": 19, "random_state": 0}
    assert permutation_test(NGCANO(1, hidden=3, penalty=1e-3), blocks, **options).pvalues == 0.05
    assert permutation_test(GCCA(1), blocks, **options).pvalues > 0.5


def test_whole_groups_change_places_only_with_groups_of_their_size():
    groups = np.random.default_rng(0).permutation(np.arange(24).repeat([2, 3] * 12))
    drawn = orders(GCCA(), BLOCKS, 30, groups=groups)
    assert_array_equal(drawn[0], np.tile(np.arange(60), (2, 1)))
    assert len({order.tobytes() for order in drawn[1:].reshape(-1, 60)}) == 58
    for order in drawn[:, 1]:
        assert_array_equal(np.sort(order), np.arange(60))
        for group in range(24):
            taken = order[groups == group]
            assert_array_equal(taken, np.flatnonzero(groups == groups[taken[0]]))


def test_two_arms_of_each_subject_are_exchanged_within_subjects():
    groups, treated = np.arange(60) // 2, np.arange(60) % 2
    rng = np.random.default_rng(0)
    block = (
        rng.normal(size=(30, 4))[groups] + 0.1 * rng.normal(size=(60, 4)) + 0.3 * treated[:, None]
    )
    model = MultiblockClassifier(RGCCA())
    result = permutation_test(model, [block], treated, groups=groups, n_permutations=99)
    assert (result.exchange, result.pvalues[0]) == ("within", 0.01)
    assert np.all(groups[orders(model, [block], 9, treated, groups)] == groups)
    whole = permutation_test(model, [block], treated, groups=groups, exchange="whole")
    assert whole.pvalues[0] == 1


def test_rows_stay_among_those_that_the_same_blocks_have():
    blocks = [block.copy() for block in BLOCKS]
    blocks[0][:20] = blocks[1][10:30] = np.nan
    drawn = orders(GCCA(missing="mask"), blocks, 9)
    assert np.all(np.minimum(drawn // 10, 3) == np.minimum(np.arange(60) // 10, 3))
    assert permutation_test(GCCA(1, missing="mask"), blocks, n_permutations=19).pvalues == 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_permutations": 0}, "n_permutations"),
        ({"n_permutations": 10**9}, "at most 1000000"),
        ({"flip_signs": "no"}, "flip_signs"),
        ({"exchange": "rows"}, "exchange is 'rows'"),
        ({"exchange": "within"}, "needs groups"),
        ({"groups": np.arange(3).repeat([10, 20, 30])}, 'exchange="within"'),
        ({"groups": np.arange(60), "exchange": "within"}, 'exchange="whole"'),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        permutation_test(RGCCA(), BLOCKS, **options)


def test_what_a_fit_refuses_is_refused():
    with pytest.raises(ValueError, match="correlation of 1 is guaranteed"):
        permutation_test(RGCCA(tau=0), study(0, 10, [20, 20], [])[0])
    with pytest.raises(ValueError, match="at least two blocks"):
        permutation_test(RGCCA.from_method("pca"), BLOCKS[:1])


def test_an_outcome_that_the_model_would_ignore_is_refused():
    for model in (GCCA(1), NGCANO(1)):
        with pytest.raises(ValueError, match="MultiblockRegressor"):
            permutation_test(model, BLOCKS, np.arange(60.0))


@pytest.mark.parametrize(
    "model", [GCCA(3), RGCCA.from_method("gcca", n_components=3)], ids=["gcca", "superblock"]
)
def test_a_second_factor_is_found_among_single_variables(model):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(300, 2)).repeat(4, axis=1) + 0.5 * rng.normal(size=(300, 8))
    test = permutation_test(model, list(columns.T), n_permutations=39, random_state=0)
    assert test.pvalues.tolist() == [0.025, 0.025, 1]


def test_a_factor_that_weight_deflation_leaves_behind_is_not_counted_twice():
    blocks = study(0, 100, [12, 12], [2])[0]
    model = RGCCA(2, deflation="weights", n_nonzero=2)
    second = permutation_test(model, blocks, n_permutations=1).statistics[1]
    assert_allclose(second, RGCCA(2, n_nonzero=2).fit(blocks).criterion_[1], rtol=1e-5)
    assert second < model.fit(blocks).criterion_[1] / 10


def test_a_link_between_blocks_that_have_no_second_component_is_tested_once():
    test = permutation_test(RGCCA([2, 1, 1]), BLOCKS, n_permutations=39, random_state=0)
    assert test.pvalues[0] == 0.025 < 0.1 < test.pvalues[1]


def test_without_flips_a_shared_noise_level_passes_for_agreement():
    blocks = np.repeat([[1], [4]], 50, axis=0) * np.random.default_rng(0).normal(size=(2, 100, 30))
    options = {"n_permutations": 99, "random_state": 0}
    plain = permutation_test(RGCCA(), list(blocks), flip_signs=False, **options)
    assert (plain.pvalues[0], plain.flipped_statistics) == (0.01, None)
    assert permutation_test(RGCCA(), list(blocks), **options).pvalues[0] > 0.1


@pytest.mark.parametrize(
    "model",
    [RGCCA(2, tau=0.5), RGCCA(2, tau=0.5, superblock=True), GCCA(2, tau=0.5)],
    ids=["rgcca", "superblock", "gcca"],
)
def test_a_subspace_gives_the_statistics_of_a_factorisation(model, monkeypatch):
    blocks = study(0, 80, [90, 60, 4], [1.5, 1])[0]
    blocks = Blocks(blocks, covariates=np.random.default_rng(0).normal(size=(80, 2)))

    def statistics(growing):
        monkeypatch.setattr(permuted, "route_of", lambda *_: Route(False, growing))
        test = permutation_test(model, blocks, n_permutations=3, random_state=0)
        return np.vstack([test.statistics, test.null_statistics, test.flipped_statistics])

    exact = statistics(())
    shortfall = 1 - statistics((0, 1)) / exact
    assert -1e-3 < shortfall.min() < shortfall.mean() < 0.015
    for name in ("_CRITERION_TOL", "_EIGENVALUE_TOL"):
        monkeypatch.setattr(in_subspace, name, 1e-4)
    assert_allclose(statistics((0, 1)), exact, rtol=2e-3)


@pytest.mark.parametrize(("offset", "unit"), [(1e8, 1), (0, 1e60)])
def test_single_precision_passes_survive_far_means_and_large_units(offset, unit, monkeypatch):
    monkeypatch.setattr(permuted, "route_of", lambda *_: Route(False, (0, 1)))
    blocks = study(0, 80, [90, 60], [1.5])[0]
    plain, moved = (
        permutation_test(RGCCA(), own, n_permutations=3, random_state=0).null_statistics
        for own in (blocks, [offset + unit * block for block in blocks])
    )
    assert_allclose(moved, plain, rtol=1e-3)


@pytest.mark.parametrize("scheme", ["horst", "factorial"])
def test_the_closed_form_for_two_blocks_is_what_sweeps_reach(scheme, monkeypatch):
    def statistics():
        model = RGCCA(2, tau=[0.3, 1], scheme=scheme, tol=1e-14)
        test = permutation_test(model, BLOCKS[:2], n_permutations=5, random_state=0)
        return [test.null_statistics, test.flipped_statistics]

    exact = statistics()
    monkeypatch.setattr(criteria, "_closed_form", lambda _: None)
    assert_allclose(exact, statistics(), rtol=1e-7)


@pytest.mark.parametrize("run", [permutation_test, bootstrap])
@pytest.mark.parametrize("model", [RGCCA(2), GCCA(2), NGCANO(1, hidden=2, penalty=0.1)], ids=repr)
def test_the_observed_rows_are_fitted_once(run, model, monkeypatch):
    fit, refit, sizes = type(model)._fit, type(model)._refit, []
    monkeypatch.setattr(type(model), "_fit", lambda *own: sizes.append("fit") or fit(*own))
    monkeypatch.setattr(
        type(model), "_refit", lambda *own: sizes.append(len(own[2])) or refit(*own)
    )
    run(model, BLOCKS, **{"n_resamples" if run is bootstrap else "n_permutations": 3})
    assert sizes == (["fit", 3] if run is bootstrap else ["fit"])
