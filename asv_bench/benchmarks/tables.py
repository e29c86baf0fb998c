"""Time and memory of the tables that describe a fit."""

import xgcca

from . import workloads

_SHAPES = {"wide": (200, [20_000, 5000]), "long": (100_000, [50, 50])}


class Tables:
    params = (list(_SHAPES),)
    param_names = ("shape",)

    def setup(self, shape):
        self.blocks = workloads.linear(*_SHAPES[shape])
        self.model = xgcca.RGCCA(2).fit(self.blocks)

    def time_variance_explained(self, shape):
        xgcca.variance_explained(self.model, self.blocks)

    def time_residuals(self, shape):
        xgcca.residuals(self.model, self.blocks).table()

    def time_describe(self, shape):
        xgcca.describe(self.model, self.blocks[1])

    def time_edges(self, shape):
        xgcca.similarity(self.model).edges(0, 1000)

    def peakmem_edges(self, shape):
        self.time_edges(shape)
