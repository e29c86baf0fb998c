"""From scores to outcomes. Scores (n, d) are on the host, with NaN where a block is absent.

The default heads, least squares and linear discriminant analysis, need only the joint mean and
covariance of scores and outcomes. Any subset of the scores therefore has a head of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.base import clone

from xgcca.prediction.normal import expected, gap_patterns, normal_moments, pseudo_inverse
from xgcca.prediction.outcome import Outcome
from xgcca_backends import Array

# Lets a score that separates the classes perfectly keep its weight.
_LEAST_VARIANCE = 1e-10
# The ridge penalties that are tried, as multiples of the scores' greatest variance.
_PENALTIES = np.logspace(-8, 3, 45)
# A class's centre keeps this much of its distance, so that rows can still be ranked.
_LEAST_KEPT = 0.1
# The prior of a class that training lacked.
_NEVER = 1e-300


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
    n_rows: float | None = None
    """If given, the default head is shrunk by as much as so few rows call for."""
    seen: Array | None = None
    """(q, d): whether training had the score for the class. None if it had them all."""

    def output(self, method: str, scores: Array) -> Array:
        """What "predict", "predict_proba" or "decision_function" gives for these rows."""
        if self.estimator is not None:
            values = getattr(self.estimator, method)(self.completed(scores))
            return values if method == "predict" else self._for_every_class(method, values)
        return self.output_from(method, self.values(scores))

    def values(self, scores: Array) -> Array:
        """(n, q): the default head's outcomes, or the classes' log odds."""
        return self._linear(scores) if self.seen is None else self._log_odds(scores)

    def output_from(self, method: str, values: Array) -> Array:
        """The `output` from `values`, which may be those of several heads like this."""
        if self.classes is None:
            return values[:, 0] if self.is_vector else values
        if method == "predict":
            return self.classes[values.argmax(axis=1)]
        if method == "predict_proba":
            return softmax(values, axis=1)
        return np.diff(values)[:, 0] if len(self.classes) == 2 else values

    def coefficients(self, known: Array) -> tuple[Array, Array]:
        """Slopes (k, q) on the scores at the k positions `known`, and intercepts (q,)."""
        d = self.n_scores
        spread, cross = self.covariance[known[:, None], known], self.covariance[known, d:]
        if self.classes is not None:
            slopes, intercepts = _discriminants(spread, cross, self.mean[d:], self.n_rows)
        elif self.n_rows is None or not spread.any():
            slopes, intercepts = pseudo_inverse(spread) @ cross, self.mean[d:]
        else:
            variances = np.diag(self.covariance)[d:]
            slopes, intercepts = _ridge(spread, cross, variances, self.n_rows), self.mean[d:]
        intercepts = (intercepts - self.mean[known] @ slopes) * self.units[d:]
        return slopes / self.units[known, None] * self.units[d:], intercepts

    def completed(self, scores: Array) -> Array:
        """The scores, with each absent one replaced by its regression on the others.

        One that some class never had counts as absent, or it would speak against that class.
        """
        own = slice(self.n_scores)
        if self.seen is not None:
            scores = np.where(self.seen.all(axis=0), scores, np.nan)
        values = scores / self.units[own]
        filled = expected(values, gap_patterns(values), self.mean[own], self.covariance[own, own])
        return np.where(np.isnan(scores), filled[0] * self.units[own], scores)

    def _linear(self, scores: Array) -> Array:
        """From the scores that each row has."""
        result = np.empty((len(scores), len(self.mean) - self.n_scores))
        for rows, known, _ in gap_patterns(scores):
            slopes, intercepts = self.coefficients(known)
            result[rows] = scores[rows[:, None], known] @ slopes + intercepts
        return result

    def _log_odds(self, scores: Array) -> Array:
        """Each class against those that had the most scores, on the scores that both had."""
        assert self.seen is not None
        result = np.empty((len(scores), len(self.seen)))
        for rows, known, _ in gap_patterns(scores):
            seen = self.seen & np.isin(np.arange(self.n_scores), known)
            most = seen[seen.sum(axis=1).argmax()]
            references = (seen == most).all(axis=1)
            for label, own in enumerate(seen):
                odds = self._linear(np.where(own & most, scores[rows], np.nan))
                result[rows, label] = odds[:, label] - logsumexp(odds[:, references], axis=1)
        return result

    def _for_every_class(self, method: str, values: Array) -> Array:
        """A scikit-learn head's columns as `classes` has them. A fold may have lacked some."""
        assert self.classes is not None
        labels, own = self.classes.tolist(), self.estimator.classes_.tolist()
        if own == labels:
            return values
        if values.ndim == 1:
            values = np.column_stack([-values, values]) / 2
        result = np.full((len(values), len(labels)), 0.0 if "proba" in method else np.log(_NEVER))
        result[:, list(map(labels.index, own))] = values
        return result


