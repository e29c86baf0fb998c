"""A block's numbers back in the container that it came in, with its labels and categories."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from xgcca.inputs import labelling
from xgcca.inputs.dataset import BlockSchema, Dataset, Origin
from xgcca.inputs.frames import is_number
from xgcca.inputs.reading import is_pandas, unpack
from xgcca_backends import Array


def restored(values: list[Array], data: Dataset, trained: Origin, blocks: Any) -> Any:
    """The blocks' host `values` (n, *shape), with categories as codes, as `blocks` hold them."""
    origin, items = data.origin, iter(_in_training_order(blocks, data))
    results, shown = [], replace(data.schema, blocks=data.schema.blocks[: len(values)])
    for j, (own, schema) in enumerate(zip(values, shown.blocks, strict=True)):
        is_given = data.sources[j] is not None
        # A block that was left out comes back as training had it, unless nothing here has labels.
        kind = (
            origin.libraries[j] if is_given or not any(origin.libraries) else trained.libraries[j]
        )
        if schema.unobserved:
            own.reshape(len(own), -1)[:, schema.unobserved] = np.nan
        results.append(_as_given(own, schema, kind, origin, next(items) if is_given else None))
    return labelling.per_block_result(results, shown, origin)


def _in_training_order(blocks: Any, data: Dataset) -> list[Any]:
    items, keyed = unpack(blocks)
    ordered = [items.get(block.name) for block in data.schema.blocks] if keyed else items.values()
    return [item for item in ordered if item is not None]


def _as_given(
    values: Array, schema: BlockSchema, kind: str | None, origin: Origin, item: Any
) -> Any:
    text = {}
    for column, categories in (schema.categories or {}).items():
        labels = np.array(categories, object)[values[:, column].astype(np.intp)]
        if all(map(is_number, categories)) and kind != "pandas":
            values[:, column] = labels
        else:
            text[column] = labels
    if "float32" in str(getattr(item, "dtype", "")):
        values = values.astype(np.float32)
    names = (schema.coordinates or [None])[0] or range(schema.shape[0])
    if kind == "pandas":
        return _pandas(values, text, names, origin.index, item)
    if kind not in (None, "xarray"):
        columns = {str(name): text.get(j, values[:, j]).tolist() for j, name in enumerate(names)}
        return nw.from_dict(columns, backend=kind).to_native()  # type: ignore[arg-type]
    if sparse.issparse(item):
        return type(item)(values)
    if text:
        values = values.astype(object)
        values[:, list(text)] = np.stack(list(text.values()), axis=1)
    values = values[:, 0] if getattr(item, "ndim", 2) == 1 else values
    if kind is None:
        return values if text else labelling.plain(values, origin)
    dimensions = (origin.row_dimension, *(schema.dimensions or ["variable"]))[: values.ndim]
    along = zip(dimensions, (origin.index, *(schema.coordinates or ())), strict=False)
    coordinates = {name: list(labels) for name, labels in along if labels is not None}
    return import_module("xarray").DataArray(values, coordinates, dimensions)


def _pandas(values: Array, text: dict[int, Array], names: Any, index: Any, item: Any) -> Any:
    pandas = import_module("pandas")
    result = pandas.DataFrame(values, index, pandas.Index(list(names)))
    given = pandas.DataFrame(item) if is_pandas(item) else pandas.DataFrame()
    for column, labels in text.items():
        series = pandas.Series(labels, result.index).infer_objects()
        if names[column] in given:
            own = given[names[column]]
            own = own if own.index.equals(result.index) else own.reindex(result.index)
            # An observed label stands, even if the model pooled it with other rare ones.
            series = own.astype(object).where(own.notna(), labels).infer_objects()
            if own.dtype == "category" and series.isin(own.cat.categories).all():
                series = series.astype(own.dtype)
        result.isetitem(column, series)
    return result.iloc[:, 0].rename(item.name) if is_pandas(item) and item.ndim == 1 else result
