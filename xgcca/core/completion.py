"""Filling gaps from a fitted model: the other blocks predict a row, and its own cells correct that.

Each block is regressed on its latent scores L (n, H): its own, or the common variates. A row's L
is predicted from the scores of the other blocks that it has. The row's observed cells then pull
that prediction toward themselves, through a factor model of the block.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple, Self

import numpy as np

from xgcca.inputs import Dataset, with_indicators
from xgcca.inputs.dataset import BlockSchema, Imputer
from xgcca.inputs.imputation import filled, on_kept_indicators
from xgcca.inputs.messages import place
from xgcca.solvers.core.batch import move
from xgcca.solvers.core.standardising import Standardiser
from xgcca_backends import HOST, Array, require_memory, take_rows, to_host, working_bytes

# No column is taken to be free of noise.
_MOST_EXPLAINED = 0.995


class Reconstruction(NamedTuple):
    """One block as a function of its latent scores, on the host. p counts indicators."""

    standardiser: Standardiser
    latent: Array
    """(n, H): of the training rows, whitened; NaN where it is absent."""
    correlations: Array
    """(p, H), of the columns with those."""

    @classmethod
    def of(cls, standardiser: Standardiser, latent: Array, loadings: Array, weights: Array) -> Self:
        """`loadings` (..., H) are the correlations of the columns with `latent`."""
        latent = standardised(latent, latent, weights)
        values, vectors = np.linalg.eigh(_covariance(latent, latent, weights))
        whitener = vectors / np.sqrt(np.where(values > 1e-8, values, np.inf))
        flat = loadings.reshape(-1, latent.shape[1])
        return cls(move(standardiser, HOST), latent @ whitener, flat @ whitener)

    @property
    def deviation(self) -> Array:
        if self.standardiser.deviation is None:
            raise ValueError("This model's file is too old to impute with. Fit the model again.")
        return self.standardiser.deviation[0]

    def imputer(self) -> Imputer:
        own, explained = self.standardiser, (self.correlations**2).sum(axis=1)
        rest = np.sqrt(1 - np.minimum(explained, _MOST_EXPLAINED))
        noise = np.where(self.deviation > 0, self.deviation * rest, 1.0)
        centre, slopes = own.origin + own.offset[0], None
        if own.slopes is not None and own.covariate_mean is not None:
            slopes = own.slopes[0]
            centre = centre - own.covariate_mean[0] @ slopes
        return Imputer(centre, noise, self.correlations / rest[:, None], slopes)


def complete(
    data: Dataset,
    scores: Sequence[Array | None],
    trained: Sequence[Array],
    weights: Array,
    models: Sequence[Reconstruction],
    count: int,
) -> list[Array]:
    """The first `count` blocks of unrepaired rows: (n, *shape) on the host, categories as codes.

    `scores` are those of these rows and `trained` of the training rows, NaN where a row is absent.
    """
    given = [j for j, own in enumerate(scores) if own is not None]
    known = np.hstack([trained[j] for j in given])
    new = standardised(np.hstack([to_host(scores[j]) for j in given]), known, weights)
    known = standardised(known, known, weights)
    values, vectors = np.linalg.eigh(_covariance(known, known, weights))
    # Covariances from different rows need not be positive definite.
    covariance = vectors * np.maximum(values, 0.0) @ vectors.T
    covariance += len(covariance) / np.count_nonzero(weights) * np.eye(len(covariance))
    owners = np.repeat(given, [trained[j].shape[1] for j in given])
    results = []
    for j, (schema, model) in enumerate(zip(data.schema.blocks[:count], models, strict=False)):
        cells = _dense(data, j, schema)
        rows = np.flatnonzero(np.isnan(cells).any(axis=1))
        others = np.where(owners == j, np.nan, new[rows])
        latent = _predicted(others, covariance, _covariance(known, model.latent, weights))
        _fill(cells, rows, latent, model, data, j)
        results.append(cells.reshape(data.n_rows, *schema.shape))
    return results


def _dense(data: Dataset, block: int, schema: BlockSchema) -> Array:
    """A copy (n, cells), all NaN if the block was not given."""
    shape, source = (data.n_rows, prod(schema.shape)), data.sources[block]
    require_memory(
        16 * prod(shape), HOST, f"Imputing {place(schema)}", "Pass fewer rows at a time."
    )
    if source is None:
        return np.full(shape, np.nan)
    return np.array(take_rows(source, slice(0, shape[0]), HOST).reshape(shape), np.float64)


def _covariance(left: Array, right: Array, weights: Array) -> Array:
    """Of centred columns, each pair over the rows that both have."""
    totals = (~np.isnan(left).T * weights) @ ~np.isnan(right)
    return (np.nan_to_num(left).T * weights) @ np.nan_to_num(right) / np.maximum(totals, 1e-300)


def _predicted(scores: Array, covariance: Array, cross: Array) -> Array:
    """(rows, H): the regression on those of the scores (rows, d) that are not NaN."""
    result = np.zeros((len(scores), cross.shape[1]))
    patterns, codes = np.unique(~np.isnan(scores), axis=0, return_inverse=True)
    order = np.argsort(codes.ravel(), kind="stable")
    for has, rows in zip(
        patterns, np.split(order, np.bincount(codes.ravel()).cumsum()), strict=False
    ):
        result[rows] = scores[rows][:, has] @ np.linalg.solve(covariance[has][:, has], cross[has])
    return result


def _fill(
    cells: Array, rows: Array, latent: Array, model: Reconstruction, data: Dataset, block: int
) -> None:
    if not len(rows):
        return
    schema, own, imputers = data.schema.blocks[block], model.standardiser, data.repair.imputers
    imputer = on_kept_indicators(imputers[block], schema) if imputers else model.imputer()
    sources = tuple(cells if j == block else None for j in range(len(data.sources)))
    covariates = None if data.covariates is None else to_host(data.covariates)
    alone = with_indicators(replace(data, sources=sources, backend=HOST, covariates=covariates))
    unscaled = replace(own, scale=np.ones_like(own.scale)).on(alone.rows(), block, has_gaps=True)
    slopes = model.correlations.T * model.deviation
    step = max(working_bytes(HOST) // (8 * len(own.origin)), 1)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        aligned = None if unscaled.aligned is None else unscaled.aligned[part]
        # The preprocessing of a row of zeros is minus all that is removed from it.
        means = -unscaled(np.zeros((len(part), len(own.origin))), aligned)[0]
        means += latent[start : start + step] @ slopes
        cells[part] = filled(cells[part], schema, imputer, means)


def standardised(values: Array, reference: Array, weights: Array) -> Array:
    """Columns less the mean of the reference's, over their deviation. NaN cells do not count."""
    observed = ~np.isnan(reference)
    centred, totals = (
        np.where(observed, reference, np.float64(0)),
        np.maximum(weights @ observed, 1e-300),
    )
    centred -= (mean := weights @ centred / totals)
    centred *= observed
    deviation = np.sqrt(weights @ np.square(centred, out=centred) / totals)
    return (values - mean) / np.where(deviation > 0, deviation, np.inf)
