"""The estimators that every awkward input is put to, and how their answers are compared."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xgcca


def build(name, defaults, n_components=2, **settings):
    return getattr(xgcca, name)(n_components, **defaults | settings)


SWEEPS = {"tau": 0.0, "tol": 1e-12, "max_iter": 5000, "random_state": 0}
MAKERS = {
    "RGCCA": partial(build, "RGCCA", SWEEPS),
    "MGCCA": partial(build, "MGCCA", SWEEPS),
    "GCCA": partial(build, "GCCA", {}),
    "linear NGCANO": partial(build, "NGCANO", {"hidden": (), "penalty": 0.0, "random_state": 0}),
    "NGCANO": partial(
        build, "NGCANO", {"hidden": 2, "penalty": 1e-2, "tol": 1e-11, "random_state": 0}
    ),
}


def estimators(*names):
    """Run a test with `make`, which builds each of these estimators; unregularised if linear."""
    return pytest.mark.parametrize("make", [MAKERS[name] for name in names], ids=names)


every_estimator = estimators(*MAKERS)
every_linear_estimator = estimators("RGCCA", "MGCCA", "GCCA", "linear NGCANO")
every_estimator_with_weights = estimators("RGCCA", "MGCCA", "GCCA")
every_sweeping_estimator = estimators("RGCCA", "MGCCA")


def simulate(n=60, widths=(4, 3, 5), noise=0.5, seed=0):
    """Blocks "a", "b", … that share two factors of unequal strength, and the factors."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, 2))
    blocks = {}
    for name, width in zip("abcdef", widths, strict=False):
        loadings = np.linalg.qr(rng.normal(size=(width, 2)))[0].T * np.sqrt(width) * [[1], [0.5]]
        blocks[name] = factors @ loadings + noise * rng.normal(size=(n, width))
    return blocks, factors


def arrays(**settings):
    return simulate(**settings)[0]


def frames(**settings):
    """The same with rows "s0", "s1", … and columns "a0", "a1", …."""
    return {
        name: pd.DataFrame(block).rename(index="s{}".format, columns=(name + "{}").format)
        for name, block in arrays(**settings).items()
    }


def standardised(scores):
    scores = np.asarray(scores, float)
    scores = scores / np.nanmax(np.abs(scores), axis=0)
    return (scores - np.nanmean(scores, axis=0)) / np.nanstd(scores, axis=0)


def assert_same_directions(actual, expected, atol=1e-4):
    """Each block's scores are the same but for each component's sign, unit and origin."""
    assert list(actual) == list(expected)
    for name in expected:
        ours, theirs = standardised(actual[name]), standardised(expected[name])
        assert_allclose(ours * np.sign(np.nansum(ours * theirs, axis=0)), theirs, atol=atol)


def assert_same_scores(actual, expected, atol=1e-5):
    """Each block's scores are the same, to `atol` times the largest."""
    assert set(actual) == set(expected)
    for name in expected:
        theirs = np.asarray(expected[name])
        assert_allclose(np.asarray(actual[name]), theirs, atol=atol * np.nanmax(np.abs(theirs)))


def correlation(x, y):
    return abs(np.corrcoef(np.ravel(x), np.ravel(y))[0, 1])
