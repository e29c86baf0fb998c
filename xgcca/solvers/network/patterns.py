"""Blocks of few distinct rows, their patterns, collapsed to a table of counts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from xgcca.solvers.network.modules import unstack_modules
from xgcca.solvers.network.samples import (
    Held,
    Layout,
    ModuleRows,
    PatternTable,
    Sums,
    joint_weights,
    rows_last,
)
from xgcca_backends import Array, inner_products, namespace, sum_over_rows


def tabulate(layout: Layout, rows: ModuleRows, patterns: Sequence[Array]) -> Held:
    """Collapse the rows to counts of `patterns`, (c, columns) per block, which cover them all."""
    backend, xp = layout.backend, layout.backend.xp
    sizes = [max(p.shape[0] for p in patterns[group.span]) for group in layout.groups]
    by_module = [
        size for g, size in zip(layout.groups, sizes, strict=True) for _ in range(g.n_modules)
    ]
    n_members = max(layout.shares.shape[0], 1 if rows.weights is None else rows.weights.shape[0])
    cross_table, counts = sum_over_rows(
        partial(_count_patterns, patterns, by_module, layout),
        rows.as_sources(),
        backend,
        row_bytes=(4 if rows.weights is None else 8 * n_members) * sum(by_module),
        min_rows=256,
    )
    shapes = [(group.n_modules, size) for group, size in zip(layout.groups, sizes, strict=True)]
    padded = [
        xp.concat([p, xp.broadcast_to(p[:1, :], (size - p.shape[0], p.shape[1]))])
        for p, size in zip(patterns, by_module, strict=True)
    ]
    layout = replace(layout, dtype="float64")
    by_group = tuple(part.mT for part in unstack_modules(counts, shapes))
    table = PatternTable(
        layout, layout.inputs([*padded, *[None] * len(padded)]), None, None, by_group, cross_table
    )
    return Held(table, rows.total(backend))


def matches(patterns: Array, chunk: Array) -> Array:
    """Which of the patterns (c, columns) each row (n, columns) is: booleans (c, n)."""
    xp = namespace(chunk)
    chunk = xp.astype(chunk, patterns.dtype, copy=False)
    found = patterns[:, :1] == chunk[:, 0]
    for column in range(1, patterns.shape[1]):
        found &= patterns[:, column : column + 1] == chunk[:, column]
    return found


def _count_patterns(
    patterns: Sequence[Array],
    sizes: Sequence[int],
    layout: Layout,
    weights: Array | None,
    present: Array | None,
    *chunks: Array,
) -> Sums:
    backend, xp = layout.backend, layout.backend.xp
    weights, present = rows_last(weights), rows_last(present)
    n_rows = chunks[0].shape[0]
    parts = []
    for known, size, chunk in zip(patterns, sizes, chunks, strict=False):
        parts += [matches(known, chunk), backend.zeros((size - known.shape[0], n_rows), xp.bool)]
    # float32 counts exactly up to 2²⁴.
    plain = weights is None and present is None and n_rows <= 1 << 24
    indicators = xp.astype(xp.concat(parts), xp.float32 if plain else xp.float64)[None, ...]
    if present is None:
        rooted = indicators if weights is None else indicators * xp.sqrt(weights)[:, None, :]
        table = inner_products(rooted, rooted)
        return table, xp.linalg.diagonal(table)[..., None]
    owners = backend.asarray([k for k, size in enumerate(sizes) for _ in range(size)], "int64")
    indicators = indicators * xp.take(present, owners, axis=1)
    rooted = indicators * xp.sqrt(joint_weights(weights, present, layout))
    counts = indicators if weights is None else indicators * weights[:, None, :]
    return inner_products(rooted, rooted), xp.sum(counts, axis=2, keepdims=True)
