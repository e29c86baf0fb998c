"""The counter that other tests rely on sees every kind of wait, once."""

import numpy as np
import pytest

from xgcca_backends import cholesky, eigh, read, solve_positive, sum_over_rows, to_host

WAITS = {
    "read": lambda xp, x: read(x),
    "to_host": lambda xp, x: to_host(x),
    "float": lambda xp, x: float(x[0]),
    "if": lambda xp, x: 1 if xp.any(x > 0) else 0,
    "index": lambda xp, x: [0, 1, 2][xp.argmax(x)],
    "mask": lambda xp, x: x[x > 0],
    "mask assignment": lambda xp, x: x.__setitem__(x > 0, 0.0),
    "nonzero": lambda xp, x: xp.nonzero(x),
    "unique": lambda xp, x: xp.unique_values(x),
    "clip": lambda xp, x: xp.clip(x, 0.0, 1.0),
    "sign": lambda xp, x: xp.sign(x),
    "dlpack": lambda xp, x: np.from_dlpack(x),
}


@pytest.mark.parametrize("kind", WAITS)
def test_each_wait_counts_once(device_reads, kind):
    backend = device_reads.backend
    WAITS[kind](backend.xp, backend.asarray([1.0, -2.0, 3.0]))
    assert len(device_reads) == 1, device_reads


def test_primitives_and_passes_never_wait(device_reads):
    backend = device_reads.backend
    matrices = backend.asarray(np.stack([np.eye(3), -np.eye(3)]))
    cholesky(matrices)
    eigh(matrices)
    solve_positive(matrices, matrices)
    sum_over_rows(lambda x: (x.mT @ x,), [np.ones((50, 3))], backend, row_bytes=1 << 20)
    assert device_reads == []
