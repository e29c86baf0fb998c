"""Whole analyses on CuPy's last device: where there are several, not the current one."""

import numpy as np
import pytest
import scale_cases as cases
from sklearn.base import clone

import xgcca
from xgcca_backends import backend_of, to_host

SETTINGS = [
    ("GCCA", {}),
    ("GCCA", {"missing": "mask"}),
    ("RGCCA", {"superblock": True, "tau": "optimal"}),
    ("RGCCA", {"sparsity": 0.7, "tau": 1.0, "n_init": 3}),
    ("RGCCA", {"missing": "mean"}),
    ("RGCCA", {"missing": "drop"}),
    ("MGCCA", {"n_init": 2}),
    ("MGCCA", {"metric": "separable", "rank": [2, 2, 1]}),
    ("NGCANO", {}),
    ("NGCANO", {"algorithm": "I"}),
    ("NGCANO", {"missing": "mask", "block_weights": "robust"}),
]


def fitted_attributes(model):
    names = [name for name in dir(type(model)) if name.endswith("_") and name[0] != "_"]
    return {name: getattr(model, name, None) for name in names}


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_cupy_input_gives_cupy_results(gpu, tmp_path, name, settings):
    blocks, weights = cases.blocks(name, 120), np.arange(120) % 3
    if "missing" in settings:
        blocks[0][4], blocks[1][7, 2] = np.nan, np.nan
    expected = cases.fit(cases.model(name, **settings), blocks, sample_weight=weights)
    moved = [gpu.asarray(block) for block in blocks]
    model = cases.fit(clone(expected), moved, sample_weight=gpu.asarray(weights))
    assert fitted_attributes(model).keys() == fitted_attributes(expected).keys()
    assert {backend_of(s) for s in (*model.scores_, *model.transform(moved))} == {gpu}
    cases.assert_same_scores(model.scores_, expected.scores_)
    assert model.score(moved) == pytest.approx(expected.score(blocks))
    assert name in str(model.summary())
    xgcca.save(model, tmp_path / "model")
    loaded = xgcca.load(tmp_path / "model")
    cases.assert_same_scores(loaded.transform(blocks), expected.transform(blocks))


@pytest.mark.parametrize("name", cases.NAMES)
def test_host_input_on_cupy_gives_host_results(gpu, name):
    blocks = cases.blocks(name)
    model = cases.fit(cases.model(name, backend=str(gpu)), blocks)
    fitted_attributes(model)
    assert all(isinstance(s, np.ndarray) for s in (*model.scores_, *model.transform(blocks)))
    cases.assert_same_scores(model.scores_, cases.fit(cases.model(name), blocks).scores_)


@pytest.mark.parametrize("name", cases.NAMES)
def test_dask_arrays_of_cupy_chunks(gpu, name):
    da = pytest.importorskip("dask.array")
    blocks = cases.blocks(name)
    expected = cases.fit(cases.model(name), blocks).scores_
    with gpu.activate():
        spread = [
            da.from_array(x, (250, *x.shape[1:])).map_blocks(gpu.asarray, meta=gpu.asarray(x[:0]))
            for x in blocks
        ]
        # Dask's own tasks run on each thread's current device.
        with pytest.importorskip("dask").config.set(scheduler="synchronous"):
            model = cases.fit(cases.model(name), spread)
            lazy = model.transform(spread)
            assert backend_of(lazy[0]) == gpu
            cases.assert_same_scores(model.scores_, expected)
            cases.assert_same_scores(
                [to_host(s.blocks[0]) for s in lazy], [s[:250] for s in expected]
            )


@pytest.mark.parametrize("name", cases.NAMES)
def test_resampling_on_cupy(gpu, name):
    blocks = cases.blocks(name, 80)
    on_gpu = cases.resampled(cases.model(name), [gpu.asarray(block) for block in blocks])
    np.testing.assert_allclose(on_gpu, cases.resampled(cases.model(name), blocks), atol=1e-6)
