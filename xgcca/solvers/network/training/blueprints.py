"""Each module's layers and starting weights, on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from xgcca.solvers.network.coding import Coding
from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import Array, to_host

MOST_UNITS = 2048
"""In one layer."""


@dataclass(frozen=True)
class Columns:
    """What the training rows show of one block. Host arrays, apart from the coding."""

    coding: Coding
    has_gaps: bool
    ordinal: tuple[range, ...]
    """The inputs of each ordinal column: its standardised rank, then its steps."""
    variables: Array
    """(B, variables): the input that is each variable, with nominal ones as indicators."""
    varying: Array
    """(B, inputs) booleans, for the inputs before any basis."""
    constant: Array
    """(B, columns) booleans."""
    degenerate: Array
    """(B,) booleans: a column is constant or a category empty."""
    patterns: Array | None
    """(c, columns): the distinct rows, if they are few."""

    @property
    def width(self) -> int:
        """The inputs that vary, counting an ordinal column once."""
        return int(self.varying.any(axis=0).sum()) - sum(len(own) - 1 for own in self.ordinal)

    def with_basis(self, basis: Array) -> Self:
        return replace(self, coding=replace(self.coding, basis=basis))

    def with_ranks(self) -> Self:
        """Ordinal columns as plain ranks, as linear GCCA reads them."""
        steps = [position for inputs in self.ordinal for position in inputs[1:]]
        lookups, start = [], len(self.coding.numeric)
        for lookup in self.coding.lookups:
            is_ordinal = any(inputs.start == start for inputs in self.ordinal)
            start += lookup.table.shape[1]
            lookups.append(replace(lookup, table=lookup.table[:, :1, :]) if is_ordinal else lookup)
        return replace(
            self,
            coding=replace(self.coding, lookups=tuple(lookups)),
            ordinal=(),
            variables=self.variables - np.searchsorted(steps, self.variables),
            varying=np.delete(self.varying, steps, axis=1),
        )

    def directions(self, rng: np.random.Generator, count: int) -> Array:
        """(B, count, inputs): random unit vectors. Neither constants nor a basis change them."""
        draws = rng.standard_normal((self.varying.shape[1], count))
        vectors = (draws[np.cumsum(self.varying, axis=1) - 1] * self.varying[..., None]).mT
        vectors /= np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-300)
        return vectors if self.coding.basis is None else vectors @ to_host(self.coding.basis).mT


def default_widths(columns: Columns, n_components: int) -> tuple[int, ...]:
    """Enough units to span a block's few patterns, or a width that suits its inputs."""
    coding = columns.coding
    n_numeric = int(columns.varying[:, : len(coding.numeric)].any(axis=0).sum())
    n_columns = n_numeric + len(coding.lookups) - len(columns.ordinal)
    if n_columns == 0 or (n_columns == 1 and not n_numeric):
        return ()
    if columns.patterns is not None:
        return (max(len(columns.patterns) - 1, 1),)
    least = 8 if n_columns == 1 else 16 if n_columns <= 32 else np.clip(8 * n_components, 32, 256)
    return (int(np.clip(4 * n_components, least, MOST_UNITS)),)


