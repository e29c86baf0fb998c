"""The Array API for CuPy: array-api-compat's, with one function replaced."""

import cupy
from array_api_compat.cupy import *  # noqa: F403

from xgcca_backends.device import Array

# A reduction kernel gives each result one block of threads, too few for a longer axis.
_LONG_AXIS = 1 << 14

_dot = cupy.ReductionKernel("T x, T y", "T dot", "x * y", "a + b", "dot = a", "0", "xgcca_dot")


def vecdot(x: Array, y: Array, /, *, axis: int = -1) -> Array:
    """CuPy has none, and the usual substitute copies its operands, for 1 × 1 products."""
    if x.dtype != y.dtype or x.shape[axis] > _LONG_AXIS:
        return (x * y).sum(axis=axis)
    return _dot(x, y, axis=axis)
