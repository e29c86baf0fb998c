"""The criterion of each component after each block's rows are put in another order.

Members of the batch share every factorisation: only the score vectors are reordered.
Tall blocks are instead reduced, for each order, to a root of their covariance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Self

from xgcca.solvers.core.algebra import TINY, join, norm, shifted_factor
from xgcca.solvers.linear.ascent.component import maximise
from xgcca.solvers.linear.ascent.starts import aimed_jointly
from xgcca.solvers.linear.components.deflation import Component, DeflatedBlock, first_block
from xgcca.solvers.linear.data.operators import Operator, Stored, joined
from xgcca.solvers.linear.permutation.orders import Order, reflected
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.updates.factored import Factored
from xgcca.solvers.linear.updates.kronecker import Kronecker
from xgcca.solvers.linear.updates.matrix import (
    Coefficients,
    Direct,
    UnitCombinations,
    Updater,
    Whitened,
)
from xgcca_backends import Array, backend_of, gram, namespace, sum_over_rows

# Where one Gram product for each order is quicker than sweeps over all the rows.
_TALL_CELLS = 1 << 17
_TALL_WIDTH = 600
_NARROW_WIDTH = 100


@dataclass(frozen=True)
class Reordered:
    kind: Updater
    order: Order

    @property
    def has_memory(self) -> bool:
        return self.kind.has_memory

    def start(self, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        """From a target in the block's own order, so that members can share it."""
        scores, coefficients = self.kind.start(target, seed)
        return self.order.apply(scores), coefficients

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        scores, coefficients = self.kind.update(self.order.undo(target), previous)
        return self.order.apply(scores), coefficients


@dataclass(frozen=True, kw_only=True)
class ReorderedOperator(Operator):
    """A part of a superblock, which differs from member to member."""

    part: Operator
    order: Order

    @classmethod
    def of(cls, part: Operator, order: Order) -> Self:
        # Blocks lose the same score to deflation, but in other orders it is not the same one.
        free_rows = part.free_rows * 0 + part.n_scores - 1
        return cls(part=part, order=order, **part.facts() | {"free_rows": free_rows})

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


def permuted_criteria(stages: list[Component], problem: Problem, rows: Array) -> Array:
    """(B, H), from each observed stage's blocks and the row orders (B, blocks, n)."""
    xp = namespace(rows)
    # The criterion's error is the square of the scores'.
    problem = replace(problem, tol=problem.tol**0.5 / 3)
    orders = [Order(rows[:, j, :]) for j in range(problem.n_blocks)]
    criteria = []
    for component, stage in enumerate(stages):
        blocks = stage.blocks
        if not problem.superblock and _is_worth_reducing(blocks):
            kinds, targets = _reduced(blocks, orders, problem)
        else:
            orders = [order.with_inverse() for order in orders]
            kinds, targets = _reordered(blocks, orders, problem, component)
        epsilon = max(block.operator.epsilon for block in blocks)
        criteria.append(maximise(tuple(kinds), targets, problem, component, epsilon).criterion)
        for j, deflator in enumerate(stage.deflators):
            if deflator is not None:
                common = problem.superblock and problem.deflation != "weights"
                orders[j] = orders[j].keeping(stage.found[-1 if common else j].score)
    return xp.stack(criteria, axis=1)


