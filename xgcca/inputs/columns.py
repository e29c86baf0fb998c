"""Putting a new block's modes and columns in the order that training had."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xgcca.inputs.block import Block
from xgcca.inputs.dataset import BlockSchema
from xgcca.inputs.frames import is_null
from xgcca.inputs.messages import place, some
from xgcca.inputs.reading import is_xarray
from xgcca.inputs.sources import map_rows, select_sparse_columns
from xgcca_backends import Array, is_sparse


def order_modes(item: Any, schema: BlockSchema) -> Any:
    """An xarray block with the training dimensions last, in their order."""
    if schema.dimensions is None or not is_xarray(item):
        return item
    if lacking := [name for name in schema.dimensions if name not in item.dims]:
        raise ValueError(
            f"The dimensions of {place(schema)} are {item.dims}, without "
            f"{some(lacking, len(lacking))}, which training had. Rename them."
        )
    if item.ndim == len(schema.dimensions):
        raise ValueError(f"There is no dimension for the rows in {place(schema)}. Use expand_dims.")
    return item.transpose(..., *schema.dimensions)


def order_columns(
    block: Block, schema: BlockSchema, unused: Callable[[], Array | None], filler: float
) -> Block:
    """The block with its labelled modes in training order.

    It may lack the cells marked by `unused()`; they are set to `filler`.
    """
    shape = tuple(block.values.shape[1:])
    orders: list[Array | None] = [None] * len(shape)
    if block.coordinates and schema.coordinates and len(shape) == len(schema.shape):
        orders = [
            _positions(given, wanted, schema, mode, unused)
            for mode, (given, wanted) in enumerate(
                zip(block.coordinates, schema.coordinates, strict=True)
            )
        ]
    sizes = tuple(
        n if order is None else len(order) for n, order in zip(shape, orders, strict=True)
    )
    if sizes != schema.shape:
        raise ValueError(
            f"Each row of {place(schema)} has the shape {shape}, but had {schema.shape} in "
            "training. Pass the same columns, with the blocks in the same order; a single row "
            "needs its row axis too, as in block[:1]."
        )
    if all(order is None for order in orders):
        return block
    first = orders[0]
    labels = block.labels
    if first is not None and labels:
        labels = {new: labels[old] for new, old in enumerate(first.tolist()) if old in labels}
    if first is not None and is_sparse(block.values) and (filler == 0 or first.min() >= 0):
        return replace(block, values=select_sparse_columns(block.values, first))
    values = map_rows(partial(_rearrange, orders, filler), block.values, schema.shape)
    return replace(block, values=values, labels=labels)


def _positions(
    given: tuple[Any, ...] | None,
    wanted: tuple[Any, ...] | None,
    schema: BlockSchema,
    mode: int,
    unused: Callable[[], Array | None],
) -> Array | None:
    """Where each wanted label is, −1 if nowhere; None if nothing has to move."""
    if given is None or wanted is None or given == wanted:
        return None
    # NaN is not equal to itself.
    given, wanted = (tuple(None if is_null(x) else x for x in side) for side in (given, wanted))
    noun = "columns" if len(schema.shape) == 1 else "coordinates"
    where = place(schema) + (
        f", dimension {schema.dimensions[mode]!r}" if schema.dimensions else ""
    )
    positions, known = {label: position for position, label in enumerate(given)}, set(wanted)
    if len(positions) < len(given) or len(known) < len(wanted):
        raise ValueError(
            f"The {noun} of {where} differ from training's, and some repeat, so they cannot be "
            "matched by name. Pass them in training's order, or make the names unique."
        )
    order = np.array([positions.get(label, -1) for label in wanted])
    lacking = order < 0
    if lacking.any() and (spare := unused()) is not None:
        other_modes = tuple(axis for axis in range(len(schema.shape)) if axis != mode)
        lacking &= ~spare.all(axis=other_modes)
    faults = []
    if names := [wanted[position] for position in np.flatnonzero(lacking)]:
        faults.append(f"{some(names, len(names))} are missing")
    if names := [label for label in given if label not in known]:
        faults.append(f"{some(names, len(names))} are unknown")
    if faults:
        raise ValueError(
            f"The {noun} of {where} differ from training's: {'; '.join(faults)}. "
            f"Pass the {noun} that the model was fitted on."
        )
    return order


def _rearrange(orders: list[Array | None], filler: float, chunk: Array) -> Array:
    for axis, order in enumerate(orders, start=1):
        if order is not None:
            chunk = np.take(chunk, order, axis=axis).astype(np.float64, copy=False)
            np.moveaxis(chunk, axis, 0)[order < 0] = filler
    return chunk
