"""`block_weights="robust"`: iterative reweighting by each block's agreement with the others.

Agreement is taken on held-out rows, since a network can fit its own rows from pure noise.
"""

from dataclasses import replace

import numpy as np

from xgcca.ngcano.holdout import block_agreement, on_folds, sample_and_folds
from xgcca.ngcano.training import LEAST_SHARE, Batch, minimise
from xgcca.solvers.network.objective import solve_heads
from xgcca_backends import Array

_ROUNDS, _ITERATIONS = 4, 8
# It stands in for an automatic decay, which is chosen afterwards under the settled weights.
_PROVISIONAL_DECAY = 3e-4
_CUT_OFF = 0.75


def robust_shares(batch: Batch, automatic: Array, groups: Array | None) -> Array:
    """ω, (B, K). `automatic` (B, K) is 1 where a decay is still to be chosen."""
    backend = batch.layout.backend
    batch = replace(batch, decay=batch.decay + _PROVISIONAL_DECAY * automatic)
    _, sample, folds = sample_and_folds(batch, groups)
    n_members, n_folds, n_rows = folds.held_out.shape
    copies = np.repeat(np.arange(n_members), n_folds).tolist()
    parameters = batch.architecture.start(batch.settings.seed, 0, copies)
    batch, sizes = on_folds(sample, folds), folds.held_out.sum(axis=2, keepdims=True)
    for _ in range(_ROUNDS):
        problem = batch.problem()
        budgets = [_ITERATIONS] * len(copies)
        parameters = minimise(problem, parameters, "accelerated", budgets, 0.0)[0]
        network = solve_heads(problem, parameters)
        by_fold = block_agreement(batch, network, folds.held_out.reshape(-1, n_rows))
        shares = _bisquare((by_fold.reshape(n_members, n_folds, -1) * sizes).sum(axis=1))
        batch = batch.with_shares(backend.asarray(shares[copies]))
    return backend.asarray(shares)


def _bisquare(agreements: Array) -> Array:
    """Tukey's weights of how far each block falls short of the median one, as a part of that."""
    median = np.sort(agreements, axis=1)[:, agreements.shape[1] // 2, None]
    shortfall = (median - agreements) / np.where(median > 0, median, np.inf)
    weights = (1 - np.clip(shortfall / _CUT_OFF, 0, 1) ** 2) ** 2 + LEAST_SHARE
    return weights / weights.sum(axis=1, keepdims=True)
