"""Maps of the rows and of the variables, in the plane of two components."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca.core.variates import VariatesEstimator
from xgcca.inputs.settings import SUPERBLOCK
from xgcca.plot import canvas
from xgcca.plot.groups import Colouring, colouring
from xgcca.plot.reading import (
    Labelled,
    Variables,
    by_name,
    column_of,
    each_block,
    find,
    fitted,
    labelled,
    largest,
    result,
    title,
    whole,
)
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 50_000
_MISSING = (0.83, 0.83, 0.83, 1.0)
_VARIATES = "common variates"


def individuals(
    model: Any,
    color: Any = None,
    *,
    block: Any = None,
    components: int | Sequence[int] | None = None,
    data: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows' scores: two components of one block, or one component of two blocks.

    A single component of one block is drawn against `color`, with each group's median. Of more
    than 50,000 rows, a sample is drawn, and the title says so.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
    color : array-like of shape (n,), optional
        Groups (text, categories, booleans, up to ten whole numbers) or amounts. A labelled
        vector is matched to labelled rows by its index.
    block : name or position, or a pair of them, optional
        By default the common variates, or else the superblock, or else the first block.
    components : int or pair of int, optional
        Counted from 1. By default the first two of one block, or the first of two blocks.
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
    'block_3, component 1'
    """
    model = fitted(model)
    views = _views(model, block, data)
    count = min(scores.values.shape[1] for _, scores in views)
    default = 1 if len(views) > 1 or count == 1 else (1, 2)
    numbers = _listed(default if components is None else components)
    if not 0 < len(views) * len(numbers) <= 2:
        raise ValueError("Draw up to two components of one block, or one component of two blocks.")
    names = [f"{canvas.text(title(name))}, component {h}" for name, _ in views for h in numbers]
    points = _columns(views, numbers)
    paint = _paint(model, color, views[0][1], data)
    ax = canvas.axes(ax)
    if len(names) == 1:
        _strip(ax, points[:, 0], paint)
    else:
        canvas.cross(ax)
        _scatter(ax, points, paint)
        ax.set_ylabel(names[1])
    ax.locator_params("x", nbins=6)
    ax.set_xlabel(names[0])
    return ax


