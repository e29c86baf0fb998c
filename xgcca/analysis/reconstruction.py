"""What the scores leave of each block: X = TP + E, with P by least squares on reference rows.

X (n × p) is a preprocessed block, and T (n × (1 + H)) a constant and the scores. Row i has

    Q_i = ‖e_i‖²,    T²_i = (t_i − t̄)' S⁻¹ (t_i − t̄).

Q's limit is a quantile of g·χ²(h), with g and h matched to the mean and variance of the
reference's Q. T²'s comes from the beta law for the reference's own rows, and the F law for others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from scipy import stats

from xgcca.analysis.preprocessed import Preprocessed, mean_and_scale
from xgcca.analysis.results import ratio
from xgcca.analysis.scores import ScoredRows, with_all_rows
from xgcca.core.checks import number_within, whole_number
from xgcca.core.completion import standardised
from xgcca.core.tables import objects, table_of
from xgcca.inputs import BlockSchema, describe, labelling
from xgcca.inputs.categories import indicator_schema
from xgcca.inputs.dataset import Origin
from xgcca.inputs.labelling import mode_labels
from xgcca.solvers.core.signs import upright
from xgcca_backends import HOST, Array, require_memory, to_host

_KRYLOV_STEPS, _SPARE_DIRECTIONS = 12, 8


def residuals(
    model: Any,
    blocks: Any,
    *,
    reference: Any = None,
    sample_weight: Any = None,
    level: float = 0.95,
    n_components: int = 2,
) -> "Residuals":
    """How far each row lies from the model (Q) and within it (T²), and what the model leaves.

    Each block but the response is regressed on the common variates or the superblock's scores,
    or else on its own scores. T² always measures the block's own scores.

    Parameters
    ----------
    model : fitted estimator, or a predictor or search around one
    blocks : list, dict or Blocks
        Blocks of shape (n, ...): the training rows, or new ones.
    reference : list, dict or Blocks, optional
        For new rows: the training blocks, or other normal rows. The regression, the limits and
        the particular components are learnt from these.
    sample_weight : array-like, optional
        For the rows that are learnt from. By default, training rows count as in the fit.
    level : float, default=0.95
        The share of normal rows that stays below each limit.
    n_components : int, default=2
        The number of components particular to each block.

    Returns
    -------
    Residuals

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear().blocks
    >>> model = xgcca.RGCCA(2).fit(blocks)
    >>> new = {"block_1": blocks["block_1"][:3].copy()}
    >>> new["block_1"][0, 0] += 50
    >>> result = xgcca.residuals(model, new, reference=blocks)
    >>> bool(result.q["block_1"][0] > result.q_limit["block_1"])
    True
    """
    model = with_all_rows(model, "residuals")
    level, count = number_within(level, "level", 0, 1), whole_number(n_components, "n_components")
    rows = ScoredRows.of(model, blocks, None, sample_weight if reference is None else None)
    if reference is None and not rows.is_training:
        raise ValueError(
            "These are not the rows that the model was fitted on, and new rows cannot set their "
            "own limits. Pass the training blocks too, as reference=."
        )
    normal = rows if reference is None else ScoredRows.of(model, reference, None, sample_weight)
    given = Preprocessed.each(rows)
    known = given if reference is None else Preprocessed.each(normal)
    parts = {}
    for j in sorted(given.keys() - {model.schema.response}):
        if j not in known:
            raise ValueError(f"reference lacks {describe(model.schema, j)}.")
        parts[j] = _BlockResiduals(j, rows, given[j], normal, known[j], level, count)
    if not parts:
        raise ValueError("The response has no residuals. Pass the other blocks.")
    return Residuals(level, rows, parts)


@dataclass(frozen=True)
class _BlockResiduals:
    position: int
    rows: ScoredRows
    block: Preprocessed
    reference: ScoredRows
    reference_block: Preprocessed
    level: float
    n_components: int

    def design(self, rows: ScoredRows) -> Array:
        """T, with NaN in the rows that have no scores."""
        scores = rows.standard(None if rows.fits_common_scores else self.position)
        return np.column_stack([np.ones(len(scores)), scores])

    @cached_property
    def counts(self) -> Array:
        """(n,): the observations that each row of the reference stands for."""
        has_scores = ~np.isnan(self.design(self.reference)).any(axis=1)
        counts = self.reference.counts * (self.reference_block.coverage > 0) * has_scores
        if counts.sum() <= (needed := self.design(self.reference).shape[1] + 1):
            raise ValueError(
                f"Limits need more than {needed} rows to learn from, and "
                f"{describe(self.rows.model.schema, self.position)} has {counts.sum():.3g}."
            )
        return counts

    @cached_property
    def loadings(self) -> Array:
        """P, (1 + H, p). A column with gaps is regressed over the rows that have it."""
        design, block = np.nan_to_num(self.design(self.reference)), self.reference_block
        weighted, size = self.counts[:, None] * design, design.shape[1]
        sums = block.sums(weighted)
        if not block.has_gaps:
            return np.linalg.lstsq(design.T @ weighted, sums)[0]
        products = (weighted[:, :, None] * design[:, None, :]).reshape(len(design), -1)
        grams = block.observed_sums(products).T.reshape(-1, size, size)
        ridge = 1e-12 * self.counts.sum() * np.eye(size)
        return np.linalg.solve(grams + ridge, sums.T[..., None])[..., 0].T

    def left(self, rows: ScoredRows) -> Preprocessed:
        """E."""
        block = self.block if rows is self.rows else self.reference_block
        return block.minus(np.nan_to_num(self.design(rows)), self.loadings)

    @cached_property
    def reference_left(self) -> Preprocessed:
        return self.left(self.reference)

    @cached_property
    def total_squares(self) -> float:
        return self.reference_block.total_squares(self.counts)

    def _q(self, left: Preprocessed, rows: ScoredRows) -> Array:
        """A row with gaps is scaled up to the block's width."""
        q = ratio(left.row_squares(), left.coverage, np.nan)
        rounding = left.rounding * self.total_squares / self.counts.sum()
        return np.where(np.isnan(self.design(rows)).any(axis=1), np.nan, q * (q > rounding))

    @cached_property
    def reference_q(self) -> Array:
        return self._q(self.reference_left, self.reference)

    @cached_property
    def q(self) -> Array:
        is_same = self.rows is self.reference
        return self.reference_q if is_same else self._q(self.left(self.rows), self.rows)

    @property
    def is_in_sample(self) -> bool:
        return self.rows.is_training and self.reference.is_training

    @cached_property
    def covariates(self) -> Array:
        """(n, c), standardised: those that were regressed out on the reference's own rows."""
        reference, schema = self.reference, self.rows.model.schema.blocks[self.position]
        if not (reference.is_training and schema.adjusted):
            return np.zeros((len(self.counts), 0))
        values = to_host(reference.given.covariates)
        return np.nan_to_num(standardised(values, values, self.counts))

    @cached_property
    def q_limit(self) -> float:
        q, counts = np.nan_to_num(self.reference_q), self.counts
        if not self.is_in_sample:
            # A new row is like one that the regression left out.
            design = np.nan_to_num(np.c_[self.design(self.reference), self.covariates])
            leverage = _distances(design, design.T @ (counts[:, None] * design))
            q = ratio(q, (1 - np.minimum(counts, 1) * leverage) ** 2)
            scale, n = mean_and_scale(self.rows.model, self.position)[1], counts.sum()
            if self.reference.is_training and n > 3 and len(np.unique(scale)) > len(scale) / 2:
                # It is also divided by deviations that it had no part in: E(σ²/s²).
                q *= (n - 1) / (n - 3)
        mean, variance = np.average(q, 0, counts), np.cov(q, aweights=counts, ddof=0)
        if variance <= (1e-8 * mean) ** 2:
            return float(mean) * (1 + 1e-6)
        return float(stats.gamma.ppf(self.level, mean**2 / variance, scale=variance / mean))

    @cached_property
    def t2(self) -> Array:
        known, counts = np.nan_to_num(self.reference.standard(self.position)), self.counts
        mean = np.average(known, 0, counts)
        covariance = (counts * (known - mean).T) @ (known - mean) / (counts.sum() - 1)
        return _distances(self.rows.standard(self.position) - mean, covariance)

    @property
    def t2_limit(self) -> float:
        n, h = self.counts.sum(), self.rows.of_block(self.position).shape[1]
        if self.is_in_sample:
            return float((n - 1) ** 2 / n * stats.beta.ppf(self.level, h / 2, (n - h - 1) / 2))
        # The covariates took c dimensions from the reference, and add their error to a new row.
        c = np.linalg.matrix_rank(self.covariates) if self.covariates.size else 0
        free, leverage = max(n - h - c, 1), 1 / n + (1 + 1 / n) * c / max(n - c - 2, 1)
        return float(h * (n - 1) * (1 + leverage) / free * stats.f.ppf(self.level, h, free))

    @cached_property
    def principal_axes(self) -> tuple[Array, Array]:
        """Of the reference's E: unit weights (p, k), and their shares of the block's variance."""
        squares, axes = _leading(self.reference_left, self.counts, self.n_components)
        shares = squares / self.total_squares
        is_real = shares > self.block.rounding
        return axes * upright(axes.T).T * is_real, shares * is_real


