"""One mode of a tensor's weights, with the others held fixed.

Each constraint is a cone, so maximising z'Aa subject to a'Ma = 1 is the same as minimising
½ v'Qv − g'v over the cone and normalising. Here v (B, S, R, p) holds the mode's factors times
their term weights, g is the contracted gradient, and Q = τK + (1 − τ) X X' with K the mode's
metric and X (B, S, R·p, m) the contracted block. Under a Kronecker metric, Q is just K.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

from xgcca.solvers.core.algebra import (
    TINY,
    dot,
    inverse_root,
    norm,
    polar,
    product,
    reciprocal,
    triangular_inverse,
)
from xgcca.solvers.linear.problem import ModeSpec
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca_backends import (
    Array,
    Backend,
    backend_of,
    cholesky,
    namespace,
    read,
    solve_positive,
)

_DESCENT_STEPS = 20
# Keeps a collinear mode solvable when τ = 0, relative to each column's variance.
_RIDGE = 1e-11


class DataTerm(NamedTuple):
    """The exact metric's share of Q."""

    design: Array
    """X, (B, S, R·p, m)."""
    target: Array
    """z, (B, S, m)."""
    tau: Array
    """(B, 1, 1, 1)."""


@dataclass(frozen=True)
class Mode:
    metric: Array | None = None
    """K, (B, p, p). None is the identity plus `smoothness` times the roughness."""
    whitener: Array | None = None
    """W, with W K W' = I on the directions that the factors may take, and w = uW."""
    constraint: Constraint | None = None
    stiffness: Array | float = 1.0
    """A bound on K's largest eigenvalue, (B, 1, 1, 1)."""
    smoothness: float = 0.0

    @classmethod
    def of(cls, spec: ModeSpec, metric: Array | None, backend: Backend) -> Self:
        xp = backend.xp
        constraint = Constraint.of(spec, backend)
        if spec.smoothness > 0:
            if metric is None:
                whitener = _cosine_whitener(spec.size, spec.smoothness, backend)
                return cls(None, whitener, constraint, 1 + 4 * spec.smoothness, spec.smoothness)
            metric = metric + spec.smoothness * _roughness(spec.size, backend)
        if metric is None:
            return cls(constraint=constraint)
        factor, is_definite = cholesky(metric)
        pivots = xp.linalg.diagonal(factor) ** 2 / (xp.linalg.diagonal(metric) + TINY)
        is_sound = read(xp.all(is_definite) & xp.all(pivots > 1e-8))
        whitener = triangular_inverse(factor) if is_sound else inverse_root(metric)
        stiffness = xp.max(xp.sum(xp.abs(metric), axis=-1), axis=-1)
        return cls(metric, whitener, constraint, stiffness[:, None, None, None])

    def orthogonal_to(self, factors: Array) -> Self:
        """Confined to the complement of earlier factors (B, K, p)."""
        whitener = self.whitener
        if whitener is None:
            whitener = backend_of(factors).eye(factors.shape[-1])[None, ...]
        taken = product(factors, whitener.mT)
        taken = inverse_root(taken @ taken.mT) @ taken
        return replace(self, whitener=whitener - taken.mT @ product(taken, whitener))

    def whiten(self, gradient: Array) -> Array:
        return gradient if self.whitener is None else product(gradient, self.whitener.mT)

    def unwhiten(self, coordinates: Array) -> Array:
        return coordinates if self.whitener is None else product(coordinates, self.whitener)

    def weigh(self, factors: Array) -> Array:
        if self.metric is not None:
            return product(factors, self.metric)
        if not self.smoothness:
            return factors
        steps = self.smoothness * (factors[..., 1:] - factors[..., :-1])
        weighed = namespace(factors).asarray(factors, copy=True)
        weighed[..., 1:] += steps
        weighed[..., :-1] -= steps
        return weighed

    def length(self, factors: Array) -> Array:
        xp = namespace(factors)
        return xp.sqrt(xp.abs(dot(factors, self.weigh(factors))))

    def solve_free(self, gradient: Array, data: DataTerm | None) -> Array:
        """The minimiser with no constraint."""
        if data is None:
            return self.unwhiten(self.whiten(gradient))
        backend = backend_of(gradient)
        xp = backend.xp
        design = self._whitened(data, gradient).design
        # The smaller of the primal and the dual system.
        is_dual = design.shape[-2] > design.shape[-1]
        system = (1 - data.tau) * (design.mT @ design if is_dual else design @ design.mT)
        diagonal = xp.linalg.diagonal(system)[..., None, :]
        ridge = xp.where(diagonal > 0, _RIDGE * diagonal, 1.0)
        system = system + xp.maximum(data.tau, ridge) * backend.eye(system.shape[-1])
        target = data.target[..., None]
        right = xp.broadcast_to(target if is_dual else design @ target, (*system.shape[:-1], 1))
        solution = solve_positive(system, right)[0]
        solution = design @ solution if is_dual else solution
        return self.unwhiten(xp.reshape(solution, (-1, *gradient.shape[1:])))

    def solve_orthogonal(self, gradient: Array, data: DataTerm | None, current: Array) -> Array:
        """An improvement among factors that are orthogonal in the mode's metric."""
        gradient, current = self.whiten(gradient), self.whiten(self.weigh(current))
        if data is None:
            return self.unwhiten(_nearer_orthogonal(gradient, current))
        whitened = self._whitened(data, gradient)
        return self.unwhiten(Mode()._descend(gradient, whitened, _nearer_orthogonal, current))

    def solve_constrained(self, gradient: Array, data: DataTerm | None, current: Array) -> Array:
        """An improvement among sparse or non-negative factors; the best, if Q is the identity."""
        assert self.constraint is not None
        project = partial(_nearest_in_cone, self.constraint)
        if data is None and self.metric is None and not self.smoothness:
            return project(gradient, current)
        return self._descend(gradient, data, project, current)

    def _whitened(self, data: DataTerm, like: Array) -> DataTerm:
        if self.whitener is None:
            return data
        xp = namespace(like)
        terms = xp.reshape(data.design, (*data.design.shape[:2], *like.shape[2:], -1))
        design = self.whitener[:, None, None, :, :] @ terms
        return data._replace(design=xp.reshape(design, (-1, *data.design.shape[1:])))

    def _descend(
        self, gradient: Array, data: DataTerm | None, project: Callable[..., Array], current: Array
    ) -> Array:
        """Accelerated projected gradient, or its first step if that ends lower."""
        xp = namespace(gradient)
        stiffness = self.stiffness
        if data is not None:
            design = data.design
            small = (
                design.mT @ design if design.shape[-2] > design.shape[-1] else design @ design.mT
            )
            largest = xp.linalg.eigvalsh(small)[..., -1:, None]
            stiffness = data.tau * stiffness + (1 - data.tau) * largest

        def curvature(v: Array) -> Array:
            if data is None:
                return self.weigh(v)
            scores = xp.reshape(v, (*v.shape[:2], 1, -1)) @ data.design
            back = xp.reshape(scores @ data.design.mT, (-1, *v.shape[1:]))
            return data.tau * self.weigh(v) + (1 - data.tau) * back

        def total(left: Array, right: Array) -> Array:
            return xp.sum(left * right, axis=(-2, -1), keepdims=True)

        def step(point: Array, feasible: Array) -> Array:
            return project(point + (gradient - curvature(point)) / (stiffness + TINY), feasible)

        previous = (
            current
            * xp.abs(total(gradient, current))
            * reciprocal(total(current, curvature(current)))
        )
        first = latest = step(previous, previous)
        for count in range(1, _DESCENT_STEPS):
            ahead = latest + count / (count + 3) * (latest - previous)
            previous, latest = latest, step(ahead, latest)
        before, after = (total(v, curvature(v) / 2 - gradient) for v in (first, latest))
        return xp.where(after <= before + 1e-14 * xp.abs(before), latest, first)


