"""Small operations on batches of row vectors."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from math import prod

from xgcca_backends import Array, backend_of, cholesky, eigh, inverse, matmul, namespace, read

TINY = 1e-300
EPSILON = {"float32": 2.0**-23, "float64": 2.0**-52}


def product(vectors: Array, matrices: Array) -> Array:
    """(B, …, a) times (B, a, b). A shared matrix meets all the vectors in one product."""
    if vectors.ndim == 3 and (vectors.shape[0] == 1 or matrices.shape[0] > 1):
        return matmul(vectors, matrices)
    xp = namespace(vectors)
    members = vectors.shape[0] if matrices.shape[0] > 1 else 1
    flat = xp.reshape(vectors, (members, prod(vectors.shape[:-1]) // members, vectors.shape[-1]))
    return xp.reshape(matmul(flat, matrices), (-1, *vectors.shape[1:-1], matrices.shape[-1]))


def dot(left: Array, right: Array) -> Array:
    """Inner products along the last axis, which is kept with length 1."""
    return namespace(left).vecdot(left, right)[..., None]


def length(vectors: Array) -> Array:
    """Along the last axis, which is dropped."""
    xp = namespace(vectors)
    return xp.sqrt(xp.vecdot(vectors, vectors))


def norm(vectors: Array) -> Array:
    """Along the last axis, which is kept with length 1."""
    return length(vectors)[..., None]


def unit(vectors: Array) -> Array:
    """Vectors of length 1. A zero vector stays zero."""
    xp = namespace(vectors)
    return vectors / (xp.sqrt(xp.vecdot(vectors, vectors)) + TINY)[..., None]


def reciprocal(values: Array, keep: Array | None = None) -> Array:
    """1 / values where `keep` (by default, where positive), and 0 elsewhere."""
    return 1 / namespace(values).where(values > 0 if keep is None else keep, values, float("inf"))


def join(arrays: list[Array], axis: int) -> Array:
    """Concatenate arrays of which some may be shared by all members."""
    xp = namespace(arrays[0])
    members = max(array.shape[0] for array in arrays)
    return xp.concat(
        [
            a if a.shape[0] == members else xp.broadcast_to(a, (members, *a.shape[1:]))
            for a in arrays
        ],
        axis=axis,
    )


def take_last(values: Array, index: Array) -> Array:
    """Entries (B, S, k) of values (B, S, p), through one flat index, which is the fastest way.

    The members may share either, and the S vectors may share the index.
    """
    backend = backend_of(values)
    xp = backend.xp
    held, count, size = values.shape
    index = xp.reshape(backend.arange(held * count) * size, (held, count, 1)) + index
    return xp.reshape(xp.take(xp.reshape(values, (-1,)), xp.reshape(index, (-1,))), index.shape)


def triangular_inverse(lower: Array) -> Array:
    """Of (B, p, p), by halves: products do most of the work, and skip most of the zeros."""
    half = lower.shape[-1] // 2
    if half < 64:
        return inverse(lower)
    result = namespace(lower).zeros_like(lower)
    result[:, :half, :half] = first = triangular_inverse(lower[:, :half, :half])
    result[:, half:, half:] = second = triangular_inverse(lower[:, half:, half:])
    result[:, half:, :half] = -second @ (lower[:, half:, :half] @ first)
    return result


def inverse_root(matrices: Array) -> Array:
    """Rows W with W K W' = I on the range of the semi-definite K (B, p, p), zero rows beyond."""
    xp = namespace(matrices)
    balance = reciprocal(xp.sqrt(xp.abs(xp.linalg.diagonal(matrices))))[..., None, :]
    values, vectors = eigh(balance.mT * matrices * balance)
    scale = xp.sqrt(reciprocal(values, values > 1e-12 * matrices.shape[-1] ** 0.5))
    return scale[..., None] * vectors.mT * balance


def shifted_factor(correlations: Array, epsilon: float) -> tuple[Array, float]:
    """The Cholesky factor of a semi-definite matrix, with the least shift that rounding allows."""
    backend = backend_of(correlations)
    size = correlations.shape[-1]
    shift = 4 * size * epsilon
    while True:
        factor, is_definite = cholesky(correlations + shift * backend.eye(size))
        if read(backend.xp.all(is_definite)) or shift > 1:
            return factor, shift
        shift *= 30


def polar(rows: Array) -> Array:
    """The nearest matrix with orthonormal rows."""
    left, _, right = namespace(rows).linalg.svd(rows, full_matrices=False)
    return left @ right


def spans(sizes: Iterable[int]) -> list[slice]:
    """Where parts of these sizes lie, one after another."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
