"""The price of covariates, of centring within labels, and of gaps."""

import numpy as np

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.benchmarks.designs import covariates, with_gaps
from asv_bench.targets.harness import Comparison, in_turns, peak_bytes, scaled
from asv_bench.targets.linear import tall_blocks, wide_blocks


def beside_plain(name, model, blocks, seed, repeats=5):
    """Quality is the largest correlation between a score and what was removed."""
    n = blocks[0].shape[0]
    table, rng = covariates(n, seed), np.random.default_rng(seed)
    sites, subjects = rng.integers(10, size=n), np.arange(n) // 4
    designs = {
        "8 covariates": (xgcca.Blocks(blocks, table), table[:, 0], 1.5),
        "within 10 sites": (xgcca.Blocks(blocks, within=sites), sites, 1.5),
        "within subjects of 4 rows": (xgcca.Blocks(blocks, within=subjects), subjects, None),
    }
    calls = [lambda given=given: model.fit(given) for given, _, _ in designs.values()]
    plain, *times = in_turns(lambda: model.fit(blocks), *calls, repeats=repeats)
    rows = []
    for (work, (given, removed, limit)), ours in zip(designs.items(), times, strict=True):
        left = np.abs(np.corrcoef(removed, model.fit(given).scores_[0].T)[0, 1:]).max()
        quality = {"quality": f"correlation left {left:.0e}", "quality_met": left < 1e-4}
        rows.append(
            Comparison(f"{name}, {work}", ours, "no design", plain, within=limit, **quality)
        )
    return rows


def adjusted(seed, scale):
    model = xgcca.RGCCA(3, tau=0.5)
    return [
        *beside_plain("tall", model, tall_blocks(seed, scale), seed),
        *beside_plain("wide", model, wide_blocks(seed, scale), seed),
    ]


def adjusted_single_cell(seed, scale):
    sizes = scaled(50_000, scale, least=1000), scaled(20_000, scale, least=400)
    genes, proteins = workloads.single_cell(*sizes, seed=seed)
    blocks = [genes[:, np.unique(genes.indices)], proteins]
    return beside_plain("single-cell", xgcca.RGCCA(10), blocks, seed, repeats=1)


def gaps(seed, scale):
    blocks = with_gaps(workloads.linear(150, [scaled(p, scale) for p in (200, 184, 142)], seed))
    count = scaled(200, scale, least=4)

    def bootstrap(missing):
        model = xgcca.RGCCA(2, missing=missing)
        return lambda: xgcca.bootstrap(model, blocks, n_resamples=count, progress=False)

    masked, meaned = in_turns(bootstrap("mask"), bootstrap("mean"), repeats=1)
    large = with_gaps(workloads.linear(scaled(40_000, scale), [scaled(1000, scale), 20], seed))
    extra = peak_bytes(lambda: xgcca.RGCCA(2, missing="mean").fit(large))
    return [
        Comparison(f'{count} draws, missing="mask"', masked, 'missing="mean"', meaned, within=3),
        Comparison(
            'memory of missing="mean"',
            extra,
            "the block",
            large[0].nbytes,
            within=0.5,
            unit="bytes",
        ),
    ]


ROWS = {"adjusted": adjusted, "adjusted-single-cell": adjusted_single_cell, "gaps": gaps}
