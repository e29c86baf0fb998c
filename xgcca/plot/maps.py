"""Maps of the variables and of the categories, in the plane of two components."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca import analysis
from xgcca.analysis.results import Variables, column_of, pair, title
from xgcca.core.checks import number_within
from xgcca.core.protocol import Model
from xgcca.inputs.messages import column_label
from xgcca.plot import canvas
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLOURED_ITEMS = 7


def correlation_circle(
    model: Any,
    block: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    cutoff: float = 0.0,
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """The selected variables at their `loadings_` on two components, coloured by block.

    A variable is selected if it has a weight other than 0 on either component.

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
    cutoff : float, default=0
        Leave out the variables that are nearer to the centre. The dotted circle then marks it.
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
    variables = Variables.of(Model.inside(model), block)
    columns = variables.columns(pair(components))
    strengths, points = variables.strengths(columns), variables.loadings[:, columns]
    strengths *= strengths >= number_within(cutoff, "cutoff", 0, 1)
    shown, named = np.flatnonzero(strengths), canvas.to_name(strengths, top)
    ax, owners = canvas.axes(ax, size=(7, 5.6)), variables.owners[shown]
    canvas.cross(ax)
    canvas.circle(ax, 1.0, "-")
    canvas.circle(ax, cutoff or 0.5, ":")
    # A small block must not vanish under a large one.
    sizes, (tints, key) = np.bincount(owners), canvas.block_key(variables, shown)
    for owner in np.argsort(-sizes, kind="stable"):
        own, style = owners == owner, canvas.dots(sizes[owner] * len(sizes))
        ax.scatter(*points[shown[own]].T, color=tints[own], **style)
    ax.scatter(*points[named].T, color=canvas.block_key(variables, named)[0], **canvas.dots(1))
    canvas.keys(ax, [key] * (len(variables.blocks) > 1))
    if len(shown) < len(points):
        canvas.note(ax, f"{len(shown):,} of {len(points):,} variables")
    first, second = (f"correlation with component {h}" for h in components)
    ax.set(xlabel=first, ylabel=second, xlim=(-1.4, 1.4), ylim=(-1.2, 1.2), aspect="equal")
    ax.set(xticks=np.linspace(-1, 1, 5), yticks=np.linspace(-1, 1, 5))
    canvas.name_points(ax, points[named], canvas.variable_names(variables, named), points[shown])
    return ax


def categories(
    model: Any,
    blocks: Any,
    *,
    supplementary: Any = None,
    components: Sequence[int] = (1, 2),
    top: int = 25,
    ax: Axes | None = None,
) -> Axes:
    """The category map of MCA: categories that the same people choose lie close together.

    Up to seven items get a colour each. With more, colour shows a category's contribution to the
    two components. A line joins the categories of an ordinal item, in their order.

    Parameters
    ----------
    model : fitted estimator with categorical columns
    blocks : list, dict or Blocks
        Blocks of shape (n, ...), as for `xgcca.categories`.
    supplementary : frame or series, optional
        Variables outside the fit, for the same rows. Their categories are drawn as open triangles.
    components : pair of int, default=(1, 2)
        Counted from 1.
    top : int, default=25
        How many of the categories that contribute most are named, where there is room.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> items = xgcca.datasets.make_survey(300, (3, 2, 4)).blocks
    >>> len(xgcca.plot.categories(xgcca.GCCA(2, levels="nominal").fit(items), items).texts)
    9
    """
    table = analysis.categories(model, blocks, library="dict")
    count = int(table["component"].max())
    columns = [column_of(number, count, "the model") for number in pair(components)]
    points, parts, (percent, *_) = (
        table[name].reshape(-1, count)[:, columns]
        for name in ("coordinate", "contribution", "percent_inertia")
    )
    contributions = 100 * np.average(parts, 1, percent)
    owners, titles, is_ordinal = _items(Model.inside(model), table, count)
    labels = _names([titles[owner] for owner in owners], table["category"][::count])
    named = canvas.to_name(contributions, top)
    extra, extra_labels = _supplementary(model, blocks, supplementary, count)
    extra, style = extra[:, columns], canvas.dots(len(points))
    ax, sections = canvas.axes(ax, size=(9, 7)), []
    canvas.cross(ax)
    if len(titles) <= _MOST_COLOURED_ITEMS:
        tints = canvas.colours(len(titles))
        ax.scatter(*points.T, color=tints[owners], **style)
        sections.append(canvas.swatches(None, titles, tints))
    else:
        tints = np.full((len(titles), 3), 0.7)
        drawn = ax.scatter(
            points[:, 0], points[:, 1], c=contributions, cmap="viridis_r", vmin=0, **style
        )
        canvas.colour_bar(ax, drawn, "contribution (%)")
    for owner in np.flatnonzero(is_ordinal):
        ax.plot(*points[owners == owner].T, color=tints[owner], linewidth=0.7, zorder=0.8)
    if len(extra):
        ax.scatter(*extra.T, marker="^", facecolors="none", edgecolors=canvas.INK, sizes=[30])
        triangle = canvas.symbol("^", markerfacecolor="none")
        sections.append(canvas.Key(None, ["supplementary"], [triangle]))
    canvas.keys(ax, sections)
    first, second = map("component {} ({:.1f}%)".format, components, percent)
    ax.margins(0.12)
    ax.set(xlabel=first, ylabel=second)
    ax.set_aspect("equal", adjustable="datalim")
    labels = [*(labels[row] for row in named), *extra_labels[:top]]
    notes = canvas.name_points(ax, np.vstack([points[named], extra[:top]]), labels, points)
    for note in notes[len(named) :]:
        note.set_fontstyle("italic")
    return ax


def _items(
    model: Model, table: dict[str, Array], count: int
) -> tuple[Array, list[Any], list[bool]]:
    """Each category's item; the items' names; and which of them are ordinal."""
    items = list(zip(table["block"][::count], table["item"][::count], strict=True))
    places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    is_shared = len({item for _, item in places}) < len(places)
    titles = [
        title(block) if item == block else (title(block), item) if is_shared else item
        for block, item in places
    ]
    blocks = model.schema.blocks
    ordinal = {(own.name, column_label(own, column)) for own in blocks for column in own.ordinal}
    return np.array([places[item] for item in items]), titles, [item in ordinal for item in places]


def _names(items: Sequence[Any], answers: Array) -> list[Any]:
    """The item's name goes before a number, and before an answer that several items have."""
    uses: Counter[Any] = Counter(answers)
    return [
        answer
        if isinstance(answer, str) and uses[answer] == 1
        else f"{canvas.words(item)}: {canvas.words(answer)}"
        for item, answer in zip(items, answers, strict=True)
    ]


def _supplementary(model: Any, blocks: Any, variables: Any, count: int) -> tuple[Array, list[Any]]:
    if variables is None:
        return np.zeros((0, count)), []
    table = analysis.describe(model, variables, data=blocks, library="dict")
    table = {name: values[~np.isnan(table["mean"])] for name, values in table.items()}
    if not len(table["mean"]):
        raise ValueError("supplementary has no categories. Give its columns a categorical dtype.")
    labels = _names(table["variable"][::count], table["category"][::count])
    return table["mean"].reshape(-1, count), labels
