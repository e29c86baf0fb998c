"""One block as it was read: numbers, and whatever labels came with them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from xgcca.inputs.dataset import BlockSchema
from xgcca_backends import Source


@dataclass(frozen=True)
class Labels:
    """What the codes 0, 1, … in one column stand for."""

    values: tuple[Any, ...]
    kind: Literal["text", "nominal", "ordinal", "classes"]
    """"text" may be a mistake; "nominal" and "ordinal" come from the dtype; "classes" is sure."""


@dataclass(frozen=True)
class Block:
    values: Source
    """(n, *shape), with NaN for what is missing."""
    kind: str | None = None
    """The library of a labelled block."""
    index: Any = None
    row_dimension: str | None = None
    dimensions: tuple[str, ...] | None = None
    coordinates: tuple[tuple[Any, ...] | None, ...] | None = None
    labels: dict[int, Labels] = field(default_factory=dict)
    """By position, the columns that hold codes."""
    serials: tuple[int, ...] = ()
    """The columns of whole numbers that have a name such as "id"."""

    def schema(self, name: str | int) -> BlockSchema:
        return BlockSchema(name, tuple(self.values.shape[1:]), self.dimensions, self.coordinates)
