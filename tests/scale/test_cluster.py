"""Fits on a real cluster of two processes on loopback."""

import os
from functools import partial

import joblib
import numpy as np
import pytest
import scale_cases as cases

from xgcca_backends import HOST, keep_on_workers, sum_over_rows

cloudpickle = pytest.importorskip("cloudpickle")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def shared_client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(2, timeout=60)
    with shared_client.as_current(), dask.config.set(scheduler="distributed"):
        yield shared_client


def chunked(blocks):
    """No two blocks alike, and with their features split."""
    return [
        da.from_array(block, chunks=(150 + 50 * position, 3, *block.shape[2:]))
        for position, block in enumerate(blocks)
    ]


@pytest.mark.parametrize("name", cases.NAMES)
def test_a_fit_matches_memory_and_transform_is_lazy(client, name):
    blocks = cases.blocks(name)
    weights = np.random.default_rng(0).integers(0, 3, len(blocks[0]))
    expected = cases.fit(cases.model(name), blocks, sample_weight=weights)
    spread = client.persist(chunked(blocks))
    model = cases.fit(cases.model(name), spread, sample_weight=weights)
    cases.assert_same_scores(model.scores_, expected.scores_)

    def refuse(*arguments, **keywords):
        raise AssertionError("transform computed something")

    with dask.config.set(scheduler=refuse):
        lazy = model.transform(spread)
    assert all(isinstance(scores, da.Array) for scores in lazy)
    cases.assert_same_scores(dask.compute(*lazy), expected.transform(blocks))


@pytest.mark.parametrize("name", ["RGCCA", "NGCANO"])
def test_a_fit_survives_the_death_of_a_worker(client, tmp_path, name):
    def load(chunk, log):
        with log.open("ab", buffering=0) as file:
            file.write(b".")
            # By the sixth read of four chunks, the fit has been through all rows once.
            if file.tell() == 6:
                os._exit(1)
        return chunk

    blocks, log = cases.blocks(name), tmp_path / "reads"
    spread = client.persist([da.from_array(block, chunks=(150, -1)) for block in blocks])
    spread[0] = spread[0].map_blocks(partial(load, log=log), meta=blocks[0][:0])
    before = set(client.run(os.getpid).values())
    model = cases.fit(cases.model(name), spread)
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1
    cases.assert_same_scores(model.scores_, cases.fit(cases.model(name), blocks).scores_)


def test_constants_are_not_sent_again_for_each_chunk(client):
    class Constant:
        def __reduce__(self):
            pickled.append(self)
            return float, (2.0,)

    def function(constant, chunk):
        return (constant * chunk.sum(axis=0),)

    times_pickled = []
    for n_chunks in (2, 40):
        pickled = []
        ones = da.ones((400, 3), chunks=(400 // n_chunks, 3))
        (total,) = sum_over_rows(partial(function, Constant()), [ones], HOST)
        assert total.tolist() == [800] * 3
        times_pickled.append(len(pickled))
    assert times_pickled[0] == times_pickled[1] > 0


def test_weights_kept_on_the_workers_do_not_travel_again(client):
    weights = np.arange(100_000.0)
    sources = keep_on_workers([da.ones((100_000, 2), chunks=(30_000, 2)), None, weights])
    graph_bytes = []

    def measured(graph, keys, **settings):
        graph_bytes.append(len(cloudpickle.dumps(graph)))
        return client.get(graph, keys, **settings)

    with dask.config.set(scheduler=measured):
        for inputs in (sources, [sources[0], None, weights]):
            (total,) = sum_over_rows(lambda x, nothing, w: (w @ x,), inputs, HOST)
            assert total.tolist() == [weights.sum()] * 2
    assert 20 * graph_bytes[0] < weights.nbytes < graph_bytes[1]


def test_resampling_spreads_over_the_workers(client):
    model, blocks = cases.model("RGCCA"), cases.blocks("RGCCA", 80)
    with distributed.get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        spread = cases.resampled(model, blocks, n_jobs=-1, batch_size=1)
    assert len({task["worker"] for task in stream.data}) == 2
    np.testing.assert_allclose(spread, cases.resampled(model, blocks), atol=1e-6)


def test_persisted_blocks_can_be_resampled_in_parallel(client):
    model, blocks = cases.model("RGCCA", n_components=1), cases.blocks("RGCCA", 80)
    spread = client.persist([da.from_array(block, chunks=(40, -1)) for block in blocks])
    np.testing.assert_allclose(
        cases.resampled(model, spread, n_jobs=2), cases.resampled(model, blocks), atol=1e-6
    )


def test_an_hdf5_block_reaches_the_workers(client, tmp_path):
    first, second, _ = cases.blocks("RGCCA")
    with pytest.importorskip("h5py").File(tmp_path / "block.h5", "w") as file:
        blocks = [da.from_array(first, chunks=(200, -1)), file.create_dataset("x", data=second)]
        model = cases.model("RGCCA").fit(blocks)
    cases.assert_same_scores(model.scores_, cases.model("RGCCA").fit([first, second]).scores_)
