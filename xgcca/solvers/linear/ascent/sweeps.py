"""One sweep: update each block in turn against its target, and a stack of small ones together.

An update in turn raises the criterion, because g is convex. A sweep maps one point (B, S, ·) to
the next, its image. A point holds the stack's coordinates, the other blocks' scores, and then
the coefficients that updates depend on. The stack's blocks come first among the scores.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xgcca.solvers.core.algebra import unit
from xgcca.solvers.linear.ascent.criterion import Criterion
from xgcca.solvers.linear.ascent.stack import Stack
from xgcca.solvers.linear.updates.matrix import Coefficients, Updater
from xgcca_backends import Array, namespace


class Iterate(NamedTuple):
    scores: Array
    """(B, S, J, m)."""
    coordinates: Array | None
    """Of the stack."""
    coefficients: tuple[Coefficients, ...]
    """Of the other blocks."""
    criterion: Array
    """(B, S)."""


@dataclass(frozen=True)
class Sweep:
    criterion: Criterion
    stack: Stack | None
    updaters: tuple[Updater, ...]
    """Of the blocks outside the stack."""

    @property
    def n_stacked(self) -> int:
        return 0 if self.stack is None else len(self.stack.blocks)

    def start(self, scores: Array, coefficients: tuple[Coefficients, ...]) -> Iterate:
        products = scores @ scores.mT
        coordinates = self._next_coordinates(products, scores, None)
        return Iterate(scores, coordinates, coefficients, self.criterion.value(products))

    def __call__(self, point: Array, like: Iterate) -> tuple[Iterate, Array]:
        """A feasible iterate near the point, and the point's image."""
        xp, criterion, first = namespace(point), self.criterion, self.n_stacked
        coordinates, scores, previous = self._parts(point, like)
        if self.stack is None:
            scores = xp.asarray(scores, copy=True)
        else:
            coordinates = unit(coordinates)
            stacked = self.stack.scores(coordinates) / criterion.lengths[:, :, :first, :]
            scores = xp.concat([stacked, scores], axis=2) if self.updaters else stacked
        coefficients, columns = [], scores.mT
        for j, (updater, earlier) in enumerate(zip(self.updaters, previous, strict=True), first):
            block = slice(j, j + 1)
            target = criterion.targets(scores[:, :, block, :] @ columns, scores, block)
            score, own = updater.update(target[:, :, 0, :], earlier)
            scores[:, :, j, :] = score / criterion.lengths[:, :, j, :]
            coefficients.append(own)
        products = scores @ scores.mT
        iterate = Iterate(scores, coordinates, tuple(coefficients), criterion.value(products))
        return iterate, self.point(iterate, self._next_coordinates(products, scores, coordinates))

    def point(self, iterate: Iterate, coordinates: Array | None) -> Array:
        xp = namespace(iterate.scores)
        parts = [] if coordinates is None else [coordinates]
        if self.updaters:
            parts.append(iterate.scores[:, :, self.n_stacked :, :])
        for updater, own in zip(self.updaters, iterate.coefficients, strict=True):
            if updater.has_memory:
                parts += own
        parts = [xp.reshape(part, (*part.shape[:2], -1)) for part in parts]
        return parts[0] if len(parts) == 1 else xp.concat(parts, axis=2)

    def block_sizes(self, like: Iterate) -> tuple[int, int]:
        """How many entries of a point stand for a block in the stack, and for any other."""
        return 0 if like.coordinates is None else like.coordinates.shape[3], like.scores.shape[3]

    def residual_size(self, like: Iterate) -> int:
        """Of the part of a point before the coefficients."""
        stacked, other = self.block_sizes(like)
        return stacked * self.n_stacked + other * len(self.updaters)

    def _parts(self, point: Array, like: Iterate) -> tuple[Array, Array, list[Coefficients]]:
        xp, end = namespace(point), 0

        def take(*shape: int) -> Array:
            nonlocal end
            start, end = end, end + prod(shape)
            return xp.reshape(point[..., start:end], (*point.shape[:2], *shape))

        coordinates = None if like.coordinates is None else take(*like.coordinates.shape[2:])
        scores = take(len(self.updaters), like.scores.shape[3]) if self.updaters else None
        coefficients = [
            tuple(take(*part.shape[2:]) for part in own) if updater.has_memory else own
            for updater, own in zip(self.updaters, like.coefficients, strict=True)
        ]
        return coordinates, scores, coefficients

    def _next_coordinates(self, products: Array, scores: Array, present: Array | None) -> Array:
        if self.stack is None:
            return None
        blocks = slice(self.n_stacked)
        targets = self.criterion.targets(products[:, :, blocks, :], scores, blocks)
        return self.stack.update(targets, present)
