"""What the training rows show of each block: how to code it, and its patterns if they are few."""

from dataclasses import replace
from functools import partial

import numpy as np

from xgcca.inputs import BlockSchema, Dataset, describe, refuse_non_finite
from xgcca.inputs.categories import Indicators
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Scaling, Standardiser, UnusableValues, standardise
from xgcca.solvers.network.coding import Coding, Lookup, category_codes
from xgcca.solvers.network.patterns import matches
from xgcca.solvers.network.training.batches import rows_in_play
from xgcca.solvers.network.training.blueprints import Columns
from xgcca_backends import (
    HOST,
    Array,
    backend_of,
    map_over_rows,
    namespace,
    require_memory,
    scatter_add,
    sum_over_rows,
    take_rows,
    to_host,
)

_GLIMPSE_ROWS, _GLIMPSE_CELLS = 4096, 1 << 20
_MOST_PATTERNS, _FEW_VALUES = 40, 12
# An ordinal column with more categories rises along this many ramps, between its quantiles.
_MOST_STEPS = 24
# A column that leaves its usual value more seldom is scaled as if it did so in this share of rows.
_LEAST_ACTIVE = 0.25


def study_columns(
    data: Dataset, rows: WeightedRows, block: int, is_scaled: bool, is_continuous: bool
) -> Columns:
    """Study a block under each weighting of the `rows`. A continuous one has no patterns."""
    backend, schema, weights = data.backend, data.schema.blocks[block], rows.weights_in(block)
    gaps, categories = bool(data.gaps and data.gaps[block]), schema.categories or {}
    numeric = [column for column in range(schema.shape[0]) if column not in categories]
    try:
        with np.errstate(all="ignore"):
            learnt = standardise(rows, block, Scaling(schema.shape, has_gaps=gaps))
    except UnusableValues:
        refuse_non_finite(data, block)
        raise ValueError(
            f"The squares of {describe(data.schema, block)} overflow or underflow. Rescale it."
        ) from None
    deviation, scale = to_host(learnt.moments.deviation), to_host(learnt.standardiser.scale)
    glimpse = _glimpse(data.sources[block], weights)
    if is_scaled:
        factors = scale * np.sqrt(_activity(rows, block, glimpse) / _LEAST_ACTIVE)
    else:
        factors = _common_scale(deviation, numeric)
    inputs_of = {column: np.full((len(scale), 1), place) for place, column in enumerate(numeric)}
    lookups, ordinal, start, variables = [], [], len(numeric), Indicators.of(schema)
    degenerate = (deviation == 0).any(axis=1)
    for column, shares in _category_shares(data, block, weights).items():
        if column in schema.ordinal:
            table = _ordinal_table(shares, scale[:, column])
            ordinal.append(range(start, start + table.shape[1]))
            inputs_of[column] = np.full((len(scale), 1), start)
        else:
            place = describe(data.schema, block, column)
            require_memory(32 * shares.size * shares.shape[1], HOST, place, "Merge its categories.")
            order = _by_frequency(shares, glimpse[:, column])
            table = 2.0 * (order[..., None] == np.arange(shares.shape[1]))
            codes = variables.codes[variables.columns == column]
            inputs_of[column] = start + np.argsort(order, axis=1)[:, codes]
        table = np.pad(table - table @ shares[..., None], [(0, 0), (0, 0), (0, 1)])
        lookups.append(Lookup(column, backend.asarray(table)))
        degenerate |= (shares == 0).any(axis=1)
        start += table.shape[1]
    varying = np.pad(
        deviation[:, numeric] > 0, [(0, 0), (0, start - len(numeric))], constant_values=True
    )
    own = learnt.standardiser
    mean, factors = (
        backend.asarray(to_host(v)[:, numeric, None]) for v in (own.origin + own.offset, factors)
    )
    rest = own.slopes, own.covariate_mean, own.removed_share, backend.asarray(deviation[:, numeric])
    return Columns(
        Coding(tuple(numeric), mean, factors, tuple(lookups), None, *rest),
        gaps,
        tuple(ordinal),
        np.concatenate([inputs_of[column] for column in range(schema.shape[0])], axis=1),
        varying,
        deviation == 0,
        degenerate,
        None if gaps or is_continuous else _patterns(data, block, glimpse, weights),
    )


