"""Reading rows from arrays, files and sparse matrices onto a backend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from math import prod
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from scipy import sparse

from xgcca_backends.device import HOST, Array, Backend, backend_of, namespace, to_host
from xgcca_backends.memory import free_memory, working_bytes

Source: TypeAlias = Any
"""Anything with `shape`, `dtype` and slicing by rows: an array, a memory map, a Zarr, HDF5 or
Dask array, a SciPy CSR matrix. Among the sources of a pass, None stays None."""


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


def dense_row_bytes(sources: Sequence[Source]) -> int:
    """The size of one row of all the sources, in float64."""
    return 8 * sum(prod(source.shape[1:]) for source in sources if source is not None)


def take_rows(source: Source, rows: slice | Array, backend: Backend) -> Array:
    """Some rows of a source, by slice or by host indices, as a dense array on the backend."""
    if sparse.issparse(source):
        return backend.asarray(source[rows].toarray())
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


def keep_on_device(sources: Sequence[Source], backend: Backend) -> tuple[Source, ...]:
    """Move dense sources to a GPU once, if they leave half of it free. Else passes stream them."""
    if not backend.is_gpu:
        return tuple(sources)
    movable = [
        not (s is None or is_resident(s, backend) or sparse.issparse(s) or compat.is_dask_array(s))
        for s in sources
    ]
    n_bytes = sum(prod(s.shape) * s.dtype.itemsize for s in compress(sources, movable))
    if not n_bytes or 2 * n_bytes > free_memory(backend):
        return tuple(sources)
    with backend.activate():
        return tuple(_upload(s, backend) if m else s for s, m in zip(sources, movable, strict=True))


def _upload(source: Source, backend: Backend) -> Array:
    """In steps: in one piece, CuPy would first pin a whole second copy on the host."""
    dtype = take_rows(source, slice(0, 1), backend).dtype
    result = backend.xp.empty(source.shape, dtype=dtype, device=backend.device)
    step = max(working_bytes(HOST) // dense_row_bytes([source]), 1)
    for index, chunk in enumerate(read_in_steps(source, 0, step, backend)):
        result[index * step : (index + 1) * step, ...] = chunk
    return result


def by_columns(source: Source) -> Source:
    """The source with its first two axes swapped, unread, so that a pass runs over its columns."""
    if sparse.issparse(source):
        return source.T.tocsr()
    if compat.is_array_api_obj(source):
        return namespace(source).permute_dims(source, (1, 0, *range(2, source.ndim)))
    return _Columns(source)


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


def read_in_steps(source: Source, start: int, step: int, backend: Backend) -> Iterator[Array]:
    """The rows from `start` on, `step` at a time, on the backend."""
    n_rows = source.shape[0]
    bounds = ((first, min(first + step, n_rows)) for first in range(start, n_rows, step))
    if (height := _read_height(source)) is None:
        yield from (take_rows(source, slice(*bound), backend) for bound in bounds)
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
