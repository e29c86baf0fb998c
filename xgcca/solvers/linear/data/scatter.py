"""Tall blocks reduced, in one pass, to a P × P root of their joint covariance.

With C = R'R, block j's columns of R have the same inner products as the block itself, so they
stand in for it. If C is too ill-conditioned to trust, a second pass over the rows, whitened by
the first root, restores the lost digits (shifted Cholesky QR).

K is 1, or J when blocks lack different rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Self

from xgcca.solvers.core.algebra import (
    EPSILON,
    reciprocal,
    shifted_factor,
    spans,
    triangular_inverse,
)
from xgcca.solvers.core.moments import Moments, from_sums, spread_rows, typical_row
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import safe_dtype
from xgcca.solvers.linear.data.spectrum import TRUSTED_POWER
from xgcca_backends import (
    Array,
    add_to_diagonal,
    backend_of,
    cholesky,
    gram,
    has_dtype,
    has_sparse_gram,
    is_resident,
    matmul,
    namespace,
    read,
    require_memory,
    side_by_side,
    sparse_scaled,
    sparse_side_by_side,
    stored_cells,
    sum_over_rows,
)

# Narrower blocks are quicker to copy side by side than to multiply pair by pair.
_LEAST_MEAN_WIDTH = 100
_SAMPLE_ROWS = 48


@dataclass(frozen=True)
class Scatter:
    """Weighted sums about a fixed origin. Those of further rows simply add."""

    widths: tuple[int, ...]
    dtype: str
    origin: Array
    """(P,)."""
    products: Array
    """(B, P, P)."""
    sums: Array
    """(B, K, P), over the rows that each block has."""
    counts: Array
    """(B, K, K): the weight of the rows that two blocks share."""
    n_rows: Array
    """(B, K): how many rows carry weight."""

    @classmethod
    def of(cls, rows: WeightedRows, earlier: Self | None = None) -> Self:
        backend, widths = rows.backend, rows.widths
        require_memory(
            48 * rows.n_members * sum(widths) ** 2,
            backend,
            f"The joint covariance of {sum(widths)} variables",
            "Use fewer variables.",
        )
        if earlier is None:
            n_masks = 1 if rows.present is None else len(widths)
            spread = [spread_rows(rows.n_rows, rows.weights_in(k)) for k in range(n_masks)]
            origin = typical_row(rows.sources, spread * (len(widths) // n_masks), backend)
            dtype = safe_dtype(rows.dtype, origin)
        else:
            origin, dtype = backend.asarray(earlier.origin), earlier.dtype
        if has_sparse_gram(rows.sources, backend):
            totals = _over_rows(partial(_sparse_sums, origin=origin), rows, keep_sparse=True)
        elif earlier is None and _needs_no_copy(rows, dtype):
            origin, totals = backend.zeros(origin.shape), _over_rows(_sums_in_place, rows)
        else:
            totals = _over_rows(partial(_sums, origin=origin, dtype=dtype), rows)
        if earlier is not None:
            before = (earlier.products, earlier.sums, earlier.counts, earlier.n_rows)
            totals = tuple(a + backend.asarray(b) for a, b in zip(totals, before, strict=True))
        return cls(widths, dtype, origin, *totals)

    @property
    def columns(self) -> list[slice]:
        return spans(self.widths)

    def mask_of(self, block: int) -> int:
        return block if self.counts.shape[-1] > 1 else 0

    def moments(self) -> list[Moments]:
        squares = namespace(self.products).linalg.diagonal(self.products)
        # Under each mask, for all the blocks at once.
        wholes = [
            from_sums(self.origin, self.counts[:, k, k : k + 1], self.sums[:, k, :], squares)
            for k in range(self.counts.shape[-1])
        ]
        masked = (wholes[self.mask_of(j)] for j in range(len(self.widths)))
        return [
            Moments(self.origin[own], m.offset[:, own], m.deviation[:, own], m.count)
            for own, m in zip(self.columns, masked, strict=True)
        ]

    def root(
        self, moments: list[Moments], ridge: Array, rows: WeightedRows | None
    ) -> tuple[Array, float]:
        """R (B, P, P) for the centred sums of products, and the relative length of its error.

        `ridge` (B, 1) is the least that τ adds to the correlation matrix. Without the `rows`
        there is no second pass.
        """
        backend = backend_of(self.products)
        xp = backend.xp
        offset = xp.concat([m.offset for m in moments], axis=1)
        lengths = xp.concat([m.deviation * xp.sqrt(m.count) for m in moments], axis=1)[:, None, :]
        balance = reciprocal(lengths)
        # A constant column gets a direction of its own, which its zero length removes again.
        constants = xp.astype(lengths[:, 0, :] == 0, xp.float64)
        correlations = add_to_diagonal(balance.mT * self._centred(offset) * balance, constants)

        epsilon = EPSILON[self.dtype]
        factor, is_definite = cholesky(correlations)
        least = xp.min(xp.linalg.diagonal(factor), axis=1) ** 2
        least = xp.where(is_definite, least, 0.0)
        trusted = 10 * epsilon**TRUSTED_POWER
        is_sound, is_covered = read(
            xp.stack([xp.all(least > trusted), xp.all(least + ridge[:, 0] > trusted)])
        )
        if is_sound:
            return factor.mT * lengths, 0.0
        factor, shift = shifted_factor(correlations, epsilon)
        if is_covered or rows is None:
            return factor.mT * lengths, 3 * shift**0.5
        whitener = balance.mT * triangular_inverse(factor).mT
        # A small scatter may have left the rows' device for the host.
        origin, offset, whitener = map(rows.backend.asarray, (self.origin, offset, whitener))
        function = partial(_whitened_sums, origin=origin, offset=offset, whitener=whitener)
        again = backend.asarray(_over_rows(function, rows)[0])
        correction, last_shift = shifted_factor(
            add_to_diagonal(again, constants), EPSILON["float64"]
        )
        return (factor @ correction).mT * lengths, 3 * (shift * last_shift) ** 0.5

    def _centred(self, offset: Array) -> Array:
        backend = backend_of(offset)
        xp = backend.xp
        sums, counts = self.sums, self.counts
        if counts.shape[-1] == 1:
            return self.products - offset[:, :, None] * sums
        owner = backend.asarray([j for j, width in enumerate(self.widths) for _ in range(width)])
        sums = xp.take(sums, owner, axis=1)
        counts = xp.take(xp.take(counts, owner, axis=1), owner, axis=2)
        half = offset[:, :, None] * (sums - counts / 2 * offset[:, None, :])
        return self.products - half - half.mT


def _needs_no_copy(rows: WeightedRows, dtype: str) -> bool:
    """Whether the blocks are few, plain and about 0, so that they can be multiplied as they are."""
    backend, sources = rows.backend, rows.sources
    if rows.weights is not None or rows.present is not None:
        return False
    is_plain = all(is_resident(source, backend) and has_dtype(source, dtype) for source in sources)
    if not is_plain or sum(rows.widths) < _LEAST_MEAN_WIDTH * len(sources):
        return False
    xp, step = backend.xp, max(rows.n_rows // _SAMPLE_ROWS, 1)
    samples = [source[::step, ...] for source in sources]
    sample = xp.concat([xp.reshape(part, (part.shape[0], -1)) for part in samples], axis=1)
    # A column with some values on either side of 0 has its mean within a few deviations of it.
    sides = xp.count_nonzero(xp.stack([sample <= 0, sample >= 0]), axis=1)
    return bool(read(xp.all(sides >= _SAMPLE_ROWS // 8)))


def _over_rows(
    function: Callable[..., tuple[Array, ...]], rows: WeightedRows, keep_sparse: bool = False
) -> tuple[Array, ...]:
    backend, width = rows.backend, sum(rows.widths)
    present = None
    if rows.present is not None:
        ones = backend.full((rows.n_rows,), 1.0)
        present = backend.xp.stack([ones if has is None else has for has in rows.present], axis=1)
    weights = None if rows.weights is None else rows.weights.mT
    min_rows = min(6 * width, 4096)
    if keep_sparse:
        # As many cells in a chunk as in its result.
        min_rows = width**2 * rows.n_rows // (sum(map(stored_cells, rows.sources)) + 1)
    return sum_over_rows(
        function,
        [weights, present, *rows.sources],
        backend,
        row_bytes=8 * width * rows.n_members,
        min_rows=min_rows,
        keep_sparse=keep_sparse,
    )


def _by_column(present: Array, chunks: Sequence[Array]) -> Array:
    xp = namespace(present)
    counts = [prod(chunk.shape[1:]) for chunk in chunks]
    return xp.concat(
        [
            xp.broadcast_to(present[:, j : j + 1], (present.shape[0], c))
            for j, c in enumerate(counts)
        ],
        axis=1,
    )


def _sums(
    weights: Array | None, present: Array | None, *chunks: Array, origin: Array, dtype: str
) -> tuple[Array, ...]:
    backend = backend_of(origin)
    xp = backend.xp
    values = side_by_side(chunks, origin, getattr(xp, dtype))
    if present is None:
        present = backend.full((values.shape[0], 1), 1.0)
    else:
        values *= xp.astype(_by_column(present, chunks), values.dtype)
    values, marks = values[None, ...], present.mT[None, ...]
    if weights is not None:
        roots = xp.sqrt(weights.mT)
        values, marks = (
            values * xp.astype(roots, values.dtype)[:, :, None],
            marks * roots[:, None, :],
        )
    n_rows = xp.astype(xp.count_nonzero(marks, axis=2), xp.float64)
    sums = matmul(xp.astype(marks, values.dtype, copy=False), values)
    return gram(values), sums, matmul(marks, marks.mT), n_rows


def _sums_in_place(weights: None, present: None, *chunks: Array) -> tuple[Array, ...]:
    backend, n_rows = backend_of(chunks[0]), chunks[0].shape[0]
    xp = backend.xp
    parts = [xp.reshape(chunk, (n_rows, -1)) for chunk in chunks]
    columns = spans([part.shape[1] for part in parts])
    products = xp.empty((columns[-1].stop,) * 2, dtype=xp.float64, device=backend.device)
    for j, (part, own) in enumerate(zip(parts, columns, strict=True)):
        products[own, own] = gram(part)
        for other, theirs in zip(parts[:j], columns, strict=False):
            products[own, theirs] = cross = part.mT @ other
            products[theirs, own] = cross.mT
    ones = backend.full((1, 1, n_rows), 1.0, parts[0].dtype)
    sums = xp.concat([matmul(ones, part) for part in parts], axis=2)
    return products[None, ...], sums, backend.full((1, 1, 1), n_rows), backend.full((1, 1), n_rows)


def _sparse_sums(
    weights: Array | None, present: Array | None, *chunks: Array, origin: Array
) -> tuple[Array, ...]:
    backend = backend_of(origin)
    xp = backend.xp
    values = sparse_side_by_side(chunks, origin, present)
    ones = backend.full((values.shape[0], 1), 1.0)
    roots = (ones if weights is None else xp.sqrt(weights)).mT
    marks = (ones if present is None else present).mT * roots[:, None, :]
    products, sums = [], []
    for member in range(roots.shape[0]):
        own = values if weights is None else sparse_scaled(values, roots[member, :, None])
        products.append(gram(own))
        sums.append(matmul(marks[member, ...], own))
    n_rows = xp.astype(xp.count_nonzero(marks, axis=2), xp.float64)
    return xp.stack(products), xp.stack(sums), marks @ marks.mT, n_rows


def _whitened_sums(
    weights: Array | None,
    present: Array | None,
    *chunks: Array,
    origin: Array,
    offset: Array,
    whitener: Array,
) -> tuple[Array]:
    xp = namespace(origin)
    values = side_by_side(chunks, origin, xp.float64) - offset[:, None, :]
    if present is not None:
        values *= _by_column(present, chunks)
    if weights is not None:
        values *= xp.sqrt(weights.mT)[:, :, None]
    return (gram(values @ whitener),)
