"""One block's directions, and how a residual extends them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from xgcca.solvers.core.algebra import join, norm, product, reciprocal, unit
from xgcca.solvers.linear.costs import basis_limit
from xgcca.solvers.linear.data.operators import Operator
from xgcca.solvers.linear.data.spectrum import spectrum
from xgcca_backends import Array, eigh, namespace, read

# Unit residuals that span less than this much of a direction do not add it.
_INDEPENDENT = 1e-8


class Probe(NamedTuple):
    """What a small problem's solution asks of one block."""

    scores: Array
    """u, (B, G, ·), scaled so that the residual is relative to the weights."""
    weights: Array
    """(B, G, k)."""
    tau: Array
    """(B, G, 1)."""
    n_spare: int = 0
    """So many of the last residuals help the others along, and need not vanish."""

    def followed_by(self, other: "Probe", n_spare: int = 0) -> "Probe":
        scores, weights, tau = (
            join([a, b], axis=1) for a, b in zip(self[:3], other[:3], strict=True)
        )
        return Probe(scores, weights, tau, n_spare)


@dataclass(frozen=True)
class Basis:
    operator: Operator
    scores: Array
    """S, (B, k, m)."""
    directions: Array | None
    """V, (B, k, p), with rows of zeros where a member has fewer. None is the block's columns."""

    @classmethod
    def of_columns(cls, operator: Operator) -> Self:
        """For weights whose constraints concern single variables."""
        return cls(operator, operator.matrix().mT, None)

    @classmethod
    def whole(cls, operator: Operator, least_tau: float) -> Self:
        """All of a narrow block. Its scores are orthogonal, so their products lose no digits."""
        xp, known = operator.backend.xp, spectrum(operator, least_tau)
        scores, directions = known.scores, known.weights(known.directions)
        if read(xp.any(known.values == 0)):
            scores, directions = (xp.where(known.values > 0, a, 0.0) for a in (scores, directions))
        return cls(operator, scores, directions)

    @classmethod
    def toward(cls, operator: Operator, targets: Array) -> Self:
        """The directions that best reach some targets (B, k, m)."""
        xp = operator.backend.xp
        directions = xp.linalg.qr(operator.back(targets).mT)[0].mT
        return cls(operator, operator.times(directions), directions)

    @property
    def size(self) -> int:
        return int(self.scores.shape[1])

    @property
    def noise(self) -> Array:
        """(B, k): the length of each score's rounding error."""
        if self.directions is None:
            return self.operator.noise
        return norm(self.directions * self.operator.noise[:, None, :])[..., 0]

    def lifted(self, coordinates: Array) -> Array:
        """Weights (B, G, p) from coordinates (B, G, k)."""
        if self.directions is None:
            return coordinates
        varies = self.operator.deviation[:, None, :] > 0
        return namespace(varies).where(varies, product(coordinates, self.directions), 0.0)

    def corrections(self, probe: Probe, inside: Array) -> tuple[Array, Array, Array]:
        """Steps (B, G, p) toward the optimum, and the lengths of the residuals and of their error.

        `inside` (B, G, k) is Su. The pass finds it again, so the difference measures rounding.
        """
        assert self.directions is not None
        xp, operator = namespace(inside), self.operator
        gradient = operator.back(probe.scores)
        found = product(gradient, self.directions.mT)
        residual = gradient - product(found, self.directions)
        # The metric's diagonal makes the columns' units matter no more than they do to the fit.
        metric = probe.tau + (1 - probe.tau) * operator.deviation[:, None, :] ** 2
        balance = reciprocal(xp.sqrt(metric))
        residual, error = residual * balance, product(found - inside, self.directions) * balance
        return (
            residual * (balance / xp.max(balance, axis=2, keepdims=True)),
            norm(residual),
            2 * (operator.width / self.size) ** 0.5 * norm(error) + 30 * operator.epsilon,
        )

    def extended(self, steps: Array, most: int) -> Self:
        """With up to `most` more directions, which span the steps (B, G, p) as far as they can."""
        assert self.directions is not None
        for _ in range(2):
            steps = unit(steps - product(product(steps, self.directions.mT), self.directions))
            steps = _orthonormal(steps, most)
        return replace(
            self,
            scores=join([self.scores, self.operator.times(steps)], axis=1),
            directions=join([self.directions, steps], axis=1),
        )

    def is_full(self, n_first: int, n_residuals: int) -> bool:
        return self.size > n_first + basis_limit(n_residuals)

    def compressed(self, n_first: int, coordinates: Array) -> Self:
        """The first directions, and what the coordinates (B, ·, k) need of the others."""
        xp = namespace(coordinates)
        # The coordinates are nearly parallel, and their differences are what matters.
        turn = xp.linalg.qr(coordinates[:, :, n_first:].mT)[0].mT

        def kept(rows: Array) -> Array:
            return join([rows[:, :n_first, :], turn @ rows[:, n_first:, :]], axis=1)

        # A turn that draws on rows of zeros leaves the directions short of orthonormal.
        directions = kept(self.directions)
        squares, axes = eigh(directions[:, n_first:, :] @ directions[:, n_first:, :].mT)
        turn = xp.sqrt(reciprocal(squares, squares > _INDEPENDENT))[..., None] * axes.mT @ turn
        return replace(self, scores=kept(self.scores), directions=kept(self.directions))


def _orthonormal(rows: Array, most: int) -> Array:
    xp = namespace(rows)
    squares, axes = eigh(rows @ rows.mT)
    counts = squares > _INDEPENDENT
    count = max(min(read(xp.max(xp.count_nonzero(counts, axis=1))), most), 1)
    return (xp.sqrt(reciprocal(squares, counts))[..., None] * axes.mT)[:, :count, :] @ rows
