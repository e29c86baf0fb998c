"""Which rows can take each other's place, from the groups that they are nested in.

Groups and rows form a tree. At each level the units either stay, or change places with siblings of
the same shape. Sorting the rows by one key for each level, with random keys where units move, gives
a row order that keeps the tree.
"""

from dataclasses import dataclass
from math import log
from typing import Any, Literal, Self

import numpy as np
from scipy.special import gammaln

from xgcca.core.checks import one_of
from xgcca.inputs import Dataset
from xgcca.inputs.messages import warn
from xgcca.prediction.outcome import response_values
from xgcca.solvers.core.folds import nested_levels
from xgcca_backends import Array

RULES = ("auto", "whole", "within", "shift")
# With fewer arrangements than this, no p-value can fall to 0.05.
_LEAST_ARRANGEMENTS = 20
# So many pairs of rows have enough arrangements.
_LEAST_VARYING_GROUPS = 5
# A response with less of its variance inside the groups belongs to the groups.
_LEAST_INNER_VARIANCE = 0.01
_ABSENCES = 'Groups change places only if they lack the same rows: use missing="drop" or "mean".'


def codes(*columns: Array) -> Array:
    """0, 1, … for each distinct combination of the columns' codes."""
    *_, result = nested_levels(np.array(columns).T)
    return result


def lies_within(inner: Array, outer: Array) -> bool:
    """Whether rows with the same `inner` code always have the same `outer` one."""
    return bool(codes(inner, outer).max() == codes(inner).max())


def exchange_rules(data: Dataset, exchange: Any) -> tuple[str, ...]:
    """One rule for each level of the groups, with "auto" resolved. Without groups, one for all."""
    depth = 0 if data.nesting is None else data.nesting.shape[1]
    rules = list(exchange) if isinstance(exchange, list | tuple) else [exchange]
    rules = [one_of(rule, "exchange", RULES) for rule in rules]
    if data.nesting is None:
        if rules not in (["auto"], ["shift"]):
            raise ValueError(f"exchange={exchange!r} needs groups.")
        return ("rows" if rules == ["auto"] else "shift",)
    rules = rules * depth if rules == ["auto"] else rules
    if len(rules) != depth:
        raise ValueError(
            f"groups has {depth} level(s), so exchange needs as many rules, outermost first, not "
            f'{exchange!r}. For families within sites, use ("within", "whole").'
        )
    if "shift" in rules[:-1]:
        raise ValueError('Only rows can be shifted: "shift" must be the last rule of exchange.')
    return tuple(
        _natural_rule(data, codes(*data.nesting.T[: level + 1]), level == depth - 1)
        if rule == "auto"
        else rule
        for level, rule in enumerate(rules)
    )


def _natural_rule(data: Dataset, groups: Array, is_innermost: bool) -> str:
    if data.schema.response is None:
        return "whole" if is_innermost else "within"
    values = response_values(data, data.schema.response)
    known = ~np.isnan(values).any(axis=1)
    groups, values = groups[known], values[known]
    _, firsts, groups, sizes = np.unique_all(groups)
    n_varying = len(np.unique(groups[(values != values[firsts[groups]]).any(axis=1)]))
    # A few exceptions, such as two patients who relapse, leave nothing to shuffle within groups.
    needed = min(_LEAST_VARYING_GROUPS, max(np.sum(sizes > 1) / 2, 1))
    means = np.stack([np.bincount(groups, own) / sizes for own in values.T], axis=1)
    is_inner = (values - means[groups]).var(axis=0) > _LEAST_INNER_VARIANCE * values.var(axis=0)
    is_nominal = bool(data.schema.blocks[data.schema.response].categories)
    return "within" if n_varying >= needed and (is_nominal or is_inner.any()) else "whole"


@dataclass(frozen=True)
class Level:
    """Arrays are (n,)."""

    unit: Array
    shape: Array
    """Only units of one shape can change places."""
    pool: Array
    """The siblings of that shape."""
    motion: Literal["none", "shuffle", "shift"]

    def keys(self, generator: np.random.Generator | None) -> Array:
        """What sorts the units among their siblings. With no generator, they stay."""
        n_units = self.unit.max() + 1
        if generator is None or self.motion == "none":
            return self.shape + self.unit / n_units
        if self.motion == "shuffle":
            return self.shape + generator.random(n_units)[self.unit]
        sizes = np.bincount(self.pool)
        places = np.argsort(np.argsort(self.pool, kind="stable"))
        steps = (places + generator.integers(sizes)[self.pool]) % sizes[self.pool]
        return self.shape + steps / sizes[self.pool]

    @property
    def log_arrangements(self) -> float:
        if self.motion == "none":
            return 0.0
        sizes = np.bincount(self.pool[np.unique(self.unit, return_index=True)[1]])
        return float(np.sum(gammaln(sizes + 1) if self.motion == "shuffle" else np.log(sizes)))