def _is_worth_reducing(blocks: tuple[DeflatedBlock, ...]) -> bool:
    first, width = blocks[0].operator, sum(block.operator.width for block in blocks)
    n_rows = first.n_scores
    if width <= min(n_rows // 12, _TALL_WIDTH) and n_rows * width > _TALL_CELLS:
        return True
    # A GPU would idle through a loop of small products.
    return width <= min(n_rows // 2, _NARROW_WIDTH) and not first.backend.is_gpu


def _reordered(
    blocks: tuple[DeflatedBlock, ...], orders: list[Order], problem: Problem, component: int
) -> tuple[list[Updater], list[Array]]:
    pairs = list(zip(blocks, orders, strict=False))
    kinds: list[Updater] = [Reordered(block.kind.updater, order) for block, order in pairs]
    sketches = [block.sketch for block, _ in pairs]
    if problem.superblock:
        whole = joined(tuple(ReorderedOperator.of(b.operator, order) for b, order in pairs))
        spec = problem.specs[component][-1]
        superblock = first_block(whole, spec, blocks[-1].tau, problem, problem.n_blocks)
        kinds.append(superblock.kind.updater)
        sketches.append(superblock.sketch)
    targets = [sketch.targets() for sketch in sketches]
    if problem.has_joint_start:

        def each(move: Callable[[Order, Array], Array], vectors: list[Array]) -> list[Array]:
            return [*map(move, orders, vectors), *vectors[len(orders) :]]

        leading = each(Order.apply, [sketch.leading for sketch in sketches])
        targets = each(Order.undo, aimed_jointly(each(Order.apply, targets), leading, problem))
    return kinds, targets


def _reduced(
    blocks: tuple[DeflatedBlock, ...], orders: list[Order], problem: Problem
) -> tuple[list[Updater], list[Array]]:
    """The kinds and starting targets, on short vectors in place of each block's rows."""
    groups = []
    for block in blocks:
        kind, sketch = block.kind, block.sketch
        columns = kind.basis.matrix() if isinstance(kind, Whitened) else block.operator.matrix().mT
        leading = [sketch.leading] if problem.has_joint_start else []
        groups.append([columns, sketch.targets(), *leading])
    short = _shortened(groups, orders)
    kinds = [_on_columns(block, own[0]) for block, own in zip(blocks, short, strict=True)]
    targets = [own[1] for own in short]
    if problem.has_joint_start:
        targets = aimed_jointly(targets, [own[2] for own in short], problem)
    return kinds, targets


def _shortened(groups: list[list[Array]], orders: list[Order]) -> list[list[Array]]:
    """Each block's vectors (1, k, n), as short ones with their inner products after reordering."""
    backend = backend_of(orders[0].rows)
    vectors = [join(group, axis=1) for group in groups]
    # With rows first, a row is gathered in one piece. Mirrors come along, and act afterwards.
    lengths = list(map(norm, vectors))
    tables = [_rows_first(own / (size + TINY)) for own, size in zip(vectors, lengths, strict=True)]
    mirrors = [mirror for order in orders for mirror in order.mirrors]
    width = sum(table.shape[1] for table in tables) + len(mirrors)
    grams = [
        sum_over_rows(
            partial(_gathered_gram, tables),
            [*(order.rows[member, :] for order in orders), *(m[member, ...].mT for m in mirrors)],
            backend,
            row_bytes=32 * width,
            min_rows=6 * width,
        )[0]
        for member in range(orders[0].rows.shape[0])
    ]
    roots = shifted_factor(backend.xp.stack(grams), 2.0**-52)[0]

    pieces = _split(roots, [*(size.shape[1] for size in lengths), *[1] * len(mirrors)])
    short_mirrors = iter(pieces[len(groups) :])
    results = []
    for group, order, own, size in zip(groups, orders, pieces, lengths, strict=False):
        short = reflected(own * size, [next(short_mirrors) for _ in order.mirrors])
        results.append(_split(short, [part.shape[1] for part in group]))
    return results


def _split(vectors: Array, counts: list[int]) -> list[Array]:
    return [vectors[:, start:end, :] for start, end in pairwise(accumulate(counts, initial=0))]


def _rows_first(vectors: Array) -> Array:
    """(n, k) in C order, from (1, k, n)."""
    xp = namespace(vectors)
    return xp.reshape(xp.reshape(vectors.mT, (-1,)), (vectors.shape[2], -1))


def _gathered_gram(tables: list[Array], *chunks: Array) -> tuple[Array]:
    """From a chunk of each table's row order, and then of each mirror."""
    xp = namespace(tables[0])
    gathered = [xp.take(table, rows, axis=0) for table, rows in zip(tables, chunks, strict=False)]
    return (gram(xp.concat([*gathered, *chunks[len(tables) :]], axis=1)),)


def _on_columns(block: DeflatedBlock, columns: Array) -> Updater:
    if isinstance(block.kind, Whitened):
        return UnitCombinations(Factored(columns))
    assert isinstance(block.kind, Direct | Kronecker)
    operator = Stored(values=columns.mT, **block.operator.facts() | {"n_scores": columns.shape[2]})
    return replace(block.kind, operator=operator)
