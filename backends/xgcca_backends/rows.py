"""The one pass over rows: apply an array function to row chunks, then sum or stack its results.

The function gets one chunk of each source, already on the backend, and returns a tuple of
arrays. It must not change its chunks or keep state, since a chunk may be tried again or in
another process, and it must pickle with cloudpickle.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import array_api_compat as compat

from xgcca_backends.chunks import Results, RowFunction, add_up, results_by_chunk, stack_up
from xgcca_backends.device import Backend
from xgcca_backends.sources import Source


def sum_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    row_bytes: int | None = None,
    min_rows: int = 1,
) -> Results:
    """Sum each of the function's results over the chunks, in float64.

    `row_bytes` is the working memory that the function needs for one row: by default, a float64
    copy of the row. With 0, resident sources go through in one piece. `min_rows` keeps chunks
    long enough to be worth a large result, such as a Gram matrix, as far as memory allows.
    """
    local_pass = partial(_local_pass, add_up, function, backend, row_bytes, min_rows)
    if not is_distributed(sources):
        return local_pass(sources)
    from xgcca_backends import cluster

    return cluster.summed(local_pass, sources, backend)


def map_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    row_bytes: int | None = None,
) -> Results:
    """Stack each of the function's results, which have the chunk's rows on axis 0."""
    if not is_distributed(sources):
        return _local_pass(stack_up, function, backend, row_bytes, 1, sources)
    import dask

    return tuple(dask.compute(*defer_over_rows(function, sources, backend, row_bytes=row_bytes)))


def defer_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    row_bytes: int | None = None,
) -> Results:
    """`map_over_rows` as lazy Dask arrays. At least one source is a Dask array."""
    from xgcca_backends import cluster

    local_pass = partial(_local_pass, stack_up, function, backend, row_bytes, 1)
    return tuple(cluster.stacked(local_pass, sources, backend))


def keep_on_workers(sources: Sequence[Source]) -> Sequence[Source]:
    """Before repeated passes on Dask, send in-memory sources, such as row weights, once."""
    if not is_distributed(sources):
        return sources
    from xgcca_backends import cluster

    return cluster.persisted(sources)


def is_distributed(sources: Sequence[Source]) -> bool:
    """Whether a pass over these sources runs on Dask."""
    return any(map(compat.is_dask_array, sources))


def _local_pass(
    combine: Callable[[Iterable[Results], Backend], Results],
    function: RowFunction,
    backend: Backend,
    row_bytes: int | None,
    min_rows: int,
    sources: Sequence[Source],
) -> Results:
    return combine(results_by_chunk(function, sources, backend, row_bytes, min_rows), backend)
