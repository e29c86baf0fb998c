"""The variables that matter most, as ranked bars."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from narwhals import dependencies as frames

from xgcca.inference import BootstrapResult, StabilityResult
from xgcca.inputs.reading import is_xarray
from xgcca.plot import canvas
from xgcca.plot.reading import Variables, by_name, fitted, largest, require, result, whole
from xgcca_backends import Array, to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def weights(
    model: Any, block: Any = None, *, component: int = 1, top: int = 20, ax: Axes | None = None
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
    return _ranked(model, "weight", block, component, top, ax)


def loadings(
    model: Any, block: Any = None, *, component: int = 1, top: int = 20, ax: Axes | None = None
) -> Axes:
    """The variables most correlated with a component, as bars coloured by block.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO, or a BootstrapResult of one
        Its `loadings_` have the shape (*variables, n_components).
    block, component, top, ax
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
    return _ranked(model, "loading", block, component, top, ax)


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
    model = fitted(selection)
    variables, vip, kept = (
        Variables.of(model, {k: _as_column(v) for k, v in by_name(model, own).items()}, block)
        for own in (selection.frequencies, selection.vip, selection.selected)
    )
    shares, is_kept = variables.column(1), kept.column(1).astype(bool)
    order = np.lexsort((-vip.column(1), -shares))[: whole(top, "top")]
    ax = _bars(variables, shares, order[shares[order] > 0], ax, (~is_kept, "not kept"))
    quantity = f"share of {selection.n_resamples:,} draws that chose it; {is_kept.sum():,} kept"
    ax.set(xlabel=quantity, xlim=(0, 1))
    return ax


def _as_column(values: Any) -> Any:
    if frames.is_pandas_series(values):
        return values.to_frame()
    if is_xarray(values):
        return values.expand_dims("component", axis=-1)
    return values if frames.is_into_dataframe(values) else to_host(values)[..., None]


def _ranked(source: Any, noun: str, block: Any, component: int, top: int, ax: Axes | None) -> Axes:
    model, quantity = fitted(source), f"{noun}, component {component}"
    variables = Variables.of(model, result(model, f"{noun}s_"), block)
    values = variables.column(component)
    order = largest(abs(values), len(values))
    if noun == "weight":
        shown = _in_turns(order, variables.owners[order], whole(top, "top"))
    else:
        shown = order[: whole(top, "top")]
    if not isinstance(source, BootstrapResult):
        ax = _bars(variables, values, shown, ax)
        ax.set_xlabel(quantity)
        return ax
    estimates = by_name(model, getattr(source, f"{noun}s"))

    def field(name: str) -> Array:
        parts = {key: getattr(own, name) for key, own in estimates.items()}
        if any(part is None for part in parts.values()):
            return np.full(len(values), np.nan)
        return Variables.of(model, parts, block).column(component)

    limit = 1 - source.level
    doubtful = field("adjusted_pvalues") > limit, f"adjusted p > {limit:.3g}"
    ax = _bars(variables, field("estimate"), shown, ax, doubtful)
    ax.hlines(np.arange(len(shown)), field("lower")[shown], field("upper")[shown], "0.15", lw=1)
    ax.set_xlabel(canvas.with_level(quantity, source.level))
    return ax


def _in_turns(order: Array, owners: Array, count: int) -> Array:
    """The first `count` of `order` when its blocks take turns, grouped by block."""
    by_block = np.argsort(owners, kind="stable")
    turns = np.empty_like(by_block)
    turns[by_block] = np.arange(len(order)) - np.searchsorted(owners[by_block], owners[by_block])
    taken = np.argsort(turns, kind="stable")[:count]
    return order[taken[np.argsort(owners[taken], kind="stable")]]


def _bars(
    variables: Variables,
    values: Array,
    shown: Array,
    ax: Axes | None,
    pale: tuple[Array, str] | None = None,
) -> Axes:
    """`pale` is a mask over all the variables, and what it means."""
    ax = canvas.axes(ax, rows=len(shown))
    tints, owners = canvas.colours(len(variables.blocks)), variables.owners[shown]
    seen, faces = np.unique(owners), tints[owners]
    heading = [canvas.text(variables.titles[seen[0]])] if len(seen) == 1 else []
    if len(shown) < len(values):
        heading.append(f"top {len(shown):,} of {len(values):,}")
    if pale is not None and pale[0][shown].any():
        faces[pale[0][shown], 3] = 0.3
        heading.append(f"pale: {pale[1]}")
    ax.set_title(", ".join(heading), fontsize="medium")
    ax.use_sticky_edges = False
    ax.barh(np.arange(len(shown)), values[shown], color=faces)
    ax.axvline(0, color="0.15", linewidth=0.8)
    canvas.name_ticks(ax.yaxis, len(shown), variables.labels(shown).__getitem__)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    canvas.legend(ax, [variables.titles[owner] for owner in seen], tints[seen])
    return ax
