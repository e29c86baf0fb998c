"""The `missing` rules "mean" and "mask", and the search for gaps that "drop" shares."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from xgcca.inputs.categories import has_nominal
from xgcca.inputs.covariates import design
from xgcca.inputs.dataset import Dataset, Imputer, Missing, Repair
from xgcca.inputs.effects import Design
from xgcca.inputs.imputation import fit_imputer, impute
from xgcca.inputs.messages import describe, place, refuse_non_finite
from xgcca.inputs.sources import (
    SelectedRows,
    count_gaps,
    float_type,
    map_rows,
    observed_means,
    select_rows,
)
from xgcca_backends import HOST, Array, Source, take_rows, to_host

# Beyond this, a refit's time goes into its arithmetic, which a batch does not save.
_BATCHED_CELLS = 1 << 18


def refuse_empty_columns(totals: Array, where: partial[str]) -> None:
    if not totals.all():
        column = None if not totals.any() and len(totals) > 1 else int(totals.argmin())
        raise ValueError(f"Every value in {where(column)} is missing. Leave it out.")


def unobserved_cells(source: Source, counted: Array | None) -> tuple[int, ...]:
    """The cells of a tensor that none of the `counted` rows has, such as a band of scatter."""
    if len(source.shape) == 2:
        return ()
    weights = np.ones(source.shape[0]) if counted is None else counted.astype(np.float64)
    totals = observed_means(source, weights)[1]
    return tuple(np.flatnonzero(totals == 0).tolist()) if totals.any() else ()


def blanked(source: Source, cells: tuple[int, ...]) -> Source:
    """With those cells constant, so that they are no gaps. A row with no other stays all NaN."""
    return map_rows(partial(_blank, list(cells)), source, source.shape[1:]) if cells else source


def _blank(cells: list[int], chunk: Array) -> Array:
    result = np.array(chunk, float_type(chunk), order="C").reshape(len(chunk), -1)
    result[:, cells] = np.nan
    result[:, cells] = np.where(np.isnan(result).all(axis=1, keepdims=True), np.nan, 0.0)
    return result.reshape(chunk.shape)


def learn_repair(data: Dataset, rule: Missing) -> Dataset:
    """Apply the rule to training rows, and record what new rows will need."""
    if rule == "raise":
        return data
    weights = data.host_weights
    covariates = _covariate_imputer(data, rule, weights)
    if rule == "drop":
        return replace(data, repair=Repair(rule, covariates=covariates))
    counts = [count_gaps(source) for source in data.sources]
    widths = [prod(block.shape) for block in data.schema.blocks]
    absent = [
        (count == width) & (rule == "mask") for count, width in zip(counts, widths, strict=True)
    ]
    imputers, data = [], replace(data, repair=Repair(rule, covariates=covariates))
    for block, source in enumerate(data.sources):
        if rule == "mean" and not counts[block].any():
            continue
        means, totals = observed_means(source, weights)
        refuse_empty_columns(totals, partial(describe, data.schema, block))
        if not np.isfinite(means).all():
            refuse_non_finite(replace(data, gaps=(True,) * len(widths)), block)
        if rule == "mask":
            counted = weights * ~absent[block]
            schema, has_gaps = data.schema.blocks[block], counts[block][~absent[block]].any()
            own = _design(data, block, weights)
            imputers.append(fit_imputer(source, schema, counted, means, own, has_gaps))
    _refuse_isolated_blocks(data, ~np.array(absent) & (weights > 0))
    repair = Repair(
        rule,
        filled_cells=tuple(int(c[~a].sum()) for c, a in zip(counts, absent, strict=True)),
        absent_rows=tuple(int(rows.sum()) for rows in absent),
        imputers=tuple(imputers) or None,
        covariates=covariates,
    )
    repaired = fill_covariates(_repair(replace(data, repair=repair), list(counts)))
    is_imputed = rule == "mask" and any(repair.filled_cells or ())
    if is_imputed or repaired.covariates is not data.covariates:
        return replace(repaired, unfilled=replace(data, repair=repair, present=repaired.present))
    return repaired


def _design(data: Dataset, block: int, weights: Array) -> Design | None:
    """What is to be removed from a block. Rows of weight 0 are a new sample within each label."""
    is_adjusted = data.schema.blocks[block].adjusted
    if not is_adjusted and data.within is None:
        return None
    covariates = np.zeros((data.n_rows, 0))
    if is_adjusted:
        covariates = to_host(fill_covariates(data).covariates)
    labels = np.zeros(data.n_rows, np.int64)
    if data.within is not None:
        labels = np.unique(2 * data.within + (weights == 0), return_inverse=True)[1]
    return Design(covariates, labels, np.where(weights > 0, weights, 1.0), data.within is not None)


def _covariate_imputer(data: Dataset, rule: Missing, weights: Array) -> Imputer | None:
    if data.schema.covariates is None:
        return None
    values, schema = to_host(data.covariates), design(data.schema.covariates)
    means, totals = observed_means(values, weights)
    if data.repair.covariates is None:
        refuse_empty_columns(totals, partial(place, schema))
    if rule == "mask":
        return fit_imputer(values, schema, weights, means)
    return Imputer(means, np.ones_like(means), np.zeros((len(means), 0)))


def fill_covariates(data: Dataset) -> Dataset:
    """Under "drop", a row with a gap there is also absent from the blocks that are adjusted."""
    if data.schema.covariates is None or data.repair.covariates is None:
        return data
    values = to_host(data.covariates)
    if (complete := ~np.isnan(values).any(axis=1)).all():
        return data
    filled = impute(values, design(data.schema.covariates), data.repair.covariates)
    data = replace(data, covariates=data.backend.asarray(filled))
    if data.repair.rule != "drop":
        return data
    known = data.backend.asarray(complete, "float64")
    present = zip(data.present or [None] * len(data.sources), data.schema.blocks, strict=True)
    return replace(
        data,
        present=tuple(
            (known if has is None else known * has) if block.adjusted else has
            for has, block in present
        ),
    )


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


def refuse_unstreamable(data: Dataset) -> None:
    """Refuse an unrepaired batch of `partial_fit` whose treatment later batches would change."""
    if data.within is not None:
        raise ValueError(
            "partial_fit cannot centre within labels, whose means later batches may change. Use "
            "fit, which reads files and Dask arrays in chunks, or give the labels as a covariate."
        )
    if (rule := data.repair.rule) not in ("mean", "mask"):
        return
    named = list(zip(data.schema.blocks, data.sources, strict=True))
    if data.schema.covariates is not None:
        named.append((data.schema.covariates, data.covariates))
    for schema, source in named:
        gaps = count_gaps(source)
        may_be_absent = rule == "mask" and schema is not data.schema.covariates
        if ((gaps > 0) & ((gaps < prod(schema.shape)) | (not may_be_absent))).any():
            raise ValueError(
                f"partial_fit cannot fill the gaps in {place(schema)} with values that later "
                'batches would change. Use missing="drop", or fit, which reads files and Dask '
                "arrays in chunks."
            )


def repair_new_rows(data: Dataset) -> Dataset:
    """Apply the training rule, `data.repair`, to other rows. "drop" only marks them absent."""
    if data.repair.rule == "raise":
        return data
    counts = [None if source is None else count_gaps(source) for source in data.sources]
    return fill_covariates(_repair(data, counts))


def with_partial_rows(data: Dataset) -> Dataset:
    """New rows of which "drop" is to keep those that have any cell, whose gaps the model fills."""
    if data.repair.rule != "drop":
        return data
    return replace(data, repair=replace(data.repair, rule="mask"))


def with_gaps_marked(data: Dataset) -> Dataset:
    """New rows whose absent rows and gaps are marked and not filled, whatever the rule."""
    return repair_new_rows(replace(data, repair=replace(data.repair, rule="mask", imputers=None)))


def _repair(data: Dataset, counts: list[Array | None]) -> Dataset:
    gaps = tuple(count is not None and bool(count.any()) for count in counts)
    if not any(gaps):
        return data
    if data.repair.rule == "mean":
        return replace(data, gaps=gaps)
    sources, imputers = list(data.sources), data.repair.imputers
    present: list[Array | None] = [None] * len(gaps)
    is_marked = [False] * len(gaps)
    for block, (schema, count) in enumerate(zip(data.schema.blocks, counts, strict=True)):
        if count is None or not gaps[block]:
            continue
        has = count == 0 if data.repair.rule == "drop" else count < prod(schema.shape)
        if imputers is None and count[has].any():
            is_marked[block] = True
        else:
            imputer = None if imputers is None else imputers[block]
            sources[block] = _complete(data, block, imputer, count)
        if not has.all():
            present[block] = data.backend.asarray(has, "float64")
    some_absent = any(rows is not None for rows in present)
    return replace(
        data,
        sources=tuple(sources),
        present=tuple(present) if some_absent else None,
        gaps=tuple(is_marked) if any(is_marked) else None,
    )


def _complete(data: Dataset, block: int, imputer: Imputer | None, count: Array) -> Source:
    source, schema, whole = data.sources[block], data.schema.blocks[block], count == 0
    assert source is not None
    if isinstance(source, SelectedRows) and whole.any() and (source.positions[~whole] < 0).all():
        # Any row can stand in for an absent one, and so a sparse block stays sparse.
        return select_rows(source, np.where(whole, np.arange(len(whole)), whole.argmax()))
    if imputer is None:
        return map_rows(_zero_gaps, source, schema.shape)
    return impute(source, schema, imputer, _design(data, block, data.host_weights))


def _zero_gaps(chunk: Array) -> Array:
    return np.where(np.isnan(chunk), 0, chunk)


def imputes_in_batches(data: Dataset) -> bool:
    """Whether a linear model's refits may each impute for themselves, and still form a batch."""
    if data.unfilled is None or data.within is not None:
        return False
    n_cells = data.n_rows * sum(prod(block.shape) for block in data.schema.blocks)
    imputed = zip(data.schema.blocks, data.repair.filled_cells or (), strict=True)
    has_indicators = any(count and has_nominal(block) for block, count in imputed)
    return (
        n_cells <= _BATCHED_CELLS
        and data.covariates is data.unfilled.covariates
        and not has_indicators
    )


