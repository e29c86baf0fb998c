"""Sources derived from others. What is in memory is computed at once; the rest stays lazy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from tempfile import TemporaryFile
from typing import Any

import array_api_compat as compat
import numpy as np
from scipy import sparse

from xgcca_backends import (
    HOST,
    Array,
    Backend,
    Source,
    backend_of,
    has_dtype,
    is_resident,
    require_memory,
    take_rows,
    to_host,
    working_bytes,
)


def float_type(source: Source) -> Any:
    """The NumPy type that holds a source's values and NaN."""
    return np.dtype(np.float32 if has_dtype(source, "float32") else np.float64)


class _Derived:
    """A source whose rows are made on demand, as NumPy arrays."""

    shape: tuple[int, ...]
    dtype: Any

    def _rows(self, rows: slice | Array) -> Array:
        raise NotImplementedError

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        return self._rows(key[0]) if key[1] is Ellipsis else np.asarray(self._on_disk[key])

    @cached_property
    def _on_disk(self) -> Array:
        """Rows are made whole, so a pass over columns would otherwise make them at every step."""
        with TemporaryFile() as file:
            return self.write(np.memmap(file, self.dtype, "w+", shape=self.shape))

    def write(self, target: Array) -> Array:
        step = max(working_bytes(HOST) // (8 * prod(self.shape[1:])), 1)
        for start in range(0, len(target), step):
            rows = slice(start, min(start + step, len(target)))
            target[rows] = self._rows(rows)
        return target


@dataclass
class MappedRows(_Derived):
    function: Callable[[Array], Array]
    source: Source
    shape: tuple[int, ...]
    dtype: Any

    @property
    def chunks(self) -> tuple[int, ...] | None:
        stored = getattr(self.source, "chunks", None)
        return stored and (stored[0], *self.shape[1:])

    def _rows(self, rows: slice | Array) -> Array:
        return self.function(take_rows(self.source, rows, HOST)).astype(self.dtype, copy=False)


class SelectedRows(_Derived):
    def __init__(self, source: Source, positions: Array) -> None:
        self.source, self.positions = source, positions
        self.shape = (len(positions), *source.shape[1:])
        self.dtype = float_type(source) if (positions < 0).any() else source.dtype

    def _rows(self, rows: slice | Array) -> Array:
        return _take_or_nan(self.source, self.positions[rows], HOST).astype(self.dtype, copy=False)


class BackedSparse(_Derived):
    """The sparse X of an AnnData object that stays in its file."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.shape, self.dtype = dataset, tuple(dataset.shape), dataset.dtype

    def _rows(self, rows: slice | Array) -> Array:
        return self.dataset[rows].toarray()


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
    lazy = MappedRows(function, source, (n_rows, *shape), dtype)
    if not is_resident(source, home):
        return lazy
    require_memory(
        dtype.itemsize * prod(lazy.shape),
        HOST,
        f"Encoding a block as {n_rows} × {prod(shape)} numbers",
        "Merge rare categories, or pass the block as a memory map.",
    )
    with home.activate():
        return home.asarray(lazy.write(np.empty(lazy.shape, dtype)))


def _through_host(function: Callable[[Array], Array], dtype: Any, chunk: Array) -> Array:
    return backend_of(chunk).asarray(function(to_host(chunk)).astype(dtype, copy=False))


def select_rows(source: Source, positions: Array) -> Source:
    """The rows at host `positions`, with a row of NaN for each −1."""
    if isinstance(source, SelectedRows):
        source, positions = source.source, np.where(positions < 0, -1, source.positions[positions])
    home, absent = backend_of(source), positions < 0
    if sparse.issparse(source) and not absent.any():
        return source[positions]
    with home.activate():
        if compat.is_dask_array(source):
            taken = source[np.maximum(positions, 0)]
            return taken + home.asarray(_holes(absent, source)) if absent.any() else taken
        if is_resident(source, home):
            return _take_or_nan(source, positions, home)
    return SelectedRows(source, positions)


def _take_or_nan(source: Source, positions: Array, backend: Backend) -> Array:
    absent = positions < 0
    if source.shape[0] == 0:
        return backend.full((len(positions), *source.shape[1:]), np.nan)
    taken = take_rows(source, np.maximum(positions, 0), backend)
    if not absent.any():
        return taken
    holes = backend.asarray(_holes(absent, source))
    return backend.xp.astype(taken, holes.dtype, copy=False) + holes


def _holes(absent: Array, source: Source) -> Array:
    """What to add to a source to make its absent rows NaN."""
    column = np.where(absent, np.nan, 0.0).astype(float_type(source))
    return column.reshape(-1, *[1] * (len(source.shape) - 1))
