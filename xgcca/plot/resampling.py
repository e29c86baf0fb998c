"""Tuning curves and permutation nulls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca.inference import MultiblockSearch, PermutationResult
from xgcca.inputs.frames import is_number
from xgcca.plot import canvas
from xgcca.plot.reading import column_of, find, require
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Values that span more than this ratio get a logarithmic axis.
_WIDE_RATIO = 20
_MOST_BANDS = 6


def tuning(search: MultiblockSearch, setting: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The candidates' scores along one setting, with a curve for each choice of the others.

    A star marks the best. With up to six curves, bands show the folds' standard error.

    Parameters
    ----------
    search : MultiblockSearch
        Fitted, as `tune` returns it, with `scores_` of shape (n_candidates,).
    setting : str, optional
        Named as in the search's `table`, such as "tau" or "sparsity[genes]". By default, the
        one with the most values.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear().blocks
    >>> search = xgcca.tune(xgcca.RGCCA(), blocks, {"tau": {"block_2": [0.01, 0.1, 1.0]}})
    >>> xgcca.plot.tuning(search).get_xlabel()
    'tau[block_2]'
    """
    require(search, MultiblockSearch, "tune")
    scores, folds, settings = search.scores_, search.fold_scores_, _settings(search.params_)
    counts = {name: len(set(map(repr, values))) for name, values in settings.items()}
    if not counts:
        raise ValueError("The search has no setting to draw.")
    name = find(setting or max(counts, key=counts.__getitem__), list(settings), "setting")
    others = [other for other, count in counts.items() if other != name and count > 1]
    curves: dict[tuple[str, ...], list[int]] = {}
    for candidate in range(len(scores)):
        key = tuple(canvas.words(settings[other][candidate]) for other in others)
        curves.setdefault(key, []).append(candidate)
    ax, tints = canvas.axes(ax), canvas.colours(len(curves))
    x = _lay_out(ax, settings[name])
    for members, tint in zip(curves.values(), tints, strict=True):
        own = sorted(members, key=x.__getitem__)
        ax.plot(x[own], scores[own], "o-", color=tint, markersize=3)
        if folds is not None and folds.shape[1] > 1 and len(curves) <= _MOST_BANDS:
            error = folds[own].std(axis=1, ddof=1) / folds.shape[1] ** 0.5
            canvas.interval(ax, x[own], scores[own] - error, scores[own] + error, tint, True)
    best = search.best_index_
    ax.plot(x[best], scores[best], "*", color="0.15", markersize=13, zorder=3)
    canvas.legend(ax, list(curves), tints, tuple(others))
    ax.set_xlabel(canvas.text(name))
    ax.set_ylabel("standard deviations above permutations" if folds is None else "held-out score")
    return ax


def _settings(candidates: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Each setting's value in every candidate, with one entry per block for a dict."""
    columns: dict[str, list[Any]] = {}
    for row, candidate in enumerate(candidates):
        for key, value in candidate.items():
            name = key.removeprefix("model__")
            by_block = isinstance(value, Mapping)
            flat = {f"{name}[{k}]": v for k, v in value.items()} if by_block else {name: value}
            for column, entry in flat.items():
                columns.setdefault(column, ["(not set)"] * len(candidates))[row] = entry
    return columns


def _lay_out(ax: Axes, values: list[Any]) -> Array:
    """Prepare the x axis for a setting's values, and return their places on it."""
    if not all(is_number(value) and not isinstance(value, bool) for value in values):
        names = list(dict.fromkeys(map(canvas.words, values)))
        canvas.name_ticks(ax.xaxis, len(names), names.__getitem__, 20)
        return np.array([names.index(canvas.words(value)) for value in values])
    x = np.array(values, dtype=float)
    steps = np.diff(np.unique(x))
    if len(steps) > 1 and steps.max() > 3 * steps.min() and x.max() > _WIDE_RATIO * x[x > 0].min():
        if x.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=x[x > 0].min())
    elif not (x % 1).any():
        canvas.whole_ticks(ax.xaxis)
    return x


def permutation_null(
    test: PermutationResult, component: int = 1, *, ax: Axes | None = None
) -> Axes:
    """A component's statistic under permutation, with a line at the observed value.

    Parameters
    ----------
    test : PermutationResult
        With `null_statistics` of shape (n_permutations, n_components).
    component : int, default=1
        Counted from 1.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear().blocks
    >>> test = xgcca.permutation_test(xgcca.RGCCA(), blocks, n_permutations=99, random_state=0)
    >>> xgcca.plot.permutation_null(test).get_title()
    'component 1, p = 0.01'
    """
    require(test, PermutationResult, "permutation_test")
    h = column_of(component, len(test.pvalues), "the test")
    null, observed = test.null_statistics[:, h], test.statistics[h]
    null = null[np.isfinite(null)]
    ax = canvas.axes(ax)
    # Bins that reach the observed value stay visible however far away it is.
    reach = np.append(null, observed)
    count = int(np.clip(2 * len(null) ** 0.5, 20, 60))
    margin = 1e-9 * (abs(observed) or 1)
    ax.hist(null, count, range=(reach.min() - margin, reach.max() + margin), color=canvas.GREY)
    ax.axvline(observed, color="C3")
    canvas.legend(ax, ["permuted", "observed"], [canvas.GREY, "C3"])
    canvas.whole_ticks(ax.yaxis)
    ax.set(xlabel="statistic", ylabel="permutations")
    ax.set_title(f"component {component}, p = {test.pvalues[h]:.2g}", fontsize="medium")
    return ax
