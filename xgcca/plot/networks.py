"""NGCANO's modules as curves over one input and as surfaces over two."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca.analysis.results import by_name, column_of, each_block, find, title
from xgcca.core.protocol import Model
from xgcca.inference import BootstrapResult
from xgcca.plot import canvas
from xgcca_backends import Array, to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS, _SURFACE_POINTS = 200, 40
_MOST_MARKED_VALUES = 30
_CELLS_AT_ONCE = 2**21


def hidden_activations(
    model: Any,
    block: Any = 0,
    columns: Any = None,
    *,
    unit: int | None = None,
    layer: int = -1,
    ax: Axes | None = None,
) -> Axes:
    """A module's hidden units, as curves over one input or as a surface over two.

    These are figures 2 (left) and 3 of Takane and Oshima-Takane (2002).

    Parameters
    ----------
    model : fitted NGCANO
    block : name or position, default=0
    columns : name or position, or a pair of them, optional
        As for `output_activations`.
    unit : int, optional
        Counted from 1. By default curves show all n_units, and a surface the first.
    layer : int, default=-1
        A position in the network's `widths`, (n_layers,).
    ax : matplotlib.axes.Axes, optional
        A surface is drawn as filled contours on axes that are not 3-D.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.NGCANO(penalty=1e-4).fit(xgcca.datasets.make_survey(300).blocks)
    >>> xgcca.plot.hidden_activations(model, "item_5").get_ylabel()
    'hidden activation'
    """
    section = _Section.of(model, block, columns)
    function = partial(section.network.hidden, layer=layer)
    return _draw(section, function, unit, "unit", "hidden activation", ax)


def output_activations(
    model: Any,
    block: Any = 0,
    columns: Any = None,
    *,
    component: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A module's outputs, as curves over one input or as a surface over two.

    Circles mark the categories, or the training values if they are few. Only there is the
    network fitted: between them, its shape is arbitrary. These are figures 2 (centre and right)
    and 4 of Takane and Oshima-Takane (2002).

    Parameters
    ----------
    model : fitted NGCANO, or a BootstrapResult of one
        A bootstrap adds its intervals to curves, and scales them so that the common variates
        have unit variance.
    block : name or position, default=0
    columns : name or position, or a pair of them, optional
        The inputs that vary; all others stay at their means. By default both columns of a block
        of shape (n, 2), and else the first.
    component : int, optional
        Counted from 1. By default curves show all n_components, and a surface the first.
    ax : matplotlib.axes.Axes, optional
        A surface is drawn as filled contours on axes that are not 3-D.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_nonlinear(300, (2, 4)).blocks
    >>> model = xgcca.NGCANO(hidden=6, penalty=1e-3).fit(blocks)
    >>> xgcca.plot.output_activations(model, "block_1", component=2).name
    '3d'
    """
    section = _Section.of(model, block, columns)
    if isinstance(model, BootstrapResult) and len(section.columns) == 1:
        return _draw_bands(section, model, component, ax)
    return _draw(section, section.network.outputs, component, "component", "output", ax)


@dataclass(frozen=True)
class _Section:
    """A network seen along one or two of its columns."""

    name: Any
    network: Any
    """A `ModuleNetwork`."""
    columns: list[int]

    @classmethod
    def of(cls, model: Any, block: Any, columns: Any) -> _Section:
        networks = each_block(Model.inside(model), "networks_")
        name = find(block, list(networks))
        names = networks[name].columns
        if columns is None:
            return cls(name, networks[name], [0, 1] if len(names) == 2 else [0])
        keys = columns if isinstance(columns, list | tuple) and columns not in names else [columns]
        positions = [names.index(find(key, names, "column")) for key in keys]
        if len(set(positions)) != len(positions) or not 1 <= len(positions) <= 2:
            raise ValueError(f"columns must be one column or two different ones, not {columns!r}.")
        return cls(name, networks[name], positions)

    def marks(self, column: int) -> Array:
        """The values at which the network is fitted, if they are few."""
        if column in self.network.categories:
            return np.arange(len(self.network.categories[column]), dtype=float)
        if self.network.patterns is None:
            return np.zeros(0)
        values = np.unique(self.network.patterns[:, column])
        return values[~np.isnan(values)] if len(values) <= _MOST_MARKED_VALUES else np.zeros(0)

    def marked_points(self) -> Array:
        """(m, columns). Pairs of categories that never occurred are left out, where known."""
        marks, patterns = list(map(self.marks, self.columns)), self.network.patterns
        if patterns is None or not all(map(len, marks)):
            return _all_pairs(marks)
        points = np.unique(patterns[:, self.columns], axis=0)
        return points[~np.isnan(points).any(axis=1)]

    def grid(self, column: int) -> Array:
        count = _CURVE_POINTS if len(self.columns) == 1 else _SURFACE_POINTS
        if column in self.network.categories:
            return self.marks(column)
        least, greatest = self.network.ranges[column]
        return np.union1d(np.linspace(least, greatest, count), self.marks(column))

    def evaluate(self, function: Callable[[Array], Array], points: Array) -> Array:
        width, results = len(self.network.columns), []
        for part in np.array_split(points, 1 + len(points) * width // _CELLS_AT_ONCE):
            rows = np.full((len(part), width), np.nan)
            rows[:, self.columns] = part
            results.append(function(rows))
        return np.concatenate(results)

    def curve(
        self, ax: Axes, line: tuple[Array, ...], marks: tuple[Array, ...], tint: Array
    ) -> None:
        ax.plot(*line, ":" if self.columns[0] in self.network.categories else "-", color=tint)
        ax.plot(*marks, "o", color=tint, mfc=ax.get_facecolor(), ms=5)

    def labelled(self, ax: Axes) -> Axes:
        for axis, column in zip((ax.xaxis, ax.yaxis), self.columns, strict=False):
            self._label(axis, column)
        if len(self.network.columns) > len(self.columns):
            heading = f"{canvas.text(title(self.name))}, other inputs at their means"
            ax.set_title(heading, fontsize="medium")
        return ax

    def _label(self, axis: Any, column: int) -> None:
        name = self.network.columns[column]
        if len(self.network.columns) == 1 and name == 0:
            name = title(self.name)
        axis.set_label_text(f"column {name}" if isinstance(name, int) else canvas.text(name))
        if (categories := self.network.categories.get(column)) is not None:
            canvas.name_ticks(axis, len(categories), categories.__getitem__, 20)
        elif len(marks := self.marks(column)) and not (marks % 1).any():
            canvas.whole_ticks(axis)


def _all_pairs(grids: list[Array]) -> Array:
    return np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1).reshape(-1, len(grids))


