"""A batch of whole fits: the choice of penalty, the starts, training, and the final variates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xgcca.inputs import Dataset
from xgcca.ngcano.architecture import Blueprint
from xgcca.ngcano.columns import Columns
from xgcca.ngcano.networks import Module, extract_modules
from xgcca.ngcano.penalties import Terms
from xgcca.ngcano.preparation import assemble
from xgcca.ngcano.robust import robust_shares
from xgcca.ngcano.selection import Selection, select
from xgcca.ngcano.settings import Settings
from xgcca.ngcano.training import Batch, Parameters, train
from xgcca.solvers.core.batch import join_members, take_members
from xgcca.solvers.network.descent import Progress
from xgcca.solvers.network.loadings import input_loadings
from xgcca.solvers.network.objective import Integrated, Objective, finish, solve_heads
from xgcca.solvers.network.samples import Rows
from xgcca_backends import Array, to_host

# Beyond this many columns in all, linear GCCA is too costly to serve as the reference.
_MOST_LINEAR_COLUMNS = 2000


@dataclass(frozen=True)
class Fits:
    """The members of a batch that share an architecture. Lists run over blocks."""

    members: list[int]
    batch: Batch
    result: Integrated
    modules: list[Module]
    """With fixed signs, and on the scale of variates whose squares sum to 1."""
    loadings: list[Array]
    """(B, variables, H)."""
    progress: Progress

    def by_block(self, values: Array) -> Array:
        """From (B, K) in the order of the modules to a host array in the order of the blocks."""
        return to_host(values)[:, np.argsort(self.batch.architecture.order)]


def fit_members(
    data: Dataset,
    settings: Settings,
    rows: Rows,
    blueprints: Sequence[Blueprint],
    terms: Sequence[Sequence[Terms]],
) -> tuple[list[Fits], Selection | None]:
    """One fit for each row weighting, or for each list of penalties. All or none are automatic."""
    batch = assemble(data, settings, rows, blueprints, terms)
    size = sum(blueprint.sizes[-1] for blueprint in batch.architecture.blueprints)
    if size < settings.n_components:
        raise too_many_components(settings.n_components, f"at most {size}")
    everyone = list(range(batch.decay.shape[0]))
    flags = [[float(member[k].automatic) for k in batch.architecture.order] for member in terms]
    automatic = data.backend.asarray(flags)
    if settings.robust:
        batch = batch.with_shares(robust_shares(batch, automatic, data.groups))
    if not any(flags[0]):
        return [_fit(everyone, batch, None)], None
    linear = _linear_batch(data, settings, rows, [b.columns for b in blueprints])
    if linear is not None and settings.robust:
        places = data.backend.asarray(
            list(map(batch.architecture.order.index, linear.architecture.order))
        )
        linear = linear.with_shares(data.backend.xp.take(batch.layout.shares, places, axis=1))
    may_be_linear = all(widths is None for widths in settings.hidden) and all(
        block.automatic and not block.decay and block.form is None
        for member in terms
        for block in member
    )
    selection = select(batch, automatic, linear, may_be_linear, data.groups)
    batch = replace(
        batch, decay=batch.decay + data.backend.asarray(selection.strength)[:, None] * automatic
    )
    fits = []
    if members := np.flatnonzero(~selection.linear).tolist():
        warm = take_members(selection.parameters, members, data.backend)
        fits.append(_fit(members, batch.members(members), warm))
    if linear is not None and (members := np.flatnonzero(selection.linear).tolist()):
        fits.append(_fit(members, linear.members(members), None))
    return fits, selection


def too_many_components(n_components: int, rank: object) -> ValueError:
    return ValueError(
        f"n_components={n_components} exceeds the rank of all modules' activations together, "
        f"which is {rank}. Lower n_components, widen hidden, or weaken a penalty that has "
        "switched the modules off."
    )


def _linear_batch(
    data: Dataset, settings: Settings, rows: Rows, columns: Sequence[Columns]
) -> Batch | None:
    """Linear GCCA of the same blocks."""
    blueprints = [Blueprint(block.with_ranks(), (), ()) for block in columns]
    size = sum(blueprint.sizes[0] for blueprint in blueprints)
    if not settings.n_components <= size <= _MOST_LINEAR_COLUMNS:
        return None
    plain = replace(settings, n_init=1, algorithm="accelerated", verbose=False)
    return assemble(data, plain, rows, blueprints, [[Terms(0.0, False, None)] * len(columns)])


def _fit(members: list[int], batch: Batch, warm: Parameters | None) -> Fits:
    """Train every start of every member, and keep each member's best. `warm` is the first start."""
    settings, backend, count = batch.settings, batch.layout.backend, len(members)
    n_starts = settings.n_init if any(group.n_parameters for group in batch.layout.groups) else 1
    starts = [
        warm if number == 0 and warm else batch.architecture.start(settings.seed, number, members)
        for number in range(n_starts)
    ]
    parameters = join_members(starts)
    if n_starts > 1:
        batch = batch.members(list(range(count)) * n_starts)
    problem, parameters, progress = train(batch, parameters)
    if n_starts > 1:
        losses = to_host(solve_heads(problem, parameters).loss).reshape(n_starts, count)
        # Starts that reach the same optimum tie, so that rounding does not choose among them.
        first_best = (losses <= losses.min(axis=0) + 1e-9).argmax(axis=0)
        best = (first_best * count + np.arange(count)).tolist()
        batch, problem, parameters = take_members((batch, problem, parameters), best, backend)
        histories, converged = progress.histories, progress.converged
        progress = Progress([histories[m] for m in best], [converged[m] for m in best])
    return _conclude(members, batch, problem, parameters, progress)


def _conclude(
    members: list[int], batch: Batch, problem: Objective, parameters: Parameters, progress: Progress
) -> Fits:
    backend, architecture = batch.layout.backend, batch.architecture
    result = finish(problem, parameters)
    by_module = list(map(to_host, input_loadings(problem, result.network)))
    by_block = np.argsort(architecture.order)
    # Each variate correlates positively with its strongest input. The first wins a tie.
    every = np.concatenate([by_module[module] for module in by_block], axis=1)
    strongest = (np.abs(every) >= np.abs(every).max(axis=1, keepdims=True) - 1e-6).argmax(axis=1)
    signs = np.where(np.take_along_axis(every, strongest[:, None], axis=1) < 0, -1.0, 1.0)
    factors = signs[..., None] / np.sqrt(to_host(batch.rows.total(backend)))[:, None, None, None]
    heads = tuple(backend.asarray(factors) * head for head in result.network.heads)
    modules = extract_modules(architecture, batch.layout, replace(result.network, heads=heads))
    loadings = []
    for module in by_block:
        variables = architecture.blueprints[module].columns.variables
        inputs = variables[np.array(members) % len(variables), :, None]
        loadings.append(backend.asarray(signs * np.take_along_axis(by_module[module], inputs, 1)))
    return Fits(members, batch, result, modules, loadings, progress)
