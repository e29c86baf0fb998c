"""NGCANO against prince's MCA, and against the strongest PyTorch that a user could write."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.benchmarks.common import fit_and_wait, on_backend
from asv_bench.targets.harness import Comparison, scaled, timed
from xgcca_backends import to_host

# The iteration caps that NGCANO may choose from. The first that is good enough is timed.
_CAPS = (30, 45, 60, 80, 100, 125, 150, 200, 300, 500, 1000)


def survey(seed, scale):
    import pandas as pd
    import prince

    blocks = workloads.survey(scaled(200_000, scale, least=500), [5] * 20, seed)
    answers = pd.DataFrame(np.hstack(blocks).astype(int)).astype("category")
    ours, model = timed(lambda: xgcca.NGCANO(2, hidden=4, penalty=0).fit(blocks))
    theirs, peer = timed(lambda: prince.MCA(2, random_state=seed).fit(answers))
    gap = np.abs(model.eigenvalues_ - peer.eigenvalues_).max()
    return [
        Comparison(
            f"NGCANO, {len(answers):,} rows × 20 items",
            ours,
            "prince MCA",
            theirs,
            faster=10,
            quality=f"eigenvalues differ by {gap:.0e}",
            quality_met=gap < 1e-6,
        )
    ]


def _misfit(scores):
    return 1 - workloads.homogeneity([to_host(block).astype(float) for block in scores])


def time_to_misfit(blocks, n_units, goal, seed, backend="numpy"):
    """Seconds, misfit and iterations of the shortest whole fit that reaches `goal`, if one does."""
    blocks = on_backend(blocks, backend)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for cap in _CAPS:
            model = xgcca.NGCANO(
                2, hidden=n_units, penalty=1e-6, dtype="float32", max_iter=cap, random_state=seed
            )
            misfit = _misfit(fit_and_wait(model, blocks).scores_)
            if misfit <= goal or model.converged_:
                break
        seconds, _ = timed(partial(fit_and_wait, model, blocks), repeats=3)
    return seconds, misfit, model.n_iter_


def against_pytorch(n_rows, n_blocks, width, n_units, seconds, seed, scale, backend="numpy"):
    """Each PyTorch optimiser gets `seconds`. NGCANO must come within 1% of the best misfit."""
    from asv_bench.targets.torch_baseline import OPTIMISERS, best_homogeneity

    blocks = workloads.nonlinear(scaled(n_rows, scale, least=300), n_blocks, width, seed)[0]
    seconds, device = seconds * min(scale, 1), "cpu" if backend == "numpy" else "cuda"
    misfits = {
        name: 1 - best_homogeneity(blocks, n_units, name, seconds, seed=seed, device=device)
        for name in OPTIMISERS
    }
    best = min(misfits, key=misfits.get)
    ours, misfit, n_iter = time_to_misfit(blocks, n_units, 1.01 * misfits[best], seed, backend)
    return [
        Comparison(
            f"NGCANO, {len(blocks[0]):,} rows × {n_blocks} blocks × {width}, {n_units} units",
            ours,
            f"PyTorch, {best}",
            seconds,
            faster=10,
            quality=f"misfit {misfit:.4g} in {n_iter} iterations, against {misfits[best]:.4g}",
            quality_met=misfit <= 1.01 * misfits[best],
        )
    ]


def against_dgcca(seed, scale):
    """For information: the same networks under cca-zoo's loss, for three seconds of Adam."""
    from asv_bench.targets.torch_baseline import best_homogeneity, dgcca_loss

    blocks = workloads.nonlinear(scaled(2_000, scale, least=300), 3, 4, seed)[0]
    seconds = 3.0 * min(scale, 1)
    theirs = 1 - best_homogeneity(blocks, 8, "Adam 0.01", seconds, seed=seed, loss=dgcca_loss)
    ours, misfit, n_iter = time_to_misfit(blocks, 8, theirs, seed)
    work = f"NGCANO, {len(blocks[0]):,} rows × 3 blocks × 4, 8 units"
    quality = f"misfit {misfit:.4g} in {n_iter} iterations, against {theirs:.4g}"
    return [Comparison(work, ours, "cca-zoo's DGCCA loss", seconds, quality=quality)]


ROWS = {
    "survey": survey,
    "net-small": partial(against_pytorch, 2_000, 3, 4, 8, 3.0),
    "net-dgcca": against_dgcca,
    "net-mid": partial(against_pytorch, 20_000, 4, 8, 16, 10.0),
    "net-wide": partial(against_pytorch, 10_000, 3, 64, 32, 10.0),
    "net-long": partial(against_pytorch, 200_000, 4, 8, 16, 10.0),
}
