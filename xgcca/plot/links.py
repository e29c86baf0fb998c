"""The similarities between the variables of different blocks, on a ring and as a network."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from xgcca.analysis import similarity
from xgcca.analysis.results import Variables
from xgcca.analysis.selection import highest_classes
from xgcca.core.checks import whole_number
from xgcca.core.protocol import Model
from xgcca.plot import canvas
from xgcca.plot.points import group_colours, group_key
from xgcca_backends import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL_EDGES, _MOST_EDGES, _MOST_NODES = 100, 3000, 300
_LAYOUT_STEPS, _SPREADING_STEPS = 300, 30


def circos(
    model: Any,
    cutoff: float | None = None,
    *,
    color: Any = None,
    data: Any = None,
    block: Any = None,
    components: Any = None,
    top: int = 100,
    ax: Axes | None = None,
) -> Axes:
    """The selected variables on a ring, with a chord for each strong `similarity` between blocks.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
        Its `loadings_` have the shape (*variables, n_components).
    cutoff : float, optional
        The least similarity, of either sign. By default the 100 strongest pairs are drawn.
    color : array-like of shape (n,), optional
        Classes for the rows of `data`. A dot shows the class in which each variable is highest.
    data : list, dict or Blocks, optional
        Blocks of shape (n, ...), needed with `color`.
    block, components
        As for `xgcca.similarity`.
    top : int, default=100
        The most variables on the ring. If more are selected, those of the strongest pairs are.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Its legend gives the cutoff in force, which is higher if `top` left pairs out.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (50, 40), n_informative=5).blocks
    >>> len(xgcca.plot.circos(xgcca.RGCCA(n_nonzero=5).fit(blocks)).texts)
    10
    """
    variables = Variables.of(Model.inside(model), block)
    graph = _Graph.of(variables, block, components, cutoff, top)
    columns = variables.columns(components)
    nodes = np.flatnonzero(variables.strengths(columns))
    nodes = nodes if len(nodes) <= top else np.unique(graph.ends)
    # Alike variables stand together, so that their chords make bundles.
    loadings = variables.loadings[nodes][:, columns]
    main = abs(loadings).argmax(axis=1)
    nodes = nodes[
        np.lexsort((loadings[np.arange(len(nodes)), main], main, variables.owners[nodes]))
    ]
    highest = None if color is None else highest_classes(variables, data, color, "color")
    ax = canvas.axes(ax, size=(8.6, 7))
    owners = np.unique(variables.owners[nodes], return_inverse=True)[1]
    slots = np.arange(len(nodes)) + owners * (gap := max(len(nodes) / 70, 0.4))
    step = 360 / (slots[-1] + 1 + gap)
    degrees = 90 - step * (slots + (1 + gap) / 2)
    places = np.zeros((len(variables.owners), 2))
    places[nodes] = np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    tints, key = canvas.block_key(variables, nodes)
    for owner in range(owners[-1] + 1):
        own = degrees[owners == owner]
        arc = (0, 0), 1.06, own[-1] - step / 2, own[0] + step / 2
        ax.add_patch(
            canvas.matplotlib("patches").Wedge(*arc, width=0.05, fc=tints[owners == owner][0])
        )
    along = np.linspace(0, 1, 40)[:, None]
    chords = [(1 - along) ** 2 * places[i] + along**2 * places[j] for i, j in graph.ends]
    sections, start = [key, graph.draw(ax, chords)], 1.09
    if highest is not None:
        ax.scatter(
            *1.105 * places[nodes].T, color=group_colours(highest)[nodes], sizes=[min(18, step**2)]
        )
        sections, start = [*sections, group_key(highest, "highest in", nodes)], 1.15
    canvas.keys(ax, sections)
    _name_spokes(ax, degrees, start, canvas.variable_names(variables, nodes), step)
    return ax


def _name_spokes(ax: Axes, degrees: Array, start: float, names: list[Any], step: float) -> None:
    """Write the names outwards from the radius `start`, and leave room for them."""
    labels, room = list(map(canvas.text, names)), 0.58 * canvas.points_across(ax).min()
    longest = 0.45 * max(map(len, labels))
    # Neighbours are a line apart at the radius that the longest name leaves.
    size = min(9, room / (1.15 / np.radians(step) + longest), room / (2.2 * longest))
    for label, angle in zip(labels, degrees, strict=True):
        x, y = start * np.cos(np.radians(angle)), start * np.sin(np.radians(angle))
        side = {"rotation": angle + 180 * (x < 0), "ha": "right" if x < 0 else "left"}
        ax.text(x, y, label, side, va="center", size=size, rotation_mode="anchor")
    reach = start * room / (room - size * longest)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.set_axis_off()


def network(
    model: Any,
    cutoff: float | None = None,
    *,
    block: Any = None,
    components: Any = None,
    top: int = 60,
    ax: Axes | None = None,
) -> Axes:
    """The variables with a strong `similarity` to another block's, as a graph.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
        Its `loadings_` have the shape (*variables, n_components).
    cutoff, block, components, ax
        As for `circos`.
    top : int, default=60
        The most variables: those of the strongest pairs.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (50, 40), n_informative=5).blocks
    >>> len(xgcca.plot.network(xgcca.RGCCA(n_nonzero=5).fit(blocks), top=4).texts)
    4
    """
    variables = Variables.of(Model.inside(model), block)
    graph = _Graph.of(variables, block, components, cutoff, top)
    nodes, ends = np.unique(graph.ends, return_inverse=True)
    places, (tints, key) = _layout(ends, len(nodes)), canvas.block_key(variables, nodes)
    ax = canvas.axes(ax, size=(8.6, 6.4))
    canvas.keys(ax, [key, graph.draw(ax, list(places[ends]))])
    degrees = np.bincount(ends.ravel())
    ax.scatter(
        *places.T, color=tints, sizes=70 + 70 * degrees / degrees.max(), edgecolors="w", zorder=2
    )
    ax.margins(0.12, 0.06)
    ax.set_axis_off()
    hubs = np.argsort(-degrees, kind="stable")
    canvas.name_points(ax, places[hubs], canvas.variable_names(variables, nodes[hubs]), places, 5)
    return ax


class _Graph(NamedTuple):
    ends: Array
    """(m, 2): positions among the variables, the strongest pair first."""
    values: Array
    cutoff: float

    @classmethod
    def of(
        cls, variables: Variables, block: Any, components: Any, cutoff: float | None, top: int
    ) -> _Graph:
        if whole_number(top, "top", _MOST_NODES) < 2 or len(variables.blocks) < 2:
            raise ValueError("Links need two blocks besides the response, and a top of at least 2.")
        result = similarity(variables.model.estimator, block=block, components=components)
        most = _USUAL_EDGES if cutoff is None else _MOST_EDGES
        edges = result.edges(cutoff or 0, most, "dict")
        if not len(values := edges["similarity"]):
            strongest = abs(result.edges(0, 1, "dict")["similarity"]).max(initial=0)
            raise ValueError(
                f"No pair reaches the cutoff of {cutoff}. The strongest has {strongest:.3f}."
            )
        labels = zip(variables.block_names[variables.owners], variables.names, strict=True)
        places = {label: place for place, label in enumerate(labels)}
        ends = np.column_stack(
            [
                [
                    places[end]
                    for end in zip(edges[f"{side}block"], edges[f"{side}variable"], strict=True)
                ]
                for side in ("", "other_")
            ]
        )
        # The pair that brings in one variable too many is the first to be left out.
        arrivals = np.sort(np.unique(ends, return_index=True)[1]) // 2
        count = arrivals[top] if len(arrivals) > top else len(values)
        if cutoff is None or count < len(values) or count == most:
            cutoff = np.floor(100 * abs(values[count - 1])) / 100
        return cls(ends[:count], values[:count], cutoff)

    def draw(self, ax: Axes, paths: list[Array]) -> canvas.Key:
        """The stronger a pair, the thicker its line, and the later it is drawn."""
        sizes = abs(self.values[::-1]) - self.cutoff
        strengths, crowding = sizes / (sizes.max() or 1), min(1, (100 / len(sizes)) ** 0.4)
        lines = canvas.matplotlib("collections").LineCollection(
            paths[::-1],
            colors=np.where(self.values[::-1] > 0, canvas.POSITIVE, canvas.NEGATIVE),
            linewidths=crowding * (0.6 + 1.3 * strengths),
            alpha=crowding * (0.4 + 0.4 * strengths),
            zorder=0.5,
        )
        ax.add_collection(lines)
        handles = [canvas.symbol(line="-", colour=c) for c in (canvas.POSITIVE, canvas.NEGATIVE)]
        limits = [f"≥ {self.cutoff:g}", f"≤ −{self.cutoff:g}"]
        return canvas.Key(
            "similarity", limits if self.cutoff else ["positive", "negative"], handles
        )


def _layout(ends: Array, count: int) -> Array:
    """Places (count, 2) whose distances follow the lengths of the shortest paths.

    Stress majorisation (Gansner, Koren and North, 2004), from classical scaling. Then places
    that are too near are pushed apart.
    """
    graph = sparse.csr_array((np.ones(len(ends)), ends.T), (count, count))
    lengths = sparse.csgraph.shortest_path(graph, directed=False)
    # The root leaves the crowded parts more room than the long chains.
    lengths = np.sqrt(np.minimum(lengths, lengths[np.isfinite(lengths)].max() + 1))
    centring = np.eye(count) - 1 / count
    values, vectors = linalg.eigh(-centring @ lengths**2 @ centring / 2)
    places = vectors[:, :-3:-1] * np.sqrt(abs(values[:-3:-1]))
    # Variables with the same neighbours would otherwise stay on one spot.
    places += np.random.default_rng(0).normal(0, 0.1, places.shape)
    pulls = (1 - np.eye(count)) / (lengths + np.eye(count)) ** 2
    inverse = linalg.pinvh(sparse.csgraph.laplacian(pulls))
    for _ in range(_LAYOUT_STEPS):
        apart = np.linalg.norm(places[:, None] - places, axis=2) + np.eye(count)
        pushes = pulls * lengths / apart
        places = inverse @ (pushes.sum(axis=1)[:, None] * places - pushes @ places)
    least = 0.55 * np.sqrt(np.ptp(places, axis=0).prod() / count)
    for _ in range(_SPREADING_STEPS):
        offsets = places[:, None] - places
        apart = np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-12
        places += (offsets * np.maximum(least / apart - 1, 0)).sum(axis=1) / 4
    return places
