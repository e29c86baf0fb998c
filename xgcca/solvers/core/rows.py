"""Weighted rows. Sample weights, bootstrap counts, folds and absent blocks are all weights."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from xgcca_backends import Array, Backend, Source


class WeightedRows(NamedTuple):
    """Blocks, how much each of their rows counts, and what is to be removed from them."""

    sources: Sequence[Source]
    """Among new rows, None for a block that was not given."""
    weights: Array | None
    """(B, n)."""
    present: Sequence[Array | None] | None
    """Per block, (n,): 1 where it has the row."""
    backend: Backend
    dtype: str
    covariates: Array | None = None
    """(n, c), float64."""
    adjusted: Sequence[bool] = ()
    """Per block, whether the covariates are removed from it."""
    within: Array | None = None
    """(n,) on the host: the codes 0, 1, … of the labels within which every block is centred."""
    member_cells: Mapping[int, Array] | None = None
    """By block, (B, n, p) in place of its source, where each member has imputed for itself."""

    @property
    def n_rows(self) -> int:
        return int(next(source for source in self.sources if source is not None).shape[0])

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(prod(source.shape[1:]) for source in self.sources)

    @property
    def n_members(self) -> int:
        return 1 if self.weights is None else int(self.weights.shape[0])

    @property
    def n_labels(self) -> int:
        return 1 if self.within is None else int(self.within.max()) + 1

    def weights_in(self, block: int) -> Array | None:
        present = self.present[block] if self.present else None
        if present is None:
            return self.weights
        return present[None, :] if self.weights is None else self.weights * present

    def counts_in(self, block: int) -> Array:
        """`weights_in`, with ones in place of None."""
        weights = self.weights_in(block)
        return self.backend.full((1, self.n_rows), 1.0) if weights is None else weights

    def presence(self, block: int) -> Array:
        """(1, n): 1 where the block has the row."""
        return self._replace(weights=None).counts_in(block)

    def cells_of(self, block: int) -> Array | None:
        return self.member_cells.get(block) if self.member_cells else None

    def covariates_of(self, block: int) -> Array | None:
        return self.covariates if self.covariates is not None and self.adjusted[block] else None
