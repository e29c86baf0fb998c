import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import xgcca
from asv_bench.error_rates import study
from xgcca import GCCA, MGCCA, NGCANO, RGCCA, bootstrap
from xgcca.datasets import make_linear, make_multiway
from xgcca.inference.draws import Resampler
from xgcca.inference.matching import match_factors

BLOCKS = make_linear(80, (5, 4)).blocks
FRAMES = {name: pd.DataFrame(block).add_prefix("x") for name, block in BLOCKS.items()}


def test_equally_strong_components_are_matched_in_order_and_sign():
    rng = np.random.default_rng(0)
    factors = np.linalg.qr(rng.standard_normal((400, 2)))[0] * 20
    blocks = [factors.repeat(3, axis=1) + 0.3 * rng.standard_normal((400, 6)) for _ in range(2)]
    model = RGCCA(2, n_nonzero=3)
    weights = bootstrap(model, blocks, n_resamples=40, random_state=0, keep_draws=True).weights[0]
    assert np.all(np.sum(weights.draws * weights.estimate, axis=1) > 0.99)
    counts = Resampler.of(model._read(blocks), 0, True).draw(range(12))
    leads = [model.fit(blocks, sample_weight=own).weights_[0][0, 0] != 0 for own in counts]
    assert 0 < sum(leads) < 12


def test_terms_of_a_factorisation_are_matched_in_order_and_sign():
    rng = np.random.default_rng(0)
    observed = [rng.standard_normal((1, 1, 3, size)) for size in (8, 9)]
    signs = np.array([[1, -1, -1], [-1, -1, 1]])[..., None]
    drawn = [own[:, :, [2, 0, 1]] * sign for own, sign in zip(observed, signs, strict=True)]
    for matched, own in zip(match_factors(observed, drawn), observed, strict=True):
        assert_allclose(matched, own)


def test_a_block_of_noise_beside_two_that_agree_has_no_significant_variable():
    blocks = [*study(0, 150, [6, 6], [1.5])[0], np.random.default_rng(1).normal(size=(150, 2))]
    result = bootstrap(RGCCA(), blocks, n_resamples=200, random_state=0)
    assert np.all(result.weights[0].adjusted_pvalues[:2] == 1 / 201)
    assert np.all(result.loadings[2].adjusted_pvalues > 0.05)
    assert result.component_pvalues[0][0] == 1 / 201 < 0.05 < result.component_pvalues[2][0]
    assert result.correlations.adjusted_pvalues[0, 0, 1] < 0.05


def test_the_correlation_of_overfitted_noise_is_not_taken_for_real():
    own = bootstrap(RGCCA(), study(0, 30, [200, 200], [])[0], n_resamples=50, random_state=0)
    assert abs(own.correlations.estimate[0, 0, 1]) > 0.9
    assert own.correlations.lower[0, 0, 1] < 0 < own.correlations.upper[0, 0, 1]


def test_the_standard_error_of_a_plain_correlation_has_its_closed_form():
    result = bootstrap(GCCA(1), study(0, 2000, [1, 1], [1])[0], n_resamples=500, random_state=0)
    assert_allclose(result.correlations.standard_error[0, 0, 1], 0.75 / 2000**0.5, rtol=0.12)


def test_the_adjustment_is_benjamini_and_hochberg_s_within_a_component():
    blocks = study(0, 100, [12, 12], [1.5, 1])[0]
    weights = bootstrap(RGCCA(2), blocks, n_resamples=99, random_state=0).weights[0]
    own, adjusted = (np.sort(p, axis=0)[8:] for p in (weights.pvalues, weights.adjusted_pvalues))
    scaled = own * 12 / np.arange(9, 13)[:, None]
    assert_allclose(adjusted, np.minimum.accumulate(scaled[::-1])[::-1])


@pytest.mark.parametrize("model", [RGCCA(), GCCA(1), NGCANO(1, hidden=2, penalty=0.01)], ids=repr)
def test_draws_that_make_a_rare_column_constant_are_counted(model):
    blocks = [np.column_stack([np.arange(80) == 7, BLOCKS["block_1"]]), BLOCKS["block_2"]]
    result = bootstrap(model, blocks, n_resamples=20, random_state=0, keep_draws=True)
    lost = Resampler.of(model._read(blocks), 0, True).draw(range(20))[:, 7] == 0
    assert result.n_degenerate == lost.sum() > 0
    assert_array_equal(result.loadings[0].draws[:, 0, 0] == 0, lost)
    assert np.isfinite(result.loadings[0].lower).all()


