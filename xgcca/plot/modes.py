"""MGCCA's factors along one mode, with the blocks overlaid."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from xgcca.analysis.results import (
    by_name,
    chosen_blocks,
    column_of,
    each_block,
    largest,
    title,
    unlabelled,
)
from xgcca.core.protocol import Model
from xgcca.core.tables import variable_labels
from xgcca.inference import BootstrapResult
from xgcca.inputs.frames import is_number
from xgcca.inputs.labelling import mode_labels
from xgcca.inputs.settings import block_names
from xgcca.plot import canvas
from xgcca_backends import Array, to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS, _MOST_TICKS, _NAMED_DOTS = 60, 25, 10
_DASHES = ("-", "--", ":", "-.")


def factors(
    model: Any,
    mode: int | str = 1,
    *,
    block: Any = None,
    component: int = 1,
    coordinates: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One mode's factors against its coordinates, with the blocks overlaid.

    These are figures 1c and 1d of Gloaguen et al. (2018). Numbers and dates give curves, and
    names give dots. With `rank` above 1, each term has a line style or marker of its own.

    Parameters
    ----------
    model : fitted MGCCA, or a BootstrapResult of one
        Its `factors_` have the shape (p_mode, n_components · rank). A bootstrap adds intervals.
    mode : int or str, default=1
        The NumPy axis (1 is the first after the rows), or the xarray dimension.
    block : name or position, or a list of them, optional
        By default every tensor block that has the mode.
    component : int, default=1
        Counted from 1.
    coordinates : array-like of shape (p_mode,), optional
        For blocks that carry none of their own. By default, positions.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xgcca
    >>> study = xgcca.datasets.make_raman()
    >>> model = xgcca.MGCCA().fit(study.blocks)
    >>> ax = xgcca.plot.factors(model, 1, coordinates=study.wavenumbers)
    >>> [label.get_text() for label in ax.get_legend().texts]
    ['1 h', '2 h', '4 h', '8 h', '24 h']
    """
    source, model = model, Model.inside(model)
    by_block, taus = each_block(model, "factors_"), each_block(model, "tau_")
    keys = _mode_keys(model, by_block, mode, block)
    curves, along = {}, {}
    for name, key in keys.items():
        parts = [by_block[name][key]]
        if isinstance(source, BootstrapResult):
            modes = by_name(model, source.factors)[name]
            own = by_name(model, source.weights)[name] if modes is None else modes[key]
            parts = [own.estimate, own.lower, own.upper]
        # (estimate and bounds, p_mode, components · rank)
        values, count = np.stack([unlabelled(part) for part in parts]), taus[name].shape[0]
        curves[name] = np.split(values, count, axis=2)[column_of(component, count, name)]
        along[name] = _coordinates(model, name, key, values.shape[1], coordinates)
    names = _shared_names(along)
    ax, tints = canvas.axes(ax), canvas.block_colours(model, list(map(list(by_block).index, keys)))
    ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
    earlier = len(ax.lines)
    for place, (name, tint) in enumerate(zip(keys, tints, strict=True)):
        x = np.array(along[name] if names is None else [names[label] for label in along[name]])
        for term, parts in enumerate(terms := curves[name].transpose(2, 0, 1)):
            shift = 0.6 * ((place + (term + 0.5) / len(terms)) / len(keys) - 0.5)
            _draw(ax, x if names is None else x + shift, parts, term, tint, joined=names is None)
    if names is not None:
        canvas.name_ticks(ax.xaxis, len(names), list(names).__getitem__, _MOST_TICKS)
    elif all(isinstance(value, Integral) for own in along.values() for value in own):
        canvas.whole_ticks(ax.xaxis)
    elif not is_number(next(iter(along.values()))[0]):
        ax.tick_params("x", labelrotation=45)
    canvas.legend(ax, list(map(title, keys)), tints)
    labels = {key if isinstance(key, str) else f"mode {key + 1}" for key in keys.values()}
    ax.set_xlabel(canvas.text(labels.pop() if len(labels) == 1 else f"mode {mode}"))
    quantity = f"factor, component {component}"
    is_bootstrap = isinstance(source, BootstrapResult)
    ax.set_ylabel(canvas.with_level(quantity, source.level) if is_bootstrap else quantity)
    if names is not None and len(names) > _MOST_TICKS:
        # The axis skips names, so the largest factors get theirs beside them.
        points = np.vstack([line.get_xydata() for line in ax.lines[earlier:]])
        points, listed = points[largest(abs(points[:, 1]), _NAMED_DOTS)], list(names)
        canvas.name_points(ax, points, [listed[round(x)] for x in points[:, 0]])
    return ax


def _mode_keys(model: Model, by_block: dict[Any, Any], mode: Any, block: Any) -> dict[Any, Any]:
    """For each block to draw, where the mode stands among its factors."""
    keys = {}
    for name in map(list(by_block).__getitem__, chosen_blocks(model, block)):
        modes = by_block[name]
        own = list(modes) if isinstance(modes, Mapping) else list(range(len(modes)))
        if isinstance(mode, Integral) and 1 <= int(mode) <= len(own):
            if block is not None or len(own) > 1:
                keys[name] = own[int(mode) - 1]
        elif isinstance(mode, str) and mode in own:
            keys[name] = mode
        elif block is not None:
            raise ValueError(f"There is no mode {mode!r} in block {name!r}. Modes count from 1.")
    if not keys:
        raise ValueError(
            f"No tensor block has the mode {mode!r}. Give an xarray dimension, or an axis "
            "counted from 1."
        )
    return keys


def _coordinates(model: Model, name: Any, key: Any, size: int, given: Any) -> list[Any]:
    if given is None:
        blocks, j = model.schema.blocks, block_names(model.schema, True).index(name)
        if j == len(blocks) or len(blocks[j].shape) == 1:
            return variable_labels(model.schema, j, size)
        dimensions = blocks[j].dimensions
        return list(mode_labels(blocks[j])[dimensions.index(key) if dimensions else key])
    values = to_host(given)
    if values.shape != (size,):
        raise ValueError(
            f"coordinates has the shape {values.shape}, but this mode of block {name!r} has "
            f"{size} entries. Choose blocks of one length with block=."
        )
    return list(values)


def _shared_names(along: dict[Any, list[Any]]) -> dict[Any, int] | None:
    """A position for each label of any block, or None if the labels make an axis themselves."""
    labels = [label for own in along.values() for label in own]
    if all(map(is_number, labels)) or all(
        isinstance(label, np.datetime64) or hasattr(label, "toordinal") for label in labels
    ):
        return None
    return {label: place for place, label in enumerate(dict.fromkeys(labels))}


def _draw(ax: Axes, x: Array, parts: Array, term: int, tint: Array, joined: bool) -> None:
    order, few = np.argsort(x, kind="stable"), len(x) <= _MOST_DOTS
    x, (values, *bounds) = x[order], np.asarray(parts)[:, order]
    if bounds:
        canvas.interval(ax, x, bounds[0], bounds[1], tint, joined)
    elif few and not joined:
        ax.vlines(x, 0, values, color=tint, linewidth=0.6, linestyle=":")
    ax.plot(
        x,
        values,
        color=tint,
        linestyle=_DASHES[term % 4] if joined else "",
        linewidth=1.2 if len(x) <= 200 else 0.7,
        marker="os^D"[term % 4] if few or not joined else "",
        markersize=5 if few else 1.5,
    )
