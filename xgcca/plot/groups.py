"""What colours the rows of a plot: groups or numbers, matched to the rows that have scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xgcca.inputs.messages import some
from xgcca.inputs.reading import read_block
from xgcca.plot.reading import Labelled
from xgcca_backends import HOST, Array, take_rows

# Whole numbers with more distinct values than this are amounts, not groups.
_MOST_NUMBERED_GROUPS = 10


@dataclass(frozen=True)
class Colouring:
    values: Array
    """(n,): amounts, or positions in `groups`. NaN is missing."""
    groups: list[Any] | None
    name: Any


def colouring(color: Any, scores: Labelled, dropped: Array | None) -> Colouring:
    """`dropped` holds the rows that the fit left out, which `color` may still have."""
    block, (index,) = read_block(color, "color"), scores.labels
    shape = tuple(block.values.shape)
    values = take_rows(block.values, slice(0, shape[0]), HOST)
    if index is not None and block.index is not None:
        values = values[_positions(block.index, index)]
    elif index is None and dropped is not None and len(values) == scores.size + len(dropped):
        values = np.delete(values, dropped, axis=0)
    if values.shape != (scores.size, 1):
        raise ValueError(
            f"color has the shape {shape}, but needs one value for each of the {scores.size} "
            "rows. A pandas Series is matched to labelled rows by its index."
        )
    name = block.coordinates[0][0] or None if block.coordinates and block.coordinates[0] else None
    numbers = np.where(np.isfinite(values[:, 0]), values[:, 0], np.nan).astype(float)
    found = np.unique(numbers[~np.isnan(numbers)])
    if (labels := block.labels.get(0)) is not None:
        groups = [labels.values[int(code)] for code in found]
    elif len(found) > _MOST_NUMBERED_GROUPS or (found % 1).any():
        return Colouring(numbers, None, name)
    else:
        is_flag = "bool" in str(getattr(color, "dtype", values.dtype)).lower()
        groups = list(map(bool if is_flag else int, found))
    order = list(range(len(groups)))
    if labels is not None and labels.kind == "text":
        order.sort(key=lambda group: str(groups[group]))
    places = np.append(np.argsort(order), np.nan)[np.searchsorted(found, numbers)]
    return Colouring(places, [groups[group] for group in order], name)


def _positions(given: Any, wanted: Any) -> Array:
    if given.equals(wanted):
        return np.arange(len(given))
    if not given.is_unique:
        raise ValueError("color repeats row labels, so it cannot be matched to the rows.")
    positions = given.get_indexer(wanted)
    if len(absent := wanted[positions < 0]):
        raise ValueError(f"color has no value for the rows {some(absent, len(absent))}.")
    return positions
