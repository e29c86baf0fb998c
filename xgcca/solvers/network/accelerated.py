"""The accelerated algorithm: L-BFGS on the hidden weights, with Step 2 inside every evaluation.

Solving for heads and variates at each point (variable projection) removes the lag of the
alternating algorithms. Each module's damped Gauss–Newton matrix is the starting inverse Hessian,
and the L-BFGS pairs learn how the modules move each other. The update is in the compact form of
Byrd, Nocedal and Schnabel, so that its cost in array calls does not grow with the memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xgcca.solvers.network.curvature import Inverse, inverse_curvature
from xgcca.solvers.network.members import Progress, choose, iterate
from xgcca.solvers.network.modules import flatten
from xgcca.solvers.network.objective import Network, Problem, gradients, solve_heads
from xgcca_backends import Array

MEMORY = 20
REFRESH = 10
DAMPING = 1e-1
DOWN, UP, LEAST = 0.8, 2.0, 1e-3
SCALE = 1


@dataclass(frozen=True)
class Search:
    """The state of the search. Vectors list the parameters of all modules, N in all."""

    network: Network
    gradient: Array
    """(B, N): of g / 2."""
    steps: Array
    """(B, memory, N), oldest first. A pair that was left out is zero."""
    changes: Array
    """(B, memory, N): of the gradient over each step."""
    length: Array
    """(B,): the share of the next direction to try."""
    damping: Array
    """(B,)."""
    inverses: tuple[Inverse | None, ...]

    @property
    def loss(self) -> Array:
        return self.network.loss


def _by_group(problem: Problem, vector: Array) -> list[Array]:
    groups = problem.layout.groups
    xp = problem.layout.backend.xp
    parts, start = [], 0
    for group in groups:
        shape = (vector.shape[0], group.n_modules, group.n_parameters)
        parts.append(xp.reshape(vector[:, start : start + shape[1] * shape[2]], shape))
        start += shape[1] * shape[2]
    return parts


def _evaluate(problem: Problem, parameters: Sequence[Array]) -> tuple[Network, Array]:
    network = solve_heads(problem, parameters)
    parts = zip(problem.shares, gradients(problem, network), strict=True)
    return network, flatten([shares[..., None] * gradient for shares, gradient in parts])


def _module_gradients(problem: Problem, vector: Array) -> list[Array]:
    parts = zip(problem.shares, _by_group(problem, vector), strict=True)
    return [part / shares[..., None] for shares, part in parts]


def _precondition(problem: Problem, inverses: Sequence[Inverse | None], vector: Array) -> Array:
    parts = zip(problem.layout.groups, inverses, _module_gradients(problem, vector), strict=True)
    return flatten([v if inverse is None else inverse.times(g, v) for g, inverse, v in parts])


def _direction(problem: Problem, search: Search) -> Array:
    """The inverse Hessian times the gradient."""
    backend, xp = problem.layout.backend, problem.layout.backend.xp
    steps, changes, gradient = search.steps, search.changes, search.gradient[..., None]
    products = steps @ changes.mT
    curvatures = xp.linalg.diagonal(products)[..., None]
    unused = xp.astype(curvatures == 0, xp.float64)
    inverse = xp.linalg.inv(xp.triu(products) + unused * backend.eye(steps.shape[1]))
    alphas = inverse @ (steps @ gradient)
    middle = _precondition(problem, search.inverses, (gradient - changes.mT @ alphas)[..., 0])
    if SCALE:
        last = changes[:, -1, :]
        size = xp.sum(last * _precondition(problem, search.inverses, last), axis=1, keepdims=True)
        middle = middle * (curvatures[:, -1, :] + unused[:, -1, :]) / (size + unused[:, -1, :])
    betas = inverse.mT @ (curvatures * alphas - changes @ middle[..., None])
    return middle + (steps.mT @ betas)[..., 0]


def _step(problem: Problem, search: Search, iteration: int) -> Search:
    xp = problem.layout.backend.xp
    if iteration % REFRESH == 0:
        inverses = tuple(
            inverse_curvature(problem, search.network, index, gradient, search.damping)
            if gradient.shape[-1]
            else None
            for index, gradient in enumerate(_module_gradients(problem, search.gradient))
        )
        search = replace(search, inverses=inverses)
    step = -search.length[:, None] * _direction(problem, search)
    moves = zip(search.network.parameters, _by_group(problem, step), strict=True)
    trial, gradient = _evaluate(problem, [values + move for values, move in moves])
    accepted = trial.loss < search.loss
    change = gradient - search.gradient
    curvature = xp.sum(step * change, axis=1)
    descent = -xp.sum(step * search.gradient, axis=1)
    informative = (accepted & (curvature > 1e-3 * descent) & (descent > 0))[:, None]

    def remember(past: Array, new: Array) -> Array:
        return xp.concat([past[:, 1:, :], xp.where(informative, new, 0.0)[:, None, :]], axis=1)

    network, gradient = choose(accepted, (trial, gradient), (search.network, search.gradient))
    if trial.loss.shape[0] == 1:
        pass
    longer = 3 * search.length
    damping = xp.where(accepted, DOWN * search.damping, UP * search.damping)
    return Search(
        network,
        gradient,
        remember(search.steps, step),
        remember(search.changes, change),
        xp.where(accepted, xp.where(longer < 1, longer, 1.0), search.length / 3),
        xp.where(damping > LEAST, damping, LEAST),
        search.inverses,
    )


def accelerate(
    problem: Problem, start: Sequence[Array] | Search, budgets: Sequence[int], tol: float
) -> tuple[Search, Progress]:
    """Minimise from parameters, or from where a search on other rows or penalties stopped."""
    backend = problem.layout.backend
    n_members = len(budgets)
    if isinstance(start, Search):
        network, gradient = _evaluate(problem, start.network.parameters)
        memory, damping = (start.steps, start.changes), start.damping
    else:
        network, gradient = _evaluate(problem, start)
        memory = (backend.zeros((n_members, MEMORY, gradient.shape[1])),) * 2
        damping = backend.full((n_members,), DAMPING)
    search = Search(network, gradient, *memory, backend.full((n_members,), 1.0), damping, ())
    search, progress = iterate(_step, problem, search, budgets, tol)
    return search, progress
