import numpy as np
import pytest
from numpy.testing import assert_allclose
from toy_estimator import RowSums

from xgcca.solvers.core.agreement import agreement, agreement_with_influence, block_correlations
from xgcca_backends import to_host


def test_correlations_match_numpy_for_each_member_pair_and_component(backend):
    rng = np.random.default_rng(0)
    scores = [rng.normal(size=(3, 40, width)) for width in (2, 1, 2)]
    counts, has = rng.integers(0, 3, (3, 40)), rng.random(40) < 0.7
    scores[2][:, ~has] = np.nan
    result = block_correlations(
        [backend.asarray(scores[0] * 1e200), *map(backend.asarray, scores[1:]), None],
        backend.asarray(counts, "float64"),
        [None, None, backend.asarray(has, "float64"), None],
    )
    result = to_host(result)
    for member, component, j, k in [(0, 0, 0, 1), (1, 0, 1, 2), (2, 1, 2, 0)]:
        rows = np.repeat(np.arange(40), counts[member] * (has if 2 in (j, k) else 1))
        pair = [scores[block][member, rows, component] for block in (j, k)]
        assert_allclose(result[member, component, j, k], np.corrcoef(pair)[0, 1])
    assert np.isnan(result[:, 1, 1]).all()
    assert np.isnan(result[..., 3]).all()


def test_a_constant_score_agrees_with_nothing():
    scores = [np.full((7, 1), 0.1), np.arange(7.0)[:, None]]
    assert block_correlations(scores)[0, 0, 1] == 0


def test_agreement_weighs_links_and_keeps_the_training_signs():
    held_out = np.array([[[1, -0.5, 0.2], [-0.5, 1, 0.9], [0.2, 0.9, 1]]])
    training = np.array([[[1, -0.8, -0.1], [-0.8, 1, 0.9], [-0.1, 0.9, 1]]])
    links = np.array([[1.0, 3, 1], [3, 1, 0], [1, 0, 1]])
    assert agreement(held_out, training, links) == pytest.approx((3 * 0.5 - 0.2) / 4)


def test_score_uses_the_rows_given_and_their_weights():
    rng = np.random.default_rng(1)
    x, z, counts = rng.normal(size=50), rng.normal(size=50), rng.integers(0, 3, 50)
    model = RowSums().fit([x], -x)
    assert model.score([z], -z) == pytest.approx(1)
    assert model.score([z], z) == pytest.approx(-1)
    expected = -np.corrcoef(x.repeat(counts), z.repeat(counts))[0, 1]
    assert model.score([x], z, sample_weight=counts) == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"two linked blocks.*and y"):
        model.score([x])


@pytest.mark.parametrize("has_gaps", [False, True])
def test_influence_is_the_slope_of_agreement_in_each_rows_weight(backend, has_gaps):
    rng = np.random.default_rng(2)
    common, weights = rng.normal(size=(2, 30, 1)), rng.uniform(0.5, 2, (2, 30))
    scores = [
        3 + sign * common + rng.normal(size=(2, 30, h)) for sign, h in [(1, 2), (-1, 2), (1, 1)]
    ]
    present = [None, *(rng.random((2, 30)) < 0.7).astype(float)] if has_gaps else [None] * 3
    links, training = rng.random((2, 3, 3)), block_correlations(scores)

    def value(own):
        return agreement(block_correlations(scores, own, present), training, links)

    found, influence = agreement_with_influence(
        [backend.asarray(block) for block in scores],
        backend.asarray(weights),
        [None if rows is None else backend.asarray(rows) for rows in present],
        backend.asarray(training),
        backend.asarray(links),
    )
    slopes = [
        (value(weights * (1 + h)) - value(weights * (1 - h))) / 2e-5 for h in 1e-5 * np.eye(30)
    ]
    assert_allclose(to_host(found), value(weights))
    assert_allclose(to_host(influence), np.transpose(slopes), atol=1e-9)
