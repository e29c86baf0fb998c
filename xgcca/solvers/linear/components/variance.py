"""Loadings, and the share of each block's variance that its components explain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xgcca.solvers.core.algebra import TINY, dot, join, product, reciprocal, unit
from xgcca.solvers.linear.components.pairwise import as_seen_by_blocks, bounded
from xgcca.solvers.linear.data.in_place import WithGaps
from xgcca.solvers.linear.data.operators import Joined, Operator, Stored
from xgcca_backends import Array, namespace


@dataclass(frozen=True)
class Explained:
    """Of one block, before deflation."""

    loadings: Array
    """(B, H, p): correlations between components and variables."""
    share: Array
    """(B, H): the variance-weighted mean of their squares."""
    added_share: Array
    """(B, H): the same for what each component adds to the earlier ones."""
    spread: Array
    """(B, 1): the root of the block's total variance."""
    deviation: Array
    """(B, p): each preprocessed column's."""


def explained(operator: Operator, scores: Array, roots: Array | None) -> Explained:
    """For scores (B, H, m). With gaps, `roots` (B, m) are the rows' √(weight / N)."""
    xp = namespace(scores)
    scores, count = unit(scores), scores.shape[1]
    added: list[Array] = []
    for h in range(count):
        rest = scores[:, h : h + 1, :]
        for earlier in added:
            rest = rest - dot(rest, earlier) * earlier
        added.append(xp.where(dot(rest, rest) > 1e-20, unit(rest), 0.0))
    correlations, deviation = _correlations(operator, xp.concat([scores, *added], axis=1), roots)
    top = xp.max(deviation, axis=1, keepdims=True) + TINY
    variance = (deviation / top) ** 2
    total = xp.sum(variance, axis=1, keepdims=True)
    shares = xp.vecdot(correlations * correlations, variance[:, None, :]) / (total + TINY)
    return Explained(
        correlations[:, :count, :],
        shares[:, :count],
        shares[:, count:],
        top * xp.sqrt(total),
        deviation,
    )


def explained_pairwise(
    attenuated: Explained, operators: Sequence[Operator], parts: Array, overlap: Array
) -> Explained:
    """Of a superblock whose blocks lack rows. `parts` (B, H, J, m) add up to its scores."""
    xp = namespace(parts)
    loadings = join(pairwise_loadings(operators, parts, overlap), axis=-1)
    variances = (attenuated.deviation * reciprocal(attenuated.spread)) ** 2
    share = xp.vecdot(loadings * loadings, variances[:, None, :])
    added_share = attenuated.added_share * share * reciprocal(attenuated.share)
    return replace(attenuated, loadings=loadings, share=share, added_share=added_share)


def pairwise_loadings(operators: Sequence[Operator], parts: Array, overlap: Array) -> list[Array]:
    """(B, H, p) per block: correlations with the sum of `parts`, though blocks lack rows."""
    views = namespace(parts).unstack(as_seen_by_blocks(parts, overlap)[0], axis=2)
    return [bounded(_correlations(*pair, None)[0]) for pair in zip(operators, views, strict=True)]


def _correlations(operator: Operator, scores: Array, roots: Array | None) -> tuple[Array, Array]:
    """Of unit scores with each column, over the rows where it is observed; and its deviation."""
    if isinstance(operator, Joined):
        parts = [_correlations(part, scores, roots) for part in operator.parts]
        return join([c for c, _ in parts], axis=-1), join([d for _, d in parts], axis=-1)
    correlations = operator.back(scores) * reciprocal(operator.deviation)[:, None, :]
    if roots is None:
        return correlations, operator.deviation
    xp = namespace(scores)
    roots = roots[:, None, :]
    weight, total = _over_observed(operator, roots**2), xp.sum(roots**2, axis=2, keepdims=True)
    sums = _over_observed(operator, scores * roots)
    squares = _over_observed(operator, scores * scores) - sums**2 / (weight + TINY)
    # One row's worth of weight is lost to the mean, as in an unbiased variance.
    one_row = total / xp.sum(xp.astype(roots > 0, xp.float64), axis=2, keepdims=True)
    unbiased = xp.sqrt((total - one_row) * reciprocal(weight - one_row))[:, 0, :]
    return correlations * xp.sqrt(reciprocal(squares)), operator.deviation * unbiased


def _over_observed(operator: Operator, values: Array) -> Array:
    """(B, S, p or 1): sums of values (B, S, m) over the rows where each column is observed."""
    if isinstance(operator, WithGaps):
        return operator.observed_sums(values)
    if isinstance(operator, Stored) and operator.observed is not None:
        return product(values, operator.observed)
    return namespace(values).sum(values, axis=2, keepdims=True)


def inner_share(scores: list[Array], connection: Array, roots: Array | None) -> Array:
    """(B, H): the mean squared correlation between connected blocks' scores, each (B, H, m)."""
    xp = namespace(connection)
    stacked = xp.stack(scores, axis=2)
    if roots is not None:
        # Zeroing the gaps leaves later scores slightly off centre.
        constant = unit(roots)[:, None, None, :]
        stacked = stacked - dot(stacked, constant) * constant
    stacked = unit(stacked)
    return xp.sum(connection * (stacked @ stacked.mT) ** 2, axis=(2, 3)) / xp.sum(connection)
