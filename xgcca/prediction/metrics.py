"""How good predictions are: the common metrics directly, and any other through scikit-learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import get_scorer

from xgcca.prediction.heads import Head
from xgcca.prediction.outcome import Outcome
from xgcca_backends import Array

METHODS = ("predict", "predict_proba", "decision_function")


@dataclass(frozen=True)
class Predictions:
    """Some rows' outcomes, beside what a predictor makes of them."""

    truth: Outcome
    weights: Array
    output: Callable[[str], Array]
    """From one of the `methods` to its result for these rows."""
    methods: tuple[str, ...]

    @classmethod
    def pooled(cls, truth: Outcome, weights: Array, parts: Sequence[tuple[Head, Array]]) -> Self:
        """From each fold's head and the scores of its test rows, one fold after another."""

        first = parts[0][0]
        estimator = first.estimator
        values = cache(lambda: np.concatenate([head.values(scores) for head, scores in parts]))

        def output(method: str) -> Array:
            if estimator is None:
                return first.output_from(method, values())
            return np.concatenate([head.output(method, scores) for head, scores in parts])

        methods = METHODS[:1] if truth.classes is None else METHODS
        own = tuple(name for name in methods if estimator is None or hasattr(estimator, name))
        return cls(truth, weights, output, own)

    def score(self, scoring: Any) -> float:
        """By a scikit-learn scorer or its name."""
        if isinstance(scoring, str) and scoring in _DIRECT:
            return float(_DIRECT[scoring](self))
        rows = ~np.isnan(self.truth.values).any(axis=1)
        extra = {} if (self.weights[rows] == 1).all() else {"sample_weight": self.weights[rows]}
        scorer = get_scorer(scoring)
        return float(scorer(_PredictorHead(self), rows, self.truth.as_given()[rows], **extra))

    def confusion(self) -> Array:
        """(q, q): the weight of the rows of each class, by the class predicted."""
        assert self.truth.classes is not None
        count, truth = len(self.truth.classes), self.truth.values[:, 0].astype(np.intp)
        predicted = (self.output("predict")[:, None] == self.truth.classes).argmax(axis=1)
        return np.bincount(truth * count + predicted, self.weights, count**2).reshape(count, count)

    def areas_under_curves(self) -> Array:
        """(q,): the chance that a row of the class ranks above a row of another, ties as half."""
        assert self.truth.classes is not None
        areas = np.full(len(self.truth.classes), np.nan)
        if len(self.methods) == 1:
            return areas
        values = self.output(self.methods[1])
        for label, own in enumerate([-values, values] if values.ndim == 1 else values.T):
            ranks, inside = np.unique(own, return_inverse=True)[1], self.truth.values[:, 0] == label
            ins, outs = (np.bincount(ranks, self.weights * rows) for rows in (inside, ~inside))
            areas[label] = _ratio(ins @ (outs.cumsum() - outs / 2), ins.sum() * outs.sum())
        return areas

    def errors(self) -> dict[str, Array]:
        """Each outcome's R², root mean squared error and mean absolute error, (q,) each."""
        truth = self.truth.values
        weights = self.weights[:, None] * ~np.isnan(truth)
        shares = _ratio(weights, weights.sum(axis=0))

        def mean(values: Array) -> Array:
            return (shares * np.where(weights > 0, values, 0.0)).sum(axis=0)

        residuals = truth - self.output("predict").reshape(truth.shape)
        squared, variances = mean(residuals**2), mean((truth - mean(truth)) ** 2)
        # As in scikit-learn, a constant outcome gives 1 if it is met and otherwise 0.
        r2 = np.where(variances == 0, squared == 0, 1 - _ratio(squared, variances))
        r2[np.count_nonzero(weights, axis=0) < 2] = np.nan
        return {"r2": r2, "rmse": np.sqrt(squared), "mae": mean(np.abs(residuals))}


def recalls(confusion: Array) -> Array:
    """(q,): the share of each class that is predicted rightly. NaN if it has no rows."""
    return _ratio(np.diag(confusion), confusion.sum(axis=1))


def known_mean(values: Array) -> float:
    """The mean of those that are not NaN."""
    return float(_ratio(np.nansum(values), np.count_nonzero(~np.isnan(values))))


def default_scoring(predictor: Any) -> str:
    return "accuracy" if is_classifier(predictor) else "r2"


def _ratio(top: Any, bottom: Any) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)


# scikit-learn's checks of its input would take longer than these folds' fits.
_DIRECT: dict[str, Callable[[Predictions], Any]] = {
    "accuracy": lambda own: np.trace(own.confusion()) / own.weights.sum(),
    "balanced_accuracy": lambda own: known_mean(recalls(own.confusion())),
    "r2": lambda own: known_mean(own.errors()["r2"]),
}


class _PredictorHead(BaseEstimator):  # type: ignore[misc]
    """Stands for the predictor before a scorer. In place of blocks, it takes a mask of rows."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions, self.classes_ = predictions, predictions.truth.classes
        for name in predictions.methods:
            setattr(self, name, self._method(name))

    def _method(self, name: str) -> Callable[[Array], Array]:
        def method(rows: Array) -> Array:
            return self.predictions.output(name)[rows]

        method.__name__ = name
        return method

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags
