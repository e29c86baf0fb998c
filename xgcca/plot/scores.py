"""Maps of the rows: their scores, and their distances from the model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca import analysis
from xgcca.analysis.results import (
    Variables,
    chosen_blocks,
    column_of,
    each_block,
    find,
    has_superblock,
    listed,
    pair,
    ratio,
    title,
)
from xgcca.analysis.scores import ScoredRows
from xgcca.core.protocol import Model
from xgcca.inputs.settings import SUPERBLOCK, block_names
from xgcca.plot import canvas
from xgcca.plot.points import Points
from xgcca_backends import Array, to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COMMON = "common"
_MOST_PAIRED_BLOCKS = 8


def individuals(
    model: Any,
    color: Any = None,
    *,
    marker: Any = None,
    ellipse: float | None = 0.95,
    block: Any = None,
    components: int | Sequence[int] | None = None,
    top: int = 0,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows' scores: two components of one block, or one component of two blocks.

    Each axis gives the per cent of its block's variance that it explains. A single component of
    one block is drawn against `color`, with each group's median. Of more than 50,000 rows, a
    sample is drawn, and the title says so.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
    color : array-like of shape (n,), optional
        Groups (text, categories, booleans, up to ten whole numbers) or amounts. A labelled
        vector is matched to labelled rows by its index.
    marker : array-like of shape (n,), optional
        A second grouping, of up to ten groups.
    ellipse : float or None, default=0.95
        With up to 12 groups in `color`: the share of each that its ellipse would hold if the
        scores were normal.
    block : name or position, or a pair of them, optional
        "common" gives `common_scores`, the default for GCCA, NGCANO and a superblock. Otherwise
        the default is the first block.
    components : int or pair of int, optional
        Counted from 1. By default the first two of one block, or the first of two blocks.
    top : int, default=0
        How many of the rows furthest from the centre are named.
    data : list, dict or Blocks, optional
        Blocks of shape (n, ...) to score and draw, in place of the training rows.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> data = xgcca.datasets.make_linear()
    >>> model = xgcca.RGCCA(2).fit(data.blocks)
    >>> ax = xgcca.plot.individuals(model, data.latent[:, 0] > 0, block=("block_1", "block_3"))
    >>> ax.get_ylabel()
    'block_3, component 1 (...%)'
    """
    rows = ScoredRows.of(Model.inside(model), data)
    views = _views(rows, block)
    count = min(_scores(rows, view).shape[1] for view in views)
    default = 1 if len(views) > 1 or count == 1 else (1, 2)
    numbers = listed(default if components is None else components)
    if not 0 < len(views) * len(numbers) <= 2:
        raise ValueError("Draw up to two components of one block, or one component of two blocks.")
    points = np.column_stack([_column(rows, *axis) for axis in product(views, numbers)])
    names = [axis_name(rows.model, *axis) for axis in product(views, numbers)]
    style = Points.of(rows, color, marker, ellipse if len(names) == 2 else None)
    standard = np.nan_to_num(ratio(points - np.nanmean(points, axis=0), np.nanstd(points, axis=0)))
    named = canvas.to_name((standard**2).sum(axis=1), top)
    ax = canvas.axes(ax)
    if len(names) == 1:
        points = np.column_stack([points, _strip(ax, points[:, 0], style)])
    else:
        canvas.cross(ax)
        ax.set_ylabel(names[1])
    style.explain(ax, style.draw(ax, points), colours=len(names) == 2)
    ax.locator_params("x", nbins=6)
    ax.set_xlabel(names[0])
    canvas.name_points(ax, points[named], rows.labels[named], points)
    return ax


def _views(rows: ScoredRows, block: Any) -> list[int | None]:
    """The positions of blocks, with None for the common scores."""
    names = block_names(rows.model.schema, has_superblock(rows.model))
    if block is None:
        given = [j for j, own in enumerate(rows.scores) if own is not None]
        return [None if rows.fits_common_scores else given[0]]
    return [
        None if key == _COMMON and key not in names else names.index(find(key, names))
        for key in listed(block)
    ]


def _scores(rows: ScoredRows, view: int | None) -> Array:
    return rows.common if view is None else rows.of_block(view)


def _name(model: Model, view: int | None) -> Any:
    return "the common scores" if view is None else block_names(model.schema, True)[view]


def _column(rows: ScoredRows, view: int | None, component: Any) -> Array:
    scores = _scores(rows, view)
    return scores[:, column_of(component, scores.shape[1], _name(rows.model, view))]


