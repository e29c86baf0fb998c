"""The components against variables that took no part in the fit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from xgcca.analysis.association import category_means, matched
from xgcca.analysis.results import chosen_blocks, ratio
from xgcca.analysis.scores import ScoredRows, with_all_rows
from xgcca.core.tables import objects, table_of
from xgcca.inputs import BlockSchema
from xgcca.inputs.categories import encode, learn_categories
from xgcca.inputs.labelling import mode_labels
from xgcca.inputs.messages import place
from xgcca.inputs.reading import read_block
from xgcca.inputs.sources import columns_of, observed_means
from xgcca_backends import HOST, Array, Source, sum_over_rows


def describe(
    model: Any,
    variables: Any,
    *,
    block: Any = None,
    data: Any = None,
    sample_weight: Any = None,
    library: str | None = None,
) -> Any:
    """What each component has to do with variables outside the fit, such as age or batch.

    The p-values take the rows to be independent, and the scores to have been found without these
    variables. So they mean nothing for a model's own response, except on new `data`.

    Parameters
    ----------
    model : fitted estimator, or a predictor or search around one
    variables : frame, series or array of shape (n, q)
        Text and categoricals are categories, and the rest numbers. Labelled rows are matched by
        label. Each variable is taken over the rows that have it.
    block : name or position, optional
        Whose scores are described. By default, `common_scores`.
    data : list, dict or Blocks, optional
        Blocks of shape (n, ...) to score and describe, in place of the training rows.
    sample_weight : array-like of shape (n,), optional
        For `data`. Whole weights count rows; others give Kish's effective sample size.
    library : "pandas", "polars", "pyarrow" or "dict", optional
        By default the first of these that is installed.

    Returns
    -------
    frame
        One row for each variable and component, with None as its category, and one for each
        category and component. After variable, category and component (from 1) come

        - count: the rows, by their weights;
        - r: the correlation of the scores with a number, or with being in a category;
        - eta2: the share of the scores' variance that the variable explains;
        - mean: a category's mean standardised score, its coordinate on a category map;
        - pvalue: of the F test of eta2, or the t test of a category against the others;
        - adjusted_pvalue: Benjamini and Hochberg's, among the variables or among the categories.

    Examples
    --------
    >>> import xgcca
    >>> data = xgcca.datasets.make_linear()
    >>> table = xgcca.describe(xgcca.GCCA(2).fit(data.blocks), data.latent)
    >>> bool(table.adjusted_pvalue.min() < 1e-6)
    True
    """
    model = with_all_rows(model, "describe")
    if data is None and sample_weight is not None:
        raise ValueError("sample_weight goes with data. The training rows keep their own weights.")
    rows = ScoredRows.of(model, data, None, sample_weight)
    scores = rows.standard(None if block is None else chosen_blocks(model, [block])[0])
    weights = rows.weights * ~np.isnan(scores[:, 0])
    source, schema = _read(variables, rows)
    sample = _Sample(scores, weights, rows.counts.sum() / rows.weights.sum())
    table = table_of([_numbers(source, schema, sample), *_items(source, schema, sample)], "dict")
    pvalues, is_whole = table["pvalue"], np.isnan(table["mean"])
    table["adjusted_pvalue"] = np.full(len(pvalues), np.nan)
    for family in (is_whole, ~is_whole):
        tested = family & ~np.isnan(pvalues)
        table["adjusted_pvalue"][tested] = stats.false_discovery_control(pvalues[tested])
    order, columns = np.argsort(table["variable"], kind="stable"), table["variable"]
    table["variable"] = objects(mode_labels(schema)[0])[columns]
    return table_of([{name: values[order] for name, values in table.items()}], library)


class _Sample(NamedTuple):
    scores: Array
    weights: Array
    worth: float
    """The number of observations for each unit of weight."""

    def pvalues(self, shares: Array, weight: Array, freedom: int) -> Array:
        """The F test of a share of variance that takes `freedom` degrees of freedom."""
        rest = weight * self.worth - freedom - 1
        is_testable = (rest > 0) & (freedom > 0)
        tails = special.betainc(np.where(is_testable, rest / 2, np.nan), freedom / 2, 1 - shares)
        return np.where(is_testable & (shares >= 1), 0.0, tails)


def _read(variables: Any, rows: ScoredRows) -> tuple[Source, BlockSchema]:
    block = read_block(variables, "variables")
    if len(shape := tuple(block.values.shape)) > 2:
        raise ValueError(f"variables needs rows and columns, not the shape {shape}.")
    schema = learn_categories(block, block.schema("variables"), None, None)
    block = replace(block, values=encode(block, schema, strict=False))
    return matched(block, rows, "variables", every_row=False), schema


def _tidy(columns: Array, categories: Any, count: Array, **numbers: Array) -> dict[str, Any]:
    """From K labels and counts, and numbers of the shape (K, H)."""
    size, n_components = numbers["pvalue"].shape
    labels = {"variable": columns, "category": objects(categories), "count": count}
    part = {name: np.resize(values, size).repeat(n_components) for name, values in labels.items()}
    part |= {"component": np.tile(np.arange(n_components) + 1, size), "count": part.pop("count")}
    blank = np.full(size * n_components, np.nan)
    return part | {k: np.ravel(numbers.get(k, blank)) for k in ("r", "eta2", "mean", "pvalue")}


def _numbers(source: Source, schema: BlockSchema, sample: _Sample) -> dict[str, Any]:
    scores, weights = np.nan_to_num(sample.scores), sample.weights
    means, count = observed_means(source, weights)
    if not np.isfinite(means).all():
        column = int(np.isfinite(means).argmin())
        raise ValueError(f"There is an infinite value in {place(schema, column)}. Correct it.")
    sources = [source, weights[:, None], scores]
    products, squares, totals, own = sum_over_rows(partial(_sums, means), sources, HOST)
    # Less than this is the rounding of a constant column's mean.
    squares = np.where(squares > (1e-13 * means) ** 2 * count, squares, 0.0)
    spreads = np.sqrt(squares * np.maximum(own - ratio(totals**2, count), 0.0))
    columns = np.setdiff1d(np.arange(len(means)), list(schema.categories or ())).astype(np.intp)
    r, count = ratio(products, spreads, np.nan).clip(-1, 1).T[columns], count[columns]
    pvalues = sample.pvalues(r**2, count[:, None], 1)
    return _tidy(columns, [None], count, r=r, eta2=r**2, pvalue=pvalues)


def _sums(means: Array, chunk: Array, weights: Array, scores: Array) -> tuple[Array, ...]:
    observed, weighted = ~np.isnan(chunk), (weights * scores).T
    centred = np.where(observed, chunk - means, 0.0)
    return (
        weighted @ centred,
        weights[:, 0] @ centred**2,
        weighted @ observed,
        (weighted * scores.T) @ observed,
    )


def _items(source: Source, schema: BlockSchema, sample: _Sample) -> Iterator[dict[str, Any]]:
    items = schema.categories or {}
    for column, codes in zip(sorted(items), columns_of(source, sorted(items)).T, strict=True):
        item = category_means(codes, len(items[column]), sample.scores, sample.weights)
        eta2, total = np.nansum(item.parts, axis=0)[None, :], item.counts.sum()
        seen = np.flatnonzero(item.counts)
        yield _tidy(
            column, [None], total, eta2=eta2, pvalue=sample.pvalues(eta2, total, len(seen) - 1)
        )
        r, labels = item.correlations[seen], [items[column][code] for code in seen]
        pvalues = sample.pvalues(r**2, total, 1)
        yield _tidy(column, labels, item.counts[seen], r=r, mean=item.means[seen], pvalue=pvalues)
