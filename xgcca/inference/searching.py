"""Scoring candidates, by folds or by permutations, all at once or a component at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from xgcca.core.checks import whole_number
from xgcca.core.protocol import Model
from xgcca.core.tables import objects
from xgcca.inference.batches import DrawResults, Schedule
from xgcca.inference.cross_validation import cross_validate
from xgcca.inference.folds import Split
from xgcca.inference.grids import Family, configured, families, for_components
from xgcca.inference.judges import AgreementJudge, Judge, PredictionJudge, VarianceJudge, pooled
from xgcca.inference.permutation import null_statistics, share_as_large
from xgcca.inference.search_result import SearchResult
from xgcca.inference.shuffling import Shuffler
from xgcca.inference.study import private_copy
from xgcca.inputs import Dataset
from xgcca.inputs.messages import warn
from xgcca.prediction.metrics import default_scoring
from xgcca.prediction.outcome import Outcome, fit_to, is_predictor, model_of
from xgcca_backends import Array

Candidates: TypeAlias = list[dict[str, Any]]
Scoring: TypeAlias = Callable[[Candidates, int | None], SearchResult]
"""From candidates, and the component that is being tuned if it is only one."""

_BY_COMPONENT = ("tau", "sparsity", "n_nonzero")
_MOST_SCORES = 10_000_000
# On fewer rows than this, a fold's R² says more of their spread than of the predictions.
_LEAST_ROWS = 5


@dataclass(frozen=True)
class ByFolds:
    estimator: Any
    split: Split
    scoring: Any
    schedule: Schedule

    def __call__(self, settings: Candidates, component: int | None) -> SearchResult:
        if len(settings) * len(self.split.folds) > _MOST_SCORES:
            raise ValueError(
                f"{len(settings):,} candidates on {len(self.split.folds):,} folds are more than "
                f"{_MOST_SCORES:,} fits. Use a coarser grid, or fewer folds."
            )
        groups = families(self.estimator, settings, component)
        feasible = [own for own in groups if own.nests or _has_room(own, self.split.training)]
        run = partial(cross_validate, feasible or groups, len(settings), self.split, self.schedule)
        by = self._by_prediction if is_predictor(self.estimator) else self._by_agreement
        metric, scores = by(settings, run)
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError(
                "No candidate has a score in every fold. Either all ask for more components than "
                "the rank of a block, or the folds are too small: agreement needs two linked "
                "blocks and at least two test rows."
            )
        if len(unscored := np.flatnonzero(np.isnan(means))):
            warn(
                f"{len(unscored)} candidate(s) score NaN, such as {settings[unscored[0]]}. "
                "In some fold they ask for more components than the rank of a block, or the scorer "
                "gave no number."
            )
        return SearchResult(
            settings, means, {"deviation": scores.std(axis=1)}, scores, metric=metric
        )

    def _by_prediction(
        self, settings: Candidates, run: Callable[[Judge], Array]
    ) -> tuple[str, Array]:
        scoring = default_scoring(self.estimator) if self.scoring is None else self.scoring
        metric, split = _name_of(scoring), self.split
        changes = ({k: v for k, v in own.items() if k.startswith("head")} for own in settings)
        heads = [(configured(self.estimator, c) if c else self.estimator).head for c in changes]
        truth = Outcome.of(split.testing.unfilled or split.testing)
        judge = PredictionJudge(heads, self.estimator.cross_fit, truth)
        tested = (split.folds.tested > 0) & (split.folds.weights > 0)
        if all(_can_carry(truth[rows], metric) for rows in tested):
            return metric, run(replace(judge, scoring=scoring)).astype(float)
        results, repeats = run(judge), split.repeats()
        scores = np.full((len(settings), len(repeats)), np.nan)
        for candidate, repeat in np.ndindex(scores.shape):
            own = results[candidate, repeats[repeat]]
            if not any(isinstance(result, float) for result in own):
                scores[candidate, repeat] = pooled(own, truth).score(scoring)
        return metric, scores

    def _by_agreement(
        self, settings: Candidates, run: Callable[[Judge], Array]
    ) -> tuple[str, Array]:
        if self.scoring is not None:
            raise ValueError(
                f"scoring={self.scoring!r} needs predictions. Wrap the model in "
                "MultiblockClassifier or MultiblockRegressor, or leave scoring out."
            )
        # A mean over components would always choose the first alone, and a sum would add noise.
        varies = len({repr(own.get("n_components")) for own in settings}) > 1
        if len(self.split.training.sources) > 1:
            threshold = 2 / self.split.folds.n_individuals**0.5 if varies else None
            return "summed " * varies + "agreement", run(AgreementJudge(threshold)).astype(float)
        names = {name for own in settings for name in own}
        if varies or names & {"tau", "scale", "scale_block"} or Model(self.estimator).has_variates:
            raise ValueError(
                "One block has nothing to agree with. Only the sparsity of its principal "
                "components can be tuned, with RGCCA.from_method('spca'), by the variance of "
                "held-out rows. Choose n_components from explained_variance_."
            )
        return "held-out variance", run(VarianceJudge()).astype(float)


def _has_room(family: Family, data: Dataset) -> bool:
    """False if the shapes of the blocks rule out the numbers of components, and nothing else."""
    try:
        Model(family.fits[0]).links(data)
    except ValueError as refusal:
        try:
            Model(configured(family.fits[0], {"n_components": 1})).links(data)
        except ValueError:
            raise refusal from None
        return False
    return True


def _name_of(scoring: Any) -> str:
    if isinstance(scoring, str):
        return scoring
    if not type(scoring).__module__.startswith("sklearn."):
        raise TypeError(
            "scoring must be the name of a scikit-learn scorer, or come from make_scorer. For "
            "a function of the whole estimator, use GridSearchCV on xgcca.Blocks."
        )
    name = "".join(re.findall(r"^make_scorer\((\w+)", repr(scoring))) or "score"
    return "neg_" * ("greater_is_better=False" in repr(scoring)) + name


def _can_carry(truth: Outcome, metric: str) -> bool:
    """Whether one fold's test rows are enough for a score of their own."""
    values = truth.values[~np.isnan(truth.values).all(axis=1)]
    if truth.classes is None:
        return len(values) >= _LEAST_ROWS and bool((values != values[0]).any())
    return len(np.unique(values)) >= (1 if metric == "accuracy" else len(truth.classes))


