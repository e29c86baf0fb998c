"""Axes, colours, legends and text. matplotlib is imported only when a plot is drawn."""

from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import compress
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xgcca.analysis.results import Variables, largest, title
from xgcca.core.checks import whole_number
from xgcca.core.protocol import Model
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY, INK = "0.6", "0.15"
MISSING = (0.83, 0.83, 0.83, 1.0)
POSITIVE, NEGATIVE = "#b2182b", "#2166ac"
# For any colour vision: Okabe and Ito's for groups, and after Tol's for blocks.
_GROUP_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333")
_BLOCK_COLOURS = ("#6f60b8", "#cc6677", "#999933", "#77bbe0", "#882255", "#44aa99", "#aa4499")
_LONGEST_TEXT = 36
_LONGEST_LEGEND = 20
_MOST_DISTINCT_COLOURS = 30
_MOST_LABELS = 300


def matplotlib(module: str) -> Any:
    try:
        return import_module(f"matplotlib.{module}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'xgcca.plot needs matplotlib. In the xgcca checkout, run: pip install ".[plot]"',
            name=error.name,
        ) from error


def axes(
    ax: "Axes | None",
    *,
    rows: int = 0,
    size: tuple[float, float] | None = None,
    projection: str | None = None,
) -> "Axes":
    """The user's axes, or new ones: of `size` inches, or tall enough for `rows` labelled bars."""
    if ax is not None:
        return ax
    figure = matplotlib("pyplot").figure(layout="compressed", figsize=size)
    if rows:
        figure.set_figheight(min(1.6 + 0.2 * max(rows, 4), 12))
    created: Axes = figure.add_subplot(projection=projection)
    return created


def points_across(ax: "Axes") -> Array:
    """The width and height of the axes, in points, before any layout."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def text(label: Any) -> str:
    """A user's label as one short line, which matplotlib will not read as mathematics."""
    line = " ".join(words(label).split())
    if len(line) > _LONGEST_TEXT:
        half = _LONGEST_TEXT // 2
        line = f"{line[:half]}…{line[1 - half :]}"
    return line.replace("$", r"\$")


def words(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(words, label))
    return f"{label:.6g}" if isinstance(label, float | np.floating) else str(label)


def colours(count: int, own: Sequence[str] = _GROUP_COLOURS) -> Array:
    """(count, 4): the style's colours, then each time the most unlike; for too many, a ramp."""
    pyplot = matplotlib("pyplot")
    cycle, maps = pyplot.rcParams["axes.prop_cycle"], pyplot.colormaps
    is_default = cycle == pyplot.rcParamsDefault["axes.prop_cycle"]
    to_rgba = matplotlib("colors").to_rgba_array
    chosen = to_rgba(own if is_default else cycle.by_key().get("color", own))[:count]
    if count > _MOST_DISTINCT_COLOURS:
        return maps["turbo"](np.linspace(0.03, 0.97, count))
    spare = to_rgba([*maps["tab20"].colors, *maps["tab20b"].colors, *maps["Set1"].colors])
    while len(chosen) < count:
        taken = np.vstack([chosen, MISSING])
        apart = np.linalg.norm(spare[:, None] - taken, axis=2).min(axis=1)
        chosen = np.vstack([chosen, spare[apart.argmax()]])
    return chosen


def block_colours(model: Model, blocks: Sequence[int]) -> Array:
    """A block has one colour in every plot of a model."""
    return colours(len(model.training_scores), _BLOCK_COLOURS)[list(blocks)]


