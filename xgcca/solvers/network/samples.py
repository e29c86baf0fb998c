"""The rows that a fit sees: held as inputs, streamed from their sources, or tabulated.

Each kind sums a function of a `Piece` over its rows. Nothing else in the solvers touches rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Protocol, Self

from xgcca.solvers.core.batch import SHARED
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.network.coding import Encoder, encode
from xgcca.solvers.network.modules import (
    Group,
    block_product,
    forward,
    stack_modules,
    unstack_modules,
)
from xgcca_backends import (
    Array,
    Backend,
    Source,
    inner_products,
    keep_on_workers,
    namespace,
    sum_over_rows,
    take_rows,
    working_bytes,
)

Sums = tuple[Array, ...]


@dataclass(frozen=True)
class Layout:
    """All that turns rows of the blocks into inputs. Blocks are in the order of the modules."""

    groups: tuple[Group, ...]
    encoders: tuple[Encoder, ...] = field(metadata=SHARED)
    members: Array | None
    """(B,): each member's place among those of the encoders, unless they have only one."""
    shares: Array
    """ω, (B, K)."""
    backend: Backend
    dtype: str
    has_absent_rows: bool

    def of_members(self, values: Array) -> Array:
        return (
            values if self.members is None else self.backend.xp.take(values, self.members, axis=0)
        )

    def inputs(self, chunks: Sequence[Array]) -> tuple[Array, ...]:
        """From a chunk of each of the `sources` of `ModuleRows`."""
        dtype, aligned = getattr(self.backend.xp, self.dtype), chunks[len(self.encoders) :]
        return tuple(
            self.of_members(
                encode(self.encoders[g.span], chunks[g.span], aligned[g.span], g.sizes[0], dtype)
            )
            for g in self.groups
        )

    def piece(self, *chunks: Array) -> "Piece":
        """From a chunk of each of `ModuleRows.as_sources`."""
        return Piece(self, self.inputs(chunks[2:]), rows_last(chunks[0]), rows_last(chunks[1]))

    @property
    def n_columns(self) -> int:
        """Of all the raw blocks."""
        return sum(len(own.coding.numeric) + len(own.coding.lookups) for own in self.encoders)

    @property
    def raw_row_bytes(self) -> int:
        """What encoding one row takes."""
        return 8 * self.n_columns * self.encoders[0].coding.n_members

    @property
    def is_linear(self) -> bool:
        return all(name == "linear" for group in self.groups for name in group.transfers)

    def coverage(self, present: Array) -> Array:
        """m, (B, 1, n), from the m_k, (B, K, n).

        Dividing by it keeps the variates from shrinking in rows that lack blocks. Networks would
        fit that shrinkage, to their cost. Linear modules cannot, and follow GCCA in taking m as 1.
        """
        if self.is_linear:
            return self.backend.xp.ones_like(present[:, :1, :])
        return self.shares[:, None, :] @ present

    def row_bytes(self, n_members: int) -> int:
        """The inputs and activations of one row."""
        size = sum(g.n_modules * (sum(g.sizes) + len(g.sizes)) for g in self.groups)
        return n_members * size * (4 if self.dtype == "float32" else 8)


@dataclass(frozen=True)
class ModuleRows:
    """`WeightedRows` as passes take them, in the order of the modules."""

    sources: tuple[Source, ...] = field(metadata=SHARED)
    """The blocks, then for each what its encoder needs beside it, or None."""
    weights: Array | None
    """(B, n)."""
    present: Array | None
    """(1, K, n): m."""

    @classmethod
    def of(
        cls, rows: WeightedRows, order: Sequence[int], aligned: Sequence[Array], is_linear: bool
    ) -> Self:
        sources = (*(rows.sources[block] for block in order), *aligned)
        if rows.present is None:
            return cls(sources, rows.weights, None)
        xp = rows.backend.xp
        present = xp.stack([rows.presence(block) for block in order], axis=1)
        if is_linear:
            return cls(sources, rows.weights, present)
        # A row that only one block has says nothing of agreement, and any network would fit it.
        shared = xp.astype(xp.sum(present, axis=1) > 1, xp.float64)
        return cls(sources, shared if rows.weights is None else rows.weights * shared, present)

    @property
    def n_rows(self) -> int:
        return int(self.sources[0].shape[0])

    def total(self, backend: Backend) -> Array:
        """The sum of the weights, (B,)."""
        if self.weights is None:
            return backend.full((1,), self.n_rows)
        return backend.xp.sum(self.weights, axis=1)

    def as_sources(self) -> list[Source]:
        return [rows_first(self.weights), rows_first(self.present), *self.sources]


def rows_first(array: Array | None) -> Array | None:
    return None if array is None else namespace(array).moveaxis(array, -1, 0)


