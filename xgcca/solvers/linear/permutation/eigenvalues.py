"""GCCA's leading eigenvalue, step by step, after each block's rows are put in another order."""

from collections.abc import Sequence

from xgcca.solvers.core.algebra import norm
from xgcca.solvers.linear.carroll import leading_variates
from xgcca.solvers.linear.permutation.orders import Order
from xgcca.solvers.linear.updates.matrix import Whitened
from xgcca_backends import Array, gram, namespace


def stepwise_bases(
    blocks: list[Whitened], block_weights: Sequence[float], n_components: int
) -> list[tuple[list[Array], list[Array]]]:
    """For each component, the blocks without their own earlier scores, and their new scores."""
    xp = namespace(blocks[0].tau)
    steps = []
    for _ in range(n_components):
        bases = [block.basis.matrix() for block in blocks]
        variate = leading_variates(bases, block_weights, 1)[1]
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
    """(B, H): each step's leading eigenvalue, for row orders (B, blocks, n)."""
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
