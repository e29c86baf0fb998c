"""Missing data and row weights, through every estimator."""

import numpy as np
import pandas as pd
import pytest
from awkward_cases import (
    arrays,
    assert_same_directions,
    assert_same_scores,
    correlation,
    estimators,
    every_estimator,
    every_sweeping_estimator,
    frames,
    simulate,
)
from numpy.testing import assert_allclose, assert_array_equal
from tensorly.datasets import load_kinetic

import xgcca


def with_gaps(blocks, share, seed=0):
    rng = np.random.default_rng(seed)
    return {k: np.where(rng.random(b.shape) < share, np.nan, b) for k, b in blocks.items()}


@every_estimator
def test_nan_is_refused_by_default_with_the_other_rules(make):
    blocks = frames()
    blocks["b"].loc["s9", "b1"] = np.nan
    for call in (make().fit, make().fit(frames()).transform):
        with pytest.raises(ValueError, match=r"block 'b', column 'b1'.*mask.*mean.*drop"):
            call(blocks)


@every_estimator
def test_drop_fits_the_complete_rows(make):
    blocks = with_gaps(arrays(), 0.02)
    complete = ~np.isnan(np.hstack(list(blocks.values()))).any(axis=1)
    model = make(missing="drop").fit(blocks, sample_weight=1 + np.arange(60) % 2)
    expected = make().fit(
        {name: block[complete] for name, block in blocks.items()},
        sample_weight=(1 + np.arange(60) % 2)[complete],
    )
    assert_same_scores(model.scores_, expected.scores_)
    assert_array_equal(model.dropped_rows_, np.flatnonzero(~complete))
    for name, scores in model.transform(blocks).items():
        assert_array_equal(np.isnan(scores[:, 0]), np.isnan(blocks[name]).any(axis=1))
        assert_allclose(scores[complete], model.scores_[name], atol=1e-9)


@estimators("RGCCA", "MGCCA", "GCCA", "linear NGCANO")
def test_mean_fills_in_the_training_means(make):
    blocks = with_gaps(arrays(), 0.1)
    means = {name: np.nanmean(block, axis=0) for name, block in blocks.items()}
    filled = {name: np.where(np.isnan(b), means[name], b) for name, b in blocks.items()}
    # Later components differ where gaps stay at zero through deflation, as in R.
    model = make(1, missing="mean").fit(blocks)
    assert_same_directions(model.scores_, make(1).fit(filled).scores_)
    first_rows = model.transform({name: block[:5] for name, block in blocks.items()})
    assert_same_scores(first_rows, {k: s[:5] for k, s in model.transform(filled).items()}, 1e-9)


@every_estimator
@pytest.mark.parametrize("rule", ["mean", "mask"])
def test_transform_of_the_training_rows_gives_their_scores(make, rule):
    blocks = with_gaps(arrays(), 0.1)
    blocks["a"][:4] = np.nan
    model = make(missing=rule).fit(blocks)
    assert_same_scores(model.transform(blocks), model.scores_, atol=1e-8)


@every_estimator
def test_a_row_absent_from_a_block_has_no_score_there(make):
    blocks, factors = simulate(n=200)
    blocks["a"][:50] = np.nan
    scores = make(missing="mask").fit(blocks).scores_
    assert_array_equal(np.isnan(scores["a"]), np.isnan(blocks["a"][:, :2]))
    assert np.isfinite([scores["b"], scores["c"]]).all()
    assert correlation(scores["a"][50:, 0], factors[50:, 0]) > 0.9


@every_estimator
def test_a_row_absent_from_one_of_two_blocks_leaves_that_block_as_without_it(make):
    blocks = arrays(widths=(4, 3))
    # Two copies of the rows, so that the other block's moments are the same with either.
    doubled = {
        "a": np.vstack([blocks["a"], blocks["a"] * np.nan]),
        "b": np.tile(blocks["b"], (2, 1)),
    }
    scores = make(missing="mask").fit(doubled).scores_
    assert_same_directions({k: s[:60] for k, s in scores.items()}, make().fit(blocks).scores_, 1e-3)


