"""Ten times the rows, or the columns, costs at most twelve times the time.

More rows take no more memory, apart from the results. Fits whose every iteration reads the data
have their iterations capped, so that a ratio shows the cost of the size alone.
"""

import warnings
from math import prod

from sklearn.exceptions import ConvergenceWarning

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, peak_bytes, scaled, timed

# Results with one row per individual may be held this many times over while they are made.
_RESULT_COPIES = 3


def tenfold(work, call, make_blocks, size, by_rows=True):
    costs = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for blocks in map(make_blocks, (size, 10 * size)):
            seconds, result = timed(lambda blocks=blocks: call(blocks), repeats=4, budget=2)
            costs.append((seconds, by_rows and peak_bytes(lambda blocks=blocks: call(blocks))))
    (short, least), (long, most) = costs
    lines = [Comparison(work, long, "a tenth", short, within=12)]
    if by_rows and hasattr(result, "scores_"):
        results = _RESULT_COPIES * 8 * sum(prod(scores.shape) for scores in result.scores_)
        baseline = f"a tenth, and {_RESULT_COPIES} copies of the scores"
        lines.append(
            Comparison("peak memory", most, baseline, least + results, within=1, unit="bytes")
        )
    return lines


def growth_rows(seed, scale):
    def matrices(n):
        return workloads.linear(n, [60] * 3, seed)

    def tensors(n):
        return workloads.multiway(n, [(12, 8)] * 2, seed)

    def waves(n):
        return workloads.nonlinear(n, 4, 8, seed)[0]

    n = scaled(30_000, scale, least=500)
    network = xgcca.NGCANO(2, hidden=8, penalty=1e-4, max_iter=30, n_init=1, random_state=seed)
    return [
        *tenfold("RGCCA", xgcca.RGCCA(2, tau=0.5).fit, matrices, n),
        *tenfold("GCCA", xgcca.GCCA(2).fit, matrices, n),
        *tenfold("MGCCA", xgcca.MGCCA(2, tau=0.5, n_init=1).fit, tensors, n),
        *tenfold("NGCANO", network.fit, waves, n),
    ]


def growth_columns(seed, scale):
    def matrices(p):
        return workloads.linear(200, [p, p // 4], seed)

    def tensors(p):
        return workloads.multiway(200, [(p // 20, 20)] * 2, seed)

    p = scaled(12_000, scale, least=400)
    fixed = {"tol": 0, "max_iter": 8, "n_init": 1}
    return [
        *tenfold("RGCCA", xgcca.RGCCA(2, tau=0.5).fit, matrices, p, by_rows=False),
        *tenfold("sparse", xgcca.RGCCA(2, sparsity=0.2, **fixed).fit, matrices, p, by_rows=False),
        *tenfold("GCCA", xgcca.GCCA(2, tau=0.5).fit, matrices, p, by_rows=False),
        *tenfold("MGCCA", xgcca.MGCCA(2, **fixed).fit, tensors, p, by_rows=False),
    ]


def growth_resampling(seed, scale):
    model = xgcca.RGCCA(2, tau=0.5)

    def bootstrap(blocks):
        return xgcca.bootstrap(model, blocks, n_resamples=20, random_state=seed, progress=False)

    def permute(blocks):
        return xgcca.permutation_test(
            model, blocks, n_permutations=20, random_state=seed, progress=False
        )

    def long(n):
        return workloads.linear(n, [20] * 3, seed)

    def wide(p):
        return workloads.linear(100, [p, p // 4], seed)

    n, p = scaled(10_000, scale, least=200), scaled(5000, scale, least=500)
    return [
        *tenfold("bootstrap, rows", bootstrap, long, n),
        *tenfold("permutations, rows", permute, long, n),
        *tenfold("bootstrap, columns", bootstrap, wide, p, by_rows=False),
        *tenfold("permutations, columns", permute, wide, p, by_rows=False),
    ]


ROWS = {
    "growth-rows": growth_rows,
    "growth-columns": growth_columns,
    "growth-resampling": growth_resampling,
}
