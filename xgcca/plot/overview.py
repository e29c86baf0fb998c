"""A fit as a whole: explained variance, the design and convergence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca.analysis import inertia
from xgcca.analysis.results import attribute, each_block, title
from xgcca.core.protocol import Model
from xgcca.plot import canvas
from xgcca_backends import Array, to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BOXES, _MOST_LABELLED_BARS = 8, 12
_MOST_NAMED_NODES = 60


def explained_variance(model: Any, *, ax: Axes | None = None) -> Axes:
    """The share of each block's variance that its components explain, or the eigenvalues.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
        RGCCA and MGCCA give each block but the response a bar, which stacks its
        `added_explained_variance_`, (n_components,). GCCA and NGCANO give the scree plot of
        `xgcca.inertia`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.RGCCA(2).fit(xgcca.datasets.make_linear().blocks)
    >>> len(xgcca.plot.explained_variance(model).patches)  # 3 blocks × 2 components
    6
    """
    model = Model.inside(model)
    if model.has_variates:
        table, ax = inertia(model.estimator, library="dict"), canvas.axes(ax)
        bars = ax.bar(table["component"], table["eigenvalue"], color=canvas.colours(1))
        if len(bars) <= _MOST_LABELLED_BARS:
            ax.bar_label(
                bars, [f"{share:.1f}%" for share in table["percent"]], size="small", padding=2
            )
            canvas.note(ax, "with per cent of inertia")
        canvas.whole_ticks(ax.xaxis)
        ax.margins(y=0.08)
        ax.set(xlabel="component", ylabel="eigenvalue", xlim=(0.4, len(bars) + 0.6))
        return ax
    by_block = enumerate(each_block(model, "added_explained_variance_").items())
    blocks = dict(item for j, item in by_block if j != model.schema.response)
    shares, names = [100 * to_host(own) for own in blocks.values()], list(map(title, blocks))
    tints = canvas.colours(max(map(len, shares)))
    ax = canvas.axes(ax, rows=2 * len(names))
    for row, own in enumerate(shares):
        ax.barh(row, own, left=own.cumsum() - own, color=tints[: len(own)])
    canvas.name_ticks(ax.yaxis, len(names), names.__getitem__)
    canvas.legend(ax, range(1, len(tints) + 1), tints, "component")
    ax.set(xlabel="explained variance (%)", ylim=(len(names) - 0.5, -0.5))
    return ax


def design(model: Any, *, ax: Axes | None = None) -> Axes:
    """The blocks as a graph, with thicker lines for stronger connections.

    A block that is linked to all others, and is their only link, stands at the centre. A ring
    around a block is its connection with itself.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA, GCCA or NGCANO
        The lines are `connection_`, (J, J). GCCA and NGCANO link each block to the common
        variates by its `block_weights_`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.RGCCA(superblock=True).fit(xgcca.datasets.make_linear().blocks)
    >>> len(xgcca.plot.design(model).lines)
    3
    """
    model = Model.inside(model)
    names, links = _graph(model)
    shapes = ["p = " + " × ".join(f"{p:,}" for p in block.shape) for block in model.schema.blocks]
    places, angles = _places(links)
    ax = canvas.axes(ax)
    strongest, pairs = links.max(), np.argwhere(np.triu(links, 1))
    thickest = float(np.clip(12 / np.sqrt(len(pairs) + 1), 0.3, 4))
    is_weighted = len(np.unique(links[links > 0])) > 1 and len(pairs) <= 15
    for pair in pairs:
        weight = links[*pair]
        width = thickest * (0.1 + weight / strongest)
        ax.plot(*places[pair].T, color=canvas.GREY, lw=width, alpha=min(1, thickest))
        if is_weighted:
            # Off the middle, where lines cross.
            x, y = [0.58, 0.42] @ places[pair]
            backing = {"facecolor": ax.get_facecolor(), "linewidth": 0, "pad": 1}
            ax.text(x, y, f"{weight:.3g}", ha="center", va="center", size="small", bbox=backing)
    boxed = len(names) <= _MOST_BOXES
    named = set(canvas.spread(len(names), _MOST_NAMED_NODES).tolist())
    ax.scatter(places[:, 0], places[:, 1], s=30, zorder=3)
    across, up = places[links.diagonal() > 0].T
    ax.scatter(across, up, s=3600 if boxed else 150, facecolors="none", edgecolors=canvas.GREY)
    for node, (name, (x, y), angle) in enumerate(zip(names, places, angles, strict=True)):
        label = canvas.text(title(name))
        if boxed or np.isnan(angle):
            box = {"boxstyle": "round,pad=0.4", "facecolor": ax.get_facecolor(), "edgecolor": "C0"}
            lines = "\n".join([label, *shapes[node : node + 1]])
            ax.text(x, y, lines, ha="center", va="center", bbox=box, zorder=4)
        elif node in named:
            side = {"rotation": angle + 180 * (x < 0), "ha": "right" if x < 0 else "left"}
            ax.text(
                1.08 * x, 1.08 * y, label, side, va="center", size="small", rotation_mode="anchor"
            )
    reach = 1.3 if boxed else 1.55
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.set_axis_off()
    return ax


def _graph(model: Any) -> tuple[list[Any], Array]:
    if not model.has_variates:
        return list(each_block(model, "tau_")), to_host(attribute(model, "connection_"))
    weights = each_block(model, "block_weights_")
    links = np.zeros((len(weights) + 1,) * 2)
    links[-1, :-1] = list(weights.values())
    return [*weights, "common variates"], links + links.T


def _places(links: Array) -> tuple[Array, Array]:
    """Positions (J, 2) on a circle, and their angles in degrees; NaN for a hub at the centre."""
    degrees = np.count_nonzero(links - np.diag(links.diagonal()), axis=1)
    is_star = len(links) > 3 and degrees.sum() == 2 * degrees.max()
    on_rim = np.arange(len(links)) != (degrees.argmax() if is_star else -1)
    angles = np.full(len(links), np.nan)
    start = 180 if on_rim.sum() == 2 else 90
    angles[on_rim] = start - 360 * np.arange(on_rim.sum()) / on_rim.sum()
    radians = np.radians(angles)
    return np.nan_to_num(np.column_stack([np.cos(radians), np.sin(radians)])), angles


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """How each component's criterion nears its final value, or how NGCANO's loss falls.

    Parameters
    ----------
    model : fitted RGCCA, MGCCA or NGCANO
        The curves come from `history_`, each of shape (n_iter,). NGCANO's loss is that of the
        rows then in play, so it may rise where more rows join.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.RGCCA(2).fit(xgcca.datasets.make_linear().blocks)
    >>> len(xgcca.plot.convergence(model).lines)
    2
    """
    model = Model.inside(model)
    history = attribute(model, "history_")
    ax = canvas.axes(ax)
    if isinstance(history, list):
        _shortfalls(ax, list(map(to_host, history)))
    else:
        ax.plot(np.arange(1, history.shape[0] + 1), to_host(history))
        ax.set_ylabel("loss")
    canvas.whole_ticks(ax.xaxis)
    ax.set_xlabel("iteration")
    if not attribute(model, "converged_"):
        ax.set_title("not converged", loc="right", fontsize="small")
    return ax


def _shortfalls(ax: Axes, curves: list[Array]) -> None:
    """The criterion itself looks flat after a sweep or two."""
    tints = canvas.colours(len(curves))
    for curve, tint in zip(curves, tints, strict=True):
        gaps = np.maximum((curve[-1] - curve) / (abs(curve[-1]) or 1), 0)
        ax.plot(np.arange(1, len(curve) + 1), gaps, ".-" if len(curve) < 50 else "-", color=tint)
    ax.set_yscale("symlog", linthresh=1e-14)
    ax.set(ylabel="shortfall from the final criterion, relative", ylim=(-5e-15, 2))
    ax.set_yticks([0, *10.0 ** np.arange(-12, 1, 3)])
    canvas.legend(ax, range(1, len(curves) + 1), tints, "component")
