"""Anderson acceleration of a fixed-point map x ↦ G(x), for each start of each member.

The next point is G(x) − γ'ΔG, where ΔG holds the last few changes of G, and γ fits the same
changes ΔR of the residual r = G(x) − x to the present r by least squares. Near a saddle point
that step would lead back to it, against r; it is then reversed.

The residual may cover only part of x: here, the scores and not the factors.
"""

from dataclasses import dataclass
from typing import Self

from xgcca.solvers.core.algebra import TINY, dot, norm
from xgcca_backends import Array, backend_of, namespace

_DEPTH = 6


@dataclass(frozen=True)
class Anderson:
    image: Array
    """(B, S, ·): the latest G(x)."""
    residual: Array
    image_changes: Array
    """(B, S, depth, ·): a ring, overwritten in place, scaled as the next."""
    residual_changes: Array
    """Rows of length 1, or 0 where nothing is known."""
    ridge: Array
    """(1, 1, depth, depth)."""
    count: int = 0

    @classmethod
    def of(cls, image: Array, residual: Array, epsilon: float) -> Self:
        backend = backend_of(image)
        rings = (
            backend.zeros((*part.shape[:2], _DEPTH, part.shape[2])) for part in (image, residual)
        )
        return cls(
            image,
            residual,
            next(rings),
            next(rings),
            epsilon ** (2 / 3) * backend.eye(_DEPTH)[None, None, ...],
        )

    def with_point(self, image: Array, residual: Array) -> Self:
        change = residual - self.residual
        scale, slot = 1 / (norm(change) + TINY**0.5), self.count % _DEPTH
        self.residual_changes[:, :, slot, :] = change * scale
        self.image_changes[:, :, slot, :] = (image - self.image) * scale
        return type(self)(
            image, residual, self.image_changes, self.residual_changes, self.ridge, self.count + 1
        )

    def with_points(self, kept: Array, image: Array, residual: Array) -> Self:
        """Where a point is not `kept` (B, S), only the last good one is remembered."""
        xp, mask = namespace(kept), kept[..., None]
        for ring in (self.image_changes, self.residual_changes):
            ring *= xp.astype(mask[..., None], ring.dtype)
        return self.with_point(
            xp.where(mask, image, self.image), xp.where(mask, residual, self.residual)
        )

    def step(self) -> Array:
        """From the latest image to the next point."""
        xp, changes = namespace(self.image), self.residual_changes
        weights = xp.linalg.solve(
            changes @ changes.mT + self.ridge, changes @ self.residual[..., None]
        )
        step = (weights.mT @ self.image_changes)[:, :, 0, :]
        alignment = dot(step[..., : self.residual.shape[2]], self.residual)
        return xp.where(alignment < 0, -step, step)
