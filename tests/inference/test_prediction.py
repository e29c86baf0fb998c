import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import get_scorer, log_loss, r2_score
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.svm import SVC

import xgcca
from xgcca import GCCA, MGCCA, NGCANO, RGCCA, Blocks, MultiblockClassifier, MultiblockRegressor
from xgcca.datasets import make_linear, make_multiway

DATA = make_linear(150, (6, 5), noise=0.7, n_informative=5)
BLOCKS, LATENT = DATA.blocks, DATA.latent
CLASSES = np.array(["low", "middle", "top"])[np.digitize(LATENT[:, 0], [-0.6, 0.4])]
LABELS = [f"r{row}" for row in range(150)]
FRAMES = {name: pd.DataFrame(block, LABELS).add_prefix("x") for name, block in BLOCKS.items()}
MODELS = [RGCCA(2), GCCA(2, tau=0.3), NGCANO(2, hidden=3, penalty=1e-2)]


def scores(predictor, blocks):
    return np.hstack(list(predictor.model_.transform(blocks).values()))


def test_one_block_and_one_outcome_is_partial_least_squares():
    block, y = BLOCKS["block_1"], LATENT[:, 0]
    regressor = MultiblockRegressor(RGCCA(3)).fit([block], y)
    assert_allclose(regressor.predict([block]), PLSRegression(3).fit(block, y).predict(block))


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("given", [["block_1", "block_2"], ["block_2"]])
def test_default_heads_are_lda_and_least_squares_on_the_blocks_given(model, given):
    blocks = {name: BLOCKS[name] for name in given}
    classifier = MultiblockClassifier(model).fit(BLOCKS, CLASSES)
    own = scores(classifier, blocks)
    lda = LinearDiscriminantAnalysis("lsqr").fit(own, CLASSES)
    assert_allclose(classifier.predict_proba(blocks), lda.predict_proba(own), atol=1e-6)
    assert classifier.score(blocks, CLASSES) == lda.score(own, CLASSES) > 0.6
    regressor = MultiblockRegressor(model).fit(BLOCKS, LATENT)
    own = scores(regressor, blocks)
    expected = LinearRegression().fit(own, LATENT).predict(own)
    assert_allclose(regressor.predict(blocks), expected, atol=1e-8)


def test_another_head_sees_the_scores_and_absent_ones_are_regressed():
    classifier = MultiblockClassifier(RGCCA(2), SVC()).fit(BLOCKS, CLASSES)
    own = scores(classifier, BLOCKS)
    assert_array_equal(classifier.predict(BLOCKS), SVC().fit(own, CLASSES).predict(own))
    assert not hasattr(classifier, "predict_proba")
    assert not hasattr(classifier, "coef_")
    one = {"block_1": BLOCKS["block_1"]}
    filled, marginal = (
        MultiblockRegressor(RGCCA(2), head).fit(BLOCKS, LATENT).predict(one)
        for head in (LinearRegression(), None)
    )
    assert_allclose(filled, marginal, atol=1e-9)


def test_rows_may_lack_a_block_or_the_outcome():
    blocks, y = {name: block.copy() for name, block in BLOCKS.items()}, LATENT[:, 0].copy()
    blocks["block_1"][:40] = blocks["block_2"][40:70] = y[-20:] = np.nan
    regressor = MultiblockRegressor(RGCCA(2, missing="mask")).fit(blocks, y)
    predicted = regressor.predict(blocks)
    assert_allclose(predicted[:40], regressor.predict({"block_2": blocks["block_2"][:40]}))
    complete = MultiblockRegressor(RGCCA(2)).fit(BLOCKS, LATENT[:, 0])
    assert regressor.score(BLOCKS, LATENT[:, 0]) > complete.score(BLOCKS, LATENT[:, 0]) - 0.02
    dropping = MultiblockRegressor(RGCCA(missing="drop")).fit(blocks, y)
    assert np.isfinite(dropping.predict(blocks)).sum() == 150


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_under_drop_a_row_is_predicted_from_the_cells_that_it_has(model):
    regressor = MultiblockRegressor(clone(model).set_params(missing="drop")).fit(BLOCKS, LATENT)
    gaps, means = BLOCKS["block_1"].copy(), BLOCKS["block_1"].copy()
    gaps[:, 5], means[:, 5] = np.nan, means[:, 5].mean()
    found, expected = (regressor.predict({"block_1": own}) for own in (gaps, means))
    assert r2_score(expected, found) > 0.99
    gaps[7] = np.nan
    with pytest.warns(UserWarning, match=r"Every value is missing in 1 row.*\b7\b"):
        assert_allclose(regressor.predict({"block_1": gaps})[7], LATENT.mean(axis=0))


