"""What a fit leaves behind, and how input and results are matched to it by name."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from sklearn.exceptions import NotFittedError

from xgcca.inputs import labelling
from xgcca.inputs.dataset import Origin, Repair, Schema
from xgcca.inputs.evaluation import common_rows, with_absent_rows
from xgcca.solvers.core.agreement import block_correlations
from xgcca_backends import HOST, Array, Backend, to_host


class HasScores(Protocol):
    @property
    def scores(self) -> tuple[Array, ...]: ...


Solution = TypeVar("Solution", bound=HasScores)


@dataclass(frozen=True)
class Fit(Generic[Solution]):
    """All that `fit` learns, so that one assignment replaces it."""

    solution: Solution
    schema: Schema
    origin: Origin
    repair: Repair
    weights: Array | None = None
    present: tuple[Array | None, ...] | None = None

    def require_all_rows(self, purpose: str) -> None:
        """After several batches of `partial_fit`, the scores kept are only the last one's."""
        scatter = getattr(self.solution, "scatter", None)
        if (
            scatter is not None
            and to_host(scatter.counts).max() > self.host_weights.sum() * 1.000001
        ):
            raise ValueError(
                f"{purpose} needs the scores of all the training rows, and partial_fit keeps only "
                "its last batch's. Use fit, which reads files and Dask arrays in chunks."
            )

    @property
    def host_weights(self) -> Array:
        """(n,), with ones if the fit had none."""
        n_rows = self.solution.scores[0].shape[0]
        return np.ones(n_rows) if self.weights is None else to_host(self.weights)

    def correlations(self, backend: Backend) -> Array:
        """(H, J, J), between the blocks' training scores."""

        def move(array: Array | None) -> Array | None:
            return None if array is None else backend.asarray(array)

        scores = list(map(move, self.solution.scores[: len(self.schema.blocks)]))
        return block_correlations(scores, move(self.weights), list(map(move, self.present or ())))


class HoldsFit(Generic[Solution]):
    """The part of an estimator that keeps its `Fit`, and labels results as training's input was."""

    _fitted: Fit[Solution]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    @property
    def scores_(self) -> Any:
        """Per block, the scores of the training rows, (n, n_components); NaN where it lacks one."""
        fit = self._fit_record
        present = [
            *(fit.present or [None] * len(fit.schema.blocks)),
            common_rows(fit.present, fit.repair.rule),
        ]
        scores = map(with_absent_rows, fit.solution.scores, present)
        return self._per_block([self._by_row(block) for block in scores])

    @property
    def dropped_rows_(self) -> Any:
        """The labels, or else the positions, of the rows that `missing="drop"` left out."""
        dropped = self._origin.dropped
        return np.zeros(0, np.intp) if dropped is None else dropped.copy()

    @property
    def _fit_record(self) -> Fit[Solution]:
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def _solution(self) -> Solution:
        return self._fit_record.solution

    @property
    def _schema(self) -> Schema:
        return self._fit_record.schema

    @property
    def _origin(self) -> Origin:
        return self._fit_record.origin

    def _unlabelled(self) -> Self:
        """The same model, with results that are lists of NumPy arrays."""
        plain, libraries = copy(self), (None,) * len(self._schema.blocks)
        plain._fitted = replace(self._fit_record, origin=Origin(False, libraries, HOST))
        return plain

    def _per_block(self, values: Sequence[Any]) -> Any:
        return labelling.per_block_result(values, self._schema, self._origin)

    def _per_mode(self, block: int, values: Sequence[Any]) -> Any:
        blocks = self._schema.blocks
        names = blocks[block].dimensions if block < len(blocks) else None
        return list(values) if names is None else dict(zip(names, values, strict=True))

    def _by_row(self, array: Array) -> Any:
        return labelling.by_row(array, self._origin)

    def _by_variable(self, block: int, array: Array) -> Any:
        return labelling.by_variable(array, block, self._schema, self._origin)

    def _by_mode(self, block: int, mode: int, array: Array, rank: int = 1) -> Any:
        return labelling.by_mode(array, block, mode, rank, self._schema, self._origin)

    def _plain(self, array: Array) -> Array:
        return labelling.plain(array, self._origin)
