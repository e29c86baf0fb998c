"""One small problem for each estimator, shared by the tests of scale."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import xgcca
from xgcca.datasets import make_linear, make_multiway, make_nonlinear
from xgcca_backends import to_host

NAMES = ["GCCA", "RGCCA", "MGCCA", "NGCANO"]


def model(name, **settings):
    seeded = {"n_init": 1, "random_state": 0}
    defaults = {
        "GCCA": {},
        "RGCCA": seeded | {"tau": 0.5},
        "MGCCA": seeded | {"tau": 0.5},
        "NGCANO": seeded | {"hidden": 4, "penalty": 1e-3, "max_iter": 8},
    }
    return getattr(xgcca, name)(**{"n_components": 2} | defaults[name] | settings)


def blocks(name, n_rows=600):
    if name == "MGCCA":
        return list(make_multiway(n_rows, [(6, 4), (3, 4, 2), (5,)]).blocks.values())
    make = make_nonlinear if name == "NGCANO" else make_linear
    return list(make(n_rows, (6, 8, 5)).blocks.values())


def fit(estimator, data, **arguments):
    """These fits may be cut short on purpose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(data, **arguments)


def assert_same_scores(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(to_host(ours), theirs, atol=1e-6 * np.nanstd(theirs))


def resampled(estimator, data, **arguments):
    """A few numbers that depend on every draw of a bootstrap and of a permutation test."""
    arguments |= {"random_state": 0, "progress": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        draws = xgcca.bootstrap(estimator, data, n_resamples=8, **arguments)
        test = xgcca.permutation_test(estimator, data, n_permutations=7, **arguments)
    return np.append(to_host(draws.loadings[0].standard_error), to_host(test.null_statistics))
