"""`block_weights="robust"`: iterative reweighting by each block's agreement with the others.

Agreement is taken on held-out rows, since a network can fit its own rows from pure noise.
"""

import numpy as np

from xgcca.solvers.network.training.batches import LEAST_SHARE, Batch
from xgcca.solvers.network.training.holdout import FoldFits, Holdout
from xgcca_backends import Array, to_host

_ROUNDS, _ITERATIONS = 4, 8
# It stands in for an automatic decay, which is chosen afterwards under the settled weights.
_PROVISIONAL_DECAY = 3e-4
_CUT_OFF = 0.75


def robust_shares(batch: Batch, groups: Array | None) -> Array:
    """ω, (B, K) on the host in the order of the blocks."""
    holdout, each = Holdout.of(batch, groups), np.ones(len(batch), int)
    sizes, parameters = holdout.folds.held_out.sum(axis=2, keepdims=True), None
    for _ in range(_ROUNDS):
        fits = FoldFits(batch, holdout)
        start = parameters or fits.batch.start()
        network = fits.train(_PROVISIONAL_DECAY * each, start, None, _ITERATIONS * each)
        correlations = to_host(fits.correlations(fits.outputs(network)))
        by_fold = _with_the_others(correlations, to_host(fits.batch.layout.shares))
        pooled = (by_fold.reshape(*sizes.shape[:2], -1) * sizes).sum(axis=1)
        shares, parameters = batch.by_block(_bisquare(pooled)), network.parameters
        batch = batch.with_shares(shares)
    return shares


def _with_the_others(correlations: Array, shares: Array) -> Array:
    """(B, K): each block's correlation with the consensus of the others, over the components."""
    mean = np.nan_to_num(correlations).mean(axis=1)
    others = shares[:, None, :] * (1 - np.eye(shares.shape[1]))
    variances = ((others @ mean) * others).sum(axis=2)
    return (others * mean).sum(axis=2) / np.sqrt(np.where(variances > 0, variances, np.inf))


def _bisquare(agreements: Array) -> Array:
    """Tukey's weights of how far each block falls short of the median one, as a part of that."""
    median = np.sort(agreements, axis=1)[:, agreements.shape[1] // 2, None]
    shortfall = (median - agreements) / np.where(median > 0, median, np.inf)
    weights = (1 - np.clip(shortfall / _CUT_OFF, 0, 1) ** 2) ** 2 + LEAST_SHARE
    return weights / weights.sum(axis=1, keepdims=True)
