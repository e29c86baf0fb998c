"""Scoring fits on a fold's held-out rows: by agreement, by variance or by prediction.

Shapes: n rows, C candidates that form one batch, and K inner folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from xgcca.core.protocol import Model
from xgcca.inference.folds import Split
from xgcca.inputs import Dataset
from xgcca.prediction.cross_fitting import N_INNER_FOLDS, inner_folds, out_of_fold, predictor_scores
from xgcca.prediction.heads import Head, fit_head
from xgcca.prediction.metrics import Predictions
from xgcca.prediction.outcome import Outcome
from xgcca.solvers.core.agreement import agreement, block_correlations
from xgcca.solvers.core.folds import Folds, covering_sets
from xgcca_backends import Array, to_host


class FoldScores(NamedTuple):
    """C fits on one fold, and the scores that they give to all the rows."""

    model: Model
    """One of them, unfitted."""
    split: Split
    """With that one fold."""
    inner: Folds
    scores: list[Array]
    """Per block (C, 1 + K, n, H_j) on the host: from the fold's fit, then from its inner ones."""


class Judge(Protocol):
    def inner_folds(self, split: Split) -> Folds:
        """The further fits that one fold needs."""

    def __call__(self, fits: FoldScores, candidates: Sequence[int]) -> Sequence[Any]:
        """A result for each of the C fits, which stand for these candidates."""


@dataclass(frozen=True)
class AgreementJudge:
    """The model's own `score`; or with a `threshold`, the components' summed excess over it."""

    threshold: float | None

    def inner_folds(self, split: Split) -> Folds:
        return split.folds[:0]

    def __call__(self, fits: FoldScores, candidates: Sequence[int]) -> Sequence[Any]:
        folds, data = fits.split.folds, fits.split.testing
        links = fits.model.links(fits.split.training)
        train, test = (
            _correlations(fits.scores, own[0], data) for own in (folds.training, folds.held_out)
        )
        if self.threshold is None:
            return list(agreement(test, train, links))
        # A pair that lacks a component adds nothing, as one that disagrees would.
        shares = (~np.isnan(test) * links).sum(axis=(2, 3)) / links.sum()
        each = agreement(test[:, :, None], train[:, :, None], links) - self.threshold
        return list(np.where(shares.any(axis=1), np.nansum(shares * each, axis=1), np.nan))


def _correlations(scores: list[Array], weights: Array, data: Dataset) -> Array:
    """(C, H, J, J), of the folds' own fits. Only the rows with weight are read."""
    rows = np.flatnonzero(weights)
    return block_correlations(
        [block[:, 0].mT.take(rows, axis=-1).mT for block in scores],
        None if (weights[rows] == 1).all() else weights[rows],
        [has if has is None else to_host(has)[rows] for has in data.present or ()],
    )


class VarianceJudge:
    """For principal components: the variance of held-out rows along the weights, summed."""

    def inner_folds(self, split: Split) -> Folds:
        return split.folds[:0]

    def __call__(self, fits: FoldScores, candidates: Sequence[int]) -> Sequence[Any]:
        weights = fits.split.folds.held_out[0]
        return list(np.average((fits.scores[0][:, 0] ** 2).sum(axis=2), axis=1, weights=weights))


@dataclass(frozen=True)
class Tested:
    """A fold's head, and its test rows that have an outcome."""

    head: Head
    rows: Array
    weights: Array
    scores: Array
    """(rows, d)."""
    widths: list[int]
    """How many of the scores each block has."""


@dataclass(frozen=True)
class PredictionJudge:
    """Each candidate's score by `scoring`, or without one what predicts its test rows."""

    heads: Sequence[Any]
    """For each candidate: a scikit-learn estimator, or None."""
    cross_fit: Any
    truth: Outcome
    """As given, with nothing imputed."""
    scoring: Any = None

    def inner_folds(self, split: Split) -> Folds:
        data = split.training
        return inner_folds(self.cross_fit, data, self._outcome(data), split.folds.training[0])

    def __call__(self, fits: FoldScores, candidates: Sequence[int]) -> Sequence[Any]:
        data, folds, inner = fits.split.testing, fits.split.folds, fits.inner
        train, test, outcome = folds.training[0], folds.held_out[0], self._outcome(data)
        rows = np.flatnonzero(test * ~np.isnan(self.truth.values).all(axis=1))
        blocks = predictor_scores(fits.scores, data)
        learnt = out_of_fold([own[:, 0] for own in blocks], [own[:, 1:] for own in blocks], inner)
        scores = np.concatenate([block[:, 0, rows] for block in blocks], axis=-1)
        widths, results = [block.shape[-1] for block in blocks], list[Any]()
        for member, candidate in enumerate(candidates):
            own = [block[member] for block in learnt]
            head = fit_head(own, outcome, train, self.heads[candidate], shrinks=len(inner) > 0)
            result: Any = Tested(head, rows, test[rows], scores[member], widths)
            if self.scoring is not None:
                result = pooled([result], self.truth).score(self.scoring)
            results.append(result)
        return results

    def _outcome(self, data: Dataset) -> Outcome:
        return self.truth if data.unfilled is None else Outcome.of(data)


@dataclass(frozen=True)
class SharingJudge(PredictionJudge):
    """Builds the inner folds from the outer ones, so that several folds share each inner fit.

    Such a fit leaves out a set of folds. It serves each of them, whose rows it has not seen, with
    the scores of the others' rows. Ten folds then need 18 inner fits in place of 50.
    """

    fold_of_row: Array = None
    """(repeats, n)."""
    left_out: Array = None
    """(sets, folds of a repeat)."""

    @classmethod
    def of(cls, judge: PredictionJudge, folds: Folds, n_folds: int) -> Self:
        """Each run of `n_folds` must test every row once."""
        fold_of_row = folds.tested.reshape(-1, n_folds, len(folds.weights)).argmax(axis=1)
        left_out = covering_sets(n_folds, 1 + round((n_folds - 1) / N_INNER_FOLDS))
        return cls(**vars(judge), fold_of_row=fold_of_row, left_out=left_out)

    def inner_folds(self, split: Split) -> Folds:
        if not len(usual := super().inner_folds(split)):
            return usual
        repeat, fold = divmod(split.first, self.left_out.shape[1])
        absent = self.left_out[self.left_out[:, fold]][:, self.fold_of_row[repeat]]
        return replace(usual, trained=~absent, tested=absent & (absent.cumsum(axis=0) == 1))


def pooled(results: Sequence[Tested], truth: Outcome) -> Predictions:
    """The predictions of some folds, one after another."""
    if not (parts := [(own.head, own.scores) for own in results if len(own.rows)]):
        raise ValueError("A split of cv tests no row that has an outcome. Use larger test sets.")
    rows = np.concatenate([own.rows for own in results])
    return Predictions.pooled(truth[rows], np.concatenate([r.weights for r in results]), parts)
