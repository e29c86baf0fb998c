"""The variables that matter most, as ranked bars."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca.analysis.association import Grouping
from xgcca.analysis.results import Variables, attribute, by_name, largest
from xgcca.analysis.selection import highest_classes
from xgcca.core.checks import whole_number
from xgcca.core.protocol import Model
from xgcca.inference import BootstrapResult, StabilityResult
from xgcca.plot import canvas
from xgcca.plot.points import group_colours, group_key
from xgcca.plot.resampling import require
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def weights(
    model: Any,
    block: Any = None,
    *,
    component: int = 1,
    top: int = 20,
    color: Any = None,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The largest weights of a component, as bars coloured by block. Zeros are left out.

    Weights do not compare between blocks, so each block gets an equal share of the bars.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA or GCCA, or a BootstrapResult of one
        Its `weights_` have the shape (*variables, n_components). A bootstrap adds intervals,
        and makes pale the bars whose adjusted p-value is above 1 − level.
    block : name or position, or a list of them, optional
        By default all but the response and the superblock.
    component : int, default=1
        Counted from 1.
    top : int, default=20
        The number of bars.
    color : array-like of shape (n,), optional
        Classes for the rows of `data`. A bar takes the colour of the class in which its variable
        has the highest mean.
    data : list, dict or Blocks, optional
        Blocks of shape (n, ...), needed with `color`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.RGCCA().fit(xgcca.datasets.make_linear(100, (2000, 30)).blocks)
    >>> xgcca.plot.weights(model, "block_1").get_title()
    'block_1, top 20 of 2,000'
    """
    return _ranked(model, "weight", block, component, top, (color, data), ax)


