"""RGCCA's criterion in a subspace.

With z = Σ_k c_jk g′(y_j'y_k) y_k, a block's weights are optimal if A'z = (z'y)(τa + (1 − τ)A'y).
So u = z/(z'y) − (1 − τ)y, less its part along any scores that deflation has removed from A.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from xgcca.solvers.core.algebra import TINY, dot, join, product, reciprocal, unit
from xgcca.solvers.core.batch import move
from xgcca.solvers.linear.components.deflation import Found, RowView, deflate
from xgcca.solvers.linear.components.fit import LinearFit, Step, gathered, steps_of
from xgcca.solvers.linear.data.operators import Deflatable, Operator, Stored
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.data.shrinkage import optimal_tau
from xgcca.solvers.linear.problem import BlockSpec, Problem
from xgcca.solvers.linear.subspace.basis import Basis, Probe
from xgcca.solvers.linear.subspace.growth import Effort, Grown, Resumption, first_bases, grow
from xgcca.solvers.linear.subspace.leading import principal_probe
from xgcca.solvers.linear.subspace.working_set import with_working_sets
from xgcca_backends import Array, backend_of, read


def fit_in_subspace(
    prepared: Prepared, problem: Problem, rows: RowView | None, effort: Effort
) -> tuple[Prepared, LinearFit]:
    """The fit, and operators in whose coordinates its scores are."""
    operators = prepared.operators
    if rows is not None or not all(operator.deflates_exactly for operator in operators):
        return prepared, gathered(_one_by_one(operators, problem, rows, effort), prepared, problem)
    grown = _grown(operators, problem, effort)
    reduction = grown.reduction
    axes, long_axes, operators = reduction.seen_from(
        join([own.score for step in grown.result for own in step.found], axis=1)
    )
    prepared, steps = replace(prepared, operators=operators), []
    for h, step in enumerate(grown.result):
        scores = [reduction.here(product(own.score, axes.mT)) for own in step.found]
        step, operators = _lifted(step, scores, grown, operators, problem, h)
        steps.append(step)
    return prepared, replace(gathered(steps, prepared, problem), axes=long_axes)


def leading_criterion(operators: Sequence[Operator], problem: Problem, effort: Effort) -> Array:
    """(B,): the maximum for the problem's only component."""
    grown = _grown(operators, problem, effort)
    return grown.reduction.here(grown.result[0].optimum.criterion)


def is_plain(spec: BlockSpec) -> bool:
    """Whether the block's constraint is the same in any orthonormal basis."""
    return not (spec.has_factors or spec.modes[0].is_constrained)


def only_component(problem: Problem, specs: Sequence[BlockSpec]) -> Problem:
    return replace(problem, specs=(tuple(specs),), n_components=(1,) * len(specs))


def _one_by_one(
    operators: tuple[Deflatable, ...], problem: Problem, rows: RowView | None, effort: Effort
) -> Iterator[Step]:
    """For what depends on the whole of a deflated block: an estimate of τ, or its gaps."""
    for h, given in enumerate(problem.specs):
        specs = list(given)
        for j, spec in enumerate(specs):
            if spec.tau is None and rows is not None:
                own = operators if j == len(operators) else operators[j : j + 1]
                tau = read(optimal_tau(own, own, rows.weights)[:, 0, 0])
                specs[j] = spec._replace(tau=tuple(tau))
        grown = _grown(operators, only_component(problem, specs), effort)
        (step,) = grown.result
        scores = [grown.reduction.lengthened(own.score) for own in step.found]
        step, operators = _lifted(step, scores, grown, operators, problem, h)
        yield step


def _lifted(
    step: Step,
    scores: list[Array],
    grown: Grown[list[Step]],
    operators: tuple[Deflatable, ...],
    problem: Problem,
    component: int,
) -> tuple[Step, tuple[Deflatable, ...]]:
    """A step of the small problem as one of the whole blocks, and what it leaves of them."""
    step = move(step, operators[0].backend)
    weights = [grown.reduction.lifted(j, own.weights) for j, own in enumerate(step.found)]
    operators, deflators = deflate(operators, weights, scores, problem, component)
    found = tuple(
        Found(own, score, small.factors, small.is_noise)
        for own, score, small in zip(weights, scores, step.found, strict=True)
    )
    optimum = replace(step.optimum, converged=step.optimum.converged & grown.converged)
    is_whole = [j not in grown.growing for j in range(len(operators))] + [False]
    ranks = tuple(
        rank if known else None for rank, known in zip(step.ranks, is_whole, strict=False)
    )
    return Step(found, optimum, step.taus, ranks, deflators), operators


