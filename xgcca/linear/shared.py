"""What the linear estimators share: preprocessing, its errors, scoring and `partial_fit`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from math import prod
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from xgcca.core.estimator import MultiblockEstimator
from xgcca.core.fitted import Fit
from xgcca.inputs import (
    Dataset,
    describe,
    refuse_non_finite,
    report_constant_columns,
    with_indicators,
)
from xgcca.inputs.evaluation import common_rows
from xgcca.inputs.gaps import refuse_unstreamable, repair_new_rows
from xgcca.solvers.core.algebra import join
from xgcca.solvers.core.batch import move
from xgcca.solvers.core.standardising import Scaling, Standardiser, UnusableValues
from xgcca.solvers.linear.components.scoring import ScoreMap
from xgcca.solvers.linear.data.adjusted_scatter import with_covariate_columns
from xgcca.solvers.linear.data.preprocessing import (
    Prepared,
    prepare_scatter,
)
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca.solvers.linear.routes import least_work
from xgcca_backends import Array, backend_of, namespace, read, to_host


class HasScoreMap(Protocol):
    @property
    def scores(self) -> tuple[Array, ...]: ...

    @property
    def score_map(self) -> ScoreMap: ...

    @property
    def scatter(self) -> Scatter | None: ...


Solution = TypeVar("Solution", bound=HasScoreMap)


@contextmanager
def solving(data: Dataset) -> Iterator[None]:
    """Silences the floating-point warnings that precede an error, and names the cell at fault."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UnusableValues as fault:
        refuse_non_finite(data, fault.block)
        raise ValueError(
            f"The values in {describe(data.schema, fault.block)} are too large or too small to "
            "square (beyond 1e±150). Change their units."
        ) from None


def prepared_for_fit(data: Dataset, scalings: Sequence[Scaling], scatter: Scatter) -> Prepared:
    """The blocks of `partial_fit` as operators, after reporting their constant columns."""
    prepared = prepare_scatter(scatter, scalings, None, data.rows().adjusted)
    report_constants(data, prepared)
    return prepared


def report_constants(data: Dataset, prepared: Prepared) -> None:
    """Warn of constant columns, and refuse a block that has no others."""
    if read(has_constant_columns(prepared))[0]:
        for j, standardiser in enumerate(prepared.standardisers):
            constant = to_host(standardiser.scale)[0] == 0
            constant[list(data.schema.blocks[j].unobserved)] = False
            report_constant_columns(data.schema, j, constant)


def has_constant_columns(prepared: Prepared, besides: ScoreMap | None = None) -> Array:
    """(B,): whether a member has constant columns that the fit `besides` does not."""
    scale = join([standardiser.scale for standardiser in prepared.standardisers], axis=1)
    constant = scale == 0
    if besides is not None:
        varying = join([block.standardiser.scale for block in besides.blocks], axis=1) > 0
        constant = constant & backend_of(scale).asarray(varying)
    return namespace(scale).any(constant, axis=1)


def refuse_saturated(data: Dataset, block: int, rank: float, free_rows: float) -> None:
    """With τ = 0, a block that spans every centred vector matches any target."""
    if rank >= free_rows:
        raise ValueError(
            f"With tau=0, a correlation of 1 is guaranteed, because {describe(data.schema, block)} "
            f"has rank {min(rank, free_rows):.0f} on {free_rows + 1:.0f} rows. Set tau above 0."
        )


def batch_scorer(
    score_map: ScoreMap, members: int, row_weights: Array | None = None
) -> Callable[[Dataset], list[Array]]:
    """Every member's scores, (members, n, H) per block, of rows fitted under `row_weights`."""

    def scores(data: Dataset) -> list[Array]:
        xp = data.backend.xp
        results = scores_of(score_map, with_indicators(data), row_weights)
        return [s if s is None else xp.broadcast_to(s, (members, *s.shape[1:])) for s in results]

    return scores


def scores_of(score_map: ScoreMap, data: Dataset, row_weights: Array | None = None) -> list[Any]:
    """(B, n, H) per block, for a dataset with indicators."""
    if backend_of(score_map.blocks[0].weights) != data.backend:
        score_map = move(score_map, data.backend)
    return score_map.scores(data.rows(row_weights), data.gaps)


def single_scores(score_map: ScoreMap, data: Dataset) -> tuple[Any, ...]:
    """(n, H) per block, in the data's precision."""
    return tuple(
        None if scores is None else data.backend.asarray(scores[0, ...], data.dtype)
        for scores in scores_of(score_map, data)
    )


def listed(values: Array, form: str = ".3g") -> str:
    return ", ".join(format(value, form) for value in read(values))


