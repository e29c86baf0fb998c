"""Files fit and transform in bounded memory, with the answer of the in-memory fit."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import scale_cases as cases
from sklearn.base import clone

from xgcca.datasets import make_multiway
from xgcca_backends import memory, sources


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(memory, "_HOST_WORKING_BYTES", 1 << 15)
    monkeypatch.setattr(memory, "_GPU_WORKING_BYTES", 1 << 15)


@pytest.fixture(params=["memmap", "zarr", "hdf5", "dask"])
def store(request, tmp_path):
    """A function from an array to the same values in a file."""
    paths = (tmp_path / f"{number}.{request.param}" for number in range(9))
    if request.param == "zarr":
        zarr = pytest.importorskip("zarr")
        yield lambda x: zarr.create_array(next(paths), data=x, chunks=(250, *x.shape[1:]))
    elif request.param == "dask":
        array = pytest.importorskip("dask.array")
        yield lambda x: array.from_array(x, chunks=(-(-len(x) // 3), *x.shape[1:]))
    elif request.param == "hdf5":
        with pytest.importorskip("h5py").File(next(paths), "w") as file:
            yield lambda x: file.create_dataset(None, data=x, chunks=True)
    else:

        def mapped(x):
            with (path := next(paths)).open("wb") as file:
                np.save(file, x)
            return np.load(path, mmap_mode="r")

        yield mapped


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", cases.NAMES)
def test_tall_files_match_memory(store, name):
    assert_files_match_memory(store, cases.model(name), cases.blocks(name, 3000))


@pytest.mark.parametrize("missing", ["raise", "drop", "mask"])
@pytest.mark.parametrize("name", ["GCCA", "RGCCA", "MGCCA"])
def test_wide_files_match_memory(store, name, missing):
    """Too large to be copied, so they are read by columns too."""
    blocks = list(make_multiway(30, [(120, 80), (3, 4)], noise=1).blocks.values())
    blocks = blocks if name == "MGCCA" else [block.reshape(30, -1) for block in blocks]
    if missing != "raise":
        blocks[0][7] = np.nan
    model = cases.model(name, tau=0.5, missing=missing, n_components=1)
    assert_files_match_memory(store, model, blocks)


@pytest.mark.parametrize("name", ["GCCA", "MGCCA", "NGCANO"])
def test_files_can_be_resampled(store, name):
    model, blocks = cases.model(name, n_components=1), cases.blocks(name, 80)
    on_files = cases.resampled(model, [store(block) for block in blocks])
    np.testing.assert_allclose(on_files, cases.resampled(model, blocks), atol=1e-6)


def assert_files_match_memory(store, model, blocks):
    expected = cases.fit(clone(model), blocks)
    files = [store(block) for block in blocks]
    cases.assert_same_scores(cases.fit(model, files).scores_, expected.scores_)
    cases.assert_same_scores(model.transform(files), expected.transform(blocks))


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("backend", ["torch", "cupy"], indirect=True)
@pytest.mark.parametrize("name", cases.NAMES)
def test_files_stream_through_a_device_too_small_for_them(backend, name, monkeypatch):
    monkeypatch.setattr(sources, "free_memory", lambda backend: 0)
    blocks = cases.blocks(name)
    model = cases.fit(cases.model(name, backend=str(backend)), [File(x) for x in blocks])
    cases.assert_same_scores(model.scores_, cases.fit(cases.model(name), blocks).scores_)


class File:
    def __init__(self, values):
        self.values, self.shape, self.dtype, self.cells_read = values, values.shape, values.dtype, 0

    def __getitem__(self, key):
        self.cells_read += self.values[key].size
        return self.values[key]


@pytest.mark.parametrize("name", ["GCCA", "RGCCA", "MGCCA"])
def test_tall_linear_fits_read_the_data_at_most_twice(name):
    files = [File(block) for block in cases.blocks(name, 5000)]
    cases.fit(cases.model(name, n_components=3), files)
    assert max(file.cells_read / file.values.size for file in files) < 2.01


CAP = 320 << 20
CAPPED_FIT = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
import numpy as np, pytest, scale_cases as cases
name, folder = sys.argv[1:]
blocks = [np.load(f"{{folder}}/{{number}}.npy", mmap_mode="r") for number in range(2)]
with pytest.raises(MemoryError):
    np.array(blocks[0])
blocks = blocks if name == "MGCCA" else [block.reshape(len(block), -1) for block in blocks]
model = cases.fit(cases.model(name), blocks)
np.save(f"{{folder}}/scores.npy", [scores[::100] for scores in model.transform(blocks)])
"""


@pytest.fixture(scope="module")
def large_folder(tmp_path_factory):
    """Two tensors that together are four times the cap."""
    folder = tmp_path_factory.mktemp("large")
    rng, shape = np.random.default_rng(0), (12, 12)
    n_rows = 1 + 4 * CAP // (2 * 8 * 144)
    latent = rng.standard_normal((n_rows, 2)) * [1, 0.6]
    for number in range(2):
        patterns = np.einsum("hi,hj->hij", *rng.standard_normal((2, 2, 12)))
        block = np.lib.format.open_memmap(folder / f"{number}.npy", "w+", shape=(n_rows, *shape))
        for start in range(0, n_rows, 4096):
            signal = np.tensordot(latent[start : start + 4096], patterns, 1)
            block[start : start + 4096] = signal + 9 * rng.random(signal.shape)
    yield folder
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux caps private memory")
@pytest.mark.parametrize("name", ["RGCCA", "MGCCA", "NGCANO"])
def test_an_input_four_times_the_cap_on_memory(large_folder, name):
    here = Path(__file__).parent
    paths = os.pathsep.join(map(str, [here, here.parents[1], here.parents[1] / "backends"]))
    # Each thread of the linear algebra library takes a buffer out of the cap.
    environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-c", CAPPED_FIT, name, large_folder],
        env=environment,
        check=True,
        timeout=600,
    )

    blocks = [np.load(large_folder / f"{number}.npy") for number in range(2)]
    assert sum(block.nbytes for block in blocks) >= 4 * CAP
    blocks = blocks if name == "MGCCA" else [block.reshape(len(block), -1) for block in blocks]
    expected = [scores[::100] for scores in cases.fit(cases.model(name), blocks).scores_]
    assert np.corrcoef(expected[0][:, 0], expected[1][:, 0])[0, 1] ** 2 > 0.5
    cases.assert_same_scores(np.load(large_folder / "scores.npy"), expected)