def axis_name(model: Model, view: int | None, component: int) -> str:
    """With the per cent of variance explained, where the model knows it."""
    name = f"component {component}"
    if view is not None:
        name = f"{canvas.text(title(_name(model, view)))}, {name}"
    if view is None and has_superblock(model):
        percent = 100 * to_host(each_block(model, "added_explained_variance_")[SUPERBLOCK])
    elif view is None and model.has_variates:
        percent = analysis.inertia(model.estimator, library="dict")["percent"]
    elif view is None or model.has_variates:
        return name
    else:
        percent = 100 * to_host(each_block(model, "explained_variance_")[_name(model, view)])
    return f"{name} ({percent[component - 1]:.1f}%)"


def _strip(ax: Axes, scores: Array, style: Points) -> Array:
    """The heights for one component: the rows' positions, their amounts or their groups."""
    if (colour := style.colour) is None:
        ax.set_ylabel("row")
        return np.arange(len(scores))
    ax.set_ylabel(canvas.text(colour.name or ""))
    if colour.groups is None:
        return colour.values
    for group in canvas.name_ticks(ax.yaxis, len(colour.groups), colour.groups.__getitem__, 25):
        if len(own := scores[(colour.values == group) & np.isfinite(scores)]):
            ax.vlines(np.median(own), group - 0.35, group + 0.35, color=canvas.INK, zorder=3)
    return colour.values + np.random.default_rng(0).uniform(-0.25, 0.25, len(scores))


