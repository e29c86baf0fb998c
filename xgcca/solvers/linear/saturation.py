"""Where the ranks alone force a correlation of 1, and the ridge that GCCA then takes by default.

Blocks of ranks r and s, among N free rows, share a score whenever r + s > N, and one of rank N
matches any score. Such a block's projector gives way to A (κI + A'A)⁻¹ A', whose eigenvalues also
lie between 0 and 1. That is τ = κ/(1 + κ), with the block's term multiplied by 1 − τ.

κ is the most that chance adds to the variance of any direction of p uncorrelated columns:
(1 + √(p/N))² − 1 times their mean variance, by the law of Marchenko and Pastur.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from xgcca.solvers.core.algebra import join, reciprocal
from xgcca.solvers.linear.data.operators import Operator
from xgcca_backends import Array, namespace, read

Taus: TypeAlias = Sequence[tuple[float | None, ...]]
"""Per block, one τ or one for each candidate. None is 0, unless that forces a correlation."""


class Shrinkage(NamedTuple):
    """Per block, one value or one for each member."""

    taus: list[tuple[float, ...]]
    gains: list[tuple[float, ...]]
    """What multiplies the block's term: 1 − τ where τ was chosen here, else 1."""
    is_forced: Array | None = None
    """(B, J): the block was given a τ of 0, and that forces a correlation of 1."""


def shrinkage(
    operators: Sequence[Operator],
    taus: Taus,
    block_weights: Sequence[float],
    ranks: Sequence[Array] | None = None,
) -> Shrinkage:
    """Without the `ranks`, each (B,), the columns that vary count as independent."""
    backend = operators[0].backend
    xp = backend.xp
    given = [tuple(tau or 0.0 for tau in own) for own in taus]
    free = join([operator.free_rows for operator in operators], axis=1)
    widest = sorted(op.width for op, own in zip(operators, given, strict=True) if min(own) == 0)
    if not widest or sum(widest[-2:]) < read(xp.min(free)):
        return Shrinkage(given, [(1.0,)] * len(taus))

    def by_block(values: Sequence[Sequence[float]]) -> Array:
        return join([backend.asarray(own, "float64")[:, None] for own in values], axis=1)

    widths = join([_total(operator.deviation > 0) for operator in operators], axis=1)
    known = widths if ranks is None else join([rank[:, None] for rank in ranks], axis=1)
    known, counts = xp.minimum(known, free), backend.asarray(block_weights, "float64") > 0
    tau = by_block(given)
    is_open = by_block([[value is None for value in own] for own in taus]) > 0
    ratio = widths * reciprocal(free)
    variance = join([_total(operator.deviation**2) for operator in operators], axis=1)
    ridge = (ratio + 2 * xp.sqrt(ratio)) * variance * reciprocal(widths)
    shrinks = is_open & _are_forced(known, free, tau == 0, counts)
    gain = xp.where(shrinks, 1 / (1 + ridge), 1.0)
    tau = xp.where(shrinks, ridge * gain, tau)
    chosen, gains = ([tuple(own) for own in read(values.mT)] for values in (tau, gain))
    return Shrinkage(chosen, gains, _are_forced(known, free, tau == 0, counts))


def _total(values: Array) -> Array:
    xp = namespace(values)
    return xp.sum(xp.astype(values, xp.float64), axis=1, keepdims=True)


def _are_forced(ranks: Array, free: Array, is_unshrunk: Array, counts: Array) -> Array:
    """(B, J). Only blocks that have a weight can form a pair."""
    xp = namespace(ranks)
    own = xp.where(is_unshrunk & counts, ranks, 0.0)[:, :, None]
    overlap = own + own.mT - xp.maximum(free[:, :, None], free[:, None, :])
    overlap = xp.triu(overlap, k=1) + xp.tril(overlap, k=-1)
    return xp.any(overlap > 0, axis=2) | (is_unshrunk & (ranks >= free))
