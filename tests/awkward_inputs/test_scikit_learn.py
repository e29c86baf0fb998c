"""The estimators inside scikit-learn's searches, splitters and pipelines."""

import pickle

import numpy as np
import pandas as pd
import pytest
from awkward_cases import arrays, assert_same_scores, estimators, frames, simulate
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_checks

import xgcca
from xgcca import Blocks

every_class = estimators("RGCCA", "MGCCA", "GCCA", "NGCANO")
FACTORS = simulate()[1]


@every_class
def test_cross_validation_splits_rows(make):
    blocks = frames()
    given = Blocks(blocks | {"b": blocks["b"][::-1]})
    expected = [
        make()
        .fit({name: block.iloc[train] for name, block in blocks.items()})
        .score({name: block.iloc[test] for name, block in blocks.items()})
        for train, test in KFold(3).split(FACTORS)
    ]
    assert_allclose(cross_val_score(make(), given, cv=3), expected, atol=1e-6)
    assert min(expected) > 0.6


@every_class
def test_held_out_noise_scores_about_zero(make):
    rng = np.random.default_rng(0)
    noise = Blocks([rng.normal(size=(2060, 6)) for _ in range(3)])
    model = make().fit(noise[:60])
    assert model.score(noise[:60]) > 0.25
    assert abs(model.score(noise[60:])) < 0.04


def test_a_superblock_does_not_make_noise_agree():
    rng = np.random.default_rng(0)
    noise = Blocks([rng.normal(size=(2060, 6)) for _ in range(3)])
    assert abs(xgcca.RGCCA(2, superblock=True).fit(noise[:60]).score(noise[60:])) < 0.04


def test_a_search_over_tensors_routes_groups_and_weights():
    blocks = Blocks(xgcca.datasets.make_multiway(60, ((4, 3), (3, 3)), noise=1.0).blocks)
    search = GridSearchCV(xgcca.MGCCA(1, random_state=0), {"tau": [0.1, 1.0]}, cv=GroupKFold(3))
    search.fit(blocks, groups=np.arange(60) // 2, sample_weight=1 + np.arange(60) % 2)
    assert search.best_score_ > 0.5
    assert np.asarray(search.transform(blocks)).shape == (60, 2)


@every_class
def test_a_pipeline_gets_the_scores_side_by_side(make):
    pipeline = make_pipeline(make(), StandardScaler(), LogisticRegression())
    labels = np.array(["low", "mid", "high"])[np.digitize(FACTORS[:, 0], [-0.5, 0.5])]
    assert cross_val_score(pipeline, Blocks(frames()), labels, cv=3).mean() > 0.65
    assert pipeline.fit(Blocks(frames()), labels)[-1].n_features_in_ == 6


def test_the_outcome_does_not_leak_down_a_pipeline():
    y = np.random.default_rng(0).normal(size=60)
    pipeline = make_pipeline(xgcca.RGCCA(), LinearRegression()).fit(Blocks(arrays()), y)
    assert pipeline.score(Blocks(arrays()), y) < 0.4


@every_class
def test_frames_are_given_when_asked_for(make):
    pipeline = make_pipeline(make(), StandardScaler())
    with config_context(transform_output="pandas"):
        by_config = pipeline.fit_transform(Blocks(frames()))
        assert isinstance(pipeline[0].transform(frames()), dict)
    asked = clone(pipeline.set_output(transform="pandas")).fit_transform(Blocks(frames()))
    pd.testing.assert_frame_equal(asked, by_config)
    assert asked.index.equals(frames()["a"].index)
    assert list(asked.columns[1:3]) == ["a_component_2", "b_component_1"]
    assert_array_equal(pipeline.get_feature_names_out(), asked.columns)


@every_class
def test_a_list_split_by_block_is_refused(make):
    folds = {"cv": 4, "error_score": "raise"}
    blocks = list(arrays(widths=(3, 3, 3, 3)).values())
    with pytest.raises(ValueError, match=r"xgcca\.Blocks"):
        cross_val_score(make(), blocks, **folds)
    with pytest.raises(ValueError, match=r"xgcca\.Blocks"):
        GridSearchCV(make(), {"n_components": [1, 2]}, **folds).fit(blocks)
    with pytest.raises(ValueError, match=r"xgcca\.Blocks"):
        cross_val_score(make_pipeline(make()), blocks, **folds)
    with pytest.raises(ValueError, match=r"xgcca\.Blocks"):
        make().fit(blocks[:3]).transform(blocks[3:])


def test_a_list_made_inside_a_pipeline_is_welcome():
    cut = FunctionTransformer(lambda matrix: [matrix[:, :4], matrix[:, 4:]])
    matrix = np.hstack(list(arrays().values()))
    assert cross_val_score(make_pipeline(cut, xgcca.GCCA(1)), matrix, cv=3).min() > 0.7


@every_class
def test_clone_and_pickle(make):
    model = make(missing="mask").fit(frames())
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        twin.transform(frames())
    assert not hasattr(twin, "scores_")
    assert_same_scores(twin.fit(frames()).scores_, model.scores_, atol=0)
    revived = pickle.loads(pickle.dumps(model))
    assert_same_scores(revived.transform(frames()), model.transform(frames()), atol=0)
    assert type(model).__name__ in model._repr_html_()


@pytest.mark.parametrize("name", ["RGCCA", "MGCCA", "GCCA", "NGCANO"])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_estimator_tags_renamed,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_the_estimator_checks_that_need_no_matrix(name, check):
    check(name, getattr(xgcca, name)())


@every_class
def test_fit_changes_no_parameter_and_rows_are_scored_one_by_one(make):
    model, blocks = make(), Blocks(arrays())
    parameters = model.get_params()
    together = np.asarray(model.fit_transform(blocks))
    assert all(value is parameters[name] for name, value in model.get_params().items())
    singly = np.vstack([model.transform(blocks[row]) for row in (7, 3, 59)])
    assert_allclose(singly, together[[7, 3, 59]], atol=1e-12)


@every_class
def test_a_pipeline_refuses_an_outcome_in_another_order(make):
    blocks = Blocks(frames())
    y = pd.DataFrame(FACTORS[:, :2], index=blocks.index)[::-1]
    pipeline = make_pipeline(make(), LinearRegression())
    with pytest.raises(ValueError, match=r"y.loc\[xgcca.Blocks\(blocks\).index\]"):
        pipeline.fit(blocks, y)
    ordered = y.loc[blocks.index]
    assert pipeline.fit(blocks, ordered).score(blocks, ordered) > 0.6
