"""What a bootstrap returns: labelled estimates, and one tidy table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from xgcca.core.protocol import Model
from xgcca.core.tables import objects, table_of, variable_labels
from xgcca.inference.intervals import Estimate, columns_of, mapped
from xgcca.inputs.labelling import mode_labels
from xgcca.inputs.settings import block_names
from xgcca_backends import Array

_SINGULAR = {"pvalues": "pvalue", "adjusted_pvalues": "adjusted_pvalue"}


@dataclass(frozen=True, eq=False)
class BootstrapResult:
    """The result of `bootstrap`. H counts components, and J blocks.

    Attributes
    ----------
    model : estimator
        A copy of the model, fitted on all the rows.
    weights, loadings : per block, Estimate of shape (*variables, H)
        NGCANO has no weights.
    factors : per block and mode, Estimate of shape (p_mode, H · rank)
        For MGCCA; None for a matrix block.
    explained_variance : per block, Estimate of shape (H,)
        For RGCCA and MGCCA.
    curves : per block, Estimate of shape (columns, points, H)
        For NGCANO: a block's outputs along one column, at `curve_inputs` (columns, points), with
        its other columns at their means.
    correlations : Estimate of shape (H, J, J)
        Between the blocks' scores.
    component_pvalues : per block, (H,)
        Against "this block's scores do not agree with those of the blocks linked to it". None of
        the block's variables has a smaller p-value.
    close_components : list of pairs
        Significant components, counted from 1, that are too close in strength to tell apart. The
        data fix the plane of such a pair, but not its two axes.
    n_degenerate : int
        Draws in which a column became constant, a class was lost or a block ran out of rank.
    n_unconverged : int
        Draws that reached `max_iter`. Both kinds are kept.
    n_resamples, level, seed

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (5, 4)).blocks
    >>> result = xgcca.bootstrap(xgcca.GCCA(1), blocks, n_resamples=50)
    >>> result.table("loadings")[["block", "variable", "lower", "upper"]].shape
    (9, 4)
    """

    model: Any
    correlations: Estimate = field(repr=False)
    n_resamples: int
    level: float
    close_components: list[tuple[int, int]]
    n_degenerate: int
    n_unconverged: int
    seed: int
    _estimates: dict[tuple[str, int], Estimate] = field(repr=False)
    _shared: list[Array | None] = field(repr=False)
    _curve_inputs: list[Array] | None = field(repr=False)

    @property
    def _fitted(self) -> Model:
        return Model(self.model)

    @cached_property
    def weights(self) -> Any:
        return self._labelled("weights", self._fitted.by_variable)

    @cached_property
    def loadings(self) -> Any:
        return self._labelled("loadings", self._fitted.by_variable)

    @cached_property
    def explained_variance(self) -> Any:
        return self._labelled("explained_variance", lambda _, values: self._fitted.plain(values))

    @cached_property
    def curves(self) -> Any:
        return self._labelled("curves", lambda _, values: self._fitted.plain(values))

    @cached_property
    def curve_inputs(self) -> Any:
        self._require("curves")
        return self._fitted.per_block(self._curve_inputs or [])

    @cached_property
    def component_pvalues(self) -> Any:
        return self._fitted.per_block(self._shared)

    @cached_property
    def factors(self) -> Any:
        self._require("factors")
        modes: list[list[Estimate]] = [[] for _ in self._shared]
        for (name, block), estimate in self._estimates.items():
            if name.startswith("factors"):
                modes[block].append(
                    mapped(partial(self._by_mode, block, len(modes[block])), estimate)
                )
        return self._fitted.per_block(
            [self._fitted.per_mode(block, own) if own else None for block, own in enumerate(modes)]
        )

    def _by_mode(self, block: int, mode: int, values: Array) -> Any:
        terms = values.reshape(len(values), -1, values.shape[-1])
        return self._fitted.by_mode(block, mode, terms.mT.reshape(len(terms), -1), terms.shape[1])

    def _labelled(self, name: str, label: Callable[[int, Array], Any]) -> Any:
        self._require(name)
        blocks = range(len(self._shared))
        return self._fitted.per_block(
            [mapped(partial(label, j), self._estimates[name, j]) for j in blocks]
        )

    @property
    def quantities(self) -> list[str]:
        """The names of what this model has."""
        names = (name.rstrip("_0123456789") for name, _ in self._estimates)
        return [*dict.fromkeys(names), "correlations"]

    def _require(self, name: str, error: type[Exception] = AttributeError) -> None:
        if name not in self.quantities:
            raise error(f"This bootstrap has no {name!r}. It has {self.quantities}.")

    def table(self, quantity: str | None = None, library: str | None = None) -> Any:
        """One row for each number.

        Parameters
        ----------
        quantity : str, optional
            One of `quantities`. By default, all of them.
        library : "pandas", "polars", "pyarrow" or "dict", optional
            By default the first of these that is installed.

        Returns
        -------
        frame
            The labels are quantity, block, variable and component (from 1); where there are
            factors, mode and term; and where there are curves, input. For a correlation, the
            variable is the other block. Then come estimate, mean, standard_error, lower, upper,
            pvalue and adjusted_pvalue.
        """
        if quantity is not None:
            self._require(quantity, ValueError)
        wanted = self.quantities if quantity is None else [quantity]
        blank: dict[str, Any] = dict.fromkeys(["quantity", "block", "variable", "component"])
        blank |= {"mode": None, "term": None} if "factors" in wanted else {}
        blank |= {"input": np.nan} if "curves" in wanted else {}
        return table_of([blank | part for part in self._parts(wanted)], library)

    def _parts(self, wanted: list[str]) -> Iterator[dict[str, Any]]:
        names = block_names(self._fitted.schema, superblock=True)
        for (name, block), estimate in self._estimates.items():
            if (quantity := name.rstrip("_0123456789")) in wanted:
                labels = self._labels(name, block, estimate.estimate.shape)
                yield _part(quantity, objects(names)[[block]], labels, mapped(np.ravel, estimate))
        if "correlations" in wanted:
            component, first, second = np.nonzero(np.triu(~np.isnan(self.correlations.estimate), 1))
            labels = {"variable": objects(names)[second], "component": component + 1}
            pairs = mapped(lambda values: values[component, first, second], self.correlations)
            if len(component):
                yield _part("correlations", objects(names)[first], labels, pairs)

    def _labels(self, name: str, block: int, shape: tuple[int, ...]) -> dict[str, Any]:
        schema, count, size = self._fitted.schema, shape[-1], int(np.prod(shape))
        labels: dict[str, Any] = {"component": np.arange(size) % count + 1}
        variables: Sequence[Any] = [None]
        if name.startswith("factors"):
            own, mode = schema.blocks[block], int(name.removeprefix("factors_")) - 1
            variables = mode_labels(own)[mode]
            labels["mode"] = objects([own.dimensions[mode] if own.dimensions else mode + 1])
            labels["term"] = np.arange(size) // count % (size // count // shape[0]) + 1
        elif name == "curves" and self._curve_inputs is not None:
            variables = variable_labels(schema, block, shape[0])
            labels["input"] = self._curve_inputs[block].repeat(count)
        elif name != "explained_variance":
            variables = variable_labels(schema, block, size // count)
        return labels | {"variable": objects(variables).repeat(size // len(variables))}


def _part(quantity: str, block: Array, labels: dict[str, Any], values: Estimate) -> dict[str, Any]:
    numbers = {
        _SINGULAR.get(k, k): np.nan if v is None else v for k, v in columns_of(values).items()
    }
    return {"quantity": objects([quantity]), "block": block} | labels | numbers
