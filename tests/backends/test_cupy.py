"""What only CuPy runs. Without a GPU, the last test runs the others on a stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xgcca
from xgcca_backends import (
    backend_of,
    choose_backend,
    defer_over_rows,
    gram,
    map_over_rows,
    namespace,
    sum_over_rows,
    to_host,
    working_bytes,
)
from xgcca_backends.choice import device_names, why_unusable

X = np.random.default_rng(0).standard_normal((200, 5))


def test_devices_are_chosen_by_number_or_by_the_input(gpu):
    with gpu.activate():
        block = gpu.asarray(X)
    assert backend_of(block) == choose_backend("cupy", [block]) == gpu
    first = choose_backend("cupy:0", [block])
    assert str(backend_of(first.asarray(block))) == "cupy:0"
    with pytest.raises(ValueError, match="'cupy:99' is not usable"):
        choose_backend("cupy:99", [])


def test_auto_takes_the_gpu_only_for_large_jobs(gpu):
    assert choose_backend("auto", [X], flops=1e13).library == "cupy"
    assert choose_backend("auto", [X], flops=1e6).library == "numpy"


def test_show_versions_lists_each_device(gpu, capsys):
    xgcca.show_versions()
    assert f"{gpu!s:<16} usable: {device_names('cupy')[str(gpu)]}" in capsys.readouterr().out


def test_host_rows_stream_on_a_second_stream(gpu):
    compute = gpu.xp.cuda.get_current_stream
    streams = []

    class File:
        shape, dtype = X.shape, X.dtype

        def __getitem__(self, key):
            streams.append(compute())
            return X[key]

    with gpu.activate():
        row_bytes = working_bytes(gpu) // 16
        for _ in range(2):
            (same,) = map_over_rows(lambda x: (x,), [File()], gpu, row_bytes=row_bytes)
            (product,) = sum_over_rows(lambda x: (x.mT @ x,), [File()], gpu, row_bytes=row_bytes)
        assert len(streams) == 4 * 13
        assert compute() not in streams
    np.testing.assert_array_equal(to_host(same), X)
    np.testing.assert_allclose(to_host(product), X.T @ X)


def test_dask_arrays_of_device_chunks(gpu):
    da = pytest.importorskip("dask.array")
    with gpu.activate():
        blocks = da.from_array(X, chunks=(30, 5)).map_blocks(gpu.asarray, meta=gpu.asarray(X[:0]))
    assert choose_backend(None, [blocks]) == gpu
    (product,) = sum_over_rows(lambda x, w: (w @ x,), [blocks, X[:, 0]], gpu)
    assert backend_of(product) == gpu
    np.testing.assert_allclose(to_host(product), X[:, 0] @ X)
    with gpu.activate():
        (lazy,) = defer_over_rows(lambda x: (2 * x,), [blocks], gpu)
    assert backend_of(lazy) == gpu
    np.testing.assert_array_equal(to_host(lazy.to_delayed()[1, 0].compute()), 2 * X[30:60])


@pytest.mark.parametrize("shape", [(40, 1030), (1, 3, 1030), (2, 5, 1030), (3, 9, 4), (0, 1030)])
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_gram_matrices_in_any_layout(gpu, shape, layout):
    values = np.random.default_rng(0).standard_normal(shape)
    with gpu.activate():
        if layout == "strided":
            moved = gpu.asarray(np.repeat(values, 2, axis=-1))[..., ::2]
        else:
            moved = gpu.asarray(values) if layout == "C" else gpu.asarray(values.mT.copy()).mT
        np.testing.assert_allclose(to_host(gram(moved)), values.mT @ values, atol=1e-12)


@pytest.mark.parametrize("length", [5, 20_000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_inner_products_broadcast(gpu, length, dtype):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 1, length)).astype(dtype), rng.random((3, length))
    with gpu.activate():
        product = namespace(moved := gpu.asarray(x)).vecdot(moved, gpu.asarray(y))
    np.testing.assert_allclose(to_host(product), np.vecdot(x, y))


def test_what_the_counter_counts(gpu, counting):
    with gpu.activate():
        x = gpu.asarray(np.ones((2, 3, 3)))
        with counting() as counts:
            x[0].mT.reshape(3, 3, 1).astype("float64", copy=False)  # Views are free.
            x += 1.0
            x[0] = 0.0
            x @ x.mT  # A copy, and the product.
            float(gpu.xp.vecdot(x, x)[0, 0])
            x[x > 0]
    assert counts.operations.total() == 7
    assert counts.reads.total() == 2
    assert counts.bytes_written.total() == 144 + 72 + 2 * 144 + 48 + 18 + 72


def test_on_the_stand_in():
    if why_unusable("cupy") is None:
        pytest.skip("CuPy is usable")
    here = Path(__file__).parent
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rs", "-k", "cupy and not stand_in", str(here)],
        env=os.environ | {"PYTHONPATH": str(here / "mock_gpu")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout
