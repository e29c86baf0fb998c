"""Bootstrap draws, made on the host. Draw i depends on the seed and on i, and on nothing else."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xgcca.inference.exchanges import codes, exchange_rules
from xgcca.inputs import Dataset
from xgcca.prediction.outcome import class_codes
from xgcca_backends import Array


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
        weights = data.host_weights
        counted = weights > 0
        labels, outer = _units_and_strata(data)
        _, examples, units = np.unique(labels[counted], return_index=True, return_inverse=True)
        strata = outer[counted][examples]
        if stratify and (classes := class_codes(data)) is not None:
            own = classes[counted][examples]
            # Groups that mix classes form a stratum of their own.
            own[units[classes[counted] != own[units]]] = -2
            strata = codes(strata, own + 2)
        order = np.argsort(strata, kind="stable")
        _, firsts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
        if len(order) - len(sizes) < 2:
            noun = "rows" if len(order) == counted.sum() else "groups"
            within = f" in {len(sizes)} classes or outer groups" if len(sizes) > 1 else ""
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


def _units_and_strata(data: Dataset) -> tuple[Array, Array]:
    """Codes (n,) of what is drawn, and of what it is drawn within.

    A few large groups, such as sites, are taken as given. Many small ones, such as subjects, are
    a sample, and so are any that the response is constant in.
    """
    if data.nesting is not None:
        columns, rules = list(data.nesting.T), exchange_rules(data, "auto")
    else:
        columns = [np.arange(data.n_rows)]
        columns, rules = (columns if data.within is None else [data.within, *columns]), ("rows",)
    levels = [codes(np.zeros(data.n_rows, np.intp), *columns[:k]) for k in range(len(columns) + 1)]
    for outer, level, inner, rule in zip(levels, levels[1:], levels[2:], rules, strict=False):
        if rule == "whole" or (level.max() + 1) ** 2 > inner.max() + 1:
            return level, outer
    return levels[-1], levels[-2]
