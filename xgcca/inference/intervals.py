"""From the draws of a bootstrap to standard errors, intervals and p-values, on the host."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit
from scipy.stats import false_discovery_control

from xgcca_backends import Array, namespace

# Far enough from 1 for correlations that were rounded in single precision.
_ALMOST_ONE = 1 - 1e-5
# Draws cannot measure a smaller cosine between the weights and the truth.
_LEAST_COSINE = 0.2


@dataclass(frozen=True)
class Estimate:
    """One quantity and its uncertainty. Every field has the quantity's shape and labels.

    Attributes
    ----------
    estimate
        From the fit to all the rows.
    mean, standard_error
        The mean and the spread of the draws.
    lower, upper
        The confidence interval.
    pvalues, adjusted_pvalues
        Against 0, before and after Benjamini and Hochberg's adjustment. None where no test applies.
    draws : ndarray of shape (n_resamples, ...)
        The matched draws, with `keep_draws=True`; else None.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (5, 4)).blocks
    >>> xgcca.bootstrap(xgcca.RGCCA(), blocks, n_resamples=50).weights["block_1"].lower.shape
    (5, 1)
    """

    estimate: Any
    mean: Any
    standard_error: Any
    lower: Any
    upper: Any
    pvalues: Any = None
    adjusted_pvalues: Any = None
    draws: Any = None


def columns_of(estimate: Estimate) -> dict[str, Any]:
    return {f.name: getattr(estimate, f.name) for f in fields(estimate) if f.name != "draws"}


def mapped(function: Callable[[Array], Any], estimate: Estimate) -> Estimate:
    known = {name: own for name, own in columns_of(estimate).items() if own is not None}
    return replace(estimate, **{name: function(own) for name, own in known.items()})


class Sampling(NamedTuple):
    """How much evidence there is. Few units, or few draws, widen the intervals."""

    n_draws: int
    n_units: int
    degrees_of_freedom: int
    level: float

    @property
    def freedom(self) -> float:
        return 1 / (1 / self.degrees_of_freedom + 1 / (self.n_draws - 1))

    @property
    def reach(self) -> float:
        """An interval's half-width, in standard errors."""
        return float(stdtrit(self.freedom, (1 + self.level) / 2))

    def moments(self, sums: Array) -> tuple[Array, Array]:
        """Bias and standard error, from the sums of the draws' deviations and of their squares."""
        bias = sums[0] / self.n_draws
        variance = np.maximum(sums[1] - sums[0] * bias, 0) / (self.n_draws - 1)
        return bias, np.sqrt(variance * self.n_units / self.degrees_of_freedom)


def fisher(correlations: Array) -> Array:
    """atanh, kept finite."""
    return namespace(correlations).atanh(_ALMOST_ONE * correlations)


def summarise(estimate: Array, sums: Array, sampling: Sampling, shared: Array | None) -> Estimate:
    """For arrays (H, ..., variables), with `shared` (H,) the p-value of each component.

    The interval is the estimate plus or minus a multiple of the draws' root-mean-square distance
    from it. The draws are biased about the estimate as that is about the truth, so this allows for
    the bias, where the draws' own percentiles would double it.
    """
    bias, error = sampling.moments(sums)
    reach = sampling.reach * np.hypot(bias, error)
    result = Estimate(estimate, estimate + bias, error, estimate - reach, estimate + reach)
    if shared is None:
        return result
    # Draws that shrink toward 0 also vary less, so the smaller of the two sizes counts.
    size = np.clip(np.sign(estimate) * result.mean, 0, np.abs(estimate))
    with np.errstate(divide="ignore", invalid="ignore"):
        own = 2 * stdtr(sampling.freedom, -np.where(size > 0, size / error, 0.0))
    floor = shared.reshape(-1, *[1] * (estimate.ndim - 1))
    adjusted = false_discovery_control(own, axis=-1)
    return replace(
        result, pvalues=np.maximum(own, floor), adjusted_pvalues=np.maximum(adjusted, floor)
    )


