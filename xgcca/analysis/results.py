"""A model's public results, of any library and device, as host arrays beside their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies as frames

from xgcca.core.protocol import Model
from xgcca.core.tables import objects, variable_labels
from xgcca.inputs.messages import some
from xgcca.inputs.reading import is_xarray
from xgcca.inputs.settings import SUPERBLOCK, block_names
from xgcca_backends import Array, to_host


def unlabelled(result: Any) -> Array:
    """The numbers of an array, a frame or a DataArray."""
    if frames.is_into_dataframe(result) and not frames.is_pandas_dataframe(result):
        return nw.from_native(result, eager_only=True).drop("variable", strict=False).to_numpy()
    return to_host(result.data if is_xarray(result) else result)


def attribute(model: Model, name: str) -> Any:
    """A fitted attribute, or an error that says why there is none."""
    if not hasattr(kind := type(model.estimator), name):
        raise TypeError(f"This needs {name}, which {kind.__name__} does not have.")
    return getattr(model.estimator, name)


def by_name(model: Model, results: Any) -> dict[Any, Any]:
    """Per-block results as a dict, whichever way the blocks came."""
    if isinstance(results, Mapping):
        return dict(results)
    return dict(zip(block_names(model.schema, superblock=True), results, strict=False))


def each_block(model: Model, name: str) -> dict[Any, Any]:
    return by_name(model, attribute(model, name))


def has_superblock(model: Model) -> bool:
    return len(model.training_scores) > len(model.schema.blocks)


def title(name: Any) -> Any:
    return f"block {name}" if isinstance(name, Integral) else name


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def pair(components: Any) -> list[Any]:
    if len(numbers := listed(components)) != 2:
        raise ValueError(f"components must be a pair, such as (1, 2), not {components!r}.")
    return numbers


def find(key: Any, names: Sequence[Any], noun: str = "block") -> Any:
    """The name that `key` is, or else stands at."""
    if key in names:
        return key
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return names[int(key)]
    raise ValueError(f"There is no {noun} {key!r} among {some(names, len(names), limit=20)}.")


def chosen_blocks(model: Model, block: Any = None) -> list[int]:
    """The positions of one block or a list; by default all but the response and the superblock."""
    if block is None:
        return [j for j in range(len(model.schema.blocks)) if j != model.schema.response]
    if not (keys := listed(block)):
        raise ValueError("The list of blocks is empty.")
    names = block_names(model.schema, has_superblock(model))
    return [names.index(find(key, names)) for key in keys]


def column_of(number: Any, count: int, owner: Any, noun: str = "component") -> int:
    """The column of a component or unit. They count from 1, as in the labels of results."""
    if not isinstance(number, Integral) or not 1 <= int(number) <= count:
        raise ValueError(
            f"There is no {noun} {number!r} in {title(owner)}, which has {count}. "
            f"{noun.capitalize()}s count from 1."
        )
    return int(number) - 1


def largest(sizes: Array, count: int) -> Array:
    """The positions of the `count` largest sizes above 0, the largest first."""
    order = np.argsort(-sizes, kind="stable")[:count]
    return order[sizes[order] > 0]


def ratio(values: Array, divisors: Array, otherwise: float = 0.0) -> Array:
    result = np.full(np.broadcast_shapes(np.shape(values), np.shape(divisors)), otherwise)
    return np.divide(values, divisors, out=result, where=divisors > 0)


@dataclass(frozen=True)
class Variables:
    """The variables of some blocks, one under another. A tensor's cells are in C order."""

    model: Model
    blocks: list[int]
    sizes: list[int]
    in_superblock: bool
    """Whether they take their numbers from the superblock, and not from their own blocks."""

    @classmethod
    def of(cls, model: Model, block: Any = None) -> Self:
        blocks, count = chosen_blocks(model, block), len(model.schema.blocks)
        if (in_superblock := count in blocks) and len(blocks) > 1:
            raise ValueError("The superblock holds every variable already, so ask for it alone.")
        blocks = list(range(count)) if in_superblock else blocks
        loadings = list(each_block(model, "loadings_").values())
        sizes = [unlabelled(loadings[j])[..., 0].size for j in blocks]
        return cls(model, blocks, sizes, in_superblock)

    def stacked(self, results: Any) -> Array:
        """(P, H) from per-block results, with 0 beyond a block's last component."""
        results, names = by_name(self.model, results), self.block_names
        parts = [(SUPERBLOCK, sum(self.sizes))] if self.in_superblock else zip(names, self.sizes)  # noqa: B905
        arrays = [unlabelled(results[name]).reshape(size, -1) for name, size in parts]
        count = max(own.shape[1] for own in arrays)
        return np.vstack([np.pad(own, ((0, 0), (0, count - own.shape[1]))) for own in arrays])

    @cached_property
    def loadings(self) -> Array:
        return self.stacked(attribute(self.model, "loadings_"))

    @cached_property
    def weights(self) -> Array:
        """NaN for networks, which use every variable and have no weight for it."""
        if not self.model.is_linear:
            return np.full(self.loadings.shape, np.nan)
        return self.stacked(attribute(self.model, "weights_"))

    def columns(self, components: Any) -> list[int]:
        """Of the components that these numbers name, which every block must have; or of all."""
        if components is None:
            return list(range(self.loadings.shape[1]))
        scores, names = self.model.training_scores, block_names(self.model.schema, True)
        j = -1 if self.in_superblock else min(self.blocks, key=lambda j: scores[j].shape[1])
        return [column_of(number, scores[j].shape[1], names[j]) for number in listed(components)]

    def strengths(self, columns: list[int]) -> Array:
        """(P,): the length of a variable's loadings on these components; 0 if none selects it."""
        is_selected = (self.weights[:, columns] != 0).any(axis=1)
        return is_selected * np.linalg.norm(self.loadings[:, columns], axis=1)

    def in_turns(self, order: Array, count: int) -> Array:
        """The first `count` of `order` when its blocks take turns, grouped by block."""
        owners = self.owners[order]
        by_block = np.argsort(owners, kind="stable")
        turns, sorted_owners = np.empty_like(by_block), owners[by_block]
        turns[by_block] = np.arange(len(order)) - np.searchsorted(sorted_owners, sorted_owners)
        taken = np.argsort(turns, kind="stable")[:count]
        return order[taken[np.argsort(owners[taken], kind="stable")]]

    @cached_property
    def owners(self) -> Array:
        """(P,): each variable's block, as a position in `blocks`."""
        return np.arange(len(self.blocks)).repeat(self.sizes)

    @property
    def block_names(self) -> Array:
        return objects([self.model.schema.blocks[j].name for j in self.blocks])

    @cached_property
    def names(self) -> Array:
        """(P,): a column's label or position, or a tuple of them for a tensor's cell."""
        parts = zip(self.blocks, self.sizes, strict=True)
        return np.concatenate([objects(variable_labels(self.model.schema, *own)) for own in parts])

    def distinct_names(self, rows: Array) -> list[Any]:
        """Their names, or (block, name) for all if two blocks share one."""
        names = self.names[rows].tolist()
        if len(set(names)) == len(names):
            return names  # type: ignore[no-any-return]
        return list(zip(self.block_names[self.owners[rows]], names, strict=True))
