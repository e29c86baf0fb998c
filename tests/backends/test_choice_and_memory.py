import pickle
import subprocess
import sys

import numpy as np
import psutil
import pytest

import xgcca
from xgcca_backends import HOST, backend_of, choose_backend, free_memory, memory, require_memory

linux_only = pytest.mark.skipif(not psutil.LINUX, reason="memory caps are read on Linux")


def test_the_input_decides_by_default(backend):
    assert choose_backend(None, [np.ones(2), backend.zeros((2,)), None]) == backend
    assert choose_backend("numpy", [backend.zeros((2,))]) == HOST
    assert choose_backend("auto", [np.ones(2)], flops=1e6) == HOST
    assert choose_backend("auto", [pytest.importorskip("dask.array").ones(2)], flops=1e15) == HOST


def test_backends_pickle_and_hash(backend):
    assert len({backend, pickle.loads(pickle.dumps(backend)), backend_of(backend.eye(1))}) == 1


def test_blocks_in_two_places_are_refused():
    strict = pytest.importorskip("array_api_strict")
    blocks = [strict.zeros(1, device=strict.Device(name)) for name in ("device1", "device2")]
    with pytest.raises(ValueError, match=r"different places.*device1.*device2"):
        choose_backend(None, blocks)


@pytest.mark.parametrize("name", ["jax", "numpy:1", "", 3])
def test_an_unknown_backend_is_refused(name):
    with pytest.raises(ValueError, match="is unknown"):
        choose_backend(name, [])


def test_a_missing_library_is_explained_and_never_replaced(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match=r"not usable.*cuda12"):
        choose_backend("cupy", [])
    assert choose_backend("auto", [], flops=1e15) == HOST
    xgcca.show_versions()
    lines = capsys.readouterr().out.splitlines()
    assert ["numpy", np.__version__] in [line.split() for line in lines]
    assert "usable: CPU" in lines[-3]
    assert "not usable" in lines[-2]
    assert "cuda12" in lines[-2]
    assert "pip install torch" in lines[-1]


def test_a_step_that_cannot_fit_is_refused(backend):
    require_memory(2**25, backend, "The kernel", "Use fewer rows.")
    with pytest.raises(ValueError, match=r"The kernel needs about 1048576.0 GiB.*Use fewer rows"):
        require_memory(2**50, backend, "The kernel", "Use fewer rows.")


@linux_only
@pytest.mark.parametrize(("resource", "usage"), [("RLIMIT_DATA", "data"), ("RLIMIT_AS", "vms")])
def test_free_memory_respects_a_cap_on_the_process(resource, usage):
    script = f"""
import psutil, xgcca_backends as backends
process = psutil.Process()
process.rlimit(psutil.{resource}, (process.memory_info().{usage} + 2**26,) * 2)
print(backends.free_memory(backends.HOST))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert 2**25 < int(output.stdout) <= 2**26


@linux_only
def test_free_memory_respects_an_enclosing_control_group(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("5000\n")
    (tmp_path / "job/memory.stat").write_text("anon 1000\nfile 3900\n")
    monkeypatch.setattr(memory, "_OWN_GROUP", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert free_memory(HOST) == 4000
