"""Scores of training rows as if they were new, for a head to learn from.

A wide block reproduces any outcome on the rows that it was fitted to, so a head that saw those
scores would trust most the block that overfits most.

Shapes: n rows, K inner folds, H components, and any leading axes of candidates.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from xgcca.core.checks import one_of
from xgcca.inputs import Dataset
from xgcca.inputs.categories import indicator_schema
from xgcca.prediction.outcome import Outcome, on_host
from xgcca.solvers.core.folds import Folds, held_together, units_by_outcome
from xgcca_backends import Array

N_INNER_FOLDS = 5
# Keeps a component that a refit lacks from making the regression singular.
_ROUNDING = 1e-14
# With p variables of noise, a class of m rows stands a squared distance of p (1/m + 1/(n − m))
# from the rest on the training rows, and a regression reaches an R² of p/n. Beyond these, it shows.
_MOST_CHANCE_DISTANCE, _MOST_CHANCE_R2 = 0.4, 0.2


def inner_folds(cross_fit: Any, data: Dataset, outcome: Outcome, weights: Array) -> Folds:
    """The K refits whose scores the head learns from, among rows with `weights`. K may be 0."""
    wanted = one_of(cross_fit, "cross_fit", ("auto", True, False))
    groups = held_together(data.nesting, data.within, weights, N_INNER_FOLDS)
    units = units_by_outcome(outcome.values[:, 0], weights, groups)
    has_enough = units.max() + 1 >= N_INNER_FOLDS
    if wanted == "auto":
        wanted = has_enough and _overfits(data, outcome, weights)
    elif wanted and not has_enough:
        raise ValueError(f"cross_fit=True needs at least {N_INNER_FOLDS} rows, or groups if given.")
    return Folds.dealt(units, weights, N_INNER_FOLDS)[: N_INNER_FOLDS * bool(wanted)]


def _overfits(data: Dataset, outcome: Outcome, weights: Array) -> bool:
    widths = [prod(indicator_schema(block).shape) for block in data.schema.blocks[:-1]]
    if len(widths) == 1 and outcome.classes is None:
        # Least squares on one block has nothing to weigh, and is then the classical method.
        return False
    rows = np.flatnonzero(weights * ~np.isnan(outcome.values).all(axis=1))
    if 2 * sum(widths) > len(rows):
        return True
    codes = outcome.values[rows, 0].astype(np.intp) if outcome.classes is not None else 0 * rows
    if data.groups is not None:
        sizes = np.bincount(np.unique(codes * data.n_rows + data.groups[rows]) // data.n_rows)
    else:
        sizes = np.bincount(codes, None if (weights % 1).any() else weights[rows])
    # The length of a block's weights is fixed.
    free = sum(max(width - 1, 1) for width in widths)
    if outcome.classes is None:
        return bool(free > _MOST_CHANCE_R2 * sizes.sum())
    rarest = sizes[sizes > 0].min()
    distance = free * (1 / rarest + 1 / max(sizes.sum() - rarest, 1))
    return bool(distance > _MOST_CHANCE_DISTANCE)


def predictor_scores(scores: Sequence[Array], data: Dataset) -> list[Array]:
    """Host scores (..., n, H_j) of the blocks before the outcome, NaN in the rows each lacks."""
    return list(map(on_host, scores[:-1], data.present or [None] * len(scores)))


def out_of_fold(scores: list[Array], refits: list[Array], folds: Folds) -> list[Array]:
    """Per block (..., n, H): each row's `scores` from the refit (..., K, n, H) that lacked it.

    A refit's components may come turned or in another order, so each refit is first regressed on
    `scores`, over its own training rows.
    """
    if not len(folds):
        return scores
    if len({block.shape for block in scores}) == 1:
        return list(_turned(np.stack(scores), np.stack(refits), folds))
    return [_turned(own, others, folds) for own, others in zip(scores, refits, strict=True)]


def _turned(scores: Array, refits: Array, folds: Folds) -> Array:
    has = ~np.isnan(scores[..., None, :, 0])
    weights = folds.training * has
    shares = (weights / _positive(weights.sum(axis=-1, keepdims=True)))[..., None, :]
    wanted, given = (
        np.where(has[..., None], own, 0.0) for own in (scores[..., None, :, :], refits)
    )
    unit, other = (
        _positive(np.abs(own).max(axis=(-2, -1), keepdims=True)) for own in (wanted, given)
    )
    wanted, given = (wanted / unit).mT, (given / other).mT
    centre = wanted @ shares.mT
    wanted, given = wanted - centre, given - given @ shares.mT
    weighted = given * shares
    spread = weighted @ given.mT
    turn = np.linalg.solve(spread + _ROUNDING * np.eye(spread.shape[-1]), weighted @ wanted.mT)
    # A regression shrinks an unstable component, which new rows will not do.
    reached = np.sum(turn * (spread @ turn), axis=-2)[..., None]
    stretch = np.sqrt(wanted**2 @ shares.mT / _positive(reached))
    turned = (centre + stretch * (turn.mT @ given)).mT * unit
    tested = folds.tested & has & weights.any(axis=-1, keepdims=True)
    return np.where(
        tested.any(axis=-2)[..., None], (turned * tested[..., None]).sum(axis=-3), scores
    )


def _positive(values: Array) -> Array:
    return np.where(values > 0, values, 1.0)
