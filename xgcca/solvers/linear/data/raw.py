"""Products with X − origin, where X is the user's block: never copied, perhaps out of core."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from xgcca.solvers.core.moments import shifted
from xgcca.solvers.linear.updates.tensors import Contraction
from xgcca_backends import (
    Array,
    Backend,
    Source,
    by_columns,
    gram,
    has_dtype,
    map_over_rows,
    matmul,
    namespace,
    read,
    sum_over_rows,
)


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
        xp = self.backend.xp
        flat = xp.reshape(weights, (-1, weights.shape[-1]))
        function = self._before_origin(_times, weights=self.backend.asarray(flat, self.dtype))
        (scores,) = map_over_rows(
            function, [self.source], self.backend, row_bytes=self.copied_bytes()
        )
        scores = xp.reshape(xp.astype(scores, xp.float64, copy=False).mT, (*weights.shape[:2], -1))
        if not self.is_far:
            offset = self.origin[None, :] if offset is None else self.origin + offset
        if offset is not None:
            scores -= weights @ offset[:, :, None]
        return scores

    def back(self, scores: Array) -> Array:
        """(B, S, p) for scores (B, S, n)."""
        xp = self.backend.xp
        flat = xp.reshape(scores, (-1, scores.shape[-1]))
        sources = [self.source, self.backend.asarray(flat, self.dtype).mT]
        (gradient,) = sum_over_rows(
            self._before_origin(_back), sources, self.backend, row_bytes=self.copied_bytes()
        )
        if not self.is_far:
            gradient -= xp.sum(flat, axis=1, keepdims=True) * self.origin
        return xp.reshape(gradient, (*scores.shape[:2], -1))

    def contracted(self, contraction: Contraction) -> Array:
        """(B, S·R, n, p_mode)."""
        xp = self.backend.xp
        function = self._before_origin(_contracted, contraction=contraction)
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
            partial(_kernel, dtype=self.dtype, kept=rows),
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
            partial(_on_shifted, function, self.origin, self.dtype),
            [self.source, *aligned],
            self.backend,
            row_bytes=24 * members * self.origin.shape[0],
        )
        return results

    def _before_origin(self, function: Any, **constants: Any) -> Any:
        origin = self.origin if self.is_far else None
        return partial(_on_shifted, partial(function, **constants), origin, self.dtype)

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


def _times(rows: Array, *, weights: Array) -> tuple[Array]:
    return (matmul(weights, rows.mT).mT,)


def _back(rows: Array, scores: Array) -> tuple[Array]:
    return (scores.mT @ rows,)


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
