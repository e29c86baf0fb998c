"""Sources derived from others. What is in memory is computed at once; the rest stays lazy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from math import prod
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
    by_columns,
    has_dtype,
    is_resident,
    is_sparse,
    is_stored_by_columns,
    map_cells,
    map_over_rows,
    matmul,
    require_memory,
    sum_over_rows,
    take_rows,
    to_host,
    transposed,
    working_bytes,
)
from xgcca_backends.compressed import SparseColumns, SparseFile, scratch_array
from xgcca_backends.device import is_sparse_matrix
from xgcca_backends.portable import Portable, is_in_a_file
from xgcca_backends.sources import by_rows
from xgcca_backends.sparse import moved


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
        return self._rows(key[0]) if key[1] is Ellipsis else np.asarray(self.on_disk[key])

    @cached_property
    def on_disk(self) -> Array:
        """Rows are made whole, so a pass over columns would otherwise make them at every step."""
        return self.write(scratch_array(self.shape, self.dtype))

    def write(self, target: Array) -> Array:
        step = max(working_bytes(HOST) // (8 * prod(self.shape[1:])), 1)
        for start in range(0, len(target), step):
            rows = slice(start, min(start + step, len(target)))
            target[rows] = self._rows(rows)
        return target


@dataclass
class MappedRows(_Derived):
    function: Callable[..., Array]
    source: Source
    shape: tuple[int, ...]
    dtype: Any
    aligned: tuple[Array, ...] = ()

    @property
    def chunks(self) -> tuple[int, ...] | None:
        stored = getattr(self.source, "chunks", None)
        return stored and (stored[0], *self.shape[1:])

    def _rows(self, rows: slice | Array) -> Array:
        chunks = take_rows(self.source, rows, HOST), *(own[rows] for own in self.aligned)
        return self.function(*chunks).astype(self.dtype, copy=False)


class SelectedRows(_Derived):
    def __init__(self, source: Source, positions: Array) -> None:
        self.source, self.positions = source, positions
        self.shape = (len(positions), *source.shape[1:])
        self.dtype = float_type(source) if (positions < 0).any() else source.dtype

    def _rows(self, rows: slice | Array) -> Array:
        return _take_or_nan(self.source, self.positions[rows], HOST).astype(self.dtype, copy=False)


def computable(array: Any) -> Source:
    """An array of any library, in a form that the solvers can work with."""
    if compat.is_dask_array(array) and np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if compat.is_torch_array(array):
        # Apple's GPUs have no float64, and NumPy has no bfloat16.
        array = array.detach().cpu() if array.is_mps else array.detach()
        return array.float() if array.is_floating_point() and array.itemsize < 4 else array
    if compat.is_jax_array(array):
        # Its arrays cannot be written to.
        array = np.asarray(array)
    if getattr(array.dtype, "type", type).__module__ == "ml_dtypes":
        return array.astype(np.float32)
    return array


def sparse_source(item: Any) -> Source:
    """What `is_sparse`, or the sparse X of an AnnData object in its file, as a source."""
    if is_sparse_matrix(item):
        if item.format == "csc" and sparse.issparse(item):
            return SparseColumns(transposed(item))
        with backend_of(item).activate():
            return (item.reshape(-1, 1) if item.ndim == 1 else item).tocsr()
    if is_sparse(item):
        return computable(item)
    parts = item.group["data"], item.group["indices"], np.asarray(item.group["indptr"][:], np.int64)
    if item.format == "csc":
        return SparseColumns(SparseFile(*parts, item.shape[::-1]))
    return SparseFile(*parts, item.shape)


def take_backed(annotated: Any, rows: Array) -> Any:
    """Rows of a backed AnnData object, over a temporary file.

    Its own views load their rows into memory, and have no views themselves.
    """
    cells = annotated.X
    values = select_rows(sparse_source(cells) if hasattr(cells, "format") else cells, rows)
    if isinstance(values, SelectedRows | SparseColumns):
        values = values.on_disk if isinstance(values, SelectedRows) else transposed(values.columns)
    return type(annotated)(values, obs=annotated.obs.iloc[rows], var=annotated.var)


def for_workers(block: Any) -> Any:
    """A block in a file as `Portable`. joblib shares one in memory better itself."""
    is_lazy = isinstance(block, _Derived | SparseFile | SparseColumns)
    is_backed = getattr(block, "isbacked", None) is True
    return Portable(block) if is_lazy or is_backed or is_in_a_file(block) else block


def count_gaps(source: Source) -> Array:
    """The NaN cells of each row, (n,) on the host."""
    n_rows = source.shape[0]
    if isinstance(source, SelectedRows):
        return np.append(count_gaps(source.source), prod(source.shape[1:]))[source.positions]
    if getattr(source.dtype, "kind", "f") != "f":
        return np.zeros(n_rows, np.intp)
    if is_stored_by_columns(source):
        (counts,) = sum_over_rows(partial(_gaps, 0), [by_columns(source)], HOST, keep_sparse=True)
        return counts.astype(np.intp)
    return map_over_rows(partial(_gaps, 1), [source], HOST, keep_sparse=True)[0]


def _gaps(axis: int, chunk: Array) -> tuple[Array]:
    gaps = _gap_marks(chunk if is_sparse(chunk) else chunk.reshape(len(chunk), -1))
    if gaps is None:
        return (np.zeros(chunk.shape[1 - axis], np.intp),)
    return (np.asarray(gaps.sum(axis=axis), np.intp).ravel(),)


def _gap_marks(cells: Array) -> Array | None:
    """True at each NaN, or None if there is none."""
    gaps = map_cells(np.isnan, cells)
    if not (gaps.data if is_sparse(gaps) else gaps).any():
        return None
    # A sparse cell may be stored twice, and the conversion merges the two.
    return gaps.tocoo().tocsr() if is_sparse(gaps) else gaps


def observed_means(source: Source, weights: Array) -> tuple[Array, Array]:
    """Each flat column's weighted mean over its observed cells, and the weight of those."""
    if isinstance(source, SelectedRows):
        rows, held = source.positions, source.source.shape[0]
        return observed_means(source.source, np.bincount(rows + 1, weights, held + 1)[1:])
    with np.errstate(invalid="ignore"):
        if is_stored_by_columns(source):
            function = partial(_observed_in_columns, weights)
            sums, lost = map_over_rows(function, [by_columns(source)], HOST, keep_sparse=True)
        else:
            sums, lost = sum_over_rows(_observed, [source, weights], HOST, keep_sparse=True)
    totals = weights.sum() - lost
    totals[totals <= 1e-12 * lost] = 0.0
    return sums / np.where(totals > 0, totals, 1.0), totals


