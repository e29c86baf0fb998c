"""Carroll's GCCA: the common variates are the leading eigenvectors of Σ_j ω_j A_j M_j⁻¹ A_j'.

With τ = 0 each term is the projector on a block's columns. Each block is whitened once. The
variates are then the leading singular vectors of all the whitened blocks, side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xgcca.solvers.core.algebra import EPSILON, dot, join, norm, reciprocal
from xgcca.solvers.core.integrator import NULL_EIGENVALUE
from xgcca.solvers.core.signs import upright
from xgcca.solvers.linear.components.pairwise import balanced
from xgcca.solvers.linear.components.scoring import BlockMap, ScoreMap
from xgcca.solvers.linear.components.variance import pairwise_loadings
from xgcca.solvers.linear.data.operators import Stored
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.data.spectrum import Spectrum, spectrum
from xgcca.solvers.linear.saturation import Shrinkage, Taus, shrinkage
from xgcca.solvers.linear.subspace.leading import leading_scores
from xgcca.solvers.linear.updates.matrix import Whitened
from xgcca_backends import Array, backend_of, namespace


@dataclass(frozen=True)
class Variates:
    """The solution on some operators, with its signs still open."""

    eigenvalues: Array
    """(B, H)."""
    variates: Array
    """(B, H, m), orthonormal."""
    weights: tuple[Array, ...]
    """(B, H, p) per block: to its best approximation of the variates."""
    rank: Array
    """(B,): of all the blocks together, up to H."""
    block_ranks: tuple[Array | None, ...]
    """(B,) per block, where the solver had to find it."""
    is_unrelated: Array
    """(B,): the blocks' first scores are exactly uncorrelated."""
    converged: Array
    """(B,), or (1,) for all."""


@dataclass(frozen=True)
class CarrollFit:
    found: Variates
    shrinkage: Shrinkage
    score_map: ScoreMap
    """To each block's best approximation of variates with F'F = I over the rows."""
    loadings: tuple[Array, ...]
    """(B, H, p) per block."""
    mixture: Array | None
    """If blocks lack rows: what `pairwise.mixed` turns into the eigenvalues."""


def carroll(
    prepared: Prepared, taus: Taus, block_weights: Sequence[float], n_components: int
) -> CarrollFit:
    """`block_weights` sum to 1."""
    operators = prepared.operators
    at_most = shrinkage(operators, taus, block_weights)
    spectra = [
        spectrum(operator, min(tau or 0.0 for tau in given), unit_free=max(own) == 0)
        for operator, given, own in zip(operators, taus, at_most.taus, strict=True)
    ]
    chosen = at_most
    if at_most.is_forced is not None:
        chosen = shrinkage(operators, taus, block_weights, [own.rank for own in spectra])
    found = variates_of(spectra, chosen, block_weights, n_components)
    return signed(found, chosen, prepared, block_weights)


def variates_of(
    spectra: Sequence[Spectrum],
    chosen: Shrinkage,
    block_weights: Sequence[float],
    n_components: int,
) -> Variates:
    backend = backend_of(spectra[0].values)
    xp = backend.xp
    taus, gains = (
        [backend.asarray(v, "float64")[:, None, None] for v in own] for own in chosen[:2]
    )
    blocks = list(map(Whitened.of, spectra, taus))
    bases = [
        block.basis.matrix() if set(own) == {1.0} else block.basis.matrix() * xp.sqrt(gain)
        for block, gain, own in zip(blocks, gains, chosen.gains, strict=True)
    ]
    eigenvalues, variates, rank = leading_variates(bases, block_weights, n_components)
    coordinates = [gain * b.basis.project(variates) for b, gain in zip(blocks, gains, strict=True)]
    pairs = list(zip(blocks, coordinates, strict=True))
    firsts = join([block.basis.combine(own[:, :1, :]) for block, own in pairs], axis=1)
    products = xp.abs(firsts @ firsts.mT)
    return Variates(
        eigenvalues,
        variates,
        tuple(block.weights((own,)) for block, own in pairs),
        rank,
        tuple(own.rank for own in spectra),
        xp.sum(products, axis=(1, 2)) <= (1 + 1e-13) * xp.linalg.trace(products),
        backend.full((1,), True, xp.bool),
    )


def signed(
    found: Variates, chosen: Shrinkage, prepared: Prepared, block_weights: Sequence[float]
) -> CarrollFit:
    xp, operators = namespace(found.variates), prepared.operators
    weights, mixture = found.weights, None
    if prepared.overlap is None:
        loadings = [o.back(found.variates) * reciprocal(o.deviation)[:, None, :] for o in operators]
    else:
        pairs = zip(operators, weights, strict=True)
        scores = join([operator.times(own)[:, :, None, :] for operator, own in pairs], axis=2)
        shares = backend_of(scores).asarray(list(block_weights), "float64")[:, None]
        gains, mixture, eigenvalues = balanced(scores, found.variates, shares, prepared.overlap)
        found = replace(found, eigenvalues=eigenvalues)
        loadings = pairwise_loadings(operators, scores * gains * shares, prepared.overlap)
        weights = tuple(own * gains[:, :, j, :] for j, own in enumerate(weights))
    sign = upright(join(loadings, axis=-1))
    root = xp.sqrt(xp.max(join(list(prepared.divisors), axis=1), axis=1))[:, None, None]
    maps = []
    for own, standardiser in zip(weights, prepared.standardisers, strict=True):
        own = sign * own / root
        maps.append(BlockMap(standardiser, own, own))
    signed_loadings = tuple(sign * own for own in loadings)
    return CarrollFit(found, chosen, ScoreMap(tuple(maps)), signed_loadings, mixture)


def leading_variates(
    bases: list[Array], block_weights: Sequence[float], n_components: int
) -> tuple[Array, Array, Array]:
    """The eigenvalues, variates and rank, from each block's whitened scores (B, r, m)."""
    features = join([w**0.5 * basis for w, basis in zip(block_weights, bases, strict=True)], axis=1)
    xp, lengths = namespace(features), norm(features)[..., 0]
    whole = Stored(
        values=features.mT,
        deviation=lengths,
        noise=xp.zeros_like(lengths),
        free_rows=xp.full_like(lengths[:, :1], features.shape[2]),
        n_scores=features.shape[2],
        epsilon=EPSILON["float64"],
    )
    scores = leading_scores(whole, n_components)
    values = dot(scores, scores)
    is_real = values > NULL_EIGENVALUE
    return (
        xp.where(is_real, values, 0.0)[..., 0],
        scores * xp.sqrt(reciprocal(values, is_real)),
        xp.sum(xp.astype(is_real, xp.float64), axis=(1, 2)),
    )
