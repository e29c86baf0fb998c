"""NGCANO's settings, checked and resolved to one value for each block."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from xgcca.inputs import Schema, describe, per_block
from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import Array


@dataclass(frozen=True)
class Settings:
    n_components: int
    hidden: list[tuple[int, ...] | None]
    """None where the widths are left to the data."""
    activations: list[tuple[str, ...]]
    """One name for all of a module's layers, or one for each."""
    algorithm: str
    block_weights: Array
    """(K,), with a mean of 1."""
    robust: bool
    tol: float
    max_iter: int
    n_init: int
    seed: int
    verbose: bool

    def say(self, message: str) -> None:
        if self.verbose:
            print(f"[NGCANO] {message}")


def read_settings(parameters: dict[str, Any], schema: Schema) -> Settings:
    """From the estimator's `get_params()`."""
    if len(schema.blocks) < 2:
        raise ValueError(
            "NGCANO needs at least two blocks. For nonlinear PCA, make each column a block."
        )
    for name in ("n_components", "max_iter", "n_init"):
        if not _is_count(parameters[name]):
            raise ValueError(
                f"{name} must be a whole number of 1 or more, not {parameters[name]!r}."
            )
    if not _is_size(parameters["tol"]):
        raise ValueError(f"tol must be a finite number of 0 or more, not {parameters['tol']!r}.")
    if (algorithm := parameters["algorithm"]) not in ("accelerated", "I", "II"):
        raise ValueError(f"algorithm must be 'accelerated', 'I' or 'II', not {algorithm!r}.")
    hidden = [
        _widths(value, describe(schema, block))
        for block, value in enumerate(per_block(parameters["hidden"], schema, "hidden", "auto"))
    ]
    names = per_block(parameters["activation"], schema, "activation", "sigmoid")
    robust = isinstance(weights := parameters["block_weights"], str) and weights == "robust"
    return Settings(
        int(parameters["n_components"]),
        hidden,
        [_activations(names[k], hidden[k], describe(schema, k)) for k in range(len(names))],
        algorithm,
        _block_weights(None if robust else weights, schema),
        robust,
        float(parameters["tol"]),
        int(parameters["max_iter"]),
        int(parameters["n_init"]),
        _seed(parameters["random_state"]),
        bool(parameters["verbose"]),
    )


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _is_size(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < np.inf


def _widths(value: Any, place: str) -> tuple[int, ...] | None:
    if isinstance(value, str) and value == "auto":
        return None
    widths = value if isinstance(value, tuple) else (value,)
    if not all(map(_is_count, widths)):
        raise ValueError(
            f"hidden={value!r} for {place} is not valid. Use 'auto', a width of 1 or more, a tuple "
            "of widths for several layers, or () for a linear module."
        )
    return tuple(map(int, widths))


def _activations(value: Any, widths: tuple[int, ...] | None, place: str) -> tuple[str, ...]:
    names = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(name, str) and name in TRANSFERS for name in names):
        raise ValueError(
            f"activation={value!r} for {place} is unknown. Use {', '.join(map(repr, TRANSFERS))}, "
            "or a tuple with one for each layer."
        )
    depth = 1 if widths is None else len(widths)
    if isinstance(value, tuple) and len(names) != depth:
        raise ValueError(
            f"activation names {len(names)} layers for {place}, and hidden gives it {depth}."
        )
    return names if isinstance(value, tuple) else names * depth


def _block_weights(value: Any, schema: Schema) -> Array:
    weights = per_block(value, schema, "block_weights", 1.0)
    for block, weight in enumerate(weights):
        if not _is_size(weight):
            raise ValueError(
                f"block_weights holds {weight!r} for {describe(schema, block)}. "
                "Use finite numbers of 0 or more, or block_weights='robust'."
            )
    if np.count_nonzero(weights) < 2:
        raise ValueError("block_weights must be positive for at least two blocks.")
    return np.asarray(weights, dtype=float) / np.mean(weights)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(random_state).integers(2**32))
    if random_state is not None and not (isinstance(random_state, Integral) and random_state >= 0):
        raise ValueError(
            "random_state must be None, a whole number of 0 or more, or a NumPy generator, "
            f"not {random_state!r}."
        )
    return int(random_state or 0)
