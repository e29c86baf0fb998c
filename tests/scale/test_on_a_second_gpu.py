"""Whole analyses on CuPy's last device: where there are several, not the current one."""

from importlib import import_module

import numpy as np
import pytest
import scale_cases as cases
from scipy import sparse
from sklearn.base import clone

import xgcca
from xgcca.solvers.linear.data import preprocessing
from xgcca_backends import HOST, backend_of, to_host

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
    """Every public result, or the words that say why a model has none, which must match too."""
    results = {}
    for name in dir(type(model)):
        if name.endswith("_") and not name.startswith("_"):
            try:
                results[name] = getattr(model, name)
            except AttributeError as error:
                results[name] = str(error)
    return results


def assert_same(actual, expected, home, where):
    """Equal values all the way down, with each array on `home`."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_same(actual[key], expected[key], home, f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert_same(dict(enumerate(actual)), dict(enumerate(expected)), home, where)
    elif isinstance(expected, np.ndarray | float):
        if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
            assert backend_of(actual) == home, where
        np.testing.assert_allclose(to_host(actual), expected, rtol=1e-5, atol=1e-5, err_msg=where)
    elif hasattr(expected, "biases"):
        assert_same(actual.weights + actual.biases, expected.weights + expected.biases, HOST, where)
    else:
        assert actual == expected, where


def test_the_comparison_of_cupy_results_can_fail(gpu):
    expected = {"a_": [np.ones(2), 1.0]}
    assert_same({"a_": [gpu.asarray(np.ones(2)), 1.0]}, expected, gpu, "")
    for wrong in ([np.ones(2), 1.0], [gpu.asarray([1.0, 2.0]), 1.0], "no attribute 'get'"):
        with pytest.raises(AssertionError):
            assert_same({"a_": wrong}, expected, gpu, "")


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_cupy_input_gives_cupy_results(gpu, tmp_path, name, settings):
    blocks, weights = cases.blocks(name, 120), np.arange(120) % 3
    if "missing" in settings:
        blocks[0][4], blocks[1][7, 2] = np.nan, np.nan
    expected = cases.fit(cases.model(name, **settings), blocks, sample_weight=weights)
    moved = [gpu.asarray(block) for block in blocks]
    model = cases.fit(clone(expected), moved, sample_weight=gpu.asarray(weights))
    assert_same(fitted_attributes(model), fitted_attributes(expected), gpu, name)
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
    expected = cases.fit(cases.model(name), blocks)
    assert_same(fitted_attributes(model), fitted_attributes(expected), HOST, name)
    assert all(isinstance(s, np.ndarray) for s in (*model.scores_, *model.transform(blocks)))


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


@pytest.mark.parametrize("name", cases.NAMES)
@pytest.mark.parametrize("layout", ["csr_matrix", "csc_matrix"])
@pytest.mark.parametrize("n_rows", [40, 600])
def test_cupy_sparse_matrices(gpu, name, layout, n_rows, monkeypatch):
    monkeypatch.setattr(preprocessing, "_SMALL", 0)
    rng = np.random.default_rng(0)
    first, second = cases.blocks("RGCCA", n_rows)[:2]
    first = np.hstack([first, rng.normal(size=(n_rows, 20))]) * (rng.random((n_rows, 26)) < 0.3)
    expected = cases.fit(cases.model(name), [first, second]).scores_
    with gpu.activate():
        make = getattr(import_module("cupyx.scipy.sparse"), layout)
        blocks = [make(sparse.csr_matrix(first)), gpu.asarray(second)]
    model = cases.fit(cases.model(name), blocks)
    assert backend_of(model.scores_[0]) == gpu
    cases.assert_same_scores(model.scores_, expected)
    some = xgcca.Blocks(blocks)[[5, 2]]
    transformed = model.transform(some.blocks)
    cases.assert_same_scores(transformed, [scores[[5, 2]] for scores in expected])


def test_a_tall_fit_of_centred_cupy_blocks_copies_neither(gpu, counting):
    blocks = [gpu.asarray(x) for x in np.random.default_rng(0).normal(size=(2, 20_000, 100))]
    with counting() as counts:
        cases.model("GCCA").fit(blocks)
    assert 0 < counts.bytes_written.total() < blocks[0].nbytes
