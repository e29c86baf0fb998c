"""What linear modules report when blocks lack rows: as in GCCA, each pair over its shared rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xgcca.solvers.core.algebra import reciprocal
from xgcca.solvers.linear.components.pairwise import as_seen_by_blocks, balanced
from xgcca.solvers.network.objective import Integrated, Network, outputs
from xgcca.solvers.network.samples import Layout, ModuleRows, Piece
from xgcca_backends import Array, eigh


class Pairwise(NamedTuple):
    network: Network
    mixture: Array
    """(B, H, K, 1): what `mixed` turns into the eigenvalues."""
    variates: Callable[[Piece], list[Array]]
    """As each module of a group must be multiplied with them, (B, M, H, n)."""


def over_shared_rows(layout: Layout, rows: ModuleRows, result: Integrated) -> Pairwise:
    xp, present, (n_members, count) = layout.backend.xp, rows.present, result.eigenvalues.shape
    assert present is not None
    weighted = present if rows.weights is None else present * rows.weights[:, None, :]
    shared = weighted @ present.mT / rows.total(layout.backend)[:, None, None]
    masses = xp.sqrt(xp.linalg.diagonal(shared))[..., None]
    overlap = shared * reciprocal(masses * masses.mT)
    # Any vectors with the outputs' covariances can stand for them.
    covariances = xp.reshape(result.covariances, (n_members, *(present.shape[1], count) * 2))
    by_component = xp.linalg.diagonal(xp.permute_dims(covariances, (0, 1, 3, 2, 4)))
    values, axes = eigh(xp.moveaxis(by_component, -1, 1))
    scores, shares = axes * xp.sqrt(xp.abs(values))[..., None, :], layout.shares[:, None, :, None]
    variates = xp.sum(shares * scores, axis=2) * reciprocal(result.eigenvalues)[..., None]
    gains, mixture, _ = balanced(scores, variates, shares, overlap)
    # A block that has fewer rows must not have larger scores for that.
    longest = xp.max(masses, axis=1, keepdims=True)
    by_module = xp.moveaxis(gains, 1, 2) * (masses / longest)[..., None]
    pairs = zip(layout.groups, result.network.heads, strict=True)
    heads = tuple(by_module[:, group.span, ...] * head for group, head in pairs)
    deviation = as_seen_by_blocks(scores * gains * shares, overlap)[1][..., None]
    factors = (
        (masses * reciprocal(overlap))[:, None, ...] * (shares * gains).mT * reciprocal(deviation)
    )
    return Pairwise(
        replace(result.network, heads=heads), mixture, partial(_as_seen, result.network, factors)
    )


def _as_seen(network: Network, factors: Array, piece: Piece) -> list[Array]:
    xp = piece.layout.backend.xp
    own = outputs(piece, network) * xp.sign(piece.weights_by_module())
    seen = piece.cast(xp.moveaxis(factors @ xp.moveaxis(own, 1, 2), 1, 2))
    return [seen[:, group.span, ...] for group in piece.layout.groups]