def loadings(
    model: Any,
    block: Any = None,
    *,
    component: int = 1,
    top: int = 20,
    color: Any = None,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The selected variables most correlated with a component, as bars coloured by block.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO, or a BootstrapResult of one
        Its `loadings_` have the shape (*variables, n_components).
    block, component, top, color, data, ax
        As for `weights`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear().blocks
    >>> result = xgcca.bootstrap(xgcca.RGCCA(), blocks, n_resamples=100, random_state=0)
    >>> xgcca.plot.loadings(result).get_xlabel()
    'loading, component 1, with 95% intervals'
    """
    return _ranked(model, "loading", block, component, top, (color, data), ax)


def stability(
    selection: StabilityResult, block: Any = None, *, top: int = 30, ax: Axes | None = None
) -> Axes:
    """How often the draws chose each variable. Those that were not kept are pale.

    Parameters
    ----------
    selection : StabilityResult
        Its `frequencies` have the shape (*variables,) in each block. `vip` breaks ties.
    block : name or position, or a list of them, optional
        By default all but the response.
    top : int, default=30
        The number of bars.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (50, 40), n_informative=5).blocks
    >>> selection = xgcca.stability_selection(xgcca.RGCCA(n_nonzero=5), blocks, random_state=0)
    >>> xgcca.plot.stability(selection).get_xlabel()
    'share of 200 draws that chose it; 10 kept'
    """
    require(selection, StabilityResult, "stability_selection")
    variables, blocks = Variables.of(selection.observed, block), selection.observed.schema.blocks
    # A nominal column counts once here, however many indicators it has.
    variables = replace(variables, sizes=[prod(blocks[j].shape) for j in variables.blocks])
    shares, vip, kept = (
        variables.stacked(own)[:, 0]
        for own in (selection.frequencies, selection.vip, selection.selected)
    )
    is_kept, order = kept > 0, np.lexsort((-vip, -shares))[: whole_number(top, "top")]
    ax = _bars(variables, shares, order[shares[order] > 0], len(shares), ax, (~is_kept, "not kept"))
    quantity = f"share of {selection.n_resamples:,} draws that chose it; {is_kept.sum():,} kept"
    ax.set(xlabel=quantity, xlim=(0, 1))
    return ax


def _ranked(
    source: Any, noun: str, block: Any, component: int, top: int, paint: Any, ax: Axes | None
) -> Axes:
    """`paint` is the classes and their blocks."""
    variables = Variables.of(Model.inside(source), block)
    (column,), top = variables.columns([component]), whole_number(top, "top")
    values = variables.stacked(attribute(variables.model, f"{noun}s_"))[:, column]
    order = largest(abs(values) * (variables.weights[:, column] != 0), len(values))
    shown, quantity = order[:top], f"{noun}, component {component}"
    color, data = paint
    highest = None if color is None else highest_classes(variables, data, color, "color")
    if noun == "weight":
        shown = variables.in_turns(order, top)
    elif highest is not None:
        shown = shown[np.argsort(variables.owners[shown], kind="stable")]
    if not isinstance(source, BootstrapResult):
        ax = _bars(variables, values, shown, len(order), ax, None, highest)
        ax.set_xlabel(quantity)
        return ax
    estimates = by_name(variables.model, getattr(source, f"{noun}s"))

    def field(name: str) -> Array:
        parts = {key: getattr(own, name) for key, own in estimates.items()}
        if any(part is None for part in parts.values()):
            return np.full(len(values), np.nan)
        return variables.stacked(parts)[:, column]

    limit = 1 - source.level
    doubtful = field("adjusted_pvalues") > limit, f"adjusted p > {limit:.3g}"
    ax = _bars(variables, field("estimate"), shown, len(order), ax, doubtful, highest)
    ax.hlines(np.arange(len(shown)), field("lower")[shown], field("upper")[shown], canvas.INK, lw=1)
    ax.set_xlabel(canvas.with_level(quantity, source.level))
    return ax


def _bars(
    variables: Variables,
    values: Array,
    shown: Array,
    count: int,
    ax: Axes | None,
    pale: tuple[Array, str] | None,
    highest: Grouping | None = None,
) -> Axes:
    """Those `shown` of `count`. `pale` is a mask over all the variables, and what it means."""
    ax = canvas.axes(ax, rows=len(shown))
    faces, key = canvas.block_key(variables, shown)
    heading = [canvas.text(key.labels[0])] if len(key.labels) == 1 else []
    if highest is not None:
        faces = group_colours(highest)[shown]
        canvas.keys(ax, [group_key(highest, "highest in", shown)], 2 if heading else 18)
        if not heading:
            _name_runs(ax, variables.owners[shown], key.labels)
    elif not heading:
        canvas.keys(ax, [key])
    if len(shown) < count:
        heading.append(f"top {len(shown):,} of {count:,}")
    if pale is not None and pale[0][shown].any():
        faces[pale[0][shown], 3] = 0.3
        heading.append(f"pale: {pale[1]}")
    ax.set_title(", ".join(heading), fontsize="medium")
    ax.use_sticky_edges = False
    ax.barh(np.arange(len(shown)), values[shown], color=faces)
    ax.axvline(0, color=canvas.INK, linewidth=0.8)
    most = max(int(canvas.points_across(ax)[1] / 8), 1)
    canvas.name_ticks(
        ax.yaxis, len(shown), canvas.variable_names(variables, shown).__getitem__, most
    )
    ax.set_ylim(len(shown) - 0.4, -0.6)
    return ax


def _name_runs(ax: Axes, owners: Array, titles: Sequence[Any]) -> None:
    """Where colour does not tell the blocks, lines part them and their names stand beside."""
    ends = np.cumsum(np.unique(owners, return_counts=True)[1]) - 0.5
    for start, end, name in zip([-0.5, *ends], ends, titles, strict=False):
        if start > 0:
            ax.axhline(start, color=canvas.GREY, linewidth=0.8)
        place = (1, (start + end) / 2), (4, 0), ax.get_yaxis_transform(), "offset points"
        ax.annotate(canvas.text(name), *place, rotation=-90, va="center", size="small")
