"""Between a model and JSON beside plain arrays. Decoding can build only the types named here.

A JSON object always has one key, which says what it stands for; everything else is itself.
"""

import datetime
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from importlib import import_module
from math import isfinite
from typing import Any
from uuid import UUID

import array_api_compat as compat
import numpy as np
from narwhals import dependencies as frames
from scipy import sparse

from xgcca.saving.fields import ESTIMATORS, RECORDS
from xgcca_backends import HOST, Array, Backend, to_host

_STATE = ("_fitted", "_sklearn_output_config")
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


_ESTIMATOR_NAMES = {cls: name for name, (cls, *_) in ESTIMATORS.items()}
_RECORD_NAMES = {record.cls: name for name, record in RECORDS.items()}


def is_estimator(value: Any) -> bool:
    return type(value) in _ESTIMATOR_NAMES


def _is_plain(items: list[Any]) -> bool:
    """Whether a list is its own JSON, as a million row labels may be."""
    return set(map(type, items)) <= {str, int}


class FileEncoder:
    """Turns values into JSON, and collects their arrays in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def encode(self, value: Any, path: str) -> Any:
        """`path` says where the value is, for the error if it cannot be stored."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
            value = value.item()
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float):
            return value if isfinite(value) else {"float": [repr(value)]}
        if type(value) is list:
            return value if _is_plain(value) else [self.encode(item, path) for item in value]
        if name := _RECORD_NAMES.get(type(value)):
            fields = {field: getattr(value, field) for field in RECORDS[name].forms}
            return {"record": [name, self._named(fields, path)]}
        if name := _ESTIMATOR_NAMES.get(type(value)):
            settings = self._named(value.get_params(deep=False), path)
            state = [vars(value).get(attribute) for attribute in _STATE]
            return {"estimator": [name, settings, *self.encode(state, path)]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"objects": [self.encode(value.ravel().tolist(), path), list(value.shape)]}
        if compat.is_array_api_obj(value) and not isinstance(value, type):
            self.arrays.append(to_host(value))
            return {"array": [len(self.arrays) - 1]}
        if (described := _describe(value)) is None:
            raise TypeError(
                f"The model cannot be saved: {path} holds {_what(value)}, and a model file "
                "holds only data, so that loading it runs no code. Use a built-in setting, or "
                "pickle the model."
            )
        return {described[0]: self.encode(described[1], path)}

    def _named(self, values: dict[str, Any], path: str) -> list[Any]:
        return [[name, self.encode(value, f"{path}.{name}")] for name, value in values.items()]


def _what(value: Any) -> str:
    if callable(value):
        return f"the function {getattr(value, '__name__', repr(value))}"
    return f"an object of type {type(value).__name__}"


def _describe(value: Any) -> tuple[str, list[Any]] | None:
    """The tag of a value and the arguments that rebuild it, if it is of a known type."""
    if type(value).__module__.startswith("pandas"):
        return _describe_pandas(value)
    match value:
        case tuple():
            return "tuple", list(value)
        case Mapping():
            return "dict", [[key, item] for key, item in value.items()]
        case range():
            return "range", [value.start, value.stop, value.step]
        case bytes():
            return "bytes", [value.hex()]
        case Decimal():
            return "decimal", [str(value)]
        case datetime.date():
            return "datetime" if isinstance(value, datetime.datetime) else "date", [
                value.isoformat()
            ]
        case datetime.time():
            return "time", [value.isoformat()]
        case datetime.timedelta():
            return "duration", [value.days, value.seconds, value.microseconds]
        case UUID():
            return "uuid", [value.hex]
        case Backend():
            return "host", []
        case np.random.RandomState():
            return "random_state", [value.get_state(legacy=False)]
        case np.random.Generator():
            return "generator", [value.bit_generator.state]
    if sparse.issparse(value):
        cells = value.tocoo()
        return "sparse", [cells.data, cells.row, cells.col, cells.shape]
    # A dtype of any array library is stored by its name.
    name = getattr(value, "__name__", str(value)).rpartition(".")[2]
    return ("dtype", [name]) if name in ("float", "float32", "float64") else None


