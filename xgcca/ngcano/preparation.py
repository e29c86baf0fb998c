"""From a dataset and settings to a batch of fits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xgcca.inputs import Dataset, describe
from xgcca.ngcano.architecture import Architecture, Blueprint, default_widths
from xgcca.ngcano.columns import study_columns
from xgcca.ngcano.penalties import Terms
from xgcca.ngcano.settings import Settings
from xgcca.ngcano.training import LEAST_SHARE, Batch, all_patterns
from xgcca.solvers.network.coding import Coding, on_row_span
from xgcca.solvers.network.curvature import curvature_size
from xgcca.solvers.network.samples import Layout, Rows
from xgcca_backends import Array, require_memory, take_rows, to_host

# Up to this many rows, a basis of them is smaller than the search that it saves.
_MOST_SPANNED_ROWS = 1000


def training_rows(data: Dataset, weights: Array | None) -> Rows:
    """The rows in the order of the blocks, under `weights` (B, n)."""
    if data.present is None:
        return Rows(data.sources, weights, None)
    everywhere = data.backend.full((data.n_rows,), 1.0)
    present = data.backend.xp.stack([everywhere if held is None else held for held in data.present])
    return Rows(data.sources, weights, present[None, ...])


def own_rows(data: Dataset) -> Rows:
    """`training_rows` under the dataset's own weights."""
    return training_rows(data, None if data.weights is None else data.weights[None, :])


def _block_weights(data: Dataset, rows: Rows, block: int) -> Array | None:
    """The weights (B, n) of a block's rows: 0 where it is absent."""
    if data.present is None or (held := data.present[block]) is None:
        return rows.weights
    return held[None, :] if rows.weights is None else rows.weights * held


def plan_modules(
    data: Dataset, settings: Settings, rows: Rows, terms: Sequence[Sequence[Terms]]
) -> list[Blueprint]:
    """Study each block, and give it a module."""
    blueprints = []
    for block, widths in enumerate(settings.hidden):
        weights = _block_weights(data, rows, block)
        columns = study_columns(data, block, weights)
        widths = default_widths(columns, settings.n_components) if widths is None else widths
        if all(member[block].form is None for member in terms):
            columns = replace(
                columns, coding=_reduced_if_wide(data, block, columns.coding, weights)
            )
        blueprints.append(Blueprint(columns, widths, settings.activations[block][: len(widths)]))
    return blueprints


def _reduced_if_wide(data: Dataset, block: int, coding: Coding, weights: Array | None) -> Coding:
    n_rows = data.n_rows
    if coding.lookups or n_rows > _MOST_SPANNED_ROWS or coding.n_inputs < max(2 * n_rows, 256):
        return coding
    size = 32 * coding.mean.shape[0] * coding.n_inputs * n_rows
    require_memory(size, data.backend, describe(data.schema, block), "Leave out some columns.")
    rows = take_rows(data.sources[block], slice(0, n_rows), data.backend)
    return on_row_span(coding, rows, weights, bool(data.gaps and data.gaps[block]))


def column_ranges(data: Dataset) -> list[Array]:
    """(columns, 2) per block."""
    rows = own_rows(data)
    blocks = range(len(data.sources))
    return [study_columns(data, k, _block_weights(data, rows, k)).ranges for k in blocks]


def assemble(
    data: Dataset,
    settings: Settings,
    rows: Rows,
    blueprints: Sequence[Blueprint],
    terms: Sequence[Sequence[Terms]],
) -> Batch:
    """`terms` lists the penalties by block: once for all members, or once for each."""
    backend = data.backend
    n_members = max(len(terms), 1 if rows.weights is None else rows.weights.shape[0])
    require_memory(
        n_members * settings.n_init * member_bytes(blueprints, settings),
        backend,
        f"NGCANO with {sum(b.sizes[-1] for b in blueprints):,} units in its last layers",
        "Lower hidden or n_init, give wide blocks a hidden layer, or use algorithm='accelerated'.",
    )
    architecture = Architecture(blueprints, backend)
    order = architecture.order
    shares = settings.block_weights[order] + LEAST_SHARE * (settings.block_weights[order] == 0)
    layout = Layout(
        architecture.groups,
        tuple(blueprint.columns.coding for blueprint in architecture.blueprints),
        tuple(bool(data.gaps and data.gaps[block]) for block in order),
        backend.asarray(shares[None] / shares.sum()),
        backend,
        data.dtype if all_patterns(architecture) is None else "float64",
        data.present is not None,
    )
    rows = replace(rows, sources=tuple(rows.sources[block] for block in order))
    if rows.present is not None:
        rows = replace(rows, present=backend.xp.take(rows.present, backend.asarray(order), axis=1))
        rows = rows if layout.is_linear else _without_lone_rows(rows, data)
    decay = np.array([[member[block].decay for block in order] for member in terms])
    return Batch(
        architecture,
        settings,
        layout,
        rows,
        backend.asarray(np.repeat(decay, n_members // len(terms), axis=0)),
        architecture.forms([[block.form for block in member] for member in terms]),
    )


def _without_lone_rows(rows: Rows, data: Dataset) -> Rows:
    """A row that only one block has says nothing of agreement, and any function would fit it."""
    xp = data.backend.xp
    shared = xp.astype(xp.sum(rows.present, axis=1) > 1, xp.float64)
    weights = shared if rows.weights is None else rows.weights * shared
    for block, held in enumerate(data.present or ()):
        if not to_host(xp.any((weights if held is None else weights * held) > 0)):
            raise ValueError(
                f"No row of {describe(data.schema, block)} is in another block too, so it cannot "
                "agree with any. Leave the block out."
            )
    return replace(rows, weights=weights)


def member_bytes(blueprints: Sequence[Blueprint], settings: Settings) -> int:
    """The memory of one fit's small matrices."""
    cells = sum(blueprint.sizes[-1] + 1 for blueprint in blueprints) ** 2
    for blueprint in blueprints:
        exact = settings.algorithm != "accelerated"
        cells += curvature_size(blueprint.sizes, settings.n_components, exact)
        if (basis := blueprint.columns.coding.basis) is not None:
            cells += basis.shape[1] * basis.shape[2] // 2
    return 8 * 8 * cells
