"""Weighted column means and deviations, in one pass, accurate whatever the size of the means.

Sums are taken about a typical row of the data, so that nothing large cancels.
B weightings of n rows; p columns (a tensor is unfolded in C order).
"""

from dataclasses import dataclass
from functools import partial
from math import prod

from xgcca_backends import (
    Array,
    Backend,
    Source,
    backend_of,
    is_resident,
    map_over_rows,
    namespace,
    read,
    sum_over_rows,
    take_rows,
)

# A variance this far below the mean square about the origin is rounding error.
_CONSTANT = 1e-13


@dataclass(frozen=True)
class Moments:
    """In float64. A non-finite cell makes its column's mean or deviation non-finite."""

    origin: Array
    """(p,): the typical row."""
    offset: Array
    """(B, p): the mean less the origin."""
    deviation: Array
    """(B, p), with the count as divisor. Exactly 0 for a constant column."""
    count: Array
    """The total weight: (B, 1), or (B, p) over the observed cells of a block with gaps."""

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def constant(self) -> Array:
        return self.deviation == 0


def column_moments(
    source: Source, weights: Array | None, backend: Backend, gaps: bool = False
) -> Moments:
    """Moments under each row of `weights` (B, n). With `gaps`, NaN cells are left out."""
    xp = backend.xp
    n_rows, width = source.shape[0], prod(source.shape[1:])
    rows = spread_rows(n_rows, weights)

    def sums_about(origin: Array) -> tuple[Array, ...]:
        function = partial(_sums, origin=origin, gaps=gaps)
        sources = [source, None if weights is None else weights.mT]
        return sum_over_rows(function, sources, backend, row_bytes=24 * width)

    if gaps:
        count, total, _ = sums_about(backend.zeros((width,)))
        origin = xp.sum(total, axis=0) / xp.sum(count, axis=0)
    else:
        origin = typical_row(source, rows, backend)
        if n_rows < width == source.shape[1] and is_resident(source, backend):
            return _by_columns(source, origin, weights, backend)
    return from_sums(origin, *sums_about(origin))


def _by_columns(matrix: Array, origin: Array, weights: Array | None, backend: Backend) -> Moments:
    """A few rows of a wide frame are scattered in memory, and their sums are as large as they."""
    weights = backend.full((1, matrix.shape[0]), 1.0) if weights is None else weights

    def sums(columns: Array, origin: Array) -> tuple[Array, ...]:
        return tuple(
            part.mT for part in _sums(columns.mT, weights.mT, origin=origin, gaps=False)[1:]
        )

    total, squares = map_over_rows(
        sums, [matrix.mT, origin], backend, row_bytes=24 * matrix.shape[0]
    )
    return from_sums(origin, backend.xp.sum(weights, axis=1, keepdims=True), total.mT, squares.mT)


def from_sums(origin: Array, count: Array, total: Array, squares: Array) -> Moments:
    """Moments from the weighted sums of 1, of x − origin and of its square."""
    xp = namespace(total)
    divisor = xp.where(count > 0, count, 1.0)
    offset, mean_square = total / divisor, squares / divisor
    variance = mean_square - offset * offset
    variance = xp.where(variance - _CONSTANT * mean_square <= 0, 0.0, variance)
    return Moments(origin, offset, xp.sqrt(variance), count)


def spread_rows(n_rows: int, weights: Array | None) -> list[int]:
    """Three rows, far apart, that carry weight."""
    shares = [1 / 6, 1 / 2, 5 / 6]
    if weights is None:
        return [int(share * n_rows) for share in shares]
    xp = namespace(weights)
    running = xp.cumulative_sum(xp.sum(weights, axis=0))
    rows: list[int] = read(xp.searchsorted(running, xp.stack([s * running[-1] for s in shares])))
    return rows


def typical_row(source: Source, rows: list[int], backend: Backend) -> Array:
    """The median of three rows, column by column, so that one outlier cannot be the origin."""
    xp = backend.xp
    sample = xp.astype(xp.reshape(take_rows(source, rows, backend), (3, -1)), xp.float64)
    a, b, c = sample[0, :], sample[1, :], sample[2, :]
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


def shifted(chunk: Array, origin: Array | None, dtype: Array) -> Array:
    """A chunk of rows, unfolded, less the origin. The subtraction precedes any rounding."""
    xp = namespace(chunk)
    if chunk.ndim != 2:
        chunk = xp.reshape(chunk, (chunk.shape[0], -1))
    if origin is not None:
        exact = xp.float32 if chunk.dtype == dtype == xp.float32 else xp.float64
        chunk = xp.astype(chunk, exact, copy=False) - xp.astype(origin, exact, copy=False)
    return xp.astype(chunk, dtype, copy=False)


def _sums(chunk: Array, weights: Array | None, *, origin: Array, gaps: bool) -> tuple[Array, ...]:
    xp = namespace(chunk)
    weights = backend_of(chunk).full((1, chunk.shape[0]), 1.0) if weights is None else weights.mT
    values = shifted(chunk, origin, xp.float64)
    if gaps:
        missing = xp.isnan(values)
        count = weights @ xp.astype(~missing, xp.float64)
        values = xp.where(missing, 0.0, values)
    else:
        count = xp.sum(weights, axis=1, keepdims=True)
    total = weights @ values
    values *= values
    return count, total, weights @ values
