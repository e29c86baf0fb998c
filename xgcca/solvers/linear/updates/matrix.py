"""How a matrix block answers a target z: the feasible weights that maximise z'Aa."""

from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeAlias

from xgcca.solvers.core.algebra import dot, reciprocal, unit
from xgcca.solvers.linear.data.operators import Operator, Stored
from xgcca.solvers.linear.data.spectrum import Spectrum
from xgcca.solvers.linear.updates.factored import Factored
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca_backends import Array, namespace, read

Coefficients: TypeAlias = tuple[Array, ...]
"""A solver's own description of its weights. Each array is (B, S, …)."""


class Updater(Protocol):
    """What the sweep loop needs of a block."""

    @property
    def has_memory(self) -> bool:
        """Whether an update depends on the previous coefficients."""

    def start(self, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        """Feasible scores (B, S, m) near a target, with no earlier coefficients."""

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        """Feasible scores that fit the target at least as well as the previous ones."""


class BlockSolver(Protocol):
    """A way to solve a block."""

    @property
    def updater(self) -> Updater:
        """No more than the sweeps need, since it is copied as members finish."""

    def weights(self, coefficients: Coefficients) -> Array:
        """(B, S, p)."""


class _Memoryless:
    has_memory = False

    def start(self: Updater, target: Array, seed: tuple[int, ...]) -> tuple[Array, Coefficients]:
        return self.update(target, ())


@dataclass(frozen=True)
class Direct(_Memoryless):
    """τ = 1, perhaps sparse: two products with the block and no factorisation."""

    operator: Operator
    constraint: Constraint | None

    @property
    def updater(self) -> Self:
        return self

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        gradient = self.operator.back(target)
        weights = unit(gradient) if self.constraint is None else self.constraint.best_unit(gradient)
        return self.operator.times(weights), (weights,)

    def weights(self, coefficients: Coefficients) -> Array:
        return coefficients[0]


@dataclass(frozen=True)
class UnitCombinations(_Memoryless):
    """Scores that are unit combinations of a basis."""

    basis: Factored

    def update(self, target: Array, previous: Coefficients) -> tuple[Array, Coefficients]:
        coordinates = unit(self.basis.project(target))
        return self.basis.combine(coordinates), (coordinates,)


@dataclass(frozen=True)
class Whitened:
    """Any τ, in coordinates u where the constraint a'Ma = 1 is u'u = 1."""

    basis: Factored
    """(B, r, m): the score of each coordinate."""
    directions: Factored
    """Its weights, in the form of the spectrum's."""
    spectrum: Spectrum
    tau: Array
    """(B, 1, 1)."""
    removed: tuple[Array, ...] = ()
    """Earlier unit weights, which deflation has left with no score."""

    @classmethod
    def of(cls, spectrum: Spectrum, tau: Array) -> Self:
        xp = namespace(tau)
        values = spectrum.values
        scale = reciprocal(xp.sqrt(tau + (1 - tau) * values * values), values > 0)
        return cls(
            Factored.of(scale, spectrum.scores),
            Factored.of(scale, spectrum.directions),
            spectrum,
            tau,
        )

    @property
    def updater(self) -> UnitCombinations:
        return UnitCombinations(self.basis)

    def weights(self, coefficients: Coefficients) -> Array:
        weights = self.spectrum.weights(self.directions.combine(coefficients[0]))
        for earlier in self.removed:
            weights = weights - dot(weights, earlier) * earlier
        return weights

    def without_own_score(self, score: Array, weights: Array) -> Self:
        """After regression on its own score y, with no new factorisation.

        The metric becomes I − (1 − τ) v v' with v = basis·y, so only that direction is rescaled.
        """
        xp = namespace(score)
        score = unit(score)
        overlap = self.basis.project(score)
        remaining = 1 - (1 - self.tau) * dot(overlap, overlap)
        stretch = xp.sqrt(reciprocal(remaining, (self.tau > 0) & (remaining > 1e-8))) - 1
        axis = unit(overlap)
        change = stretch * self.basis.combine(axis) - (1 + stretch) * dot(axis, overlap) * score
        # With τ > 0 the weights avoid the null directions of their own accord.
        is_free = read(xp.min(self.tau)) < 1e-6
        return replace(
            self,
            basis=self.basis.plus(axis, change),
            directions=self.directions.plus(axis, stretch * self.directions.combine(axis)),
            removed=(*self.removed, unit(weights)) if is_free else (),
        )


def dense_basis(updater: Updater) -> Array | None:
    """V (B, r, m), if the block's feasible scores are u'V for all unit coefficients u."""
    if isinstance(updater, UnitCombinations):
        return updater.basis.matrix()
    if isinstance(updater, Direct) and updater.constraint is None:
        return updater.operator.values.mT if isinstance(updater.operator, Stored) else None
    return None
