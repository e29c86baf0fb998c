"""A pass over rows as a Dask graph: one task for each row chunk. Dask does the scheduling."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from operator import getitem
from typing import Any, TypeAlias
from uuid import uuid4

import dask
import dask.array as da
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes

from xgcca_backends.chunks import Results, add_up
from xgcca_backends.device import HOST, Array, Backend, backend_of, is_sparse_matrix
from xgcca_backends.portable import Portable
from xgcca_backends.sources import Source, by_rows, dense_row_bytes, is_resident, take_rows
from xgcca_backends.sparse import row_range

LocalPass: TypeAlias = Callable[[Sequence[Source]], Results]
"""A whole pass over the rows that one task holds."""

# A task of the sum holds this many partial results at once.
_FAN_IN = 4


def summed(local_pass: LocalPass, sources: Sequence[Source], backend: Backend) -> Results:
    """Sum the tasks' results in a tree on the workers, and fetch only the total."""
    graph, name, heights = _graph(local_pass, sources, backend)
    keys: list[Any] = [(name, index) for index in range(len(heights))]
    total = f"sum-{name}"
    tree: dict[Any, Any] = {}
    while len(keys) > 1:
        groups = [keys[first : first + _FAN_IN] for first in range(0, len(keys), _FAN_IN)]
        keys = [(total, len(tree) + index) for index in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            tree[key] = (_run, partial(add_up, backend=backend), backend, group)
    graph = HighLevelGraph({**graph.layers, total: tree}, {**graph.dependencies, total: {name}})
    return tuple(Delayed(keys[0], graph, layer=total if tree else name).compute())


def gathered(local_pass: LocalPass, sources: Sequence[Source], backend: Backend) -> Results:
    """The tasks' results, fetched and joined along their rows."""
    graph, name, heights = _graph(local_pass, sources, backend)
    tasks = [Delayed((name, index), graph, layer=name) for index in range(len(heights))]
    results = dask.compute(*tasks, optimize_graph=False)
    return tuple(backend.xp.concat(parts) for parts in zip(*results, strict=True))


def stacked(local_pass: LocalPass, sources: Sequence[Source], backend: Backend) -> list[Array]:
    """The tasks' results as Dask arrays. Nothing is computed."""
    graph, name, heights = _graph(local_pass, sources, backend)
    # One made-up row shows the results' shapes and dtypes.
    examples = _run(local_pass, backend, [_one_row(source) for source in sources])
    arrays = []
    for position, example in enumerate(examples):
        result, tail = f"result-{position}-{name}", example.shape[1:]
        layer = {
            (result, index, *(0 for _ in tail)): (getitem, (name, index), position)
            for index in range(len(heights))
        }
        own = HighLevelGraph(
            {**graph.layers, result: layer}, {**graph.dependencies, result: {name}}
        )
        chunks = (heights, *((size,) for size in tail))
        arrays.append(da.Array(own, result, chunks, meta=example[:0, ...]))
    return arrays


def persisted(sources: Sequence[Source]) -> list[Source]:
    """The sources, with those in this process's memory sent to the workers, chunked to match."""
    heights = _heights([source for source in sources if isinstance(source, da.Array)])
    return [
        da.from_array(source, (heights, *source.shape[1:]), name=False, asarray=False).persist()
        if is_resident(source, backend_of(source))
        else source
        for source in sources
    ]


def _graph(
    local_pass: LocalPass, sources: Sequence[Source], backend: Backend
) -> tuple[Any, str, tuple[int, ...]]:
    """The graph, the name of its tasks (name, 0), (name, 1), …, and the rows of each."""
    name = f"xgcca-rows-{uuid4().hex}"
    heights = _heights([source for source in sources if isinstance(source, da.Array)])
    slices = [slice(*bounds) for bounds in pairwise(accumulate(heights, initial=0))]
    # The pass, with the constants that it closes over, is one node and travels once. It is not
    # scattered, so the scheduler can send it again when a worker dies.
    layer: dict[Any, Any] = {f"pass-{name}": local_pass}
    arrays, columns = [], []
    for position, source in enumerate(map(by_rows, sources)):
        column: list[Any]
        if source is None:
            column = [None] * len(slices)
        elif isinstance(source, da.Array):
            arrays.append(source.rechunk((heights, *source.shape[1:])))
            column = [(arrays[-1].name, i, *[0] * (source.ndim - 1)) for i in range(len(slices))]
        elif is_resident(source, backend_of(source)):
            column = [source[rows, ...] for rows in slices]
        elif is_sparse_matrix(source):
            column = [row_range(source, rows) for rows in slices]
        else:
            layer[key := f"file-{position}-{name}"] = Portable(source)
            column = [(_read, key, rows) for rows in slices]
        columns.append(column)
    for index, parts in enumerate(zip(*columns, strict=True)):
        layer[name, index] = (_run, f"pass-{name}", backend, list(parts))
    return HighLevelGraph.from_collections(name, layer, dependencies=arrays), name, heights


def _heights(arrays: Sequence[Array]) -> tuple[int, ...]:
    """The largest array's row chunks, so that it stays put; cut where whole rows are too big."""
    largest = max(arrays, key=lambda array: array.nbytes)
    as_given = sum(8 * prod(array.chunksize) for array in arrays)
    limit = max(as_given, parse_bytes(dask.config.get("array.chunk-size")))
    most = max(limit // dense_row_bytes(arrays), 1)
    cut = (min(most, rows - first) for rows in largest.chunks[0] for first in range(0, rows, most))
    return tuple(cut) or (0,)


def _one_row(source: Source) -> Array | None:
    if isinstance(source, da.Array):
        return HOST.zeros((1, *source.shape[1:]), source.dtype)
    return None if source is None else take_rows(source, slice(0, 1), HOST)


def _read(file: Portable, rows: slice) -> Array:
    return take_rows(file.value, rows, HOST, keep_sparse=True)


def _run(function: Callable[[Any], Any], backend: Backend, argument: Any) -> Any:
    # The current device is a property of the thread.
    with backend.activate():
        return function(argument)
