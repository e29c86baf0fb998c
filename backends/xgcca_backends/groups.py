"""Sums of rows by group, as a product with a sparse matrix of indicators."""

from functools import partial
from math import prod

import numpy as np
from scipy import sparse

from xgcca_backends.chunks import Results, add_up
from xgcca_backends.device import HOST, Array, Backend, backend_of, is_sparse_matrix, to_host
from xgcca_backends.memory import working_bytes
from xgcca_backends.rows import is_distributed, sum_over_rows
from xgcca_backends.sources import Source, stored_cells, take_rows
from xgcca_backends.sparse import holds_sparse, map_cells, moved, sparse_less


def group_sums(
    source: Source,
    origin: Array,
    codes: Array,
    n_groups: int,
    weights: Array | None,
    backend: Backend,
    gaps: bool = False,
) -> tuple[Array, Array]:
    """Sums (K, G, p) of source − origin by host `codes` (n,), under each row of `weights` (K, n).

    Also the sums of the weights, (K, G, 1); with `gaps`, (K, G, p) over the cells that are not
    NaN. Rows whose code is outside 0, …, G − 1 are not read.
    """
    home = backend if holds_sparse(backend) else HOST
    n_rows, width = source.shape[0], prod(source.shape[1:])
    rows = np.flatnonzero((codes >= 0) & (codes < n_groups))
    weights = np.ones((1, n_rows)) if weights is None else to_host(weights)
    shape = (len(weights), n_groups, -1)
    function = partial(_sums, origin=home.asarray(origin), n_groups=n_groups, gaps=gaps)
    row_cells = max(stored_cells(source) // max(n_rows, 1), 1)
    # Each chunk should hold more cells than its result.
    least = 2 * len(weights) * n_groups * width // row_cells

    def of_rows(values: Source, own: Array | slice) -> Results:
        sources = [values, codes[own], weights.T[own]]
        return sum_over_rows(function, sources, home, min_rows=least, keep_sparse=True)

    if len(rows) == n_rows:
        totals = of_rows(source, slice(None))
    elif is_distributed([source]) and len(rows):
        totals = of_rows(source[rows], rows)
    else:
        step = max(working_bytes(home) // (8 * row_cells), least, 1)
        parts = np.split(rows, range(step, len(rows), step))
        totals = add_up((of_rows(take_rows(source, p, home, True), p) for p in parts), home)
    sums, counts = (backend.xp.reshape(backend.asarray(total), shape) for total in totals)
    return sums, counts


def _sums(
    chunk: Array, codes: Array, weights: Array, *, origin: Array, n_groups: int, gaps: bool
) -> Results:
    backend = backend_of(origin)
    xp, (n_rows, members) = backend.xp, weights.shape
    places = to_host(codes)[:, None] + n_groups * np.arange(members)
    cells = to_host(weights).ravel(), places.ravel(), members * np.arange(n_rows + 1)
    by_row = sparse.csc_array(cells, shape=(members * n_groups, n_rows))
    indicators = moved(by_row.tocsr(), backend)

    def summed(values: Array) -> Array:
        product = indicators @ values
        return product.toarray() if is_sparse_matrix(product) else product

    if is_sparse_matrix(chunk):
        values = sparse_less(chunk, origin)
    else:
        values = chunk.reshape(n_rows, origin.size) - origin
    counts = summed(backend.full((n_rows, 1), 1.0))
    if gaps:
        counts = counts - summed(map_cells(lambda x: xp.astype(xp.isnan(x), xp.float64), values))
        values = map_cells(lambda x: xp.where(xp.isnan(x), 0.0, x), values)
    return summed(values), counts
