"""The normal model of a few columns with gaps, which the heads rest on. Arrays are on the host."""

from typing import TypeAlias

import numpy as np

from xgcca_backends import Array

_EM_STEPS, _EM_TOLERANCE = 500, 1e-9

Patterns: TypeAlias = list[tuple[Array, Array, Array]]
"""For each pattern of gaps: its rows, its known columns and its absent ones."""


def gap_patterns(values: Array) -> Patterns:
    gaps = np.isnan(values)
    if (gaps == gaps[0]).all():
        parts = [np.arange(len(gaps))]
    else:
        codes = np.unique(np.packbits(gaps, axis=1), axis=0, return_inverse=True)[1].ravel()
        parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return [(rows, np.flatnonzero(~gaps[rows[0]]), np.flatnonzero(gaps[rows[0]])) for rows in parts]


def normal_moments(values: Array, shares: Array) -> tuple[Array, Array]:
    """The mean and covariance of `values` (n, k) near unit size, by EM where cells are NaN."""
    if not (gaps := np.isnan(values)).any():
        return _moments(values, shares)
    patterns = gap_patterns(values)
    filled = np.where(gaps, 0.0, values)
    doubts = [np.diag(gaps[rows[0]] * 0.1) for rows, _, _ in patterns]
    covariance = np.zeros(2 * values.shape[1:])
    for _ in range(_EM_STEPS):
        previous, (mean, covariance) = covariance, _moments(filled, shares)
        for (rows, _, _), doubt in zip(patterns, doubts, strict=True):
            covariance += shares[rows].sum() * doubt
        if np.abs(covariance - previous).max() < _EM_TOLERANCE:
            break
        filled, doubts = expected(values, patterns, mean, covariance)
    return mean, covariance


def _moments(values: Array, shares: Array) -> tuple[Array, Array]:
    centred = values - (mean := shares @ values)
    return mean, centred.T * shares @ centred


def expected(
    values: Array, patterns: Patterns, mean: Array, covariance: Array
) -> tuple[Array, list[Array]]:
    """Each NaN's conditional mean, and each pattern's conditional covariance."""
    filled, doubts = values.copy(), []
    for rows, known, absent in patterns:
        slopes = pseudo_inverse(covariance[np.ix_(known, known)]) @ covariance[known]
        deviations = values[np.ix_(rows, known)] - mean[known]
        filled[np.ix_(rows, absent)] = mean[absent] + deviations @ slopes[:, absent]
        doubts.append(covariance - covariance[:, known] @ slopes)
    return filled, doubts


def pseudo_inverse(covariance: Array) -> Array:
    """On the scale of correlations, so that no variable's units make it negligible."""
    deviations = np.sqrt(np.diag(covariance))
    scales = np.outer(*[np.where(deviations > 1e-14, deviations, np.inf)] * 2)
    return np.linalg.pinv(covariance / scales, rtol=1e-12, hermitian=True) / scales
