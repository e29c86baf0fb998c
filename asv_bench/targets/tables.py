"""The tables and figures of a large model, beside its fit."""

import io
from functools import partial

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, scaled, timed


def _drawn(plot, *arguments):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 8), layout="constrained")
    plot(*arguments, ax=figure.add_subplot())
    figure.savefig(io.BytesIO())


def _beside_the_fit(name, model, blocks):
    fit = timed(partial(model.fit, blocks), repeats=3)[0]
    calls = {
        "variance_explained": lambda: xgcca.variance_explained(model, blocks),
        "Q and T²": lambda: xgcca.residuals(model, blocks).table(),
        "particular components": lambda: xgcca.residuals(model, blocks).particular_scores,
        "1,000 strongest edges": lambda: xgcca.similarity(model).edges(0, 1000),
        "plot.circos": partial(_drawn, xgcca.plot.circos, model),
        "plot.heatmap": partial(_drawn, xgcca.plot.heatmap, model, blocks),
    }
    for work, call in calls.items():
        yield Comparison(f"{name}: {work}", timed(call, repeats=3, budget=1)[0], "the fit", fit)


def tables_wide(seed, scale):
    blocks = workloads.linear(200, [scaled(p, scale) for p in (20_000, 5000, 300)], seed)
    yield from _beside_the_fit("200 rows, 25,300 variables", xgcca.RGCCA(2), blocks)


def tables_sparse(seed, scale):
    blocks = workloads.single_cell(scaled(50_000, scale, 500), scaled(20_000, scale), seed=seed)
    yield from _beside_the_fit("single-cell", xgcca.RGCCA(10), blocks)


ROWS = {"tables-wide": tables_wide, "tables-sparse": tables_sparse}
