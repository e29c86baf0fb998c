"""Several components: build each block's kind, find a component, deflate, and go on."""

from collections.abc import Iterator
from dataclasses import dataclass

from xgcca.solvers.core.algebra import norm
from xgcca.solvers.linear.ascent.component import Optimum, maximise
from xgcca.solvers.linear.ascent.pairs import Pairs
from xgcca.solvers.linear.ascent.starts import Sketch, aimed_jointly
from xgcca.solvers.linear.components.signs import block_signs, signed_factors
from xgcca.solvers.linear.data.operators import KERNEL_ROWS, Deflatable, Operator, joined
from xgcca.solvers.linear.data.shrinkage import optimal_tau
from xgcca.solvers.linear.data.spectrum import spectrum
from xgcca.solvers.linear.problem import BlockSpec, Deflation, Problem
from xgcca.solvers.linear.updates.kronecker import Kronecker
from xgcca.solvers.linear.updates.matrix import BlockSolver, Coefficients, Direct, Whitened
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca_backends import Array, namespace, read


@dataclass(frozen=True)
class DeflatedBlock:
    """A block as one component finds it."""

    operator: Operator
    kind: BlockSolver
    sketch: Sketch
    tau: Array
    """(B, 1, 1)."""


@dataclass(frozen=True)
class Found:
    """One block's share of a component. Arrays are (B, 1, …)."""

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


def stages(
    operators: tuple[Deflatable, ...], problem: Problem, rows: RowView | None = None
) -> Iterator[Component]:
    """Each component in turn. `rows` is needed only where τ is to be estimated."""
    operators = tuple(
        operator.keeping_kernel() if _is_refactored(problem, j) else operator
        for j, operator in enumerate(operators)
    )
    stage, pairs, undeflated = None, None, operators
    for component, specs in enumerate(problem.specs):
        whole = (joined(operators),) if problem.superblock else ()
        parts = undeflated if problem.deflation == "superblock" else operators
        blocks = []
        for j, (operator, spec) in enumerate(zip((*parts, *whole), specs, strict=True)):
            if stage is not None and spec.tau is None and operator is stage.blocks[j].operator:
                tau = stage.blocks[j].tau
            elif spec.tau is None:
                assert rows is not None
                own = slice(None) if j == len(operators) else slice(j, j + 1)
                tau = optimal_tau(operators[own], (rows.operators or operators)[own], rows.weights)
            else:
                tau = operator.backend.asarray(spec.tau, "float64")[:, None, None]
            if stage is None:
                blocks.append(first_block(operator, spec, tau, problem, j))
            else:
                blocks.append(_next_block(operator, tau, stage, problem, component, j))
        targets = [block.sketch.targets() for block in blocks]
        if problem.has_joint_start:
            targets = aimed_jointly(targets, [block.sketch.leading for block in blocks], problem)
        if pairs := Pairs.of([block.kind for block in blocks], problem, component, pairs):
            targets = pairs.targets(targets)
        epsilon = max(operator.epsilon for operator in operators)
        optimum = maximise(
            tuple(b.kind.updater for b in blocks), targets, problem, component, epsilon
        )
        found = _found(blocks, optimum, problem, specs)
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
        stage = Component(tuple(blocks), optimum, found, deflators)
        yield stage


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
    kind = _kind(operator, spec, tau)
    sketch = Sketch.of(operator, kind, len(problem.specs), problem.n_starts, (problem.seed, j))
    return DeflatedBlock(operator, kind, sketch, tau)


def _kind(operator: Operator, spec: BlockSpec, tau: Array) -> BlockSolver:
    if spec.has_factors:
        return Kronecker.of(operator, spec, tau)
    constraint = Constraint.of(spec.modes[0], operator.backend)
    has_small_kernel = operator.is_wide and operator.n_scores <= KERNEL_ROWS
    if constraint is not None or (spec.tau == (1.0,) and not has_small_kernel):
        return Direct(operator, constraint)
    least = read(namespace(tau).min(tau)) if spec.tau is None else min(spec.tau)
    return Whitened.of(spectrum(operator, least, unit_free=spec.tau == (0.0,)), tau)


def _next_block(
    operator: Operator, tau: Array, stage: Component, problem: Problem, component: int, j: int
) -> DeflatedBlock:
    """A block after deflation, keeping whatever of the last stage's work still holds."""
    block, found, spec = stage.blocks[j], stage.found[j], problem.specs[component][j]
    how: Deflation | None = problem.deflation_of(j, component - 1)
    is_unchanged = spec.tau is not None and spec == problem.specs[component - 1][j]
    by_own_score = how == "scores" and not problem.superblock and operator.deflates_exactly
    sketch = block.sketch
    if how is not None:
        sketch = sketch.without(stage.found[-1 if problem.deflates_by_superblock else j].score)

    kind = block.kind
    if isinstance(kind, Kronecker):
        if not is_unchanged:
            kind = kind.with_settings(operator, spec, tau)
        elif how in ("scores", "weights"):
            deflator = stage.deflators[j]
            kind = kind.on(operator, deflator * norm(found.score) if by_own_score else None)
        if how == "factors":
            assert found.factors is not None
            kind = kind.orthogonal_to(found.factors[spec.orthogonal_mode][:, 0, :, :])
    elif isinstance(kind, Whitened) and is_unchanged and by_own_score:
        kind = kind.without_own_score(found.score, found.weights)
    elif how is not None or not is_unchanged:
        kind = _kind(operator, spec, tau)
        if isinstance(kind, Whitened) and spec.tau != (0.0,):
            sketch = sketch.refreshed(kind.spectrum)
    return DeflatedBlock(operator, kind, sketch, tau)


def _found(
    blocks: list[DeflatedBlock], optimum: Optimum, problem: Problem, specs: tuple[BlockSpec, ...]
) -> tuple[Found, ...]:
    weights = [b.kind.weights(own) for b, own in zip(blocks, optimum.coefficients, strict=True)]
    effects = [w * b.operator.deviation[:, None, :] for w, b in zip(weights, blocks, strict=True)]
    found = []
    for j, (block, sign) in enumerate(zip(blocks, block_signs(effects, problem), strict=True)):
        score, factors = optimum.scores[:, :, j, :], None
        if isinstance(block.kind, Kronecker):
            factors = signed_factors(block.kind.canonical(optimum.coefficients[j]), sign, specs[j])
        is_noise = norm(score) <= norm(weights[j] * block.operator.noise[:, None, :])
        if isinstance(block.kind, Whitened):
            # With nothing left, its weights fall far short of their constraint.
            size = block.tau * norm(weights[j]) ** 2 + (1 - block.tau) * norm(score) ** 2
            is_noise = is_noise | (size < 0.5)
        found.append(Found(weights[j] * sign, score * sign, factors, is_noise[:, 0, 0]))
    return tuple(found)
