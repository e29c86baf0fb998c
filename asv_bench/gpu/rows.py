"""Rows of the GPU table: python -m asv_bench.gpu.rows SCALE [ROW ...].

It draws the inputs, waits for a line on standard input, and prints each result as it gets it.
Inputs are on the device before any timing, except in the rows for `backend="auto"`.
"""

import signal
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sklearn import clone, config_context

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.benchmarks.real_views import total_correlation
from asv_bench.gpu.cases import CASES, INPUTS, SMOKE_SCALE
from asv_bench.targets.harness import Comparison, table_line, timed
from xgcca.solvers.core.moments import column_moments
from xgcca.solvers.linear.data.raw import RawRows
from xgcca_backends import choose_backend, gram, keep_on_device, synchronize, to_host

NUMPY_SECONDS, ROW_SECONDS = 12, 90


def on_device(call, backend, repeats=2):
    """Seconds and result. The first of the repeats compiles the kernels."""

    def waited():
        result = call()
        synchronize(backend.zeros((1,)))
        return result

    return timed(waited, repeats=repeats, budget=20)


def within_seconds(seconds, call):
    """The call, ended by a TimeoutError at its first step in Python past the limit."""

    def stop(*_):
        raise TimeoutError(f"stopped after {seconds} s")

    signal.signal(signal.SIGALRM, stop)
    outer = signal.alarm(seconds)
    try:
        return call()
    finally:
        signal.alarm(outer)


def beside_numpy(case, blocks, moved, backend, scale):
    repeats = 1 if scale < SMOKE_SCALE else 3
    ours, figure = on_device(lambda: case.run(moved, scale), backend, repeats)
    target = {"faster": 20 if case.is_large else None}
    try:
        numpy, expected = within_seconds(
            NUMPY_SECONDS, lambda: timed(lambda: case.run(blocks, scale), repeats=repeats, budget=1)
        )
    except TimeoutError:
        yield Comparison("on the device", ours, "NumPy, stopped", NUMPY_SECONDS, **target)
        return
    # Networks follow different paths once their rounding differs.
    tolerance = 0.02 if isinstance(case.model, xgcca.NGCANO) else 1e-3
    target["quality"] = f"{figure:.6g} against {expected:.6g}"
    target["quality_met"] = abs(figure - expected) <= tolerance * abs(expected)
    yield Comparison("on the device", ours, "NumPy", numpy, **target)
    if case.tries_auto:
        sent, auto = (
            on_device(partial(case.run, blocks, scale, name), backend, repeats)[0]
            for name in ("cupy", "auto")
        )
        faster = "NumPy" if numpy < sent else "CuPy"
        yield Comparison('backend="auto", host input', auto, faster, min(numpy, sent), within=1.2)


def passes(blocks, moved, backend, scale):
    block = moved[0]
    n_rows, width = block.shape
    raw = RawRows(block, backend.zeros((width,)), False, backend, str(block.dtype))

    def seconds(call):
        return on_device(call, backend, 4)[0]

    # A copy moves twice the bytes that a pass reads, so its time is half the bandwidth's.
    copy = seconds(block.copy)
    moments = seconds(lambda: column_moments(block, None, backend, dtype=raw.dtype))
    yield Comparison("column moments", moments, "a copy", copy, within=1)
    for count in (1, 32):
        weights, scores = (backend.full((1, count, size), 1.0) for size in (width, n_rows))
        left, right = scores[0].astype(block.dtype), weights[0].astype(block.dtype).T
        for name, ours, plain in [
            ("scores", partial(raw.times, weights), partial(block.__matmul__, right)),
            ("gradients", partial(raw.back, scores), partial(left.__matmul__, block)),
        ]:
            baseline = ("a copy", copy) if count == 1 else ("a plain product", seconds(plain))
            work = f"{name} of {count}"
            yield Comparison(work, seconds(ours), *baseline, within=1 if count == 1 else 2)
    joined = backend.xp.concat(moved, axis=1)
    plain = seconds(lambda: joined.T @ joined)
    yield Comparison("Gram matrix", seconds(lambda: gram(joined)), "a plain product", plain)
    fit = seconds(lambda: xgcca.RGCCA(3, tau=0.5).fit(moved))
    yield Comparison("RGCCA, τ 0.5", fit, "a plain Gram product", plain, within=2)


