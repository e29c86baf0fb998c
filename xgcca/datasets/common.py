"""What every generator needs: checked settings, and noise."""

from collections.abc import Sequence
from numbers import Integral
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Seed: TypeAlias = int | np.random.Generator | None


def with_noise(rng: np.random.Generator, signal: Floats, noise: float) -> Floats:
    signal += rng.normal(0, checked_noise(noise), signal.shape)
    return signal


def checked_noise(noise: float) -> float:
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a finite number of at least 0, not {noise!r}.")
    return noise


def check_counts(least: int, **counts: Sequence[int]) -> None:
    for name, values in counts.items():
        if np.ndim(values) != 1 or not len(values):
            raise ValueError(f"{name} needs one entry for each block, not {values!r}.")
        for value in values:
            if not isinstance(value, Integral) or value < least:
                raise ValueError(f"{name} takes whole numbers of at least {least}, not {value!r}.")
