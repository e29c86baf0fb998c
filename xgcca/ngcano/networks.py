"""Fitted modules: evaluating them on any rows, and the view of one that users get."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xgcca.inputs import BlockSchema, Dataset
from xgcca.ngcano.architecture import Architecture
from xgcca.solvers.core.batch import move
from xgcca.solvers.network.coding import Coding, encode
from xgcca.solvers.network.modules import forward, through
from xgcca.solvers.network.objective import Network
from xgcca.solvers.network.samples import Layout
from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import HOST, Array, Backend, Source, backend_of, map_over_rows, to_host


@dataclass(frozen=True)
class Module:
    """One block's network in B members, in the form that `forward` takes, without padding."""

    coding: Coding
    layers: tuple[Array, ...]
    """(B, units + 1, inputs + 1)."""
    transfers: tuple[str, ...]
    straight: tuple[Array, ...] | None
    head: Array
    """(B, H, h + 1)."""

    def activations(self, chunk: Array, gaps: bool, dtype: str) -> list[Array]:
        xp = backend_of(chunk).xp
        coding, precision = self.coding, getattr(xp, dtype)
        inputs = encode([coding], [chunk], [gaps], coding.n_inputs, precision)[:, 0, ...]
        layers = [xp.astype(layer, precision, copy=False) for layer in self.layers]
        return forward(layers, self.transfers, self.straight, inputs)

    def outputs(self, chunk: Array, gaps: bool, dtype: str) -> Array:
        """(B, H, n). NaN where an input is not finite, which a bounded unit would hide."""
        xp = backend_of(chunk).xp
        with np.errstate(all="ignore"):
            activations = self.activations(chunk, gaps, dtype)
            outputs = xp.astype(self.head, activations[0].dtype, copy=False) @ activations[-1]
            return outputs + 0 * xp.sum(activations[0], axis=1, keepdims=True)

    @property
    def row_bytes(self) -> int:
        sizes = [self.coding.n_inputs, *(layer.shape[1] for layer in self.layers)]
        return int(32 * self.head.shape[0] * sum(sizes))


def extract_modules(architecture: Architecture, layout: Layout, network: Network) -> list[Module]:
    """The modules, in the order of the blocks."""
    backend, modules = layout.backend, {}
    xp = backend.xp

    def cut(array: Array, axis: int, size: int) -> Array:
        """Drop the padding, which stands before the constant."""
        if array.shape[axis] == size + 1:
            return array
        kept = backend.asarray([*range(size), array.shape[axis] - 1], "int64")
        return xp.take(array, kept, axis=axis)

    for group, parameters, heads in zip(
        layout.groups, network.parameters, network.heads, strict=True
    ):
        layers = group.layers(parameters, xp.float64)
        for place, module in enumerate(range(group.first, group.first + group.n_modules)):
            sizes = architecture.blueprints[module].sizes
            modules[architecture.order[module]] = Module(
                layout.codings[module],
                tuple(
                    cut(cut(layer[:, place, ...], 1, sizes[depth + 1]), 2, sizes[depth])
                    for depth, layer in enumerate(layers)
                ),
                group.transfers,
                group.straight
                and tuple(
                    cut(mask[:, place, ...], 1, size)
                    for mask, size in zip(group.straight, sizes[1:], strict=True)
                ),
                cut(heads[:, place, ...], 2, sizes[-1]),
            )
    return [_on_columns(modules[block]) for block in range(len(modules))]


def _on_columns(module: Module) -> Module:
    """The module with weights on the block's columns, if they were on a basis of its rows."""
    if (basis := module.coding.basis) is None:
        return module
    first, *later = (*module.layers, module.head)
    *layers, head = through(first, basis), *later
    return replace(
        module, coding=replace(module.coding, basis=None), layers=tuple(layers), head=head
    )


def evaluate(module: Module, source: Source, gaps: bool, backend: Backend, dtype: str) -> Array:
    """A module's outputs on every row of a source, (B, n, H)."""
    module = move(module, backend)
    on_chunk = partial(_outputs_by_row, module, gaps, dtype)
    (outputs,) = map_over_rows(on_chunk, [source], backend, row_bytes=module.row_bytes)
    return backend.xp.moveaxis(outputs, 0, 1)


def evaluate_blocks(modules: Sequence[Module], data: Dataset) -> list[Array | None]:
    """Each module's outputs (B, n, H) on its block, or None for a block that was not given."""
    gaps = data.gaps or (False,) * len(modules)
    return [
        None if source is None else evaluate(module, source, has_gaps, data.backend, data.dtype)
        for module, source, has_gaps in zip(modules, data.sources, gaps, strict=True)
    ]


def _outputs_by_row(module: Module, gaps: bool, dtype: str, chunk: Array) -> tuple[Array]:
    return (backend_of(chunk).xp.moveaxis(module.outputs(chunk, gaps, dtype), -1, 0),)


