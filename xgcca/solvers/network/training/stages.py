"""Running an algorithm on a batch, through ever larger samples of its rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xgcca.solvers.network.accelerated import Search, accelerate
from xgcca.solvers.network.alternating import alternate
from xgcca.solvers.network.descent import Progress, Stop
from xgcca.solvers.network.objective import Network, Objective
from xgcca.solvers.network.training.batches import (
    FEW_ROWS,
    PROBE_ROWS,
    Batch,
    Parameters,
    RowSample,
    rows_in_play,
)

_SIZES = tuple(PROBE_ROWS * 3**power for power in range(7))
# The first stage ends below this gain per iteration: more would only fit its own rows.
_FIRST_STALL = 3e-2


def train(
    batch: Batch, start: Parameters, budgets: Sequence[int] | None = None, rows_seen: int = 0
) -> tuple[Objective, Network | None, Progress]:
    """The problem on all rows, the last network if there is anything to train, and the progress.

    A member that spends its budget, of iterations in each stage, counts as converged. It trains as
    it did on the folds that set the budget. Stages of no more rows than it has seen are left out.
    """
    settings, count = batch.settings, len(batch)
    if not batch.has_parameters:
        return batch.problem(), None, Progress([[] for _ in range(count)], [True] * count)
    if settings.algorithm != "accelerated":
        stop = Stop([settings.max_iter] * count, settings.tol, settings.monitor)
        problem = batch.problem()
        return problem, *alternate(problem, start, stop, settings.algorithm)
    histories: list[list[float]] = [[] for _ in range(count)]
    left = np.full(count, settings.max_iter)
    wanted = left + 1 if budgets is None else np.array(budgets)
    state: Parameters | Search = start
    probe = None
    for rows in [*_stages(batch, rows_seen), None]:
        n_rows = batch.rows.n_rows if rows is None else len(rows.positions)
        settings.monitor.announce(f"training on {n_rows:,} rows")
        problem = replace(batch.on_rows(rows).problem(probe), is_brief=budgets is not None)
        stall = 0.0 if rows is None else _FIRST_STALL * (_SIZES[0] / n_rows) ** 2
        stop = Stop(np.minimum(left, wanted).tolist(), max(stall, settings.tol), settings.monitor)
        search, progress = accelerate(problem, state, stop)
        histories = [old + new for old, new in zip(histories, progress.histories, strict=True)]
        taken = np.array(list(map(len, progress.histories)))
        state, left, probe = search, left - taken, problem.probe
        if rows is not None and (not left.any() or settings.monitor.is_late):
            return batch.problem(probe), search.network, Progress(histories, [False] * count)
    converged = (taken >= wanted) | progress.converged
    return problem, search.network, Progress(histories, converged.tolist())


def _stages(batch: Batch, rows_seen: int) -> list[RowSample]:
    if batch.rows.n_rows <= FEW_ROWS or batch.architecture.patterns is not None:
        return []
    most = min(batch.rows.n_rows // 2, len(rows_in_play(batch.rows.weights, batch.rows.n_rows)))
    sizes = [size for size in _SIZES if rows_seen < size <= most]
    return batch.samples(sizes) if sizes else []
