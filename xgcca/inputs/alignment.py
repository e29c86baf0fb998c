"""Matching rows: by label where there are labels, by position only where that is unambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from operator import eq
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xgcca.inputs.messages import some, warn
from xgcca_backends import Array

Join: TypeAlias = Literal["exact", "intersection", "union"]

SPLIT_BY_BLOCK = (
    "scikit-learn splits a plain list by block, not by row: in cross-validation and searches, "
    "pass xgcca.Blocks(blocks)."
)


class LabelledRows(NamedTuple):
    """The rows of one input."""

    where: str
    size: int
    labels: Any
    """A pandas index, or None."""


@dataclass(frozen=True)
class Alignment:
    index: Any
    n_rows: int
    positions: list[Array | None]
    """Per input: where it holds each row (−1 if nowhere), or None if it is in order."""
    left_out: Any = None
    """The labels that an intersection lost."""


def align(
    blocks: Sequence[LabelledRows], extras: Sequence[LabelledRows], join: Join, order: Any = None
) -> Alignment:
    """Join the rows of the blocks, and look them up in the extras (weights and groups).

    Rows come in the `order` given, which unlabelled inputs follow; else in the first block's.
    """
    inputs = [*blocks, *extras]
    indexes = [rows.labels for rows in inputs if rows.labels is not None]
    first: Any = order if order is not None else next(iter(indexes), None)
    if all(same_rows(first, index) for index in indexes):
        _require_equal_sizes(inputs)
        return Alignment(first, inputs[0].size, [None] * len(inputs))
    inputs = [_with_labels(rows, inputs, order, first) for rows in inputs]
    _check_default_indexes(inputs)
    blocks = inputs[: len(blocks)]
    union, held = _union(blocks, first, closed=order is not None)
    has = held >= 0
    complete = has.all(axis=0)
    if not complete.all() and (join == "exact" or (join == "intersection" and not complete.any())):
        raise ValueError(_unshared_labels(blocks, union, has))
    index, left_out = union, None
    if join == "intersection" and not complete.all():
        index, left_out, held = union[complete], union[~complete], held[:, complete]
    found = [*held, *(_look_up(rows, index) for rows in inputs[len(blocks) :])]
    positions = [
        None if np.array_equal(places, np.arange(rows.size)) else places
        for rows, places in zip(inputs, found, strict=True)
    ]
    return Alignment(index, len(index), positions, left_out)


def _union(blocks: Sequence[LabelledRows], union: Any, closed: bool) -> tuple[Any, Array]:
    """The labels given and then all others, and where each block holds them: (J, n)."""
    held = []
    for rows in blocks:
        places = rows.labels.get_indexer(union)
        further = np.flatnonzero(np.bincount(places[places >= 0], minlength=rows.size) == 0)
        if len(further):
            if closed:
                raise ValueError(
                    f"There are {len(further)} row labels in {rows.where} that the Blocks lack: "
                    f"{some(rows.labels[further].tolist(), len(further))}. scikit-learn splits y "
                    "by position, so put it in their order with y.reindex(blocks.index)."
                )
            union = union.append(rows.labels[further])
        held.append(np.concatenate([places, further]))
    return union, np.array([np.pad(p, (0, len(union) - len(p)), constant_values=-1) for p in held])


def _look_up(rows: LabelledRows, index: Any) -> Array:
    places = rows.labels.get_indexer(index)
    if lacking := index[places < 0].tolist():
        raise ValueError(
            f"{rows.where} lacks {len(lacking)} of the {len(index)} row labels: "
            f"{some(lacking, len(lacking))}. Give it the blocks' index."
        )
    return places


def _require_equal_sizes(inputs: Sequence[LabelledRows]) -> None:
    if any(rows.size != inputs[0].size for rows in inputs):
        raise ValueError(
            f"The numbers of rows differ: {_sizes(inputs)}. Rows are matched by position unless "
            "every input has row labels, so each needs one row per individual, on its first axis."
        )


def _sizes(inputs: Sequence[LabelledRows]) -> str:
    return ", ".join(f"{rows.where} has {rows.size}" for rows in inputs)


def _with_labels(
    rows: LabelledRows, inputs: Sequence[LabelledRows], order: Any, first: Any
) -> LabelledRows:
    """The rows with labels that can be matched, given that the inputs' labels differ."""
    labels = rows.labels
    if labels is None:
        if order is None or rows.size != len(order):
            _require_equal_sizes(inputs)
            raise ValueError(
                f"The rows of {rows.where} have no labels, and the labelled inputs differ in "
                "their rows or their order, so it is unclear which it follows. Give it an index, "
                "or put all inputs in one order."
            )
        labels = order
    if not labels.is_unique:
        repeated = labels[labels.duplicated()].unique().tolist()
        raise ValueError(
            f"The row labels of {rows.where} repeat ({some(repeated, len(repeated))}), and the "
            "inputs' labels differ, so rows cannot be matched. Make the labels unique, or give "
            "every input the same index."
        )
    if labels.nlevels != first.nlevels:
        raise ValueError(
            f"The index of {rows.where} has {labels.nlevels} levels where another has "
            f"{first.nlevels}, so rows cannot be matched. Give the inputs the same kind of index."
        )
    return rows._replace(labels=in_levels_of(first, labels))


