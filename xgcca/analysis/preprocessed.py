"""A block as the model sees it, centred, scaled and adjusted, through products with host arrays.

X (n × p) is never formed. It holds 0 in the gaps and in absent rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from xgcca.analysis.results import ratio
from xgcca.analysis.scores import ScoredRows
from xgcca.core.protocol import Model
from xgcca.inputs import with_indicators
from xgcca.inputs.sources import count_gaps
from xgcca_backends import HOST, Array, Source, is_sparse, map_over_rows, sum_over_rows, to_host


@dataclass(frozen=True)
class Preprocessed:
    operator: Any
    source: Source
    """The block with indicators, and NaN in its gaps."""
    coverage: Array
    """(n,): the share of each row's cells that are observed; 0 for a row with no score."""

    @classmethod
    def each(cls, rows: ScoredRows) -> dict[int, Self]:
        """By position, the blocks that were given."""
        blocks, sources = {}, with_indicators(rows.given).sources
        operators = rows.model.preprocessed(rows.given)
        for j, (operator, source) in enumerate(zip(operators, sources, strict=True)):
            if operator is not None:
                coverage = 1.0 * ~np.isnan(rows.of_block(j)[:, 0])
                if rows.given.repair.rule in ("mean", "mask"):
                    coverage *= 1 - count_gaps(source) / operator.width
                blocks[j] = cls(operator, source, coverage)
        return blocks

    @property
    def width(self) -> int:
        return int(self.operator.width)

    @property
    def has_gaps(self) -> bool:
        return bool((self.coverage % 1).any())

    @property
    def rounding(self) -> float:
        """The share of its variance below which a residual is rounding error."""
        error = 100 * float(self.operator.epsilon)
        # A sparse block's squares are subtracted after they are summed, and not before.
        return error if is_sparse(self.source) else error**2 + 1e-20

    def _call(self, method: str, *arrays: Array) -> Any:
        backend = self.operator.backend
        with backend.activate():
            moved = [backend.asarray(np.ascontiguousarray(own[None]), "float64") for own in arrays]
            return getattr(self.operator, method)(*moved)

    def times(self, weights: Array) -> Array:
        """XW, (n, k), for W (p, k)."""
        return to_host(self._call("times", weights.T))[0].T

    def sums(self, factors: Array) -> Array:
        """F'X, (k, p), for F (n, k)."""
        return to_host(self._call("back", factors.T))[0]

    def observed_sums(self, factors: Array) -> Array:
        """The sums of F (n, k) over the rows where each column is observed: (k, p), or (k, 1)."""
        factors = factors * (self.coverage > 0)[:, None]
        if not self.has_gaps:
            return factors.sum(axis=0)[:, None]
        return sum_over_rows(_sum_observed, [self.source, factors], HOST)[0]

    def row_squares(self) -> Array:
        """(n,): each row's sum of squares."""
        return np.maximum(to_host(self._call("row_squares"))[0], 0.0).astype(np.float64)

    def total_squares(self, weights: Array) -> float:
        """The weighted sum of squares about the columns' weighted means."""
        sums, counts = self.sums(weights[:, None]), self.observed_sums(weights[:, None])
        return float(weights @ self.row_squares() - ratio(sums**2, counts).sum())

    def minus(self, scores: Array, loadings: Array) -> Self:
        """X − TP for T (n, k) and P (k, p). The gaps stay 0."""
        for score, loading in zip(scores.T, loadings, strict=True):
            self = replace(self, operator=self._call("minus", score[None], loading[None]))
        return self

    def columns(self, positions: Array) -> Array:
        """(n, k), with NaN in the gaps and in absent rows."""
        with (backend := self.operator.backend).activate():
            values = to_host(self.operator.columns(backend.asarray(positions)))[0]
        absent = (self.coverage == 0)[:, None]
        if self.has_gaps:
            absent = absent | map_over_rows(partial(_gaps_at, positions), [self.source], HOST)[0]
        return np.where(absent, np.nan, values)


def mean_and_scale(model: Model, block: int) -> tuple[Array, Array]:
    """(p,) each: preprocessing takes x to (x − mean) · scale."""
    own = model.standardisers[block]
    return to_host(own.origin) + to_host(own.offset)[0], to_host(own.scale)[0]


def _sum_observed(chunk: Array, factors: Array) -> tuple[Array]:
    return (factors.T @ ~np.isnan(chunk.reshape(len(chunk), -1)),)


def _gaps_at(positions: Array, chunk: Array) -> tuple[Array]:
    return (np.isnan(chunk.reshape(len(chunk), -1)[:, positions]),)
