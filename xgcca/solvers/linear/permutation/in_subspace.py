"""The steps of a test of blocks too large to factorise. Each member grows its own subspace."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca.solvers.linear.data.operators import Deflatable, Operator
from xgcca.solvers.linear.permutation.criteria import is_deflated, with_new_links
from xgcca.solvers.linear.permutation.rearranged import RearrangedOperator
from xgcca.solvers.linear.permutation.stepwise import Removed, Statistic, stepwise
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.saturation import Shrinkage
from xgcca.solvers.linear.subspace.criterion import leading_criterion, only_component
from xgcca.solvers.linear.subspace.growth import Effort
from xgcca.solvers.linear.subspace.variates import variates_in_subspace
from xgcca_backends import Array

# A statistic typically falls short by the square of its tolerance, and the observed one is treated
# alike. Eigenvalues include the blocks' own variance, and so differ by much less than criteria.
_CRITERION_TOL, _EIGENVALUE_TOL, _MAX_ROUNDS = 0.1, 0.02, 30


def criteria_in_subspace(
    operators: Sequence[Deflatable], weights: list[Array], problem: Problem, growing: Sequence[int]
) -> Statistic:
    effort = Effort(tuple(growing), _CRITERION_TOL, _MAX_ROUNDS)
    problems = [only_component(with_new_links(problem, h), s) for h, s in enumerate(problem.specs)]
    solvers = [partial(leading_criterion, problem=own, effort=effort) for own in problems]
    return _steps(operators, weights, solvers, partial(is_deflated, problem))


def eigenvalues_in_subspace(
    operators: Sequence[Deflatable],
    weights: list[Array],
    taus: Sequence[float],
    block_weights: Sequence[float],
    growing: Sequence[int],
) -> Statistic:
    effort = Effort(tuple(growing), _EIGENVALUE_TOL, _MAX_ROUNDS)
    chosen = Shrinkage([(tau,) for tau in taus], [(1.0,)] * len(taus))

    def eigenvalue(moved: Sequence[Operator]) -> Array:
        return variates_in_subspace(moved, chosen, block_weights, 1, effort).eigenvalues[:, 0]

    return _steps(operators, weights, [eigenvalue] * weights[0].shape[1], lambda j, h: True)


def _steps(
    operators: Sequence[Deflatable],
    weights: list[Array],
    solvers: Sequence[Callable[[Sequence[Operator]], Array]],
    loses_score: Callable[[int, int], bool],
) -> Statistic:
    steps, removed = [partial(_solved, solvers[0], operators)], list[Removed]()
    for h in range(1, len(solvers)):
        scores = {
            j: operator.times(weights[j][:, h - 1 : h, :])
            for j, operator in enumerate(operators)
            if loses_score(j, h)
        }
        operators = [
            own.without_score(scores[j])[0] if j in scores else own
            for j, own in enumerate(operators)
        ]
        steps.append(partial(_solved, solvers[h], operators))
        removed.append(scores)
    return partial(stepwise, steps, removed, None)


def _solved(
    solver: Callable[[Sequence[Operator]], Array],
    operators: Sequence[Operator],
    moves: Sequence[Rearrangement],
) -> Array:
    moved = list(map(RearrangedOperator.of, operators, moves))
    for j, (own, move) in enumerate(zip(moved, moves, strict=True)):
        # A subspace counts its members by this axis.
        shape = (move.n_members, own.width)
        moved[j] = replace(own, deviation=own.backend.xp.broadcast_to(own.deviation, shape))
    return solver(moved)
