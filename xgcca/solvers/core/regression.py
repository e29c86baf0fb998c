"""The regression of a block on its `Nuisance`, from passes over the rows and with no copy.

With U the nuisance basis, a column's residual sum of squares is its total, less what lies between
the labels, less ‖U'x‖². A column with gaps is regressed over its observed cells alone, where U is
no longer orthonormal or centred, so each such column has its own c × c normal equations.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from xgcca.solvers.core.algebra import join, reciprocal
from xgcca.solvers.core.moments import Moments, column_moments, from_sums
from xgcca.solvers.core.nuisance import Nuisance
from xgcca.solvers.core.rows import WeightedRows
from xgcca_backends import HOST, Array, Source, backend_of, group_sums, namespace, sum_over_rows

# Cells in the table of one batch of labels.
_TABLE_CELLS = 1 << 22
_FEW_LABELS = 16
# A residual variance this far below the total is the rounding error of their difference.
EXPLAINED = 1e-11


@dataclass(frozen=True)
class Regression:
    """Residuals are x − origin − offset − slopes'(c − covariate_mean), centred within labels."""

    offset: Array
    """(B, p)."""
    deviation: Array
    """(B, p), of the residuals."""
    rank: Array
    """(B, 1): the degrees of freedom that it takes."""
    slopes: Array | None = None
    """(B, c, p)."""
    covariate_mean: Array | None = None
    """(B, c)."""


def regress(rows: WeightedRows, block: int, gaps: bool) -> tuple[Moments, Regression | None]:
    """The block's own moments, and its regression if there is more to remove than the mean."""
    source, weights, backend = rows.sources[block], rows.weights_in(block), rows.backend
    moments_of = partial(column_moments, source, weights, backend, gaps)
    if (cells := rows.cells_of(block)) is not None:
        moments_of = partial(_member_moments, cells, rows.counts_in(block))
    if rows.within is None and rows.covariates_of(block) is None:
        return moments_of(dtype=rows.dtype), None
    xp, nuisance, counts = backend.xp, Nuisance.of(rows, block), rows.counts_in(block)
    members, n_covariates, n_rows = nuisance.basis.shape
    # A few labels join the covariates in one pass, which beats a second pass for their sums.
    n_joined = rows.n_labels if 1 < rows.n_labels <= _FEW_LABELS and not gaps else 0
    against = (nuisance.full_basis() if n_joined else nuisance.basis) * xp.sqrt(counts)[:, None, :]
    moments = moments_of(against=xp.reshape(against, (-1, n_rows)) if against.shape[1] else None)
    shape = (members, against.shape[1], moments.origin.shape[0])
    products = xp.reshape(moments.products, shape) if against.shape[1] else backend.zeros(shape)
    squares, offset = moments.deviation**2 * moments.count, moments.offset
    if n_joined:
        roots = xp.sum(against[:, :n_joined, :], axis=2, keepdims=True)
        squares = squares - _between(products[:, :n_joined, :] * roots, roots * roots, offset)
        products = (
            products[:, n_joined:, :] if n_covariates else backend.zeros((members, 0, shape[2]))
        )

    coefficients = products
    if gaps and n_covariates:
        normal = _observed_grams(source, nuisance.basis)
        stacked = join([counts[:, None, :], against], axis=1)
        for sums, seen in label_tables(rows, block, moments.origin, stacked, gaps):
            squares = squares - _between(sums[:, 0, ...], seen[:, 0, ...], offset)
            means = seen[:, 1:, ...] * reciprocal(seen[:, :1, ...])
            products = products - xp.sum(means * sums[:, :1, ...], axis=2)
            normal = normal - xp.moveaxis(means, 3, 1) @ xp.moveaxis(seen[:, 1:, ...], 3, 1).mT
        normal = normal + 1e-13 * backend.eye(n_covariates)
        coefficients = xp.linalg.solve(normal, products.mT[..., None])[..., 0].mT
        if rows.within is None:
            offset = offset - xp.sum(means[:, :, 0, :] * coefficients, axis=1)
    elif rows.n_labels > 1 and not n_joined:
        for sums, seen in label_tables(rows, block, moments.origin, counts[:, None, :], gaps):
            squares = squares - _between(sums[:, 0, ...], seen[:, 0, ...], offset)
    variance = (squares - xp.sum(products * coefficients, axis=1)) * reciprocal(moments.count)
    deviation = xp.sqrt(xp.where(variance > EXPLAINED * moments.deviation**2, variance, 0.0))
    if not n_covariates:
        return moments, Regression(offset, deviation, nuisance.rank)
    slopes = nuisance.whitener.mT @ coefficients
    return moments, Regression(offset, deviation, nuisance.rank, slopes, nuisance.mean)