@pytest.mark.parametrize("head", [None, LogisticRegression()], ids=repr)
def test_a_block_that_a_class_never_had_says_nothing_of_that_class(head):
    blocks = BLOCKS | {"block_2": np.where(CLASSES[:, None] == "top", np.nan, BLOCKS["block_2"])}
    classifier = MultiblockClassifier(RGCCA(2, missing="mask"), head).fit(blocks, CLASSES)
    both, alone = map(classifier.predict_proba, (BLOCKS, {"block_1": BLOCKS["block_1"]}))
    assert_allclose(both[:, 2], alone[:, 2], atol=1e-9)
    assert not hasattr(classifier, "coef_")
    if head is None:
        assert log_loss(CLASSES, both) < log_loss(CLASSES, alone)


@pytest.mark.parametrize("rule", ["mask", "mean", "drop"])
def test_score_passes_over_outcomes_that_are_unknown(rule):
    y = np.where(np.random.default_rng(0).random(LATENT.shape) < 0.1, np.nan, LATENT)
    regressor = MultiblockRegressor(RGCCA(2, missing=rule)).fit(BLOCKS, y)
    pairs = zip(y.T, regressor.predict(BLOCKS).T, ~np.isnan(y.T), strict=True)
    expected = np.mean([r2_score(truth[rows], own[rows]) for truth, own, rows in pairs])
    assert regressor.score(BLOCKS, y) == pytest.approx(expected)
    classes = pd.Series(CLASSES, LABELS).mask(np.arange(150) < 20)
    classifier = MultiblockClassifier(RGCCA(2, missing=rule)).fit(FRAMES, classes)
    expected = np.mean(classifier.predict(BLOCKS)[20:] == CLASSES[20:])
    assert classifier.score(FRAMES, classes) == classifier.score(FRAMES, classes[20:]) == expected


def test_score_counts_a_new_class_as_wrong_and_refuses_what_cannot_be_scored():
    classifier = MultiblockClassifier(RGCCA(2)).fit(BLOCKS, CLASSES)
    y = np.where(np.arange(150) < 30, "other", classifier.predict(BLOCKS))
    assert classifier.score(BLOCKS, y) == pytest.approx(0.8)
    with pytest.raises(ValueError, match="labels such as 0, but the classes are"):
        classifier.score(BLOCKS, np.arange(150) % 3)
    with pytest.raises(ValueError, match="missing or infinite value, at position 149"):
        classifier.score(BLOCKS, [*CLASSES[:-1], None])


def test_outcomes_are_matched_by_name_in_any_frame():
    y = pl.DataFrame({"u": LATENT[:, 0], "v": LATENT[:, 1]})
    regressor = MultiblockRegressor(RGCCA(2)).fit(BLOCKS, y)
    turned = y.with_columns(w=1.0)[["v", "w", "u"]]
    for other in (turned, turned.drop("w"), turned.drop("w").to_arrow()):
        assert regressor.score(BLOCKS, other) == pytest.approx(regressor.score(BLOCKS, LATENT))
    with pytest.raises(ValueError, match="'v' are missing"):
        regressor.score(BLOCKS, y.rename({"v": "w"}))


@pytest.mark.parametrize(
    ("container", "kind"),
    [
        (lambda y: pd.Series(y, dtype="Int64"), "i"),
        (lambda y: pd.DataFrame(y, dtype="int64[pyarrow]"), "i"),
        (lambda y: pd.Series(y, dtype="boolean"), "b"),
        (pl.Series, "i"),
        (list, "i"),
    ],
)
def test_classes_keep_their_type_beside_nulls(container, kind):
    y = container([None, *(CLASSES[1:] == "low").astype(int).tolist()])
    classifier = MultiblockClassifier(RGCCA(missing="mask")).fit(BLOCKS, y)
    assert classifier.classes_.dtype.kind == classifier.predict(BLOCKS).dtype.kind == kind


