"""Time and memory of the bootstrap, permutation tests and tuning."""

import numpy as np

import xgcca

from . import workloads
from .common import BACKENDS, on_backend

_SHAPES = {"small": (100, [10, 20, 5]), "long": (3000, [20] * 3), "wide": (200, [15000, 2000, 500])}


class Resampling:
    params = (BACKENDS, list(_SHAPES))
    param_names = ("backend", "shape")
    timeout = 300

    def setup(self, backend, shape):
        self.blocks = on_backend(workloads.linear(*_SHAPES[shape]), backend)
        self.model = xgcca.RGCCA(2, tau=0.5)
        self.options = {"random_state": 0, "progress": False}

    def _bootstrap(self):
        return xgcca.bootstrap(self.model, self.blocks, n_resamples=100, **self.options)

    def time_bootstrap(self, backend, shape):
        self._bootstrap()

    def peakmem_bootstrap(self, backend, shape):
        self._bootstrap()

    def track_unconverged_draws(self, backend, shape):
        return self._bootstrap().n_unconverged

    def time_permutation_test(self, backend, shape):
        xgcca.permutation_test(self.model, self.blocks, n_permutations=999, **self.options)

    def time_permutation_test_with_covariates(self, backend, shape):
        covariates = np.random.default_rng(0).standard_normal((self.blocks[0].shape[0], 8))
        blocks = xgcca.Blocks(self.blocks, covariates=covariates)
        xgcca.permutation_test(self.model, blocks, n_permutations=199, **self.options)

    def time_tune(self, backend, shape):
        xgcca.tune(self.model, self.blocks, {"tau": np.linspace(0.05, 1, 20)}, **self.options)
