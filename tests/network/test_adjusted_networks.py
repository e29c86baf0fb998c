"""With covariates or labels, networks are fitted to residuals."""

import numpy as np
import pandas as pd
import pytest
from network_cases import assert_same, curved, fit_briefly

import xgcca

N = 180
RNG = np.random.default_rng(0)
COVARIATES, LABELS = RNG.standard_normal((N, 2)), np.arange(N) % 3
BLOCKS = [b + COVARIATES @ RNG.normal(size=(2, 3)) + LABELS[:, None] for b in curved(N)]
SETTINGS = {"hidden": 4, "penalty": 1e-3}


def residuals(block, within=False):
    design = np.c_[COVARIATES, np.eye(3)[LABELS] if within else np.ones(N)]
    return block - design @ np.linalg.lstsq(design, block)[0]


@pytest.mark.parametrize("settings", [SETTINGS, {}, SETTINGS | {"n_pcs": 2}])
@pytest.mark.parametrize("within", [False, True])
def test_a_fit_equals_one_to_residuals(within, settings, backend):
    given = xgcca.Blocks(
        list(map(backend.asarray, BLOCKS)), covariates=COVARIATES, within=LABELS if within else None
    )
    model = fit_briefly(given, **settings)
    plain = fit_briefly([residuals(block, within) for block in BLOCKS], **settings)
    assert_same([*model.scores_, *model.loadings_], [*plain.scores_, *plain.loadings_], 1e-7)
    assert_same(model.transform(given).blocks, plain.scores_, 1e-7)


def test_each_draw_learns_its_own_adjustment():
    given = xgcca.Blocks(BLOCKS, covariates=COVARIATES, within=LABELS)
    counts = np.random.default_rng(1).integers(1, 4, (3, N)).astype(float)
    model = xgcca.NGCANO(max_iter=8)
    data = model._read(given)
    scores = model._refit(data, counts).scores(data)[1]
    assert_same(scores, [fit_briefly(given, 8, own).scores_[1] for own in counts], 1e-6)


def test_categories_are_adjusted_as_indicators():
    codes = np.digitize(BLOCKS[0][:, 0], [0, 2])
    frame = pd.DataFrame({"grade": pd.Categorical(codes), "size": BLOCKS[0][:, 1]})
    given = xgcca.Blocks([frame, *BLOCKS[1:]], covariates=COVARIATES)
    model = xgcca.NGCANO(hidden=(), penalty=0).fit(given)
    numbers = [np.c_[np.eye(3)[codes], BLOCKS[0][:, 1]], *BLOCKS[1:]]
    expected = xgcca.GCCA(2).fit(list(map(residuals, numbers)))
    assert_same(
        [model.eigenvalues_, model.variates_], [expected.eigenvalues_, expected.variates_], 1e-7
    )
    assert model.networks_[0].outputs([[2, 0.5]]).shape == (1, 2)
    curves = xgcca.bootstrap(model, given, n_resamples=5, random_state=0).curves
    assert curves[0].estimate.shape == (2, 21, 2)


def test_held_out_rows_keep_a_subject_whole():
    noise = list(np.random.default_rng(0).standard_normal((3, 160, 8)))
    model = xgcca.NGCANO().fit(xgcca.Blocks(noise, within=np.arange(160) // 2))
    assert abs(model.validation_.held_out) < 0.2


@pytest.mark.parametrize("kind", ["binary", "mostly zero"])
def test_discrete_columns_do_not_give_a_covariate_back(kind):
    rng = np.random.default_rng(0)
    age = rng.standard_normal((1600, 1))
    blocks = [age + rng.standard_normal((1600, 2)) for _ in "ab"]
    blocks = [1.0 * (b > 0) if kind == "binary" else np.maximum(b - 0.5, 0) for b in blocks]
    given = xgcca.Blocks(blocks, covariates=age)
    linear = xgcca.GCCA(1).fit(given[:800]).score(given[800:])
    assert xgcca.NGCANO(1).fit(given[:800]).score(given[800:]) < linear + 0.05
    with pytest.warns(UserWarning, match="read what was removed from block"):
        assert xgcca.NGCANO(1, hidden=16).fit(given[:800]).score(given[800:]) > linear + 0.3