def rows_last(array: Array | None) -> Array | None:
    return None if array is None else namespace(array).moveaxis(array, 0, -1)


def joint_weights(weights: Array | None, present: Array, layout: Layout) -> Array:
    """Each row's weight over its m, (B, 1, n). A row that no block has gets 0."""
    xp = namespace(present)
    held = layout.coverage(present)
    inverse = xp.where(held > 0, 1 / xp.where(held > 0, held, 1.0), 0.0)
    return inverse if weights is None else inverse * weights[:, None, :]


@dataclass(frozen=True)
class Piece:
    """Rows in memory, as inputs. It remembers its last activations, which the gradient reuses."""

    layout: Layout
    inputs: tuple[Array, ...]
    """(B, M, p + 1, n) per group."""
    weights: Array | None
    present: Array | None
    _last: dict[int, tuple[Array, list[Array], list[Array]]] = field(
        default_factory=dict, init=False
    )

    def run(self, index: int, parameters: Array) -> tuple[list[Array], list[Array]]:
        """The layers and activations of a group."""
        if index not in self._last or self._last[index][0] is not parameters:
            self._last.pop(index, None)
            group, inputs = self.layout.groups[index], self.inputs[index]
            layers = group.layers(parameters, inputs.dtype)
            activations = forward(layers, group.transfers, group.straight, inputs)
            self._last[index] = parameters, layers, activations
        return self._last[index][1:]

    def features(self, parameters: Sequence[Array]) -> list[Array]:
        """Each group's last activations."""
        return [self.run(index, values)[1][-1] for index, values in enumerate(parameters)]

    @cached_property
    def module_weights(self) -> list[Array | None]:
        """Per group, the weights of each module's rows, (B, M or 1, 1, n). None stands for 1."""
        weights = None if self.weights is None else self.weights[:, None, :]
        if self.present is None:
            by_group = [weights] * len(self.inputs)
        else:
            masked = self.present if weights is None else self.present * weights
            by_group = [masked[:, group.span, :] for group in self.layout.groups]
        return [None if w is None else self.cast(w[:, :, None, :]) for w in by_group]

    def weights_by_module(self) -> Array:
        """(B or 1, K or 1, 1, n), in float64."""
        weights = self.layout.backend.full((1, 1, 1, self.inputs[0].shape[-1]), 1.0)
        weights = weights if self.weights is None else self.weights[:, None, None, :]
        return weights if self.present is None else weights * self.present[:, :, None, :]

    def cast(self, array: Array) -> Array:
        return self.layout.backend.xp.astype(array, self.inputs[0].dtype, copy=False)

    def cross_products(self, features: Sequence[Array]) -> Sums:
        """Σ m_k m_l h_k h_l' / m for all modules, (B, Q, Q); then Σ m_k h_k h_k' for each group.

        The latter are left out where they are the diagonal blocks of the former.
        """
        xp = self.layout.backend.xp
        rooted = [
            values if weights is None else values * xp.sqrt(weights)
            for values, weights in zip(features, self.module_weights, strict=True)
        ]
        joined = stack_modules(rooted)
        if self.present is None:
            return (inner_products(joined, joined),)
        joined = joined * self.cast(xp.sqrt(joint_weights(None, self.present, self.layout)))
        return (
            inner_products(joined, joined),
            *(inner_products(values, values) for values in rooted),
        )

    def common(self, parts: Sequence[Array]) -> list[Array]:
        """Σ m_k part_k / m for parts (B, M, H, n), as each group sees it: (B, M or 1, H, n)."""
        xp = self.layout.backend.xp
        if self.present is not None:
            factors = self.cast(self.present * joint_weights(None, self.present, self.layout))
            parts = [
                part * factors[:, group.span, None, :]
                for part, group in zip(parts, self.layout.groups, strict=True)
            ]
        sums = [xp.sum(part, axis=1, keepdims=True) for part in parts]
        return [sum(sums[1:], sums[0])] * len(parts)


@dataclass(frozen=True)
class PatternTable(Piece):
    """Each module's distinct inputs, c after padding, in place of rows."""

    counts: tuple[Array, ...]
    """(B, M, 1, c) per group."""
    cross_table: Array
    """(B, Σ M·c, Σ M·c): Σ m_k m_l / m over the rows that have both patterns."""

    @cached_property
    def module_weights(self) -> list[Array | None]:
        return list(self.counts)

    def cross_products(self, features: Sequence[Array]) -> Sums:
        joint = block_product(features, block_product(features, self.cross_table).mT)
        own = ((v * counts) @ v.mT for v, counts in zip(features, self.counts, strict=True))
        return (joint, *own)

    def common(self, parts: Sequence[Array]) -> list[Array]:
        """The mean over the rows of each pattern, which serves least squares equally well."""
        xp = self.layout.backend.xp
        totals = self.cross_table @ stack_modules([part.mT for part in parts])
        shapes = [(counts.shape[1], counts.shape[3]) for counts in self.counts]
        return [
            total.mT / xp.where(counts > 0, counts, 1.0)
            for total, counts in zip(unstack_modules(totals, shapes), self.counts, strict=True)
        ]


