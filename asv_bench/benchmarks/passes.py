"""The passes over a sparse block, in each layout."""

import numpy as np

from xgcca.inputs.sources import sparse_source
from xgcca.solvers.core.moments import column_moments
from xgcca.solvers.linear.data.raw import RawRows
from xgcca_backends import HOST

from . import workloads


class SparsePasses:
    params = ("csr", "csc")
    param_names = ("layout",)

    def setup(self, layout):
        genes, _ = workloads.single_cell(4000, 4000)
        source = sparse_source(genes.asformat(layout))
        self.raw = RawRows(source, np.zeros(4000), False, HOST, "float32")

    def time_moments(self, layout):
        column_moments(self.raw.source, None, HOST)

    def time_products(self, layout):
        self.raw.back(self.raw.times(np.ones((1, 16, 4000))))
