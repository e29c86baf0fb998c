"""The public methods of every estimator, around its `_fit` and `_transform`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from xgcca import summary
from xgcca.core.completion import Reconstruction, complete
from xgcca.core.fitted import Fit, Solution
from xgcca.core.links import link_matrix
from xgcca.core.output import NamesOutput
from xgcca.core.overview import report_dominant_row, summarise
from xgcca.core.preprocessed import preprocessed
from xgcca.inputs import labelling
from xgcca.inputs.assembly import Options, read_training
from xgcca.inputs.blocks import Blocks, given, refuse_misordered_outcome
from xgcca.inputs.categories import Indicators, has_nominal
from xgcca.inputs.dataset import Dataset, Missing
from xgcca.inputs.evaluation import (
    RowResults,
    evaluate,
    evaluate_lazily,
    rows_with_common_score,
)
from xgcca.inputs.gaps import fill_covariates, repair_new_rows
from xgcca.inputs.new_rows import read_new
from xgcca.inputs.restoring import restored
from xgcca.inputs.sources import count_gaps
from xgcca.solvers.core.agreement import agreement, block_correlations
from xgcca.solvers.core.standardising import Standardiser
from xgcca.solvers.linear.data.operators import Deflatable
from xgcca_backends import Array, backend_of, is_distributed, keep_on_device, to_host


def _opened(blocks: Any) -> Any:
    return blocks.blocks if isinstance(blocks, Blocks) else blocks


class MultiblockEstimator(
    TransformerMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
    ABC,
    NamesOutput[Solution],
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """A subclass writes `_fit` and `_transform`, and may override the hooks that follow them."""

    _accepts_tensors: ClassVar[bool] = False
    _y_is_block: ClassVar[bool] = False

    adjust: Any = True
    backend: str | None
    dtype: Any
    missing: Missing

    @abstractmethod
    def _fit(self, data: Dataset) -> Solution:
        """Solve, without setting attributes."""

    @abstractmethod
    def _transform(self, data: Dataset) -> Sequence[Array | None]:
        """Each block's scores (n, H_j), or None for a block that was not given."""

    def _summary_facts(self) -> list[tuple[str, ...]]:
        """Each is (label, text), or a label and one text per block."""
        return []

    def _standardisers(self) -> list[Standardiser]:
        """Per block, the preprocessing of its columns, with categories as indicators."""
        raise TypeError(f"{type(self).__name__} keeps no preprocessing to apply to other rows.")

    def _latents(self) -> list[tuple[Array, Array]]:
        """Per block of an `_unlabelled` model: training scores, and its loadings on them."""
        scores, loadings = self.scores_, self.loadings_
        if len(scores) == len(self._schema.blocks):
            return list(zip(scores, loadings, strict=True))
        # Deflation by a superblock mixes the blocks' own scores, so all use the superblock's.
        ends = np.cumsum([prod(own.shape[:-1]) for own in loadings[:-2]], dtype=int)
        parts = zip(scores, np.split(loadings[-1], ends), strict=False)
        return [(np.where(np.isnan(own[:, :1]), np.nan, scores[-1]), part) for own, part in parts]

    def _links(self, data: Dataset | None = None) -> Any:
        """(J, J): how much each pair of blocks counts in `score`, as fitted or on `data`."""
        schema = self._schema if data is None else data.schema
        return link_matrix(len(schema.blocks), schema.response)

    def _agreement(
        self,
        scores: Sequence[Array | None],
        weights: Array | None,
        present: Sequence[Array | None] | None,
        training: Array,
    ) -> Array:
        """The `score` (...) of scores (..., n, H_j), given the training `block_correlations`."""
        correlations = block_correlations(scores, weights, present)
        training = training[..., : correlations.shape[-3], :, :]
        return agreement(
            correlations, training, backend_of(training).asarray(self._links(), "float64")
        )

    def _unused_columns(self, block: int) -> Array | None:
        """Flat over a block's columns, with indicators: True where no score depends on it."""
        return None

    def _flops(self, shapes: list[tuple[int, ...]]) -> float:
        """The rough size of a fit, which guides `backend="auto"`."""
        n, width = shapes[0][0], sum(prod(shape[1:]) for shape in shapes)
        return float(n * width * min(n, width))

    def fit(
        self, blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Fit the model. If this fails, an earlier fit stays whole.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...). Labelled rows are matched by label.
        y : array-like of shape (n,) or (n, q), optional
            RGCCA and MGCCA take it as a last, response block; text, booleans and categoricals
            are classes. Other estimators ignore it.
        sample_weight : array-like of shape (n,), optional
            How many times each row counts.
        groups : array-like of shape (n,), optional
            Labels of rows that stay together wherever the fit holds rows out.

        Returns
        -------
        self
        """
        return self._fit_dataset(self._read(blocks, y, sample_weight, groups))

    def _fit_dataset(self, data: Dataset) -> Self:
        with data.backend.activate():
            solution = self._fit(data)
            with np.errstate(all="ignore"):
                report_dominant_row(solution.scores, data)
        self._fitted = Fit(
            solution, data.schema, data.origin, data.repair, data.weights, data.present
        )
        return self

    def transform(self, blocks: Any) -> Any:
        """Score rows with the fitted model.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...), matched to training's by name. A dict may leave blocks out;
            a list may leave out the response, and hold None for others.

        Returns
        -------
        list, dict or Blocks
            Scores of shape (n, n_components) for each block given, NaN in rows that it lacks.
            A superblock comes last. With Dask input the scores are lazy.
        """
        data = self._read_unrepaired(blocks)
        scores = self._evaluate(type(self)._block_scores, data)
        labelled = [None if s is None else labelling.by_row(s, data.origin) for s in scores]
        result = labelling.per_block_result(labelled, data.schema, data.origin)
        if data.origin.keyed:
            result = {name: values for name, values in result.items() if values is not None}
        elif data.schema.response is not None and len(_opened(blocks)) < len(data.sources):
            del result[data.schema.response]
        boxed = isinstance(blocks, Blocks)
        if (library := self._output_library(boxed)) != "default":
            values = np.hstack([to_host(block) for block in scores if block is not None])
            return labelling.frame_of(values, library, data.origin.index, self._score_names(scores))
        return Blocks(result) if boxed else result

    def _evaluate(
        self, method: Callable[[Self, Dataset], RowResults], data: Dataset
    ) -> list[Array | None]:
        if data.repair.rule == "mask" and data.repair.imputers is None:
            data = self._with_own_imputers(data)
        # A row's centring within its label needs the rows of other chunks.
        if not is_distributed(data.sources) or data.within is not None:
            return evaluate(partial(method, self), repair_new_rows(data))
        # The model travels to the workers, so it leaves the training rows behind.
        fit, light = self._fit_record, copy(self)
        solution = replace(fit.solution, scores=tuple(s[:1, :] for s in fit.solution.scores))  # type: ignore[type-var]
        light._fitted = Fit(solution, fit.schema, replace(fit.origin, index=None), fit.repair)
        return evaluate_lazily(partial(method, light), data)

    def _block_scores(self, data: Dataset) -> RowResults:
        scores = self._transform(data)
        present = data.present or (None,) * len(data.sources)
        return scores, [*present, rows_with_common_score(data)][: len(scores)]

    def fit_transform(
        self, blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Any:
        """`fit`, then `transform` of the same blocks. The scores of `y` are never among them."""
        # Frames in a dict or list keep their labels, but one matrix is paired with y by position.
        refuse_misordered_outcome(blocks, y, self._output_library(False) != "default")
        return self.fit(blocks, y, sample_weight, groups).transform(blocks)

    def score(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The agreement between blocks on these rows, with no refitting. Higher is better.

        It is the mean correlation between the scores of linked blocks, component by component,
        each with the sign that it had in training. New rows of pure noise give about 0.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...), as for `transform`.
        y : array-like of shape (n,) or (n, q), optional
            Needed if the model was fitted with `y`.
        sample_weight : array-like of shape (n,), optional

        Returns
        -------
        float
            Between −1 and 1.
        """
        data = self._read_new(blocks, y, sample_weight)
        with data.backend.activate():
            scores = evaluate(self._block_scores, data)[: len(data.sources)]
            training = self._fit_record.correlations(data.backend)
            value = float(self._agreement(scores, data.weights, data.present, training))
        if np.isnan(value):
            raise ValueError(
                "score needs two linked blocks that share at least two rows. Pass the blocks "
                "that the model was fitted on" + (", and y." if self._origin.outcome else ".")
            )
        return value

    def correlations(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """The correlations between the blocks' scores on these rows, with no refitting.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...), as for `transform`.
        y : array-like of shape (n,) or (n, q), optional
            If the model was fitted with `y`, this adds it as the last block.
        sample_weight : array-like of shape (n,), optional

        Returns
        -------
        array of shape (n_components, J, J)
            In training's order of blocks, each pair over the rows that both have. NaN for a
            block that is not given or lacks the component.

        Examples
        --------
        >>> import xgcca
        >>> blocks = xgcca.Blocks(xgcca.datasets.make_linear(200, (20, 30, 10)).blocks)
        >>> xgcca.RGCCA(2).fit(blocks[:150]).correlations(blocks[150:]).shape
        (2, 3, 3)
        """
        data = self._read_new(blocks, y, sample_weight)
        count = len(data.sources) - (self._origin.outcome and y is None)
        with data.backend.activate():
            scores = evaluate(self._block_scores, data)[:count]
            found = block_correlations(scores, data.weights, data.present and data.present[:count])
        return labelling.plain(found, data.origin)

    def impute(self, blocks: Any) -> Any:
        """Fill gaps, absent rows and blocks that are left out, from the rest of each row.

        The other blocks predict a row through the model's components, and the cells that it does
        have correct that prediction. It works under any `missing` rule.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...), as for `transform`, with NaN for what is missing.

        Returns
        -------
        list, dict or Blocks
            Every block of the model but `y`, of shape (n, ...), in its own units and container.
            Observed cells are unchanged, and a categorical gap gets the likeliest category.

        Examples
        --------
        >>> import xgcca
        >>> blocks = xgcca.datasets.make_linear(200, (20, 30)).blocks
        >>> model = xgcca.RGCCA(2).fit(blocks)
        >>> model.impute({"block_1": blocks["block_1"][:5]})["block_2"].shape
        (5, 30)
        """
        fit = self._fit_record
        fit.require_all_rows("impute")
        lenient = replace(fit.repair, rule="mask")
        data = read_new(
            given(blocks),
            self._options(),
            fit.schema,
            fit.origin,
            lenient,
            self._spare_cells,
            False,
        )
        scores = self._evaluate(type(self)._block_scores, data)[: len(data.sources)]
        plain, count = self._unlabelled(), len(data.sources) - fit.origin.outcome
        data = replace(data, covariates=fill_covariates(data).covariates)
        values = complete(data, scores, plain.scores_, fit.host_weights, plain._models(), count)
        result = restored(values, data, fit.origin, _opened(blocks))
        if isinstance(blocks, Blocks):
            return Blocks(result, blocks.covariates, blocks.within)
        return result

    def _models(self) -> list[Reconstruction]:
        """Of an `_unlabelled` estimator."""
        parts = zip(self._standardisers(), self._latents(), strict=True)
        weights = self._fit_record.host_weights
        return [Reconstruction.of(own, *latent, weights) for own, latent in parts]

    def _with_own_imputers(self, data: Dataset) -> Dataset:
        """Where the `missing` rule learnt none, the components model each block's gaps."""
        has_gaps = any(count_gaps(source).any() for source in data.sources if source is not None)
        if not has_gaps or self._standardisers()[0].deviation is None:
            return data
        imputers = tuple(model.imputer() for model in self._unlabelled()._models())
        return replace(data, repair=replace(data.repair, imputers=imputers))

    def summary(self) -> summary.Summary:
        """An account of the fit, to print or to display in a notebook.

        Returns
        -------
        Summary
            Convergence, the blocks, what was dropped or imputed, and the training correlations.
        """
        fit = self._fit_record
        with backend_of(fit.solution.scores[0]).activate():
            facts = self._summary_facts()
        if hasattr(self, "converged_"):
            state = summary.convergence(to_host(self.converged_), to_host(self.n_iter_))
            facts = [("converged", state), *facts]
        is_adjusted = fit.schema.within or fit.schema.covariates is not None
        shares = [own.removed_share for own in self._standardisers()] if is_adjusted else []
        removed = [None if share is None else to_host(share).item() for share in shares]
        return summarise(type(self).__name__, fit, facts, to_host(self._links()), removed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    def _options(self) -> Options:
        levels, response = getattr(self, "levels", None), getattr(self, "response", None)
        return Options(
            self.backend,
            self.dtype,
            self.missing,
            levels,
            response,
            self._accepts_tensors,
            self._flops,
            self.adjust,
            getattr(self, "min_frequency", None),
        )

    def _read(
        self, blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Dataset:
        """Training input, read without touching the estimator."""
        y = y if self._y_is_block else None
        data = read_training(given(blocks, y, sample_weight, groups), self._options())
        return replace(data, sources=keep_on_device(data.sources, data.backend))

    def _read_new(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> Dataset:
        """Input in the fitted schema, with the fitted `missing` rule applied."""
        return repair_new_rows(self._read_unrepaired(blocks, y, sample_weight))

    def _read_unrepaired(
        self, blocks: Any, y: Any = None, sample_weight: Any = None, new_categories: bool = True
    ) -> Dataset:
        fit, arguments = self._fit_record, given(blocks, y, sample_weight)
        return read_new(
            arguments,
            self._options(),
            fit.schema,
            fit.origin,
            fit.repair,
            self._spare_cells,
            new_categories,
        )

    def _preprocessed(self, data: Dataset) -> list[Deflatable | None]:
        return preprocessed(self._standardisers(), data)

    def _spare_cells(self, block: int) -> Array | None:
        """`_unused_columns` in the block's own shape."""
        if (unused := self._unused_columns(block)) is None:
            return None
        schema, unused = self._schema.blocks[block], to_host(unused)
        if has_nominal(schema):
            unused = np.bincount(Indicators.of(schema).columns, ~unused) == 0
        return unused.reshape(schema.shape)