class LinearEstimator(MultiblockEstimator[Solution]):
    """An estimator whose solution needs only the blocks' joint covariance."""

    @abstractmethod
    def _solve(self, data: Dataset, scatter: Scatter | None) -> Solution:
        """From the rows, or from the scatter of all rows so far, of which `data` are the last."""

    def _flops(self, shapes: list[tuple[int, ...]]) -> float:
        return least_work(shapes[0][0], [prod(shape[1:]) for shape in shapes])

    def _fit(self, data: Dataset) -> Solution:
        return self._solve(data, None)

    def _transform(self, data: Dataset) -> Sequence[Array | None]:
        return single_scores(self._solution.score_map, with_indicators(data))

    def partial_fit(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows, and solve for all the rows so far.

        Only the joint covariance is kept, so memory does not grow with the rows. The first batch
        fixes the columns and categories. Results with one row per individual, such as `scores_`,
        are those of the latest batch. A batch that raises an error is not counted.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...), as for `fit`.
        y : array-like of shape (n,) or (n, q), optional
        sample_weight : array-like of shape (n,), optional

        Returns
        -------
        self
        """
        earlier = None
        if not self.__sklearn_is_fitted__():
            data = self._read(blocks, y, sample_weight)
            refuse_unstreamable(data.unfilled or data)
        elif (earlier := self._solution.scatter) is None:
            raise ValueError(
                "partial_fit cannot go on from fit, which keeps no covariance. Use partial_fit "
                "from the first batch, on a new or cloned estimator."
            )
        else:
            data = self._next_batch(blocks, y, sample_weight)
        with data.backend.activate():
            rows = with_indicators(data).rows()
            if self.missing == "mask":
                # Any later batch may lack rows of any block.
                rows = rows._replace(present=rows.present or [None] * len(rows.sources))
            elif rows.present is not None:
                rows = rows._replace(present=None)
            if rows.covariates is not None:
                # With no second pass, float32 could not resolve covariates that are correlated.
                rows = with_covariate_columns(rows)._replace(dtype="float64")
            with solving(data):
                scatter = Scatter.of(rows, earlier)
            solution = self._solve(data, scatter)
        self._fitted = Fit(
            solution, data.schema, data.origin, data.repair, data.weights, data.present
        )
        return self

    def _next_batch(self, blocks: Any, y: Any, sample_weight: Any) -> Dataset:
        data = self._read_unrepaired(blocks, y, sample_weight, new_categories=False)
        for j, source in enumerate(data.sources):
            if source is None:
                raise ValueError(
                    f"partial_fit needs every block, but {describe(data.schema, j)} is not given."
                )
        refuse_unstreamable(data)
        data = repair_new_rows(data)
        complete = common_rows(data.present, "drop") if self.missing == "drop" else None
        if complete is None:
            return data
        return replace(data, weights=complete if data.weights is None else data.weights * complete)

    def _affine_maps(self) -> list[tuple[Array, Array]]:
        with self._on_own_device():
            return [
                (
                    own.standardiser.origin + own.standardiser.offset[0, :],
                    own.rotations[0, ...] * own.standardiser.scale,
                )
                for own in self._solution.score_map.blocks
            ]

    def _on_own_device(self) -> AbstractContextManager[Any]:
        return backend_of(self._solution.scores[0]).activate()

    def _constant_column_facts(self) -> list[tuple[str, ...]]:
        scales = [to_host(own.scale) for own in self._standardisers()]
        pairs = zip(scales, self._schema.blocks, strict=True)
        counts = [int((scale == 0).sum()) - len(block.unobserved) for scale, block in pairs]
        return [("constant columns", *map(str, counts))] if any(counts) else []

    def _standardisers(self) -> list[Standardiser]:
        return [block.standardiser for block in self._solution.score_map.blocks]

    def _by_cell(self, part: Callable[[Any], Array]) -> Any:
        shapes = [block.shape for block in self._schema.blocks]
        with self._on_own_device():
            values = [part(own)[0, :] for own in self._standardisers()]
        return self._per_block(
            [
                self._plain(namespace(v).reshape(v, shape) if len(shape) > 1 else v)
                for v, shape in zip(values, shapes, strict=True)
            ]
        )

    @property
    def mean_(self) -> Any:
        """Per block, each variable's training mean, in the shape of one row."""
        return self._by_cell(lambda own: own.origin + own.offset)

    @property
    def scale_(self) -> Any:
        """Per block, the divisors: preprocessing is (x − mean_) / scale_. inf if constant."""
        with np.errstate(divide="ignore"):
            return self._by_cell(lambda own: 1 / own.scale)

    def _by_variables(self, block: int, rows: Array) -> Any:
        """Label (1, H, p) as variables × components."""
        blocks = self._schema.blocks
        values = rows[0, ...].mT
        if block < len(blocks) and len(blocks[block].shape) > 1:
            with self._on_own_device():
                values = namespace(values).reshape(values, (*blocks[block].shape, -1))
        return self._by_variable(block, values)
