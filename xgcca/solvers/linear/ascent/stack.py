"""Many small, dense blocks, updated together in a few operations whatever their number.

Each has the score u'V for a unit vector u and its basis V. Where none is connected to another, as
around a response or a superblock, updating them together is updating them in turn. Otherwise each
moves most of the way to its best u, and the sweep loop shortens a move that lowers the criterion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Self

from xgcca.solvers.core.algebra import unit
from xgcca.solvers.core.batch import SHARED
from xgcca.solvers.linear.updates.matrix import Coefficients, Updater, dense_basis
from xgcca_backends import Array, Backend, namespace

# Fewer or larger blocks lose more by the extra sweeps than they gain in each.
_FEWEST = 5
_HOST_CELLS, _DEVICE_CELLS = 1 << 16, 1 << 22
# Without it, two halves of a chain of blocks could swap their scores for ever.
_INERTIA = 0.1


@dataclass(frozen=True)
class Stack:
    bases: Array
    """(B, G, r, m) for its G blocks, padded with rows of 0."""
    blocks: tuple[int, ...] = field(metadata=SHARED)
    is_linked: bool
    """Whether any two of them are connected."""

    @classmethod
    def of(
        cls,
        updaters: Sequence[Updater],
        shapes: Sequence[tuple[int, int]],
        connection: Sequence[Sequence[float]],
        backend: Backend,
    ) -> Self | None:
        """None unless enough blocks are alike. `shapes` are each block's r and m."""
        cells = _DEVICE_CELLS if backend.is_gpu else _HOST_CELLS
        widest = max(2 * median(rank for rank, _ in shapes), 16)
        small = [j for j, (r, m) in enumerate(shapes) if r <= widest and r * m <= cells]
        if len(small) < _FEWEST:
            return None
        dense = {j: basis for j in small if (basis := dense_basis(updaters[j])) is not None}
        for hub in [None, max(dense, key=lambda j: sum(map(bool, connection[j])), default=None)]:
            spokes = tuple(j for j in dense if j != hub)
            if not (is_linked := any(connection[j][k] for j in spokes for k in spokes if j < k)):
                break
        blocks = tuple(dense) if is_linked else spokes
        if len(blocks) < _FEWEST:
            return None
        members, rank, length = map(max, zip(*(dense[j].shape for j in blocks), strict=True))
        bases = backend.zeros((members, len(blocks), rank, length))
        for place, j in enumerate(blocks):
            bases[:, place, : dense[j].shape[1], :] = dense[j]
        return cls(bases, blocks, is_linked)

    def scores(self, coordinates: Array) -> Array:
        """(B, S, G, m) of coordinates (B, S, G, r)."""
        return _by_block(coordinates, self.bases)

    def update(self, targets: Array, previous: Array | None) -> Array:
        """Unit coordinates (B, S, G, r) for targets (B, S, G, m)."""
        best = unit(_by_block(targets, self.bases.mT))
        return unit(best + _INERTIA * previous) if self.is_linked and previous is not None else best

    def split(self, coordinates: Array, like: Sequence[Coefficients]) -> list[Coefficients]:
        """Each block's own coefficients, without the padding."""
        return [(coordinates[:, :, place, : own[0].shape[2]],) for place, own in enumerate(like)]


def _by_block(vectors: Array, matrices: Array) -> Array:
    swap = namespace(vectors).permute_dims
    return swap(swap(vectors, (0, 2, 1, 3)) @ matrices, (0, 2, 1, 3))
