"""A preprocessed, deflated block as a linear map A (m × p) from weights to scores.

`Stored` holds A; `Implicit` applies it through passes over the user's untouched rows; `Joined`
is a superblock. Deflation always has the form A ← A − y'q, for a score y and a deflator q.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from xgcca.solvers.core.algebra import dot, join, product, reciprocal, spans
from xgcca.solvers.core.batch import SHARED
from xgcca.solvers.linear.data.raw import RawRows
from xgcca.solvers.linear.updates.tensors import Contraction
from xgcca_backends import Array, Backend, backend_of, gram, has_sparse_gram, is_sparse, namespace

# Rows up to which a wide block's kernel is quicker than passes over the block.
KERNEL_ROWS = 2000

ChunkFunction = Callable[[Array], tuple[Array, ...]]


@dataclass(frozen=True, kw_only=True)
class Operator(ABC):
    deviation: Array
    """(B, p): the lengths of the columns before deflation."""
    noise: Array
    """(B, p): the length of each column's rounding error."""
    free_rows: Array
    """(B, 1): the rank to expect of a wide block, from the rows that carry weight."""
    n_scores: int
    """m."""
    epsilon: float
    """The precision of products with A."""
    kept_kernel: Array | None = None

    @property
    def backend(self) -> Backend:
        return backend_of(self.deviation)

    @property
    def width(self) -> int:
        return int(self.deviation.shape[-1])

    @property
    def is_wide(self) -> bool:
        return self.width > self.n_scores

    def facts(self) -> dict[str, Any]:
        """The fields that another form of the same block shares."""
        names = ("deviation", "noise", "free_rows", "n_scores", "epsilon")
        return {name: getattr(self, name) for name in names}

    @property
    def deflates_exactly(self) -> bool:
        """Whether deflation is A − y'q and nothing more."""
        return True

    @abstractmethod
    def times(self, weights: Array) -> Array:
        """Scores (B, S, m) of weights (B, S, p)."""

    @abstractmethod
    def back(self, scores: Array) -> Array:
        """A'z (B, S, p) for z (B, S, m)."""

    @abstractmethod
    def matrix(self) -> Array:
        """A itself, (B, m, p)."""

    @abstractmethod
    def _times_columns(self, factors: Array) -> Self: ...

    def summed(self, function: ChunkFunction) -> tuple[Array, ...]:
        """The sum of a function of A's rows, which it gets in chunks (B, rows, p)."""
        return function(self.matrix())

    def mapped(self, function: ChunkFunction) -> tuple[Array, ...]:
        """A function of A's rows that keeps them on axis 1."""
        return function(self.matrix())

    def contracted(self, contraction: Contraction) -> Array:
        """(B, S·R, m, p_mode): the tensor with all modes but one contracted."""
        (rows_first,) = self.mapped(contraction.rows_first)
        return self.backend.xp.permute_dims(rows_first, (0, 2, 1, 3))

    def columns(self, index: Array) -> Array:
        """(B, m, k): the columns of A that `index` (k,) names."""
        return self.backend.xp.take(self.matrix(), index, axis=2)

    def row_squares(self) -> Array:
        """(B, m): the sum of squares of each row of A."""
        xp = self.backend.xp
        return xp.astype(self.mapped(_row_squares)[0], xp.float64, copy=False)

    def covariance(self) -> Array:
        """A'A, (B, p, p)."""
        return self.summed(_covariance)[0]

    def kernel(self) -> Array:
        """AA', (B, m, m)."""
        return self._kernel() if self.kept_kernel is None else self.kept_kernel

    def _kernel(self) -> Array:
        return gram(self.matrix().mT)

    def smaller_gram(self) -> Array:
        """AA' or A'A, whichever is smaller. They have the same non-zero eigenvalues."""
        return self.kernel() if self.is_wide else self.covariance()

    def keeping_kernel(self) -> Self:
        """The same map, with the kernel of a wide block computed now and kept up to date."""
        if self.is_wide and self.deflates_exactly and self.n_scores <= KERNEL_ROWS:
            return replace(self, kept_kernel=self.kernel())
        return self

    def rescaled(self, factors: Array) -> Self:
        """Columns multiplied by (B, p) factors, or all by the same (B, 1)."""
        kernel = None
        if self.kept_kernel is not None and factors.shape[-1] == 1:
            kernel = self.kept_kernel * (factors * factors)[..., None]
        return replace(
            self._times_columns(factors),
            deviation=self.deviation * factors,
            noise=self.noise * factors,
            kept_kernel=kernel,
        )


