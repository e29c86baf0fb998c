"""A batch of row orders, applied to scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from xgcca.solvers.core.algebra import norm, reciprocal, take_last
from xgcca_backends import Array, namespace


@dataclass(frozen=True)
class Order:
    """Row i of the reordered block is row `rows[:, i]` of the original."""

    rows: Array
    """(B, n)."""
    inverse: Array | None = None
    """Only `undo` needs it."""
    mirrors: tuple[Array, ...] = ()
    """(B, 1, n) each, of length √2 or 0: reflections that follow the reordering."""

    def with_inverse(self) -> Self:
        if self.inverse is not None:
            return self
        return replace(self, inverse=namespace(self.rows).argsort(self.rows, axis=1, stable=False))

    def apply(self, scores: Array) -> Array:
        return reflected(take_last(scores, self.rows[:, None, :]), self.mirrors)

    def undo(self, scores: Array) -> Array:
        assert self.inverse is not None
        return take_last(reflected(scores, self.mirrors[::-1]), self.inverse[:, None, :])

    def keeping(self, score: Array) -> Self:
        """The nearest orthogonal map that also leaves a removed `score` (1, 1, n) where it was.

        Deflated blocks lack nearly the same direction, and so meet in fewer dimensions than plainly
        reordered ones would. Without this, later components are rejected too often.
        """
        shift = self.apply(score) - score
        length = norm(shift)
        length = namespace(length).where(length > 1e-8 * norm(score), length, 0.0)
        return replace(self, mirrors=(*self.mirrors, shift * (2**0.5 * reciprocal(length))))


def reflected(scores: Array, mirrors: Sequence[Array]) -> Array:
    for mirror in mirrors:
        scores = scores - (scores @ mirror.mT) * mirror
    return scores
