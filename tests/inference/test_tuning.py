import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, log_loss, make_scorer, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    LeavePOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline

import xgcca
from asv_bench.error_rates import study
from xgcca import (
    GCCA,
    MGCCA,
    NGCANO,
    RGCCA,
    Blocks,
    MultiblockClassifier,
    MultiblockRegressor,
    MultiblockSearch,
    tune,
)
from xgcca.core.protocol import Model

ARRAYS = study(0, 90, [9, 6, 6], [1.5, 1.0])[0]
BLOCKS = Blocks(dict(zip("abc", ARRAYS, strict=True)))
PAIR = Blocks(ARRAYS[:2])
WIDE = Blocks(study(1, 90, [60, 30], [0.6])[0])
TENSORS = Blocks(study(0, 90, [(6, 3), (6, 6)], [1.5, 1.0])[0])
rng = np.random.default_rng(0)
GAPS = Blocks([np.where(rng.random(b.shape) < 0.05, np.nan, b) for b in ARRAYS[:2]])
GAPS.blocks[0][::9] = np.nan
NUMBERS = ARRAYS[2][:, 0]
CLASSES = np.digitize(NUMBERS, [-1, 1])
PATH = [[0, 1, 0], [1, 0, 2], [0, 2, 0]]

CASES = {
    "gcca": (GCCA(2), BLOCKS, {"tau": [0.0, 0.5], "block_weights": [None, [3, 1, 1]]}, {}),
    "mixed": (RGCCA(2), BLOCKS, [{"tau": [0.0, "optimal"]}, {"sparsity": [0.5, 0.9]}], {}),
    "connection": (RGCCA(), BLOCKS, {"connection": [None, PATH]}, {}),
    "superblock": (RGCCA(superblock=True), BLOCKS, {"tau": [0.1, 1.0]}, {}),
    "response": (RGCCA(), PAIR, {"tau": [0.1, 1.0]}, {"y": NUMBERS}),
    "stratified": (GCCA(), PAIR, {"tau": [0.1]}, {"y": CLASSES, "cv": StratifiedKFold(3)}),
    "rank": (MGCCA(n_init=1), TENSORS, {"rank": [1, 2], "tau": [0.5, 1.0]}, {}),
    "mask": (RGCCA(missing="mask"), GAPS, {"tau": [0.1, 1.0]}, {}),
    "drop": (RGCCA(missing="drop"), Blocks([*GAPS.blocks, ARRAYS[2]]), {"tau": [0.1, 1.0]}, {}),
    "drop-classifier": (
        MultiblockClassifier(RGCCA(missing="drop")),
        GAPS,
        {"model__n_components": [1, 2]},
        {"y": CLASSES, "scoring": "neg_log_loss"},
    ),
    "later-component": (RGCCA(2), PAIR, {"n_nonzero": [[[3, 3], [k, 3]] for k in (2, 8)]}, {}),
    "mean": (RGCCA(missing="mean"), GAPS, {"tau": [0.1]}, {"cv": ShuffleSplit(2, random_state=0)}),
    "penalty": (NGCANO(1, hidden=2, tol=1e-10), PAIR, {"penalty": [0.01, 0.1]}, {"cv": 2}),
    "regressor": (
        MultiblockRegressor(RGCCA()),
        PAIR,
        {"model__n_components": [1, 3], "model__tau": [0.1, 1.0]},
        {"y": NUMBERS, "scoring": "neg_mean_absolute_error"},
    ),
    "cross-fitted": (
        MultiblockClassifier(RGCCA()),
        WIDE,
        {"model__n_components": [1, 2]},
        {"y": CLASSES, "scoring": "neg_log_loss"},
    ),
    "head": (
        MultiblockClassifier(GCCA(), LogisticRegression()),
        PAIR,
        {"head__C": [0.1, 100.0]},
        {"y": CLASSES, "scoring": make_scorer(f1_score, average="macro")},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_equal_those_of_separate_fits(case):
    model, blocks, grid, options = CASES[case]
    options = {"cv": 3} | options
    y = options.pop("y", None)
    search = tune(model, blocks, grid, y, **options)
    if isinstance(options["cv"], int):
        splitter = StratifiedKFold if y is CLASSES else KFold
        options["cv"] = splitter(options["cv"], shuffle=True, random_state=0)
    peer = GridSearchCV(model, grid, error_score="raise", **options).fit(blocks, y)
    assert search.params_ == peer.cv_results_["params"]
    assert set(search.cv_results_) == {key for key in peer.cv_results_ if "time" not in key}
    tolerance = 2e-3 if case == "penalty" else 1e-5
    for key in ("mean_test_score", "std_test_score", "split1_test_score"):
        assert_allclose(search.cv_results_[key], peer.cv_results_[key], atol=tolerance)
    assert_allclose(search.score(blocks, y), peer.score(blocks, y), atol=tolerance)


@pytest.mark.parametrize(("n_values", "batches"), [(6, [6, 6, 6]), (2, [3, 3])])
def test_a_batch_is_the_candidates_or_the_folds_whichever_are_more(n_values, batches, monkeypatch):
    sizes = []
    for name in ("refit", "refit_candidates"):
        original = getattr(Model, name)
        monkeypatch.setattr(Model, name, lambda *a, f=original: sizes.append(len(a[-1])) or f(*a))
    tune(RGCCA(), BLOCKS, {"tau": np.linspace(0.1, 1, n_values), "n_components": [1, 2]}, cv=3)
    assert sizes == batches


@pytest.mark.parametrize("model", [RGCCA(), GCCA()], ids=repr)
def test_the_planted_number_of_components_is_chosen(model):
    assert tune(model, BLOCKS, {"n_components": [1, 2, 3, 4]}).best_params_ == {"n_components": 2}


def test_a_grid_by_block_leaves_other_blocks_as_the_model_has_them():
    model = MultiblockClassifier(RGCCA(tau=0.3))
    search = tune(model, BLOCKS, {"tau": {"a": [0.0, 1.0], "c": [0.1, 0.2]}}, CLASSES, cv=2)
    table = search.table()
    assert table[["tau[a]", "tau[b]", "tau[c]"]].to_numpy().tolist() == [
        [a, 0.3, c] for a in (0, 1) for c in (0.1, 0.2)
    ]
    assert search.best_estimator_.model_.tau_["a"] == table.query("best")["tau[a]"].item()


def test_whole_weights_equal_repeated_rows():
    weights = np.arange(90) % 4
    rows, model = np.arange(90).repeat(weights), MultiblockRegressor(RGCCA())
    splits = list(KFold(3).split(np.arange(90)))
    repeated = [[np.flatnonzero(np.isin(rows, side)) for side in sides] for sides in splits]
    grid = {"tau": [0.1, 1.0]}
    weighted = tune(model, PAIR, grid, NUMBERS, sample_weight=weights, cv=splits)
    assert_allclose(
        weighted.scores_, tune(model, PAIR[rows], grid, NUMBERS[rows], cv=repeated).scores_
    )


@pytest.mark.parametrize("labelled", [False, True])
def test_listed_splits_name_the_rows_as_given_when_some_are_dropped(labelled):
    blocks = [ARRAYS[0].copy(), ARRAYS[1]]
    blocks[0][:10, 0] = np.nan
    if labelled:
        blocks = [pd.DataFrame(b, [f"r{row}" for row in range(90)]) for b in blocks]
    search = tune(RGCCA(missing="drop"), blocks, {"tau": [1.0]}, cv=[(range(50), range(50, 90))])
    assert_allclose(search.best_score_, RGCCA().fit(PAIR[10:50]).score(PAIR[50:]), atol=1e-6)


@pytest.mark.parametrize("groups", [None, np.arange(90) // 3], ids=["rows", "groups"])
def test_default_folds_are_shuffled_and_the_same_every_time(groups):
    order, model = np.argsort(NUMBERS), MultiblockRegressor(RGCCA(2))
    first, again, other = (
        tune(model, PAIR[order], {"tau": [1.0]}, NUMBERS[order], groups=groups, random_state=seed)
        for seed in (None, None, 1)
    )
    assert first.best_score_ > 0.3
    assert_array_equal(first.fold_scores_, again.fold_scores_)
    assert not np.allclose(first.fold_scores_, other.fold_scores_)


def test_a_metric_that_one_row_cannot_carry_is_pooled():
    model, blocks, y = MultiblockRegressor(RGCCA()), PAIR[:16], NUMBERS[:16]
    search = tune(model, blocks, {"tau": [1.0]}, y, cv=LeaveOneOut())
    expected = r2_score(y, cross_val_predict(model, blocks, y, cv=LeaveOneOut()))
    assert (search.metric_, search.best_score_) == ("r2", pytest.approx(expected))


@pytest.mark.filterwarnings("ignore:Number of classes", "ignore:The least populated")
@pytest.mark.parametrize("head", [None, LogisticRegression()], ids=repr)
def test_folds_may_lack_a_rare_class(head):
    y, model = np.r_[7, 5, 5, CLASSES[3:]], MultiblockClassifier(RGCCA(), head)
    search = tune(model, PAIR, {"tau": [1.0]}, y, cv=3, scoring="neg_log_loss")
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    pooled = cross_val_predict(model, PAIR, y, cv=folds, method="predict_proba")
    assert search.best_score_ == pytest.approx(-log_loss(y, pooled), abs=0.02)
    with pytest.raises(ValueError, match="only one class to train on"):
        tune(model, PAIR, {"tau": [1.0]}, np.arange(90) == 0)


@pytest.mark.parametrize(
    ("model", "counts"),
    [
        (RGCCA(), [2, 3, 4, 7]),
        (RGCCA(tau=0.0), {0: [2, 3, 4, 7]}),
        (MultiblockRegressor(RGCCA(n_nonzero=3)), [2, 3, 4, 7]),
    ],
    ids=repr,
)
def test_candidates_beyond_a_blocks_rank_are_marked(model, counts):
    blocks, y = [np.tile(ARRAYS[0][:, :3], 2), ARRAYS[1]], NUMBERS
    with pytest.warns(UserWarning, match=r"2 candidate\(s\) score NaN.*rank"):
        search = tune(model, blocks, {"n_components": counts}, y)
    assert np.isnan(search.scores_).tolist() == [False, False, True, True]
    assert search.cv_results_["rank_test_score"][2:].tolist() == [3, 3]


def test_sparse_pca_is_tuned_by_the_variance_of_held_out_rows():
    rng = np.random.default_rng(0)
    block = rng.normal(size=(100, 60)) + 1.2 * rng.normal(size=(100, 1)) * (np.arange(60) < 8)
    model, split = RGCCA.from_method("spca"), [(range(70), range(70, 100))]
    search = tune(model, [block], {"n_nonzero": [2, 8, 30]})
    assert (search.best_params_, search.metric_) == ({"n_nonzero": 8}, "held-out variance")
    scores = RGCCA.from_method("spca", n_nonzero=8).fit([block[:70]]).transform([block[70:]])[0]
    assert_allclose(tune(model, [block], {"n_nonzero": [8]}, cv=split).scores_, np.mean(scores**2))
    with pytest.raises(ValueError, match="Choose n_components from"):
        tune(model, [block], {"n_components": [1, 2]})


@pytest.mark.parametrize("keyed", [True, False])
def test_sequential_tuning_finds_each_components_planted_size(keyed):
    rng = np.random.default_rng(0)
    factors, blocks = rng.normal(size=(2, 150, 1)), rng.normal(size=(2, 150, 200))
    blocks[:, :, :3] += 2.5 * factors[0]
    blocks[:, :, 3:18] += 0.7 * factors[1]
    blocks = Blocks(dict(zip("ab", blocks, strict=True)) if keyed else list(blocks))
    name, other = "ab" if keyed else (0, 1)
    model = RGCCA(2, n_nonzero={other: 10}, scale=False)
    search = tune(model, blocks, {"n_nonzero": {name: [3, 15, 200]}}, sequential=True, cv=3)
    best = search.table().query("best")
    assert best[["component", f"n_nonzero[{name}]"]].to_numpy().tolist() == [[1, 3], [2, 15]]
    assert np.count_nonzero(search.best_estimator_.weights_[name], axis=0).tolist() == [3, 15]
    folds = KFold(3, shuffle=True, random_state=0)
    for position in (0, 5):
        own = clone(model).set_params(**search.params_[position])
        assert_allclose(
            search.scores_[position], cross_val_score(own, blocks, cv=folds).mean(), 1e-5
        )


def test_sequential_tuning_leaves_other_settings_by_component_and_survives_saving(tmp_path):
    model = MultiblockClassifier(RGCCA(2, tau={"a": [0.2, 0.7]}, n_nonzero=None))
    search = tune(
        model, BLOCKS, {"n_nonzero": {"b": [2, 4]}}, CLASSES, sequential=True, n_repeats=2
    )
    assert search.fold_scores_.shape == (4, 10)
    assert search.best_estimator_.model_.tau_["a"].tolist() == [0.2, 0.7]
    xgcca.save(search, tmp_path / "search")
    loaded = xgcca.load(tmp_path / "search")
    assert loaded.metric_ == "accuracy"
    assert loaded.table().equals(search.table())
    options = {"sequential": True, "method": "permutation", "n_permutations": 19}
    table = tune(RGCCA(2), PAIR, {"tau": [0.1, 1.0]}, **options).table()
    assert table.query("best")[["component", "pvalue"]].to_numpy().tolist() == [
        [1, 0.05],
        [2, 0.05],
    ]


def test_a_search_is_a_step_of_a_pipeline():
    frames = {name: pd.DataFrame(block).rename("r{}".format) for name, block in BLOCKS.items()}
    y, search = pd.Series(NUMBERS, frames["a"].index), MultiblockSearch(GCCA(1), {"tau": [0.5]})
    with pytest.raises(ValueError, match="not in the order"):
        make_pipeline(search, Ridge()).fit(Blocks(frames), y[::-1])
    pipeline = make_pipeline(search, Ridge()).set_output(transform="pandas")
    with pytest.raises(ValueError, match="not in the order"):
        clone(pipeline).fit(frames, y[::-1])
    names = pipeline.fit(frames, y)[-1].feature_names_in_.tolist()
    assert names == search.get_feature_names_out().tolist() == [f"{k}_component_1" for k in "abc"]
    assert isinstance(search.best_estimator_.transform(frames), dict)


def test_a_search_around_a_predictor_offers_its_models_correlations_and_imputation():
    search = tune(MultiblockClassifier(RGCCA()), PAIR, {"tau": [0.5]}, CLASSES, cv=2)
    model = search.best_estimator_.model_
    expected = np.corrcoef(np.hstack(model.scores_).T)
    assert_allclose(search.correlations(PAIR, CLASSES)[0], expected, atol=1e-9)
    assert_array_equal(search.impute([ARRAYS[0], None])[1], model.impute([ARRAYS[0], None])[1])


def test_any_splitter_gets_y_in_the_order_of_the_rows():
    class Balanced(StratifiedKFold):
        pass

    frames = [pd.DataFrame(block).rename("r{}".format) for block in ARRAYS]
    y = pd.Series(CLASSES, frames[0].index)[::-1]
    expected = cross_val_score(GCCA(1, tau=0.5), BLOCKS, CLASSES, cv=StratifiedKFold(3))
    assert_allclose(
        tune(GCCA(1), frames, {"tau": [0.5]}, y, cv=Balanced(3)).fold_scores_[0], expected
    )


def test_permutations_choose_the_planted_sparsity_and_allow_for_the_choice():
    blocks, grid = study(0, 40, [90, 90], [0.7])[0], {"n_nonzero": [1, 20]}
    options = {"n_permutations": 19, "random_state": 0}
    search = tune(RGCCA(n_init=1), blocks, grid, method="permutation", **options)
    alone = xgcca.permutation_test(RGCCA(n_nonzero=20, n_init=1), blocks, **options)
    expected = (alone.statistics - alone.null_statistics.mean()) / alone.null_statistics.std()
    assert search.best_params_ == {"n_nonzero": 20}
    assert_allclose(search.best_score_, expected)
    assert search.pvalues_[1] == 0.05 <= search.pvalues_[0]


def test_a_nested_search_is_at_chance_on_repeated_subjects_with_random_labels():
    blocks, groups = study(0, 60, [300, 200], [], repeats=3)
    y = np.random.default_rng(0).permutation(np.arange(60) % 2)[groups]
    search = MultiblockSearch(
        MultiblockClassifier(RGCCA(), cross_fit=False), {"tau": [0.1, 1]}, cv=3
    )
    options = {"groups": groups, "params": {"groups": groups}, "cv": GroupKFold(3)}
    assert 0.35 < cross_val_score(search, Blocks(blocks), y, **options).mean() < 0.65
    leaky = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(search, Blocks(blocks), y, cv=leaky).mean() > 0.8
    with pytest.raises(ValueError, match="leaks"):
        tune(search.model, blocks, search.grid, y, groups=groups, cv=list(leaky.split(y)))


def test_a_candidate_that_fit_refuses_is_passed_over():
    rng = np.random.default_rng(0)
    block = rng.standard_normal((20, 30)) * 0.7 ** np.arange(30) @ rng.standard_normal((30, 30))
    y = block @ np.linalg.svd(block)[2][5]
    with pytest.warns(UserWarning, match="correlation of 1 is guaranteed"):
        search = tune(MultiblockRegressor(RGCCA()), [block], {"tau": [0.0, 1.0]}, y)
    assert search.best_params_ == {"model__tau": 1.0}


def test_a_search_survives_pickling_and_saving(tmp_path):
    search = tune(MultiblockClassifier(RGCCA()), BLOCKS, {"tau": [0.1, 1.0]}, CLASSES, cv=2)
    xgcca.save(search, tmp_path / "search")
    for other in (pickle.loads(pickle.dumps(search)), xgcca.load(tmp_path / "search")):
        assert_array_equal(other.predict_proba(BLOCKS), search.predict_proba(BLOCKS))
        assert other.table().equals(search.table())


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"taus": [1]}, {}, "grid names 'taus'"),
        ({"tau": 0.5}, {}, "list"),
        ({"tau": {"z": [1]}}, {}, "tau names 'z'"),
        ({"tau": {"a": 1}}, {}, "list of values of tau for block 'a'"),
        ({"tau": [0.5, 2]}, {}, "from 0 to 1"),
        ({"missing": ["drop"]}, {}, "cannot share folds"),
        ([], {}, "empty"),
        ({"tau": range(10**9)}, {}, "1,000,000,000 combinations"),
        ({"tau": dict.fromkeys("abc", range(1000))}, {}, "1,000,000,000 combinations"),
        ({"tau": [1]}, {"n_repeats": 10**9}, "5,000,000,000 folds"),
        ({"tau": [1]}, {"cv": LeavePOut(10)}, "184,756 folds"),
        ({"tau": [1]}, {"cv": 21}, "number of rows, 20"),
        ({"tau": [1]}, {"cv": KFold(2), "n_repeats": 2}, "number of folds"),
        ({"tau": [1]}, {"method": "permutation", "n_permutations": 10**9}, "at most"),
        ({"scheme": ["horst"]}, {"sequential": True}, "from one component to the next"),
        ({"tau": {"z": [1]}}, {"sequential": True}, "'z'"),
        ({"tau": [1]}, {"method": "bic"}, "method"),
        ({"tau": [1]}, {"scoring": "accuracy"}, "needs predictions"),
        ({"tau": [1]}, {"cv": LeaveOneOut()}, "two test rows"),
        ({"tau": [1]}, {"method": "permutation", "scoring": "r2"}, "no scoring"),
    ],
)
def test_bad_arguments_are_refused(grid, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tune(RGCCA(), BLOCKS[:20], grid, **options)
