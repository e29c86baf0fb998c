"""The one sign rule. A criterion leaves signs open, and they are settled in this order:

1. Linked blocks' scores correlate positively, as far as the criterion allows.
2. Scores rise with a response.
3. The largest loadings are positive, and so are the largest entries of a tensor's factors.

Signs are arrays of ±1 with a last axis of length 1. They depend only on correlations and factors,
so not on the order of the rows, nor on how the fit was computed.
"""

from collections.abc import Sequence

from xgcca.solvers.core.algebra import TINY, dot
from xgcca_backends import Array, backend_of, eigh, namespace

# Far above the error of a fit, so that a tie, as between two categories, is one on every route.
_TIE = 1e-3


def sign_of(values: Array) -> Array:
    """±1, with 1 for 0."""
    xp = namespace(values)
    return 1 - 2 * xp.astype(values < 0, values.dtype)


def upright(vectors: Array) -> Array:
    """The sign (…, 1) that makes the largest entries of vectors (…, p) positive."""
    return sign_of(_balance(vectors))


def _balance(vectors: Array) -> Array:
    """(…, 1), from −1 to 1: a vote among the entries above half the largest, by their excess.

    Small entries have no say, however many they are. The last voter breaks a tie.
    """
    backend = backend_of(vectors)
    xp = backend.xp
    sizes = xp.abs(vectors)
    excess = xp.maximum(2 * sizes - xp.max(sizes, axis=-1, keepdims=True), xp.zeros_like(sizes))
    votes = xp.copysign(excess, vectors)
    place = xp.argmax(xp.astype(xp.flip(excess, axis=-1) > 0, xp.int8), axis=-1, keepdims=True)
    last = xp.take_along_axis(vectors, vectors.shape[-1] - 1 - place, axis=-1)
    total = dot(excess, excess)
    return dot(votes, excess) / xp.where(total > TINY, total, 1.0) + _TIE * sign_of(last)


def agreeing(links: Array) -> Array:
    """Signs (…, J, 1) that make the weighted correlations (…, J, J) of connected blocks positive.

    If no signs can make them all so, the strongest prevail. The first block keeps its own.
    """
    signs = sign_of(eigh(links)[1][..., :1])
    return signs * signs[..., :1, :]


def upright_factors(factors: Sequence[Array], sign: Array) -> list[Array]:
    """Factors (…, p_i) whose outer product is `sign` (…, 1) times that of the given ones.

    Where they cannot all be upright, the one that is most mixed in sign gives way, or else the
    shortest, which is the least likely to be a spectrum.
    """
    xp = namespace(sign)
    balances = [_balance(factor) for factor in factors]
    by_length = sorted(range(len(factors)), key=lambda i: (factors[i].shape[-1], -i))
    claims = [xp.abs(own) + 0.1 * by_length.index(i) for i, own in enumerate(balances)]
    weakest = xp.argmin(xp.concat(claims, axis=-1), axis=-1, keepdims=True)
    signs = [sign_of(own) for own in balances]
    for own in signs:
        sign = sign * own
    return [
        factor * xp.where(weakest == i, sign * own, own)
        for i, (factor, own) in enumerate(zip(factors, signs, strict=True))
    ]
