"""A sparse block gives the results of its dense copy, however it is held."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import scale_cases as cases
from scipy import sparse
from sklearn.model_selection import KFold, cross_val_score

import xgcca
from xgcca.solvers.linear.data import preprocessing

anndata = pytest.importorskip("anndata")

RNG = np.random.default_rng(0)
STATE = RNG.normal(size=(240, 2))
CELLS = [f"cell{number}" for number in range(240)]
GENES = [f"gene{number}" for number in range(300)]
COUNTS = RNG.poisson(np.exp(0.7 * STATE @ RNG.normal(size=(2, 300)) - 1.5)).astype(float)
PROTEINS = pd.DataFrame(STATE @ RNG.normal(size=(2, 5)) + RNG.normal(size=(240, 5)), CELLS)


def annotated(values, cells=CELLS, genes=GENES):
    return anndata.AnnData(values, obs=pd.DataFrame(index=cells), var=pd.DataFrame(index=genes))


@pytest.fixture(
    params=["memory csr", "memory csc", "backed csr", "backed csc", "lazy csr", "lazy csc"]
)
def hold(request, tmp_path, monkeypatch):
    """A function from a dense AnnData object to a sparse one."""
    where, layout = request.param.split()
    # Blocks this small would otherwise be copied.
    monkeypatch.setattr(preprocessing, "_SMALL", 5000)
    paths = (tmp_path / f"{number}.h5ad" for number in range(9))

    def held(dense):
        cells = sparse.csr_matrix(dense.X).asformat(layout)
        result = annotated(cells, dense.obs_names, dense.var_names)
        if where == "memory":
            return result
        result.write_h5ad(path := next(paths))
        if where == "backed":
            return anndata.read_h5ad(path, backed="r")
        with pytest.importorskip("h5py").File(path) as file:
            sizes = (70, -1) if layout == "csr" else (-1, 80)
            result.X = anndata.experimental.read_elem_lazy(file["X"], chunks=sizes)
        return result

    return held


def assert_same(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), atol=1e-6)


@pytest.mark.parametrize("missing", ["raise", "mask", "drop"])
def test_fit_and_transform(hold, missing):
    """Under the other rules, the cells come shuffled and some are absent."""
    rows = np.arange(240) if missing == "raise" else RNG.permutation(240)[:200]
    dense = annotated(COUNTS)[rows].copy()
    expected = cases.model("RGCCA", missing=missing).fit([dense, PROTEINS])
    model = cases.model("RGCCA", missing=missing).fit([hold(dense), PROTEINS])
    assert_same(model.scores_, expected.scores_)
    backwards = hold(dense[:, ::-1].copy())
    assert_same(model.transform([backwards, PROTEINS]), expected.transform([dense, PROTEINS]))


def test_rows_of_rows(hold):
    def scores(genes):
        blocks = xgcca.Blocks([genes, PROTEINS])[:200]
        folds = KFold(2, shuffle=True, random_state=0)
        return cross_val_score(cases.model("RGCCA"), blocks, cv=folds, error_score="raise")

    assert_same(scores(hold(annotated(COUNTS))), scores(annotated(COUNTS)))


def test_a_gap_is_named(hold):
    values = COUNTS.copy()
    values[200, 7] = np.nan
    with pytest.raises(ValueError, match="column 'gene7', row 'cell200'"):
        cases.model("RGCCA").fit([hold(annotated(values)), PROTEINS])


@pytest.mark.parametrize("name", cases.NAMES)
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_whole_counts(backend, name, layout):
    counts, proteins = COUNTS[:, :12].astype(np.int32), PROTEINS.to_numpy()
    expected = cases.fit(cases.model(name), [counts, proteins]).scores_
    model = cases.fit(cases.model(name), [layout(counts), backend.asarray(proteins)])
    cases.assert_same_scores(model.scores_, expected)


@pytest.mark.parametrize("gap", [False, True])
def test_a_matrix_with_unsorted_columns_is_left_as_it_is(gap):
    matrix = sparse.csr_array(COUNTS.astype(np.float32))[:, RNG.permutation(300)]
    matrix.data[5] = np.nan if gap else 1
    before = matrix.indices.copy(), matrix.data.copy()
    with pytest.raises(ValueError, match="NaN") if gap else nullcontext():
        cases.model("RGCCA").fit([matrix, PROTEINS.to_numpy()])
    cases.model("GCCA", missing="mask").fit([matrix, PROTEINS.to_numpy()])
    assert (np.diff(before[0][:9]) < 0).any()
    np.testing.assert_equal((matrix.indices, matrix.data), before)


def test_sparse_dask_chunks_that_claim_to_be_dense(monkeypatch):
    """As `from_delayed` gives them by default. The far column needs a shift before products."""
    monkeypatch.setattr(preprocessing, "_SMALL", 0)
    values = np.hstack([COUNTS, 1e6 + STATE])
    chunked = pytest.importorskip("dask.array").from_array(values, (100, -1))
    blocks = [chunked.map_blocks(sparse.csr_array, meta=values[:0]), PROTEINS.to_numpy()]
    expected = cases.model("RGCCA").fit([values, blocks[1]]).scores_
    assert_same(cases.model("RGCCA").fit(blocks).scores_, expected)
