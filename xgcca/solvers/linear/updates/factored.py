"""A matrix for each member, of which candidates share the large part: diag(scale)·base + L'R."""

from dataclasses import dataclass
from typing import Self

from xgcca.solvers.core.algebra import join, product
from xgcca_backends import Array


@dataclass(frozen=True)
class Factored:
    """Where every member has its own base, the other parts are multiplied into it."""

    base: Array
    """(B, r, c)."""
    scale: Array | None = None
    """(B, 1, r)."""
    left: Array | None = None
    """L, (B, h, r)."""
    right: Array | None = None
    """R, (B, h, c)."""

    @classmethod
    def of(cls, scale: Array, base: Array) -> Self:
        """Rows of `base` times `scale` (B, r, 1)."""
        return cls(base, scale.mT) if scale.shape[0] > base.shape[0] else cls(scale * base)

    def combine(self, coordinates: Array) -> Array:
        """(B, S, c): combinations of the rows."""
        if self.scale is None:
            return product(coordinates, self.base)
        result = product(coordinates * self.scale, self.base)
        return result if self.left is None else result + (coordinates @ self.left.mT) @ self.right

    def project(self, vectors: Array) -> Array:
        """(B, S, r): inner products with the rows."""
        result = product(vectors, self.base.mT)
        if self.scale is None:
            return result
        result = result * self.scale
        return result if self.right is None else result + (vectors @ self.right.mT) @ self.left

    def plus(self, left: Array, right: Array) -> Self:
        """With the outer product of (B, 1, r) and (B, 1, c) added."""
        if self.scale is None:
            return type(self)(self.base + left.mT * right)
        if self.left is not None:
            left, right = join([self.left, left], axis=1), join([self.right, right], axis=1)
        return type(self)(self.base, self.scale, left, right)

    def matrix(self) -> Array:
        rows = self.base if self.scale is None else self.scale.mT * self.base
        return rows if self.left is None else rows + self.left.mT @ self.right
