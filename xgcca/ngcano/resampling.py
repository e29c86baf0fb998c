"""NGCANO's refits as one batch: replicates, and the statistics of a permutation test."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xgcca.core.replicates import PermutedStatistics, Replicates
from xgcca.inputs import BlockSchema, Dataset
from xgcca.inputs.categories import Indicators
from xgcca.ngcano.columns import column_ranges
from xgcca.ngcano.networks import indicators_of
from xgcca.ngcano.preparation import (
    as_inputs,
    fit_modules,
    member_bytes,
    plan_modules,
    scores_of,
)
from xgcca.ngcano.solution import NetworkSolution
from xgcca.solvers.core.algebra import join
from xgcca.solvers.core.batch import join_members, move, take_members
from xgcca.solvers.network.fitted import Module
from xgcca.solvers.network.patterns import matches
from xgcca.solvers.network.training.batches import Batch, Settings, Terms
from xgcca.solvers.network.training.blueprints import Blueprint
from xgcca.solvers.network.training.fitting import Fits, reduced_blueprints
from xgcca.solvers.network.training.permutation import permuted_eigenvalues
from xgcca_backends import HOST, Array, Backend, require_memory, take_rows, working_bytes

_CURVE_POINTS = 21
_BINS = 8


def refit(
    data: Dataset, settings: Settings, weights: Array, terms: Sequence[Sequence[Terms]]
) -> Replicates:
    """One fit for each row of `weights` (B, n), or for each list of penalties."""
    backend, inputs, n_members = data.backend, as_inputs(data), max(weights.shape[0], len(terms))
    settings, rows = settings.started(n_members), inputs.rows(weights)
    blueprints = plan_modules(inputs, settings, rows, terms)
    parts: list[Fits] = []
    places: list[int] = []
    for automatic in (False, True):
        chosen = [m for m, own in enumerate(terms) if any(t.automatic for t in own) == automatic]
        if chosen:
            lists = [terms[m] for m in chosen]
            for fits in fit_modules(inputs, settings, rows, blueprints, lists)[0]:
                parts.append(fits)
                places += [m if len(terms) == 1 else chosen[m] for m in fits.batch.places]
    order = np.argsort(places).tolist()

    def gather(function: Callable[[Fits], Sequence[Array]]) -> list[Array]:
        joined = join_members([tuple(function(fits)) for fits in parts])
        return list(take_members(joined, order, backend))

    def scores(new: Dataset) -> list[Array]:
        return gather(
            lambda fits: scores_of(
                fits.modules, new, take_members(weights, fits.batch.places, backend)
            )
        )

    def estimates() -> dict[str, list[Array | None]]:
        grids = curve_inputs(data)
        outputs = gather(
            lambda own: _curves(data, grids, own.modules, own.batch.rows.total(backend))
        )
        return {"loadings": list(gather(lambda fits: fits.loadings)), "curves": list(outputs)}

    converged = np.concatenate([fits.progress.converged for fits in parts])[order]
    degenerate = np.any([blueprint.columns.degenerate for blueprint in blueprints], axis=0)
    degenerate = np.broadcast_to(degenerate, n_members).copy()
    return Replicates(scores, estimates, backend.asarray(converged), backend.asarray(degenerate))


def estimates(data: Dataset, solution: NetworkSolution) -> dict[str, list[Array | None]]:
    """Those of a finished fit, as a batch of one."""
    grids, weights = curve_inputs(data), data.rows()._replace(present=None).counts_in(0)
    return {
        "loadings": [own[None, ...] for own in solution.loadings],
        "curves": list(
            _curves(data, grids, solution.modules, data.backend.xp.sum(weights, axis=1))
        ),
        "curve_inputs": list(grids),
    }


def curve_inputs(data: Dataset) -> list[Array]:
    """Per block (columns, points): even steps over each column's range, rounded for categories."""
    grids = []
    for block, schema in enumerate(data.schema.blocks):
        low, high = column_ranges(data, block).T
        grid = np.linspace(low, high, _CURVE_POINTS, axis=1)
        for column in schema.categories or ():
            grid[column] = grid[column].round()
        grids.append(grid)
    return grids


