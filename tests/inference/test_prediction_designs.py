"""Covariates, labels to centre within, and nested groups, through predictors and their folds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, cross_val_score

from xgcca import (
    GCCA,
    MGCCA,
    RGCCA,
    Blocks,
    MultiblockClassifier,
    MultiblockRegressor,
    evaluate,
    stability_selection,
    tune,
)
from xgcca.inference.folds import Split
from xgcca.prediction.outcome import read_for

rng = np.random.default_rng(0)
AGE, SIGNAL = rng.normal(size=(2, 120))
SITE = np.arange(120) % 3
COVARIATES = pd.DataFrame({"age": 50 + 10 * AGE, "site": np.array(["n", "s", "w"])[SITE]})
DESIGN = np.column_stack([COVARIATES.age, SITE[:, None] == np.arange(1, 3)])
ARRAYS = [
    rng.normal(size=(120, p))
    + np.column_stack([AGE, SITE]) @ rng.normal(size=(2, p))
    + SIGNAL[:, None] * (np.arange(p) < 4)
    + 20
    for p in (40, 24)
]
Y = SIGNAL + 0.5 * AGE + 7
GAPS = COVARIATES.assign(age=COVARIATES.age.mask(np.arange(120) % 17 == 0))


@pytest.mark.parametrize(
    ("model", "design"),
    [
        (RGCCA(2), {"covariates": COVARIATES}),
        (GCCA(1, tau=0.5), {"covariates": COVARIATES}),
        (RGCCA(missing="drop"), {"covariates": GAPS}),
        (RGCCA(missing="mask"), {"covariates": GAPS}),
        (RGCCA(2), {"within": SITE}),
        (RGCCA(n_nonzero=4), {"within": SITE, "covariates": AGE}),
    ],
    ids=lambda value: repr(value) if hasattr(value, "fit") else "-".join(value),
)
def test_every_fold_learns_the_adjustment_again(model, design):
    blocks, folds, regressor = Blocks(ARRAYS, **design), KFold(3), MultiblockRegressor(model)
    expected = cross_val_score(regressor, blocks, Y, cv=folds)
    # Under "drop", a test row's absent covariate is filled from the covariates of all the rows.
    slack = 5e-3 if model.missing == "drop" else 1e-5
    assert_allclose(evaluate(regressor, blocks, Y, cv=folds).fold_scores, expected, atol=slack)
    grid = {"n_components": [model.n_components]}
    assert_allclose(
        tune(regressor, blocks, grid, Y, cv=folds).fold_scores_[0], expected, atol=slack
    )
    expected = cross_val_score(model, blocks, cv=folds)
    assert_allclose(tune(model, blocks, grid, cv=folds).fold_scores_[0], expected, atol=1e-5)


@pytest.mark.parametrize("model", [RGCCA(2), RGCCA(adjust=[True, False]), MGCCA()], ids=repr)
def test_coefficients_of_blocks_and_covariates_reproduce_the_predictions(model):
    arrays = [ARRAYS[0], ARRAYS[1].reshape(120, 6, 4)] if isinstance(model, MGCCA) else ARRAYS
    blocks = Blocks(arrays, covariates=COVARIATES)
    regressor = MultiblockRegressor(model).fit(blocks, Y)
    raw = sum(
        np.tensordot(a, coef, a.ndim - 1) for a, coef in zip(arrays, regressor.coef_, strict=True)
    )
    found = raw + DESIGN @ regressor.covariate_coef_ + regressor.intercept_
    assert_allclose(found, regressor.predict(blocks))
    assert not hasattr(clone(regressor).fit(arrays, Y), "covariate_coef_")


def test_with_labels_the_coefficients_apply_to_centred_blocks():
    blocks = Blocks(ARRAYS, covariates=AGE, within=SITE)
    classifier = MultiblockClassifier(RGCCA()).fit(blocks, SIGNAL > 0)
    whole = pd.DataFrame(np.column_stack([*ARRAYS, AGE]))
    centred = whole - whole.groupby(SITE).transform("mean")
    slopes = np.concatenate([*classifier.coef_, classifier.covariate_coef_])
    assert_allclose(centred @ slopes + classifier.intercept_, classifier.decision_function(blocks))


@pytest.mark.parametrize("design", [{"covariates": COVARIATES}, {"within": SITE}], ids=list)
def test_a_confounded_outcome_is_predicted_at_chance_after_adjustment(design):
    classifier, rng = MultiblockClassifier(RGCCA(2)), np.random.default_rng(1)
    confounded = [rng.random(120) < np.array([0.1, 0.5, 0.9])[SITE] for _ in range(8)]

    def area(blocks, outcomes):
        return np.mean([evaluate(classifier, blocks, y).scores["auc"] for y in outcomes])

    assert area(ARRAYS, confounded[:2]) > 0.75
    assert 0.42 < area(Blocks(ARRAYS, **design), confounded) < 0.58
    assert area(Blocks(ARRAYS, **design), [SIGNAL > 0]) > 0.85


def test_stability_selection_keeps_the_signal_and_not_the_confounder():
    blocks, model = Blocks(ARRAYS, covariates=COVARIATES), MultiblockRegressor(RGCCA(n_nonzero=4))
    y, options = SIGNAL + 3 * AGE, {"n_resamples": 10, "random_state": 0}
    adjusted, plain = (stability_selection(model, own, y, **options) for own in (blocks, ARRAYS))
    assert_array_equal(adjusted.selected[0], np.arange(40) < 4)
    assert not plain.selected[0][:4].all()
    assert np.corrcoef(adjusted.model.predict(blocks), SIGNAL)[0, 1] > 0.85


def kept_whole(cv, levels, **design):
    """For each level, whether no fold splits any of its groups."""
    groups = design.pop("groups", None)
    arguments = Blocks(ARRAYS, **design), None, None, groups
    folds = Split.of(GCCA(), read_for(GCCA(), *arguments), arguments, cv, 1, 0).folds
    assert_array_equal(folds.tested.sum(axis=0), 1)
    return [not any(np.isin(own[r], own[~r]).any() for r in folds.tested > 0) for own in levels]


@pytest.mark.parametrize(
    ("cv", "expected"),
    [
        (3, True),
        (5, False),
        (GroupKFold(3), True),
        (GroupKFold(5), False),
        (LeaveOneGroupOut(), True),
    ],
    ids=repr,
)
def test_folds_keep_together_the_outermost_level_that_can_fill_them(cv, expected):
    # Every site has a family 0 and a family 1.
    families = np.arange(120) // 60
    groups = np.column_stack([SITE, families])
    assert kept_whole(cv, [SITE, 3 * families + SITE], groups=groups) == [expected, True]


def test_subjects_that_are_centred_within_stay_together():
    subjects = np.arange(120) // 2
    assert kept_whole(5, [subjects], within=subjects) == [True]
    assert kept_whole(5, [SITE], within=SITE) == [False]
