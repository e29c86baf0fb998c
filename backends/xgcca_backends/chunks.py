"""One process's share of a pass over rows: chunks sized to memory, and shrunk when it runs out."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from itertools import repeat, starmap
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from xgcca_backends.device import HOST, Array, Backend, is_sparse_matrix
from xgcca_backends.memory import free_memory, is_out_of_memory, working_bytes
from xgcca_backends.sources import (
    Source,
    dense_row_bytes,
    is_resident,
    is_sparse,
    read_in_steps,
    stored_cells,
    take_rows,
)
from xgcca_backends.sparse import holds_sparse, moved

Results: TypeAlias = tuple[Array, ...]
RowFunction: TypeAlias = Callable[..., Results]

# A product sweeps its operand many times, so a memory map goes through in parts that stay cached.
_MAPPED_BYTES = 128 << 20
# Sparse chunks hold this many cells for each column, to outweigh a result with a row for each.
_CELLS_PER_COLUMN = 100
# A short dense pass is over before threads pay, as BLAS's own still spin after the last product.
_LEAST_THREADED_CHUNKS = 32


@dataclass(frozen=True)
class RowPass:
    """A function of chunks, and how to cut them. `sum_over_rows` explains the settings."""

    function: RowFunction
    backend: Backend
    row_bytes: int | None = None
    min_rows: int = 1
    keep_sparse: bool = False
    threaded: bool = False

    def summed(self, sources: Sequence[Source]) -> Results:
        return add_up(self._results(sources), self.backend)

    def stacked(self, sources: Sequence[Source]) -> Results:
        columns = zip(*self._results(sources), strict=True)
        return tuple(p[0] if len(p) == 1 else self.backend.xp.concat(p) for p in columns)

    def _results(self, sources: Sequence[Source]) -> Iterator[Results]:
        """The function's results for each chunk of rows, in order."""
        backend, present = self.backend, [source for source in sources if source is not None]
        n_rows = present[0].shape[0]
        resident = all(is_resident(source, backend) for source in present)
        sparse = self.keep_sparse and not resident and holds_sparse(backend)
        sparse = sparse and any(map(is_sparse, present))
        if n_rows == 0:
            yield self.function(
                *(None if s is None else take_rows(s, slice(0, 0), backend) for s in sources)
            )
            return
        step = self._sparse_rows(present) if sparse else self._dense_rows(present, resident)
        start = 0
        while start < n_rows:
            if step == n_rows and resident:
                chunks: Iterable[Sequence[Array]] = [sources]
            else:
                chunks = _chunks(sources, start, step, backend, resident, sparse)
            is_long = n_rows > step * (1 if sparse else _LEAST_THREADED_CHUNKS)
            apply = _in_threads if self.threaded and is_long and backend == HOST else starmap
            try:
                for results in apply(self.function, chunks):
                    yield results
                    start += step
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if step == 1:
                    raise MemoryError(
                        f"Out of memory on {backend}, even with one row at a time. Free some "
                        "memory there, use dtype='float32', or choose a smaller model."
                    ) from error
                step = max(step // 4, 1)

    def _dense_rows(self, sources: Sequence[Source], resident: bool) -> int:
        n_rows, row_bytes = sources[0].shape[0], self.row_bytes
        if row_bytes is not None and resident:
            return _chunk_rows(n_rows, row_bytes, self.min_rows, self.backend)
        read_bytes = dense_row_bytes(sources)
        if row_bytes == 0 and self.backend == HOST and all(map(_is_numpy, sources)):
            return int(min(max(_MAPPED_BYTES // read_bytes, self.min_rows), n_rows))
        return _chunk_rows(n_rows, max(row_bytes or 0, read_bytes), self.min_rows, self.backend)

    def _sparse_rows(self, sources: Sequence[Source]) -> int:
        n_rows = sources[0].shape[0]
        cells = -(-sum(map(stored_cells, sources)) // n_rows) or 1
        least = _CELLS_PER_COLUMN * max(s.shape[1] for s in sources if is_sparse(s)) // cells
        return _chunk_rows(n_rows, 8 * cells, max(least, self.min_rows), self.backend)


def add_up(results: Iterable[Results], backend: Backend) -> Results:
    """Each result summed over the chunks, in float64."""
    xp = backend.xp
    totals: list[Array] = []
    for count, result in enumerate(results):
        if count == 0:
            totals = [_in_float64(part, xp) for part in result]
            continue
        for index, part in enumerate(result):
            part = part if part.dtype == xp.float32 else _in_float64(part, xp)
            if count == 1:
                # The first result may be a view of its chunk.
                totals[index] = totals[index] + part
            else:
                totals[index] += part
    return tuple(totals)


def _in_float64(part: Array, xp: Any) -> Array:
    return part if part.dtype == xp.float64 else xp.astype(part, xp.float64)


def _is_numpy(source: Source) -> bool:
    return isinstance(source, np.ndarray)


def _chunk_rows(n_rows: int, row_bytes: int, min_rows: int, backend: Backend) -> int:
    # Asking for the free memory costs more than a small pass.
    if n_rows * row_bytes <= working_bytes(HOST):
        return n_rows
    rows = working_bytes(backend) // row_bytes
    if rows < min_rows:
        rows = max(rows, min(min_rows, free_memory(backend) // (4 * row_bytes)))
    return min(max(rows, 1), n_rows)


def _chunks(
    sources: Sequence[Source], start: int, step: int, backend: Backend, resident: bool, sparse: bool
) -> Iterator[Sequence[Array]]:
    def reader(source: Source) -> Iterator[Array | None]:
        if source is None:
            return repeat(None)
        if sparse and is_sparse_matrix(source) and step == source.shape[0]:
            # Dask's chunks may be CSC, which products take as it is.
            return iter([moved(source if source.format == "csc" else source.tocsr(), backend)])
        return read_in_steps(source, start, step, backend, sparse)

    chunks: Iterator[Sequence[Array]] = zip(*map(reader, sources), strict=False)
    if backend.library == "cupy" and not resident:
        chunks = backend.cuda.overlapped(chunks)
    return chunks


def _in_threads(function: RowFunction, chunks: Iterable[Sequence[Array]]) -> Iterator[Results]:
    """`starmap`, on as many threads as threadpoolctl allows. The caller's thread reads."""
    threads = min((pool.num_threads for pool in _thread_pools()), default=os.cpu_count() or 1)
    if threads == 1:
        yield from starmap(function, chunks)
        return
    with ThreadPoolExecutor(threads) as executor:
        running: deque[Future[Results]] = deque()
        for chunk in chunks:
            # The context holds NumPy's `errstate`.
            running.append(executor.submit(copy_context().run, function, *chunk))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@cache
def _thread_pools() -> list[Any]:
    return list(ThreadpoolController().lib_controllers)
