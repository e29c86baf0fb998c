"""Shapes and settings beyond the stated targets."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import xgcca

from .common import BACKENDS, fit_and_wait, on_backend
from .linear import raman, wide
from .workloads import linear, multiway, nonlinear, survey


def noise(seed):
    return list(np.random.default_rng(seed).standard_normal((3, 5000, 100)))


def gappy(seed):
    rng = np.random.default_rng(seed)
    return [
        np.where(rng.random(b.shape) < 0.05, np.nan, b) for b in linear(50_000, [100] * 3, seed)
    ]


def few_shared(seed):
    rng = np.random.default_rng(seed)
    blocks = rng.standard_normal((2, 100, 2000))
    blocks[:, :, :5] += 1.5 * rng.standard_normal((100, 1))
    return list(blocks)


def shaped(n, widths):
    return lambda seed: linear(n, widths, seed)


RIDGE = xgcca.RGCCA(2, tau=0.5)

# For each case: its blocks from a seed, and the model.
LINEAR = {
    "50 blocks": (shaped(5000, [20] * 50), RIDGE),
    "50 blocks, GCCA": (shaped(5000, [20] * 50), xgcca.GCCA(2, tau=0.5)),
    "50 tiny blocks": (shaped(300, [5] * 50), RIDGE),
    "unequal widths": (shaped(500, [20_000, 30, 3]), RIDGE),
    "n close to p": (shaped(1000, [1000, 900, 1100]), RIDGE),
    "pure noise": (noise, RIDGE),
    "20 components": (shaped(5000, [100] * 3), xgcca.RGCCA(20, tau=0.5)),
    "20 components, wide": (shaped(200, [5000, 2000, 500]), xgcca.RGCCA(20, tau=0.5)),
    "20 components, GCCA": (shaped(5000, [100] * 3), xgcca.GCCA(20, tau=0.5)),
    "CCA, 10 components": (shaped(5000, [400, 300]), xgcca.RGCCA(10, tau=0)),
    "CCA, long": (shaped(100_000, [50, 40]), xgcca.RGCCA(2, tau=0)),
    "float32": (lambda seed: [b.astype("float32") for b in linear(50_000, [200] * 3, seed)], RIDGE),
    "sparse, far means": (
        lambda seed: [block + 1e4 for block in wide(seed)],
        xgcca.RGCCA(2, sparsity=0.2, n_init=1),
    ),
    "optimal tau": (wide, xgcca.RGCCA(2, tau="optimal")),
    "superblock": (wide, xgcca.RGCCA.from_method("mcoa", n_components=2)),
    "gaps, mean": (gappy, xgcca.RGCCA(2, tau=0.5, missing="mean")),
    "gaps, mask": (gappy, xgcca.RGCCA(2, tau=0.5, missing="mask")),
    "4-way, rank 3": (
        lambda seed: multiway(200, [(20, 15, 10)] * 3, seed),
        xgcca.MGCCA(2, tau=0.5, rank=3, n_init=1),
    ),
    "long mode, separable": (raman, xgcca.MGCCA(2, tau=0.5, metric="separable", n_init=1)),
    "long mode, smooth and sparse": (
        raman,
        xgcca.MGCCA(smoothness=(30, 0), sparsity=(0.5, 1), n_init=1),
    ),
}

SWEEPS = {
    "40 blocks": (shaped(2000, [15] * 40), RIDGE),
    "30 blocks and a response": (shaped(300, [10] * 31), xgcca.RGCCA(2, tau=0.5, response=0)),
    "five of 2,000 variables": (few_shared, xgcca.RGCCA(n_nonzero=5)),
    "centroid": (shaped(200, [10] * 4), xgcca.RGCCA(2, scheme="centroid")),
    "tensor and one response": (
        lambda seed: [*multiway(40, [(60, 20)], seed), linear(40, [3], seed)[0][:, :1]],
        xgcca.MGCCA(3, response=1),
    ),
}

NETWORKS = {
    "20 blocks": (
        lambda seed: nonlinear(1000, 20, 4, seed)[0],
        xgcca.NGCANO(penalty=1e-4, max_iter=30),
    ),
    "100 items": (lambda seed: survey(20_000, [5] * 100, seed), xgcca.NGCANO(penalty=1e-4)),
    "deep ReLU": (
        lambda seed: nonlinear(5000, 3, 10, seed)[0],
        xgcca.NGCANO(hidden=(16, 16, 8), activation="relu", penalty=1e-4, max_iter=100),
    ),
}


class Fit:
    params = ([*LINEAR, *SWEEPS, *NETWORKS], BACKENDS)
    param_names = ("case", "backend")

    def setup(self, case, backend):
        warnings.simplefilter("ignore", ConvergenceWarning)
        on_backend([], backend)
        make, self.model = (LINEAR | SWEEPS | NETWORKS)[case]
        self.blocks = on_backend(make(0), backend)

    def time_fit(self, case, backend):
        fit_and_wait(self.model, self.blocks)


class Layout:
    """Most frames hold their cells column by column."""

    params = ("C", "F")
    param_names = ("order",)

    def setup(self, order):
        self.blocks = [np.asarray(block, order=order) for block in wide(0)]

    def time_wide_fit(self, order):
        RIDGE.fit(self.blocks)


def timeraw_import():
    return "import xgcca"
