"""One process's share of a pass over rows: chunks sized to memory, and shrunk when it runs out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat, starmap
from typing import TypeAlias

from xgcca_backends.device import HOST, Array, Backend
from xgcca_backends.memory import free_memory, working_bytes
from xgcca_backends.sources import Source, dense_row_bytes, is_resident, read_in_steps, take_rows

Results: TypeAlias = tuple[Array, ...]
RowFunction: TypeAlias = Callable[..., Results]


def results_by_chunk(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    row_bytes: int | None,
    min_rows: int,
) -> Iterator[Results]:
    """The function's results for each chunk of rows, in order."""
    present = [source for source in sources if source is not None]
    n_rows = present[0].shape[0]
    resident = all(is_resident(source, backend) for source in present)
    if row_bytes is None or not resident:
        row_bytes = max(row_bytes or 0, dense_row_bytes(present))
    step = _chunk_rows(n_rows, row_bytes, min_rows, backend)
    if n_rows == 0:
        yield function(
            *(None if s is None else take_rows(s, slice(0, 0), backend) for s in sources)
        )
    start = 0
    while start < n_rows:
        whole = resident and step == n_rows
        chunks = [sources] if whole else _chunks(sources, start, step, backend, resident)
        try:
            for results in starmap(function, chunks):
                yield results
                start += step
        except _out_of_memory(backend) as error:
            if step == 1:
                raise MemoryError(
                    f"Out of memory on {backend}, even with one row at a time. Free some memory "
                    "there, use dtype='float32', or choose a smaller model."
                ) from error
            step = max(step // 4, 1)


def add_up(results: Iterable[Results], backend: Backend) -> Results:
    """Each result summed over the chunks, in float64."""
    xp = backend.xp
    totals: list[Array] = []
    for result in results:
        parts = [
            part if part.dtype == xp.float64 else xp.astype(part, xp.float64) for part in result
        ]
        totals = [a + b for a, b in zip(totals, parts, strict=True)] if totals else parts
    return tuple(totals)


def stack_up(results: Iterable[Results], backend: Backend) -> Results:
    """Each result joined over the chunks, along its rows."""
    columns = zip(*results, strict=True)
    return tuple(parts[0] if len(parts) == 1 else backend.xp.concat(parts) for parts in columns)


def _chunk_rows(n_rows: int, row_bytes: int, min_rows: int, backend: Backend) -> int:
    # Asking for the free memory costs more than a small pass.
    if n_rows * row_bytes <= working_bytes(HOST):
        return n_rows
    rows = working_bytes(backend) // row_bytes
    if rows < min_rows:
        rows = max(rows, min(min_rows, free_memory(backend) // (4 * row_bytes)))
    return min(max(rows, 1), n_rows)


def _chunks(
    sources: Sequence[Source], start: int, step: int, backend: Backend, resident: bool
) -> Iterator[Sequence[Array]]:
    readers = [
        repeat(None) if source is None else read_in_steps(source, start, step, backend)
        for source in sources
    ]
    chunks: Iterator[Sequence[Array]] = zip(*readers, strict=False)
    if backend.library == "cupy" and not resident:
        chunks = backend.cuda.overlapped(chunks)
    return chunks


def _out_of_memory(backend: Backend) -> tuple[type[Exception], ...]:
    """NumPy's and CuPy's errors are MemoryErrors; PyTorch's is not."""
    return MemoryError, getattr(backend.xp, "OutOfMemoryError", MemoryError)
