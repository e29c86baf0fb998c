"""Which pairs of blocks are linked, where the user gives no design."""

from collections.abc import Sequence

import numpy as np

from xgcca_backends import Array


def link_matrix(count: int, hub: int | None, itself: bool = False) -> tuple[tuple[float, ...], ...]:
    """(count, count): every pair, or only those with the `hub`, a response or a superblock."""
    return tuple(
        tuple(float((j != k or itself) and hub in (None, j, k)) for k in range(count))
        for j in range(count)
    )


def pair_weights(shares: Sequence[float], hub: int | None = None) -> Array:
    """A pair of blocks counts by the product of their weights."""
    return np.outer(shares, shares) * link_matrix(len(shares), hub) / np.mean(shares) ** 2
