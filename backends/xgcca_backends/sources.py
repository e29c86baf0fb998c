"""Reading rows from arrays, files and sparse matrices onto a backend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import compress
from math import prod
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from xgcca_backends.compressed import SparseColumns, SparseFile, flipped
from xgcca_backends.device import (
    HOST,
    Array,
    Backend,
    backend_of,
    is_sparse_matrix,
    namespace,
    to_host,
)
from xgcca_backends.memory import free_memory, working_bytes
from xgcca_backends.sparse import holds_sparse, moved, row_range, transposed

# Measured: SciPy's sparse product overtakes the dense one at a density of 6 to 10%.
_GRAM_DENSITY = 0.06

Source: TypeAlias = Any
"""Anything with `shape`, `dtype` and slicing by rows: an array, a memory map, a Zarr, HDF5 or
Dask array, or what `is_sparse`. Among the sources of a pass, None stays None."""


def has_dtype(source: Source, name: str) -> bool:
    """Whatever the source's library: PyTorch's types, say, never equal NumPy's."""
    dtype = source.dtype
    return bool(dtype == name) if isinstance(dtype, np.dtype) else str(dtype).endswith(f".{name}")


def is_resident(source: Source, backend: Backend) -> bool:
    """Whether a source is an ordinary array in the backend's memory."""
    if type(source) is np.ndarray:
        return backend.module == "numpy"
    return (
        compat.is_array_api_obj(source)
        and not isinstance(source, np.memmap | np.ma.MaskedArray)
        and not compat.is_dask_array(source)
        and backend_of(source) == backend
    )


def is_sparse(source: Source) -> bool:
    """A sparse matrix, in memory or in a file, or a Dask array of them."""
    if type(source) is np.ndarray:
        return False
    if compat.is_dask_array(source):
        return is_sparse_matrix(source._meta)
    return is_sparse_matrix(source) or isinstance(source, SparseFile | SparseColumns)


