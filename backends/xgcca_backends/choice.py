"""From the `backend=` argument and the input to a backend."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from xgcca_backends.device import HOST, Backend, backend_of
from xgcca_backends.rows import is_distributed

# Below about this many floating-point operations, launches and copies outweigh a GPU's gain.
_GPU_WORTHY_FLOPS = 1e10

_INSTALL = {
    "cupy": 'in the xgcca checkout, run `pip install ".[cuda12]"` or `pip install ".[cuda13]"`, '
    "whichever matches the driver",
    "torch": "run `pip install torch`",
}


def choose_backend(requested: str | None, arrays: Sequence[Any], flops: float = 0.0) -> Backend:
    """The backend to compute on. `flops`, a rough size of the job, guides only `"auto"`."""
    devices = {str(backend): backend for backend in map(backend_of, arrays) if backend is not HOST}
    if requested is None or requested == "auto":
        if len(devices) > 1:
            raise ValueError(
                f"The blocks live in different places ({', '.join(devices)}). "
                "Move them to one, or choose with backend=."
            )
        if devices:
            return devices.popitem()[1]
        # This machine's GPU says nothing about those of a cluster's workers.
        worthy = requested == "auto" and flops >= _GPU_WORTHY_FLOPS and not is_distributed(arrays)
        return _open("cupy") if worthy and why_unusable("cupy") is None else HOST
    if requested == "numpy":
        return HOST
    library = requested.partition(":")[0] if isinstance(requested, str) else None
    if library not in _INSTALL:
        raise ValueError(
            f"backend={requested!r} is unknown. Use None, 'auto', 'numpy', 'cupy', 'cupy:1', "
            "'torch' or 'torch:cuda:0'."
        )
    # A library named without a device means the device that its blocks are already on.
    if len(homes := [backend for backend in devices.values() if backend.library == requested]) == 1:
        return homes[0]
    if (reason := why_unusable(requested)) is not None:
        raise ValueError(f"backend={requested!r} is not usable: {reason}")
    return _open(requested)


def why_unusable(name: str) -> str | None:
    """None if a small product runs on the named backend, else the cause and the remedy."""
    if name.startswith("torch:mps"):
        return "Apple's GPUs have no float64, which the solvers need; use backend='numpy'."
    try:
        backend = _open(name)
        with backend.activate():
            float((backend.eye(2) @ backend.eye(2))[0, 0])
    except ImportError as error:
        return f"{error}; {_INSTALL[name.partition(':')[0]]}."
    except Exception as error:  # Drivers, compilers and libraries each have errors of their own.
        return f"{error}; check the device and its driver."
    return None


def device_names(library: str) -> dict[str, str]:
    """For a usable library: each `backend=` that it offers, and the hardware behind it."""
    module = import_module(library)
    if library == "cupy":
        runtime = module.cuda.runtime
        return {
            f"cupy:{index}": f"{runtime.getDeviceProperties(index)['name'].decode()}, "
            f"CuPy {module.__version__}"
            for index in range(runtime.getDeviceCount())
        }
    gpus = range(module.cuda.device_count() if library == "torch" else 0)
    return {library: "CPU"} | {f"torch:cuda:{i}": module.cuda.get_device_name(i) for i in gpus}


def _open(name: str) -> Backend:
    library, _, device = name.partition(":")
    if library == "numpy":
        return HOST
    module = import_module(library)
    if library == "cupy":
        return Backend("array_api_compat.cupy", module.cuda.Device(int(device) if device else None))
    return backend_of(module.empty(0, device=device or "cpu"))
