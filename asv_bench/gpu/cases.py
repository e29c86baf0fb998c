"""Inputs, and whole public calls on them, to time on a GPU beside NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import clone

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.benchmarks.real_views import mnist_halves
from asv_bench.targets.harness import scaled
from xgcca import GCCA, MGCCA, NGCANO, RGCCA
from xgcca_backends import to_host

# Below this scale, a run only checks that the calls work, and they are cut short.
SMOKE_SCALE = 0.01


def _sides(sizes, scale, least=26):
    return [scaled(size, scale**0.5, least) for size in sizes]


def linear(n, widths, scale, dtype="float64"):
    return workloads.linear(*_sides([n], scale, 100), _sides(widths, scale), dtype=dtype)


def multiway(n, shape, count, scale):
    return workloads.multiway(scaled(n, scale, 26), [_sides(shape, scale, 6)] * count)


def nonlinear(n, count, width, scale, dtype="float32"):
    sizes = scaled(n, scale, 200), scaled(count, scale, 3), *_sides([width], scale, 4)
    return [block.astype(dtype) for block in workloads.nonlinear(*sizes)[0]]


def single_cell(scale):
    return workloads.single_cell(*_sides([50_000, 20_000], scale), *_sides([150], scale))


def mnist(scale):
    """The training halves, then the test halves."""
    train, test, *_ = mnist_halves(n_train=scaled(4000, scale, 200))
    return [*train, *test]


INPUTS = {
    "mnist": mnist,
    "small": partial(linear, 100, (10, 20, 5)),
    "tall": partial(linear, 50_000, (200,) * 3),
    "big": partial(linear, 1_000_000, (500,) * 4),
    "big-float32": partial(linear, 1_000_000, (500,) * 4, dtype="float32"),
    "wide": partial(linear, 200, (15_000, 2000, 500)),
    "omics": partial(linear, 2000, (150_000, 40_000, 10_000)),
    "square": partial(linear, 8000, (8000, 6000)),
    "gcca-square": partial(linear, 20_000, (2000,) * 3),
    "blocks-50": partial(linear, 5000, (20,) * 50),
    "single-cell": single_cell,
    "raman": partial(multiway, 26, (751, 7), 5),
    "eeg": partial(multiway, 500, (200, 64), 3),
    "images": partial(multiway, 2000, (500, 200), 4),
    "net-long": partial(nonlinear, 2_000_000, 16, 32),
    "net-mid": partial(nonlinear, 20_000, 4, 8, dtype="float64"),
    "net-lm": partial(nonlinear, 50_000, 8, 16),
    "net-deep": partial(nonlinear, 60_000, 2, 392),
    "net-small": partial(nonlinear, 300, 3, 4, dtype="float64"),
}


def fit(model, blocks, scale):
    model.fit(blocks)
    return to_host(model.eigenvalues_ if hasattr(model, "eigenvalues_") else model.criterion_)[0]


def _quietly(function, model, blocks, **settings):
    return function(model, blocks, random_state=0, progress=False, **settings)


def bootstrap(count, model, blocks, scale):
    result = _quietly(xgcca.bootstrap, model, blocks, n_resamples=scaled(count, scale, 4))
    return to_host(result.loadings[0].standard_error).mean()


def permute(count, model, blocks, scale):
    test = _quietly(xgcca.permutation_test, model, blocks, n_permutations=scaled(count, scale, 4))
    return to_host(test.null_statistics).mean()


def tune(model, blocks, scale):
    grid = {"tau": np.linspace(0.05, 1, scaled(20, scale, 2)).tolist()}
    return _quietly(xgcca.tune, model, blocks, grid=grid, cv=5).best_score_


class Case(NamedTuple):
    input: str
    model: Any
    call: Callable = fit
    """From the model, the blocks and the scale to a figure that all backends should agree on."""
    is_large: bool = False
    """Whether the target of 20 times NumPy's speed applies."""
    tries_auto: bool = False

    def run(self, blocks, scale, backend=None):
        model = clone(self.model).set_params(backend=backend)
        settings = {"random_state": 0}
        if scale < SMOKE_SCALE:
            settings |= {
                "n_components": 2,
                "hidden": 4,
                "penalty": 1e-3,
                "n_init": 1,
                "max_iter": 2,
            }
        model.set_params(**{key: settings[key] for key in settings.keys() & model.get_params()})
        return float(self.call(model, blocks, scale))


def _network(n_components=2, **settings):
    return NGCANO(n_components, penalty=1e-6, n_init=1, **settings)


_TWO, _THREE, _SPARSE = RGCCA(2, tau=0.5), RGCCA(3, tau=0.5), RGCCA(2, sparsity=0.2)

# The most telling come first, since the time may run out.
CASES = {
    "single-cell": Case("single-cell", RGCCA(10), is_large=True, tries_auto=True),
    "square": Case("square", _THREE, is_large=True, tries_auto=True),
    "big": Case("big", _THREE, is_large=True, tries_auto=True),
    "big-float32": Case("big-float32", _THREE, is_large=True),
    "omics": Case("omics", _THREE, is_large=True),
    "omics-sparse": Case("omics", RGCCA(3, sparsity=0.2), is_large=True),
    "gcca-square": Case("gcca-square", GCCA(10, tau=0.5), is_large=True),
    "small": Case("small", _TWO, tries_auto=True),
    "boot-small": Case("small", _TWO, partial(bootstrap, 5000), tries_auto=True),
    "tall": Case("tall", _THREE, tries_auto=True),
    "boot-tall": Case("tall", _THREE, partial(bootstrap, 200), is_large=True),
    "wide": Case("wide", _TWO, tries_auto=True),
    "sparse": Case("wide", _SPARSE),
    "permute-wide": Case("wide", _TWO, partial(permute, 5000), is_large=True),
    "boot-wide": Case("wide", _TWO, partial(bootstrap, 200), is_large=True, tries_auto=True),
    "boot-sparse": Case("wide", _SPARSE, partial(bootstrap, 100)),
    "tune-wide": Case("wide", RGCCA(2), tune),
    "blocks-50": Case("blocks-50", _TWO),
    "raman": Case("raman", MGCCA(2)),
    "permute-raman": Case("raman", MGCCA(2), partial(permute, 199)),
    "eeg": Case("eeg", MGCCA(2, tau=0.5), tries_auto=True),
    "images": Case("images", MGCCA(2), is_large=True),
    "images-separable": Case("images", MGCCA(2, tau=0.5, metric="separable"), is_large=True),
    "net-mid-default": Case("net-mid", NGCANO(2), tries_auto=True),
    "net-lm-I": Case("net-lm", _network(hidden=16, algorithm="I", max_iter=10)),
    "net-lm-II": Case("net-lm", _network(hidden=16, algorithm="II", max_iter=10)),
    "net-deep": Case("net-deep", _network(20, hidden=(256, 256), max_iter=30), is_large=True),
    "boot-net": Case("net-small", NGCANO(2, hidden=8, penalty=1e-3), partial(bootstrap, 100)),
    "net-long": Case("net-long", _network(hidden=32, max_iter=40), is_large=True),
    "net-long-default": Case("net-long", NGCANO(2), is_large=True),
}