def test_draws_that_lose_a_class_keep_its_column_and_stratifying_prevents_them():
    y = np.array(["a", "b"] * 39 + ["c", "c"])
    options = {"n_resamples": 40, "random_state": 0}
    result = bootstrap(RGCCA(), FRAMES, y, stratify=False, **options)
    counts = Resampler.of(RGCCA()._read(FRAMES, y), 0, False).draw(range(40))
    assert result.n_degenerate == np.sum(counts[:, -2:].sum(axis=1) == 0) > 0
    assert result.weights["response"].lower.shape == (2, 1)
    assert bootstrap(RGCCA(), FRAMES, y, **options).n_degenerate == 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_draws_that_reach_the_iteration_cap_are_counted():
    assert bootstrap(RGCCA(max_iter=1, tol=0), BLOCKS, n_resamples=5).n_unconverged == 5


def test_results_carry_the_labels_and_agree_with_the_table():
    result = bootstrap(RGCCA(2, superblock=True), FRAMES, n_resamples=20, random_state=0)
    for name, weights in result.model.weights_.items():
        pd.testing.assert_frame_equal(result.weights[name].estimate, weights, atol=1e-6)
    table = result.table().set_index(["quantity", "block", "variable", "component"])
    assert len(table) == 2 * 2 * (9 + 9) + 2 * 3 + 2
    rows = dict(zip(table.index, table.itertuples(), strict=True))
    lower = result.loadings["block_2"].lower.loc["x3", "component_2"]
    assert rows["loadings", "block_2", "x3", 2].lower == lower
    assert rows["correlations", "block_1", "block_2", 2].upper == result.correlations.upper[1, 0, 1]
    pvalue = result.weights["superblock"].pvalues.iloc[6, 0]
    assert rows["weights", "superblock", ("block_2", "x1"), 1].pvalue == pvalue
    assert result.table("weights", library="polars").shape == (36, 11)
    assert pickle.loads(pickle.dumps(result)).table().equals(result.table())


def test_labelled_rows_and_groups_are_matched_by_label():
    labels = [f"r{row}" for row in range(80)]
    frames = {name: frame.set_axis(labels) for name, frame in FRAMES.items()}
    groups, options = pd.Series(np.arange(80) // 3, labels), {"n_resamples": 9, "random_state": 0}
    mixed = frames | {"block_2": frames["block_2"][::-1]}
    expected = bootstrap(RGCCA(), frames, groups=groups, **options).table()
    found = bootstrap(RGCCA(), mixed, groups=groups.sample(frac=1, random_state=0), **options)
    pd.testing.assert_frame_equal(found.table(), expected)


def test_mode_factors_are_those_of_the_model_with_their_names():
    arrays = make_multiway(80, ((5, 4), (4, 3, 3)), noise=0.5).blocks
    dimensions = {"block_1": ("row", "band", "depth"), "block_2": ("row", "a", "b", "c")}
    blocks = {name: xr.DataArray(own, dims=dimensions[name]) for name, own in arrays.items()}
    model = MGCCA(2, rank={"block_1": 2}, n_init=1)
    result = bootstrap(model, blocks, n_resamples=8, random_state=0)
    for name, modes in result.model.factors_.items():
        for mode, factor in modes.items():
            xr.testing.assert_allclose(result.factors[name][mode].estimate, factor, atol=1e-5)
            assert result.factors[name][mode].upper.max() <= 1
    row = result.table("factors").query(
        "mode == 'depth' & variable == 3 & component == 2 & term == 1"
    )
    assert row.lower.item() == result.factors["block_1"]["depth"].lower[3, 2]


def test_the_band_of_a_curve_shows_a_planted_parabola():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 1))
    blocks = [x, x**2 + 0.05 * rng.standard_normal((300, 1))]
    model = NGCANO(1, hidden=[4, ()], penalty=1e-5, tol=1e-4)
    result = bootstrap(model, blocks, n_resamples=10, random_state=0)
    curve, inputs = result.curves[0], result.curve_inputs[0][0]
    assert abs(np.corrcoef(curve.estimate[0, :, 0], inputs**2)[0, 1]) > 0.99
    assert np.median(curve.upper - curve.lower) < 0.6
    assert_array_equal(result.table("curves").query("block == 0").input, inputs)
    with pytest.raises(AttributeError, match="has no 'weights'"):
        _ = result.weights


def test_principal_components_get_intervals_but_no_test_of_agreement():
    result = bootstrap(RGCCA.from_method("pca"), [BLOCKS["block_1"]], n_resamples=10)
    assert result.weights[0].pvalues is None
    assert np.all(result.table("weights").standard_error > 0)


@pytest.mark.parametrize("missing", ["mean", "mask"])
def test_the_kinetic_tensor_bootstraps_with_its_gaps(missing):
    data = pytest.importorskip("tensorly.datasets").load_kinetic()
    tensor = np.where(data.missing_values_position, np.nan, data.tensor)
    tensor = tensor[~np.isnan(tensor).all(axis=(1, 2, 3))]
    assert np.isnan(tensor).any()
    model = MGCCA(missing=missing, n_init=1)
    result = bootstrap(model, [tensor[..., :30], tensor[..., 30:]], n_resamples=4, random_state=0)
    for factor in result.factors[0]:
        assert np.all(np.isfinite(factor.lower) & (factor.standard_error < 0.1))
    assert abs(result.correlations.estimate[0, 0, 1]) > 0.9


