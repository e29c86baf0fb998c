"""Covariates and labels for tall blocks, removed from their joint covariance and not their rows.

Covariates ride along as further columns. Their columns in the root R of the covariance stand in
for them as a block's do, so the regression is a projection of R's columns. Blocks that lack
different rows each get their own copy of the covariates, which lacks the same rows.
"""

from collections.abc import Sequence
from dataclasses import replace

from xgcca.solvers.core.algebra import norm, reciprocal
from xgcca.solvers.core.moments import Moments
from xgcca.solvers.core.nuisance import orthonormalised
from xgcca.solvers.core.regression import EXPLAINED, Regression, label_tables
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca_backends import Array, namespace


def with_covariate_columns(rows: WeightedRows) -> WeightedRows:
    """The rows with their covariates as one more block, or as one for each adjusted block."""
    if rows.covariates is None:
        return rows
    if rows.present is None:
        return rows._replace(sources=[*rows.sources, rows.covariates])
    masks = [
        has for has, is_adjusted in zip(rows.present, rows.adjusted, strict=True) if is_adjusted
    ]
    return rows._replace(
        sources=[*rows.sources, *[rows.covariates] * len(masks)], present=[*rows.present, *masks]
    )


def covariate_block(scatter: Scatter, adjusted: Sequence[bool], block: int) -> int:
    """Where `with_covariate_columns` put an adjusted block's covariates."""
    return min(len(adjusted) + sum(adjusted[:block]), len(scatter.widths) - 1)


def centred_within(scatter: Scatter, rows: WeightedRows) -> Scatter:
    """The scatter of the same rows about the means of their labels."""
    xp, columns = rows.backend.xp, scatter.columns
    masks = range(scatter.counts.shape[-1])
    cells = rows.n_members * len(masks) * sum(rows.widths)
    tables = []
    for j, own in enumerate(columns):
        # Under mask k, the sums run over the rows that blocks j and k share.
        present = rows.presence(j)
        weights = xp.stack(
            xp.broadcast_arrays(*(rows.counts_in(k) * present for k in masks)), axis=1
        )
        tables.append(label_tables(rows, j, scatter.origin[own], weights, cells_per_label=cells))
    products = scatter.products
    for batch in zip(*tables, strict=True):
        means = [
            sums[:, k, ...] * reciprocal(counts[:, k, ...])
            for (sums, counts), k in zip(
                batch, map(scatter.mask_of, range(len(batch))), strict=True
            )
        ]
        rests = xp.concat(
            [s - n / 2 * mean[:, None, ...] for (s, n), mean in zip(batch, means, strict=True)],
            axis=-1,
        )
        half = xp.concat(
            [mean.mT @ rests[:, scatter.mask_of(j), ...] for j, mean in enumerate(means)], axis=1
        )
        products = products - half - half.mT
    left, before = xp.linalg.diagonal(products), xp.linalg.diagonal(scatter.products)
    varies = xp.astype(left > EXPLAINED * before, xp.float64)[:, None, :]
    return replace(
        scatter, products=products * varies * varies.mT, sums=xp.zeros_like(scatter.sums)
    )


def regress_root(
    columns: Array, moments: Moments, covariates: Array, of_covariates: Moments, error: float
) -> tuple[Array, Regression]:
    """The residuals of a root's `columns` (B, m, p) on its `covariates` (B, m, c).

    `error` is the root's, relative to a column's length. The rank leaves out the constant.
    """
    xp = namespace(columns)
    size = xp.abs(of_covariates.mean) * xp.sqrt(of_covariates.count)
    basis, whitener = orthonormalised(covariates.mT, 1e-14 * size[:, :, None], error)
    products = basis @ columns
    residuals = columns - basis.mT @ products
    deviation = norm(residuals.mT)[..., 0] * xp.sqrt(reciprocal(moments.count))
    deviation = xp.where(deviation > (EXPLAINED**0.5 + error) * moments.deviation, deviation, 0.0)
    rank = xp.round(xp.sum(basis**2, axis=(1, 2)))[:, None]
    slopes = whitener.mT @ products
    return residuals, Regression(moments.offset, deviation, rank, slopes, of_covariates.mean)
