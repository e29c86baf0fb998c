"""From rows to operators: standardise each block, and choose how to hold it.

Tall blocks are reduced together to a root of their covariance; a small block is copied; any
other stays where it is, and is standardised inside each product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from xgcca.solvers.core.algebra import EPSILON, join, norm, reciprocal
from xgcca.solvers.core.moments import shifted
from xgcca.solvers.core.nuisance import Centring, Nuisance
from xgcca.solvers.core.regression import Regression
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Scaling, Standardised, Standardiser, standardise
from xgcca.solvers.core.transfer import transferred
from xgcca.solvers.linear.costs import is_for_host
from xgcca.solvers.linear.data import adjusted_scatter
from xgcca.solvers.linear.data.in_place import in_place
from xgcca.solvers.linear.data.operators import Deflatable, Stored
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca.solvers.linear.data.shrinkage import column_squares
from xgcca.solvers.linear.subspace.leading import leading_scores
from xgcca_backends import (
    HOST,
    Array,
    has_dtype,
    is_resident,
    map_over_rows,
    namespace,
    require_memory,
)

# Cells, over all members, up to which a standardised copy is quicker than products in place.
_SMALL = 1 << 18
_MODERATE = 1 << 22
_WITH_GAPS = 1 << 23


@dataclass(frozen=True)
class Prepared:
    operators: tuple[Deflatable, ...]
    standardisers: tuple[Standardiser, ...]
    divisors: tuple[Array, ...]
    """Per block, N, (B, 1)."""
    is_reduced: bool
    overlap: Array | None = None
    """(B, J, J), if blocks lack rows: N_jk / √(N_j N_k), with N_jk the weight that two share."""


def prepare_rows(
    rows: WeightedRows, scalings: Sequence[Scaling], n_candidates: int = 1
) -> Prepared:
    """Operators whose scores have one entry for each row."""
    xp, members, blocks = rows.backend.xp, max(rows.n_members, n_candidates), []
    for j, (source, scaling) in enumerate(zip(rows.sources, scalings, strict=True)):
        block, weights = standardise(rows, j, scaling), rows.counts_in(j)
        n_rows = xp.sum(xp.astype(weights > 0, xp.float64), axis=1, keepdims=True)
        roots = xp.sqrt(weights / block.divisor)
        facts = _facts(block, has_dtype(source, "float32"), n_rows)
        # Sweeps that had to shift or convert the rows in every product would copy them each time.
        is_as_given = not block.standardiser.is_far and has_dtype(source, block.standardiser.dtype)
        is_copied = not is_as_given and is_resident(source, rows.backend)
        limit = _MODERATE if is_copied and not scaling.needs_spectrum else _SMALL
        limit = limit if members == 1 else _SMALL // members
        if scaling.has_gaps:
            limit = _WITH_GAPS // rows.n_members
        gaps, own = scaling.has_gaps, block.standardiser
        operator: Deflatable
        if _is_copied(rows, j, gaps, limit):
            operator = _copied(own, rows, j, roots, gaps, facts)
        else:
            operator = in_place(own, rows, j, roots, gaps, common_scale=block.common_scale, **facts)
        blocks.append(_finished(operator, block, scaling))
    if rows.present is None:
        return _prepared(blocks, False, None)
    present = xp.concat([rows.presence(j) for j in range(len(blocks))]).mT
    shared = [(rows.counts_in(j) @ present)[:, None, :] for j in range(len(blocks))]
    return _prepared(blocks, False, join(shared, axis=1))


def fitted_operator(
    standardiser: Standardiser, rows: WeightedRows, block: int, has_gaps: bool
) -> Deflatable:
    """Other rows, standardised as the training rows were, and not divided by their number."""
    xp, source, roots = rows.backend.xp, rows.sources[block], rows.counts_in(block)
    width = standardiser.scale.shape[1]
    own = standardise(rows, block, Scaling((width,), has_gaps=has_gaps))
    facts = _facts(own, has_dtype(source, "float32"), xp.sum(roots, axis=1, keepdims=True))
    operator: Deflatable
    if is_copied := _is_copied(rows, block, has_gaps, _SMALL):
        operator = _copied(standardiser, rows, block, roots, has_gaps, facts)
    else:
        operator = in_place(standardiser, rows, block, roots, has_gaps, common_scale=None, **facts)
        # Its kernel would otherwise take a lone row of Y for a centring on these rows.
        operator = operator.minus(0 * roots[:, None, :], 0 * standardiser.scale[:, None, :])
    if has_gaps or is_copied:
        squares = operator.summed(column_squares)[0]
    else:
        # What these rows' own regression would leave, and what it would take.
        nuisance = Nuisance.of(rows, block)
        taken = operator.back(join([nuisance.centring.units[:, None, :], nuisance.basis], axis=1))
        left = own.moments.deviation * standardiser.scale
        squares = left * left * own.moments.count + xp.sum(taken * taken, axis=1)
    lengths = xp.sqrt(squares)
    return replace(operator, deviation=lengths, noise=1e-10 * lengths)


def _is_copied(rows: WeightedRows, block: int, has_gaps: bool, limit: int) -> bool:
    # With both gaps and labels, every column would have its own means to take off a score.
    must = rows.cells_of(block) is not None or (has_gaps and rows.within is not None)
    return must or prod(rows.sources[block].shape) <= limit


def _copied(
    standardiser: Standardiser,
    rows: WeightedRows,
    block: int,
    roots: Array,
    has_gaps: bool,
    facts: dict[str, Array],
) -> Stored:
    require_memory(
        48 * rows.n_rows * prod(standardiser.scale.shape),
        rows.backend,
        "Centring a block with gaps within labels, under missing='mean',",
        "Use missing='mask' or 'drop'.",
    )
    xp, standardising = rows.backend.xp, standardiser.on(rows, block, has_gaps)
    if (cells := rows.cells_of(block)) is None:
        (cells,) = map_over_rows(_as_is, [rows.sources[block]], rows.backend, row_bytes=0)
        cells = shifted(cells, standardiser.origin, xp.float64)
    else:
        cells = cells - standardiser.origin
    values = standardising.of_shifted(cells, standardising.aligned)
    values *= roots[:, :, None]
    observed = xp.astype(~xp.isnan(cells[None, ...]), xp.float64) if has_gaps else None
    return Stored(
        values=values, observed=observed, n_scores=rows.n_rows, epsilon=EPSILON["float64"], **facts
    )


def prepare_reduced(
    rows: WeightedRows, scalings: Sequence[Scaling], may_move: bool = False
) -> Prepared:
    """Operators with about P entries in a score, for blocks of P columns in all.

    With `may_move`, a GPU hands a small covariance to the host, and the operators are there.
    """
    if rows.member_cells:
        return prepare_rows(rows, scalings)
    joint = adjusted_scatter.with_covariate_columns(rows)
    if rows.within is not None:
        # What lies between the labels is subtracted, which float32 could not afford.
        joint = joint._replace(dtype="float64")
    scatter = Scatter.of(joint)
    if may_move and rows.within is None and is_for_host(rows.backend, scatter.products.shape):
        scatter = transferred(scatter, rows.backend, HOST)
    return prepare_scatter(scatter, scalings, joint, rows.adjusted)


def prepare_scatter(
    scatter: Scatter,
    scalings: Sequence[Scaling],
    rows: WeightedRows | None,
    adjusted: Sequence[bool] = (),
) -> Prepared:
    """The same from the scatter of `rows`, if they are still at hand, and of their covariates."""
    xp, moments = namespace(scatter.products), scatter.moments()
    singles = [bool(rows and has_dtype(rows.sources[j], "float32")) for j in range(len(scalings))]

    def standardised(j: int, regression: Regression | None) -> Standardised:
        own = moments[j]
        return Standardised.of(
            j, own, regression, scalings[j], own.count, scatter.dtype, singles[j]
        )

    blocks = [standardised(j, None) for j in range(len(scalings))]
    ridge = xp.min(join(list(map(_ridge, blocks, scalings)), axis=1), axis=1, keepdims=True)
    if rows is not None and rows.within is not None:
        within = adjusted_scatter.centred_within(scatter, rows)
        left = within.moments()
        root, error = within.root(left, ridge, None)
    else:
        # A ridge on the blocks does not cover an error in their regression.
        is_exposed = any(adjusted) and scatter.dtype == "float32"
        left = moments
        root, error = scatter.root(moments, 0 * ridge if is_exposed else ridge, rows)
    finished = []
    for j, (block, scaling) in enumerate(zip(blocks, scalings, strict=True)):
        columns, regression = root[:, :, scatter.columns[j]], None
        spent = 1.0 if rows is None or left is moments else Centring.of(rows, j).rank
        if adjusted and adjusted[j]:
            k = adjusted_scatter.covariate_block(scatter, adjusted, j)
            columns, regression = adjusted_scatter.regress_root(
                columns, moments[j], root[:, :, scatter.columns[k]], moments[k], error
            )
            regression = replace(regression, rank=regression.rank + spent)
        elif left is not moments:
            regression = Regression(moments[j].offset, left[j].deviation, spent)
        block = block if regression is None else standardised(j, regression)
        mask = scatter.mask_of(j)
        operator = Stored(
            values=columns * (block.standardiser.scale / xp.sqrt(block.divisor))[:, None, :],
            n_scores=root.shape[1],
            epsilon=EPSILON["float64"],
            **_facts(block, singles[j], scatter.n_rows[:, mask : mask + 1], error),
        )
        finished.append(_finished(operator, block, scaling))
    own = slice(len(scalings))
    shared = scatter.counts[:, own, own] if scatter.counts.shape[-1] > 1 else None
    return _prepared(finished, True, shared)


def _prepared(
    blocks: list[tuple[Deflatable, Standardiser, Array]], is_reduced: bool, shared: Array | None
) -> Prepared:
    operators, standardisers, divisors = zip(*blocks, strict=True)
    if shared is not None:
        xp = namespace(shared)
        inverse = reciprocal(xp.sqrt(xp.linalg.diagonal(shared)))[:, None, :]
        shared = inverse.mT * shared * inverse
    return Prepared(operators, standardisers, divisors, is_reduced, shared)


def _ridge(block: Standardised, scaling: Scaling) -> Array:
    """(B, 1): the least that τ adds to the block's correlation matrix."""
    xp, tau = namespace(block.divisor), scaling.least_tau
    longest = xp.max(block.lengths, axis=1, keepdims=True)
    if scaling.block == "lambda1":
        longest = xp.ones_like(longest)
    return tau / ((1 - tau) * longest * longest + 1e-30)


def _facts(
    block: Standardised, is_single: bool, n_rows: Array, error: float = 0.0
) -> dict[str, Array]:
    """The fields of any operator for a block. Rounding grows with all that was subtracted."""
    xp, standardiser = namespace(n_rows), block.standardiser
    stored = 3 * EPSILON["float32" if is_single else standardiser.dtype]
    noise = (1e-10 + error + stored) * block.raw_deviation + stored * xp.abs(block.moments.mean)
    return {
        "deviation": block.lengths,
        "noise": noise * standardiser.scale,
        "free_rows": n_rows - block.rank,
    }


def _finished(
    operator: Deflatable, block: Standardised, scaling: Scaling
) -> tuple[Deflatable, Standardiser, Array]:
    """With the one block scaling that needs the operator."""
    if scaling.block != "lambda1":
        return operator, block.standardiser, block.divisor
    operator = operator.keeping_kernel()
    factor = reciprocal(norm(leading_scores(operator, 1))[:, :, 0])
    standardiser = replace(block.standardiser, scale=block.standardiser.scale * factor)
    return operator.rescaled(factor), standardiser, block.divisor


def _as_is(chunk: Array) -> tuple[Array]:
    return (chunk,)