def _observed_in_columns(weights: Array, columns: Array) -> tuple[Array, Array]:
    return _observed(transposed(columns), weights)


def _observed(chunk: Array, weights: Array) -> tuple[Array, Array]:
    """Weighted sums of the observed cells, and of the gaps."""
    cells, row = chunk if is_sparse(chunk) else chunk.reshape(len(chunk), -1), weights[None, :]
    if (gaps := _gap_marks(cells)) is None:
        return matmul(row, cells)[0], np.zeros(cells.shape[1])
    filled = map_cells(lambda values: np.where(np.isnan(values), 0.0, values), cells)
    return matmul(row, filled)[0], matmul(row, gaps)[0]


def select_sparse_columns(source: Source, positions: Array) -> Source:
    """The columns of a sparse source at host `positions`, with a column of 0 for each −1."""
    found = np.flatnonzero(positions >= 0)
    cells = np.ones(len(found), source.dtype), (positions[found], found)
    pick = partial(_times_sparse, sparse.csr_array(cells, (source.shape[1], len(positions))))
    if compat.is_dask_array(source):
        chunks = (source.chunks[0], (len(positions),))
        return source.rechunk({1: -1}).map_blocks(pick, chunks=chunks, meta=source._meta)
    source = by_rows(source)
    return source.mapped(pick, len(positions)) if isinstance(source, SparseFile) else pick(source)


def _times_sparse(right: Array, left: Array) -> Array:
    home = backend_of(left)
    with home.activate():
        return left.tocsr() @ moved(right, home)


def map_rows(
    function: Callable[..., Array], source: Source, shape: tuple[int, ...], *aligned: Array
) -> Source:
    """The floating source (n, *shape) that a NumPy function makes of each chunk of rows.

    The function also gets those rows of the `aligned` host matrices.
    """
    n_rows, dtype, home = source.shape[0], float_type(source), backend_of(source)
    if compat.is_dask_array(source):
        whole_rows = source.rechunk(dict.fromkeys(range(1, source.ndim), -1))
        return whole_rows.map_blocks(
            partial(_through_host, function, dtype),
            *(_beside(own, whole_rows) for own in aligned),
            chunks=(whole_rows.chunks[0], *shape),
            meta=home.asarray(np.empty((0,) * (1 + len(shape)), dtype)),
        )
    lazy = MappedRows(function, source, (n_rows, *shape), dtype, aligned)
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


def _beside(matrix: Array, lazy: Array) -> Array:
    """A matrix with the row chunks and the number of axes of a Dask array."""
    shaped = matrix.reshape(*matrix.shape, *[1] * (lazy.ndim - 2))
    return import_module("dask.array").from_array(
        shaped, (lazy.chunks[0], *shaped.shape[1:]), name=False
    )


def _through_host(
    function: Callable[..., Array], dtype: Any, chunk: Array, *aligned: Array
) -> Array:
    result = function(to_host(chunk), *(own.reshape(own.shape[:2]) for own in aligned))
    return backend_of(chunk).asarray(result.astype(dtype, copy=False))


def select_rows(source: Source, positions: Array) -> Source:
    """The rows at host `positions`, with a row of NaN for each −1."""
    if isinstance(source, SelectedRows):
        source, positions = source.source, np.where(positions < 0, -1, source.positions[positions])
    home, absent = backend_of(source), positions < 0
    if is_sparse(source) and absent.any():
        return SelectedRows(source, positions)
    if isinstance(source, SparseFile):
        return source.selected(positions)
    if isinstance(source, SparseColumns):
        return SparseColumns(select_sparse_columns(source.columns, positions))
    if is_sparse(source) and not compat.is_dask_array(source):
        return take_rows(source, positions, home, keep_sparse=True)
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


def columns_of(source: Source, positions: list[int]) -> Array:
    """(n, k) on the host, for rising positions."""
    if source.shape[1] == len(positions):
        return take_rows(source, slice(0, source.shape[0]), HOST)
    return map_over_rows(partial(_take_columns, positions), [source], HOST)[0]


def _take_columns(columns: list[int], chunk: Array) -> tuple[Array]:
    return (chunk[:, columns],)
