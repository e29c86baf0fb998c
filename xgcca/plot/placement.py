"""Labels that find their places each time a figure is drawn, whatever its size and layout."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation, Text
from matplotlib.transforms import IdentityTransform

from xgcca.plot.canvas import spread
from xgcca_backends import Array

# Distances are in points.
_GAPS = np.array([1, 7, 14, 23, 34, 48, 64, 82])
_TURNS = np.radians(
    [0, *(sign * angle for angle in np.arange(22.5, 180, 22.5) for sign in (1, -1)), 180]
)
_COST_OF_A_COVERED_POINT, _COST_OF_A_CROSSING = 12, 25
_MOST_OBSTACLES = 500


class LabelPlacer(Artist):
    """It is drawn before the labels. One that fits nowhere is left out, the last first."""

    def __init__(self, notes: list[Annotation], others: Array, radius: float) -> None:
        super().__init__()
        self.notes, self.others = notes, others[spread(len(others), _MOST_OBSTACLES)]
        self.radius = radius
        self.set(zorder=0.9, in_layout=False)

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        if not self.notes:
            return
        unit = renderer.points_to_pixels(1.0)
        points = np.array([note.xy for note in self.notes], float)
        anchors, others = (ax.transData.transform(own) / unit for own in (points, self.others))
        low, high = ax.bbox.get_points() / unit
        gaps, turns = self.radius + _GAPS.repeat(len(_TURNS)), np.tile(_TURNS, len(_GAPS))
        # The centres and half-sizes of what is taken, and points along the leading lines.
        centres, halves, trails, leaders = (
            anchors,
            np.full(anchors.shape, 0.7 * self.radius),
            anchors[:0],
            [],
        )
        for note, anchor in zip(self.notes, anchors, strict=True):
            note.set_visible(True)
            half = Text.get_window_extent(note, renderer).size / (2 * unit) + 0.75
            outward = anchor - (low + high) / 2
            angles = np.arctan2(outward[1], outward[0]) + turns
            ways = np.column_stack([np.cos(angles), np.sin(angles)])
            places = anchor + ways * (1 / (abs(ways) / half).max(axis=1) + gaps)[:, None]
            is_free = ((places - half > low) & (places + half < high)).all(axis=1)
            is_free &= ~_within(places, centres, half + halves).any(axis=1)
            note.set_visible(bool(is_free.any()))
            if not is_free.any():
                continue
            places, distances = places[is_free], gaps[is_free]
            ends = np.clip(anchor, places - half, places + half)
            lines = anchor + np.linspace(0.1, 0.95, 10)[:, None, None] * (ends - anchor)
            boxes = centres[len(anchors) :], halves[len(anchors) :]
            crossings = _within(lines, *boxes).any(axis=0).sum(axis=1)
            crossings += _within(places, trails, half).any(axis=1)
            covered = np.minimum(_within(places, others, half + 1.5).sum(axis=1), 3)
            costs = distances + _COST_OF_A_COVERED_POINT * covered + _COST_OF_A_CROSSING * crossings
            best = costs.argmin()
            note.xyann = tuple(places[best] - anchor)
            centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])
            if distances[best] > gaps[0]:
                leaders.append(unit * np.array([anchor, ends[best]]))
                trails = np.vstack([trails, lines[:, best]])
        drawn = LineCollection(leaders, colors="0.4", linewidths=0.5, transform=IdentityTransform())
        drawn.set_figure(ax.figure)
        drawn.draw(renderer)


def _within(places: Array, centres: Array, reach: Array) -> Array:
    """(..., m): whether each of the places (..., 2) is within `reach` of each centre (m, 2)."""
    across, up = (
        abs(places[..., None, axis] - centres[:, axis]) < reach[..., axis] for axis in (0, 1)
    )
    return across & up
