"""The view of a fitted module that users get."""

from dataclasses import replace
from typing import Any

import numpy as np

from xgcca.inputs import Schema
from xgcca.inputs.categories import Indicators
from xgcca.ngcano.preparation import is_adjusted
from xgcca.solvers.core.batch import move
from xgcca.solvers.network.fitted import Module
from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import HOST, Array, to_host


def indicators_of(schema: Schema, block: int) -> Indicators | None:
    """What `as_inputs` does to the block's columns, if anything."""
    own = schema.blocks[block]
    return Indicators.of(own) if own.categories and is_adjusted(schema, block) else None


class ModuleNetwork:
    """The fitted network of one block, as found in `NGCANO.networks_`.

    It takes and gives NumPy arrays. Inputs are in the block's raw units and column order. A
    category is given by its position in `categories`, and NaN stands for a column's mean. Any
    covariates are held at their means.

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
        self, blocks: Schema, block: int, module: Module, ranges: Array, patterns: Array | None
    ) -> None:
        self._module, schema = move(module, HOST), blocks.blocks[block]
        self._encoder, self._indicators = self._module.coding.alone(), indicators_of(blocks, block)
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
        curved = (
            np.ones(self.widths[depth], bool) if straight is None else ~straight[depth][0, :-1, 0]
        )
        return np.where(curved, transfer.gain, 1.0), np.where(curved, transfer.offset, 0.0)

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
        return rows if self._indicators is None else self._indicators.expand(rows)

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
        return coding_only.activations(self._encoder, "float64", self._checked(values))[0][0, :-1].T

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
        stored = self._module.activations(self._encoder, "float64", self._checked(values))[1:][
            layer
        ]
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
        return self._module.outputs(self._encoder, "float64", self._checked(values))[0].T
