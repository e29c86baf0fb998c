"""Numbers as colours: the clustered heat map, a tensor's landscape and the variance by block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.cluster import hierarchy

from xgcca import analysis
from xgcca.analysis.association import grouping
from xgcca.analysis.results import Variables, chosen_blocks, find, listed, title
from xgcca.analysis.scores import ScoredRows
from xgcca.analysis.selection import standard_values
from xgcca.core.checks import whole_number
from xgcca.core.protocol import Model
from xgcca.inputs import BlockSchema
from xgcca.inputs.frames import is_number
from xgcca.inputs.labelling import mode_labels
from xgcca.plot import canvas
from xgcca.plot.points import group_colours, group_key
from xgcca_backends import HOST, Array, take_rows, to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLUSTERED, _MOST_NAMED_ROWS, _MOST_WRITTEN_CELLS = 1000, 50, 200
_MOST_DEVIATIONS = 3


def heatmap(
    model: Any,
    blocks: Any,
    color: Any = None,
    *,
    block: Any = None,
    components: Any = None,
    top: int = 70,
    ax: Axes | None = None,
) -> Axes:
    """The `selected_values`, with rows and variables each in the order of Ward's clustering.

    The rows of the data run across, and the variables down. Of more than 1,000 rows, a sample
    is drawn. Gaps are grey.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
    blocks : list, dict or Blocks
        Blocks of shape (n, ...).
    color : array-like of shape (n,), optional
        Groups, shown as a strip above the map.
    block, components, top
        As for `xgcca.selected_values`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (50, 40), n_informative=5).blocks
    >>> xgcca.plot.heatmap(xgcca.RGCCA(n_nonzero=5).fit(blocks), blocks).images[0].get_size()
    (10, 100)
    """
    scored = ScoredRows.of(Model.inside(model), blocks)
    variables = Variables.of(scored.model, block)
    groups = None if color is None else grouping(color, scored, "color", amounts=False)
    top = whole_number(top, "top", _MOST_CLUSTERED)
    chosen, values = standard_values(variables, scored, components, top)
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    size = f"{len(rows):,} rows"
    if len(rows) > _MOST_CLUSTERED:
        rows = np.random.default_rng(0).choice(rows, _MOST_CLUSTERED, replace=False)
        size = f"{len(rows):,} of {size}"
    ax = canvas.axes(ax, size=(9, float(np.clip(1.8 + 0.12 * len(chosen), 4, 14))))
    width, height = canvas.points_across(ax)
    across, up = 9 / width, 9 / height
    above, beside = 1 + up * (1.4 if groups else 0.2), -across * 1.4
    filled = np.nan_to_num(values[rows])
    down = _cluster(ax.inset_axes((beside - 5 * across, 0, 5 * across, 1)), filled.T, "left")
    rows = rows[_cluster(ax.inset_axes((0, above, 1, 5 * up)), filled, "top")]
    reach = {"vmin": -_MOST_DEVIATIONS, "vmax": _MOST_DEVIATIONS}
    image = _image(ax, values[rows][:, down].T, cmap=canvas.diverging(), **reach)
    tints, key = canvas.block_key(variables, chosen[down])
    _image(ax.inset_axes((-1.2 * across, 0, across, 1)), tints[:, None])
    if groups:
        _image(ax.inset_axes((0, 1 + 0.2 * up, 1, up)), group_colours(groups)[None, rows])
    ax.set_axis_on()
    ax.yaxis.tick_right()
    names = canvas.variable_names(variables, chosen[down])
    shown = canvas.name_ticks(ax.yaxis, len(names), names.__getitem__, int(height / 5.5))
    letters = min(9, 0.85 * height / len(shown))
    ax.tick_params(length=0, labelsize=letters)
    if len(rows) <= _MOST_NAMED_ROWS and scored.origin.index is not None:
        labels = list(map(canvas.text, scored.labels[rows]))
        ax.set_xticks(range(len(rows)), labels, rotation=90, size=min(9, 0.6 * width / len(rows)))
    else:
        ax.set(xticks=[], xlabel=size)
    margin = 12 + 0.65 * letters * max(len(canvas.text(name)) for name in names)
    canvas.keys(ax, [*([group_key(groups)] if groups else []), key], margin)
    canvas.colour_bar(ax, image, "standard deviations", margin, extend="both")
    return ax


def _cluster(ax: Axes, points: Array, side: str) -> list[int]:
    """Draw the tree of the points' rows, and return their order."""
    ax.set_axis_off()
    if len(points) < 2:
        return [0]
    links = hierarchy.linkage(points, "ward", optimal_ordering=len(points) <= 300)
    tree = hierarchy.dendrogram(links, no_plot=True)
    along, heights = np.array(tree["icoord"]) / 10, np.array(tree["dcoord"])
    lines = np.stack([along, heights] if side == "top" else [-heights, -along], axis=-1)
    branches = canvas.matplotlib("collections").LineCollection(lines, lw=0.5, colors=canvas.INK)
    ax.add_collection(branches)
    count, reach = len(points), 1.02 * heights.max() or 1
    limits = [(0, count), (0, reach)] if side == "top" else [(-reach, 0), (-count, 0)]
    ax.set(xlim=limits[0], ylim=limits[1])
    return list(tree["leaves"])


