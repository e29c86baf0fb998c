"""The variables that a model selected, with their weights and their values."""

from typing import Any

import numpy as np

from xgcca.analysis.association import Grouping, grouping
from xgcca.analysis.preprocessed import Preprocessed
from xgcca.analysis.results import Variables, largest, ratio
from xgcca.analysis.scores import ScoredRows
from xgcca.core.checks import whole_number
from xgcca.core.completion import standardised
from xgcca.core.protocol import Model
from xgcca.core.tables import matrix_of, objects, table_of
from xgcca_backends import Array

_MOST_CLASSES = 200


def selected_variables(
    model: Any,
    blocks: Any = None,
    classes: Any = None,
    *,
    block: Any = None,
    library: str | None = None,
) -> Any:
    """The variables with a weight other than 0, by block and component, the largest first.

    Parameters
    ----------
    model : fitted estimator, or a predictor or search around one
        One that is not sparse selects every variable. NGCANO has no weights, so its variables
        are ranked by their loadings.
    blocks : list, dict or Blocks, optional
        Blocks of shape (n, ...), needed with `classes`.
    classes : array-like of shape (n,), optional
        A class for each row of `blocks`.
    block : name or position, or a list of them, optional
        By default all but the response. "superblock" gives every variable's part in that.
    library : "pandas", "polars", "pyarrow" or "dict", optional
        By default the first of these that is installed.

    Returns
    -------
    frame
        The columns are block, component (from 1), variable, weight and loading. With `classes`,
        highest_in is the class in which the variable has its highest mean.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (50, 40), n_informative=5).blocks
    >>> xgcca.selected_variables(xgcca.RGCCA(n_nonzero=5).fit(blocks)).shape
    (10, 5)
    """
    variables = Variables.of(Model.inside(model), block)
    rows, columns = np.nonzero(variables.weights)
    weights, loadings = variables.weights[rows, columns], variables.loadings[rows, columns]
    order = np.lexsort(
        (-abs(loadings), -np.nan_to_num(abs(weights)), columns, variables.owners[rows])
    )
    rows = rows[order]
    table = {
        "block": variables.block_names[variables.owners[rows]],
        "component": columns[order] + 1,
        "variable": variables.names[rows],
        "weight": weights[order],
        "loading": loadings[order],
    }
    if classes is not None:
        highest = highest_classes(variables, blocks, classes, "classes")
        groups = objects([*(highest.groups or ()), None])
        table["highest_in"] = groups[np.nan_to_num(highest.values[rows], nan=-1).astype(int)]
    return table_of([table], library)


def highest_classes(variables: Variables, blocks: Any, classes: Any, name: str) -> Grouping:
    """For each variable, the class with the highest mean; NaN if its block is not given."""
    rows = ScoredRows.of(variables.model, blocks)
    given, of_rows = Preprocessed.each(rows), grouping(classes, rows, name, amounts=False)
    if (count := len(of_rows.groups or ())) > _MOST_CLASSES:
        raise ValueError(
            f"{name} has {count:,} classes, past the {_MOST_CLASSES} allowed. Merge some."
        )
    members = 1.0 * (of_rows.values[:, None] == np.arange(count))
    parts = []
    for j, size in zip(variables.blocks, variables.sizes, strict=True):
        if j not in given:
            parts.append(np.full(size, np.nan))
            continue
        factors = members * (rows.weights * (given[j].coverage > 0))[:, None]
        parts.append(
            ratio(given[j].sums(factors), given[j].observed_sums(factors), -np.inf).argmax(0)
        )
    return Grouping(np.concatenate(parts).astype(float), of_rows.groups, of_rows.name)


def selected_values(
    model: Any,
    blocks: Any,
    *,
    block: Any = None,
    components: Any = None,
    top: int = 70,
    library: str | None = None,
) -> Any:
    """The rows' values of the selected variables, standardised: the cells of the heat map.

    Parameters
    ----------
    model : fitted estimator, or a predictor or search around one
    blocks : list, dict or Blocks
        Blocks of shape (n, ...). Covariates are removed as in the fit.
    block : name or position, or a list of them, optional
        By default all that are given, but the response.
    components : int or list of int, optional
        Counted from 1. A variable that any of them selects is kept. By default all.
    top : int, default=70
        Of more variables than this, the blocks take turns to give those with the largest loadings.
    library : "pandas", "polars", "pyarrow" or "dict", optional
        By default the first of these that is installed.

    Returns
    -------
    frame of shape (n, variables)
        Each column has mean 0 and variance 1 over these rows, and NaN in its gaps. If two blocks
        share a name, all columns are named (block, variable).

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (50, 40), n_informative=5).blocks
    >>> xgcca.selected_values(xgcca.RGCCA(n_nonzero=5).fit(blocks), blocks).shape
    (100, 10)
    """
    rows = ScoredRows.of(Model.inside(model), blocks)
    variables = Variables.of(rows.model, block)
    chosen, values = standard_values(variables, rows, components, top)
    return matrix_of(values, "row", rows.labels, variables.distinct_names(chosen), library)


def standard_values(
    variables: Variables, rows: ScoredRows, components: Any, top: int
) -> tuple[Array, Array]:
    """The positions (k,) of the variables, and their values (n, k)."""
    given = Preprocessed.each(rows)
    is_given = np.isin(variables.blocks, list(given))[variables.owners]
    strengths = variables.strengths(variables.columns(components)) * is_given
    chosen = variables.in_turns(largest(strengths, len(strengths)), whole_number(top, "top"))
    if not len(chosen):
        raise ValueError("The blocks that are given hold none of these variables.")
    owners, starts = variables.owners[chosen], np.cumsum([0, *variables.sizes])
    values = np.hstack(
        [
            given[variables.blocks[owner]].columns(chosen[owners == owner] - starts[owner])
            for owner in np.unique(owners)
        ]
    )
    return chosen, standardised(values, values, rows.weights)
