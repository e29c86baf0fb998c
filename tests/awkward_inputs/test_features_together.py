"""Settings and results keep one meaning, whichever estimator or wrapper they meet."""

import numpy as np
import pandas as pd
import pytest
from awkward_cases import simulate
from numpy.testing import assert_allclose

import xgcca
from xgcca import GCCA, NGCANO, RGCCA, MultiblockRegressor

NAMED, FACTORS = simulate(80)
BLOCKS = list(NAMED.values())
LINEAR = {"hidden": (), "penalty": 0}


def with_categories():
    first, second = (pd.DataFrame(block).add_prefix("x") for block in BLOCKS[:2])
    return [first.assign(site=list("nsew") * 20), second.assign(sex=list("fm") * 40)]


def test_score_weighs_blocks_alike_in_gcca_and_ngcano():
    blocks = [*BLOCKS[:2], np.random.default_rng(0).standard_normal((80, 3))]
    wanted = GCCA(1).fit(blocks[:2]).score(blocks[:2])
    for model in (GCCA(1), NGCANO(1, **LINEAR)):
        found = model.set_params(block_weights=[1, 1, 0]).fit(blocks).score(blocks)
        assert found == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("model", [GCCA(1, missing="mask"), NGCANO(1, missing="mask", **LINEAR)])
def test_a_row_that_no_block_has_gets_no_variate(model):
    blocks = [np.where(np.arange(80)[:, None] < 20, np.nan, block) for block in BLOCKS]
    variates = model.fit(blocks).variates_
    assert np.isnan(variates[:20]).all()
    assert np.sum(variates[20:] ** 2) == pytest.approx(1)


def test_a_list_by_block_gives_the_outcome_the_default():
    fit = lambda setting: RGCCA(scale_block=setting).fit(BLOCKS[:2], BLOCKS[2])  # noqa: E731
    assert_allclose(fit(["inertia"] * 2).criterion_, fit("inertia").criterion_)
    listed, named = (
        MultiblockRegressor(GCCA(1, tau=tau)).fit(BLOCKS[:2], FACTORS[:, 0]).predict(BLOCKS[:2])
        for tau in ([0.1, 0.2], {0: 0.1, 1: 0.2})
    )
    assert_allclose(listed, named)


def test_a_setting_of_the_reading_is_not_tuned_in_vain():
    with pytest.raises(ValueError, match="min_frequency"):
        xgcca.tune(GCCA(1), with_categories(), {"min_frequency": [20, None]})


def test_tables_name_the_level_of_a_binary_column():
    model = RGCCA().fit(with_categories())
    assert model.weights_[1].index[-1] == "sex=m"
    assert "sex=m" in list(xgcca.selected_variables(model)["variable"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_stability_is_drawn_for_categories_and_for_an_emptied_block():
    plt = pytest.importorskip("matplotlib.pyplot")
    noise = list(np.random.default_rng(0).standard_normal((2, 80, 9)))
    for blocks, n_variables in [(with_categories(), 9), (noise, 18)]:
        result = xgcca.stability_selection(
            RGCCA(n_nonzero=1), blocks, threshold=0.99, n_resamples=20, random_state=0
        )
        axes = np.ravel(xgcca.plot.stability(result))[0]
        assert f"of {n_variables}" in axes.get_title()
        plt.close(axes.figure)
