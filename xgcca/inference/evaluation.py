"""Repeated cross-validation of a predictor, for every number of components and every block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from xgcca.core.checks import seed_of
from xgcca.core.tables import matrix_of, objects, table_of
from xgcca.inference.batches import Schedule
from xgcca.inference.cross_validation import cross_validate
from xgcca.inference.folds import Split
from xgcca.inference.grids import Family
from xgcca.inference.judges import PredictionJudge, SharingJudge, Tested, pooled
from xgcca.inference.study import private_copy
from xgcca.inputs import Dataset
from xgcca.inputs.messages import warn
from xgcca.prediction.labels import labelled_rows
from xgcca.prediction.metrics import Predictions, default_scoring, known_mean, recalls
from xgcca.prediction.outcome import Outcome, is_predictor, model_of, outcome_names, read_for
from xgcca_backends import Array

# Fewer folds would leave the inner fits too few rows, and more would make a batch too large.
_SHARING_FOLDS = range(5, 51)


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The result of `evaluate`. Each metric is computed on all of a repeat's held-out rows.

    Attributes
    ----------
    scores : dict
        Means over the repeats, with all components and blocks. For classes: "error", the share of
        rows that are wrong; "balanced_error", its mean over classes; and "auc", the mean area under
        each class's ROC curve against the rest. For numbers: "r2", "rmse" and "mae", each averaged
        over the outcomes.
    fold_scores : (n_folds,)
        Each fold's accuracy or R², as `cross_val_score` gives them for the same splitter.
    predictions : (n,) or (n, n_outcomes)
        Each row's held-out prediction: the commonest over the repeats, or their mean. NaN, or None
        among classes, where a row was never tested.
    confusion : frame of shape (n_classes, n_classes)
        The rows of each true class by the class predicted, as a mean over the repeats.
    n_repeats : int

    Examples
    --------
    >>> import xgcca
    >>> data = xgcca.datasets.make_linear(100, (5, 4))
    >>> regressor = xgcca.MultiblockRegressor(xgcca.RGCCA(2))
    >>> list(xgcca.evaluate(regressor, data.blocks, data.latent).table())
    ['components', 'block', 'metric', 'outcome', 'mean', 'deviation']
    """

    scores: dict[str, float]
    n_repeats: int
    fold_scores: Array = field(repr=False)
    predictions: Any = field(repr=False)
    _parts: list[dict[str, Any]] = field(repr=False)
    _confusion: tuple[Array, Sequence[Any]] | None = field(repr=False)

    @property
    def confusion(self) -> Any:
        if self._confusion is None:
            raise AttributeError("Only a classifier has a confusion matrix.")
        counts, classes = self._confusion
        return matrix_of(counts.copy(), "class", classes, classes, None)

    def table(self, library: str | None = None) -> Any:
        """Each metric's mean and standard deviation over the repeats.

        There is a row for each number of `components`; for "all" blocks and for each `block`
        alone; and for "all" classes or outcomes and for each `outcome` alone.

        Parameters
        ----------
        library : "pandas", "polars", "pyarrow" or "dict", optional
            By default the first of these that is installed.
        """
        return table_of(self._parts, library)


