"""The rows of the table of targets that resample: bootstrap, permutations and tuning."""

from functools import partial

import numpy as np

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, scaled, timed
from asv_bench.targets.linear import gram_product, wide_blocks


def _wide(seed, scale):
    """The blocks, and the time of their Gram products."""
    blocks = wide_blocks(seed, scale)
    return blocks, timed(gram_product(blocks), repeats=15)[0]


def _model():
    return xgcca.RGCCA(2, tau=0.5, n_init=1)


def _bootstrap(blocks, count, seed):
    return xgcca.bootstrap(_model(), blocks, n_resamples=count, random_state=seed, progress=False)


def _health(result):
    return {
        "quality": f"{result.n_unconverged} draws unconverged, {result.n_degenerate} degenerate",
        "quality_met": result.n_unconverged + result.n_degenerate <= result.n_resamples // 100,
    }


def boot_small(seed, scale):
    from cca_zoo.linear import MCCA

    blocks, count = workloads.linear(100, [10, 20, 5], seed), scaled(500, scale)
    ours, result = timed(lambda: _bootstrap(blocks, count, seed))
    draws = np.random.default_rng(seed).integers(100, size=(count, 100))

    def loop():
        for rows in draws:
            MCCA(n_components=2, shrinkage=0.5).fit([block[rows] for block in blocks])

    theirs = timed(loop, repeats=2)[0]
    work, baseline = f"{count} bootstrap draws", f"{count} fits of cca-zoo's MCCA"
    return [Comparison(work, ours, baseline, theirs, faster=5, **_health(result))]


def boot_wide(seed, scale):
    (blocks, gram), count = _wide(seed, scale), scaled(100, scale, least=10)
    ours, result = timed(lambda: _bootstrap(blocks, count, seed), repeats=2)
    work = f"one of {count} bootstrap draws, rescaled in each"
    return [Comparison(work, ours / count, "Gram", gram, within=3, **_health(result))]


def permute(seed, scale):
    (blocks, gram), count = _wide(seed, scale), scaled(1000, scale)
    test = partial(
        xgcca.permutation_test,
        _model(),
        blocks,
        n_permutations=count,
        random_state=seed,
        progress=False,
    )
    (ours, result), plain = timed(test, repeats=2), timed(partial(test, flip_signs=False))[0]
    criterion = _model().fit(blocks).criterion_
    work = f"{count} permutations and as many sign flips"
    return [
        Comparison(
            work,
            ours,
            "Gram",
            gram,
            within=300,
            quality=f"p-values {np.round(result.pvalues, 3).tolist()}",
            quality_met=np.allclose(result.statistics, criterion, rtol=1e-6),
        ),
        Comparison(work, ours, "flip_signs=False", plain),
    ]


def permute_adjusted(seed, scale):
    n, count = scaled(2000, scale, least=60), scaled(500, scale)
    blocks = workloads.linear(n, [20, 20], seed)
    covariates = np.random.default_rng(seed).standard_normal((n, 8))
    adjusted = xgcca.Blocks(blocks, covariates=covariates, within=np.arange(n) % 4)
    test = partial(xgcca.permutation_test, _model(), n_permutations=count, progress=False)
    ours, plain = (timed(partial(test, own), repeats=2)[0] for own in (adjusted, blocks))
    return [Comparison(f"{count} permutations, 8 covariates, 4 sites", ours, "unadjusted", plain)]


def tune(seed, scale):
    from sklearn.model_selection import GridSearchCV, KFold

    blocks = xgcca.Blocks(wide_blocks(seed, scale))
    grid = {"tau": np.linspace(0.05, 1, scaled(20, scale, least=3)).tolist()}
    folds = KFold(5, shuffle=True, random_state=0)
    ours, search = timed(lambda: xgcca.tune(_model(), blocks, grid, cv=folds, progress=False))
    theirs, peer = timed(lambda: GridSearchCV(_model(), grid, cv=folds).fit(blocks), repeats=2)
    difference = np.abs(search.scores_ - peer.cv_results_["mean_test_score"]).max()
    return [
        Comparison(
            f"5 folds × {len(grid['tau'])} values of τ",
            ours,
            "GridSearchCV",
            theirs,
            faster=10,
            quality=f"scores differ by {difference:.0e}",
            quality_met=difference < 1e-5,
        )
    ]


ROWS = {
    "boot-small": boot_small,
    "boot-wide": boot_wide,
    "permute": permute,
    "permute-adjusted": permute_adjusted,
    "tune": tune,
}
