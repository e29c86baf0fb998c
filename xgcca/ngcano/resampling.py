"""NGCANO's refits as one batch: replicates, and the statistics of a permutation test."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xgcca.core.replicates import PermutedStatistics, Replicates
from xgcca.inputs import BlockSchema, Dataset
from xgcca.ngcano.architecture import Blueprint
from xgcca.ngcano.fitting import Fits, fit_members
from xgcca.ngcano.networks import Module, evaluate, evaluate_blocks
from xgcca.ngcano.penalties import Terms
from xgcca.ngcano.preparation import (
    assemble,
    column_ranges,
    member_bytes,
    own_rows,
    plan_modules,
    training_rows,
)
from xgcca.ngcano.settings import Settings
from xgcca.ngcano.solution import NetworkSolution
from xgcca.ngcano.training import Batch, minimise
from xgcca.solvers.core.batch import join_members, take_members
from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca.solvers.network.objective import Objective, solve_heads
from xgcca.solvers.network.samples import Held, Piece, hold, matches
from xgcca_backends import HOST, Array, backend_of, require_memory, take_rows

CURVE_POINTS = 21
_PERMUTED_ITERATIONS = 20
_BINS = 8


def refit(
    data: Dataset, settings: Settings, weights: Array, terms: Sequence[Sequence[Terms]]
) -> Replicates:
    """One fit for each row of `weights` (B, n), or for each list of penalties."""
    backend, rows = data.backend, training_rows(data, weights)
    blueprints = plan_modules(data, settings, rows, terms)
    n_members = max(weights.shape[0], len(terms))
    parts: list[Fits] = []
    places: list[int] = []
    for automatic in (False, True):
        chosen = [m for m, own in enumerate(terms) if any(t.automatic for t in own) == automatic]
        if chosen:
            for fits in fit_members(data, settings, rows, blueprints, [terms[m] for m in chosen])[
                0
            ]:
                parts.append(fits)
                places += fits.members if len(terms) == 1 else [chosen[m] for m in fits.members]
    order = np.argsort(places).tolist()

    def gather(function: Callable[[Fits], Sequence[Array]]) -> list[Array]:
        return list(
            take_members(join_members([tuple(function(fits)) for fits in parts]), order, backend)
        )

    def estimates() -> dict[str, list[Array | None]]:
        grids = curve_inputs(data)
        curves = gather(lambda fits: _curves(grids, fits.modules, fits.batch.rows.total(backend)))
        return {"loadings": list(gather(lambda fits: fits.loadings)), "curves": list(curves)}

    converged = np.concatenate([fits.progress.converged for fits in parts])[order]
    degenerate = np.any([blueprint.columns.degenerate for blueprint in blueprints], axis=0)
    return Replicates(
        lambda new: gather(lambda fits: evaluate_blocks(fits.modules, new)),
        estimates,
        backend.asarray(converged),
        backend.asarray(np.broadcast_to(degenerate, n_members).copy()),
    )


def estimates(data: Dataset, solution: NetworkSolution) -> dict[str, list[Array | None]]:
    """Those of a finished fit, as a batch of one."""
    grids, total = curve_inputs(data), own_rows(data).total(data.backend)
    return {
        "loadings": [own[None, ...] for own in solution.loadings],
        "curves": list(_curves(grids, solution.modules, total)),
        "curve_inputs": list(grids),
    }


def curve_inputs(data: Dataset) -> list[Array]:
    """Per block (columns, points): even steps over each column's range, rounded for categories."""
    grids = []
    for schema, ranges in zip(data.schema.blocks, column_ranges(data), strict=True):
        grid = np.linspace(ranges[:, 0], ranges[:, 1], CURVE_POINTS, axis=1)
        for column in schema.categories or ():
            grid[column] = grid[column].round()
        grids.append(grid)
    return grids


def _curves(grids: Sequence[Array], modules: Sequence[Module], total: Array) -> list[Array]:
    """(B, columns, points, H) per block: outputs along each column, with the others at their means.

    They are scaled for variates of unit variance, so that they do not depend on the rows' count.
    """
    backend = backend_of(total)
    scale = backend.xp.sqrt(total)[:, None, None]
    curves = []
    for grid, module in zip(grids, modules, strict=True):
        outputs = scale * evaluate(module, _Sweeps(grid), True, backend, "float64")
        curves.append(backend.xp.reshape(outputs, (outputs.shape[0], *grid.shape, -1)))
    return curves


