"""From a user's `cv` to folds, and the rows that they divide."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from xgcca.core.checks import whole_number
from xgcca.inputs import Dataset, as_classes, refit_imputation
from xgcca.inputs.alignment import LabelledRows, align
from xgcca.inputs.blocks import given
from xgcca.inputs.gaps import repair_new_rows, with_partial_rows
from xgcca.inputs.new_rows import read_new
from xgcca.prediction.outcome import class_codes, is_predictor, model_of, response_values
from xgcca.solvers.core.folds import Folds, held_together, nested_levels, units_by_outcome
from xgcca_backends import Array, keep_on_device, to_host

_MOST_FOLDS = 100_000
# Folds × rows. Each such cell takes two bytes.
_MOST_CELLS = 500_000_000


@dataclass(frozen=True)
class Split:
    """All the rows, as `fit` would read them and as `score` would, and their folds."""

    training: Dataset
    testing: Dataset
    folds: Folds
    splits_labels: bool
    """Whether some fold tests only a part of the rows of a label of `within`."""
    with_gaps: Dataset | None = None
    """The rows unrepaired, if some have gaps that a fitted predictor fills from its components."""
    first: int = 0
    """The position of the first of these folds among all."""

    @classmethod
    def of(
        cls,
        estimator: Any,
        data: Dataset,
        arguments: tuple[Any, Any, Any, Any],
        cv: Any,
        n_repeats: Any,
        seed: int,
    ) -> Self:
        """`data` is what the estimator reads from the `arguments` of its `fit`."""
        training = testing = data
        complete, with_gaps = np.array(True), None
        if data.origin.dropped is not None:
            # A row that "drop" keeps out of training is still tested, as it would be by `score`.
            rows = _every_row(estimator, data, arguments)
            marked = repair_new_rows(rows)
            sources = keep_on_device(marked.sources, data.backend)
            training = replace(marked, sources=sources, present=None)
            testing = marked
            if is_predictor(estimator):
                testing = repair_new_rows(with_partial_rows(rows))
                with_gaps = with_partial_rows(rows) if testing.gaps else None
            for has in filter(lambda has: has is not None, marked.present or ()):
                complete = complete & (to_host(has) > 0)
            if rows.covariates is not None:
                complete = complete & ~np.isnan(to_host(rows.covariates)).any(axis=1)
        splits = _splits(cv, whole_number(n_repeats, "n_repeats"), seed, testing, arguments[1])
        positions = np.arange(testing.n_rows)
        units = positions if testing.groups is None else testing.groups
        listed = ([positions[side] for side in sides] for sides in splits)
        folds = Folds.listed(listed, units, testing.host_weights)
        folds = replace(folds, trained=folds.trained * complete)
        _check(folds, class_codes(testing) if is_classifier(estimator) else None)
        splits_labels = (within := testing.within) is not None and any(
            np.isin(within[rows], within[~rows]).any() for rows in folds.tested > 0
        )
        return cls(training, testing, folds, splits_labels, with_gaps)

    def fold(self, position: int) -> Self:
        return replace(self, folds=self.folds[position : position + 1], first=position)

    @property
    def shares_data(self) -> bool:
        """Whether all the folds see the same numbers, so that they can form a batch."""
        return self.training.unfilled is None and not self.splits_labels

    def as_seen(self) -> Self:
        """Of one fold: cells are imputed from its training rows, and test rows centred alone."""
        training, testing = self.training, self.testing
        if training.unfilled is not None:
            training = testing = refit_imputation(training, self.folds.training[0])
        if self.splits_labels:
            labels = np.unique(
                2 * np.asarray(testing.within) + (self.folds.tested[0] > 0), return_inverse=True
            )
            testing = replace(testing, within=labels[1])
        return replace(self, training=training, testing=testing)

    def repeats(self) -> list[range]:
        """The folds in runs, within which no row is tested twice."""
        starts, tested = [0], np.zeros(self.testing.n_rows, bool)
        for fold, rows in enumerate(self.folds.tested > 0):
            if (tested & rows).any():
                starts.append(fold)
                tested[:] = False
            tested |= rows
        return list(map(range, starts, [*starts[1:], len(self.folds)]))


def _every_row(estimator: Any, data: Dataset, arguments: tuple[Any, Any, Any, Any]) -> Dataset:
    """With their gaps, in the order of `Blocks`. "mask" loses no row for lack of a block."""
    blocks, y, sample_weight, groups = arguments
    if data.origin.outcome and is_classifier(estimator):
        y = as_classes(y)
    call, options = given(blocks, y, sample_weight, groups), model_of(estimator).options
    rows = read_new(
        call, options, data.schema, data.origin, replace(data.repair, rule="mask"), lambda _: None
    )
    return replace(rows, repair=data.repair)


def _splits(cv: Any, n_repeats: int, seed: int, data: Dataset, y: Any) -> Iterator[Any]:
    """Each fold's training rows and test rows."""
    rows, weights = np.zeros((data.n_rows, 0)), data.host_weights
    if not isinstance(cv, Integral):
        if n_repeats > 1:
            raise ValueError(
                "n_repeats needs cv to be a number of folds. Or use a splitter that repeats, such "
                "as RepeatedStratifiedKFold."
            )
        splitter, labels, groups = check_cv(cv), _labels(data, y), None
        # A splitter gets the outermost level of groups that can fill its folds.
        for groups in () if data.nesting is None else nested_levels(data.nesting):
            if splitter.get_n_splits(rows, labels, groups) <= groups.max() + 1:
                break
        _refuse_many(splitter.get_n_splits(rows, labels, groups), data.n_rows)
        yield from splitter.split(rows, labels, groups)
        return
    n_folds, classes = whole_number(cv, "cv"), class_codes(data)
    _refuse_many(n_folds * n_repeats, data.n_rows)
    groups = held_together(data.nesting, data.within, weights, n_folds)
    n_units = data.n_rows if groups is None else np.count_nonzero(np.bincount(groups, weights))
    if not 2 <= n_folds <= n_units:
        noun = "rows" if groups is None else "groups"
        raise ValueError(f"cv is {cv}, but must be from 2 to the number of {noun}, {n_units}.")
    rng = np.random.RandomState(seed % 2**32)
    for _ in range(n_repeats):
        if groups is None and classes is None:
            yield from KFold(n_folds, shuffle=True, random_state=rng).split(rows)
        elif groups is None and classes is not None and np.bincount(classes + 1).max() >= n_folds:
            # These are scikit-learn's own folds, so that its tools can give the same numbers.
            with warnings.catch_warnings(action="ignore"):
                splitter = StratifiedKFold(n_folds, shuffle=True, random_state=rng)
                splits = list(splitter.split(rows, classes))
            yield from splits
        else:
            yield from ((~own, own) for own in _balanced(data, groups, n_folds, rng).tested)