@estimators("GCCA", "linear NGCANO", "NGCANO")
def test_the_common_score_uses_the_blocks_that_a_row_has(make):
    blocks, factors = simulate(n=200)
    blocks["a"][:50] = np.nan
    model = make(missing="mask").fit(blocks)
    assert correlation(model.variates_[:50, 0], factors[:50, 0]) > 0.9
    others = model.transform_variates({name: blocks[name][:50] for name in "bc"})
    assert_allclose(model.transform_variates(blocks)[:50], others, atol=1e-9)
    assert_allclose(others, model.variates_[:50], atol=1e-6)
    assert np.isnan(model.transform_variates({"a": blocks["a"]})[:50]).all()


@every_sweeping_estimator
def test_the_superblock_scores_a_row_from_the_blocks_that_it_has(make):
    blocks, factors = simulate(n=200)
    blocks["a"][:50] = np.nan
    scores = make(tau=1.0, superblock=True, missing="mask").fit(blocks).scores_
    assert correlation(scores["superblock"][:50, 0], factors[:50, 0]) > 0.9


@every_estimator
def test_mask_recovers_a_signal_better_than_mean_filling(make):
    blocks, factors = simulate(n=150, widths=(8, 8, 8), noise=0.3)

    def misfit(rule):
        scores = make(missing=rule).fit(with_gaps(blocks, 0.3)).scores_["a"]
        return np.linalg.lstsq(np.column_stack([scores, np.ones(150)]), factors)[1].sum()

    assert misfit("mask") < 0.8 * misfit("mean")


def test_mask_recovers_a_tensors_signal_better_than_mean_filling():
    truth = xgcca.datasets.make_multiway(80, ((8, 5), (6, 4)), n_components=1, noise=0.2)

    def misfit(rule):
        model = xgcca.MGCCA(1, missing=rule, random_state=0).fit(with_gaps(truth.blocks, 0.4))
        return 1 - correlation(model.scores_["block_1"], truth.latent)

    assert misfit("mask") < 0.5 * misfit("mean")


@every_estimator
@pytest.mark.parametrize("items_per_block", [1, 4])
@pytest.mark.parametrize("rule", ["mean", "mask"])
def test_respondents_who_skip_the_same_items_do_not_become_an_axis(make, items_per_block, rule):
    survey = xgcca.datasets.make_survey(300, (4,) * 12)
    items = pd.DataFrame(np.hstack(list(survey.blocks.values())))
    items.iloc[:8, :6] = np.nan
    items = items.astype("category")
    blocks = [items.iloc[:, j : j + items_per_block] for j in range(0, 12, items_per_block)]
    model = make(missing=rule)
    if "tol" in model.get_params():
        model.set_params(tol=1e-5)
    scores = np.nan_to_num(np.stack(model.fit(blocks).scores_))
    # An axis of their own would put nearly all of its variance on these 8 rows of 300.
    assert np.max((scores[:, :8] ** 2).sum(axis=(0, 1)) / (scores**2).sum(axis=(0, 1))) < 0.08


@every_estimator
@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
def test_whole_weights_equal_repeated_rows(make, rule):
    counts = np.random.default_rng(1).integers(0, 4, 60)
    blocks = with_gaps(arrays(), 0.0 if rule == "raise" else 0.03)
    labels = np.where(arrays()["b"][:, 0] > 0, "up", "down").astype(object)
    labels[counts.argmin()] = "only where the weight is 0"
    blocks["a"] = pd.DataFrame(blocks["a"]).assign(label=labels)
    repeated = {k: np.asarray(b).repeat(counts, axis=0) for k, b in blocks.items()}
    model = make(missing=rule).fit(blocks, sample_weight=counts)
    expected = make(missing=rule).fit(repeated)
    assert_same_scores(model.transform(repeated), expected.transform(repeated), atol=1e-4)


@every_sweeping_estimator
@pytest.mark.parametrize(
    "settings", [{"tau": 0.5, "ddof": 1}, {"tau": "optimal"}, {"tau": 1.0, "sparsity": 0.7}]
)
@pytest.mark.parametrize("widths", [(4, 3, 5), (150, 3, 5)], ids=["tall", "wide"])
def test_whole_weights_equal_repeated_rows_when_regularised(make, settings, widths):
    counts, blocks = np.random.default_rng(1).integers(0, 4, 60), arrays(widths=widths)
    model = make(**settings).fit(blocks, sample_weight=counts)
    expected = make(**settings).fit({k: b.repeat(counts, axis=0) for k, b in blocks.items()})
    assert_same_scores(model.weights_, expected.weights_, atol=1e-4)
    assert_same_scores(model.scores_, expected.transform(blocks), atol=1e-4)


