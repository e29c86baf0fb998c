"""Rows as points, with a colour, a marker and an ellipse for each group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from xgcca.analysis.association import Grouping, grouping
from xgcca.analysis.scores import ScoredRows
from xgcca.core.checks import number_within
from xgcca.plot import canvas
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_ELLIPSES = 50_000, 12
_MARKERS = "o^sDvPX<>*"


@dataclass(frozen=True)
class Points:
    """How the scored rows are drawn."""

    weights: Array
    colour: Grouping | None = None
    marker: Grouping | None = None
    level: float | None = None
    """Of the groups' ellipses."""

    @classmethod
    def of(cls, rows: ScoredRows, color: Any, marker: Any = None, ellipse: Any = None) -> Self:
        colour = None if color is None else grouping(color, rows, "color")
        shapes = None if marker is None else grouping(marker, rows, "marker", amounts=False)
        if shapes and (count := len(shapes.groups or ())) > len(_MARKERS):
            raise ValueError(
                f"marker has {count} groups, and only {len(_MARKERS)} markers can be told apart. "
                "Merge some, or give them as color."
            )
        level = 0.95 if ellipse is True else number_within(ellipse or 0, "ellipse", 0, 0.9999)
        has_ellipses = colour and 0 < len(colour.groups or ()) <= _MOST_ELLIPSES and level
        return cls(rows.weights, colour, shapes, level if has_ellipses else None)

    def draw(self, ax: Axes, points: Array, crowding: int = 1) -> Any:
        """Returns what a colour bar would describe. `crowding` makes the points smaller."""
        # Shuffled, so that no group covers the others.
        rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(points).all(axis=1)))
        if len(rows) > _MOST_ROWS:
            canvas.note(ax, f"{_MOST_ROWS:,} of {len(rows):,} rows")
        if self.level and self.colour and self.colour.groups:
            for group, tint in enumerate(canvas.colours(len(self.colour.groups))):
                own = rows[self.colour.values[rows] == group]
                _ellipse(ax, points[own], self.weights[own], self.level, tint)
        rows, drawn = rows[:_MOST_ROWS], None
        style = canvas.dots(len(rows) * crowding)
        shapes = np.zeros(len(points)) if self.marker is None else self.marker.values
        shapes = np.nan_to_num(shapes[rows], nan=-1).astype(int)
        for shape in np.unique(shapes):
            own, marker = rows[shapes == shape], "." if shape < 0 else _MARKERS[shape]
            drawn = self._scatter(ax, points, own, style | {"marker": marker})
        return drawn

    def _scatter(self, ax: Axes, points: Array, rows: Array, style: dict[str, Any]) -> Any:
        if self.colour is None:
            return ax.scatter(*points[rows].T, color=canvas.colours(1), **style)
        values, groups = self.colour.values, self.colour.groups
        if (missing := np.isnan(values[rows])).any():
            ax.scatter(*points[rows[missing]].T, color=canvas.MISSING, **style)
        rows = rows[~missing]
        if groups is None:
            scale: dict[str, Any] = {
                "c": values[rows],
                "vmin": np.nanmin(values),
                "vmax": np.nanmax(values),
            }
            return ax.scatter(points[rows, 0], points[rows, 1], **scale, **style)
        tints = canvas.colours(len(groups))[values[rows].astype(int)]
        return ax.scatter(*points[rows].T, color=tints, **style)

    def explain(self, ax: Axes, drawn: Any, colours: bool = True) -> None:
        """The legend, and the colour bar of what was `drawn`."""
        sections = []
        if colours and self.colour and self.colour.groups is None and drawn is not None:
            canvas.colour_bar(ax, drawn, canvas.text(self.colour.name or ""))
        elif colours and self.colour and self.colour.groups:
            sections.append(group_key(self.colour))
        if self.marker:
            labels = _with_missing(self.marker)
            markers = [*_MARKERS[: len(self.marker.groups or ())], "."][: len(labels)]
            handles = [canvas.symbol(marker, markersize=5) for marker in markers]
            sections.append(canvas.Key(self.marker.name, labels, handles))
        if colours and self.level:
            ring = canvas.symbol("o", markerfacecolor="none", markersize=9, markeredgewidth=0.7)
            sections.append(canvas.Key(None, [f"{100 * self.level:g}% ellipse"], [ring]))
        canvas.keys(ax, sections)


def group_colours(groups: Grouping) -> Array:
    """(n, 4)."""
    tints = np.vstack([canvas.colours(len(groups.groups or ())), canvas.MISSING])
    return tints[np.nan_to_num(groups.values, nan=-1).astype(int)]


def group_key(groups: Grouping, title: Any = None, rows: Any = ...) -> canvas.Key:
    """`rows` are those that are drawn."""
    tints = [*canvas.colours(len(groups.groups or ())), canvas.MISSING]
    return canvas.swatches(title or groups.name, _with_missing(groups, rows), tints)


def _with_missing(groups: Grouping, rows: Any = ...) -> list[Any]:
    return [*(groups.groups or ()), *["(missing)"] * bool(np.isnan(groups.values[rows]).any())]


def _ellipse(ax: Axes, points: Array, weights: Array, level: float, tint: Array) -> None:
    """The region that holds `level` of a normal law with the points' mean and covariance."""
    if np.count_nonzero(weights) < 3:
        return
    variances, turn = np.linalg.eigh(np.cov(points.T, aweights=weights))
    radii = np.sqrt(-2 * np.log1p(-level) * np.maximum(variances, 0))
    angles = np.linspace(0, 2 * np.pi, 121)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * radii @ turn.T
    ring += np.average(points, 0, weights)
    ax.fill(*ring.T, facecolor=(*tint[:3], 0.07), edgecolor=tint, linewidth=0.9, zorder=0.5)
