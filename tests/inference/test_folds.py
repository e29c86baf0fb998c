import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xgcca.solvers.core.agreement import agreement_with_influence
from xgcca.solvers.core.folds import Folds, units_by_key, units_by_outcome


def test_equal_keys_stay_together_whatever_the_order_of_the_rows():
    rng = np.random.default_rng(0)
    keys, weights = rng.normal(size=12)[rng.integers(0, 12, 40)], rng.integers(0, 3, (2, 40))
    order = rng.permutation(40)
    folds, shuffled = (
        Folds.dealt(units_by_key(keys[rows], weights[:, rows]), weights[:, rows], 4)
        for rows in (slice(None), order)
    )
    assert_array_equal(folds.held_out[..., order], shuffled.held_out)
    assert_array_equal(folds.held_out.sum(axis=1), weights)
    assert_array_equal(folds.n_individuals, [len(set(keys[own > 0])) for own in weights])
    for trained, tested in zip(folds.training[1], folds.held_out[1], strict=True):
        assert not set(keys[trained > 0]) & set(keys[tested > 0])


def test_dealing_by_outcome_balances_classes_and_keeps_groups():
    groups = np.random.default_rng(1).permutation(np.arange(60) // 2)
    outcome, weights = (groups < 10).astype(float), np.ones(60)
    held_out = Folds.dealt(units_by_outcome(outcome, weights, groups), weights, 5).held_out
    assert_array_equal(held_out @ outcome, 4)
    assert_array_equal(held_out @ (groups[:, None] == np.arange(30)) % 2, 0)


def test_only_enough_folds_hold_rows_out():
    weights = np.array([np.ones(40), np.arange(40) < 20])
    folds = Folds.dealt(units_by_key(np.arange(40), weights), weights, 4).enough(10)
    assert_array_equal(folds.held_out.sum(axis=2), [[10, 0], [5, 5]])


@pytest.mark.parametrize("copies", ["none", "grouped", "counted"])
def test_the_standard_error_of_a_correlation_is_the_textbook_one(copies):
    """(1 − ρ²)/√n, where n counts individuals: copies in a group add nothing, and counts do."""
    rng, n = np.random.default_rng(2), 8000
    pair = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], n)
    if copies == "counted":
        pair, counts = np.unique(pair.round(1), axis=0, return_counts=True)
        folds = Folds.dealt_singly(np.arange(len(pair)), counts.astype(float), 4, 0)
    else:
        units = np.arange(n).repeat(3 if copies == "grouped" else 1)
        pair, folds = pair[units], Folds.dealt(units, np.ones(len(units)), 4)
    scores = [np.broadcast_to(column[:, None], (4, len(pair), 1)) for column in pair.T]
    result = folds.pooled(
        *agreement_with_influence(scores, folds.held_out, None, None, np.ones((2, 2)))
    )
    assert result.value == pytest.approx(0.6, abs=0.02)
    assert_allclose(folds.standard_error(result.influence), 0.64 / n**0.5, rtol=0.06)
