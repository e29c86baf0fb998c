"""The one pass over rows: apply an array function to row chunks, then sum or stack its results.

The function gets one chunk of each source, already on the backend, and returns a tuple of
arrays. It must not change its chunks, and must pickle with cloudpickle.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from scipy import sparse

from xgcca_backends.device import Array, Backend, backend_of, to_host
from xgcca_backends.memory import working_bytes

Source: TypeAlias = Any
"""Anything with `shape`, `dtype` and slicing by rows: an array, a memory map, a Zarr, HDF5 or
Dask array, a SciPy CSR matrix. Among the sources of a pass, None stays None."""

RowFunction: TypeAlias = Callable[..., tuple[Array, ...]]


def is_resident(source: Source, backend: Backend) -> bool:
    """Whether a source is an ordinary array in the backend's memory."""
    return (
        compat.is_array_api_obj(source)
        and not isinstance(source, np.memmap)
        and not compat.is_dask_array(source)
        and backend_of(source) == backend
    )


def sum_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    row_bytes: int | None = None,
    min_rows: int = 1,
) -> tuple[Array, ...]:
    """Sum each of the function's results over the chunks, in float64.

    `row_bytes` is the working memory that the function needs for one row: by default, a float64
    copy of the row. With 0, resident sources go through in one piece. `min_rows` keeps chunks
    long enough to be worth a large result, such as a Gram matrix.
    """
    xp = backend.xp
    totals: list[Array] = []
    for chunks in _chunks(sources, backend, row_bytes, min_rows):
        parts = [xp.astype(part, xp.float64, copy=False) for part in function(*chunks)]
        totals = [a + b for a, b in zip(totals, parts, strict=True)] if totals else parts
    return tuple(totals)


def map_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    row_bytes: int | None = None,
) -> tuple[Array, ...]:
    """Stack each of the function's results, which have the chunk's rows on axis 0."""
    results = [function(*chunks) for chunks in _chunks(sources, backend, row_bytes, 1)]
    if len(results) == 1:
        return results[0]
    return tuple(backend.xp.concat(parts) for parts in zip(*results, strict=True))


def take_rows(source: Source, rows: slice | Array, backend: Backend) -> Array:
    """Some rows of a source, by slice or by host indices, as a dense array on the backend."""
    if sparse.issparse(source):
        return backend.asarray(source[rows].toarray())
    if isinstance(rows, slice):
        return backend.asarray(source[rows, ...])
    home = backend_of(source)
    if is_resident(source, home):
        return backend.asarray(home.xp.take(source, home.asarray(rows), axis=0))
    # Files are read in order, each row once.
    distinct, position = np.unique(rows, return_inverse=True)
    return backend.asarray(to_host(source[distinct, ...])[position])


def _chunks(
    sources: Sequence[Source], backend: Backend, row_bytes: int | None, min_rows: int
) -> Iterator[list[Array]]:
    present = [source for source in sources if source is not None]
    n_rows = present[0].shape[0]
    resident = all(is_resident(source, backend) for source in present)
    if row_bytes is None or not resident:
        row_bytes = max(row_bytes or 0, 8 * sum(prod(source.shape[1:]) for source in present))
    step = max(working_bytes(backend) // row_bytes, min_rows) if row_bytes else n_rows
    if resident and step >= n_rows:
        yield list(sources)
        return
    for start in range(0, n_rows, step):
        rows = slice(start, min(start + step, n_rows))
        yield [None if source is None else take_rows(source, rows, backend) for source in sources]
