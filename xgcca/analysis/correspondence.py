"""The categories of the fitted items, as multiple correspondence analysis reports them."""

from typing import Any

import numpy as np

from xgcca.analysis.association import category_means
from xgcca.analysis.results import ratio
from xgcca.analysis.scores import ScoredRows, with_all_rows
from xgcca.core.tables import objects, table_of
from xgcca.inputs.messages import column_label
from xgcca.inputs.sources import columns_of


def categories(
    model: Any, blocks: Any, y: Any = None, sample_weight: Any = None, *, library: str | None = None
) -> Any:
    """Where each category of each item lies on the common scores.

    A `GCCA` with one nominal item in each block is MCA, and gives FactoMineR's numbers. A row
    that lacks an answer is left out of that item.

    Parameters
    ----------
    model : fitted estimator with categorical columns, or a predictor or search around one
    blocks : list, dict or Blocks
        Blocks of shape (n, ...): the training rows, or new ones.
    y, sample_weight, library
        As for `variance_explained`.

    Returns
    -------
    frame
        One row for each category and component. The labels are block, item, category and
        component (from 1). Then come

        - count: the category's rows, by their weights;
        - coordinate: their mean standardised score;
        - contribution: its part in the component, which adds up to 1 over all categories;
        - cos2: how well the component shows it, from 0 to 1;
        - eta2: the share of the component's variance that lies between the item's categories;
        - percent_inertia: how much of all the items' variation the component shows.

    Examples
    --------
    >>> import xgcca
    >>> items = xgcca.datasets.make_survey(300, (3, 2, 4)).blocks
    >>> table = xgcca.categories(xgcca.GCCA(2, levels="nominal").fit(items), items)
    >>> len(table), table.groupby("component").contribution.sum().round(9).tolist()
    (18, [1.0, 1.0])
    """
    rows = ScoredRows.of(with_all_rows(model, "categories"), blocks, y, sample_weight)
    scores, parts = rows.standard(), []
    count = scores.shape[1]
    explained, total = np.zeros(count), 0
    for schema, source in zip(rows.model.schema.blocks, rows.given.sources, strict=True):
        if source is None or not schema.categories:
            continue
        columns = sorted(schema.categories)
        for column, codes in zip(columns, columns_of(source, columns).T, strict=True):
            labels = schema.categories[column]
            item = category_means(codes, len(labels), scores, rows.weights)
            eta2 = np.nansum(item.parts, axis=0)
            explained, total = (
                explained + eta2,
                total + int(np.count_nonzero(item.counts) - item.counts.any()),
            )
            is_bare = schema.shape == (1,) and schema.coordinates is None
            parts.append(
                {
                    "block": objects([schema.name]),
                    "item": objects([schema.name if is_bare else column_label(schema, column)]),
                    "category": objects(labels).repeat(count),
                    "component": np.tile(np.arange(count) + 1, len(labels)),
                    "count": item.counts.repeat(count),
                    "coordinate": item.means.ravel(),
                    "contribution": np.nan_to_num(item.parts).ravel(),
                    "cos2": item.correlations.ravel() ** 2,
                    "eta2": np.tile(eta2, len(labels)),
                }
            )
    if not parts:
        raise ValueError(
            "These blocks have no categorical column. If numbers stand for answers, give them a "
            'categorical dtype, or fit with levels="nominal".'
        )
    table = table_of(parts, "dict")
    whole = explained[table["component"] - 1]
    table["contribution"] = ratio(table["contribution"], whole, np.nan)
    return table_of([table | {"percent_inertia": ratio(100 * whole, np.array(total))}], library)