def allowing_for_dilution(weights: Estimate, sampling: Sampling) -> Estimate:
    """Intervals (..., p) that also reach the size that the weights would have without noise.

    Weights have a fixed length, of which noise takes a share 1 − c², so the true ones are larger
    by 1 / c. A draw has twice the noise, and is shorter along the estimate by a factor k, where
    c² = 2 − 1 / k². Sparse weights leave the noise out, and keep their intervals.
    """
    estimate, error = weights.estimate, weights.standard_error
    squares = np.vecdot(estimate, estimate)[..., None]
    is_dense = np.all((estimate != 0) | (error == 0), axis=-1, keepdims=True) & (squares > 0)
    k = np.vecdot(weights.mean, estimate)[..., None] / np.where(is_dense, squares, 1.0)
    k = np.where(is_dense, k, 1.0).clip(0.5**0.5, 1)
    c = np.sqrt(np.maximum(2 - 1 / k**2, _LEAST_COSINE**2))
    # Only the part that stands out from the noise is known to have been diluted.
    lost = np.maximum(np.abs(estimate) - sampling.reach * error, 0) * (1 / c - 1)
    return replace(
        weights,
        lower=weights.lower - lost * (estimate < 0),
        upper=weights.upper + lost * (estimate > 0),
    )


def share_not_positive(values: Array) -> Array:
    """Over the first axis, leaving NaN out, and never 0."""
    return (1 + np.sum(values <= 0, axis=0)) / (1 + np.sum(~np.isnan(values), axis=0))


def linked_agreements(correlations: Array, links: Array) -> Array:
    """(B, H, J): the sum of each block's correlations (B, H, J, J) with those it is linked to."""
    counted = ~np.isnan(correlations) * links
    return np.where(counted.any(axis=-1), np.vecdot(np.nan_to_num(correlations), counted), np.nan)


def shared_pvalues(agreements: Array) -> Array:
    """(H, J), from agreements on the rows left out. A component counts after the earlier ones."""
    pvalues = share_not_positive(agreements)
    return np.maximum(pvalues, np.maximum.accumulate(pvalues.min(axis=1))[:, None])


def summarise_correlations(
    estimate: Array, inside: Array, outside: Array, held_out: Array, sampling: Sampling
) -> Estimate:
    """For (H, J, J), from the matched draws' correlations on their own rows and on the others.

    To first order a fitted correlation is too high by some b, a draw's by 2b on its own rows, and
    too low by 2b on the others. The upper limit starts from the first and the lower limit from the
    last. Since b is trusted only up to a standard error, a fit that overfits gets a wide interval.
    """
    sign = np.where(estimate < 0, -1.0, 1.0)
    centre = fisher(sign * estimate)
    deviations = np.nan_to_num(fisher(sign * inside) - centre)
    bias, error = sampling.moments(power_sums(deviations))
    bias = np.clip(bias, -error, error)
    reach = sampling.reach * np.hypot(bias, error)
    below = np.nanmedian(np.where(np.isnan(outside).all(axis=0), 0, fisher(sign * outside)), axis=0)
    pvalues = share_not_positive(held_out)
    lower = np.minimum(below + 2 * bias, centre - bias) - reach
    # Where the rows left out do not confirm the sign, the interval must allow for no correlation.
    doubtful = np.sum(held_out <= 0, axis=0) > (1 - sampling.level) * np.sum(~np.isnan(held_out), 0)
    lower = np.where(doubtful, np.minimum(below - reach, lower).clip(None, 0), lower)
    ends = sign * np.tanh([lower, np.maximum(centre - bias + reach, centre)])
    shift, spread = sampling.moments(power_sums(np.nan_to_num(inside - estimate)))
    pairs = np.triu(~np.isnan(estimate), 1)
    corrected = np.zeros_like(pvalues)
    corrected[pairs] = false_discovery_control(pvalues[pairs])
    result = Estimate(
        estimate,
        estimate + shift,
        spread,
        ends.min(axis=0),
        ends.max(axis=0),
        pvalues,
        np.maximum(corrected + corrected.mT, pvalues),
    )
    return mapped(lambda values: np.where(np.isnan(estimate), np.nan, values), result)


def power_sums(deviations: Array) -> Array:
    xp = namespace(deviations)
    return xp.stack([xp.sum(deviations, axis=0), xp.sum(deviations * deviations, axis=0)])
