"""Labelled predictions, and results whose last axis runs over something other than components."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw

from xgcca.inputs import labelling
from xgcca.inputs.dataset import Origin
from xgcca.inputs.reading import is_pandas, is_xarray
from xgcca_backends import Array


def named_columns(result: Any, names: Sequence[Any]) -> Any:
    """A result of `by_variable`, with outcomes in place of components."""
    if is_pandas(result):
        return result.set_axis(list(names), axis=1)
    if is_xarray(result):
        return result.rename(component="outcome").assign_coords(outcome=list(names))
    frame = nw.from_native(result, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return result
    return frame.rename(dict(zip(frame.columns[1:], map(str, names), strict=True))).to_native()


def one_column(result: Any, name: str) -> Any:
    """The same for a single column, whose axis is dropped unless the labels need a frame."""
    result = named_columns(result, [name])
    if is_pandas(result):
        return result[name]
    if is_xarray(result):
        return result.isel(outcome=0, drop=True)
    return result if nw.dependencies.is_into_dataframe(result) else result[..., 0]


def labelled_rows(
    values: Array, origin: Origin, names: Sequence[Any], by_class: bool, is_prediction: bool
) -> Any:
    """A head's output (n,) or (n, q), with the labels of pandas or xarray input."""
    if origin.index is None:
        # Classes may be text, which only NumPy holds.
        return values if by_class and is_prediction else labelling.plain(values, origin)
    result = labelling.by_row(values.reshape(len(values), -1), origin)
    if values.ndim == 1:
        return one_column(result, "prediction" if is_prediction else "decision")
    result = named_columns(result, names)
    if by_class and is_pandas(result):
        return import_module("xgcca.prediction.frames").ByClass(result)
    return result
