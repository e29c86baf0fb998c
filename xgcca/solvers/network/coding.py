"""From a block's raw columns to a module's inputs, for each member's own preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Standardiser, Standardising
from xgcca_backends import Array, backend_of


@dataclass(frozen=True)
class Lookup:
    """The inputs that stand for one column of category codes."""

    column: int
    table: Array
    """(B, inputs, categories + 1), centred. The last entry, 0, serves a missing code."""


@dataclass(frozen=True)
class Coding:
    """Inputs are the standardised numeric columns, then those of each lookup.

    A block from which anything but its mean is removed has no lookups.
    """

    numeric: tuple[int, ...]
    mean: Array
    """(B, numeric columns, 1)."""
    scale: Array
    """(B, numeric columns, 1). It is 0 for a constant column."""
    lookups: tuple[Lookup, ...] = ()
    basis: Array | None = None
    """(B, r, numeric columns): if given, the inputs are coordinates on these orthonormal rows."""
    slopes: Array | None = None
    """This and the next three are those of a `Standardiser`."""
    covariate_mean: Array | None = None
    removed_share: Array | None = None
    deviation: Array | None = None

    @property
    def standardiser(self) -> Standardiser:
        """Of the numeric columns."""
        origin, scale = self.mean[0, :, 0], self.scale[..., 0]
        rest = self.slopes, self.covariate_mean, self.removed_share, self.deviation
        return Standardiser(origin, self.mean[..., 0] - origin, scale, True, "float64", *rest)

    @property
    def n_members(self) -> int:
        return int(self.scale.shape[0])

    @property
    def n_inputs(self) -> int:
        if self.basis is not None:
            return int(self.basis.shape[1])
        return len(self.numeric) + sum(lookup.table.shape[1] for lookup in self.lookups)

    def on(self, rows: WeightedRows, block: int, has_gaps: bool) -> tuple["Encoder", Array | None]:
        """For a pass over these rows, with the array that must go beside the block."""
        view = self.standardiser.on(rows, block, has_gaps)
        return Encoder(self, replace(view, aligned=None)), view.aligned

    def alone(self) -> "Encoder":
        """For rows at the mean of any covariates, in which NaN stands for a column's mean."""
        return Encoder(self, Standardising(self.standardiser, None, None, True))


@dataclass(frozen=True)
class Encoder:
    """A coding that is bound to some rows. Its methods take a chunk and what goes beside it."""

    coding: Coding
    standardise: Standardising

    def numbers(self, chunk: Array, aligned: Array | None) -> Array:
        """The standardised numeric columns, (B, columns, n)."""
        backend = backend_of(chunk)
        xp, columns = backend.xp, chunk.mT
        if self.coding.lookups:
            columns = xp.take(columns, backend.asarray(list(self.coding.numeric), "int64"), axis=0)
        # Flattening the transpose lays each column out contiguously.
        columns = xp.reshape(xp.reshape(columns, (-1,)), columns.shape)
        return self.standardise(columns.mT, aligned).mT

    def parts(self, chunk: Array, aligned: Array | None) -> list[Array]:
        """The inputs, as some arrays (B, ·, n)."""
        xp, coding, parts = backend_of(chunk).xp, self.coding, []
        if coding.numeric:
            numbers = self.numbers(chunk, aligned)
            parts.append(numbers if coding.basis is None else coding.basis @ numbers)
        for lookup in coding.lookups:
            codes = category_codes(chunk[:, lookup.column], lookup.table.shape[-1] - 1)
            parts.append(xp.take(lookup.table, codes, axis=2))
        return parts


def encode(
    encoders: Sequence[Encoder],
    chunks: Sequence[Array],
    aligned: Sequence[Array | None],
    n_inputs: int,
    dtype: Array,
) -> Array:
    """The inputs (B, M, n_inputs + 1, n) of M modules from their rows, (n, columns) each."""
    backend = backend_of(chunks[0])
    n_members, n_rows = max(own.coding.n_members for own in encoders), chunks[0].shape[0]
    inputs = backend.zeros((n_members, len(encoders), n_inputs + 1, n_rows), dtype)
    inputs[..., -1, :] = 1.0
    for module, (encoder, *rows) in enumerate(zip(encoders, chunks, aligned, strict=True)):
        start = 0
        for part in encoder.parts(*rows):
            stop = start + part.shape[1]
            inputs[:, module, start:stop, :] = backend.xp.astype(part, dtype, copy=False)
            start = stop
    return inputs


def category_codes(column: Array, n_categories: int) -> Array:
    """A column as integer codes, with `n_categories` for a missing one."""
    xp = backend_of(column).xp
    column = xp.astype(column, xp.float64, copy=False)
    return xp.astype(xp.where(xp.isnan(column), float(n_categories), column), xp.int64)
