"""NGCANO: time, peak memory and the homogeneity reached."""

import warnings

from sklearn.exceptions import ConvergenceWarning

import xgcca
from xgcca_backends import to_host

from . import real_views, workloads
from .common import BACKENDS, fit_and_wait, on_backend


class _Fit:
    """Subclasses set `blocks` and `model` in `setup`."""

    def time_fit(self, *_):
        fit_and_wait(self.model, self.blocks)

    def peakmem_fit(self, *_):
        fit_and_wait(self.model, self.blocks)

    def track_homogeneity(self, *_):
        scores = self.model.fit(self.blocks).transform(self.scored)
        return workloads.homogeneity([to_host(block).astype(float) for block in scores])


class Networks(_Fit):
    """A hundred iterations at a given penalty, scored on the training rows."""

    params = (BACKENDS, ["small", "mid", "wide", "long"])
    param_names = ("backend", "shape")

    def setup(self, backend, shape):
        *sizes, units = {
            "small": (2_000, 3, 4, 8),
            "mid": (20_000, 4, 8, 16),
            "wide": (10_000, 3, 64, 32),
            "long": (200_000, 4, 8, 16),
        }[shape]
        warnings.simplefilter("ignore", ConvergenceWarning)
        self.blocks = self.scored = on_backend(workloads.nonlinear(*sizes)[0], backend)
        self.model = xgcca.NGCANO(hidden=units, penalty=1e-6, dtype="float32", max_iter=100)


class Algorithms(_Fit):
    """Fifty iterations of each algorithm."""

    params = (BACKENDS, ["accelerated", "I", "II"])
    param_names = ("backend", "algorithm")

    def setup(self, backend, algorithm):
        warnings.simplefilter("ignore", ConvergenceWarning)
        self.blocks = self.scored = on_backend(workloads.nonlinear(2_000, 3, 4)[0], backend)
        self.model = xgcca.NGCANO(hidden=8, penalty=1e-4, algorithm=algorithm, max_iter=50)


class Defaults(_Fit):
    """Default settings, scored on new rows."""

    params = (BACKENDS,)
    param_names = ("backend",)

    def setup(self, backend):
        self.blocks, self.scored = (on_backend(b, backend) for b in workloads.nonlinear(1000, 3, 6))
        self.model = xgcca.NGCANO()


class Survey(_Fit):
    """Items of five categories, which collapse to a table of counts."""

    params = (BACKENDS,)
    param_names = ("backend",)

    def setup(self, backend):
        self.blocks = self.scored = on_backend(workloads.survey(200_000, [5] * 20), backend)
        self.model = xgcca.NGCANO(hidden=4, penalty=0)


class RealViews:
    """Default settings and many components, on real data."""

    params = (["mnist_halves", "six_views"],)
    param_names = ("data",)
    number = repeat = 1

    def setup(self, data):
        warnings.simplefilter("ignore")
        self.split = getattr(real_views, data)()
        self.model = xgcca.NGCANO(20 if data == "mnist_halves" else 10, progress=False)

    def time_fit(self, *_):
        self.model.fit(self.split.train)

    def track_total_correlation(self, *_):
        scores = self.model.fit(self.split.train).scores_
        return real_views.total_correlation(scores, self.model.transform(self.split.test))
