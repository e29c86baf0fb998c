"""Many refits of an estimator, as one batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xgcca.inputs.dataset import Dataset
from xgcca.solvers.core.rearrangement import Rearrangement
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


class PermutedStatistics(NamedTuple):
    """What a permutation test asks of a fitted model."""

    of: Callable[[Sequence[Rearrangement]], Array]
    """From one rearrangement for each block to the stepwise statistics, (B, H)."""
    is_linear: bool
    """Whether the statistics measure linear agreement only, which sign flips can test."""
    shares_passes: bool = False
    """Whether the time goes to passes over large blocks, which a batch makes together."""
