"""NGCANO's settings, checked and resolved to one value for each block."""

from math import inf
from typing import Any

import numpy as np

from xgcca.core.block_weights import block_shares
from xgcca.core.checks import number_within, one_of, seed_of, whole_number
from xgcca.inputs import Schema, describe, per_block
from xgcca.inputs.sources import SelectedRows, select_rows
from xgcca.solvers.network.training.batches import Settings
from xgcca.solvers.network.training.blueprints import MOST_UNITS
from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import HOST, Array, Source, is_resident


def read_settings(model: Any, schema: Schema) -> Settings:
    if len(schema.blocks) < 2:
        raise ValueError(
            "There is only one block, so nothing to agree with. For nonlinear PCA, give each "
            "variable as a block."
        )
    places = [describe(schema, block) for block in range(len(schema.blocks))]
    hidden = list(map(_widths, per_block(model.hidden, schema, "hidden", "auto"), places))
    names = per_block(model.activation, schema, "activation", "sigmoid")
    scales = zip(per_block(model.scale, schema, "scale", True), places, strict=True)
    robust = isinstance(model.block_weights, str)
    if robust:
        one_of(model.block_weights, "block_weights, unless it holds numbers,", ["robust"])
    return Settings(
        whole_number(model.n_components, "n_components"),
        hidden,
        list(map(_activations, names, hidden, places)),
        [bool(one_of(value, f"scale for {place}", (True, False))) for value, place in scales],
        list(map(_n_pcs, per_block(model.n_pcs, schema, "n_pcs", "auto"), places)),
        one_of(model.algorithm, "algorithm", ["accelerated", "I", "II"]),
        len(places) * np.array(block_shares(None if robust else model.block_weights, schema)),
        robust,
        number_within(model.tol, "tol", 0),
        whole_number(model.max_iter, "max_iter"),
        inf if model.max_time is None else number_within(model.max_time, "max_time", 0),
        whole_number(model.n_init, "n_init"),
        seed_of(model.random_state),
        _select_rows,
    )


def _select_rows(source: Source, positions: Array) -> Source:
    return (SelectedRows if is_resident(source, HOST) else select_rows)(source, positions)


def _n_pcs(value: Any, place: str) -> int | str | None:
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    return whole_number(value, f"n_pcs for {place}, unless it is 'auto' or None,")


def _widths(value: Any, place: str) -> tuple[int, ...] | None:
    if isinstance(value, str) and value == "auto":
        return None
    name = f"hidden for {place}, unless it is 'auto' or () for a linear module,"
    widths = tuple(whole_number(w, name) for w in (value if isinstance(value, tuple) else [value]))
    if max(widths, default=0) > MOST_UNITS:
        raise ValueError(
            f"hidden gives {place} a layer of {max(widths):,} units, and the limit is "
            f"{MOST_UNITS:,}. Lower hidden: a few units for each component are enough."
        )
    return widths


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
