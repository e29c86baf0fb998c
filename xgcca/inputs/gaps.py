"""The `missing` rules "mean" and "mask", and the search for gaps that "drop" shares."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from xgcca.inputs.dataset import BlockSchema, Dataset, Imputer, Missing, Repair
from xgcca.inputs.imputation import fit_imputer, impute
from xgcca.inputs.messages import describe, refuse_non_finite
from xgcca.inputs.sources import SelectedRows, map_rows, select_rows
from xgcca_backends import HOST, Array, Source, map_over_rows, sum_over_rows, to_host


def count_gaps(source: Source) -> Array:
    """The NaN cells of each row, (n,) on the host."""
    if getattr(source.dtype, "kind", "f") != "f":
        return np.zeros(source.shape[0], np.intp)
    return map_over_rows(_count_chunk, [source], HOST)[0]


def _count_chunk(chunk: Array) -> tuple[Array]:
    gaps = np.isnan(chunk)
    if not gaps.any():
        return (np.zeros(len(chunk), np.intp),)
    return (np.count_nonzero(gaps, axis=tuple(range(1, chunk.ndim))),)


def observed_means(source: Source, weights: Array) -> tuple[Array, Array]:
    """Each flat column's weighted mean over its observed cells, and the weight of those."""
    with np.errstate(invalid="ignore"):
        sums, totals = sum_over_rows(_sum_observed, [source, weights], HOST)
    return sums / np.where(totals > 0, totals, 1.0), totals


def _sum_observed(chunk: Array, weights: Array) -> tuple[Array, Array]:
    cells = chunk.reshape(len(chunk), -1)
    gaps = np.isnan(cells)
    if not gaps.any():
        return weights @ cells, np.full(cells.shape[1], weights.sum())
    return weights @ np.where(gaps, 0.0, cells), weights @ ~gaps


def refuse_empty_columns(totals: Array, where: partial[str]) -> None:
    if not totals.all():
        column = None if not totals.any() and len(totals) > 1 else int(totals.argmin())
        raise ValueError(f"Every value in {where(column)} is missing. Leave it out.")


def learn_repair(data: Dataset, rule: Missing) -> Dataset:
    """Apply "mean" or "mask" to training rows, and record what new rows will need."""
    weights = np.ones(data.n_rows) if data.weights is None else to_host(data.weights)
    counts = [count_gaps(source) for source in data.sources]
    widths = [prod(block.shape) for block in data.schema.blocks]
    absent = [
        (count == width) & (rule == "mask") for count, width in zip(counts, widths, strict=True)
    ]
    imputers = []
    for block, source in enumerate(data.sources):
        if rule == "mean" and not counts[block].any():
            continue
        means, totals = observed_means(source, weights)
        refuse_empty_columns(totals, partial(describe, data.schema, block))
        if not np.isfinite(means).all():
            refuse_non_finite(replace(data, gaps=(True,) * len(widths)), block)
        if rule == "mask":
            counted = weights * ~absent[block]
            imputers.append(fit_imputer(source, data.schema.blocks[block], counted, means))
    _refuse_isolated_blocks(data, ~np.array(absent) & (weights > 0))
    repair = Repair(
        rule,
        filled_cells=tuple(int(c[~a].sum()) for c, a in zip(counts, absent, strict=True)),
        absent_rows=tuple(int(rows.sum()) for rows in absent),
        imputers=tuple(imputers) or None,
    )
    repaired = _repair(replace(data, repair=repair), list(counts))
    if rule == "mask" and any(repair.filled_cells or ()):
        return replace(repaired, unfilled=replace(data, repair=repair, present=repaired.present))
    return repaired


def _refuse_isolated_blocks(data: Dataset, has: Array) -> None:
    shared = (has & (has.sum(axis=0) > 1)).sum(axis=1)
    if len(has) > 1 and shared.min() < 2:
        block = int(shared.argmin())
        index = data.origin.index
        examples = "" if index is None else f", such as {index[has[block]][:3].tolist()}"
        raise ValueError(
            f"Of the {has[block].sum()} rows of {describe(data.schema, block)}{examples}, "
            f"{shared[block]} are shared with another block, so there is no agreement to fit. "
            "Check that the row labels have the same type and spelling."
        )


def repair_new_rows(data: Dataset) -> Dataset:
    """Apply the training rule, `data.repair`, to other rows. "drop" only marks them absent."""
    if data.repair.rule == "raise":
        return data
    return _repair(data, [None if s is None else count_gaps(s) for s in data.sources])


def _repair(data: Dataset, counts: list[Array | None]) -> Dataset:
    gaps = tuple(count is not None and bool(count.any()) for count in counts)
    if not any(gaps):
        return data
    if data.repair.rule == "mean":
        return replace(data, gaps=gaps)
    sources, imputers = list(data.sources), data.repair.imputers
    present: list[Array | None] = [None] * len(gaps)
    for block, (schema, count) in enumerate(zip(data.schema.blocks, counts, strict=True)):
        if count is None or not gaps[block]:
            continue
        if imputers is None:
            has, sources[block] = count == 0, map_rows(_zero_gaps, sources[block], schema.shape)
        else:
            has = count < prod(schema.shape)
            sources[block] = _complete(sources[block], schema, imputers[block], count)
        if not has.all():
            present[block] = data.backend.asarray(has, "float64")
    some_absent = any(rows is not None for rows in present)
    return replace(data, sources=tuple(sources), present=tuple(present) if some_absent else None)


def _complete(source: Source, schema: BlockSchema, imputer: Imputer, count: Array) -> Source:
    whole = count == 0
    if isinstance(source, SelectedRows) and whole.any() and (source.positions[~whole] < 0).all():
        # Any row can stand in for an absent one, and so a sparse block stays sparse.
        return select_rows(source, np.where(whole, np.arange(len(whole)), whole.argmax()))
    return impute(source, schema, imputer)


def _zero_gaps(chunk: Array) -> Array:
    return np.where(np.isnan(chunk), 0, chunk)


def refit_imputation(data: Dataset, row_weights: Array) -> Dataset:
    """The data, imputed again from only the rows that `row_weights` (n,) count.

    `data` comes from an estimator's `_read`. If no cell was imputed, it is returned as it is.
    """
    raw = data.unfilled
    if raw is None:
        return data
    sources = list(raw.sources)
    imputers: list[Imputer] = list(raw.repair.imputers or ())
    for block, (source, schema) in enumerate(zip(raw.sources, raw.schema.blocks, strict=True)):
        has = raw.present and raw.present[block]
        weights = to_host(row_weights) * (1.0 if has is None else to_host(has))
        if weights.any() and (raw.repair.filled_cells or ())[block]:
            imputers[block] = fit_imputer(
                source, schema, weights, observed_means(source, weights)[0]
            )
            sources[block] = impute(source, schema, imputers[block])
        else:
            sources[block] = data.sources[block]
    repair = replace(raw.repair, imputers=tuple(imputers))
    return replace(data, sources=tuple(sources), repair=repair)
