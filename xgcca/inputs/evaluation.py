"""Running a fitted model on new rows: gaps first, then the model, then a check of its results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TypeAlias

import array_api_compat as compat
import numpy as np

from xgcca.inputs.dataset import Dataset
from xgcca.inputs.gaps import repair_new_rows
from xgcca.inputs.messages import refuse_non_finite
from xgcca_backends import Array, backend_of, defer_over_rows, to_host

RowResults: TypeAlias = tuple[Sequence[Array | None], Sequence[Array | None]]
"""Arrays (n, H), and for each the rows (n,) in which it counts, or None for all."""

RowModel: TypeAlias = Callable[[Dataset], RowResults]


def with_absent_rows(values: Array, present: Array | None) -> Array:
    """NaN in the rows of `values` (n, H) where `present` is 0."""
    if present is None:
        return values
    backend = backend_of(values)
    with backend.activate():
        return backend.xp.where(backend.asarray(present)[:, None] > 0, values, backend.xp.nan)


def common_rows(present: Sequence[Array | None] | None, rule: str) -> Array | None:
    """The rows that have a common score: under "drop" those in every block, else in any."""
    masks = [rows for rows in present or () if rows is not None]
    if not masks or (rule != "drop" and len(masks) < len(present or ())):
        return None
    backend = backend_of(masks[0])
    with backend.activate():
        combine = backend.xp.min if rule == "drop" else backend.xp.max
        return combine(backend.xp.stack(masks), axis=0)


def rows_with_common_score(data: Dataset) -> Array | None:
    pairs = zip(data.present or (), data.sources, strict=False)
    return common_rows([rows for rows, source in pairs if source is not None], data.repair.rule)


def evaluate(model: RowModel, data: Dataset) -> list[Array | None]:
    """The model's results on repaired rows, with NaN where a row is absent."""
    xp = data.backend.xp
    with data.backend.activate(), np.errstate(invalid="ignore"):
        results, present = model(data)
        if not xp.isfinite(sum(xp.sum(array) for array in results if array is not None)):
            for block in range(len(data.sources)):
                refuse_non_finite(data, block)
        return [
            None if array is None else with_absent_rows(array, rows)
            for array, rows in zip(results, present, strict=True)
        ]


def evaluate_lazily(model: RowModel, data: Dataset) -> list[Array | None]:
    """The same for unrepaired rows with a Dask source, as Dask arrays. Nothing is computed."""
    heights = next(filter(compat.is_dask_array, data.sources)).chunks[0]
    numbers = import_module("dask.array").arange(data.n_rows, chunks=(heights,))
    template = replace(data, sources=(), covariates=None, origin=replace(data.origin, index=None))
    function = partial(_evaluate_chunk, model, template)
    sources = [numbers, data.covariates, *data.sources]
    results = defer_over_rows(function, sources, data.backend, keep_sparse=True)
    return [array if array.shape[1] else None for array in results]


def _evaluate_chunk(
    model: RowModel,
    template: Dataset,
    numbers: Array,
    covariates: Array | None,
    *chunks: Array | None,
) -> tuple[Array, ...]:
    origin = replace(template.origin, index=to_host(numbers))
    data = replace(
        template, sources=chunks, covariates=covariates, n_rows=numbers.shape[0], origin=origin
    )
    nothing = data.backend.zeros((data.n_rows, 0))
    return tuple(nothing if a is None else a for a in evaluate(model, repair_new_rows(data)))
