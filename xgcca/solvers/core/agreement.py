"""Agreement between blocks' scores: the mean correlation over links and components.

    agreement = Σ c_jk · s_hjk · r_hjk / Σ c_jk,    over components h and blocks j ≠ k,

where r holds the correlations on the rows at hand, c the links, and s the signs of the
correlations in training. Since the signs are fixed beforehand, unrelated scores give about 0.

Shapes: n rows, J blocks, H the most components that any block has, and any leading batch axes.
"""

from collections.abc import Sequence

from xgcca_backends import Array, backend_of


def block_correlations(
    scores: Sequence[Array | None],
    weights: Array | None = None,
    present: Sequence[Array | None] | None = None,
) -> Array:
    """Correlations (..., H, J, J) of scores (..., n, H_j), each over the rows that both have.

    `weights` is (..., n) and `present` holds (n,) per block; scores of absent rows may be NaN.
    A pair is NaN if a block is None, lacks the component or shares under two rows with the
    other, and 0 if a score is constant.
    """
    given = [block for block in scores if block is not None]
    backend = backend_of(given[0])
    xp = backend.xp
    *batch, n, _ = given[0].shape
    n_components = max(block.shape[-1] for block in given)
    values = backend.zeros((*batch, n_components, len(scores), n))
    for j, block in enumerate(scores):
        if block is not None:
            values[..., : block.shape[-1], j, :] = xp.astype(block.mT, xp.float64, copy=False)
    widths = backend.asarray([0 if block is None else block.shape[-1] for block in scores])
    has = backend.arange(n_components)[:, None, None] < widths

    # One row of the mask serves all the blocks, unless they lack different rows.
    mask = backend.full((1, n), 1.0)
    is_masked = any(rows is not None for rows in present or ())
    if is_masked:
        mask = xp.stack([mask[0, :] if rows is None else rows for rows in present or ()])
        values = xp.where(mask > 0, values, 0.0)
    weighted = mask if weights is None else mask * weights[..., None, None, :]
    values = _near_unit_size(values, weighted)
    if is_masked:
        values *= mask
    counted = xp.astype(weighted > 0, xp.float64)
    totals = weighted @ mask.mT
    totals = xp.where(totals > 0, totals, 1.0)
    scaled = values if weights is None else values * weights[..., None, None, :]
    means = scaled @ mask.mT / totals
    variances = (scaled * values) @ mask.mT / totals - means * means
    covariances = scaled @ values.mT / totals - means * means.mT
    varies = (variances > 1e-20) & (variances.mT > 1e-20)
    scales = xp.sqrt(xp.where(varies, variances * variances.mT, 1.0))
    is_defined = has & has.mT & (counted @ counted.mT >= 2)
    return xp.where(is_defined, xp.where(varies, covariances / scales, 0.0), xp.nan)


def _near_unit_size(values: Array, weights: Array) -> Array:
    """In place: centred along the last axis, and scaled so that no square overflows or vanishes."""
    xp = backend_of(values).xp
    peak = xp.maximum(
        xp.max(values, axis=-1, keepdims=True), -xp.min(values, axis=-1, keepdims=True)
    )
    values /= xp.where(peak > 0, peak, 1.0)
    totals = xp.sum(weights, axis=-1, keepdims=True)
    values -= xp.vecdot(values, weights)[..., None] / xp.where(totals > 0, totals, 1.0)
    return values


def agreement(correlations: Array, training: Array, links: Array) -> Array:
    """The agreement (...) from two results of `block_correlations` and links (J, J).

    It is NaN where no linked pair has a correlation.
    """
    backend = backend_of(correlations)
    xp = backend.xp
    defined = ~xp.isnan(correlations)
    shares = xp.where(defined, links * (1 - backend.eye(links.shape[-1])), 0.0)
    signed = xp.where(defined, xp.where(training < 0, -correlations, correlations), 0.0)
    totals = xp.sum(shares, axis=(-3, -2, -1))
    return xp.sum(shares * signed, axis=(-3, -2, -1)) / xp.where(totals > 0, totals, xp.nan)
