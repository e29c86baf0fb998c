"""A batch of fits that share an architecture, and the samples of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import NamedTuple, Self

import numpy as np

from xgcca.solvers.core.batch import SHARED, take_members
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.network.descent import Monitor
from xgcca.solvers.network.objective import Objective, weighted
from xgcca.solvers.network.patterns import tabulate
from xgcca.solvers.network.samples import (
    Held,
    Layout,
    ModuleRows,
    Piece,
    Streamed,
    Sums,
    hold,
)
from xgcca.solvers.network.training.architecture import Architecture
from xgcca.solvers.network.training.blueprints import Blueprint
from xgcca_backends import (
    Array,
    Source,
    free_memory,
    map_over_rows,
    namespace,
    take_rows,
    to_host,
)

FEW_ROWS, PROBE_ROWS = 4000, 1500
"""Up to the first count, every step uses all rows. Beyond it, the second serves for curvature."""
LEAST_SHARE = 1e-9
"""A block without weight is still fitted to the variates, so that it has scores."""

# Samples that must be in memory have at most this many inputs, on any machine.
_SAMPLE_CELLS = 1 << 23
# At most this share of the rows are outlying, and they make up at most this share of a sample.
_MOST_OUTLYING, _OUTLYING_IN_SAMPLE = 0.02, 0.1
_MANY_WEIGHTS = 2000

Parameters = tuple[Array, ...]


@dataclass(frozen=True)
class Settings:
    """NGCANO's settings. Lists run over blocks."""

    n_components: int
    hidden: list[tuple[int, ...] | None]
    """None where the widths are left to the data."""
    activations: list[tuple[str, ...]]
    """One name for all of a module's layers, or one for each."""
    scales: list[bool]
    n_pcs: list[int | str | None]
    algorithm: str
    block_weights: Array
    """(K,), with a mean of 1."""
    robust: bool
    tol: float
    max_iter: int
    max_time: float
    n_init: int
    seed: int
    select_rows: Callable[[Source, Array], Source]
    """A source of some rows of another, which need not fit in memory."""
    monitor: Monitor = field(default_factory=Monitor)

    def started(self, n_fits: int = 1) -> Self:
        """With the clock running, for so many fits together."""
        deadline = monotonic() + n_fits * self.max_time
        return replace(self, monitor=replace(self.monitor, deadline=deadline))


@dataclass(frozen=True)
class Terms:
    """The sum of the terms of one block's penalty."""

    decay: float
    automatic: bool
    """Whether weight decay of a strength chosen on held-out rows is added."""
    form: Array | None
    """(p, p): Σ ρ L'L."""


class RowSample(NamedTuple):
    """Some of the rows, on the host."""

    positions: Array
    factors: Array | None = None
    """On the weights, for rows that were more or less likely to be drawn than others."""


