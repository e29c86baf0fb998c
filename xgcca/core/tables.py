"""Tidy tables: one row for each number, with its labels."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from math import prod
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from xgcca.core.checks import one_of
from xgcca.inputs import Schema
from xgcca.inputs.categories import indicator_schema
from xgcca.inputs.labelling import mode_labels
from xgcca_backends import Array

_LIBRARIES = ("pandas", "polars", "pyarrow")


def variable_labels(schema: Schema, block: int, count: int) -> list[Any]:
    """For a block's `count` columns, indicators or cells. After the last comes the superblock."""
    if block == len(schema.blocks):
        return [
            (own.name, label)
            for j, own in enumerate(map(indicator_schema, schema.blocks))
            for label in variable_labels(schema, j, prod(own.shape))
        ]
    expanded = indicator_schema(own := schema.blocks[block])
    modes = mode_labels(expanded if prod(expanded.shape) == count else own)
    return list(modes[0] if len(modes) == 1 else product(*modes))


def objects(labels: Sequence[Any]) -> Array:
    """A vector of labels, even of tuples."""
    return np.fromiter(labels, object, len(labels))


def table_of(parts: Sequence[dict[str, Any]], library: str | None = None) -> Any:
    """The parts one below the other. Each maps the same names to vectors or to single values."""
    library = frame_library(library)
    columns = {}
    sizes = [_length(part) for part in parts]
    for name in parts[0]:
        pieces = [np.broadcast_to(part[name], n) for part, n in zip(parts, sizes, strict=True)]
        values = np.concatenate(pieces)
        if values.dtype == object and library not in ("pandas", "dict"):
            # Only pandas holds labels of mixed types in one column.
            values = [None if label is None else str(label) for label in values]  # type: ignore[assignment]
        columns[name] = values
    return columns if library == "dict" else nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]


def _length(part: dict[str, Any]) -> int:
    return int(np.broadcast_shapes((1,), *map(np.shape, part.values()))[0])


def matrix_of(
    values: Array, heading: str, rows: Sequence[Any], columns: Sequence[Any], library: str | None
) -> Any:
    """A labelled matrix. Where frames have no index, the row labels are the column `heading`."""
    if (library := frame_library(library)) == "pandas":
        pandas = import_module("pandas")
        index = rows if isinstance(rows, pandas.Index) else pandas.Index(list(rows))
        return pandas.DataFrame(values, index, pandas.Index(list(columns)))
    names = list(columns if library == "dict" else map(str, columns))
    while heading in names:
        heading += "_"
    return table_of([{heading: objects(rows), **dict(zip(names, values.T, strict=True))}], library)


def frame_library(library: str | None) -> str:
    """The one asked for, or else the first that is installed."""
    if library is None:
        return next(filter(find_spec, _LIBRARIES), "dict")
    if one_of(library, "library", (*_LIBRARIES, "dict")) != "dict" and not find_spec(library):
        raise ModuleNotFoundError(
            f"{library} is not installed. Run: pip install {library}, or leave library out.",
            name=library,
        )
    return library
