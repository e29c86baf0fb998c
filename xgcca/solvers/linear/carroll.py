"""Carroll's GCCA: the common variates are the leading eigenvectors of Σ_j ω_j A_j M_j⁻¹ A_j'.

With τ = 0 each term is the projector on a block's columns. Each block is whitened once, and the
integrator that NGCANO also uses solves the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xgcca.solvers.integrator import integrate
from xgcca.solvers.linear.algebra import join, norm, reciprocal
from xgcca.solvers.linear.kinds import Whitened
from xgcca.solvers.linear.orders import Order
from xgcca.solvers.linear.preprocessing import Prepared
from xgcca.solvers.linear.scoring import BlockMap, ScoreMap
from xgcca.solvers.linear.signs import leading_sign
from xgcca.solvers.linear.spectrum import spectrum
from xgcca_backends import Array, backend_of, gram, namespace


@dataclass(frozen=True)
class CarrollFit:
    eigenvalues: Array
    """(D, H)."""
    variates: Array
    """(D, H, m), orthonormal."""
    score_map: ScoreMap
    """To each block's best approximation of variates with F'F = I over the rows."""
    rank: Array
    """(D,): of all the blocks together, up to H."""
    block_ranks: tuple[Array, ...]
    is_unrelated: Array
    """(D,): the blocks' first scores are exactly uncorrelated."""

    def loadings(self, prepared: Prepared) -> list[Array]:
        """(D, H, p) per block."""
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
    eigenvalues, variates, rank = _integrate(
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
    lengths = [operator.deviation[:, None, :] for operator in prepared.operators]
    sign = leading_sign(join([w * own for w, own in zip(weights, lengths, strict=True)], axis=-1))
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


def _integrate(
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


def stepwise_bases(
    blocks: list[Whitened], block_weights: Sequence[float], n_components: int
) -> list[tuple[list[Array], list[Array]]]:
    """For each component, the blocks without their own earlier scores, and their new scores."""
    xp = namespace(blocks[0].tau)
    steps = []
    for _ in range(n_components):
        bases = [block.basis.matrix() for block in blocks]
        variate = _integrate(bases, block_weights, 1)[1]
        deflated, scores = [], []
        for block in blocks:
            coordinates = block.basis.project(variate)
            # An exhausted block has only rounding error left, which must not become a score.
            coordinates = xp.where(norm(coordinates) > 1e-10, coordinates, 0.0)
            score = block.basis.combine(coordinates)
            deflated.append(block.without_own_score(score, block.weights((coordinates,))))
            scores.append(score)
        steps.append((bases, scores))
        blocks = deflated
    return steps


def permuted_eigenvalues(
    steps: list[tuple[list[Array], list[Array]]], block_weights: Sequence[float], rows: Array
) -> Array:
    """(D, H): each step's leading eigenvalue, for row orders (D, blocks, n)."""
    xp = namespace(rows)
    orders = [Order(rows[:, j, :]) for j in range(rows.shape[1])]
    values = []
    for bases, scores in steps:
        parts = zip(orders, bases, block_weights, strict=True)
        features = xp.concat(
            [order.apply(weight**0.5 * basis) for order, basis, weight in parts], axis=1
        )
        smaller = features if features.shape[1] > features.shape[2] else features.mT
        values.append(xp.linalg.eigvalsh(gram(smaller))[:, -1])
        orders = [order.keeping(score) for order, score in zip(orders, scores, strict=True)]
    # Ties between exhausted steps must not be decided by rounding.
    return xp.round(xp.stack(values, axis=1) * 1e12) / 1e12
