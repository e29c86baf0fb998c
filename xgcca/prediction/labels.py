"""Labelled predictions, and results whose last axis runs over something other than components."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw

from xgcca.core.tables import table_of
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
    values: Array, origin: Origin, names: Sequence[Any], is_prediction: bool, library: str | None
) -> Any:
    """A head's output (n,) or (n, q), in a `library`, or with any row labels that the input had."""
    if library == "default" or (library is None and origin.index is None):
        return values
    if library is not None:
        origin = replace(origin, libraries=(library,), outcome=False)
    columns = values.reshape(len(values), -1)
    if values.ndim == 1:
        names = ["prediction" if is_prediction else "decision"]
    if library == "polars":
        return table_of([dict(zip(map(str, names), columns.T, strict=True))], library)
    result = labelling.by_row(columns, origin)
    if values.ndim == 1:
        return one_column(result, names[0])
    result = named_columns(result, names)
    if is_pandas(result) and not is_prediction:
        return import_module("xgcca.prediction.frames").ByClass(result)
    return result
