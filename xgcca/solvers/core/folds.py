"""Folds, for tuning, cross-fitting and NGCANO's hold-out. A fold is a vector of row weights.

A unit is a set of rows that stay together: a group, the copies of a row, or one row. Units are
numbered in an order that the caller chooses, and dealt out to the folds like cards.

Shapes: n rows, F folds, and any leading batch axes. All arrays are on the host.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xgcca_backends import Array

_SAME_KEY = 1e-10


@dataclass(frozen=True)
class HeldOut:
    """A score (...) on held-out rows, and each row's share of its error (..., F, n)."""

    value: Array
    influence: Array


@dataclass(frozen=True)
class Folds:
    """How the rows are split."""

    weights: Array
    """(..., n)."""
    units: Array
    """(..., n): each row's unit."""
    trained: Array
    """(..., F, n): the multiple of a row's weight that each fold trains on."""
    tested: Array
    """(..., F, n): the multiple that it holds out."""
    individuals: Array
    """(..., n): by unit, how many independent observations it stands for."""

    @classmethod
    def dealt(cls, units: Array, weights: Array, n_folds: int) -> Self:
        """Unit u is held out by fold u mod F. A fold may be empty."""
        tested = units[..., None, :] % n_folds == np.arange(n_folds)[:, None]
        return cls(weights, units, ~tested, tested, _by_unit(units, weights) > 0)

    @classmethod
    def dealt_singly(cls, units: Array, counts: Array, n_folds: int, seed: int) -> Self:
        """Where equal rows are different individuals: each of the `counts` goes to any fold."""
        individuals = np.minimum(_by_unit(units, counts), 2.0**53).astype(np.int64)
        tested = np.empty((*units.shape[:-1], n_folds, units.shape[-1]))
        for member in np.ndindex(units.shape[:-1]):
            own, chances = individuals[member], np.full(n_folds, 1 / n_folds)
            shares = np.random.default_rng(seed).multinomial(own, chances).T / np.maximum(own, 1)
            tested[member] = shares[:, units[member]]
        return cls(counts, units, 1 - tested, tested, individuals)

    @classmethod
    def listed(cls, splits: Iterable[Iterable[Array]], units: Array, weights: Array) -> Self:
        """From each fold's training rows and test rows, as positions that may repeat."""

        def counts(rows: Array) -> Array:
            own = np.bincount(rows, minlength=len(weights))
            return own.astype(np.min_scalar_type(own.max()))

        sides = np.array([list(map(counts, split)) for split in splits])
        sides = sides.reshape(-1, 2, len(weights))
        return cls(weights, units, sides[:, 0], sides[:, 1], _by_unit(units, weights) > 0)

    def __len__(self) -> int:
        return int(self.tested.shape[-2])

    def __getitem__(self, folds: slice) -> Self:
        return replace(self, trained=self.trained[..., folds, :], tested=self.tested[..., folds, :])

    @property
    def training(self) -> Array:
        """The row weights (..., F, n) of the fits."""
        return self.trained * self.weights[..., None, :]

    @property
    def held_out(self) -> Array:
        """The row weights (..., F, n) of the tests."""
        return self.tested * self.weights[..., None, :]

    @property
    def n_individuals(self) -> Array:
        """(...): the independent observations in all."""
        return self.individuals.sum(axis=-1)

    def enough(self, count: int) -> Self:
        """Only as many folds as hold out `count` individuals. A member's others test nothing."""
        needed = np.ceil(count * len(self) / self.n_individuals)
        is_needed = np.arange(len(self)) < needed[..., None]
        return replace(self, tested=self.tested * is_needed[..., None])[: int(needed.max())]

    def pooled(self, values: Array, influence: Array) -> HeldOut:
        """The mean of `values` (..., F) by the weight held out. A fold with NaN counts for nothing.

        Both may come with the batch and the folds as one axis.
        """
        values, influence = (
            values.reshape(self.tested.shape[:-1]),
            influence.reshape(self.tested.shape),
        )
        sizes = np.where(np.isnan(values), 0.0, self.held_out.sum(axis=-1))
        shares = _ratio(sizes, sizes.sum(axis=-1, keepdims=True))
        return HeldOut((np.nan_to_num(values) * shares).sum(axis=-1), influence * shares[..., None])

    def standard_error(self, influence: Array) -> Array:
        """(...), from the `influence` of a `HeldOut`, or from the difference of two."""
        units = self.units[..., None, :]
        shares = _ratio(_by_unit(units, self.held_out), _by_unit(units, self.weights[..., None, :]))
        observations = shares * self.individuals[..., None, :]
        return np.sqrt(_ratio(_by_unit(units, influence) ** 2, observations).sum(axis=(-2, -1)))


