"""A container of blocks that scikit-learn can split by rows."""

import sys
from math import prod
from typing import Any

import numpy as np
from narwhals import dependencies as frames

from xgcca.inputs.alignment import SPLIT_BY_BLOCK, LabelledRows, align
from xgcca.inputs.assembly import Given
from xgcca.inputs.messages import place
from xgcca.inputs.reading import (
    as_source,
    is_anndata,
    is_pandas,
    is_xarray,
    read_block,
    row_labels,
    unpack,
)
from xgcca.inputs.sources import select_rows
from xgcca_backends import HOST, Array, take_rows, to_host

_GO_BETWEENS = ("xgcca.", "sklearn.", "joblib.")


class Blocks:
    """Blocks that are indexed by rows, for scikit-learn's splitters, searches and pipelines.

    scikit-learn takes the items of a plain list for rows, and so would split it by block.

    Parameters
    ----------
    blocks : list or dict
        Blocks of shape (n, ...), of any kind that the estimators accept. Labelled rows are
        matched by label: they come in the first block's order, followed by those that it lacks.

    Attributes
    ----------
    blocks : list or dict
        The blocks, as they were given.
    index : pandas.Index or None
        The row labels, (n,). A `y` without labels must follow this order.
    shape : tuple of int
        (n, the number of columns of all blocks together).

    Examples
    --------
    >>> import numpy as np
    >>> from xgcca import Blocks
    >>> blocks = Blocks({"a": np.ones((6, 2)), "b": np.zeros((6, 3))})
    >>> blocks[:4]
    Blocks(4 rows; 'a': (2,), 'b': (3,))
    >>> blocks["b"].shape
    (6, 3)
    >>> np.asarray(blocks).shape
    (6, 5)
    """

    def __init__(self, blocks: Any) -> None:
        if isinstance(blocks, Blocks):
            self._hold(blocks._items, blocks._keyed, blocks.index)
        else:
            items, keyed = unpack(blocks)
            self._hold({name: _sized(item, name) for name, item in items.items()}, keyed, None)

    def _hold(self, items: dict[Any, Any], keyed: bool, order: Any) -> None:
        self._items, self._keyed = items, keyed
        given = {name: item for name, item in items.items() if item is not None}
        rows = [
            LabelledRows(f"block {name!r}", b.shape[0], row_labels(b)) for name, b in given.items()
        ]
        alignment = align(rows, [], "union", order)
        self._positions = dict(zip(given, alignment.positions, strict=True))
        self.index = alignment.index
        self.shape = (alignment.n_rows, sum(prod(item.shape[1:]) for item in given.values()))

    @property
    def blocks(self) -> Any:
        return dict(self._items) if self._keyed else list(self._items.values())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """A block for its name; else the rows at a position, a slice, positions or a mask."""
        if isinstance(key, str):
            return self._items[key]
        if isinstance(key, tuple):
            key, *others = key
            if any(other not in (Ellipsis, slice(None)) for other in others):
                raise IndexError("Blocks are indexed by rows only. For columns, use .blocks.")
        if is_pandas(key) and key.dtype == bool and self.index is not None:
            key = key if key.index.equals(self.index) else key.loc[self.index]
        rows = np.atleast_1d(np.arange(len(self))[key if isinstance(key, slice) else to_host(key)])
        items = dict(self._items)
        for name, positions in self._positions.items():
            held = rows if positions is None else positions[rows]
            items[name] = _take(items[name], held[held >= 0])
        result = object.__new__(Blocks)
        result._hold(items, self._keyed, None if self.index is None else self.index[rows])
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The blocks side by side, each flattened, with NaN in rows that a block lacks."""
        if copy is False:
            raise ValueError("Blocks cannot be put side by side without a copy.")
        parts = []
        for name, positions in self._positions.items():
            block = read_block(self._items[name], f"block {name!r}")
            for column in block.labels:
                raise TypeError(
                    f"There are labels in {place(block.schema(name), column)}, so the blocks do "
                    "not make a matrix of numbers. Put an xgcca estimator first in the pipeline."
                )
            values = block.values if positions is None else select_rows(block.values, positions)
            parts.append(take_rows(values, slice(0, len(self)), HOST).reshape(len(self), -1))
        return np.concatenate(parts, axis=1, dtype=dtype)

    def __repr__(self) -> str:
        shapes = (f"{name!r}: {tuple(self._items[name].shape[1:])}" for name in self._positions)
        return f"Blocks({len(self)} rows; {', '.join(shapes)})"


def given(blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Given:
    """A call's arguments for the input layer, with a `Blocks` opened."""
    if isinstance(blocks, Blocks):
        return Given(blocks.blocks, y, sample_weight, groups, blocks.index)
    return Given(blocks, y, sample_weight, groups)


def refuse_misordered_outcome(blocks: Any, y: Any) -> None:
    """The next step of a pipeline pairs the scores with `y` by position, whatever its labels."""
    index, labels = blocks.index if isinstance(blocks, Blocks) else None, row_labels(y)
    if index is None or labels is None or labels.equals(index):
        return
    if not set(labels).isdisjoint(index):
        raise ValueError(
            "The rows of y are not in the order of the Blocks, and scikit-learn pairs them by "
            "position. Pass y.loc[blocks.index]."
        )


def refuse_split_list(blocks: Any) -> None:
    """Refuse a list that scikit-learn's cross-validation has cut from the user's list of blocks.

    Nothing in such a list shows that it has lost blocks in place of rows, so the callers are asked.
    """
    frame = sys._getframe(1) if isinstance(blocks, list) and blocks else None
    while frame and (module := frame.f_globals.get("__name__", "")).startswith(_GO_BETWEENS):
        whole = frame.f_locals.get("X") if module.startswith("sklearn.model_selection") else None
        if isinstance(whole, list | tuple) and any(block is blocks[0] for block in whole):
            raise TypeError(SPLIT_BY_BLOCK)
        frame = frame.f_back


def _is_labelled(item: Any) -> bool:
    return (
        frames.is_into_dataframe(item)
        or frames.is_into_series(item)
        or is_xarray(item)
        or is_anndata(item)
        or type(item).__module__.startswith("pandas")
    )


def _sized(item: Any, name: Any) -> Any:
    """The block itself, or an array in place of what has no shape or cannot be sliced."""
    if item is None or _is_labelled(item):
        return item
    source = as_source(item, f"block {name!r}")
    if len(source.shape) == 0:
        raise ValueError(f"There is a single value in block {name!r}, where rows are needed.")
    return source


def _take(item: Any, rows: Array) -> Any:
    if is_pandas(item):
        return item.iloc[rows]
    if type(item).__module__.startswith("pyarrow"):
        return item.take(rows)
    return item[rows] if _is_labelled(item) else select_rows(item, rows)
