"""What the classifier and the regressor share: the outcome as a block, and a head on the scores."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from xgcca.core.checks import one_of
from xgcca.core.protocol import Model
from xgcca.inputs import Dataset, Schema, labelling
from xgcca.inputs.blocks import Blocks
from xgcca.inputs.covariates import design
from xgcca.inputs.gaps import with_partial_rows
from xgcca.inputs.messages import some, warn
from xgcca.prediction.coefficients import RawCoefficients, raw_coefficients
from xgcca.prediction.cross_fitting import inner_folds, out_of_fold, predictor_scores
from xgcca.prediction.heads import Head, fit_head
from xgcca.prediction.labels import labelled_rows, named_columns, one_column
from xgcca.prediction.outcome import Outcome, on_host, outcome_names, read_for
from xgcca_backends import Array


@dataclass(frozen=True)
class PredictorFit:
    """All that `fit` learns, so that one assignment replaces it."""

    model: Any
    head: Head


class Predictor(BaseEstimator):  # type: ignore[misc]
    """A multiblock model with the outcome as its last block, and a head on the others' scores."""

    def __init__(self, model: Any, head: Any = None, *, cross_fit: bool | str = "auto") -> None:
        self.model = model
        self.head = head
        self.cross_fit = cross_fit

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
        data = blocks
        if not isinstance(data, Dataset):
            data = read_for(self, blocks, y, sample_weight, groups)
        outcome, weights = Outcome.of(data), data.host_weights
        folds = inner_folds(self.cross_fit, data, outcome, weights)
        model = Model(clone(self.model)).fit(data)
        scores = predictor_scores(model.training_scores, data)
        if len(folds):
            with data.backend.activate():
                refits = model.refit(data, data.backend.asarray(folds.training)).scores(data)
                scores = out_of_fold(scores, predictor_scores(refits, data), folds)
        head = fit_head(scores, outcome, weights, self.head, shrinks=len(folds) > 0)
        self._fitted = PredictorFit(model.estimator, head)
        return self

    def _output(self, method: str, blocks: Any) -> Any:
        model, head = Model(self.model_), self._record.head
        # As `Blocks`, every row gets a result, whatever the `missing` rule.
        data = model.read_new(Blocks(blocks))
        parts = [
            np.full((data.n_rows, trained.shape[1]), np.nan) if own is None else on_host(own, None)
            for own, trained in zip(
                model.scores(with_partial_rows(data))[:-1], model.training_scores, strict=False
            )
        ]
        scores = np.hstack(parts)
        if len(empty := np.flatnonzero(np.isnan(scores).all(axis=1))):
            labels = (empty if data.origin.index is None else data.origin.index[empty]).tolist()
            warn(
                f"Every value is missing in {len(empty)} row(s): {some(labels, len(labels))}. They "
                "get the mean outcome, or the classes' shares in training."
            )
        # scikit-learn's tools, which split `Blocks`, take a prediction for an array.
        library = "default" if isinstance(blocks, Blocks) else None
        library = getattr(self, "_sklearn_output_config", {}).get("transform", library)
        values, is_prediction = head.output(method, scores), method == "predict"
        result = labelled_rows(
            values, data.origin, outcome_names(model.schema), is_prediction, library
        )
        # Classes may be text, which only NumPy holds.
        is_plain = result is values and not (is_prediction and head.classes is not None)
        return labelling.plain(values, data.origin) if is_plain else result

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what predictions come as, whatever the input.

        Parameters
        ----------
        transform : "pandas", "polars" or "default", optional
            "default" is arrays. If nothing is chosen, a list or dict of pandas or xarray blocks
            gives labelled predictions, and all other input, `Blocks` included, gives arrays.

        Returns
        -------
        self
        """
        if one_of(transform, "transform", (None, "default", "pandas", "polars")) is not None:
            # `clone` carries over the attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    @property
    def _record(self) -> PredictorFit:
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def model_(self) -> Any:
        """The fitted multiblock model, with the outcome as its last block."""
        return self._record.model

    @property
    def head_(self) -> Any:
        """The fitted scikit-learn head, or None for the default."""
        return self._record.head.estimator

    @property
    def coef_(self) -> Any:
        """Per block, (*variables,) or (*variables, q), in the units of the input."""
        model, by_block = Model(self.model_), self._coefficients().blocks
        results = [
            self._by_outcome(model.by_variable(j, own), own) for j, own in enumerate(by_block)
        ]
        predictors = replace(model.schema, blocks=model.schema.blocks[:-1])
        return labelling.per_block_result(results, predictors, model.origin)

    @property
    def covariate_coef_(self) -> Any:
        """(c,) or (c, q): the covariates' coefficients, which undo their share of the blocks.

        A categorical covariate has one for each indicator.
        """
        model, slopes = Model(self.model_), self._coefficients().covariates
        if model.schema.covariates is None:
            raise AttributeError("This predictor was fitted without covariates.")
        schema = Schema((design(model.schema.covariates),))
        return self._by_outcome(labelling.by_variable(slopes, 0, schema, model.origin), slopes)

    @property
    def intercept_(self) -> Any:
        """A number, or (q,), to add to the sum over blocks of their products with `coef_`."""
        intercepts = self._coefficients().intercepts
        is_number = self._record.head.is_vector and len(intercepts) == 1
        return float(intercepts[0]) if is_number else Model(self.model_).plain(intercepts)

    def _coefficients(self) -> RawCoefficients:
        return raw_coefficients(Model(self.model_), self._record.head)

    def _by_outcome(self, labelled: Any, slopes: Array) -> Any:
        if self._record.head.is_vector and slopes.shape[-1] == 1:
            return one_column(labelled, "coefficient")
        return named_columns(
            labelled, outcome_names(Model(self.model_).schema)[-slopes.shape[-1] :]
        )

    def impute(self, blocks: Any) -> Any:
        """The blocks with their gaps filled by `model_`."""
        return self.model_.impute(blocks)

    def correlations(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Those of `model_` on these rows, (n_components, J, J), with the outcome last."""
        return self.model_.correlations(blocks, y, sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = getattr(self.model, "missing", "raise") != "raise"
        return tags
