"""Several components: build each block's solver, find a component, deflate, and go on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xgcca.solvers.core.algebra import norm
from xgcca.solvers.linear.ascent.component import Optimum, maximise, resume
from xgcca.solvers.linear.ascent.pairs import Pairs
from xgcca.solvers.linear.ascent.starts import Sketch, starting_targets
from xgcca.solvers.linear.data.operators import KERNEL_ROWS, Deflatable, Operator, joined
from xgcca.solvers.linear.data.shrinkage import optimal_tau
from xgcca.solvers.linear.data.spectrum import spectrum
from xgcca.solvers.linear.problem import BlockSpec, Deflation, Problem
from xgcca.solvers.linear.updates.kronecker import Kronecker
from xgcca.solvers.linear.updates.matrix import BlockSolver, Coefficients, Direct, Updater, Whitened
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca_backends import Array, namespace, read, require_memory

_FEW_STARTS = 8
# Columns for each row from which, with τ = 1, a kernel's eigenvectors are quicker than sweeps.
_WIDE, _WIDE_IN_BATCH = 4, 16


@dataclass(frozen=True)
class DeflatedBlock:
    """A block as one component finds it."""

    operator: Operator
    solver: BlockSolver
    sketch: Sketch
    spec: BlockSpec
    tau: Array
    """(B, 1, 1)."""


@dataclass(frozen=True)
class Found:
    """One block's share of a component, with its sign still open. Arrays are (B, 1, …)."""

    weights: Array
    score: Array
    factors: Coefficients | None
    is_noise: Array
    """(B,): deflation had left nothing but rounding error."""


@dataclass(frozen=True)
class Component:
    blocks: tuple[DeflatedBlock, ...]
    optimum: Optimum
    found: tuple[Found, ...]
    deflators: tuple[Array | None, ...]
    """Per block, without the superblock: q (B, 1, p), if it was deflated afterwards."""


@dataclass(frozen=True)
class RowView:
    """What estimating τ needs besides the operators."""

    weights: Array
    """(B, n)."""
    operators: tuple[Deflatable, ...] | None
    """With n entries in a score, if the solver's own have been reduced."""


def components(
    operators: tuple[Deflatable, ...],
    problem: Problem,
    rows: RowView | None = None,
    warm: Sequence[Sequence[Found]] | None = None,
) -> Iterator[Component]:
    """Each component in turn. `rows` is needed only where τ is to be estimated.

    `warm` is [component][block], a superblock last: weights for these operators, and a tensor's
    factors. They are then the only start.
    """
    operators = tuple(
        operator.keeping_kernel() if _is_refactored(problem, j) else operator
        for j, operator in enumerate(operators)
    )
    last, pairs, undeflated = None, None, operators
    for component, specs in enumerate(problem.specs):
        whole = (joined(operators),) if problem.superblock else ()
        parts = undeflated if problem.deflation == "superblock" else operators
        blocks = []
        for j, (operator, spec) in enumerate(zip((*parts, *whole), specs, strict=True)):
            if last is not None and spec.tau is None and operator is last.blocks[j].operator:
                tau = last.blocks[j].tau
            elif spec.tau is None:
                assert rows is not None
                own = slice(None) if j == len(operators) else slice(j, j + 1)
                tau = optimal_tau(operators[own], (rows.operators or operators)[own], rows.weights)
            else:
                tau = given_tau(spec, operator)
            if last is None:
                blocks.append(first_block(operator, spec, tau, problem, j))
            else:
                removal = _removal(last, problem, component - 1, j)
                blocks.append(_next_block(last.blocks[j], removal, operator, spec, tau))
        if warm is None:
            pairs = Pairs.of(_updaters(blocks), problem, component, pairs)
            optimum = best_component(blocks, problem, component, pairs)
        else:
            earlier = list(zip(blocks, warm[component], strict=True))
            scores = [block.operator.times(own.weights) for block, own in earlier]
            factors = [own.factors for _, own in earlier]
            optimum = resume(
                _updaters(blocks), scores, factors, problem, component, _epsilon(blocks)
            )
        found = _found(blocks, optimum)
        weights = [own.weights for own in found]
        operators, deflators = deflate(
            operators, weights, [f.score for f in found], problem, component
        )
        if rows is not None and rows.operators is not None:
            views = (*rows.operators, *([joined(rows.operators)] if problem.superblock else []))
            scores = [view.times(own) for view, own in zip(views, weights, strict=True)]
            rows = RowView(
                rows.weights, deflate(rows.operators, weights, scores, problem, component)[0]
            )
        last = Component(tuple(blocks), optimum, found, deflators)
        yield last


