"""From a user's grid to candidates, and from those to fits that can share their work."""

from collections.abc import Iterator, Mapping
from copy import copy
from inspect import signature
from itertools import product
from math import prod
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from xgcca.core.protocol import Model
from xgcca.inference.study import private_copy
from xgcca.inputs import Dataset
from xgcca.inputs.settings import block_names
from xgcca.prediction.outcome import is_predictor, model_of

_READING = ("adjust", "backend", "dtype", "levels", "min_frequency", "missing", "response")
_MOST_CANDIDATES = 100_000


def as_grids(grid: Any) -> list[Any]:
    grids = [grid] if isinstance(grid, Mapping) else grid
    if not isinstance(grids, list | tuple) or not all(isinstance(own, Mapping) for own in grids):
        raise TypeError("grid must be a dict from settings to lists of values, or a list of those.")
    return list(grids)


def candidate_settings(model: Any, grids: list[Any], data: Dataset) -> list[dict[str, Any]]:
    """Every combination, as arguments for the model's `set_params`."""
    entries = [dict(_entries(model, own, data)) for own in grids]
    settings = ParameterGrid(entries)
    _refuse_many(sum(prod(map(len, own.values())) for own in entries))
    if not settings:
        raise ValueError("grid is empty. Give at least one setting and its values.")
    return list(settings)


def _refuse_many(count: int) -> None:
    if count > _MOST_CANDIDATES:
        raise ValueError(
            f"grid has {count:,} combinations, and at most {_MOST_CANDIDATES:,} are tried. Give "
            "fewer values, or tune a few blocks at a time."
        )


def _entries(model: Any, grid: Mapping[str, Any], data: Dataset) -> Iterator[tuple[str, Any]]:
    inner, prefix = model_of(model).estimator, "model__" * is_predictor(model)
    for key, values in grid.items():
        name = str(key).removeprefix(prefix)
        if name in _READING or name == "model":
            raise ValueError(
                f"{name!r} changes how the data are read, so its values cannot share folds. "
                "Compare them with scikit-learn's GridSearchCV on xgcca.Blocks."
            )
        if prefix and name.partition("__")[0] == "head":
            yield name, values
        elif name not in (known := inner.get_params()):
            raise ValueError(
                f"grid names {key!r}, but {type(inner).__name__} has only {sorted(known)}."
            )
        elif isinstance(values, Mapping):
            yield prefix + name, _crossed(inner, name, values, data)
        else:
            yield prefix + name, values


def _crossed(model: Any, name: str, values: Mapping[Any, Any], data: Dataset) -> list[Any]:
    """Every combination of the blocks' values. Other blocks keep what the model gives them."""
    for block, options in values.items():
        if isinstance(options, str) or not hasattr(options, "__len__") or not len(options):
            raise TypeError(f"grid needs a list of values of {name} for block {block!r}.")
    _refuse_many(prod(map(len, values.values())))
    own = getattr(model, name)
    is_default = np.isscalar(own) and own == signature(type(model)).parameters[name].default
    own = {} if is_default else _by_block(name, own, data)
    return [own | dict(zip(values, each, strict=True)) for each in product(*values.values())]


def _by_block(name: str, value: Any, data: Dataset) -> dict[Any, Any]:
    """A setting as a dict by block."""
    schema, names = data.schema, block_names(data.schema, superblock=True)
    dimensions = {own for block in schema.blocks for own in block.dimensions or ()} - set(names)
    if isinstance(value, Mapping) and not (value and set(value) <= dimensions):
        return dict(value)
    if isinstance(value, list | np.ndarray):
        if all(
            isinstance(row, list | np.ndarray)
            or (isinstance(row, Mapping) and set(row) <= set(names))
            for row in value
        ):
            raise ValueError(
                f"{name} is given as [component][block], so a grid cannot vary it by block or one "
                "component at a time. Give it as a dict by block, or leave it out."
            )
        return dict(zip(names, value, strict=False))
    if value is None:
        return {}
    # One value reaches no classes, and of its settings only `tau` reaches an outcome.
    return {
        block.name: value
        for j, block in enumerate(schema.blocks)
        if j != schema.response or not (block.categories or (data.origin.outcome and name != "tau"))
    }


def for_components(estimator: Any, each: list[dict[str, Any]], data: Dataset) -> dict[str, Any]:
    """From a candidate for each component to one, whose settings are [component][block]."""
    model, prefix = model_of(estimator).estimator, "model__" * is_predictor(estimator)
    names = block_names(data.schema, superblock=model.superblock)
    settings: dict[str, Any] = {prefix + "n_components": len(each)}
    for key in dict.fromkeys(key for own in each for key in own):
        name = key.removeprefix(prefix)
        values = [own.get(key, getattr(model, name)) for own in each]
        rows = [_by_block(name, value, data) for value in values]
        if unknown := [block for row in rows for block in row if block not in names]:
            raise ValueError(f"grid gives {name} for {unknown[0]!r}, but the blocks are {names}.")
        settings[key] = rows if data.origin.keyed else [list(map(row.get, names)) for row in rows]
    return settings


def configured(model: Any, settings: dict[str, Any]) -> Any:
    """An unfitted clone with these settings."""
    return clone(model).set_params(**clone(settings, safe=False))


class Family(NamedTuple):
    """Fits that form one batch, and the candidates that each serves."""

    fits: list[Any]
    served: list[list[tuple[int, int | None]]]
    """For each fit: candidates' positions, and how many of its components each takes."""
    nests: bool
    """Whether a fit of fewer components would give the first ones of this."""

    def without_most_components(self) -> Self | None:
        """Less the candidates that take the most, or None if that leaves none."""
        counts = sorted({count for own in self.served for _, count in own if count})
        if not self.nests or len(counts) < 2:
            return None
        served = [[each for each in own if each[1] != counts[-1]] for own in self.served]
        fits = [copy(fit) for fit, own in zip(self.fits, served, strict=True) if own]
        for fit in fits:
            fit.n_components = counts[-2]
        return self._replace(fits=fits, served=list(filter(None, served)))


def families(model: Any, settings: list[dict[str, Any]], first: int | None) -> list[Family]:
    """Candidates share a fit if they differ only in the head, or in how many components they take.

    The latter holds for linear models, whose first components do not depend on the later ones. If
    `first` is given, each candidate is judged on only so many.
    """
    base = Model(private_copy(model))
    found: dict[Any, dict[Any, tuple[Any, list[tuple[int, int | None]]]]] = {}
    for position, given in enumerate(settings):
        own = {k.removeprefix("model__"): v for k, v in given.items() if not k.startswith("head")}
        count = own.get("n_components")
        nests = base.is_linear and not first and isinstance(count, Integral) and int(count) > 0
        # A grid hands out the same objects again and again, and these need not be hashable.
        keys = {
            (k, None if (nests or first) and k == "n_components" else id(v)) for k, v in own.items()
        }
        shared = frozenset(key for key in keys if key[0] not in base.batched_settings)
        fit = copy(base.estimator)
        vars(fit).update(own)
        served = found.setdefault((shared, nests), {}).setdefault(frozenset(keys), (fit, []))[1]
        served.append((position, count if nests else first))
    result = []
    for (_, nests), members in found.items():
        fits, served_by_fit = map(list, zip(*members.values(), strict=True))
        if nests:
            most = max(count for served in served_by_fit for _, count in served)
            for fit in fits:
                fit.n_components = most
        result.append(Family(fits, served_by_fit, nests))
    return result
