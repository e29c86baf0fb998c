"""Every container gives the numbers that it holds, and is copied only when it must be."""

import subprocess
import sys
import tracemalloc

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from toy_estimator import RowSums

from xgcca_backends import HOST, backend_of, by_columns, take_rows, to_host

rng = np.random.default_rng(0)
X, OTHER = rng.integers(0, 3, (30, 4)).astype(float), rng.normal(size=(30, 2))


def dense(source):
    return take_rows(source, slice(0, source.shape[0]), HOST)


def memory_map(values, folder):
    np.save(folder / "x.npy", values)
    return np.load(folder / "x.npy", mmap_mode="r")


def hdf5(values, folder):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(7, *values.shape[1:]))
    return h5py.File(folder / "x.h5")["x"]


def backed_anndata(values, folder):
    anndata.AnnData(sparse.csr_matrix(values)).write_h5ad(folder / "x.h5ad")
    return anndata.read_h5ad(folder / "x.h5ad", backed="r")


LAZY = {
    "memory map": memory_map,
    "hdf5": hdf5,
    "zarr": lambda values, _: zarr.array(values, chunks=(7, *values.shape[1:])),
    "dask": lambda values, _: da.from_array(values, chunks=(7, 3)[: values.ndim]),
    "csc": lambda values, _: sparse.csc_array(values.reshape(len(values), -1)),
}
CONTAINERS = {
    "lists": lambda values, _: values.tolist(),
    "objects": lambda values, _: values.astype(object),
    "big-endian": lambda values, _: values.astype(">f8"),
    "masked": lambda values, _: np.ma.masked_invalid(values),
    "pandas": lambda values, _: pd.DataFrame(values),
    "pandas mixed": lambda values, _: pd.DataFrame(values).astype({0: "int8", 1: "Float32"}),
    "pandas objects": lambda values, _: pd.DataFrame(values).astype(object),
    "pandas arrow": lambda values, _: pd.DataFrame(values).convert_dtypes(dtype_backend="pyarrow"),
    "pandas sparse": lambda values, _: pd.DataFrame(values).astype(pd.SparseDtype(float, 0.0)),
    "polars": lambda values, _: pl.DataFrame(values),
    "polars mixed": lambda values, _: pl.DataFrame(values).cast({"column_0": pl.UInt8}),
    "pyarrow": lambda values, _: pl.DataFrame(values).to_arrow(),
    "xarray": lambda values, _: xr.DataArray(values, dims=("sample", "x")),
    "anndata": lambda values, _: anndata.AnnData(sparse.csr_matrix(values)),
    "backed anndata": backed_anndata,
    **LAZY,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_its_numbers(container, tmp_path):
    if container == "pyarrow" or container == "pandas arrow":
        pytest.importorskip("pyarrow")
    block = CONTAINERS[container](X, tmp_path)
    model = RowSums().fit([block, OTHER])
    assert_array_equal(np.asarray(model.scores_[0])[:, 1], X @ [1, 2, 3, 4])
    assert_array_equal(np.asarray(model.transform([block, OTHER])[0])[:, 0], X.sum(axis=1))


@pytest.mark.parametrize("container", LAZY)
def test_a_vector_in_a_file_is_one_column(container, tmp_path):
    data = RowSums()._read([LAZY[container](X[:, 0], tmp_path), OTHER])
    assert_array_equal(dense(data.sources[0]), X[:, :1])


@pytest.mark.parametrize("rule", ["mean", "drop", "mask"])
@pytest.mark.parametrize("container", LAZY)
def test_lazy_blocks_stay_lazy_through_gaps_and_categories(container, rule, tmp_path):
    gappy = X.copy()
    gappy[3], gappy[5, 1], gappy[8, 2] = np.nan, np.nan, np.nan
    model = RowSums(missing=rule, levels=[{1: "nominal"}, None])
    expected = model._read([gappy, OTHER]).sources[0]
    lazy = LAZY[container](gappy, tmp_path)
    source = model._read([lazy, OTHER]).sources[0]
    assert type(source) is not np.ndarray
    assert_allclose(dense(source), expected)
    assert_allclose(take_rows(source, np.array([9, 2, 2]), HOST), expected[[9, 2, 2]])
    assert_allclose(take_rows(by_columns(source), slice(1, 3), HOST), expected.T[1:3])
    model.fit([gappy, OTHER])
    assert_allclose(model.transform([lazy, OTHER])[0], model.transform([gappy, OTHER])[0])


def test_plain_arrays_and_frames_are_not_copied():
    sources = RowSums()._read([X, pd.DataFrame(X, copy=False), xr.DataArray(X), X[:, 0]]).sources
    assert sources[0] is X
    assert all(np.shares_memory(source, X) for source in sources)


def test_sparse_modalities_with_absent_rows_stay_sparse():
    cells = sparse.random_array((3000, 4000), density=1e-3, rng=0, format="csr")
    first, second = anndata.AnnData(cells[:2500]), anndata.AnnData(cells[:, :5].toarray())
    holder = type("MuData", (), {"mod": {"rna": first[::-1].copy(), "protein": second}})()
    tracemalloc.start()
    data = RowSums(missing="mask")._read(holder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(data.sources[0])
    assert peak < 0.8 * 8 * 3000 * 4000
    assert data.present[0].tolist() == [1] * 2500 + [0] * 500
    assert_array_equal(data.sources[0][:3].toarray(), cells[[2499, 2498, 2497]].toarray())


def test_transform_of_dask_computes_nothing_until_asked():
    reads = []
    lazy = da.from_array(X, chunks=(7, 4)).map_blocks(lambda c: reads.append(1) or c, meta=X[:0])
    model = RowSums(missing="mask").fit({"a": X, "b": OTHER, "c": OTHER})
    scores = model.transform({"b": OTHER, "a": lazy})
    variates = model.transform_variates({"b": OTHER, "a": lazy})
    assert not reads
    assert list(scores) == ["a", "b"]
    assert_allclose(scores["a"].compute(), model.scores_["a"])
    assert_allclose(variates.compute(), model.scores_["a"] + model.scores_["b"])


def test_a_lazy_transform_names_the_row_of_a_bad_cell():
    bad = X.copy()
    bad[17, 2] = np.inf
    scores = RowSums().fit([X, OTHER]).transform([da.from_array(bad, chunks=7), OTHER])
    with pytest.raises(ValueError, match="infinite value in block 0, column 2, row 17"):
        scores[0].compute()


@pytest.mark.parametrize("rule", ["raise", "mean", "drop", "mask"])
def test_results_come_back_in_the_input_array_type(backend, rule):
    values = X.copy()
    if rule != "raise":
        values[3], values[5, 1] = np.nan, np.nan
    blocks = [backend.asarray(values), backend.asarray(OTHER)]
    settings = {"missing": rule, "levels": [{0: "nominal"}, None]}
    weights = np.arange(1.0, 31)
    expected = RowSums(**settings).fit([values, OTHER], sample_weight=weights)
    model = RowSums(**settings).fit(blocks, sample_weight=backend.asarray(weights))
    assert backend_of(model.scores_[0]) == backend_of(model.transform(blocks)[0]) == backend
    assert_allclose(to_host(model.scores_[0]), expected.scores_[0])
    assert model.score(blocks) == pytest.approx(expected.score([values, OTHER]))
    assert repr(model.summary()) == repr(expected.summary())


def test_computing_elsewhere_still_returns_numpy():
    pytest.importorskip("torch")
    model = RowSums(backend="torch").fit([X, OTHER])
    assert type(model.scores_[0]) is type(model.transform([X, OTHER])[0]) is np.ndarray


@pytest.mark.parametrize(
    ("second", "y", "dtype", "expected"),
    [
        ("float32", None, None, "float32"),
        ("float32", np.array(["a", "b"] * 15), None, "float32"),
        ("float32", np.arange(30.0), None, "float64"),
        ("float64", None, None, "float64"),
        ("int8", None, None, "float64"),
        ("float64", None, np.float32, "float32"),
        ("float32", None, "float64", "float64"),
    ],
)
def test_precision(second, y, dtype, expected):
    data = RowSums(dtype=dtype)._read([X.astype("float32"), X.astype(second)], y)
    assert data.dtype == expected
    assert data.sources[1].dtype == second


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (X, "list, a dict or xgcca.Blocks"),
        (pd.DataFrame(X), "not one DataFrame"),
        ([], "No blocks"),
        ([1.0, 2.0], "single value in block 0"),
        ([X, None], "NoneType in block 1"),
        ([X, "data.csv"], "single value in block 1"),
        ([X[:0], X[:0]], "no rows"),
        ([X, X[:, :0]], "no values in block 1"),
        ([X, pd.DataFrame(index=range(30))], "no values in block 1"),
        ([X, X + 1j], "block 1 are of type complex128"),
        ([X, pd.DataFrame({"z": X[:, 0] + 1j})], "column 'z' are of type complex128"),
        ([X, [[1, 2], [3]]], "rows of block 1 differ in length"),
        ([X, pd.DataFrame({"z": [[1]] * 30})], "column 'z' are of type list"),
        ([X, pl.DataFrame(X).lazy()], "collect a lazy one"),
        ({"a": X, "superblock": X}, "kept for results"),
    ],
)
def test_what_is_not_a_block_is_refused(blocks, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RowSums().fit(blocks)


def test_arrays_import_no_library_of_labels():
    # scikit-learn imports pandas if it can, so the libraries are hidden instead.
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['pandas', 'polars', 'xarray', 'dask']));"
        f"sys.path[:0] = {sys.path!r}; from toy_estimator import RowSums; import numpy as np;"
        "b = [np.eye(5), np.array(list('aabab'))]; m = RowSums(missing='mask').fit(b);"
        "m.transform(b), m.score(b), m.summary()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
