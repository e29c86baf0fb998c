"""Spreading a setting of RGCCA or MGCCA over the blocks and the components."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from xgcca.core.checks import as_list
from xgcca.inputs import BlockSchema, Dataset, describe, per_block
from xgcca.inputs.settings import block_names
from xgcca.linear.modes import real_modes


class BlockSettings:
    """The blocks of a dataset whose nominal columns are indicators."""

    def __init__(self, data: Dataset, superblock: bool) -> None:
        self.schema, self.superblock = data.schema, superblock
        self.count = len(data.schema.blocks)
        self.outcome = self.count - 1 if data.origin.outcome else None
        self.all = data.schema.blocks
        if superblock:
            self.all += (BlockSchema("superblock", (sum(prod(b.shape) for b in self.all),)),)
        self.is_tensor = [len(real_modes(block)) > 1 for block in self.all]

    def where(self, j: int) -> str:
        return describe(self.schema, j)

    def spread(
        self, value: Any, name: str, covers: list[bool] | None = None, default: Any = None
    ) -> list[Any]:
        """One entry per block, None where nothing is given. One value reaches those it `covers`."""
        if value is None:
            return [None] * len(self.all)
        if isinstance(value, Mapping) and value and self._names_dimensions(value):
            return [
                {key: own for key, own in value.items() if key in (block.dimensions or ())} or None
                for block in self.all
            ]
        values = per_block(value, self.schema, name, default, superblock=self.superblock)
        if covers is not None and all(own is value for own in values):
            return [own if covered else None for own, covered in zip(values, covers, strict=True)]
        return values

    def _names_dimensions(self, value: Mapping[Any, Any]) -> bool:
        dimensions = {name for block in self.all for name in block.dimensions or ()}
        return set(value) <= dimensions - set(block_names(self.schema, self.superblock))

    def by_component(
        self, value: Any, name: str, counts: tuple[int, ...], covers: list[bool]
    ) -> list[list[Any]]:
        """[component][block], from that or from entries that may run over components."""
        count = max(counts)
        if not any(self.is_tensor) or name == "tau" or isinstance(value, np.ndarray):
            value = as_list(value)
        if isinstance(value, list) and value and all(self._is_row(row) for row in value):
            if len(value) != count:
                raise ValueError(
                    f"{name} is given for {len(value)} components, but there are {count}. A list "
                    "of lists is [component][block]; a dict by name takes a list for each block."
                    + " A tuple gives a tensor one value for each mode."
                    * any(self.is_tensor)
                )
            return [self.spread(as_list(row), name, covers) for row in value]
        by_block, entries = self.spread(value, name, covers), []
        if all(own is None or np.isscalar(own) for own in by_block):
            return [by_block] * count
        for j, own in enumerate(by_block):
            has_modes = name != "tau" and _runs_over_modes(own, self.all[j])
            subject = f"{name} for {self.where(j)}"
            entries.append([own] * count if has_modes else _each(own, subject, counts[j], count))
        return [list(row) for row in zip(*entries, strict=True)]

    def _is_row(self, entry: Any) -> bool:
        if isinstance(entry, Mapping):
            return self.schema.blocks[0].name != 0 and set(entry) <= {b.name for b in self.all}
        return isinstance(entry, list | np.ndarray) or (
            isinstance(entry, tuple) and not any(self.is_tensor)
        )


def _runs_over_modes(entry: Any, block: BlockSchema) -> bool:
    if isinstance(entry, tuple) and len(block.shape) > 1:
        return True
    is_flat = isinstance(entry, tuple | list) and all(e is None or np.isscalar(e) for e in entry)
    return is_flat and len(entry) == len(block.shape)


def _each(entry: Any, subject: str, own_count: int, count: int) -> list[Any]:
    """For each component. A block with fewer than the others keeps its last value."""
    if isinstance(entry, Mapping):
        by_mode = {mode: _each(own, subject, own_count, count) for mode, own in entry.items()}
        return [{mode: own[h] for mode, own in by_mode.items()} for h in range(count)]
    if not isinstance(entry := as_list(entry), list):
        return [entry] * count
    if len(entry) not in (own_count, count):
        raise ValueError(
            f"{subject} has {len(entry)} values, but n_components is {own_count}. Give one "
            "value, or one for each component."
        )
    return entry + entry[-1:] * (count - len(entry))
