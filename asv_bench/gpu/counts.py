"""What fits ask of a GPU, counted on the stand-in: python -m asv_bench.gpu.counts SEED SCALE.

tests/backends/mock_gpu must be on PYTHONPATH. It prints each comparison's fields as a line of JSON.
"""

import json
import sys
import warnings
from dataclasses import asdict
from functools import partial
from unittest import mock

from device_counts import counting
from sklearn import clone

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, scaled
from xgcca.solvers.linear import solve
from xgcca_backends import choose_backend, to_host

GPU = choose_backend("cupy", [])
# As on an H100, since the chunks follow the memory.
type(GPU.device).mem_info = (80 << 30, 80 << 30)
Count = partial(Comparison, unit="count", within=1)


def counted(model, blocks):
    moved = [GPU.asarray(block) for block in blocks]
    with counting() as counts:
        model.fit(moved)
    return counts


def in_an_iteration(model, blocks):
    """Operations and reads, from two fits that are cut short."""
    fits = [clone(model).set_params(max_iter=count, tol=0) for count in (16, 48)]
    short, long = (counted(fit, blocks) for fit in fits)
    steps = (to_host(fits[1].n_iter_) - to_host(fits[0].n_iter_)).sum()
    operations = long.operations.total() - short.operations.total()
    assert operations > 0, "the iterations did not run on the device"
    return operations / steps, (long.reads.total() - short.reads.total()) / steps


def linear_fits(seed, scale):
    tall = workloads.linear(scaled(50_000, scale, 5000), [200] * 3, seed)
    model = xgcca.RGCCA(3, tau=0.5)
    for name, blocks in {
        "small": workloads.linear(100, [10, 20, 5], seed),
        "tall": tall,
        "wide": workloads.linear(200, [scaled(p, scale, 500) for p in (15_000, 2000, 500)], seed),
        "50 blocks": workloads.linear(scaled(5000, scale, 500), [20] * 50, seed),
    }.items():
        counts = counted(model, blocks)
        work, reads = f"operations, RGCCA, {name}", f"{counts.reads.total()} reads"
        budget = 100 * len(blocks)
        yield Count(work, counts.operations.total(), "100 a block", budget, quality=reads)
    for name, blocks in {"centred": tall, "uncentred": [block + 100 for block in tall]}.items():
        written, size = counted(model, blocks).bytes_written.total(), sum(b.nbytes for b in blocks)
        work = f"bytes written, RGCCA, tall and {name}"
        yield Comparison(work, written, "the input", size, within=1.2, unit="bytes")


def iterations(seed, scale):
    model = xgcca.RGCCA(1, scheme="horst", n_init=1)
    # Sweeps this small would otherwise move to the host.
    with mock.patch.object(solve, "is_for_host", return_value=False):
        (few, reads), (many, _) = (
            in_an_iteration(model, workloads.linear(300, [10] * count, seed, n_factors=0))
            for count in (6, 24)
        )
    yield Count("operations in a sweep of 24 like blocks", many, "of 6", few)
    yield Count("reads in a sweep", reads, "one in eight", 1 / 8)
    model = xgcca.NGCANO(2, hidden=16, penalty=1e-6, n_init=1, random_state=seed)
    blocks, _ = workloads.nonlinear(scaled(20_000, scale, 500), 4, 8, seed)
    operations, reads = in_an_iteration(model, blocks)
    yield Count("operations in an NGCANO iteration", operations, "the budget", 60)
    yield Count("reads in an NGCANO iteration", reads, "one in eight", 1 / 8)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for rows in (linear_fits, iterations):
        for comparison in rows(int(sys.argv[1]), float(sys.argv[2])):
            print(json.dumps(asdict(comparison), default=float))