def _curves(
    data: Dataset, grids: Sequence[Array], modules: Sequence[Module], total: Array
) -> list[Array]:
    """(B, columns, points, H) per block: outputs along each column, with the others at their means.

    They are scaled by the `total` weight (B,), for variates of unit variance.
    """
    backend, results = data.backend, []
    for block, (grid, module) in enumerate(zip(grids, modules, strict=True)):
        outputs = _along_columns(
            move(module, backend), grid, indicators_of(data.schema, block), backend
        )
        outputs = outputs * backend.xp.sqrt(total)[:, None, None]
        results.append(backend.xp.reshape(outputs, (outputs.shape[0], *grid.shape, -1)))
    return results


def _along_columns(
    module: Module, grid: Array, indicators: Indicators | None, backend: Backend
) -> Array:
    """(B, columns · points, H), from rows that each set one column and leave the others NaN."""
    step = max(working_bytes(backend) // (8 * module.head.shape[0] * len(grid)), 64)
    parts = []
    for cells in np.split(np.arange(grid.size), range(step, grid.size, step)):
        rows = np.full((len(cells), len(grid)), np.nan)
        rows[np.arange(len(cells)), cells // grid.shape[1]] = grid.flat[cells]
        rows = backend.asarray(rows if indicators is None else indicators.expand(rows))
        parts.append(module.outputs(module.coding.alone(), "float64", rows).mT)
    return join(parts, axis=1)


def permuted_statistics(
    data: Dataset, settings: Settings, terms: Sequence[Terms], variates: Array
) -> PermutedStatistics:
    """Nothing may be tuned on the observed order, so "auto" is a decay of 1/n, at most 0.01."""
    size = 32 * settings.n_components * data.n_rows * sum(b.shape[0] for b in data.schema.blocks)
    require_memory(size, data.backend, "A permutation test of NGCANO", "Test a sample of the rows.")
    inputs = as_inputs(data)
    blueprints = plan_modules(inputs, settings, inputs.rows(), [terms])
    is_linear = all(set(own.transfers) <= {"linear"} for own in blueprints)
    is_single = [
        own.columns.patterns is not None or own.columns.width == 1 or schema.shape == (1,)
        for own, schema in zip(blueprints, data.schema.blocks, strict=True)
    ]
    hidden, terms = list(settings.hidden), list(terms)
    if recoded := [k for k, own in enumerate(blueprints) if is_single[k] and not own.is_linear]:
        for block in recoded:
            data = _as_nominal(data, block, blueprints[block])
            hidden[block], terms[block] = (), replace(terms[block], form=None)
        inputs, settings = as_inputs(data), replace(settings, hidden=hidden)
        blueprints = plan_modules(inputs, settings, inputs.rows(), [terms])
    if any(own.automatic for own in terms):
        blueprints = reduced_blueprints(inputs.rows(), blueprints, [terms], settings) or blueprints
    batch = Batch.assemble(inputs.rows(), blueprints, [terms], settings)
    batch = batch.with_decay(1 / max(data.n_rows, 100))
    return PermutedStatistics(permuted_eigenvalues(batch, variates.mT, is_single), is_linear)


def _as_nominal(data: Dataset, block: int, blueprint: Blueprint) -> Dataset:
    """The data with a block recoded as its patterns, or as quantile bins of its one variable."""
    values = take_rows(data.sources[block], slice(0, data.n_rows), HOST).astype(float)
    if (patterns := blueprint.columns.patterns) is None:
        values = values[:, [np.nanstd(values, axis=0).argmax()]]
        edges = np.unique(np.nanquantile(values, np.arange(1, _BINS) / _BINS))
        codes = np.where(np.isnan(values), np.nan, np.digitize(values, edges))
        count = len(edges) + 1
    else:
        codes, count = matches(patterns, values).argmax(axis=0)[:, None], len(patterns)
    sources, blocks = list(data.sources), list(data.schema.blocks)
    sources[block], categories = data.backend.asarray(codes, "float64"), {0: tuple(range(count))}
    old = blocks[block]
    blocks[block] = BlockSchema(old.name, (1,), categories=categories, adjusted=old.adjusted)
    return replace(data, sources=tuple(sources), schema=replace(data.schema, blocks=tuple(blocks)))


def refit_bytes(data: Dataset, settings: Settings, terms: Sequence[Terms]) -> int:
    """About the working memory of one member."""
    inputs = as_inputs(data)
    blueprints = plan_modules(inputs, settings, inputs.rows(), [terms])
    cells = sum(3 * sum(blueprint.sizes) for blueprint in blueprints) * min(data.n_rows, 20_000)
    copies = max(settings.n_init, 4 if any(block.automatic for block in terms) else 1)
    return copies * (member_bytes(blueprints, settings) + 8 * cells) + 32 * data.n_rows
