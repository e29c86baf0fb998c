"""From the containers that users hold to blocks, without importing their libraries."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import array_api_compat as compat
import numpy as np
from narwhals import dependencies as frames
from narwhals import from_native

from xgcca.inputs.block import Block
from xgcca.inputs.frames import read_objects, read_other_frame, read_pandas
from xgcca.inputs.sources import computable, map_rows, sparse_source
from xgcca_backends import Array, Source, is_sparse, to_host

_LABEL_ATTRIBUTES = ("index", "columns", "coords", "obs_names")


def _is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_xarray(value: Any) -> bool:
    return _is_instance(value, "xarray", "DataArray")


def is_anndata(value: Any) -> bool:
    return _is_instance(value, "anndata", "AnnData")


def is_pandas(value: Any) -> bool:
    return frames.is_pandas_dataframe(value) or frames.is_pandas_series(value)


def _as_known(item: Any) -> Any:
    """A pandas copy of its look-alikes, such as Modin's and cuDF's, so that their index counts."""
    if type(item) is np.ndarray or is_pandas(item):
        return item
    if frames.is_pandas_like_dataframe(item) or frames.is_pandas_like_series(item):
        return from_native(item, allow_series=True).to_pandas()
    return item


def unpack(blocks: Any) -> tuple[dict[Any, Any], bool]:
    """The blocks by name or position, and whether they had names."""
    if isinstance(blocks, list | tuple):
        items, keyed = dict(enumerate(blocks)), False
    elif isinstance(blocks, Mapping):
        items, keyed = dict(blocks), True
    elif isinstance(getattr(blocks, "mod", None), Mapping):
        items, keyed = dict(blocks.mod), True
    else:
        raise TypeError(
            f"Expected a list, a dict or xgcca.Blocks of blocks, not one {type(blocks).__name__}. "
            "Cut it into blocks, as in [X[:, :3], X[:, 3:]] or {name: frame[name] for name in "
            "frame}."
        )
    if all(item is None for item in items.values()):
        raise ValueError("No blocks were given.")
    return _rows_first({name: _as_known(item) for name, item in items.items()}), keyed


def _rows_first(items: dict[Any, Any]) -> dict[Any, Any]:
    """Put first, in every xarray block, a dimension that they all have and one starts with."""
    tensors = {name: item for name, item in items.items() if is_xarray(item) and item.ndim}
    for tensor in tensors.values():
        rows = tensor.dims[0]
        if all(rows in other.dims for other in tensors.values()):
            return items | {name: other.transpose(rows, ...) for name, other in tensors.items()}
    return items


def row_labels(item: Any) -> Any:
    """A block's pandas index, or None."""
    if is_pandas(item := _as_known(item)):
        return item.index
    if is_xarray(item):
        return item.indexes.get(item.dims[0]) if item.ndim else None
    return item.obs_names if is_anndata(item) else None


def read_block(item: Any, where: str) -> Block:
    """Any supported container as a block. `where` names it in messages."""
    if type(item) is np.ndarray and item.ndim > 1 and item.dtype.kind == "f":
        block = Block(item)
    else:
        block = _read(_as_known(item), where)
    if 0 in (shape := block.values.shape)[1:]:
        raise ValueError(f"There are no values in {where}: its shape is {tuple(shape)}.")
    return block


def _read(item: Any, where: str) -> Block:
    if isinstance(item, Block):
        return item
    if frames.is_pandas_dataframe(item):
        return read_pandas(item, where)
    if frames.is_pandas_series(item):
        block = read_pandas(item.to_frame(), where)
        return replace(block, coordinates=None) if item.name is None else block
    if type(item).__module__.startswith("pandas"):
        block = read_pandas(sys.modules["pandas"].Series(item).to_frame(), where)
        return Block(block.values, labels=block.labels)
    if is_xarray(item):
        return _read_xarray(item, where)
    if is_anndata(item):
        if item.X is None:
            raise ValueError(f"The AnnData object in {where} has no X. Assign a layer to it.")
        names = tuple(item.var_names.tolist())
        return Block(
            _read_array(item.X, where).values, "pandas", item.obs_names, None, None, (names,)
        )
    if frames.is_into_series(item):
        return read_other_frame(from_native(item, series_only=True).to_frame().to_native(), where)
    if frames.is_into_dataframe(item):
        return read_other_frame(item, where)
    return _read_array(item, where)


