"""Weighted rows. Sample weights, bootstrap counts, folds and absent blocks are all weights."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xgcca_backends import Array, Backend, Source


class WeightedRows(NamedTuple):
    """Blocks and how much each of their rows counts."""

    sources: Sequence[Source]
    weights: Array | None
    """(B, n)."""
    present: Sequence[Array | None] | None
    """Per block, (n,): 1 where it has the row."""
    backend: Backend
    dtype: str

    @property
    def n_rows(self) -> int:
        return int(self.sources[0].shape[0])

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(prod(source.shape[1:]) for source in self.sources)

    @property
    def n_members(self) -> int:
        return 1 if self.weights is None else int(self.weights.shape[0])

    def weights_in(self, block: int) -> Array | None:
        present = self.present[block] if self.present else None
        if present is None:
            return self.weights
        return present[None, :] if self.weights is None else self.weights * present
