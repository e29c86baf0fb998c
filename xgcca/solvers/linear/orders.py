"""A batch of row orders, applied to scores."""

from dataclasses import dataclass, replace
from typing import Self

from xgcca.solvers.linear.algebra import norm, reciprocal
from xgcca_backends import Array, backend_of, namespace


@dataclass(frozen=True)
class Order:
    """Row i of the reordered block is row `rows[:, i]` of the original."""

    rows: Array
    """(D, n)."""
    inverse: Array
    mirrors: tuple[Array, ...] = ()
    """(D, 1, n) each, of length √2 or 0: reflections that follow the reordering."""

    @classmethod
    def of(cls, rows: Array) -> Self:
        return cls(rows, namespace(rows).argsort(rows, axis=1, stable=False))

    def apply(self, scores: Array) -> Array:
        scores = _gather(scores, self.rows)
        for mirror in self.mirrors:
            scores = scores - (scores @ mirror.mT) * mirror
        return scores

    def undo(self, scores: Array) -> Array:
        for mirror in reversed(self.mirrors):
            scores = scores - (scores @ mirror.mT) * mirror
        return _gather(scores, self.inverse)

    def keeping(self, score: Array) -> Self:
        """The nearest orthogonal map that also leaves a removed `score` (1, 1, n) where it was.

        Deflated blocks lack nearly the same direction, and so meet in fewer dimensions than plainly
        reordered ones would. Without this, later components are rejected too often.
        """
        shift = self.apply(score) - score
        length = norm(shift)
        length = namespace(length).where(length > 1e-8 * norm(score), length, 0.0)
        return replace(self, mirrors=(*self.mirrors, shift * (2**0.5 * reciprocal(length))))


def _gather(scores: Array, rows: Array) -> Array:
    """Scores (D or 1, S, n) by rows (D, n), through one flat index, which is the fastest way."""
    backend = backend_of(scores)
    xp = backend.xp
    held, count, n_rows = scores.shape
    firsts = xp.reshape(backend.arange(held * count) * n_rows, (held, count, 1))
    index = xp.reshape(firsts + rows[:, None, :], (-1,))
    return xp.reshape(xp.take(xp.reshape(scores, (-1,)), index), (-1, count, n_rows))