def stored_cells(source: Source) -> int:
    """The non-zeros of a sparse source, as one chunk suggests on Dask; else all the cells."""
    if not is_sparse(source):
        return int(prod(source.shape))
    if not compat.is_dask_array(source):
        return int(source.nnz)
    largest = source.blocks[tuple(int(np.argmax(sizes)) for sizes in source.chunks)]
    return int(largest.to_delayed()[0, 0].nnz.compute() * source.size // max(largest.size, 1))


def has_sparse_gram(sources: Sequence[Source], backend: Backend) -> bool:
    """Whether the Gram matrix of the sources, side by side, is quicker from their non-zeros."""
    if not holds_sparse(backend) or not any(map(is_sparse, sources)):
        return False
    cells = sum(prod(source.shape) for source in sources)
    return bool(sum(map(stored_cells, sources)) < _GRAM_DENSITY * cells)


def product_backend(source: Source, backend: Backend) -> Backend:
    """Where to multiply by a source: on the host, if it is sparse and the backend cannot be."""
    return HOST if not holds_sparse(backend) and is_sparse(source) else backend


def dense_row_bytes(sources: Sequence[Source]) -> int:
    """The size of one row of all the sources, in float64."""
    return 8 * sum(prod(source.shape[1:]) for source in sources if source is not None)


def take_rows(
    source: Source, rows: slice | Array, backend: Backend, keep_sparse: bool = False
) -> Array:
    """Some rows of a source, by slice or by host indices, on the backend. Dense by default."""
    if is_sparse(source) and not compat.is_dask_array(source):
        taken = _sparse_rows(by_rows(source), rows)
        taken = moved(taken, backend) if holds_sparse(backend) else taken
        return taken if keep_sparse else backend.asarray(taken)
    if isinstance(rows, slice):
        return backend.asarray(source[rows, ...])
    if not len(rows):
        return take_rows(source, slice(0, 0), backend)
    if isinstance(source, np.ndarray):
        # `take` would first copy the whole of a source that is not in C order.
        return backend.asarray(source[rows])
    home = backend_of(source)
    if is_resident(source, home):
        with home.activate():
            taken = home.xp.take(source, home.asarray(rows), axis=0)
        return backend.asarray(taken)
    # Files are read in order, each row once.
    distinct, position = np.unique(rows, return_inverse=True)
    if (height := _read_height(source)) is None:
        return backend.asarray(to_host(source[distinct, ...])[position])
    groups = np.split(distinct, np.flatnonzero(np.diff(distinct // height)) + 1)
    parts = [source[group[0] : group[-1] + 1, ...][group - group[0]] for group in groups]
    return backend.asarray(np.concatenate(parts)[position])


def _sparse_rows(source: Source, rows: slice | Array) -> Array:
    home = backend_of(source)
    with home.activate():
        if not isinstance(rows, slice):
            return source[home.asarray(rows, "int64")]
        return row_range(source, rows)


def keep_on_device(sources: Sequence[Source], backend: Backend) -> tuple[Source, ...]:
    """Move sources to a GPU once, if they leave half of it free. Else passes stream them."""
    if not backend.is_gpu:
        return tuple(sources)
    movable = [
        not (s is None or backend_of(s) == backend or compat.is_dask_array(s))
        and product_backend(s, backend) == backend
        for s in sources
    ]
    n_bytes = sum(
        stored_cells(s) * (16 if is_sparse(s) else s.dtype.itemsize)
        for s in compress(sources, movable)
    )
    if not n_bytes or 2 * n_bytes > free_memory(backend):
        return tuple(sources)
    with backend.activate():
        return tuple(_upload(s, backend) if m else s for s, m in zip(sources, movable, strict=True))


def _upload(source: Source, backend: Backend) -> Array:
    """In steps: in one piece, CuPy would first pin a whole second copy on the host."""
    if isinstance(source, SparseColumns):
        return flipped(_upload(source.columns, backend))
    if is_sparse(source):
        return take_rows(source, slice(None), backend, keep_sparse=True)
    dtype = take_rows(source, slice(0, 1), backend).dtype
    result = backend.xp.empty(source.shape, dtype=dtype, device=backend.device)
    step = max(working_bytes(HOST) // dense_row_bytes([source]), 1)
    for index, chunk in enumerate(read_in_steps(source, 0, step, backend)):
        result[index * step : (index + 1) * step, ...] = chunk
    return result


def is_stored_by_columns(source: Source) -> bool:
    """Whether a pass over its columns is quicker than one over its rows."""
    if compat.is_dask_array(source):
        return bool(source.ndim == 2 and source.numblocks[1] > source.numblocks[0])
    return isinstance(source, SparseColumns)


def by_rows(source: Source) -> Source:
    """The source in a form whose rows are quick to take."""
    if isinstance(source, SparseColumns):
        return source.rows
    return source.tocsr() if is_sparse_matrix(source) else source


def by_columns(source: Source) -> Source:
    """The source with its first two axes swapped, unread, so that a pass runs over its columns."""
    if isinstance(source, SparseColumns):
        return source.columns
    if is_sparse(source) and compat.is_dask_array(source):
        blockwise = import_module("dask.array").blockwise
        return blockwise(_flipped_chunk, "ji", source, "ij", meta=source._meta)
    if is_sparse(source):
        return flipped(source)
    if compat.is_array_api_obj(source):
        return namespace(source).permute_dims(source, (1, 0, *range(2, source.ndim)))
    return _Columns(source)


def _flipped_chunk(chunk: Array) -> Array:
    return transposed(chunk if chunk.format == "csc" else chunk.tocsr())


@dataclass(frozen=True)
class _Columns:
    file: Source

    @property
    def shape(self) -> tuple[int, ...]:
        return _swapped(self.file.shape)

    @property
    def dtype(self) -> Any:
        return self.file.dtype

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return _swapped(chunks) if (chunks := getattr(self.file, "chunks", None)) else None

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        return np.swapaxes(self.file[:, key[0], ...], 0, 1)


def _swapped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return sizes[1], sizes[0], *sizes[2:]


def read_in_steps(
    source: Source, start: int, step: int, backend: Backend, keep_sparse: bool = False
) -> Iterator[Array]:
    """The rows from `start` on, `step` at a time, on the backend."""
    n_rows, source = source.shape[0], by_rows(source)
    bounds = ((first, min(first + step, n_rows)) for first in range(start, n_rows, step))
    if (height := _read_height(source)) is None:
        yield from (take_rows(source, slice(*bound), backend, keep_sparse) for bound in bounds)
        return
    # Reads end where the stored chunks do, and the surplus is held for the next step.
    held, read_to = np.empty(0), start
    for first, stop in bounds:
        if stop > read_to:
            rows = slice(read_to, read_to := min(-(-stop // height) * height, n_rows))
            fresh = take_rows(source, rows, HOST)
            held = np.concatenate([held, fresh]) if len(held) else fresh
        yield backend.asarray(held[: stop - first])
        held = held[stop - first :]


def _read_height(source: Source) -> int | None:
    """Zarr and HDF5 decompress whole chunks: the rows of one, or as many as memory affords."""
    if compat.is_array_api_obj(source) or not getattr(source, "chunks", None):
        return None
    affordable = free_memory(HOST) // (8 * dense_row_bytes([source]))
    return max(min(int(source.chunks[0]), affordable), 1)
