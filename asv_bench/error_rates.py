"""The error rates and coverage in docs/inference.md: `python -m asv_bench.error_rates [CASE ...]`.

Every case simulates `runs` studies from fixed seeds, and returns the rates that it found.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import xgcca
from xgcca import GCCA, MGCCA, NGCANO, RGCCA

ALPHA = 0.05


def patterns(shape, strengths):
    """(factors, *shape): factor h loads on the h-th third of every mode, or on 20 entries."""
    result = np.zeros((len(strengths), *shape))
    for h, strength in enumerate(strengths):
        spans = [min(max(size // 3, 1), 20) for size in shape]
        result[(h, *(slice(h * span, (h + 1) * span) for span in spans))] = strength
    return result


def study(seed, n, shapes, strengths, repeats=1):
    """Blocks that share one factor for each strength, and groups if subjects are repeated."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, len(strengths)))
    shapes = [np.atleast_1d(shape) for shape in shapes]
    blocks = [
        np.tensordot(factors, patterns(shape, strengths), 1) + rng.standard_normal((n, *shape))
        for shape in shapes
    ]
    if repeats == 1:
        return blocks, None
    groups = np.arange(n).repeat(repeats)
    return [b[groups] + 0.1 * rng.standard_normal(b[groups].shape) for b in blocks], groups


def rejections(model, n, shapes, strengths, runs, repeats=1, use_groups=True):
    """How often the permutation test rejects each component. 19 permutations give 5% exactly."""
    pvalues = []
    for seed in range(runs):
        blocks, groups = study(seed, n, shapes, strengths, repeats)
        result = xgcca.permutation_test(
            model,
            blocks,
            n_permutations=19,
            groups=groups if use_groups else None,
            random_state=seed,
            progress=False,
        )
        pvalues.append(result.pvalues)
    rates = np.mean(np.array(pvalues) <= ALPHA, axis=0)
    return {f"component {h + 1}": rate for h, rate in enumerate(rates)}


def unrelated_response(runs):
    """How often a response of noise is linked to four blocks that agree with each other."""
    pvalues = []
    for seed in range(runs):
        blocks, y = (
            study(seed, 50, [3] * 4, [3])[0],
            np.random.default_rng([seed, 1]).normal(size=50),
        )
        options = {"n_permutations": 19, "random_state": seed, "progress": False}
        pvalues.append(xgcca.permutation_test(RGCCA(), blocks, y, **options).pvalues[0])
    return {"component 1": np.mean(np.array(pvalues) <= ALPHA)}


def _bootstraps(model, n, shapes, strengths, runs, repeats=1, use_groups=True):
    for seed in range(runs):
        blocks, groups = study(seed, n, shapes, strengths, repeats)
        groups = groups if use_groups else None
        yield xgcca.bootstrap(
            model, blocks, n_resamples=100, groups=groups, random_state=seed, progress=False
        )


def _estimates(result, quantity):
    own = getattr(result, quantity)
    return [mode for block in own for mode in block] if quantity == "factors" else own


