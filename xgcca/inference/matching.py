"""Matching each draw's components to the observed ones, in order and in sign.

A match is a signed permutation matrix (B, H, H), whose row k picks the draw's component that
stands for the observed component k.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from xgcca.solvers.core.algebra import unit
from xgcca_backends import Array, backend_of, namespace, to_host


def unit_scores(scores: Array, weights: Array) -> Array:
    """Scores (..., n, H) as vectors (..., H, n) whose products are correlations."""
    xp = namespace(scores)
    values = xp.where(weights > 0, xp.astype(scores.mT, xp.float64), 0.0)
    peak = xp.max(xp.abs(values), axis=-1, keepdims=True)
    values = values / xp.where(peak > 0, peak, 1.0)
    return unit((values - (values @ weights)[..., None] / xp.sum(weights)) * weights**0.5)


def match_components(
    observed: Sequence[Array], drawn: Sequence[Array], common_sign: bool
) -> tuple[list[Array], Array]:
    """A host match for each block, from `unit_scores` (H_j, n) and (B, H_j, n).

    All blocks share one order. They share the signs too if they approximate common variates.
    With the matches come the matched draws' scores as combinations of the observed ones, (B, H, H).
    """
    xp, counts = namespace(observed[0]), [own.shape[0] for own in observed]
    products = [draws @ own.mT for own, draws in zip(observed, drawn, strict=True)]
    flat = to_host(xp.concat([xp.reshape(p, (p.shape[0], -1)) for p in products], axis=1))
    similar = np.zeros((len(counts), len(flat), max(counts), max(counts)))
    for block, part in enumerate(np.split(flat, np.cumsum(np.square(counts))[:-1], axis=1)):
        count = counts[block]
        similar[block, :, :count, :count] = np.nan_to_num(part).reshape(-1, count, count).mT
    guide = np.broadcast_to(similar.sum(axis=0), similar.shape) if common_sign else similar
    # A component can stand in only for one that the same blocks have.
    holders = np.sum(np.arange(max(counts))[:, None] < counts, axis=1)
    order = _assigned(np.where(holders[:, None] == holders, np.abs(guide).sum(axis=0), -np.inf))
    matches = np.where(guide < 0, -order, order)
    overlaps = sum(
        np.pad(to_host(own @ own.mT), (0, max(counts) - own.shape[0])) for own in observed
    )
    mixtures = (matches @ similar.mT).sum(axis=0) @ np.linalg.pinv(np.nan_to_num(overlaps))
    return [m[:, :count, :count] for m, count in zip(matches, counts, strict=True)], mixtures


def are_turned(mixtures: Array) -> Array:
    """(B, H, H): whether a draw turns two components more than halfway to an even mixture."""
    own = np.abs(np.linalg.diagonal(mixtures))
    return (
        np.abs(mixtures * mixtures.mT) > np.tan(np.pi / 8) ** 2 * own[..., None] * own[:, None, :]
    )


def match_factors(observed: Sequence[Array], drawn: Sequence[Array]) -> list[Array]:
    """One block's factors (B, H, R, p_m) with their terms in order, each with the observed sign."""
    backend = backend_of(observed[0])
    xp = backend.xp
    cosines = to_host(
        xp.stack([unit(own) @ unit(draws).mT for own, draws in zip(observed, drawn, strict=True)])
    )
    order = _assigned(np.abs(cosines.prod(axis=0)))
    matches = backend.asarray(np.where(cosines < 0, -order, order))
    return [matches[mode, ...] @ draws for mode, draws in enumerate(drawn)]


def _assigned(gains: Array) -> Array:
    """The permutation matrices (..., H, H) that collect the most gain."""
    size = gains.shape[-1]
    picks = [linear_sum_assignment(own, maximize=True)[1] for own in gains.reshape(-1, size, size)]
    return np.eye(size)[picks].reshape(gains.shape)
