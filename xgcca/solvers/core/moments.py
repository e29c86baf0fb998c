"""Weighted column means and deviations, in one pass, accurate whatever the size of the means.

Sums are taken about a typical row of the data, so that nothing large cancels. For a sparse block
that origin is 0, except in the rare column that is far from 0, and so has hardly any zeros.
B weightings of n rows; p columns (a tensor is unfolded in C order).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

from xgcca_backends import (
    Array,
    Backend,
    Source,
    backend_of,
    by_columns,
    has_dtype,
    is_resident,
    is_sparse,
    is_stored_by_columns,
    map_cells,
    map_over_rows,
    matmul,
    namespace,
    product_backend,
    quiet_overflow,
    read,
    sparse_less,
    sum_over_rows,
    take_rows,
    transposed,
)

# A mean of up to this many deviations leaves a variance about zero ten digits.
_NEAR_ZERO = 1e3
# Mean squares below this may have underflowed in float32.
_LEAST_SINGLE = 1e-24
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
    products: Array | None = None
    """(m, p): `against` times the block less its origin, with 0 for a gap."""

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def constant(self) -> Array:
        return self.deviation == 0


def column_moments(
    source: Source,
    weights: Array | None,
    backend: Backend,
    gaps: bool = False,
    *,
    dtype: str = "float64",
    against: Array | None = None,
) -> Moments:
    """Moments under each row of `weights` (B, n). With `gaps`, NaN cells are left out.

    `dtype` is the least precision of the pass. It also multiplies the block by `against` (m, n).
    """
    xp = backend.xp
    sums_about = partial(_sums_about, source, weights, against, backend, gaps)
    if gaps or is_sparse(source):
        zero = backend.zeros((prod(source.shape[1:]),))
        count, total, *others = sums_about(zero)
        origin = xp.sum(total, axis=0) / (xp.sum(count, axis=0) + 1e-300)
        if is_sparse(source):
            moments = from_sums(zero, count, total, *others)
            is_far = xp.any(xp.abs(moments.offset) > _NEAR_ZERO * moments.deviation, axis=0)
            if not read(xp.any(is_far)):
                return moments
            origin = xp.where(is_far, origin, 0.0)
        return from_sums(origin, *sums_about(origin))
    origin = typical_row([source], [spread_rows(source.shape[0], weights)], backend)
    # With one weighting, a constant column equals its origin, so float32 shows it exactly too.
    is_alone = against is None and (weights is None or weights.shape[0] == 1)
    if is_alone and dtype == "float32" and has_dtype(source, dtype):
        count, total, squares = sums_about(origin, dtype)
        is_clear = (squares > _LEAST_SINGLE * count) | (total == 0)
        if read(xp.all(is_clear & xp.isfinite(squares))):
            return from_sums(origin, count, total, squares)
    return from_sums(origin, *sums_about(origin))


def _sums_about(
    source: Source,
    weights: Array | None,
    against: Array | None,
    backend: Backend,
    gaps: bool,
    origin: Array,
    dtype: str = "float64",
) -> list[Array]:
    """The arguments of `from_sums`."""
    n_rows, width = source.shape[0], origin.shape[0]
    home = product_backend(source, backend)
    whole = n_rows if weights is None else backend.xp.sum(weights, axis=1, keepdims=True)
    thin = [None if a is None else home.asarray(a, dtype).mT for a in (weights, against)]
    function, origin = partial(_sums, gaps=gaps, dtype=dtype), home.asarray(origin)
    # A chunk's product with the weights uses one core, unless there are many of them.
    threaded = is_sparse(source) or sum(a.shape[1] for a in thin if a is not None) <= 1
    options = {"keep_sparse": True, "threaded": threaded}
    cell_bytes = 48 if dtype == "float64" else 24
    # A few rows of a wide frame are scattered in memory, and their sums are as large as they.
    is_wide = n_rows < width == source.shape[1] and is_resident(source, backend)
    if is_wide or is_stored_by_columns(source):
        function = partial(_sums_of_columns, function, *thin)
        columns = [by_columns(source), origin]
        parts = map_over_rows(function, columns, home, row_bytes=cell_bytes * n_rows, **options)
        sums = [backend.asarray(part, "float64").mT for part in parts]
    else:
        function, rows = partial(function, origin=origin), [source, *thin]
        parts = sum_over_rows(function, rows, home, row_bytes=cell_bytes * width, **options)
        sums = [backend.asarray(part) for part in parts]
    count = whole + backend.zeros((1, 1))
    if gaps:
        observed = count - sums.pop(0)
        count = backend.xp.where(observed > 1e-12 * count, observed, 0.0)
    return [count, *sums]


def _sums_of_columns(
    sums: partial[tuple[Array, ...]],
    weights: Array | None,
    against: Array | None,
    columns: Array,
    origin: Array,
) -> tuple[Array, ...]:
    return tuple(part.mT for part in sums(transposed(columns), weights, against, origin=origin))


def _sums(
    chunk: Array,
    weights: Array | None,
    against: Array | None,
    *,
    origin: Array,
    gaps: bool,
    dtype: str,
) -> tuple[Array, ...]:
    """Weighted sums of the gaps, if any, of the values and of their squares; then the products."""
    backend = backend_of(origin)
    xp, precision = backend.xp, getattr(backend.xp, dtype)
    weights = backend.full((1, chunk.shape[0]), 1.0, precision) if weights is None else weights.mT
    sums = []
    # Overflow is found in the sums, and a float32 pass is then repeated in float64.
    with quiet_overflow():
        values = (
            sparse_less(chunk, origin) if is_sparse(chunk) else shifted(chunk, origin, precision)
        )
        if gaps:
            sums.append(matmul(weights, map_cells(lambda x: xp.astype(x != x, precision), values)))
            values = map_cells(lambda x: xp.where(x != x, 0.0, x), values)
        products = [] if against is None else [matmul(against.mT, values)]
        sums.append(matmul(weights, values))
        if is_sparse(values):
            values = map_cells(xp.square, values)
        else:
            values *= values
        return (*sums, matmul(weights, values), *products)


def from_sums(
    origin: Array, count: Array, total: Array, squares: Array, products: Array | None = None
) -> Moments:
    """Moments from the weighted sums of 1, of x − origin and of its square."""
    xp = namespace(total)
    divisor = xp.where(count > 0, count, 1.0)
    offset, mean_square = total / divisor, squares / divisor
    variance = mean_square - offset * offset
    variance = xp.where(variance - _CONSTANT * mean_square <= 0, 0.0, variance)
    return Moments(origin, offset, xp.sqrt(variance), count, products)


def spread_rows(n_rows: int, weights: Array | None) -> list[int]:
    """Three rows, far apart, that carry weight."""
    shares = [1 / 6, 1 / 2, 5 / 6]
    if weights is None:
        return [int(share * n_rows) for share in shares]
    xp = namespace(weights)
    running = xp.cumulative_sum(xp.sum(weights, axis=0))
    rows: list[int] = read(xp.searchsorted(running, xp.stack([s * running[-1] for s in shares])))
    return rows


def typical_row(sources: Sequence[Source], rows: Sequence[list[int]], backend: Backend) -> Array:
    """The median of three rows of each source, side by side. One outlier cannot be the origin."""
    xp = backend.xp
    parts = [
        xp.reshape(take_rows(*own, backend), (3, -1)) for own in zip(sources, rows, strict=True)
    ]
    parts = [xp.astype(part, xp.float64, copy=False) for part in parts]
    sample = parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)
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
