"""The pass over rows gives the answer of one NumPy call, whatever holds the rows."""

import numpy as np
import pytest
from scipy import sparse

from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca_backends import (
    HOST,
    backend_of,
    by_columns,
    chunks,
    keep_on_device,
    map_over_rows,
    sources,
    sum_over_rows,
    take_rows,
    to_host,
    working_bytes,
)

X = np.random.default_rng(0).standard_normal((103, 6))
WEIGHTS = np.random.default_rng(1).random((2, 103))


@pytest.fixture(params=["host", "resident", "big-endian", "memmap", "zarr", "hdf5", "csr", "dask"])
def source(request, backend, tmp_path):
    np.save(tmp_path / "x.npy", X)
    need = pytest.importorskip
    with need("h5py").File(tmp_path / "x.h5", "w") as file:
        yield {
            "host": lambda: X,
            "resident": lambda: backend.asarray(X),
            "big-endian": lambda: X.astype(">f8"),
            "memmap": lambda: np.load(tmp_path / "x.npy", mmap_mode="r"),
            "zarr": lambda: need("zarr").array(X, chunks=(25, 4)),
            "hdf5": lambda: file.create_dataset("x", data=X, chunks=(7, 4), compression="gzip"),
            "csr": lambda: sparse.csr_array(X),
            "dask": lambda: need("dask.array").from_array(X, chunks=(30, 4)),
        }[request.param]()


def rows_of(count, backend):
    """A `row_bytes` that makes chunks of this many rows."""
    return working_bytes(backend) // count


def test_sum_over_rows(source, backend):
    def moments(x, nothing, weights):
        assert nothing is None
        assert backend_of(x) == backend_of(weights) == backend
        assert x.shape[0] <= 10
        return weights.mT @ x, x.mT @ x

    inputs = [source, None, backend.asarray(WEIGHTS).mT]
    means, products = sum_over_rows(moments, inputs, backend, row_bytes=rows_of(10, backend))
    np.testing.assert_allclose(to_host(means), WEIGHTS @ X)
    np.testing.assert_allclose(to_host(products), X.T @ X)


def test_sum_over_columns(source, backend):
    columns, row_bytes = by_columns(source), rows_of(4, backend)
    (kernel,) = sum_over_rows(lambda x: (x.mT @ x,), [columns], backend, row_bytes=row_bytes)
    np.testing.assert_allclose(to_host(kernel), X @ X.T)


@pytest.mark.parametrize("rows", [slice(20, 60), [102, 3, 3, 50, 0], []])
def test_take_rows(source, backend, rows):
    taken = take_rows(source, rows, backend)
    assert backend_of(taken) == backend
    np.testing.assert_array_equal(to_host(taken), X[rows])


def test_sources_move_to_a_gpu_only_if_they_fit(source, backend, monkeypatch):
    monkeypatch.setattr(sources, "working_bytes", lambda backend: 500)
    moved, nothing = keep_on_device([source, None], backend)
    assert nothing is None
    if backend.is_gpu and not hasattr(source, "dask"):
        assert backend_of(moved) == backend
        np.testing.assert_array_equal(to_host(moved), X)
    else:
        assert moved is source
    monkeypatch.setattr(sources, "free_memory", lambda backend: 2 * X.nbytes - 1)
    assert keep_on_device([source], backend)[0] is source


def test_map_over_rows_keeps_their_order(backend):
    inputs, row_bytes = [CountingFile(25), WEIGHTS[0]], rows_of(10, backend)
    same, double = map_over_rows(lambda x, w: (x, 2 * w), inputs, backend, row_bytes=row_bytes)
    np.testing.assert_array_equal(to_host(same), X)
    np.testing.assert_array_equal(to_host(double), 2 * WEIGHTS[0])


def test_float32_parts_are_summed_in_float64(backend):
    values = np.array([1e8] + [1] * 99, dtype=np.float32)
    (total,) = sum_over_rows(lambda x: (x,), [values], backend, row_bytes=rows_of(1, backend))
    assert to_host(total).tolist() == [1e8 + 99]


