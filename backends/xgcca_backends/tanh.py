"""tanh and its slope, which serve the sigmoid too: a network's largest elementwise work."""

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