def _read_xarray(tensor: Any, where: str) -> Block:
    if type(tensor.dtype).__module__.startswith("pandas"):
        block = read_pandas(sys.modules["pandas"].DataFrame({tensor.name: tensor.data}), where)
    else:
        block = _read_array(tensor.data, where)
    modes = tensor.dims[1:]
    labels = tuple(
        tuple(tensor.indexes[mode].tolist()) if mode in tensor.indexes else None for mode in modes
    )
    return replace(
        block,
        kind="xarray",
        index=row_labels(tensor),
        row_dimension=tensor.dims[0],
        dimensions=modes or None,
        coordinates=labels if modes or tensor.name is None else ((tensor.name,),),
    )


def _read_array(item: Any, where: str) -> Block:
    source = as_source(item, where)
    if len(source.shape) == 0:
        raise ValueError(
            f"There is a single value in {where}, where one row per individual is needed."
        )
    if not all(isinstance(size, int | np.integer) for size in source.shape):
        raise ValueError(f"The shape of {where} is unknown. Compute it first.")
    kind = getattr(source.dtype, "kind", "c" if "complex" in str(source.dtype) else "f")
    if kind in "OUST" and len(source.shape) <= 2:
        cells = np.asarray(source)
        return read_objects(cells[:, None] if cells.ndim == 1 else cells, where)
    if kind not in "fiub":
        raise TypeError(
            f"The values in {where} are of type {source.dtype}. Convert them to real numbers."
        )
    return Block(_as_matrix(source) if len(source.shape) == 1 else source)


def as_source(item: Any, where: str) -> Source:
    """Something that the passes over rows can slice, copied only if it must be."""
    if is_sparse(item) or (hasattr(item, "to_memory") and hasattr(item, "format")):
        return sparse_source(item)
    if isinstance(item, np.ndarray):
        return computable(item if isinstance(item, np.memmap) else to_host(item))
    if isinstance(item, list | tuple | range) or np.isscalar(item):
        return _nested(item, where)
    if compat.is_torch_array(item) and item.layout != sys.modules["torch"].strided:
        raise TypeError(f"The tensor in {where} is sparse. Pass a SciPy sparse matrix instead.")
    if hasattr(item, "shape") and hasattr(item, "dtype"):
        for name in () if compat.is_array_api_obj(item) else _LABEL_ATTRIBUTES:
            if hasattr(getattr(item, name, None), "__len__"):
                raise TypeError(
                    f"The {type(item).__name__} in {where} has labels ({name}) that xgcca cannot "
                    "read. Convert it to pandas or xarray."
                )
        item = computable(item)
        return map_rows(np.asarray, item, item.shape[1:]) if _gives_masks(item) else item
    raise TypeError(
        f"The {type(item).__name__} in {where} is not a supported block. Pass an array, a data "
        "frame (collect a lazy one first), an xarray DataArray or an AnnData object."
    )


def _gives_masks(source: Any) -> bool:
    """As netCDF variables and some Dask arrays do. Their gaps need a floating type."""
    if compat.is_array_api_obj(source):
        return np.ma.isMaskedArray(getattr(source, "_meta", None))
    is_whole = len(source.shape) > 0 and getattr(source.dtype, "kind", "f") in "iub"
    return is_whole and np.ma.isMaskedArray(source[:0, ...])


def _nested(item: Any, where: str) -> Array:
    try:
        array = np.asarray(item)
    except ValueError:
        raise ValueError(f"The rows of {where} differ in length.") from None
    # Beside text, NumPy would turn numbers and NaN into text too.
    return np.asarray(item, dtype=object) if array.dtype.kind in "US" else array


def _as_matrix(vector: Source) -> Source:
    if compat.is_array_api_obj(vector):
        return vector[:, None]
    return map_rows(partial(np.expand_dims, axis=1), vector, (1,))
