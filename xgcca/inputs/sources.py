"""Sources derived from others. What is in memory is computed at once; the rest stays lazy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import array_api_compat as compat
import numpy as np
from scipy import sparse

from xgcca_backends import (
    HOST,
    Array,
    Source,
    backend_of,
    is_resident,
    require_memory,
    take_rows,
    to_host,
    working_bytes,
)


@dataclass(frozen=True)
class LazyRows:
    """A source whose rows are made on demand, as NumPy arrays."""

    read: Callable[[slice | Array], Array]
    shape: tuple[int, ...]
    dtype: Any

    def __getitem__(self, key: Any) -> Array:
        return self.read(key[0] if isinstance(key, tuple) else key)


def float_type(source: Source) -> Any:
    """The NumPy type that holds a source's values and NaN."""
    return np.dtype(np.float32 if str(source.dtype).endswith("float32") else np.float64)


def map_rows(function: Callable[[Array], Array], source: Source, shape: tuple[int, ...]) -> Source:
    """The floating source (n, *shape) that a NumPy function makes of each chunk of rows."""
    n_rows, dtype, home = source.shape[0], float_type(source), backend_of(source)
    if compat.is_dask_array(source):
        whole_rows = source.rechunk(dict.fromkeys(range(1, source.ndim), -1))
        return whole_rows.map_blocks(
            partial(_through_host, function, dtype),
            chunks=(whole_rows.chunks[0], *shape),
            meta=source._meta.astype(dtype),
        )
    lazy = LazyRows(partial(_read_mapped, function, source), (n_rows, *shape), dtype)
    if not is_resident(source, home):
        return lazy
    row_bytes = dtype.itemsize * prod(shape)
    require_memory(
        n_rows * row_bytes,
        HOST,
        f"Encoding a block as {n_rows} × {prod(shape)} numbers",
        "Merge rare categories, or pass the block as a memory map.",
    )
    result = np.empty(lazy.shape, dtype)
    step = max(working_bytes(HOST) // row_bytes, 1)
    for start in range(0, n_rows, step):
        rows = slice(start, min(start + step, n_rows))
        result[rows] = lazy[rows]
    return home.asarray(result)


def _through_host(function: Callable[[Array], Array], dtype: Any, chunk: Array) -> Array:
    return backend_of(chunk).asarray(function(to_host(chunk)).astype(dtype, copy=False))


def _read_mapped(function: Callable[[Array], Array], source: Source, rows: slice | Array) -> Array:
    return function(take_rows(source, rows, HOST)).astype(float_type(source), copy=False)


def select_rows(source: Source, positions: Array) -> Source:
    """The rows at host `positions`, with a row of NaN for each −1."""
    home, absent = backend_of(source), positions < 0
    gappy = bool(absent.any())
    if sparse.issparse(source) and not gappy:
        return source[positions]
    if compat.is_dask_array(source):
        taken = source[np.maximum(positions, 0)]
        return taken + home.asarray(_holes(absent, source)) if gappy else taken
    if is_resident(source, home):
        return _take_or_nan(source, positions, home=home)
    return LazyRows(
        partial(_take_or_nan, source, positions),
        (len(positions), *source.shape[1:]),
        float_type(source) if gappy else source.dtype,
    )


def _take_or_nan(
    source: Source, positions: Array, rows: slice | Array = slice(None), home: Any = HOST
) -> Array:
    taken = take_rows(source, np.maximum(positions[rows], 0), home)
    if positions.min(initial=0) >= 0:
        return taken
    holes = home.asarray(_holes(positions[rows] < 0, source))
    return home.xp.astype(taken, holes.dtype, copy=False) + holes


def _holes(absent: Array, source: Source) -> Array:
    """What to add to a source to make its absent rows NaN."""
    column = np.where(absent, np.nan, 0.0).astype(float_type(source))
    return column.reshape(-1, *[1] * (len(source.shape) - 1))
