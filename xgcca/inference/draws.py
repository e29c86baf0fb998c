"""Random draws, made on the host. Draw i depends on the seed and on i, and on nothing else."""

from dataclasses import dataclass
from math import lgamma, log
from typing import Self

import numpy as np

from xgcca.inputs import Dataset
from xgcca.inputs.categories import n_nominal_levels
from xgcca.prediction.base import response_values, row_weights
from xgcca_backends import Array, to_host

# With fewer arrangements than this, no p-value can fall to 0.05.
_LEAST_ARRANGEMENTS = 20


def class_codes(data: Dataset) -> Array | None:
    """(n,), −1 where it is unknown, if the response is one nominal column."""
    if data.schema.response is None:
        return None
    schema = data.schema.blocks[data.schema.response]
    if schema.shape != (1,) or not n_nominal_levels(schema, 0):
        return None
    return np.nan_to_num(response_values(data, data.schema.response)[:, 0], nan=-1).astype(np.intp)


@dataclass(frozen=True)
class Resampler:
    """Draws units, which are groups or else rows, with replacement within strata."""

    seed: int
    weights: Array
    unit_of_row: Array
    """Units are numbered stratum by stratum."""
    firsts: Array
    """For each unit, where its stratum starts; `sizes` is how many units that has."""
    sizes: Array

    @classmethod
    def of(cls, data: Dataset, seed: int, stratify: bool) -> Self:
        weights = row_weights(data)
        counted = weights > 0
        labels = np.arange(data.n_rows) if data.groups is None else data.groups
        _, examples, units = np.unique(labels[counted], return_index=True, return_inverse=True)
        strata = np.zeros(len(examples), np.intp)
        if stratify and (classes := class_codes(data)) is not None:
            strata = classes[counted][examples]
            # Groups that mix classes form a stratum of their own.
            strata[units[classes[counted] != strata[units]]] = -2
        order = np.argsort(strata, kind="stable")
        _, firsts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
        if len(order) - len(sizes) < 2:
            noun = "rows" if data.groups is None else "groups"
            within = f" in {len(sizes)} classes" if len(sizes) > 1 else ""
            raise ValueError(f"There are only {len(order)} {noun}{within}: too few to resample.")
        unit_of_row = np.zeros(data.n_rows, np.intp)
        unit_of_row[counted] = np.argsort(order)[units]
        return cls(seed, weights, unit_of_row, firsts.repeat(sizes), sizes.repeat(sizes))

    @property
    def n_units(self) -> int:
        return len(self.sizes)

    @property
    def degrees_of_freedom(self) -> int:
        return self.n_units - len(np.unique(self.firsts))

    def draw(self, draws: range) -> Array:
        """Row weights (B, n)."""
        counts = np.empty((len(draws), self.n_units))
        for member, draw in enumerate(draws):
            uniform = np.random.default_rng([self.seed, draw]).random(self.n_units)
            chosen = self.firsts + (uniform * self.sizes).astype(np.intp)
            counts[member] = np.bincount(chosen, minlength=self.n_units)
        return np.take(counts, self.unit_of_row, axis=1) * self.weights


@dataclass(frozen=True)
class Shuffler:
    """Reorders the rows of all blocks but one. Draw 0 is the observed order.

    With a response, the other blocks move as one: they may well agree among themselves. A row only
    takes the place of one that is present in the same blocks, so that their overlap stays the same.
    """

    seed: int
    order_of_block: Array
    """Which of a draw's orders each block takes. Order 0 leaves the rows in place."""
    exchange: str
    pools: Array
    """For each unit, the pool within which it moves."""
    unit_of_row: Array
    place: Array
    """Each row's position in its unit."""

    @classmethod
    def of(cls, data: Dataset, seed: int, exchange: str) -> Self:
        masks = [to_host(has) > 0 for has in data.present or () if has is not None]
        patterns = _codes(np.transpose(masks)) if masks else np.zeros(data.n_rows, np.intp)
        units, place, groups = np.arange(data.n_rows), np.zeros(data.n_rows, np.intp), data.groups
        orders = np.arange(len(data.sources))
        if data.schema.response is not None:
            orders = np.where(orders == data.schema.response, 0, 1)
        if groups is None:
            if exchange != "auto":
                raise ValueError(f"exchange={exchange!r} needs groups.")
            return cls(seed, orders, "rows", patterns, units, place)
        members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        if exchange == "auto":
            exchange = "within" if _response_repeats(data, members) else "whole"
        if exchange == "within":
            pools = _codes(np.column_stack([groups, patterns]))
        else:
            kinds: dict[bytes, int] = {}
            pools = np.array([kinds.setdefault(patterns[m].tobytes(), len(kinds)) for m in members])
            place[np.concatenate(members)] = np.concatenate([np.arange(len(m)) for m in members])
            units = groups
        _refuse_few_arrangements(pools, orders.max(), exchange)
        return cls(seed, orders, exchange, pools, units, place)

    def draw(self, draws: range) -> Array:
        """Row orders (S, blocks, n)."""
        n_units = len(self.pools)
        keys = np.tile(np.arange(n_units) / n_units, (len(draws), self.order_of_block.max() + 1, 1))
        for member, draw in enumerate(draws):
            if draw:
                np.random.default_rng([self.seed, draw]).random(out=keys[member, 1:])
        slots = np.argsort(np.argsort(self.pools, kind="stable"))
        replacements = np.argsort(self.pools + keys, axis=-1)[..., slots]
        by_unit, sizes = np.argsort(self.unit_of_row, kind="stable"), np.bincount(self.unit_of_row)
        starts = np.cumsum(sizes) - sizes
        orders = np.take(by_unit, starts[replacements[..., self.unit_of_row]] + self.place)
        return np.take(orders, self.order_of_block, axis=1)


def _codes(rows: Array) -> Array:
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _response_repeats(data: Dataset, members: list[Array]) -> bool:
    """Whether the response is a design, such as two arms, that all groups of a size repeat."""
    if data.schema.response is None:
        return False
    values = response_values(data, data.schema.response)
    sizes = {len(rows) for rows in members}
    return len({values[rows].tobytes() for rows in members}) == len(sizes) < len(members)


def _refuse_few_arrangements(pools: Array, n_orders: int, exchange: str) -> None:
    logarithm = sum(lgamma(size + 1) for size in np.bincount(pools)) * n_orders
    if n_orders and logarithm < log(_LEAST_ARRANGEMENTS):
        advice = {
            "whole": "Only groups of the same size can change places. If the rows of a group are "
            'exchangeable, as those of one site may be, use exchange="within".',
            "within": 'If the groups are independent subjects, use exchange="whole".',
        }
        raise ValueError(
            f"These groups allow only {round(np.exp(logarithm))} arrangement(s), too few for a "
            f"test. {advice[exchange]}"
        )