def test_predictions_keep_the_labels_of_rows_classes_and_outcomes():
    classifier = MultiblockClassifier(RGCCA(2)).fit(FRAMES, CLASSES)
    turned = {name: frame[::-1] for name, frame in FRAMES.items()}
    expected, found = classifier.predict_proba(BLOCKS), classifier.predict_proba(turned)
    assert_allclose(found.loc[LABELS, ["low", "middle", "top"]], expected)
    assert_allclose(found[::-1]["top"], found[:, 2][::-1])
    assert_array_equal(classifier.predict(turned), classifier.classes_[found.argmax(axis=1)])
    assert_array_equal(classifier.predict(turned)[LABELS], classifier.predict(BLOCKS))
    y = pd.DataFrame(LATENT, LABELS, ["u", "v"])
    regressor = MultiblockRegressor(RGCCA(2)).fit(FRAMES, y)
    arrays = {name: xr.DataArray(frame, dims=("row", name)) for name, frame in turned.items()}
    wanted = regressor.predict(BLOCKS)[3, 1]
    assert regressor.predict(turned).loc["r3", "v"] == pytest.approx(wanted)
    assert regressor.predict(arrays).sel(row="r3", outcome="v").item() == pytest.approx(wanted)
    asked = clone(regressor.set_output(transform="pandas")).fit(FRAMES, y).predict(Blocks(turned))
    assert asked.loc["r3", "v"] == pytest.approx(wanted)
    assert regressor.set_output(transform="polars").predict(BLOCKS)[3, "v"] == pytest.approx(wanted)
    assert type(regressor.set_output(transform="default").predict(FRAMES)) is np.ndarray


def test_scikit_learns_tools_take_labelled_blocks():
    classifier, y = MultiblockClassifier(RGCCA(2)), CLASSES == "low"
    found, expected = (
        [
            cross_val_predict(classifier, Blocks(blocks), y, cv=2, method="predict_proba"),
            CalibratedClassifierCV(classifier, cv=2).fit(Blocks(blocks), y).predict(Blocks(blocks)),
            get_scorer("neg_brier_score")(classifier.fit(blocks, y), blocks, y),
        ]
        for blocks in (FRAMES, BLOCKS)
    )
    for own, plain in zip(found, expected, strict=True):
        assert_allclose(own, plain)


@pytest.mark.parametrize(
    ("predictor", "y"),
    [
        (MultiblockRegressor(RGCCA(3, tau=0.2)), LATENT * [1, 1000] + 50),
        (MultiblockRegressor(RGCCA(2, sparsity=0.6), cross_fit=True), LATENT[:, 0]),
        (MultiblockRegressor(RGCCA(1), Ridge()), LATENT[:, :1]),
        (MultiblockRegressor(RGCCA(2, deflation="weights")), LATENT),
        (MultiblockRegressor(GCCA(2)), LATENT[:, 0]),
        (MultiblockRegressor(MGCCA(2)), LATENT),
        (MultiblockClassifier(RGCCA(2)), CLASSES),
        (MultiblockClassifier(RGCCA(2)), CLASSES == "low"),
        (MultiblockClassifier(RGCCA(2), LogisticRegression()), CLASSES == "low"),
    ],
)
def test_raw_coefficients_reproduce_the_predictions(predictor, y):
    blocks = [BLOCKS["block_1"] * [1, 1000, 1, 1000, 1, 1] + 30, BLOCKS["block_2"] - 7]
    if isinstance(predictor.model, MGCCA):
        blocks[1] = make_multiway(150, ((4, 3),)).blocks["block_1"] + 2
    predictor.fit(blocks, y)
    pairs = zip(blocks, predictor.coef_, strict=True)
    raw = sum(np.tensordot(block, coef, block.ndim - 1) for block, coef in pairs)
    expected = getattr(predictor, "decision_function", predictor.predict)(blocks)
    assert_allclose((raw + predictor.intercept_).squeeze(), expected.squeeze(), atol=1e-7)


