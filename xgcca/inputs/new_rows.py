"""New rows, in the blocks, columns and codes that a model was fitted on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xgcca.inputs.alignment import SPLIT_BY_BLOCK
from xgcca.inputs.assembly import (
    JOINS,
    Given,
    MatchedRows,
    Options,
    dataset_of,
    match_rows,
    select_block,
)
from xgcca.inputs.block import Block
from xgcca.inputs.columns import order_columns, order_modes
from xgcca.inputs.covariates import (
    adjusted_for,
    unseen_categories,
)
from xgcca.inputs.dataset import Dataset, Origin, Repair, Schema
from xgcca.inputs.gaps import blanked
from xgcca.inputs.messages import place, some, warn
from xgcca.inputs.reading import read_block, unpack
from xgcca.inputs.settings import block_names, refuse_unknown_blocks
from xgcca.inputs.sources import count_gaps
from xgcca.inputs.vectors import read_outcome
from xgcca_backends import Array


def read_new(
    given: Given,
    options: Options,
    schema: Schema,
    origin: Origin,
    repair: Repair,
    unused: Callable[[int], Array | None],
    new_categories: bool = True,
) -> Dataset:
    """New rows in the training order of blocks, modes, columns and codes. Gaps are left as NaN.

    `unused(block)` marks the cells that may be left out. Under a `missing` rule, a category that
    training never saw is a gap, unless `new_categories` is false.
    """
    items, keyed = unpack(given.blocks)
    items = _by_training_name(items, keyed, schema, origin)
    outcome = given.y is not None and origin.outcome
    positions = {name: position for position, name in enumerate(block_names(schema))}
    filler = np.nan if repair.rule == "mask" else 0.0

    def conform(block: Block, name: Any) -> Block:
        position = positions[name]
        wanted = schema.blocks[position]
        block = order_columns(block, wanted, partial(unused, position), filler)
        return replace(block, values=blanked(block.values, wanted.unobserved))

    blocks = {}
    for name, item in items.items():
        wanted = schema.blocks[positions[name]]
        if item is not None and not (outcome and positions[name] == schema.response):
            blocks[name] = conform(read_block(order_modes(item, wanted), place(wanted)), name)
    if outcome:
        block, wanted = read_outcome(given.y), schema.blocks[-1]
        block = replace(block, coordinates=None) if wanted.shape == (1,) else block
        blocks[wanted.name] = conform(block, wanted.name)
    given = _with_training_sides(given, schema)
    # A `Blocks` has promised scikit-learn one result for each of its rows.
    join = "union" if repair.rule == "drop" and given.order is not None else JOINS[repair.rule]
    table = match_rows(blocks, given if outcome else replace(given, y=None), join)
    table = replace(table, dropped=None)
    options = replace(options, missing="raise") if repair.rule == "raise" else options
    data = dataset_of(table, schema, options, keyed, outcome, repair.rule == "raise")
    if not new_categories:
        _refuse_late_categories(table, data)
    if data.within is not None:
        _report_lone_rows(data.within)
    return data if repair.rule == "raise" else replace(data, repair=repair)


def _with_training_sides(given: Given, schema: Schema) -> Given:
    """With the covariates in training's order, and without what training did not use."""
    wanted = {"covariates": schema.covariates is not None, "within": schema.within}
    if any(is_wanted and getattr(given, name) is None for name, is_wanted in wanted.items()):
        arguments = "".join(f", {name}=..." for name, is_wanted in wanted.items() if is_wanted)
        raise ValueError(
            f"The model was adjusted for {adjusted_for(schema)}, so new rows need them too. Pass "
            f"xgcca.Blocks(blocks{arguments})."
        )
    covariates = None
    if given.covariates is not None and schema.covariates is not None:
        covariates = order_columns(given.covariates, schema.covariates, lambda: None, np.nan)
    return replace(given, covariates=covariates, within=given.within if schema.within else None)


def _refuse_late_categories(table: MatchedRows, data: Dataset) -> None:
    for schema, source in zip(data.schema.blocks, data.sources, strict=True):
        if schema.categories and source is not None:
            block = table.blocks[schema.name]
            rows = count_gaps(source) > count_gaps(block.values)
            if len(late := np.flatnonzero(rows if table.counted is None else rows & table.counted)):
                column, labels = unseen_categories(select_block(block, late), schema)
                raise ValueError(
                    f"There are categories in {place(schema, column)} that the model has not "
                    f"seen: {some(labels, len(labels))}. Fit it on rows of every category; with "
                    "partial_fit, the first batch must have them all."
                )


def _report_lone_rows(within: Array) -> None:
    lone = int((np.bincount(within) == 1).sum())
    fault = "Rows are centred by the others that share their label of within=, and"
    if lone == len(within):
        raise ValueError(
            f"{fault} each of these {lone} rows is alone in its label. Pass all the rows of a "
            "study or subject together; in cross-validation, split by those labels."
        )
    if lone:
        warn(f"{fault} {lone} of these {len(within)} rows are alone in theirs. They score 0.")


def _by_training_name(
    items: dict[Any, Any], keyed: bool, schema: Schema, origin: Origin
) -> dict[Any, Any]:
    names = block_names(schema)
    if keyed:
        refuse_unknown_blocks(items, names, "The input")
        return items
    if schema.response is not None and len(items) == len(names) - 1:
        del names[schema.response]
    if len(items) != len(names):
        raise ValueError(
            f"The model was fitted on {len(names) - origin.outcome} blocks, and this list has "
            f"{len(items)}. Put None for a block that you lack, or pass a dict. {SPLIT_BY_BLOCK}"
        )
    return dict(zip(names, items.values(), strict=True))
