"""The error rates and coverage in docs/inference.md: `python -m asv_bench.error_rates [CASE ...]`.

Every case simulates `runs` studies from fixed seeds, and returns the rates that it found.
"""

import argparse
import time
import warnings
from fnmatch import fnmatch
from functools import partial

import numpy as np

import xgcca
from asv_bench import studies
from asv_bench.studies import changed, confounded, independent, repeated, study, with_response
from xgcca import GCCA, MGCCA, NGCANO, RGCCA

ALPHA = 0.05


def _results(function, model, design, runs, **options):
    for seed in range(runs):
        data = design(np.random.default_rng([seed, 2**31]))
        yield function(model, **data, **options, random_state=seed, progress=False)


def rejections(model, design, runs, count=99):
    """How often the permutation test rejects each component."""
    tests = _results(xgcca.permutation_test, model, design, runs, n_permutations=count)
    rates = np.mean([test.pvalues <= ALPHA for test in tests], axis=0)
    return {f"component {h + 1}": rate for h, rate in enumerate(rates)}


def power(model, design, count, runs):
    """How often the last component is found, and how often permutations alone would find it."""
    pvalues = []
    for test in _results(xgcca.permutation_test, model, design, runs, n_permutations=count):
        reached = np.sum(test.null_statistics >= test.statistics, axis=0).max()
        pvalues.append([test.pvalues[-1], (1 + reached) / (1 + count)])
    both, alone = np.mean(np.array(pvalues) <= ALPHA, axis=0)
    return {"both nulls": both, "permutations alone": alone}


_bootstraps = partial(_results, xgcca.bootstrap, n_resamples=100)


def _estimates(result, quantity):
    own = getattr(result, quantity)
    return [mode for block in own for mode in block] if quantity == "factors" else own


def coverage(model, design, population, runs, quantities=("weights", "loadings")):
    """How often 95% intervals hold the value that the model takes on a very large study."""
    truth = xgcca.bootstrap(
        model, **population(np.random.default_rng(0)), n_resamples=2, random_state=0, progress=False
    )
    hits = {quantity: [] for quantity in (*quantities, "correlations")}
    for result in _bootstraps(model, design, runs):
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


def diluted_coverage(n, width, runs):
    """The same for the weights of 20 true variables among many, which are all 1 / √20."""
    hits = []
    for result in _bootstraps(RGCCA(), independent(n, [width, 60], [1]), runs):
        own = result.weights[0]
        value = np.sign(own.estimate[:20].sum()) / 20**0.5
        hits.append((own.lower[:20] <= value) & (value <= own.upper[:20]))
    return {"true variables' weights": np.mean(hits)}


def discoveries(model, design, n_true, runs):
    """Among the first block's weights, in component 1: the false discovery rate, and power."""
    found = [r.weights[0].adjusted_pvalues[:, 0] <= ALPHA for r in _bootstraps(model, design, runs)]
    found = np.array(found)
    rate = np.mean(found[:, n_true:].sum(axis=1) / found.sum(axis=1).clip(1))
    return {"false discovery rate": rate} | ({"power": found[:, :n_true].mean()} if n_true else {})


def close_pairs(strengths, runs):
    results = _bootstraps(RGCCA(2), independent(200, [9, 9], strengths), runs)
    return {"reported": np.mean([bool(result.close_components) for result in results])}


def leak(runs, use_groups=True):
    """Cross-validated accuracy for a random label on each of 30 subjects, measured four times."""

    def design(rng):
        blocks, groups = study(rng, 30, [40, 30], [], repeats=4)
        y = rng.permutation(np.arange(30) % 2)[groups]
        return {"blocks": blocks, "y": y, "groups": groups if use_groups else None}

    def tune(model, blocks, y, **options):
        return xgcca.tune(model, blocks, {"tau": [1.0]}, y, **options).best_score_

    return {
        "accuracy": np.mean([*_results(tune, xgcca.MultiblockClassifier(RGCCA()), design, runs)])
    }


def _test(model, design, runs, count=99):
    return partial(rejections, model, design, count=count), runs


