"""From a block's raw columns to a module's inputs, for each member's own preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xgcca_backends import Array, Backend, backend_of, eigh, inner_products


@dataclass(frozen=True)
class Lookup:
    """The inputs that stand for one column of category codes."""

    column: int
    table: Array
    """(B, inputs, categories + 1), centred. The last entry, 0, serves a missing code."""


@dataclass(frozen=True)
class Coding:
    """Inputs are the standardised numeric columns, then those of each lookup."""

    numeric: tuple[int, ...]
    mean: Array
    """(B, numeric columns, 1)."""
    scale: Array
    """(B, numeric columns, 1): the reciprocal of the deviation, 0 for a constant column."""
    lookups: tuple[Lookup, ...] = ()
    basis: Array | None = None
    """(B, r, numeric columns): if given, the inputs are coordinates on these orthonormal rows."""

    @property
    def n_inputs(self) -> int:
        if self.basis is not None:
            return int(self.basis.shape[1])
        return len(self.numeric) + sum(lookup.table.shape[1] for lookup in self.lookups)


def encode(
    codings: Sequence[Coding],
    chunks: Sequence[Array],
    gaps: Sequence[bool],
    n_inputs: int,
    dtype: Array,
) -> Array:
    """The inputs (B, M, n_inputs + 1, n) of M modules from their rows, (n, columns) each.

    Where `gaps` holds for a block, its NaN cells stand for the column's mean.
    """
    backend = backend_of(chunks[0])
    xp = backend.xp
    n_members, n_rows = max(coding.mean.shape[0] for coding in codings), chunks[0].shape[0]
    inputs = backend.zeros((n_members, len(codings), n_inputs + 1, n_rows), dtype)
    inputs[..., -1, :] = 1.0
    for module, (coding, chunk, has_gaps) in enumerate(zip(codings, chunks, gaps, strict=True)):
        start = 0
        for part in _parts(coding, chunk, has_gaps, backend):
            stop = start + part.shape[1]
            inputs[:, module, start:stop, :] = xp.astype(part, dtype, copy=False)
            start = stop
    return inputs


def _parts(coding: Coding, chunk: Array, gaps: bool, backend: Backend) -> list[Array]:
    xp = backend.xp
    # Flattening the transpose lays the rows out contiguously.
    columns = xp.reshape(xp.reshape(chunk.mT, (-1,)), chunk.mT.shape)
    columns = xp.astype(columns, xp.float64, copy=False)
    parts = []
    if coding.numeric:
        numeric = columns
        if coding.lookups:
            numeric = xp.take(columns, backend.asarray(list(coding.numeric), "int64"), axis=0)
        standard = numeric - coding.mean
        standard *= coding.scale
        standard = xp.where(xp.isnan(numeric), 0.0, standard) if gaps else standard
        parts.append(standard if coding.basis is None else coding.basis @ standard)
    for lookup in coding.lookups:
        codes = category_codes(columns[lookup.column, :], lookup.table.shape[-1] - 1)
        parts.append(xp.take(lookup.table, codes, axis=2))
    return parts


def on_row_span(coding: Coding, rows: Array, weights: Array | None, gaps: bool) -> Coding:
    """The coding of a numeric block in a basis of the `rows` (n, columns) that have `weights`.

    No row sees a weight outside that span, and weight decay sets it to 0: the optimum is the same.
    """
    xp = backend_of(rows).xp
    standard = _parts(coding, rows, gaps, backend_of(rows))[0].mT
    if weights is not None:
        standard = xp.where(weights[..., None] > 0, standard, 0.0)
    values, vectors = eigh(inner_products(standard, standard))
    roots = xp.sqrt(xp.where(values > 1e-12 * values[:, :1], values, xp.inf))
    return replace(coding, basis=(vectors.mT / roots[..., None]) @ standard)


def category_codes(column: Array, n_categories: int) -> Array:
    """A float column as integer codes, with `n_categories` for a missing one."""
    xp = backend_of(column).xp
    return xp.astype(xp.where(xp.isnan(column), float(n_categories), column), xp.int64)
