import os
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from xgcca_backends import HOST, backend_of, choose_backend
from xgcca_backends.choice import why_unusable

SHARED_REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        threadpool_limits(1)


@pytest.fixture(params=["numpy", "strict", "torch", "cupy"])
def backend(request):
    """Each array library in turn. Put inputs there with `backend.asarray`."""
    if request.param == "numpy":
        return HOST
    if request.param == "strict":
        strict = pytest.importorskip("array_api_strict")
        return backend_of(strict.zeros(1, device=strict.Device("device1")))
    if (reason := why_unusable(request.param)) is not None:
        pytest.skip(f"{request.param}: {reason}")
    return choose_backend(request.param, [])
