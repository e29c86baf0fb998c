"""Fits with many rows and many columns, beside the passes over the data that they cannot avoid."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import TruncatedSVD

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, peak_bytes, scaled, timed
from xgcca.solvers.linear import routes


def one_pass(blocks):
    """The seconds of one product of every block with 8 columns."""
    thin = [np.ones((block.shape[1], 8), block.dtype) for block in blocks]
    return timed(lambda: [block @ own for block, own in zip(blocks, thin, strict=True)])[0]


def fitted(model, blocks):
    return timed(lambda: clone(model).fit(blocks), repeats=3)


def outcome(model):
    is_gcca = isinstance(model, xgcca.GCCA)
    total = (model.eigenvalues_ if is_gcca else model.criterion_).sum()
    return (
        f"{model.summary().facts['route']}; {'eigenvalues' if is_gcca else 'criterion'} {total:.6g}"
    )


def in_passes(work, model, blocks, unit, **target):
    seconds, fit = fitted(model, blocks)
    converged = getattr(fit, "converged_", True)
    return Comparison(
        work, seconds, "pass", unit, quality=outcome(fit), quality_met=converged, **target
    )


def single_cell(seed, scale):
    n, model = scaled(50_000, scale, least=2000), xgcca.RGCCA(10)
    genes, proteins = blocks = workloads.single_cell(n, scaled(20_000, scale, least=400), seed=seed)

    def beside_svd(work, model, genes, **target):
        seconds, fit = fitted(model, [genes, proteins])
        svd, _ = timed(lambda: TruncatedSVD(10, algorithm="arpack").fit(genes), repeats=2)
        return Comparison(work, seconds, "TruncatedSVD", svd, quality=outcome(fit), **target)

    def memory(work, model, genes):
        size = genes.data.nbytes + genes.indices.nbytes + proteins.nbytes
        peak = peak_bytes(lambda: model.fit([genes, proteins]))
        return Comparison(f"extra memory, {work}", peak, "input", size, within=1, unit="bytes")

    fewer = [genes[:, : round(share * genes.shape[1])] for share in (0.1, 0.5, 0.95)]
    others = {"GCCA": xgcca.GCCA(10), "n_nonzero=100": xgcca.RGCCA(10, n_nonzero=[100, None])}
    return [
        beside_svd("RGCCA", model, blocks[0], faster=2),
        memory("RGCCA", model, genes),
        *(beside_svd(f"{own.shape[1]:,} genes", model, own) for own in fewer),
        memory(f"{fewer[-1].shape[1]:,} genes", model, fewer[-1]),
        *(beside_svd(work, other, genes) for work, other in others.items()),
    ]


def square_blocks(seed, scale, n_factors=3):
    n, *widths = (scaled(size, scale, least=size // 20) for size in (8000, 8000, 6000))
    return workloads.linear(n, widths, seed, n_factors)


SQUARE_MODELS = {"RGCCA, τ 0.5": xgcca.RGCCA(3, tau=0.5), "GCCA, τ 0.9": xgcca.GCCA(3, tau=0.9)}


def square(seed, scale):
    blocks = square_blocks(seed, scale)
    unit = one_pass(blocks)
    return [in_passes(*case, blocks, unit, within=40) for case in SQUARE_MODELS.items()]


def long_blocks(seed, scale, n_factors):
    widths = [scaled(1500, scale, least=100)] * 2
    return workloads.linear(scaled(200_000, scale, least=2000), widths, seed, n_factors, "float32")


def long_wide(seed, scale):
    import dask.array as da

    model, rows = xgcca.RGCCA(5), []
    for n_factors in (5, 3):
        blocks, work = long_blocks(seed, scale, n_factors), f"{n_factors} factors"
        unit = one_pass(blocks)
        rows.append(in_passes(f"{work}, in memory", model, blocks, unit, within=40))
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{j}.npy") for j in range(len(blocks))]
            for path, block in zip(paths, blocks, strict=True):
                np.save(path, block)
            files = [np.load(path, mmap_mode="r") for path in paths]
            rows.append(in_passes(f"{work}, memory maps", model, files, unit, within=40))
        lazy = [da.from_array(block, chunks=(20_000, -1), name=False) for block in blocks]
        rows.append(in_passes(f"{work}, Dask", model, lazy, unit, within=40))
    return rows


def large_resampling(seed, scale):
    blocks, model = square_blocks(seed, scale), xgcca.RGCCA(3, tau=0.5)
    fit, count = fitted(model, blocks)[0], scaled(100, scale, least=10)
    quiet = {"random_state": seed, "progress": False}
    grid = {"tau": np.linspace(0.1, 1, 10).tolist()}
    calls = {
        f"{count} bootstrap draws": lambda: xgcca.bootstrap(
            model, blocks, n_resamples=count, **quiet
        ),
        "5 folds × 10 values of τ": lambda: xgcca.tune(model, blocks, grid=grid, cv=5, **quiet),
        f"{count} permutations": lambda: xgcca.permutation_test(
            model, blocks, n_permutations=count, **quiet
        ),
    }
    return [
        Comparison(work, timed(call, repeats=1)[0], "one fit", fit, within=25)
        for work, call in calls.items()
    ]


def beside_factorisation(work, model, blocks):
    seconds, fit = fitted(model, blocks)
    with mock.patch.object(routes, "_growing", return_value=()):
        direct, exact = timed(lambda: clone(model).fit(blocks), repeats=1)
    name = "eigenvalues_" if isinstance(model, xgcca.GCCA) else "criterion_"
    error = np.abs(getattr(fit, name) / getattr(exact, name) - 1).max()
    return Comparison(
        work,
        seconds,
        "factorisation",
        direct,
        within=1.5,
        quality=f"{outcome(fit)}, within {error:.0e} of the factorisation's",
        quality_met=error < 1e-4,
    )


def worst_case(seed, scale):
    """At full size, each factorisation of `square` takes minutes."""
    noise, long = square_blocks(seed, scale, 0), long_blocks(seed, scale, 0)
    cases = [(f"square noise; {work}", model, noise) for work, model in SQUARE_MODELS.items()]
    well_posed = [block[:, : len(block) // 3] for block in square_blocks(seed, scale)]
    cases += [
        ("long-wide noise; RGCCA", xgcca.RGCCA(5), long),
        ("long-wide noise; GCCA, τ 0", xgcca.GCCA(5), long),
        ("a third as many columns as rows; RGCCA, τ 0", xgcca.RGCCA(3, tau=0), well_posed),
        ("the same; GCCA, τ 0", xgcca.GCCA(3), well_posed),
    ]
    return [beside_factorisation(*case) for case in cases]


ROWS = {
    "single-cell": single_cell,
    "square": square,
    "long-wide": long_wide,
    "large-resampling": large_resampling,
    "worst-case": worst_case,
}
