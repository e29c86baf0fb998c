"""Carroll's GCCA: the common variates are the leading eigenvectors of Σ_j ω_j A_j M_j⁻¹ A_j'.

With τ = 0 each term is the projector on a block's columns. Each block is whitened once, and the
integrator that NGCANO also uses solves the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xgcca.solvers.core.algebra import join, reciprocal
from xgcca.solvers.core.integrator import integrate
from xgcca.solvers.core.signs import upright
from xgcca.solvers.linear.components.scoring import BlockMap, ScoreMap
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.data.spectrum import spectrum
from xgcca.solvers.linear.updates.matrix import Whitened
from xgcca_backends import Array, backend_of, gram, namespace


@dataclass(frozen=True)
class CarrollFit:
    eigenvalues: Array
    """(B, H)."""
    variates: Array
    """(B, H, m), orthonormal."""
    score_map: ScoreMap
    """To each block's best approximation of variates with F'F = I over the rows."""
    rank: Array
    """(B,): of all the blocks together, up to H."""
    block_ranks: tuple[Array, ...]
    is_unrelated: Array
    """(B,): the blocks' first scores are exactly uncorrelated."""

    def loadings(self, prepared: Prepared) -> list[Array]:
        """(B, H, p) per block."""
        return [
            operator.back(self.variates) * reciprocal(operator.deviation)[:, None, :]
            for operator in prepared.operators
        ]


def whitened_blocks(prepared: Prepared, taus: Sequence[tuple[float, ...]]) -> list[Whitened]:
    """Each block's τ is one value, or one for each candidate."""
    return [
        Whitened.of(
            spectrum(operator, min(tau), unit_free=max(tau) == 0),
            operator.backend.asarray(tau, "float64")[:, None, None],
        )
        for operator, tau in zip(prepared.operators, taus, strict=True)
    ]


def carroll(
    prepared: Prepared, blocks: list[Whitened], block_weights: Sequence[float], n_components: int
) -> CarrollFit:
    """`block_weights` sum to 1."""
    xp = namespace(blocks[0].tau)
    eigenvalues, variates, rank = leading_variates(
        [b.basis.matrix() for b in blocks], block_weights, n_components
    )
    coordinates = [block.basis.project(variates) for block in blocks]
    weights = [block.weights((own,)) for block, own in zip(blocks, coordinates, strict=True)]
    firsts = join(
        [b.basis.combine(own[:, :1, :]) for b, own in zip(blocks, coordinates, strict=True)],
        axis=1,
    )
    products = xp.abs(firsts @ firsts.mT)
    is_unrelated = xp.sum(products, axis=(1, 2)) <= (1 + 1e-13) * xp.linalg.trace(products)
    loadings = [
        op.back(variates) * reciprocal(op.deviation)[:, None, :] for op in prepared.operators
    ]
    sign = upright(join(loadings, axis=-1))
    maps = []
    for own, standardiser, divisor in zip(
        weights, prepared.standardisers, prepared.divisors, strict=True
    ):
        own = sign * own / xp.sqrt(divisor)[:, :, None]
        maps.append(BlockMap(standardiser, own, own))
    ranks = tuple(block.spectrum.rank for block in blocks)
    return CarrollFit(
        eigenvalues, sign * variates, ScoreMap(tuple(maps)), rank, ranks, is_unrelated
    )


def leading_variates(
    bases: list[Array], block_weights: Sequence[float], n_components: int
) -> tuple[Array, Array, Array]:
    backend = backend_of(bases[0])
    xp = backend.xp
    n_scores = bases[0].shape[-1]
    if sum(basis.shape[1] for basis in bases) <= n_scores:
        features = join(bases, axis=1)
        shares = [
            w for w, basis in zip(block_weights, bases, strict=True) for _ in range(basis.shape[1])
        ]
        result = integrate(gram(features.mT), backend.asarray(shares, "float64"), n_components)
        return result.eigenvalues, result.common.mT @ features, result.rank
    # More features than rows: the mean projector is the smaller matrix, and its own Gram matrix.
    projector = sum(w * gram(basis) for w, basis in zip(block_weights, bases, strict=True))
    result = integrate(projector, backend.full((n_scores,), 1.0), n_components)
    return (
        result.eigenvalues,
        xp.sqrt(result.eigenvalues)[..., None] * result.common.mT,
        result.rank,
    )
