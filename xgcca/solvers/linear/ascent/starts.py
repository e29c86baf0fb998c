"""Where sweeps begin.

The first start is each block's leading singular vector. A few leading scores are found once, and
deflating that sketch gives later components theirs. The next few starts are aimed: at the variables
that sparse blocks share, and where the sketches agree most. The rest are random combinations of
columns. Nothing here depends on the order of the rows, or on how the block is held.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from xgcca.solvers.core.algebra import TINY, dot, join, norm, unit
from xgcca.solvers.linear.ascent.screening import screened_scores
from xgcca.solvers.linear.data.operators import Operator
from xgcca.solvers.linear.data.spectrum import Spectrum, spectrum
from xgcca.solvers.linear.problem import AIMED_STARTS, Problem
from xgcca.solvers.linear.updates.kronecker import Kronecker
from xgcca.solvers.linear.updates.matrix import BlockSolver, Whitened
from xgcca_backends import Array, backend_of, eigh, leading_eigh, namespace, seeded_normal

_SPARE_VECTORS = 4
# Up to this size a Gram matrix costs no more than the passes of subspace iteration.
_EXACT_SIZE = 64
# Enough to leave a saddle point that symmetric data put the leading vector on.
_NUDGE = 1e-3


@dataclass(frozen=True)
class Sketch:
    leading: Array
    """(B, k, m): the leading left singular vectors, times their singular values."""
    random: Array
    """(B, S, m): scores of random weights."""
    is_deflated: bool = False

    @classmethod
    def of(
        cls,
        operator: Operator,
        solver: BlockSolver,
        problem: Problem,
        block: int,
    ) -> Self:
        n_starts, seed = problem.n_starts, (problem.seed, block)
        if problem.has_closed_form:
            # Any score will do, for the response or for a block that is unrelated to it.
            draws = seeded_normal(seed, (1, 1, operator.width), operator.deviation)
            score = unit(operator.times(draws))
            return cls(score, score)
        size = min(operator.width, operator.n_scores)
        count = min(len(problem.specs) + _SPARE_VECTORS, size)
        known = solver.spectrum if isinstance(solver, Whitened) else None
        metric = solver.inverse_metric if isinstance(solver, Kronecker) else None
        if known is None and metric is None and size <= _EXACT_SIZE:
            known = spectrum(operator, 1.0)
        n_draws = n_starts if known is not None else max(n_starts, count)
        draws = seeded_normal(seed, (1, n_draws, operator.width), operator.deviation)
        if known is not None and known.balance is not None:
            draws = draws * known.balance[:, None, :]
        random = operator.times(draws)
        if known is None:
            leading = _subspace_iteration(operator, metric or (lambda g: g), random[:, :count, :])
        else:
            leading = known.scores[:, :count, :]
        return cls(leading / (norm(leading[:, :1, :]) + TINY), unit(random[:, :n_starts, :]))

    def without(self, score: Array) -> Self:
        score = unit(score)
        leading, random = (rows - (rows @ score.mT) * score for rows in (self.leading, self.random))
        return type(self)(leading, unit(random), True)

    def refreshed(self, known: Spectrum) -> Self:
        """With the exact leading vectors of the deflated block."""
        leading = known.scores[:, : self.leading.shape[1], :]
        return type(self)(leading / (norm(leading[:, :1, :]) + TINY), self.random)

    def targets(self) -> Array:
        """(B, S, m): the leading vector for the first start, random ones for the others."""
        backend = backend_of(self.leading)
        xp = backend.xp
        first = self.leading[:, :1, :]
        if self.is_deflated:
            first = unit(eigh(self.leading @ self.leading.mT)[1].mT[:, :1, :] @ self.leading)
        nudge = self.random[:, :1, :]
        first = xp.where(dot(first, nudge) < 0, -first, first) + _NUDGE * nudge
        if self.random.shape[1] == 1:
            return first
        return xp.where((backend.arange(self.random.shape[1]) == 0)[:, None], first, self.random)


def starting_targets(
    operators: Sequence[Operator], sketches: Sequence[Sketch], problem: Problem, component: int
) -> list[Array]:
    """(B, S, m) for each block."""
    if problem.has_closed_form:
        return [sketch.random for sketch in sketches]
    targets = [sketch.targets() for sketch in sketches]
    if not (n_aimed := min(problem.n_starts - 1, AIMED_STARTS)):
        return targets
    xp = namespace(targets[0])
    n_screened = min(n_aimed, 1 if any(spec.has_factors for spec in problem.specs[0]) else 2)
    screened = screened_scores(operators, problem, component, n_screened)
    aims = [[] if screened is None else [screened] for _ in targets]
    if n_joint := n_aimed - sum(own.shape[1] for own in aims[0]):
        for own, joint in zip(
            aims, _joint_aims([s.leading for s in sketches], problem, n_joint), strict=True
        ):
            own.append(joint)
    results = []
    for own, parts in zip(targets, aims, strict=True):
        aimed, first = join(parts, axis=1), own[:, :1, :]
        # A block with no part in an agreement is left with its own start.
        aimed = unit(xp.where(dot(aimed, first) < 0, -aimed, aimed) + _NUDGE * first)
        results.append(join([first, aimed, own[:, 1 + aimed.shape[1] :, :]], axis=1))
    return results


def _joint_aims(leading: list[Array], problem: Problem, count: int) -> list[Array]:
    """For each block, (B, count, m): what the sketches of those connected to it share with its own.

    Blocks that begin from their own leading vectors can each keep a different factor.
    """
    backend = backend_of(leading[0])
    xp = backend.xp
    vectors = join(leading, axis=1)
    owners = backend.asarray([j for j, own in enumerate(leading) for _ in range(own.shape[1])])
    links = xp.take(backend.asarray(problem.connection, "float64"), owners, axis=1)
    links = links / xp.max(links)
    products = xp.take(links, owners, axis=0) * (vectors @ vectors.mT)
    shares = leading_eigh(products, min(count, vectors.shape[1]))[1].mT
    return [(links[j, :] * shares) @ vectors for j in range(len(leading))]


def _subspace_iteration(
    operator: Operator, inverse_metric: Callable[[Array], Array], scores: Array
) -> Array:
    """About the leading eigenvectors of A M⁻¹ A', times their singular values."""
    xp = namespace(scores)
    basis = xp.linalg.qr(scores.mT)[0].mT
    basis = xp.linalg.qr(operator.times(unit(inverse_metric(operator.back(basis)))).mT)[0].mT
    images = operator.back(basis)
    squares, turn = eigh(inverse_metric(images) @ images.mT)
    return xp.sqrt(xp.abs(squares))[..., None] * (turn.mT @ basis)
