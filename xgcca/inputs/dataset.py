"""What the input layer hands to an estimator: aligned numbers, and the names to put back."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from xgcca.solvers.core.rows import WeightedRows
from xgcca_backends import HOST, Array, Backend, Source, to_host

Missing: TypeAlias = Literal["raise", "mean", "drop", "mask"]


@dataclass(frozen=True)
class BlockSchema:
    """What training showed of one block. It holds nothing with one entry per row."""

    name: str | int
    """The dict key, or the position in a list."""
    shape: tuple[int, ...]
    """Without the row axis: (p,) for a matrix, (p₁, …, p_d) for a tensor."""
    dimensions: tuple[str, ...] | None = None
    """A name for each mode."""
    coordinates: tuple[tuple[Any, ...] | None, ...] | None = None
    """Labels along each mode; for a frame, its columns."""
    categories: dict[int, tuple[Any, ...]] | None = None
    """By column position: the labels that the codes 0, 1, … stand for."""
    ordinal: tuple[int, ...] = ()
    """The positions in `categories` whose order has a meaning."""
    baseline: bool = False
    """Whether the first category of a nominal column goes without an indicator."""
    adjusted: bool = False
    """Whether covariates are removed from it."""
    pooled: dict[int, tuple[Any, ...]] | None = None
    """By column position: the rare labels that its last category stands for."""
    unobserved: tuple[int, ...] = ()
    """The flat positions of a tensor's cells that no training row has. They take no part."""


@dataclass(frozen=True)
class Schema:
    """The blocks that a model was fitted on."""

    blocks: tuple[BlockSchema, ...]
    response: int | None = None
    """The position of the block that came from `y`, or that `response=` names."""
    covariates: BlockSchema | None = None
    within: bool = False
    """Whether every block is centred within labels."""


@dataclass(frozen=True)
class Origin:
    """How the input came, so that results can go back the same way."""

    keyed: bool
    """Whether the blocks came in a dict."""
    libraries: tuple[str | None, ...]
    """Per block: "pandas", "xarray", another frame library's name, or None for an array."""
    home: Backend
    """Where the input's arrays live."""
    index: Any = None
    """The row labels, as a pandas index."""
    row_dimension: str = "row"
    outcome: bool = False
    """Whether the last block came from `y`."""
    dropped: Any = None
    """The labels, or else the positions, of the rows that "drop" removed."""


@dataclass(frozen=True)
class Imputer:
    """A factor model of one block, over its q cells with nominal columns as indicators."""

    centre: Array
    """(q,)"""
    noise: Array
    """(q,) standard deviations."""
    loadings: Array
    """(q, k), in units of the noise."""
    slopes: Array | None = None
    """(c, q), on the covariates. `centre` is then the mean at covariates of 0."""


@dataclass(frozen=True)
class Repair:
    """What a `missing` rule did to the training rows, and what it needs for new ones."""

    rule: Missing = "raise"
    filled_cells: tuple[int, ...] | None = None
    """Per block."""
    absent_rows: tuple[int, ...] | None = None
    """Per block."""
    imputers: tuple[Imputer, ...] | None = None
    covariates: Imputer | None = None
    """For gaps in the covariates, with their categories as indicators."""


@dataclass(frozen=True)
class Dataset:
    """Blocks with matched rows, in the schema's order of blocks and columns."""

    schema: Schema
    sources: tuple[Source | None, ...]
    """(n, *shape) each, with categories as codes. None: a block not given to `transform`.

    A source may be of any real dtype and out of core: read it through the passes over rows.
    """
    n_rows: int
    backend: Backend
    dtype: Literal["float32", "float64"]
    """The precision of passes over rows. Small matrices are always float64."""
    weights: Array | None = None
    """Frequency weights, float64 (n,) on the backend."""
    present: tuple[Array | None, ...] | None = None
    """Per block: 1.0 where it has the row, float64 (n,), or None if it has them all.

    Absent rows are finite.
    """
    gaps: tuple[bool, ...] | None = None
    """Under "mean", per block: whether it has NaN cells, which stand for the column's mean."""
    groups: Array | None = None
    """Codes 0, 1, … of the innermost groups, int64 (n,) on the host."""
    nesting: Array | None = None
    """Codes of each level of `groups`, outermost first: (n, levels) on the host."""
    covariates: Array | None = None
    """float64 (n, c) on the backend, with categories as indicators. Finite once repaired."""
    within: Array | None = None
    """Codes of the labels within which the blocks are centred, int64 (n,) on the host."""
    origin: Origin = Origin(keyed=False, libraries=(), home=HOST)
    repair: Repair = Repair()
    unfilled: "Dataset | None" = None
    """The same rows before imputation, if any cell was imputed."""
    member_cells: dict[int, Array] | None = None
    """By block, float64 (B, n, p): its rows as each member of one batch of refits imputes them."""

    @property
    def host_weights(self) -> Array:
        """(n,), with ones if there are none."""
        return np.ones(self.n_rows) if self.weights is None else to_host(self.weights)

    def rows(self, weights: Array | None = None) -> WeightedRows:
        """What a solver reads, under the dataset's own weights or under others (B, n)."""
        if weights is None and self.weights is not None:
            weights = self.weights[None, :]
        some_absent = any(has is not None for has in self.present or ())
        return WeightedRows(
            self.sources,
            weights,
            self.present if some_absent else None,
            self.backend,
            self.dtype,
            self.covariates,
            [block.adjusted for block in self.schema.blocks],
            self.within,
            self.member_cells,
        )
