"""A container of blocks that scikit-learn can split by rows."""

from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from narwhals import dependencies as frames
from scipy import sparse

from xgcca.inputs.alignment import LabelledRows, align, in_levels_of, same_rows
from xgcca.inputs.assembly import Given, select_block
from xgcca.inputs.covariates import COVARIATES, read_covariates
from xgcca.inputs.messages import place, some
from xgcca.inputs.reading import (
    as_source,
    is_anndata,
    is_pandas,
    is_xarray,
    read_block,
    row_labels,
    unpack,
)
from xgcca.inputs.sources import for_workers, select_rows, take_backed
from xgcca.inputs.vectors import read_groups
from xgcca_backends import HOST, Array, Portable, take_rows, to_host

_WITHIN = "within"


class _Position(int):
    """A block's key, where a plain integer would stand for a row."""


class Blocks:
    """Blocks that are indexed by rows, for scikit-learn's splitters, searches and pipelines.

    scikit-learn takes the items of a plain list for rows, and so would split it by block.

    Parameters
    ----------
    blocks : list or dict
        Blocks of shape (n, ...), of any kind that the estimators accept. Labelled rows are
        matched by label: they come in the first block's order, followed by those that it lacks.
    covariates : frame or array of shape (n,) or (n, c), optional
        Nuisance variables, such as age and sex, which an estimator regresses out of the blocks.
        Text and categorical columns are categories. New rows need them too.
    within : array-like of shape (n,), optional
        A label for each row: its study, batch or subject. Each block is centred within each
        label, by that label's own rows, so new rows may have new labels.

    Attributes
    ----------
    blocks : list or dict
        The blocks, as they were given.
    covariates, within
        As they were given, or None.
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
    >>> Blocks(blocks, within=list("aaabbb"))[2:4]
    Blocks(2 rows; 'a': (2,), 'b': (3,); with within)
    """

    def __init__(self, blocks: Any, covariates: Any = None, within: Any = None) -> None:
        sides = {COVARIATES: covariates, _WITHIN: within}
        sides = {name: _sized(item, name) for name, item in sides.items() if item is not None}
        if isinstance(blocks, Blocks):
            self._hold(blocks._items, blocks._keyed, blocks._sides | sides, blocks.index)
        else:
            items, keyed = unpack(blocks)
            sized = {name: _sized(item, f"block {name!r}") for name, item in items.items()}
            self._hold(sized, keyed, sides, None)

    def _hold(self, items: dict[Any, Any], keyed: bool, sides: dict[str, Any], order: Any) -> None:
        self._items, self._keyed, self._sides = items, keyed, sides
        given = {name: item for name, item in items.items() if item is not None}
        rows = [
            LabelledRows(f"block {name!r}", b.shape[0], row_labels(b)) for name, b in given.items()
        ]
        alignment = align(rows, [], "union", order)
        self._positions = dict(zip(given, alignment.positions, strict=True))
        self.index = alignment.index
        self.shape = (alignment.n_rows, sum(prod(item.shape[1:]) for item in given.values()))
        self._side_positions = _looked_up(sides, LabelledRows("Blocks", len(self), self.index))

    @property
    def blocks(self) -> Any:
        return dict(self._items) if self._keyed else list(self._items.values())

    @property
    def covariates(self) -> Any:
        return self._sides.get(COVARIATES)

    @property
    def within(self) -> Any:
        return self._sides.get(_WITHIN)

    def keys(self) -> list[Any]:
        """The blocks' names, or their positions in a list. `blocks[key]` is that block."""
        return [_Position(name) if isinstance(name, Integral) else name for name in self._items]

    def values(self) -> list[Any]:
        """The blocks, each of shape (n, ...)."""
        return list(self._items.values())

    def items(self) -> list[tuple[Any, Any]]:
        """Pairs of a key and its block."""
        return list(zip(self.keys(), self.values(), strict=True))

    def __contains__(self, key: Any) -> bool:
        return key in self._items

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """A block for its key; else the rows at a position, a slice, positions or a mask."""
        if isinstance(key, str | _Position):
            return self._items[key]
        if isinstance(key, tuple):
            key, *others = key
            if any(other not in (Ellipsis, slice(None)) for other in others):
                raise IndexError("Blocks are indexed by rows only. For columns, use .blocks.")
        if is_pandas(key) and key.dtype == bool and self.index is not None:
            key = key.set_axis(in_levels_of(self.index, key.index))
            key = key if key.index.equals(self.index) else key.loc[self.index]
        rows = np.atleast_1d(np.arange(len(self))[key if isinstance(key, slice) else to_host(key)])
        result = object.__new__(Blocks)
        result._hold(
            _rows_of(self._items, self._positions, rows),
            self._keyed,
            _rows_of(self._sides, self._side_positions, rows),
            None if self.index is None else self.index[rows],
        )
        return result

    def _given(self, y: Any, sample_weight: Any, groups: Any) -> Given:
        sides = {}
        for name, item in self._sides.items():
            block = read_covariates(item) if name == COVARIATES else read_groups(item, name)
            sides[name] = replace(select_block(block, self._side_positions[name]), index=None)
        return Given(self.blocks, y, sample_weight, groups, self.index, **sides)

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

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_items": {name: for_workers(b) for name, b in self._items.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `copy` passes the state on without pickling it.
        items = {n: b.value if isinstance(b, Portable) else b for n, b in state["_items"].items()}
        vars(self).update(state, _items=items)

    def __repr__(self) -> str:
        shapes = (f"{name!r}: {tuple(self._items[name].shape[1:])}" for name in self._positions)
        sides = f"; with {' and '.join(self._sides)}" if self._sides else ""
        return f"Blocks({len(self)} rows; {', '.join(shapes)}{sides})"


