"""A block with its rows rearranged. All members share the block, and only its scores move."""

from dataclasses import dataclass, replace
from typing import Self

from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca.solvers.linear.components.deflation import DeflatedBlock
from xgcca.solvers.linear.data.operators import Operator
from xgcca.solvers.linear.updates.matrix import BlockSolver, Coefficients, Updater
from xgcca_backends import Array


@dataclass(frozen=True, kw_only=True)
class RearrangedOperator(Operator):
    part: Operator
    move: Rearrangement

    @classmethod
    def of(cls, part: Operator, move: Rearrangement) -> Operator:
        if not move.moves:
            return part
        n_scores = part.n_scores if move.embedding is None else move.embedding.shape[-1]
        return cls(part=part, move=move, **part.facts() | {"n_scores": n_scores})

    def times(self, weights: Array) -> Array:
        return self.move.apply(self.part.times(weights))

    def back(self, scores: Array) -> Array:
        return self.part.back(self.move.undo(scores))

    def matrix(self) -> Array:
        return self.move.apply(self.part.matrix().mT).mT

    def _kernel(self) -> Array:
        return self.move.apply(self.move.apply(self.part.kernel()).mT)

    def _times_columns(self, factors: Array) -> Self:
        return replace(self, part=self.part.rescaled(factors))


@dataclass(frozen=True)
class RearrangedUpdater:
    part: Updater
    move: Rearrangement

    @property
    def has_memory(self) -> bool:
        return self.part.has_memory

    def start(self, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        scores, coefficients = self.part.start(self.move.undo(target), seed)
        return self.move.apply(scores), coefficients

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        scores, coefficients = self.part.update(self.move.undo(target), previous)
        return self.move.apply(scores), coefficients


@dataclass(frozen=True)
class RearrangedSolver:
    part: BlockSolver
    updater: RearrangedUpdater

    def weights(self, coefficients: Coefficients) -> Array:
        return self.part.weights(coefficients)


def rearranged(block: DeflatedBlock, move: Rearrangement) -> DeflatedBlock:
    if not move.moves:
        return block
    sketch = block.sketch
    return replace(
        block,
        operator=RearrangedOperator.of(block.operator, move),
        solver=RearrangedSolver(block.solver, RearrangedUpdater(block.solver.updater, move)),
        sketch=replace(
            sketch, leading=move.apply(sketch.leading), random=move.apply(sketch.random)
        ),
    )
