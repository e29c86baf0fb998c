"""A stand-in for CuPy that computes with NumPy. Put this directory on PYTHONPATH to use it.

It has two devices, and refuses what would fail or race on a real one: implicit conversion to
NumPy, mixing with host arrays, work on a device that is not current, solves that broadcast, and
memory used across streams in no fixed order. Its factorisations fail silently, as CuPy's do.
It has only the names in real_names.toml, and `device_counts` counts what it is asked to do.
It shows nothing about speed, real kernels or rounding.
"""

import builtins
import operator
import sys
import threading
import tomllib
from collections import Counter
from pathlib import Path
from types import ModuleType, SimpleNamespace

import device_counts
import numpy as np
from scipy import linalg as host_linalg

__version__ = "14.0.0+mock"

_REAL_NAMES = tomllib.loads(Path(__file__).with_name("real_names.toml").read_text())
_UNKNOWN_KEYWORDS = {"correction", "device", "initial", "like", "stable", "where"}
# The host must learn the size of these results.
_WAITING = {"argwhere", "bincount", "flatnonzero", "nonzero", "pinv", "unique"}


class _Current(threading.local):
    """The devices and streams that a thread has entered."""

    devices, streams = (0,), ()


_current = _Current()
# For each stream, how many of its operations the host has waited for.
_finished = Counter()


class Device:
    mem_info = (1 << 30, 1 << 30)

    def __init__(self, device=None):
        self.id = _current.devices[-1] if device is None else getattr(device, "id", device)

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        if self.id not in (0, 1):
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _current.devices = (*_current.devices, self.id)
        return self

    def __exit__(self, *error):
        _current.devices = _current.devices[:-1]

    def synchronize(self):
        _null.synchronize()


class Event(Counter):
    """For each stream, how many of its operations come before this point."""

    def synchronize(self):
        _finished.__ior__(self)


class Stream:
    def __init__(self, non_blocking=False):
        self.clock, self.freed = Event(), Event()

    def __enter__(self):
        _current.streams = (*_current.streams, self)

    def __exit__(self, *error):
        _current.streams = _current.streams[:-1]

    def record(self):
        return Event(self.clock)

    def wait_event(self, event):
        self.clock |= event

    def synchronize(self):
        self.clock.synchronize()

    def launch(self, after, fault):
        if not after <= self.clock | _finished:
            raise RuntimeError(f"race: {fault}")
        self.clock[self] += 1
        return self.record()


_null = Stream()


def _current_stream():
    return (_null, *_current.streams)[-1]


class _Upload:
    """Memory filled on a side stream. Once dropped, that stream's next copy may take it."""

    def __init__(self, stream):
        self.stream, self.used = stream, Event()
        self.filled = self.used = stream.launch(stream.freed, "overwrites memory still in use")

    def __del__(self):
        self.stream.freed |= self.used


class ndarray:
    __array_ufunc__ = __hash__ = None

    def __init__(self, values, upload=None):
        self._values, self._upload, self.device = np.asarray(values), upload, Device()

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __reduce__(self):
        return asarray, (self.get(),)

    def get(self):
        device_counts.note_read()
        return self._values.copy()

    def __getitem__(self, key):
        """Indices, unlike operands, may come from the host."""
        parts = key if isinstance(key, tuple) else (key,)
        key = tuple(_upload(part) if isinstance(part, np.ndarray) else part for part in parts)
        _read_masks(key)
        # With an ellipsis, a single cell is a view, as it is in CuPy.
        key += () if builtins.any(part is Ellipsis for part in key) else (Ellipsis,)
        return _on_device(operator.getitem)(self, key)

    def __setitem__(self, key, values):
        _read_masks(key)
        operands = [self]
        key, values = _unwrap((key, values), operands)
        _launch_on(operands)
        self._values[key] = values
        device_counts.note_operation(self._values[key].nbytes)

    def __array_function__(self, function, types, arguments, keywords):
        return globals()[function.__name__](*arguments, **keywords)

    def __len__(self):
        return len(self._values)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "nbytes", "itemsize", "flags"):
            return getattr(self._values, name)
        if name in ("T", "mT"):
            return _on_device(getattr)(self, name)
        if name in ("astype", "copy", "reshape", "transpose", "sum", "any", "all", "max", "min"):
            return lambda *a, **k: _on_device(getattr(np.ndarray, name))(self, *a, **k)
        raise AttributeError(name)


def _read_masks(key):
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, ndarray) and part.dtype == np.bool_:
            device_counts.note_read()


def _unwrap(value, operands):
    if isinstance(value, ndarray):
        operands.append(value)
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, operands) for item in value)
    return value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(value)
    return tuple(map(_wrap, value)) if isinstance(value, tuple) else value


def _launch_on(operands):
    for operand in operands:
        if operand.device != Device():
            raise ValueError(f"the array is on device {operand.device.id}, not the current one")
        if upload := operand._upload:
            upload.used = _current_stream().launch(upload.filled, "reads an unfinished copy")


def _count_copies(factors):
    """A product of matrices copies a strided factor, and one of stacks any not in C order."""
    is_stacked = builtins.any(factor.ndim > 2 for factor in factors)
    for factor in factors:
        if not (factor.flags.c_contiguous or (factor.flags.f_contiguous and not is_stacked)):
            device_counts.note_operation(factor.nbytes)