def _distances(points: Array, scatter: Array) -> Array:
    return np.vecdot(points @ np.linalg.pinv(scatter, hermitian=True), points)


def _leading(matrix: Preprocessed, weights: Array, count: int) -> tuple[Array, Array]:
    """The first eigenvalues and eigenvectors of E'WE, in a block Krylov space."""
    width, roots = matrix.width, np.sqrt(weights)[:, None]
    basis, images, values = np.zeros((width, 0)), np.zeros((len(weights), 0)), np.zeros(0)
    fresh = np.random.default_rng(0).standard_normal((width, count + _SPARE_DIRECTIONS))
    for _ in range(_KRYLOV_STEPS):
        size, before = np.linalg.norm(fresh), values[:count]
        for _ in range(2):
            fresh = fresh - basis @ (basis.T @ fresh)
        axes, lengths, _ = np.linalg.svd(fresh, full_matrices=False)
        if not (is_new := lengths > 1e-9 * size).any():
            break
        latest = roots * matrix.times(axes[:, is_new])
        basis, images = np.hstack([basis, axes[:, is_new]]), np.hstack([images, latest])
        values, turn = (part[..., ::-1] for part in np.linalg.eigh(images.T @ images))
        if len(before) and np.allclose(before, values[: len(before)], 1e-10, 0):
            break
        fresh = matrix.sums(roots * latest).T
    return values[:count], basis @ turn[:, :count]


