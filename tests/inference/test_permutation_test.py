import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from asv_bench.error_rates import study
from xgcca import GCCA, NGCANO, RGCCA, MultiblockClassifier, permutation_test
from xgcca.inference.shuffling import Shuffler
from xgcca.prediction.outcome import read_for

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
