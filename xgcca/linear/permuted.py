"""The statistics of a permutation test of the linear estimators."""

from collections.abc import Sequence
from dataclasses import replace

from xgcca.core.replicates import PermutedStatistics
from xgcca.inputs import Dataset
from xgcca.linear.settings import Plan
from xgcca.linear.shared import solving
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Scaling, standardise
from xgcca.solvers.linear import costs
from xgcca.solvers.linear.costs import BlockCost
from xgcca.solvers.linear.data.operators import Deflatable
from xgcca.solvers.linear.data.preprocessing import prepare_rows
from xgcca.solvers.linear.permutation.criteria import permuted_criteria
from xgcca.solvers.linear.permutation.eigenvalues import permuted_eigenvalues
from xgcca.solvers.linear.permutation.in_subspace import (
    criteria_in_subspace,
    eigenvalues_in_subspace,
)
from xgcca.solvers.linear.routes import Job, job_of, route_of
from xgcca_backends import Array, free_memory, is_resident, read, stored_cells

# The route is chosen for a test of this size, so that no statistic depends on how many are drawn.
_TYPICAL_ORDERS = 400
_SCORE_COST = 300


def criteria(
    data: Dataset, plan: Plan, weights: list[Array], taus: list[Array]
) -> PermutedStatistics:
    """From the fit's weights (1, H_j, p) and τ (H_j,), a superblock's last."""
    problem = plan.problem
    if problem.n_blocks == 1:
        raise ValueError("A permutation test needs at least two blocks to put out of step.")
    # An estimated τ depends on one block alone, so it holds for every order of the rows.
    used = [read(own) for own in taus]
    specs = tuple(
        tuple(
            spec._replace(tau=spec.tau or (own[min(h, len(own) - 1)],))
            for spec, own in zip(specs, used, strict=True)
        )
        for h, specs in enumerate(problem.specs)
    )
    rows, problem = data.rows(), replace(problem, specs=specs)
    job = job_of(problem, rows, plan.scalings, n_orders=_TYPICAL_ORDERS)
    # Rearranged members would each need a working set of their own.
    job = job._replace(whole=job.whole | set(job.supports), supports={})
    growing = route_of(rows, plan.scalings, job).growing
    with solving(data):
        operators = _operators(rows, plan.scalings, growing)
        if growing:
            statistics = criteria_in_subspace(operators, weights, problem, growing)
        else:
            is_tall = _is_tall(rows, 2 * costs.SWEEPS * job.n_components * job.n_starts)
            statistics = permuted_criteria(operators, weights, problem, is_tall)
    return PermutedStatistics(statistics, is_linear=True, shares_passes=bool(growing))


def eigenvalues(
    data: Dataset,
    scalings: Sequence[Scaling],
    taus: Sequence[float],
    block_weights: Sequence[float],
    weights: list[Array],
) -> PermutedStatistics:
    """`weights` (1, H, p) are the fit's, for the standardised blocks."""
    rows, count = data.rows(), weights[0].shape[1]
    is_open = [tau == 0 and p >= rows.n_rows - 1 for tau, p in zip(taus, rows.widths, strict=True)]
    whole = frozenset(j for j, own in enumerate(is_open) if own)
    growing = route_of(rows, scalings, Job(count, n_orders=_TYPICAL_ORDERS, whole=whole)).growing
    arguments = weights, taus, block_weights
    with solving(data):
        operators = _operators(rows, scalings, growing)
        if growing:
            statistics = eigenvalues_in_subspace(operators, *arguments, growing)
        else:
            is_tall = _is_tall(rows, count * sum(rows.widths) // 2)
            statistics = permuted_eigenvalues(operators, *arguments, is_tall)
    return PermutedStatistics(statistics, is_linear=True, shares_passes=bool(growing))


def _operators(
    rows: WeightedRows, scalings: Sequence[Scaling], growing: Sequence[int]
) -> tuple[Deflatable, ...]:
    """A subspace's statistics need few digits, and its wide passes halve in single precision."""
    single, backend = rows._replace(dtype="float32"), rows.backend
    checks = (standardise(single, j, own).standardiser for j, own in enumerate(scalings))
    # Far means and extreme units need double precision.
    if not growing or any(own.is_far or own.dtype != "float32" for own in checks):
        return prepare_rows(rows, scalings).operators
    sources = list(rows.sources)
    for j in growing:
        # One copy spares converting the block in every pass.
        if is_resident(sources[j], backend) and 16 * stored_cells(sources[j]) < free_memory(
            backend
        ):
            sources[j] = backend.asarray(sources[j], "float32")
    return prepare_rows(single._replace(sources=sources), scalings).operators


def _is_tall(rows: WeightedRows, n_products: int) -> bool:
    """Whether one Gram product for each member costs less than so many products with its rows."""
    n, width = rows.n_rows, sum(rows.widths)
    blocks = [BlockCost.of(source, rows.backend, rows.dtype) for source in rows.sources]
    # All members share a product with the rows, but each moves and extrapolates its own scores.
    shared = sum(block.product(_TYPICAL_ORDERS) for block in blocks) / _TYPICAL_ORDERS
    on_rows = n_products * (shared + _SCORE_COST * n)
    bases, short = BlockCost(n, width, n * width), BlockCost(width, width, width * width)
    reduced = bases.gram() + 10 * width**3 + n_products * short.product(1)
    return n >= 2 * width and reduced < on_rows and 24 * n * width < free_memory(rows.backend)