def _roughness(size: int, backend: Backend) -> Array:
    """(1, size, size): the quadratic form Σ (w[i+1] − w[i])²."""
    xp = backend.xp
    above = xp.eye(size, k=1, dtype=xp.float64, device=backend.device)
    neighbours = above + above.mT
    return (xp.sum(neighbours, axis=0) * backend.eye(size) - neighbours)[None, ...]


def _cosine_whitener(size: int, smoothness: float, backend: Backend) -> Array:
    """Of I + smoothness · roughness, whose eigenvectors are cosines."""
    xp = backend.xp
    steps = backend.arange(size, xp.float64)
    angles = (xp.pi / size) * steps[:, None]
    cosines = xp.cos(angles * (steps + 0.5))
    return (cosines / (norm(cosines) * xp.sqrt(1 + smoothness * (2 - 2 * xp.cos(angles)))))[
        None, ...
    ]


def _nearer_orthogonal(target: Array, current: Array) -> Array:
    rows = polar(norm(current) * target)
    return dot(rows, target) * rows


def _nearest_in_cone(constraint: Constraint, target: Array, current: Array) -> Array:
    xp = namespace(target)
    rows = constraint.best_unit(xp.reshape(target, (target.shape[0], -1, target.shape[-1])))
    rows = xp.reshape(rows, (-1, *target.shape[1:]))
    return xp.abs(dot(rows, target)) * rows
