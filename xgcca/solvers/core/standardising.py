"""The one preprocessing: centre, remove covariates and the means of labels, and scale.

`standardise` learns it for B weightings of the rows, and `Standardiser.on` applies it to chunks of
any rows. A block has p columns (a tensor is unfolded in C order) and c covariates.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple, Self

from xgcca.solvers.core.algebra import join, reciprocal
from xgcca.solvers.core.moments import Moments, shifted
from xgcca.solvers.core.nuisance import label_sums, own_labels
from xgcca.solvers.core.regression import Regression, label_tables, regress
from xgcca.solvers.core.rows import WeightedRows
from xgcca_backends import Array, backend_of, has_dtype, namespace, read

# Means up to this many deviations cost a product few enough digits to be removed after it.
_NEAR = {"float32": 10.0, "float64": 1e3}
# Values that differ by this share of their size differ by rounding, as 0.3 and 0.1 + 0.2 do.
_ROUNDING = {"float32": 2.0**-22, "float64": 2.0**-48}


class UnusableValues(ValueError):
    """A block's sums are not finite, or its squares underflow."""

    def __init__(self, block: int) -> None:
        super().__init__(block)
        self.block = block


class Scaling(NamedTuple):
    """How one block is preprocessed, after centring."""

    shape: tuple[int, ...]
    columns: Literal["cells"] | int | None = "cells"
    """Unit variance for each cell, on average in each slab of this mode, or not at all."""
    block: Literal["inertia", "lambda1"] | None = None
    ddof: int = 0
    has_gaps: bool = False
    least_tau: float = 0.0
    needs_spectrum: bool = True


@dataclass(frozen=True)
class Standardiser:
    """x ↦ (x − origin − offset − slopes'(c − covariate_mean)) · scale, centred within labels.

    A constant column has scale 0.
    """

    origin: Array
    """(p,)."""
    offset: Array
    """(B, p)."""
    scale: Array
    """(B, p)."""
    is_far: bool
    dtype: str
    slopes: Array | None = None
    """(B, c, p)."""
    covariate_mean: Array | None = None
    """(B, c)."""
    removed_share: Array | None = None
    """(B, 1): of the block's variance, if covariates or labels were removed."""
    deviation: Array | None = None
    """(B, p): of the training rows' residuals, in the block's own units."""

    def centred_covariates(self, covariates: Array) -> Array:
        """(B, c, n), of covariates (n, c)."""
        assert self.covariate_mean is not None
        return covariates.mT - self.covariate_mean[:, :, None]

    def on(self, rows: WeightedRows, block: int, has_gaps: bool = False) -> "Standardising":
        """For a pass over these rows. With labels, it first takes a pass to find their means."""
        xp = rows.backend.xp
        covariates = [] if self.slopes is None else [rows.covariates]
        if rows.within is None:
            return Standardising(self, next(iter(covariates), None), None, has_gaps)
        codes, weights, n_labels = own_labels(rows, block)
        means = self._label_means(rows, block, weights, codes, has_gaps)
        places = codes + n_labels * rows.backend.arange(means.shape[0])[:, None]
        aligned = xp.concat([*covariates, xp.astype(places.mT, xp.float64)], axis=1)
        return Standardising(self, aligned, xp.reshape(means, (-1, means.shape[-1])), has_gaps)

    def _label_means(
        self, rows: WeightedRows, block: int, weights: Array, codes: Array, has_gaps: bool
    ) -> Array:
        """(B, G, p), for the G of `own_labels`, once the covariates are removed."""
        xp, n_labels = rows.backend.xp, rows.n_labels
        shared = rows.backend.asarray(rows.within)[None, :]

        def tables(weights: Array) -> list[Array]:
            batches = label_tables(rows, block, self.origin, weights, has_gaps)
            return [xp.concat(parts, axis=2) for parts in zip(*batches, strict=True)]

        means = []
        for is_own in [codes < n_labels, codes >= n_labels][: 1 + (rows.weights is not None)]:
            own = xp.where(is_own, weights, 0.0)[:, None, :]
            sums, counts = (table[:, 0, ...] for table in tables(own))
            if self.slopes is not None:
                weighted = self.centred_covariates(rows.covariates) * own
                if has_gaps:
                    sums = sums - xp.sum(tables(weighted)[1] * self.slopes[:, :, None, :], axis=1)
                else:
                    sums = sums - label_sums(weighted, shared, n_labels).mT @ self.slopes
            means.append(xp.where(counts > 0, sums * reciprocal(counts), self.offset[:, None, :]))
        return join(means, axis=1)


@dataclass(frozen=True)
class Standardising:
    """A standardiser bound to some rows: a function of a chunk and its part of `aligned`."""

    standardiser: Standardiser
    aligned: Array | None
    """(n, k): the covariates, then for each member the row's place in `label_means`."""
    label_means: Array | None
    """(B·G, p)."""
    has_gaps: bool

    def __call__(self, chunk: Array, aligned: Array | None) -> Array:
        """(B, rows, p) in float64, with 0 in the gaps."""
        origin = self.standardiser.origin
        return self.of_shifted(shifted(chunk, origin, namespace(chunk).float64), aligned)

    def of_shifted(self, cells: Array, aligned: Array | None) -> Array:
        """The same for cells (rows, p), or each member's (B, rows, p), less the origin."""
        xp, own = namespace(cells), self.standardiser
        n_covariates = 0 if own.slopes is None else own.slopes.shape[1]
        centres = own.offset[:, None, :]
        if aligned is not None and self.label_means is not None:
            places = xp.astype(aligned[:, n_covariates:].mT, xp.int64)
            centres = xp.take(self.label_means, xp.reshape(places, (-1,)), axis=0)
            centres = xp.reshape(centres, (*places.shape, -1))
        if aligned is not None and n_covariates:
            centres = centres + own.centred_covariates(aligned[:, :n_covariates]).mT @ own.slopes
        values = cells - centres
        values *= own.scale[:, None, :]
        return xp.where(xp.isnan(cells), 0.0, values) if self.has_gaps else values