def _image(ax: Axes, values: Array, **style: Any) -> Any:
    ax.set_axis_off()
    return ax.imshow(values, aspect="auto", interpolation="nearest", **style)


def variance_explained(model: Any, blocks: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The per cent of each block that each common score explains, as a grid.

    A row that is dark in several blocks is a shared component.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
    blocks : list, dict or Blocks
        Blocks of shape (n, ...).
    y : array-like of shape (n,) or (n, q), optional
        As for `xgcca.variance_explained`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear().blocks
    >>> xgcca.plot.variance_explained(xgcca.GCCA(2).fit(blocks), blocks).images[0].get_size()
    (2, 3)
    """
    _, *columns = analysis.variance_explained(model, blocks, y, library="dict").items()
    percent = 100 * np.column_stack([shares for _, shares in columns])
    count, names = len(percent), [title(name) for name, _ in columns]
    ax = canvas.axes(ax, size=(min(2.6 + 0.65 * len(names), 13), min(1.9 + 0.36 * count, 10)))
    image = _image(ax, percent, cmap="Blues", vmin=0)
    ax.set_axis_on()
    ax.figure.colorbar(image, ax=ax, label="variance explained (%)", aspect=max(2 * count, 12))
    if percent.size <= _MOST_WRITTEN_CELLS and len(names) <= 16:
        for (row, column), value in np.ndenumerate(percent):
            ink = "white" if value > 0.55 * np.nanmax(percent) else canvas.INK
            ax.text(column, row, f"{value:.1f}", ha="center", va="center", color=ink, size="small")
    canvas.name_ticks(ax.xaxis, len(names), names.__getitem__)
    canvas.name_ticks(ax.yaxis, count, lambda row: row + 1, 30)
    ax.tick_params(length=0)
    ax.set_ylabel("component")
    return ax


def landscape(
    model: Any,
    block: Any = None,
    *,
    component: int = 1,
    data: Any = None,
    row: Any = 0,
    modes: Sequence[Any] = (1, 2),
    at: Mapping[Any, Any] | None = None,
    coordinates: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A tensor's weights, or one row of it, as an image over two modes.

    On 3-D axes it is a surface, as in figures 1a and 1b of Gloaguen et al. (2018).

    Parameters
    ----------
    model : fitted MGCCA
        Its `weights_` have the shape (*modes, n_components).
    block : name or position, optional
        By default the first tensor.
    component : int, default=1
        Counted from 1.
    data : list, dict or Blocks, optional
        Blocks of shape (n, ...), such as samples or their reconstruction. One row of these is
        drawn, in place of the weights.
    row : label or position, default=0
    modes : pair of int or str, default=(1, 2)
        Across and up: NumPy axes (1 is the first after the rows), or xarray dimensions.
    at : dict, optional
        From each further mode to the label or position at which it is cut. By default, the cut
        goes through the cell that is largest in size.
    coordinates : pair of array-likes, optional
        Along the two modes, for a block that carries none of its own.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> study = xgcca.datasets.make_raman()
    >>> model = xgcca.MGCCA().fit(study.blocks)
    >>> along = study.wavenumbers, study.depths
    >>> xgcca.plot.landscape(model, "4 h", coordinates=along).get_title()
    '4 h, component 1'
    """
    model = Model.inside(model)
    tensors = [j for j, own in enumerate(model.schema.blocks) if len(own.shape) > 1]
    position = next(iter(tensors), -1) if block is None else chosen_blocks(model, [block])[0]
    if position not in tensors:
        raise ValueError("A landscape needs a tensor block. For a matrix, use weights or loadings.")
    schema = model.schema.blocks[position]
    if data is None:
        variables = Variables.of(model, [schema.name])
        values = variables.weights[:, variables.columns([component])]
        heading = [title(schema.name), f"component {component}"]
    else:
        values, label = _row(model, data, position, row)
        heading = [title(schema.name), f"row {canvas.words(label)}"]
    names = list(schema.dimensions or (f"mode {m + 1}" for m in range(len(schema.shape))))
    shown, along = [_mode(mode, schema) for mode in listed(modes)], mode_labels(schema)
    if len(set(shown)) != 2 or len(shown) != 2:
        raise ValueError(f"modes must be two different modes, not {modes!r}.")
    values = values.reshape(schema.shape)
    values, cuts = _cut(values, shown, {_mode(m, schema): v for m, v in (at or {}).items()}, along)
    heading += [
        f"{names[mode]} = {canvas.words(along[mode][place])}" for mode, place in cuts.items()
    ]
    ticks = (
        [along[mode] for mode in shown] if coordinates is None else list(map(to_host, coordinates))
    )
    if tuple(map(len, ticks)) != values.shape:
        raise ValueError(f"coordinates needs two vectors, of the lengths {values.shape}.")
    ax = canvas.axes(ax)
    _relief(ax, values, ticks, "weight" if data is None else "value")
    ax.set(xlabel=canvas.text(names[shown[0]]), ylabel=canvas.text(names[shown[1]]))
    ax.set_title(", ".join(map(canvas.text, heading)), fontsize="medium")
    return ax


def _mode(mode: Any, schema: BlockSchema) -> int:
    names = schema.dimensions or ()
    if mode not in (*names, *range(1, len(schema.shape) + 1)):
        raise ValueError(f"There is no mode {mode!r} in block {schema.name!r}. Modes count from 1.")
    return names.index(mode) if mode in names else int(mode) - 1


def _row(model: Model, blocks: Any, position: int, row: Any) -> tuple[Array, Any]:
    data = model.read_new(blocks)
    if (source := data.sources[position]) is None:
        raise ValueError(f"data lacks block {model.schema.blocks[position].name!r}.")
    labels = range(data.n_rows) if data.origin.index is None else data.origin.index.tolist()
    place = labels.index(label := find(row, labels, "row"))
    cells = take_rows(source, slice(place, place + 1), HOST).astype(float).ravel()
    cells[list(model.schema.blocks[position].unobserved)] = np.nan
    return cells, label


def _cut(
    values: Array, shown: list[int], at: dict[int, Any], along: list[Sequence[Any]]
) -> tuple[Array, dict[int, int]]:
    """The matrix over the two modes, and the position at which each other mode was cut."""
    if set(at) & set(shown):
        raise ValueError("at names one of the two modes that are drawn.")
    cuts = {m: along[m].index(find(key, along[m], "coordinate")) for m, key in at.items()}
    part = values
    for mode, place in cuts.items():
        part = part.take([place], mode)
    peak = np.unravel_index(np.nan_to_num(abs(part)).argmax(), part.shape)
    cuts = {m: cuts.get(m, int(peak[m])) for m in range(values.ndim) if m not in shown}
    matrix = values[tuple(cuts.get(m, slice(None)) for m in range(values.ndim))]
    return matrix if shown[0] < shown[1] else matrix.T, cuts


def _relief(ax: Any, values: Array, ticks: list[Any], quantity: str) -> None:
    places = []
    for index, (axis, labels) in enumerate(zip((ax.xaxis, ax.yaxis), ticks, strict=True)):
        if all(map(is_number, labels)):
            order = np.argsort(labels, kind="stable")
            places.append(np.asarray(labels, float)[order])
            values = values.take(order, index)
            if not (places[-1] % 1).any():
                canvas.whole_ticks(axis)
        else:
            places.append(np.arange(len(labels)))
            canvas.name_ticks(axis, len(labels), labels.__getitem__, 25)
    finite = np.nan_to_num(values)
    reach = abs(finite).max()
    style = {
        "cmap": canvas.matplotlib("pyplot").colormaps["viridis"].with_extremes(bad=canvas.MISSING)
    }
    # Noise takes a spectrum a little below 0, which gives it no second sign to show.
    if min(finite.max(), -finite.min()) > (0.05 if quantity == "weight" else 0.4) * reach:
        style = {"cmap": canvas.diverging(), "vmin": -reach, "vmax": reach}
    if ax.name == "3d":
        grids = np.meshgrid(*places, indexing="ij")
        ax.plot_surface(*grids, values, rcount=200, ccount=200, lw=0, antialiased=False, **style)
        ax.set_zlabel(quantity)
        ax.set_box_aspect(None, zoom=0.88)
        ax.locator_params(nbins=4)
        ax.xaxis.labelpad = ax.yaxis.labelpad = 10
    else:
        mesh = ax.pcolormesh(*places, values.T, shading="nearest", rasterized=True, **style)
        ax.figure.colorbar(mesh, ax=ax, label=quantity)