def fit_head(
    blocks: Sequence[Array], outcome: Outcome, weights: Array, estimator: Any, shrinks: bool
) -> Head:
    """From scores (n, H_j) per block. A row with no outcome, or with no block, is left out."""
    # With each column in one piece, the passes over many rows are several times as fast.
    scores, gaps = np.concatenate([block.T for block in blocks]).T, np.isnan(outcome.values)
    rows = (weights > 0) & ~gaps.all(axis=1) & ~np.isnan(scores).all(axis=1)
    if rows.sum() < 2:
        raise ValueError(f"A head needs 2 rows with an outcome and a block, not {rows.sum()}.")
    scores, targets, weights, gaps = (
        own.T.compress(rows, axis=-1).T for own in (scores, outcome.values, weights, gaps)
    )
    if gaps.any():
        means = weights @ np.nan_to_num(targets) / np.maximum(weights @ ~gaps, _NEVER)
        targets = np.where(gaps, means, targets)
    columns = (
        targets
        if outcome.classes is None
        else (np.arange(len(outcome.classes))[:, None] == targets.T).T
    )
    # A block's scores share a unit, so that a ridge shrinks its minor components most.
    widths = [*(block.shape[1] for block in blocks), *[1] * columns.shape[1]]
    values = np.concatenate([scores.T, columns.T]).T
    peaks = np.fmax.reduceat(np.fmax.reduce(np.abs(values)), np.cumsum(widths) - widths)
    units = np.where(peaks > 0, peaks, 1.0).repeat(widths)
    head = Head(
        units,
        *normal_moments(values / units, weights / weights.sum()),
        scores.shape[1],
        outcome.classes,
        outcome.is_vector,
        n_rows=effective_rows(weights) if shrinks else None,
        seen=None if outcome.classes is None else _seen(scores, columns),
    )
    if estimator is None:
        return head
    extra = {} if (weights == 1).all() else {"sample_weight": weights}
    y = replace(outcome, values=targets).as_given()
    return replace(head, estimator=clone(estimator).fit(head.completed(scores), y, **extra))


def effective_rows(weights: Array) -> float:
    """Kish's number of equal rows that would give a mean as precise."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def _seen(scores: Array, indicators: Array) -> Array | None:
    if not (gaps := np.isnan(scores)).any():
        return None
    seen = indicators.T @ ~gaps
    if (seen | ~indicators.any(axis=0)[:, None]).all():
        return None
    return seen


def _discriminants(
    spread: Array, cross: Array, priors: Array, n_rows: float | None
) -> tuple[Array, Array]:
    """With `n_rows`, each class's centre is shrunk by the share of it that chance would give."""
    k, priors = len(spread), np.maximum(priors, _NEVER)
    centres = cross / priors
    slopes = np.linalg.solve(spread - centres @ cross.T + _LEAST_VARIANCE * np.eye(k), centres)
    distances, kept = np.sum(centres * slopes, axis=0), 1.0
    if n_rows is not None:
        # The inverse of an estimated covariance is too large by this factor.
        inflation = n_rows / max(n_rows - len(priors) - k - 1, 1)
        slopes, distances = slopes / inflation, distances / inflation
        # Cross-fitting doubles it, since each pair of folds meets twice.
        chance = 2 * k * (1 / priors - 1) / n_rows
        kept = np.maximum(1 - chance / np.maximum(distances, chance + _NEVER), _LEAST_KEPT)
    return slopes * kept, np.log(priors) - distances * kept**2 / 2


def _ridge(spread: Array, cross: Array, variances: Array, n_rows: float) -> Array:
    """Slopes (k, q), each outcome's at the penalty under which it is likeliest."""
    eigenvalues, axes = np.linalg.eigh(spread)
    penalties, cross = eigenvalues[-1] * _PENALTIES[:, None], axes.T @ cross
    inverses = 1 / (eigenvalues + penalties)
    residuals = np.maximum(variances - inverses @ cross**2, _NEVER)
    costs = (n_rows - 1) * np.log(residuals) - np.log(penalties * inverses).sum(axis=1)[:, None]
    return axes @ (inverses[costs.argmin(axis=0)].T * cross)
