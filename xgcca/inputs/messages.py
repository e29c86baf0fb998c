"""Errors and warnings that name the block, the column and the row."""

import os
import sys
import warnings
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from xgcca.inputs.dataset import BlockSchema, Dataset, Schema
from xgcca_backends import HOST, Array, map_cells, map_over_rows, namespace, take_rows, to_host

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

OTHER_RULES = (
    'Set missing="mask" to impute cells and leave absent rows out of their block, '
    '"mean" to fill in column means, or "drop" to remove incomplete rows.'
)


def some(items: Iterable[Any], count: int, limit: int = 5) -> str:
    """The first few of `count` items, each as its repr."""
    shown = ", ".join(repr(item) for item in islice(items, limit))
    return shown if count <= limit else f"{shown} and {count - limit} more"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def column_label(block: BlockSchema, column: int) -> Any:
    """The label, or else the position, of a flat column; a tuple of them in a tensor."""
    positions = map(int, np.unravel_index(column, block.shape))
    coordinates = block.coordinates or (None,) * len(block.shape)
    labels = tuple(
        position if along is None else along[position]
        for position, along in zip(positions, coordinates, strict=True)
    )
    return labels[0] if len(labels) == 1 else labels


def place(block: BlockSchema, column: int | None = None) -> str:
    """A block, or one of its flat columns, in words."""
    if column is None:
        return f"block {block.name!r}"
    noun = "column" if len(block.shape) == 1 else "cell"
    return f"block {block.name!r}, {noun} {column_label(block, column)!r}"


def describe(schema: Schema, block: int, column: int | None = None) -> str:
    """Words such as "block 'genes', column 'x3'". After the last block comes the superblock."""
    if block == len(schema.blocks):
        return "the superblock" + ("" if column is None else f", column {column}")
    return place(schema.blocks[block], column)


def refuse_non_finite(data: Dataset, block: int) -> None:
    """Raise for a block's first infinite cell, or NaN that no rule covers. Else return."""
    source = data.sources[block]
    if source is None:
        return
    nan_allowed = data.gaps is not None and data.gaps[block]
    (faulty,) = map_over_rows(partial(_faulty_rows, nan_allowed), [source], HOST, keep_sparse=True)
    if not faulty.any():
        return
    row = int(faulty.argmax())
    cells = take_rows(source, slice(row, row + 1), HOST).ravel()
    column = int(_faulty_cells(nan_allowed, cells).argmax())
    where = f"{describe(data.schema, block, column)}, row {row_label(data, row)!r}"
    if np.isnan(cells[column]):
        raise ValueError(f"There is a missing value (NaN) in {where}. {OTHER_RULES}")
    raise ValueError(
        f"There is an infinite value in {where}. Correct it, or replace it with NaN and choose "
        "a missing= rule."
    )


def row_label(data: Dataset, row: int) -> Any:
    index, dropped = data.origin.index, data.origin.dropped
    if index is not None:
        return index[row : row + 1].tolist()[0]
    if dropped is None:
        return row
    return int(np.delete(np.arange(data.n_rows + len(dropped)), dropped)[row])


def _faulty_cells(nan_allowed: bool, cells: Array) -> Array:
    xp = namespace(cells)
    return xp.isinf(cells) if nan_allowed else ~xp.isfinite(cells)


def _faulty_rows(nan_allowed: bool, chunk: Array) -> tuple[Array]:
    faulty = map_cells(partial(_faulty_cells, nan_allowed), chunk)
    return (np.asarray(faulty.reshape(faulty.shape[0], -1).sum(axis=1)).ravel() > 0,)


def report_constant_columns(schema: Schema, block: int, mask: Array) -> None:
    """Warn once of the columns in `mask`, and refuse a block that has no other."""
    mask = to_host(mask).ravel()
    if not mask.any():
        return
    is_adjusted = schema.within or schema.blocks[block].adjusted
    after = " once adjusted for the covariates or `within`" if is_adjusted else ""
    if mask.all():
        raise ValueError(
            f"Every column of {describe(schema, block)} is constant{after}, so it cannot agree "
            "with any other block. Leave the block out"
            + (", or spare it with adjust=." if schema.blocks[block].adjusted else ".")
        )
    columns = np.flatnonzero(mask).tolist()
    labels = (column_label(schema.blocks[block], column) for column in columns)
    warn(
        f"Constant columns in {describe(schema, block)}{after} get weight 0: "
        f"{some(labels, len(columns), limit=10)}."
    )
