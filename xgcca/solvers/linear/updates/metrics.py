"""The metric K of one mode of a tensor, in the cheapest form that its structure allows.

Each form has a whitener W with W K W' = I: factors w = uW have the length of their coordinates u.
Vectors are (B, …, p).
"""

from dataclasses import dataclass
from math import inf
from typing import Self
from weakref import WeakValueDictionary

from xgcca.solvers.core.algebra import TINY, inverse_root, norm, product, triangular_inverse
from xgcca_backends import Array, Backend, backend_of, cholesky, gram, inverse, namespace, read


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The identity."""

    stiffness: Array | float = 1.0
    """A bound on K's largest eigenvalue, (B, 1, 1, 1)."""
    condition: float = 1.0
    """A bound on its condition number."""

    def weigh(self, factors: Array) -> Array:
        """wK."""
        return factors

    def whiten(self, gradient: Array) -> Array:
        """gW'."""
        return gradient

    def unwhiten(self, coordinates: Array) -> Array:
        """uW."""
        return coordinates


@dataclass(frozen=True, kw_only=True)
class _WithWhitener(Metric):
    whitener: Array

    def whiten(self, gradient: Array) -> Array:
        return product(gradient, self.whitener.mT)

    def unwhiten(self, coordinates: Array) -> Array:
        return product(coordinates, self.whitener)


@dataclass(frozen=True, kw_only=True)
class Dense(_WithWhitener):
    matrix: Array
    """(B, p, p)."""

    @classmethod
    def of(cls, matrix: Array, smoothness: float) -> Self:
        backend = backend_of(matrix)
        xp = backend.xp
        if smoothness:
            matrix = matrix + _roughness_gradient(backend.eye(matrix.shape[-1]), smoothness)
        factor, is_definite = cholesky(matrix)
        pivots = xp.linalg.diagonal(factor) ** 2 / (xp.linalg.diagonal(matrix) + TINY)
        is_sound = read(xp.all(is_definite) & xp.all(pivots > 1e-8))
        whitener = triangular_inverse(factor) if is_sound else inverse_root(matrix)
        return cls(
            stiffness=_largest_row_sum(matrix), condition=inf, whitener=whitener, matrix=matrix
        )

    def weigh(self, factors: Array) -> Array:
        return product(factors, self.matrix)


@dataclass(frozen=True, kw_only=True)
class Smooth(_WithWhitener):
    """‖w‖² + smoothness · Σ (w[i+1] − w[i])², whose eigenvectors are cosines."""

    smoothness: float

    @staticmethod
    def of(size: int, smoothness: float, backend: Backend) -> "Smooth":
        key = (size, smoothness, backend)
        if (metric := _SMOOTH_IN_USE.get(key)) is None:
            xp, steps = backend.xp, backend.arange(size, backend.xp.float64)
            angles = (xp.pi / size) * steps[:, None]
            cosines = xp.cos(angles * (steps + 0.5))
            cosines /= norm(cosines) * xp.sqrt(1 + smoothness * (2 - 2 * xp.cos(angles)))
            bound = 1 + 4 * smoothness
            metric = _SMOOTH_IN_USE[key] = Smooth(
                stiffness=bound, condition=bound, whitener=cosines[None, ...], smoothness=smoothness
            )
        return metric

    def weigh(self, factors: Array) -> Array:
        return factors + _roughness_gradient(factors, self.smoothness)


# Blocks measured on one grid share their cosines.
_SMOOTH_IN_USE: WeakValueDictionary[tuple[int, float, Backend], Smooth] = WeakValueDictionary()


@dataclass(frozen=True, kw_only=True)
class LowRank(Metric):
    """K = ridge · (I + F'F), for a mode much longer than F has rows.

    With LL' = I + FF' and Z = ((L + I) L')⁻¹, the whitener is (I − F'Z'F) / √ridge.
    """

    ridge: Array
    """(B, 1, 1)."""
    rows: Array
    """F, (B, k, p)."""
    mixing: Array
    """Z, (B, k, k)."""

    @classmethod
    def of(cls, ridge: Array, rows: Array) -> Self:
        identity = backend_of(rows).eye(rows.shape[1])
        inner = gram(rows.mT) + identity
        factor = cholesky(inner)[0]
        mixing = inverse((factor + identity) @ factor.mT)
        stiffness = ridge[..., None] * _largest_row_sum(inner)
        return cls(stiffness=stiffness, condition=inf, ridge=ridge, rows=rows, mixing=mixing)

    def weigh(self, factors: Array) -> Array:
        weighed = factors + product(product(factors, self.rows.mT), self.rows)
        return weighed * self._ridge_for(factors)

    def whiten(self, gradient: Array) -> Array:
        return self._root(gradient, self.mixing)

    def unwhiten(self, coordinates: Array) -> Array:
        return self._root(coordinates, self.mixing.mT)

    def _root(self, vectors: Array, mixing: Array) -> Array:
        rest = vectors - product(product(product(vectors, self.rows.mT), mixing), self.rows)
        return rest / self._ridge_for(vectors) ** 0.5

    def _ridge_for(self, vectors: Array) -> Array:
        return self.ridge[(..., *[None] * (vectors.ndim - 3))]


def _roughness_gradient(vectors: Array, smoothness: float) -> Array:
    """Of ½ smoothness · Σ (w[i+1] − w[i])²."""
    steps = smoothness * (vectors[..., 1:] - vectors[..., :-1])
    return namespace(vectors).concat(
        [-steps[..., :1], steps[..., :-1] - steps[..., 1:], steps[..., -1:]], axis=-1
    )


def _largest_row_sum(matrices: Array) -> Array:
    xp = namespace(matrices)
    return xp.max(xp.sum(xp.abs(matrices), axis=-1), axis=-1)[:, None, None, None]
