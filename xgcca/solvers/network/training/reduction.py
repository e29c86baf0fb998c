"""Wide blocks in fewer coordinates: a basis of their rows, or their principal components."""

from functools import partial

import numpy as np

from xgcca.solvers.core.algebra import reciprocal
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.network.coding import Encoder
from xgcca.solvers.network.training.batches import Settings
from xgcca.solvers.network.training.blueprints import Columns
from xgcca_backends import Array, eigh, inner_products, namespace, sum_over_rows, take_rows

# Up to this many rows, a basis of them is smaller than the search that it saves.
_MOST_SPANNED_ROWS = 1000
_LEAST_PCS = 128
_PASSES, _MOST_ROWS = 3, 12_000


def has_short_span(columns: Columns, n_rows: int) -> bool:
    coding = columns.coding
    is_wide = n_rows <= _MOST_SPANNED_ROWS and coding.n_inputs >= max(2 * n_rows, 256)
    return is_wide and not coding.lookups


def on_row_span(columns: Columns, rows: WeightedRows, block: int) -> Columns:
    """In a basis of the rows that have weight.

    No row sees a weight outside that span, and weight decay sets it to 0: the optimum is the same.
    """
    xp, (encoder, aligned) = rows.backend.xp, columns.coding.on(rows, block, columns.has_gaps)
    chunk = take_rows(rows.sources[block], slice(0, rows.n_rows), rows.backend)
    values = encoder.numbers(chunk, aligned).mT
    if (weights := rows.weights_in(block)) is not None:
        values = xp.where(weights[..., None] > 0, values, 0.0)
    return columns.with_basis(_orthonormal(values))


def _orthonormal(vectors: Array) -> Array:
    """The right singular vectors of (B, r, p), as rows. They are 0 beyond the rank."""
    values, axes = eigh(inner_products(vectors, vectors))
    scales = namespace(values).sqrt(reciprocal(values, values > 1e-12 * values[:, :1]))
    return (axes.mT * scales[..., None]) @ vectors


def default_pcs(columns: Columns, n_rows: int, n_components: int) -> int | None:
    """How many principal components to try in place of a block, if it is wide enough to gain."""
    count = max(_LEAST_PCS, 2 * n_components)
    is_wide = min(columns.width, n_rows) > 2 * count and not columns.coding.lookups
    return count if is_wide else None


def on_principal_components(
    columns: Columns, rows: WeightedRows, block: int, count: int, settings: Settings
) -> Columns:
    """In a basis of the leading principal components, by subspace iteration on spread rows."""
    backend, xp, seed = rows.backend, rows.backend.xp, settings.seed
    columns = columns.with_basis(None)
    encoder, aligned = columns.coding.on(rows, block, columns.has_gaps)
    sources = [rows.counts_in(block).mT, rows.sources[block], aligned]
    if rows.n_rows > _MOST_ROWS:
        index = np.sort(np.random.default_rng(seed).choice(rows.n_rows, _MOST_ROWS, replace=False))
        sources = [None if own is None else settings.select_rows(own, index) for own in sources]
    basis = backend.asarray(columns.directions(np.random.default_rng(seed), count))
    row_bytes = 24 * basis.shape[0] * basis.shape[2]
    for _ in range(_PASSES):
        function = partial(_covariance_times, encoder, backend.asarray(basis, rows.dtype))
        (images,) = sum_over_rows(function, sources, backend, row_bytes=row_bytes, min_rows=256)
        basis = xp.linalg.qr(images.mT)[0].mT
    return columns.with_basis(basis)


def _covariance_times(
    encoder: Encoder, vectors: Array, weights: Array, chunk: Array, aligned: Array | None
) -> tuple[Array]:
    cast = partial(namespace(vectors).astype, copy=False)
    values, weights = (
        cast(own, vectors.dtype) for own in (encoder.numbers(chunk, aligned), weights)
    )
    return (inner_products(vectors @ values * weights.mT[:, None, :], values),)
