"""From a user's grid to candidates, and from those to fits that can share their work."""

from collections.abc import Iterator, Mapping
from copy import copy
from inspect import signature
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from xgcca.inference.study import private_copy
from xgcca.inputs import Dataset
from xgcca.inputs.settings import block_names
from xgcca.linear.shared import LinearEstimator
from xgcca.prediction.base import Predictor

_READING = ("backend", "dtype", "levels", "missing", "response")


def as_grids(grid: Any) -> list[Any]:
    grids = [grid] if isinstance(grid, Mapping) else grid
    if not isinstance(grids, list | tuple) or not all(isinstance(own, Mapping) for own in grids):
        raise TypeError("grid must be a dict from settings to lists of values, or a list of those.")
    return list(grids)


def candidate_settings(model: Any, grids: list[Any], data: Dataset) -> list[dict[str, Any]]:
    """Every combination, as arguments for the model's `set_params`."""
    settings = list(ParameterGrid([dict(_entries(model, own, data)) for own in grids]))
    if not settings:
        raise ValueError("grid is empty. Give at least one setting and its values.")
    return settings


def _entries(model: Any, grid: Mapping[str, Any], data: Dataset) -> Iterator[tuple[str, Any]]:
    inner, prefix = (model.model, "model__") if isinstance(model, Predictor) else (model, "")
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
            yield prefix + name, _by_block(inner, name, values, data)
        else:
            yield prefix + name, values


def _by_block(model: Any, name: str, values: Mapping[Any, Any], data: Dataset) -> list[Any]:
    """Every combination of the blocks' values. Other blocks keep what the model gives them."""
    own, schema = getattr(model, name), data.schema
    if isinstance(own, list):
        own = dict(zip(block_names(schema, superblock=True), own, strict=False))
    elif not isinstance(own, Mapping):
        is_default = own == signature(type(model)).parameters[name].default
        # One value reaches no classes, and of its settings only `tau` reaches an outcome.
        reached = [
            block.name
            for j, block in enumerate(schema.blocks)
            if j != schema.response
            or not (block.categories or (data.origin.outcome and name != "tau"))
        ]
        own = {} if is_default else dict.fromkeys(reached, own)
    for block, options in values.items():
        if isinstance(options, str) or not hasattr(options, "__len__") or not len(options):
            raise TypeError(f"grid needs a list of values of {name} for block {block!r}.")
    return [{**own, **dict(zip(values, each, strict=True))} for each in product(*values.values())]


def configured(model: Any, settings: dict[str, Any]) -> Any:
    """An unfitted clone with these settings."""
    return clone(model).set_params(**clone(settings, safe=False))


class Family(NamedTuple):
    """Fits that form one batch, and the candidates that each serves."""

    fits: list[Any]
    served: list[list[tuple[int, int | None]]]
    """For each fit: candidates' positions, and how many of its components each takes."""


def families(model: Any, settings: list[dict[str, Any]]) -> list[Family]:
    """Candidates share a fit if they differ only in the head, or in how many components they take.

    The latter holds for linear models, whose first components do not depend on the later ones.
    """
    base = private_copy(model)
    found: dict[Any, dict[Any, tuple[Any, list[tuple[int, int | None]]]]] = {}
    for position, given in enumerate(settings):
        own = {k.removeprefix("model__"): v for k, v in given.items() if not k.startswith("head")}
        count = own.get("n_components")
        nests = isinstance(base, LinearEstimator) and isinstance(count, Integral) and int(count) > 0
        # A grid hands out the same objects again and again, and these need not be hashable.
        keys = {(k, None if nests and k == "n_components" else id(v)) for k, v in own.items()}
        shared = frozenset(key for key in keys if key[0] not in base._batched_settings)
        fit = copy(base)
        vars(fit).update(own)
        served = found.setdefault(shared, {}).setdefault(frozenset(keys), (fit, []))[1]
        served.append((position, count if nests else None))
    result = [Family(*map(list, zip(*own.values(), strict=True))) for own in found.values()]
    for fits, served_by_fit in result:
        if counts := [count for served in served_by_fit for _, count in served if count]:
            for fit in fits:
                fit.n_components = max(counts)
    return result