def _balanced(
    data: Dataset, groups: Array | None, n_folds: int, rng: np.random.RandomState
) -> Folds:
    """Of every `n_folds` groups or rows with like responses, each fold tests one at random."""
    weights, response = data.host_weights, data.schema.response
    outcome = 0 * weights if response is None else response_values(data, response)[:, 0]
    shuffled = rng.permutation(data.n_rows)[slice(None) if groups is None else groups]
    runs, places = np.divmod(units_by_outcome(outcome, weights, shuffled), n_folds)
    orders = rng.random((runs.max() + 1, n_folds)).argsort(axis=1)
    return Folds.dealt(orders[runs, places], weights, n_folds)


def _labels(data: Dataset, y: Any) -> Array | None:
    """What a splitter may balance: the response, or else a vector `y` that the model ignores."""
    if data.schema.response is not None:
        values = np.nan_to_num(response_values(data, data.schema.response), nan=-1)
        return values[:, 0] if values.shape[1] == 1 else values
    if np.ndim(y) != 1:
        return None
    block = as_classes(y)
    own = LabelledRows("the blocks", data.n_rows, data.origin.index)
    order = align([own], [LabelledRows("y", len(block.values), block.index)], "exact").positions[1]
    return np.nan_to_num(block.values[slice(None) if order is None else order, 0], nan=-1)


def _refuse_many(n_folds: int, n_rows: int) -> None:
    if n_folds > (most := min(_MOST_FOLDS, _MOST_CELLS // n_rows)):
        raise ValueError(
            f"cv gives {n_folds:,} folds in all, but {n_rows:,} rows allow at most {most:,}. Ten "
            "folds, repeated a few times, estimate an error as well."
        )


def _check(folds: Folds, classes: Array | None) -> None:
    if not len(folds):
        raise ValueError("cv gave no splits. A generator can be used only once: make it a list.")
    for trained, tested in zip(folds.trained, folds.tested, strict=True):
        trained, tested = trained * folds.weights > 0, tested > 0
        if trained.sum() < 2 or not tested.any():
            raise ValueError("Each split of cv needs at least 2 training rows and a test row.")
        has_groups = folds.units.max() + 1 < len(folds.units)
        if has_groups and np.isin(folds.units[tested], folds.units[trained]).any():
            raise ValueError(
                "cv puts rows of one group in both training and testing, which leaks. Give cv as a "
                "number, or use a splitter such as GroupKFold."
            )
        if classes is not None and np.count_nonzero(np.bincount(classes[trained] + 1)[1:]) < 2:
            raise ValueError(
                "A split of cv leaves only one class to train on. Each of two classes needs rows, "
                "or groups, in at least two folds."
            )
