"""Data and independent measures for the tests of NGCANO."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import xgcca
from asv_bench.benchmarks.workloads import nonlinear, survey
from xgcca_backends import to_host

ALGORITHMS = ["accelerated", "I", "II"]


def curved(n=150, n_blocks=3, width=3, seed=0):
    return nonlinear(n, n_blocks, width, seed)[0]


def items(n=400, sizes=(3, 4, 2, 5), seed=0):
    return survey(n, sizes, seed)


def with_absent_rows(blocks, share=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return [np.where(rng.random((len(b), 1)) < share, np.nan, b) for b in blocks]


def fit_briefly(blocks, max_iter=8, sample_weight=None, **settings):
    """A fit that is cut short, before rounding errors have had time to grow."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = xgcca.NGCANO(max_iter=max_iter, **settings)
        return model.fit(blocks, sample_weight=sample_weight)


def basis(matrix):
    left, values, _ = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
    return left[:, values > 1e-9 * values[0]]


def projector_eigenvalues(features, weights=None):
    """Of the weighted mean of the projectors on the centred features."""
    weights = np.ones(len(features)) if weights is None else np.asarray(weights, float)
    bases = [basis(f) * np.sqrt(w / weights.sum()) for f, w in zip(features, weights, strict=True)]
    return np.linalg.svd(np.hstack(bases), compute_uv=False) ** 2


def indicators(block):
    codes = np.unique(block, axis=0, return_inverse=True)[1].ravel()
    return np.eye(codes.max() + 1)[codes]


def homogeneity(scores):
    return projector_eigenvalues([to_host(block) for block in scores])[:2].mean()


def recovery(variates, truth):
    """The least canonical correlation between two sets of columns."""
    return np.linalg.svd(basis(variates).T @ basis(truth), compute_uv=False).min()


def assert_same(left, right, tolerance):
    """Lists of arrays agree, relative to the largest entry of each."""
    for ours, theirs in zip(left, right, strict=True):
        ours, theirs = to_host(ours), to_host(theirs)
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.nanmax(np.abs(theirs)), rtol=0)
