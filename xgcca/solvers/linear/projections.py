"""The unit vector most aligned with v, among sparse or non-negative ones: exact and batched.

Under ‖u‖₁ ≤ b‖u‖₂ it is v soft-thresholded. With d the sorted distances of |v| below their
maximum, keeping the first k entries at level t gives entries t − d_i, whose ratio ‖·‖₁/‖·‖₂ rises
with t. So running sums find k, and a quadratic gives t = mean(d) + b·sd(d)/√(k − b²).
"""

from dataclasses import dataclass

from xgcca.solvers.linear.algebra import TINY, unit
from xgcca.solvers.linear.problem import ModeSpec
from xgcca_backends import Array, Backend, backend_of, namespace

# Tied entries cannot meet a tight bound together, so the earlier one wins by this margin.
_TIE_BREAK = 1e-14


@dataclass(frozen=True)
class Constraint:
    l1_bound: Array | None
    """(D, 1, 1)."""
    n_nonzero: Array | None
    """(D, 1, 1)."""
    nonnegative: bool

    @classmethod
    def of(cls, mode: ModeSpec, backend: Backend) -> "Constraint | None":
        if not mode.is_constrained:
            return None
        bound, count = (
            None if values is None else backend.asarray(values, "float64")[:, None, None]
            for values in (mode.l1_bound, mode.n_nonzero)
        )
        return cls(bound, count, mode.nonnegative)

    def best_unit(self, vectors: Array) -> Array:
        """For vectors (D, K, p). A zero vector stays zero."""
        backend = backend_of(vectors)
        xp = backend.xp
        sizes = vectors if self.nonnegative else xp.abs(vectors)
        top = xp.max(sizes, axis=-1, keepdims=True)
        positions = backend.arange(vectors.shape[-1], xp.float64)
        distance = (top - sizes) / (xp.abs(top) + TINY)
        if self.l1_bound is not None:
            distance += _TIE_BREAK * positions
            level = _soft_level(xp.sort(distance, axis=-1, stable=False), self.l1_bound, positions)
            kept = xp.maximum(level - distance, backend.zeros(()))
        else:
            kept = xp.maximum(1 - distance, backend.zeros(()))
        if self.n_nonzero is not None:
            distance += _TIE_BREAK * positions
            ordered = xp.sort(distance, axis=-1, stable=False)
            cut = xp.max(xp.where(positions < self.n_nonzero, ordered, 0.0), axis=-1, keepdims=True)
            kept = xp.where(distance <= cut, kept, 0.0)
        if self.nonnegative:
            # With no positive entry, the least negative one is best.
            return unit(xp.where(top < 0, xp.astype(sizes == top, xp.float64), kept * _sign(top)))
        return unit(xp.copysign(kept, vectors) * _sign(sizes))


def _sign(sizes: Array) -> Array:
    xp = namespace(sizes)
    return xp.astype(sizes > 0, xp.float64)


def _soft_level(distance: Array, bound: Array, positions: Array) -> Array:
    """The level t, from sorted distances. At t = 1 nothing is taken off."""
    xp = namespace(distance)
    counts = positions + 1
    sums = xp.cumulative_sum(distance, axis=-1)
    squares = xp.cumulative_sum(distance * distance, axis=-1)
    # The norms at the level where each entry is about to enter.
    l1 = counts * distance - sums
    l2 = (l1 - sums) * distance + squares
    enters = xp.astype((l1 * l1 <= bound * bound * l2) & (distance < 1), xp.int64)
    last = xp.sum(enters, axis=-1, keepdims=True) - 1
    count = xp.astype(last + 1, xp.float64)

    def mean_of(running: Array) -> Array:
        return xp.take_along_axis(xp.broadcast_to(running, enters.shape), last, axis=-1) / count

    mean = mean_of(sums)
    room = count - bound * bound
    binds = room > 1e-12
    level = mean + bound * xp.sqrt(
        xp.abs(mean_of(squares) - mean * mean) / xp.where(binds, room, 1.0)
    )
    following = xp.min(xp.where(enters == 0, distance, 1.0), axis=-1, keepdims=True)
    level = xp.where(binds & (level < following), level, following)
    return xp.where(level < 1, level, 1.0)
