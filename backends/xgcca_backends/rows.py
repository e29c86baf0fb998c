"""The one pass over rows: apply an array function to row chunks, then sum or stack its results.

The function gets one chunk of each source, already on the backend, and returns a tuple of
arrays. It must not change its chunks or keep state, since a chunk may be tried again or in
another process, and it must pickle with cloudpickle.
"""

from collections.abc import Sequence

import array_api_compat as compat

from xgcca_backends.chunks import Results, RowFunction, RowPass
from xgcca_backends.device import Backend
from xgcca_backends.sources import Source


def sum_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    row_bytes: int | None = None,
    min_rows: int = 1,
    keep_sparse: bool = False,
    threaded: bool = False,
) -> Results:
    """Sum each of the function's results over the chunks, in float64.

    `row_bytes` is the working memory that the function needs for one row: by default, a float64
    copy of the row. With 0, resident sources go through in one piece. `min_rows` keeps chunks
    long enough to be worth a large result, such as a Gram matrix, as far as memory allows.

    With `keep_sparse`, the chunks of a sparse source are CSR or CSC matrices where the backend
    has those, and are sized by their non-zeros. `threaded` is for a function that uses one core:
    the host then works on several chunks at once.
    """
    if not is_distributed(sources):
        whole = RowPass(function, backend, row_bytes, min_rows, keep_sparse, threaded)
        return whole.summed(sources)
    from xgcca_backends import cluster

    task = RowPass(function, backend, row_bytes, min_rows, keep_sparse)
    return cluster.summed(task.summed, sources, backend)


def map_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    row_bytes: int | None = None,
    min_rows: int = 1,
    keep_sparse: bool = False,
    threaded: bool = False,
) -> Results:
    """Stack each of the function's results, which have the chunk's rows on axis 0."""
    if not is_distributed(sources):
        whole = RowPass(function, backend, row_bytes, min_rows, keep_sparse, threaded)
        return whole.stacked(sources)
    from xgcca_backends import cluster

    task = RowPass(function, backend, row_bytes, min_rows, keep_sparse)
    return cluster.gathered(task.stacked, sources, backend)


def defer_over_rows(
    function: RowFunction,
    sources: Sequence[Source],
    backend: Backend,
    *,
    keep_sparse: bool = False,
) -> Results:
    """`map_over_rows` as lazy Dask arrays. At least one source is a Dask array."""
    from xgcca_backends import cluster

    task = RowPass(function, backend, keep_sparse=keep_sparse)
    return tuple(cluster.stacked(task.stacked, sources, backend))


def keep_on_workers(sources: Sequence[Source]) -> Sequence[Source]:
    """Before repeated passes on Dask, send in-memory sources, such as row weights, once."""
    if not is_distributed(sources):
        return sources
    from xgcca_backends import cluster

    return cluster.persisted(sources)


def is_distributed(sources: Sequence[Source]) -> bool:
    """Whether a pass over these sources runs on Dask."""
    return any(map(compat.is_dask_array, sources))