class ModuleNetwork:
    """The fitted network of one block, as found in `NGCANO.networks_`.

    It takes and gives NumPy arrays. Inputs are in the block's raw units and column order. A
    category is given by its position in `categories`, and NaN stands for a column's mean.

    Attributes
    ----------
    columns : tuple
        The block's column names, or their positions.
    ranges : ndarray of shape (n_columns, 2)
        Each column's least and greatest training value. For a large block of continuous columns
        they come from up to 4,096 rows spread over it.
    categories : dict
        By column position, the labels of a nominal or ordinal column.
    patterns : ndarray of shape (n_patterns, n_columns) or None
        The distinct training rows, if they are few: the points at which the network is fitted.
    widths : tuple of int
        The units in each hidden layer, with one for each ordinal column. Empty if linear.
    activations : tuple of str
        Each hidden layer's transfer function.
    weights, biases : list of ndarray
        For each hidden layer and then the outputs, of shapes (n_inputs, n_units) and (n_units,).
        The first layer reads `inputs(values)`.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_nonlinear(300).blocks
    >>> network = xgcca.NGCANO(hidden=4, penalty=1e-3).fit(blocks).networks_["block_1"]
    >>> network.hidden(blocks["block_1"]).shape, network.outputs(blocks["block_1"]).shape
    ((300, 4), (300, 2))
    """

    def __init__(
        self, module: Module, schema: BlockSchema, ranges: Array, patterns: Array | None
    ) -> None:
        self._module = move(module, HOST)
        names = schema.coordinates[0] if schema.coordinates else None
        self.columns = tuple(range(schema.shape[0])) if names is None else names
        self.ranges = np.array(to_host(ranges))
        self.categories = dict(schema.categories or {})
        self.patterns = None if patterns is None else np.array(to_host(patterns))
        self.widths = tuple(layer.shape[1] - 1 for layer in module.layers)
        self.activations = module.transfers
        self.weights, self.biases = [], []
        gains, offsets = self._affine(None)
        for depth, layer in enumerate([*self._module.layers, self._module.head]):
            is_head = depth == len(self.widths)
            matrix = layer[0] if is_head else layer[0, :-1] / self._affine(depth)[0][:, None]
            self.weights.append((matrix[:, :-1] / gains).T)
            self.biases.append(matrix[:, -1] - offsets @ self.weights[-1])
            gains, offsets = self._affine(None if is_head else depth)

    def __repr__(self) -> str:
        layers = [f"{w} {name}" for w, name in zip(self.widths, self.activations, strict=True)]
        sizes = [f"{len(self.weights[0])} inputs", *layers, f"{len(self.biases[-1])} outputs"]
        return f"ModuleNetwork({' → '.join(sizes)})"

    def _affine(self, depth: int | None) -> tuple[Array, Array]:
        """The gains and offsets that lead from stored activations to a layer's true ones."""
        if depth is None:
            size = self._module.coding.n_inputs
            return np.ones(size), np.zeros(size)
        transfer, straight = TRANSFERS[self.activations[depth]], self._module.straight
        bent = (
            np.ones(self.widths[depth], bool) if straight is None else ~straight[depth][0, :-1, 0]
        )
        return np.where(bent, transfer.gain, 1.0), np.where(bent, transfer.offset, 0.0)

    def _checked(self, values: Any) -> Array:
        rows = np.asarray(to_host(values), dtype=float)
        rows = rows[:, None] if rows.ndim == 1 and len(self.columns) == 1 else rows
        if rows.ndim != 2 or rows.shape[1] != len(self.columns) or np.isinf(rows).any():
            raise ValueError(
                f"The network needs finite values of shape (n, {len(self.columns)}), "
                f"and got shape {rows.shape}."
            )
        for column, labels in self.categories.items():
            codes = rows[:, column]
            if not (np.isin(codes, range(len(labels))) | np.isnan(codes)).all():
                raise ValueError(
                    f"Column {self.columns[column]!r} is categorical: give the positions of its "
                    f"categories, whole numbers from 0 to {len(labels) - 1}."
                )
        return rows

    def inputs(self, values: Any) -> Array:
        """What the first layer reads: standardised numbers, then the codes of the categories.

        Parameters
        ----------
        values : array of shape (n, n_columns)

        Returns
        -------
        ndarray of shape (n, n_inputs)
        """
        coding_only = replace(self._module, layers=(), transfers=())
        return coding_only.activations(self._checked(values), True, "float64")[0][0, :-1].T

    def hidden(self, values: Any, layer: int = -1) -> Array:
        """The activations of a hidden layer, by default the last.

        Parameters
        ----------
        values : array of shape (n, n_columns)
        layer : int, default=-1

        Returns
        -------
        ndarray of shape (n, n_units)
        """
        if not -len(self.widths) <= layer < len(self.widths):
            raise ValueError(
                f"The network has {len(self.widths)} hidden layers, and no layer {layer}."
            )
        stored = self._module.activations(self._checked(values), True, "float64")[1:][layer]
        gains, offsets = self._affine(layer)
        return stored[0, :-1].T * gains + offsets

    def outputs(self, values: Any) -> Array:
        """The block's scores.

        Parameters
        ----------
        values : array of shape (n, n_columns)

        Returns
        -------
        ndarray of shape (n, n_components)
        """
        return self._module.outputs(self._checked(values), True, "float64")[0].T
