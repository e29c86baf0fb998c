"""Covariates, labels, nested groups, series and given orders, in tests and in the bootstrap."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from asv_bench.studies import planted
from xgcca import GCCA, RGCCA, Blocks, bootstrap, permutation_test
from xgcca.core.protocol import Model
from xgcca.inference.draws import Resampler
from xgcca.inference.shuffling import Shuffler
from xgcca_backends import HOST, to_host

N = 60
BLOCKS = planted(0, N, [6, 5], [1])
COVARIATES = np.random.default_rng(1).lognormal(size=(N, 4))
FAMILY = np.arange(24).repeat([2, 3] * 12)
SITE = np.digitize(FAMILY, [4, 12])
NESTED = np.column_stack([SITE, FAMILY])
CROSSING = np.random.default_rng(2).permutation(N) % 5

DESIGNS = {
    "rows": (None, None, "auto"),
    "sites": (SITE, None, "auto"),
    "subjects": (FAMILY, None, "auto"),
    "whole subjects": (FAMILY, FAMILY, "whole"),
    "families in sites": (SITE, NESTED, "auto"),
    "batches across families": (CROSSING, FAMILY, "whole"),
    "rows in families": (SITE, FAMILY, "within"),
    "series": (SITE, None, "shift"),
}


def shuffler(groups=None, exchange="auto", y=None, **more):
    return Shuffler.of(RGCCA()._read(Blocks(BLOCKS, **more), y, None, groups), 0, exchange)


def orders(count, *arguments, **more):
    return shuffler(*arguments, **more).row_orders(range(1, 1 + count))[:, 0]


@pytest.mark.parametrize("design", DESIGNS)
def test_rearrangements_are_orthogonal_and_keep_residuals_residual(design):
    within, groups, exchange = DESIGNS[design]
    own = shuffler(groups, exchange, covariates=COVARIATES, within=within)
    labels = np.zeros(N, int) if within is None else within
    nuisance = np.hstack([COVARIATES, np.eye(labels.max() + 1)[labels]])
    projector = np.eye(N) - nuisance @ np.linalg.pinv(nuisance)
    for draw in [own.permuted, *([own.flipped] if own.flipper else [])]:
        move = draw(range(40), HOST)[1]
        maps = move.apply(np.eye(N)[None])
        assert_allclose(maps[0], np.eye(N), atol=1e-9)
        assert_allclose(move.undo(maps), np.tile(np.eye(N), (40, 1, 1)), atol=1e-9)
        assert_allclose(maps @ maps.mT, np.tile(np.eye(N), (40, 1, 1)), atol=1e-9)
        assert_allclose(projector @ maps @ nuisance, 0, atol=1e-8)
        # What is left of the observed order, on average, would cost power.
        assert abs(np.trace(projector @ maps[1:].mean(axis=0))) < 0.45 * np.trace(projector)


def test_flips_keep_the_size_of_each_row():
    values = np.repeat([1.0, 10.0], N // 2) * (-1) ** np.arange(N)
    flipped = shuffler().flipped(range(1, 50), HOST)[1].apply(values[None, None])[:, 0]
    assert np.corrcoef(np.abs(flipped).mean(axis=0), np.abs(values))[0, 1] > 0.99
    assert abs(np.mean(flipped * values)) < 0.1 * np.mean(values**2)


def test_the_statistic_is_that_of_the_residuals(backend):
    design = np.hstack([COVARIATES, np.eye(3)[SITE]])
    residuals = [block - design @ np.linalg.lstsq(design, block)[0] for block in BLOCKS]
    bases = [np.linalg.qr(block)[0] for block in residuals]
    correlations = np.linalg.svd(bases[0].T @ bases[1])[1][:2]
    blocks = Blocks(list(map(backend.asarray, BLOCKS)), covariates=COVARIATES, within=SITE)
    test = permutation_test(GCCA(2), blocks, n_permutations=3, groups=NESTED)
    assert_allclose(to_host(test.statistics), (1 + correlations) / 2)


def test_families_change_places_whole_and_only_in_their_site():
    assert shuffler(NESTED).exchange == ("within", "whole")
    drawn = orders(30, pd.DataFrame({"site": SITE.astype(str), "family": FAMILY % 12}))
    assert len(np.unique(drawn, axis=0)) == 30
    assert np.all(SITE[drawn] == SITE)
    for order in drawn:
        for family in range(24):
            taken = order[family == FAMILY]
            assert_array_equal(taken, np.flatnonzero(FAMILY[taken[0]] == FAMILY))


def test_a_small_tree_gives_each_of_its_arrangements_equally_often():
    """Three sites of two twin pairs."""
    groups = np.column_stack([np.arange(12) // 4, np.arange(12) // 2])
    data = RGCCA()._read([block[:12] for block in BLOCKS], None, None, groups)
    for exchange, count in [(("whole", "whole"), 6 * 2**3), (("within", "within"), 2**6)]:
        drawn = Shuffler.of(data, 0, exchange).row_orders(range(1, 2001))[:, 0]
        frequencies = np.unique(drawn, axis=0, return_counts=True)[1]
        assert len(frequencies) == count
        assert frequencies.std() < 1.3 * frequencies.mean() ** 0.5


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (SITE % 2, ("whole", "whole")),
        (FAMILY % 2, ("within", "whole")),
        (np.random.default_rng(0).random(N), ("within", "within")),
        (np.where(np.arange(N) == 0, 1, FAMILY % 2), ("within", "whole")),
    ],
)
def test_the_default_exchange_follows_where_the_response_varies(y, expected):
    assert shuffler(NESTED, y=y * 1.0).exchange == expected


def test_paired_rows_may_come_in_any_order_and_be_incomplete():
    rng = np.random.default_rng(0)
    groups, treated = np.arange(N) // 2, np.arange(N) % 2
    block = 3 * rng.normal(size=(30, 4))[groups] + rng.normal(size=(N, 4)) + treated[:, None]
    rows = rng.permutation(N)[:55]
    test = permutation_test(
        RGCCA(), [block[rows]], treated[rows] > 0, groups=groups[rows], n_permutations=99
    )
    assert (test.exchange, test.pvalues[0]) == ("within", 0.01)


def test_shifts_rotate_each_series_by_itself():
    for order in orders(20, SITE, "shift"):
        for site in range(3):
            rows = np.flatnonzero(site == SITE)
            assert_array_equal(order[rows], np.roll(rows, rows[0] - order[rows[0]]))
    assert len(np.unique(orders(600, None, "shift"), axis=0)) == N


def test_given_orders_are_used_as_they_are():
    given = np.random.default_rng(0).permuted(np.tile(np.arange(N), (4, 1)), axis=1)
    expected = [RGCCA().fit([BLOCKS[0], BLOCKS[1][own]]).criterion_[0] for own in given]
    in_place = np.tile(np.arange(N), (4, 1))
    for own in (given, [np.arange(N), *given], np.stack([in_place, given], axis=1)):
        test = permutation_test(RGCCA(), BLOCKS, permutations=own)
        assert_allclose(test.null_statistics[:, 0], expected, rtol=1e-6)
        assert (test.pvalues[0], test.exchange, test.flipped_statistics) == (0.2, "given", None)


def test_given_orders_that_mix_labels_leave_the_blocks_centred():
    given = np.random.default_rng(0).permuted(np.tile(np.arange(N), (3, 1)), axis=1)
    own = Shuffler.of_orders(RGCCA()._read(Blocks(BLOCKS, within=SITE)), 0, given)
    indicators = np.eye(3)[SITE]
    moved = own.permuted(range(4), HOST)[1].apply(indicators.T[None])
    assert_allclose(moved, np.tile(indicators.T, (4, 1, 1)), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": NESTED, "exchange": "whole"}, "needs as many rules"),
        ({"groups": NESTED, "exchange": ("shift", "whole")}, "last rule"),
        ({"groups": NESTED, "exchange": ("within", "free")}, "exchange is 'free'"),
        ({"permutations": np.arange(N)}, "shape"),
        ({"permutations": np.zeros((0, N), int)}, "no order"),
        ({"permutations": [np.arange(N)]}, "no order"),
        ({"permutations": [np.arange(N) + 1]}, "count from 1"),
        ({"permutations": [np.arange(N) / 2]}, "whole numbers"),
        ({"permutations": [np.arange(N)[::-1]], "groups": SITE}, "Leave out groups"),
    ],
)
def test_bad_designs_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        permutation_test(RGCCA(), BLOCKS, **options)


def draws(groups=None, **more):
    data = RGCCA()._read(Blocks(BLOCKS, **more), None, None, groups)
    return Resampler.of(data, 0, True).draw(range(50))


@pytest.mark.parametrize(
    ("design", "whole", "fixed"),
    [
        ({"groups": NESTED}, FAMILY, SITE),
        ({"groups": np.column_stack([FAMILY, np.arange(N)])}, FAMILY, 0 * SITE),
        ({"within": FAMILY}, FAMILY, 0 * SITE),
        ({"within": SITE}, np.arange(N), SITE),
    ],
)
def test_the_bootstrap_draws_subjects_whole_and_keeps_the_sizes_of_sites(design, whole, fixed):
    drawn, firsts = draws(**design), np.unique(whole, return_index=True)[1]
    assert_array_equal(drawn, drawn[:, firsts[whole]])
    assert np.all(drawn.std(axis=0) > 0.5)
    for own in drawn:
        assert_array_equal(np.bincount(fixed[firsts], own[firsts]), np.bincount(fixed[firsts]))


def test_a_subject_drawn_twice_counts_as_two_subjects():
    blocks = Blocks(BLOCKS, covariates=COVARIATES, within=FAMILY)
    result = bootstrap(RGCCA(), blocks, n_resamples=3, random_state=0, keep_draws=True)
    for weights, counts in zip(result.weights[0].draws, draws(within=FAMILY), strict=False):
        copy, rows = np.nonzero(counts > np.arange(counts.max())[:, None])
        subjects = np.unique(copy * N + FAMILY[rows], return_inverse=True)[1]
        design = np.hstack([COVARIATES[rows], np.eye(subjects.max() + 1)[subjects]])
        residuals = [b[rows] - design @ np.linalg.lstsq(design, b[rows])[0] for b in BLOCKS]
        assert_allclose(np.abs(weights), np.abs(RGCCA().fit(residuals).weights_[0]), atol=1e-6)


@pytest.mark.parametrize("missing", ["mean", "mask"])
def test_many_rows_with_the_same_gaps_move_among_themselves(missing):
    blocks, is_short = [block.copy() for block in BLOCKS], np.arange(N) < 20
    blocks[1][is_short, 3:] = blocks[0][30, 0] = np.nan
    drawn = Shuffler.of(RGCCA(missing=missing)._read(blocks), 0, "auto").row_orders(range(40))
    assert np.all(is_short[drawn] == is_short)


def test_a_series_turns_as_one_through_labels_that_recur():
    data = Model(GCCA()).read(Blocks(BLOCKS, within=np.arange(N) % 7))
    for (order,) in Shuffler.of(data, 0, "shift").row_orders(range(10)):
        assert_array_equal(order, np.roll(np.arange(N), -order[0]))


def test_a_series_whose_blocks_come_and_go_is_not_shifted():
    third = np.where(CROSSING[:, None] < 2, np.nan, COVARIATES)
    with pytest.raises(ValueError, match="change from row to row"):
        permutation_test(GCCA(missing="mask"), [*BLOCKS, third], exchange="shift")


def test_a_response_that_barely_varies_inside_groups_moves_with_them():
    y = np.sin(FAMILY) + 1e-3 * COVARIATES[:, 0]
    result = permutation_test(RGCCA(), BLOCKS, y, groups=FAMILY, n_permutations=19)
    assert result.exchange == "whole"


@pytest.mark.parametrize("n_whole", [0, 4])
def test_groups_that_absent_rows_keep_in_place_are_reported(n_whole):
    subject = np.arange(N) // 5
    absent = (subject >= n_whole) & ((subject + 1) >> (np.arange(N) % 5) & 1 == 1)
    blocks = [BLOCKS[0], np.where(absent[:, None], np.nan, BLOCKS[1])]
    reported = pytest.warns if n_whole else pytest.raises
    with reported(UserWarning if n_whole else ValueError, match="lack the same rows"):
        permutation_test(GCCA(missing="mask"), blocks, groups=subject, n_permutations=19)


@pytest.mark.parametrize("resample", [bootstrap, permutation_test])
def test_a_model_fitted_with_covariates_is_not_resampled_without_them(resample):
    with pytest.raises(ValueError, match="was adjusted for"):
        resample(RGCCA().fit(Blocks(BLOCKS, covariates=COVARIATES)), BLOCKS)