def coverage(model, n, shapes, strengths, runs, quantities, **grouping):
    """How often 95% intervals hold the value that the model takes on 500 times as many subjects."""
    many = min(500 * n, 8_000_000 // sum(map(np.prod, shapes)))
    population = study(2**32, many, shapes, strengths, grouping.get("repeats", 1))[0]
    truth = xgcca.bootstrap(model, population, n_resamples=2, random_state=0, progress=False)
    hits = {quantity: [] for quantity in (*quantities, "correlations")}
    for result in _bootstraps(model, n, shapes, strengths, runs, **grouping):
        for quantity in quantities:
            pairs = zip(_estimates(result, quantity), _estimates(truth, quantity), strict=True)
            for own, true in pairs:
                axes = tuple(range(own.estimate.ndim - 1))
                value = true.estimate * np.sign(np.sum(true.estimate * own.estimate, axis=axes))
                hits[quantity] += list(((own.lower <= value) & (value <= own.upper)).flat)
        own = result.correlations
        value = np.abs(truth.correlations.estimate) * np.sign(own.estimate)
        hits["correlations"] += list(((own.lower <= value) & (value <= own.upper))[:, 0, 1])
    return {quantity: np.mean(values) for quantity, values in hits.items()}


def discoveries(model, n, shapes, strengths, runs, quantity="weights", **grouping):
    """Among the first block's variables, in component 1: the false discovery rate, and power."""
    is_true = patterns(np.atleast_1d(shapes[0]), strengths)[:1].any(axis=0)
    shares, powers = [], []
    for result in _bootstraps(model, n, shapes, strengths, runs, **grouping):
        found = getattr(result, quantity)[0].adjusted_pvalues[..., 0] <= ALPHA
        shares.append(np.sum(found & ~is_true) / max(found.sum(), 1))
        powers.append(np.sum(found & is_true) / max(is_true.sum(), 1))
    return {"false discovery rate": np.mean(shares)} | (
        {"power": np.mean(powers)} if strengths else {}
    )


def leak(runs, use_groups=True):
    """Cross-validated accuracy for a random label on each of 30 subjects, measured four times."""
    accuracies = []
    for seed in range(runs):
        blocks, groups = study(seed, 30, [40, 30], [], repeats=4)
        y = np.random.default_rng(seed).permutation(np.arange(30) % 2)[groups]
        search = xgcca.tune(
            xgcca.MultiblockClassifier(RGCCA()),
            blocks,
            {"tau": [1.0]},
            y,
            groups=groups if use_groups else None,
            random_state=seed,
            progress=False,
        )
        accuracies.append(search.best_score_)
    return {"accuracy": np.mean(accuracies)}


_SPARSE = RGCCA(sparsity=0.4, n_init=1)
_NETWORK = partial(NGCANO, hidden=3, penalty=1e-2, tol=1e-4)
_TENSORS = [(6, 3), (6, 6)]
_BOTH = ("weights", "loadings")

CASES = {
    "noise-gcca": (partial(rejections, GCCA(2), 50, [8, 8, 8], []), 2000),
    "noise-rgcca": (partial(rejections, RGCCA(tau=0.5), 50, [200, 100], []), 1000),
    "noise-sparse": (partial(rejections, _SPARSE, 50, [30, 30], []), 1000),
    "noise-mgcca": (partial(rejections, MGCCA(n_init=1), 50, _TENSORS, []), 1000),
    "noise-ngcano": (partial(rejections, _NETWORK(1), 60, [3, 3], []), 400),
    "noise-response": (unrelated_response, 2000),
    "noise-groups": (partial(rejections, GCCA(1), 25, [4, 4], [], repeats=3), 2000),
    "noise-groups-ignored": (
        partial(rejections, GCCA(1), 25, [4, 4], [], repeats=3, use_groups=False),
        200,
    ),
    "later-gcca": (partial(rejections, GCCA(3), 50, [8, 8, 8], [2]), 2000),
    "later-rgcca": (partial(rejections, RGCCA(3, tau=0.5), 50, [200, 100], [1]), 600),
    "later-sparse": (partial(rejections, RGCCA(3, sparsity=0.6, n_init=1), 50, [30, 30], [1]), 500),
    "later-mgcca": (partial(rejections, MGCCA(3, n_init=1), 50, _TENSORS, [2]), 500),
    "later-ngcano": (partial(rejections, _NETWORK(3), 60, [6, 6], [2]), 600),
    "cover-cca": (partial(coverage, RGCCA(tau=0), 200, [6, 6], [1], quantities=_BOTH), 1000),
    "cover-rgcca": (partial(coverage, RGCCA(2), 200, [9, 9], [1.5, 0.8], quantities=_BOTH), 500),
    "cover-gcca": (partial(coverage, GCCA(1), 200, [6, 6, 6], [1], quantities=["loadings"]), 500),
    "cover-sparse": (
        partial(coverage, RGCCA(n_nonzero=5, n_init=1), 100, [15, 15], [1], quantities=_BOTH),
        400,
    ),
    "cover-sparse-tied": (partial(coverage, _SPARSE, 100, [15, 15], [1], quantities=_BOTH), 400),
    "cover-mgcca": (
        partial(coverage, MGCCA(n_init=1), 150, _TENSORS, [1], quantities=["factors", *_BOTH]),
        300,
    ),
    "cover-ngcano": (
        partial(coverage, _NETWORK(1), 200, [3, 3], [2], quantities=["loadings"]),
        100,
    ),
    "cover-wide": (partial(coverage, RGCCA(), 60, [200, 100], [1], quantities=_BOTH), 200),
    "cover-groups": (partial(coverage, RGCCA(), 60, [6, 6], [1], quantities=_BOTH, repeats=3), 500),
    "cover-groups-ignored": (
        partial(coverage, RGCCA(), 60, [6, 6], [1], quantities=_BOTH, repeats=3, use_groups=False),
        100,
    ),
    "false-small": (partial(discoveries, RGCCA(), 100, [3, 3], []), 1000),
    "false-sparse": (partial(discoveries, _SPARSE, 50, [50, 50], []), 300),
    "false-wide": (partial(discoveries, RGCCA(), 40, [300, 100], []), 150),
    "true-small": (partial(discoveries, RGCCA(), 100, [12, 12], [0.7]), 500),
    "true-sparse": (partial(discoveries, RGCCA(sparsity=0.6, n_init=1), 100, [30, 30], [1]), 300),
    "true-wide": (partial(discoveries, RGCCA(), 60, [200, 100], [1]), 200),
    "leak": (leak, 100),
    "leak-groups-ignored": (partial(leak, use_groups=False), 20),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    # A study of pure noise that converges slowly is counted as it is.
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in parser.parse_args().cases or CASES:
        simulate, runs = CASES[name]
        rates = ", ".join(f"{key} {rate:.3f}" for key, rate in simulate(runs=runs).items())
        print(f"{name} ({runs} runs): {rates}", flush=True)


if __name__ == "__main__":
    main()
