"""The sign rule: blocks agree, scores rise with a response, and large entries are positive."""

import numpy as np
import pytest
from linear_cases import planted
from numpy.testing import assert_allclose

import xgcca
from xgcca.solvers.core.signs import upright
from xgcca_backends import to_host


def correlations(model, component):
    return np.corrcoef([scores[:, component] for scores in model.scores_])


def spectra(rng, direction=1):
    """A band in the middle of a long mode whose ends are noise, and the amount behind it."""
    amount, band = rng.uniform(0, 3, 40), np.exp(-0.5 * ((np.arange(30) - 20) / 3) ** 2)
    signal = direction * amount[:, None, None] * band[:, None] * np.linspace(1, 2, 8)
    return signal + 0.3 * rng.standard_normal(signal.shape), amount


def test_small_entries_have_no_say_and_the_last_breaks_a_tie(backend):
    vectors = np.zeros((4, 5000))
    vectors[0, :], vectors[0, 7] = -0.3, 0.9
    vectors[1, :6] = [0.91, -0.9, -0.9, -0.9, 0.1, 0.1]
    vectors[2:, :2] = [[0.7, -0.7 + 1e-7], [0.7, -0.7 - 1e-7]]
    for flip in (1, -1):
        signs = to_host(upright(backend.asarray(flip * vectors)))
        assert (flip * signs).ravel().tolist() == [1, -1, -1, -1]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scheme": "centroid", "n_nonzero": 3},
        {"superblock": True},
        {"connection": np.eye(4, k=1) + np.eye(4, k=-1)},
        {"connection": np.eye(4)[::-1] + np.eye(4)},
    ],
)
def test_linked_blocks_agree(seed, settings):
    blocks = planted(np.random.default_rng(seed), 80, (8, 6, 5, 7))
    model = xgcca.RGCCA(2, **settings).fit(blocks)
    for component in range(2):
        assert np.all(correlations(model, component)[model.connection_ > 0] > 0)


@pytest.mark.parametrize("scheme", ["horst", "factorial"])
@pytest.mark.parametrize("direction", [1, -1])
def test_scores_rise_with_the_response_though_the_blocks_oppose_each_other(scheme, direction):
    rng = np.random.default_rng(0)
    y, other = rng.standard_normal((2, 200))
    blocks = [(y + 2 * s * other)[:, None] + 0.1 * rng.standard_normal((200, 3)) for s in (1, -1)]
    connection = [[0, 0.1, 1], [0.1, 0, 1], [1, 1, 0]]
    model = xgcca.RGCCA(scheme=scheme, connection=connection).fit(blocks, direction * y)
    for scores in model.scores_:
        assert np.corrcoef(scores[:, 0], direction * y)[0, 1] > 0.3


@pytest.mark.parametrize("scheme", ["horst", "factorial"])
@pytest.mark.parametrize("n", [60, 5000])
def test_the_largest_loadings_are_positive_whatever_the_units_and_the_first_column(scheme, n):
    rng = np.random.default_rng(1)
    factor = rng.standard_normal((n, 1))
    blocks = [factor * [-0.2, 0, 2, 2] + rng.standard_normal((n, 4)) for _ in range(2)]
    for direction in (1, -1):
        scaled = [direction * block * [50, 1, 1, 1] for block in blocks]
        model = xgcca.RGCCA(tau=0, scale=False, scheme=scheme).fit(scaled)
        assert np.min([loadings[2:] for loadings in model.loadings_]) > 0.7


@pytest.mark.parametrize("seed", range(4))
def test_a_spectrum_is_upright_even_if_it_falls_with_the_response(seed):
    for direction in (1, -1):
        tensor, amount = spectra(np.random.default_rng(seed), direction)
        model = xgcca.MGCCA().fit([tensor], amount)
        band, profile = model.factors_[0]
        assert band[20, 0] > 0
        assert np.all(direction * profile > 0)
        assert np.corrcoef(model.scores_[0][:, 0], amount)[0, 1] > 0.9
        assert_allclose(model.weights_[0][..., 0], model.factor_weights_[0] * band * profile.T)


def test_blocks_agree_with_one_whose_weights_cannot_change_sign():
    tensor, amount = spectra(np.random.default_rng(0))
    opposed = -amount[:, None] + np.random.default_rng(1).standard_normal((40, 5))
    model = xgcca.MGCCA(nonnegative={1: True}).fit([opposed, tensor])
    assert model.weights_[1].min() >= 0
    assert correlations(model, 0).min() > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_the_gcca_method_has_the_signs_of_gcca(seed):
    blocks = planted(np.random.default_rng(seed), 60, (4, 5, 3))
    common = xgcca.RGCCA.from_method("gcca", n_components=3).fit(blocks).scores_[-1]
    assert_allclose(common / np.sqrt(60), xgcca.GCCA(3).fit(blocks).variates_, atol=1e-5)
