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
    join,
    norm,
    polar,
    product,
    reciprocal,
)
from xgcca.solvers.linear.updates.metrics import Metric
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca_backends import Array, backend_of, eigvalsh, namespace, solve_positive

_MOST_STEPS = 36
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
    condition: float
    """A bound on the factor by which it raises Q's condition number."""
    prior: Array | None = None
    """(B, S, R, p): τ times this is added to the gradient Xz."""


@dataclass(frozen=True)
class Mode:
    metric: Metric
    constraint: Constraint | None = None
    avoided: Array | None = None
    """(B, K, p): orthonormal coordinates that the factors must have no part of."""

    @property
    def is_euclidean(self) -> bool:
        return type(self.metric) is Metric and self.avoided is None

    def orthogonal_to(self, factors: Array) -> Self:
        """Confined to the complement of earlier factors (B, K, p)."""
        taken = self.whiten(factors)
        taken = inverse_root(taken @ taken.mT) @ taken
        return replace(
            self, avoided=taken if self.avoided is None else join([self.avoided, taken], axis=1)
        )

    def whiten(self, gradient: Array) -> Array:
        return self._confined(self.metric.whiten(gradient))

    def unwhiten(self, coordinates: Array) -> Array:
        return self.metric.unwhiten(self._confined(coordinates))

    def _confined(self, coordinates: Array) -> Array:
        if self.avoided is None:
            return coordinates
        return coordinates - product(product(coordinates, self.avoided.mT), self.avoided)

    def weigh(self, factors: Array) -> Array:
        return self.metric.weigh(factors)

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
        target, prior = data.target[..., None], None
        if data.prior is not None:
            prior = xp.reshape(self.whiten(data.prior), (*data.prior.shape[:2], -1, 1))
            target = target - (1 - data.tau) * (design.mT @ prior)
        right = xp.broadcast_to(target if is_dual else design @ target, (*system.shape[:-1], 1))
        solution = solve_positive(system, right)[0]
        solution = design @ solution if is_dual else solution
        solution = solution if prior is None else solution + prior
        return self.unwhiten(xp.reshape(solution, (-1, *gradient.shape[1:])))

    def solve_orthogonal(self, gradient: Array, data: DataTerm | None, current: Array) -> Array:
        """An improvement among factors that are orthogonal in the mode's metric."""
        gradient, current = self.whiten(gradient), self.whiten(self.weigh(current))
        if data is None:
            return self.unwhiten(_nearer_orthogonal(gradient, current))
        whitened = self._whitened(data, gradient)
        return self.unwhiten(
            Mode(Metric())._descend(gradient, whitened, _nearer_orthogonal, current)
        )

    def solve_constrained(self, gradient: Array, data: DataTerm | None, current: Array) -> Array:
        """An improvement among sparse or non-negative factors; the best, if Q is the identity."""
        assert self.constraint is not None
        project = partial(_nearest_in_cone, self.constraint)
        if data is None and self.is_euclidean:
            return project(gradient, current)
        return self._descend(gradient, data, project, current)

    def _whitened(self, data: DataTerm, like: Array) -> DataTerm:
        if self.is_euclidean:
            return data
        xp = namespace(like)
        terms = xp.reshape(data.design, (*data.design.shape[:2], *like.shape[2:], -1))
        design = self.whiten(terms.mT).mT
        return data._replace(design=xp.reshape(design, (-1, *data.design.shape[1:])))

    def _descend(
        self, gradient: Array, data: DataTerm | None, project: Callable[..., Array], current: Array
    ) -> Array:
        """Accelerated projected gradient, or its first step if that ends lower."""
        xp = namespace(gradient)
        stiffness, condition = self.metric.stiffness, self.metric.condition
        if data is not None:
            design = data.design
            small = (
                design.mT @ design if design.shape[-2] > design.shape[-1] else design @ design.mT
            )
            largest = eigvalsh(small)[..., :1, None]
            stiffness = data.tau * stiffness + (1 - data.tau) * largest
            condition *= data.condition
        rate = 1 / (stiffness + TINY)

        def curvature(v: Array) -> Array:
            if data is None:
                return self.weigh(v)
            scores = xp.reshape(v, (*v.shape[:2], 1, -1)) @ data.design
            back = xp.reshape(scores @ data.design.mT, (-1, *v.shape[1:]))
            return data.tau * self.weigh(v) + (1 - data.tau) * back

        def total(left: Array, right: Array) -> Array:
            return xp.sum(left * right, axis=(-2, -1), keepdims=True)

        def step(point: Array, feasible: Array) -> Array:
            return project(point + rate * (gradient - curvature(point)), feasible)

        previous = (
            current
            * xp.abs(total(gradient, current))
            * reciprocal(total(current, curvature(current)))
        )
        first = latest = step(previous, previous)
        for count in range(1, round(min(3 * condition**0.5 - 1, _MOST_STEPS))):
            ahead = latest + count / (count + 3) * (latest - previous)
            previous, latest = latest, step(ahead, latest)
        before, after = (total(v, curvature(v) / 2 - gradient) for v in (first, latest))
        return xp.where(after <= before + 1e-14 * xp.abs(before), latest, first)


def _nearer_orthogonal(target: Array, current: Array) -> Array:
    rows = polar(norm(current) * target)
    return dot(rows, target) * rows


def _nearest_in_cone(constraint: Constraint, target: Array, current: Array) -> Array:
    xp = namespace(target)
    rows = constraint.best_unit(xp.reshape(target, (target.shape[0], -1, target.shape[-1])))
    rows = xp.reshape(rows, (-1, *target.shape[1:]))
    return xp.abs(dot(rows, target)) * rows
