"""Imputation of scattered cells from a regularised factor model of their block.

A row x, with q cells (nominal columns as indicators), is modelled as

    (x − centre) / noise = W z + e,    z ~ N(0, I_k),    e ~ N(0, I_q),

and a missing cell gets its mean given the row's other cells. The fit alternates between filling
the gaps, the leading eigenvectors of the filled rows, and the noise. Each eigenvalue is lowered by
the largest that noise alone would reach, about (1 + √(q/n))², which both shrinks W and chooses k.
"""

from functools import partial
from math import prod

import numpy as np

from xgcca.inputs.categories import Indicators, has_nominal, n_nominal_levels
from xgcca.inputs.dataset import BlockSchema, Imputer
from xgcca.inputs.effects import Design, Effects, effects_of, flat_cells, learn_slopes
from xgcca.inputs.messages import place
from xgcca.inputs.sources import map_rows
from xgcca_backends import HOST, Array, Source, require_memory, take_rows

_MAX_FACTORS, _FIRST_AXES, _SPARE_AXES = 32, 8, 10
_MOST_COPIES = 5
_MIN_ITERATIONS, _MAX_ITERATIONS = 4, 50
_TOLERANCE = 1e-2
# The model is fitted on a sample of about this many cells, within these numbers of rows.
_SAMPLE_CELLS, _MIN_ROWS, _MAX_ROWS = 1_000_000, 200, 4000
# As a share of a column's variance. Without a floor, one column could claim to be a factor.
_LEAST_NOISE = 1e-4
_BORROWED_ROWS = 4
# Products of loadings are formed for this many cells at a time.
_CELLS_AT_ONCE = 1024


def fit_imputer(
    source: Source,
    schema: BlockSchema,
    weights: Array,
    means: Array,
    design: Design | None = None,
    has_gaps: bool = True,
) -> Imputer:
    """Fit on the rows with positive host `weights`. `means` are the columns' observed means."""
    counted, (rows, weights) = weights, _sample(weights, prod(schema.shape))
    require_memory(
        48 * len(rows) * prod(schema.shape),
        HOST,
        f"The imputation model of {place(schema)}",
        'Use missing="mean", which needs none.',
    )
    cells = flat_cells(take_rows(source, rows, HOST), schema)
    is_indicator = np.zeros(cells.shape[1], bool)
    if has_nominal(schema):
        indicators = Indicators.of(schema, every=True)
        is_indicator = indicators.codes >= 0
        means = np.where(is_indicator, 0.0, means[indicators.columns])
    observed, shares = ~np.isnan(cells), weights / weights.sum()
    seen = np.maximum(shares @ observed, np.finfo(float).tiny)
    centre = means + shares @ np.where(observed, cells - means, 0.0) / seen
    frequencies, slopes = np.abs(centre), None
    if design is None:
        cells = np.where(observed, cells - centre, 0.0)
    else:
        if not has_gaps:
            # Only new rows will use the model, so it is not worth a pass over all of these.
            source, design = take_rows(source, rows, HOST), design.of_rows(rows)
            rows, counted = np.arange(len(rows)), weights
        slopes = learn_slopes(source, schema, design, counted)
        effects = effects_of(source, schema, design, slopes, centre)
        centre = shares @ effects.means[design.labels[rows]]
        cells = np.where(observed, cells - effects(design.aligned[rows]), 0.0)
    peak = _positive(np.abs(cells).max(axis=0))
    spread = peak * np.sqrt(shares @ (cells / peak) ** 2 / seen)
    if len(schema.shape) > 1:
        # The cells of a tensor share a unit, and scaling each would magnify those of pure noise.
        spread[:] = spread.mean()
    # Divided by the root of its share, as in MCA, a column's indicators have eigenvalues of 1.
    spread = _positive(np.where(is_indicator, np.sqrt(frequencies), spread))
    shift, noise, loadings = _factor_model(
        np.ascontiguousarray(cells / spread), observed, weights, is_indicator
    )
    return Imputer(
        centre + shift * spread,
        noise * spread,
        loadings,
        slopes if slopes is not None and len(slopes) else None,
    )


def _positive(scales: Array) -> Array:
    return np.where(scales > 0, scales, 1.0)


