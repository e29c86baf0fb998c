"""What an estimator offers to resampling and tuning: many refits as one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

from xgcca.inputs.dataset import Dataset
from xgcca_backends import Array


@dataclass(frozen=True)
class Replicates:
    """B fits, on the dataset's backend. Lists run over blocks; H counts components."""

    scores: Callable[[Dataset], list[Array]]
    """Every member's scores of any rows, (B, n, H) per block."""
    estimates: Callable[[], dict[str, list[Array | None]]]
    """By name, what a bootstrap summarises: (B, …, H) per block, None where it has no such thing.

    Each changes sign with its block's component.
    """
    converged: Array
    """(B,) booleans."""
    degenerate: Array
    """(B,) booleans: the member's rows leave a column constant or a category empty."""


class Refittable(Protocol):
    """The hooks that every estimator implements. `data` comes from its own `_read`."""

    def _refit(self, data: Dataset, row_weights: Array) -> Replicates:
        """One fit for each row of `row_weights` (B, n), which replace `data.weights`.

        Member b equals `fit(..., sample_weight=row_weights[b])`, preprocessing included.
        """

    def _refit_candidates(
        self, data: Dataset, row_weights: Array, candidates: list[Self]
    ) -> Replicates:
        """One fit for each candidate's settings, all on the same `row_weights` (n,).

        The candidates differ only in the settings named in `_batched_settings`.
        """

    def _permuted_statistics(self, data: Dataset) -> Callable[[Array], Array]:
        """A function from row orders (S, blocks, n) to the stepwise statistics (S, H).

        Statistic h is the agreement that a refit reaches after the observed components before h
        are removed and each block's rows are put in its order. Larger is stronger; the identity
        order gives the observed values. Work that the orders share is done here, once.
        """

    def _member_bytes(self, data: Dataset) -> int:
        """About the working memory of one member of `_refit`."""