@pytest.fixture(scope="module")
def halves():
    kinetic = load_kinetic()
    tensor = np.where(kinetic.missing_values_position, np.nan, kinetic.tensor)
    return {"early": tensor[..., :30], "late": tensor[..., 30:]}


def test_the_kinetic_fluorescence_tensor_bootstraps(halves):
    model = xgcca.MGCCA(1, missing="mask", n_init=1)
    result = xgcca.bootstrap(model, halves, n_resamples=5, random_state=0, progress=False)
    assert (result.weights["late"].standard_error > 0).all()
    assert result.correlations.mean[0, 0, 1] > 0.9


@pytest.mark.parametrize("rule", ["mean", "drop", "mask"])
def test_the_kinetic_fluorescence_tensor_fits_and_transforms(halves, rule):
    model = xgcca.MGCCA(2, missing=rule, n_init=1).fit({k: b[:48] for k, b in halves.items()})
    assert model.weights_["late"].shape == (12, 10, 30, 2)
    held_out = {name: block[48:] for name, block in halves.items()}
    scores = model.transform(held_out)
    assert np.isfinite(scores["late"]).all() == (rule != "drop")
    complete = np.isfinite(scores["early"] + scores["late"])[:, 0]
    assert correlation(scores["early"][complete, 0], scores["late"][complete, 0]) > 0.95


def related(n, widths, seed=0):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(n, 1))
    return [factor * rng.normal(size=p) + rng.normal(size=(n, p)) for p in widths], factor[:, 0]


@pytest.mark.parametrize("missing", ["drop", "mean", "mask"])
def test_partial_fit_refuses_what_later_batches_would_have_changed(missing):
    (a, b), _ = related(90, (3, 3))
    sited = [pd.DataFrame(a).assign(site=np.repeat(["n", "s", "w"], 30)), pd.DataFrame(b)]
    model = xgcca.RGCCA(missing=missing).partial_fit([block[:60] for block in sited])
    with pytest.raises(ValueError, match="column 'site' that the model has not seen: 'w'"):
        model.partial_fit([block[60:] for block in sited])
    if missing != "drop":
        a[70, 1] = np.nan
        begun = xgcca.GCCA(missing=missing).partial_fit([a[:60], b[:60]])
        for model in (begun, xgcca.GCCA(missing=missing)):
            with pytest.raises(ValueError, match="cannot fill the gaps in block 0"):
                model.partial_fit([a[60:], b[60:]])


@pytest.mark.parametrize("missing", ["mean", "mask"])
@pytest.mark.parametrize("make", [xgcca.RGCCA, xgcca.GCCA])
def test_a_column_that_a_fold_never_sees_takes_no_part_there(make, missing):
    (a, b), _ = related(60, (4, 4))
    a[2:, 0] = np.nan
    settings = {"cv": [(np.arange(20, 60), np.arange(20))], "progress": False}
    scores = [
        xgcca.tune(make(1, missing=missing), [own, b], {"tau": [0.0]}, **settings).best_score_
        for own in (a, a[:, 1:])
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


def test_under_drop_a_new_row_with_gaps_is_predicted_from_its_other_cells():
    (block,), y = related(300, (40,))
    model = xgcca.MultiblockRegressor(xgcca.RGCCA(missing="drop")).fit([block], y)
    holed = np.where(np.arange(40) % 2, block, np.nan)
    slope = np.polyfit(model.predict([block]), model.predict([holed]), 1)[0]
    assert slope == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("missing", ["drop", "mean", "mask"])
def test_cells_that_no_sample_has_take_no_part(missing):
    rng = np.random.default_rng(0)
    amount, peak = rng.uniform(0, 3, 80), np.exp(-0.5 * ((np.arange(12) - 7) / 2) ** 2)
    whole = amount[:, None, None] * np.outer(peak, [1, 2, 3, 2]) + 0.1 * rng.normal(
        size=(80, 12, 4)
    )
    is_band = np.abs(np.arange(12)[:, None] - np.arange(4) - 5) < 1
    banded = np.where(is_band, np.nan, whole)
    model = xgcca.MGCCA(missing=missing).fit([banded], amount)
    assert len(model.scores_[0]) == 80
    assert_allclose(model.transform([whole])[0], model.scores_[0], atol=1e-10)
    assert np.isnan(model.impute([banded])[0][:, is_band]).all()