def _sample(weights: Array, width: int) -> tuple[Array, Array]:
    """Rows, and weights whose sum counts them. Whole weights and repeated rows sample alike."""
    rows = np.flatnonzero(weights)
    limit = min(max(_SAMPLE_CELLS // width, _MIN_ROWS), _MAX_ROWS)
    weights = weights[rows] * max(len(rows) / weights.sum(), 1.0)
    if weights.sum() <= limit:
        return rows, weights
    marks = (np.arange(limit) + np.random.default_rng(0).random(limit)) * (weights.sum() / limit)
    drawn, counts = np.unique(np.searchsorted(weights.cumsum()[:-1], marks), return_counts=True)
    return rows[drawn], counts.astype(np.float64)


def _factor_model(
    cells: Array, observed: Array, weights: Array, fixed_noise: Array
) -> tuple[Array, Array, Array]:
    """The shift of the centre, the noise and W, for standardised cells with 0 in the gaps."""
    n, width = weights.sum(), cells.shape[1]
    shift, noise = np.zeros(width), np.ones(width)
    if width == 1:
        return shift, noise, np.zeros((1, 0))
    shares, counts, rng = weights / n, weights @ observed, np.random.default_rng(0)
    edge, repeats = _noise_edge((cells * rng.random(width)).sum(axis=1), weights, width)
    # Filled cells carry no noise, which lowers the edge; the root leaves a margin.
    edge *= np.sqrt(counts.mean() / n)
    gaps, flat = np.flatnonzero(~observed), cells.reshape(-1)
    rows, columns = np.divmod(gaps, width)
    gap_shares, root_shares = shares[rows], np.sqrt(shares)[:, None]
    sums, squares, most = shares @ cells, shares @ cells**2, min(width, _MAX_FACTORS)
    axes, wanted, fills = np.zeros((width, 0)), min(most, _FIRST_AXES), np.zeros(len(gaps))
    for iteration in range(1, _MAX_ITERATIONS + 1):
        if is_growing := wanted > axes.shape[1]:
            axes = np.c_[axes, rng.standard_normal((width, wanted - axes.shape[1]))]
        shift = sums + np.bincount(columns, gap_shares * fills, width)
        # One step of subspace iteration for each step of the filling. The cells are never centred.
        axes = axes / noise[:, None]
        basis = root_shares * np.linalg.qr(root_shares * (cells @ axes - shift @ axes))[0]
        projected = (basis.T @ cells - basis.sum(axis=0)[:, None] * shift).T / noise[:, None]
        eigenvalues, rotation = np.linalg.eigh(projected.T @ projected)
        # Axes below the edge only carry the iteration on, so their length does not matter.
        axes = projected @ (rotation / np.sqrt(np.maximum(eigenvalues, edge)))
        signal, factors = (eigenvalues - edge)[eigenvalues > edge], axes[:, eigenvalues > edge]
        gain = signal / (1 + signal)
        into, back = factors / noise[:, None] * gain, factors.T * noise
        scores = cells @ into - shift @ into
        moved = (scores @ back).reshape(-1)[gaps] + shift[columns] - fills
        # What the factors leave of all the cells, less what they leave of the filled ones.
        weighted = scores.T * shares
        left = (
            squares
            - shift**2
            + (back * (weighted @ scores @ back - 2 * weighted @ cells)).sum(axis=0)
        )
        left += np.bincount(columns, gap_shares * (fills**2 - moved**2), width)
        fills += moved
        flat[gaps] = fills
        # The factors' own uncertainty is unexplained too.
        left = n * left + counts * noise**2 * (factors**2 @ gain)
        updated = np.where(fixed_noise, 1.0, _noise(left, counts - repeats * (1 + gain.sum())))
        drift = np.sqrt(gap_shares @ moved**2 / gap_shares.sum()) if moved.size else 0.0
        change = max(drift / updated.mean(), np.abs(updated / noise - 1).mean())
        is_settled = iteration >= _MIN_ITERATIONS and change < _TOLERANCE and not is_growing
        if is_settled or iteration == _MAX_ITERATIONS:
            break
        noise, wanted = updated, min(most, max(wanted, len(signal) + _SPARE_AXES))
    return shift, noise, factors * np.sqrt(signal)


def _noise_edge(keys: Array, weights: Array, width: int) -> tuple[float, float]:
    """The largest eigenvalue of noise, and the mean number of a row's copies.

    Rows with equal `keys` repeat their noise, as in a bootstrap draw, where it would pass for
    factors. With shares s, the edge is the least q/m + Σ s / (1 − m s), which is (1 + √(q/n))²
    if they are equal.
    """
    totals = np.bincount(np.unique(keys, return_inverse=True)[1], weights)
    # A row that comes very often is a common pattern, of categories say, and no copy.
    sizes = np.minimum(totals, _MOST_COPIES)
    shares, counts = np.unique(sizes / weights.sum(), return_inverse=True)
    counts = np.bincount(counts, totals / sizes)
    grid = 1 / shares[-1] / (1 + np.geomspace(1e-3, 1e3, 200)[:, None])
    edges = width / grid[:, 0] + shares / (1 - grid * shares) @ counts
    return edges.min(), sizes @ totals / weights.sum()


def _noise(squares: Array, freedom: Array) -> Array:
    """Each column's standard deviation, with a few rows' worth of the common one mixed in."""
    freedom = np.maximum(freedom, 1.0)
    borrowed = _BORROWED_ROWS * squares.sum() / freedom.sum()
    return np.sqrt(np.maximum((squares + borrowed) / (freedom + _BORROWED_ROWS), _LEAST_NOISE))


def impute(
    source: Source, schema: BlockSchema, imputer: Imputer, design: Design | None = None
) -> Source:
    """The source with every NaN replaced; in a categorical column, by its likeliest code."""
    if design is None:
        return map_rows(partial(_impute_chunk, schema, imputer, None), source, schema.shape)
    slopes = np.zeros((0, len(imputer.centre))) if imputer.slopes is None else imputer.slopes
    effects = Effects(imputer.centre[None, :], slopes)
    if design.is_within:
        effects = effects_of(source, schema, design, slopes, imputer.centre)
    function = partial(_impute_chunk, schema, imputer, effects)
    return map_rows(function, source, schema.shape, design.aligned)


def _impute_chunk(
    schema: BlockSchema, imputer: Imputer, effects: Effects | None, chunk: Array, *aligned: Array
) -> Array:
    result = np.array(chunk, order="C").reshape(len(chunk), -1)
    rows = np.isnan(result).any(axis=1)
    means = imputer.centre if effects is None else effects(aligned[0][rows])
    result[rows] = filled(result[rows], schema, imputer, means)
    return result.reshape(chunk.shape)


def filled(cells: Array, schema: BlockSchema, imputer: Imputer, means: Array) -> Array:
    """Flat rows, filled in place. `means` (q,) or (rows, q) are expected before a cell is seen."""
    if not has_nominal(schema):
        expected = _expected(cells, imputer, means)
    else:
        indicators = Indicators.of(schema, every=True)
        if len(indicators.codes) > len(imputer.centre):
            indicators = Indicators.of(schema)
        shares = _expected(indicators.expand(cells), imputer, means)
        starts = np.searchsorted(indicators.columns, np.arange(cells.shape[1] + 1))
        expected = shares[:, starts[:-1]]
        for column in schema.categories or ():
            if count := n_nominal_levels(schema, column):
                own = shares[:, starts[column] : starts[column + 1]]
                # A first category that has no indicator takes what the others leave.
                own = own if own.shape[1] == count else np.c_[1 - own.sum(axis=1), own]
                expected[:, column] = own.argmax(axis=1)
    for column, labels in (schema.categories or {}).items():
        expected[:, column] = expected[:, column].round().clip(0, len(labels) - 1)
    np.copyto(cells, expected, where=np.isnan(cells))
    return cells


def on_kept_indicators(imputer: Imputer, schema: BlockSchema) -> Imputer:
    """The same model of only those indicators that `with_indicators` makes."""
    if not has_nominal(schema):
        return imputer
    every, kept = Indicators.of(schema, every=True), Indicators.of(schema)
    places = np.searchsorted(every.columns, kept.columns) + np.maximum(kept.codes, 0)
    return Imputer(imputer.centre[places], imputer.noise[places], imputer.loadings[places])


def _expected(cells: Array, imputer: Imputer, means: Array) -> Array:
    """Every cell's mean under the model, given the observed cells of its row."""
    loadings, gaps = imputer.loadings, np.isnan(cells)
    width, n_factors = loadings.shape
    centred = np.where(gaps, 0.0, cells - means)
    evidence = centred @ (loadings / imputer.noise[:, None])
    precision = np.eye(n_factors) + loadings.T @ loadings
    for start in range(0, width, _CELLS_AT_ONCE):
        part = loadings[start : start + _CELLS_AT_ONCE]
        products = (part[:, :, None] * part[:, None, :]).reshape(len(part), n_factors**2)
        lost = gaps[:, start : start + _CELLS_AT_ONCE].astype(np.float64) @ products
        precision = precision - lost.reshape(len(cells), n_factors, n_factors)
    factors = np.linalg.solve(precision, evidence[..., None])[..., 0]
    expected = np.matmul(factors, loadings.T * imputer.noise, out=centred)
    expected += means
    return expected
