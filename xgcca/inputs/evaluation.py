"""Running a fitted model on new rows: gaps first, then the model, then a check of its results."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from xgcca.inputs.dataset import Dataset
from xgcca.inputs.gaps import repair_new_rows
from xgcca.inputs.messages import refuse_non_finite
from xgcca_backends import Array, backend_of, namespace

RowResults: TypeAlias = tuple[Sequence[Array | None], Sequence[Array | None]]
"""Arrays (n, H), and for each the rows (n,) in which it counts, or None for all."""


def with_absent_rows(values: Array, present: Array | None) -> Array:
    """NaN in the rows of `values` (n, H) where `present` is 0."""
    if present is None:
        return values
    backend = backend_of(values)
    with backend.activate():
        return backend.xp.where(backend.asarray(present)[:, None] > 0, values, backend.xp.nan)


def evaluate(
    model: Callable[[Dataset], RowResults], data: Dataset, *, repaired: bool = False
) -> list[Array | None]:
    """The model's results, with NaN in absent rows."""
    with data.backend.activate(), np.errstate(invalid="ignore"):
        data = data if repaired else repair_new_rows(data)
        results, present = model(data)
        arrays = [array for array in results if array is not None]
        xp = namespace(arrays[0])
        if not xp.isfinite(sum(xp.sum(array) for array in arrays)):
            for block in range(len(data.sources)):
                refuse_non_finite(data, block)
        return [
            None if array is None else with_absent_rows(array, rows)
            for array, rows in zip(results, present, strict=True)
        ]