@dataclass(frozen=True)
class ExchangeTree:
    levels: tuple[Level, ...]
    """Outermost first, and the rows last."""
    places: Array
    """(n,): each row's position once they are sorted with no unit moved."""

    @classmethod
    def of(cls, nesting: Array | None, rules: tuple[str, ...], row_shapes: Array) -> Self:
        rows = np.arange(len(row_shapes))
        columns = [] if nesting is None else list(nesting.T)
        units = [np.zeros_like(rows), *(codes(*columns[: k + 1]) for k in range(len(columns)))]
        keeps_order = rules[-1] == "whole"
        own = np.zeros_like(rows) if keeps_order else row_shapes
        motion: Any = {"whole": "none", "shift": "shift"}.get(rules[-1], "shuffle")
        levels, shapes = [Level(rows, own, codes(units[-1], own), motion)], row_shapes
        for depth in range(len(columns), 0, -1):
            shapes = _shapes(units[depth], shapes, levels[0].shape)
            motion = "shuffle" if rules[depth - 1] == "whole" else "none"
            levels.insert(0, Level(units[depth], shapes, codes(units[depth - 1], shapes), motion))
        return cls(tuple(levels), np.argsort(_sorted_rows(levels, None)))

    def order(self, generator: np.random.Generator) -> Array:
        """(n,): a random row order that keeps the tree."""
        return _sorted_rows(list(self.levels), generator)[self.places]

    def orbits(self) -> list[Array]:
        """For each level, codes (n,) of the units that can end up in each other's place."""
        parent_starts = np.zeros_like(self.places)
        result = [parent_starts]
        for level in self.levels:
            starts = np.full(level.unit.max() + 1, len(self.places))
            np.minimum.at(starts, level.unit, self.places)
            own = starts[level.unit] - parent_starts if level.motion == "none" else level.shape
            result.append(codes(result[-1], own))
            parent_starts = starts[level.unit]
        return result[1:]

    def check_arrangements(self, n_moved: int, rule: str, has_absent_rows: bool) -> None:
        """Refuse too few for a test, and warn if absent rows keep most groups in place."""
        is_held_back = has_absent_rows and rule == "whole"
        logarithm = n_moved * sum(level.log_arrangements for level in self.levels)
        if n_moved and logarithm < log(_LEAST_ARRANGEMENTS) - 1e-9:
            advice = {
                "whole": "Only groups of the same size can change places. If the rows of a group "
                'are exchangeable, as those of one site may be, use exchange="within".',
                "within": 'If the groups are independent subjects, use exchange="whole".',
            }.get(rule, "A row moves only among those with the same blocks and `within` label.")
            raise ValueError(
                f"These rows allow only {round(np.exp(logarithm))} arrangement(s), too few for a "
                f"test. {_ABSENCES if is_held_back else advice}"
            )
        if is_held_back:
            groups = self.levels[-2]
            pools = np.bincount(groups.pool[np.unique(groups.unit, return_index=True)[1]])
            if (n_alone := np.sum(pools == 1)) > pools.sum() / 2:
                warn(f"{n_alone} of {pools.sum()} groups are stuck: the test is weak. {_ABSENCES}")


def _sorted_rows(levels: list[Level], generator: np.random.Generator | None) -> Array:
    keys = [level.keys(generator) for level in levels]
    return np.argsort(keys[0]) if len(keys) == 1 else np.lexsort(keys[::-1])


def _shapes(units: Array, parts: Array, sort_keys: Array) -> Array:
    """(n,): one code for all the units that hold the same sequence of their parts' shapes."""
    known: dict[bytes, int] = {}
    sequences = np.split(parts[np.lexsort([sort_keys, units])], np.cumsum(np.bincount(units))[:-1])
    return np.array([known.setdefault(own.tobytes(), len(known)) for own in sequences])[units]
