"""The rows of the table of targets that cross-validate a predictor."""

import numpy as np
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold, cross_val_score

import xgcca
from asv_bench.benchmarks.prediction import PREDICTORS, subtypes
from asv_bench.targets.harness import Comparison, scaled, timed


def _beside_cross_val_score(name, seed, scale):
    (blocks, y), predictor = subtypes(150, [200, 184, 142], seed), PREDICTORS[name]
    n_folds, n_repeats = scaled(10, scale, least=3), scaled(10, scale, least=1)
    cv = RepeatedStratifiedKFold(n_splits=n_folds, n_repeats=n_repeats, random_state=seed)
    options = {"cv": n_folds, "n_repeats": n_repeats, "random_state": seed, "progress": False}
    ours, result = timed(lambda: xgcca.evaluate(predictor, blocks, y, **options))
    theirs, scores = timed(lambda: cross_val_score(predictor, blocks, y, cv=cv), repeats=2)
    accuracy = result.fold_scores.mean()
    return Comparison(
        f"{n_repeats} × {n_folds} folds, {name}",
        ours,
        "cross_val_score",
        theirs,
        faster=5,
        quality=f"accuracy {accuracy:.3f} and {scores.mean():.3f}, on the same folds",
        quality_met=abs(accuracy - scores.mean()) < 0.02,
    )


def evaluate(seed, scale):
    return [_beside_cross_val_score(name, seed, scale) for name in PREDICTORS]


def sequential(seed, scale):
    blocks, y = subtypes(150, [200, 184, 142], seed)
    counts = [5, 10, 20][: scaled(3, scale, least=1)]
    cv = RepeatedStratifiedKFold(n_splits=scaled(5, scale, least=2), n_repeats=1, random_state=seed)
    predictor = xgcca.MultiblockClassifier(xgcca.RGCCA.from_method("diablo", n_components=2))
    grid = {"n_nonzero": dict.fromkeys(blocks.keys(), counts)}
    ours, search = timed(
        lambda: xgcca.tune(predictor, blocks, grid, y, sequential=True, cv=cv, progress=False)
    )
    same = [{name: [value] for name, value in own.items()} for own in search.params_]
    theirs, peer = timed(lambda: GridSearchCV(predictor, same, cv=cv).fit(blocks, y), repeats=1)
    difference = np.abs(search.scores_ - peer.cv_results_["mean_test_score"]).mean()
    return [
        Comparison(
            f"DIABLO, {len(same)} candidates one component at a time",
            ours,
            "GridSearchCV",
            theirs,
            quality=f"accuracies differ by {difference:.0e}",
            quality_met=difference < 1e-3,
        )
    ]


ROWS = {"evaluate": evaluate, "sequential": sequential}
