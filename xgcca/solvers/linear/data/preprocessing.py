"""From rows to operators: centre, scale columns, scale blocks, and choose how to hold each.

Tall blocks are reduced together to a root of their covariance; a small block is copied; any
other stays where it is, and is standardised inside each product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple

from xgcca.solvers.core.algebra import join, reciprocal
from xgcca.solvers.core.moments import Moments, column_moments, shifted
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.linear.data.operators import Deflatable, Implicit, Stored
from xgcca.solvers.linear.data.raw import RawRows
from xgcca.solvers.linear.data.scatter import EPSILON, Scatter, safe_dtype
from xgcca.solvers.linear.data.spectrum import require_spectrum
from xgcca_backends import (
    Array,
    Source,
    backend_of,
    has_dtype,
    is_resident,
    map_over_rows,
    namespace,
    read,
    require_memory,
)

# Cells, over all members, up to which a standardised copy is quicker than products in place.
_SMALL = 1 << 18
_MODERATE = 1 << 22
# Means up to this many deviations cost a product few enough digits to be removed after it.
_NEAR = {"float32": 10.0, "float64": 1e3}


class UnusableValues(ValueError):
    """A block's sums are not finite, or its squares underflow."""

    def __init__(self, block: int) -> None:
        super().__init__(block)
        self.block = block


class Scaling(NamedTuple):
    """How one block is preprocessed, after centring."""

    shape: tuple[int, ...]
    columns: Literal["cells"] | int | None = "cells"
    """Unit variance for each cell, on average in each slab of this mode, or not at all."""
    block: Literal["inertia", "lambda1"] | None = None
    ddof: int = 0
    has_gaps: bool = False
    least_tau: float = 0.0
    needs_spectrum: bool = True


@dataclass(frozen=True)
class Standardiser:
    """x ↦ (x − origin − offset) · scale. A constant column has scale 0."""

    origin: Array
    """(p,)."""
    offset: Array
    """(B, p)."""
    scale: Array
    """(B, p)."""
    is_far: bool
    dtype: str


@dataclass(frozen=True)
class Prepared:
    operators: tuple[Deflatable, ...]
    standardisers: tuple[Standardiser, ...]
    divisors: tuple[Array, ...]
    """Per block, N, (B, 1)."""
    is_reduced: bool


