"""Blocks in files give the same results in joblib's workers as in memory."""

import copy
import pickle

import joblib
import numpy as np
import pytest
import scale_cases as cases
from scipy import sparse
from sklearn.model_selection import cross_val_score

import xgcca
from xgcca_backends import Portable

h5py = pytest.importorskip("h5py")
anndata = pytest.importorskip("anndata")

FIRST, SECOND, _ = cases.blocks("RGCCA", 90)


@pytest.fixture(params=["transposed", "window", "hdf5", "backed dense", "backed csr", "backed csc"])
def stored(request, tmp_path):
    """The first block in a file."""
    path, layout = tmp_path / "block.npy", request.param.removeprefix("backed ")
    if layout == "transposed":
        np.save(path, FIRST.T.copy())
        yield np.load(path, mmap_mode="r").T
    elif layout == "window":
        np.save(path, np.pad(FIRST[::-1], 2))
        yield np.asarray(np.load(path, mmap_mode="r"))[-3:1:-1, 2:-2]
    elif layout == "hdf5":
        # Still open for writing, and so locked.
        with h5py.File(path, "w") as file:
            yield file.create_dataset("group/x", data=FIRST)
    else:
        cells = FIRST if layout == "dense" else sparse.csr_matrix(FIRST).asformat(layout)
        anndata.AnnData(cells).write_h5ad(path := tmp_path / "block.h5ad")
        yield anndata.read_h5ad(path, backed="r")


def spread(first, n_jobs):
    settings = {"n_resamples": 6, "random_state": 0, "progress": False, "n_jobs": n_jobs}
    return xgcca.bootstrap(cases.model("RGCCA"), [first, SECOND], **settings).loadings[0].lower


def test_resampling(stored):
    np.testing.assert_allclose(spread(stored, 2), spread(FIRST, 1), atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_resampling_in_forked_workers(stored):
    with joblib.parallel_config(backend="multiprocessing"):
        np.testing.assert_allclose(spread(stored, 2), spread(FIRST, 1), atol=1e-7)


def test_scikit_learn(stored):
    def scores(first, n_jobs):
        blocks = xgcca.Blocks([first, SECOND])
        return cross_val_score(cases.model("RGCCA"), blocks, cv=2, n_jobs=n_jobs)

    np.testing.assert_allclose(scores(stored, 2), scores(FIRST, 1))


def test_a_copy_of_blocks_holds_the_same_rows(stored):
    blocks = xgcca.Blocks([stored, SECOND])
    for twin in (copy.copy(blocks), copy.deepcopy(blocks)):
        np.testing.assert_array_equal(twin, np.hstack([FIRST, SECOND]))


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_a_memory_map_goes_by_name_unless_its_file_lacks_its_changes(tmp_path, mode):
    np.save(tmp_path / "x.npy", FIRST)
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    mapped[3] = 7.0
    message = pickle.dumps(Portable(mapped))
    np.testing.assert_array_equal(pickle.loads(message).value, mapped)
    assert (len(message) < FIRST.nbytes) == (mode == "r+")