@dataclass(frozen=True, eq=False)
class Residuals:
    """What `residuals` returns. Each attribute is computed when it is first read.

    Attributes
    ----------
    q : per block, (n,)
        The sum of a row's squared residuals, on the preprocessed scale. It is large for a row
        that is unlike the model. NaN where the block lacks the row.
    t2 : per block, (n,)
        Hotelling's T², the squared distance of a row's scores from their centre. It is large for
        a row that follows the model, to an extreme.
    q_limit, t2_limit : per block, float
    reconstruction : per block, (n, *variables)
        The model's estimate of every cell, gaps included, in the block's own units, less any
        effect of covariates.
    particular_scores : per block, (n, n_components)
        The principal components of the residuals: what the block has that the model does not.
    particular_weights : per block, (*variables, n_components)
    particular_variance : per block, (n_components,)
        Their shares of the block's variance.
    level : float
    rows
        For plots: the rows that were scored.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (5, 4)).blocks
    >>> result = xgcca.residuals(xgcca.GCCA(1).fit(blocks), blocks)
    >>> result.reconstruction["block_1"].shape, result.table().shape
    ((100, 5), (200, 7))
    """

    level: float
    rows: ScoredRows = field(repr=False)
    _parts: dict[int, _BlockResiduals] = field(repr=False)

    def _each(self, value: Callable[[_BlockResiduals], Any]) -> Any:
        """As `transform` gives them: a dict of those given, or a list with None for the others."""
        model, parts = self.rows.model, self._parts
        if self.rows.origin.keyed:
            return {model.schema.blocks[j].name: value(part) for j, part in parts.items()}
        count = len(model.schema.blocks) - model.origin.outcome
        return [value(parts[j]) if j in parts else None for j in range(count)]

    def _vector(self, values: Array, name: str) -> Any:
        if (index := self.rows.origin.index) is None:
            return values.copy()
        return import_module("pandas").Series(values, index, name=name, copy=True)

    @cached_property
    def q(self) -> Any:
        return self._each(lambda part: self._vector(part.q, "q"))

    @cached_property
    def t2(self) -> Any:
        return self._each(lambda part: self._vector(part.t2, "t2"))

    @cached_property
    def q_limit(self) -> Any:
        return self._each(lambda part: part.q_limit)

    @cached_property
    def t2_limit(self) -> Any:
        return self._each(lambda part: part.t2_limit)

    @cached_property
    def reconstruction(self) -> Any:
        return self._each(self._reconstructed)

    def _reconstructed(self, part: _BlockResiduals) -> Any:
        rows, j, design = self.rows, part.position, part.design(self.rows)
        require_memory(
            16 * len(design) * part.block.width,
            HOST,
            f"The reconstruction of {describe(rows.model.schema, j)}",
            "Ask for the residuals of fewer rows, with the training blocks as reference=.",
        )
        mean, scale = mean_and_scale(rows.model, j)
        loadings = ratio(part.loadings, scale)
        loadings[0] += mean
        schema = indicator_schema(rows.model.schema.blocks[j])
        loadings[:, schema.unobserved] = np.nan
        values = (design @ loadings).reshape(-1, *schema.shape)
        return _like_block(values, schema, rows.origin.libraries[j], rows.origin)

    @cached_property
    def particular_scores(self) -> Any:
        def scores(part: _BlockResiduals) -> Any:
            values = part.left(self.rows).times(part.principal_axes[0])
            absent = np.isnan(part.q)[:, None]
            return labelling.by_row(np.where(absent, np.nan, values), self.rows.origin)

        return self._each(scores)

    @cached_property
    def particular_weights(self) -> Any:
        def weights(part: _BlockResiduals) -> Any:
            model, j = self.rows.model, part.position
            shape = indicator_schema(model.schema.blocks[j]).shape
            return model.by_variable(j, part.principal_axes[0].reshape(*shape, -1))

        return self._each(weights)

    @cached_property
    def particular_variance(self) -> Any:
        return self._each(lambda part: part.principal_axes[1].copy())

    def table(self, library: str | None = None) -> Any:
        """One row for each block and row.

        Parameters
        ----------
        library : "pandas", "polars", "pyarrow" or "dict", optional
            By default the first of these that is installed.

        Returns
        -------
        frame
            The columns are block, row, q, q_limit, t2, t2_limit and outlier, which tells whether
            either limit is passed.
        """
        labels, blocks = np.asarray(self.rows.labels), self.rows.model.schema.blocks
        parts = [
            {"block": objects([blocks[j].name]), "row": labels}
            | {name: getattr(part, name) for name in ("q", "q_limit", "t2", "t2_limit")}
            | {"outlier": (part.q > part.q_limit) | (part.t2 > part.t2_limit)}
            for j, part in self._parts.items()
        ]
        return table_of(parts, library)


def _like_block(values: Array, schema: BlockSchema, kind: str | None, origin: Origin) -> Any:
    if kind == "xarray" and schema.dimensions:
        names = origin.row_dimension, *schema.dimensions
        along = zip(names, (origin.index, *(schema.coordinates or ())), strict=False)
        coordinates = {name: list(labels) for name, labels in along if labels is not None}
        return import_module("xarray").DataArray(values, coordinates, names)
    if kind is None:
        return labelling.plain(values, origin)
    columns = list(mode_labels(schema)[0])
    return labelling.frame_of(values, kind, origin.index, columns, origin.row_dimension)