def evaluate(
    predictor: Any,
    blocks: Any,
    y: Any,
    *,
    cv: Any = 5,
    n_repeats: int = 1,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> EvaluationResult:
    """Estimate how well a predictor does on new rows, by repeated cross-validation.

    Parameters
    ----------
    predictor : MultiblockClassifier or MultiblockRegressor
        Fitted or not. Only its settings are used, and it is not changed. Of a fitted search, its
        best settings are taken.
    blocks : list, dict or Blocks
        Blocks of shape (n, ...).
    y : array-like of shape (n,) or (n, q)
    cv, n_repeats, random_state
        The folds, as for `MultiblockSearch`. Given as a number from 5 to 50, they also serve to
        cross-fit the head, which saves many fits.
    groups, sample_weight : array-like with n rows, optional
        No group is split between training and testing. Weights count in fitting and in scoring.
    n_jobs, batch_size, progress
        As for `bootstrap`.

    Returns
    -------
    EvaluationResult

    Examples
    --------
    >>> import xgcca
    >>> data = xgcca.datasets.make_linear(120, (20, 30), n_components=1)
    >>> classifier = xgcca.MultiblockClassifier(xgcca.RGCCA(2))
    >>> result = xgcca.evaluate(classifier, data.blocks, data.latent[:, 0] > 0, n_repeats=3)
    >>> result.scores["auc"] > 0.9, result.confusion.shape
    (True, (2, 2))
    """
    if hasattr(predictor, "best_estimator_"):
        predictor = predictor.best_estimator_
        warn(
            "These settings were chosen by a search, so on the same rows their error is somewhat "
            "optimistic. For one that is not, give the search to scikit-learn's cross_val_score."
        )
    if not is_predictor(predictor):
        raise TypeError(
            "evaluate needs a MultiblockClassifier or a MultiblockRegressor, or a fitted search "
            f"around one, not {type(predictor).__name__}. Wrap a model in one of those."
        )
    schedule, arguments = Schedule(n_jobs, batch_size, progress), (blocks, y, sample_weight, groups)
    data = read_for(predictor, *arguments)
    split = Split.of(predictor, data, arguments, cv, n_repeats, seed_of(random_state))
    # What a fit would refuse, or warn of, holds for its folds too.
    model = model_of(private_copy(predictor)).fit(data)
    count = max(scores.shape[1] for scores in model.training_scores[:-1])
    truth = Outcome.of(split.testing.unfilled or split.testing)
    family = Family([clone(model.estimator)], [[(h, h + 1) for h in range(count)]], nests=False)
    judge = PredictionJudge([predictor.head] * count, predictor.cross_fit, truth)
    run_of = 1
    if isinstance(cv, Integral) and int(cv) in _SHARING_FOLDS and split.shares_data:
        judge, run_of = SharingJudge.of(judge, split.folds, int(cv)), int(cv)
    results = cross_validate([family], count, split, schedule, judge, run_of)
    if any(isinstance(result, float) for result in results[-1]):
        raise ValueError(
            f"In some fold, the rank of a block is less than the {count} components. Ask for fewer."
        )
    repeats = [results[:, own] for own in split.repeats()]
    parts = list(_table_parts(repeats, truth, data))
    whole = parts[-1]
    overall = whole["outcome"] == "all"
    scores = dict(zip(whole["metric"][overall], whole["mean"][overall].tolist(), strict=True))
    scoring, everything = default_scoring(predictor), pooled(results[-1], truth)
    by_fold = [
        pooled([own], truth).score(scoring) if len(own.rows) else np.nan for own in results[-1]
    ]
    names, has_classes = outcome_names(data.schema), truth.classes is not None
    values = _consensus(everything, np.concatenate([own.rows for own in results[-1]]), truth)
    return EvaluationResult(
        scores,
        len(repeats),
        np.array(by_fold),
        labelled_rows(values, split.testing.origin, names, is_prediction=True, library=None),
        parts,
        (everything.confusion() / len(repeats), names) if has_classes else None,
    )


def _table_parts(repeats: list[Array], truth: Outcome, data: Dataset) -> Iterator[dict[str, Any]]:
    """From each repeat's results (components, folds). All blocks and components come last."""
    blocks, names = [block.name for block in data.schema.blocks[:-1]], outcome_names(data.schema)
    for count in range(len(repeats[0])):
        for block in [*(range(len(blocks)) if len(blocks) > 1 else ()), None]:
            each = [[_from_block(own, block) for own in results[count]] for results in repeats]
            each = [results for results in each if any(len(own.rows) for own in results)]
            if not each:
                continue
            metrics = [_metrics(pooled(results, truth)) for results in each]
            values = np.array([list(own.values()) for own in metrics])
            yield {
                "components": count + 1,
                "block": objects(["all" if block is None else blocks[block]]),
                "metric": objects([metric for metric, _ in metrics[0]]),
                "outcome": objects(["all" if k is None else names[k] for _, k in metrics[0]]),
                "mean": values.mean(axis=0),
                "deviation": values.std(axis=0, ddof=1) if len(values) > 1 else np.nan,
            }


def _from_block(result: Tested, block: int | None) -> Tested:
    """As if only that block were given, on the rows that have it."""
    if block is None:
        return result
    own = np.repeat(np.arange(len(result.widths)), result.widths) == block
    has = ~np.isnan(result.scores[:, own.argmax()])
    scores = np.where(own, result.scores[has], np.nan)
    return replace(result, rows=result.rows[has], weights=result.weights[has], scores=scores)


def _metrics(predictions: Predictions) -> dict[tuple[str, int | None], float]:
    """By name and by the position of the class or outcome, which is None for all together."""
    overall: dict[str, float] = {}
    if predictions.truth.classes is None:
        each = predictions.errors()
    else:
        confusion = predictions.confusion()
        each = {"error": 1 - recalls(confusion), "auc": predictions.areas_under_curves()}
        overall["error"] = 1 - np.trace(confusion) / confusion.sum()
        overall["balanced_error"] = known_mean(each["error"])
    overall |= {name: known_mean(own) for name, own in each.items() if name not in overall}
    result: dict[tuple[str, int | None], float] = {(name, None): v for name, v in overall.items()}
    return result | {
        (name, k): own[k] for name, own in each.items() for k in range(len(own)) if len(own) > 1
    }


def _consensus(predictions: Predictions, rows: Array, truth: Outcome) -> Array:
    """From the predictions of `rows`, which may repeat, to one for each of the n rows."""
    values, classes, n_rows = predictions.output("predict"), truth.classes, len(truth.values)
    values = values.reshape(len(rows), -1) if classes is None else values[:, None] == classes
    sums, counts = np.zeros((n_rows, values.shape[1])), np.bincount(rows, minlength=n_rows)
    np.add.at(sums, rows, values)
    if classes is None:
        return replace(truth, values=sums / np.where(counts, counts, np.nan)[:, None]).as_given()
    commonest = classes[sums.argmax(axis=1)]
    return (
        commonest
        if counts.all()
        else np.where(counts > 0, commonest.astype(object), np.array(None))
    )
