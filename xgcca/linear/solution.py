"""What a fitted RGCCA or MGCCA keeps, and the checks that a fit must pass first."""

from dataclasses import dataclass, replace

from sklearn.exceptions import ConvergenceWarning

from xgcca.inputs import BlockSchema, Dataset, describe
from xgcca.inputs.messages import warn
from xgcca.linear.absent_rows import criterion_and_inner_share, measured
from xgcca.linear.modes import real_modes
from xgcca.linear.settings import Plan
from xgcca.linear.shared import refuse_saturated, single_scores
from xgcca.solvers.core.algebra import TINY, join, norm
from xgcca.solvers.core.transfer import transferred
from xgcca.solvers.linear.components.fit import BlockFit, LinearFit
from xgcca.solvers.linear.components.scoring import ScoreMap
from xgcca.solvers.linear.components.variance import (
    Explained,
    explained,
    explained_pairwise,
    inner_share,
)
from xgcca.solvers.linear.data.operators import Operator, joined
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca.solvers.linear.problem import BlockSpec
from xgcca.solvers.linear.solve import Routed
from xgcca_backends import Array, Backend, backend_of, namespace, read

# Weights this many times as long as what is left of them after deflation have run away.
_RUNAWAY = 300


@dataclass(frozen=True)
class BlockSolution:
    """H counts this block's components."""

    loadings: Array
    """(1, H, p)."""
    tau: Array
    explained: Array
    added_explained: Array
    factors: tuple[Array, ...] | None
    """Each real mode's (1, H·R, p_i), and then the terms' weights (1, H·R, 1)."""
    rank: int | None
    """Of the block, where the fit had to find it."""


@dataclass(frozen=True)
class LinearSolution:
    scores: tuple[Array, ...]
    score_map: ScoreMap
    blocks: tuple[BlockSolution, ...]
    connection: tuple[tuple[float, ...], ...]
    criterion: Array
    outer_explained: Array
    inner_explained: Array
    history: tuple[Array, ...]
    n_iter: tuple[int, ...]
    converged: bool
    n_starts: int
    n_agreeing: Array
    scatter: Scatter | None = None
    route: str = ""
    common_explained: Array | None = None
    """(J, H): the share of each block's variance that each score of the superblock explains."""


def all_operators(prepared: Prepared, plan: Plan) -> tuple[Operator, ...]:
    whole = (joined(prepared.operators),) if plan.problem.superblock else ()
    return (*prepared.operators, *whole)


def row_roots(data: Dataset, weights: Array | None, backend: Backend) -> Array | None:
    """√weights, (B, n), where gaps make correlations pairwise."""
    if not any(data.gaps or ()):
        return None
    return (
        backend.full((1, data.n_rows), 1.0) if weights is None else backend.asarray(weights) ** 0.5
    )


def explained_by_block(
    fit: LinearFit, prepared: Prepared, plan: Plan, roots: Array | None
) -> list[Explained]:
    shares = [
        explained(operator, block.scores[:, :count, :], roots)
        for operator, block, count in zip(
            all_operators(prepared, plan), fit.blocks, plan.problem.n_components, strict=True
        )
    ]
    if plan.problem.superblock and prepared.overlap is not None:
        parts = fit.score_map.superblock_parts(prepared)
        shares[-1] = explained_pairwise(shares[-1], prepared.operators, parts, prepared.overlap)
    return shares


def solution_of(
    routed: Routed[LinearFit], plan: Plan, data: Dataset, scatter: Scatter | None
) -> LinearSolution:
    """Of a batch of one, on a dataset with indicators."""
    prepared, fit, route = routed
    problem, backend = plan.problem, backend_of(fit.criterion)
    converged = _check(fit, prepared, plan, data)
    roots = row_roots(data, None if data.weights is None else data.weights[None, :], backend)
    shares = explained_by_block(fit, prepared, plan, roots)
    blocks = tuple(
        BlockSolution(
            share.loadings,
            block.tau[0, :count],
            share.share[0, :],
            share.added_share[0, :],
            block.factors and tuple(part[:, : count * spec.rank, :] for part in block.factors),
            None if block.rank is None else int(read(block.rank)[0]),
        )
        for block, share, count, spec in zip(
            fit.blocks, shares, problem.n_components, problem.specs[0], strict=True
        )
    )
    connection = backend.asarray(problem.connection, "float64")
    solution = LinearSolution(
        (),
        fit.score_map,
        blocks,
        problem.connection,
        fit.criterion[0, :],
        _outer_share(
            [s for j, s in enumerate(shares) if j != plan.class_response], len(problem.specs)
        ),
        inner_share([block.scores for block in fit.blocks], connection, roots)[0, :],
        fit.history,
        fit.n_sweeps,
        converged,
        problem.n_starts,
        fit.n_agreeing[0, :],
        scatter,
        route,
        _common_shares(shares[-1], prepared) if problem.superblock else None,
    )
    solution = transferred(solution, backend, data.backend)
    if fit.axes is None or data.weights is not None or prepared.overlap is not None:
        scores = single_scores(solution.score_map, data)
    else:
        # This spares a pass.
        axes = fit.axes[0, ...].mT * prepared.divisors[0] ** 0.5
        scores = tuple(
            backend.asarray(axes @ block.scores[0, :count, :].mT, data.dtype)
            for block, count in zip(fit.blocks, problem.n_components, strict=True)
        )
    if prepared.overlap is not None:
        exact = None if scatter else measured(scores, data, backend)
        pairwise = criterion_and_inner_share(fit, prepared, problem, exact)
        criterion, inner = map(data.backend.asarray, pairwise)
        solution = replace(solution, criterion=criterion, inner_explained=inner)
    return replace(solution, scores=scores)


