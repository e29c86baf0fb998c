"""What the training rows show of each block: how to code it, and its patterns if they are few."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xgcca.inputs import Dataset, describe, refuse_non_finite
from xgcca.inputs.categories import Indicators
from xgcca.solvers.core.moments import column_moments
from xgcca.solvers.network.coding import Coding, Lookup, category_codes
from xgcca.solvers.network.samples import matches
from xgcca_backends import (
    HOST,
    Array,
    map_over_rows,
    namespace,
    require_memory,
    scatter_add,
    sum_over_rows,
    take_rows,
    to_host,
)

_GLIMPSE_ROWS, _GLIMPSE_CELLS = 4096, 1 << 20
_MOST_PATTERNS = 40
# An ordinal column with more categories rises along this many ramps, between its quantiles.
_MOST_STEPS = 24


@dataclass(frozen=True)
class Columns:
    """One block. Host arrays, apart from the coding; B counts the weightings of the rows."""

    coding: Coding
    ordinal: tuple[range, ...]
    """The inputs of each ordinal column: its standardised rank, then its steps."""
    variables: Array
    """(B, variables): the input that is each variable, as `with_indicators` lists them."""
    constant: Array
    """(B, columns) booleans."""
    degenerate: Array
    """(B,) booleans: a column is constant or a category empty."""
    ranges: Array
    """(columns, 2)."""
    patterns: Array | None
    """(c, columns): the distinct rows, if they are few."""

    def with_ranks(self) -> "Columns":
        """Ordinal columns as plain ranks, as linear GCCA reads them."""
        steps = [position for inputs in self.ordinal for position in inputs[1:]]
        lookups, start = [], len(self.coding.numeric)
        for lookup in self.coding.lookups:
            is_ordinal = any(inputs.start == start for inputs in self.ordinal)
            start += lookup.table.shape[1]
            lookups.append(replace(lookup, table=lookup.table[:, :1, :]) if is_ordinal else lookup)
        coding = replace(self.coding, lookups=tuple(lookups))
        variables = self.variables - np.searchsorted(steps, self.variables)
        return replace(self, coding=coding, ordinal=(), variables=variables)


def study_columns(data: Dataset, block: int, weights: Array | None) -> Columns:
    """Study a block under each row of `weights` (B, n), which are 0 where it is absent."""
    backend, source, schema = data.backend, data.sources[block], data.schema.blocks[block]
    gaps = bool(data.gaps and data.gaps[block])
    categories = schema.categories or {}
    numeric = [column for column in range(schema.shape[0]) if column not in categories]
    with np.errstate(all="ignore"):
        moments = column_moments(source, weights, backend, gaps)
    mean, deviation = to_host(moments.mean), to_host(moments.deviation)
    if not (np.isfinite(mean).all() and np.isfinite(deviation).all()):
        refuse_non_finite(data, block)
        raise ValueError(f"The squares of {describe(data.schema, block)} overflow. Rescale it.")
    scale = 1 / np.where(deviation > 0, deviation, np.inf)
    glimpse = _glimpse(source, weights)
    inputs_of = {column: np.full((len(mean), 1), place) for place, column in enumerate(numeric)}
    lookups, ordinal, start, variables = [], [], len(numeric), Indicators.of(schema)
    degenerate = (deviation == 0).any(axis=1)
    for column, shares in _category_shares(data, block, weights).items():
        if column in schema.ordinal:
            table = _ordinal_table(shares, scale[:, column])
            ordinal.append(range(start, start + table.shape[1]))
            inputs_of[column] = np.full((len(mean), 1), start)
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
    patterns = None if gaps else _patterns(data, block, glimpse, weights)
    seen = glimpse if patterns is None else patterns
    ranges = np.stack([np.fmin.reduce(seen), np.fmax.reduce(seen)], axis=1)
    for column, labels in categories.items():
        ranges[column] = 0, len(labels) - 1
    standard = (backend.asarray(values[:, numeric, None]) for values in (mean, scale))
    return Columns(
        Coding(tuple(numeric), next(standard), next(standard), tuple(lookups)),
        tuple(ordinal),
        np.concatenate([inputs_of[column] for column in range(schema.shape[0])], axis=1),
        deviation == 0,
        degenerate,
        np.where(np.isnan(ranges), mean[0, :, None], ranges),
        patterns,
    )


def rows_in_play(weights: Array | None, n_rows: int) -> Any:
    """The rows that carry weight in some member, as a range or host indices."""
    if weights is None:
        return range(n_rows)
    return np.flatnonzero(to_host(namespace(weights).any(weights > 0, axis=0)))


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
        codes = category_codes(xp.astype(chunk[:, column], xp.float64), size)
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
    if len(np.unique(glimpse[:, 0])) > most:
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
