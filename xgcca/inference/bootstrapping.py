"""The bootstrap: refit on resampled rows, match the components, and sum the deviations."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import numpy as np

from xgcca.core.checks import number_within, seed_of, whole_number
from xgcca.core.protocol import Model
from xgcca.core.replicates import Replicates
from xgcca.inference.batches import MOST_DRAWS, DrawResults, Schedule
from xgcca.inference.bootstrap_result import BootstrapResult
from xgcca.inference.draws import Resampler
from xgcca.inference.intervals import (
    Estimate,
    Sampling,
    allowing_for_dilution,
    fisher,
    linked_agreements,
    mapped,
    power_sums,
    shared_pvalues,
    summarise,
    summarise_correlations,
)
from xgcca.inference.matching import are_turned, match_components, match_factors, unit_scores
from xgcca.inference.study import private_copy, read_data, resample
from xgcca.inputs import Dataset
from xgcca.inputs.messages import warn
from xgcca.solvers.core.agreement import block_correlations
from xgcca_backends import HOST, Array, namespace, require_memory, to_host

Quantities: TypeAlias = dict[tuple[str, int], Array]
"""By name and block: (B, H, R, p), where R counts the terms of a factor and is otherwise 1."""

_UNTESTED = ("explained_variance", "curves")
# The share of draws past which a component is doubtful, or two are mixed.
_RARE = 0.05


def bootstrap(
    model: Any,
    blocks: Any,
    y: Any = None,
    *,
    n_resamples: int = 1000,
    level: float = 0.95,
    groups: Any = None,
    stratify: bool = True,
    sample_weight: Any = None,
    keep_draws: bool = False,
    random_state: Any = None,
    n_jobs: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> BootstrapResult:
    """Standard errors, intervals and p-values, from refits on rows drawn with replacement.

    Every draw repeats preprocessing, imputation and variable selection, and its components are
    matched to the observed ones in order and sign. A variable is significant only in a component
    whose block agrees with the others on the rows that the draws leave out.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA, NGCANO, or a classifier or regressor around one
        Fitted or not. Only its settings are used, and it is not changed.
    blocks : list, dict or Blocks
        Blocks of shape (n, ...). Every draw adjusts for their covariates and `within` afresh.
    y : array-like of shape (n,) or (n, q), optional
        As for the model's `fit`.
    n_resamples : int, default=1000
        At most 1,000,000.
    level : float, default=0.95
        Of the confidence intervals.
    groups : array-like of shape (n,) or (n, levels), optional
        Rows with the same label are drawn together. Several columns are nested levels, outermost
        first: families are drawn within a few sites, and many small outer groups are drawn whole.
    stratify : bool, default=True
        If the response holds classes, draw within each.
    sample_weight : array-like of shape (n,), optional
        A row is drawn as one unit, and brings its weight along.
    keep_draws : bool, default=False
        Keep every draw's values. Otherwise only their sums are held.
    random_state : int or NumPy generator, optional
        Fixes the draws, whatever the batch size, workers or backend.
    n_jobs : int, optional
        joblib's workers.
    batch_size : int, optional
        Draws fitted at once. By default, from the free memory.
    progress : bool, default=True
        Show a bar once a run has taken two seconds.

    Returns
    -------
    BootstrapResult

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(200, (8, 6), n_components=1).blocks
    >>> result = xgcca.bootstrap(xgcca.RGCCA(), blocks, n_resamples=200, random_state=0)
    >>> result.weights["block_1"].adjusted_pvalues.shape
    (8, 1)
    >>> bool(result.correlations.lower[0, 0, 1] > 0)
    True
    """
    if (count := whole_number(n_resamples, "n_resamples", MOST_DRAWS)) < 2:
        raise ValueError("n_resamples must be at least 2 for the draws to have a spread.")
    if number_within(level, "level", 0, 1) in (0, 1):
        raise ValueError(f"level must lie strictly between 0 and 1, such as 0.95, not {level}.")
    schedule, seed = Schedule(n_jobs, batch_size, progress), seed_of(random_state, fresh=True)
    data = read_data(model, blocks, y, sample_weight, groups)
    resampler = Resampler.of(data, seed, stratify)
    fitted = Model(private_copy(model)).fit(data)
    with data.backend.activate():
        estimates = fitted.estimates(data)
        curve_inputs = estimates.pop("curve_inputs", None)
        observed = _observe(fitted, estimates, data, resampler.weights, keep_draws)
    size, remedy = 80 * observed.correlations.size, "Lower n_resamples."
    if keep_draws:
        size, remedy = size + 16 * sum(map(prod, observed.shapes.values())), "Use keep_draws=False."
    require_memory(count * size, HOST, f"Keeping the results of {count} draws", remedy)
    results = resample(
        fitted.estimator, data, resampler, count, schedule, observed.measure, "bootstrap"
    )
    sampling = Sampling(count, resampler.n_units, resampler.degrees_of_freedom, level)
    shared = _shared(fitted, results)
    inside, outside, held_out = (results.each[key] for key in ("inside", "outside", "held_out"))
    correlations = summarise_correlations(
        observed.correlations, inside, outside, held_out, sampling
    )
    return BootstrapResult(
        model=fitted.estimator,
        correlations=replace(correlations, draws=inside if keep_draws else None),
        n_resamples=count,
        level=level,
        close_components=_close_components(results.sums["turned"] / count, shared),
        n_degenerate=int(results.sums["degenerate"]),
        n_unconverged=int(results.sums["unconverged"]),
        seed=seed,
        _estimates={
            key: observed.summary(key, results, sampling, shared) for key in observed.values
        },
        _shared=shared,
        _curve_inputs=curve_inputs,
    )


def _shared(model: Model, results: DrawResults) -> list[Array | None]:
    """Per block, each component's p-value. One block alone has nothing to be tested against."""
    counts = [scores.shape[1] for scores in model.training_scores]
    if len(model.schema.blocks) == 1:
        return [None] * len(counts)
    pvalues = shared_pvalues(results.each["agreements"])
    superblock = np.minimum(2 * pvalues.min(axis=1), 1)
    return [own[:count] for own, count in zip([*pvalues.T, superblock], counts, strict=False)]