def spread(count: int, most: int) -> Array:
    """Up to `most` evenly spaced positions among `count`."""
    return np.arange(0, count, -(-count // most) or 1)


class Key(NamedTuple):
    """One section of a legend."""

    title: Any
    labels: Sequence[Any]
    handles: Sequence[Any]


def swatches(title: Any, labels: Sequence[Any], tints: Any) -> Key:
    return Key(title, labels, [matplotlib("patches").Patch(color=tint) for tint in tints])


def symbol(marker: str = "", line: str = "", colour: Any = INK, **style: Any) -> Any:
    return matplotlib("lines").Line2D([], [], marker=marker, ls=line, color=colour, **style)


def legend(ax: "Axes", labels: Sequence[Any], tints: Any, title: Any = None) -> None:
    """A key beside the axes, if there is more than one colour."""
    if len(labels) > 1:
        keys(ax, [swatches(title, labels, tints)])


def keys(ax: "Axes", sections: Sequence[Key], margin: float = 2) -> None:
    """The sections one under another, `margin` points beside the axes. A long one is thinned."""
    entries, heading = [], None
    for name, labels, handles in sections:
        shown = spread(len(labels), _LONGEST_LEGEND)
        lines = [] if name is None else [text(name)]
        lines += [f"{len(shown)} of {len(labels):,}"] * (len(shown) < len(labels))
        if heading is None:
            heading = "\n".join(lines)
        else:
            entries += [(symbol(), line, True) for line in ["", *lines]]
        entries += [(handles[entry], text(labels[entry]), False) for entry in shown]
    if not entries:
        return
    handles, labels, is_title = zip(*entries, strict=True)
    drawn = ax.legend(
        handles,
        labels,
        title=heading,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        bbox_transform=ax.transAxes + _shift(ax, margin),
        frameon=False,
        fontsize="small",
        title_fontproperties={"size": "small", "weight": "bold"},
        handlelength=1,
        labelspacing=0.3,
        alignment="left",
    )
    for label in compress(drawn.texts, is_title):
        # Back over the empty handle, to line up with the first title.
        shift = _shift(ax, -1.8 * float(label.get_fontsize()))
        label.set(weight="bold", transform=label.get_transform() + shift)


def _shift(ax: "Axes", points: float) -> Any:
    return matplotlib("transforms").ScaledTranslation(points / 72, 0, ax.figure.dpi_scale_trans)


def colour_bar(ax: "Axes", drawn: Any, label: str, margin: float = 2, **style: Any) -> None:
    """A short one, below where `keys` stand."""
    width, height = points_across(ax)
    bounds = 1, 0.02, 9 / width, min(0.4, 110 / height)
    bar = ax.inset_axes(bounds, transform=ax.transAxes + _shift(ax, margin + 8))
    ax.figure.colorbar(drawn, cax=bar, **style).set_label(label, size="small")
    bar.tick_params(labelsize="small")


def diverging() -> Any:
    return matplotlib("pyplot").colormaps["RdBu_r"].with_extremes(bad=GREY)


def note(ax: "Axes", words: str) -> None:
    """A remark on what is shown, above the right corner."""
    ax.set_title(words, loc="right", fontsize="small")


def name_ticks(axis: Any, count: int, label: Callable[[int], Any], most: int = 50) -> Array:
    """Label the positions 0, 1, … of an axis, or evenly spaced ones if there are many."""
    shown = spread(count, most)
    names = [text(label(int(position))) for position in shown]
    room = points_across(axis.axes)[0] / 8
    if axis.axis_name == "x" and len(names) * max(map(len, names)) > room:
        axis.set_ticks(shown, names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axis.set_ticks(shown, names)
    if len(shown) > 12:
        axis.set_tick_params(labelsize="small")
    return shown


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(
        matplotlib("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )


def cross(ax: "Axes") -> None:
    """Faint lines through the origin."""
    ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
    ax.axvline(0, color="0.85", linewidth=0.8, zorder=0)


def circle(ax: "Axes", radius: float, style: str) -> None:
    angles = np.linspace(0, 2 * np.pi, 181)
    ax.plot(radius * np.cos(angles), radius * np.sin(angles), style, color=GREY, lw=0.8, zorder=0.5)


def interval(ax: "Axes", x: Array, lower: Array, upper: Array, tint: Array, joined: bool) -> None:
    """A band along a curve, or a bar at each point."""
    if joined:
        ax.fill_between(x, lower, upper, color=tint, alpha=0.2, linewidth=0)
    else:
        ax.vlines(x, lower, upper, color=tint, linewidth=1.5)


def with_level(quantity: str, level: float) -> str:
    return f"{quantity}, with {100 * level:g}% intervals"


def dots(count: int) -> dict[str, Any]:
    """Arguments of `scatter` that keep `count` points apart, and their file small."""
    return {
        "s": float(np.clip(900 / np.sqrt(count + 1) - 3, 2, 30)),
        "alpha": 0.85 if count < 2000 else 0.5,
        "linewidths": 0,
        "rasterized": count > 2000,
    }


def to_name(sizes: Array, top: Any) -> Array:
    """The positions of the `top` largest sizes, which may be none."""
    return largest(sizes, whole_number(top, "top") if top else 0)


def name_points(
    ax: "Axes",
    points: Array,
    labels: Sequence[Any],
    others: Array | None = None,
    radius: float = 2.5,
) -> list[Any]:
    """Write each label near its point, clear of the other labels and, if it can, of `others`.

    `radius` is that of the markers, in points.
    """
    from xgcca.plot.placement import LabelPlacer

    notes = [
        ax.annotate(
            text(label),
            point,
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            bbox={"facecolor": ax.get_facecolor(), "alpha": 0.6, "linewidth": 0, "pad": 0},
            in_layout=False,
            fontsize="small",
        )
        for point, label in zip(points[:_MOST_LABELS], labels, strict=False)
    ]
    ax.add_artist(LabelPlacer(notes, points[:0] if others is None else others, radius))
    return notes


def variable_names(variables: Variables, rows: Array) -> list[Any]:
    """Names, with the block's in front wherever they would be ambiguous or bare numbers."""
    own = [name if isinstance(name, tuple) else (name,) for name in variables.names[rows]]
    is_position = [all(isinstance(part, Integral) for part in name) for name in own]
    names = [name for name, is_bare in zip(own, is_position, strict=True) if not is_bare]
    is_shared, titles = len(set(names)) < len(names), list(map(title, variables.block_names))

    def full(owner: int, name: tuple[Any, ...], is_bare: bool) -> Any:
        if variables.sizes[owner] == 1 and name == (0,):
            return titles[owner]
        if len(titles) == 1:
            return name
        if is_bare:
            return f"{titles[owner]} [{', '.join(map(str, name))}]"
        return (titles[owner], *name) if is_shared or not isinstance(name[0], str) else name

    return list(map(full, variables.owners[rows], own, is_position))


def block_key(variables: Variables, rows: Array) -> tuple[Array, Key]:
    """The colours of some variables, by their blocks, and the key to them."""
    tints, owners = block_colours(variables.model, variables.blocks), variables.owners[rows]
    seen = np.unique(owners)
    return tints[owners], swatches(None, list(map(title, variables.block_names[seen])), tints[seen])
