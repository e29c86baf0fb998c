"""Scores of training rows as if they were new, for a head to learn from.

A wide block reproduces any outcome on the rows that it was fitted to, so a head that saw those
scores would trust most the block that overfits most.
"""

from collections.abc import Sequence

import numpy as np

from xgcca_backends import Array

N_FOLDS = 5


def out_of_fold(scores: Array, refits: Sequence[Array], fold_weights: Array) -> Array:
    """One block's `scores` (n, H), each row's taken from the refit (n, H) that left it out.

    A refit's components may come turned or in another order, so each refit is first regressed on
    `scores`, over its own training rows.
    """
    result, has = scores.copy(), ~np.isnan(scores[:, 0])
    for refit, weights in zip(refits, fold_weights, strict=True):
        train, test = has & (weights > 0), has & (weights == 0)
        if not train.any():
            continue
        shares, refit = weights[train] / weights[train].sum(), np.nan_to_num(refit)
        centre, roots = shares @ scores[train], np.sqrt(shares)[:, None]
        refit = refit - shares @ refit[train]
        given, wanted = roots * refit[train], roots * (scores[train] - centre)
        turn = np.linalg.lstsq(given, wanted)[0]
        # A regression shrinks an unstable component, which new rows will not do.
        reached = np.linalg.norm(given @ turn, axis=0)
        turn *= np.linalg.norm(wanted, axis=0) / np.where(reached > 0, reached, np.inf)
        result[test] = centre + refit[test] @ turn
    return result
