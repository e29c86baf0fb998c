"""From the blocks' scores, each (n, H), to the common variates of GCCA and NGCANO."""

from collections.abc import Sequence

from xgcca_backends import Array, backend_of, cholesky, gram, inverse, namespace


def common_variates(
    scores: Sequence[Array | None],
    present: Sequence[Array | None] | None,
    block_weights: Sequence[float],
) -> Array:
    """(n, H): the weighted mean of the scores of the blocks that each row has."""
    total: Array = 0.0
    weight: Array = 0.0
    for own, has, share in zip(scores, present or [None] * len(scores), block_weights, strict=True):
        if own is not None:
            rows = backend_of(own).full((1, 1), share) if has is None else share * has[:, None]
            total, weight = total + rows * own, weight + rows
    return total / namespace(total).where(weight > 0, weight, float("inf"))


def orthonormaliser(
    variates: Array, weights: Array | None, has: Array | None
) -> tuple[Array, Array]:
    """The centre (H,) and triangular matrix (H, H) that make variates (n, H) orthonormal."""
    xp = namespace(variates)
    weights = xp.ones_like(variates[:, 0]) if weights is None else weights
    weights = weights if has is None else weights * has
    centre = weights @ variates / xp.sum(weights)
    factor = cholesky(gram((variates - centre) * xp.sqrt(weights)[:, None]))[0]
    return centre, inverse(factor).mT
