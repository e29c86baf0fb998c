"""How much of the data the common scores explain."""

from typing import Any

import numpy as np

from xgcca.analysis.preprocessed import Preprocessed, mean_and_scale
from xgcca.analysis.results import Variables, attribute, each_block, has_superblock, ratio
from xgcca.analysis.scores import ScoredRows, with_all_rows
from xgcca.core.protocol import Model
from xgcca.core.tables import matrix_of, table_of
from xgcca.inputs.categories import Indicators, has_nominal
from xgcca.inputs.labelling import component_names
from xgcca.inputs.settings import SUPERBLOCK
from xgcca_backends import Array, to_host


def variance_explained(
    model: Any, blocks: Any, y: Any = None, sample_weight: Any = None, *, library: str | None = None
) -> Any:
    """The share of each block's variance that each common score explains, as MOFA reports it.

    It is the R² of the preprocessed block on one column of `common_scores`, over the observed
    cells. A component that lives in one block has a share near 0 in the others.

    Parameters
    ----------
    model : fitted estimator, or a predictor or search around one
    blocks : list, dict or Blocks
        Blocks of shape (n, ...): the training rows, or new ones.
    y : array-like of shape (n,) or (n, q), optional
        The response, which then gets a column too.
    sample_weight : array-like of shape (n,), optional
        By default the training rows count as they did in the fit, and new rows once.
    library : "pandas", "polars", "pyarrow" or "dict", optional
        By default the first of these that is installed.

    Returns
    -------
    frame of shape (n_components, n_blocks)
        Shares from 0 to 1. Frames with no index name the components in a first column.

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear().blocks
    >>> model = xgcca.RGCCA(2, superblock=True).fit(blocks)
    >>> list(xgcca.variance_explained(model, blocks))
    ['block_1', 'block_2', 'block_3']
    """
    rows = ScoredRows.of(with_all_rows(model, "variance_explained"), blocks, y, sample_weight)
    given, scores = Preprocessed.each(rows), rows.standard()
    shares = np.column_stack([_shares(block, scores, rows.weights) for block in given.values()])
    names = [rows.model.schema.blocks[j].name for j in given]
    return matrix_of(shares, "component", component_names(len(shares)), names, library)


def _shares(block: Preprocessed, scores: Array, weights: Array) -> Array:
    weights = weights * (block.coverage > 0) * ~np.isnan(scores[:, 0])
    scores, count = np.nan_to_num(scores), scores.shape[1]
    factors = weights[:, None] * np.column_stack([np.ones(len(scores)), scores, scores**2])
    sums, products = np.split(block.sums(factors[:, : count + 1]), [1])
    rows, totals, squares = np.split(block.observed_sums(factors), [1, count + 1])
    variances = squares - ratio(totals**2, rows)
    variances = np.where(variances > 1e-12 * squares, variances, 0.0)
    explained = ratio((products - ratio(sums * totals, rows)) ** 2, variances).sum(axis=1)
    return ratio(explained, np.array(block.total_squares(weights)), np.nan)


def inertia(model: Any, *, library: str | None = None) -> Any:
    """Each common component's eigenvalue, and its per cent of the inertia of all the blocks.

    Inertia is total variance. For GCCA and NGCANO, a numeric variable counts 1 and an item of K
    categories K − 1, which gives the percentages of PCA and MCA. A superblock gives those of MFA.

    Parameters
    ----------
    model : fitted GCCA or NGCANO, or an RGCCA or MGCCA with a superblock
        Or a predictor or search around one.
    library : "pandas", "polars", "pyarrow" or "dict", optional
        By default the first of these that is installed.

    Returns
    -------
    frame of shape (n_components, 4)
        The columns are component (from 1), eigenvalue, percent and cumulative_percent.

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.GCCA(2, levels="nominal").fit(xgcca.datasets.make_survey(300).blocks)
    >>> xgcca.inertia(model).shape
    (2, 4)
    """
    model = Model.inside(model)
    if model.has_variates:
        eigenvalues, shares = to_host(attribute(model, "eigenvalues_")), _share_of_variables(model)
    elif has_superblock(model):
        model.fit_record.require_all_rows("inertia")
        rows = ScoredRows.of(model)
        has = ~np.isnan(rows.common[:, 0])
        eigenvalues = np.average(rows.common[has] ** 2, 0, rows.weights[has])
        shares = to_host(each_block(model, "added_explained_variance_")[SUPERBLOCK])
    else:
        raise TypeError(
            "Without a superblock, each block has components of its own, so there are no common "
            "eigenvalues. See explained_variance_ or xgcca.variance_explained."
        )
    columns = {"component": np.arange(len(shares)) + 1, "eigenvalue": eigenvalues}
    columns |= {"percent": 100 * shares, "cumulative_percent": 100 * shares.cumsum()}
    return table_of([columns], library)


def _share_of_variables(model: Model) -> Array:
    """An item's η² is Σ (1 − p) r² over its categories, of shares p and loadings r."""
    variables, parts = Variables.of(model), []
    for j, size in zip(variables.blocks, variables.sizes, strict=True):
        counts, schema = np.ones(size), model.schema.blocks[j]
        if has_nominal(schema):
            columns, (mean, _) = Indicators.of(schema).columns, mean_and_scale(model, j)
            # A binary item has one indicator, which stands for both categories.
            counts *= np.where(np.bincount(columns)[columns] > 1, 1 - mean, 1.0)
        parts.append(counts)
    varies = variables.loadings.any(axis=1)
    return np.average(variables.loadings**2, 0, np.concatenate(parts) * varies)