@dataclass(frozen=True)
class Standardised:
    """What the weighted rows show of one block."""

    standardiser: Standardiser
    moments: Moments
    """With the deviations of the residuals."""
    raw_deviation: Array
    """(B, p), before covariates and labels are removed."""
    rank: Array | float
    """(B, 1): the degrees of freedom that are removed."""
    divisor: Array
    """(B, 1): N, the total weight less `ddof`."""
    common_scale: Array | None
    """(B, 1), where all the columns that vary have the same scale."""

    @classmethod
    def of(
        cls,
        block: int,
        moments: Moments,
        regression: Regression | None,
        scaling: Scaling,
        total: Array,
        dtype: str,
        is_single: bool = False,
    ) -> Self:
        """`total` (B, 1) is the rows' weight; `is_single` says that the block is in float32."""
        xp = namespace(total)
        raw, size = moments.deviation, xp.abs(moments.mean)
        fit = regression or Regression(moments.offset, raw, 1.0)
        extent = size + raw
        rounding = _ROUNDING["float32" if is_single else "float64"] * extent
        is_constant = fit.deviation <= rounding
        deviation = xp.where(is_constant, 0.0, fit.deviation)
        moments = replace(moments, offset=fit.offset, deviation=deviation)
        dtype = safe_dtype(dtype, deviation)
        is_usable = xp.isfinite(extent) & ((deviation > 1e-153) | is_constant)
        is_near = (size <= _NEAR[dtype] * deviation) | is_constant
        usable, near = read(xp.all(xp.stack([is_usable, is_near]), axis=(1, 2)))
        if not usable:
            raise UnusableValues(block)

        divisor = xp.where(total > scaling.ddof, total - scaling.ddof, 1.0)
        correction = total / divisor
        if scaling.has_gaps:
            # The unbiased variance of the observed cells, as if all the rows had been observed.
            count = moments.count
            unbiased = count * (total - 1) * reciprocal(total * (count - 1))
            correction = correction * xp.where(count > 1, unbiased, 1.0)
        spread = deviation * xp.sqrt(correction)
        scale = _column_scale(spread, scaling)
        is_inertia = scaling.block == "inertia"
        factor = reciprocal(_length(spread * scale)) if is_inertia else xp.ones_like(total)
        share = None
        if regression is not None:
            before = _column_scale(xp.where(raw > rounding, raw, 0.0), scaling)
            share = 1 - (_length(deviation * before) * reciprocal(_length(raw * before))) ** 2
        standardiser = Standardiser(
            moments.origin,
            moments.offset,
            scale * factor,
            not near,
            dtype,
            fit.slopes,
            fit.covariate_mean,
            share,
            deviation,
        )
        common_scale = factor if scaling.columns is None else None
        return cls(standardiser, moments, raw, fit.rank, divisor, common_scale)

    @property
    def lengths(self) -> Array:
        """(B, p): the deviations of the standardised columns, with 0 in the gaps."""
        shares = namespace(self.divisor).sqrt(self.moments.count / self.divisor)
        return self.moments.deviation * self.standardiser.scale * shares


def standardise(rows: WeightedRows, block: int, scaling: Scaling) -> Standardised:
    """Learn a block's preprocessing, but for "lambda1", under each weighting of the rows."""
    moments, regression = regress(rows, block, scaling.has_gaps)
    total = rows.backend.xp.sum(rows.counts_in(block), axis=1, keepdims=True)
    is_single = has_dtype(rows.sources[block], "float32")
    return Standardised.of(block, moments, regression, scaling, total, rows.dtype, is_single)


def safe_dtype(dtype: str, typical: Array) -> str:
    """float64, if squares of such values would leave the range of float32."""
    if dtype == "float64":
        return dtype
    xp = namespace(typical)
    sizes = xp.abs(typical)
    return "float64" if read(xp.any((sizes > 1e12) | ((sizes > 0) & (sizes < 1e-12)))) else dtype


def _column_scale(deviation: Array, scaling: Scaling) -> Array:
    xp = backend_of(deviation).xp
    if scaling.columns == "cells":
        return reciprocal(deviation)
    varies = xp.astype(deviation > 0, xp.float64)
    if (mode := scaling.columns) is None:
        return varies
    shape = (deviation.shape[0], prod(scaling.shape[:mode]), scaling.shape[mode], -1)
    folded = xp.reshape(deviation, shape)
    scale = reciprocal(xp.sqrt(xp.mean(folded * folded, axis=(1, 3), keepdims=True)))
    return varies * xp.reshape(xp.broadcast_to(scale, folded.shape), deviation.shape)


def _length(vectors: Array) -> Array:
    """(B, 1), with no overflow."""
    xp = namespace(vectors)
    top = xp.max(vectors, axis=1, keepdims=True)
    vectors = vectors * reciprocal(top)
    return top * xp.sqrt(xp.vecdot(vectors, vectors))[:, None]
