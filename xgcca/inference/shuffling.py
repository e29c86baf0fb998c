"""The rearrangements of a test. Draw i depends on the seed and on i; draw 0 moves nothing."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xgcca.inference.exchanges import ExchangeTree, codes, exchange_rules, lies_within
from xgcca.inputs import Dataset
from xgcca.inputs.sources import count_gaps
from xgcca.solvers.core.nuisance import Nuisance
from xgcca.solvers.core.rearrangement import Flips, Rearrangement
from xgcca_backends import Array, Backend, to_host

# Each set of rows that moves apart costs the test a degree of freedom, so sets are few and large.
_LEAST_PEERS = 10


@dataclass(frozen=True)
class Flipper:
    """Reflects half of the units about their own mean, in each stratum. Arrays are (n,)."""

    unit: Array
    pool: Array
    """Units that are alike. A pool's deviations from its means also change sign at random."""
    stratum: Array

    def flips(self, generators: list[np.random.Generator | None], backend: Backend) -> Flips:
        n_units = self.unit.max() + 1
        count = n_units + self.pool.max() + 1
        coins = np.array([np.ones(count) if g is None else g.random(count) for g in generators])
        chosen = np.take(coins < 0.5, self.unit, axis=1).astype(float)
        signs = np.take(np.where(coins[:, n_units:] < 0.5, -1.0, 1.0), self.pool, axis=1)
        sizes = np.bincount(self.stratum)
        n_chosen = np.array([np.bincount(self.stratum, own) for own in chosen]).clip(1)
        shares = [(1 - signs) / sizes[self.stratum], 2 * signs * chosen / n_chosen[:, self.stratum]]
        return Flips(
            backend.asarray((signs * (1 - 2 * chosen))[:, None, :]),
            backend.asarray(np.stack([np.ones_like(chosen), chosen], axis=1)),
            backend.asarray(np.stack(shares, axis=1)),
            backend.asarray(self.stratum[None, :]),
            len(sizes),
        )


@dataclass(frozen=True)
class Shuffler:
    """Moves the response alone, since the other blocks may well agree; else all but the first.

    A row only takes the place of one that the same blocks have, so their overlap stays the same.
    """

    seed: int
    exchange: str | tuple[str, ...]
    n_blocks: int
    nuisance: dict[int, Array]
    """For each block that moves, an orthonormal basis (k, n) of what must stay in place."""
    orders: ExchangeTree | Array
    """What draws the row orders, or the user's own, (m, moved blocks, n)."""
    flipper: Flipper | None

    @classmethod
    def of(cls, data: Dataset, seed: int, exchange: Any, flip_signs: bool = True) -> Self:
        rules, response = exchange_rules(data, exchange), data.schema.response
        moved = range(1, len(data.sources)) if response is None else [response]
        labels, keeps_labels = _label_shapes(data, rules[-1])
        shapes = codes(_patterns(data), labels)
        if rules[-1] in ("rows", "within"):
            shapes = _split_by_gaps(data, shapes)
        elif rules[-1] == "shift":
            _refuse_broken_series(data)
        tree = ExchangeTree.of(data.nesting, rules, shapes)
        tree.check_arrangements(len(moved), rules[-1], has_absent_rows=data.present is not None)
        orbits, flipper = tree.orbits(), None
        if flip_signs and "shift" not in rules:
            # The outermost units that move are the ones that are independent.
            top = next(k for k, level in enumerate(tree.levels) if level.motion != "none")
            flipper = Flipper(tree.levels[top].unit, orbits[top], orbits[-1])
        nuisance = {j: _nuisance(data, j, orbits[-1], keeps_labels) for j in moved}
        name = rules[0] if len(rules) == 1 else rules
        return cls(seed, name, len(data.sources), nuisance, tree, flipper)

    @classmethod
    def of_orders(cls, data: Dataset, seed: int, permutations: Any) -> Self:
        orders, response = _checked_orders(permutations, data), data.schema.response
        last = len(data.sources) - 1 if response is None else response
        moved = [last] if orders.shape[1] == 1 else range(len(data.sources))
        keeps_labels = data.within is None or all(
            lies_within(data.within, data.within[own]) for own in orders.reshape(-1, data.n_rows)
        )
        nuisance = {j: _nuisance(data, j, _patterns(data), keeps_labels) for j in moved}
        return cls(seed, "given", len(data.sources), nuisance, orders, None)

    def row_orders(self, draws: range) -> Array:
        """(B, moved blocks, n)."""
        if not isinstance(self.orders, ExchangeTree):
            return self.orders[draws]
        in_place = np.arange(len(self.orders.places))
        return np.array(
            [
                [in_place if own is None else self.orders.order(own) for _ in self.nuisance]
                for own in self._generators(draws)
            ]
        )

    def permuted(self, draws: range, backend: Backend) -> list[Rearrangement]:
        return self._for_each_block(
            Rearrangement.of_orders(backend.asarray(self.row_orders(draws))), backend
        )

    def flipped(self, draws: range, backend: Backend) -> list[Rearrangement]:
        assert self.flipper is not None
        generators = self._generators(draws, 1)
        moves = [
            Rearrangement(flips=self.flipper.flips(generators, backend)) for _ in self.nuisance
        ]
        return self._for_each_block(moves, backend)

    def _generators(self, draws: range, *stream: int) -> list[np.random.Generator | None]:
        return [np.random.default_rng([self.seed, i, *stream]) if i else None for i in draws]

    def _for_each_block(self, moves: list[Rearrangement], backend: Backend) -> list[Rearrangement]:
        result = [Rearrangement()] * self.n_blocks
        for (j, basis), move in zip(self.nuisance.items(), moves, strict=True):
            result[j] = move.keeping(backend.asarray(basis))
        return result

    @property
    def row_bytes(self) -> int:
        """About the memory that one draw takes for each row."""
        return sum(80 + 64 * len(basis) for basis in self.nuisance.values())


