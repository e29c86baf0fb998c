"""The criterion of each component after each block's rows are put in another order.

Members of the batch share every factorisation: only the short score vectors are reordered.
"""

from dataclasses import dataclass, replace
from typing import Self

from xgcca.solvers.linear.component import maximise
from xgcca.solvers.linear.kinds import Coefficients, Kind
from xgcca.solvers.linear.operators import Operator, joined
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.stages import Block, first_block
from xgcca_backends import Array, backend_of, namespace


@dataclass(frozen=True)
class Order:
    """Row i of the reordered block is row `rows[:, i]` of the original."""

    rows: Array
    """(D, n)."""
    inverse: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        return cls(rows, namespace(rows).argsort(rows, axis=1, stable=False))

    def apply(self, scores: Array) -> Array:
        return _gather(scores, self.rows)

    def undo(self, scores: Array) -> Array:
        return _gather(scores, self.inverse)


def _gather(scores: Array, rows: Array) -> Array:
    """Scores (D or 1, S, n) by rows (D, n), through one flat index, which is the fastest way."""
    backend = backend_of(scores)
    xp = backend.xp
    held, count, n_rows = scores.shape
    firsts = xp.reshape(backend.arange(held * count) * n_rows, (held, count, 1))
    index = xp.reshape(firsts + rows[:, None, :], (-1,))
    return xp.reshape(xp.take(xp.reshape(scores, (-1,)), index), (-1, count, n_rows))


@dataclass(frozen=True)
class ReorderedKind:
    kind: Kind
    order: Order

    @property
    def has_memory(self) -> bool:
        return self.kind.has_memory

    def start(self, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        """From a target in the block's own order, which all members share."""
        scores, coefficients = self.kind.start(target, seed)
        return self.order.apply(scores), coefficients

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        scores, coefficients = self.kind.update(self.order.undo(target), previous)
        return self.order.apply(scores), coefficients

    def weights(self, coefficients: Coefficients) -> Array:
        return self.kind.weights(coefficients)


@dataclass(frozen=True, kw_only=True)
class ReorderedOperator(Operator):
    """A part of a superblock, which differs from member to member."""

    part: Operator
    order: Order

    @classmethod
    def of(cls, part: Operator, order: Order) -> Self:
        # Blocks lose the same score to deflation, but in other orders it is not the same one.
        free_rows = part.free_rows * 0 + part.n_scores - 1
        return cls(
            part=part,
            order=order,
            deviation=part.deviation,
            noise=part.noise,
            free_rows=free_rows,
            n_scores=part.n_scores,
            epsilon=part.epsilon,
        )

    def times(self, weights: Array) -> Array:
        return self.order.apply(self.part.times(weights))

    def back(self, scores: Array) -> Array:
        return self.part.back(self.order.undo(scores))

    def matrix(self) -> Array:
        return self.order.apply(self.part.matrix().mT).mT

    def _kernel(self) -> Array:
        return self.order.apply(self.order.apply(self.part.kernel()).mT)

    def _times_columns(self, factors: Array) -> Self:
        return replace(self, part=self.part.rescaled(factors))


def permuted_criteria(stages: list[tuple[Block, ...]], problem: Problem, rows: Array) -> Array:
    """(D, H), from each observed stage's blocks and the row orders (D, blocks, n)."""
    xp = namespace(rows)
    # The criterion's error is the square of the scores'.
    problem = replace(problem, tol=problem.tol**0.5 / 3)
    orders = [Order.of(rows[:, j, :]) for j in range(problem.n_blocks)]
    criteria = []
    for component, blocks in enumerate(stages):
        pairs = list(zip(blocks, orders, strict=False))
        kinds: list[Kind] = [ReorderedKind(block.kind, order) for block, order in pairs]
        targets = [block.sketch.targets() for block, _ in pairs]
        if problem.superblock:
            whole = joined(tuple(ReorderedOperator.of(b.operator, order) for b, order in pairs))
            spec = problem.specs[component][-1]
            superblock = first_block(whole, spec, blocks[-1].tau, problem, problem.n_blocks)
            kinds.append(superblock.kind)
            targets.append(superblock.sketch.targets())
        epsilon = max(block.operator.epsilon for block in blocks)
        criteria.append(maximise(tuple(kinds), targets, problem, component, epsilon).criterion)
    return xp.stack(criteria, axis=1)
