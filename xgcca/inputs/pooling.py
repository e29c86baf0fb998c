"""Pooling rare categories, each of which would otherwise take a component for its few rows."""

from dataclasses import replace
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np

from xgcca.inputs.block import Block
from xgcca.inputs.categories import encode, n_nominal_levels
from xgcca.inputs.dataset import BlockSchema
from xgcca.inputs.sources import columns_of
from xgcca_backends import Array


def least_weight(min_frequency: Any, n_rows: int, weights: Array | None) -> float:
    """The weight of rows that a category needs, from a count or a share."""
    if min_frequency is None:
        return 0.0
    if isinstance(min_frequency, Integral) and int(min_frequency) >= 1:
        return float(min_frequency)
    if isinstance(min_frequency, Real) and 0 < float(min_frequency) < 1:
        return float(min_frequency) * (n_rows if weights is None else float(weights.sum()))
    raise ValueError(
        f"min_frequency is {min_frequency!r}. Use a whole number of rows, or a share below 1."
    )


def pool_rare(
    block: Block, schema: BlockSchema, weights: Array | None, least: float
) -> BlockSchema:
    """In each nominal column, the rarest categories become one, until none is under `least`.

    A column keeps at least two categories, and equally rare ones share their fate.
    """
    columns = [c for c in schema.categories or () if n_nominal_levels(schema, c) > 2]
    if not columns:
        return schema
    source = encode(block, schema, strict=False)
    codes = columns_of(source, columns)
    categories, pooled = dict(schema.categories or {}), {}
    for column, own in zip(columns, codes.T, strict=True):
        labels = categories[column]
        counts = np.bincount(np.nan_to_num(own, nan=len(labels)).astype(int), weights, len(labels))
        is_rare = _rarest(counts[: len(labels)], least)
        if 1 < is_rare.sum() < len(labels):
            pooled[column] = tuple(compress(labels, is_rare))
            name = "+".join(map(str, pooled[column])) if is_rare.sum() <= 3 else "(rare)"
            while name in labels:
                name = f"({name})"
            categories[column] = (*compress(labels, ~is_rare), name)
    return replace(schema, categories=categories, pooled=pooled or None)


def _rarest(counts: Array, least: float) -> Array:
    is_rare = counts < least
    if 0 < counts[is_rare].sum() < least and not is_rare.all():
        wider = counts <= counts[~is_rare].min()
        return is_rare if wider.all() else wider
    return is_rare