def test_coefficients_carry_the_names_of_variables_and_outcomes():
    y = pd.DataFrame(LATENT, LABELS, ["u", "v"])
    regressor = MultiblockRegressor(RGCCA(2)).fit(FRAMES, y)
    raw = sum(FRAMES[name] @ coef for name, coef in regressor.coef_.items()) + regressor.intercept_
    assert_allclose(raw[["u", "v"]], regressor.predict(FRAMES))
    assert regressor.score(FRAMES, y[["v", "u"]]) == regressor.score(FRAMES, y) > 0.8
    assert regressor.fit(FRAMES, y.u).coef_["block_2"].index.equals(FRAMES["block_2"].columns)
    cube = [xr.DataArray(BLOCKS["block_1"].reshape(150, 3, 2), dims=("row", "band", "depth"))]
    coef = MultiblockClassifier(MGCCA()).fit(cube, CLASSES).coef_[0]
    assert coef.sel(outcome="top").dims == ("band", "depth")


def test_rows_are_matched_by_label_at_fit_predict_and_score():
    y = pd.Series(CLASSES, LABELS)
    mixed = FRAMES | {"block_2": FRAMES["block_2"][::-1]}
    expected = MultiblockClassifier(RGCCA(2)).fit(FRAMES, y)
    found = MultiblockClassifier(RGCCA(2)).fit(mixed, y.sample(frac=1, random_state=0))
    assert_allclose(found.predict_proba(mixed), expected.predict_proba(FRAMES))
    assert found.score(mixed, y[::-1]) == expected.score(FRAMES, y)


@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
@pytest.mark.parametrize("labels", [[30, 20, 10], [3.0, 2.0, 1.0], ["9", "5", "1"]])
def test_the_names_of_the_classes_change_nothing(model, labels):
    y = np.array(labels)[np.unique(CLASSES, return_inverse=True)[1]]
    renamed = MultiblockClassifier(model).fit(BLOCKS, y)
    expected = MultiblockClassifier(model).fit(BLOCKS, CLASSES).predict_proba(BLOCKS)
    assert renamed.classes_.tolist() == labels[::-1]
    assert_allclose(renamed.predict_proba(BLOCKS)[:, ::-1], expected, atol=1e-5)


def test_whole_weights_equal_repeated_rows():
    weights = np.arange(150) % 3
    rows, classifier = np.arange(150).repeat(weights), MultiblockClassifier(RGCCA(2))
    expected = classifier.fit(Blocks(BLOCKS)[rows], CLASSES[rows]).predict_proba(BLOCKS)
    assert_allclose(
        classifier.fit(BLOCKS, CLASSES, weights).predict_proba(BLOCKS), expected, atol=1e-6
    )


def test_levels_speak_of_the_blocks_and_not_of_the_outcome():
    survey = xgcca.datasets.make_survey(300)
    regressor = MultiblockRegressor(GCCA(2, levels="nominal")).fit(survey.blocks, survey.latent)
    assert regressor.score(survey.blocks, survey.latent) > 0.4


def test_a_wide_block_of_noise_does_not_drown_a_narrow_block_of_signal():
    rng = np.random.default_rng(0)
    y = np.arange(360) % 2
    blocks = Blocks([rng.normal(size=(360, 1000)), rng.normal(size=(360, 4)) + 1.5 * y[:, None]])
    default = MultiblockClassifier(RGCCA()).fit(blocks[:60], y[:60])
    in_sample = MultiblockClassifier(RGCCA(), cross_fit=False).fit(blocks[:60], y[:60])
    assert default.score(blocks[60:], y[60:]) > 0.87 > in_sample.score(blocks[60:], y[60:])
    assert log_loss(y[60:], default.predict_proba(blocks[60:])) < 0.3


