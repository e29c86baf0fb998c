"""Sparse sources that are not one CSR matrix in memory: files, and matrices stored by columns."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from xgcca_backends.device import Array, is_sparse_matrix
from xgcca_backends.sparse import transposed

# Wanted rows within a span of this many stored cells are read together.
_SPAN = 1 << 20


@dataclass(frozen=True)
class SparseFile:
    """A CSR matrix whose cells are in one-dimensional HDF5 or Zarr arrays."""

    data: Any
    indices: Any
    indptr: Array
    shape: tuple[int, int]

    @property
    def dtype(self) -> Any:
        return self.data.dtype.newbyteorder("=")

    @property
    def nnz(self) -> int:
        return int(self.indptr[-1])

    def __getitem__(self, rows: slice | Array) -> Array:
        """A CSR matrix in memory, for consecutive rows or for positions."""
        if not isinstance(rows, slice):
            places, parts = zip(*self.pieces(np.asarray(rows)), strict=True)
            return sparse.vstack(parts, format="csr")[np.argsort(np.concatenate(places))]
        first, stop, _ = rows.indices(self.shape[0])
        starts = self.indptr[first : stop + 1]
        cells = slice(int(starts[0]), int(starts[-1]))
        starts = (starts - starts[0]).astype(_index_type(cells.stop - cells.start))
        parts = np.asarray(self.data[cells], self.dtype), self.indices[cells], starts
        return sparse.csr_array(parts, shape=(stop - first, self.shape[1]))

    def pieces(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Some places in `rows`, and the rows named there, until all are read in file order."""
        order = np.argsort(rows, kind="stable")
        cuts = np.flatnonzero(np.diff(self.indptr[rows[order]] // _SPAN)) + 1
        for places in np.split(order, cuts):
            wanted = rows[places]
            first, last = (wanted[0], wanted[-1]) if len(wanted) else (0, -1)
            yield places, self[first : last + 1][wanted - first]

    def selected(self, rows: Array) -> Array:
        """The rows at these positions, in a temporary file."""
        return _rewritten(lambda: self.pieces(rows), (len(rows), self.shape[1]), self.dtype)

    def mapped(self, function: Callable[[Array], Array], width: int) -> Array:
        """What a function from CSR to CSR makes of the rows, in a temporary file."""
        return _rewritten(
            lambda: ((rows, function(self[rows])) for rows in self._spans()),
            (self.shape[0], width),
            self.dtype,
        )

    def flipped(self) -> Array:
        """The transpose as a CSR matrix, in a temporary file."""

        def pieces() -> Iterator[tuple[slice, Array]]:
            for rows in self._spans():
                part = self[rows]
                starts = np.pad(part.indptr, (rows.start, self.shape[0] - rows.stop), mode="edge")
                yield slice(None), sparse.csc_array((part.data, part.indices, starts), shape)

        shape = self.shape[::-1]
        return _rewritten(pieces, shape, self.dtype)

    def _spans(self) -> Iterator[slice]:
        cuts = np.flatnonzero(np.diff(self.indptr[:-1] // max(_SPAN, 4 * self.shape[1]))) + 1
        return (slice(*ends) for ends in pairwise([0, *cuts.tolist(), self.shape[0]]))


@dataclass(frozen=True)
class SparseColumns:
    """A CSC matrix. Products go through its columns, so it is rearranged only to give rows."""

    columns: Any
    """The transpose: a CSR matrix or a `SparseFile`."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.columns.shape[1], self.columns.shape[0]

    @property
    def dtype(self) -> Any:
        return self.columns.dtype

    @property
    def nnz(self) -> int:
        return int(self.columns.nnz)

    @cached_property
    def rows(self) -> Array:
        """The same matrix as CSR."""
        return flipped(self.columns)


def flipped(matrix: Any) -> Array:
    """The transpose of a CSR matrix or a `SparseFile`, as a CSR matrix."""
    return transposed(matrix).tocsr() if is_sparse_matrix(matrix) else matrix.flipped()


def _rewritten(
    pieces: Callable[[], Iterable[tuple[Any, Array]]], shape: tuple[int, int], dtype: Any
) -> Array:
    """A CSR matrix on disk. Each piece is some of its rows, and cells to append to them."""
    counts = np.zeros(shape[0], np.int64)
    for rows, part in pieces():
        counts[rows] += _cells_by_row(part)
    total = int(counts.sum())
    index_type = _index_type(max(total, *shape))
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(index_type)
    data, indices = scratch_array((total,), dtype), scratch_array((total,), index_type)
    ends = starts[:-1].copy()
    for rows, part in pieces():
        part = part.tocsr()
        lengths = np.diff(part.indptr)
        places = np.repeat(ends[rows] - part.indptr[:-1], lengths) + np.arange(part.nnz)
        data[places], indices[places] = part.data, part.indices
        ends[rows] += lengths
    return sparse.csr_array((data, indices, starts), shape=shape)


def _index_type(largest: int) -> Any:
    return np.int32 if largest < 2**31 else np.int64


def _cells_by_row(matrix: Array) -> Array:
    if matrix.format == "csr":
        return np.diff(matrix.indptr)
    return np.bincount(matrix.indices, minlength=matrix.shape[0])


def scratch_array(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array in a temporary file, which goes when the array does."""
    n_bytes, folder = prod(shape) * np.dtype(dtype).itemsize, tempfile.gettempdir()
    # Writing to a memory map on a full disk kills the process.
    if n_bytes > shutil.disk_usage(folder).free:
        raise ValueError(
            f"Rearranging a block needs a temporary file of {n_bytes / 2**20:,.0f} MiB, and "
            f"{folder} has no room for it. Set TMPDIR to a folder that has."
        )
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape) if n_bytes else np.empty(shape, dtype)