class Sample(Protocol):
    """A set of weighted rows."""

    def mean(self, function: Callable[[Piece], Sums], n_members: int) -> Sums:
        """The function's sums (B, …) over all rows, over the total weight, in float64."""


def _divided(sums: Sums, total: Array) -> Sums:
    """In float64, as the total is."""
    return tuple(part / total[(slice(None), *[None] * (part.ndim - 1))] for part in sums)


# A piece may outgrow the working size by this much before it is cut, and forgets its activations.
_WHOLE = 2
# With more units than this, products outweigh reading memory, and the room grows with the units.
_CACHED_UNITS, _MOST_GROWTH = 64, 32


@dataclass(frozen=True)
class Held:
    """Inputs that stay in the backend's memory."""

    piece: Piece
    total: Array

    memo: dict[int, Sums] = field(default_factory=dict, init=False)
    """By group: the eigenvalues and eigenvectors of E xx', once they have been asked for."""

    @cached_property
    def _room(self) -> float:
        layout = self.piece.layout
        units = sum(group.n_modules * sum(group.sizes[1:]) for group in layout.groups)
        growth = 1 if layout.backend.is_gpu else min(2 * units / _CACHED_UNITS, _MOST_GROWTH)
        return _WHOLE * working_bytes(layout.backend) * (growth if units > _CACHED_UNITS else 1)

    def keeps_activations(self, n_members: int) -> bool:
        """Whether a second pass at the same weights finds them computed."""
        piece = self.piece
        return bool(piece.layout.row_bytes(n_members) * piece.inputs[0].shape[-1] <= self._room)

    def mean(self, function: Callable[[Piece], Sums], n_members: int) -> Sums:
        piece, layout = self.piece, self.piece.layout
        row_bytes = layout.row_bytes(n_members)
        if isinstance(piece, PatternTable) or self.keeps_activations(n_members):
            return _divided(function(piece), self.total)
        sources = [rows_first(array) for array in (piece.weights, piece.present, *piece.inputs)]
        on_chunk = partial(_on_inputs, function, layout)
        sums = sum_over_rows(
            on_chunk, sources, layout.backend, row_bytes=3 * row_bytes, min_rows=64
        )
        return _divided(sums, self.total)


def _on_inputs(function: Callable[[Piece], Sums], layout: Layout, *chunks: Array) -> Sums:
    weights, present, *inputs = map(rows_last, chunks)
    return function(Piece(layout, tuple(inputs), weights, present))


@dataclass(frozen=True)
class Streamed:
    """Rows that every pass reads again from their sources."""

    layout: Layout
    rows: ModuleRows
    total: Array

    @cached_property
    def _sources(self) -> Sequence[Source]:
        return keep_on_workers(self.rows.as_sources())

    def mean(self, function: Callable[[Piece], Sums], n_members: int) -> Sums:
        return self.mean_of_chunks(partial(_on_raw_rows, function, self.layout), n_members)

    def mean_of_chunks(self, function: Callable[..., Sums], n_members: int) -> Sums:
        """For a function of the chunks that `Layout.piece` takes."""
        layout = self.layout
        row_bytes = max(3 * layout.row_bytes(n_members), 2 * layout.raw_row_bytes)
        sums = sum_over_rows(
            function, self._sources, layout.backend, row_bytes=row_bytes, min_rows=64
        )
        return _divided(sums, self.total)


def _on_raw_rows(function: Callable[[Piece], Sums], layout: Layout, *chunks: Array) -> Sums:
    return function(layout.piece(*chunks))


def hold(layout: Layout, rows: ModuleRows) -> Held:
    """Encode the rows, some at a time, since a block may be far larger than its inputs."""
    backend, parts = layout.backend, []
    step = max(8 * working_bytes(backend) // layout.raw_row_bytes, 256)
    for start in range(0, rows.n_rows, step):
        span = slice(start, min(start + step, rows.n_rows))
        chunks = [None if own is None else take_rows(own, span, backend) for own in rows.sources]
        parts.append(layout.inputs(chunks))
    joined = (backend.xp.concat(own, axis=-1) for own in zip(*parts, strict=True))
    inputs = parts[0] if len(parts) == 1 else tuple(joined)
    return Held(Piece(layout, inputs, rows.weights, rows.present), rows.total(backend))
