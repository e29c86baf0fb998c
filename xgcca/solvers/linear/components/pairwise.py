"""What a fit would show if no block lacked any row.

An operator is 0 in the rows that its block lacks, so the product of two blocks' scores is their
covariance times the overlap a_jk = N_jk / √(N_j N_k), where N_jk is the weight of the rows that
both have. The fit keeps that, since a pair with few rows should count for little. What is
reported is divided by it again. Scores are (B, H, J, m), and the overlap is (B, J, J).
"""

from typing import NamedTuple

from xgcca.solvers.core.algebra import TINY, dot, inverse_root, norm, reciprocal, unit
from xgcca.solvers.core.nuisance import label_sums
from xgcca_backends import Array, backend_of, namespace, seeded_normal

# Covariances that come from different rows need not be positive definite.
_RIDGE = 1e-3


def bounded(correlations: Array) -> Array:
    """Estimates from different rows can stray beyond ±1."""
    xp = namespace(correlations)
    return correlations / xp.maximum(xp.abs(correlations), xp.ones_like(correlations))


def pairwise_correlations(scores: Array, overlap: Array) -> Array:
    """(B, H, J, J), NaN for blocks that share no row. It takes each score's variance as known."""
    xp, scores = namespace(scores), unit(scores)
    values = bounded(scores @ scores.mT * reciprocal(overlap)[:, None, ...])
    return xp.where(overlap[:, None, ...] > 0, values, xp.nan)


def as_seen_by_blocks(parts: Array, overlap: Array) -> tuple[Array, Array]:
    """A sum of the blocks' `parts`, of unit variance, as each block must be multiplied with it.

    Also the deviation (B, H, 1) that the sum had.
    """
    xp = namespace(parts)
    views = reciprocal(overlap)[:, None, ...] @ parts
    deviation = xp.sqrt(xp.abs(xp.sum(dot(parts, views), axis=2)))
    return views * reciprocal(deviation)[..., None], deviation


class Balance(NamedTuple):
    """GCCA's solution, with the blocks' shares of each variate as complete rows would give them."""

    gains: Array
    """(B, H, J, 1): the factor of each block's score."""
    mixture: Array
    """(B, H, J, 1): c, for which the eigenvalue is c'Rc with the scores' correlations R."""
    eigenvalues: Array
    """(B, H)."""


def balanced(scores: Array, variates: Array, weights: Array, overlap: Array) -> Balance:
    """One step of the power method on the J × J problem that each variate's scores span.

    `weights` (J, 1) are those of the blocks.
    """
    xp = namespace(scores)
    parts = weights * xp.abs(dot(scores, variates[:, :, None, :]))
    reach = weights * norm(scores) * reciprocal(xp.sqrt(parts))
    before, correlations = unit(xp.sqrt(parts).mT).mT, pairwise_correlations(scores, overlap)
    after = reach * (_filled(correlations) @ (reach * before))
    attenuated = xp.sum(parts, axis=2, keepdims=True) + TINY
    after = unit(xp.maximum(after, before * attenuated / 10).mT).mT
    eigenvalues = mixed(reach * after, correlations)
    growth = xp.abs(eigenvalues)[..., None, None] / attenuated
    return Balance(after * reciprocal(before) * xp.sqrt(growth), reach * after, eigenvalues)


def mixed(mixture: Array, correlations: Array) -> Array:
    """c'Rc, (B, H)."""
    return (mixture.mT @ _filled(correlations) @ mixture)[..., 0, 0]


def _filled(correlations: Array) -> Array:
    """Blocks that never meet are taken to agree as the others do on average."""
    backend = backend_of(correlations)
    xp, is_unknown = backend.xp, backend.xp.isnan(correlations)
    known = xp.where(is_unknown, 0.0, 1 - backend.eye(correlations.shape[-1]))
    total = xp.sum(xp.where(is_unknown, 0.0, correlations) * known, axis=(-2, -1), keepdims=True)
    mean = total * reciprocal(xp.sum(known, axis=(-2, -1), keepdims=True))
    return xp.where(is_unknown, mean, correlations)


def part_covariance(parts: Array, overlap: Array | None) -> Array:
    """(B, J, J, H, H): between each two blocks' parts of a superblock's scores."""
    xp = namespace(parts)
    by_block = xp.moveaxis(parts, 2, 1)
    flat = xp.reshape(by_block, (parts.shape[0], -1, parts.shape[-1]))
    shape = by_block.shape[:3] + by_block.shape[1:3]
    products = xp.permute_dims(xp.reshape(flat @ flat.mT, shape), (0, 1, 3, 2, 4))
    return products if overlap is None else products * reciprocal(overlap)[..., None, None]


def completed(sums: Array, has: Array, covariance: Array) -> Array:
    """A superblock's scores (B, H, n), by regression on the `sums` of the parts that each row has.

    `has` (J, n) marks those, and `covariance` is from `part_covariance`.
    """
    backend = backend_of(sums)
    xp, (members, n_blocks, _, count, _) = backend.xp, covariance.shape
    keys = xp.sum(seeded_normal(0, (n_blocks, 1), has) * has, axis=0)
    distinct, codes = xp.unique_inverse(keys)
    size, ones = distinct.shape[0], xp.ones_like(has[:1, :])
    table = label_sums(xp.concat([ones, has])[None, ...], codes[None, :], size)[0, ...]
    patterns = (table[1:, :] / table[:1, :]).mT

    def summed(left: Array, right: Array) -> Array:
        pairs = xp.reshape(left[:, :, None] * right[:, None, :], (size, -1))
        flat = xp.reshape(covariance, (members, n_blocks**2, -1))
        return xp.reshape(pairs @ flat, (members, size, count, count))

    known = summed(patterns, patterns)
    root = inverse_root(known * (1 + _RIDGE * backend.eye(count)))
    slopes = summed(1 - patterns, patterns) @ root.mT @ root
    lacking = [
        xp.vecdot(xp.take(own, codes, axis=1), sums.mT) for own in xp.unstack(slopes, axis=2)
    ]
    return sums + xp.stack(lacking, axis=1)
