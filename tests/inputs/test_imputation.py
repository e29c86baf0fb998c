"""The imputation under "mask", against the truth that was hidden from it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toy_estimator import RowSums

from xgcca.inputs import refit_imputation


def planted(n, shape, rank, noise, share, seed=0):
    """Complete rows, the same with gaps, and their covariance."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(rank, np.prod(shape)))
    full = rng.normal(size=(n, rank)) @ loadings + noise * rng.normal(size=(n, np.prod(shape)))
    gappy = np.where(rng.random(full.shape) < share, np.nan, full)
    covariance = loadings.T @ loadings + noise**2 * np.eye(full.shape[1])
    return full.reshape(n, *shape), gappy.reshape(n, *shape), covariance


def read(block, weights=None):
    return RowSums(missing="mask")._read([block, np.arange(len(block))], sample_weight=weights)


def best_possible(gappy, covariance):
    result = gappy.reshape(len(gappy), -1).copy()
    for row in result:
        lost = np.isnan(row)
        slope = np.linalg.solve(covariance[~lost][:, ~lost], row[~lost])
        row[lost] = covariance[lost][:, ~lost] @ slope
    return result.reshape(gappy.shape)


@pytest.mark.parametrize(
    ("n", "shape", "rank", "noise", "share"),
    [
        (300, (2,), 1, 0.3, 0.2),
        (300, (12,), 2, 1.0, 0.4),
        (300, (20,), 3, 0.03, 0.3),
        (60, (150,), 3, 1.0, 0.2),
        (100, (8, 6), 2, 0.5, 0.3),
        (100, (20,), 0, 1.0, 0.3),
    ],
)
def test_errors_are_near_those_of_the_true_model(n, shape, rank, noise, share):
    full, gappy, covariance = planted(2 * n, shape, rank, noise, share)
    model = RowSums(missing="mask").fit([gappy[:n], np.arange(n)])
    filled = model._read_new([gappy, None]).sources[0]
    assert_array_equal(filled[~np.isnan(gappy)], full[~np.isnan(gappy)])
    assert_allclose(filled[:n], read(gappy[:n]).sources[0])
    best = best_possible(gappy, covariance)
    for rows in (slice(n), slice(n, None)):
        assert np.linalg.norm((filled - full)[rows]) < 1.15 * np.linalg.norm((best - full)[rows])


def test_a_model_that_saw_no_gaps_imputes_new_rows():
    full, gappy, _ = planted(200, (10,), 2, 0.1, 0.2)
    filled = RowSums(missing="mask").fit([full, full])._read_new([gappy, None]).sources[0]
    assert np.std((filled - full)[np.isnan(gappy)]) < 0.2


@pytest.mark.parametrize("scale", [1e-150, 1e150, np.logspace(-8, 8, 10)])
def test_units_do_not_matter(scale):
    _, gappy, _ = planted(80, (10,), 2, 0.5, 0.2)
    expected = read(gappy).sources[0]
    assert_allclose(read((gappy + 100) * scale).sources[0] / scale - 100, expected, atol=1e-8)


@pytest.mark.parametrize("n", [40, 6000])
def test_whole_weights_equal_repeated_rows(n):
    _, gappy, _ = planted(n, (6,), 2, 0.5, 0.2)
    counts = np.random.default_rng(1).integers(0, 4, n)
    repeated = read(np.repeat(gappy, counts, axis=0)).sources[0]
    assert_allclose(np.repeat(read(gappy, counts).sources[0], counts, axis=0), repeated, atol=1e-8)


def test_categories_are_imputed_from_the_other_columns():
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 3, 400)
    labels = np.array(["a", "b", "c"], object)[kind]
    frame = pd.DataFrame(3 * np.eye(3)[kind] + 0.5 * rng.normal(size=(400, 3)))
    frame["nominal"], frame["copy"] = labels, labels
    frame["ordinal"] = pd.Categorical(labels, ordered=True)
    frame.loc[:59, "nominal"], frame.loc[30:89, "ordinal"] = None, None
    filled = read(frame).sources[0]
    assert np.mean(filled[:60, 3] == kind[:60]) > 0.95
    assert np.mean(filled[30:90, 5] == kind[30:90]) > 0.95


def test_a_constant_column_is_imputed_as_that_constant():
    _, gappy, _ = planted(50, (6,), 2, 0.5, 0.2)
    gappy[:, 2] = np.where(np.isnan(gappy[:, 2]), np.nan, 0.1)
    assert_array_equal(read(gappy).sources[0][:, 2], 0.1)


def test_a_refit_learns_nothing_from_held_out_rows():
    _, gappy, _ = planted(100, (8,), 2, 0.5, 0.2)
    gappy[5] = np.nan
    fold = np.arange(100) < 60
    spoiled = np.where(fold[:, None], gappy, 50 * gappy + 7)
    refitted = refit_imputation(read(spoiled), fold.astype(float))
    assert_allclose(refitted.sources[0][fold], read(gappy[fold]).sources[0], atol=1e-9)
    assert not np.allclose(read(spoiled).sources[0][fold], refitted.sources[0][fold], atol=0.1)
    assert refitted.present[0][5] == 0
    complete = read(np.nan_to_num(gappy))
    assert refit_imputation(complete, fold.astype(float)) is complete


def test_repeated_rows_do_not_turn_noise_into_factors():
    full, gappy, _ = planted(60, (300,), 2, 1.0, 0.15)
    counts = np.bincount(np.random.default_rng(1).integers(60, size=60), minlength=60)
    data = read(gappy, counts)
    assert data.repair.imputers[0].loadings.shape[1] == 2
    assert np.std((data.sources[0] - full)[np.isnan(gappy)]) < 1.15
