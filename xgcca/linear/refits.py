"""Many fits of RGCCA or MGCCA as one batch: reweighted rows, candidate settings, permutations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from xgcca.core.replicates import Replicates
from xgcca.inputs import Dataset
from xgcca.linear.settings import Plan
from xgcca.linear.shared import batch_scorer, has_constant_columns, solving
from xgcca.linear.solution import explained_by_block, mode_factors, row_roots, saturating_rank
from xgcca.solvers.core.batch import move
from xgcca.solvers.linear.components.fit import LinearFit
from xgcca.solvers.linear.components.scoring import ScoreMap
from xgcca.solvers.linear.problem import BlockSpec, ModeSpec
from xgcca.solvers.linear.solve import Routed, solve_criterion
from xgcca_backends import Array, backend_of, namespace

Estimates: TypeAlias = dict[str, list[Array | None]]


def reweighted(data: Dataset, plan: Plan, weights: Array, observed: ScoreMap | None) -> Replicates:
    with solving(data):
        (routed,) = solve_criterion(data.rows(weights), plan.scalings, [plan.problem])
        return _replicates(data, weights, routed, plan, weights.shape[0], observed)


def candidates(data: Dataset, plans: list[Plan], weights: Array) -> Replicates:
    """The rows are reduced once. Candidates of one structure then form a batch."""
    weights, groups = weights[None, :], dict[object, list[int]]()
    for index, plan in enumerate(plans):
        groups.setdefault(_structure(plan), []).append(index)
    scalings = [
        min(own, key=lambda s: s.least_tau)
        for own in zip(*(p.scalings for p in plans), strict=True)
    ]
    batches = [_merged([plans[i] for i in group]) for group in groups.values()]
    with solving(data):
        problems = [batch.problem for batch in batches]
        fits = solve_criterion(data.rows(weights), scalings, problems, len(plans))
        parts = [
            _replicates(data, weights, routed, batch, len(group), None)
            for routed, batch, group in zip(fits, batches, groups.values(), strict=True)
        ]
    if len(parts) == 1:
        return parts[0]
    xp = data.backend.xp
    order = xp.argsort(data.backend.asarray([i for group in groups.values() for i in group]))

    def ordered(arrays: tuple[Array, ...] | list[Array]) -> Array:
        return None if arrays[0] is None else xp.take(xp.concat(arrays), order, axis=0)

    def estimates() -> Estimates:
        each = [part.estimates() for part in parts]
        return {
            name: list(map(ordered, zip(*(e[name] for e in each), strict=True))) for name in each[0]
        }

    return Replicates(
        lambda new: list(map(ordered, zip(*(part.scores(new) for part in parts), strict=True))),
        estimates,
        ordered([part.converged for part in parts]),
        ordered([part.degenerate for part in parts]),
    )


def _replicates(
    data: Dataset,
    weights: Array,
    routed: Routed[LinearFit],
    plan: Plan,
    members: int,
    observed: ScoreMap | None,
) -> Replicates:
    prepared, result, _ = routed
    backend = backend_of(result.criterion)
    xp, roots = backend.xp, row_roots(data, weights, backend)
    degenerate = has_constant_columns(prepared, observed)
    for block, spec, operator in zip(
        result.blocks, plan.problem.specs[0], prepared.operators, strict=False
    ):
        degenerate = degenerate | xp.any(block.is_noise, axis=1)
        if (rank := saturating_rank(block, spec)) is not None:
            degenerate = degenerate | (rank >= operator.free_rows[:, 0])

    def estimates() -> Estimates:
        shares = explained_by_block(result, prepared, plan, roots)
        blocks = tuple(
            (block.weights, share.loadings, share.share, block.factors)
            for block, share in zip(result.blocks, shares, strict=True)
        )
        return estimates_of(move(blocks, data.backend), plan, members)

    flags = (xp.all(result.converged, axis=1), degenerate)
    return Replicates(
        batch_scorer(result.score_map, members, weights),
        estimates,
        *(data.backend.asarray(xp.broadcast_to(own, (members,))) for own in flags),
    )


def estimates_of(
    blocks: Sequence[tuple[Array, Array, Array, tuple[Array, ...] | None]], plan: Plan, members: int
) -> Estimates:
    """From each block's weights, loadings, explained shares and factors."""
    xp = namespace(blocks[0][0])

    def components_last(values: Array, *shape: int) -> Array:
        values = xp.reshape(xp.moveaxis(values, 1, -1), (values.shape[0], *shape, values.shape[1]))
        return xp.broadcast_to(values, (members, *values.shape[1:]))

    estimates: Estimates = {"weights": [], "loadings": [], "explained_variance": []}
    for j, ((weights, loadings, share, factors), schema) in enumerate(
        zip(blocks, plan.blocks, strict=True)
    ):
        count, rank = plan.problem.n_components[j], plan.problem.specs[0][j].rank
        estimates["weights"].append(components_last(weights[:, :count, :], *schema.shape))
        estimates["loadings"].append(components_last(loadings, *schema.shape))
        estimates["explained_variance"].append(components_last(share))
        if len(schema.shape) > 1:
            for mode, factor in enumerate(mode_factors(factors, weights, schema)[0]):
                size = factor.shape[-1]
                terms = xp.reshape(
                    factor[:, : count * rank, :], (factor.shape[0], count, rank, size)
                )
                own = estimates.setdefault(f"factors_{mode + 1}", [None] * len(plan.blocks))
                own[j] = components_last(terms.mT, size, *([rank] if rank > 1 else []))
    return estimates


def _structure(candidate: Plan) -> tuple[Any, ...]:
    """Equal for candidates that can be members of one batch."""

    def of_mode(mode: ModeSpec) -> tuple[Any, ...]:
        return mode.l1_bound is None, mode.n_nonzero is None, mode.nonnegative, mode.smoothness

    return candidate.problem.n_starts, *(
        (
            spec.tau is None,
            spec.tau == (0.0,),
            spec.rank,
            spec.orthogonal_mode,
            *map(of_mode, spec.modes),
        )
        for row in candidate.problem.specs
        for spec in row
    )


def _merged(candidates: list[Plan]) -> Plan:
    """One plan whose members are candidates of the same structure."""

    def values(parts: Any, field: str) -> Any:
        own = [getattr(part, field) for part in parts]
        return own[0] if len(set(own)) == 1 else tuple(value for (value,) in own)

    def spec(parts: tuple[BlockSpec, ...]) -> BlockSpec:
        modes = tuple(
            own[0]._replace(l1_bound=values(own, "l1_bound"), n_nonzero=values(own, "n_nonzero"))
            for own in zip(*(part.modes for part in parts), strict=True)
        )
        return parts[0]._replace(modes=modes, tau=values(parts, "tau"))

    first = candidates[0]
    components = zip(*(candidate.problem.specs for candidate in candidates), strict=True)
    specs = tuple(tuple(map(spec, zip(*rows, strict=True))) for rows in components)
    return first._replace(problem=replace(first.problem, specs=specs))