def prepare_rows(
    rows: WeightedRows, scalings: Sequence[Scaling], n_candidates: int = 1
) -> Prepared:
    """Operators whose scores have one entry for each row."""
    for width, scaling in zip(rows.widths, scalings, strict=True):
        if scaling.needs_spectrum:
            require_spectrum(rows.n_members, rows.n_rows, width, rows.backend)
    blocks = []
    for j, (source, scaling) in enumerate(zip(rows.sources, scalings, strict=True)):
        weights = rows.weights_in(j)
        moments = column_moments(source, weights, rows.backend, scaling.has_gaps)
        if weights is None:
            weights = rows.backend.full((1, rows.n_rows), 1.0)
        xp = rows.backend.xp
        total = xp.sum(weights, axis=1, keepdims=True)
        n_rows = xp.sum(xp.astype(weights > 0, xp.float64), axis=1, keepdims=True)
        block = _Block.of(j, moments, scaling, total, rows.dtype)
        roots = xp.sqrt(weights / block.divisor)
        facts = block.facts(has_dtype(source, "float32"), n_rows)
        raw = _raw_rows(source, block.standardiser, rows)
        # Sweeps that had to shift or convert the rows in every product would copy them each time.
        is_copied = raw.copied_bytes() and is_resident(source, rows.backend)
        limit = _MODERATE if is_copied and not scaling.needs_spectrum else _SMALL
        cells = rows.n_rows * prod(scaling.shape)
        members = max(rows.n_members, n_candidates)
        if scaling.has_gaps or cells <= (limit if members == 1 else _SMALL // members):
            values, observed = standardised_copy(
                source, block.standardiser, roots, scaling.has_gaps
            )
            operator: Deflatable = Stored(
                values=values,
                observed=observed,
                n_scores=rows.n_rows,
                epsilon=EPSILON["float64"],
                **facts,
            )
        else:
            operator = _implicit(raw, block, roots, facts)
        blocks.append(block.finished(operator))
    return _prepared(blocks, is_reduced=False)


def prepare_scatter(
    scatter: Scatter, scalings: Sequence[Scaling], rows: WeightedRows | None
) -> Prepared:
    """Operators with P entries in a score."""
    xp = namespace(scatter.products)
    moments = scatter.moments()
    blocks = [
        _Block.of(j, own, scaling, own.count, scatter.dtype)
        for j, (own, scaling) in enumerate(zip(moments, scalings, strict=True))
    ]
    ridge = xp.min(join([block.ridge() for block in blocks], axis=1), axis=1, keepdims=True)
    root, error = scatter.root(moments, ridge, rows)
    finished = []
    for j, (block, own) in enumerate(zip(blocks, scatter.columns, strict=True)):
        k = scatter.mask_of(j)
        is_single = rows is not None and has_dtype(rows.sources[j], "float32")
        operator = Stored(
            values=root[:, :, own]
            * (block.standardiser.scale / xp.sqrt(block.divisor))[:, None, :],
            n_scores=root.shape[1],
            epsilon=EPSILON["float64"],
            **block.facts(is_single, scatter.n_rows[:, k : k + 1], error),
        )
        finished.append(block.finished(operator))
    return _prepared(finished, is_reduced=True)


def _prepared(blocks: list[tuple[Deflatable, Standardiser, Array]], is_reduced: bool) -> Prepared:
    operators, standardisers, divisors = zip(*blocks, strict=True)
    return Prepared(operators, standardisers, divisors, is_reduced)


@dataclass(frozen=True)
class _Block:
    moments: Moments
    scaling: Scaling
    standardiser: Standardiser
    divisor: Array
    common_scale: Array | None

    @classmethod
    def of(
        cls, index: int, moments: Moments, scaling: Scaling, total: Array, dtype: str
    ) -> "_Block":
        xp = namespace(total)
        deviation, size = moments.deviation, xp.abs(moments.mean)
        dtype = safe_dtype(dtype, deviation)
        varies = deviation > 0
        is_usable = xp.isfinite(deviation + size) & ((deviation > 1e-153) | ~varies)
        is_near = (size <= _NEAR[dtype] * deviation) | ~varies
        usable, near = read(xp.all(xp.stack([is_usable, is_near]), axis=(1, 2)))
        if not usable:
            raise UnusableValues(index)

        divisor = xp.where(total > scaling.ddof, total - scaling.ddof, 1.0)
        correction = total / divisor
        if scaling.has_gaps:
            # The unbiased variance of the observed cells, as if all the rows had been observed.
            count = moments.count
            unbiased = count * (total - 1) * reciprocal(total * (count - 1))
            correction = correction * xp.where(count > 1, unbiased, 1.0)
        deviation = deviation * xp.sqrt(correction)

        if scaling.columns == "cells":
            scale = reciprocal(deviation)
        else:
            scale = xp.astype(varies, xp.float64)
            if scaling.columns is not None:
                scale *= _slab_scale(deviation, scaling.shape, scaling.columns)
        factor = xp.ones_like(total)
        if scaling.block == "inertia":
            lengths = deviation * scale
            top = xp.max(lengths, axis=1, keepdims=True)
            lengths = lengths * reciprocal(top)
            factor = reciprocal(top * xp.sqrt(xp.vecdot(lengths, lengths))[:, None])
        standardiser = Standardiser(moments.origin, moments.offset, scale * factor, not near, dtype)
        return cls(
            moments, scaling, standardiser, divisor, factor if scaling.columns is None else None
        )

    @property
    def lengths(self) -> Array:
        """Of the operator's columns."""
        xp = namespace(self.divisor)
        return (
            self.moments.deviation
            * self.standardiser.scale
            * xp.sqrt(self.moments.count / self.divisor)
        )

    def ridge(self) -> Array:
        """(B, 1): the least that τ adds to the block's correlation matrix."""
        xp, tau = namespace(self.divisor), self.scaling.least_tau
        longest = xp.max(self.lengths, axis=1, keepdims=True)
        if self.scaling.block == "lambda1":
            longest = xp.ones_like(longest)
        return tau / ((1 - tau) * longest * longest + 1e-30)

    def facts(self, is_single: bool, n_rows: Array, error: float = 0.0) -> dict[str, Array]:
        """The fields of any operator for this block. Rounding grows with a column's mean."""
        xp, lengths = namespace(n_rows), self.lengths
        stored = 3 * EPSILON["float32" if is_single else self.standardiser.dtype]
        magnitude = lengths + xp.abs(self.moments.mean) * self.standardiser.scale
        noise = (1e-10 + error) * lengths + stored * magnitude
        return {"deviation": lengths, "noise": noise, "free_rows": n_rows - 1}

    def finished(self, operator: Deflatable) -> tuple[Deflatable, Standardiser, Array]:
        """With the one block scaling that needs the operator."""
        if self.scaling.block != "lambda1":
            return operator, self.standardiser, self.divisor
        xp = namespace(self.divisor)
        size = min(operator.width, operator.n_scores)
        require_memory(24 * size**2, operator.backend, "scale_block='lambda1'", "Use 'inertia'.")
        operator = operator.keeping_kernel()
        factor = reciprocal(xp.sqrt(xp.linalg.eigvalsh(operator.smaller_gram())[:, -1:]))
        standardiser = replace(self.standardiser, scale=self.standardiser.scale * factor)
        return operator.rescaled(factor), standardiser, self.divisor


def _slab_scale(deviation: Array, shape: tuple[int, ...], mode: int) -> Array:
    xp = namespace(deviation)
    folded = xp.reshape(deviation, (deviation.shape[0], prod(shape[:mode]), shape[mode], -1))
    scale = reciprocal(xp.sqrt(xp.mean(folded * folded, axis=(1, 3), keepdims=True)))
    return xp.reshape(xp.broadcast_to(scale, folded.shape), deviation.shape)


def _raw_rows(source: Source, standardiser: Standardiser, rows: WeightedRows) -> RawRows:
    backend = rows.backend
    if len(source.shape) > 2 and is_resident(source, backend):
        # A tensor that is not in C order is copied here once, and not by every product.
        unfolded = backend.xp.reshape(source, (source.shape[0], -1))
        source = backend.xp.reshape(unfolded, source.shape)
    return RawRows(source, standardiser.origin, standardiser.is_far, backend, standardiser.dtype)


def _implicit(raw: RawRows, block: _Block, roots: Array, facts: dict[str, Array]) -> Implicit:
    standardiser = block.standardiser
    return Implicit(
        raw=raw,
        roots=roots,
        scale=standardiser.scale,
        common_scale=block.common_scale,
        removed_scores=roots[:, None, :],
        deflators=(standardiser.offset * standardiser.scale)[:, None, :],
        n_scores=roots.shape[1],
        epsilon=EPSILON[standardiser.dtype],
        **facts,
    )


def standardised_copy(
    source: Source, standardiser: Standardiser, roots: Array | None, has_gaps: bool
) -> tuple[Array, Array | None]:
    """(B, n, p) with zeros in the gaps, and which cells are observed, (1, n, p)."""
    backend = backend_of(standardiser.scale)
    xp = backend.xp
    require_memory(
        48 * source.shape[0] * prod(standardiser.scale.shape),
        backend,
        "Deflating a block with gaps under missing='mean'",
        "Use missing='mask' or 'drop', which make no copy.",
    )
    (values,) = map_over_rows(_as_is, [source], backend, row_bytes=0)
    values = shifted(values, standardiser.origin, xp.float64) - standardiser.offset[:, None, :]
    values *= standardiser.scale[:, None, :]
    if roots is not None:
        values *= roots[:, :, None]
    if not has_gaps:
        return values, None
    missing = xp.isnan(values[:1, ...])
    return xp.where(missing, 0.0, values), xp.astype(~missing, xp.float64)


def _as_is(chunk: Array) -> tuple[Array]:
    return (chunk,)