class _Sweeps:
    """A source whose rows each set one column to a point of its grid, and leave the others NaN."""

    def __init__(self, grid: Array) -> None:
        self.grid, self.shape, self.dtype = grid, (grid.size, len(grid)), grid.dtype

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        cells = np.arange(self.grid.size)[key[0]]
        rows = np.full((len(cells), len(self.grid)), np.nan)
        rows[np.arange(len(cells)), cells // self.grid.shape[1]] = self.grid.flat[cells]
        return rows


def permuted_statistics(
    data: Dataset, settings: Settings, terms: Sequence[Terms], variates: Array
) -> PermutedStatistics:
    """Statistic h is the leading eigenvalue of one-output networks, trained from a fixed start.

    Each block's inputs first lose the linear combinations that best give the observed `variates`
    before h. Every order, the observed one too, gets the same short training under the same
    penalty, which keeps the test exact. So "auto" stands for a decay that depends on the number
    of rows alone.
    """
    backend, xp = data.backend, data.backend.xp
    size = 32 * settings.n_components * data.n_rows * sum(b.shape[0] for b in data.schema.blocks)
    require_memory(size, backend, "A permutation test of NGCANO", "Test a sample of the rows.")
    rows = own_rows(data)
    blueprints = plan_modules(data, settings, rows, [terms])
    recoded = [k for k, blueprint in enumerate(blueprints) if _needs_indicators(blueprint)]
    for block in recoded:
        data = _as_nominal(data, block, blueprints[block].columns.patterns)
    settings = replace(
        settings, hidden=[() if k in recoded else h for k, h in enumerate(settings.hidden)]
    )
    terms = [replace(t, form=None) if k in recoded else t for k, t in enumerate(terms)]
    rows = own_rows(data)
    blueprints = plan_modules(data, settings, rows, [terms])
    is_linear = all(blueprint.is_linear for blueprint in blueprints)
    fixed = [replace(t, decay=t.decay + t.automatic / max(data.n_rows, 100)) for t in terms]
    batch = assemble(data, replace(settings, n_components=1), rows, blueprints, [fixed])
    piece = hold(batch.layout, batch.on_rows(slice(0, data.n_rows)).rows).piece
    deflated = [_deflated(piece, variates.mT[:h, :]) for h in range(settings.n_components)]
    return PermutedStatistics(
        lambda moves: xp.stack([_leading_eigenvalues(batch, x, moves) for x in deflated], axis=1),
        is_linear and not recoded,
    )


def _needs_indicators(blueprint: Blueprint) -> bool:
    """Whether removing a linear combination would leave either nothing or everything."""
    columns = blueprint.columns
    return not blueprint.is_linear and (columns.patterns is not None or blueprint.sizes[0] == 1)


def _as_nominal(data: Dataset, block: int, patterns: Array | None) -> Dataset:
    """The data with a block recoded as its patterns, or as quantile bins of its only column."""
    values = take_rows(data.sources[block], slice(0, data.n_rows), HOST).astype(float)
    if patterns is None:
        edges = np.unique(np.nanquantile(values, np.arange(1, _BINS) / _BINS))
        codes, count = (
            np.where(np.isnan(values), np.nan, np.digitize(values, edges)),
            len(edges) + 1,
        )
    else:
        codes, count = matches(patterns, values).argmax(axis=0)[:, None], len(patterns)
    sources, blocks = list(data.sources), list(data.schema.blocks)
    sources[block] = data.backend.asarray(codes, "float64")
    blocks[block] = BlockSchema(blocks[block].name, (1,), categories={0: tuple(range(count))})
    return replace(data, sources=tuple(sources), schema=replace(data.schema, blocks=tuple(blocks)))


def _deflated(piece: Piece, variates: Array) -> tuple[Array, ...]:
    """The inputs less their parts along each module's linear fit to the `variates` (h, n).

    Removing the module's own scores would leave a curved function of them, from which a network
    could get them back.
    """
    if not variates.shape[0]:
        return piece.inputs
    xp, deflated = piece.layout.backend.xp, []
    for inputs, weights in zip(piece.inputs, piece.module_weights, strict=True):
        values = xp.astype(inputs, xp.float64)
        roots = 1.0 if weights is None else xp.sqrt(xp.astype(weights, xp.float64))
        linear = (variates * roots) @ xp.linalg.pinv(values * roots, rtol=1e-6) @ values
        slopes = (values * roots) @ xp.linalg.pinv(linear * roots, rtol=1e-6)
        slopes[..., -1, :] = 0.0
        deflated.append(piece.cast(values - slopes @ linear))
    return tuple(deflated)


def _leading_eigenvalues(
    batch: Batch, inputs: Sequence[Array], moves: Sequence[Rearrangement]
) -> Array:
    layout, rows = batch.layout, batch.rows
    backend, xp, count = layout.backend, layout.backend.xp, max(m.n_members for m in moves)
    moves = [moves[block] for block in batch.architecture.order]
    moved = []
    for group, values in zip(layout.groups, inputs, strict=True):
        parts = map(Rearrangement.apply, moves[group.span], xp.unstack(values, axis=1))
        shape = (count, *values.shape[2:])
        moved.append(xp.stack([xp.broadcast_to(part, shape) for part in parts], axis=1))
    sample = Held(Piece(layout, tuple(moved), rows.weights, rows.present), rows.total(backend))
    problem = Objective(
        layout, batch.architecture.penalties(batch.decay, batch.forms), 1, sample, sample
    )
    start = batch.architecture.start(batch.settings.seed, 0, [0] * count)
    trained = minimise(problem, start, "accelerated", [_PERMUTED_ITERATIONS] * count, 0.0)[0]
    return 1 - solve_heads(problem, trained).loss


def refit_bytes(data: Dataset, settings: Settings, terms: Sequence[Terms]) -> int:
    """About the working memory of one member."""
    rows = own_rows(data)
    blueprints = plan_modules(data, settings, rows, [terms])
    cells = sum(3 * sum(blueprint.sizes) for blueprint in blueprints) * min(data.n_rows, 20_000)
    copies = max(settings.n_init, 4 if any(block.automatic for block in terms) else 1)
    return copies * (member_bytes(blueprints, settings) + 8 * cells) + 32 * data.n_rows
