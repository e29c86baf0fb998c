"""A model's public results, of any library and device, as host arrays beside their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies as frames
from sklearn.utils.validation import check_is_fitted

from xgcca.core.estimator import MultiblockEstimator
from xgcca.inference import BootstrapResult, MultiblockSearch, StabilityResult
from xgcca.inputs.blocks import Blocks
from xgcca.inputs.messages import some
from xgcca.inputs.reading import is_xarray
from xgcca.inputs.settings import SUPERBLOCK, block_names
from xgcca.prediction.base import Predictor
from xgcca_backends import Array, to_host


@dataclass(frozen=True)
class Labelled:
    """Values (*shape, H), with the labels along each axis of `shape` where it has any."""

    values: Array
    labels: tuple[Any, ...]

    @property
    def size(self) -> int:
        return prod(self.values.shape[:-1])

    def label(self, cell: int) -> tuple[Any, ...]:
        places = np.unravel_index(cell, self.values.shape[:-1])
        pairs = zip(self.labels, places, strict=True)
        return tuple(int(place) if along is None else along[place] for along, place in pairs)


def labelled(result: Any) -> Labelled:
    if is_xarray(result):
        return Labelled(to_host(result.data), tuple(map(result.indexes.get, result.dims[:-1])))
    if frames.is_pandas_dataframe(result):
        return Labelled(result.to_numpy(), (result.index,))
    if frames.is_into_dataframe(result):
        frame = nw.from_native(result, eager_only=True)
        names = frame["variable"].to_list() if "variable" in frame.columns else None
        return Labelled(frame.drop("variable", strict=False).to_numpy(), (names,))
    values = to_host(result)
    return Labelled(values, (None,) * (values.ndim - 1))


def fitted(source: Any) -> Any:
    """The fitted model itself, or the one inside a search, a predictor or a result."""
    model = source.best_estimator_ if isinstance(source, MultiblockSearch) else source
    model = model.model if isinstance(model, BootstrapResult | StabilityResult) else model
    model = model.model_ if isinstance(model, Predictor) else model
    if not isinstance(model, MultiblockEstimator):
        raise TypeError(
            f"This plot needs a fitted RGCCA, MGCCA, GCCA or NGCANO, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    return model


def require(source: Any, kind: type, maker: str) -> None:
    if not isinstance(source, kind):
        raise TypeError(f"This plot needs the result of {maker}, not a {type(source).__name__}.")


def result(model: Any, attribute: str) -> Any:
    """A fitted attribute, or an error that says why there is none."""
    if not hasattr(type(model), attribute):
        raise TypeError(f"This plot draws {attribute}, which {type(model).__name__} does not have.")
    return getattr(model, attribute)


def by_name(model: Any, results: Any) -> dict[Any, Any]:
    """Per-block results as a dict, whichever way the blocks came."""
    results = results.blocks if isinstance(results, Blocks) else results
    if isinstance(results, Mapping):
        return dict(results)
    return dict(zip(block_names(model._schema, superblock=True), results, strict=False))


def each_block(model: Any, attribute: str) -> dict[Any, Any]:
    return by_name(model, result(model, attribute))


def title(name: Any) -> Any:
    return f"block {name}" if isinstance(name, Integral) else name


def find(key: Any, names: Sequence[Any], noun: str = "block") -> Any:
    """The name that `key` is, or else stands at."""
    if key in names:
        return key
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return names[int(key)]
    raise ValueError(f"There is no {noun} {key!r} among {some(names, len(names), limit=20)}.")


def chosen_blocks(model: Any, block: Any, names: Sequence[Any]) -> list[Any]:
    """One block or a list of them; by default all but the response and the superblock."""
    if block is None:
        count, response = len(model._schema.blocks), model._schema.response
        return [name for j, name in enumerate(names[:count]) if j != response]
    keys = block if isinstance(block, list | tuple) else [block]
    if not keys:
        raise ValueError("The list of blocks to draw is empty.")
    return [find(key, names) for key in keys]


def whole(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def column_of(number: Any, count: int, owner: Any, noun: str = "component") -> int:
    """The column of a component or unit. They count from 1, as in the labels of results."""
    if not isinstance(number, Integral) or not 1 <= int(number) <= count:
        raise ValueError(
            f"There is no {noun} {number!r} in {title(owner)}, which has {count}. "
            f"{noun.capitalize()}s count from 1."
        )
    return int(number) - 1


@dataclass(frozen=True)
class Variables:
    """The variables of some blocks, one under another."""

    blocks: dict[Any, Labelled]

    @classmethod
    def of(cls, model: Any, results: Any, block: Any) -> "Variables":
        """A superblock's variables are handed back to the blocks that they came from."""
        results = by_name(model, results)
        names = chosen_blocks(model, block, list(results))
        if names != [SUPERBLOCK] or len(results) == len(model._schema.blocks):
            return cls({name: labelled(results[name]) for name in names})
        *parts, (_, joined) = ((name, labelled(own)) for name, own in results.items())
        pieces = np.split(joined.values, np.cumsum([part.size for _, part in parts])[:-1])
        return cls(
            {
                name: replace(part, values=piece.reshape(*part.values.shape[:-1], -1))
                for (name, part), piece in zip(parts, pieces, strict=True)
            }
        )

    def column(self, component: Any) -> Array:
        return np.concatenate(
            [
                part.values[..., column_of(component, part.values.shape[-1], name)].ravel()
                for name, part in self.blocks.items()
            ]
        )

    @property
    def owners(self) -> Array:
        """Each variable's block, as a position in `blocks`."""
        return np.arange(len(self.blocks)).repeat([part.size for part in self.blocks.values()])

    @property
    def titles(self) -> list[Any]:
        return list(map(title, self.blocks))

    def labels(self, rows: Array) -> list[Any]:
        """Names, with the block's in front wherever they would be ambiguous or bare numbers."""
        parts, titles, owners = list(self.blocks.values()), self.titles, self.owners[rows]
        cells = rows - np.cumsum([0, *(part.size for part in parts)])[owners]
        own = [parts[owner].label(cell) for owner, cell in zip(owners, cells, strict=True)]
        names = [label for label in own if not _is_position(label)]
        shared = len(set(names)) < len(names)

        def full(owner: int, label: tuple[Any, ...]) -> Any:
            if parts[owner].size == 1 and label == (0,):
                return titles[owner]
            if len(parts) == 1:
                return label
            if _is_position(label):
                return f"{titles[owner]} [{', '.join(map(str, label))}]"
            return (titles[owner], *label) if shared or not isinstance(label[0], str) else label

        return list(map(full, owners, own))


def _is_position(label: tuple[Any, ...]) -> bool:
    return all(isinstance(entry, Integral) for entry in label)


def largest(sizes: Array, count: int) -> Array:
    """The positions of the `count` largest sizes above 0, the largest first."""
    order = np.argsort(-sizes, kind="stable")[:count]
    return order[sizes[order] > 0]
