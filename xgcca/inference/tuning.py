"""Choosing settings by cross-validation or by permutation."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from xgcca.core.checks import one_of, seed_of, whole_number
from xgcca.core.tables import table_of
from xgcca.inference.batches import MOST_DRAWS, Schedule
from xgcca.inference.folds import Split
from xgcca.inference.grids import as_grids, candidate_settings
from xgcca.inference.search_result import SearchResult
from xgcca.inference.searching import ByFolds, ByPermutation, Scoring, refitted, sequentially
from xgcca.inference.shuffling import Shuffler
from xgcca.inference.study import read_data
from xgcca.inputs import Dataset
from xgcca.inputs.blocks import refuse_misordered_outcome
from xgcca.prediction.matching import predictions_for
from xgcca_backends import Array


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
    sequential : bool, default=False
        Tune one component at a time, with the earlier ones fixed at their best. The grid may hold
        `tau`, `sparsity` and `n_nonzero` of RGCCA or MGCCA.
    cv : int, scikit-learn splitter or list of splits, default=5
        A number of folds shuffles the rows, keeps groups together and balances classes.
    n_repeats : int, default=1
        How many times a number of folds is drawn.
    scoring : str or scorer, optional
        By default, the model's `score`. But if that is agreement and the grid varies
        `n_components`, the components' agreements are summed, each less 2/√n. Where a fold has too
        few rows or lacks a class, each repeat's predictions are pooled and scored together.
    n_permutations : int, default=199
    exchange : str, or one for each level of `groups`, default="auto"
        As for `permutation_test`.
    random_state : int or NumPy generator, optional
        None gives the same folds every time, and fresh permutations.
    n_jobs, batch_size, progress
        As for `bootstrap`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_
    params_ : list of dicts
    scores_ : (n_candidates,)
        The mean over folds, or the number of standard deviations. NaN beyond a block's rank.
    metric_ : str
    cv_results_ : dict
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
        sequential: bool = False,
        cv: Any = 5,
        n_repeats: int = 1,
        scoring: Any = None,
        n_permutations: int = 199,
        exchange: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.grid = grid
        self.method = method
        self.sequential = sequential
        self.cv = cv
        self.n_repeats = n_repeats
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
        grids, arguments = as_grids(self.grid), (blocks, y, sample_weight, groups)
        schedule = Schedule(self.n_jobs, self.batch_size, self.progress)
        method = one_of(self.method, "method", ("cv", "permutation"))
        sequential = one_of(self.sequential, "sequential", (False, True))
        data = read_data(self.model, *arguments)
        settings = candidate_settings(self.model, grids, data)
        scoring: Scoring
        if method == "cv":
            seed = seed_of(self.random_state)
            split = Split.of(self.model, data, arguments, self.cv, self.n_repeats, seed)
            scoring = ByFolds(self.model, split, self.scoring, schedule)
        else:
            scoring = self._by_permutation(settings, data, schedule)
        result = (
            sequentially(self.model, settings, data, scoring)
            if sequential
            else scoring(settings, None)
        )
        self._fitted = refitted(self.model, result, data)
        return self

    def _by_permutation(
        self, settings: list[dict[str, Any]], data: Dataset, schedule: Schedule
    ) -> ByPermutation:
        if self.scoring is not None or any(k.startswith("head") for own in settings for k in own):
            raise ValueError('method="permutation" uses no scoring and no head. Use method="cv".')
        if data.weights is not None:
            raise ValueError('Rows of unequal weight are not exchangeable. Use method="cv".')
        count = whole_number(self.n_permutations, "n_permutations", MOST_DRAWS)
        shuffler = Shuffler.of(
            data, seed_of(self.random_state, fresh=True), self.exchange, flip_signs=True
        )
        return ByPermutation(self.model, data, shuffler, count, schedule)

    @property
    def _result(self) -> SearchResult:
        if not hasattr(self, "_fitted"):
            raise NotFittedError("This MultiblockSearch is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def params_(self) -> list[dict[str, Any]]:
        """The candidates' settings."""
        return [dict(own) for own in self._result.settings]

    @property
    def scores_(self) -> Array:
        """(n_candidates,); higher is better."""
        return self._result.scores.copy()

    @property
    def fold_scores_(self) -> Array | None:
        """(n_candidates, n_folds); (n_candidates, n_repeats) if pooled; None for permutations."""
        return None if self._result.fold_scores is None else self._result.fold_scores.copy()

    @property
    def metric_(self) -> str:
        """What `scores_` measures, such as "accuracy" or "agreement"."""
        return self._result.metric

    @property
    def cv_results_(self) -> dict[str, Any]:
        """The settings and scores, under the keys that scikit-learn's searches use."""
        return self._result.cv_results()

    @property
    def pvalues_(self) -> Array:
        """(n_candidates,), each against the best candidate of every permutation."""
        if "pvalue" not in self._result.columns:
            raise AttributeError('Only method="permutation" gives p-values.')
        return self._result.columns["pvalue"].copy()

    @property
    def best_index_(self) -> int:
        """The best candidate's position in `params_`."""
        return self._result.best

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
        return self._result.model

    @property
    def classes_(self) -> Array:
        """Those of a classifier."""
        return self.best_estimator_.classes_

    def table(self, library: str | None = None) -> Any:
        """One row for each candidate, with its `score` by `metric_`.

        A setting given by block has a column for each, such as "tau[genes]". A sequential search
        has a column "component", and a best candidate for each.

        Parameters
        ----------
        library : "pandas", "polars", "pyarrow" or "dict", optional
            By default the first of these that is installed.
        """
        return table_of([self._result.table_columns()], library)

    def score(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The best candidate's score on these rows, by `scoring` if that was given."""
        best = self.best_estimator_
        if self.scoring is None:
            return float(best.score(blocks, y, sample_weight))
        return predictions_for(best, blocks, y, sample_weight).score(self.scoring)

    @property
    def _best(self) -> Any:
        """With the output that was asked of the search."""
        return copy(self.best_estimator_).set_output(**getattr(self, "_sklearn_output_config", {}))

    @available_if(_best_has("transform"))  # type: ignore[untyped-decorator]
    def transform(self, blocks: Any) -> Any:
        """As the best candidate does."""
        return self._best.transform(blocks)

    @available_if(_best_has("transform"))  # type: ignore[untyped-decorator]
    def fit_transform(
        self, blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Any:
        """`fit`, then `transform` of the same blocks."""
        own, inner = (getattr(each, "_sklearn_output_config", {}) for each in (self, self.model))
        refuse_misordered_outcome(blocks, y, (inner | own).get("transform", "default") != "default")
        return self.fit(blocks, y, sample_weight, groups).transform(blocks)

    @available_if(_best_has("get_feature_names_out"))  # type: ignore[untyped-decorator]
    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """As the best candidate does."""
        return self.best_estimator_.get_feature_names_out(input_features)

    def set_output(self, *, transform: str | None = None) -> Self:
        """With "pandas" or "polars", give scores or predictions as a frame, as the model would."""
        clone(self.model).set_output(transform=transform)
        if transform is not None:
            # `clone` carries over the attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    def impute(self, blocks: Any) -> Any:
        """As the best candidate does."""
        return self.best_estimator_.impute(blocks)

    def correlations(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """As the best candidate does."""
        return self.best_estimator_.correlations(blocks, y, sample_weight)

    @available_if(_best_has("predict"))  # type: ignore[untyped-decorator]
    def predict(self, blocks: Any) -> Any:
        """As the best candidate does."""
        return self._best.predict(blocks)

    @available_if(_best_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, blocks: Any) -> Any:
        """As the best candidate does."""
        return self._best.predict_proba(blocks)

    @available_if(_best_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, blocks: Any) -> Any:
        """As the best candidate does."""
        return self._best.decision_function(blocks)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.model)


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
        `method`, `sequential`, `cv`, `n_repeats`, `scoring`, `n_permutations`, `exchange`,
        `random_state`, `n_jobs`, `batch_size` and `progress`, as for `MultiblockSearch`.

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
