"""Tidy tables: one row for each number, with its labels."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from xgcca.inputs import BlockSchema, Schema
from xgcca.inputs.categories import indicator_schema
from xgcca_backends import Array


def mode_labels(block: BlockSchema) -> list[Sequence[Any]]:
    coordinates = block.coordinates or (None,) * len(block.shape)
    return [labels or range(size) for labels, size in zip(coordinates, block.shape, strict=True)]


def variable_labels(schema: Schema, block: int, count: int) -> list[Any]:
    """For a block's `count` columns, indicators or cells. After the last comes the superblock."""
    if block == len(schema.blocks):
        return [
            (own.name, label)
            for j, own in enumerate(map(indicator_schema, schema.blocks))
            for label in variable_labels(schema, j, prod(own.shape))
        ]
    own = schema.blocks[block]
    modes = mode_labels(own if prod(own.shape) == count else indicator_schema(own))
    return list(modes[0] if len(modes) == 1 else product(*modes))


def objects(labels: Sequence[Any]) -> Array:
    """A vector of labels, even of tuples."""
    return np.fromiter(labels, object, len(labels))


def table_of(parts: Sequence[dict[str, Any]], library: str) -> Any:
    """The parts one below the other. Each maps the same names to vectors or to single values."""
    columns = {}
    sizes = [max(np.size(values) for values in part.values()) for part in parts]
    for name in parts[0]:
        pieces = [np.broadcast_to(part[name], n) for part, n in zip(parts, sizes, strict=True)]
        values = np.concatenate(pieces)
        if values.dtype == object and library != "pandas":
            # Only pandas holds labels of mixed types in one column.
            values = [None if label is None else str(label) for label in values]  # type: ignore[assignment]
        columns[name] = values
    return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]
