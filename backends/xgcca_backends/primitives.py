"""The few operations that the Array API lacks, or leaves unsafe or slow in a batch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import cho_solve

from xgcca_backends.device import Array, backend_of, is_sparse_matrix, namespace
from xgcca_backends.sparse import transposed

# SciPy has its own threads, and waking them outweighs its gain on a smaller matrix.
_LEAST_PARTIAL_ORDER = 250

# From this order, SciPy's loop over a batch is quicker than factorising again.
_LOOPED_ORDER = 64


def matmul(a: Array, b: Array) -> Array:
    """a @ b, for stacks of which one may be a large transposed view. CuPy would copy that.

    Of two matrices, b may be sparse.
    """
    if type(b) is np.ndarray:
        return a @ b
    if is_sparse_matrix(b):
        return (transposed(b) @ a.mT).mT
    return a @ b if (backend := backend_of(a)).library != "cupy" else backend.cuda.matmul(a, b)


def inner_products(a: Array, b: Array) -> Array:
    """a @ b.mT for stacks (..., p, n) and (..., q, n) with a long last axis."""
    backend = backend_of(a)
    return backend.cuda.inner_products(a, b) if backend.library == "cupy" else a @ b.mT


def gram(x: Array) -> Array:
    """x'x over the last two axes, in float64. The product runs in the precision of x."""
    backend = backend_of(x)
    if is_sparse_matrix(x):
        product = (transposed(x) @ x).toarray()
    else:
        product = backend.cuda.gram(x) if backend.library == "cupy" else x.mT @ x
    return backend.xp.astype(product, backend.xp.float64, copy=False)


def side_by_side(chunks: Sequence[Array], origin: Array, dtype: Any) -> Array:
    """Chunks unfolded and joined, less `origin`, as a new array. Rounding to `dtype` comes last."""
    backend = backend_of(origin)
    xp = backend.xp
    exact = dtype if all(chunk.dtype == dtype for chunk in chunks) else xp.float64
    parts = [xp.reshape(chunk, (chunk.shape[0], -1)) for chunk in chunks]
    if backend.library == "cupy":
        return backend.cuda.side_by_side(parts, xp.astype(origin, exact, copy=False), dtype)
    values = xp.concat([xp.astype(part, exact, copy=False) for part in parts], axis=1)
    values -= xp.astype(origin, exact)
    return xp.astype(values, dtype, copy=False)


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Eigenvalues in falling order, and eigenvectors as columns. Non-finite cells count as 0."""
    backend = backend_of(matrices)
    xp = backend.xp
    negated = xp.where(xp.isfinite(matrices), -matrices, 0.0)
    if backend.library == "cupy":
        values, vectors = backend.cuda.factorize(xp.linalg.eigh, negated)
    else:
        values, vectors = xp.linalg.eigh(negated)
    return -values, vectors


def leading_eigh(matrices: Array, count: int) -> tuple[Array, Array]:
    """The first `count` results of `eigh` for (B, p, p)."""
    order = matrices.shape[-1]
    is_large = order >= max(_LEAST_PARTIAL_ORDER, 8 * count)
    if not (is_large and isinstance(matrices, np.ndarray) and np.isfinite(matrices).all()):
        values, vectors = eigh(matrices)
        return values[..., :count], vectors[..., :count]
    pairs = [
        linalg.eigh(-matrix, subset_by_index=(0, count - 1), overwrite_a=True, check_finite=False)
        for matrix in matrices
    ]
    return -np.stack([pair[0] for pair in pairs]), np.stack([pair[1] for pair in pairs])


def eigvalsh(matrices: Array) -> Array:
    """The eigenvalues alone, as `eigh` gives them: in falling order."""
    backend = backend_of(matrices)
    xp = backend.xp
    negated = xp.where(xp.isfinite(matrices), -matrices, 0.0)
    if backend.library == "cupy":
        return -backend.cuda.factorize(lambda stack: (xp.linalg.eigvalsh(stack),), negated)[0]
    return -xp.linalg.eigvalsh(negated)


def add_to_diagonal(matrices: Array, values: Array) -> Array:
    """(..., p, p) with `values` (..., p) added to their diagonals. It may overwrite them."""
    xp, order = namespace(matrices), matrices.shape[-1]
    cells = xp.reshape(matrices, (*matrices.shape[:-2], order * order))
    cells[..., :: order + 1] += values
    return xp.reshape(cells, matrices.shape)


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """Lower factors of (..., p, p), and a mask (...) of success. A failed member gets I."""
    backend = backend_of(matrices)
    xp = backend.xp
    if backend.library == "torch":
        factors, status = xp.linalg.cholesky_ex(matrices)
        factors = xp.where((status == 0)[..., None, None], factors, xp.nan)
    elif backend.library == "cupy":
        (factors,) = backend.cuda.factorize(lambda stack: (xp.linalg.cholesky(stack),), matrices)
    else:
        factors = _or_nan(xp.linalg.cholesky, matrices)
    # CuPy ignores the status code, so success is judged on the factor itself.
    pivots, diagonal = xp.linalg.diagonal(factors), xp.linalg.diagonal(matrices)
    rebuilt = xp.vecdot(factors, factors)
    faithful = (rebuilt > 0.999 * diagonal) & (rebuilt < 1.001 * diagonal)
    succeeded = xp.all((pivots > 0) & faithful, axis=-1)
    factors = xp.where(succeeded[..., None, None], factors, 0.0)
    return add_to_diagonal(factors, xp.astype(~succeeded[..., None], factors.dtype)), succeeded


def solve_positive(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Solve (..., p, p) against (..., p, k), with a mask of success. A failed member gets 0."""
    backend = backend_of(matrices)
    xp = backend.xp
    factors, succeeded = cholesky(matrices)
    if backend.library == "cupy":
        solutions = backend.cuda.solve_factored(factors, right)
    elif backend.library == "torch":
        solutions = xp.cholesky_solve(right, factors)
    elif backend.library == "numpy" and matrices.shape[-1] >= _LOOPED_ORDER:
        solutions = cho_solve((factors.mT, False), right, check_finite=False)
    else:
        # The standard has no triangular solve. A failed member's factor is I.
        safe = xp.where(succeeded[..., None, None], matrices, factors)
        solutions = _or_nan(xp.linalg.solve, safe, right)
    succeeded = succeeded & xp.all(xp.isfinite(solutions), axis=(-2, -1))
    return xp.where(succeeded[..., None, None], solutions, 0.0), succeeded