def test_memory_does_not_grow_with_the_draws():
    blocks, peaks = study(0, 20, [1500, 500], [3])[0], []
    for count in (8, 80):
        tracemalloc.start()
        bootstrap(GCCA(1, tau=0.5), blocks, n_resamples=count, batch_size=4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_extreme_units_change_nothing(scale):
    def lower(blocks):
        result = bootstrap(RGCCA(2), blocks, n_resamples=10, random_state=0)
        return np.append(result.weights["block_1"].lower, result.correlations.lower)

    assert_allclose(lower({k: v * scale for k, v in BLOCKS.items()}), lower(BLOCKS), atol=1e-6)


@pytest.mark.parametrize(
    "run",
    [
        lambda model: bootstrap(model, BLOCKS, n_resamples=3),
        lambda model: xgcca.permutation_test(model, BLOCKS, n_permutations=3),
        lambda model: xgcca.stability_selection(model, BLOCKS, n_resamples=3),
        lambda model: xgcca.tune(model, BLOCKS, {"sparsity": [0.6, 1.0]}, cv=2),
    ],
)
def test_the_model_is_left_as_it_was(run):
    for model in (RGCCA(sparsity=0.8), RGCCA(sparsity=0.8).fit(make_linear(30, (3, 3)).blocks)):
        before = dict(vars(model))
        run(model)
        assert vars(model).keys() == before.keys()
        assert all(vars(model)[name] is value for name, value in before.items())
    with pytest.raises(TypeError, match="must be an xgcca estimator"):
        run(RGCCA)
    with pytest.raises(ValueError, match="was fitted with y"):
        run(RGCCA().fit(BLOCKS, np.arange(80.0)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_resamples": 1}, "at least 2"),
        ({"n_resamples": 10.5}, "n_resamples must be a whole number"),
        ({"level": 95}, "level must be a number from 0 to 1"),
        ({"level": 1}, "strictly between"),
        ({"batch_size": 0}, "batch_size"),
        ({"random_state": "seed"}, "random_state"),
        ({"groups": np.arange(80) % 2}, "only 2 groups"),
        ({"groups": np.arange(79)}, "79"),
        ({"n_resamples": 10**9}, "at most 1000000"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap(RGCCA(), BLOCKS, **options)


def test_draws_that_would_not_fit_in_memory_are_refused_at_once():
    with pytest.raises(ValueError, match="keep_draws=False"):
        bootstrap(RGCCA(), study(0, 10, [10**5, 2], [])[0], n_resamples=10**6, keep_draws=True)


def test_intervals_reach_weights_that_noise_columns_have_diluted():
    own = bootstrap(RGCCA(), study(0, 100, [1200, 60], [1])[0], n_resamples=40, random_state=0)
    weights, truth = own.weights[0], 20**-0.5
    assert weights.estimate[:20].mean() < 0.7 * truth
    assert np.mean((weights.lower[:20] < truth) & (truth < weights.upper[:20])) >= 0.9
    assert 0 < weights.lower[:20].min() < weights.upper[:20].max() < 1.6 * truth


def test_only_a_non_negative_mode_has_its_limits_kept_above_zero():
    rng = np.random.default_rng(0)
    y, band = rng.uniform(0, 3, 40), np.exp(-0.5 * (np.arange(12) - 8) ** 2)
    tensor = np.multiply.outer(y, np.outer(band, [0, 1, 2])) + 0.3 * rng.normal(size=(40, 12, 3))
    options = {"n_resamples": 20, "random_state": 0}
    first, second = bootstrap(MGCCA(nonnegative=[{1: True}]), [tensor], y, **options).factors[0]
    assert first.lower.min() == 0 > second.lower.min()
    assert bootstrap(MGCCA(nonnegative=True), [tensor], y, **options).weights[0].lower.min() == 0


def test_components_of_equal_strength_are_reported_and_others_are_not():
    rng = np.random.default_rng(0)
    factors = np.linalg.qr(rng.standard_normal((300, 3)))[0] * 300**0.5
    blocks = [factors.repeat([8, 3, 3], axis=1) + rng.standard_normal((300, 14)) for _ in range(2)]
    with pytest.warns(UserWarning, match="Components 2 and 3 are too close"):
        result = bootstrap(RGCCA(5), blocks, n_resamples=60, random_state=0)
    assert result.close_components == [(2, 3)]


def test_single_variables_do_not_agree_in_a_component_of_noise():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=300) + rng.normal(size=(8, 300))
    result = bootstrap(GCCA(2), list(columns), n_resamples=59, random_state=0)
    first, second = np.transpose(result.component_pvalues)
    assert first.max() == 1 / 60 < 0.05 < second.min()
