"""Arrays that the solvers cannot use as they are give the results of their NumPy copies."""

import numpy as np
import pytest

import xgcca
from xgcca_backends import choose_backend, free_memory, to_host

FIRST, SECOND = (
    block.astype(np.float32) for block in xgcca.datasets.make_linear(300, (6, 5)).blocks.values()
)


def assert_same_fit(given, values, tolerance=1e-5):
    for model in (xgcca.GCCA(), xgcca.RGCCA(tau=0.0)):
        expected = model.fit([values, SECOND]).scores_[0]
        actual = model.fit(xgcca.Blocks([given, SECOND])).scores_[0]
        np.testing.assert_allclose(to_host(actual), expected, atol=tolerance)
        np.testing.assert_allclose(to_host(model.transform([given, None])[0]), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax(dtype):
    array = pytest.importorskip("jax.numpy").asarray(FIRST, dtype)
    assert_same_fit(array, np.asarray(array, np.float32))


def test_bfloat16_in_numpy():
    array = FIRST.astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert_same_fit(array, array.astype(np.float32))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_in_torch(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(FIRST, dtype=getattr(torch, dtype))
    assert_same_fit(tensor, tensor.float().numpy())


def test_dask_chunks_of_unknown_size():
    whole = pytest.importorskip("dask.array").from_array(np.vstack([FIRST, FIRST + 99]), (70, -1))
    filtered = whole[whole[:, 0] < 50]
    assert_same_fit(filtered, FIRST)
    assert np.isnan(filtered.shape[0])


def test_torch_autocast_is_ignored():
    torch = pytest.importorskip("torch")
    blocks = xgcca.datasets.make_linear(20_000, (40, 30)).blocks.values()
    blocks = [torch.tensor(block, dtype=torch.float32) for block in blocks]
    expected = xgcca.RGCCA(tau=0.0).fit(blocks).transform(blocks)[0]
    with torch.autocast("cpu"):
        assert torch.equal(xgcca.RGCCA(tau=0.0).fit(blocks).transform(blocks)[0], expected)
        assert torch.is_autocast_enabled("cpu")


def test_a_torch_tensor_on_an_apple_gpu_is_fitted_on_the_cpu():
    torch = pytest.importorskip("torch")

    class OnApple(torch.Tensor):
        is_mps = True

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def to(self, *arguments, **keywords):
            raise TypeError("the MPS framework doesn't support float64")

    assert_same_fit(torch.tensor(FIRST).as_subclass(OnApple), FIRST)
    with pytest.raises(ValueError, match="no float64"):
        choose_backend("torch:mps", [])


def test_memory_cached_by_torch_counts_as_free(monkeypatch):
    torch = pytest.importorskip("torch")
    amounts = {"mem_get_info": (100, 900), "memory_reserved": 700, "memory_allocated": 200}
    for name, amount in amounts.items():
        monkeypatch.setattr(torch.cuda, name, lambda device, amount=amount: amount)
    backend = type(choose_backend("torch", []))("array_api_compat.torch", torch.device("cuda:0"))
    assert free_memory(backend) == 600