def inverse(matrices: Array) -> Array:
    """Of (..., p, p). A singular member's result is meaningless, and does not fail the others."""
    backend = backend_of(matrices)
    xp = backend.xp
    if backend.library == "cupy":
        return backend.cuda.factorize(lambda stack: (xp.linalg.inv(stack),), matrices)[0]
    if backend.library == "torch":
        return xp.linalg.inv_ex(matrices)[0]
    return _or_nan(xp.linalg.inv, matrices)


def _or_nan(routine: Callable[..., Array], *stacks: Array) -> Array:
    """NumPy fails a whole batch for one member. Here only that member fails, with NaN."""
    xp = namespace(stacks[0])
    try:
        return routine(*stacks)
    except np.linalg.LinAlgError:
        batch = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
        if not batch:
            return xp.full_like(stacks[-1], xp.nan)
        members = [xp.unstack(xp.broadcast_to(stack, batch + stack.shape[-2:])) for stack in stacks]
        return xp.stack([_or_nan(routine, *member) for member in zip(*members, strict=True)])


def scatter_add(index: Array, values: Array | None, size: int) -> Array:
    """Sums of `values` (n,) by `index` (n,), as float64 (size,). None counts the rows."""
    backend = backend_of(index)
    xp = backend.xp
    if backend.library == "cupy":
        return backend.cuda.scatter_add(index, values, size)
    values = None if values is None else xp.astype(values, xp.float64, copy=False)
    if backend.library in ("numpy", "torch"):
        return xp.astype(xp.bincount(index, values, minlength=size), xp.float64, copy=False)
    members = backend.arange(size)[:, None] == index
    return xp.sum(
        xp.astype(members, xp.float64) if values is None else xp.where(members, values, 0.0), axis=1
    )


def seeded_normal(seed: int | Sequence[int], shape: tuple[int, ...], like: Array) -> Array:
    """Standard normal draws with the device and dtype of `like`, the same on every backend."""
    return backend_of(like).asarray(np.random.default_rng(seed).standard_normal(shape), like.dtype)


def quiet_overflow() -> AbstractContextManager[Any]:
    """For code that tests its own results for overflow. Only NumPy would warn of it."""
    return np.errstate(over="ignore", invalid="ignore")


def synchronize(array: Array) -> None:
    """Wait until the device that holds `array` has finished its work."""
    backend = backend_of(array)
    if backend.library == "cupy":
        backend.device.synchronize()
    elif backend.is_gpu:
        backend.xp.cuda.synchronize(backend.device)
