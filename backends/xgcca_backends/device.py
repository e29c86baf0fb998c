"""An array library and one of its devices, and how arrays move between them."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, TypeAlias, cast

import array_api_compat as compat
import numpy as np
from scipy import sparse

Array: TypeAlias = Any
"""An array of any Array API library. The standard has no common static type."""

# Dispatch costs as much as a small product, so NumPy skips it. NumPy 2 follows the standard.
_NUMPY_TYPES = (np.ndarray, np.generic)


def is_sparse_matrix(value: Any) -> bool:
    """Of SciPy or of CuPy."""
    return type(value) is not np.ndarray and (sparse.issparse(value) or _is_cupy_sparse(value))


def _is_cupy_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("cupyx.scipy.sparse")


def namespace(array: Array) -> Any:
    """The Array API namespace of an array."""
    return (
        np if isinstance(array, _NUMPY_TYPES) else _module(compat.array_namespace(array).__name__)
    )


@cache
def _module(name: str) -> Any:
    return import_module(
        "xgcca_backends.cupy_namespace" if name == "array_api_compat.cupy" else name
    )


@dataclass(frozen=True)
class Backend:
    """Creates arrays on one device. Floating arrays are float64 unless told otherwise."""

    module: str
    device: Any

    @cached_property
    def xp(self) -> Any:
        return _module(self.module)

    def __reduce__(self) -> tuple[Any, ...]:
        return Backend, (self.module, self.device)

    def __hash__(self) -> int:
        # CuPy's devices cannot be hashed.
        return hash(str(self))

    def __str__(self) -> str:
        """As `backend=` spells it: "numpy", "cupy:1", "torch:cpu"."""
        device = getattr(self.device, "id", self.device)
        return "numpy" if self.library == "numpy" else f"{self.library}:{device}"

    @cached_property
    def library(self) -> str:
        return self.module.removeprefix("array_api_compat.")

    @property
    def cuda(self) -> Any:
        """The code that only CuPy runs, imported on first use."""
        return import_module("xgcca_backends.cuda")

    @cached_property
    def is_gpu(self) -> bool:
        return self.library == "cupy" or getattr(self.device, "type", None) == "cuda"

    def activate(self) -> AbstractContextManager[Any]:
        """The context in which to compute.

        CuPy allocates and launches on the current device, whatever `device=` says. PyTorch's
        autocast would round every product to 16 bits.
        """
        if self.library == "torch":
            return cast(
                AbstractContextManager[Any], self.xp.autocast(self.device.type, enabled=False)
            )
        return self.device if self.library == "cupy" else nullcontext()

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        """Bring Python numbers, or an array of any library, here. Copies only if it must."""
        if isinstance(dtype, str):
            dtype = getattr(self.xp, dtype)
        if self.library == "numpy":
            return np.asarray(to_host(values), dtype=dtype)
        if compat.is_dask_array(values):
            values = values.compute()
        if _is_cupy_sparse(values) and backend_of(values) == self:
            values = values.toarray()
        if compat.is_array_api_obj(values) and backend_of(values) == self:
            values = values.detach() if self.library == "torch" else values
            return self.xp.asarray(values, dtype=dtype, device=self.device)
        host = to_host(values)
        # Files may be big-endian, which only NumPy reads.
        host = host.astype(host.dtype.newbyteorder("="), copy=False)
        if self.library == "torch":
            # PyTorch cannot view read-only memory or negative strides.
            host = np.require(host, requirements=["C", "W"])
        return self.xp.asarray(host, dtype=dtype, device=self.device)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any = None) -> Array:
        return self.xp.full(shape, value, dtype=dtype or self.xp.float64, device=self.device)

    def zeros(self, shape: tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float64, device=self.device)

    def eye(self, size: int, dtype: Any = None) -> Array:
        return self.xp.eye(size, dtype=dtype or self.xp.float64, device=self.device)

    def arange(self, size: int, dtype: Any = None) -> Array:
        """0, 1, ..., size − 1, as int64 unless told otherwise."""
        return self.xp.arange(size, dtype=dtype or self.xp.int64, device=self.device)


HOST = Backend("numpy", "cpu")


def backend_of(array: Any) -> Backend:
    """Where an array lives. Anything that is read in chunks counts as living on the host."""
    if isinstance(array, _NUMPY_TYPES):
        return HOST
    if not compat.is_array_api_obj(array):
        return backend_of(array.data) if _is_cupy_sparse(array) else HOST
    if compat.is_dask_array(array):
        return backend_of(array._meta)
    return Backend(compat.array_namespace(array).__name__, compat.device(array))


def to_host(array: Any) -> Array:
    """A NumPy array with the same values. From a GPU this waits for the device."""
    if isinstance(array, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(array), np.nan, array.data)
    if isinstance(array, (*_NUMPY_TYPES, list, tuple, float, int)):
        return np.asarray(array)
    if compat.is_dask_array(array):
        return to_host(array.compute())
    if compat.is_cupy_array(array) or _is_cupy_sparse(array):
        return to_host(array.get())
    if sparse.issparse(array):
        return array.toarray()
    if compat.is_torch_array(array):
        return array.detach().cpu().numpy()
    if backend_of(array).library == "array_api_strict":
        return np.from_dlpack(array.to_device(namespace(array).Device("CPU_DEVICE")))
    return np.asarray(array)


def read(array: Array) -> Any:
    """An array as Python numbers or nested lists: the only way a solver reads from a device."""
    return to_host(array).tolist()