def pairs(
    model: Any,
    color: Any = None,
    *,
    marker: Any = None,
    ellipse: float | None = 0.95,
    block: Any = None,
    component: int = 1,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One component's scores for every pair of blocks, with their correlations.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
    color, marker : array-like of shape (n,), optional
    ellipse, data
        As for `individuals`.
    block : list of names or positions, optional
        From two to eight. By default all that have scores, but the response.
    component : int, default=1
        Counted from 1.
    ax : matplotlib.axes.Axes, optional
        The panels are its `child_axes`, row by row.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> len(xgcca.plot.pairs(xgcca.RGCCA().fit(xgcca.datasets.make_linear().blocks)).child_axes)
    9
    """
    rows = ScoredRows.of(Model.inside(model), data)
    blocks = chosen_blocks(rows.model, block)
    blocks = [j for j in blocks if block is not None or rows.scores[j] is not None]
    if not 2 <= (count := len(blocks)) <= _MOST_PAIRED_BLOCKS:
        raise ValueError(
            f"This plot has room for 2 to {_MOST_PAIRED_BLOCKS} blocks, not {count}. "
            + ("Choose some with block=." if count > 2 else "For one, use individuals.")
        )
    scores = np.column_stack([_column(rows, j, component) for j in blocks])
    correlations = rows.correlations(blocks)[component - 1]
    style, side = Points.of(rows, color, marker, ellipse), min(2.6 + 1.1 * count, 9.5)
    ax, drawn, shared = canvas.axes(ax, size=(side + 1.3, side)), None, []
    ax.set_axis_off()
    for row, column in product(range(count), repeat=2):
        left, bottom = (column + 0.03) / count, (count - row - 0.97) / count
        panel = ax.inset_axes((left, bottom, 0.94 / count, 0.94 / count))
        if row > column:
            drawn = style.draw(panel, scores[:, [column, row]], crowding=count**2)
            panel.locator_params(nbins=4)
            panel.tick_params(labelsize="small", labelleft=not column, labelbottom=row == count - 1)
            shared.append((panel, column, row))
            continue
        if row == column:
            words, look = canvas.text(title(_name(rows.model, blocks[row]))), {"weight": "bold"}
            panel.set_facecolor("0.94")
        else:
            words, look = f"r = {correlations[row, column]:.2f}".replace("-", "−"), {}
        size = min(13, 1.3 * canvas.points_across(ax)[0] / (count * len(words)))
        panel.text(0.5, 0.5, words, look, ha="center", va="center", size=size)
        panel.set(xticks=[], yticks=[])
    _share_limits(shared, count)
    style.explain(ax, drawn)
    ax.set_title(f"scores on component {component}", fontsize="medium")
    return ax


def _share_limits(panels: list[tuple[Axes, int, int]], count: int) -> None:
    """A block has one range, across or up, since only the outer panels show numbers."""
    limits: list[list[float]] = [[] for _ in range(count)]
    for panel, across, up in panels:
        limits[across] += panel.get_xlim()
        limits[up] += panel.get_ylim()
    for panel, *blocks in panels:
        x, y = ((min(limits[j]), max(limits[j])) for j in blocks)
        panel.set(xlim=x, ylim=y)


def biplot(
    model: Any,
    color: Any = None,
    *,
    marker: Any = None,
    ellipse: float | None = None,
    block: Any = None,
    components: Sequence[int] = (1, 2),
    top: int = 10,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows' scores, scaled to unit variance, with arrows for the strongest loadings.

    An arrow that reaches the dotted circle stands for a correlation of 1.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
    color, marker : array-like of shape (n,), optional
    ellipse : float, optional
        As for `individuals`.
    block : name or position, optional
        RGCCA and MGCCA: whose scores and variables are drawn; by default the superblock, or else
        the first block. GCCA and NGCANO: whose variables are drawn on the common variates; by
        default all.
    components : pair of int, default=(1, 2)
        Counted from 1.
    top : int, default=10
        The number of arrows, among the selected variables.
    data : list, dict or Blocks, optional
        Blocks of shape (n, ...) to score and draw, in place of the training rows.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.RGCCA(2).fit(xgcca.datasets.make_linear().blocks)
    >>> xgcca.plot.biplot(model, block="block_3").get_xlabel()
    'block_3, component 1 (...%)'
    """
    rows = ScoredRows.of(Model.inside(model), data)
    view, *others = _views(rows, None if rows.model.has_variates else block)
    if others or (view is None and not rows.fits_common_scores):
        raise ValueError("A biplot shows the scores of one block.")
    owner = SUPERBLOCK if view is None else _name(rows.model, view)
    variables = Variables.of(rows.model, block if rows.model.has_variates else [owner])
    columns = variables.columns(pair(components))
    named = canvas.to_name(variables.strengths(columns), top)
    points, style = rows.standard(view)[:, columns], Points.of(rows, color, marker, ellipse)
    ax, radius = canvas.axes(ax), 3.0
    canvas.cross(ax)
    style.explain(ax, style.draw(ax, points))
    canvas.circle(ax, radius, ":")
    tips = radius * variables.loadings[named][:, columns]
    ax.quiver(*np.zeros_like(tips).T, *tips.T, angles="xy", scale_units="xy", scale=1, width=0.003)
    ax.update_datalim(1.25 * radius * np.array([[-1, -1], [1, 1]]))
    ax.autoscale_view()
    first, second = (axis_name(rows.model, view, h) for h in components)
    ax.set(xlabel=first, ylabel=second, aspect="equal")
    shafts = np.linspace(0.1, 1, 20)[:, None, None] * tips
    canvas.name_points(ax, tips, canvas.variable_names(variables, named), shafts.reshape(-1, 2))
    return ax


def residuals(
    model: Any,
    blocks: Any = None,
    block: Any = None,
    *,
    color: Any = None,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Each row's Q against its T², with their limits. Rows beyond a limit are named.

    High in the plot, a row is unlike the model. To the right, it follows the model to an extreme.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO, or the result of `xgcca.residuals`
        Pass the result for new rows, or for another level.
    blocks : list, dict or Blocks, optional
        With a model: its training blocks, of shape (n, ...).
    block : name or position, optional
        By default the first.
    color : array-like of shape (n,), optional
        As for `individuals`.
    top : int, default=10
        The most rows that are named.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear().blocks
    >>> xgcca.plot.residuals(xgcca.RGCCA(2).fit(blocks), blocks, "block_2").get_title()
    'block_2, with 95% limits'
    """
    result = model if isinstance(model, analysis.Residuals) else analysis.residuals(model, blocks)
    table = result.table("dict")
    name = find(table["block"][0] if block is None else block, list(dict.fromkeys(table["block"])))
    table = {key: values[table["block"] == name] for key, values in table.items()}
    points = np.column_stack([table["t2"], table["q"]])
    limits = np.array([table["t2_limit"][0], table["q_limit"][0]])
    excess = np.nan_to_num(ratio(points, limits).max(axis=1)) * table["outlier"]
    named = canvas.to_name(excess, top)
    style, ax = Points.of(result.rows, color), canvas.axes(ax)
    style.explain(ax, style.draw(ax, points))
    ax.axvline(limits[0], color=canvas.GREY, linestyle="--", linewidth=0.9)
    ax.axhline(limits[1], color=canvas.GREY, linestyle="--", linewidth=0.9)
    for axis, values, limit in zip("xy", points.T, limits, strict=True):
        # One gross outlier would press all the other rows into a corner.
        if np.nanmax(values) > 10 * limit > 0 and np.nanmin(values) > 0:
            ax.set(**{f"{axis}scale": "log"})
        else:
            reach = max(np.nanmax(values), limit) or 1
            ax.set(**{f"{axis}lim": (-0.02 * reach, 1.1 * reach)})
    ax.set(xlabel="T², distance within the model", ylabel="Q, distance from the model")
    heading = f"{canvas.text(title(name))}, with {100 * result.level:g}% limits"
    ax.set_title(heading, fontsize="medium")
    canvas.name_points(ax, points[named], table["row"][named], points)
    return ax