def given(blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Given:
    """A call's arguments for the input layer, with a `Blocks` opened."""
    if isinstance(blocks, Blocks):
        return blocks._given(y, sample_weight, groups)
    return Given(blocks, y, sample_weight, groups)


def refuse_misordered_outcome(blocks: Any, y: Any, as_matrix: bool = False) -> None:
    """The next step of a pipeline pairs a matrix of scores with `y` by position, not by label."""
    labels = row_labels(y)
    is_paired = labels is not None and (as_matrix or isinstance(blocks, Blocks))
    index = Blocks(blocks).index if is_paired else None
    if index is None or labels is None or same_rows(index, labels):
        return
    if not set(labels).isdisjoint(index):
        raise ValueError(
            "The rows of y are not in the order of the blocks, and scikit-learn pairs them by "
            "position. Pass y.loc[xgcca.Blocks(blocks).index]."
        )


def _is_labelled(item: Any) -> bool:
    return (
        frames.is_into_dataframe(item)
        or frames.is_into_series(item)
        or is_xarray(item)
        or is_anndata(item)
        or type(item).__module__.startswith("pandas")
    )


def _sized(item: Any, where: str) -> Any:
    """The block itself, or an array in place of what has no shape or cannot be sliced."""
    if item is None or _is_labelled(item) or (sparse.issparse(item) and item.format == "csc"):
        return item
    source = as_source(item, where)
    if len(source.shape) == 0:
        raise ValueError(f"There is a single value in {where}, where rows are needed.")
    return source


def _looked_up(sides: dict[str, Any], own: LabelledRows) -> dict[str, Array | None]:
    """Where each holds the blocks' rows. Covariates may lack some: the `missing` rule decides."""
    if not sides:
        return {}
    rows = [LabelledRows(name, item.shape[0], row_labels(item)) for name, item in sides.items()]
    places: dict[str, Array | None] = dict.fromkeys(sides)
    # Where the blocks have labels, what has none follows them.
    matched = [side for side in rows if side.labels is not None or side.size != own.size]
    for side, found in zip(matched, align([own, *matched], [], "union").positions[1:], strict=True):
        found = np.arange(own.size) if found is None else found[: own.size]
        lacking = found < 0
        if lacking.any() and (side.where == _WITHIN or lacking.all()):
            raise ValueError(
                f"{side.where} lacks {lacking.sum()} of the {own.size} row labels: "
                f"{some(own.labels[lacking].tolist(), lacking.sum())}. Give it the blocks' index."
            )
        places[side.where] = found
    return places


def _rows_of(items: dict[Any, Any], places: dict[Any, Array | None], rows: Array) -> dict[Any, Any]:
    items = dict(items)
    for name, positions in places.items():
        held = rows if positions is None else positions[rows]
        items[name] = _take(items[name], held[held >= 0])
    return items


def _take(item: Any, rows: Array) -> Any:
    if is_pandas(item):
        return item.iloc[rows]
    if type(item).__module__.startswith("pyarrow"):
        return item.take(rows)
    if is_anndata(item) and item.isbacked:
        return take_backed(item, rows)
    return item[rows] if _is_labelled(item) else select_rows(item, rows)
