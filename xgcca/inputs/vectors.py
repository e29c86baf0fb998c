"""What comes beside the blocks: the outcome, row weights and groups."""

from dataclasses import replace
from itertools import compress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from xgcca.inputs.block import Block, Labels
from xgcca.inputs.frames import is_null
from xgcca.inputs.reading import read_block, row_labels
from xgcca_backends import HOST, Array, take_rows, to_host


def read_outcome(y: Any) -> Block:
    """`y` as a block: numbers stay numbers; text, booleans and categoricals are classes."""
    block = replace(read_block(y, "y"), serials=())
    if (
        block.values.shape[1:] == (1,)
        and "bool" in str(getattr(y, "dtype", block.values.dtype)).lower()
    ):
        return as_classes(block)
    if not block.labels:
        return block
    return replace(block, labels={column: _as_outcome(v) for column, v in block.labels.items()})


def _as_outcome(labels: Labels) -> Labels:
    # Text other than "0", "1", … keeps the check for numbers that were read as text.
    digits = all(isinstance(value, str) and value.isdigit() for value in labels.values)
    if labels.kind == "text" and not (digits and len(labels.values) <= 20):
        return labels
    return Labels(labels.values, "classes")


def as_classes(y: Any) -> Block:
    """Class labels of any type, whole numbers included, as a `y` that joins as nominal."""
    block = _vector(y, "y")
    if block.labels:
        return replace(block, labels={0: Labels(block.labels[0].values, "classes")})
    classes, codes = np.unique(block.values, return_inverse=True)
    codes = np.where(np.isnan(block.values), np.nan, codes)
    if classes.dtype.kind == "f" and (items := _items(y)) is not None:
        # Whole numbers and booleans that may be null have been read as floats.
        known = ~np.isnan(block.values[:, 0])
        classes, codes[known, 0] = np.unique(list(compress(items, known)), return_inverse=True)
    return replace(block, values=codes, labels={0: Labels(tuple(classes.tolist()), "classes")})


def _items(y: Any) -> list[Any] | None:
    """The values of a column as Python's own, if its container can hold a null among them."""
    column = nw.from_native(y, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(column, nw.DataFrame | nw.Series):
        return (column if isinstance(column, nw.Series) else column[:, 0]).to_list()
    if isinstance(y, list | tuple | np.ma.MaskedArray):
        return np.ma.asarray(y, object).ravel().tolist()
    return None


def _vector(item: Any, name: str) -> Block:
    block = read_block(item, name)
    n_rows, *others = block.values.shape
    if others != [1]:
        raise ValueError(f"{name} needs one value per row, not the shape {(n_rows, *others)}.")
    return replace(block, values=take_rows(block.values, slice(0, n_rows), HOST))


def read_weights(sample_weight: Any) -> Block:
    block = _vector(sample_weight, "sample_weight")
    if block.labels:
        raise TypeError(f"sample_weight must hold numbers, not {block.labels[0].values[0]!r}.")
    weights = block.values[:, 0].astype(np.float64)
    if (faulty := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(faulty.argmax())
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {weights[row]} at position "
            f"{row}."
        )
    return replace(block, values=weights)


def read_groups(groups: Any, name: str = "groups") -> Block:
    """Codes (n, levels), in the labels' sorted order. They may be identifiers or dates."""
    labels = np.asarray(groups, object) if isinstance(groups, list | tuple) else to_host(groups)
    if labels.ndim not in (1, 2) or 0 in labels.shape[1:]:
        raise ValueError(
            f"{name} needs one label per row, or a column of labels for each level, not the "
            f"shape {labels.shape}."
        )
    if any(map(is_null, labels.flat)) if labels.dtype == object else (labels != labels).any():
        raise ValueError(f"{name} has missing labels. Give every row one.")
    columns = labels.T if labels.ndim == 2 else [labels]
    return Block(np.column_stack(list(map(_sorted_codes, columns))), index=row_labels(groups))


def _sorted_codes(labels: Array) -> Array:
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:
        return np.unique([repr(label) for label in labels], return_inverse=True)[1]
