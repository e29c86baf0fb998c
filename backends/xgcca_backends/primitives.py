"""The few operations that the Array API lacks, or leaves unsafe in a batch."""

from collections.abc import Sequence

import numpy as np

from xgcca_backends.device import Array, backend_of, namespace


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(−x)), through tanh, which neither overflows nor leaves the vector units."""
    result = namespace(x).tanh(0.5 * x)
    result *= 0.5
    result += 0.5
    return result


def gram(x: Array) -> Array:
    """x'x over the last two axes, in float64. The product runs in the precision of x."""
    xp = namespace(x)
    return xp.astype(x.mT @ x, xp.float64, copy=False)


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Eigenvalues in falling order, and eigenvectors as columns. Non-finite cells count as 0."""
    xp = namespace(matrices)
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(matrices), -matrices, 0.0))
    return -values, vectors


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """Lower factors of (..., p, p), and a mask (...) of success. A failed member gets I."""
    backend = backend_of(matrices)
    xp = backend.xp
    if backend.library == "torch":
        factors, status = xp.linalg.cholesky_ex(matrices)
        factors = xp.where((status == 0)[..., None, None], factors, xp.nan)
    else:
        factors = _cholesky_or_nan(matrices)
    # CuPy ignores the status code, so success is judged on the factor itself.
    pivots, diagonal = xp.linalg.diagonal(factors), xp.linalg.diagonal(matrices)
    rebuilt = xp.sum(factors * factors, axis=-1)
    succeeded = xp.all((pivots > 0) & (xp.abs(rebuilt - diagonal) <= 1e-3 * diagonal), axis=-1)
    identity = backend.eye(matrices.shape[-1], matrices.dtype)
    return xp.where(succeeded[..., None, None], factors, identity), succeeded


def _cholesky_or_nan(matrices: Array) -> Array:
    xp = namespace(matrices)
    try:
        return xp.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        # NumPy fails the whole batch for one member.
        if matrices.ndim == 2:
            return xp.full_like(matrices, xp.nan)
        return xp.stack([_cholesky_or_nan(member) for member in xp.unstack(matrices)])


def solve_positive(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Solve (..., p, p) against (..., p, k), with a mask of success. A failed member gets 0."""
    backend = backend_of(matrices)
    xp = backend.xp
    succeeded = cholesky(matrices)[1]
    mask = succeeded[..., None, None]
    safe = xp.where(mask, matrices, backend.eye(matrices.shape[-1], matrices.dtype))
    return xp.where(mask, xp.linalg.solve(safe, right), 0.0), succeeded


def scatter_add(index: Array, values: Array | None, size: int) -> Array:
    """Sums of `values` (n,) by `index` (n,), as float64 (size,). None counts the rows."""
    backend = backend_of(index)
    xp = backend.xp
    if backend.library in ("numpy", "cupy", "torch"):
        return xp.astype(xp.bincount(index, values, minlength=size), xp.float64, copy=False)
    members = xp.astype(backend.arange(size)[:, None] == index, xp.float64)
    return xp.sum(members if values is None else members * values, axis=1)


def seeded_normal(seed: int | Sequence[int], shape: tuple[int, ...], like: Array) -> Array:
    """Standard normal draws with the device and dtype of `like`, the same on every backend."""
    return backend_of(like).asarray(np.random.default_rng(seed).standard_normal(shape), like.dtype)


def synchronize(array: Array) -> None:
    """Wait until the device that holds `array` has finished its work."""
    backend = backend_of(array)
    if backend.library == "cupy":
        backend.device.synchronize()
    elif backend.is_gpu:
        backend.xp.cuda.synchronize(backend.device)
