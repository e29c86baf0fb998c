import os
import sys
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from xgcca_backends import HOST, backend_of, choose_backend
from xgcca_backends.choice import device_names, why_unusable

SHARED_REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        threadpool_limits(1)


def strict_backend():
    """A device other than the default, on which mixing with host arrays is an error."""
    strict = pytest.importorskip("array_api_strict")
    return backend_of(strict.zeros(1, device=strict.Device("device1")))


@pytest.fixture(params=["numpy", "strict", "torch", "cupy"])
def backend(request):
    """Each array library in turn. Put inputs there with `backend.asarray`."""
    if request.param == "numpy":
        return HOST
    if request.param == "strict":
        return strict_backend()
    if (reason := why_unusable(request.param)) is not None:
        pytest.skip(f"{request.param}: {reason}")
    return choose_backend(request.param, [])


@pytest.fixture
def gpu():
    """CuPy's last device: where there are several, not the current one."""
    if (reason := why_unusable("cupy")) is not None:
        pytest.skip(f"cupy: {reason}")
    return choose_backend(list(device_names("cupy"))[-1], [])


@pytest.fixture(params=["cupy"])
def counting(gpu):
    """`with counting() as counts` counts operations, reads and bytes on the stand-in, `gpu`."""
    return pytest.importorskip("device_counts").counting


class DeviceReads(list):
    """One "file:line operation" for each call that would make the host wait for a GPU."""

    def __init__(self, backend):
        super().__init__()
        self.backend = backend

    def during(self, call):
        """The reads that a call makes, and its result."""
        before = len(self)
        result = call()
        return self[before:], result


@pytest.fixture
def device_reads(monkeypatch):
    """Records the waits for `device_reads.backend`, where the inputs must be put."""
    reads = DeviceReads(strict_backend())
    xp = reads.backend.xp
    array_type = type(xp.zeros(1))

    def on_device(value):
        return isinstance(value, array_type) and value.device == reads.backend.device

    def is_mask(key):
        keys = key if isinstance(key, tuple) else (key,)
        return any(on_device(part) and part.dtype == xp.bool for part in keys)

    def watch(owner, name, waits=lambda first, *rest: on_device(first)):
        original = getattr(owner, name)

        def watched(*arguments, **keywords):
            frame = sys._getframe(1)
            from_outside = not frame.f_globals["__name__"].startswith("array_api_strict")
            if from_outside and waits(*arguments):
                while frame.f_globals["__name__"] == "xgcca_backends.device":
                    frame = frame.f_back
                reads.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} {name}")
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, watched)

    for name in ["bool", "int", "float", "complex", "index", "dlpack"]:
        watch(array_type, f"__{name}__")
    watch(array_type, "to_device", lambda array, to: on_device(array) and to != array.device)
    for name in ["__getitem__", "__setitem__"]:
        watch(array_type, name, lambda array, key, *value: is_mask(key))
    # The host must learn the size of these results.
    for name in ["nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"]:
        watch(xp, name)
    watch(xp, "repeat", lambda array, repeats: on_device(repeats))
    # For CuPy these are written with boolean masks.
    for owner, name in [(xp, "clip"), (xp, "sign"), (xp.linalg, "pinv")]:
        watch(owner, name)
    return reads