def _draw(
    section: _Section,
    function: Callable[[Array], Array],
    number: int | None,
    noun: str,
    quantity: str,
    ax: Axes | None,
) -> Axes:
    grids, marks = list(map(section.grid, section.columns)), section.marked_points()
    values = section.evaluate(function, np.vstack([marks, _all_pairs(grids)]))
    count, is_surface = values.shape[1], len(grids) == 2
    if is_surface and min(map(len, grids)) < 2:
        raise ValueError("A surface needs two columns that vary. Choose others with columns=.")
    shown = list(range(count))
    if number is not None or is_surface:
        shown = [column_of(1 if number is None else number, count, section.name, noun)]
        quantity = f"{quantity}, {noun} {shown[0] + 1}"
    at_marks, on_grid = np.split(values[:, shown], [len(marks)])
    ax = canvas.axes(ax, projection="3d" if is_surface else None)
    if is_surface:
        _surface(ax, grids, on_grid.reshape(*map(len, grids)), marks, at_marks[:, 0], quantity)
    else:
        tints = canvas.colours(count)[shown]
        for curve, points, tint in zip(on_grid.T, at_marks.T, tints, strict=True):
            section.curve(ax, (grids[0], curve), (marks[:, 0], points), tint)
        canvas.legend(ax, [column + 1 for column in shown], tints, noun)
        ax.set_ylabel(quantity)
    return section.labelled(ax)


def _draw_bands(
    section: _Section, bootstrap: BootstrapResult, component: int | None, ax: Axes | None
) -> Axes:
    (column,), name, model = section.columns, section.name, Model.inside(bootstrap)
    x, first = np.unique(by_name(model, bootstrap.curve_inputs)[name][column], True)
    curves = by_name(model, bootstrap.curves)[name]
    values, lower, upper = (
        to_host(part)[column, first].T for part in (curves.estimate, curves.lower, curves.upper)
    )
    count = len(values)
    shown = list(range(count)) if component is None else [column_of(component, count, name)]
    marked = np.isclose(x[:, None], section.marks(column)).any(axis=1)
    ax, tints = canvas.axes(ax), canvas.colours(count)
    for h in shown:
        section.curve(ax, (x, values[h]), (x[marked], values[h, marked]), tints[h])
        canvas.interval(
            ax, x, lower[h], upper[h], tints[h], column not in section.network.categories
        )
    canvas.legend(ax, [h + 1 for h in shown], tints[shown], "component")
    quantity = "output" if component is None else f"output, component {component}"
    ax.set_ylabel(canvas.with_level(quantity, bootstrap.level))
    return section.labelled(ax)


def _surface(
    ax: Any, grids: list[Array], heights: Array, marks: Array, at_marks: Array, quantity: str
) -> None:
    x, y = np.meshgrid(*grids, indexing="ij")
    circles = {"marker": "o", "ls": "", "mfc": "white", "mec": "0.15", "ms": 4, "zorder": 10}
    if ax.name == "3d":
        ax.plot_surface(x, y, heights, cmap="viridis", alpha=0.85, rstride=1, cstride=1, lw=0)
        ax.plot(*marks.T, at_marks, **circles)
        ax.text2D(0, 0.92, quantity, transform=ax.transAxes)
        ax.set_box_aspect(None, zoom=0.9)
        ax.locator_params(nbins=4)
        ax.zaxis.set_tick_params(pad=12)
        # As in the paper: where the lines between categories are parallel, nothing interacts.
        for axis in range(2):
            for level in np.unique(marks[:, axis]):
                line = marks[:, axis] == level
                ax.plot(*marks[line].T, at_marks[line], color="0.15", lw=0.5, zorder=9)
    else:
        ax.figure.colorbar(ax.contourf(x, y, heights, levels=14), ax=ax, label=quantity)
        ax.plot(*marks.T, clip_on=False, **circles)
