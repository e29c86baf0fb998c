"""What can be said of any fit from its scores: its summary, and whether one row dominates it."""

from typing import Any

import numpy as np

from xgcca import summary
from xgcca.core.fitted import Fit
from xgcca.inputs.covariates import adjusted_for
from xgcca.inputs.dataset import Dataset
from xgcca.inputs.messages import row_label, warn
from xgcca.solvers.core.agreement import agreement
from xgcca.solvers.core.algebra import reciprocal
from xgcca_backends import HOST, Array, read, to_host

# Among fewer rows, one of them can make up half of a component by chance.
_ENOUGH_ROWS = 30
# Among more rows, one peak for all components is tight enough, and far quicker to find.
_LONG = 5000


def summarise(
    title: str, fit: Fit[Any], own: list[tuple[str, ...]], links: Array, removed: list[float | None]
) -> summary.Summary:
    """`own` are the estimator's facts; `removed` is each block's share that adjusting explained."""
    weights = None if fit.weights is None else to_host(fit.weights)
    facts = summary.row_facts(fit.solution.scores[0].shape[0], weights, fit.origin, fit.repair)
    columns = [fact for fact in own if len(fact) > 2]
    if words := adjusted_for(fit.schema):
        facts["adjusted for"] = words
        shares = ("" if share is None else f"{share:.1%}" for share in removed)
        columns.insert(0, ("removed by adjusting", *shares))
    facts |= {fact[0]: fact[1] for fact in own if len(fact) == 2}
    correlations = fit.correlations(HOST)
    if not np.isnan(value := agreement(correlations, correlations, links)):
        facts["mean correlation"] = f"{value:.3f} on the training rows"
    blocks = summary.block_table(fit.schema, fit.repair, columns)
    tables = [blocks, *summary.correlation_tables(fit.schema, correlations, links)]
    return summary.Summary(title, facts, tables)


def report_dominant_row(scores: tuple[Array, ...], data: Dataset) -> None:
    """Warn of a row that has over half of a component's sum of squares, on average over blocks."""
    if data.n_rows < _ENOUGH_ROWS:
        return
    xp, rows, count = data.backend.xp, data.rows(), min(own.shape[1] for own in scores)
    blocks = [
        (own[:, :count].mT, rows.weights_in(j)) for j, own in enumerate(scores[: len(rows.sources)])
    ]
    if rows.weights is None and rows.present is None:
        # Each block's largest score bounds the shares, and takes no array as long as the rows.
        along = {"axis": 1 if data.n_rows < _LONG else None, "keepdims": True}
        peaks = xp.stack([xp.maximum(xp.max(s, **along), -xp.min(s, **along)) for s, _ in blocks])
        totals = xp.stack([xp.vecdot(s, s) for s, _ in blocks])
        if read(xp.max(xp.mean((peaks * peaks)[..., 0] / totals, axis=0))) <= 0.5:
            return
    shares: Array = 0.0
    for own, weights in blocks:
        squares = xp.astype(own, xp.float64, copy=False) ** 2
        totals = xp.sum(squares, axis=1, keepdims=True) if weights is None else squares @ weights.mT
        if weights is not None:
            # A weight above 1 stands for as many rows.
            squares *= xp.where(weights < 1, weights, 1.0)
        squares *= reciprocal(totals * len(blocks))
        shares += squares
    largest = read(xp.max(shares, axis=1))
    if max(largest) > 0.5 and (
        data.weights is None or read(xp.count_nonzero(data.weights)) >= _ENOUGH_ROWS
    ):
        component = largest.index(max(largest))
        label = row_label(data, read(xp.argmax(shares[component, :])))
        warn(
            f"Row {label!r} is an outlier that makes up {max(largest):.0%} of component "
            f"{component + 1}. Check its values, or give it a sample_weight of 0."
        )
