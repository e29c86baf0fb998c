"""The arrangement of modules into padded groups, with their starts and penalties."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from math import ceil, log2

import numpy as np

from xgcca.solvers.network.modules import Group
from xgcca.solvers.network.objective import Penalty
from xgcca.solvers.network.training.blueprints import Blueprint
from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import Array, Backend

_MOST_TABLE_SIZE = 1024


def _padded(matrices: Sequence[Array], shape: tuple[int, int]) -> Array:
    """One layer of M modules, (B, M, units, inputs + 1), with each bias kept last."""
    n_members = max(len(matrix) if matrix.ndim == 3 else 1 for matrix in matrices)
    padded = np.zeros((n_members, len(matrices), *shape))
    for module, matrix in enumerate(matrices):
        units, inputs = matrix.shape[-2], matrix.shape[-1] - 1
        padded[:, module, :units, :inputs] = matrix[..., :-1]
        padded[:, module, :units, -1] = matrix[..., -1]
    return padded


def _flat(modules: Sequence[Sequence[Array]], sizes: Sequence[int]) -> Array:
    """From each module's layers to (B, M, P)."""
    layers = [
        _padded([module[depth] for module in modules], (units, inputs + 1))
        for depth, (inputs, units) in enumerate(pairwise(sizes))
    ]
    n_members = max([1, *map(len, layers)])
    flat = [layer.reshape(len(layer), len(modules), -1) for layer in layers]
    flat = [np.broadcast_to(part, (n_members, *part.shape[1:])) for part in flat]
    return np.concatenate([np.zeros((n_members, len(modules), 0)), *flat], axis=-1)


class Architecture:
    """All modules. Those of like depth, transfer functions and size form a group."""

    def __init__(self, blueprints: Sequence[Blueprint], backend: Backend) -> None:
        alike: dict[object, list[int]] = {}
        for block, blueprint in enumerate(blueprints):
            magnitudes = tuple(ceil(log2(max(size, 8))) for size in blueprint.sizes)
            key = blueprint.transfers, magnitudes, bool(blueprint.columns.ordinal)
            alike.setdefault(key, []).append(block)
        self.backend = backend
        self.order = [block for blocks in alike.values() for block in blocks]
        """The block that each module serves."""
        self.blueprints = [blueprints[block] for block in self.order]
        self.groups = tuple(
            self._group(self.order.index(blocks[0]), len(blocks)) for blocks in alike.values()
        )

    def _group(self, first: int, count: int) -> Group:
        members = self.blueprints[first : first + count]
        sizes = tuple(map(max, zip(*(blueprint.sizes for blueprint in members), strict=True)))
        free = self.backend.asarray(_flat([blueprint.free() for blueprint in members], sizes))
        if not members[0].columns.ordinal:
            return Group(first, count, sizes, members[0].transfers, free)
        squared = _flat([blueprint.squared() for blueprint in members], sizes) > 0
        straight = tuple(
            self.backend.asarray(
                _padded([b.straight()[depth][:, None] for b in members], (size + 1, 1)) > 0
            )
            for depth, size in enumerate(sizes[1:])
        )
        transfers = members[0].transfers
        return Group(first, count, sizes, transfers, free, self.backend.asarray(squared), straight)

    @cached_property
    def patterns(self) -> list[Array] | None:
        """Each module's patterns, if the rows are worth collapsing to a table of their counts."""
        patterns = [blueprint.columns.patterns for blueprint in self.blueprints]
        sizes = [len(known) for known in patterns if known is not None]
        worthwhile = len(sizes) == len(patterns) and len(sizes) * max(sizes) <= _MOST_TABLE_SIZE
        return patterns if worthwhile else None

    def direction(self, index: int, seed: int, members: Sequence[int]) -> Array:
        """A random vector on the inputs of each module of a group, (B, M, 1, p + 1)."""
        group = self.groups[index]
        vectors = [
            np.pad(own.columns.directions(np.random.default_rng(seed), 1), [(0, 0), (0, 0), (0, 1)])
            for own in self.blueprints[group.span]
        ]
        padded = _padded(vectors, (1, group.sizes[0] + 1))
        return self.backend.asarray(padded[np.array(members) % len(padded)])

    def start(self, seed: int, number: int, members: Sequence[int]) -> tuple[Array, ...]:
        """The parameters of one start. Modules share a seed, so that their order is immaterial."""
        starts = []
        for group in self.groups:
            flat = _flat(
                [b.start([seed, number]) for b in self.blueprints[group.span]], group.sizes
            )
            starts.append(self.backend.asarray(flat[np.array(members) % len(flat)]))
        return tuple(starts)

    @cached_property
    def _unit_decay(self) -> list[tuple[Array, Array]]:
        """Per group, what unit decay charges: (1, M, P), and (1, M, h + 1, h + 1) for the heads."""
        charges = []
        for group in self.groups:
            members, size = self.blueprints[group.span], group.sizes[-1] + 1
            heads = _padded(
                [np.diag(np.append(b.gains()[-1] ** -2.0, 0)) for b in members], (size, size)
            )
            hidden = _flat([blueprint.decay() for blueprint in members], group.sizes)
            charges.append((self.backend.asarray(hidden), self.backend.asarray(heads)))
        return charges

    def forms(self, members: Sequence[Sequence[Array | None]]) -> tuple[Array | None, ...]:
        """From each member's forms by block, (p, p) or None, to (B, M, p + 1, p + 1) per group."""
        forms: list[Array | None] = []
        for group in self.groups:
            given = [
                (member, module, form)
                for member, by_block in enumerate(members)
                for module, block in enumerate(self.order[group.span])
                if (form := by_block[block]) is not None
            ]
            if not given:
                forms.append(None)
                continue
            size = group.sizes[0] + 1
            gain = TRANSFERS[group.transfers[0]].gain if group.transfers else 1.0
            stacked = np.zeros((len(members), group.n_modules, size, size))
            for member, module, form in given:
                stacked[member, module, : form.shape[0], : form.shape[0]] = form / gain**2
            forms.append(self.backend.asarray(stacked))
        return tuple(forms)

    def penalties(self, decay: Array, forms: Sequence[Array | None]) -> tuple[Penalty, ...]:
        """From each module's weight decay (B, K) and each group's form."""
        penalties = []
        for group, (hidden, heads), form in zip(self.groups, self._unit_decay, forms, strict=True):
            strength = decay[:, group.span, None]
            head = strength[..., None] * heads
            if group.transfers or form is None:
                penalties.append(Penalty(strength * hidden, form, head))
            else:
                penalties.append(Penalty(strength * hidden, None, head + form))
        return tuple(penalties)