def _describe_pandas(value: Any) -> tuple[str, list[Any]] | None:
    pandas = sys.modules["pandas"]
    if frames.is_pandas_dataframe(value):
        return "frame", [value.to_numpy(), value.index, value.columns]
    if frames.is_pandas_series(value):
        return "series", [value.to_numpy(), value.index]
    if isinstance(value, pandas.RangeIndex):
        return "index", [range(value.start, value.stop, value.step), None, value.name]
    if isinstance(value, pandas.MultiIndex):
        return "multi_index", [value.get_level_values(level) for level in range(value.nlevels)]
    if isinstance(value, pandas.Index):
        if isinstance(value.dtype, np.dtype):
            return "index", [value.to_numpy(), None, value.name]
        return "index", [value.tolist(), _dtype_name(value), value.name]
    if isinstance(value, pandas.Timestamp):
        return "timestamp", [value.asm8, _zone(value)]
    if isinstance(value, pandas.Timedelta):
        return "timedelta", [value.asm8]
    if isinstance(value, pandas.Interval):
        return "interval", [value.left, value.right, value.closed]
    if isinstance(value, pandas.Period):
        return "period", [value.ordinal, value.freqstr]
    return ("float", ["nan"]) if value is pandas.NA or value is pandas.NaT else None


def _dtype_name(index: Any) -> str | None:
    """None, if pandas does not know the type by its name. It then infers one from the labels."""
    try:
        _pandas().Index([], str(index.dtype))
    except (TypeError, ValueError, NotImplementedError):
        return None
    return str(index.dtype)


def _zone(instant: Any) -> Any:
    """The key of a named time zone, or else the instant's offset from UTC."""
    key = getattr(instant.tz, "key", None) or getattr(instant.tz, "zone", None)
    return instant.tz and (key or str(datetime.timezone(instant.utcoffset())))


def _pandas() -> Any:
    return import_module("pandas")


def _timestamp(instant: Array, zone: str | None) -> Any:
    naive = _pandas().Timestamp(instant[()])
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(zone)


def _objects(items: list[Any], shape: list[int]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _bit_generator(state: dict[str, Any]) -> Any:
    generator = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[
        state["bit_generator"]
    ]()
    generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> Any:
    result = np.random.RandomState(_bit_generator(state))
    result.set_state(state)
    return result


_BUILDERS: dict[str, Callable[..., Any]] = {
    "float": float,
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "range": range,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "duration": datetime.timedelta,
    "uuid": UUID,
    "dtype": str,
    "host": lambda: HOST,
    "objects": _objects,
    "random_state": _random_state,
    "generator": lambda state: np.random.Generator(_bit_generator(state)),
    "sparse": lambda cells, rows, columns, shape: sparse.csr_array((cells, (rows, columns)), shape),
    "frame": lambda cells, index, columns: _pandas().DataFrame(cells, index, columns),
    "series": lambda cells, index: _pandas().Series(cells, index),
    "index": lambda labels, dtype, name: _pandas().Index(
        labels, dtype, name=name, tupleize_cols=False
    ),
    "multi_index": lambda *levels: _pandas().MultiIndex.from_arrays(levels),
    "timestamp": _timestamp,
    "timedelta": lambda duration: _pandas().Timedelta(duration[()]),
    "interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
}


class FileDecoder:
    """Rebuilds what `FileEncoder` stored. Malformed input raises a built-in exception."""

    def __init__(self, read_array: Callable[[int], Array], backend: str | None) -> None:
        self._backend = backend
        self._builders: dict[str, Callable[..., Any]] = {
            **_BUILDERS,
            "array": read_array,
            "record": _record,
            "estimator": self._estimator,
        }

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return node if _is_plain(node) else [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, arguments),) = node.items()
        return self._builders[tag](*self.decode(arguments))

    def _estimator(self, name: str, settings: list[Any], *state: Any) -> Any:
        own = dict(settings)
        estimator = ESTIMATORS[name][0](
            **own | ({"backend": self._backend} if "backend" in own else {})
        )
        vars(estimator).update(
            pair for pair in zip(_STATE, state, strict=True) if pair[1] is not None
        )
        return estimator


def _record(name: str, fields: list[Any]) -> Any:
    cls, forms = RECORDS[name]
    if odd := forms.keys() ^ dict(fields).keys():
        raise ValueError(f"the fields {sorted(odd)} of a {name} are missing or unknown")
    return cls(**dict(fields))
