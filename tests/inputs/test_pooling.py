"""Rare categories, pooled on request."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xgcca

ANSWERS = {
    name: pd.Series(np.array(list("-abcd"))[item.ravel().astype(int)], name=name)
    for name, item in xgcca.datasets.make_survey(300, (4, 4, 3), random_state=0).blocks.items()
}
FIRST, SECOND, _ = ANSWERS


def with_rare(first, second):
    blocks = {name: item.copy() for name, item in ANSWERS.items()}
    blocks[FIRST][: len(first)], blocks[SECOND][: len(second)] = list(first), list(second)
    return blocks


@pytest.mark.parametrize("min_frequency", [5, 5 / 300])
@pytest.mark.parametrize("make", [xgcca.GCCA, lambda **more: xgcca.NGCANO(penalty=0, **more)])
def test_pooling_equals_recoding_by_hand(make, min_frequency, tmp_path):
    blocks = with_rare("xxyyzz", "pqrstu")
    model, by_hand = make(min_frequency=min_frequency).fit(blocks), with_rare("x" * 6, "x" * 6)
    assert_allclose(model.eigenvalues_, make().fit(by_hand).eigenvalues_, atol=1e-6)
    assert model.loadings_[FIRST].index[-1] == f"{FIRST}=x+y+z"
    assert model.loadings_[SECOND].index[-1] == f"{SECOND}=(rare)"
    xgcca.save(model, tmp_path / "model")
    scores = xgcca.load(tmp_path / "model").transform(blocks)[FIRST]
    assert_allclose(scores, model.scores_[FIRST], atol=1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_lone_rare_category_joins_the_next_rarest_and_takes_no_component():
    blocks = with_rare("x", "x")
    assert xgcca.GCCA().fit(blocks).variates_.abs().max(axis=None) > 0.9
    assert xgcca.GCCA(min_frequency=5).fit(blocks).variates_.abs().max(axis=None) < 0.3


def test_weights_count_as_rows():
    blocks, weights = with_rare("xy", ""), np.r_[9.0, 9.0, np.ones(298)]
    model = xgcca.GCCA(min_frequency=5).fit(blocks, sample_weight=weights)
    assert f"{FIRST}=x" in model.weights_[FIRST].index


@pytest.mark.parametrize("value", [0, -1, 1.5, "5%"])
def test_a_frequency_that_is_neither_count_nor_share_is_refused(value):
    with pytest.raises(ValueError, match="min_frequency"):
        xgcca.GCCA(min_frequency=value).fit(ANSWERS)
