"""The unit vector most aligned with v, among sparse or non-negative ones: exact and batched.

Under ‖u‖₁ ≤ b‖u‖₂ it is v soft-thresholded. With d the sorted distances of |v| below their
maximum, keeping the first k entries at level t gives entries t − d_i, whose ratio ‖·‖₁/‖·‖₂ rises
with t. So running sums find k, and a quadratic gives t = mean(d) + b·sd(d)/√(k − b²).
"""

from dataclasses import dataclass

from xgcca.solvers.core.algebra import TINY, dot, norm, take_last, unit
from xgcca.solvers.linear.problem import ModeSpec
from xgcca_backends import Array, Backend, backend_of, namespace

# Tied entries cannot meet a tight bound together, so the earlier one wins by this margin.
_TIE_BREAK = 1e-14


@dataclass(frozen=True)
class Constraint:
    l1_bound: Array | None
    """(B, 1, 1)."""
    n_nonzero: Array | None
    """(B, 1, 1)."""
    nonnegative: bool

    @classmethod
    def of(cls, mode: ModeSpec, backend: Backend) -> "Constraint | None":
        if not mode.is_constrained:
            return None
        bound, count = (
            None if values is None else backend.asarray(values, dtype)[:, None, None]
            for values, dtype in ((mode.l1_bound, "float64"), (mode.n_nonzero, "int64"))
        )
        return cls(bound, count, mode.nonnegative)

    def best_unit(self, vectors: Array) -> Array:
        """For vectors (B, K, p). A zero vector stays zero."""
        backend = backend_of(vectors)
        xp = backend.xp
        sizes = vectors if self.nonnegative else xp.abs(vectors)
        top = xp.max(sizes, axis=-1, keepdims=True)
        positions = backend.arange(vectors.shape[-1], xp.float64)
        distance = (top - sizes) / (xp.abs(top) + TINY)
        if self.l1_bound is None and self.n_nonzero is None:
            kept = xp.where(distance < 1, 1 - distance, 0.0)
        else:
            untied = distance + _TIE_BREAK * positions
            ordered = xp.sort(untied, axis=-1, stable=False)
            if self.l1_bound is not None:
                kept = xp.maximum(
                    _soft_level(ordered, self.l1_bound, positions) - untied, backend.zeros(())
                )
            else:
                assert self.n_nonzero is not None
                cut = take_last(ordered, self.n_nonzero - 1)
                kept = xp.where((untied <= cut) & (distance < 1), 1 - distance, 0.0)
        if self.nonnegative:
            # With no positive entry, the least negative one is best.
            return unit(xp.where(top > 0, kept, xp.astype((sizes == top) & (top < 0), xp.float64)))
        return xp.copysign(kept, vectors) * (xp.astype(top > 0, xp.float64) / (norm(kept) + TINY))


def _soft_level(distance: Array, bound: Array, positions: Array) -> Array:
    """The level t, from sorted distances. At t = 1 nothing is taken off."""
    xp = namespace(distance)
    sums = xp.cumulative_sum(distance, axis=-1)
    squared = distance * distance
    squares = xp.cumulative_sum(squared, axis=-1)
    # The norms at the level where each entry is about to enter.
    l1 = (positions + 1) * distance - sums
    enters = l1 * l1 <= bound * bound * ((l1 - sums) * distance + squares)
    entered = xp.astype(enters, xp.float64)
    count = dot(entered, entered)
    mean = dot(entered, distance) / count
    variance = xp.abs(dot(entered, squared) / count - mean * mean)
    room = count - bound * bound
    # With no room, even equal entries meet the bound, and the level is that of the next entry.
    level = xp.where(room > 1e-12, mean + bound * xp.sqrt(variance / (xp.abs(room) + TINY)), 1.0)
    following = xp.min(xp.where(enters, 1.0, distance), axis=-1, keepdims=True)
    return xp.minimum(xp.where(level < 1, level, 1.0), following)
