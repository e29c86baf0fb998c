"""What users meet of covariates and labels: matching, gaps, errors, summaries and predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import xgcca
from xgcca import GCCA, MGCCA, NGCANO, RGCCA, Blocks, MultiblockClassifier, MultiblockRegressor

N = 120
PEOPLE = pd.Index([f"p{row}" for row in range(N)])
RNG = np.random.default_rng(0)
COVARIATES = pd.DataFrame({"age": RNG.normal(size=N), "sex": ["f", "m", "x"] * 40}, PEOPLE)
SIGNAL, SITE = RNG.normal(size=(N, 1)), pd.Series(np.repeat(list("abcd"), 30), PEOPLE)
FRAMES = {
    name: pd.DataFrame(
        SIGNAL + 2 * COVARIATES[["age"]].to_numpy() + RNG.normal(size=(N, p)), PEOPLE
    )
    for name, p in (("genes", 5), ("brain", 4))
}
ESTIMATORS = [GCCA(1), RGCCA(), MGCCA(), NGCANO(1, hidden=())]


def scores(model, blocks):
    return model.fit(blocks).scores_["genes"]


def test_blocks_are_a_mapping_of_their_blocks():
    for given in (FRAMES, list(FRAMES.values())):
        blocks = Blocks(given, COVARIATES)
        assert [len(own) for own in dict(blocks).values()] == [N, N]
        assert all(blocks[key] is own for key, own in blocks.items())
    assert Blocks(FRAMES).keys() == ["genes", "brain"]
    assert "genes" in Blocks(FRAMES)


def test_covariates_and_labels_are_matched_by_label_and_travel_with_the_rows():
    wanted = Blocks(FRAMES, COVARIATES, SITE)
    spare = COVARIATES[:2].rename(index=str.upper).assign(sex="unheard of")
    shuffled = Blocks(FRAMES, pd.concat([spare, COVARIATES[::-1]]), SITE.sample(frac=1))
    rows = np.r_[100:20:-1, 50]
    assert_allclose(scores(RGCCA(), shuffled[rows]), scores(RGCCA(), wanted[rows]))
    model = RGCCA().fit(wanted)
    turned = Blocks(FRAMES, COVARIATES[["sex", "age"]], SITE)
    assert_allclose(model.transform(turned)["genes"], model.scores_["genes"], atol=1e-12)


@pytest.mark.parametrize("how", ["a gap", "a missing row"])
def test_covariates_obey_the_missing_rule(how):
    age = COVARIATES[["age"]]
    holed = Blocks(FRAMES, age[3:] if how == "a missing row" else age[3:].reindex(PEOPLE))
    with pytest.raises(ValueError, match=r"NaN. in the covariates, column 'age', row 'p0'"):
        RGCCA().fit(holed)
    dropping = RGCCA(missing="drop")
    assert_allclose(scores(dropping, holed), scores(RGCCA(), Blocks(FRAMES, age)[3:]))
    assert dropping.transform(holed)["genes"].isna().sum().item() == 3
    filled = Blocks(FRAMES, age[3:].reindex(PEOPLE).fillna(age[3:].mean()))
    for missing in ("mean", "mask"):
        assert_allclose(scores(RGCCA(missing=missing), holed), scores(RGCCA(), filled))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_saved_model_adjusts_new_rows_and_refuses_them_without_covariates(estimator, tmp_path):
    blocks = Blocks(FRAMES, COVARIATES, SITE)
    model = clone(estimator).set_params(missing="mask").fit(blocks[:90])
    xgcca.save(model, tmp_path / "model.xgcca")
    loaded = xgcca.load(tmp_path / "model.xgcca")
    new = loaded.transform(blocks[90:])["genes"]
    assert_allclose(new, model.transform(blocks[90:])["genes"])
    assert abs(np.corrcoef(new.squeeze(), SIGNAL[90:, 0])[0, 1]) > 0.75
    for lacking in (FRAMES, Blocks(FRAMES, COVARIATES), Blocks(FRAMES, within=SITE)):
        with pytest.raises(ValueError, match=r"'age', 'sex' and the labels.*covariates=.*within="):
            loaded.transform(lacking)
    with pytest.raises(ValueError, match=r"'sex' has categories that training never saw.*'u'"):
        loaded.transform(Blocks(FRAMES, COVARIATES.assign(sex="u"), SITE))


def test_what_cannot_be_adjusted_for_is_refused_by_name():
    many = pd.DataFrame(RNG.normal(size=(N, 9)), PEOPLE).add_prefix("pc")
    with pytest.raises(ValueError, match=r"'pc0'.*'pc8' takes 10 degrees.*has 11 rows"):
        RGCCA().fit(Blocks(FRAMES, many)[:11])
    RGCCA().fit(Blocks(FRAMES, pd.concat([many.iloc[:, :3]] * 4, axis=1).to_numpy())[:11])
    with pytest.raises(ValueError, match="labels of within= takes 120 degrees"):
        RGCCA().fit(Blocks(FRAMES, within=PEOPLE))
    with pytest.raises(ValueError, match="within lacks 2 of the 120 row labels: 'p0', 'p1'"):
        Blocks(FRAMES, within=SITE[2:])
    with pytest.raises(ValueError, match="numbers of rows differ"):
        Blocks(FRAMES, np.ones(7))
    with pytest.raises(TypeError, match="adjust must be True or False"):
        RGCCA(adjust="genes").fit(Blocks(FRAMES, COVARIATES))
    with pytest.raises(ValueError, match="partial_fit cannot centre within labels"):
        RGCCA().partial_fit(Blocks(FRAMES, within=SITE))
    model = RGCCA().fit(Blocks(FRAMES, within=SITE))
    with pytest.raises(ValueError, match="alone in its label"):
        model.transform(Blocks(FRAMES, within=SITE)[:1])
    with pytest.warns(UserWarning, match="1 of these 31 rows are alone"):
        model.transform(Blocks(FRAMES, within=SITE)[:31])


def test_the_summary_says_what_was_removed():
    summary = RGCCA(adjust={"brain": False}).fit(Blocks(FRAMES, COVARIATES["age"])).summary()
    assert summary.facts["adjusted for"] == "the covariates 'age'"
    table, share = summary.tables[0], (FRAMES["genes"].corrwith(COVARIATES.age) ** 2).mean()
    column = table.header.index("removed by adjusting")
    assert [row[column] for row in table.rows] == [f"{share:.1%}", ""]


@pytest.mark.parametrize("estimator", [RGCCA(), GCCA(1)])
def test_a_confounded_outcome_is_predicted_at_chance_and_a_real_one_in_its_units(estimator):
    def predicted(predictor, blocks, y):
        return cross_val_score(predictor(estimator), blocks, y, cv=KFold(3)).mean()

    plain, adjusted = Blocks(FRAMES), Blocks(FRAMES, COVARIATES)
    confounded = COVARIATES.age + 0.3 * np.random.default_rng(1).normal(size=N)
    assert predicted(MultiblockRegressor, plain, confounded) > 0.6
    assert predicted(MultiblockRegressor, adjusted, confounded) < 0.05
    assert predicted(MultiblockClassifier, plain, confounded > 0) > 0.75
    assert predicted(MultiblockClassifier, adjusted, confounded > 0) < 0.62
    assert predicted(MultiblockRegressor, adjusted, 1000 + 50 * SIGNAL[:, 0]) > 0.75


def test_centring_within_studies_lets_a_new_study_be_predicted():
    shifts = 8 * np.random.default_rng(2).normal(size=(4, 5)).repeat(30, axis=0)
    blocks, y = [SIGNAL + shifts + np.random.default_rng(3).normal(size=(N, 5))], SIGNAL[:, 0]
    r2 = [
        cross_val_score(MultiblockRegressor(RGCCA()), own, y, groups=SITE, cv=GroupKFold(4)).mean()
        for own in (Blocks(blocks), Blocks(blocks, within=SITE.to_numpy()))
    ]
    assert r2[0] < 0.2 < 0.7 < r2[1]
