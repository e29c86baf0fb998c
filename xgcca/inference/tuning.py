"""Choosing settings by cross-validation or by permutation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from xgcca.core.checks import one_of, seed_of, whole_number
from xgcca.core.tables import objects, table_of
from xgcca.inference.batches import DrawResults, Schedule
from xgcca.inference.draws import Shuffler
from xgcca.inference.folds import (
    Fold,
    Judge,
    cross_validate,
    held_out_agreement,
    held_out_prediction,
    make_folds,
)
from xgcca.inference.grids import as_grids, candidate_settings, configured, families
from xgcca.inference.permutation import EXCHANGES, permuted_statistics, share_as_large
from xgcca.inference.study import private_copy, read_data
from xgcca.inputs import Dataset
from xgcca.inputs.messages import warn
from xgcca.prediction.base import Predictor, row_weights
from xgcca_backends import Array


@dataclass(frozen=True)
class Verdict:
    """All that a search learns, so that one assignment replaces it."""

    settings: list[dict[str, Any]]
    scores: Array
    """(candidates,): higher is better."""
    columns: dict[str, Array]
    """More about each candidate."""
    fold_scores: Array | None = None
    best: int = 0
    model: Any = None


def _best_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(
        self._fitted.model if hasattr(self, "_fitted") else self.model, method
    )


class MultiblockSearch(BaseEstimator):  # type: ignore[misc]
    """`tune` as an estimator, which can itself be cross-validated for an honest score.

    It predicts, transforms and scores with the best candidate, refitted on all the rows.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA, NGCANO, or a classifier or regressor around one
    grid : dict, or list of dicts
        From settings to lists of values, as for scikit-learn's `GridSearchCV`. In place of a list,
        a dict from blocks to lists tries every combination of those. A predictor takes its model's
        settings with or without "model__", and its head's with "head__".
    method : "cv" or "permutation", default="cv"
        "permutation" takes the candidate whose summed statistic stands the most standard deviations
        above its permuted values.
    cv : int, scikit-learn splitter or list of splits, default=5
        A number of folds keeps groups together and balances classes. It shuffles the rows only if
        `random_state` is given.
    scoring : str or scorer, optional
        By default, the model's `score`. But if that is agreement and the grid varies
        `n_components`, the components' agreements are summed, each less 2/√n.
    n_permutations : int, default=199
    exchange : "auto", "whole" or "within", default="auto"
        As for `permutation_test`.
    random_state, n_jobs, batch_size, progress
        As for `bootstrap`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_
    params_ : list of dicts
    scores_ : (n_candidates,)
        The mean over folds, or the number of standard deviations.
    fold_scores_ : (n_candidates, n_folds), or None for permutations
    pvalues_ : (n_candidates,)
        For permutations, allowing for the choice among candidates.

    Examples
    --------
    >>> import xgcca
    >>> from sklearn.model_selection import cross_val_score
    >>> blocks = xgcca.Blocks(xgcca.datasets.make_linear(120, (20, 30)).blocks)
    >>> search = xgcca.MultiblockSearch(xgcca.RGCCA(), {"tau": [0.1, 0.5, 1.0]}, cv=3)
    >>> cross_val_score(search, blocks, cv=3).shape
    (3,)
    """

    def __init__(
        self,
        model: Any,
        grid: Any,
        *,
        method: str = "cv",
        cv: Any = 5,
        scoring: Any = None,
        n_permutations: int = 199,
        exchange: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.grid = grid
        self.method = method
        self.cv = cv
        self.scoring = scoring
        self.n_permutations = n_permutations
        self.exchange = exchange
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.batch_size = batch_size
        self.progress = progress

    def fit(
        self, blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Score every candidate, and refit the best. Arguments as for the model's `fit`."""
        grids = as_grids(self.grid)
        schedule = Schedule(self.n_jobs, self.batch_size, self.progress)
        method = one_of(self.method, "method", ("cv", "permutation"))
        data = read_data(self.model, blocks, y, sample_weight, groups)
        settings = candidate_settings(self.model, grids, data)
        if method == "cv":
            verdict = self._by_folds(settings, data, self._folds(data, blocks, y), schedule)
        else:
            verdict = self._by_permutation(settings, data, schedule)
        self._fitted = self._refitted(verdict, data)
        return self

    def _folds(self, data: Dataset, blocks: Any, y: Any) -> list[Fold]:
        labels = None
        if y is not None and np.ndim(y) == 1 and "Stratified" in type(self.cv).__name__:
            # Read as groups, `y` comes back as codes in the order of the rows.
            labels = self.model._read(blocks, y, None, y).groups
        seed = None if self.random_state is None else seed_of(self.random_state, fresh=True)
        return make_folds(self.cv, data, blocks, labels, seed)

    def _by_folds(
        self, settings: list[dict[str, Any]], data: Dataset, folds: list[Fold], schedule: Schedule
    ) -> Verdict:
        if callable(self.scoring) and not type(self.scoring).__module__.startswith("sklearn."):
            raise TypeError(
                "scoring must be the name of a scikit-learn scorer, or come from make_scorer. For "
                "a function of the whole estimator, use GridSearchCV on xgcca.Blocks."
            )
        judge = self._judge(settings, data)
        scores = cross_validate(families(self.model, settings), data, folds, judge, schedule)
        if np.isnan(scores).any(axis=1).all():
            raise ValueError(
                "No candidate has a score in every fold. Agreement needs two linked blocks and at "
                "least two test rows, and a scorer may need more: use fewer folds."
            )
        return Verdict(settings, scores.mean(axis=1), {"deviation": scores.std(axis=1)}, scores)

    def _judge(self, settings: list[dict[str, Any]], data: Dataset) -> Judge:
        if isinstance(self.model, Predictor):
            scorer = get_scorer(self.scoring or ("accuracy" if is_classifier(self.model) else "r2"))
            heads = [{k: v for k, v in own.items() if k.startswith("head")} for own in settings]
            candidates = [configured(self.model, own) if own else self.model for own in heads]
            return partial(held_out_prediction, scorer, candidates)
        if self.scoring is not None:
            raise ValueError(
                f"scoring={self.scoring!r} needs predictions. Wrap the model in "
                "MultiblockClassifier or MultiblockRegressor, or leave scoring out."
            )
        # A mean over components would always choose the first alone, and a sum would add noise.
        varies = len({repr(own.get("n_components")) for own in settings}) > 1
        counted = row_weights(data) > 0
        n_units = counted.sum() if data.groups is None else len(np.unique(data.groups[counted]))
        return partial(held_out_agreement, 2 / n_units**0.5 if varies else None)

    def _by_permutation(
        self, settings: list[dict[str, Any]], data: Dataset, schedule: Schedule
    ) -> Verdict:
        if self.scoring is not None or any(k.startswith("head") for own in settings for k in own):
            raise ValueError('method="permutation" uses no scoring and no head. Use method="cv".')
        if data.weights is not None:
            raise ValueError('Rows of unequal weight are not exchangeable. Use method="cv".')
        count = whole_number(self.n_permutations, "n_permutations")
        exchange = one_of(self.exchange, "exchange", EXCHANGES)
        shuffler = Shuffler.of(data, seed_of(self.random_state, fresh=True), exchange)
        inner = Schedule(1, schedule.batch_size, progress=False)

        def run(positions: range) -> DrawResults:
            model = private_copy(configured(self.model, settings[positions[0]]))
            statistics = permuted_statistics(model, data, shuffler, count, inner)
            return DrawResults({"totals": statistics.sum(axis=1)[None, :]}, {})

        totals = schedule.run(run, len(settings), 1, data.backend, "candidates").each["totals"]
        # The observed order counts among the others here, which keeps the test exact.
        exact = _standardised(totals, totals)
        largest = np.nanmax(exact, axis=0)[1:]
        pvalues = [share_as_large(np.append(own, largest), data) for own in exact[:, 0]]
        columns = {"statistic": totals[:, 0], "pvalue": np.array(pvalues)}
        return Verdict(settings, _standardised(totals, totals[:, 1:])[:, 0], columns)

    def _refitted(self, verdict: Verdict, data: Dataset) -> Verdict:
        """The best candidate that `fit` accepts: a batch lets τ = 0 pass on wide data."""
        scores, refusals = verdict.scores.copy(), list[ValueError]()
        for best in np.argsort(-scores, kind="stable").tolist():
            try:
                model = configured(self.model, verdict.settings[best])._fit_dataset(data)
            except ValueError as refusal:
                scores[best] = np.nan
                refusals.append(refusal)
                continue
            if refusals:
                warn(f"{len(refusals)} better candidate(s) could not be fitted. {refusals[0]}")
            return replace(verdict, scores=scores, best=best, model=model)
        raise refusals[0]

    @property
    def _verdict(self) -> Verdict:
        if not hasattr(self, "_fitted"):
            raise NotFittedError("This MultiblockSearch is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def params_(self) -> list[dict[str, Any]]:
        """The candidates' settings."""
        return [dict(own) for own in self._verdict.settings]

    @property
    def scores_(self) -> Array:
        """(n_candidates,); higher is better."""
        return self._verdict.scores.copy()

    @property
    def fold_scores_(self) -> Array | None:
        """(n_candidates, n_folds), or None for permutations."""
        return None if self._verdict.fold_scores is None else self._verdict.fold_scores.copy()

    @property
    def pvalues_(self) -> Array:
        """(n_candidates,), each against the best candidate of every permutation."""
        if "pvalue" not in self._verdict.columns:
            raise AttributeError('Only method="permutation" gives p-values.')
        return self._verdict.columns["pvalue"].copy()

    @property
    def best_index_(self) -> int:
        """The best candidate's position in `params_`."""
        return self._verdict.best

    @property
    def best_params_(self) -> dict[str, Any]:
        """Its settings."""
        return self.params_[self.best_index_]

    @property
    def best_score_(self) -> float:
        """Its score, which is optimistic for having been the best."""
        return float(self.scores_[self.best_index_])

    @property
    def best_estimator_(self) -> Any:
        """The model with `best_params_`, fitted on all the rows."""
        return self._verdict.model

    @property
    def classes_(self) -> Array:
        """Those of a classifier."""
        return self.best_estimator_.classes_

    def table(self, library: str = "pandas") -> Any:
        """One row for each candidate, as a frame of "pandas", "polars" or "pyarrow".

        A setting given by block has a column for each, such as "tau[genes]".
        """
        verdict, rows = self._verdict, [_flat(own) for own in self._verdict.settings]
        columns = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            is_numeric = all(isinstance(value, int | float | np.number) for value in values)
            columns[name] = np.array(values) if is_numeric else objects(values)
        best = np.arange(len(rows)) == verdict.best
        return table_of(
            [columns | {"score": verdict.scores, **verdict.columns, "best": best}], library
        )

    def score(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The best candidate's score on these rows, by `scoring` if that was given."""
        best = self.best_estimator_
        if self.scoring is None:
            return float(best.score(blocks, y, sample_weight))
        scored, y, weights = best._matched(blocks, y, sample_weight)
        extra = {} if weights is None else {"sample_weight": weights}
        return float(get_scorer(self.scoring)(best, scored, y, **extra))

    @available_if(_best_has("transform"))  # type: ignore[untyped-decorator]
    def transform(self, blocks: Any) -> Any:
        """As the best candidate does."""
        return self.best_estimator_.transform(blocks)

    @available_if(_best_has("predict"))  # type: ignore[untyped-decorator]
    def predict(self, blocks: Any) -> Array:
        """As the best candidate does."""
        return self.best_estimator_.predict(blocks)

    @available_if(_best_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, blocks: Any) -> Array:
        """As the best candidate does."""
        return self.best_estimator_.predict_proba(blocks)

    @available_if(_best_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, blocks: Any) -> Array:
        """As the best candidate does."""
        return self.best_estimator_.decision_function(blocks)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.model)


def _standardised(totals: Array, reference: Array) -> Array:
    """A statistic that no permutation moves stands 0 deviations above them."""
    mean, deviation = reference.mean(axis=1, keepdims=True), reference.std(axis=1, keepdims=True)
    return (totals - mean) / np.where(deviation > 1e-7 * np.abs(mean), deviation, np.inf)


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in settings.items():
        name = key.removeprefix("model__")
        is_by_block = isinstance(value, dict)
        result |= {f"{name}[{k}]": v for k, v in value.items()} if is_by_block else {name: value}
    return result


def tune(
    model: Any,
    blocks: Any,
    grid: Any,
    y: Any = None,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    **options: Any,
) -> MultiblockSearch:
    """Choose settings by cross-validation or by permutation, and refit with the best.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA, NGCANO, or a classifier or regressor around one
        Fitted or not. Only its settings are used, and it is not changed.
    blocks : list, dict or Blocks
        Blocks of shape (n, ...).
    grid : dict, or list of dicts
        Such as `{"n_components": [1, 2], "tau": {"genes": [0.1, 1.0], "lipids": [0.0, 1.0]}}`.
    y, groups, sample_weight : array-like with n rows, optional
        As for the model's `fit`. No group is split between training and testing.
    **options
        `method`, `cv`, `scoring`, `n_permutations`, `exchange`, `random_state`, `n_jobs`,
        `batch_size` and `progress`, as for `MultiblockSearch`.

    Returns
    -------
    MultiblockSearch
        Fitted, with `best_params_`, `best_estimator_` and `table()`.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(200, (20, 30), n_components=2).blocks
    >>> xgcca.tune(xgcca.RGCCA(), blocks, {"n_components": [1, 2, 3, 4]}).best_params_
    {'n_components': 2}
    """
    return MultiblockSearch(model, grid, **options).fit(blocks, y, sample_weight, groups)