def _close_components(turned: Array, shared: list[Array | None]) -> list[tuple[int, int]]:
    """From the share of draws (H, H) that mix each pair. Components of noise always mix."""
    is_real = np.zeros(len(turned), bool)
    for pvalues in shared:
        is_real[: None if pvalues is None else len(pvalues)] |= pvalues is None or pvalues <= _RARE
    is_close = np.triu((turned > _RARE) & is_real & is_real[:, None], 1)
    pairs = [(int(first) + 1, int(second) + 1) for first, second in np.argwhere(is_close)]
    if pairs:
        warn(
            f"Components {', '.join(f'{h} and {k}' for h, k in pairs)} are too close to tell "
            "apart: resampling turns one into the other. Read each pair together, as a plane."
        )
    return pairs


def _quantities(estimates: dict[str, list[Array | None]]) -> Quantities:
    result = {}
    for name, blocks in estimates.items():
        for block, values in enumerate(blocks):
            if values is not None:
                xp, members, count = namespace(values), values.shape[0], values.shape[-1]
                if name.startswith("factors") and values.ndim == 4:
                    values = xp.permute_dims(values, (0, 3, 2, 1))
                else:
                    values = xp.reshape(xp.moveaxis(values, -1, 1), (members, count, 1, -1))
                values = xp.astype(values, xp.float64, copy=False)
                result[name, block] = xp.where(xp.isfinite(values), values, 0.0)
    return result