def _on_device(function):
    name = getattr(function, "__name__", "")
    in_place = name.startswith("__i") and name != "__invert__"

    def run(*arguments, **keywords):
        if unknown := _UNKNOWN_KEYWORDS & keywords.keys():
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
        operands = []
        arguments = _unwrap(arguments, operands)
        keywords = {key: _unwrap(value, operands) for key, value in keywords.items()}
        with np.errstate(all="ignore"):
            result = _wrap(function(*arguments, **keywords))
        written = []
        for array in result if isinstance(result, tuple) else (result,):
            if not isinstance(array, ndarray):
                continue
            base = next((o for o in operands if _is_view(array._values, o._values)), None)
            if base is not None:
                array.device, array._upload = base.device, base._upload
            if base is None or in_place or keywords.get("out") is not None:
                written.append(array.nbytes)
        if written or name == "at":
            _launch_on(operands)
            if "matmul" in name:
                _count_copies(operands[:2])
            if not name.startswith("empty"):
                device_counts.note_operation(builtins.sum(written))
            if name in _WAITING:
                device_counts.note_read()
        return result

    return run


def _is_view(values, of):
    return values is of or np.may_share_memory(values, of)


def _read_as(convert):
    return lambda self: convert(self.get())


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():  # noqa: SIM905
    for _form in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(ndarray, _form, _on_device(getattr(np.ndarray, _form)))
for _name in "lt le gt ge eq ne neg abs invert".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name, _convert in [("bool", bool), ("int", int), ("float", float), ("index", operator.index)]:
    setattr(ndarray, f"__{_name}__", _read_as(_convert))


def _functions_of(module):
    names = _REAL_NAMES[module.__name__.replace("numpy", "cupy")].split()
    members = {name: getattr(module, name) for name in names if hasattr(module, name)}
    return {
        name: _on_device(member) if callable(member) and not isinstance(member, type) else member
        for name, member in members.items()
        if name not in ("ndarray", "bool")
    }


def _module(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)
    return module


def _upload(values, dtype=None, copy=None):
    if isinstance(values, ndarray):
        return values.astype(dtype or values.dtype, copy=bool(copy))
    stream, values = _current_stream(), np.array(values, dtype=dtype)
    device_counts.note_operation(values.nbytes)
    return ndarray(values, None if stream is _null else _Upload(stream))


def _with_host_indices(gather):
    return lambda source, indices, axis=None: gather(source, _upload(indices), axis=axis)


def _cholesky(matrices):
    factor = np.vectorize(lambda m: host_linalg.lapack.dpotrf(m, 1)[0], signature="(p,p)->(p,p)")
    return factor(matrices).astype(matrices.dtype)


def _inverse(matrices):
    def invert(matrix):
        return host_linalg.lapack.dgetri(*host_linalg.lapack.dgetrf(matrix)[:2])[0]

    return np.vectorize(invert, signature="(p,p)->(p,p)")(matrices).astype(matrices.dtype)


def _without_broadcasting(solve):
    def checked(matrices, right, **keywords):
        if right.ndim > 1 and matrices.shape[:-1] != right.shape[:-1]:
            raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
        return solve(matrices, right, **keywords)

    return _on_device(checked)


def ElementwiseKernel(inputs, output, body, name):
    """Runs a body of one plain assignment as Python."""

    def kernel(*arrays):
        scope = dict(zip(inputs.replace("T ", "").split(", "), arrays, strict=True))
        if len({array.dtype for array in arrays}) > 1:
            raise TypeError("Type is mismatched")
        exec(body, {"T": arrays[0].dtype.type}, scope)
        return scope[output.removeprefix("T ")]

    return _on_device(kernel)


def ReductionKernel(inputs, output, mapping, reduction, assignment, identity, name):
    """Runs a sum of one plain expression as Python."""
    assert (reduction, identity) == ("a + b", "0")

    def kernel(*arrays, axis):
        if len({array.dtype for array in arrays}) > 1:
            raise TypeError("Type is mismatched")
        scope = dict(zip(inputs.replace("T ", "").split(", "), arrays, strict=True))
        return np.sum(eval(mapping, scope), axis=axis)

    return _on_device(kernel)


def _syrk(trans, a):
    """The upper triangle. CuPy copies an operand in C order, and misreads a strided one."""
    if not a.flags.f_contiguous:
        raise ValueError("the operand of syrk should be in Fortran order")
    return np.triu(a @ a.T if trans == "N" else a.T @ a)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)


globals().update(_functions_of(np))
array = asarray = _upload
take = _with_host_indices(_on_device(np.take))
globals()["add"].at = _on_device(np.add.at)
linalg = _module("cupy.linalg", **_functions_of(np.linalg))
linalg.cholesky, linalg.solve = _on_device(_cholesky), _without_broadcasting(np.linalg.solve)
linalg.inv = _on_device(_inverse)
cublas = _module("cupy.cublas", syrk=_on_device(_syrk))
fft = _module("cupy.fft", **_functions_of(np.fft))
cuda = _module("cupy.cuda", Device=Device, Stream=Stream, get_current_stream=_current_stream)
cuda.device = _module("cupy.cuda.device", Device=Device)
cuda.runtime = SimpleNamespace(
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda device: {"name": b"Mock GPU"},
    driverGetVersion=lambda: 0,
    runtimeGetVersion=lambda: 0,
)
