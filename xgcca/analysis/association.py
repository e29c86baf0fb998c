"""Columns of numbers or of categories against scores, each over the rows where it is observed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xgcca.analysis.results import ratio
from xgcca.analysis.scores import ScoredRows
from xgcca.inputs.alignment import in_levels_of
from xgcca.inputs.block import Block
from xgcca.inputs.messages import some
from xgcca.inputs.reading import read_block
from xgcca.inputs.sources import columns_of, select_rows
from xgcca_backends import Array, Source

# Whole numbers with more distinct values than this are amounts, not groups.
_MOST_NUMBERED_GROUPS = 10


def matched(block: Block, rows: ScoredRows, name: str, *, every_row: bool) -> Source:
    """The block's values in the order of the scored rows, with NaN in those that it lacks."""
    given, wanted, size = block.index, rows.origin.index, block.values.shape[0]
    if given is not None and wanted is not None:
        given = in_levels_of(wanted, given)
    if given is None or wanted is None or given.equals(wanted):
        if size == len(rows.weights):
            return block.values
        dropped = rows.origin.dropped
        if wanted is None and dropped is not None and size == len(rows.weights) + len(dropped):
            return select_rows(block.values, rows.labels)
        raise ValueError(
            f"{name} has {size} rows, but needs one for each of the {len(rows.weights)} rows. "
            "Only a pandas or xarray object is matched to labelled rows, by its index."
        )
    if not given.is_unique:
        raise ValueError(f"{name} repeats row labels, so it cannot be matched to the rows.")
    positions = given.get_indexer(wanted)
    if len(absent := wanted[positions < 0]) > (0 if every_row else len(wanted) - 1):
        raise ValueError(f"{name} has no value for the rows {some(absent, len(absent))}.")
    return select_rows(block.values, positions)


@dataclass(frozen=True)
class Grouping:
    """One value for each scored row."""

    values: Array
    """(n,): amounts, or positions in `groups`. NaN is missing."""
    groups: list[Any] | None
    name: Any


def grouping(vector: Any, rows: ScoredRows, name: str, *, amounts: bool = True) -> Grouping:
    """Text, categories, booleans and a few whole numbers are groups; other numbers are amounts."""
    block = read_block(vector, name)
    if tuple(block.values.shape[1:]) != (1,):
        raise ValueError(f"{name} needs one value per row, not the shape {block.values.shape}.")
    values = columns_of(matched(block, rows, name, every_row=True), [0])[:, 0]
    heading = (
        block.coordinates[0][0] or None if block.coordinates and block.coordinates[0] else None
    )
    numbers = np.where(np.isfinite(values), values, np.nan).astype(float)
    found = np.unique(numbers[~np.isnan(numbers)])
    if (labels := block.labels.get(0)) is not None:
        groups = [labels.values[int(code)] for code in found]
    elif (found % 1).any() or (amounts and len(found) > _MOST_NUMBERED_GROUPS):
        if not amounts:
            raise ValueError(f"{name} needs groups, not amounts. Cut it into a few classes.")
        return Grouping(numbers, None, heading)
    else:
        is_flag = "bool" in str(getattr(vector, "dtype", block.values.dtype)).lower()
        groups = list(map(bool if is_flag else int, found))
    order = list(range(len(groups)))
    if labels is not None and labels.kind == "text":
        order.sort(key=lambda group: str(groups[group]))
    places = np.append(np.argsort(order), np.nan)[np.searchsorted(found, numbers)]
    return Grouping(places, [groups[group] for group in order], heading)


class CategoryMeans(NamedTuple):
    """Of one item with K categories. An empty category has NaN."""

    counts: Array
    """(K,)."""
    means: Array
    """(K, H)."""
    correlations: Array
    """(K, H): between the scores and each category's indicator."""
    parts: Array
    """(K, H): each category's part of η², the share of the scores' variance between categories."""


def category_means(codes: Array, n_categories: int, scores: Array, weights: Array) -> CategoryMeans:
    """For codes (n,) and scores (n, H), either of which may be NaN."""
    counted = ~np.isnan(codes + scores[:, 0])
    codes, scores, weights = codes[counted].astype(np.intp), scores[counted], weights[counted]
    counts = np.bincount(codes, weights, n_categories)
    shares = ratio(counts, counts.sum())[:, None]
    sums = np.column_stack([np.bincount(codes, weights * own, n_categories) for own in scores.T])
    means = ratio(sums, counts[:, None], np.nan)
    centre = ratio(sums.sum(axis=0), counts.sum())
    deviation = np.sqrt(ratio(weights @ (scores - centre) ** 2, counts.sum()))
    effects = ratio(means - centre, deviation, np.nan)
    correlations = effects * np.sqrt(ratio(shares, 1 - shares, np.nan))
    return CategoryMeans(counts, means, correlations, shares * effects**2)