@dataclass(frozen=True)
class Batch:
    """Fits that share an architecture. Modules stand in its order."""

    architecture: Architecture = field(metadata=SHARED)
    settings: Settings = field(metadata=SHARED)
    places: tuple[int, ...] = field(metadata=SHARED)
    """Of the members, in the batch as it was assembled."""
    layout: Layout
    rows: ModuleRows
    decay: Array
    """(B, K)."""
    automatic: Array
    """(B, K): 1 where a decay is still to be chosen."""
    forms: tuple[Array | None, ...]
    outlying: Array | None = field(default=None, metadata=SHARED)
    """The positions of rows that samples must not miss."""

    @classmethod
    def assemble(
        cls,
        rows: WeightedRows,
        blueprints: Sequence[Blueprint],
        terms: Sequence[Sequence[Terms]],
        settings: Settings,
    ) -> Self:
        """`terms` lists the penalties by block: once for all members, or once for each."""
        backend, n_members = rows.backend, max(len(terms), rows.n_members)
        architecture = Architecture(blueprints, backend)
        order = architecture.order
        shares = np.maximum(settings.block_weights[order], LEAST_SHARE)
        columns = [blueprint.columns for blueprint in architecture.blueprints]
        encoders, aligned = zip(
            *(own.coding.on(rows, k, own.has_gaps) for k, own in zip(order, columns, strict=True)),
            strict=True,
        )
        layout = Layout(
            architecture.groups,
            encoders,
            backend.arange(rows.n_members) if rows.n_members > 1 else None,
            backend.asarray(shares[None] / shares.sum()),
            backend,
            rows.dtype if architecture.patterns is None else "float64",
            rows.present is not None,
        )
        table = [[(member[k].decay, member[k].automatic) for k in order] for member in terms]
        decay, automatic = np.repeat(table, n_members // len(terms), axis=0).transpose(2, 0, 1)
        return cls(
            architecture,
            settings,
            tuple(range(n_members)),
            layout,
            ModuleRows.of(rows, order, aligned, layout.is_linear),
            backend.asarray(decay, "float64"),
            backend.asarray(automatic, "float64"),
            architecture.forms([[block.form for block in member] for member in terms]),
        )

    def __len__(self) -> int:
        return len(self.places)

    def members(self, members: Sequence[int]) -> Self:
        places = tuple(self.places[member] for member in members)
        return replace(take_members(self, members, self.layout.backend), places=places)

    def with_shares(self, by_block: Array) -> Self:
        """From ω (B, K) on the host."""
        shares = self.layout.backend.asarray(by_block[:, self.architecture.order])
        return replace(self, layout=replace(self.layout, shares=shares))

    def with_decay(self, strength: Array | float) -> Self:
        """With a strength, or one for each member, wherever the decay is automatic."""
        added = self.layout.backend.asarray(np.reshape(strength, (-1, 1))) * self.automatic
        return replace(self, decay=self.decay + added)

    def with_outputs(self, count: int) -> Self:
        return replace(self, settings=replace(self.settings, n_components=count))

    def by_block(self, values: Array) -> Array:
        """From (B, K) in the order of the modules to a host array in the order of the blocks."""
        return to_host(values)[:, np.argsort(self.architecture.order)]

    def start(self, number: int = 0) -> Parameters:
        return self.architecture.start(self.settings.seed, number, self.places)

    @property
    def has_parameters(self) -> bool:
        return any(group.n_parameters for group in self.layout.groups)

    @property
    def is_large(self) -> bool:
        """Whether products outweigh all else in an iteration."""
        return max(group.n_parameters for group in self.layout.groups) > _MANY_WEIGHTS

    @property
    def host_weights(self) -> Array:
        """(B, n)."""
        weights = 1.0 if self.rows.weights is None else to_host(self.rows.weights)
        return np.broadcast_to(weights, (len(self), self.rows.n_rows))

    @property
    def _row_cells(self) -> int:
        return sum(group.n_modules * (group.sizes[0] + 1) for group in self.layout.groups)

    @property
    def most_sample_rows(self) -> int:
        return max(_SAMPLE_CELLS // self._row_cells, 256)

    def samples(self, sizes: Sequence[int]) -> list[RowSample]:
        """Nested, seeded samples of the rows that carry weight, with outlying ones among them."""
        rng = np.random.default_rng(self.settings.seed)
        live = rows_in_play(self.rows.weights, self.rows.n_rows)
        drawn = rng.choice(len(live), min(max(sizes), len(live)), replace=False)
        drawn = drawn if isinstance(live, range) else live[drawn]
        if self.outlying is None:
            return [RowSample(np.sort(drawn[:size])) for size in sizes]
        rare = rng.permutation(self.outlying)[: int(_MOST_OUTLYING * len(live))]
        common, samples = drawn[~np.isin(drawn, rare)], []
        for size in sizes:
            few = rare if size >= len(live) else rare[: int(_OUTLYING_IN_SAMPLE * size)]
            rest = common[: size - len(few)]
            rows = np.sort(np.concatenate([few, rest]))
            ratio = len(rare) / max(len(few), 1) * len(rest) / (len(live) - len(rare))
            samples.append(RowSample(rows, np.where(np.isin(rows, few), ratio, 1.0)))
        return samples

    def up_to(self, size: int) -> RowSample | None:
        """A sample that fits in memory, or None if all the rows do."""
        size = min(size, self.most_sample_rows)
        return None if self.rows.n_rows <= size else self.samples([size])[0]

    def on_rows(self, sample: RowSample | None) -> Self:
        """The same fits on a sample, which is read at once if it is small."""
        if sample is None:
            return self
        backend, rows, index = self.layout.backend, self.rows, sample.positions
        is_small = len(index) * self.layout.n_columns <= _SAMPLE_CELLS
        select = partial(take_rows, backend=backend) if is_small else self.settings.select_rows
        take = partial(backend.xp.take, indices=backend.asarray(index))
        weights = None if rows.weights is None else take(rows.weights, axis=1)
        if sample.factors is not None:
            factors = backend.asarray(sample.factors)[None, :]
            weights = factors if weights is None else weights * factors
        rows = ModuleRows(
            tuple(None if source is None else select(source, index) for source in rows.sources),
            weights,
            None if rows.present is None else take(rows.present, axis=2),
        )
        return replace(self, rows=rows, outlying=None)

    def passes(self) -> Held | Streamed:
        """Memory decides only whether rows are held or streamed, which leaves the fit as it is."""
        layout, rows, backend = self.layout, self.rows, self.layout.backend
        if (patterns := self.architecture.patterns) is not None:
            return tabulate(layout, rows, list(map(backend.asarray, patterns)))
        if rows.n_rows <= self.most_sample_rows or (
            backend.is_gpu and 8 * self._row_cells * rows.n_rows <= free_memory(backend) // 4
        ):
            return hold(layout, rows)
        return Streamed(layout, rows, rows.total(backend))

    def _probe(self, passes: Held | Streamed) -> Held:
        is_few = self.rows.n_rows <= min(FEW_ROWS, self.most_sample_rows)
        if isinstance(passes, Held) and (is_few or self.architecture.patterns is not None):
            return passes
        return hold(self.layout, self.on_rows(self.up_to(PROBE_ROWS)).rows)

    def problem(self, probe: Held | None = None) -> Objective:
        """On all rows. Its curvature comes from `probe`, or else from a sample of its own."""
        passes = self.passes()
        penalties = self.architecture.penalties(self.decay, self.forms)
        probe = probe or self._probe(passes)
        return Objective(self.layout, penalties, self.settings.n_components, passes, probe)

    def with_outlying(self) -> Self:
        """Knowing the rows whose inputs lie far out, as those of a small, distinct group do."""
        layout, xp = self.layout, self.layout.backend.xp
        few = self.on_rows(None if self.rows.n_rows <= FEW_ROWS else self.up_to(PROBE_ROWS))
        variances = hold(layout, few.rows).mean(_input_squares, len(self))
        precisions = [1 / xp.where(own > 1e-3, own, 1e-3) for own in variances]
        sources = self.rows.as_sources()
        function = partial(_fourth_powers, layout, precisions)
        row_bytes = 24 * layout.n_columns * len(self)
        (powers,) = map_over_rows(function, sources, layout.backend, row_bytes=row_bytes)
        # Three times what normal inputs give on average, and one input five deviations out.
        width = sum(blueprint.columns.width for blueprint in self.architecture.blueprints)
        is_far = to_host(powers) > 9 * min(width, self._row_cells) + 5**4
        return replace(self, outlying=np.flatnonzero(is_far) if is_far.any() else None)


def _input_squares(piece: Piece) -> Sums:
    xp, inputs = piece.layout.backend.xp, enumerate(piece.inputs)
    return tuple(xp.vecdot(weighted(piece, index, x), x)[..., None] for index, x in inputs)


def _fourth_powers(
    layout: Layout, precisions: Sequence[Array], *chunks: Array | None
) -> tuple[Array]:
    """(n,): Σ z⁴ over a row's inputs, in the member where that is greatest."""
    xp, piece, total = layout.backend.xp, layout.piece(*chunks), 0.0
    for inputs, precision, weights in zip(
        piece.inputs, precisions, piece.module_weights, strict=True
    ):
        squares = inputs * inputs
        powers = piece.cast(precision * precision).mT @ (squares * squares)
        total = total + xp.sum(powers if weights is None else xp.sign(weights) * powers, axis=1)
    return (xp.max(total, axis=(0, 1)),)


def rows_in_play(weights: Array | None, n_rows: int) -> range | Array:
    """The rows that carry weight in some member, as a range or host indices."""
    if weights is None:
        return range(n_rows)
    return np.flatnonzero(to_host(namespace(weights).any(weights > 0, axis=0)))