def best_component(
    blocks: Sequence[DeflatedBlock], problem: Problem, component: int, pairs: Pairs | None = None
) -> Optimum:
    """From all the problem's starts."""
    operators, sketches = [b.operator for b in blocks], [b.sketch for b in blocks]
    targets = starting_targets(operators, sketches, problem, component)
    if pairs is not None:
        targets = pairs.targets(targets)
    return maximise(_updaters(blocks), targets, problem, component, _epsilon(blocks))


def _updaters(blocks: Sequence[DeflatedBlock]) -> tuple[Updater, ...]:
    return tuple(block.solver.updater for block in blocks)


def _epsilon(blocks: Sequence[DeflatedBlock]) -> float:
    return max(block.operator.epsilon for block in blocks)


def _is_refactored(problem: Problem, block: int) -> bool:
    """Whether a block's Gram matrix is needed more than once."""
    first, *later = (specs[block] for specs in problem.specs)
    if first.has_factors or first.modes[0].is_constrained:
        return problem.superblock
    changes = problem.deflation == "weights" or first.tau is None
    return problem.superblock or any(changes or spec != first for spec in later)


def deflate(
    operators: tuple[Deflatable, ...],
    weights: list[Array],
    scores: list[Array],
    problem: Problem,
    component: int,
) -> tuple[tuple[Deflatable, ...], tuple[Array | None, ...]]:
    """The blocks after a component, and their deflators."""
    results: list[tuple[Deflatable, Array | None]] = []
    for j, operator in enumerate(operators):
        how = problem.deflation_of(len(operators) if problem.superblock else j, component)
        if how == "scores":
            results.append(operator.without_score(scores[-1 if problem.superblock else j]))
        elif how == "weights":
            results.append(operator.without_direction(weights[j], scores[j]))
        else:
            results.append((operator, None))
    return tuple(operator for operator, _ in results), tuple(q for _, q in results)


def first_block(
    operator: Operator, spec: BlockSpec, tau: Array, problem: Problem, j: int
) -> DeflatedBlock:
    """A block built from nothing but its operator."""
    _require_room_for_starts(operator, problem)
    solver = _solver(operator, spec, tau)
    sketch = Sketch.of(operator, solver, problem, j)
    return DeflatedBlock(operator, solver, sketch, spec, tau)


def _require_room_for_starts(operator: Operator, problem: Problem) -> None:
    if problem.n_starts > _FEW_STARTS:
        # Each start holds about 24 copies of every score, and 10 of a block's weights.
        cells = 24 * len(problem.connection) * operator.n_scores + 10 * operator.width
        n_bytes = 8 * operator.deviation.shape[0] * problem.n_starts * cells
        require_memory(n_bytes, operator.backend, f"n_init={problem.n_starts}", "Lower n_init.")


