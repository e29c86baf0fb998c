"""Training data as a model or a predictor reads them, and the outcome that they hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor

from xgcca.core.protocol import Model
from xgcca.inputs import Dataset, Schema, as_classes, describe
from xgcca.inputs.assembly import read_training
from xgcca.inputs.blocks import given
from xgcca.inputs.categories import n_nominal_levels
from xgcca.inputs.reading import unpack
from xgcca_backends import HOST, Array, keep_on_device, take_rows, to_host

# The column name of an outcome that came as a vector.
_ONE_OUTCOME = "y"


@dataclass(frozen=True)
class Outcome:
    """What a predictor is to predict, on the host."""

    values: Array
    """(n, q) numbers, or (n, 1) codes of the `classes`. NaN where unknown."""
    classes: Array | None
    is_vector: bool
    """Whether it came without a column axis."""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        categories = data.schema.blocks[-1].categories
        classes = class_array(categories[0]) if categories else None
        return cls(response_values(data), classes, is_vector(data.schema))

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    def as_given(self) -> Array:
        """Labels (n,), or numbers (n,) or (n, q)."""
        if self.classes is not None:
            return self.classes[self.values[:, 0].astype(np.intp)]
        return self.values[:, 0] if self.is_vector else self.values


def is_predictor(estimator: Any) -> bool:
    """Whether it is a classifier or a regressor around a model. A search is not."""
    is_supervised = hasattr(estimator, "cross_fit")
    return is_supervised and bool(is_classifier(estimator) or is_regressor(estimator))


def model_of(estimator: Any) -> Model:
    """The multiblock model itself, or the unfitted one that a predictor was given."""
    return Model(estimator.model if is_predictor(estimator) else estimator)


def read_for(
    estimator: Any, blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
) -> Dataset:
    """The data as the `fit` of a model or a predictor reads them. It is not changed."""
    model = model_of(estimator)
    if not is_predictor(estimator):
        return model.read(blocks, y, sample_weight, groups)
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    has_classes, options = is_classifier(estimator), model.options
    arguments = given(blocks, as_classes(y) if has_classes else y, sample_weight, groups)
    count, levels = len(unpack(arguments.blocks)[0]), options.levels
    # The model's `levels` speak of the blocks, and not of the outcome.
    levels = [levels] * count if isinstance(levels, str | tuple) else levels
    levels = [*levels, None] if isinstance(levels, list) and len(levels) == count else levels
    data = read_training(arguments, replace(options, levels=levels))
    *others, outcome = data.schema.blocks
    # Unless τ is 0, as RGCCA makes it, a class without an indicator would change the fit.
    outcome = replace(outcome, baseline=outcome.baseline and model.takes_response)
    if np.ndim(y) == 1:
        outcome = replace(outcome, dimensions=None, coordinates=((_ONE_OUTCOME,),))
    data = replace(data, schema=replace(data.schema, blocks=(*others, outcome)))
    (_check_classes if has_classes else _check_numbers)(data)
    return replace(data, sources=keep_on_device(data.sources, data.backend))


def fit_to(estimator: Any, data: Dataset) -> Any:
    """Fit a model or a predictor to what `read_for` gave, and return it."""
    if is_predictor(estimator):
        return estimator.fit(data, None)
    return Model(estimator).fit(data).estimator


def _check_classes(data: Dataset) -> None:
    labels = (data.schema.blocks[-1].categories or {})[0]
    if len(labels) < 2:
        raise ValueError(f"y has only one class, {labels[0]!r}. A classifier needs two or more.")
    if odd := [label for label in labels if isinstance(label, float) and label % 1]:
        raise ValueError(
            f"y holds continuous values, such as {odd[0]!r}. Use MultiblockRegressor, or give "
            "the classes as text or whole numbers."
        )


def _check_numbers(data: Dataset) -> None:
    last = len(data.schema.blocks) - 1
    if len(shape := data.schema.blocks[last].shape) > 1:
        raise ValueError(f"y must be a vector or a matrix, but its rows have the shape {shape}.")
    for column in data.schema.blocks[last].categories or ():
        raise TypeError(
            f"y holds classes, in {describe(data.schema, last, column)}. Use "
            "MultiblockClassifier, or convert y to numbers."
        )


def class_array(labels: Sequence[Any]) -> Array:
    """Labels as a vector, of objects only if they have no one plain type."""
    same_type = len({type(label) for label in labels}) == 1 and np.ndim(labels[0]) == 0
    return np.array(labels) if same_type else np.fromiter(labels, object)


def is_vector(schema: Schema) -> bool:
    """Whether a predictor's outcome came without a column axis."""
    return schema.blocks[-1].coordinates == ((_ONE_OUTCOME,),)


def outcome_names(schema: Schema) -> Sequence[Any]:
    """A predictor's classes, or else the names or positions of its outcomes."""
    block = schema.blocks[-1]
    if block.categories:
        return block.categories[0]
    return (block.coordinates or [None])[0] or range(block.shape[0])


def response_values(data: Dataset, block: int = -1) -> Array:
    """The response, (n, q) on the host, with classes as codes and NaN where it is absent."""
    values = take_rows(data.sources[block], slice(0, data.n_rows), HOST).reshape(data.n_rows, -1)
    return on_host(values, data.present and data.present[block])


def class_codes(data: Dataset) -> Array | None:
    """(n,), −1 where it is unknown, if the response is one nominal column."""
    if data.schema.response is None:
        return None
    schema = data.schema.blocks[data.schema.response]
    if schema.shape != (1,) or not n_nominal_levels(schema, 0):
        return None
    return np.nan_to_num(response_values(data, data.schema.response)[:, 0], nan=-1).astype(np.intp)


def on_host(values: Array, present: Array | None) -> Array:
    """(..., n, H) in float64, with NaN in the rows that are not `present`."""
    values = to_host(values).astype(np.float64, copy=False)
    return values if present is None else np.where(to_host(present)[:, None], values, np.nan)