@dataclass(frozen=True, kw_only=True)
class Deflatable(Operator):
    @abstractmethod
    def _minus(self, score: Array, deflator: Array) -> Self: ...

    def minus(self, score: Array, deflator: Array) -> Self:
        """A − score'·deflator, for any score (B, 1, m) and deflator (B, 1, p)."""
        return replace(self._minus(score, deflator), kept_kernel=None)

    def without_score(self, score: Array) -> tuple[Self, Array]:
        """The residual of a regression on a score (B, 1, m), and the deflator (B, 1, p)."""
        dual = score * reciprocal(dot(score, score))
        deflator = self.back(dual)
        image = None if self.kept_kernel is None else product(dual, self.kept_kernel)
        return self._deflated(score, deflator, image), deflator

    def without_direction(self, weights: Array, score: Array) -> tuple[Self, Array]:
        """The block confined to the complement of `weights`, whose score is given."""
        inverse = reciprocal(dot(weights, weights))
        deflator = weights * inverse
        return self._deflated(score, deflator, score * inverse), deflator

    def _deflated(self, score: Array, deflator: Array, image: Array) -> Self:
        kernel = self.kept_kernel
        if kernel is not None:
            half = score.mT * (image - dot(deflator, deflator) / 2 * score)
            kernel = kernel - half - half.mT
        rest = self._minus(score, deflator)
        free_rows = self.free_rows - int(self.deflates_exactly)
        return replace(rest, kept_kernel=kernel, free_rows=free_rows)


@dataclass(frozen=True, kw_only=True)
class Stored(Deflatable):
    values: Array
    """(B, m, p), float64."""
    observed: Array | None = None
    """(1, m, p): 0 at missing cells, which stay 0 through deflation."""

    def times(self, weights: Array) -> Array:
        return product(weights, self.values.mT)

    def back(self, scores: Array) -> Array:
        return product(scores, self.values)

    def matrix(self) -> Array:
        return self.values

    @property
    def deflates_exactly(self) -> bool:
        return self.observed is None

    def _times_columns(self, factors: Array) -> Self:
        return replace(self, values=self.values * factors[:, None, :])

    def _minus(self, score: Array, deflator: Array) -> Self:
        values = self.values - score.mT * deflator
        return replace(self, values=values if self.observed is None else values * self.observed)


@dataclass(frozen=True, kw_only=True)
class Implicit(Deflatable):
    """A = diag(roots) (X − origin) diag(scale) − Y'Q. The first rows of Y and Q centre it."""

    raw: RawRows = field(metadata=SHARED)
    roots: Array
    """(B, n): √(row weight / N)."""
    scale: Array
    """(B, p)."""
    common_scale: Array | None
    """(B, 1), where all the columns that vary have the same scale."""
    removed_scores: Array
    """Y, (B, h, n)."""
    deflators: Array
    """Q, (B, h, p)."""

    def times(self, weights: Array) -> Array:
        scores = self.raw.times(weights * self.scale[:, None, :]) * self.roots[:, None, :]
        return scores - product(product(weights, self.deflators.mT), self.removed_scores)

    def back(self, scores: Array) -> Array:
        gradient = self.raw.back(scores * self.roots[:, None, :]) * self.scale[:, None, :]
        return gradient - product(product(scores, self.removed_scores.mT), self.deflators)

    def matrix(self) -> Array:
        xp = self.backend.xp
        return xp.astype(self.mapped(_identity)[0], xp.float64, copy=False)

    def summed(self, function: ChunkFunction) -> tuple[Array, ...]:
        return self.raw.summed(*self._on_chunks(function))

    def mapped(self, function: ChunkFunction) -> tuple[Array, ...]:
        parts = self.raw.mapped(*self._on_chunks(partial(_rows_first, function)))
        return tuple(self.backend.xp.moveaxis(part, 0, 1) for part in parts)

    def columns(self, index: Array) -> Array:
        take = self.backend.xp.take
        values = self.raw.columns(index) * take(self.scale, index, axis=1)[:, None, :]
        removed = self.removed_scores.mT @ take(self.deflators, index, axis=2)
        return self.roots[:, :, None] * values - removed

    def row_squares(self) -> Array:
        if not is_sparse(self.raw.source):
            return super().row_squares()
        xp, scores = self.backend.xp, self.removed_scores
        images, products = self._deflator_images()
        removed = xp.sum(scores * (2 * images - products @ scores), axis=1)
        squares = self.roots**2 * self.raw.sparse_squares(self.scale**2) - removed
        return xp.where(squares < 0, 0.0, squares)

    def covariance(self) -> Array:
        if not has_sparse_gram([self.raw.source], self.backend):
            return super().covariance()
        scores, scale = self.removed_scores, self.scale[:, None, :]
        whole = scale.mT * self.raw.sparse_gram(self.roots, of_rows=False) * scale
        images = self.raw.back(scores * self.roots[:, None, :]) * scale
        half = self.deflators.mT @ (images - (scores @ scores.mT / 2) @ self.deflators)
        return whole - half - half.mT

    def _deflator_images(self) -> tuple[Array, Array]:
        """Q times the block before any removal, (B, h, n), and QQ'."""
        images = self.raw.times(self.deflators * self.scale[:, None, :]) * self.roots[:, None, :]
        return images, self.deflators @ self.deflators.mT

    def _on_chunks(self, function: ChunkFunction) -> tuple[Any, list[Array], int]:
        xp = self.backend.xp
        scale = self.scale if self.common_scale is None else self.common_scale
        finish = partial(_finish_chunk, function, scale=scale[:, None, :], deflators=self.deflators)
        aligned = [self.roots.mT, xp.moveaxis(self.removed_scores, -1, 0)]
        return finish, aligned, max(self.deflators.shape[0], self.scale.shape[0])

    def contracted(self, contraction: Contraction) -> Array:
        if self.common_scale is None:
            return super().contracted(contraction)
        rows = self.raw.contracted(contraction) * (self.roots * self.common_scale)[:, None, :, None]
        return rows - self.removed_scores.mT[:, None, :, :] @ contraction(self.deflators)

    def _kernel(self) -> Array:
        kernel = (
            self.roots[:, :, None]
            * self.raw.kernel(self.scale, self.roots > 0)
            * self.roots[:, None, :]
        )
        scores = self.removed_scores
        if scores.shape[1] == 1:
            # Centring is a regression on the roots, so the kernel already holds what it needs.
            dual = scores * reciprocal(dot(scores, scores))
            images = dual @ kernel
            products = images @ dual.mT
        else:
            images, products = self._deflator_images()
        half = scores.mT @ (images - (products / 2) @ scores)
        return kernel - half - half.mT

    def _times_columns(self, factors: Array) -> Self:
        is_common = self.common_scale is not None and factors.shape[-1] == 1
        return replace(
            self,
            scale=self.scale * factors,
            common_scale=self.common_scale * factors if is_common else None,
            deflators=self.deflators * factors[:, None, :],
        )

    def _minus(self, score: Array, deflator: Array) -> Self:
        return replace(
            self,
            removed_scores=join([self.removed_scores, score], axis=1),
            deflators=join([self.deflators, deflator], axis=1),
        )