def _solver(operator: Operator, spec: BlockSpec, tau: Array) -> BlockSolver:
    if spec.has_factors:
        return Kronecker.of(operator, spec, tau)
    constraint = Constraint.of(spec.modes[0], operator.backend)
    # Members of a batch share their products with the block, but not its factorisation.
    wide = _WIDE if operator.deviation.shape[0] == 1 else _WIDE_IN_BATCH
    has_small_kernel = operator.n_scores <= min(KERNEL_ROWS, operator.width // wide)
    if constraint is not None or (spec.tau == (1.0,) and not has_small_kernel):
        return Direct(operator, constraint)
    least = read(namespace(tau).min(tau)) if spec.tau is None else min(spec.tau)
    return Whitened.of(spectrum(operator, least, unit_free=spec.tau == (0.0,)), tau)


class _Removal(NamedTuple):
    """What deflation took from one block."""

    how: Deflation | None
    found: Found
    score: Array
    """The block's own, or the superblock's."""
    deflator: Array | None
    is_regression: bool
    """Whether it was a regression of this block alone on its own score."""


def _removal(last: Component, problem: Problem, component: int, j: int) -> _Removal:
    how = problem.deflation_of(j, component)
    score = last.found[-1 if problem.deflates_by_superblock else j].score
    deflator = last.deflators[j] if j < problem.n_blocks else None
    return _Removal(how, last.found[j], score, deflator, how == "scores" and not problem.superblock)


def after_own_score(block: DeflatedBlock, found: Found, spec: BlockSpec) -> DeflatedBlock:
    """The block after regression on its own score, for a `spec` that gives τ."""
    assert isinstance(block.operator, Deflatable)
    operator, deflator = block.operator.without_score(found.score)
    removal = _Removal("scores", found, found.score, deflator, True)
    return _next_block(block, removal, operator, spec, given_tau(spec, operator))


def given_tau(spec: BlockSpec, operator: Operator) -> Array:
    return operator.backend.asarray(spec.tau, "float64")[:, None, None]


def _next_block(
    block: DeflatedBlock, removal: _Removal, operator: Operator, spec: BlockSpec, tau: Array
) -> DeflatedBlock:
    """A block after deflation, keeping whatever of the last component's work still holds."""
    how, found, solver = removal.how, removal.found, block.solver
    is_unchanged = spec.tau is not None and (spec == block.spec)
    by_own_score = removal.is_regression and operator.deflates_exactly
    sketch = block.sketch if how is None else block.sketch.without(removal.score)
    if isinstance(solver, Kronecker):
        if not is_unchanged:
            solver = solver.with_settings(operator, spec, tau)
        elif how in ("scores", "weights"):
            solver = solver.on(
                operator, removal.deflator * norm(found.score) if by_own_score else None
            )
        if how == "factors":
            assert found.factors is not None
            solver = solver.orthogonal_to(found.factors[spec.orthogonal_mode][:, 0, :, :])
    elif isinstance(solver, Whitened) and is_unchanged and by_own_score:
        solver = solver.without_own_score(found.score, found.weights)
    elif how is not None or not is_unchanged:
        solver = _solver(operator, spec, tau)
        if isinstance(solver, Whitened) and spec.tau != (0.0,):
            sketch = sketch.refreshed(solver.spectrum)
    return DeflatedBlock(operator, solver, sketch, spec, tau)


def _found(blocks: list[DeflatedBlock], optimum: Optimum) -> tuple[Found, ...]:
    found = []
    for j, (block, coefficients) in enumerate(zip(blocks, optimum.coefficients, strict=True)):
        solver, score = block.solver, optimum.scores[:, :, j, :]
        weights = solver.weights(coefficients)
        factors = solver.canonical(coefficients) if isinstance(solver, Kronecker) else None
        is_noise = norm(score) <= norm(weights * block.operator.noise[:, None, :])
        if isinstance(solver, Whitened):
            # With nothing left, its weights fall far short of their constraint.
            size = block.tau * norm(weights) ** 2 + (1 - block.tau) * norm(score) ** 2
            is_noise = is_noise | (size < 0.5)
        found.append(Found(weights, score, factors, is_noise[:, 0, 0]))
    return tuple(found)
