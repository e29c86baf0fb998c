"""NGCANO's settings, checked and resolved to one value for each block."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xgcca.core.block_weights import block_shares
from xgcca.core.checks import number_within, one_of, seed_of, whole_number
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


def read_settings(model: Any, schema: Schema) -> Settings:
    if len(schema.blocks) < 2:
        raise ValueError(
            "There is only one block, so nothing to agree with. For nonlinear PCA, give each "
            "variable as a block."
        )
    places = [describe(schema, block) for block in range(len(schema.blocks))]
    hidden = list(map(_widths, per_block(model.hidden, schema, "hidden", "auto"), places))
    names = per_block(model.activation, schema, "activation", "sigmoid")
    robust = isinstance(model.block_weights, str)
    if robust:
        one_of(model.block_weights, "block_weights, unless it holds numbers,", ["robust"])
    return Settings(
        whole_number(model.n_components, "n_components"),
        hidden,
        list(map(_activations, names, hidden, places)),
        one_of(model.algorithm, "algorithm", ["accelerated", "I", "II"]),
        len(places) * np.array(block_shares(None if robust else model.block_weights, schema)),
        robust,
        number_within(model.tol, "tol", 0),
        whole_number(model.max_iter, "max_iter"),
        whole_number(model.n_init, "n_init"),
        seed_of(model.random_state),
        bool(model.verbose),
    )


def _widths(value: Any, place: str) -> tuple[int, ...] | None:
    if isinstance(value, str) and value == "auto":
        return None
    name = f"hidden for {place}, unless it is 'auto' or () for a linear module,"
    return tuple(whole_number(w, name) for w in (value if isinstance(value, tuple) else [value]))


def _activations(value: Any, widths: tuple[int, ...] | None, place: str) -> tuple[str, ...]:
    names = value if isinstance(value, tuple) else (value,)
    for name in names:
        one_of(name, f"activation for {place}", TRANSFERS)
    depth = 1 if widths is None else len(widths)
    if isinstance(value, tuple) and len(names) != depth:
        raise ValueError(
            f"activation names {len(names)} layers for {place}, and hidden gives it {depth}."
        )
    return names if isinstance(value, tuple) else names * depth
