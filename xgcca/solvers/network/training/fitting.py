"""A batch of whole fits: the choice of penalty, the starts, training, and the final variates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xgcca.solvers.core.algebra import join
from xgcca.solvers.core.batch import join_members, take_members
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.signs import upright
from xgcca.solvers.network.absent_rows import over_shared_rows
from xgcca.solvers.network.descent import Progress
from xgcca.solvers.network.fitted import Module, extract_modules
from xgcca.solvers.network.harmonics import SUSPECT, harmonics_among
from xgcca.solvers.network.loadings import VariatesOnRows, input_loadings
from xgcca.solvers.network.objective import Integrated, Objective, finish, outputs, variates
from xgcca.solvers.network.samples import hold
from xgcca.solvers.network.training.batches import FEW_ROWS, Batch, Settings, Terms
from xgcca.solvers.network.training.blueprints import Blueprint
from xgcca.solvers.network.training.reduction import default_pcs, on_principal_components
from xgcca.solvers.network.training.robust import robust_shares
from xgcca.solvers.network.training.selection import Choice, Evidence, Rivals, kept_outputs, select
from xgcca.solvers.network.training.stages import train
from xgcca_backends import Array, to_host

# Beyond this many inputs in all, linear GCCA is too costly to serve as the reference.
_MOST_LINEAR_INPUTS = 2000
# A start that has not been down the path of penalties gets this many more iterations.
_COLD_ITERATIONS = 40


@dataclass(frozen=True)
class Fits:
    """The members of a batch that share an architecture. Lists run over blocks."""

    batch: Batch
    result: Integrated
    modules: list[Module]
    """With fixed signs, and on the scale of variates whose squares sum to 1."""
    loadings: list[Array]
    """(B, variables, H)."""
    progress: Progress
    mixture: Array | None
    """If linear modules lack rows: what `pairwise.mixed` turns into the eigenvalues."""


def fit_members(
    rows: WeightedRows,
    blueprints: Sequence[Blueprint],
    terms: Sequence[Sequence[Terms]],
    settings: Settings,
    groups: Array | None,
) -> tuple[list[Fits], Evidence | None]:
    """One fit for each row weighting, or for each list of penalties. All or none are automatic."""
    count, is_automatic = settings.n_components, any(own.automatic for own in terms[0])
    batches = [Batch.assemble(rows, blueprints, terms, settings)]
    if not is_automatic:
        if settings.robust:
            batches = [batches[0].with_shares(robust_shares(batches[0], groups))]
        return [_fit(Choice(batches[0]), count)], None
    variants = [blueprints]
    if reduced := reduced_blueprints(rows, blueprints, terms, settings):
        variants.append(reduced)
        batches.append(Batch.assemble(rows, reduced, terms, settings))
    is_classical = batches[0].layout.is_linear and not batches[0].has_parameters
    if not batches[0].layout.is_linear and batches[0].architecture.patterns is None:
        outlying = batches[-1].with_outlying().outlying
        batches = [replace(batch, outlying=outlying) for batch in batches]
    linears = [
        None if is_classical else _linear(rows, own, len(terms), settings) for own in variants
    ]
    if settings.robust:
        shares = robust_shares(batches[-1], groups)
        batches = [batch.with_shares(shares) for batch in batches]
        linears = [None if batch is None else batch.with_shares(shares) for batch in linears]
    may_be_linear = all(widths is None for widths in settings.hidden) and all(
        own.automatic and not own.decay and own.form is None for member in terms for own in member
    )
    whole, *others = map(Rivals, batches, linears)
    choices, evidence = select(whole, next(iter(others), None), may_be_linear, groups)
    return [_fit(choice, count) for choice in choices], evidence


def reduced_blueprints(
    rows: WeightedRows,
    blueprints: Sequence[Blueprint],
    terms: Sequence[Sequence[Terms]],
    settings: Settings,
) -> list[Blueprint] | None:
    """With principal components in place of the wide blocks that are left to the data, if any."""
    reduced = list(blueprints)
    for block, own in enumerate(blueprints):
        is_open = settings.n_pcs[block] == "auto" and not own.is_linear
        count = default_pcs(own.columns, rows.n_rows, settings.n_components)
        if count and is_open and all(member[block].form is None for member in terms):
            columns = on_principal_components(own.columns, rows, block, count, settings)
            reduced[block] = replace(own, columns=columns)
    return reduced if any(a is not b for a, b in zip(reduced, blueprints, strict=True)) else None


def _linear(
    rows: WeightedRows, blueprints: Sequence[Blueprint], n_lists: int, settings: Settings
) -> Batch | None:
    """Linear GCCA of the same inputs, with an automatic ridge."""
    linear = [Blueprint(own.columns.with_ranks(), (), ()) for own in blueprints]
    if not settings.n_components <= sum(own.sizes[0] for own in linear) <= _MOST_LINEAR_INPUTS:
        return None
    return Batch.assemble(
        rows, linear, [[Terms(0.0, True, None)] * len(linear)] * n_lists, settings
    )


def _fit(choice: Choice, n_components: int) -> Fits:
    """Train every start of every member, and keep each member's best."""
    batch, count = choice.batch, len(choice.batch)
    n_starts = batch.settings.n_init if batch.has_parameters else 1
    starts = [choice.start or batch.start(), *map(batch.start, range(1, n_starts))]
    if n_starts > 1:
        batch = batch.members(list(range(count)) * n_starts)
    budgets = None
    if choice.budget is not None:
        budgets = [choice.budget + _COLD_ITERATIONS * (m >= count) for m in range(len(batch))]
    problem, network, progress = train(batch, join_members(starts), budgets, choice.rows_seen)
    parameters = starts[0] if network is None else network.parameters
    if network is not None and n_starts > 1:
        losses = to_host(network.loss).reshape(n_starts, count)
        # Starts that reach the same optimum tie, so that rounding does not choose among them.
        first_best = (losses <= losses.min(axis=0) + 1e-9).argmax(axis=0)
        best = (first_best * count + np.arange(count)).tolist()
        problem, parameters = take_members((problem, parameters), best, batch.layout.backend)
        histories, converged = progress.histories, progress.converged
        progress = Progress([histories[m] for m in best], [converged[m] for m in best])
    batch, result = choice.batch, finish(problem, parameters)
    if choice.n_factors is not None:
        kept = kept_outputs(_harmonics(batch, result, n_components), choice.n_factors, n_components)
        batch, problem = (
            batch.with_outputs(n_components),
            replace(problem, n_components=n_components),
        )
        result = finish(problem, parameters, batch.layout.backend.asarray(kept))
    return _conclude(batch, problem, result, progress)