def refit_imputations(data: Dataset, row_weights: Array) -> Dataset:
    """`refit_imputation` for `row_weights` (B, n). B must be 1 unless `imputes_in_batches`."""
    if data.unfilled is None or row_weights.shape[0] == 1:
        return refit_imputation(data, row_weights[0, :])
    members = [refit_imputation(data, own).sources for own in to_host(row_weights)]
    every = slice(0, data.n_rows)

    def stacked(block: int) -> Array:
        cells = np.stack([take_rows(sources[block], every, HOST) for sources in members])
        return data.backend.asarray(cells.reshape(*cells.shape[:2], -1), "float64")

    counts = enumerate(data.repair.filled_cells or ())
    return replace(data, member_cells={block: stacked(block) for block, count in counts if count})


def refit_imputation(data: Dataset, row_weights: Array) -> Dataset:
    """The data, imputed again from only the rows that `row_weights` (n,) count.

    `data` comes from an estimator's `_read`. If no cell was imputed, it is returned as it is.
    """
    raw = data.unfilled
    if raw is None:
        return data
    covariates = _covariate_imputer(raw, raw.repair.rule, to_host(row_weights))
    raw, sources = (
        replace(raw, repair=replace(raw.repair, covariates=covariates)),
        list(raw.sources),
    )
    imputers: list[Imputer] = list(raw.repair.imputers or ())
    for block, (source, schema) in enumerate(zip(raw.sources, raw.schema.blocks, strict=True)):
        has = raw.present and raw.present[block]
        weights = to_host(row_weights) * (1.0 if has is None else to_host(has))
        if imputers and weights.any() and (raw.repair.filled_cells or ())[block]:
            means, own = (
                observed_means(source, weights)[0],
                _design(raw, block, to_host(row_weights)),
            )
            imputers[block] = fit_imputer(source, schema, weights, means, own)
            sources[block] = impute(source, schema, imputers[block], own)
        else:
            sources[block] = data.sources[block]
    repair = replace(raw.repair, imputers=tuple(imputers) or None)
    refilled = replace(data, sources=tuple(sources), covariates=raw.covariates, repair=repair)
    return fill_covariates(refilled)
