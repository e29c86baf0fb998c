"""The statistics of a permutation test of the linear estimators."""

from collections.abc import Callable, Sequence
from functools import partial

from xgcca.inputs import Dataset
from xgcca.linear.refits import row_view
from xgcca.linear.settings import Plan
from xgcca.linear.shared import rows_of, solving
from xgcca.solvers.linear.carroll import whitened_blocks
from xgcca.solvers.linear.components.deflation import stages
from xgcca.solvers.linear.data.preprocessing import Scaling, prepare_rows
from xgcca.solvers.linear.permutation.criteria import permuted_criteria
from xgcca.solvers.linear.permutation.eigenvalues import permuted_eigenvalues, stepwise_bases
from xgcca_backends import Array


def criteria(data: Dataset, plan: Plan) -> Callable[[Array], Array]:
    if plan.problem.n_blocks == 1:
        raise ValueError("A permutation test needs at least two blocks to put out of step.")
    rows = rows_of(data)
    with solving(data):
        prepared = prepare_rows(rows, plan.scalings)
        observed = stages(prepared.operators, plan.problem, row_view(rows, prepared, plan))
        return partial(permuted_criteria, list(observed), plan.problem)


def eigenvalues(
    data: Dataset,
    scalings: Sequence[Scaling],
    taus: Sequence[tuple[float, ...]],
    block_weights: Sequence[float],
    n_components: int,
) -> Callable[[Array], Array]:
    with solving(data):
        blocks = whitened_blocks(prepare_rows(rows_of(data), scalings), taus)
        steps = stepwise_bases(blocks, block_weights, n_components)
    return partial(permuted_eigenvalues, steps, block_weights)
