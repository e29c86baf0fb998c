"""What is installed, and where xgcca can compute."""

import platform
from collections.abc import Iterator
from importlib import metadata

from xgcca_backends import choose_backend, free_memory
from xgcca_backends.choice import device_names, why_unusable

_PACKAGES = (
    "xgcca numpy scipy scikit-learn array-api-compat narwhals joblib "
    "pandas polars xarray matplotlib dask distributed zarr h5py torch"
)


def show_versions() -> None:
    """Print the versions in use, the backends that are usable, and why the others are not.

    Each backend is tried with a small product, so this imports CuPy and PyTorch where they are
    installed. A usable backend is listed under the name that ``backend=`` takes.

    Examples
    --------
    >>> import xgcca
    >>> xgcca.show_versions()  # doctest: +ELLIPSIS
    System
    ...
    Backends
      numpy            usable: ...
    """
    system = [("python", platform.python_version()), ("platform", platform.platform())]
    packages = [(name, _version(name)) for name in _PACKAGES.split()]
    for title, lines in [("System", system), ("Packages", packages), ("Backends", _backends())]:
        print(title)
        for name, text in lines:
            print(f"  {name:<16} {text}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _backends() -> Iterator[tuple[str, str]]:
    for library in ("numpy", "cupy", "torch"):
        if (reason := why_unusable(library)) is not None:
            yield library, f"not usable: {reason}"
            continue
        for name, hardware in device_names(library).items():
            if (reason := why_unusable(name)) is not None:
                yield name, f"not usable: {hardware}: {reason}"
            else:
                free = free_memory(choose_backend(name, []))
                yield name, f"usable: {hardware}, {free / 2**30:.1f} GiB free"
