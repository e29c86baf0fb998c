"""The selected variables and their similarity, against mixOmics and the definitions."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from analysis_cases import (
    BLOCKS,
    DATA,
    FRAMES,
    REFERENCE,
    left_by,
    needs_reference,
    read,
    standard,
    with_gaps,
)
from numpy.testing import assert_allclose

import xgcca

SPARSE = xgcca.RGCCA(2, n_nonzero=2).fit(FRAMES, DATA.latent[:, 0])


def test_the_table_lists_the_weights_other_than_zero():
    table = xgcca.selected_variables(SPARSE)
    assert table.groupby(["block", "component"]).size().tolist() == [2] * 6
    for row in table.itertuples():
        cell = row.variable, f"component_{row.component}"
        assert row.weight == SPARSE.weights_[row.block].loc[cell]
        assert row.loading == SPARSE.loadings_[row.block].loc[cell]
    assert (table.weight.abs().diff()[1::2] <= 0).all()


def test_tensors_and_networks_have_a_table_too():
    blocks = xgcca.datasets.make_multiway(40, [(4, 3), (5,)]).blocks
    model = xgcca.MGCCA().fit(blocks)
    first = xgcca.selected_variables(model).iloc[0]
    assert abs(model.weights_["block_1"][first.variable]) == abs(model.weights_["block_1"]).max()
    table = xgcca.selected_variables(xgcca.NGCANO(1, hidden=2, penalty=1e-2).fit(BLOCKS))
    assert (len(table), table.weight.count(), table.loading.count()) == (16, 0, 16)


def test_the_highest_class_is_taken_over_observed_cells():
    blocks, classes = with_gaps(9), pd.Series(np.random.default_rng(0).choice([*"abc"], 80))
    table = xgcca.selected_variables(xgcca.GCCA(1, missing="mask").fit(blocks), blocks, classes)
    best = {name: pd.DataFrame(x).groupby(classes).mean().idxmax() for name, x in blocks.items()}
    assert table.highest_in.tolist() == [
        best[row.block][row.variable] for row in table.itertuples()
    ]


def test_the_selected_values_are_the_datas():
    values = xgcca.selected_values(SPARSE, FRAMES, components=2)
    assert set(values) == set(xgcca.selected_variables(SPARSE).query("component == 2").variable)
    assert_allclose(values, standard(pd.concat(FRAMES.values(), axis=1)[values.columns]))
    blocks = with_gaps(9)
    values = xgcca.selected_values(xgcca.GCCA(missing="mask").fit(blocks), blocks)
    for (block, column), own in values.items():
        assert_allclose(own, standard(blocks[block][:, column]))


def test_all_components_give_the_correlations():
    frame = FRAMES["block_3"]
    matrix = xgcca.similarity(xgcca.GCCA(4).fit(dict(frame.items()))).matrix()
    pd.testing.assert_frame_equal(matrix, frame.corr())


def test_blocks_whose_signs_cannot_all_agree_keep_true_similarities():
    correlations = 1.4 * np.eye(3) - 0.4
    x = np.random.default_rng(0).multivariate_normal(np.zeros(3), correlations, 200)
    assert (xgcca.similarity(xgcca.RGCCA().fit(list(x.T))).edges(0).similarity < 0).all()


@pytest.mark.parametrize(("cutoff", "top"), [(0.8, None), (0, 25), (0.85, 10**6)])
def test_the_edges_are_the_matrixs_strong_pairs_between_blocks(cutoff, top):
    blocks = xgcca.datasets.make_linear(40, (700, 600, 30)).blocks
    result = xgcca.similarity(xgcca.RGCCA(2).fit(blocks))
    matrix, edges = result.matrix(), result.edges(cutoff, top)
    owners = matrix.index.get_level_values(0).to_numpy(str)
    between = matrix.to_numpy()[owners[:, None] < owners]
    strong = between[abs(between) >= cutoff]
    assert len(edges) > 10
    assert_allclose(edges.similarity, strong[np.argsort(-abs(strong))][:top])
    for edge in edges[:10].itertuples(index=False):
        assert matrix.loc[edge[:2], edge[2:4]] == pytest.approx(edge.similarity)


def test_many_variables_form_no_matrix():
    blocks = xgcca.datasets.make_linear(20, (12_000, 8_000)).blocks
    result = xgcca.similarity(xgcca.RGCCA(2).fit(blocks))
    tracemalloc.start()
    try:
        assert len(result.edges(0, 50)) == 50
        assert tracemalloc.get_traced_memory()[1] < 12_000 * 8_000 / 2
    finally:
        tracemalloc.stop()
    with pytest.raises(ValueError, match=r"20,000 variables is too large.*edges"):
        result.matrix()
    with pytest.raises(ValueError, match="Raise it, or give top"):
        result.edges(0)


@needs_reference
def test_the_similarity_is_mixomics_given_its_weights():
    blocks = {name: read(f"tcga_train_{name}") for name in ("mrna", "mirna", "protein")}
    weights = pd.read_csv(REFERENCE / "diablo" / "weights.csv", index_col=[0, 1])
    expected = pd.read_csv(REFERENCE / "diablo" / "similarity.csv", index_col=0)
    theirs = {
        name: weights.loc[name].reindex(x.columns, fill_value=0) for name, x in blocks.items()
    }

    class GivenWeights(xgcca.RGCCA):
        weights_ = theirs
        loadings_ = property(lambda _: {k: loadings_of(x, theirs[k]) for k, x in blocks.items()})

    # mixOmics shrinks the weights that it keeps, as a bound on their sum does.
    bounds = {name: list(own.abs().sum() / len(own) ** 0.5) for name, own in theirs.items()}
    for kind, tolerance in (GivenWeights, 6e-6), (xgcca.RGCCA, 0.03):
        model = kind.from_method("diablo", n_components=2, sparsity=bounds)
        matrix = xgcca.similarity(model.fit(blocks, read("tcga_train_subtype").subtype)).matrix()
        assert_allclose(matrix.loc[expected.index, expected.columns], expected, atol=tolerance)
        assert len(matrix) - 67 <= (kind is xgcca.RGCCA)


def loadings_of(frame, weights):
    x, (first, second) = standard(frame.to_numpy()), weights.to_numpy().T
    scores = np.c_[x @ first, left_by(x @ first, x) @ second]
    return x.T @ standard(scores) / len(x)
