"""Operations on a chunk that may be a compressed sparse matrix, of SciPy or of CuPy."""

from collections.abc import Callable, Sequence
from copy import copy
from importlib import import_module
from math import prod
from typing import Any

from scipy import sparse

from xgcca_backends.device import Array, Backend, backend_of, is_sparse_matrix


def holds_sparse(backend: Backend) -> bool:
    """Whether the backend's library has sparse matrices."""
    return backend.library in ("numpy", "cupy")


def sparse_library(backend: Backend) -> Any:
    return import_module("cupyx.scipy.sparse") if backend.library == "cupy" else sparse


def moved(matrix: Array, backend: Backend) -> Array:
    """A sparse matrix on a backend that holds them."""
    if (home := backend_of(matrix)) == backend:
        return matrix
    if home.library == "cupy":
        return moved(matrix.get(), backend)
    # cuSPARSE has no integers.
    values = matrix.data.astype("float32" if matrix.dtype == "float32" else "float64", copy=False)
    return sparse_library(backend).csr_matrix(_with_values(matrix, values))


def transposed(matrix: Array) -> Array:
    """The last two axes swapped, without a copy."""
    if not sparse.issparse(matrix):
        return matrix.T if is_sparse_matrix(matrix) else matrix.mT
    other = sparse.csc_array if matrix.format == "csr" else sparse.csr_array
    return _view(other, matrix.shape[::-1], matrix.data, matrix.indices, matrix.indptr)


def row_range(matrix: Array, rows: slice) -> Array:
    """Consecutive rows of a CSR matrix, without a copy."""
    if not sparse.issparse(matrix):
        return matrix[rows]
    first, stop, _ = rows.indices(matrix.shape[0])
    starts = matrix.indptr[first : stop + 1]
    cells, shape = slice(starts[0], starts[-1]), (stop - first, matrix.shape[1])
    parts = matrix.data[cells], matrix.indices[cells], starts - starts[0]
    return _view(sparse.csr_array, shape, *parts)


def _view(kind: Any, shape: tuple[int, ...], values: Array, indices: Array, starts: Array) -> Array:
    """SciPy's constructors copy a slice of a larger array, which takes as long as a product."""
    matrix = kind(shape, dtype=values.dtype)
    matrix.data, matrix.indices, matrix.indptr = values, indices, starts
    return matrix


def map_cells(function: Callable[[Array], Array], matrix: Array) -> Array:
    """An elementwise function that maps 0 to 0. A sparse cell must be stored only once."""
    if is_sparse_matrix(matrix):
        return _with_values(matrix, function(matrix.data))
    return function(matrix)


def _with_values(matrix: Array, values: Array) -> Array:
    result = copy(matrix)
    result.data = values
    return result


def sparse_as(matrix: Array, dtype: Any) -> Array:
    """`astype` would copy the indices too, and sort them."""
    return _with_values(matrix, matrix.data.astype(dtype, copy=False))


def sparse_less(matrix: Array, origin: Array) -> Array:
    """matrix − origin in float64, each cell stored once. It fills the columns where origin ≠ 0."""
    backend = backend_of(matrix)
    xp, n_rows = backend.xp, matrix.shape[0]
    matrix = sparse_as(matrix, xp.float64)
    (columns,) = xp.nonzero(origin)
    if not columns.size and matrix.has_canonical_format:
        return matrix
    starts = backend.arange(n_rows + 1) * columns.size
    parts = xp.tile(origin[columns], (n_rows,)), xp.tile(columns, (n_rows,)), starts
    return matrix - sparse_library(backend).csr_matrix(parts, shape=matrix.shape)


def sparse_side_by_side(chunks: Sequence[Array], origin: Array, factors: Array | None) -> Array:
    """Chunks, dense or sparse, as one CSR matrix less `origin`, times `factors` (n, chunks)."""
    library, parts, start = sparse_library(backend_of(origin)), [], 0
    for index, chunk in enumerate(chunks):
        own = origin[start : (start := start + prod(chunk.shape[1:]))]
        if is_sparse_matrix(chunk):
            part = sparse_less(chunk, own)
        else:
            part = library.csr_matrix(chunk.reshape(-1, own.size) - own)
        parts.append(part if factors is None else sparse_scaled(part, factors[:, index, None]))
    return library.hstack(parts, format="csr")


def sparse_scaled(matrix: Array, factors: Array) -> Array:
    """Rows multiplied by factors (n, 1), or columns by (1, p)."""
    return matrix.multiply(factors).tocsr()
