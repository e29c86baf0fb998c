"""Products and moments equal NumPy's on a dense copy, however a sparse block is held."""

import threading
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from xgcca.inputs.sources import (
    count_gaps,
    observed_means,
    select_rows,
    select_sparse_columns,
    sparse_source,
)
from xgcca.solvers.core.moments import column_moments
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.linear.data.operators import Implicit
from xgcca.solvers.linear.data.raw import RawRows
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca_backends import (
    HOST,
    chunks,
    compressed,
    group_sums,
    is_sparse,
    map_over_rows,
    memory,
    sources,
    stored_cells,
    take_rows,
    to_host,
)

RNG = np.random.default_rng(0)
N, P = 90, 14
X = RNG.poisson(3, (N, P)) * (RNG.random((N, P)) < 0.2) * 1.0
X[:, 2], X[:, 5], X[:, 7], X[30:45] = 0.0, 0.1, 1e9 + RNG.normal(size=N), X[29]
WEIGHTS = RNG.integers(0, 3, (2, N)) * 0.7
FORMS = ["csr", "csc", "repeats", "backed csr", "backed csc", "dask csr", "dask csc", "dense"]


def with_repeats(values):
    """Each cell stored as two halves, out of order. Sorting or merging them in place would fail."""
    half = sparse.csr_array(values / 2)
    twice = sparse.hstack([half, half], format="csr")
    matrix = sparse.csr_array((twice.data, twice.indices % P, twice.indptr), shape=values.shape)
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


@pytest.fixture(params=FORMS)
def held(request, tmp_path, monkeypatch):
    """A function from an array to a source, which passes read in several chunks."""
    monkeypatch.setattr(memory, "_HOST_WORKING_BYTES", 1500)
    monkeypatch.setattr(chunks, "_CELLS_PER_COLUMN", 1)
    monkeypatch.setattr(compressed, "_SPAN", 60)
    where, _, layout = request.param.rpartition(" ")
    make = {"csc": sparse.csc_matrix, "repeats": with_repeats}.get(layout, sparse.csr_array)
    if layout == "dense":
        yield np.asarray
    elif where == "dask":
        array = pytest.importorskip("dask.array")
        sizes = (35, P) if layout == "csr" else (N, 5)
        yield lambda x: array.from_array(x, sizes).map_blocks(make, meta=make((0, 0)))
    elif where == "backed":
        io = pytest.importorskip("anndata.io")
        with pytest.importorskip("h5py").File(tmp_path / "x.h5", "w") as file:

            def backed(x):
                io.write_elem(file, name := str(len(file)), make(x))
                return sparse_source(io.sparse_dataset(file[name]))

            yield backed
    else:
        yield lambda x: sparse_source(make(x))


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(to_host(actual), expected, rtol=tolerance, atol=tolerance)


def test_moments(held, backend):
    against = RNG.normal(size=(3, N))
    with backend.activate():
        weights, thin = backend.asarray(WEIGHTS), backend.asarray(against)
        moments = column_moments(held(X), weights, backend, against=thin)
        mean = to_host(moments.mean)
    for member, own in enumerate(WEIGHTS):
        centre = np.average(X - X[0], 0, own)
        assert_close(mean[member], X[0] + centre)
        variance = np.average((X - X[0] - centre) ** 2, 0, own)
        assert_close(to_host(moments.deviation)[member], variance**0.5)
    assert (to_host(moments.deviation)[:, [2, 5]] == 0).all()
    assert_close(moments.products, against @ (X - to_host(moments.origin)))


def test_gaps(held):
    values = X.copy()
    values[[3, 80, 80], [1, 1, 9]], values[:, 4] = np.nan, np.nan
    source, seen = held(values), ~np.isnan(values)
    assert count_gaps(source).tolist() == (~seen).sum(axis=1).tolist()
    means, totals = observed_means(source, WEIGHTS[0])
    assert_close(totals, WEIGHTS[0] @ seen)
    assert totals[4] == 0
    assert_close(means * totals, WEIGHTS[0] @ np.nan_to_num(values))
    moments = column_moments(source, None, HOST, gaps=True)
    others = np.delete(np.arange(P), 4)
    assert_close(moments.deviation[0, others], np.nanstd((values - X[0])[:, others], axis=0))
    assert moments.count[0].tolist() == seen.sum(axis=0).tolist()


