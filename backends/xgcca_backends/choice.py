"""From the `backend=` argument and the input to a backend."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from xgcca_backends.device import HOST, Backend, backend_of

# Below about this many floating-point operations, launches and copies outweigh a GPU's gain.
_GPU_WORTHY_FLOPS = 1e10

_INSTALL = {
    "cupy": 'install the "cuda12" or "cuda13" extra of xgcca, whichever matches the driver',
    "torch": "run `pip install torch`",
}


def choose_backend(requested: str | None, arrays: Sequence[Any], flops: float = 0.0) -> Backend:
    """The backend to compute on. `flops`, a rough size of the job, guides only `"auto"`."""
    if requested is None or requested == "auto":
        devices = {str(backend): backend for backend in map(backend_of, arrays) if backend != HOST}
        if len(devices) > 1:
            raise ValueError(
                f"The blocks live in different places ({', '.join(devices)}). "
                "Move them to one, or choose with backend=."
            )
        if devices:
            return devices.popitem()[1]
        if requested == "auto" and flops >= _GPU_WORTHY_FLOPS and why_unusable("cupy") is None:
            return _open("cupy")
        return HOST
    library = requested.partition(":")[0] if isinstance(requested, str) else None
    if requested != "numpy" and library not in _INSTALL:
        raise ValueError(
            f"backend={requested!r} is unknown. Use None, 'auto', 'numpy', 'cupy', 'cupy:1', "
            "'torch' or 'torch:cuda:0'."
        )
    if (reason := why_unusable(requested)) is not None:
        raise ValueError(f"backend={requested!r} is not usable: {reason}")
    return _open(requested)


def why_unusable(name: str) -> str | None:
    """None if a small product runs on the named backend, else the cause and the remedy."""
    try:
        backend = _open(name)
        with backend.activate():
            float((backend.eye(2) @ backend.eye(2))[0, 0])
    except ImportError as error:
        return f"{error}; {_INSTALL[name.partition(':')[0]]}."
    except (RuntimeError, AssertionError, ValueError) as error:
        return f"{error}; check the device and its driver."
    return None


def _open(name: str) -> Backend:
    library, _, device = name.partition(":")
    if library == "numpy":
        return HOST
    module = import_module(library)
    if library == "cupy":
        return Backend("array_api_compat.cupy", module.cuda.Device(int(device) if device else None))
    return backend_of(module.empty(0, device=device or "cpu"))
