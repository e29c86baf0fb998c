"""Each real factor is found, and a curved function of one does not pass for another."""

import numpy as np
import pytest
from network_cases import assert_same, curved, fit_briefly, recovery

import xgcca


def through_noise(factors, rng, n_noise=2):
    """Two blocks. A factor of deviation s gives a canonical correlation of s² / (1 + s²)."""
    padded = np.c_[factors, np.zeros((len(factors), n_noise))]
    return [padded + rng.standard_normal(padded.shape) for _ in "ab"]


@pytest.mark.parametrize("hidden", ["auto", 16])
def test_the_square_of_a_strong_factor_does_not_displace_a_weak_one(hidden):
    rng = np.random.default_rng(0)
    # The correlations are 0.9 and 0.6, and that of the first factor's square is 0.81.
    blocks = through_noise(rng.standard_normal((3000, 2)) * [3.0, 1.22], rng)
    linear = xgcca.GCCA(2).fit(blocks).variates_
    assert recovery(xgcca.NGCANO(hidden=16, penalty=1e-4).fit(blocks).variates_, linear) < 0.5
    model = xgcca.NGCANO(hidden=hidden).fit(blocks)
    assert recovery(model.variates_, linear) > 0.9
    np.testing.assert_allclose(model.variates_.T @ model.variates_, np.eye(2), atol=1e-8)
    assert model.validation_.held_out == pytest.approx(0.75, abs=0.04)


def test_a_weak_factor_that_is_not_linear_is_found_beside_a_strong_one():
    rng = np.random.default_rng(0)
    strong, weak = rng.standard_normal((2, 3000))
    seen = [np.c_[3 * strong, 2.5 * weak], np.c_[3 * strong, 3 * np.abs(weak)]]
    model = xgcca.NGCANO().fit([block + rng.standard_normal(block.shape) for block in seen])
    assert recovery(model.variates_, np.c_[strong, np.abs(weak)]) > 0.75


def test_a_harmonic_stays_where_there_is_no_other_factor():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((2000, 1))
    train, test = (through_noise(3 * factor, rng) for _ in range(2))
    model = xgcca.NGCANO().fit(train)
    # The factor agrees at 0.9 and its square at 0.81. Noise in the square's place would give 0.45.
    assert model.score(test) > 0.8
    assert recovery(model.variates_, factor) > 0.9


@pytest.mark.parametrize("seed", [0, 1])
def test_a_high_harmonic_is_not_taken_for_a_factor(seed):
    rng = np.random.default_rng(seed)
    factor = rng.standard_normal((3000, 1))
    blocks = [3 * factor + rng.standard_normal((3000, 2)) for _ in "abc"]
    model = xgcca.NGCANO(3).fit([block[:1000] for block in blocks])
    # The first three harmonics agree at 0.9 on average.
    assert model.score([block[1000:] for block in blocks]) > 0.85


@pytest.mark.parametrize(("n_factors", "noise"), [(1, 0.5), (1, 0.15), (2, 0.5)])
def test_single_columns_have_as_many_significant_components_as_factors(n_factors, noise):
    rng, model = np.random.default_rng(0), xgcca.NGCANO(3, penalty=3e-3, tol=1e-3)
    for seed in range(3):
        factors = rng.standard_normal((300, n_factors)).repeat(6 // n_factors, axis=1)
        columns = list((factors + noise * rng.standard_normal((300, 6))).T)
        test = xgcca.permutation_test(model, columns, n_permutations=19, random_state=seed)
        assert (test.pvalues <= 0.05).sum() == n_factors


def test_a_small_distinct_group_survives_the_samples_of_a_long_table():
    rng = np.random.default_rng(0)
    blocks, rare = list(rng.standard_normal((2, 30_000, 3))), rng.permutation(30_000) < 40
    blocks[0][rare, 1] += 8
    blocks[1][rare, 2] += 8 * rng.choice([-1, 1], 40)
    assert recovery(xgcca.NGCANO(1).fit(blocks).variates_, 1.0 * rare[:, None]) > 0.9


@pytest.mark.parametrize("settings", [{}, {"hidden": (4, 3), "penalty": 1e-3}])
def test_constant_columns_change_nothing(settings):
    blocks = curved(200, width=5, seed=3)
    rounded = np.where(np.arange(200) % 2, 0.1 + 0.2, 0.3)
    padded = [np.c_[np.zeros(200), blocks[0][:, :2], rounded, blocks[0][:, 2:]], *blocks[1:]]
    with pytest.warns(UserWarning, match="Constant columns"):
        model = fit_briefly(padded, **settings)
    padded[0][:, 3] += 1e-3
    assert_same(model.transform(padded), fit_briefly(blocks, **settings).scores_, 1e-6)


def test_validation_and_score_weigh_the_blocks_alike():
    blocks = [*curved(200, width=6, seed=3), np.random.default_rng(0).standard_normal((200, 4))]
    model = xgcca.NGCANO(block_weights=[1, 2, 3, 0.01]).fit(blocks)
    pairs = np.array([np.corrcoef(np.array(model.scores_)[:, :, h]) for h in range(2)]).mean(axis=0)
    links = np.triu(np.outer(model.block_weights_, model.block_weights_), 1)
    expected = np.average(pairs, weights=links)
    assert [model.score(blocks), model.validation_.training] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("rule", ["mask", "mean"])
def test_gaps_in_the_same_rows_are_no_factor(rule):
    def noise(seed):
        rng = np.random.default_rng(seed)
        blocks = rng.standard_normal((2, 2000, 6))
        blocks[:, rng.random(2000) < 0.3, :3] = np.nan
        return list(blocks)

    with pytest.warns(UserWarning, match="fall in the same rows"):
        model = xgcca.NGCANO(1, missing=rule).fit(noise(0))
    assert abs(model.score(noise(1))) < 0.1