@pytest.mark.parametrize("is_far", [False, True])
def test_an_implicit_block_is_its_matrix(held, backend, is_far, monkeypatch):
    monkeypatch.setattr(sources, "_GRAM_DENSITY", 1.0 * is_far)
    values = np.delete(X, 7, axis=1)[:, [*range(P - 1), 0]]
    origin, roots, scale = values[3], WEIGHTS**0.5, RNG.random((2, P))
    scores, deflators = RNG.normal(size=(2, 2, N)), RNG.normal(size=(2, 2, P))
    matrix = roots[:, :, None] * (values - origin) * scale[:, None, :] - scores.mT @ deflators
    on = backend.asarray
    with backend.activate():
        block = Implicit(
            raw=RawRows(held(values), on(origin), is_far, backend, "float64"),
            roots=on(roots),
            scale=on(scale),
            common_scale=None,
            removed_scores=on(scores),
            deflators=on(deflators),
            deviation=on(scale),
            noise=None,
            free_rows=None,
            n_scores=N,
            epsilon=0.0,
        )
        assert_close(block.times(on(deflators)), deflators @ matrix.mT)
        assert_close(block.back(on(scores)), scores @ matrix)
        assert_close(block.columns(on([9, 0, 4])), matrix[:, :, [9, 0, 4]])
        assert_close(block.row_squares(), (matrix**2).sum(axis=2))
        assert_close(block.covariance(), matrix.mT @ matrix)
        assert_close(block.kernel(), matrix @ matrix.mT)


@pytest.mark.parametrize("density", [0.0, 1.0])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_joint_scatter(held, backend, weights, density, monkeypatch):
    monkeypatch.setattr(sources, "_GRAM_DENSITY", density)
    tensor, has = RNG.normal(size=(N, 2, 1)), 1.0 * (np.arange(N) % 4 > 0)
    with backend.activate():
        on_device = None if weights is None else backend.asarray(weights)
        present = [backend.asarray(has), None]
        rows = WeightedRows([held(X), tensor], on_device, present, backend, "float64")
        scatter = Scatter.of(rows)
    values = np.hstack([X, tensor[..., 0]]) - to_host(scatter.origin)
    values[:, :P] *= has[:, None]
    weights = np.ones((1, N)) if weights is None else weights
    assert_close(scatter.products, (values.T * weights[:, None, :]) @ values)
    assert_close(to_host(scatter.sums)[:, 0], weights * has @ values)
    assert_close(to_host(scatter.counts)[:, 0, 1], weights @ has)


@pytest.mark.parametrize(("first", "gaps"), [(0, False), (2, True), (20, False)])
def test_group_sums(held, backend, first, gaps):
    values, codes, weights = X.copy(), np.arange(N) % 6 - first, WEIGHTS - 0.5
    values[4, 1] = np.nan if gaps else 1.0
    members = weights[:, None, :] * (codes == np.arange(6)[:, None])
    with backend.activate():
        origin, on_device = backend.asarray(X[0]), backend.asarray(weights)
        sums, counts = group_sums(held(values), origin, codes, 6, on_device, backend, gaps)
    assert_close(sums, members @ np.nan_to_num(values - X[0]))
    assert_close(counts, members @ (~np.isnan(values) if gaps else np.ones((N, 1))))


def test_selected_rows_and_columns(held):
    source, rows, columns = held(X), np.array([80, 3, 3, 41, 0, 89]), np.array([9, -1, 0, 7])
    chosen = select_rows(source, rows)
    assert is_sparse(chosen) == is_sparse(source)
    assert_close(take_rows(chosen, slice(None), HOST), X[rows])
    lacking = select_rows(source, np.array([7, -1, 2]))
    assert count_gaps(lacking).tolist() == [0, P, 0]
    assert_close(observed_means(lacking, np.ones(3))[0], X[[7, 2]].mean(axis=0))
    assert is_sparse(select_rows(lacking, np.array([0, 0, 2]))) == is_sparse(source)
    if is_sparse(source):
        picked = select_sparse_columns(source, columns)
        assert is_sparse(picked)
        assert_close(take_rows(picked, slice(None), HOST), X[:, columns] * (columns >= 0))
        assert np.count_nonzero(X) / 2 < stored_cells(source) <= 2 * np.count_nonzero(X)


@pytest.mark.parametrize("size", [1.0, 1e25, 1e-25])
def test_float32_moments_survive_any_units(size):
    values = ((RNG.normal(size=(3000, 4)) + 300) * size).astype(np.float32)
    values[:, 1] = values[0, 1]
    moments = column_moments(values, None, HOST, dtype="float32")
    np.testing.assert_allclose(moments.deviation[0], values.astype(float).std(axis=0), rtol=1e-5)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_memory_follows_the_non_zeros(layout):
    """A dense copy would take 160 GB."""
    matrix = sparse.random_array((200_000, 100_000), density=2e-5, format=layout, rng=0)
    source = sparse_source(matrix)
    tracemalloc.start()
    moments = column_moments(source, None, HOST)
    raw = RawRows(source, moments.origin, False, HOST, "float64")
    gradient = raw.back(raw.times(np.ones((1, 2, 100_000))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(gradient[0, 1], matrix.T @ matrix.sum(axis=1))
    assert peak < 40e6


@pytest.mark.parametrize("limit", [1, 2])
def test_threads_follow_threadpoolctl(limit):
    workers = set()

    def note(chunk):
        workers.add(threading.current_thread())
        return (chunk,)

    with threadpool_limits(limit):
        (same,) = map_over_rows(note, [X], HOST, row_bytes=8 << 20, threaded=True)
    assert_close(same, X)
    assert (workers == {threading.current_thread()}) == (limit == 1)
    assert len(workers) <= limit
