"""What the classifier and the regressor share: the outcome as a block, and a head on the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from xgcca.core.checks import one_of
from xgcca.inputs import Dataset, labelling
from xgcca.inputs.alignment import LabelledRows, align
from xgcca.inputs.blocks import Blocks
from xgcca.inputs.categories import indicator_schema
from xgcca.inputs.reading import row_labels
from xgcca.linear.shared import LinearEstimator
from xgcca.prediction.cross_fitting import N_FOLDS, out_of_fold
from xgcca.prediction.heads import Head, fit_head
from xgcca.prediction.labels import named_columns, one_column
from xgcca.prediction.outcome import (
    model_of,
    on_host,
    outcome_classes,
    outcome_is_vector,
    read_for,
    response_values,
    row_weights,
)
from xgcca.solvers.core.folds import Folds, units_by_outcome
from xgcca_backends import Array, to_host


@dataclass(frozen=True)
class Pipeline:
    """All that `fit` learns, so that one assignment replaces it."""

    model: Any
    head: Head


class Scored(NamedTuple):
    """Rows whose scores (n, d) are known already. It may stand in for the blocks."""

    scores: Array
    origin: Any


def predictor_scores(scores: Sequence[Array], data: Dataset) -> list[Array]:
    """Host scores (n, H_j) of the blocks before the outcome, with NaN in the rows each lacks."""
    return list(map(on_host, scores[:-1], data.present or [None] * len(scores)))


class Predictor(BaseEstimator):  # type: ignore[misc]
    """A multiblock model with the outcome as its last block, and a head on the others' scores."""

    def __init__(self, model: Any, head: Any = None, *, cross_fit: bool | str = "auto") -> None:
        self.model = model
        self.head = head
        self.cross_fit = cross_fit

    def _multiblock(self) -> Any:
        return model_of(self).estimator

    def _read(self, blocks: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Dataset:
        return read_for(self, blocks, y, sample_weight, groups)

    def fit(self, blocks: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model with `y` as a response block, and then the head.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...). Labelled rows are matched by label.
        y : array-like of shape (n,), or (n, q) for a regressor
        sample_weight, groups : array-like of shape (n,), optional
            As for the model's `fit`.

        Returns
        -------
        self
        """
        return self._fit_dataset(self._read(blocks, y, sample_weight, groups))

    def _fit_dataset(self, data: Dataset) -> Self:
        model = clone(self._multiblock())._fit_dataset(data)
        weights, refits = row_weights(data), []
        if len(folds := self._inner_folds(data, weights)):
            with data.backend.activate():
                scores = model._refit(data, data.backend.asarray(folds)).scores(data)
                refits = list(zip(*map(to_host, scores), strict=True))
        head = self._fit_head(model._solution.scores, data, weights, folds, refits)
        self._fitted = Pipeline(model, head)
        return self

    def _inner_folds(self, data: Dataset, weights: Array) -> Array:
        """The row weights (K, n) of the refits whose scores the head learns from. K may be 0."""
        wanted = one_of(self.cross_fit, "cross_fit", ("auto", True, False))
        units = units_by_outcome(response_values(data)[:, 0], weights, data.groups)
        folds = Folds.dealt(units, weights, N_FOLDS).training[: units.max() + 1]
        if wanted == "auto":
            widths = [prod(indicator_schema(block).shape) for block in data.schema.blocks[:-1]]
            # Least squares on one block has nothing to weigh, and is then the classical method.
            weighs = len(widths) > 1 or outcome_classes(data) is not None
            is_wide = 2 * sum(widths) > np.count_nonzero(weights)
            wanted = weighs and is_wide and len(folds) == N_FOLDS
        elif wanted and len(folds) < N_FOLDS:
            raise ValueError(f"cross_fit=True needs at least {N_FOLDS} rows, or groups if given.")
        return folds if wanted else folds[:0]

    def _fit_head(
        self,
        scores: Sequence[Array],
        data: Dataset,
        weights: Array,
        folds: Array,
        refits: Sequence[Sequence[Array]],
    ) -> Head:
        """From scores (n, H_j) per block, and the same from the refit of each inner fold."""
        blocks = predictor_scores(scores, data)
        if refits:
            blocks = [out_of_fold(s, [r[j] for r in refits], folds) for j, s in enumerate(blocks)]
        is_vector = outcome_is_vector(data)
        outcomes, classes = response_values(data), outcome_classes(data)
        return fit_head(np.hstack(blocks), outcomes, weights, classes, is_vector, self.head)

    def _scored(self, blocks: Any) -> Scored:
        if isinstance(blocks, Scored):
            return blocks
        model = self.model_
        # As `Blocks`, every row gets a result, whatever the `missing` rule.
        data = model._read_unrepaired(Blocks(blocks))
        scores = model._evaluate(type(model)._block_scores, data)[:-1]
        parts = [
            np.full((data.n_rows, trained.shape[1]), np.nan) if own is None else own
            for own, trained in zip(scores, model._solution.scores, strict=False)
        ]
        return Scored(np.hstack([on_host(part, None) for part in parts]), data.origin)

    def _matched(self, blocks: Any, y: Any, sample_weight: Any) -> tuple[Scored, Array, Any]:
        """The scores, and `y` and the weights in the order of their rows."""
        scored = self._scored(blocks)
        vectors = {"y": y} | ({} if sample_weight is None else {"sample_weight": sample_weight})
        values = {name: to_host(vector) for name, vector in vectors.items()}
        extras = [
            LabelledRows(name, len(values[name]), row_labels(v)) for name, v in vectors.items()
        ]
        own = LabelledRows("the blocks", len(scored.scores), scored.origin.index)
        for name, rows in zip(
            vectors, align([own], extras, "exact", None).positions[1:], strict=True
        ):
            values[name] = values[name] if rows is None else values[name][rows]
        return scored, values["y"], values.get("sample_weight")

    @property
    def _pipeline(self) -> Pipeline:
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def model_(self) -> Any:
        """The fitted multiblock model, with the outcome as its last block."""
        return self._pipeline.model

    @property
    def head_(self) -> Any:
        """The fitted scikit-learn head, or None for the default."""
        return self._pipeline.head.estimator

    @property
    def coef_(self) -> Any:
        """Per block, (*variables,) or (*variables, q), in the units of the input."""
        model, head, (by_block, _) = self.model_, self._pipeline.head, self._raw_coefficients()
        outcome = model._schema.blocks[-1]
        names = head.classes if head.classes is not None else (outcome.coordinates or [None])[0]
        results = []
        for block, slopes in enumerate(by_block):
            labelled = model._by_variable(block, slopes)
            if head.is_vector and slopes.shape[-1] == 1:
                results.append(one_column(labelled, "coefficient"))
            else:
                own = range(slopes.shape[-1]) if names is None else names
                results.append(named_columns(labelled, own))
        predictors = replace(model._schema, blocks=model._schema.blocks[:-1])
        return labelling.per_block_result(results, predictors, model._origin)

    @property
    def intercept_(self) -> Any:
        """A number, or (q,), to add to the sum over blocks of their products with `coef_`."""
        intercepts = self._raw_coefficients()[1]
        is_number = self._pipeline.head.is_vector and len(intercepts) == 1
        return float(intercepts[0]) if is_number else self.model_._plain(intercepts)

    def _raw_coefficients(self) -> tuple[list[Array], Array]:
        model, head = self.model_, self._pipeline.head
        if not isinstance(model, LinearEstimator):
            raise AttributeError(
                f"{type(model).__name__} is not linear, so it has no coefficients."
            )
        if head.estimator is None:
            slopes, intercepts = head.coefficients(np.arange(head.n_scores))
            if head.classes is not None and len(head.classes) == 2:
                slopes, intercepts = np.diff(slopes), np.diff(intercepts)
        else:
            slopes = np.reshape(head.estimator.coef_, (-1, head.n_scores)).T
            intercepts = np.ravel(head.estimator.intercept_)
        by_block = []
        for own, schema in zip(
            model._solution.score_map.blocks[:-1], model._schema.blocks, strict=False
        ):
            standardiser = own.standardiser
            rotations = to_host(own.rotations)[0] * to_host(standardiser.scale)[0]
            mean = to_host(standardiser.origin) + to_host(standardiser.offset)[0]
            raw, slopes = rotations.T @ slopes[: len(rotations)], slopes[len(rotations) :]
            intercepts = intercepts - mean @ raw
            by_block.append(raw.reshape(*schema.shape[:-1], -1, raw.shape[-1]))
        return by_block, intercepts

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = getattr(self.model, "missing", "raise") != "raise"
        return tags
