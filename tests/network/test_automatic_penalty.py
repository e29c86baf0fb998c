"""The default must generalise, and say how well it does."""

import numpy as np
import pytest
from network_cases import curved, homogeneity
from sklearn.datasets import load_digits

import xgcca
from asv_bench.benchmarks.workloads import linear, nonlinear, survey


def cut(blocks, n):
    return [block[:n] for block in blocks], [block[n:] for block in blocks]


def heavy_tailed(n, seed):
    rng = np.random.default_rng(seed)
    factors = rng.standard_t(3, (n, 2))
    return [0.7 * factors @ rng.normal(size=(2, 6)) + rng.standard_t(3, (n, 6)) for _ in range(3)]


def test_digit_quadrants():
    images = load_digits().images
    quadrants = [images[:, a : a + 4, b : b + 4].reshape(-1, 16) for a in (0, 4) for b in (0, 4)]
    train, test = cut(quadrants, 1200)
    with pytest.warns(UserWarning, match="Constant columns"):
        model = xgcca.NGCANO().fit(train)
    assert homogeneity(model.transform(test)) >= 0.83


def test_the_report_foretells_new_rows():
    train, test = nonlinear(300, 3, 6, seed=3)
    model, gcca = xgcca.NGCANO().fit(train), xgcca.GCCA(2).fit(train)
    report = model.validation_
    assert homogeneity(model.transform(test)) >= 0.93
    assert report.training == pytest.approx(model.score(train))
    assert report.linear_training == pytest.approx(gcca.score(train), abs=0.01)
    assert report.held_out == pytest.approx(model.score(test), abs=0.03)
    assert report.linear_held_out == pytest.approx(gcca.score(test), abs=0.05)
    assert model.penalty_ == [report.penalties[report.path.index(report.held_out)]] * 3


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "make",
    [
        lambda n, seed: linear(n, [8, 10, 6], seed),
        heavy_tailed,
        lambda n, seed: survey(n, [3, 4, 5, 3, 4, 5], seed),
    ],
    ids=["linear", "heavy tails", "survey"],
)
def test_the_default_is_never_much_worse_than_linear_gcca(make, seed):
    train, test = cut(make(2200, seed), 200)
    ours, linears = (
        homogeneity(m.fit(train).transform(test)) for m in (xgcca.NGCANO(), xgcca.GCCA(2))
    )
    assert ours >= linears - 0.02


@pytest.mark.parametrize("hidden", ["auto", 8])
def test_pure_noise_shows_no_held_out_agreement(hidden):
    noise = list(np.random.default_rng(0).standard_normal((3, 400, 6)))
    model = xgcca.NGCANO(hidden=hidden).fit(noise)
    assert abs(model.validation_.held_out) < 0.07 < model.validation_.training
    assert model.validation_.linear == (hidden == "auto")
    assert model.networks_[0].widths == (() if hidden == "auto" else (8,))


def test_groups_stay_together():
    rng = np.random.default_rng(0)
    subjects = np.arange(40).repeat(6)
    blocks = [rng.normal(size=(40, 8))[subjects] + 0.01 * rng.normal(size=(240, 8)) for _ in "abc"]
    model = xgcca.NGCANO(tol=1e-3)
    assert model.fit(blocks).validation_.held_out > 0.8
    assert model.fit(blocks, groups=subjects).validation_.held_out < 0.25


def test_copies_of_a_row_stay_together():
    blocks = [block.repeat(5, axis=0) for block in np.random.default_rng(0).normal(size=(3, 60, 8))]
    assert xgcca.NGCANO().fit(blocks).validation_.held_out < 0.2


def test_survey_weights_do_not_spread_a_respondent_over_the_folds():
    rng = np.random.default_rng(0)
    answers, weights = list(rng.integers(0, 10, (4, 200, 1))), rng.uniform(50, 500, 200)
    report = xgcca.NGCANO(levels="nominal").fit(answers, sample_weight=weights).validation_
    assert report.held_out < 0.1 < 0.2 < report.training


def test_a_row_that_takes_a_component_is_named():
    blocks = curved()
    for block in blocks:
        block[7] = 50.0
    with pytest.warns(UserWarning, match="Row 7 .* component 1"):
        xgcca.NGCANO().fit(blocks)


def test_a_given_penalty_stays_beside_an_automatic_one():
    model = xgcca.NGCANO(hidden=4, penalty={1: 0.005}).fit(curved())
    assert model.penalty_[1] == 0.005
    assert model.penalty_[0] == model.penalty_[2] in model.validation_.penalties
    assert xgcca.NGCANO(hidden=2, penalty=0.005).fit(curved()).validation_ is None


def test_too_few_rows_to_hold_out_are_refused():
    with pytest.raises(ValueError, match="only 6 distinct rows"):
        xgcca.NGCANO().fit(curved(6))
    with pytest.raises(ValueError, match="only 1 group"):
        xgcca.NGCANO().fit(curved(30), groups=np.zeros(30))
