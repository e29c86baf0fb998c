"""Transfer functions and their slopes, a network's largest elementwise work, without new arrays."""

import numpy as np

from xgcca_backends.device import Array, backend_of, namespace


def tanh_in_place(x: Array) -> Array:
    """tanh(x). It may overwrite x."""
    return np.tanh(x, out=x) if isinstance(x, np.ndarray) else namespace(x).tanh(x)


def times_tanh_slope(factor: Array, tanh: Array) -> Array:
    """factor · (1 − tanh²). It may overwrite `factor`."""
    if (backend := backend_of(factor)).library == "cupy":
        return backend.cuda.times_tanh_slope(factor, tanh)
    scaled = factor * tanh
    scaled *= tanh
    factor -= scaled
    return factor


def relu_in_place(x: Array) -> Array:
    """max(x, 0). It may overwrite x."""
    if isinstance(x, np.ndarray):
        return np.maximum(x, 0, out=x)
    return namespace(x).where(x > 0, x, 0.0)


def times_relu_slope(factor: Array, relu: Array) -> Array:
    """`factor` where `relu` is positive, and 0 elsewhere. It may overwrite `factor`."""
    if isinstance(factor, np.ndarray):
        return np.multiply(factor, relu > 0, out=factor)
    return namespace(relu).where(relu > 0, factor, 0.0)
