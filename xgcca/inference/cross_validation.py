"""Fitting candidates on folds, in batches. A fold is a vector of row weights, so none is copied.

Shapes: n rows, F folds, C candidates that form one batch, and K inner folds in each fold.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from xgcca.core.protocol import Model
from xgcca.inference.batches import DrawResults, Schedule, split
from xgcca.inference.folds import Split
from xgcca.inference.grids import Family, configured
from xgcca.inference.judges import FoldScores, Judge
from xgcca_backends import Array, to_host

# Up to so many cells, a fit's time goes into its steps and not into passes over the data.
_SMALL_CELLS = 1 << 17
# About what such a fit goes over often.
_SMALL_BYTES = 8 * _SMALL_CELLS
# From so many, candidates gain more by sharing a fold's starts and first components.
_MANY_CANDIDATES = 8
# So many scores are judged at once, which keeps them in the cache.
_CACHED_SCORES = 1 << 18
_SAMPLED_ROWS = 2000
# The size of a score beside its block's largest, below which it is rounding error.
_ROUNDING = {"float32": 1e-5, "float64": 1e-9}


def cross_validate(
    families: list[Family],
    n_candidates: int,
    whole: Split,
    schedule: Schedule,
    judge: Judge,
    run_of: int = 1,
) -> Array:
    """Objects (candidates, F). NaN where a candidate has more components than the data allow.

    Each `run_of` folds stay in one batch, where equal fits are made once.
    """
    data, batches = whole.training, list[Family]()
    for asked in families:
        (fits, served, nests), room = _within_rank(
            asked, lambda fits: schedule.members(fits[0], data, cached_bytes=1)
        )
        count = -(-len(fits) // room)
        batches += map(Family, split(fits, count), split(served, count), [nests] * count)
    n_cells = data.n_rows * sum(prod(block.shape) for block in data.schema.blocks)
    is_small = n_cells <= _SMALL_CELLS
    members = schedule.members(batches[0].fits[0], data, cached_bytes=_SMALL_BYTES * is_small)
    fits_per_fold = 1 + len(judge.inner_folds(whole.fold(0)))
    size = min(max(members // fits_per_fold, 1), len(whole.folds)) if whole.shares_data else 1
    if run_of > 1:
        # The runs are cut evenly only by a number that divides theirs.
        most = max(2 * size // run_of, 1)
        size = run_of * max(k for k in range(1, most + 1) if len(whole.folds) % (k * run_of) == 0)
    # A batch is one candidate on many folds, or many candidates on one: whichever makes fewer.
    most = max(len(family.fits) for family in batches)
    by_candidate = most == 1 or (is_small and most < min(size * fits_per_fold, _MANY_CANDIDATES))

    def run(positions: range) -> DrawResults:
        splits = [whole.fold(position).as_seen() for position in positions]
        inner = list(map(judge.inner_folds, splits))
        distinct: dict[bytes, int] = {}
        places = [
            [
                distinct.setdefault(row.tobytes(), len(distinct))
                for row in np.vstack([own.folds.training, further.training])
            ]
            for own, further in zip(splits, inner, strict=True)
        ]
        weights = np.stack(list(map(np.frombuffer, distinct)))
        results = np.full((len(splits), n_candidates), np.nan, object)
        refit = partial(_scores, splits[0], weights, members, by_candidate)
        for batch in batches:
            family, scores = _within_rank(batch, refit)
            for fold, own in enumerate(splits):
                parts = [block[:, _index(places[fold])] for block in scores]
                fits = FoldScores(Model(family.fits[0]), own, inner[fold], parts)
                for candidate, result in _judged(family, fits, judge):
                    results[fold, candidate] = result
        return DrawResults({"results": results}, {})

    size = size if by_candidate else 1
    return schedule.run(run, len(whole.folds), size, data, "folds").each["results"].T


def _within_rank(family: Family, attempt: Callable[[list[Any]], Any]) -> tuple[Family, Any]:
    """The family, less the candidates whose components `attempt` refuses, and its result."""
    while True:
        try:
            return family, attempt(family.fits)
        except ValueError:
            if (smaller := family.without_most_components()) is None:
                raise
            family = smaller


def _scores(
    part: Split, weights: Array, members: int, by_candidate: bool, fits: list[Any]
) -> list[Array]:
    """Per block (C, W, n, H_j), under the row weights (W, n). Rows lie next to each other."""
    data, move = part.training, part.training.backend.asarray

    def scores(batch: Any) -> list[Array]:
        return list(map(to_host, batch.scores(part.testing)[: len(data.sources)]))

    if not by_candidate:
        each = [scores(Model(fits[0]).refit_candidates(data, move(own), fits)) for own in weights]
        return [np.stack([own.mT for own in block], axis=1).mT for block in zip(*each, strict=True)]
    runs = split(weights, -(-len(weights) // members))
    each = [scores(Model(fit).refit(data, move(own))) for fit in fits for own in runs]
    blocks = (np.concatenate([own.mT for own in block]) for block in zip(*each, strict=True))
    return [block.reshape(len(fits), len(weights), *block.shape[1:]).mT for block in blocks]


def _judged(family: Family, fits: FoldScores, judge: Judge) -> Iterator[tuple[int, Any]]:
    """Candidates that take the same number of components are judged together."""
    ranks, by_count = _ranks(fits), dict[int | None, list[tuple[int, int]]]()
    for member, served in enumerate(family.served):
        for candidate, count in served:
            if (count or max(block.shape[-1] for block in fits.scores)) <= ranks[member]:
                by_count.setdefault(count, []).append((member, candidate))
    size = max(_CACHED_SCORES * len(ranks) // sum(block.size for block in fits.scores), 1)
    for count, pairs in by_count.items():
        for part in split(pairs, -(-len(pairs) // size)):
            members, candidates = map(list, zip(*part, strict=True))
            own = fits._replace(
                scores=[block[_index(members), :, :, :count] for block in fits.scores]
            )
            if own.split.with_gaps is not None:
                models = [family.fits[member] for member in members]
                own = _gaps_filled(own, models, count if family.nests else None)
            yield from zip(candidates, judge(own, candidates), strict=True)


def _gaps_filled(fits: FoldScores, models: list[Any], count: int | None) -> FoldScores:
    """With scores from whole fits of `count` components, since a batch cannot fill gaps."""
    part, scores = fits.split, [block.copy() for block in fits.scores]
    assert part.with_gaps is not None
    data = replace(part.training, weights=part.training.backend.asarray(part.folds.training[0]))
    new, tested = replace(part.with_gaps, within=part.testing.within), part.folds.tested.T > 0
    for member, estimator in enumerate(models):
        model = Model(configured(estimator, {"n_components": count} if count else {}))
        with warnings.catch_warnings(action="ignore"):
            sides = zip(model.fit(data).training_scores, model.scores(new), strict=True)
        for block, (trained, own) in zip(scores, sides, strict=True):
            whole: Array = np.where(tested, to_host(own), to_host(trained))
            block[member, 0] = whole[:, : block.shape[-1]]
    return fits._replace(scores=scores)


def _index(positions: list[int]) -> list[int] | slice:
    """A slice where they are consecutive, since that copies nothing."""
    run = range(positions[0], positions[-1] + 1)
    return slice(run.start, run.stop) if positions == list(run) else positions


def _ranks(fits: FoldScores) -> Array:
    """(C,): how many components come before the first that is only rounding error."""
    dtype, rows = fits.split.training.dtype, np.flatnonzero(fits.split.folds.training[0])
    rows = rows[:: -(-len(rows) // _SAMPLED_ROWS)]
    count = max(block.shape[-1] for block in fits.scores)
    spent = np.zeros((len(fits.scores), len(fits.scores[0]), count + 1), bool)
    for own, block in zip(spent, fits.scores if fits.model.is_linear else (), strict=False):
        sizes = np.abs(block[:, 0, rows]).max(axis=1)
        own[:, : sizes.shape[1]] = sizes < _ROUNDING[dtype] * sizes.max(axis=1, keepdims=True)
    spent[..., -1] = True
    # Common variates go on while any block has a part in them.
    return (spent.all(axis=0) if fits.model.has_variates else spent.any(axis=0)).argmax(axis=1)
