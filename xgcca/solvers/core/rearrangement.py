"""How a test of association puts a block's rows out of step with those of the other blocks.

A rearrangement is an orthogonal map T of the n rows, one for each member of a batch:

    T = (mirrors) · (sign flips, or a row order)

Being orthogonal, it leaves the block's own covariance as it was. A block from which covariates Z
were removed lies in the complement of Z, and so must its rearrangement, or it would have more room
than the observed one. The mirrors turn TZ back onto Z, which makes T a rotation of an orthonormal
basis of that complement (Winkler et al., 2020), with no n × n matrix and no row left out.

Shapes: B members, k vectors, n rows.
"""

from dataclasses import dataclass, replace
from typing import Self

from xgcca.solvers.core.algebra import join, norm, reciprocal, take_last
from xgcca.solvers.core.nuisance import by_row, label_sums
from xgcca_backends import Array, namespace


@dataclass(frozen=True)
class Flips:
    """x ↦ signs · x + Σ_i shares_i · (the stratum's total of members_i · x), its own inverse.

    The second term gives each stratum back its mean.
    """

    signs: Array
    """(B, 1, n)."""
    members: Array
    """(B, 2, n), as is `shares`."""
    shares: Array
    strata: Array
    """(1, n) codes."""
    n_strata: int

    def apply(self, values: Array) -> Array:
        result = values * self.signs
        if self.n_strata == 1:
            return result + (values @ self.members.mT) @ self.shares
        for i in range(self.members.shape[1]):
            totals = label_sums(values * self.members[:, i : i + 1, :], self.strata, self.n_strata)
            result += by_row(totals, self.strata) * self.shares[:, i : i + 1, :]
        return result


@dataclass(frozen=True)
class Rearrangement:
    """With no field set, it leaves a block as it is."""

    rows: Array | None = None
    """(B, n): row i of the result is row `rows[:, i]` of the block."""
    inverse: Array | None = None
    """(B, n): the order that undoes `rows`."""
    flips: Flips | None = None
    embedding: Array | None = None
    """(B, r, n) orthonormal rows, where the block is held as r coordinates."""
    probes: Array | None = None
    """(B, k, n), as is `steps`. Together, the mirrors take x to x − (x probes') steps."""
    steps: Array | None = None

    @classmethod
    def of_orders(cls, orders: Array) -> list[Self]:
        """One for each block, from row orders (B, blocks, n)."""
        xp = namespace(orders)
        return [cls(rows, xp.argsort(rows, axis=1)) for rows in xp.unstack(orders, axis=1)]

    @property
    def n_members(self) -> int:
        parts = (self.rows, self.embedding, None if self.flips is None else self.flips.signs)
        return max((int(part.shape[0]) for part in parts if part is not None), default=1)

    @property
    def moves(self) -> bool:
        return any(part is not None for part in (self.rows, self.flips, self.embedding))

    def apply(self, values: Array) -> Array:
        """(B, k, n), from vectors (B or 1, k, n)."""
        xp, dtype = namespace(values), values.dtype
        if self.rows is not None:
            values = _taken(values, self.rows)
        if self.flips is not None:
            values = self.flips.apply(values)
        if self.embedding is not None:
            values = values @ self.embedding
        if self.probes is not None:
            values = values - (values @ self.probes.mT) @ self.steps
        return xp.astype(values, dtype, copy=False)

    def undo(self, values: Array) -> Array:
        """The transpose of `apply`."""
        if self.steps is not None:
            values = values - (values @ self.steps.mT) @ self.probes
        if self.embedding is not None:
            values = values @ self.embedding.mT
        if self.flips is not None:
            values = self.flips.apply(values)
        return values if self.inverse is None else _taken(values, self.inverse)

    def sending(self, source: Array, target: Array) -> Self:
        """With one more mirror, so that `source` goes to `target`, (B or 1, 1, ·) of one length.

        Vectors that stayed in place still do, if both make the same angles with them.
        """
        shift = self.apply(source) - target
        length = norm(shift)
        mirror = shift * (2**0.5 * reciprocal(length, length > 1e-7 * norm(target)))
        return self._followed_by(mirror, mirror)

    def keeping(self, basis: Array) -> Self:
        """The nearest map that also leaves each row of an orthonormal `basis` (k, n) in place."""
        if not basis.shape[0]:
            return self
        xp, moved = namespace(basis), self.apply(basis[None, ...])
        left, cosines, right = xp.linalg.svd(moved @ basis.mT)
        # Halfway between each pair of principal vectors. On the complement, these mirrors act as
        # the least rotation from one span to the other. The second term sets the span itself right.
        mirrors = (left.mT @ moved + right @ basis) / xp.sqrt(1 + cosines)[..., None]
        error = moved - (moved @ mirrors.mT) @ mirrors - basis
        return self._followed_by(join([mirrors, moved], axis=1), join([mirrors, error], axis=1))

    def _followed_by(self, probes: Array, steps: Array) -> Self:
        if self.steps is None:
            return replace(self, probes=probes, steps=steps)
        probes = probes - (probes @ self.steps.mT) @ self.probes
        return replace(
            self,
            probes=join([self.probes, probes], axis=1),
            steps=join([self.steps, steps], axis=1),
        )


def _taken(values: Array, rows: Array) -> Array:
    if values.shape[0] > 1:
        return take_last(values, rows[:, None, :])
    # With rows first, each is gathered in one piece.
    xp = namespace(values)
    gathered = xp.take(values[0, ...].mT, xp.reshape(rows, (-1,)), axis=0)
    return xp.reshape(gathered, (*rows.shape, -1)).mT