def _grown(operators: Sequence[Operator], problem: Problem, effort: Effort) -> Grown[list[Step]]:
    whole: list[Basis | None] = []
    for j, operator in enumerate(operators):
        specs = [row[k] for row in problem.specs for k in (j, -1 if problem.superblock else j)]
        if j in effort.growing:
            whole.append(None)
        elif all(is_plain(spec) for spec in specs):
            whole.append(Basis.whole(operator, min(min(spec.tau or (0.0,)) for spec in specs)))
        else:
            whole.append(Basis.of_columns(operator))
    # Two blocks that are linked only to each other have no local optima.
    is_pair = len(problem.connection) == 2 and not any(problem.connection[j][j] for j in (0, 1))
    sparse = [j for j in effort.growing if problem.specs[0][j].is_sparse]
    own_lead = bool(sparse) or not is_pair
    bases = first_bases(operators, whole, len(problem.specs), problem.seed, own_lead)
    if sparse:
        bases = with_working_sets(bases, sparse, problem)
    precision = max(effort.tol, *(operator.epsilon for operator in operators))
    effort = replace(
        effort,
        may_resume=all(is_plain(spec) for specs in problem.specs for spec in specs),
        # A user's own scheme may work on only one kind of array.
        may_move=problem.scheme.degree is not None,
    )
    # Which optimum is found depends on the starts, so a single fit refines those too.
    is_single = all(basis.scores.shape[0] == 1 for basis in bases)
    led = [j for j in effort.growing if is_single and not is_pair and j not in sparse]
    return grow(bases, partial(_solve, replace(problem, tol=precision / 100), led), effort)


def _solve(
    problem: Problem, led: list[int], operators: tuple[Stored, ...], resumption: Resumption | None
) -> tuple[list[Step], list[Probe]]:
    """The blocks that are `led` also probe for their leading singular vectors."""
    backend, warm = operators[0].backend, None
    if resumption is not None:
        problem = replace(problem, tol=problem.tol * resumption.slack)
        warm = _warm_starts(resumption.weights, problem)
    steps = list(steps_of(operators, move(problem, backend), warm=warm))
    probes, count = _probes(steps, problem), len(steps)
    for j in led if resumption is None else ():
        probes[j] = probes[j].followed_by(principal_probe(operators[j], count), count)
    return steps, probes


def _probes(steps: list[Step], problem: Problem) -> list[Probe]:
    backend = backend_of(steps[0].optimum.scores)
    xp = backend.xp
    by_block = list(zip(*(step.found for step in steps), strict=True))
    scores = xp.stack([join([part.score for part in own], axis=1) for own in by_block], axis=2)
    products = scores @ scores.mT
    if problem.scheme.degree is not None:
        # Only the direction of a target matters, and the data's units must not overflow it.
        products = products / (xp.max(products, axis=(2, 3), keepdims=True) + TINY)
    slopes = problem.scheme.derivative(products)
    targets = (backend.asarray(problem.connection, "float64") * slopes) @ scores
    is_noise = xp.stack(
        [join([part.is_noise[:, None] for part in own], axis=1) for own in by_block], axis=2
    )
    is_real = ~xp.any(is_noise, axis=2, keepdims=True)[..., None]
    pull = dot(targets, scores)
    inverse = reciprocal(pull, is_real & (pull != 0))
    probes = []
    for j, own in enumerate(by_block):
        tau = join([step.taus[j] for step in steps], axis=1)
        tau = xp.broadcast_to(tau, (scores.shape[0], *tau.shape[1:]))
        probe = targets[:, :, j, :] - (1 - tau) * pull[:, :, j, :] * scores[:, :, j, :]
        removed = scores[:, :, -1 if problem.deflates_by_superblock else j, :]
        probe = _deflated(probe * inverse[:, :, j, :], removed, problem, j)
        probes.append(Probe(probe, join([part.weights for part in own], axis=1), tau))
    return _with_superblock(probes) if problem.superblock else probes


def _warm_starts(weights: list[Array], problem: Problem) -> list[list[Found]]:
    """From the weights of each block's probes."""
    count = len(problem.specs)
    if problem.superblock:
        weights = [*weights, join([own[:, count : 2 * count, :] for own in weights], axis=2)]
    return [
        [Found(own[:, h : h + 1, :], None, None, None) for own in weights] for h in range(count)
    ]


def _deflated(probes: Array, scores: Array, problem: Problem, j: int) -> Array:
    """Each component's probe (B, H, K), less the earlier scores that block j has lost."""
    count, scores = len(problem.specs), unit(scores)
    is_lost = [
        [i < h and problem.deflation_of(j, i) == "scores" for i in range(count)]
        for h in range(count)
    ]
    return probes - (backend_of(scores).asarray(is_lost, "float64") * (probes @ scores.mT)) @ scores


def _with_superblock(probes: list[Probe]) -> list[Probe]:
    """A superblock's weights on a block must lie in that block's basis too."""
    *own, whole = probes
    results, start = [], 0
    for probe in own:
        share = whole.weights[:, :, start : (start := start + probe.weights.shape[2])]
        results.append(probe.followed_by(whole._replace(weights=share)))
    return results
