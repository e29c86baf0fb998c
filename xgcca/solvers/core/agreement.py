"""Agreement between blocks' scores: the mean correlation over links and components.

    agreement = Σ c_jk · s_hjk · r_hjk / Σ c_jk,    over components h and blocks j ≠ k,

where r holds the correlations on the rows at hand, c the links, and s the signs of the
correlations in training. Since the signs are fixed beforehand, unrelated scores give about 0.
A row with the standard scores z and the share w of a pair's weight has, on r, the influence

    w · (z_j z_k − r (z_j² + z_k²) / 2).

Shapes: n rows, J blocks, H the most components that any block has, and any leading batch axes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xgcca_backends import Array, backend_of

# The variance, of values near unit size, below which a score is constant.
_CONSTANT = 1e-20


class _Pairs(NamedTuple):
    """Entry (j, k) of a matrix speaks of block j, on the rows that it shares with block k."""

    values: Array
    """(..., H, J, n), 0 in absent rows."""
    mask: Array
    """(J, n), or (1, n) if every block has every row."""
    totals: Array
    means: Array
    variances: Array
    correlations: Array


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
    return _pairs(scores, weights, present).correlations


def agreement(correlations: Array, training: Array | None, links: Array) -> Array:
    """The agreement (...) from two results of `block_correlations` and links (..., J, J).

    Without `training`, every sign is positive, as where blocks approximate common variates.
    It is NaN where no linked pair has a correlation.
    """
    xp = backend_of(correlations).xp
    shares = _signed_shares(correlations, training, links)
    total = xp.sum(xp.where(shares != 0, shares * correlations, 0.0), axis=(-3, -2, -1))
    return xp.where(xp.any(shares != 0, axis=(-3, -2, -1)), total, xp.nan)


def agreement_with_influence(
    scores: Sequence[Array | None],
    weights: Array | None,
    present: Sequence[Array | None] | None,
    training: Array | None,
    links: Array,
) -> tuple[Array, Array]:
    """The agreement (...) of scores (..., n, H_j), and each row's share of its error (..., n).

    The shares sum to 0. `Folds.standard_error` turns them into a standard error.
    """
    values, mask, totals, means, variances, correlations = _pairs(scores, weights, present)
    xp = backend_of(values).xp
    shares = _signed_shares(correlations, training, links) / totals
    variances = xp.where((variances > _CONSTANT) & (variances.mT > _CONSTANT), variances, xp.inf)
    products = (shares + shares.mT) / (2 * xp.sqrt(variances * variances.mT))
    squares = xp.where(products != 0, (shares + shares.mT) * correlations / (2 * variances), 0.0)

    def over_shared_rows(matrix: Array) -> Array:
        return matrix @ mask if mask.shape[0] > 1 else xp.sum(matrix, axis=-1, keepdims=True)

    # Expanded in powers of the values, so that nothing of size J × J × n is formed.
    slopes = squares * means - products * means.mT
    terms = products @ values - over_shared_rows(squares) * values + 2 * over_shared_rows(slopes)
    influence = xp.sum(terms * values - mask * over_shared_rows(slopes * means), axis=(-3, -2))
    value = agreement(correlations, training, links)
    return value, influence if weights is None else influence * weights


def _signed_shares(correlations: Array, training: Array | None, links: Array) -> Array:
    """c · s / Σ c, (..., H, J, J), over the pairs that have a correlation."""
    backend = backend_of(correlations)
    xp = backend.xp
    links = (links * (1 - backend.eye(links.shape[-1])))[..., None, :, :]
    shares = xp.where(xp.isnan(correlations), 0.0, links)
    totals = xp.sum(shares, axis=(-3, -2, -1), keepdims=True)
    shares = shares / xp.where(totals > 0, totals, 1.0)
    return shares if training is None else xp.where(training < 0, -shares, shares)


def _pairs(
    scores: Sequence[Array | None], weights: Array | None, present: Sequence[Array | None] | None
) -> _Pairs:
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
    squares = (scaled * values) @ mask.mT if is_masked else xp.vecdot(scaled, values)[..., None]
    variances = squares / totals - means * means
    covariances = scaled @ values.mT / totals - means * means.mT
    varies = (variances > _CONSTANT) & (variances.mT > _CONSTANT)
    scales = xp.sqrt(xp.where(varies, variances * variances.mT, 1.0))
    is_defined = has & has.mT & (counted @ counted.mT >= 2)
    correlations = xp.where(is_defined, xp.where(varies, covariances / scales, 0.0), xp.nan)
    return _Pairs(values, mask, totals, means, variances, correlations)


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