def _member_moments(
    cells: Array, weights: Array, dtype: str = "float64", against: Array | None = None
) -> Moments:
    """`column_moments` for cells (B, n, p), which are few enough to take in float64."""
    xp = namespace(cells)
    origin = weights[0, :] @ cells[0, ...] * reciprocal(xp.sum(weights[0, :]))
    cells, by_row = cells - origin, weights[:, None, :]
    if against is not None:
        against = xp.reshape(against, (cells.shape[0], -1, cells.shape[1])) @ cells
    sums = [(by_row @ powers)[:, 0, :] for powers in (cells, cells * cells)]
    return from_sums(origin, xp.sum(weights, axis=1, keepdims=True), sums[0], sums[1], against)


def _between(sums: Array, counts: Array, offset: Array) -> Array:
    """(B, p): the sum of squares between labels, from their sums and weights (B, G, p)."""
    excess = sums - counts * offset[:, None, :]
    return namespace(sums).sum(excess * excess * reciprocal(counts), axis=1)


def label_tables(
    rows: WeightedRows,
    block: int,
    origin: Array,
    weights: Array,
    gaps: bool = False,
    cells_per_label: int | None = None,
) -> Iterator[tuple[Array, Array]]:
    """For one batch of g labels after another, sums under `weights` (B, K, n).

    They are those of X − origin, (B, K, g, p), and of its observed cells, (B, K, g, p or 1).
    """
    xp, (members, count, n_rows) = rows.backend.xp, weights.shape
    flat, n_labels = xp.reshape(weights, (-1, n_rows)), rows.n_labels
    step = max(_TABLE_CELLS // (cells_per_label or members * count * origin.shape[0]), 1)
    codes = HOST.zeros((n_rows,), HOST.xp.int64) if rows.within is None else rows.within
    for first in range(0, n_labels, step):
        size = min(step, n_labels - first)
        sums, seen = group_sums(
            rows.sources[block], origin, codes - first, size, flat, rows.backend, gaps
        )
        yield (
            xp.reshape(sums, (members, count, *sums.shape[1:])),
            xp.reshape(seen, (members, count, *seen.shape[1:])),
        )


def _observed_grams(source: Source, basis: Array) -> Array:
    """(B, p, c, c): the Gram matrix of the basis over each column's observed rows."""
    backend, (members, size, _) = backend_of(basis), basis.shape
    sources = [source, backend.xp.moveaxis(basis, 2, 0)]
    (grams,) = sum_over_rows(_pair_sums, sources, backend, min_rows=size * size)
    return backend.xp.reshape(grams, (members, -1, size, size))


def _pair_sums(chunk: Array, basis: Array) -> tuple[Array]:
    xp = namespace(chunk)
    observed = xp.astype(~xp.isnan(xp.reshape(chunk, (chunk.shape[0], -1))), xp.float64)
    pairs = xp.reshape(basis[..., None] * basis[:, :, None, :], (*basis.shape[:2], -1))
    return (observed.mT @ xp.moveaxis(pairs, 1, 0),)