@pytest.mark.parametrize(
    ("n_rows", "width", "n_components", "share"),
    [(400, 25, 1, 0.5), (200, 45, 2, 0.5), (60, 300, 8, 0.5), (400, 12, 2, 0.05)],
)
def test_probabilities_on_noise_are_nearly_the_classes_shares(n_rows, width, n_components, share):
    """The log loss is within 6% of the least possible. Without cross-fitting it is not."""
    rng, losses = np.random.default_rng(0), []
    y = np.arange(n_rows + 1000) % round(1 / share) == 0
    for _ in range(4):
        blocks = Blocks(list(rng.normal(size=(2, len(y), width))))
        fits = (
            MultiblockClassifier(RGCCA(n_components), cross_fit=own).fit(blocks[1000:], y[1000:])
            for own in ("auto", False)
        )
        losses.append([log_loss(y[:1000], own.predict_proba(blocks[:1000])) for own in fits])
    default, in_sample = np.mean(losses, axis=0) / log_loss(y, np.full(len(y), share))
    assert default < 1.06 < in_sample


def test_many_weak_outcomes_are_predicted_at_least_as_well_as_by_pls():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(520, 3))
    *blocks, y = (
        0.3 * factors @ rng.normal(size=(3, p)) + rng.normal(size=(520, p)) for p in (150, 100, 80)
    )
    y[:, 0] = factors[:, 0]
    blocks = Blocks(blocks)
    regressor = MultiblockRegressor(RGCCA(10)).fit(blocks[:120], y[:120])
    pls = PLSRegression(10).fit(np.asarray(blocks[:120]), y[:120])
    ours, theirs = (
        r2_score(y[120:], own, multioutput="raw_values")
        for own in (regressor.predict(blocks[120:]), pls.predict(np.asarray(blocks[120:])))
    )
    assert ours.mean() > theirs.mean() + 0.01
    assert ours[0] > theirs[0] - 0.02


def test_cross_fitting_keeps_repeated_subjects_together():
    rng = np.random.default_rng(0)
    groups = np.arange(30).repeat(4)
    block = rng.normal(size=(30, 200))[groups] + 0.1 * rng.normal(size=(120, 200))
    classifier = MultiblockClassifier(RGCCA()).fit([block], groups % 2, groups=groups)
    assert np.abs(classifier.predict_proba([rng.normal(size=(200, 200))]) - 0.5).mean() < 0.15


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_predictors_survive_saving_pickling_and_cross_validation(model, tmp_path):
    for predictor, y in [
        (MultiblockClassifier(model), CLASSES),
        (MultiblockRegressor(model), LATENT),
    ]:
        predictor.fit(FRAMES, y)
        xgcca.save(predictor, tmp_path / "model")
        for other in (xgcca.load(tmp_path / "model"), pickle.loads(pickle.dumps(predictor))):
            assert_array_equal(other.predict(FRAMES), predictor.predict(FRAMES))
        assert cross_val_score(predictor, Blocks(BLOCKS), y, cv=2).min() > 0.6
        assert not hasattr(model, "_fitted")
        with pytest.raises(NotFittedError):
            clone(predictor).predict(FRAMES)


def test_a_scikit_learn_head_cannot_be_saved(tmp_path):
    with pytest.raises(TypeError, match="head holds an object of type Ridge"):
        xgcca.save(MultiblockRegressor(RGCCA(), Ridge()).fit(BLOCKS, LATENT), tmp_path / "model")


@pytest.mark.parametrize(
    ("predictor", "y", "message"),
    [
        (MultiblockClassifier(RGCCA()), None, "requires y"),
        (MultiblockClassifier(RGCCA()), np.ones(150), "only one class"),
        (MultiblockClassifier(RGCCA()), LATENT[:, 0], "continuous"),
        (MultiblockClassifier(RGCCA(), cross_fit="yes"), CLASSES, "cross_fit"),
        (MultiblockClassifier(Ridge()), CLASSES, "needs an RGCCA.*not Ridge"),
        (MultiblockClassifier(RGCCA(superblock=True)), CLASSES, "superblock"),
        (MultiblockRegressor(RGCCA()), CLASSES, "holds classes"),
        (MultiblockRegressor(RGCCA()), np.append(LATENT[1:, 0], np.nan), "missing value"),
    ],
)
def test_bad_arguments_are_refused(predictor, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        predictor.fit(BLOCKS, y)