def _common_scale(deviation: Array, numeric: list[int]) -> Array:
    """One factor for all columns, which gives the numeric ones that vary a mean variance of 1."""
    own = deviation[:, numeric]
    lengths = np.hypot.reduce(own, axis=1, keepdims=True, initial=0.0)
    counts = (own > 0).sum(axis=1, keepdims=True)
    return (deviation > 0) * np.sqrt(counts) / np.where(lengths > 0, lengths, np.inf)


def _activity(rows: WeightedRows, block: int, glimpse: Array) -> Array:
    """(B, columns): the share of rows in which a column leaves its usual value, if that is low."""
    usual = np.sort(glimpse[:: -(-len(glimpse) // 256)], axis=0)
    usual = usual[
        (np.maximum((~np.isnan(usual)).sum(axis=0), 1) - 1) // 2, np.arange(usual.shape[1])
    ]
    if not ((glimpse == usual).sum(axis=0) > (~np.isnan(glimpse)).sum(axis=0) / 2).any():
        return np.full((1, len(usual)), _LEAST_ACTIVE)
    function = partial(_count_unusual, rows.backend.asarray(usual))
    sums = sum_over_rows(function, [rows.sources[block], rows.counts_in(block).mT], rows.backend)
    unusual, observed = map(to_host, sums)
    return np.minimum(unusual / np.maximum(observed, 1e-300), _LEAST_ACTIVE)


def _count_unusual(usual: Array, chunk: Array, weights: Array) -> tuple[Array, ...]:
    xp = namespace(chunk)
    chunk = xp.astype(chunk, xp.float64, copy=False)
    masks = (chunk < usual) | (chunk > usual), ~xp.isnan(chunk)
    return tuple(weights.mT @ xp.astype(mask, xp.float64) for mask in masks)


def standardiser_of(coding: Coding, schema: BlockSchema) -> Standardiser:
    """Of one fit, over all of a block's columns, with nominal ones as indicators."""
    if not coding.lookups:
        return coding.standardiser
    own, (columns, codes) = coding.standardiser, Indicators.of(schema)
    origin, offset, scale = np.zeros((3, len(columns)))
    numeric = np.isin(columns, coding.numeric)
    origin[numeric], offset[numeric], scale[numeric] = map(
        to_host, (own.origin, own.offset[0, :], own.scale[0, :])
    )
    for lookup in coding.lookups:
        table, places = to_host(lookup.table)[0], columns == lookup.column
        if lookup.column not in schema.ordinal:
            offset[places] = shares = 1 - table[:, codes[places]].max(axis=0) / 2
            variances = shares * (1 - shares)
            scale[places] = np.where(variances > 1e-14, variances, np.inf) ** -0.5
        elif step := table[0, 1] - table[0, 0]:
            offset[places], scale[places] = -table[0, 0] / step, step
    put, deviation = backend_of(own.scale).asarray, 1 / np.where(scale > 0, scale, np.inf)
    if own.deviation is not None:
        deviation[numeric] = to_host(own.deviation)[0]
        own = replace(own, deviation=put(deviation[None]))
    return replace(own, origin=put(origin), offset=put(offset[None]), scale=put(scale[None]))


def has_discrete_column(data: Dataset, block: int) -> bool:
    """Whether a column that varies takes a few values again and again, or one most of the time."""
    values = np.sort(_glimpse(data.sources[block], None), axis=0)
    n_values, n_rows = (
        1 + (np.diff(values, axis=0) > 0).sum(axis=0),
        (~np.isnan(values)).sum(axis=0),
    )
    half = len(values) // 2
    has_mode = (values[half:] == values[: len(values) - half]).any(axis=0)
    return bool(
        ((n_values > 1) & (has_mode | (n_values <= np.minimum(_FEW_VALUES, n_rows / 3)))).any()
    )


def column_ranges(data: Dataset, block: int, patterns: Array | None = None) -> Array:
    """(columns, 2): of the `patterns`, or of a glimpse of the rows that carry weight."""
    if patterns is None:
        patterns = _glimpse(data.sources[block], data.rows().weights_in(block))
    ranges = np.nan_to_num(np.stack([np.fmin.reduce(patterns), np.fmax.reduce(patterns)], axis=1))
    for column, labels in (data.schema.blocks[block].categories or {}).items():
        ranges[column] = 0, len(labels) - 1
    return ranges


def _glimpse(source: Array, weights: Array | None) -> Array:
    """All rows of a small block, or some spread over a large one, on the host."""
    rows = rows_in_play(weights, source.shape[0])
    size = max(min(_GLIMPSE_ROWS, _GLIMPSE_CELLS // source.shape[1]), 64)
    return take_rows(source, np.asarray(rows[:: -(-len(rows) // size)]), HOST).astype(float)


def _category_shares(data: Dataset, block: int, weights: Array | None) -> dict[int, Array]:
    """By column, each category's share of the observed cells: (B, categories)."""
    categories = data.schema.blocks[block].categories
    if not categories:
        return {}
    sizes = {column: len(categories[column]) for column in sorted(categories)}
    sources = [data.sources[block], None if weights is None else weights.mT]
    counts = map(to_host, sum_over_rows(partial(_count_categories, sizes), sources, data.backend))
    return {
        column: count[:, :-1] / np.maximum(count[:, :-1].sum(axis=1, keepdims=True), 1e-300)
        for column, count in zip(sizes, counts, strict=True)
    }


def _count_categories(
    sizes: dict[int, int], chunk: Array, weights: Array | None
) -> tuple[Array, ...]:
    xp = namespace(chunk)
    members = [None] if weights is None else xp.unstack(weights, axis=1)
    counts = []
    for column, size in sizes.items():
        codes = category_codes(chunk[:, column], size)
        counts.append(xp.stack([scatter_add(codes, member, size + 1) for member in members]))
    return tuple(counts)


def _by_frequency(shares: Array, codes: Array) -> Array:
    """The categories in an order that ignores their labels: by share, then by first appearance."""
    first = np.full(shares.shape[1], len(codes))
    seen, position = np.unique(codes[~np.isnan(codes)], return_index=True)
    first[seen.astype(int)] = position
    return np.lexsort([np.broadcast_to(first, shares.shape), -shares.round(12)], axis=1)


def _ordinal_table(shares: Array, rank_scale: Array) -> Array:
    """(B, 1 + steps, categories): the rank, then ramps that each rise from 0 to 1."""
    n_members, size = shares.shape
    ranks = np.arange(size, dtype=float)
    knots = np.broadcast_to(ranks, shares.shape)
    if size > _MOST_STEPS + 1:
        levels = np.arange(1, _MOST_STEPS) / _MOST_STEPS
        inner = [np.searchsorted(np.cumsum(member), levels - 1e-12) for member in shares]
        knots = np.pad(inner, [(0, 0), (1, 1)], constant_values=(0, size - 1))
    low, high = knots[:, :-1, None], knots[:, 1:, None]
    ramps = np.clip((ranks - low) / np.where(high > low, high - low, np.inf), 0, 1)
    return np.concatenate([rank_scale.reshape(n_members, 1, 1) * ranks, ramps], axis=1)


def _distinct(rows: Array) -> Array:
    ordered = rows[np.lexsort(rows.T[::-1])]
    return ordered[np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]]


def _patterns(data: Dataset, block: int, glimpse: Array, weights: Array | None) -> Array | None:
    """The block's distinct rows, or None if they are many or seldom repeat."""
    most = min(_MOST_PATTERNS, len(glimpse) // 3)
    # Equal rows have equal sums, and these are far quicker to count.
    if len(np.unique(glimpse[:, :: -(-glimpse.shape[1] // 32)].sum(axis=1))) > most:
        return None
    backend, source = data.backend, data.sources[block]
    sources = [source, None if weights is None else weights.mT]
    patterns = _distinct(glimpse)
    while len(patterns) <= most:
        known = backend.asarray(patterns)
        row_bytes = len(patterns) + 8 * glimpse.shape[1]
        (count,) = sum_over_rows(partial(_count_new, known), sources, backend, row_bytes=row_bytes)
        if not to_host(count):
            return patterns
        (new,) = map_over_rows(partial(_is_new, known), sources, backend, row_bytes=row_bytes)
        rare = take_rows(source, np.flatnonzero(to_host(new))[: len(glimpse)], HOST)
        patterns = _distinct(np.concatenate([patterns, rare]))
    return None


def _is_new(patterns: Array, chunk: Array, weights: Array | None) -> tuple[Array]:
    xp = namespace(chunk)
    new = ~xp.any(matches(patterns, chunk), axis=0)
    return (new if weights is None else new & xp.any(weights > 0, axis=1),)


def _count_new(patterns: Array, chunk: Array, weights: Array | None) -> tuple[Array]:
    xp = namespace(chunk)
    return (xp.astype(xp.any(_is_new(patterns, chunk, weights)[0], keepdims=True), xp.float64),)
