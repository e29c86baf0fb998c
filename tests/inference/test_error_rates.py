"""Short runs of the simulations whose full figures are in the documentation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom

from asv_bench.error_rates import ALPHA, CASES
from xgcca import permutation_test

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def rates(case, runs, **options):
    return CASES[case][0](runs=runs, **options)


def nominal(runs):
    """The range in which a true rate of 5% lands 99 times in 100."""
    return [count / runs for count in binom.interval(0.99, runs, ALPHA)]


@pytest.mark.parametrize("case", ["response", "gaps", "batches", "groups", "families", "series"])
def test_noise_is_rejected_at_no_more_than_the_nominal_rate(case):
    assert rates(f"noise-{case}", 80, count=19)["component 1"] <= nominal(80)[1]


@pytest.mark.parametrize("case", ["noise-groups-ignored", "noise-series-ignored"])
def test_ignoring_dependent_rows_would_reject_noise(case):
    assert rates(case, 20)["component 1"] > 0.5


@pytest.mark.parametrize("case", ["gcca", "rgcca", "weights", "covariates"])
def test_a_true_component_is_found_and_the_next_is_not(case):
    found = rates(f"later-{case}", 60, count=19)
    assert found["component 1"] > 0.95
    assert found["component 2"] <= nominal(60)[1]


@pytest.mark.parametrize("case", ["noise-gcca", "noise-covariates"])
def test_each_null_gives_uniform_pvalues(case):
    model, design = CASES[case][0].args
    shares = []
    for seed in range(150):
        data = design(np.random.default_rng([seed, 1]))
        test = permutation_test(model, **data, n_permutations=19, random_state=seed)
        nulls = np.array([test.null_statistics, test.flipped_statistics])[..., 0]
        shares.append(np.mean(nulls > test.statistics[0], axis=1))
    assert_allclose(np.mean(shares, axis=0), 0.5, atol=0.07)
    assert_allclose(np.std(shares, axis=0), 0.3, atol=0.04)


@pytest.mark.parametrize("case", ["cover-cca", "cover-groups", "cover-subjects"])
def test_intervals_cover_at_about_their_level(case):
    found = rates(case, 60)
    assert 0.93 < found["weights"] < 0.98
    assert 0.92 < found["loadings"] < 0.985
    assert found["correlations"] >= 1 - nominal(60)[1]


@pytest.mark.parametrize(("case", "runs"), [("false-small", 60), ("false-sparse", 15)])
def test_noise_gives_few_discoveries(case, runs):
    assert rates(case, runs)["false discovery rate"] <= nominal(runs)[1]


def test_planted_variables_are_discovered_with_few_false_ones():
    found = rates("true-small", 40)
    assert found["false discovery rate"] < 0.08
    assert found["power"] > 0.7


def test_nothing_leaks_across_groups():
    assert 0.4 < rates("leak", 8)["accuracy"] < 0.6
    assert rates("leak-groups-ignored", 4)["accuracy"] > 0.75