def _harmonics(batch: Batch, result: Integrated, count: int) -> Array:
    sample = batch.on_rows(batch.up_to(FEW_ROWS))
    piece, n_rows = hold(batch.layout, sample.rows).piece, (sample.host_weights > 0).sum(axis=1)
    values, weights = outputs(piece, result.network), piece.weights_by_module()
    return to_host(
        harmonics_among(values, batch.layout.shares, weights, int(n_rows.min()), count, SUSPECT)
    )


def _conclude(batch: Batch, problem: Objective, result: Integrated, progress: Progress) -> Fits:
    backend, architecture, xp = batch.layout.backend, batch.architecture, batch.layout.backend.xp
    network, mixture, places = result.network, None, np.argsort(architecture.order)
    common: VariatesOnRows = partial(variates, network=network)
    if batch.layout.is_linear and batch.layout.has_absent_rows:
        network, mixture, common = over_shared_rows(batch.layout, batch.rows, result)
        mixture = xp.take(mixture, backend.asarray(places), axis=2)
    by_module, loadings = input_loadings(problem, batch.rows, common, len(batch)), []
    for module in places:
        variables = architecture.blueprints[module].columns.variables
        inputs = variables[np.array(batch.places) % len(variables), :, None]
        loadings.append(backend.asarray(np.take_along_axis(to_host(by_module[module]), inputs, 1)))
    signs = upright(join(loadings, axis=1).mT)
    factors = signs[:, None, ...] / xp.sqrt(batch.rows.total(backend))[:, None, None, None]
    heads = [factors * head for head in network.heads]
    sizes = [blueprint.sizes for blueprint in architecture.blueprints]
    modules = extract_modules(batch.layout, sizes, network.parameters, heads)
    by_block = [modules[module] for module in places]
    return Fits(batch, result, by_block, [signs.mT * own for own in loadings], progress, mixture)
