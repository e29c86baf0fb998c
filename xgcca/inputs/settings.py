"""Settings that have one entry per block, or per pair of blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from narwhals import dependencies as frames

from xgcca.inputs.dataset import Schema
from xgcca.inputs.messages import some
from xgcca_backends import Array, to_host

SUPERBLOCK = "superblock"


def block_names(schema: Schema, superblock: bool = False) -> list[Any]:
    names = [block.name for block in schema.blocks]
    return [*names, SUPERBLOCK] if superblock else names


def refuse_unknown_blocks(given: Any, names: Sequence[Any], subject: str) -> None:
    if unknown := [name for name in given if name not in names]:
        raise ValueError(
            f"{subject} names {some(unknown, len(unknown))}, but the blocks are "
            f"{some(names, len(names), limit=20)}."
        )


def per_block(
    value: Any, schema: Schema, name: str, default: Any, *, superblock: bool = False
) -> list[Any]:
    """One entry per block from one value, a list in block order, or a dict by name.

    A tuple is one value. Blocks that a dict leaves out get `default`, as does a superblock or
    a last response that a list leaves out.
    """
    count = len(schema.blocks) + superblock
    if frames.is_pandas_series(value):
        value = value.to_dict()
    elif isinstance(value, np.ndarray) and value.ndim <= 1:
        value = value.tolist()
    if isinstance(value, Mapping):
        names = block_names(schema, superblock)
        refuse_unknown_blocks(value, names, name)
        return [value.get(block, default) for block in names]
    if not isinstance(value, list):
        return [default if value is None else value] * count
    lacks_response = len(value) == schema.response == len(schema.blocks) - 1
    if len(value) not in (count, len(schema.blocks)) and not lacks_response:
        raise ValueError(
            f"{name} has {len(value)} entries for the {count} blocks "
            f"{some(block_names(schema, superblock), count, limit=20)}. Give one value, one per "
            "block, or a dict by name."
        )
    return value + [default] * (count - len(value))


def between_blocks(matrix: Any, schema: Schema, name: str) -> Array:
    """A square host matrix in block order. A frame or a dict of dicts is matched by name."""
    names = block_names(schema)
    if frames.is_pandas_dataframe(matrix):
        for labels in (matrix.index, matrix.columns):
            refuse_unknown_blocks(labels, names, name)
            if sorted(map(names.index, labels)) != list(range(len(names))):
                raise ValueError(f"{name} needs one row and one column for each of {names}.")
        matrix = matrix.loc[names, names]
    elif isinstance(matrix, Mapping):
        if not all(isinstance(row, Mapping) for row in matrix.values()):
            raise TypeError(f"{name} as a dict needs a dict for each block: {{a: {{b: 1}}, …}}.")
        for keys in (matrix, *matrix.values()):
            refuse_unknown_blocks(keys, names, name)
        matrix = [[matrix.get(a, {}).get(b, 0.0) for b in names] for a in names]
    try:
        values = np.array(to_host(matrix), dtype=np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a square matrix of numbers.") from None
    if values.shape != (len(names), len(names)):
        raise ValueError(
            f"{name} has the shape {values.shape}, but needs a row and a column for each of the "
            f"{len(names)} blocks {some(names, len(names), limit=20)}."
        )
    return values
