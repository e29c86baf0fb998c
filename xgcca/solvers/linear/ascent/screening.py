"""Starts for sparse weights: single variables that covary most with another block's.

A few shared variables among thousands leave no trace in a block's leading components, and sweeps
from anywhere else settle on noise. But any one of them, as a score, leads to the rest.

No matrix of cross-covariances is formed. A column x has the sum of squared covariances x'BB'x with
a block B, which needs only the eigenvectors of BB'. That screens a few dozen columns, and those
alone are compared with B's, by a high power that a few large covariances dominate.
"""

from collections.abc import Sequence

from xgcca.solvers.core.algebra import TINY, dot, join, unit
from xgcca.solvers.linear.data.operators import Operator
from xgcca.solvers.linear.problem import Problem
from xgcca_backends import Array, backend_of, eigh, gram, namespace, seeded_normal

# Up to this length of a score the spectrum is exact. Beyond, random probes of the columns give it.
_EXACT_LENGTH = 1024
_FEW_PROBES, _MANY_PROBES = 32, 256
_FEWEST_KEPT, _MOST_KEPT = 32, 512
# With many blocks, a variable is compared with only a few, so that the cost grows as theirs does.
_MOST_PARTNERS = 4
_CHUNK_CELLS = 1 << 22


def screened_scores(
    operators: Sequence[Operator], problem: Problem, component: int, count: int
) -> Array | None:
    """Up to `count` unit scores (B, ·, m) of the best variables, or None with no sparse block.

    The operators are deflated, with a superblock last.
    """
    is_sparse = [spec.is_sparse for spec in problem.specs[component]]
    scores, merits = [], []
    for j, operator in enumerate(operators):
        # Screening is cheaper and surer against the narrower of a strongly linked pair.
        partners = [
            other
            for k, other in enumerate(operators)
            if 2 * problem.connection[j][k] > max(problem.connection[j])
            and not (is_sparse[k] and other.width > operator.width)
        ][:_MOST_PARTNERS]
        if is_sparse[j] and partners:
            scores.append(_screened(operator, partners, (problem.seed, component, j)))
            merits.append(
                sum(_eighth_powers(other, scores[-1]) for other in partners) / len(partners)
            )
    if not scores:
        return None
    return _best_unalike(unit(join(scores, axis=1)), join(merits, axis=1), count)


def _screened(operator: Operator, partners: list[Operator], seed: tuple[int, ...]) -> Array:
    """(B, kept, m): the columns with the largest sums of squares, over the longest's length."""
    backend, width = operator.backend, operator.width
    xp = backend.xp
    kept = min(max(round((2 * width) ** 0.5), width // 50, _FEWEST_KEPT), _MOST_KEPT)
    kept = min(kept, 2 * sum(other.width for other in partners))
    best = backend.arange(width)[None, :]
    if 2 * kept < width:
        values, vectors = _spectrum(partners, seed)
        # The columns of a few dense factors would take every place, so most go by the rest.
        weights = xp.stack([_without_spikes(values), values], axis=1)
        vectors = vectors / _longest(operator)
        sums: Array = sum(
            weights[:, :, chunk] @ operator.back(vectors[:, chunk, :]) ** 2
            for chunk in _chunks(vectors, operator)
        )
        order = xp.argsort(-sums, axis=2, stable=False)
        best = xp.concat([order[:, 0, :kept], order[:, 1, : kept // 2]], axis=1)
    if best.shape[0] == 1:
        return operator.columns(best[0, :]).mT / _longest(operator)
    picks = (best[:, chunk, None] == backend.arange(width) for chunk in _chunks(best, operator))
    columns = [operator.times(xp.astype(own, xp.float64)) for own in picks]
    return join(columns, axis=1) / _longest(operator)


def _spectrum(blocks: list[Operator], seed: tuple[int, ...]) -> tuple[Array, Array]:
    """Eigenvalues (B, k) and eigenvectors (B, k, m) of Σ BB', or of a random estimate of it."""
    backend, length = blocks[0].backend, blocks[0].n_scores
    width = sum(block.width for block in blocks)
    if length < width and length <= _EXACT_LENGTH:
        kernel = sum(block.kernel() / _longest(block) ** 2 for block in blocks)
        # The diagonal of a wide block's kernel tells only which rows are large or weigh most.
        values, vectors = eigh(kernel * (1 - backend.eye(length)))
        return values, vectors.mT
    count = min(max(width // 4, _FEW_PROBES), _MANY_PROBES)
    if length <= _EXACT_LENGTH or width <= count:
        probes = join([block.matrix().mT / _longest(block) for block in blocks], axis=1)
    else:
        probes = sum(
            block.times(seeded_normal((*seed, k), (1, count, block.width), block.deviation))
            / _longest(block)
            for k, block in enumerate(blocks)
        )
    values, turn = eigh(gram(probes.mT))
    return values, unit(turn.mT @ probes)


def _without_spikes(values: Array) -> Array:
    """Falling eigenvalues (B, k), with the median in place of those far above the bulk."""
    count = values.shape[1]
    upper, middle, lower = (values[:, count * k // 4, None] for k in (1, 2, 3))
    return namespace(values).where(values > middle + 2 * (upper - lower), middle, values)


def _eighth_powers(operator: Operator, scores: Array) -> Array:
    """(B, K, 1) for scores (B, K, m)."""
    sums = []
    for chunk in _chunks(scores, operator):
        squares = (operator.back(scores[:, chunk, :]) / _longest(operator)) ** 2
        squares *= squares
        sums.append(dot(squares, squares))
    return join(sums, axis=1)


def _best_unalike(scores: Array, merits: Array, count: int) -> Array:
    """One after another, each time discounting the scores that correlate with the last."""
    xp, chosen = namespace(scores), []
    for _ in range(min(count, scores.shape[1])):
        best = xp.argmax(merits, axis=1, keepdims=True)
        chosen.append(
            xp.astype(best == backend_of(best).arange(scores.shape[1]), xp.float64) @ scores
        )
        merits = merits * (1 - dot(scores, chosen[-1]) ** 2) ** 16
    return join(chosen, axis=1)


def _longest(operator: Operator) -> Array:
    return operator.backend.xp.max(operator.deviation, axis=1)[:, None, None] + TINY**0.5


def _chunks(vectors: Array, operator: Operator) -> list[slice]:
    """Of the vectors' axis 1, so that their products with the block stay small."""
    members, count = max(vectors.shape[0], operator.deviation.shape[0]), vectors.shape[1]
    step = max(_CHUNK_CELLS // (members * operator.width), 8)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
