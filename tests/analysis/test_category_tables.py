"""`categories` and `describe`, against prince, SciPy and the definitions."""

import numpy as np
import pandas as pd
import pytest
from analysis_cases import BLOCKS, COUNTS, DATA, FRAMES, REPEATED, ROWS, needs_reference, read
from numpy.testing import assert_allclose
from scipy import stats

import xgcca

ITEMS = xgcca.datasets.make_survey(300, (3, 2, 4, 2, 5)).blocks
ANSWERS = pd.DataFrame(
    {name: np.array([*"abcdef"])[x[:, 0].astype(int)] for name, x in ITEMS.items()}
)


def mca(answers, **arguments):
    return xgcca.GCCA(3, missing="mask").fit(dict(answers.items()), **arguments)


def wide(table, column):
    names = table["item"] + "__" + table.category.astype(str)
    return table.assign(name=names).pivot(index="name", columns="component", values=column)


@pytest.mark.parametrize("name", [None, pytest.param("tea", marks=needs_reference)])
def test_mca_is_princes(name):
    prince = pytest.importorskip("prince")
    answers = ANSWERS if name is None else read(name)
    fitted, extra = answers[:250], answers[250:]
    theirs, model = prince.MCA(3, engine="scipy").fit(fitted), mca(fitted)
    table = xgcca.categories(model, dict(fitted.items()))
    coordinates = theirs.column_coordinates(fitted).sort_index()
    signs = np.sign((coordinates.to_numpy() * wide(table, "coordinate").to_numpy()).sum(axis=0))
    assert list(wide(table, "coordinate").index) == list(coordinates.index)
    assert_allclose(wide(table, "coordinate") * signs, coordinates, atol=1e-9)
    assert_allclose(
        wide(table, "contribution"), theirs.column_contributions_.sort_index(), atol=1e-9
    )
    assert_allclose(
        wide(table, "cos2"), theirs.column_cosine_similarities(fitted).sort_index(), atol=1e-9
    )
    assert_allclose(wide(table, "percent_inertia").iloc[0], theirs.percentage_of_variance_)
    assert_allclose(xgcca.inertia(model).percent, theirs.percentage_of_variance_)
    assert_allclose(xgcca.common_scores(model) * signs, theirs.row_coordinates(fitted), atol=1e-9)
    supplementary = xgcca.common_scores(model, dict(extra.items()))
    assert_allclose(supplementary * signs, theirs.row_coordinates(extra), atol=1e-9)


def test_the_items_eta2_average_to_the_eigenvalues():
    model = mca(ANSWERS)
    table = xgcca.categories(model, dict(ANSWERS.items()))
    assert len(table) == 3 * 16
    by_item = table.groupby(["component", "item"]).eta2.first().unstack()
    assert_allclose(by_item.mean(axis=1), model.eigenvalues_)


def test_weights_count_answers():
    counts = np.random.default_rng(0).integers(1, 4, 300)
    repeated = ANSWERS.loc[ANSWERS.index.repeat(counts)].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        xgcca.categories(mca(ANSWERS, sample_weight=counts), dict(ANSWERS.items())),
        xgcca.categories(mca(repeated), dict(repeated.items())),
    )


def test_a_missing_answer_leaves_the_row_out_of_its_item():
    answers = ANSWERS.mask(np.random.default_rng(0).random(ANSWERS.shape) < 0.1)
    model = mca(answers)
    table = xgcca.categories(model, dict(answers.items())).query(
        "item == 'item_3' and component == 2"
    )
    score = xgcca.common_scores(model).component_2
    groups = ((score - score.mean()) / score.std(ddof=0)).groupby(answers.item_3)
    assert_allclose(table[["count", "coordinate"]], groups.agg(["count", "mean"]))


def test_numbers_have_no_categories():
    with pytest.raises(ValueError, match='levels="nominal"'):
        xgcca.categories(xgcca.GCCA().fit(ITEMS), ITEMS)


def outside():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": 1e6 + DATA.latent[:, 0] + rng.normal(size=80)}, ROWS)
    frame["site"] = np.array(["x", "y", "z"])[np.digitize(DATA.latent[:, 1], [-0.5, 0.5])]
    frame["noise"] = rng.normal(size=80)
    return frame


def test_describe_gives_scipys_tests_on_the_rows_that_each_variable_has():
    model, frame = xgcca.RGCCA(2).fit(FRAMES), outside()
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.1)[5:]
    table = xgcca.describe(model, frame[::-1], block="block_2")
    assert list(table.variable.unique()) == list(frame)
    for row in table.itertuples():
        scores = model.scores_["block_2"][f"component_{row.component}"]
        values = frame[row.variable].dropna()
        own = ((scores - scores.mean()) / scores.std(ddof=0))[values.index]
        if row.variable != "site":
            assert_allclose((row.r, row.pvalue), stats.pearsonr(values, own), rtol=1e-7)
        elif pd.isna(row.category):
            test = stats.f_oneway(*(part for _, part in own.groupby(values)))
            between = own.groupby(values).transform("mean").var() / own.var()
            assert_allclose([row.eta2, row.pvalue, row.count], [between, test.pvalue, len(own)])
        else:
            inside, others = own[values == row.category], own[values != row.category]
            assert_allclose(
                [row.mean, row.pvalue], [inside.mean(), stats.ttest_ind(inside, others)[1]]
            )
    for _, family in table.groupby(table.category.isna()):
        assert_allclose(family.adjusted_pvalue, stats.false_discovery_control(family.pvalue))


def test_whole_weights_count_rows_and_the_scale_of_others_does_not_matter():
    frame = outside().reset_index(drop=True)

    def described(weights):
        return xgcca.describe(xgcca.GCCA(2).fit(BLOCKS, sample_weight=weights), frame)

    repeated = xgcca.describe(xgcca.GCCA(2).fit(REPEATED), frame.loc[frame.index.repeat(COUNTS)])
    pd.testing.assert_frame_equal(described(COUNTS), repeated)
    assert_allclose(described(COUNTS * 1000.1).pvalue, described(COUNTS / 1000).pvalue)


def test_a_constant_has_no_test_and_unmatched_rows_are_refused():
    model, frame = xgcca.GCCA(2).fit(FRAMES), outside()
    table = xgcca.describe(model, frame.assign(age=0.1, site="x"))
    assert table.pvalue.notna().tolist() == (table.variable == "noise").tolist()
    with pytest.raises(ValueError, match="no value for the rows 'row 0'"):
        xgcca.describe(model, frame.reset_index(drop=True))
    with pytest.raises(ValueError, match="each of the 80 rows"):
        xgcca.describe(model, np.ones(79))
