"""How a matrix block answers a target z: the feasible weights that maximise z'Aa."""

from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeAlias

from xgcca.solvers.linear.algebra import dot, product, reciprocal, unit
from xgcca.solvers.linear.operators import Operator
from xgcca.solvers.linear.projections import Constraint
from xgcca.solvers.linear.spectrum import Spectrum
from xgcca_backends import Array, namespace

Coefficients: TypeAlias = tuple[Array, ...]
"""A kind's own description of its weights. Each array is (D, S, …)."""


class Kind(Protocol):
    """What the sweep loop needs of a block."""

    @property
    def has_memory(self) -> bool:
        """Whether an update depends on the previous coefficients."""

    def start(self, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        """Feasible scores (D, S, m) near a target, with no earlier coefficients."""

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        """Feasible scores that fit the target at least as well as the previous ones."""

    def weights(self, coefficients: Coefficients) -> Array:
        """(D, S, p)."""


class _Memoryless:
    has_memory = False

    def start(self: Kind, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        return self.update(target, ())


@dataclass(frozen=True)
class Direct(_Memoryless):
    """τ = 1, perhaps sparse: two products with the block and no factorisation."""

    operator: Operator
    constraint: Constraint | None

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        gradient = self.operator.back(target)
        weights = unit(gradient) if self.constraint is None else self.constraint.best_unit(gradient)
        return self.operator.times(weights), (weights,)

    def weights(self, coefficients: Coefficients) -> Array:
        return coefficients[0]


@dataclass(frozen=True)
class Whitened(_Memoryless):
    """Any τ, in coordinates u where the constraint a'Ma = 1 is u'u = 1."""

    basis: Array
    """(D, r, m): the score of each coordinate."""
    directions: Array
    """Its weights, in the form of the spectrum's."""
    spectrum: Spectrum
    tau: Array
    """(D, 1, 1)."""
    removed: tuple[Array, ...] = ()
    """Earlier unit weights, which deflation has left with no score."""

    @classmethod
    def of(cls, spectrum: Spectrum, tau: Array) -> Self:
        xp = namespace(tau)
        values = spectrum.values
        scale = reciprocal(xp.sqrt(tau + (1 - tau) * values * values), values > 0)
        return cls(scale * spectrum.scores, scale * spectrum.directions, spectrum, tau)

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        coordinates = unit(product(target, self.basis.mT))
        return product(coordinates, self.basis), (coordinates,)

    def weights(self, coefficients: Coefficients) -> Array:
        weights = self.spectrum.weights(product(coefficients[0], self.directions))
        for earlier in self.removed:
            weights = weights - dot(weights, earlier) * earlier
        return weights

    def without_own_score(self, score: Array, weights: Array) -> Self:
        """After regression on its own score y, with no new factorisation.

        The metric becomes I − (1 − τ) v v' with v = basis·y, so only that direction is rescaled.
        """
        xp = namespace(score)
        score = unit(score)
        overlap = product(score, self.basis.mT)
        remaining = 1 - (1 - self.tau) * dot(overlap, overlap)
        stretch = xp.sqrt(reciprocal(remaining, (self.tau > 0) & (remaining > 1e-8))) - 1
        axis = unit(overlap)
        along = product(axis, self.basis)
        length = dot(axis, overlap)
        return replace(
            self,
            basis=self.basis + axis.mT * (stretch * along - (1 + stretch) * length * score),
            directions=self.directions + axis.mT * (stretch * product(axis, self.directions)),
            removed=(*self.removed, unit(weights)),
        )
