"""What covariates and labels add to a block's cells, which its imputation must not model.

A factor model would shrink those effects. Adjusting then takes them off whole, and what remains in
the filled cells is shared by every block. So a row's gaps are imputed around M_g + Γ'c, with each
column's label means M and slopes Γ from its observed cells.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from xgcca.inputs.categories import Indicators, has_nominal
from xgcca.inputs.dataset import BlockSchema
from xgcca.inputs.messages import place
from xgcca_backends import HOST, Array, Source, require_memory, sum_over_rows

# A column seen in few rows has slopes shrunk by this part of one row, and so always has some.
_RIDGE = 1e-6


class Design(NamedTuple):
    """The study design of some rows, on the host."""

    covariates: Array
    """(n, c). c is 0 for a block that is not adjusted."""
    labels: Array
    """(n,) codes, all 0 without `within`."""
    weights: Array
    """(n,): of each row in its label's mean."""
    is_within: bool

    @property
    def aligned(self) -> Array:
        """(n, 1 + c), to go beside the block in a pass."""
        return np.c_[self.labels, self.covariates]

    def of_rows(self, rows: Array) -> "Design":
        labels = np.unique(self.labels[rows], return_inverse=True)[1]
        return Design(self.covariates[rows], labels, self.weights[rows], self.is_within)


class Effects(NamedTuple):
    """Over a block's q cells, with every indicator."""

    means: Array
    """(G, q), at covariates of 0."""
    slopes: Array
    """(c, q)."""

    def __call__(self, aligned: Array) -> Array:
        return self.means[aligned[:, 0].astype(int)] + aligned[:, 1:] @ self.slopes


def flat_cells(chunk: Array, schema: BlockSchema, every: bool = True) -> Array:
    cells = chunk.reshape(len(chunk), -1).astype(np.float64)
    return Indicators.of(schema, every=every).expand(cells) if has_nominal(schema) else cells


def learn_slopes(source: Source, schema: BlockSchema, design: Design, weights: Array) -> Array:
    """(c, q), from the rows that `weights` count."""
    width = flat_cells(np.zeros((1, *schema.shape)), schema).shape[1]
    slopes = np.zeros((design.covariates.shape[1], width))
    if not len(slopes):
        return slopes
    design = design._replace(weights=weights)
    sums, totals = _label_sums(design.covariates, design.labels, weights, design.labels.max() + 1)
    centred = design.covariates - (sums / np.maximum(totals, 1e-300))[design.labels]
    size = np.sqrt(weights @ centred**2)
    is_varied = size > 1e-9 * np.sqrt(weights @ design.covariates**2)
    balance = np.where(is_varied, 1 / np.where(is_varied, size, 1), 0.0)
    values, axes = np.linalg.eigh((weights * (centred * balance).T) @ (centred * balance))
    whitener = balance[:, None] * axes[:, values > 1e-12] / np.sqrt(values[values > 1e-12])
    regressors = np.c_[np.full(len(weights), weights.sum() ** -0.5), centred @ whitener]
    purpose = f"Imputing {place(schema)} around {len(slopes)} covariates"
    require_memory(24 * width * regressors.shape[1] ** 2, HOST, purpose, 'Use missing="mean".')
    # Gaps leave a label's mean dependent on the slopes, so a second round corrects them.
    for _ in range(1 + design.is_within):
        effects = effects_of(source, schema, design, slopes, np.zeros(width))
        function = partial(_normal_equations, schema, effects)
        right, lost = sum_over_rows(function, [source, design.aligned, regressors, weights], HOST)
        count = regressors.shape[1]
        grams = (1 + _RIDGE / weights.sum()) * np.eye(count) - lost.reshape(-1, count, count)
        slopes = slopes + whitener @ np.linalg.solve(grams, right[..., None])[:, 1:, 0].T
    return slopes


def _normal_equations(
    schema: BlockSchema, effects: Effects, chunk: Array, aligned: Array, x: Array, weights: Array
) -> tuple[Array, Array]:
    """For each column: X'y, and the part of X'X in the rows that it lacks."""
    cells, weighted = flat_cells(chunk, schema) - effects(aligned), weights[:, None] * x
    gaps = np.isnan(cells)
    rows = gaps.any(axis=1) & (weights > 0)
    pairs = (weighted[rows, :, None] * x[rows, None, :]).reshape(-1, x.shape[1] ** 2)
    return np.where(gaps, 0.0, cells).T @ weighted, gaps[rows].T @ pairs


def effects_of(
    source: Source, schema: BlockSchema, design: Design, slopes: Array, fallback: Array
) -> Effects:
    """With each label's means from its own rows, or the `fallback` (q,) where it has no cell."""
    function = partial(_observed_sums, schema, slopes, (count := design.labels.max() + 1))
    sources = [source, design.aligned, design.weights]
    sums, totals = sum_over_rows(function, sources, HOST, min_rows=2 * count)
    return Effects(np.where(totals > 0, sums / np.maximum(totals, 1e-300), fallback), slopes)


def _observed_sums(
    schema: BlockSchema, slopes: Array, count: int, chunk: Array, aligned: Array, weights: Array
) -> tuple[Array, Array]:
    cells = flat_cells(chunk, schema)
    if cells.shape[1] > slopes.shape[1]:
        cells = flat_cells(chunk, schema, every=False)
    return _label_sums(cells - aligned[:, 1:] @ slopes, aligned[:, 0].astype(int), weights, count)


def _label_sums(cells: Array, labels: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """(G, q) each: of the observed cells, and of their weights."""
    members = sparse.csc_array((weights, labels, np.arange(len(labels) + 1)), (count, len(labels)))
    gaps = np.isnan(cells)
    return members @ np.where(gaps, 0.0, cells), members @ (1.0 - gaps)
