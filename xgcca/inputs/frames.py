"""Data frames as numbers. pandas is read natively, for its index and speed; others by narwhals."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np

from xgcca.inputs.block import Block, Labels
from xgcca_backends import Array

_IDENTIFIER_NAME = re.compile(r"(?i:(.*[_. ])?id|index|unnamed: 0)|.*[a-z]I[Dd]")
# Far quicker to test than the pattern, on a wide frame.
_IDENTIFIER_ENDINGS = ("id", "Id", "ID", "ndex", ": 0")

Column = tuple[Array, Labels | None]


def read_pandas(frame: Any, where: str) -> Block:
    names, dtypes = tuple(frame.columns.tolist()), frame.dtypes.tolist()
    # `count` compares by identity first, so a wide frame of one dtype costs no Python per column.
    distinct = set(dtypes[:1] if dtypes and dtypes.count(dtypes[0]) == len(dtypes) else dtypes)
    labels: dict[int, Labels] = {}
    if distinct and all(getattr(dtype, "fill_value", None) == 0 for dtype in distinct):
        values = frame.sparse.to_coo().tocsr()
    elif all(dtype.kind in "fiub" for dtype in distinct):
        values = _pandas_numbers(frame, distinct)
    else:
        values, labels = _mixed(
            [dtype.kind in "fiub" for dtype in dtypes],
            lambda columns: _pandas_numbers(frame.iloc[:, columns], distinct),
            lambda column: _pandas_column(frame.iloc[:, column], _column(where, names[column])),
            len(frame),
        )
    has_integers = any(dtype.kind in "iu" for dtype in distinct)
    serials = _serials(names, lambda column: dtypes[column].kind in "iu") if has_integers else ()
    return Block(
        values, "pandas", frame.index, coordinates=(names,), labels=labels, serials=serials
    )


def _pandas_numbers(frame: Any, dtypes: set[Any]) -> Array:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
        return frame.to_numpy(np.result_type(bool, *dtypes))
    return frame.to_numpy(np.float64, na_value=np.nan)


def _pandas_column(series: Any, where: str) -> Column:
    if hasattr(getattr(series.dtype, "pyarrow_dtype", None), "ordered"):
        series = series.array.__arrow_array__().to_pandas()
    dtype = series.dtype
    if dtype.name == "category":
        labels = tuple(dtype.categories.tolist())
        return _gappy(series.array.codes), Labels(labels, "ordinal" if dtype.ordered else "nominal")
    if dtype.kind not in "OUS":
        _refuse_dtype(dtype, where)
    try:
        codes, distinct = series.factorize()
    except TypeError:
        _refuse_dtype("list or array", where)
    return _objects(_gappy(codes), distinct.tolist(), where)


def _gappy(codes: Array) -> Array:
    return np.where(codes < 0, np.nan, codes)


def read_other_frame(native: Any, where: str) -> Block:
    frame = nw.from_native(native, eager_only=True)
    names, kind = tuple(frame.columns), str(frame.implementation)
    # Translating the dtype of each column would cost more than a fit of a wide frame.
    if (
        kind == "polars"
        and names
        and len(set(map(type, own := native.dtypes))) == 1
        and own[0].is_float()
    ):
        return Block(native.to_numpy(), kind, coordinates=(names,))
    dtypes = frame.schema.dtypes()
    values, labels = _mixed(
        [dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes],
        lambda columns: frame[:, columns].select(nw.all().cast(nw.Float64)).to_numpy(),
        lambda column: _other_column(frame[names[column]], _column(where, names[column])),
        len(frame),
    )
    serials = _serials(names, lambda column: dtypes[column].is_integer())
    return Block(values, kind, coordinates=(names,), labels=labels, serials=serials)


def _other_column(series: Any, where: str) -> Column:
    dtype = series.dtype
    if series.null_count() == len(series):
        return np.full(len(series), np.nan), None
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        _refuse_dtype(dtype, where)
    text = series.cast(nw.String)
    declared = None
    if dtype == nw.Enum:
        declared = dtype.categories
    # Before its version 1.32, polars called every Categorical ordered.
    elif not series.implementation.is_polars() and nw.is_ordered_categorical(series):
        declared = series.cat.get_categories().cast(nw.String).to_list()
    if declared is None:
        distinct = tuple(text.drop_nulls().unique(maintain_order=True).to_list())
        labels = Labels(distinct, "text" if dtype == nw.String else "nominal")
    else:
        labels = Labels(tuple(declared), "ordinal")
    codes = text.replace_strict(labels.values, range(len(labels.values)), return_dtype=nw.Float64)
    return codes.to_numpy(), labels


def read_objects(array: Array, where: str) -> Block:
    """A NumPy matrix of text or Python objects, as if it were a frame with no labels."""
    values, labels = _mixed(
        [False] * array.shape[1], None, partial(_object_column, array, where), len(array)
    )
    return Block(values, labels=labels)


def _object_column(array: Array, where: str, column: int) -> Column:
    where, seen = _column(where, column), {}  # type: ignore[var-annotated]
    try:
        codes = [
            np.nan if is_null(cell) else seen.setdefault(cell, len(seen))
            for cell in array[:, column].tolist()
        ]
    except TypeError:
        _refuse_dtype("list or array", where)
    return _objects(np.array(codes, float), list(seen), where)


def is_null(cell: Any) -> bool:
    # NaN is not equal to itself, and pd.NA cannot say whether it is.
    equal = cell == cell
    return cell is None or not (equal is True or equal is np.True_)


def is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal | np.bool_)


def _objects(codes: Array, distinct: Sequence[Any], where: str) -> Column:
    """A column of Python objects: numbers if they all are, else text."""
    if all(map(is_number, distinct)):
        numbers = np.array([*distinct, np.nan], float)
        return numbers[np.nan_to_num(codes, nan=-1).astype(np.intp)], None
    for value in distinct:
        if not (isinstance(value, str | bytes) or is_number(value)):
            _refuse_dtype(type(value).__name__, where)
    return codes, Labels(tuple(distinct), "text")


def _mixed(
    numeric: list[bool],
    read_numbers: Callable[[list[int]], Array] | None,
    read_column: Callable[[int], Column],
    n_rows: int,
) -> tuple[Array, dict[int, Labels]]:
    values, labels = np.empty((n_rows, len(numeric)), order="F"), {}
    if read_numbers is not None and (columns := np.flatnonzero(numeric).tolist()):
        values[:, columns] = read_numbers(columns)
    for column in np.flatnonzero(np.logical_not(numeric)).tolist():
        values[:, column], found = read_column(column)
        if found is not None:
            labels[column] = found
    return values, labels


def _column(where: str, name: Any) -> str:
    return f"{where}, column {name!r}"


def _refuse_dtype(dtype: Any, where: str) -> NoReturn:
    raise TypeError(
        f"The values in {where} are of type {dtype}, which is neither a real number nor a label. "
        "Leave the column out, or convert it (a date to days since a start, say)."
    )


def _serials(names: tuple[Any, ...], is_integer: Callable[[int], bool]) -> tuple[int, ...]:
    return tuple(
        column
        for column, name in enumerate(names)
        if isinstance(name, str)
        and name.endswith(_IDENTIFIER_ENDINGS)
        and _IDENTIFIER_NAME.fullmatch(name)
        and is_integer(column)
    )
