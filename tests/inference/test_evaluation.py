from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import (
    KFold,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    cross_val_score,
)
from sklearn.svm import SVC

from xgcca import (
    GCCA,
    NGCANO,
    RGCCA,
    Blocks,
    MultiblockClassifier,
    MultiblockRegressor,
    evaluate,
    tune,
)
from xgcca.core.protocol import Model
from xgcca.datasets import make_linear
from xgcca.inference.judges import PredictionJudge

REAL = Path(__file__).parents[3] / "shared" / "reference" / "data"
DATA = make_linear(72, (40, 12), noise=2.0, n_informative=8)
BLOCKS, LATENT = Blocks(dict(zip("ab", DATA.blocks.values(), strict=True))), DATA.latent
CLASSES = np.array(["low", "middle", "top"])[np.digitize(LATENT[:, 0], [-0.7, 0.3])]


def held_out(predictor, y, splits, method, block="all", weights=None):
    """From separate fits, in the order of the rows."""
    parts = []
    for train, test in splits:
        fit = clone(predictor).fit(
            BLOCKS[train], y[train], weights if weights is None else weights[train]
        )
        given = BLOCKS[test] if block == "all" else {block: BLOCKS[test][block]}
        parts.append(getattr(fit, method)(given))
    return np.concatenate(parts)[np.argsort(np.concatenate([test for _, test in splits]))]


@pytest.mark.parametrize(("count", "block"), [(2, "all"), (1, "all"), (2, "b")])
def test_the_table_for_classes_is_that_of_separate_fits(count, block):
    result = evaluate(MultiblockClassifier(RGCCA(2, tau=0.5)), BLOCKS, CLASSES, cv=3, n_repeats=2)
    splits = list(
        RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0).split(CLASSES, CLASSES)
    )
    classifier, expected, confusions = MultiblockClassifier(RGCCA(count, tau=0.5)), [], []
    for repeat in (splits[:3], splits[3:]):
        proba = held_out(classifier, CLASSES, repeat, "predict_proba", block)
        predicted = np.unique(CLASSES)[proba.argmax(axis=1)]
        confusions.append(metrics.confusion_matrix(CLASSES, predicted))
        expected.append(
            [
                1 - metrics.accuracy_score(CLASSES, predicted),
                1 - metrics.balanced_accuracy_score(CLASSES, predicted),
                metrics.roc_auc_score(CLASSES, proba, multi_class="ovr"),
                *(1 - metrics.recall_score(CLASSES, predicted, average=None)),
                *metrics.roc_auc_score(CLASSES, proba, multi_class="ovr", average=None),
            ]
        )
    table = result.table().query("components == @count and block == @block")
    assert table.metric.tolist() == ["error", "balanced_error", "auc", *["error"] * 3, *["auc"] * 3]
    assert table.outcome.tolist() == ["all"] * 3 + ["low", "middle", "top"] * 2
    assert_allclose(table["mean"], np.mean(expected, axis=0))
    assert_allclose(table["deviation"], np.std(expected, axis=0, ddof=1), atol=1e-12)
    if (count, block) == (2, "all"):
        assert_allclose(result.confusion.loc[["low", "middle", "top"]], np.mean(confusions, axis=0))
        assert_allclose(list(result.scores.values()), table["mean"][:3])
        assert_allclose(result.fold_scores, cross_val_score(classifier, BLOCKS, CLASSES, cv=splits))


@pytest.mark.parametrize("model", [RGCCA(2), GCCA(2, tau=0.5)], ids=repr)
def test_weighted_errors_of_numbers_are_those_of_separate_fits(model, backend):
    weights, regressor = np.linspace(0.5, 2, 72), MultiblockRegressor(model)
    blocks = {name: backend.asarray(block) for name, block in BLOCKS.items()}
    result = evaluate(regressor, blocks, LATENT, cv=KFold(3), sample_weight=weights)
    predicted = held_out(regressor, LATENT, list(KFold(3).split(LATENT)), "predict", "all", weights)
    assert_allclose(result.predictions, predicted, atol=1e-5)
    table = result.table().query("components == 2 and block == 'all' and outcome == 1")
    functions = [metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error]
    expected = [f(LATENT[:, 1], predicted[:, 1], sample_weight=weights) for f in functions]
    assert_allclose(table["mean"], expected, atol=1e-5)
    assert not hasattr(result, "confusion")


def test_a_head_without_probabilities_is_ranked_by_its_decisions():
    classifier, y = MultiblockClassifier(RGCCA(), SVC()), CLASSES == "top"
    decisions = held_out(classifier, y, list(KFold(3).split(y)), "decision_function")
    found = evaluate(classifier, BLOCKS, y, cv=KFold(3)).scores["auc"]
    assert found == pytest.approx(metrics.roc_auc_score(y, decisions))


