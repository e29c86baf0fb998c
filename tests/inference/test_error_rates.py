"""Short runs of the simulations whose full figures are in the documentation."""

import pytest
from scipy.stats import binom

from asv_bench.error_rates import ALPHA, CASES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def rates(case, runs):
    return CASES[case][0](runs=runs)


def nominal(runs):
    """The range in which a true rate of 5% lands 99 times in 100."""
    return [count / runs for count in binom.interval(0.99, runs, ALPHA)]


@pytest.mark.parametrize("case", ["noise-gcca", "noise-response", "noise-groups"])
def test_noise_is_rejected_at_the_nominal_rate(case):
    least, most = nominal(300)
    assert least <= rates(case, 300)["component 1"] <= most


def test_ignoring_groups_would_reject_noise():
    assert rates("noise-groups-ignored", 20)["component 1"] > 0.5


@pytest.mark.parametrize(("case", "runs"), [("later-gcca", 300), ("later-rgcca", 60)])
def test_components_after_a_true_one_are_rejected_at_the_nominal_rate(case, runs):
    found, (least, most) = rates(case, runs), nominal(runs)
    assert found["component 1"] == 1
    assert least <= found["component 2"] <= most
    assert found["component 3"] <= most


@pytest.mark.parametrize("case", ["cover-cca", "cover-groups"])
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
