"""Transfer functions, and their slopes in terms of their values."""

from collections.abc import Callable
from dataclasses import dataclass

from xgcca_backends import (
    Array,
    namespace,
    relu_in_place,
    tanh_in_place,
    times_relu_slope,
    times_tanh_slope,
)


@dataclass(frozen=True)
class Transfer:
    """The function z ↦ offset + gain · apply(gain · z).

    Solvers compute with `apply` alone and keep the gains in the weights. The sigmoid is thus a
    tanh, whose activations are centred and cost one pass.
    """

    apply: Callable[[Array], Array]
    """It may overwrite its argument."""
    times_slope: Callable[[Array, Array], Array]
    """From (factor, activations) to factor · slope. It may overwrite the factor."""
    gain: float = 1.0
    offset: float = 0.0


def _softplus(z: Array) -> Array:
    xp = namespace(z)
    bend = xp.log1p(xp.exp(-xp.abs(z)))
    return bend + relu_in_place(z)


def _times_softplus_slope(factor: Array, value: Array) -> Array:
    return -factor * namespace(value).expm1(-value)


TRANSFERS = {
    "sigmoid": Transfer(tanh_in_place, times_tanh_slope, gain=0.5, offset=0.5),
    "tanh": Transfer(tanh_in_place, times_tanh_slope),
    "relu": Transfer(relu_in_place, times_relu_slope),
    "softplus": Transfer(_softplus, _times_softplus_slope),
    "linear": Transfer(lambda z: z, lambda factor, _: factor),
}