def held_together(
    nesting: Array | None, within: Array | None, weights: Array | None, n_folds: int
) -> Array | None:
    """Codes (n,) of the rows that folds must not split, or None for single rows.

    It is the outermost level of the groups `nesting` (n, levels) that can fill the folds, or else
    the innermost. Without groups, the labels `within` which rows are centred serve if they can.
    """
    for level in [within] if nesting is None else nested_levels(nesting):
        if level is not None and np.count_nonzero(np.bincount(level, weights)) >= n_folds:
            return level
    return None if nesting is None else level


def nested_levels(nesting: Array) -> Iterator[Array]:
    """Codes 0, 1, … (n,) of each level, outermost first. Family 1 of each site is its own group."""
    level = np.zeros(len(nesting), np.intp)
    for labels in nesting.T:
        level = np.unique(level * (labels.max() + 1) + labels, return_inverse=True)[1]
        yield level


def units_by_key(keys: Array, weights: Array) -> Array:
    """(..., n): rows with equal `keys` are one unit, and units are numbered as their keys rise.

    Rows of no weight take no number of their own, so that they do not shift the others'.
    """
    keys, weights = np.broadcast_arrays(keys, weights)
    units = np.zeros(weights.shape, np.intp)
    for member in np.ndindex(units.shape[:-1]):
        rows = np.flatnonzero(weights[member])
        rows = rows[np.argsort(keys[member][rows])]
        rising = keys[member][rows]
        units[member][rows] = np.cumsum(np.diff(rising, prepend=rising[:1]) > _SAME_KEY)
    return units


def units_by_outcome(outcome: Array, weights: Array, groups: Array | None) -> Array:
    """(n,): groups or else rows, in the order of their mean `outcome`, so that folds balance it."""
    labels, counted = np.arange(len(weights)) if groups is None else groups, weights > 0
    means = _ratio(_by_unit(labels, np.nan_to_num(outcome) * counted), _by_unit(labels, counted))
    return units_by_key(np.argsort(np.argsort(means, kind="stable"))[labels], weights)


def covering_sets(count: int, size: int) -> Array:
    """Booleans (sets, count): few sets of `size` folds, such that every two folds share one."""
    unmet, sets = ~np.eye(count, dtype=bool), []
    while unmet.any():
        chosen = np.arange(count) == unmet.sum(axis=1).argmax()
        for _ in range(size - 1):
            # The fold that meets the most new ones here, and of those the one that has met fewest.
            gains = unmet[chosen].sum(axis=0) + unmet.sum(axis=0) / count
            chosen[np.where(chosen, -1, gains).argmax()] = True
        unmet &= ~np.outer(chosen, chosen)
        sets.append(chosen)
    return np.array(sets)


def _by_unit(units: Array, values: Array) -> Array:
    """(..., n): entry u is the sum of the `values` of unit u's rows."""
    units, values = np.broadcast_arrays(units, values)
    starts = np.arange(0, units.size, units.shape[-1]).reshape(*units.shape[:-1], 1)
    return np.bincount((starts + units).ravel(), values.ravel(), units.size).reshape(units.shape)


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)
