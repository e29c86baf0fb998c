"""Running the solver on a batch: which rows it sees and when."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from xgcca.inputs.sources import SelectedRows, select_rows
from xgcca.ngcano.architecture import Architecture
from xgcca.ngcano.columns import rows_in_play
from xgcca.ngcano.settings import Settings
from xgcca.solvers.core.batch import SHARED, take_members
from xgcca.solvers.network.accelerated import Search, accelerate
from xgcca.solvers.network.alternating import alternate
from xgcca.solvers.network.descent import Progress, Stop
from xgcca.solvers.network.objective import Objective
from xgcca.solvers.network.samples import Held, Layout, Rows, Streamed, hold, tabulate
from xgcca_backends import HOST, Array, free_memory, is_resident, take_rows

# Up to this many rows, all are in play from the start.
_FEW_ROWS = 4000
_STAGES = tuple(1500 * 3**power for power in range(7))
# The first stage ends below this gain per iteration: more would only fit its own rows.
_FIRST_STALL = 3e-2
# Samples that must be in memory have at most this many inputs, on any machine.
_SAMPLE_CELLS = 1 << 23
_MOST_TABLE_SIZE = 1024
# A block without weight is still fitted to the variates, so that it has scores.
LEAST_SHARE = 1e-9

Parameters = tuple[Array, ...]


@dataclass(frozen=True)
class Batch:
    """Fits that share an architecture. Modules stand in its order."""

    architecture: Architecture = field(metadata=SHARED)
    settings: Settings = field(metadata=SHARED)
    layout: Layout
    rows: Rows
    decay: Array
    """(B, K)."""
    forms: tuple[Array | None, ...]

    def members(self, members: Sequence[int]) -> "Batch":
        return take_members(self, members, self.layout.backend)

    def with_shares(self, shares: Array) -> "Batch":
        return replace(self, layout=replace(self.layout, shares=shares))

    @property
    def _row_cells(self) -> int:
        return sum(group.n_modules * (group.sizes[0] + 1) for group in self.layout.groups)

    @property
    def most_sample_rows(self) -> int:
        return max(_SAMPLE_CELLS // self._row_cells, 256)

    def _can_hold(self, n_rows: int) -> bool:
        """Memory decides only whether rows are held or streamed, which leaves the fit as it is."""
        backend = self.layout.backend
        if n_rows <= self.most_sample_rows:
            return True
        return backend.is_gpu and 8 * self._row_cells * n_rows <= free_memory(backend) // 4

    def on_rows(self, index: Array | slice) -> "Batch":
        """The same fits on some of the rows, in the backend's memory if they are few enough."""
        backend, rows = self.layout.backend, self.rows
        if isinstance(index, slice) or self._can_hold(len(index)):
            sources = tuple(take_rows(source, index, backend) for source in rows.sources)
        else:
            sources = tuple(
                (SelectedRows if is_resident(source, HOST) else select_rows)(source, index)
                for source in rows.sources
            )
        if isinstance(index, slice):
            return replace(self, rows=replace(rows, sources=sources))
        take = partial(backend.xp.take, indices=backend.asarray(index))
        weights = None if rows.weights is None else take(rows.weights, axis=1)
        present = None if rows.present is None else take(rows.present, axis=2)
        return replace(self, rows=Rows(sources, weights, present))

    def shuffled_rows(self, size: int) -> Array:
        """Up to `size` of the rows that carry weight, in a seeded random order."""
        rng, rows = np.random.default_rng(self.settings.seed), self.rows
        if rows.weights is None:
            return rng.choice(rows.n_rows, min(size, rows.n_rows), replace=False)
        live = rows_in_play(rows.weights, rows.n_rows)
        return rng.choice(live, min(size, len(live)), replace=False)

    def problem(self, probe: Held | None = None) -> Objective:
        """On all rows. Its curvature comes from `probe`, or else from a sample of its own."""
        layout, n_rows = self.layout, self.rows.n_rows
        sample: Held | Streamed
        if (patterns := all_patterns(self.architecture)) is not None:
            known = list(map(layout.backend.asarray, patterns))
            sample = probe = tabulate(layout, self.rows, known)
        elif self._can_hold(n_rows):
            sample = hold(layout, self.on_rows(slice(0, n_rows)).rows)
            if probe is None and n_rows <= min(_FEW_ROWS, self.most_sample_rows):
                probe = sample
        else:
            sample = Streamed(layout, self.rows, self.rows.total(layout.backend))
        if probe is None:
            few = np.sort(self.shuffled_rows(min(_STAGES[0], self.most_sample_rows)))
            probe = hold(layout, self.on_rows(few).rows)
        penalties = self.architecture.penalties(self.decay, self.forms)
        return Objective(layout, penalties, self.settings.n_components, sample, probe)


def all_patterns(architecture: Architecture) -> list[Array] | None:
    """Each module's patterns, if the rows are worth collapsing to a table of their counts."""
    patterns = [blueprint.columns.patterns for blueprint in architecture.blueprints]
    sizes = [len(known) for known in patterns if known is not None]
    worthwhile = len(sizes) == len(patterns) and len(sizes) * max(sizes) <= _MOST_TABLE_SIZE
    return patterns if worthwhile else None


def minimise(
    problem: Objective, start: Parameters, algorithm: str, budgets: Sequence[int], tol: float
) -> tuple[Parameters, Progress]:
    if not any(values.shape[-1] for values in start):
        return start, Progress([[] for _ in budgets], [True] * len(budgets))
    if algorithm == "accelerated":
        search, progress = accelerate(problem, start, Stop(budgets, tol))
        return search.network.parameters, progress
    network, progress = alternate(problem, start, Stop(budgets, tol), algorithm)
    return network.parameters, progress


def train(batch: Batch, start: Parameters) -> tuple[Objective, Parameters, Progress]:
    """Minimise on all rows, and return the problem on all rows too.

    The accelerated algorithm gets there through ever larger samples of the rows.
    """
    settings = batch.settings
    budgets = [settings.max_iter] * start[0].shape[0]
    stages = _stages(batch)
    if not stages:
        problem = batch.problem()
        return problem, *minimise(problem, start, settings.algorithm, budgets, settings.tol)
    histories: list[list[float]] = [[] for _ in budgets]
    state: Parameters | Search = start
    probe = None
    for rows in [*stages, None]:
        problem = (batch if rows is None else batch.on_rows(rows)).problem(probe)
        stall = 0.0 if rows is None else _FIRST_STALL * (_STAGES[0] / len(rows)) ** 2
        state, progress = accelerate(problem, state, Stop(budgets, max(stall, settings.tol)))
        histories = [old + new for old, new in zip(histories, progress.histories, strict=True)]
        budgets, probe = [settings.max_iter - len(history) for history in histories], problem.probe
        parameters = state.network.parameters
        if rows is not None:
            settings.say(f"{len(histories[0])} iterations, on up to {len(rows):,} rows")
            if not any(budgets):
                return batch.problem(probe), parameters, Progress(histories, [False] * len(budgets))
    return problem, parameters, Progress(histories, progress.converged)


def _stages(batch: Batch) -> list[Array]:
    """Nested samples of the rows."""
    if (
        batch.rows.n_rows <= _FEW_ROWS
        or batch.settings.algorithm != "accelerated"
        or all_patterns(batch.architecture) is not None
        or not any(group.n_parameters for group in batch.layout.groups)
    ):
        return []
    rows = batch.shuffled_rows(min(batch.rows.n_rows // 2, _STAGES[-1]))
    return [np.sort(rows[:size]) for size in _STAGES if size <= len(rows)]
