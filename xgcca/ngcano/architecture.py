"""Each module's layers and starting weights, and their arrangement into padded groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import ceil, log2

import numpy as np

from xgcca.ngcano.columns import Columns
from xgcca.solvers.network.modules import Group, through
from xgcca.solvers.network.objective import Penalty
from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import Array, Backend, to_host


def default_widths(columns: Columns, n_components: int) -> tuple[int, ...]:
    """Enough units to span a block's few patterns, or a width that suits its inputs."""
    coding = columns.coding
    n_bent = len(coding.numeric) + len(coding.lookups) - len(columns.ordinal)
    if n_bent == 0 or (n_bent == 1 and not coding.numeric):
        return ()
    if columns.patterns is None:
        return (max(4 * n_components, 8 if n_bent == 1 else 16 if n_bent <= 32 else 32),)
    return (max(len(columns.patterns) - 1, 1),)


@dataclass(frozen=True)
class Blueprint:
    """One module, on the host. A layer lists its bent units, then its straight ones.

    Each ordinal column has a straight unit in every layer, with non-negative weights on the
    column's steps and no other input. Outputs are therefore monotone in that column.
    """

    columns: Columns
    widths: tuple[int, ...]
    activations: tuple[str, ...]

    @cached_property
    def _plain_inputs(self) -> list[int]:
        ordinal = {position for inputs in self.columns.ordinal for position in inputs}
        return [i for i in range(self.columns.coding.n_inputs) if i not in ordinal]

    @cached_property
    def _bent(self) -> tuple[int, ...]:
        if self.widths and self._plain_inputs:
            return self.widths
        return (0,) if self.columns.ordinal else ()

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are linear in the (quantified) columns."""
        return not any(self._bent)

    @property
    def transfers(self) -> tuple[str, ...]:
        return ("linear",) * len(self._bent) if self.is_linear else self.activations

    @cached_property
    def _sources(self) -> list[Sequence[int]]:
        """The inputs of each straight unit of the first layer."""
        steps: list[Sequence[int]] = [inputs[1:] for inputs in self.columns.ordinal]
        return [*([i] for i in self._plain_inputs), *steps] if self.is_linear else steps

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return (self.columns.coding.n_inputs, *(b + len(self._sources) for b in self._bent))

    def straight(self) -> list[Array]:
        """(units,) booleans per layer."""
        return [
            np.arange(size) >= bent for size, bent in zip(self.sizes[1:], self._bent, strict=True)
        ]

    def gains(self) -> list[Array]:
        """The gain of each input, then of each layer's units."""
        pairs = zip(self.straight(), self.transfers, strict=True)
        return [np.ones(self.sizes[0]), *(np.where(s, 1.0, TRANSFERS[t].gain) for s, t in pairs)]

    def free(self) -> list[Array]:
        """The connections that exist, (units, inputs + 1) per layer."""
        masks = [np.zeros((units, inputs + 1)) for inputs, units in pairwise(self.sizes)]
        for depth, (mask, bent) in enumerate(zip(masks, self._bent, strict=True)):
            before = self._bent[depth - 1]
            mask[:bent, [*(range(before) if depth else self._plain_inputs), -1]] = 1
            for unit, inputs in enumerate(self._sources):
                mask[bent + unit, [before + unit] if depth else inputs] = 1
        return masks

    def squared(self) -> list[Array]:
        masks = self.free()
        for depth, (mask, bent) in enumerate(zip(masks, self._bent, strict=True)):
            mask[: len(mask) if depth else bent] = 0
        return masks

    def decay(self) -> list[Array]:
        """What one unit of weight decay charges for each stored weight's square."""
        return [
            np.pad(np.outer(units, inputs) ** -2.0, [(0, 0), (0, 1)])
            for inputs, units in pairwise(self.gains())
        ]

    def start(self, seed: Sequence[int]) -> list[Array]:
        """(B, units, inputs + 1) per layer: bent units spread over the data, straight ones even."""
        rng = np.random.default_rng(seed)
        patterns, basis = self.columns.patterns, self.columns.coding.basis
        layers: list[Array] = []
        for mask, bent in zip(self.free(), self._bent, strict=True):
            spanned = basis is not None and not layers
            if spanned:
                mask = np.ones((bent, len(self.columns.coding.numeric) + 1))
            weights = mask / np.sqrt(np.maximum(mask.sum(axis=1, keepdims=True), 1))
            directions = rng.standard_normal((mask.shape[1] - 1, bent)).T * mask[:bent, :-1]
            weights[:bent, :-1] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
            weights[:bent, -1] = rng.permutation(np.linspace(-1, 1, bent + 2)[1:-1])
            # Few patterns need steep units, or the activations hardly tell them apart.
            weights[:bent] *= 0.7 if patterns is None else 1.5
            layers.append(through(weights[None], to_host(basis).mT) if spanned else weights[None])
        if patterns is not None and self.sizes[0] == 1 and not self.is_linear:
            layers[0] = self._between_values(patterns[:, 0], rng)
        return layers

    def _between_values(self, raw: Array, rng: np.random.Generator) -> Array:
        """Units that each step between two neighbouring values of the only input."""
        coding, width = self.columns.coding, self.widths[0]
        values = (raw - to_host(coding.mean)[:, 0]) * to_host(coding.scale)[:, 0]
        gap = np.arange(width) * (len(raw) - 1) // width
        low, span = values[:, gap], np.diff(values, append=values[:, -1:])[:, gap]
        slope = rng.uniform(1.5, 2.5, width) / np.where(span > 0, span, np.inf)
        return np.stack([slope, -slope * (low + rng.uniform(0.3, 0.7, width) * span)], axis=-1)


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