def test_rows_keep_their_labels_and_may_lack_a_block_an_outcome_or_a_test():
    frames = {name: pd.DataFrame(block).rename("r{}".format) for name, block in BLOCKS.items()}
    y = pd.Series(CLASSES, frames["a"].index)[5:]
    frames["b"], classifier = frames["b"][:50], MultiblockClassifier(RGCCA(missing="mask"))
    result = evaluate(classifier, frames, y[::-1], cv=3)
    assert result.predictions.isna().tolist() == [True] * 5 + [False] * 67
    assert np.mean(result.predictions[y.index] != y) == pytest.approx(result.scores["error"])
    error = result.table().query("block == 'b' and metric == 'error'")["mean"].iloc[0]
    assert 45 * error == pytest.approx(round(45 * error))
    once = evaluate(classifier, frames, y, cv=ShuffleSplit(1, test_size=20, random_state=0))
    assert 15 <= once.predictions.notna().sum() <= 20


def test_noise_is_at_chance_however_many_variables_are_selected_from():
    rng = np.random.default_rng(0)
    classifier, y = MultiblockClassifier(RGCCA(n_nonzero=5, n_init=1)), np.arange(40) % 2
    areas = [evaluate(classifier, [rng.normal(size=(40, 500))], y).scores["auc"] for _ in range(12)]
    assert 0.4 < np.mean(areas) < 0.6


@pytest.mark.parametrize(("n_folds", "n_fits"), [(5, 15), (10, 28)])
def test_folds_share_inner_fits_that_never_see_their_test_rows(n_folds, n_fits, monkeypatch):
    fitted, judged, refit, judge = [], [], Model.refit, PredictionJudge.__call__
    monkeypatch.setattr(Model, "refit", lambda *a: fitted.extend(a[-1]) or refit(*a))
    monkeypatch.setattr(PredictionJudge, "__call__", lambda *a: judged.append(a[1]) or judge(*a))
    regressor, y = MultiblockRegressor(RGCCA()), LATENT[:, 0]
    shared = evaluate(regressor, BLOCKS, y, cv=n_folds, n_repeats=2)
    assert (len(fitted), len(judged)) == (2 * n_fits, 2 * n_folds)
    for fits in judged:
        outer, inner = fits.split.folds, fits.inner
        assert not (inner.training * (outer.held_out + inner.held_out)).any()
        assert_array_equal(inner.held_out.sum(axis=0), outer.training[0])
    last = RGCCA().fit(BLOCKS, y, inner.training[-1]).transform(BLOCKS)["a"]
    assert_allclose(fits.scores[0][0, -1], last, atol=1e-6)
    folds = RepeatedKFold(n_splits=n_folds, n_repeats=2, random_state=0)
    alone = evaluate(regressor, BLOCKS, y, cv=folds)
    assert shared.scores["r2"] == pytest.approx(alone.scores["r2"], abs=0.02)


def test_workers_and_batches_change_nothing_and_networks_take_part():
    regressor, y = MultiblockRegressor(RGCCA(2)), LATENT[:, 0]
    plain = evaluate(regressor, BLOCKS, y, cv=3, n_repeats=2)
    with joblib.parallel_config(backend="threading"):
        split = evaluate(regressor, BLOCKS, y, cv=3, n_repeats=2, n_jobs=2, batch_size=4)
    assert_allclose(split.table()["mean"], plain.table()["mean"], atol=1e-6)
    network = MultiblockRegressor(NGCANO(1, hidden=2, penalty=0.05), cross_fit=False)
    expected = cross_val_score(network, BLOCKS, y, cv=KFold(2))
    assert_allclose(evaluate(network, BLOCKS, y, cv=KFold(2)).fold_scores, expected, atol=0.02)


def test_a_search_gives_its_best_settings_and_a_bare_model_is_refused():
    search = tune(MultiblockClassifier(RGCCA()), BLOCKS, {"tau": [0.5, 1.0]}, CLASSES, cv=3)
    with pytest.warns(UserWarning, match="optimistic"):
        result = evaluate(search, BLOCKS, CLASSES, cv=3)
    assert_array_equal(result.fold_scores, search.fold_scores_[search.best_index_])
    with pytest.raises(TypeError, match=r"not RGCCA\. Wrap"):
        evaluate(RGCCA(), BLOCKS, CLASSES)


@pytest.mark.skipif(not REAL.exists(), reason="the real data sets are not distributed with xgcca")
def test_the_breast_tumours_are_predicted_as_well_as_by_mixomics_and_pls():
    def read(part, *names):
        return {name: pd.read_csv(REAL / f"tcga_{part}_{name}.csv", index_col=0) for name in names}

    blocks, y = read("train", "mrna", "mirna", "protein"), read("train", "subtype")["subtype"]
    counts = {"mrna": [8, 25], "mirna": [14, 5], "protein": [10, 5]}
    diablo = MultiblockClassifier(RGCCA.from_method("diablo", n_components=2, n_nonzero=counts))
    new = read("test", "mrna", "mirna"), read("test", "subtype")["subtype"]
    assert diablo.fit(blocks, y).score(*new) >= 68 / 70
    proteins, folds = blocks.pop("protein"), KFold(5, shuffle=True, random_state=1)
    ours = evaluate(MultiblockRegressor(RGCCA(10)), blocks, proteins, cv=folds).fold_scores
    joined = np.hstack(list(blocks.values()))
    theirs = [cross_val_score(PLSRegression(h), joined, proteins, cv=folds).mean() for h in (3, 10)]
    assert ours.mean() > max(theirs) > 0
