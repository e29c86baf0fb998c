"""An iteration waits for the device at most once, whatever the blocks and batch members."""

from collections import Counter

import pytest
import scale_cases as cases

import xgcca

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


def added_reads(device_reads, run):
    """`run(max_iter)` never converges, so the reads that `MANY` adds are its extra iterations'."""
    few, many = (Counter(device_reads.during(lambda n=n: run(n))[0]) for n in (FEW, MANY))
    return many - few


def endless(name, max_iter, **settings):
    return cases.model(name, n_components=1, tol=1e-300, max_iter=max_iter, **settings)


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_fits(device_reads, name, settings):
    blocks = [device_reads.backend.asarray(block) for block in cases.blocks(name, 80)]
    reads = added_reads(device_reads, lambda n: cases.fit(endless(name, n, **settings), blocks))
    assert 0 < reads.total() <= MANY - FEW, reads


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["RGCCA", "MGCCA", "NGCANO"])
@pytest.mark.parametrize(
    ("function", "count"), [("bootstrap", "n_resamples"), ("permutation_test", "n_permutations")]
)
def test_resampling(device_reads, name, function, count):
    blocks = [device_reads.backend.asarray(block) for block in cases.blocks(name, 80)]

    def reads(n_draws):
        settings = {count: n_draws, "batch_size": 100, "random_state": 0, "progress": False}
        run = getattr(xgcca, function)
        return added_reads(device_reads, lambda n: run(endless(name, n), blocks, **settings))

    few, many = reads(4), reads(16)
    # Up to three solvers run in turn: the fit, the reference for the draws, and all the draws.
    assert 0 < few.total() == many.total() <= 3 * (MANY - FEW), many
