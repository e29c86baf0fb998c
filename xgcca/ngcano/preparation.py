"""From a dataset and settings to modules and their fits, with the errors that name a block."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from xgcca.inputs import BlockSchema, Dataset, Schema, describe, with_indicators
from xgcca.inputs.sources import count_gaps
from xgcca.ngcano.columns import has_discrete_column, study_columns
from xgcca.solvers.core.folds import held_together
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.network.curvature import curvature_size
from xgcca.solvers.network.fitted import Module
from xgcca.solvers.network.training.batches import Settings, Terms
from xgcca.solvers.network.training.blueprints import Blueprint, Columns, default_widths
from xgcca.solvers.network.training.fitting import Fits, fit_members
from xgcca.solvers.network.training.holdout import N_FOLDS
from xgcca.solvers.network.training.reduction import (
    has_short_span,
    on_principal_components,
    on_row_span,
)
from xgcca.solvers.network.training.selection import Evidence
from xgcca_backends import Array, require_memory, to_host

# The share of rows with gaps in two blocks, and the correlation of their counts, that matter.
_COMMON_GAPS, _RELATED_GAPS = 0.1, 0.5


def is_adjusted(schema: Schema, block: int) -> bool:
    return schema.within or (schema.covariates is not None and schema.blocks[block].adjusted)


def reveals_adjustment(data: Dataset, block: int) -> bool:
    """The residual of a discrete value is that value less its fit, which a network can read."""
    return is_adjusted(data.schema, block) and has_discrete_column(data, block)


def shared_gaps(data: Dataset) -> list[int]:
    """The blocks whose gaps often fall in the same rows as another's.

    A filled cell sits exactly at its expected value, so networks could agree on where those are.
    """
    if data.unfilled is None and not any(data.gaps or ()):
        return []
    counts = {j: count_gaps(own) for j, own in enumerate((data.unfilled or data).sources)}
    rows, found = data.rows(), set[int]()
    for pair in combinations([j for j, own in counts.items() if own.any()], 2):
        weights = to_host(rows.counts_in(pair[0]) * rows.presence(pair[1]))[0]
        a, b = counts[pair[0]], counts[pair[1]]
        if weights @ ((a > 0) & (b > 0)) > _COMMON_GAPS * weights.sum():
            (own, cross), (_, other) = np.cov(a, b, aweights=weights, ddof=0)
            if cross > _RELATED_GAPS * np.sqrt(own * other) + 1e-12:
                found.update(pair)
    return sorted(found)


def as_inputs(data: Dataset) -> Dataset:
    """The data with numbers in place of the categories of adjusted blocks, which have residuals."""
    pairs = list(zip(data.schema.blocks, data.sources, strict=True))
    for block, (schema, source) in enumerate(pairs):
        if schema.categories and is_adjusted(data.schema, block):
            alone = with_indicators(replace(data, schema=Schema((schema,)), sources=(source,)))
            numbers = replace(alone.schema.blocks[0], categories=None, ordinal=())
            pairs[block] = replace(numbers, adjusted=schema.adjusted), alone.sources[0]
    blocks: tuple[BlockSchema, ...] = tuple(schema for schema, _ in pairs)
    sources = tuple(source for _, source in pairs)
    return replace(data, schema=replace(data.schema, blocks=blocks), sources=sources)


def plan_modules(
    data: Dataset, settings: Settings, rows: WeightedRows, terms: Sequence[Sequence[Terms]]
) -> list[Blueprint]:
    """Study each block of `as_inputs`, and give it a module."""
    blueprints = []
    gapped = shared_gaps(data) if None in settings.hidden else []
    for block, widths in enumerate(settings.hidden):
        is_continuous = is_adjusted(data.schema, block)
        columns = study_columns(data, rows, block, settings.scales[block], is_continuous)
        if widths is None:
            is_exposed = block in gapped or reveals_adjustment(data, block)
            widths = () if is_exposed else default_widths(columns, settings.n_components)
        has_form = any(member[block].form is not None for member in terms)
        columns = _reduced(data, settings, rows, block, columns, has_form)
        blueprints.append(Blueprint(columns, widths, settings.activations[block][: len(widths)]))
    return blueprints


def _reduced(
    data: Dataset,
    settings: Settings,
    rows: WeightedRows,
    block: int,
    columns: Columns,
    has_form: bool,
) -> Columns:
    count, place = settings.n_pcs[block], describe(data.schema, block)
    if isinstance(count, int) and count < min(columns.width, data.n_rows):
        if has_form or columns.coding.lookups:
            raise ValueError(
                f"n_pcs={count} for {place} needs numeric columns, and no Smoothness or Quadratic "
                "penalty, which acts on the columns themselves. Use None for this block."
            )
        return on_principal_components(columns, rows, block, count, settings)
    if has_form:
        # The form ties the weights of a constant column to its neighbours'.
        return replace(columns, varying=np.ones_like(columns.varying))
    if not has_short_span(columns, data.n_rows):
        return columns
    size = 32 * rows.n_members * columns.coding.n_inputs * data.n_rows
    require_memory(size, data.backend, place, "Leave out some columns.")
    return on_row_span(columns, rows, block)


def fit_modules(
    data: Dataset,
    settings: Settings,
    rows: WeightedRows,
    blueprints: Sequence[Blueprint],
    terms: Sequence[Sequence[Terms]],
) -> tuple[list[Fits], Evidence | None]:
    """`fit_members`, once it is known to be possible."""
    n_units = sum(blueprint.sizes[-1] for blueprint in blueprints)
    if n_units < settings.n_components:
        raise too_many_components(settings.n_components, f"at most {n_units}")
    require_memory(
        max(len(terms), rows.n_members) * settings.n_init * member_bytes(blueprints, settings),
        data.backend,
        f"NGCANO with {n_units:,} units in its last layers",
        "Lower hidden or n_init, give wide blocks n_pcs, or use algorithm='accelerated'.",
    )
    if rows.present and any(set(own.transfers) - {"linear"} for own in blueprints):
        _refuse_lone_block(data, rows)
    weights = None if rows.weights is None else to_host(rows.weights).sum(axis=0)
    groups = held_together(data.nesting, data.within, weights, N_FOLDS)
    return fit_members(rows, blueprints, terms, settings, groups)


def too_many_components(n_components: int, rank: object) -> ValueError:
    return ValueError(
        f"n_components={n_components} exceeds the rank of all modules' activations together, "
        f"which is {rank}. Lower n_components, widen hidden, or weaken a penalty that has "
        "switched the modules off."
    )


def _refuse_lone_block(data: Dataset, rows: WeightedRows) -> None:
    held = np.array([to_host(rows.counts_in(k)).any(axis=0) for k in range(len(rows.sources))])
    for block in np.flatnonzero(~(held & (held.sum(axis=0) > 1)).any(axis=1)).tolist():
        raise ValueError(
            f"No row of {describe(data.schema, block)} is in another block too, so it cannot "
            "agree with any. Leave the block out."
        )


def member_bytes(blueprints: Sequence[Blueprint], settings: Settings) -> int:
    """The memory of one fit's small matrices."""
    cells = sum(blueprint.sizes[-1] + 1 for blueprint in blueprints) ** 2
    for blueprint in blueprints:
        exact = settings.algorithm != "accelerated"
        cells += curvature_size(blueprint.sizes, settings.n_components, exact)
        if (basis := blueprint.columns.coding.basis) is not None:
            cells += basis.shape[1] * basis.shape[2] // 2
    return 8 * 8 * cells


def scores_of(
    modules: Sequence[Module], data: Dataset, weights: Array | None = None
) -> list[Array | None]:
    """Each module's outputs (B, n, H), or None for a block that was not given.

    Labels of `within` are centred under the `weights` (B, n), by default the dataset's own.
    """
    rows, gaps = as_inputs(data).rows(weights), data.gaps or (False,) * len(modules)
    with np.errstate(all="ignore"):
        return [
            None if source is None else module.scores(rows, block, gaps[block])
            for block, (module, source) in enumerate(zip(modules, rows.sources, strict=True))
        ]
