"""Products with X − origin, where X is the user's block: never copied, perhaps out of core."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from xgcca.solvers.core.moments import shifted
from xgcca.solvers.linear.updates.tensors import Contraction
from xgcca_backends import (
    HOST,
    Array,
    Backend,
    Source,
    backend_of,
    by_columns,
    gram,
    has_dtype,
    has_sparse_gram,
    is_sparse,
    is_stored_by_columns,
    map_cells,
    map_over_rows,
    matmul,
    namespace,
    product_backend,
    read,
    sparse_as,
    sparse_less,
    sparse_scaled,
    stored_cells,
    sum_over_rows,
    take_rows,
    to_host,
    transposed,
)

# A chunk has this many rows for each vector, so that it outweighs the vectors.
_ROWS_PER_VECTOR = 16


class RawRows(NamedTuple):
    """All the members of a batch share it."""

    source: Source
    origin: Array
    """(p,)."""
    is_far: bool
    """Whether the origin is so large that it must be subtracted before a product, not after."""
    backend: Backend
    dtype: str

    def times(self, weights: Array, offset: Array | None = None) -> Array:
        """(B, S, n) for weights (B, S, p). A further `offset` (B, p) is taken off the rows."""
        scores = self._product(weights, is_back=False)
        if not self._shifts_first:
            offset = self.origin[None, :] if offset is None else self.origin + offset
        if offset is not None:
            scores -= weights @ offset[:, :, None]
        return scores

    def back(self, scores: Array) -> Array:
        """(B, S, p) for scores (B, S, n)."""
        gradient = self._product(scores, is_back=True)
        if not self._shifts_first:
            gradient -= self.backend.xp.sum(scores, axis=2, keepdims=True) * self.origin
        return gradient

    @property
    def _shifts_first(self) -> bool:
        return self.is_far and not is_sparse(self.source)

    @property
    def _precision(self) -> str:
        """Shifting would fill a sparse block, so far from 0 its products are in float64 instead."""
        return "float64" if self.is_far and is_sparse(self.source) else self.dtype

    def _product(self, vectors: Array, is_back: bool) -> Array:
        """A pass along the axis that the block is stored by, with all the vectors at once."""
        source, sparse = self.source, is_sparse(self.source)
        home = product_backend(source, self.backend)
        xp, dtype = home.xp, self._precision
        thin = self.backend.xp.reshape(vectors, (-1, vectors.shape[-1]))
        thin = home.asarray(thin, dtype).mT
        if sparse:
            # SciPy would put it in C order again for each chunk.
            thin = xp.reshape(xp.reshape(thin, (-1,)), thin.shape)
        origin = self.origin if self._shifts_first else None
        function = partial(_times_chunk, is_back, dtype)
        if is_turned := is_stored_by_columns(source):
            function, sources = partial(_on_columns, function), [by_columns(source), origin]
        else:
            function, sources = partial(function, origin), [source]
        is_summed = is_back != is_turned
        (product,) = (sum_over_rows if is_summed else map_over_rows)(
            function if is_summed else partial(function, thin=thin),
            [*sources, thin] if is_summed else sources,
            home,
            row_bytes=self.copied_bytes(),
            min_rows=_ROWS_PER_VECTOR * thin.shape[1],
            keep_sparse=sparse,
            threaded=sparse,
        )
        product = self.backend.asarray(product, "float64").mT
        return self.backend.xp.reshape(product, (*vectors.shape[:2], -1))

    def columns(self, index: Array) -> Array:
        """(n, k), in float64, for the flat columns that `index` (k,) names."""
        backend, source = self.backend, self.source
        if is_stored_by_columns(source):
            values = take_rows(by_columns(source), to_host(index), backend).mT
        else:
            home = product_backend(source, backend)
            function = partial(_columns, home.asarray(index))
            options = {"keep_sparse": True, "threaded": is_sparse(source)}
            (values,) = map_over_rows(function, [source], home, row_bytes=0, **options)
        return backend.asarray(values, "float64") - backend.xp.take(self.origin, index)

    def sparse_squares(self, factors: Array) -> Array:
        """(B, n): the sums of each row's squares times `factors` (B, p), for a sparse block."""
        backend, home = self.backend, product_backend(self.source, self.backend)
        # With d = x − o, d² = x² − 2·o·d − o², which spares the block a shift unless o is large.
        later = self.origin * float(not self.is_far)
        function = partial(_squares, home.asarray(self.origin - later), home.asarray(factors))
        (squares,) = map_over_rows(function, [self.source], home, keep_sparse=True, threaded=True)
        linear = self._replace(dtype="float64").times((factors * later)[:, None, :])[:, 0, :]
        return backend.asarray(squares).mT - 2 * linear - factors @ (later * later)[:, None]

    def contracted(self, contraction: Contraction) -> Array:
        """(B, S·R, n, p_mode)."""
        xp = self.backend.xp
        function = partial(_contracted, contraction=contraction)
        function = partial(_on_shifted, function, self.origin if self.is_far else None, self.dtype)
        (rows,) = map_over_rows(
            function, [self.source], self.backend, row_bytes=self.copied_bytes()
        )
        rows = xp.moveaxis(xp.astype(rows, xp.float64, copy=False), 0, 2)
        return rows if self.is_far else rows - contraction(self.origin[None, None, :])

    def kernel(self, scale: Array, counts: Array) -> Array:
        """(B, n, n) for column scales (B, p): a pass over columns.

        It is right only for the rows (B, n) that `counts` marks: a fold or a bootstrap draw
        leaves many out, and they are skipped.
        """
        xp = self.backend.xp
        if has_sparse_gram([self.source], self.backend):
            return self.sparse_gram(scale, of_rows=True)
        n_rows, slabs = self.source.shape[:2]
        sources = [
            by_columns(self.source),
            xp.reshape(self.origin, (slabs, -1)),
            xp.moveaxis(xp.reshape(scale, (scale.shape[0], slabs, -1)), 1, 0),
        ]
        counts = xp.broadcast_to(counts, (scale.shape[0], n_rows))
        kept, rows = read(xp.max(xp.count_nonzero(counts, axis=1))), None
        if kept < 0.9 * n_rows:
            rows = xp.argsort(xp.astype(~counts, xp.int8), axis=1, stable=True)[:, :kept]
        cells = self.origin.shape[0] // slabs
        (kernel,) = sum_over_rows(
            partial(_kernel, dtype=self._precision, kept=rows),
            sources,
            self.backend,
            row_bytes=16 * n_rows * cells,
            min_rows=max(2 * n_rows // cells, 1),
        )
        if rows is None:
            return kernel
        place = xp.cumulative_sum(xp.astype(counts, xp.int64), axis=1) - 1
        places = xp.unstack(xp.where(counts, place, 0))
        return xp.stack(
            [
                xp.take(xp.take(k, at, axis=0), at, axis=1)
                for k, at in zip(xp.unstack(kernel), places, strict=False)
            ]
        )

    def sparse_gram(self, factors: Array, of_rows: bool) -> Array:
        """(B, p, p) of the columns, with `factors` (B, n) on the rows; or the converse."""
        if of_rows:
            function = partial(_on_columns, partial(_sparse_gram, True))
            sources = [by_columns(self.source), self.origin, factors.mT]
        else:
            function, sources = partial(_sparse_gram, False, self.origin), [self.source, factors.mT]
        length, order = sources[0].shape
        # As many cells in a chunk as in its result.
        least = order**2 * length // (stored_cells(self.source) + 1)
        return sum_over_rows(function, sources, self.backend, min_rows=least, keep_sparse=True)[0]

    def summed(
        self, function: Callable[..., tuple[Array, ...]], aligned: list[Array], members: int
    ) -> tuple[Array, ...]:
        """The sum of a function of chunks of X − origin and of arrays aligned with its rows."""
        return self._pass(sum_over_rows, function, aligned, members)

    def mapped(
        self, function: Callable[..., tuple[Array, ...]], aligned: list[Array], members: int
    ) -> tuple[Array, ...]:
        return self._pass(map_over_rows, function, aligned, members)

    def _pass(
        self, over_rows: Any, function: Any, aligned: list[Array], members: int
    ) -> tuple[Array, ...]:
        results: tuple[Array, ...] = over_rows(
            partial(_on_shifted, function, self.origin, self._precision),
            [self.source, *aligned],
            self.backend,
            row_bytes=24 * members * self.origin.shape[0],
        )
        return results

    def copied_bytes(self) -> int:
        """Of one row, by each product."""
        in_place = not self.is_far and has_dtype(self.source, self.dtype)
        return 0 if in_place else 16 * prod(self.source.shape[1:])


def _on_shifted(
    function: Any, origin: Array | None, dtype: str, chunk: Array, *aligned: Array
) -> tuple[Array, ...]:
    rows = shifted(chunk, origin, getattr(namespace(chunk), dtype))
    results: tuple[Array, ...] = function(rows, *aligned)
    return results


def _times_chunk(
    is_back: bool, dtype: str, origin: Array | None, chunk: Array, thin: Array
) -> tuple[Array]:
    """The chunk, or its transpose, times the columns of `thin`."""
    rows = sparse_as(chunk, dtype) if is_sparse(chunk) else shifted(chunk, origin, thin.dtype)
    return (matmul(thin.mT, rows if is_back else transposed(rows)).mT,)


def _on_columns(function: Any, columns: Array, origin: Array | None, thin: Array) -> Any:
    return function(origin, transposed(columns), thin)


def _columns(index: Array, chunk: Array) -> tuple[Array]:
    if is_sparse(chunk):
        return (chunk[:, index].toarray(),)
    xp = namespace(chunk)
    rows = xp.reshape(chunk, (chunk.shape[0], -1))
    # NumPy's `take` would first copy rows that are not in C order.
    return (rows[:, index] if backend_of(rows) == HOST else xp.take(rows, index, axis=1),)


def _squares(origin: Array, factors: Array, chunk: Array) -> tuple[Array]:
    squares = map_cells(namespace(origin).square, sparse_less(chunk, origin))
    return (matmul(factors, transposed(squares)).mT,)


def _sparse_gram(of_rows: bool, origin: Array, chunk: Array, factors: Array) -> tuple[Array]:
    values = sparse_less(chunk, origin)
    values = transposed(values) if of_rows else values
    grams = [gram(sparse_scaled(values, factors[:, b, None])) for b in range(factors.shape[1])]
    return (namespace(origin).stack(grams),)


def _contracted(rows: Array, *, contraction: Contraction) -> tuple[Array]:
    return (namespace(rows).moveaxis(contraction(rows[None, ...]), 2, 0),)


def _kernel(
    slabs: Array, origin: Array, scale: Array, *, dtype: str, kept: Array | None
) -> tuple[Array]:
    xp = namespace(slabs)
    rows = shifted(xp.moveaxis(slabs, 0, 1), xp.reshape(origin, (-1,)), getattr(xp, dtype))
    scale = xp.astype(xp.reshape(xp.moveaxis(scale, 0, 1), (scale.shape[1], -1)), rows.dtype)
    kernels = []
    # One member at a time: the product dwarfs the loop, and the scaled copy stays in cache.
    for member in range(scale.shape[0]):
        if kept is not None:
            scaled = xp.take(rows, kept[member, :], axis=0)
        else:
            scaled = rows if member == scale.shape[0] - 1 else xp.asarray(rows, copy=True)
        scaled *= scale[member, :]
        kernels.append(gram(scaled.mT))
    return (xp.stack(kernels),)
