"""Each generator's stated truth is what plain NumPy finds in its blocks."""

import numpy as np
import pytest

from xgcca import datasets

GENERATORS = [getattr(datasets, name) for name in datasets.__all__ if name.startswith("make_")]


def regression(latent, block):
    """Least-squares loadings (cells, components) and the residual's standard deviation."""
    cells = block.reshape(len(block), -1)
    loadings = np.linalg.lstsq(latent, cells)[0]
    return loadings.T, (cells - latent @ loadings).std()


@pytest.mark.parametrize("make", GENERATORS)
def test_the_seed_decides_the_data(make):
    first, again, other = (make(random_state=seed).blocks for seed in (1, 1, 2))
    for name, block in first.items():
        assert block.dtype == np.float64
        assert np.array_equal(block, again[name])
        assert not np.array_equal(block, other[name])


def test_linear_loadings_and_noise():
    data = datasets.make_linear(20_000, (12, 4), n_components=3, n_informative=5, noise=0.5)
    for name, block in data.blocks.items():
        loadings, spread = regression(data.latent, block)
        np.testing.assert_allclose(loadings, data.patterns[name][0], atol=0.02)
        assert spread == pytest.approx(0.5, rel=0.02)
    assert data.patterns["block_1"][0].any(axis=1).tolist() == [True] * 5 + [False] * 7


def test_multiway_loadings_are_outer_products():
    data = datasets.make_multiway(30, [(5, 4, 3)], noise=0)
    loadings = regression(data.latent, data.blocks["block_1"])[0]
    outer = np.einsum("ih,jh,kh->ijkh", *data.patterns["block_1"]).reshape(60, 2)
    np.testing.assert_allclose(loadings, outer * 60**0.5 * [1, 0.7], atol=1e-10)


def test_nonlinear_blocks_are_waves_that_a_line_fits_badly():
    data = datasets.make_nonlinear(noise=0)
    for name, block in data.blocks.items():
        for column, angle in zip(block.T, data.patterns[name][0] @ data.latent.T, strict=True):
            assert regression(np.stack([np.sin(angle), np.cos(angle)], 1), column)[1] < 1e-10
        assert regression(data.latent, block - block.mean(axis=0))[1] > 0.4


def test_survey_answers_follow_the_logit_model():
    data = datasets.make_survey(50_000, [4], noise=0.7)
    odds = np.exp(data.latent @ data.patterns["item_1"][0].T / 0.7)
    surprise = (data.blocks["item_1"] == [1, 2, 3, 4]) - odds / odds.sum(axis=1, keepdims=True)
    assert np.abs(data.latent.T @ surprise / 50_000).max() < 0.01


def arm_difference(study):
    block = study.blocks["2 h"]
    return block[study.treated].mean(axis=0) - block[~study.treated].mean(axis=0)


def test_raman_arms_differ_by_the_band_and_profile():
    study = datasets.make_raman(noise=0)
    assert study.volunteers[study.treated].tolist() == study.volunteers[~study.treated].tolist()
    difference = arm_difference(study)
    assert study.band @ difference @ study.profile > 0.99 * np.linalg.norm(difference)


def test_raman_is_noisy_enough_for_structure_to_matter():
    study = datasets.make_raman()
    difference = arm_difference(study)
    left, _, right = np.linalg.svd(difference, full_matrices=False)
    assert study.band @ difference @ study.profile < 0.7 * np.linalg.norm(difference)
    assert 0.8 < (study.band @ left[:, 0]) * (study.profile @ right[0]) < 0.95


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (datasets.make_linear, {"n_features": 10}, "n_features needs one entry for each block"),
        (datasets.make_linear, {"n_informative": 1}, "n_informative .* at least 2"),
        (datasets.make_multiway, {"shapes": [(5, 1)]}, "shapes .* at least 2"),
        (datasets.make_nonlinear, {"n_samples": 2.5}, "n_samples takes whole numbers"),
        (datasets.make_raman, {"noise": np.nan}, "noise must be"),
        (datasets.make_survey, {"n_categories": [3, 1]}, "n_categories .* at least 2"),
    ],
)
def test_impossible_settings_are_named(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**arguments)