@dataclass(frozen=True)
class Blueprint:
    """One module. A layer lists its nonlinear units, then its straight ones.

    Each ordinal column has a straight unit in every layer, with non-negative weights on the
    column's steps and no other input. Outputs are therefore monotone in that column.
    """

    columns: Columns
    widths: tuple[int, ...]
    activations: tuple[str, ...]

    @cached_property
    def _is_plain(self) -> Array:
        """(B, inputs): those that vary, and belong to no ordinal column."""
        plain = self.columns.varying.copy()
        plain[:, [position for inputs in self.columns.ordinal for position in inputs]] = False
        return plain

    @cached_property
    def _plain_inputs(self) -> Sequence[int]:
        if self.columns.coding.basis is not None:
            return range(self.columns.coding.n_inputs)
        return list(np.flatnonzero(self._is_plain.any(axis=0)))

    @cached_property
    def _nonlinear(self) -> tuple[int, ...]:
        if self.widths and self._plain_inputs:
            return self.widths
        return (0,) if self.columns.ordinal else ()

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are linear in the (quantified) columns."""
        return not any(self._nonlinear)

    @property
    def transfers(self) -> tuple[str, ...]:
        return ("linear",) * len(self._nonlinear) if self.is_linear else self.activations

    @cached_property
    def _sources(self) -> list[Sequence[int]]:
        """The inputs of each straight unit of the first layer."""
        steps: list[Sequence[int]] = [inputs[1:] for inputs in self.columns.ordinal]
        return [*([i] for i in self._plain_inputs), *steps] if self.is_linear else steps

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return (self.columns.coding.n_inputs, *(b + len(self._sources) for b in self._nonlinear))

    def straight(self) -> list[Array]:
        """(units,) booleans per layer."""
        pairs = zip(self.sizes[1:], self._nonlinear, strict=True)
        return [np.arange(size) >= count for size, count in pairs]

    def gains(self) -> list[Array]:
        """The gain of each input, then of each layer's units."""
        pairs = zip(self.straight(), self.transfers, strict=True)
        return [np.ones(self.sizes[0]), *(np.where(s, 1.0, TRANSFERS[t].gain) for s, t in pairs)]

    def free(self) -> list[Array]:
        """The connections that exist, (units, inputs + 1) per layer."""
        masks = [np.zeros((units, inputs + 1)) for inputs, units in pairwise(self.sizes)]
        for depth, (mask, count) in enumerate(zip(masks, self._nonlinear, strict=True)):
            before = self._nonlinear[depth - 1]
            mask[:count, [*(range(before) if depth else self._plain_inputs), -1]] = 1
            for unit, inputs in enumerate(self._sources):
                mask[count + unit, [before + unit] if depth else inputs] = 1
        return masks

    def squared(self) -> list[Array]:
        masks = self.free()
        for depth, (mask, count) in enumerate(zip(masks, self._nonlinear, strict=True)):
            mask[: len(mask) if depth else count] = 0
        return masks

    def decay(self) -> list[Array]:
        """What one unit of weight decay charges for each stored weight's square."""
        return [
            np.pad(np.outer(units, inputs) ** -2.0, [(0, 0), (0, 1)])
            for inputs, units in pairwise(self.gains())
        ]

    def start(self, seed: Sequence[int]) -> list[Array]:
        """(B, units, inputs + 1) per layer: nonlinear units spread over the data, others even."""
        patterns = self.columns.patterns
        layers: list[Array] = []
        for depth, (mask, count) in enumerate(zip(self.free(), self._nonlinear, strict=True)):
            rng = np.random.default_rng([*seed, depth])
            biases = rng.permutation(np.linspace(-1, 1, count + 2)[1:-1])
            if depth:
                directions = rng.standard_normal((1, count, mask.shape[1] - 1)) * mask[:count, :-1]
                directions /= np.linalg.norm(directions, axis=2, keepdims=True)
            else:
                directions = replace(self.columns, varying=self._is_plain).directions(rng, count)
            even = mask / np.sqrt(np.maximum(mask.sum(axis=1, keepdims=True), 1))
            weights = even[None].repeat(len(directions), axis=0)
            weights[:, :count, :-1], weights[:, :count, -1] = directions, biases
            # Few patterns need steep units, or the activations hardly tell them apart.
            weights[:, :count] *= 0.7 if patterns is None else 1.5
            layers.append(weights)
        if patterns is not None and self.sizes[0] == 1 and not self.is_linear:
            layers[0] = self._between_values(patterns[:, 0], np.random.default_rng(seed))
        return layers

    def _between_values(self, raw: Array, rng: np.random.Generator) -> Array:
        """Units that each step between two neighbouring values of the only input."""
        own, width = self.columns.coding, self.widths[0]
        values = (raw - to_host(own.mean)[:, 0]) * to_host(own.scale)[:, 0]
        gap = np.arange(width) * (len(raw) - 1) // width
        low, span = values[:, gap], np.diff(values, append=values[:, -1:])[:, gap]
        slope = rng.uniform(1.5, 2.5, width) / np.where(span > 0, span, np.inf)
        return np.stack([slope, -slope * (low + rng.uniform(0.3, 0.7, width) * span)], axis=-1)