@dataclass(frozen=True, kw_only=True)
class Joined(Operator):
    """Blocks side by side. It is never deflated: it is joined again from deflated parts."""

    parts: tuple[Operator, ...]

    def split(self, columns: Array) -> list[Array]:
        return [columns[..., own] for own in spans(part.width for part in self.parts)]

    def times(self, weights: Array) -> Array:
        return sum(p.times(w) for p, w in zip(self.parts, self.split(weights), strict=True))

    def back(self, scores: Array) -> Array:
        return join([part.back(scores) for part in self.parts], axis=-1)

    def matrix(self) -> Array:
        return join([part.matrix() for part in self.parts], axis=-1)

    def _kernel(self) -> Array:
        return sum(part.kernel() for part in self.parts)

    def _times_columns(self, factors: Array) -> Self:
        pieces = zip(self.parts, self.split(factors), strict=True)
        return replace(self, parts=tuple(part.rescaled(piece) for part, piece in pieces))


def joined(parts: tuple[Operator, ...]) -> Joined:
    free_rows = join([part.free_rows for part in parts], axis=-1)
    return Joined(
        parts=parts,
        deviation=join([part.deviation for part in parts], axis=-1),
        noise=join([part.noise for part in parts], axis=-1),
        free_rows=namespace(free_rows).max(free_rows, axis=-1, keepdims=True),
        n_scores=parts[0].n_scores,
        epsilon=max(part.epsilon for part in parts),
    )


def _identity(rows: Array) -> tuple[Array]:
    return (rows,)


def _row_squares(rows: Array) -> tuple[Array]:
    return (namespace(rows).vecdot(rows, rows),)


def _covariance(rows: Array) -> tuple[Array]:
    return (gram(rows),)


def _rows_first(function: ChunkFunction, rows: Array) -> tuple[Array, ...]:
    return tuple(namespace(rows).moveaxis(part, 1, 0) for part in function(rows))


def _finish_chunk(
    function: ChunkFunction,
    rows: Array,
    roots: Array,
    scores: Array,
    *,
    scale: Array,
    deflators: Array,
) -> tuple[Array, ...]:
    xp = namespace(rows)
    like = partial(xp.astype, copy=False)
    rows = rows * like(roots.mT[:, :, None] * scale, rows.dtype)
    removed = like(xp.moveaxis(scores, 0, 1), rows.dtype)
    # A product with an inner dimension of 1 is slower than broadcasting.
    apply = xp.multiply if deflators.shape[1] == 1 else xp.matmul
    return function(rows - apply(removed, like(deflators, rows.dtype)))
