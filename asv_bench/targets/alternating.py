"""The paper's Algorithms I and II, beside the product that any Levenberg–Marquardt step needs."""

import warnings

import numpy as np

import xgcca
from asv_bench.benchmarks.workloads import nonlinear
from asv_bench.targets.harness import Comparison, scaled, timed

N_ITERATIONS, STEPS_PER_ITERATION, UNITS = 40, 2, 16


def algorithms(seed, scale):
    blocks = nonlinear(n := scaled(5000, scale, 100), 3, 10, seed)[0]
    for algorithm, n_head_weights in [("I", 2 * (UNITS + 1)), ("II", 2)]:
        model = xgcca.NGCANO(hidden=UNITS, penalty=1e-4, algorithm=algorithm, max_iter=N_ITERATIONS)
        with warnings.catch_warnings(action="ignore"):
            ours = timed(lambda model=model: model.fit(blocks))[0]
        shape = (len(blocks), 2 * n, 11 * UNITS + n_head_weights)
        jacobians = np.random.default_rng(seed).standard_normal(shape)
        each = timed(lambda jacobians=jacobians: jacobians.mT @ jacobians)[0]
        yield Comparison(
            f"Algorithm {algorithm}, {model.n_iter_} iterations",
            ours,
            "J'J alone, from ready Jacobians",
            each * STEPS_PER_ITERATION * model.n_iter_,
            quality=f"loss {model.loss_:.4f}",
        )


ROWS = {"algorithms": algorithms}