def beside_cca_zoo(blocks, moved, backend, scale):
    from cca_zoo.linear import MCCA

    ours, _ = on_device(lambda: xgcca.RGCCA(3, tau=0.5).fit(moved), backend)
    with config_context(array_api_dispatch=True):
        theirs, _ = on_device(lambda: MCCA(3, shrinkage=0.5).fit(list(moved)), backend)
    yield Comparison("RGCCA, τ 0.5", ours, "cca-zoo MCCA on the device", theirs, faster=3)


def tensor_sweep(blocks, moved, backend, scale):
    model = xgcca.MGCCA(1, n_init=1, random_state=0)
    # The difference between two fits that are cut short leaves the sweeps alone.
    (short, few), (long, many) = (
        on_device(lambda n=n: clone(model).set_params(max_iter=n, tol=0).fit(moved), backend, 3)
        for n in (1, 20)
    )
    sweep = (long - short) / (to_host(many.n_iter_) - to_host(few.n_iter_)).sum()
    # A sweep reads each block twice; a copy moves as many bytes.
    copy = sum(on_device(block.copy, backend, 3)[0] for block in moved)
    yield Comparison("MGCCA, one sweep", sweep, "a copy", copy, within=2)


def _torch_device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def beside_pytorch(blocks, moved, backend, scale):
    from asv_bench.targets.torch_baseline import OPTIMISERS, best_homogeneity

    budget, device = max(5 * scale, 0.1), _torch_device()
    best = max(best_homogeneity(blocks, 32, name, budget, device=device) for name in OPTIMISERS)
    model = xgcca.NGCANO(2, hidden=32, penalty=1e-6, dtype="float32", n_init=1, random_state=0)
    for max_iter in (20, 40, 80, 160)[: 1 if scale < SMOKE_SCALE else None]:
        model.set_params(max_iter=max_iter)
        ours, _ = on_device(lambda: model.fit(moved), backend)
        reached = workloads.homogeneity([to_host(s).astype(float) for s in model.scores_])
        if is_close := 1 - reached <= 1.01 * (1 - best):
            break
    work, quality = f"NGCANO, {max_iter} iterations", f"{reached:.4f} against {best:.4f}"
    yield Comparison(work, ours, "PyTorch", budget, faster=5, quality=quality, quality_met=is_close)


def deep_cca(blocks, moved, backend, scale):
    from asv_bench.targets.torch_baseline import pytorch_best

    (train, test), seconds = (blocks[:2], blocks[2:]), max(4 * scale, 0.05)
    counts, settings = (20, 50), {}
    if scale < SMOKE_SCALE:
        counts, settings = (2,), {"hidden": 4, "penalty": 1e-3, "max_iter": 2}
    for count in counts:
        best, _ = pytorch_best(train, test, count, seconds, _torch_device())
        model = xgcca.NGCANO(count, random_state=0, **settings)
        ours, _ = on_device(partial(model.fit, moved[:2]), backend)
        reached = total_correlation(model.transform(train), model.transform(test))
        quality = {"quality": f"{reached:.1f} against {best:.1f}", "quality_met": reached >= best}
        yield Comparison(f"NGCANO({count})", ours, "PyTorch", 3 * seconds, faster=5, **quality)


ROWS = {
    "passes": ("big", passes),
    "passes-float32": ("big-float32", passes),
    "tensor-sweep": ("images", tensor_sweep),
    "pytorch": ("net-long", beside_pytorch),
    "deep-cca": ("mnist", deep_cca),
    "cca-zoo": ("big", beside_cca_zoo),
} | {name: (case.input, partial(beside_numpy, case)) for name, case in CASES.items()}


def measure(name, blocks, backend, scale):
    moved = keep_on_device(blocks, backend)
    for comparison in ROWS[name][1](blocks, moved, backend, scale):
        print(table_line([name, *comparison.cells()]))
        if name in CASES and not comparison.quality_met:
            raise AssertionError(f"CuPy and NumPy disagree: {comparison.quality}")


def main(scale, *names):
    scale, names, failures = float(scale), names or list(ROWS), 0
    with ThreadPoolExecutor(4) as pool:
        wanted = dict.fromkeys(ROWS[name][0] for name in names)
        inputs = {key: pool.submit(INPUTS[key], scale) for key in wanted}
    sys.stdin.readline()
    warnings.simplefilter("ignore")
    backend = choose_backend("cupy", [])
    for name in names:
        try:
            blocks = inputs[ROWS[name][0]].result()
            within_seconds(ROW_SECONDS, partial(measure, name, blocks, backend, scale))
        except Exception:
            failures += 1
            print(table_line([name, "FAILED: see below", *[""] * 6]))
            print(f"{name}: {traceback.format_exc(limit=-6)}", file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
