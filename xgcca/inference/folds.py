"""Cross-validation of candidates. A fold is a vector of row weights, so no rows are copied."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from xgcca.core.protocol import Model
from xgcca.inference.batches import DrawResults, Schedule, split
from xgcca.inference.draws import class_codes
from xgcca.inference.grids import Family
from xgcca.inputs import Dataset, refit_imputation
from xgcca.inputs.blocks import Blocks
from xgcca.inputs.dataset import Origin
from xgcca.prediction.base import Pipeline, Scored, predictor_scores, response_values, row_weights
from xgcca.prediction.heads import targets
from xgcca.solvers.core.agreement import agreement, block_correlations
from xgcca_backends import HOST, Array, to_host

_ON_HOST = Origin(keyed=False, kinds=(), home=HOST)

_SPLITTERS = {
    (False, False): model_selection.KFold,
    (True, False): model_selection.StratifiedKFold,
    (False, True): model_selection.GroupKFold,
    (True, True): model_selection.StratifiedGroupKFold,
}


@dataclass(frozen=True)
class Fold:
    train: Array
    """Positions of rows, as is `test`."""
    test: Array

    def weights(self, data: Dataset) -> tuple[Array, Array]:
        """The row weights (n,) of training and of testing, on the host."""
        train, test = (np.bincount(rows, minlength=data.n_rows) for rows in (self.train, self.test))
        return train * row_weights(data), test * row_weights(data)


def make_folds(cv: Any, data: Dataset, blocks: Any, labels: Any, seed: int | None) -> list[Fold]:
    """`labels` (n,) are what a stratified splitter balances, if the response holds no classes."""
    classes, has_groups = class_codes(data), data.groups is not None
    if isinstance(cv, Integral):
        splitter = _SPLITTERS[classes is not None, has_groups]
        cv = splitter(cv, shuffle=seed is not None, random_state=seed)
    cv = model_selection.check_cv(cv)
    rows = np.zeros((data.n_rows, 0))
    splits = cv.split(rows, labels if classes is None else classes, data.groups)
    if data.origin.dropped is not None and _is_predefined(cv):
        splits = _after_dropping(splits, data, blocks)
    folds = [Fold(*(np.arange(data.n_rows)[side] for side in sides)) for sides in splits]
    if not folds:
        raise ValueError("cv gave no splits. A generator can be used only once: make it a list.")
    for fold in folds:
        if np.count_nonzero(fold.weights(data)[0]) < 2 or not len(fold.test):
            raise ValueError("Each split of cv needs at least 2 training rows and a test row.")
        if (
            data.groups is not None
            and np.isin(data.groups[fold.test], data.groups[fold.train]).any()
        ):
            raise ValueError(
                "cv puts rows of one group in both training and testing, which leaks. Give cv as a "
                "number, or use a splitter such as GroupKFold."
            )
    return folds


def _is_predefined(cv: Any) -> bool:
    """Whether the splits name rows of the input, rather than dividing the rows that are left."""
    return isinstance(cv, model_selection.PredefinedSplit) or isinstance(getattr(cv, "cv", 0), list)


def _after_dropping(splits: Any, data: Dataset, blocks: Any) -> Iterator[list[Array]]:
    given, dropped = Blocks(blocks), data.origin.dropped
    if data.origin.index is None:
        kept = np.delete(np.arange(len(given)), dropped)
    elif given.index.is_unique:
        kept = given.index.get_indexer(data.origin.index)
    else:
        raise ValueError('With repeated row labels and missing="drop", cv cannot list positions.')
    for sides in splits:
        yield [np.flatnonzero(np.isin(kept, np.arange(len(given))[side])) for side in sides]


Judge = Callable[[Family, Dataset, Fold], dict[int, float]]
"""The test score of each candidate that a family serves."""


def _scores(family: Family, data: Dataset, weights: Array) -> list[Array]:
    """Per block (B, n, H_j), from one batch on the rows that `weights` count."""
    fits = family.fits[0]._refit_candidates(data, data.backend.asarray(weights), family.fits)
    return list(fits.scores(data)[: len(data.sources)])


def cross_validate(
    groups: list[Family], data: Dataset, folds: list[Fold], judge: Judge, schedule: Schedule
) -> Array:
    """(candidates, folds)."""
    backend, batches = data.backend, list[Family]()
    for fits, served in groups:
        size = schedule.members(fits[0], data, cached_bytes=1)
        count = -(-len(fits) // size)
        batches += map(Family, split(fits, count), split(served, count))
    n_candidates = sum(len(own) for family in groups for own in family.served)

    def run(positions: range) -> DrawResults:
        fold = folds[positions[0]]
        own, results = refit_imputation(data, fold.weights(data)[0]), np.empty((1, n_candidates))
        for family in batches:
            for candidate, value in judge(family, own, fold).items():
                results[0, candidate] = value
        return DrawResults({"scores": results}, {})

    return schedule.run(run, len(folds), 1, backend, "folds").each["scores"].T


def held_out_agreement(
    toll: float | None, family: Family, data: Dataset, fold: Fold
) -> dict[int, float]:
    """The model's own `score`; or with a `toll`, the sum over components, less that for each."""
    scores = _scores(family, data, fold.weights(data)[0])
    train, test = (
        to_host(block_correlations(scores, data.backend.asarray(weights), data.present))
        for weights in fold.weights(data)
    )
    links, results = Model(family.fits[0]).links(data), {}
    for member, served in enumerate(family.served):
        for candidate, count in served:
            own = test[member, :count], train[member, :count]
            if toll is None:
                results[candidate] = float(agreement(*own, links))
            else:
                # A pair that lacks a component adds nothing, as one that disagrees would.
                shares = (~np.isnan(own[0]) * links).sum(axis=(1, 2)) / links.sum()
                each = agreement(own[0][:, None], own[1][:, None], links)
                results[candidate] = float(
                    np.nansum(shares * (each - toll)) if shares.any() else np.nan
                )
    return results


def held_out_prediction(
    scorer: Any,
    candidates: Sequence[Any],
    family: Family,
    data: Dataset,
    fold: Fold,
) -> dict[int, float]:
    """A scikit-learn scorer's verdict on each candidate's head."""
    (train, test), outcomes = fold.weights(data), response_values(data)
    rows = (test > 0) & ~np.isnan(response_values(data.unfilled or data)).any(axis=1)
    extra = {} if (test[rows] == 1).all() else {"sample_weight": test[rows]}
    inner, results = candidates[0]._inner_folds(data, train), {}
    fits = [list(map(to_host, _scores(family, data, weights))) for weights in (train, *inner)]
    for member, served in enumerate(family.served):
        for candidate, count in served:
            scores, *refits = ([block[member, :, :count] for block in fit] for fit in fits)
            predictor = copy(candidates[candidate])
            head = predictor._fit_head(scores, data, train, inner, refits)
            predictor._fitted = Pipeline(None, head)
            features = np.hstack(predictor_scores(scores, data))
            y = targets(outcomes[rows], head.classes, head.is_vector)
            results[candidate] = scorer(predictor, Scored(features[rows], _ON_HOST), y, **extra)
    return results
