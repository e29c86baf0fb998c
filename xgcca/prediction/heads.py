"""From scores to outcomes. Scores (n, d) are on the host, with NaN where a block is absent.

The default heads, least squares and linear discriminant analysis, need only the joint mean and
covariance of scores and outcomes. Any subset of the scores therefore has a head of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from xgcca_backends import Array

_EM_STEPS, _EM_TOLERANCE = 500, 1e-9
# Lets a score that separates the classes perfectly keep its weight.
_RIDGE = 1e-10


@dataclass(frozen=True)
class Head:
    """Moments of d scores followed by q outcomes, or by the indicators of q classes."""

    units: Array
    """(d + q,): what each was divided by."""
    mean: Array
    covariance: Array
    n_scores: int
    classes: Array | None
    is_vector: bool
    """Whether the one outcome came without a column axis."""
    estimator: Any = None
    """A fitted scikit-learn head, in place of the default."""

    def coefficients(self, known: Array) -> tuple[Array, Array]:
        """Slopes (k, q) on the scores at the k positions `known`, and intercepts (q,)."""
        d = self.n_scores
        spread, cross = self.covariance[np.ix_(known, known)], self.covariance[known, d:]
        if self.classes is None:
            slopes = _pseudo_inverse(spread) @ cross * self.units[d:]
            intercepts = self.mean[d:] * self.units[d:]
        else:
            priors = self.mean[d:]
            centres = cross / np.where(priors > 0, priors, 1.0)
            within = spread - centres @ cross.T + _RIDGE * np.eye(len(known))
            slopes = np.linalg.solve(within, centres)
            intercepts = np.log(np.maximum(priors, 1e-300)) - np.sum(centres * slopes, axis=0) / 2
        return slopes / self.units[known, None], intercepts - self.mean[known] @ slopes

    def linear(self, scores: Array) -> Array:
        """(n, q): the outcomes, or the classes' log odds, from the scores that each row has."""
        result = np.empty((len(scores), len(self.mean) - self.n_scores))
        for rows, known, _ in _patterns(scores):
            slopes, intercepts = self.coefficients(known)
            result[rows] = scores[np.ix_(rows, known)] @ slopes + intercepts
        return result

    def completed(self, scores: Array) -> Array:
        """The scores, with each absent one replaced by its regression on the others."""
        own = slice(self.n_scores)
        values = scores / self.units[own]
        filled = _expected(
            values, list(_patterns(values)), self.mean[own], self.covariance[own, own]
        )
        return np.where(np.isnan(scores), filled[0] * self.units[own], scores)


def fit_head(
    scores: Array,
    outcomes: Array,
    weights: Array,
    classes: Array | None,
    is_vector: bool,
    estimator: Any,
) -> Head:
    """`outcomes` (n, q) holds numbers, or codes of `classes`. A row with NaN is left out."""
    rows = (weights > 0) & ~np.isnan(outcomes).any(axis=1) & ~np.isnan(scores).all(axis=1)
    if rows.sum() < 2:
        raise ValueError(f"A head needs 2 rows with an outcome and a block, not {rows.sum()}.")
    scores, outcomes, weights = scores[rows], outcomes[rows], weights[rows]
    values = np.hstack([scores, outcomes if classes is None else outcomes == range(len(classes))])
    peaks = np.abs(np.nan_to_num(values)).max(axis=0)
    units = np.where(peaks > 0, peaks, 1.0)
    head = Head(
        units,
        *_moments(values / units, weights / weights.sum()),
        scores.shape[1],
        classes,
        is_vector,
    )
    if estimator is None:
        return head
    extra = {} if (weights == 1).all() else {"sample_weight": weights}
    y = targets(outcomes, classes, is_vector)
    return replace(head, estimator=clone(estimator).fit(head.completed(scores), y, **extra))


def targets(outcomes: Array, classes: Array | None, is_vector: bool) -> Array:
    """Outcomes (n, q) as the user gave them."""
    if classes is not None:
        return classes[outcomes[:, 0].astype(np.intp)]
    return outcomes[:, 0] if is_vector else outcomes


def _moments(values: Array, shares: Array) -> tuple[Array, Array]:
    """The normal model's mean and covariance, by EM where cells are NaN."""
    gaps, patterns = np.isnan(values), list(_patterns(values))
    filled = np.where(gaps, 0.0, values)
    doubts = [np.diag(gaps[rows[0]] * 0.1) for rows, _, _ in patterns]
    covariance = np.zeros(2 * values.shape[1:])
    for _ in range(_EM_STEPS):
        mean, previous = shares @ filled, covariance
        covariance = (filled - mean).T * shares @ (filled - mean)
        for (rows, _, _), doubt in zip(patterns, doubts, strict=True):
            covariance += shares[rows].sum() * doubt
        if not gaps.any() or np.abs(covariance - previous).max() < _EM_TOLERANCE:
            break
        filled, doubts = _expected(values, patterns, mean, covariance)
    return mean, covariance


def _expected(
    values: Array, patterns: list[tuple[Array, Array, Array]], mean: Array, covariance: Array
) -> tuple[Array, list[Array]]:
    """Each NaN's conditional mean, and each pattern's conditional covariance."""
    filled, doubts = values.copy(), []
    for rows, known, absent in patterns:
        slopes = _pseudo_inverse(covariance[np.ix_(known, known)]) @ covariance[known]
        deviations = values[np.ix_(rows, known)] - mean[known]
        filled[np.ix_(rows, absent)] = mean[absent] + deviations @ slopes[:, absent]
        doubts.append(covariance - covariance[:, known] @ slopes)
    return filled, doubts


def _patterns(values: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each pattern of gaps: its rows, its known columns and its absent ones."""
    gaps = np.isnan(values)
    codes = np.unique(gaps, axis=0, return_inverse=True)[1].ravel() if gaps.any() else gaps[:, 0]
    for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        yield rows, np.flatnonzero(~gaps[rows[0]]), np.flatnonzero(gaps[rows[0]])


def _pseudo_inverse(covariance: Array) -> Array:
    """On the scale of correlations, so that no variable's units make it negligible."""
    deviations = np.sqrt(np.diag(covariance))
    scales = np.outer(*[np.where(deviations > 1e-14, deviations, np.inf)] * 2)
    return np.linalg.pinv(covariance / scales, rtol=1e-12, hermitian=True) / scales
