"""Stability selection: how often each variable is chosen, its importance, and a refit."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from sklearn.base import clone

from xgcca.core.checks import as_list, number_within, seed_of, whole_number
from xgcca.core.protocol import Model
from xgcca.core.replicates import Replicates
from xgcca.core.tables import objects, table_of, variable_labels
from xgcca.inference.batches import MOST_DRAWS, DrawResults, Schedule
from xgcca.inference.draws import Resampler
from xgcca.inference.study import private_copy, read_data, resample
from xgcca.inputs import BlockSchema, Dataset, describe, per_block
from xgcca.inputs.categories import Indicators, n_nominal_levels
from xgcca.inputs.sources import map_rows, select_sparse_columns
from xgcca.prediction.labels import one_column
from xgcca.prediction.outcome import fit_to, model_of
from xgcca_backends import Array, Source, is_sparse, namespace, to_host


@dataclass(frozen=True, eq=False)
class StabilityResult:
    """The result of `stability_selection`.

    Attributes
    ----------
    frequencies : per block, (*variables,)
        The share of draws that chose the variable, in any component.
    vip : per block, (*variables,)
        The mean over draws and components of weight² × the block's explained variance. For GCCA
        and NGCANO, loading² / p takes its place.
    selected : per block, booleans (*variables,)
    model : estimator
        Refitted without sparsity on the selected variables. It still takes whole blocks: the other
        variables stay in place and have no effect. If too few are selected for a fit, only this
        attribute raises an error.
    n_resamples, n_degenerate, n_unconverged, seed
        As in `BootstrapResult`.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (5, 4)).blocks
    >>> result = xgcca.stability_selection(xgcca.RGCCA(n_nonzero=2), blocks, n_resamples=20)
    >>> list(result.table())
    ['block', 'variable', 'frequency', 'vip', 'selected']
    """

    n_resamples: int
    n_degenerate: int
    n_unconverged: int
    seed: int
    observed: Model = field(repr=False)
    """The fit to all the variables."""
    _columns: list[dict[str, Array]] = field(repr=False)
    _refit: Any = field(repr=False)
    """The model, or why there is none."""

    @property
    def model(self) -> Any:
        if isinstance(self._refit, str):
            raise ValueError(f"The selected variables cannot be refitted. {self._refit}")
        return self._refit

    @cached_property
    def frequencies(self) -> Any:
        return self._labelled("frequency")

    @cached_property
    def vip(self) -> Any:
        return self._labelled("vip")

    @cached_property
    def selected(self) -> Any:
        return self._labelled("selected")

    def _labelled(self, name: str) -> Any:
        model = self.observed
        return model.per_block(
            [
                one_column(model.by_variable(j, own[name].reshape(*block.shape, 1)), name)
                for j, (block, own) in enumerate(
                    zip(model.schema.blocks, self._columns, strict=True)
                )
            ]
        )

    def table(self, library: str | None = None) -> Any:
        """One row for each variable, as a frame of "pandas", "polars", "pyarrow" or "dict"."""
        schema = self.observed.schema
        parts = [
            {
                "block": objects([block.name]),
                "variable": objects(variable_labels(schema, j, prod(block.shape))),
            }
            | own
            for j, (block, own) in enumerate(zip(schema.blocks, self._columns, strict=True))
        ]
        return table_of(parts, library)


def stability_selection(
    model: Any,
    blocks: Any,
    y: Any = None,
    *,
    keep: Any = None,
    threshold: float | None = None,
    n_resamples: int = 200,
    groups: Any = None,
    stratify: bool = True,
    sample_weight: Any = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> StabilityResult:
    """Find the variables that matter in most bootstrap draws, and refit on those.

    In a sparse block, a draw chooses the variables to which it gives weight. In any other, it
    chooses its `keep` most important ones. A nominal column counts as one variable.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA, NGCANO, or a classifier or regressor around one
        Fitted or not. Only its settings are used, and it is not changed.
    blocks : list, dict or Blocks
        Blocks of shape (n, ...).
    y : array-like of shape (n,) or (n, q), optional
        As for the model's `fit`. It is kept whole.
    keep : float or int, per block, optional
        The share, or as a whole number the count, of variables to keep, by falling VIP. By default,
        as many as the fit to all the rows gives weight.
    threshold : float, optional
        Instead, keep the variables that at least this share of the draws chose.
    n_resamples : int, default=200
    groups, stratify, sample_weight, random_state, n_jobs, batch_size, progress
        As for `bootstrap`.

    Returns
    -------
    StabilityResult

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(200, (30, 20), n_components=1, n_informative=4).blocks
    >>> result = xgcca.stability_selection(xgcca.RGCCA(n_nonzero=4), blocks, random_state=0)
    >>> int(result.selected["block_1"].sum()), result.model.transform(blocks)["block_1"].shape
    (4, (200, 1))
    """
    count = whole_number(n_resamples, "n_resamples", MOST_DRAWS)
    if threshold is not None:
        number_within(threshold, "threshold", 0, 1)
    schedule, seed = Schedule(n_jobs, batch_size, progress), seed_of(random_state, fresh=True)
    data, observed = read_data(model, blocks, y, sample_weight, groups), Model(private_copy(model))
    resampler, asked = Resampler.of(data, seed, stratify), _asked_counts(keep, data)
    observed.fit(data)
    with data.backend.activate():
        used = [int(np.count_nonzero(own)) for own in _importances(observed.estimates(data), data)]
    kept = [own or default for own, default in zip(asked, used, strict=True)]
    limits = [None if _selects(observed, j) else own for j, own in enumerate(kept)]
    counted = resample(
        observed.estimator,
        data,
        resampler,
        count,
        schedule,
        partial(_count_selections, limits),
        "draws",
    )
    columns = []
    for block, size in enumerate(kept):
        frequency, vip = counted.sums["chosen", block] / count, counted.sums["vip", block] / count
        selected = _largest(vip, size) if threshold is None else frequency >= threshold
        selected |= block == data.schema.response and asked[block] is None
        columns.append({"frequency": frequency, "vip": vip, "selected": selected})
    try:
        refit = _refitted(model, observed, data, [own["selected"] for own in columns])
    except ValueError as refusal:
        refit = str(refusal)
    degenerate, unconverged = int(counted.sums["degenerate"]), int(counted.sums["unconverged"])
    return StabilityResult(count, degenerate, unconverged, seed, observed, columns, refit)


def _asked_counts(keep: Any, data: Dataset) -> list[int | None]:
    schema, keep = data.schema, as_list(keep)
    counts: list[int | None] = []
    for j, value in enumerate(per_block(keep, schema, "keep", None)):
        width, name = prod(schema.blocks[j].shape), f"keep for {describe(schema, j)}"
        if value is None or (j == schema.response and value is keep):
            counts.append(None)
        elif isinstance(value, int | np.integer):
            counts.append(int(number_within(value, name, 1, width)))
        elif number_within(value, name, 0, 1) == 0:
            raise ValueError(f"{name} is 0. Keep some variables, or leave the block out.")
        else:
            counts.append(max(round(value * width), 1))
    return counts


def _selects(model: Model, block: int) -> bool:
    """Whether the fit itself leaves out columns of the block that vary."""
    if (unused := model.unused_columns(block)) is None or not hasattr(model.estimator, "sparsity"):
        return False
    key = model.schema.blocks[block].name if model.origin.keyed else block
    return bool((to_host(unused) & np.isfinite(to_host(model.estimator.scale_[key])).ravel()).any())


def _importances(estimates: dict[str, list[Any]], data: Dataset) -> list[Array]:
    """Per block (B, variables), on the host."""
    results = []
    for block, schema in enumerate(data.schema.blocks):
        shares = estimates.get("explained_variance")
        values = estimates["weights" if shares else "loadings"][block]
        xp = namespace(values)
        squares = xp.reshape(values * values, (values.shape[0], -1, values.shape[-1]))
        squares = squares * shares[block][:, None, :] if shares else squares / squares.shape[1]
        results.append(_by_column(np.nan_to_num(to_host(xp.mean(squares, axis=-1))), schema))
    return results


def _by_column(values: Array, schema: BlockSchema) -> Array:
    """Sum over the indicators of each nominal column."""
    if values.shape[1] == prod(schema.shape):
        return values
    starts = np.unique(Indicators.of(schema).columns, return_index=True)[1]
    return np.add.reduceat(values, starts, axis=1)


def _largest(values: Array, count: int) -> Array:
    """True for the `count` largest along the last axis."""
    result = np.zeros(values.shape, bool)
    np.put_along_axis(result, np.argsort(-values, kind="stable")[..., :count], True, axis=-1)
    return result


def _count_selections(
    limits: list[int | None], fits: Replicates, data: Dataset, _: Array
) -> DrawResults:
    sums = {}
    for block, (values, limit) in enumerate(
        zip(_importances(fits.estimates(), data), limits, strict=True)
    ):
        chosen = values > 0 if limit is None else (values > 0) & _largest(values, limit)
        sums["chosen", block], sums["vip", block] = chosen.sum(axis=0), values.sum(axis=0)
    return DrawResults({}, sums)


def _refitted(model: Any, observed: Model, data: Dataset, selected: list[Array]) -> Any:
    """The model without sparsity, on data in which the other variables are constant."""
    for block, own in enumerate(selected):
        if not own.any():
            raise ValueError(
                f"No variable of {describe(data.schema, block)} reaches the threshold. Lower it, "
                "or leave the block out."
            )
    sources = tuple(map(_only, data.sources, selected))
    result = clone(model)
    inner = model_of(result).estimator
    if hasattr(inner, "sparsity"):
        inner.set_params(sparsity=None, n_nonzero=None)
        counts = [scores.shape[1] for scores in observed.training_scores]
        room = [
            count if j == data.schema.response else min(count, _rank(own, data.schema.blocks[j]))
            for j, (count, own) in enumerate(zip(counts, selected, strict=False))
        ]
        if room != counts and not inner.superblock:
            inner.n_components = room
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Constant columns")
        return fit_to(result, replace(data, sources=sources))


def _rank(selected: Array, schema: BlockSchema) -> int:
    """The most components that the selected variables can give."""
    return sum(max(n_nominal_levels(schema, int(k)) - 1, 1) for k in np.flatnonzero(selected))


def _only(source: Source, selected: Array) -> Source:
    """With 0 in the other columns. A sparse block stays sparse."""
    if selected.all():
        return source
    if is_sparse(source):
        return select_sparse_columns(source, np.where(selected, np.arange(len(selected)), -1))
    shape = tuple(source.shape[1:])
    return map_rows(partial(_blanked, selected.reshape(shape)), source, shape)


def _blanked(selected: Array, chunk: Array) -> Array:
    return np.where(selected, chunk, 0.0)
