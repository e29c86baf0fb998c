"""Settings with one value for each mode of a block: sparsity, smoothness, sign and metric."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from xgcca.core.checks import number_within, one_of, whole_number
from xgcca.inputs import BlockSchema
from xgcca.solvers.linear.problem import ModeSpec
from xgcca_backends import Array, Backend, to_host


class ModeSettings(NamedTuple):
    """What a user gave for one block. None asks for nothing."""

    sparsity: Any = None
    n_nonzero: Any = None
    nonnegative: Any = None
    smoothness: Any = None


def real_modes(block: BlockSchema) -> list[int]:
    """The modes that are longer than 1. The solver never sees the others."""
    return [mode for mode, size in enumerate(block.shape) if size > 1] or [0]


def mode_index(key: Any, block: BlockSchema, name: str) -> int:
    """From a dimension name, or from a NumPy axis of the block, where 1 is the first mode."""
    if isinstance(key, str) and key in (block.dimensions or ()):
        return (block.dimensions or ()).index(key)
    if (
        isinstance(key, Integral)
        and not isinstance(key, bool)
        and 1 <= int(key) <= len(block.shape)
    ):
        return int(key) - 1
    names = f", or one of the dimensions {list(block.dimensions)}" if block.dimensions else ""
    raise ValueError(
        f"{name} names the mode {key!r}. Use an axis from 1 to {len(block.shape)} (the rows are "
        f"axis 0){names}."
    )


def per_mode(value: Any, block: BlockSchema, name: str) -> list[Any]:
    """From one value for all modes, a sequence in order, or a dict by axis or dimension name."""
    count = len(block.shape)
    if isinstance(value, Mapping):
        by_index = {mode_index(key, block, name): own for key, own in value.items()}
        return [by_index.get(mode) for mode in range(count)]
    if not isinstance(value, tuple | list):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} entries, but the block has {count} mode(s).")
    return list(value)


def mode_specs(
    settings: ModeSettings, metrics: list[Array | None], block: BlockSchema, where: str
) -> tuple[ModeSpec, ...]:
    """For the block's real modes."""
    if all(value is None for value in settings):
        return tuple(ModeSpec(block.shape[i], metric=metrics[i]) for i in real_modes(block))
    spread = [per_mode(v, block, f"{name} for {where}") for name, v in settings._asdict().items()]
    specs = []
    for mode in real_modes(block):
        size = block.shape[mode]
        sparsity, count, nonnegative, smoothness = (values[mode] for values in spread)
        place = where if len(block.shape) == 1 else f"axis {mode + 1} of {where}"
        bound = None
        if sparsity is not None:
            name = f"sparsity for {place}, which has {size} variables so that 1/√p is the least,"
            sparsity = number_within(sparsity, name, size**-0.5 * (1 - 1e-12), 1)
            bound = None if sparsity == 1 else (max(sparsity * size**0.5, 1.0),)
        if count is not None:
            if bound is not None:
                raise ValueError(f"Both sparsity and n_nonzero are given for {place}. Choose one.")
            count = whole_number(count, f"n_nonzero for {place}", size)
        specs.append(
            ModeSpec(
                size,
                bound,
                None if count in (None, size) else (count,),
                bool(one_of(nonnegative, f"nonnegative for {place}", (None, False, True))),
                number_within(smoothness or 0, f"smoothness for {place}", 0),
                metrics[mode],
            )
        )
    return tuple(specs)


def supplied_metrics(
    value: Any, block: BlockSchema, where: str, backend: Backend
) -> list[Array | None]:
    """A user's matrix for each mode, (1, p, p), or None for the identity."""
    if isinstance(value, str):
        one_of(value, f"metric for {where}", ("exact", "separable"))
        return [None] * len(block.shape)
    metrics: list[Array | None] = []
    for mode, matrix in enumerate(per_mode(value, block, f"metric for {where}")):
        size, name = block.shape[mode], f"The metric for axis {mode + 1} of {where}"
        if matrix is None:
            metrics.append(None)
            continue
        matrix = to_host(_in_order(matrix, block, mode, name))
        if matrix.shape != (size, size) or matrix.dtype.kind not in "fiu":
            raise ValueError(
                f"{name} must be a {size} × {size} matrix of numbers, not {matrix.shape}."
            )
        if (
            not np.isfinite(matrix).all()
            or np.abs(matrix - matrix.T).max() > 1e-9 * np.abs(matrix).max()
        ):
            raise ValueError(f"{name} must be finite and symmetric.")
        if size == 1 and matrix[0, 0] != 1:
            raise ValueError(f"{name} must be None, because that mode has length 1.")
        if np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ValueError(f"{name} must be positive definite.")
        metrics.append(backend.asarray(matrix[None, ...], "float64"))
    return metrics


def _in_order(matrix: Any, block: BlockSchema, mode: int, name: str) -> Any:
    """A labelled matrix follows the mode's labels."""
    labels = block.coordinates[mode] if block.coordinates else None
    if labels is None or not hasattr(matrix, "loc"):
        return matrix
    try:
        return matrix.loc[list(labels), list(labels)]
    except KeyError as error:
        raise ValueError(f"{name} lacks some of that mode's labels: {error}") from None
