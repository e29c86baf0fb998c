"""Members of a batch: taking, joining and choosing them in any tree of arrays.

A tree is tuples and dataclasses of arrays. Each array has the members on axis 0, or a leading 1
if all the members share it. A dataclass field marked `SHARED` has no such axis, and is left alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

from xgcca_backends import Array, Backend, namespace

Tree = TypeVar("Tree")

SHARED = {"shared": True}
"""The metadata of a field that has no axis of members."""


def map_arrays(function: Callable[..., Array], tree: Tree, *others: Tree) -> Tree:
    """The tree with each array replaced by a function of it and of its peers in the `others`."""
    value: Any = tree
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        value = function(value, *others)
    elif isinstance(value, tuple):
        parts = [map_arrays(function, *peers) for peers in zip(value, *others, strict=True)]
        value = getattr(value, "_make", tuple)(parts)
    elif layout := _layout(type(value)):  # type: ignore[arg-type]
        value = type(value)(
            **{
                name: getattr(value, name)
                if is_shared
                else map_arrays(function, *(getattr(each, name) for each in (value, *others)))
                for name, is_shared in layout
            }
        )
    return value  # type: ignore[no-any-return]


@cache
def _layout(cls: type) -> list[tuple[str, bool]]:
    if not is_dataclass(cls) or cls is Backend:
        return []
    return [(field.name, field.metadata == SHARED) for field in fields(cls) if field.init]


def take_members(tree: Tree, members: Sequence[int], backend: Backend) -> Tree:
    """The listed members, in that order. What they all share stays shared."""
    index, take = backend.asarray(list(members), "int64"), backend.xp.take
    return map_arrays(lambda a: a if a.shape[0] == 1 else take(a, index, axis=0), tree)


def join_members(trees: Sequence[Tree]) -> Tree:
    """The members of each tree, one after another. No array may be shared."""
    return map_arrays(lambda *arrays: namespace(arrays[0]).concat(arrays), *trees)


def choose(mask: Array, chosen: Tree, other: Tree) -> Tree:
    """From `chosen` where the mask holds, else from `other`. The mask covers the leading axes."""
    where = namespace(mask).where
    return map_arrays(
        lambda a, b: where(mask[(..., *[None] * (a.ndim - mask.ndim))], a, b), chosen, other
    )


def move(tree: Tree, backend: Backend) -> Tree:
    """The same members on another backend."""
    return map_arrays(backend.asarray, tree)
