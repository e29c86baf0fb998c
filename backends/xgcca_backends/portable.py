"""Sending sources to another process: a file goes by its name, and is opened again there.

HDF5 objects do not pickle, a pickled memory map is a copy of the file, and joblib's own way with
memory maps scrambles a transposed one.
"""

import io
import mmap
import os
import pickle
import sys
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import cloudpickle
import numpy as np


@dataclass(frozen=True)
class Portable:
    """Any object, closures included, in a form that pickles. Calling it calls the object."""

    value: Any
    context: Context = field(default_factory=copy_context)
    """For calls from other threads, which would not know the current Dask client."""

    def __call__(self, *arguments: Any) -> Any:
        return self.context.copy().run(self.value, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        _Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(self.value)
        return _loaded, (stream.getvalue(),)


def _loaded(message: bytes) -> Portable:
    return Portable(pickle.loads(message))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and (whole := _named_map(value)) is not None:
            start = whole.offset + value.ctypes.data - whole.ctypes.data
            layout = value.shape, value.dtype, start, value.strides
            return _mapped, (type(value), whole.filename, *layout)
        if _is_hdf5(value):
            if value.name is not None and os.path.isfile(path := value.file.filename):
                value.file.flush()
                is_file = value.id == value.file.id
                return _opened, (os.path.abspath(path), None if is_file else value.name)
            return np.asarray, (value[...],)
        return super().reducer_override(value)


def is_in_a_file(value: Any) -> bool:
    """An HDF5 object, or a view of a memory map."""
    return _is_hdf5(value) or (isinstance(value, np.ndarray) and _named_map(value) is not None)


def _is_hdf5(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("h5py"), "HLObject", ()))


def _named_map(array: Any) -> Any:
    """The memory map that an array is a view of, if another process can open the same."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    is_map = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)
    # Changes to a copy-on-write map are not in its file.
    return array if is_map and array.mode != "c" and os.path.isfile(array.filename or "") else None


def _mapped(kind: Any, path: str, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides).view(kind)


def _opened(path: str, name: str | None) -> Any:
    try:
        file = import_module("h5py").File(path, "r")
    except BlockingIOError:
        # The sender has it open for writing, and has flushed it.
        file = import_module("h5py").File(path, "r", locking=False)
    return file if name is None else file[name]