@pytest.mark.parametrize("empty", [X[:0], sparse.csr_array(X[:0])])
def test_no_rows_give_empty_results(backend, empty):
    assert map_over_rows(lambda x: (x[:, :2],), [empty], backend)[0].shape == (0, 2)


@pytest.mark.parametrize("mean", [0.0, 1e6])
def test_the_scatter_of_wide_blocks_is_exact_about_any_mean(backend, mean):
    """About 0, they are multiplied without a shifted copy."""
    rng = np.random.default_rng(0)
    blocks = [
        rng.normal(size=(700, 15, 10)),
        rng.normal(size=(700, 1)),
        rng.normal(size=(700, 170)),
    ]
    joined = np.hstack([block.reshape(700, -1) for block in blocks])
    blocks[1] += mean
    with backend.activate():
        moved = [backend.asarray(block) for block in blocks]
        scatter = Scatter.of(WeightedRows(moved, None, None, backend, "float64"))
    assert to_host(scatter.origin).any() == bool(mean)
    sums, products = to_host(scatter.sums)[0], to_host(scatter.products)[0]
    centred = products - sums.T * sums / to_host(scatter.counts)[0]
    np.testing.assert_allclose(centred / 699, np.cov(joined.T), atol=1e-10)


class CountingFile:
    """Like a compressed array: any read decodes whole chunks."""

    shape, dtype = X.shape, X.dtype

    def __init__(self, height):
        self.chunks, self.decoded, self.longest = (height, 6), [], 0

    def __getitem__(self, key):
        rows = np.arange(len(X))[key[0]]
        self.decoded += np.unique(rows // self.chunks[0]).tolist()
        self.longest = max(self.longest, len(rows))
        return X[key]


@pytest.mark.parametrize("step", [3, 16, 50])
def test_each_stored_chunk_is_decoded_once(step):
    files = [CountingFile(7), CountingFile(40)]
    (product,) = map_over_rows(lambda a, b: (a * b,), files, HOST, row_bytes=rows_of(step, HOST))
    np.testing.assert_array_equal(product, X * X)
    assert [file.decoded for file in files] == [list(range(15)), list(range(3))]


def test_stored_chunks_too_tall_for_memory_are_read_in_parts(monkeypatch):
    monkeypatch.setattr(sources, "free_memory", lambda backend: X.nbytes)
    file = CountingFile(103)
    (same,) = map_over_rows(lambda x: (x,), [file], HOST, row_bytes=rows_of(5, HOST))
    np.testing.assert_array_equal(same, X)
    assert file.longest <= 103 // 8


def test_min_rows_yields_to_free_memory(monkeypatch):
    def first_height():
        heights = []
        count = lambda x: heights.append(len(x)) or ()  # noqa: E731
        sum_over_rows(count, [X], HOST, row_bytes=rows_of(2, HOST), min_rows=50)
        return heights[0]

    assert first_height() == 50
    monkeypatch.setattr(chunks, "free_memory", lambda backend: 20 * working_bytes(HOST))
    assert first_height() == 10


def test_running_out_of_memory_midway_shrinks_the_chunk(backend):
    heights = []

    def tightening(x):
        if heights and x.shape[0] > 5:
            backend.xp.empty((1 << 56,), device=backend.device)
        heights.append(x.shape[0])
        return (x,)

    file = CountingFile(25)
    (same,) = map_over_rows(tightening, [file], backend, row_bytes=rows_of(32, backend))
    np.testing.assert_array_equal(to_host(same), X)
    assert heights[:2] == [32, 2]


def test_memory_that_no_chunk_fits_is_a_clear_error():
    with pytest.raises(MemoryError, match="on numpy, even with one row at a time"):
        sum_over_rows(lambda x: (np.empty(1 << 58),), [X], HOST)
