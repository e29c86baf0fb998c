"""What a search found, and its tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from xgcca.core.tables import objects
from xgcca_backends import Array


@dataclass(frozen=True)
class SearchResult:
    """All that a search learns, so that one assignment replaces it."""

    settings: list[dict[str, Any]]
    scores: Array
    """(candidates,): higher is better."""
    columns: dict[str, Array]
    """More about each candidate. A sequential search has the "component" that each is for."""
    fold_scores: Array | None = None
    best: int = 0
    model: Any = None
    metric: str = "score"

    def table_columns(self) -> dict[str, Array]:
        """A setting given by block has a column for each, such as "tau[genes]"."""
        best, columns = np.arange(len(self.scores)) == self.best, dict(self.columns)
        if (components := columns.pop("component", None)) is None:
            rows = list(map(_flat, self.settings))
        else:
            rows = list(map(_of_component, self.settings, components))
            for component in range(1, components.max()):
                best[np.nanargmax(np.where(components == component, self.scores, np.nan))] = True
        settings = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            is_numeric = all(isinstance(value, int | float | np.number) for value in values)
            settings[name] = np.array(values) if is_numeric else objects(values)
        return settings | {"score": self.scores, **columns, "best": best}

    def cv_results(self) -> dict[str, Any]:
        """With the keys of scikit-learn's searches."""
        results: dict[str, Any] = {"params": [dict(own) for own in self.settings]}
        for name in dict.fromkeys(name for own in self.settings for name in own):
            values = objects([own.get(name) for own in self.settings])
            unset = [name not in own for own in self.settings]
            results[f"param_{name}"] = np.ma.MaskedArray(values, unset)
        for fold, scores in enumerate(() if self.fold_scores is None else self.fold_scores.T):
            results[f"split{fold}_test_score"] = scores.copy()
        results["mean_test_score"] = self.scores.copy()
        deviations = self.columns.get("deviation", np.full(len(self.scores), np.nan))
        results["std_test_score"] = deviations.copy()
        ranks = rankdata(-np.nan_to_num(self.scores, nan=-np.inf), method="min")
        return results | {"rank_test_score": ranks.astype(np.int32)}


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in settings.items():
        name = key.removeprefix("model__")
        is_by_block = isinstance(value, dict)
        result |= {f"{name}[{k}]": v for k, v in value.items()} if is_by_block else {name: value}
    return result


def _of_component(settings: dict[str, Any], component: int) -> dict[str, Any]:
    """From settings that are [component][block]."""
    rows = {key: own[component - 1] for key, own in settings.items() if isinstance(own, list)}
    for key, row in rows.items():
        if isinstance(row, list):
            rows[key] = {block: value for block, value in enumerate(row) if value is not None}
    return {"component": component} | _flat(rows)
