import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
)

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
    tolerance = 2e-3 if case == "penalty" else 1e-5
    assert_allclose(search.scores_, peer.cv_results_["mean_test_score"], atol=tolerance)
    assert_allclose(search.score(blocks, y), peer.score(blocks, y), atol=tolerance)


def test_each_fold_is_reduced_once_for_the_whole_grid(monkeypatch):
    calls, original = [], RGCCA._refit_candidates
    monkeypatch.setattr(RGCCA, "_refit_candidates", lambda *a: calls.append(a) or original(*a))
    tune(RGCCA(), BLOCKS, {"tau": {"a": [0, 0.5, 1], "b": [0, 1]}, "n_components": [1, 2]}, cv=3)
    assert [len(call[-1]) for call in calls] == [6, 6, 6]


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
        ({"tau": [1]}, {"method": "bic"}, "method"),
        ({"tau": [1]}, {"scoring": "accuracy"}, "needs predictions"),
        ({"tau": [1]}, {"cv": LeaveOneOut()}, "two test rows"),
        ({"tau": [1]}, {"method": "permutation", "scoring": "r2"}, "no scoring"),
    ],
)
def test_bad_arguments_are_refused(grid, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tune(RGCCA(), BLOCKS[:20], grid, **options)
