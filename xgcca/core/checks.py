"""Checks of single settings, with errors that name them."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def whole_number(value: Any, name: str, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} is {value}, but can be at most {most}.")
    return int(value)


def number_within(value: Any, name: str, least: float, most: float = np.inf) -> float:
    is_number = isinstance(value, float | Real) and not isinstance(value, bool)
    if not is_number or not least <= float(value) <= most or float(value) == np.inf:
        allowed = f"at least {least:.4g}" if most == np.inf else f"from {least:.4g} to {most:.4g}"
        raise ValueError(f"{name} must be a number {allowed}, not {value!r}.")
    return float(value)


def one_of(value: Any, name: str, choices: Collection[Any]) -> Any:
    if not isinstance(value, str | int | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Use one of {', '.join(map(repr, choices))}.")
    return value


def as_list(value: Any) -> Any:
    """For a setting whose values are scalars, a tuple or an array can only mean one per block."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def seed_of(random_state: Any, fresh: bool = False) -> int:
    """The number itself, or one drawn from a generator. None is 0, or else a `fresh` one."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None and not fresh:
        return 0
    if isinstance(random_state, np.random.RandomState | np.random.Generator | None):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise ValueError(
        f"random_state is {random_state!r}. Use None, a whole number from 0, or a generator."
    )