def _cover(model, family, n, *arguments, runs, wrap=lambda design: design, **options):
    many = min(500 * n, 4_000_000 // sum(map(np.prod, arguments[0])))
    design, population = wrap(family(n, *arguments)), family(many, *arguments)
    return partial(coverage, model, design, population, **options), runs


def _false(model, design, runs, n_true=0):
    return partial(discoveries, model, design, n_true), runs


_SPARSE = partial(RGCCA, n_init=1)
_NETWORK = partial(NGCANO, hidden=3, penalty=1e-2, tol=1e-4)
_TENSORS = [(6, 3), (6, 6)]
_SITES = [6, 12, 42]
_FAMILIES = [6, 12, 24]
_LOADINGS = {"quantities": ["loadings"]}
_ungrouped = partial(changed, groups=None)

CASES = {
    "noise-gcca": _test(GCCA(2), independent(50, [8, 8, 8]), 600),
    "noise-rgcca": _test(RGCCA(tau=0.5), independent(50, [200, 100]), 400),
    "noise-sparse": _test(_SPARSE(sparsity=0.4), independent(50, [30, 30]), 200, 39),
    "noise-mgcca": _test(MGCCA(n_init=1), independent(50, _TENSORS), 200, 39),
    "noise-ngcano": _test(_NETWORK(1), independent(60, [3, 3]), 200, 19),
    "noise-response": _test(RGCCA(), with_response(independent(50, [3] * 4, [3])), 600),
    "noise-counts": _test(RGCCA(), studies.counts(), 600),
    "noise-gaps": _test(RGCCA(missing="mask"), studies.shared_gaps, 600),
    "noise-batches": _test(RGCCA(), studies.two_batches, 600),
    "noise-scales": _test(RGCCA(), studies.row_scales, 600),
    "noise-spreads": _test(RGCCA(), studies.in_classes([15, 60], 20, spreads=[2, 1]), 600),
    "noise-groups": _test(GCCA(1), repeated(25, [4, 4]), 600),
    "noise-groups-ignored": _test(GCCA(1), _ungrouped(repeated(25, [4, 4])), 100),
    "noise-covariates": _test(GCCA(1), confounded(independent(50, [8, 8])), 600),
    "noise-covariates-wide": _test(RGCCA(tau=0.5), confounded(independent(50, [200, 100])), 400),
    "noise-covariates-response": _test(
        RGCCA(), confounded(with_response(independent(50, [8, 8], [2]))), 600
    ),
    "noise-covariates-ngcano": _test(_NETWORK(1), confounded(independent(50, [3, 3])), 600, 19),
    "noise-sites": _test(GCCA(1), studies.in_sites(_SITES, [6, 6]), 600),
    "noise-sites-covariate": _test(GCCA(1), studies.in_sites(_SITES, [6, 6], (), True), 600),
    "noise-subjects": _test(GCCA(1), studies.in_subjects(20, [6, 6]), 600),
    "noise-families": _test(GCCA(1), studies.families(_FAMILIES, [5, 5]), 600),
    "noise-families-covariates": _test(GCCA(1), studies.families(_FAMILIES, [5, 5], (), 4), 600),
    "noise-series": _test(GCCA(1), studies.series, 600),
    "noise-series-ignored": _test(GCCA(1), changed(studies.series, exchange="auto"), 100),
    "later-gcca": _test(GCCA(3), independent(50, [8, 8, 8], [2]), 400),
    "later-rgcca": _test(RGCCA(2, tau=0.5), independent(50, [200, 100], [1]), 300),
    "later-sparse": _test(_SPARSE(2, sparsity=0.6), independent(50, [30, 30], [1]), 200, 39),
    "later-mgcca": _test(MGCCA(2, n_init=1), independent(50, _TENSORS, [2]), 200, 39),
    "later-ngcano": _test(_NETWORK(2), independent(60, [6, 6], [2]), 200, 19),
    "later-weights": _test(
        _SPARSE(2, deflation="weights", n_nonzero=3), studies.dense_factors(100, [8, 8]), 200, 39
    ),
    "later-superblock": _test(RGCCA(2, superblock=True), independent(50, [6] * 3, [2]), 200, 39),
    "later-columns": _test(GCCA(3), studies.dense_factors(200, [1] * 12, 2), 200),
    "later-covariates": _test(GCCA(2), confounded(independent(50, [8, 8], [2])), 600),
    "later-covariates-response": _test(
        RGCCA(2), confounded(with_response(independent(50, [9, 9], [2]), 1)), 300
    ),
    "power-gcca": (partial(power, GCCA(1), independent(100, [6, 6], [0.6]), 499), 400),
    "power-rgcca": (partial(power, RGCCA(tau=0.5), independent(50, [200, 100], [0.37]), 199), 100),
    "power-second": (partial(power, RGCCA(2), independent(100, [9, 9], [1.5, 0.45]), 499), 200),
    "power-counts": (partial(power, RGCCA(), studies.counts([0.7]), 499), 400),
    "power-classes": (partial(power, RGCCA(), studies.in_classes([15, 45], 30, 0.5), 499), 400),
    "cover-cca": _cover(RGCCA(tau=0), independent, 200, [6, 6], [1], runs=150),
    "cover-rgcca": _cover(RGCCA(2), independent, 200, [9, 9], [1.5, 0.8], runs=100),
    "cover-gcca": _cover(GCCA(1), independent, 200, [6, 6, 6], [1], runs=100, **_LOADINGS),
    "cover-sparse": _cover(_SPARSE(n_nonzero=5), independent, 100, [15, 15], [1], runs=100),
    "cover-sparse-tied": _cover(_SPARSE(sparsity=0.4), independent, 100, [15, 15], [1], runs=100),
    "cover-mgcca": _cover(
        MGCCA(n_init=1),
        independent,
        150,
        _TENSORS,
        [1],
        runs=50,
        quantities=["factors", "weights", "loadings"],
    ),
    "cover-ngcano": _cover(_NETWORK(1), independent, 200, [3, 3], [2], runs=20, **_LOADINGS),
    "cover-wide": _cover(RGCCA(), independent, 60, [200, 100], [1], runs=30),
    "cover-diluted": (partial(diluted_coverage, 100, 1500), 20),
    "cover-groups": _cover(RGCCA(), repeated, 60, [6, 6], [1], runs=100),
    "cover-groups-ignored": _cover(RGCCA(), repeated, 60, [6, 6], [1], runs=30, wrap=_ungrouped),
    "cover-covariates": _cover(RGCCA(), independent, 50, [6, 6], [1.5], runs=100, wrap=confounded),
    "cover-subjects": _cover(RGCCA(), studies.in_subjects, 40, [6, 6], [1], runs=100),
    "false-small": _false(RGCCA(), independent(100, [3, 3]), 150),
    "false-sparse": _false(_SPARSE(sparsity=0.4), independent(50, [50, 50]), 30),
    "false-wide": _false(RGCCA(), independent(40, [300, 100]), 30),
    "false-covariates": _false(RGCCA(), confounded(independent(50, [6, 6])), 100),
    "true-small": _false(RGCCA(), independent(100, [12, 12], [0.7]), 100, 4),
    "true-sparse": _false(_SPARSE(sparsity=0.6), independent(100, [30, 30], [1]), 50, 10),
    "true-wide": _false(RGCCA(), independent(60, [200, 100], [1]), 30, 20),
    "close-equal": (partial(close_pairs, [1, 1]), 50),
    "close-apart": (partial(close_pairs, [1.5, 0.7]), 50),
    "leak": (leak, 100),
    "leak-groups-ignored": (partial(leak, use_groups=False), 20),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="or a pattern: " + " ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of runs")
    arguments = parser.parse_args()
    # A study that converges slowly, or whose components are close, is counted as it is.
    warnings.simplefilter("ignore", UserWarning)
    for name, (simulate, runs) in CASES.items():
        if any(fnmatch(name, pattern) for pattern in arguments.cases or ["*"]):
            runs, start = max(round(runs * arguments.scale), 1), time.process_time()
            rates = ", ".join(f"{key} {rate:.3f}" for key, rate in simulate(runs=runs).items())
            print(f"{name} ({runs} runs, {time.process_time() - start:.0f} s): {rates}", flush=True)


if __name__ == "__main__":
    main()
