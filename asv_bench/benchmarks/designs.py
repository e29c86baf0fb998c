"""Time and memory of adjusting for a study's design, and of imputing."""

import numpy as np

import xgcca

from . import workloads

_SHAPES = {"tall": (50_000, [100] * 3), "wide": (200, [15000, 2000, 500])}


def covariates(n, seed=0):
    """Five measurements, and the indicators of four batches."""
    rng = np.random.default_rng([seed, 1])
    return np.c_[rng.normal(50, 10, (n, 5)), np.eye(4)[np.arange(n) % 4, 1:]]


def with_gaps(blocks, share=0.1):
    rng = np.random.default_rng(0)
    return [np.where(rng.random(block.shape) < share, np.nan, block) for block in blocks]


class Adjusting:
    params = (list(_SHAPES), ["covariates", "sites", "subjects"])
    param_names = ("shape", "design")

    def setup(self, shape, design):
        n, widths = _SHAPES[shape]
        arguments = {
            "covariates": {"covariates": covariates(n)},
            "sites": {"within": np.arange(n) % 10},
            "subjects": {"within": np.arange(n) // 4},
        }
        self.blocks = xgcca.Blocks(workloads.linear(n, widths), **arguments[design])

    def time_fit(self, shape, design):
        xgcca.RGCCA(3, tau=0.5).fit(self.blocks)

    def peakmem_fit(self, shape, design):
        xgcca.RGCCA(3, tau=0.5).fit(self.blocks)


class Imputing:
    params = (list(_SHAPES),)
    param_names = ("shape",)

    def setup(self, shape):
        self.blocks = with_gaps(workloads.linear(*_SHAPES[shape]))
        self.model = xgcca.RGCCA(3, missing="mask").fit(self.blocks)

    def time_impute(self, shape):
        self.model.impute(self.blocks)