def _common_shares(whole: Explained, prepared: Prepared) -> Array:
    xp, split = namespace(whole.loadings), joined(prepared.operators).split
    variances = [(own / xp.max(own))[0, :] ** 2 for own in split(whole.deviation)]
    parts = zip(split(whole.loadings[0, ...] ** 2), variances, strict=True)
    return xp.stack([squares @ own / xp.sum(own) for squares, own in parts])


def _outer_share(shares: list[Explained], count: int) -> Array:
    """The variance-weighted mean share. A block adds nothing beyond its own components."""
    backend = backend_of(shares[0].share)
    xp = backend.xp
    spreads = xp.concat([share.spread for share in shares], axis=1)
    variances = (spreads / xp.max(spreads)) ** 2
    added = [share.added_share for share in shares]
    padded = [
        a if a.shape[1] == count else xp.concat([a, backend.zeros((1, count - a.shape[1]))], axis=1)
        for a in added
    ]
    return (variances @ xp.concat(padded))[0, :] / xp.sum(variances)


def _check(fit: LinearFit, prepared: Prepared, plan: Plan, data: Dataset) -> bool:
    """Refuse a fit that means nothing, warn of a doubtful one, and tell whether it converged."""
    problem, xp = plan.problem, namespace(fit.criterion)
    for j, operator in enumerate(prepared.operators):
        rank = saturating_rank(fit.blocks[j], problem.specs[0][j])
        if rank is not None:
            refuse_saturated(data, j, *read(xp.concat([rank, operator.free_rows[:, 0]])))
    is_noise = xp.stack([block.is_noise[0, :] for block in fit.blocks])
    for j, flags in enumerate(read(is_noise)):
        if any(flags):
            raise ValueError(
                f"n_components is {problem.n_components[j]}, but {describe(data.schema, j)} has "
                f"rank {flags.index(True)}: a further component would be rounding noise. Ask for "
                "fewer, for all blocks or for that one."
            )
    if not read(xp.all(xp.isfinite(join([block.weights for block in fit.blocks], axis=-1)))):
        raise ValueError("The fit overflowed. Scale the blocks, or change their units.")
    for h, flags in enumerate(read(fit.is_alone)[0]):
        if any(flags):
            names = ", ".join(describe(data.schema, j) for j, alone in enumerate(flags) if alone)
            warn(
                f"In component {h + 1}, nothing is correlated with {names}. Those weights are "
                "arbitrary, and add 0 to the criterion."
            )
    return _has_optima(fit, plan, data) and _has_converged(fit, plan)


def _has_optima(fit: LinearFit, plan: Plan, data: Dataset) -> bool:
    """With τ = 0, nothing bounds the part of a tensor's weights that the deflation cancels."""
    for j, block in enumerate(fit.score_map.blocks):
        later = [specs[j] for specs in plan.problem.specs[1:]]
        if not any(len(spec.modes) > 1 and spec.tau == (0.0,) for spec in later):
            continue
        ran_away = read((norm(block.weights) > _RUNAWAY * norm(block.rotations))[0, :, 0])
        if any(ran_away):
            warn(
                f"With tau=0, component {ran_away.index(True) + 1} of {describe(data.schema, j)} "
                "has no optimum: its weights close in on earlier ones and grow without bound. "
                "Raise tau a little, or use deflation='factors'.",
                ConvergenceWarning,
            )
            return False
    return True


def _has_converged(fit: LinearFit, plan: Plan) -> bool:
    converged = read(fit.converged)[0]
    if not all(converged):
        warn(
            f"Component {converged.index(False) + 1} had not converged after "
            f"max_iter={plan.problem.max_iter} sweeps. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    return all(converged)


def saturating_rank(block: BlockFit, spec: BlockSpec) -> Array | None:
    """(B,): with τ = 0, the dimension of the scores that one update can reach."""
    if spec.tau != (0.0,) or spec.separable:
        return None
    if block.rank is not None:
        return block.rank
    sizes = [
        mode.size if mode.n_nonzero is None else min(mode.n_nonzero)
        for mode in spec.modes
        if mode.l1_bound is None and not mode.nonnegative
    ]
    return backend_of(block.tau).full((1,), float(spec.rank * max(sizes, default=0)))


def mode_factors(
    factors: tuple[Array, ...] | None, weights: Array, block: BlockSchema
) -> tuple[list[Array], Array]:
    """Every mode's factors (B, H·R, p_i), those of length 1 too, and the terms' weights."""
    if factors is None:
        length = norm(weights)
        factors = (weights / (length + TINY), length)
    *real, terms = factors
    by_mode = dict(zip(real_modes(block), real, strict=True))
    ones = namespace(terms).ones_like(terms)
    return [by_mode.get(mode, ones) for mode in range(len(block.shape))], terms
