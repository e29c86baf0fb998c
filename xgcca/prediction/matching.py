"""A fitted predictor's predictions of new rows, matched with their outcomes by label."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from xgcca.core.protocol import Model
from xgcca.inputs import as_classes
from xgcca.inputs.alignment import LabelledRows, align
from xgcca.inputs.block import Block
from xgcca.inputs.blocks import Blocks
from xgcca.inputs.columns import order_columns
from xgcca.inputs.sources import map_rows, select_rows
from xgcca.inputs.vectors import read_outcome, read_weights
from xgcca.prediction.metrics import METHODS, Predictions
from xgcca.prediction.outcome import Outcome, class_array, is_vector
from xgcca_backends import HOST, Array, take_rows, to_host


def predictions_for(predictor: Any, blocks: Any, y: Any, sample_weight: Any) -> Predictions:
    """Of the rows that have an outcome. `y` may have gaps if the model has a `missing` rule."""
    model, blocks = Model(predictor.model_), Blocks(blocks)
    if y is None:
        raise ValueError("score requires y to be passed, but the target y is None.")
    outcome, classes = (
        _classes(y, predictor.classes_) if hasattr(predictor, "classes_") else _numbers(y, model)
    )
    own = LabelledRows("the blocks", len(blocks), blocks.index)
    given = LabelledRows("y", outcome.values.shape[0], outcome.index)
    allows_gaps = model.options.missing != "raise"
    alignment = align([own, given], [], "union") if allows_gaps else align([own], [given], "exact")
    values = _in_order(outcome, alignment.positions[1])[: len(blocks)]
    weights = np.ones(len(blocks))
    if sample_weight is not None:
        block = read_weights(sample_weight)
        given = LabelledRows("sample_weight", len(block.values), block.index)
        weights = _in_order(block, align([own], [given], "exact").positions[1])[:, 0]
    if np.isinf(values).any() or (np.isnan(values).any() and not allows_gaps):
        raise ValueError(
            f"y has a missing or infinite value, at position {np.isfinite(values).all(1).argmin()}."
            ' Leave that row out. A model with missing="mask" or "drop" passes over gaps in y.'
        )
    if not (rows := (weights > 0) & ~np.isnan(values).all(axis=1)).any():
        raise ValueError("None of the rows has both an outcome and a positive weight.")
    in_arrays = copy(predictor).set_output(transform="default")
    return Predictions(
        Outcome(values[rows], classes, is_vector(model.schema)),
        weights[rows],
        lambda method: to_host(getattr(in_arrays, method)(blocks))[rows],
        tuple(method for method in METHODS if hasattr(predictor, method)),
    )


def _in_order(block: Block, positions: Array | None) -> Array:
    values = block.values if positions is None else select_rows(block.values, positions)
    count = values.shape[0]
    return take_rows(values, slice(0, count), HOST).reshape(count, -1).astype(np.float64)


def _classes(y: Any, trained: Array) -> tuple[Block, Array]:
    """Codes of the training classes, and after those of any others that `y` holds."""
    block, codes = as_classes(y), {label: code for code, label in enumerate(trained.tolist())}
    labels = block.labels[0].values
    recoded = np.full(len(labels) + 1, np.nan)
    own = np.nan_to_num(block.values, nan=-1).astype(np.intp)
    for code in np.unique(own[own >= 0]):
        recoded[code] = codes.setdefault(labels[code], len(codes))
    if np.nanmin(recoded, initial=np.inf) == len(trained) and (
        isinstance(labels[0], str) != isinstance(trained[0], str)
    ):
        raise ValueError(
            f"y holds labels such as {labels[0]!r}, but the classes are {trained.tolist()}."
        )
    return replace(block, values=recoded[own]), class_array(list(codes))


def _numbers(y: Any, model: Model) -> tuple[Block, None]:
    """With the columns in the order that training had. Other columns are passed over."""
    block, schema = read_outcome(y), model.schema.blocks[-1]
    if block.labels:
        raise TypeError("y holds classes, but a regressor is scored on numbers.")
    names, wanted = (block.coordinates or [None])[0], (schema.coordinates or [None])[0]
    if schema.shape == (1,) == tuple(block.values.shape[1:]):
        return block, None
    if names and wanted and set(wanted) < set(names):
        columns = list(map(names.index, wanted))
        values = map_rows(lambda chunk: chunk[:, columns], block.values, schema.shape)
        return replace(block, values=values), None
    return order_columns(block, replace(schema, name="y"), lambda: None, np.nan), None