def same_rows(first: Any, second: Any) -> bool:
    """Whether two indexes name the same rows in the same order, level by level."""
    return in_levels_of(first, second) is second and bool(second.equals(first))


def in_levels_of(first: Any, index: Any) -> Any:
    """Levels that `first` also names go to their place there, since `equals` ignores names."""
    own, wanted = list(index.names), list(first.names)
    if own == wanted or len(own) != len(wanted):
        return index
    named = [own.index(name) if name is not None and name in own else None for name in wanted]
    others = (level for level in range(len(own)) if level not in named)
    order = [next(others) if level is None else level for level in named]
    return index if order == sorted(order) else index.reorder_levels(order)


def _is_default(index: Any) -> bool:
    """Whether an index is the 0, 1, … of pandas, or the "0", "1", … of AnnData: no labels."""
    if index.name is not None or not len(index):
        return False
    if type(index).__name__ == "RangeIndex":
        return bool((index.start, index.step) == (0, 1))
    return isinstance(index[0], str) and all(map(eq, index, map(str, count())))


def _check_default_indexes(inputs: Sequence[LabelledRows]) -> None:
    """Take 0, 1, … for labels only where the other inputs could have been cut from them."""
    defaults = [rows for rows in inputs if _is_default(rows.labels)]
    if not defaults:
        return
    default = defaults[0]
    if any(rows.size != default.size for rows in defaults):
        raise ValueError(
            f"The numbers of rows differ: {_sizes(defaults)}. Each has the default index 0, 1, …, "
            "which does not show whether its last rows were dropped or it was numbered afresh. If "
            "these numbers do name the individuals, say so with rename_axis('id'), or for AnnData "
            "with obs_names.name = 'id'."
        )
    for rows in inputs:
        foreign = rows.labels[default.labels.get_indexer(rows.labels) < 0].tolist()
        if foreign:
            raise ValueError(
                f"The {default.size} rows of {default.where} have the default index 0, 1, …, but "
                f"{len(foreign)} of the {rows.size} row labels of {rows.where} are not among "
                f"them: {some(foreign, len(foreign))}. Give both the same index, or pass arrays "
                "to match rows by position."
            )
    other = next(rows for rows in inputs if not rows.labels.equals(default.labels))
    warn(
        f"The rows of {other.where} are matched by label to the default index 0, 1, … of "
        f"{default.where}. If that index was reset after sorting or filtering, restore it; to "
        "confirm that it holds labels, name it with rename_axis."
    )


def _unshared_labels(blocks: Sequence[LabelledRows], union: Any, has: Array) -> str:
    short = int(has.sum(axis=1).argmin())
    lacking = union[~has[short]].tolist()
    n_shared = int(has.all(axis=0).sum())
    remedy = (
        'Set missing="mask" to keep every row, or missing="drop" to keep the shared ones.'
        if n_shared
        else "Check that the labels have the same type and spelling, or pass arrays to match "
        "rows by position."
    )
    return (
        f"The blocks share {n_shared} of {len(union)} row labels ({_sizes(blocks)}); "
        f"{blocks[short].where} lacks {some(lacking, len(lacking))}. {remedy}"
    )
