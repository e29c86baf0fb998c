"""A few leading eigenpairs of a large matrix, by the block Lanczos method.

The block is as wide as the number of pairs wanted, so repeated eigenvalues are all found. The test
of convergence would stall a GPU, which takes the full decomposition instead.
"""

import numpy as np

from xgcca_backends.device import Array
from xgcca_backends.primitives import eigh

_LEAST_ORDER, _ORDER_PER_PAIR = 250, 100
_STEPS_PER_TEST = 8
_TOLERANCE = 1e-13


def leading_eigh(matrices: Array, count: int) -> tuple[Array, Array]:
    """The first `count` results of `eigh` for (B, p, p)."""
    is_large = matrices.shape[-1] >= max(_LEAST_ORDER, _ORDER_PER_PAIR * count)
    if is_large and isinstance(matrices, np.ndarray) and np.isfinite(matrices).all():
        values, vectors = zip(*(_lanczos(matrix, count) for matrix in matrices), strict=True)
        return np.stack(values), np.stack(vectors)
    return _by_full_decomposition(matrices, count)


def _by_full_decomposition(matrices: Array, count: int) -> tuple[Array, Array]:
    values, vectors = eigh(matrices)
    return values[..., :count], vectors[..., :count]


def _lanczos(matrix: Array, count: int) -> tuple[Array, Array]:
    # A spectrum so crowded that it needs a larger basis is quicker to decompose in full.
    basis, images = np.empty((2, len(matrix) // 4, len(matrix)))
    block = np.random.default_rng(0).standard_normal((count, len(matrix)))
    for step, end in enumerate(range(count, len(basis) + 1, count), start=1):
        earlier = basis[: end - count]
        for _ in range(2):
            block = np.linalg.qr((block - (block @ earlier.T) @ earlier).T)[0].T
        basis[end - count : end] = block
        images[end - count : end] = block = block @ matrix
        if step % _STEPS_PER_TEST == 0:
            values, turn = _by_full_decomposition(basis[:end] @ images[:end].T, count)
            vectors = turn.T @ basis[:end]
            residual = np.linalg.norm(turn.T @ images[:end] - values[:, None] * vectors)
            skew = np.linalg.norm(vectors @ vectors.T - np.eye(count))
            if residual <= _TOLERANCE * abs(values[0]) and skew <= _TOLERANCE:
                return values, vectors.T
    return _by_full_decomposition(matrix, count)
