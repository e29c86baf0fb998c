"""RGCCA, MGCCA and GCCA: time, peak memory and the criterion reached."""

import numpy as np

import xgcca
from xgcca_backends import synchronize, to_host

from . import workloads
from .common import BACKENDS, fit_and_wait, on_backend


def tall():
    return workloads.linear(50_000, [200] * 3)


def wide(seed=0):
    return workloads.linear(200, [15_000, 2000, 500], seed)


def raman(seed=0):
    return workloads.multiway(26, [(751, 7)] * 5, seed)


def eeg():
    return workloads.multiway(500, [(200, 64)] * 3)


def square():
    return workloads.linear(8000, [8000, 6000])


CASES = {
    "tall": (tall, xgcca.RGCCA(3, tau=0.5)),
    "tall-gcca": (tall, xgcca.GCCA(3, tau=0.5)),
    "wide": (wide, xgcca.RGCCA(2, tau=0.5)),
    "sparse": (wide, xgcca.RGCCA(2, sparsity=0.2, n_init=1)),
    "small": (lambda: workloads.linear(100, [10, 20, 5]), xgcca.RGCCA(2, tau=0.5)),
    "raman": (raman, xgcca.MGCCA(2, n_init=1)),
    "eeg-separable": (eeg, xgcca.MGCCA(2, tau=0.5, metric="separable", n_init=1)),
    "eeg-exact": (eeg, xgcca.MGCCA(2, tau=0.5, n_init=1)),
    "square": (square, xgcca.RGCCA(3, tau=0.5)),
    "square-gcca": (square, xgcca.GCCA(3, tau=0.9)),
    "square-sparse": (square, xgcca.RGCCA(3, n_nonzero=100)),
}


class Fit:
    params = (list(CASES), BACKENDS)
    param_names = ("case", "backend")

    def setup(self, case, backend):
        on_backend([], backend)
        make, self.model = CASES[case]
        self.blocks = on_backend(make(), backend)

    def time_fit(self, case, backend):
        fit_and_wait(self.model, self.blocks)

    def peakmem_fit(self, case, backend):
        fit_and_wait(self.model, self.blocks)

    def track_criterion(self, case, backend):
        model = self.model.fit(self.blocks)
        reached = model.eigenvalues_ if isinstance(model, xgcca.GCCA) else model.criterion_
        return float(np.sum(to_host(reached)))


class SingleCell:
    params = (BACKENDS,)
    param_names = ("backend",)
    timeout = 300

    def setup_cache(self):
        return workloads.single_cell(50_000, 20_000)

    def setup(self, blocks, backend):
        on_backend([], backend)

    def time_fit(self, blocks, backend):
        xgcca.RGCCA(10, backend=backend).fit(blocks)

    def peakmem_fit(self, blocks, backend):
        self.time_fit(blocks, backend)


class NewRows:
    params = ([2, 1_000_000], BACKENDS)
    param_names = ("rows", "backend")

    def setup(self, rows, backend):
        on_backend([], backend)
        blocks = on_backend(workloads.linear(max(rows, 1000), [20] * 3), backend)
        self.model = xgcca.RGCCA(2, tau=0.5).fit([block[:1000] for block in blocks])
        self.blocks = [block[:rows] for block in blocks]

    def time_transform(self, rows, backend):
        synchronize(self.model.transform(self.blocks)[0])

    def time_score(self, rows, backend):
        self.model.score(self.blocks)
