"""The criterion that each component of RGCCA or MGCCA reaches on rearranged rows.

Whatever deflation the model uses, a test regresses each block on its own earlier scores: the other
deflations leave an earlier factor in the blocks, where it would be found again. Members of a batch
share every factorisation, and are searched from the starts that a fit uses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from xgcca.solvers.core.algebra import TINY, inverse_root, join, product
from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca.solvers.linear import costs
from xgcca.solvers.linear.components.deflation import (
    DeflatedBlock,
    Found,
    after_own_score,
    best_component,
    first_block,
    given_tau,
)
from xgcca.solvers.linear.data.operators import Deflatable, Operator, Stored, joined
from xgcca.solvers.linear.permutation.rearranged import rearranged
from xgcca.solvers.linear.permutation.stepwise import Removed, Statistic, in_coordinates, stepwise
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.updates.matrix import dense_basis
from xgcca_backends import Array, eigvalsh, gram, namespace


@dataclass(frozen=True)
class _Step:
    problem: Problem
    component: int
    blocks: list[DeflatedBlock]
    narrow: list[int]
    """Blocks with too few columns to lose every earlier score. Only the superblock then does."""
    loadings: Array | None
    """(1, h, Σp): orthonormal rows that span the earlier superblock scores' loadings on those."""

    def __call__(self, moves: Sequence[Rearrangement]) -> Array:
        blocks = list(map(rearranged, self.blocks, moves))
        if self.problem.superblock:
            whole = self._superblock([block.operator for block in blocks])
            blocks.append(_block(whole, self.problem, self.component, len(blocks)))
        return best_component(blocks, self.problem, self.component).criterion

    def _superblock(self, operators: list[Operator]) -> Operator:
        parts = [own for j, own in enumerate(operators) if j not in self.narrow]
        if self.loadings is not None:
            narrow = joined(tuple(operators[j] for j in self.narrow))
            values = narrow.matrix()
            values = values - (values @ self.loadings.mT) @ self.loadings
            parts.append(Stored(values=values, **narrow.facts()))
        whole = joined(tuple(parts))
        return replace(whole, free_rows=whole.free_rows + self.component)


def permuted_criteria(
    operators: Sequence[Deflatable], weights: list[Array], problem: Problem, is_tall: bool
) -> Statistic:
    """From the fit's `weights` (1, H_j, p), a superblock's last. Every τ must be a number."""
    # The criterion's error is the square of the scores'.
    problem = replace(problem, tol=problem.tol**0.5 / 3)
    narrow = [_narrow(operators, weights, problem, h) for h in range(len(problem.specs))]
    operators, bases = in_coordinates(operators) if is_tall else (operators, None)
    first = blocks = [
        _block(operator.keeping_kernel(), problem, 0, j) for j, operator in enumerate(operators)
    ]
    steps, removed = list[Statistic](), list[Removed]()
    for h, specs in enumerate(problem.specs):
        if h:
            blocks, scores = list(blocks), Removed()
            for j, block in enumerate(blocks):
                if is_deflated(problem, j, h) and j not in narrow[h][0]:
                    own = weights[j][:, h - 1 : h, :]
                    scores[j] = block.operator.times(own)
                    blocks[j] = after_own_score(block, Found(own, scores[j], None, None), specs[j])
            removed.append(scores)
        tested = [first[j] if j in narrow[h][0] else block for j, block in enumerate(blocks)]
        step = _Step(with_new_links(problem, h), h, tested, *narrow[h])
        steps.append(_closed_form(step) or step)
    return partial(stepwise, steps, removed, bases)


def _closed_form(step: _Step) -> Statistic | None:
    """Two dense blocks that are linked only to each other need no sweeps, if one is narrow."""
    problem, links = step.problem, step.problem.connection
    if len(links) != 2 or links[0][0] or links[1][1]:
        return None
    bases = [own for block in step.blocks if (own := dense_basis(block.solver.updater)) is not None]
    if len(bases) != 2:
        return None
    short, long = sorted(range(2), key=lambda j: bases[j].shape[1])

    def criterion(moves: Sequence[Rearrangement]) -> Array:
        cross = product(moves[long].undo(moves[short].apply(bases[short])), bases[long].mT)
        xp = namespace(cross)
        size = xp.max(xp.abs(cross)) + TINY
        top = size * xp.sqrt(xp.abs(eigvalsh(gram(cross.mT / size))[:, 0]))
        return 2 * links[0][1] * problem.scheme.function(top)

    # One product for each coordinate takes the place of two for each sweep.
    return criterion if bases[short].shape[1] <= 2 * costs.SWEEPS else None


def _block(operator: Operator, problem: Problem, component: int, j: int) -> DeflatedBlock:
    spec = problem.specs[component][j]
    return first_block(operator, spec, given_tau(spec, operator), problem, j)


def is_deflated(problem: Problem, block: int, component: int) -> bool:
    """Whether the block loses a score before that component."""
    return block != problem.response and component < problem.n_components[block]


def with_new_links(problem: Problem, component: int) -> Problem:
    """Without the links between blocks that are no longer deflated, which earlier steps tested."""
    blocks = range(len(problem.connection))
    is_stale = [component > 0 and not is_deflated(problem, j, component) for j in blocks]
    connection = tuple(
        tuple(0.0 if is_stale[j] and is_stale[k] else link for k, link in enumerate(links))
        for j, links in enumerate(problem.connection)
    )
    return replace(problem, connection=connection)


def _narrow(
    operators: Sequence[Operator], weights: list[Array], problem: Problem, component: int
) -> tuple[list[int], Array | None]:
    narrow = [j for j, operator in enumerate(operators) if operator.width <= component]
    if not problem.superblock or not narrow:
        return [], None
    scores = joined(tuple(operators)).times(weights[-1][:, :component, :])
    loadings = join([operators[j].back(scores) for j in narrow], axis=2)
    return narrow, inverse_root(loadings @ loadings.mT) @ loadings
