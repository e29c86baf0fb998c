"""Axes, colours, legends and text. Only this module imports matplotlib, and only on use."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "0.6"
_LONGEST_TEXT = 36
_LONGEST_LEGEND = 20


def _matplotlib(module: str) -> Any:
    try:
        return import_module(f"matplotlib.{module}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'xgcca.plot needs matplotlib. In the xgcca checkout, run: pip install ".[plot]"',
            name=error.name,
        ) from error


def axes(ax: "Axes | None", *, rows: int = 0, projection: str | None = None) -> "Axes":
    """The user's axes, or new ones that are tall enough for `rows` labelled bars."""
    if ax is not None:
        return ax
    figure = _matplotlib("pyplot").figure(layout="constrained")
    if rows:
        figure.set_figheight(min(1.6 + 0.2 * max(rows, 4), 12))
    created: Axes = figure.add_subplot(projection=projection)
    return created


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


def colours(count: int) -> Array:
    """(count, 4): the style's own colours while they last, then steps along a ramp."""
    pyplot = _matplotlib("pyplot")
    cycle = pyplot.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if count <= len(cycle):
        return _matplotlib("colors").to_rgba_array(cycle[:count])
    return pyplot.colormaps["turbo"](np.linspace(0.03, 0.97, count))


def spread(count: int, most: int) -> Array:
    """Up to `most` evenly spaced positions among `count`."""
    return np.arange(0, count, -(-count // most) or 1)


def legend(ax: "Axes", labels: Sequence[Any], tints: Array, title: Any = None) -> None:
    """A key beside the axes, if there is more than one colour. A long one is thinned."""
    if len(labels) < 2:
        return
    shown = spread(len(labels), _LONGEST_LEGEND)
    heading = [] if title is None else [text(title)]
    if len(shown) < len(labels):
        heading.append(f"{len(shown)} of {len(labels):,}")
    ax.legend(
        [_matplotlib("patches").Patch(color=tints[entry]) for entry in shown],
        [text(labels[entry]) for entry in shown],
        title="\n".join(heading),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize="small",
        handlelength=1,
        alignment="left",
    )


def name_ticks(axis: Any, count: int, label: Callable[[int], Any], most: int = 50) -> Array:
    """Label the positions 0, 1, … of an axis, or evenly spaced ones if there are many."""
    shown = spread(count, most)
    names = [text(label(int(position))) for position in shown]
    if axis.axis_name == "x" and len(names) * max(map(len, names)) > 30:
        axis.set_ticks(shown, names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axis.set_ticks(shown, names)
    if len(shown) > 12:
        axis.set_tick_params(labelsize="small")
    return shown


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(
        _matplotlib("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )


def cross(ax: "Axes") -> None:
    """Faint lines through the origin."""
    ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
    ax.axvline(0, color="0.85", linewidth=0.8, zorder=0)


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


def name_points(ax: "Axes", points: Array, labels: Sequence[Any]) -> None:
    """Write each label as near its point as it fits. One that fits nowhere is left out.

    Call this last: it measures the axes as they will be drawn.
    """
    figure: Any = ax.get_figure(root=True)
    if (layout := figure.get_layout_engine()) is not None:
        layout.execute(figure)
    ax.apply_aspect()
    scale = 72 / figure.dpi
    anchors, (low, high) = scale * ax.transData.transform(points), scale * ax.bbox.get_points()
    turns = np.radians([0, 30, -30, 60, -60, 90, -90, 120, -120, 150, -150, 180])
    gaps = np.array([3, 14, 26, 40, 56, 74]).repeat(len(turns))
    # The centres and half-sizes of what is taken, in points.
    centres, halves = anchors, np.full(anchors.shape, 1.5)
    for point, anchor, label in zip(points, anchors, labels, strict=True):
        note = ax.text(0, 0, text(label), fontsize="small")
        half = scale * note.get_window_extent().size / 2 + 1
        note.remove()
        angles = np.arctan2(point[1], point[0]) + np.resize(turns, len(gaps))
        ways = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        reach = 1 / (abs(ways) / half).max(axis=1) + gaps
        places = anchor + ways * reach[:, None]
        inside = ((places - half > low) & (places + half < high)).all(axis=1)
        clashes = (abs(places[:, None] - centres) < half + halves).all(axis=2).any(axis=1)
        for best in np.flatnonzero(inside & ~clashes)[:1]:
            leader = {"arrowstyle": "-", "color": GREY, "lw": 0.5, "shrinkA": 0, "shrinkB": 1}
            ax.annotate(
                text(label),
                point,
                places[best] - anchor,
                textcoords="offset points",
                ha="center",
                va="center",
                fontsize="small",
                bbox={"facecolor": ax.get_facecolor(), "alpha": 0.6, "linewidth": 0, "pad": 0},
                arrowprops=leader if gaps[best] > gaps[0] else None,
                in_layout=False,
            )
            centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])