@dataclass(frozen=True)
class _Observed:
    """The fit to all the rows, against which draws are matched and measured."""

    weights: Array
    block_weights: list[Array]
    """Per block, the weights of the rows that it has."""
    scores: list[Array]
    values: Quantities
    shapes: dict[tuple[str, int], tuple[int, ...]]
    correlations: Array
    links: Array
    nonnegative: set[tuple[str, int]]
    common_sign: bool
    keep_draws: bool

    def measure(self, fits: Replicates, data: Dataset, weights: Array) -> DrawResults:
        xp, scores = data.backend.xp, fits.scores(data)
        drawn = list(map(unit_scores, scores, self.block_weights))
        matches, mixtures = match_components(self.scores, drawn, self.common_sign)
        left_out = xp.where(weights > 0, 0.0, self.weights)
        own = scores[: len(data.sources)]
        inside, outside = to_host(
            xp.stack([block_correlations(own, w, data.present) for w in (weights, left_out)])
        )
        # Matching looks at every row, so a test on the rows left out must do without it.
        held_out = np.where(inside < 0, -outside, outside)
        each = {
            "inside": _matched_correlations(inside, matches),
            "outside": _matched_correlations(outside, matches),
            "held_out": held_out,
            # Blocks that approximate one variate must agree with its sign. Otherwise single
            # variables, whose scores never change, would agree in every component.
            "agreements": linked_agreements(outside if self.common_sign else held_out, self.links),
        }
        results, sums = DrawResults(dict(each), {"turned": are_turned(mixtures).sum(axis=0)}), {}
        for key, values in self._matched(fits, list(map(data.backend.asarray, matches))).items():
            sums[key] = power_sums(values - self.values[key])
            if key[0] == "loadings":
                sums["fisher", key[1]] = power_sums(fisher(values) - fisher(self.values[key]))
            if self.keep_draws:
                results.each[key] = to_host(values)
        results.sums.update({key: to_host(values) for key, values in sums.items()})
        return results

    def _matched(self, fits: Replicates, matches: list[Array]) -> Quantities:
        xp, result = namespace(self.weights), {}
        for (name, block), values in _quantities(fits.estimates()).items():
            match = xp.abs(matches[block]) if name == "explained_variance" else matches[block]
            flat = xp.reshape(values, (*values.shape[:2], -1))
            result[name, block] = xp.reshape(match @ flat, values.shape)
        for block in range(len(matches)):
            if keys := [key for key in result if key[0].startswith("factors") and key[1] == block]:
                factors = match_factors([self.values[k] for k in keys], [result[k] for k in keys])
                result.update(zip(keys, factors, strict=True))
        return result | {key: xp.abs(result[key]) for key in self.nonnegative & result.keys()}

    def summary(
        self,
        key: tuple[str, int],
        results: DrawResults,
        sampling: Sampling,
        shared: list[Array | None],
    ) -> Estimate:
        (name, block), values = key, to_host(self.values[key])[0]
        floor = None if name in _UNTESTED else shared[block]
        result = summarise(
            values, results.sums[key], sampling, None if name == "loadings" else floor
        )
        if name == "loadings":
            # On Fisher's scale, a correlation's spread does not fall as it grows.
            z = summarise(fisher(values), results.sums["fisher", block], sampling, floor)
            result = replace(result, pvalues=z.pvalues, adjusted_pvalues=z.adjusted_pvalues)
        elif name not in _UNTESTED:
            result = allowing_for_dilution(result, sampling)
        # Weights and factors are bounded too, where every draw has length 1.
        squares = values * (2 * result.mean - values) + results.sums[key][1] / sampling.n_draws
        is_unit = name in ("loadings", "explained_variance") or np.allclose(squares.sum(axis=-1), 1)
        most = 1 if is_unit else np.inf
        least = 0 if name == "explained_variance" or key in self.nonnegative else -most
        result = replace(
            result,
            lower=np.minimum(result.lower.clip(least), values),
            upper=np.maximum(result.upper.clip(None, most), values),
        )
        result = mapped(lambda array: array.T.reshape(self.shapes[key]), result)
        if not self.keep_draws:
            return result
        draws = results.each.pop(key).transpose(0, 3, 2, 1)
        return replace(result, draws=draws.reshape(len(draws), *self.shapes[key]))


def _observe(
    model: Model,
    estimates: dict[str, list[Any]],
    data: Dataset,
    row_weights: Array,
    keep_draws: bool,
) -> _Observed:
    weights, scores = data.backend.asarray(row_weights), model.training_scores
    present = [*(data.present or [None] * len(data.sources)), None][: len(scores)]
    block_weights = [weights if has is None else weights * has for has in present]
    values = _quantities(estimates)
    return _Observed(
        weights,
        block_weights,
        list(map(unit_scores, scores, block_weights)),
        values,
        {(name, block): tuple(estimates[name][block].shape[1:]) for name, block in values},
        to_host(block_correlations(scores[: len(data.sources)], weights, data.present)),
        model.links(),
        _nonnegative(model.nonnegative_modes(data)),
        model.has_variates,
        keep_draws,
    )


def _nonnegative(modes: list[dict[int, bool]]) -> set[tuple[str, int]]:
    factors = {(f"factors_{m + 1}", j) for j, own in enumerate(modes) for m in own if own[m]}
    return factors | {("weights", j) for j, own in enumerate(modes) if all(own.values())}


def _matched_correlations(correlations: Array, matches: list[Array]) -> Array:
    """Correlations (B, H, J, J) in the observed order and signs."""
    order = np.abs(max(matches, key=np.size)).argmax(axis=-1)
    signs = np.ones(correlations.shape[:3])
    for block, match in enumerate(matches[: correlations.shape[-1]]):
        signs[:, : match.shape[1], block] = match.sum(axis=-1)
    ordered = correlations[np.arange(len(order))[:, None], order]
    return ordered * signs[..., None] * signs[..., None, :]
