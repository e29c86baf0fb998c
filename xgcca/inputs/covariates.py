"""Covariates, from what was given to the columns that the blocks are adjusted for."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from xgcca.inputs.block import Block
from xgcca.inputs.categories import (
    Indicators,
    encode,
    indicator_schema,
    learn_categories,
    refuse_serial_numbers,
)
from xgcca.inputs.dataset import BlockSchema, Dataset, Schema
from xgcca.inputs.messages import column_label, describe, place, some, warn
from xgcca.inputs.reading import read_block
from xgcca.inputs.settings import per_block
from xgcca.inputs.sources import map_rows
from xgcca_backends import HOST, Array, take_rows, to_host

COVARIATES = "covariates"


def read_covariates(item: Any) -> Block:
    """In memory, on the host."""
    block = read_block(item, COVARIATES)
    n_rows, *others = block.values.shape
    if len(others) > 1:
        raise ValueError(f"covariates needs rows and columns, not the shape {(n_rows, *others)}.")
    return replace(block, values=take_rows(block.values, slice(0, n_rows), HOST))


def with_covariates(
    schema: Schema, covariates: Block | None, adjust: Any, counted: Array | None
) -> Schema:
    """The schema with the covariates of the `counted` rows, and the blocks that they adjust."""
    flags = per_block(adjust, schema, "adjust", True)
    for block, flag in zip(schema.blocks, flags, strict=True):
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(
                f"adjust must be True or False for {place(block)}, not {flag!r}. To leave a block "
                "as it is, pass adjust={name: False}."
            )
    if covariates is None or not any(flags):
        return schema
    own = replace(covariates.schema(COVARIATES), baseline=True)
    refuse_serial_numbers(covariates, own)
    return replace(
        schema,
        blocks=tuple(
            replace(block, adjusted=bool(flag))
            for block, flag in zip(schema.blocks, flags, strict=True)
        ),
        covariates=learn_categories(covariates, own, None, counted),
    )


def design_matrix(
    covariates: Block, schema: BlockSchema, counted: Array | None, *, gaps: bool, index: Any
) -> Array:
    """(n, c) on the host, with indicators. NaN stays where `gaps` are allowed."""
    cells = covariates.values
    codes = encode(covariates, schema, strict=False)
    unseen = np.isnan(codes) & ~np.isnan(cells)
    if (refused := unseen.any(axis=1) & (True if counted is None else counted)).any():
        column, names = unseen_categories(replace(covariates, values=cells[refused]), schema)
        raise ValueError(
            f"The covariate {column_label(schema, column)!r} has categories that training never "
            f"saw, so their effect is unknown: {some(names, len(names))}. If they are new sites or "
            "batches, pass that column as within= and not as a covariate."
        )
    if (faulty := np.isinf(cells) if gaps else ~np.isfinite(cells)).any():
        row, column = np.argwhere(faulty)[0].tolist()
        label = row if index is None else index[row : row + 1].tolist()[0]
        where = f"the covariates, column {column_label(schema, column)!r}, row {label!r}"
        raise ValueError(
            f"There is an infinite value in {where}. Correct it."
            if np.isinf(cells[row, column])
            else f'There is a missing value (NaN) in {where}. Set missing="drop" to remove such '
            'rows, or "mean" or "mask" to fill it in.'
        )
    codes = np.where(unseen, 0.0, codes).astype(np.float64, copy=False)
    if not schema.categories:
        return codes
    # The order of a covariate's categories does not make their effects equally spaced.
    nominal = replace(schema, ordinal=())
    return map_rows(partial(Indicators.expand, Indicators.of(nominal)), codes, design(schema).shape)


def unseen_categories(block: Block, schema: BlockSchema) -> tuple[int, list[Any]]:
    """The first column of these few rows that has labels which the schema lacks, and those."""
    cells = take_rows(block.values, slice(0, block.values.shape[0]), HOST)
    unseen = np.isnan(encode(replace(block, values=cells), schema, strict=False)) & ~np.isnan(cells)
    column = int(unseen.any(axis=0).argmax())
    labels, found = block.labels.get(column), np.unique(cells[unseen[:, column], column]).tolist()
    return column, found if labels is None else [labels.values[int(code)] for code in found]


def design(schema: BlockSchema) -> BlockSchema:
    """The columns of `design_matrix`."""
    return indicator_schema(replace(schema, ordinal=()))


def adjusted_for(schema: Schema) -> str:
    """What is removed, in words. Empty if nothing is."""
    parts = ["the labels of within="] if schema.within else []
    if (own := schema.covariates) is not None:
        names = (column_label(own, column) for column in range(own.shape[0]))
        parts.insert(0, f"the covariates {some(names, own.shape[0], limit=12)}")
    return " and ".join(parts)


def refuse_exhausted_rows(data: Dataset) -> None:
    """Two residuals in one dimension always have a correlation of ±1."""
    counted = data.host_weights > 0
    within = np.zeros(data.n_rows, np.int64) if data.within is None else data.within
    for j, block in enumerate(data.schema.blocks):
        if not (block.adjusted or data.schema.within):
            continue
        present = data.present and data.present[j]
        rows = np.flatnonzero(counted if present is None else counted & (to_host(present) > 0))
        spent = np.count_nonzero(np.bincount(within[rows]))
        covariates = data.rows().covariates_of(j)
        if covariates is not None and len(rows) - spent - covariates.shape[1] < 2:
            _, first, codes = np.unique(within[rows], return_index=True, return_inverse=True)
            values = to_host(covariates)[rows]
            values = values - values[first[codes]]
            spent += np.linalg.matrix_rank(values / (np.abs(values).max(axis=0) + 1e-300))
        if len(rows) - spent < 2:
            raise ValueError(
                f"Adjusting for {adjusted_for(data.schema)} takes {spent} degrees of freedom, and "
                f"{describe(data.schema, j)} has {len(rows)} rows, so nothing is left to fit. "
                "Use fewer covariates, or labels that several rows share."
            )


def report_lacking_categories(data: Dataset) -> None:
    """A category that a block never has, such as a site, has no known effect on that block."""
    if data.present is None or (schema := data.schema.covariates) is None or not schema.categories:
        return
    values, indicators = to_host(data.covariates), Indicators.of(replace(schema, ordinal=()))
    for j, (block, present) in enumerate(zip(data.schema.blocks, data.present, strict=True)):
        if not block.adjusted or present is None:
            continue
        totals = (weights := data.host_weights * to_host(present)) @ values
        for column, labels in schema.categories.items():
            own = totals[indicators.columns == column]
            seen = np.r_[weights.sum() - own.sum(), own][-len(labels) :] > 1e-9 * weights.sum()
            if lacking := list(compress(labels, ~seen)):
                warn(
                    f"No row of {describe(data.schema, j)} has {some(lacking, len(lacking))} in "
                    f"the covariate {column_label(schema, column)!r}. The fit is unharmed, but "
                    "that block's imputed values and later scores for such rows are off by an "
                    "unknown amount. Pass that column as within= to avoid it."
                )