def _patterns(data: Dataset) -> Array:
    """(n,): codes of which blocks have each row."""
    masks = [(to_host(has) > 0).astype(np.intp) for has in data.present or () if has is not None]
    return codes(np.zeros(data.n_rows, np.intp), *masks)


def _refuse_broken_series(data: Dataset) -> None:
    """Each pattern of presence would turn by its own offset, which mixes distant times."""
    if data.present is None:
        return
    is_shared = sum(1 if has is None else to_host(has) for has in data.present) > np.ones(1)
    series = np.zeros(data.n_rows, np.intp) if data.groups is None else data.groups
    if not lies_within(series[is_shared], _patterns(data)[is_shared]):
        raise ValueError(
            'exchange="shift" cannot turn a series in which the blocks that are present change '
            'from row to row. Use missing="mean" or "drop", or test two blocks at a time.'
        )


def _split_by_gaps(data: Dataset, shapes: Array) -> Array:
    """Rows that lack the same cells are centred apart from the rest, and so must move apart."""
    if data.unfilled is None and not any(data.gaps or ()):
        return shapes
    counts = codes(*map(count_gaps, (data.unfilled or data).sources))
    peers = codes(counts, shapes, shapes if data.groups is None else data.groups)
    is_common = np.bincount(peers)[peers] >= max(_LEAST_PEERS, data.n_rows / _LEAST_PEERS)
    return codes(shapes, np.where(is_common, 1 + counts, 0))


def _label_shapes(data: Dataset, rule: str) -> tuple[Array, bool]:
    """Codes that moving rows must match to stay centred `within` labels, and if that suffices."""
    labels, groups, alike = data.within, data.groups, np.zeros(data.n_rows, np.intp)
    if labels is None:
        return alike, True
    if rule == "shift":
        # A series turns as one, or it would lose its memory.
        return alike, lies_within(alike if groups is None else groups, labels)
    if groups is None or rule != "whole":
        return labels, True
    if lies_within(labels, groups):
        # Labels travel with their group, so only their arrangement inside it matters.
        _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
        places, sizes = np.argsort(np.argsort(groups, kind="stable")), np.bincount(groups)
        return places[firsts[labels]] - (np.cumsum(sizes) - sizes)[groups], True
    return (labels, True) if lies_within(groups, labels) else (alike, False)


def _nuisance(data: Dataset, block: int, strata: Array, keeps_labels: bool) -> Array:
    """The covariates, and any labels that the orders mix, less what the orders leave in place."""
    if data.covariates is None and keeps_labels:
        return np.zeros((0, data.n_rows))
    with data.backend.activate():
        rows = data.rows()._replace(adjusted=[True] * len(data.sources))
        removed = Nuisance.of(rows, block)
        columns = (removed.basis if keeps_labels else removed.full_basis())[0, ...].mT
        basis = to_host(Nuisance.of(rows._replace(covariates=columns, within=strata), block).basis)
    return basis[0, basis[0].any(axis=1)]


def _checked_orders(permutations: Any, data: Dataset) -> Array:
    """(1 + m, 1 or blocks, n), with the observed order first and only there."""
    orders, n, n_blocks = to_host(permutations), data.n_rows, len(data.sources)
    if orders.shape[1:] not in ((n,), (n_blocks, n)) or orders.dtype.kind not in "iu":
        raise ValueError(
            f"permutations must hold whole numbers in the shape (orders, {n}) or (orders, "
            f"{n_blocks}, {n}), not {orders.dtype} in the shape {orders.shape}."
            + ' They order the rows that missing="drop" keeps.'
            * (data.repair.rule == "drop")
        )
    orders, in_place = orders.reshape(len(orders), -1 if len(orders) else 1, n), np.arange(n)
    if (faulty := (np.sort(orders) != in_place).any(axis=(1, 2))).any():
        raise ValueError(
            f"permutations[{faulty.argmax()}] does not hold each of 0 to {n - 1} once. Orders "
            "from R or MATLAB count from 1: subtract 1."
        )
    patterns = _patterns(data)
    if (faulty := (patterns[orders] != patterns).any(axis=(1, 2))).any():
        raise ValueError(
            f"permutations[{faulty.argmax()}] exchanges rows that are absent from different "
            'blocks. Keep those apart, or use missing="drop".'
        )
    others = orders[int((orders[:1] == in_place).all()) :].astype(np.intp)
    if not len(others):
        raise ValueError("permutations holds no order but the observed one.")
    return np.concatenate([np.broadcast_to(in_place, others[:1].shape), others])
