"""The statistics of a permutation test of the linear estimators."""

from collections.abc import Sequence
from dataclasses import replace

from xgcca.core.replicates import PermutedStatistics
from xgcca.inputs import Dataset
from xgcca.linear.settings import Plan
from xgcca.linear.shared import solving
from xgcca.solvers.core.standardising import Scaling
from xgcca.solvers.linear.data.preprocessing import prepare_rows
from xgcca.solvers.linear.permutation.criteria import permuted_criteria
from xgcca.solvers.linear.permutation.eigenvalues import permuted_eigenvalues
from xgcca_backends import Array, read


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
    rows = data.rows()
    with solving(data):
        operators = prepare_rows(rows, plan.scalings).operators
        tall = _is_tall(rows)
        return PermutedStatistics(
            permuted_criteria(operators, weights, replace(problem, specs=specs), tall), True
        )


def eigenvalues(
    data: Dataset,
    scalings: Sequence[Scaling],
    taus: Sequence[float],
    block_weights: Sequence[float],
    weights: list[Array],
) -> PermutedStatistics:
    """`weights` (1, H, p) are the fit's, for the standardised blocks."""
    rows = data.rows()
    with solving(data):
        operators = prepare_rows(rows, scalings).operators
        return PermutedStatistics(
            permuted_eigenvalues(operators, weights, taus, block_weights, _is_tall(rows)), True
        )


def _is_tall(rows) -> bool:
    width = sum(rows.widths)
    return width <= max(min(rows.n_rows // 2, 100), min(rows.n_rows // 12, 600))