def correlation_circle(
    model: Any,
    block: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Every variable at its `loadings_` on two components, coloured by block.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
        Its loadings, (p, n_components) per block, are correlations with the block's own scores
        (RGCCA, MGCCA) or with the common variates (GCCA, NGCANO).
    block : name or position, or a list of them, optional
        By default all but the response. "superblock" gives every variable's correlations with
        the superblock's scores.
    components : pair of int, default=(1, 2)
        Counted from 1.
    top : int, default=15
        How many of the variables furthest from the centre are named, where there is room.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.GCCA(2).fit(xgcca.datasets.make_linear().blocks)
    >>> len(xgcca.plot.correlation_circle(model, top=5).texts)
    5
    """
    model = fitted(model)
    variables = Variables.of(model, result(model, "loadings_"), block)
    points, named = _loadings(variables, components, top)
    ax = canvas.axes(ax)
    tints = canvas.colours(len(variables.blocks))
    canvas.cross(ax)
    _circle(ax, 1.0, "-")
    _circle(ax, 0.5, ":")
    # A small block must not vanish under a large one.
    sizes = np.bincount(variables.owners)
    for owner in np.argsort(-sizes, kind="stable"):
        own = points[variables.owners == owner]
        ax.scatter(*own.T, color=tints[owner], **canvas.dots(len(own) * len(sizes)))
    ax.scatter(*points[named].T, color=tints[variables.owners[named]], **canvas.dots(1))
    canvas.legend(ax, variables.titles, tints)
    first, second = (f"correlation with component {h}" for h in components)
    ax.set(xlabel=first, ylabel=second, xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    canvas.name_points(ax, points[named], variables.labels(named))
    return ax


def biplot(
    model: Any,
    color: Any = None,
    *,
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
    color : array-like of shape (n,), optional
        As for `individuals`.
    block : name or position, optional
        RGCCA and MGCCA: whose scores and variables are drawn; by default the superblock, or else
        the first block. GCCA and NGCANO: whose variables are drawn on the common variates; by
        default all.
    components : pair of int, default=(1, 2)
        Counted from 1.
    top : int, default=10
        The number of arrows.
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
    'block_3, component 1 (standardised)'
    """
    model = fitted(model)
    common = isinstance(model, VariatesEstimator)
    (name, scores), *others = _views(model, None if common else block, data)
    if others:
        raise ValueError("A biplot shows the scores of one block.")
    variables = Variables.of(model, result(model, "loadings_"), block if common else name)
    loadings, named = _loadings(variables, components, top)
    training = _columns(_views(model, None if common else name, None), components)
    points = _columns([(name, scores)], components) / np.nanstd(training, axis=0)
    paint = _paint(model, color, scores, data)
    ax = canvas.axes(ax)
    canvas.cross(ax)
    _scatter(ax, points, paint)
    radius = 3.0
    _circle(ax, radius, ":")
    tips = radius * loadings[named]
    ax.quiver(*np.zeros_like(tips).T, *tips.T, angles="xy", scale_units="xy", scale=1, width=0.003)
    ax.update_datalim(1.25 * radius * np.array([[-1, -1], [1, 1]]))
    ax.autoscale_view()
    first, second = (
        f"{canvas.text(title(name))}, component {h} (standardised)" for h in components
    )
    ax.set(xlabel=first, ylabel=second, aspect="equal")
    canvas.name_points(ax, tips, variables.labels(named))
    return ax


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _views(model: Any, block: Any, data: Any) -> list[tuple[Any, Labelled]]:
    if block is None and isinstance(model, VariatesEstimator):
        variates = result(model, "variates_") if data is None else model.transform_variates(data)
        return [(_VARIATES, labelled(variates))]
    scores = each_block(model, "scores_")
    names = list(scores)
    if data is not None:
        scores = by_name(model, model.transform(data))
    given = [name for name, values in scores.items() if values is not None]
    if block is None:
        block = SUPERBLOCK if SUPERBLOCK in given else given[0]
    chosen = [find(key, names) for key in _listed(block)]
    if absent := [name for name in chosen if name not in given]:
        raise ValueError(f"data gives no scores for block {absent[0]!r}.")
    return [(name, labelled(scores[name])) for name in chosen]


def _columns(views: list[tuple[Any, Labelled]], components: Sequence[int]) -> Array:
    return np.column_stack(
        [
            scores.values[:, column_of(h, scores.values.shape[1], name)]
            for name, scores in views
            for h in components
        ]
    )


def _loadings(variables: Variables, components: Sequence[int], top: int) -> tuple[Array, Array]:
    """The points (p, 2), and the positions of the `top` longest."""
    if len(_listed(components)) != 2:
        raise ValueError(f"components must be a pair, such as (1, 2), not {components!r}.")
    points = np.column_stack([variables.column(h) for h in components])
    return points, largest(np.hypot(*points.T), whole(top, "top", 0))


def _paint(model: Any, color: Any, scores: Labelled, data: Any) -> Colouring | None:
    dropped = model.dropped_rows_ if data is None else None
    return None if color is None else colouring(color, scores, dropped)


def _circle(ax: Axes, radius: float, style: str) -> None:
    angles = np.linspace(0, 2 * np.pi, 181)
    ax.plot(radius * np.cos(angles), radius * np.sin(angles), style, color=canvas.GREY, lw=0.8)


def _scatter(ax: Axes, points: Array, paint: Colouring | None, key: bool = True) -> None:
    # Shuffled, so that no group covers the others.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(points).all(axis=1)))
    if len(rows) > _MOST_ROWS:
        ax.set_title(f"{_MOST_ROWS:,} of {len(rows):,} rows", loc="right", fontsize="small")
        rows = rows[:_MOST_ROWS]
    style = canvas.dots(len(rows))
    if paint is None:
        ax.scatter(*points[rows].T, **style)
        return
    missing = np.isnan(paint.values[rows])
    if missing.any():
        ax.scatter(*points[rows[missing]].T, color=_MISSING, **style)
    points, values = points[rows[~missing]], paint.values[rows[~missing]]
    if paint.groups is None:
        drawn = ax.scatter(points[:, 0], points[:, 1], c=values, **style)
        if key:
            ax.figure.colorbar(drawn, ax=ax, label=canvas.text(paint.name or ""))
    else:
        tints = canvas.colours(len(paint.groups))
        ax.scatter(*points.T, color=tints[values.astype(int)], **style)
        if key:
            groups = paint.groups + ["(missing)"] * bool(missing.any())
            canvas.legend(ax, groups, np.vstack([tints, _MISSING]), paint.name)


def _strip(ax: Axes, scores: Array, paint: Colouring | None) -> None:
    """One component, against the row's position, its amount or its group."""
    if paint is None:
        _scatter(ax, np.column_stack([scores, np.arange(len(scores))]), None)
        ax.set_ylabel("row")
        return
    heights = paint.values
    if paint.groups is not None:
        heights = heights + np.random.default_rng(0).uniform(-0.25, 0.25, len(scores))
        shown = canvas.name_ticks(ax.yaxis, len(paint.groups), paint.groups.__getitem__, 25)
        for group in shown:
            if len(own := scores[(paint.values == group) & np.isfinite(scores)]):
                ax.vlines(np.median(own), group - 0.35, group + 0.35, color="0.15", zorder=3)
    _scatter(ax, np.column_stack([scores, heights]), paint, key=False)
    ax.set_ylabel(canvas.text(paint.name or ""))
