"""The similarity of variables through the components, as mixOmics draws it.

With l_i the loadings of variable i, which is in block j, and s_hjk the sign of the correlation
between the scores of blocks j and k,

    similarity(i, m) = Σ_h s_hjk l_ih l_mh    ≤ ‖l_i‖ ‖l_m‖.

Only the loadings (P × H) are kept. The bound spares most pairs from the search for edges.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xgcca.analysis.results import Variables, has_superblock
from xgcca.analysis.scores import ScoredRows, with_all_rows
from xgcca.core.checks import number_within, whole_number
from xgcca.core.tables import matrix_of, table_of
from xgcca.inputs.settings import SUPERBLOCK
from xgcca_backends import Array

_MOST_IN_A_MATRIX, _MOST_EDGES = 5_000, 5_000_000
_PAIRS_AT_ONCE = 1 << 18


def similarity(model: Any, *, block: Any = None, components: Any = None) -> "Similarity":
    """How alike the selected variables are, as far as the components show it.

    It is the sum over components of the product of two variables' loadings, which approximates
    their correlation. The circos plot and the network draw it.

    Parameters
    ----------
    model : fitted estimator, or a predictor or search around one
        Its `loadings_` have the shape (*variables, n_components).
    block : list of names or positions, optional
        By default all but the response, with their loadings on the superblock if there is one.
    components : int or list of int, optional
        Counted from 1. A variable that any of them selects is kept. By default all.

    Returns
    -------
    Similarity

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (50, 40), n_informative=5).blocks
    >>> result = xgcca.similarity(xgcca.RGCCA(n_nonzero=5).fit(blocks))
    >>> result.matrix().shape, len(result.edges(0.3, top=4))
    ((10, 10), 4)
    """
    model = with_all_rows(model, "similarity")
    variables = Variables.of(model, block)
    columns = variables.columns(components)
    kept, loadings = np.flatnonzero(variables.strengths(columns)), variables.loadings
    signs = np.ones((len(columns), *[len(variables.blocks)] * 2))
    if block is None and has_superblock(model):
        loadings = Variables.of(model, SUPERBLOCK).loadings
    elif not (model.has_variates or variables.in_superblock):
        signs[ScoredRows.of(model).correlations(variables.blocks)[columns] < 0] = -1.0
    return Similarity(variables, kept, loadings[kept][:, columns], signs)


@dataclass(frozen=True, repr=False, eq=False)
class Similarity:
    """What `similarity` returns. It keeps only loadings, of shape (variables, n_components).

    Examples
    --------
    >>> import xgcca
    >>> model = xgcca.GCCA(2).fit(xgcca.datasets.make_linear(100, (5, 4)).blocks)
    >>> xgcca.similarity(model)
    Similarity(9 variables, 2 components)
    """

    _variables: Variables
    _kept: Array
    _loadings: Array
    _signs: Array

    def __repr__(self) -> str:
        return "Similarity({:,} variables, {} components)".format(*self._loadings.shape)

    def matrix(self, library: str | None = None) -> Any:
        """Every pair, within blocks too, for up to 5,000 variables.

        Parameters
        ----------
        library : "pandas", "polars", "pyarrow" or "dict", optional
            By default the first of these that is installed.

        Returns
        -------
        frame of shape (variables, variables)
            If two blocks share a name, all variables are named (block, variable).
        """
        if len(self._kept) > _MOST_IN_A_MATRIX:
            raise ValueError(
                f"A matrix of {len(self._kept):,} variables is too large; the limit is "
                f"{_MOST_IN_A_MATRIX:,}. Use edges(), which lists the strong pairs only."
            )
        owners, names = self._owners, self._variables.distinct_names(self._kept)
        rows = [self._loadings[owners == j] @ self._seen_from(j).T for j in np.unique(owners)]
        return matrix_of(np.vstack(rows), "variable", names, names, library)

    def edges(self, cutoff: float = 0.7, top: int | None = None, library: str | None = None) -> Any:
        """The pairs from different blocks whose similarity reaches ±cutoff, the strongest first.

        Parameters
        ----------
        cutoff : float, default=0.7
        top : int, optional
            Keep only so many. Without it, more than five million pairs are refused.
        library : "pandas", "polars", "pyarrow" or "dict", optional
            By default the first of these that is installed.

        Returns
        -------
        frame
            The columns are block, variable, other_block, other_variable and similarity.
        """
        least = number_within(cutoff, "cutoff", 0, 1)
        ends, values = self._strongest(least, None if top is None else whole_number(top, "top"))
        variables, table = self._variables, {}
        for prefix, rows in zip(("", "other_"), self._kept[ends.T], strict=True):
            table[f"{prefix}block"] = variables.block_names[variables.owners[rows]]
            table[f"{prefix}variable"] = variables.names[rows]
        return table_of([table | {"similarity": values}], library)

    @property
    def _owners(self) -> Array:
        return self._variables.owners[self._kept]

    def _seen_from(self, owner: int) -> Array:
        """All the loadings, with the signs that they have beside one block's."""
        return self._loadings * self._signs[:, owner, self._owners].T

    def _strongest(self, cutoff: float, top: int | None) -> tuple[Array, Array]:
        """Pairs of positions (m, 2), and their similarities."""
        ends, values, count = [np.zeros((0, 2), np.intp)], [np.zeros(0)], 0
        lengths = np.linalg.norm(self._loadings, axis=1) * (1 + 1e-12)
        for rows, others, seen in self._strips(lengths):
            reach = np.searchsorted(-lengths[others] * lengths[rows[0]], -cutoff, "right")
            products = self._loadings[rows] @ seen[:reach].T
            first, second = np.nonzero(abs(products) >= cutoff)
            ends.append(np.column_stack([rows[first], others[second]]))
            values.append(products[first, second])
            count += len(first)
            if top is None and count > _MOST_EDGES:
                raise ValueError(
                    f"More than {_MOST_EDGES:,} pairs reach the cutoff of {cutoff:g}. Raise it, "
                    "or give top."
                )
            if top is not None and count > 2 * top:
                joined = np.concatenate(values)
                best = np.argpartition(-abs(joined), top)[:top]
                ends, values, count = [np.vstack(ends)[best]], [joined[best]], top
                cutoff = abs(joined[best]).min()
        joined = np.concatenate(values)
        order = np.argsort(-abs(joined), kind="stable")[:top]
        return np.vstack(ends)[order], joined[order]

    def _strips(self, lengths: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Some of a block's variables, the later blocks', and their loadings; longest first."""
        order = np.argsort(-lengths, kind="stable")
        owners = self._owners[order]
        for j in np.unique(owners)[:-1]:
            own, others = order[owners == j], order[owners > j]
            seen, step = self._seen_from(j)[others], max(_PAIRS_AT_ONCE // len(others), 1)
            for start in range(0, len(own), step):
                yield own[start : start + step], others, seen
