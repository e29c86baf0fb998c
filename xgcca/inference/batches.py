"""Running draws in batches that fit the memory, over joblib's workers, with a progress bar."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from tqdm import tqdm

from xgcca.core.checks import whole_number
from xgcca.core.protocol import Model
from xgcca.inputs import Dataset
from xgcca_backends import Array, Backend, Portable, free_memory, is_distributed

MOST_DRAWS = 1_000_000
# On a processor, larger batches than this fall out of the cache and run no faster.
_HOST_BATCH_BYTES = 128 << 20
# So many share each pass over the rows, however large they are.
_LEAST_MEMBERS = 4
# Each task carries the data to its worker, so there are few of them.
_TASKS_PER_WORKER = 4
_QUIET_SECONDS = 2.0


class DrawResults(NamedTuple):
    """What some draws leave behind, as host arrays."""

    each: dict[Any, Array]
    """With one entry per draw along the first axis."""
    sums: dict[Any, Array]
    """Summed over the draws, so that memory does not grow with their number."""


def combined(batches: Iterable[DrawResults]) -> DrawResults:
    parts: dict[Any, list[Array]] = {}
    sums: dict[Any, Array] = {}
    for results in batches:
        for key, values in results.each.items():
            parts.setdefault(key, []).append(values)
        for key, values in results.sums.items():
            sums[key] = sums.get(key, 0) + values
    return DrawResults({key: np.concatenate(parts.pop(key)) for key in list(parts)}, sums)


@dataclass(frozen=True)
class Schedule:
    """The settings that bear on how fast a result comes, and not on the result."""

    n_jobs: int | None = None
    batch_size: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            whole_number(self.batch_size, "batch_size")

    def members(
        self, model: Any, data: Dataset, extra_bytes: int = 0, cached_bytes: int = 0
    ) -> int:
        """How many make a batch. `cached_bytes` is what each goes over often, if not all it has."""
        if self.batch_size is not None:
            return self.batch_size
        with data.backend.activate():
            each = Model(model).member_bytes(data) + extra_bytes
        most = free_memory(data.backend) // (2 * effective_n_jobs(self.n_jobs) * each)
        fastest = max(_HOST_BATCH_BYTES // (cached_bytes or each), _LEAST_MEMBERS)
        return int(max(most if data.backend.is_gpu else min(most, fastest), 1))

    def run(
        self,
        batch: Callable[[range], DrawResults],
        count: int,
        size: int,
        data: Dataset,
        title: str,
    ) -> DrawResults:
        """The results of draws 0 to count − 1, in batches of at most `size`."""
        workers, backend = effective_n_jobs(self.n_jobs), data.backend
        # A cluster's futures mean nothing in another process, and it does the work in any case.
        require = "sharedmem" if is_distributed(data.sources) else None
        batches = split(range(count), max(-(-count // size), workers))
        tasks = split(batches, len(batches) if workers == 1 else _TASKS_PER_WORKER * workers)
        # joblib's multiprocessing backend pickles no closure, and returns no generator.
        portable = Portable(batch)

        def results(parallel: Parallel, bar: Any) -> Iterator[DrawResults]:
            for wave in split(tasks, -(-len(tasks) // workers)):
                yield from parallel(delayed(_run_task)(portable, task, backend) for task in wave)
                bar.update(sum(len(draws) for task in wave for draws in task))

        with (
            Parallel(self.n_jobs, batch_size=1, require=require) as parallel,
            tqdm(total=count, desc=title, delay=_QUIET_SECONDS, disable=not self.progress) as bar,
        ):
            return combined(results(parallel, bar))


def split(items: Sequence[Any], count: int) -> list[Any]:
    """At most `count` runs of nearly equal length, none of them empty."""
    count = min(count, len(items))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def _run_task(
    batch: Callable[[range], DrawResults], task: list[range], backend: Backend
) -> DrawResults:
    with backend.activate():
        return combined(map(batch, task))
