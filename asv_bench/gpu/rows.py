"""One row of the GPU table: python -m asv_bench.gpu.rows ROW BACKEND SCALE.

It draws its input, waits for a line on standard input, and prints each result as it gets it.
Inputs are on the device before any timing.
"""

import sys
import warnings

from sklearn import clone, config_context
from sklearn.exceptions import ConvergenceWarning

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, scaled, table_line, timed
from xgcca_backends import choose_backend, keep_on_device, synchronize, to_host


def on_device(call, backend, repeats=2):
    """Seconds and result. The first of the repeats compiles the kernels."""

    def waited():
        result = call()
        synchronize(backend.zeros((1,)))
        return result

    return timed(waited, repeats=repeats, budget=20)


def beside_numpy(work, call, blocks, backend, moved):
    ours, _ = on_device(lambda: call(moved), backend)
    return Comparison(work, ours, "NumPy", timed(lambda: call(blocks), repeats=1)[0], faster=20)


def network_input(scale):
    train, _ = workloads.nonlinear(scaled(2_000_000, scale), scaled(16, scale, least=3), 32)
    return [block.astype("float32") for block in train]


def network(blocks, backend, scale):
    from asv_bench.targets.torch_baseline import OPTIMISERS, best_homogeneity

    moved, budget = keep_on_device(blocks, backend), max(5 * scale, 0.2)
    device = "cuda" if backend.is_gpu else "cpu"
    best = max(best_homogeneity(blocks, 32, name, budget, device=device) for name in OPTIMISERS)
    model = xgcca.NGCANO(2, hidden=32, penalty=1e-6, dtype="float32", n_init=1, random_state=0)
    for max_iter in (20, 40, 80, 160):
        model.set_params(max_iter=max_iter)
        ours, _ = on_device(lambda: model.fit(moved), backend)
        reached = workloads.homogeneity([to_host(s).astype(float) for s in model.scores_])
        if is_close := 1 - reached <= 1.01 * (1 - best):
            break
    work, quality = (
        f"NGCANO, {max_iter} iterations",
        f"homogeneity {reached:.4f} against {best:.4f}",
    )
    yield Comparison(work, ours, "PyTorch", budget, faster=5, quality=quality, quality_met=is_close)
    yield Comparison(work, ours, "NumPy", timed(lambda: model.fit(blocks), repeats=1)[0], faster=20)


def tall_input(scale):
    return workloads.linear(scaled(2_000_000, scale), [scaled(500, scale**0.5)] * 4)


def tall(blocks, backend, scale):
    moved = keep_on_device(blocks, backend)
    ours, _ = on_device(lambda: xgcca.RGCCA(3, tau=0.5).fit(moved), backend)
    joined = backend.xp.concat(moved, axis=1)
    gram, _ = on_device(lambda x=joined: x.T @ x, backend)
    del joined
    yield Comparison("RGCCA, τ 0.5", ours, "Gram on the device", gram, within=2)

    from cca_zoo.linear import MCCA

    with config_context(array_api_dispatch=True):
        theirs, _ = on_device(lambda: MCCA(3, shrinkage=0.5).fit(list(moved)), backend)
    yield Comparison("RGCCA, τ 0.5", ours, "cca-zoo MCCA on the device", theirs, faster=3)


def tensor_input(scale):
    shape = (scaled(500, scale**0.5), scaled(200, scale**0.5))
    return workloads.multiway(scaled(5000, scale, least=200), [shape] * 4)


def tensor(blocks, backend, scale):
    moved, model = keep_on_device(blocks, backend), xgcca.MGCCA(1, n_init=1, random_state=0)
    # The difference between two fits that are cut short leaves the sweeps alone.
    (short, few), (long, many) = (
        on_device(lambda n=n: clone(model).set_params(max_iter=n, tol=0).fit(moved), backend, 3)
        for n in (1, 20)
    )
    sweep = (long - short) / (to_host(many.n_iter_) - to_host(few.n_iter_)).sum()
    # A sweep reads each block twice; a copy moves as many bytes.
    copy = sum(on_device(lambda block=block: block.copy(), backend, 3)[0] for block in moved)
    yield Comparison("MGCCA, one sweep", sweep, "a copy on the device", copy, within=2)
    yield beside_numpy("MGCCA, τ 1", model.fit, blocks, backend, moved)


def resampling_input(scale):
    return workloads.linear(200, [scaled(width, scale, least=250) for width in (15_000, 2000, 500)])


def resampling(blocks, backend, scale):
    moved, model = keep_on_device(blocks, backend), xgcca.RGCCA(2, tau=0.5)
    n_permutations, n_resamples = scaled(10_000, scale), scaled(1000, scale)

    def permute(data):
        return xgcca.permutation_test(model, data, n_permutations=n_permutations, random_state=0)

    def bootstrap(data):
        return xgcca.bootstrap(model, data, n_resamples=n_resamples, random_state=0)

    yield beside_numpy(f"{n_permutations:,} permutations", permute, blocks, backend, moved)
    yield beside_numpy(f"{n_resamples:,} bootstrap draws", bootstrap, blocks, backend, moved)


ROWS = {
    "network": (network_input, network),
    "tall": (tall_input, tall),
    "tensor": (tensor_input, tensor),
    "resampling": (resampling_input, resampling),
}


def main(row, backend_name, scale):
    draw, measure = ROWS[row]
    blocks = draw(float(scale))
    sys.stdin.readline()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for comparison in measure(blocks, choose_backend(backend_name, []), float(scale)):
        print(table_line([row, *comparison.cells()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
