"""Tuning curves and permutation nulls."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca.analysis.results import column_of, find
from xgcca.inference import MultiblockSearch, PermutationResult
from xgcca.inputs.frames import is_number
from xgcca.plot import canvas
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Values that span more than this ratio get a logarithmic axis.
_WIDE_RATIO = 20
_MOST_BANDS, _MOST_CURVES = 6, 10


def require(source: Any, kind: type, maker: str) -> None:
    if not isinstance(source, kind):
        raise TypeError(f"This plot needs the result of {maker}, not a {type(source).__name__}.")


def tuning(search: MultiblockSearch, setting: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The candidates' scores along one setting, with a curve for each choice of the others.

    A star marks the best. With up to six curves, bands show the folds' standard error. Past ten,
    one curve follows the best of the other settings, among dots for all the candidates. A
    sequential search has curves and a star for each component.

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
    table, folds = search.table("dict"), search.fold_scores_
    scores, is_best = table["score"], table["best"]
    settings = {name: table[name].tolist() for name in takewhile("score".__ne__, table)}
    components = {"component": settings.pop("component")} if "component" in settings else {}
    counts = {name: len(set(map(repr, values))) for name, values in settings.items()}
    if not counts:
        raise ValueError("The search has no setting to draw.")
    name = find(setting or max(counts, key=counts.__getitem__), list(settings), "setting")
    others = {key: own for key, own in settings.items() if key != name and counts[key] > 1}
    curves = _curves(legend := components | others, len(scores))
    if is_crowded := len(curves) > _MOST_CURVES:
        curves = _curves(legend := components, len(scores))
    ax, tints = canvas.axes(ax), canvas.colours(len(curves))
    x = _lay_out(ax, settings[name])
    for members, tint in zip(map(np.array, curves.values()), tints, strict=True):
        if is_crowded:
            ax.scatter(x[members], scores[members], color=tint, s=6, alpha=0.3, linewidths=0)
        ranked = members[np.lexsort((-scores[members], x[members]))]
        own = ranked[np.unique(x[ranked], return_index=True)[1]]
        ax.plot(x[own], scores[own], "o-", color=tint, markersize=3)
        if folds is not None and folds.shape[1] > 1 and len(curves) <= _MOST_BANDS:
            error = folds[own].std(axis=1, ddof=1) / folds.shape[1] ** 0.5
            canvas.interval(ax, x[own], scores[own] - error, scores[own] + error, tint, True)
    ax.plot(x[is_best], scores[is_best], "*", color=canvas.INK, markersize=13, zorder=3)
    canvas.legend(ax, list(curves), tints, tuple(legend))
    if is_crowded:
        canvas.note(ax, "lines: the best over the other settings")
    metric = search.metric_.replace("_", " ").replace("r2", "R²")
    ax.set(xlabel=canvas.text(name), ylabel=metric if folds is None else f"held-out {metric}")
    return ax


def _curves(settings: dict[str, list[Any]], count: int) -> dict[tuple[str, ...], list[int]]:
    """The candidates that share each choice of these settings."""
    curves: dict[tuple[str, ...], list[int]] = {}
    for candidate in range(count):
        key = tuple(canvas.words(values[candidate]) for values in settings.values())
        curves.setdefault(key, []).append(candidate)
    return curves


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
    """A component's statistic under permutation and sign flips, and its observed value.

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
    draws = {"permuted": test.null_statistics, "signs flipped": test.flipped_statistics}
    nulls = {name: own[np.isfinite(own[:, h]), h] for name, own in draws.items() if own is not None}
    null, observed = nulls["permuted"], test.statistics[h]
    ax = canvas.axes(ax)
    # Bins that reach the observed value stay visible however far away it is.
    reach = np.concatenate([*nulls.values(), [observed]])
    count = int(np.clip(2 * len(null) ** 0.5, 20, 60))
    margin = 1e-9 * (abs(observed) or 1)
    edges = np.linspace(reach.min() - margin, reach.max() + margin, count + 1)
    handles = [ax.hist(null, list(edges), color="0.75")[2][0]]  # type: ignore[index]
    if "signs flipped" in nulls:
        heights = np.histogram(nulls["signs flipped"], edges)[0]
        handles.append(ax.stairs(heights, edges, color=canvas.INK, linewidth=0.8))
    handles.append(ax.axvline(observed, color=canvas.POSITIVE))
    canvas.keys(ax, [canvas.Key(None, [*nulls, "observed"], handles)])
    canvas.whole_ticks(ax.yaxis)
    ax.set(xlabel="statistic", ylabel="draws")
    ax.set_title(f"component {component}, p = {test.pvalues[h]:.2g}", fontsize="medium")
    return ax
