"""`impute` and `correlations`, against what was hidden from the model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from xgcca import GCCA, MGCCA, NGCANO, RGCCA, Blocks

NOISE = 0.3


def planted(n=400, widths=(8, 6, 12)):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n, 2))
    blocks = [factors @ rng.normal(size=(2, p)) + NOISE * rng.normal(size=(n, p)) for p in widths]
    return [100 + 5 * block for block in blocks], factors


def error(filled, truth, lost):
    """In units of the noise, which no method can predict."""
    return np.sqrt(np.mean((np.asarray(filled, float) - truth)[lost] ** 2)) / (5 * NOISE)


@pytest.mark.parametrize(
    "model",
    [
        GCCA(2),
        RGCCA(2, missing="mask"),
        RGCCA(2, superblock=True, scale=False, missing="drop"),
        MGCCA(2, rank=[1, 1, 3], missing="mean"),
        NGCANO(2, hidden=()),
    ],
)
def test_gaps_absent_rows_and_whole_blocks_are_filled_nearly_as_well_as_possible(model):
    blocks, _ = planted()
    if isinstance(model, MGCCA):
        blocks[2] = blocks[2].reshape(-1, 3, 4)
    model.fit([block[:300] for block in blocks])
    truth = [block[300:] for block in blocks]
    lost = np.random.default_rng(1).random(truth[0].shape) < 0.2
    lost[:20] = True
    filled = model.impute([np.where(lost, np.nan, truth[0]), truth[1], None])
    assert_array_equal(filled[0][~lost], truth[0][~lost])
    assert_array_equal(filled[1], truth[1])
    assert error(filled[0], truth[0], lost) < 1.3
    assert error(filled[2], truth[2], ...) < 1.3


def test_unrelated_blocks_fill_each_other_with_their_means():
    rng = np.random.default_rng(0)
    blocks = [rng.normal(size=(600, 5)) for _ in "ab"]
    filled = RGCCA(2).fit([block[:500] for block in blocks]).impute([blocks[0][500:], None])
    assert filled[1].std() < 0.15


def test_what_was_adjusted_for_is_put_back():
    blocks, _ = planted()
    rng = np.random.default_rng(2)
    age, site = rng.normal(size=(400, 1)), np.arange(400) // 100
    blocks = [block + 20 * age + 30 * site[:, None] for block in blocks]
    model = RGCCA(2).fit(Blocks(blocks, age, site)[:300])
    lost = np.arange(100) % 4 == 0
    holed = [np.where(lost[:, None], np.nan, blocks[0][300:]), blocks[1][300:], blocks[2][300:]]
    filled = model.impute(Blocks(holed, age[300:], site[300:]))
    assert error(filled.blocks[0], blocks[0][300:], lost) < 1.3
    assert_array_equal(filled.within, site[300:])


@pytest.mark.parametrize("missing", ["raise", "mask"])
@pytest.mark.parametrize("make", [GCCA, lambda *a, **k: NGCANO(*a, hidden=(), **k)])
def test_frames_keep_their_labels_and_categories(make, missing):
    (a, b, _), factors = planted()
    people = pd.Index([f"p{row}" for row in range(400)], name="person")
    clinic = pd.DataFrame(a, people, list("abcdefgh"))
    clinic["sex"] = np.where(factors[:, 0] > 0, "f", "m")
    clinic["stage"] = pd.cut(factors[:, 1], [-9, -0.5, 0.5, 9], labels=["I", "II", "III"])
    blocks = {"clinic": clinic, "genes": pd.DataFrame(b, people)}
    model = make(2, missing=missing).fit(blocks)
    holed = clinic[50:].copy()
    holed.loc[people[50:100], ["sex", "stage"]] = None
    filled = model.impute({"genes": blocks["genes"], "clinic": holed[::-1]})["clinic"]
    pd.testing.assert_frame_equal(filled[100:], clinic[100:])
    assert (filled.sex == clinic.sex)[:100].mean() > 0.85
    assert (filled.stage == clinic.stage)[:100].mean() > 0.7
    with pytest.raises(ValueError, match="column 'sex' that the model has not seen: 'x'"):
        model.impute({"clinic": clinic.assign(sex="x")})


def test_other_containers_come_back_as_they_came():
    polars, xarray = pytest.importorskip("polars"), pytest.importorskip("xarray")
    (a, b, c), factors = planted(60)

    def held(a, b, c):
        cube = xarray.DataArray(c.reshape(60, 3, 4), {"time": [5, 6, 7]}, ("row", "time", "probe"))
        return [polars.from_numpy(a), sparse.csr_array(b), cube, a[:, 0].astype(np.float32)]

    model = MGCCA().fit(held(a, b, c), factors[:, 0])
    a[0, 0] = b[1, 1] = c[2, 2] = np.nan
    given = held(a, b, c)
    for got, own in zip(model.impute(given), given, strict=True):
        assert (type(got), got.shape) == (type(own), own.shape)
        assert np.isfinite(got.toarray() if sparse.issparse(got) else np.asarray(got)).all()
    assert list(model.impute(given)[2].time) == [5, 6, 7]


def test_correlations_are_those_of_the_scores_over_shared_rows():
    blocks, factors = planted()
    model = RGCCA(2, missing="mask").fit([block[:300] for block in blocks], factors[:300])
    new = [block[300:].copy() for block in blocks]
    new[1][:30] = np.nan
    scores = model.transform(new)
    for h, got in enumerate(model.correlations(new)):
        assert_allclose(got, pd.DataFrame(np.array(scores)[:, :, h].T).corr())
    assert model.correlations(new, factors[300:]).shape == (2, 4, 4)
    assert np.isnan(model.correlations([new[0], None, new[2]])[:, 1]).all()


def test_more_components_of_a_superblock_do_not_spoil_the_rows_that_lack_a_block():
    blocks, _ = planted()
    lost = np.arange(400) % 3 == 0
    holed = [np.where(lost[:, None], np.nan, blocks[0]), *blocks[1:]]
    for count in (2, 5):
        model = RGCCA.from_method("mfa", n_components=count, missing="mask").fit(holed)
        assert error(model.impute(holed)[0], blocks[0], lost) < 1.5
