"""Running the solver on a batch: which rows it sees and when, and robust block weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from xgcca.ngcano.architecture import Architecture
from xgcca.ngcano.columns import rows_in_play
from xgcca.ngcano.settings import Settings
from xgcca.solvers.network.accelerated import Search, accelerate
from xgcca.solvers.network.alternating import alternate
from xgcca.solvers.network.members import SHARED, Progress, pick
from xgcca.solvers.network.objective import Problem, finish
from xgcca.solvers.network.samples import Held, Layout, Rows, Streamed, hold, tabulate
from xgcca_backends import Array, free_memory, take_rows, working_bytes

# Up to this many rows, all are in play from the start.
_FEW_ROWS = 4000
FIRST_STAGE, GROWTH = 1500, 3
STALL = 1e-3
_MOST_TABLE_SIZE = 1024
_ROBUST_ROUNDS, _ROBUST_ITERATIONS = 8, 5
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
        return pick(self, members, self.layout.backend)

    def on_rows(self, index: Array | slice) -> "Batch":
        """The same fits on some of the rows, which are brought into the backend's memory."""
        backend, rows = self.layout.backend, self.rows
        sources = tuple(take_rows(source, index, backend) for source in rows.sources)
        if isinstance(index, slice):
            return replace(self, rows=replace(rows, sources=sources))
        take = partial(backend.xp.take, indices=backend.asarray(index))
        weights = None if rows.weights is None else take(rows.weights, axis=1)
        present = None if rows.present is None else take(rows.present, axis=2)
        return replace(self, rows=Rows(sources, weights, present))

    def shuffled_rows(self, size: int) -> Array:
        """Up to `size` of the rows that carry weight, in a seeded random order."""
        rng = np.random.default_rng(self.settings.seed)
        rows = self.rows.n_rows
        if self.rows.weights is not None:
            rows = rows_in_play(self.rows.weights, rows)
        return rng.choice(rows, min(size, np.size(rows) if np.ndim(rows) else rows), replace=False)

    def rows_that_fit(self) -> int:
        """How many rows of one member may be held in memory."""
        backend = self.layout.backend
        room = working_bytes(backend)
        row_bytes = 8 * sum(group.n_modules * (group.sizes[0] + 1) for group in self.layout.groups)
        if row_bytes * self.rows.n_rows > room:
            room = min(8 * room, free_memory(backend) // 8)
        return max(room // row_bytes, 256)

    def problem(self, probe: Held | None = None) -> Problem:
        """On all rows. Its curvature comes from `probe`, or else from a first stage's rows."""
        layout, n_rows, fitting = self.layout, self.rows.n_rows, self.rows_that_fit()
        sample: Held | Streamed
        if (patterns := all_patterns(self.architecture)) is not None:
            sample = probe = tabulate(
                layout, self.rows, list(map(layout.backend.asarray, patterns))
            )
        elif n_rows <= fitting:
            sample = hold(layout, self.on_rows(slice(0, n_rows)).rows)
            probe = probe or (sample if n_rows <= _FEW_ROWS else None)
        else:
            sample = Streamed(layout, self.rows, self.rows.total(layout.backend))
        if probe is None:
            few = np.sort(self.shuffled_rows(min(FIRST_STAGE, fitting)))
            probe = hold(layout, self.on_rows(few).rows)
        penalties = self.architecture.penalties(self.decay, self.forms)
        return Problem(layout, penalties, self.settings.n_components, sample, probe)


def all_patterns(architecture: Architecture) -> list[Array] | None:
    """Each module's patterns, if the rows are worth collapsing to a table of their counts."""
    patterns = [blueprint.columns.patterns for blueprint in architecture.blueprints]
    sizes = [len(known) for known in patterns if known is not None]
    worthwhile = len(sizes) == len(patterns) and len(sizes) * max(sizes) <= _MOST_TABLE_SIZE
    return patterns if worthwhile else None


def minimise(
    problem: Problem, start: Parameters, algorithm: str, budgets: Sequence[int], tol: float
) -> tuple[Parameters, Progress]:
    if not any(values.shape[-1] for values in start):
        return start, Progress([[] for _ in budgets], [True] * len(budgets))
    if algorithm == "accelerated":
        search, progress = accelerate(problem, start, budgets, tol)
        return search.network.parameters, progress
    network, progress = alternate(problem, start, budgets, tol, algorithm)
    return network.parameters, progress


def train(batch: Batch, start: Parameters) -> tuple[Problem, Parameters, Progress]:
    """Minimise on all rows, and return the problem on all rows too.

    The accelerated algorithm gets there through ever larger samples of the rows.
    """
    settings, n_members = batch.settings, start[0].shape[0]
    stages = _stages(batch)
    if not stages:
        problem, budgets = batch.problem(), [settings.max_iter] * n_members
        return problem, *minimise(problem, start, settings.algorithm, budgets, settings.tol)
    histories: list[list[float]] = [[] for _ in range(n_members)]
    state: Parameters | Search = start
    probe = None
    for rows in [*stages, None]:
        budgets = [settings.max_iter - len(history) for history in histories]
        if rows is None:
            problem, tol = batch.problem(probe), settings.tol
        elif any(budgets):
            problem = batch.on_rows(rows).problem(probe)
            tol = max(settings.tol, STALL * (FIRST_STAGE / len(rows)) ** POWER)
        else:
            continue
        if not any(budgets):
            progress = Progress([], [False] * n_members)
            break
        state, progress = accelerate(problem, state, budgets, tol)
        probe = problem.probe
        for history, more in zip(histories, progress.histories, strict=True):
            history += more
        settings.say(
            f"{len(histories[0])} iterations, {batch.rows.n_rows if rows is None else len(rows)} rows"
        )
    assert isinstance(state, Search)
    return problem, state.network.parameters, Progress(histories, progress.converged)


POWER = 1


def _stages(batch: Batch) -> list[Array]:
    """Nested samples of the rows."""
    if (
        batch.rows.n_rows <= _FEW_ROWS
        or batch.settings.algorithm != "accelerated"
        or all_patterns(batch.architecture) is not None
        or not any(group.n_parameters for group in batch.layout.groups)
    ):
        return []
    rows = batch.shuffled_rows(min(batch.rows.n_rows // 2, batch.rows_that_fit()))
    stages, size = [], FIRST_STAGE
    while size <= len(rows):
        stages.append(np.sort(rows[:size]))
        size *= GROWTH
    return stages


def reweighted(batch: Batch, problem: Problem, parameters: Parameters) -> Batch:
    """One round of iterative reweighting.

    A block's shortfall is how far its explained share lies below the median block's, as a part
    of that. Its weight is Tukey's bisquare of the shortfall, and vanishes at three quarters.
    """
    xp = batch.layout.backend.xp
    explained = finish(problem, parameters).explained
    median = xp.sort(explained, axis=1)[:, explained.shape[1] // 2, None]
    shortfall = xp.where(explained < median, 1 - explained / xp.where(median > 0, median, 1.0), 0.0)
    weights = xp.where(shortfall < 0.75, (1 - (shortfall / 0.75) ** 2) ** 2, 0.0) + LEAST_SHARE
    shares = weights / xp.sum(weights, axis=1, keepdims=True)
    return replace(batch, layout=replace(batch.layout, shares=shares))


def settle_block_weights(batch: Batch, start: Parameters) -> tuple[Batch, Parameters]:
    """Alternate short runs of the solver with reweighting."""
    budgets = [_ROBUST_ITERATIONS] * start[0].shape[0]
    for _ in range(_ROBUST_ROUNDS):
        problem = batch.problem()
        start = minimise(problem, start, batch.settings.algorithm, budgets, 0.0)[0]
        batch = reweighted(batch, problem, start)
    return batch, start