@dataclass(frozen=True)
class ByPermutation:
    estimator: Any
    data: Dataset
    shuffler: Shuffler
    count: int
    schedule: Schedule

    def __call__(self, settings: Candidates, component: int | None) -> SearchResult:
        data, inner = self.data, Schedule(1, self.schedule.batch_size, progress=False)

        def run(positions: range) -> DrawResults:
            model = Model(private_copy(configured(self.estimator, settings[positions[0]])))
            try:
                model.fit(data)
            except ValueError as refusal:
                return DrawResults({"totals": objects([refusal])}, {})
            nulls = null_statistics(model, data, self.shuffler, self.count, inner)
            total = nulls.sum(axis=-1) if component is None else nulls[..., component - 1]
            return DrawResults({"totals": objects([total])}, {})

        results = self.schedule.run(run, len(settings), 1, data, "candidates").each["totals"]
        fitted = np.array([not isinstance(own, ValueError) for own in results])
        if not fitted.any():
            raise results[0]
        if not fitted.all():
            warn(f"{sum(~fitted)} candidate(s) could not be fitted. {results[~fitted][0]}")
        totals = np.stack(results[fitted], axis=1)
        # The observed order counts among the others here, which keeps the test exact.
        exact = _standardised(totals, totals)
        scores, statistics, pvalues = np.full((3, len(settings)), np.nan)
        scores[fitted] = _standardised(totals, totals[..., 1:])[0, :, 0]
        statistics[fitted] = totals[0, :, 0]
        # Each candidate is set against the best of every draw, under the less favourable null.
        largest = np.nanmax(exact, axis=1, keepdims=True)[..., 1:].repeat(exact.shape[1], axis=1)
        rivals = np.concatenate([exact[..., :1], largest], axis=-1)
        pvalues[fitted] = share_as_large(rivals.T, data).max(axis=1)
        columns = {"statistic": statistics, "pvalue": pvalues}
        return SearchResult(settings, scores, columns, metric="deviations above permutations")


def _standardised(totals: Array, reference: Array) -> Array:
    """A statistic that no permutation moves stands 0 deviations above them."""
    mean, deviation = reference.mean(axis=-1, keepdims=True), reference.std(axis=-1, keepdims=True)
    return (totals - mean) / np.where(deviation > 1e-7 * np.abs(mean), deviation, np.inf)


def sequentially(
    estimator: Any, settings: Candidates, data: Dataset, scoring: Scoring
) -> SearchResult:
    """Try every candidate for each component in turn, with the earlier ones at their best."""
    model = model_of(estimator)
    names = {key.removeprefix("model__") for own in settings for key in own}
    if not model.is_linear or model.has_variates or not names <= set(_BY_COMPONENT):
        raise ValueError(
            "sequential=True tunes what may differ from one component to the next: tau, sparsity "
            f"and n_nonzero of RGCCA or MGCCA, but not {sorted(names)} of "
            f"{type(model.estimator).__name__}. Set n_components on the model: the table then has "
            "the best score of each number of components."
        )
    total = whole_number(model.estimator.n_components, "With sequential=True, n_components")
    # Too many are refused now, and not after the search for the first ones.
    model.links(data)
    # Later components need no fitting, unless another setting has an entry for each.
    others = (getattr(model.estimator, name) for name in set(_BY_COMPONENT) - names)
    stops_early = all(value is None or np.isscalar(value) for value in others)
    chosen, parts = list[dict[str, Any]](), list[SearchResult]()
    for component in range(1, total + 1):
        count = component if stops_early else total
        filled = ([*chosen, *[own] * (count - len(chosen))] for own in settings)
        parts.append(scoring([for_components(estimator, own, data) for own in filled], component))
        chosen.append(settings[int(np.nanargmax(parts[-1].scores))])
    columns = {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns}
    return SearchResult(
        [own for part in parts for own in part.settings],
        np.concatenate([part.scores for part in parts]),
        {"component": np.arange(1, total + 1).repeat(len(settings))} | columns,
        None if parts[0].fold_scores is None else np.vstack([p.fold_scores for p in parts]),  # type: ignore[misc]
        metric=parts[0].metric,
    )


def refitted(estimator: Any, result: SearchResult, data: Dataset) -> SearchResult:
    """With the best candidate that `fit` accepts: a batch lets τ = 0 pass on wide data."""
    scores, refusals = result.scores.copy(), list[ValueError]()
    components = result.columns.get("component", np.ones(len(scores)))
    eligible = np.flatnonzero((components == components.max()) & ~np.isnan(scores))
    for best in eligible[np.argsort(-scores[eligible], kind="stable")].tolist():
        try:
            model = fit_to(configured(estimator, result.settings[best]), data)
        except ValueError as refusal:
            scores[best] = np.nan
            refusals.append(refusal)
            continue
        if refusals:
            warn(f"{len(refusals)} better candidate(s) could not be fitted. {refusals[0]}")
        return replace(result, scores=scores, best=best, model=model)
    raise refusals[0]
