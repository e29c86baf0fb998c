"""Anderson acceleration of a fixed-point map x ↦ G(x), for each start of each member.

The next point is G(x) − γ'ΔG, where ΔG holds the last few changes of G, and γ fits the same
changes ΔR of the residual r = G(x) − x to the present r by least squares. Near a saddle point
that step would lead back to it, against r; it is then reversed.

The residual may cover only the first part of x: here, the scores and not the factors.
"""

from typing import NamedTuple, Self

from xgcca.solvers.core.algebra import TINY, dot, norm
from xgcca_backends import Array, backend_of, namespace

_DEPTH = 6


class Anderson(NamedTuple):
    image: Array
    """(B, S, ·): the latest G(x)."""
    residual: Array
    image_changes: Array
    """(B, S, depth, ·): a ring, overwritten in place, scaled as the next."""
    residual_changes: Array
    """Rows of length 1, or 0 where nothing is known."""
    ridge: Array
    """(1, 1, depth, depth)."""

    @classmethod
    def of(cls, point: Array, residual_size: int, epsilon: float) -> Self:
        backend, batch = backend_of(point), point.shape[:2]
        return cls(
            point,
            backend.zeros((*batch, residual_size)),
            backend.zeros((*batch, _DEPTH, point.shape[2])),
            backend.zeros((*batch, _DEPTH, residual_size)),
            epsilon ** (2 / 3) * backend.eye(_DEPTH)[None, None, ...],
        )

    def with_image(
        self, image: Array, residual: Array, slot: int | None, rejected: Array | None
    ) -> Self:
        """The change is remembered in a `slot`. Where `rejected` (B, S), all are forgotten."""
        rings = self.image_changes, self.residual_changes
        if rejected is not None:
            xp, mask = namespace(rejected), rejected[..., None]
            for ring in rings:
                ring *= xp.astype(~mask[..., None], ring.dtype)
            image = xp.where(mask, self.image, image)
            residual = xp.where(mask, self.residual, residual)
        if slot is not None:
            change = residual - self.residual
            length = norm(change) + TINY**0.5
            self.residual_changes[:, :, slot % _DEPTH, :] = change / length
            self.image_changes[:, :, slot % _DEPTH, :] = (image - self.image) / length
        return type(self)(image, residual, *rings, self.ridge)

    def leap(self) -> Array:
        """From the latest image to the next point."""
        xp, changes = namespace(self.image), self.residual_changes
        weights = xp.linalg.solve(
            changes @ changes.mT + self.ridge, changes @ self.residual[..., None]
        )
        step = (weights.mT @ self.image_changes)[:, :, 0, :]
        alignment = dot(step[..., : self.residual.shape[2]], self.residual)
        return xp.where(alignment < 0, -step, step)
