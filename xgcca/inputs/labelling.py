"""Results in the input's array type, with its names put back."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from itertools import product
from math import prod
from typing import Any

import array_api_compat as compat
import narwhals.stable.v2 as nw

from xgcca.inputs.categories import indicator_schema
from xgcca.inputs.dataset import BlockSchema, Origin, Schema
from xgcca.inputs.settings import block_names
from xgcca_backends import Array, to_host


def component_names(count: int, rank: int = 1) -> list[str]:
    """Names for `count` columns, `rank` of them to a component."""
    if rank == 1:
        return [f"component_{column + 1}" for column in range(count)]
    return [f"component_{column // rank + 1}_term_{column % rank + 1}" for column in range(count)]


def per_block_result(values: Sequence[Any], schema: Schema, origin: Origin) -> Any:
    """A list or a dict, as the input was. A value after the last block is the superblock."""
    if not origin.keyed:
        return list(values)
    return dict(zip(block_names(schema, len(values) > len(schema.blocks)), values, strict=True))


def plain(array: Array, origin: Origin) -> Array:
    """A copy where the input lives, so that changing a result cannot change the model."""
    with origin.home.activate():
        return origin.home.xp.asarray(origin.home.asarray(array), copy=True)


def _common_library(origin: Origin) -> str | None:
    """The library with the richest labels among the blocks; an outcome's does not count."""
    libraries = [
        library for library in origin.libraries[: len(origin.libraries) - origin.outcome] if library
    ]
    return next(
        (library for library in ("pandas", "xarray", *libraries) if library in libraries), None
    )


def by_row(array: Array, origin: Origin) -> Any:
    """Label an array (n, H)."""
    library, lazy = _common_library(origin), compat.is_dask_array(array)
    if library is None or (lazy and library != "xarray"):
        return array if lazy else plain(array, origin)
    columns = component_names(array.shape[1])
    return frame_of(array, library, origin.index, columns, origin.row_dimension)


def frame_of(
    array: Array, library: str, index: Any, columns: Sequence[str], row_dimension: str = "row"
) -> Any:
    """A matrix in the labelled type of a library."""
    values = array if compat.is_dask_array(array) else to_host(array).copy()
    if library == "xarray":
        return _xarray(values, (row_dimension,), (index, columns))
    if library == "pandas":
        return import_module("pandas").DataFrame(values, index=index, columns=columns, copy=False)
    return nw.from_numpy(values, list(columns), backend=library).to_native()  # type: ignore[arg-type]


def _xarray(values: Array, dimensions: Sequence[str], labels: Sequence[Any]) -> Any:
    pandas = import_module("pandas")
    # The input may itself be scores, and the last dimension has taken their name.
    dimensions = [*("input_component" if d == "component" else d for d in dimensions), "component"]
    result = import_module("xarray").DataArray(values, dims=dimensions)
    for dimension, along in zip(dimensions, labels, strict=True):
        if isinstance(along, pandas.MultiIndex):
            coordinates = import_module("xarray").Coordinates.from_pandas_multiindex(
                along, dimension
            )
            result = result.assign_coords(coordinates)
        elif along is not None:
            index = pandas.Index(along, tupleize_cols=False).rename(dimension)
            result = result.assign_coords({dimension: index})
    return result


def by_variable(array: Array, block: int, schema: Schema, origin: Origin) -> Any:
    """Label an array (*shape, H), before or after the expansion of nominal columns."""
    if block == len(schema.blocks):
        library = _common_library(origin)
        return _labelled(array, library and _superblock(array.shape[0], schema), library, origin)
    source = schema.blocks[block]
    if (expanded := indicator_schema(source)).shape == tuple(array.shape[:-1]):
        source = expanded
    return _labelled(array, source, _block_library(block, origin), origin)


def by_mode(array: Array, block: int, mode: int, rank: int, schema: Schema, origin: Origin) -> Any:
    """Label an array (p_m, H · rank)."""
    if block == len(schema.blocks):
        return by_variable(array, block, schema, origin)
    whole = indicator_schema(schema.blocks[block])
    source = replace(
        whole,
        shape=(whole.shape[mode],),
        dimensions=whole.dimensions and (whole.dimensions[mode],),
        coordinates=whole.coordinates and (whole.coordinates[mode],),
    )
    return _labelled(array, source, _block_library(block, origin), origin, rank)


def _block_library(block: int, origin: Origin) -> str | None:
    if origin.outcome and block == len(origin.libraries) - 1:
        return _common_library(origin)
    return origin.libraries[block]


def mode_labels(block: BlockSchema) -> list[Sequence[Any]]:
    coordinates = block.coordinates or (None,) * len(block.shape)
    return [labels or range(size) for labels, size in zip(coordinates, block.shape, strict=True)]


def _superblock(width: int, schema: Schema) -> BlockSchema:
    """Every variable of every block, labelled (block, variable)."""
    blocks = list(map(indicator_schema, schema.blocks))
    if sum(prod(block.shape) for block in blocks) != width:
        blocks = list(schema.blocks)
    labels = tuple(
        (block.name, cell[0] if len(cell) == 1 else cell)
        for block in blocks
        for cell in product(*mode_labels(block))
    )
    return BlockSchema("superblock", (width,), coordinates=(labels,))


def _labelled(array: Array, block: Any, library: str | None, origin: Origin, rank: int = 1) -> Any:
    if library is None or (library != "xarray" and array.ndim > 2):
        return plain(array, origin)
    columns = component_names(array.shape[-1], rank)
    if library == "xarray":
        dimensions = block.dimensions or ("variable",)
        labels = (*(block.coordinates or (None,) * len(block.shape)), columns)
        return _xarray(to_host(array).copy(), dimensions, labels)
    (names,) = mode_labels(block)
    if library == "pandas":
        return frame_of(array, library, import_module("pandas").Index(list(names)), columns)
    # These frames have no index, so the names take a column.
    values = dict(zip(columns, to_host(array).T.copy(), strict=True))
    named = {"variable": [str(name) for name in names]} | values
    return nw.from_dict(named, backend=library).to_native()  # type: ignore[arg-type]
