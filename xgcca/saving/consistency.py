"""Whether the fields of a loaded model have their declared forms, and fit together."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from xgcca.inputs.categories import indicator_schema
from xgcca.saving.fields import ESTIMATORS, RECORDS

_SCALARS: dict[str, Any] = {"number": int | float, "flag": bool, "text": str, "value": object}


def check_estimator(estimator: Any) -> None:
    """Raise a ValueError that names the first field at fault."""
    name = type(estimator).__name__
    _require(name in ESTIMATORS, name, "is no estimator")
    _, record, solution = ESTIMATORS[name]
    _Checker(solution).check(estimator._fitted, [record], name, None)


def _require(holds: Any, path: str, fault: str) -> None:
    if not holds:
        raise ValueError(f"{path} {fault}")


class _Checker:
    """A letter takes its size where it first occurs. A small one has a size for each block."""

    def __init__(self, solution: str | None) -> None:
        self.solution = solution
        self.sizes: dict[tuple[str, int | None], int] = {}

    def size(self, letter: str, size: int, path: str, block: int | None) -> None:
        if letter not in ("", "_"):
            key = (letter, block if letter.islower() and letter != "n" else None)
            wanted = int(letter) if letter.isdigit() else self.sizes.setdefault(key, size)
            _require(size == wanted, path, f"has a size of {size} where {wanted} is needed")

    def check(self, value: Any, form: list[str], path: str, block: int | None) -> None:
        (word, _, letter), rest = form[0].partition(":"), form[1:]
        if word == "optional":
            if value is not None:
                self.check(value, rest, path, block)
        elif word.startswith("["):
            letters = word.strip("[]").split(",")
            is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
            _require(is_numeric and value.ndim == len(letters), path, f"is no array {word}")
            for own, size in zip(letters, value.shape, strict=True):
                self.size(own, size, path, block)
        elif word == "labels":
            _require(len(value.shape) == 1, path, "is no vector")
            self.size(letter, len(value), path, block)
        elif word in _SCALARS:
            _require(isinstance(value, _SCALARS[word]), path, f"is no {word}")
        elif word == "estimator":
            check_estimator(value)
        elif word in ("list", "blocks", "blocks+", "pair", "mapping"):
            self.check_items(value, word, letter, rest, path, block)
        else:
            self.check_record(value, self.solution if word == "solution" else word, path, block)

    def check_items(
        self, value: Any, word: str, letter: str, rest: list[str], path: str, block: int | None
    ) -> None:
        _require(isinstance(value, Mapping if word == "mapping" else list | tuple), path, "is odd")
        letter = {"blocks": "J", "blocks+": "J+", "pair": "2"}.get(word, letter)
        self.size(letter, len(value), path, block)
        for place, item in enumerate(value.values() if word == "mapping" else value):
            form = rest[place : place + 1] if word == "pair" else rest
            self.check(item, form, f"{path}[{place}]", place if "blocks" in word else block)

    def check_record(self, value: Any, name: Any, path: str, block: int | None) -> None:
        cls, forms = RECORDS[name]
        _require(type(value) is cls, path, f"is no {name}")
        for field, form in forms.items():
            self.check(getattr(value, field), form.split(), f"{path}.{field}", block)
        if name == "schema":
            self.learn_widths(value.blocks)
        if name in _RELATIONS:
            _require(_RELATIONS[name](value), path, "has parts that do not fit together")

    def learn_widths(self, blocks: Any) -> None:
        widths = [prod(indicator_schema(block).shape) for block in blocks]
        self.sizes |= {("p", j): width for j, width in enumerate([*widths, sum(widths)])}
        self.sizes |= {("c", j): prod(block.shape) for j, block in enumerate(blocks)}


def _labels_fit(block: Any) -> bool:
    along = zip(block.coordinates or [None] * len(block.shape), block.shape, strict=True)
    return all(labels is None or len(labels) == size for labels, size in along) and all(
        0 <= column < block.shape[0] for column in (*(block.categories or ()), *block.ordinal)
    )


def _layers_chain(module: Any) -> bool:
    sizes = [module.coding.n_inputs + 1, *(layer.shape[1] for layer in module.layers)]
    masks = module.straight or module.layers
    reads = [layer.shape[2] for layer in (*module.layers, module.head)]
    return reads == sizes and [mask.shape[1] for mask in masks] == sizes[1:]


def _tables_fit(fit: Any) -> bool:
    modules = zip(getattr(fit.solution, "modules", ()), fit.schema.blocks, strict=False)
    return all(
        lookup.table.shape[2] == len(block.categories[lookup.column]) + 1
        for module, block in modules
        for lookup in module.coding.lookups
    )


def _factors_fit(block: Any) -> bool:
    sizes = [factor.shape[2] for factor in block.factors or [block.loadings]]
    return bool(prod(sizes) == block.loadings.shape[2])


def _head_fits(predictor: Any) -> bool:
    head, scores = predictor.head, predictor.model._solution.scores[:-1]
    n_outcomes = len(head.mean) - head.n_scores
    has_classes = head.classes is None or len(head.classes) == n_outcomes
    return bool(has_classes and head.n_scores == sum(own.shape[1] for own in scores))


_RELATIONS: dict[str, Callable[[Any], bool]] = {
    "block": _labels_fit,
    "module": _layers_chain,
    "fit": _tables_fit,
    "rgcca": lambda own: (
        len(own.blocks) == len(own.score_map.blocks) + own.score_map.has_superblock
    ),
    "rgcca_block": _factors_fit,
    "scatter": lambda own: sum(own.widths) == len(own.origin),
    "predictor": _head_fits,
    "search": lambda own: 0 <= own.best < len(own.settings),
}
"""What the letters of the shapes cannot say."""
