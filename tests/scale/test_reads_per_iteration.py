"""An iteration waits for the device at most once, whatever the blocks and batch members."""

from collections import Counter

import numpy as np
import pytest
import scale_cases as cases

SETTINGS = [
    ("RGCCA", {}),
    ("RGCCA", {"n_init": 4, "sparsity": 0.7, "tau": 1.0}),
    ("RGCCA", {"superblock": True}),
    ("MGCCA", {"n_init": 3}),
    ("MGCCA", {"metric": "separable"}),
    ("NGCANO", {"n_init": 3}),
    ("NGCANO", {"algorithm": "I"}),
    ("NGCANO", {"algorithm": "II"}),
]
FEW, MANY = 2, 5


def assert_one_read_per_iteration(device_reads, run):
    """`run(max_iter)` never converges, so the reads that `MANY` adds are its extra iterations'."""
    few, many = (Counter(device_reads.during(lambda n=n: run(n))[0]) for n in (FEW, MANY))
    assert 0 < many.total() - few.total() <= MANY - FEW, many - few


def endless(name, max_iter, **settings):
    return cases.model(name, n_components=1, tol=1e-300, max_iter=max_iter, **settings)


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_fits(device_reads, name, settings):
    blocks = [device_reads.backend.asarray(block) for block in cases.blocks(name, 80)]
    assert_one_read_per_iteration(
        device_reads, lambda max_iter: cases.fit(endless(name, max_iter, **settings), blocks)
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["RGCCA", "MGCCA", "NGCANO"])
def test_refits_of_many_members(device_reads, name):
    backend = device_reads.backend
    blocks = [backend.asarray(block) for block in cases.blocks(name, 80)]
    counts = backend.asarray(np.random.default_rng(0).poisson(1, (6, 80)), "float64")

    def refit(max_iter):
        model = endless(name, max_iter)
        model._refit(model._read(blocks), counts)

    assert_one_read_per_iteration(device_reads, refit)
