"""The accelerated algorithm: L-BFGS on the hidden weights, with Step 2 inside every evaluation.

Solving for heads and variates at each point (variable projection) removes the lag of the
alternating algorithms. Each module's damped Gauss–Newton matrix is the starting inverse Hessian,
and the L-BFGS pairs learn how the modules move each other. The update is in the compact form of
Byrd, Nocedal and Schnabel, so that its cost in array calls does not grow with the memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xgcca.solvers.core.batch import choose
from xgcca.solvers.network.curvature import Inverse, inverse_curvature
from xgcca.solvers.network.descent import Progress, Stop, descend
from xgcca.solvers.network.modules import flatten
from xgcca.solvers.network.objective import Network, Objective, gradients
from xgcca.solvers.network.tracking import follow_heads
from xgcca_backends import Array, inverse, namespace

# Curvature changes fast in a network: a short memory and frequent refreshes measured best.
_MEMORY, _REFRESH = 6, 5
_FIRST_DAMPING, _LEAST_DAMPING = 1e-1, 3e-3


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


def _by_group(problem: Objective, vector: Array) -> list[Array]:
    groups = problem.layout.groups
    xp = problem.layout.backend.xp
    parts, start = [], 0
    for group in groups:
        shape = (vector.shape[0], group.n_modules, group.n_parameters)
        parts.append(xp.reshape(vector[:, start : start + shape[1] * shape[2]], shape))
        start += shape[1] * shape[2]
    return parts


def _evaluate(
    problem: Objective, parameters: Sequence[Array], near: Network | None
) -> tuple[Network, Array]:
    network = follow_heads(problem, parameters, near)
    parts = zip(problem.shares, gradients(problem, network), strict=True)
    return network, flatten([shares[..., None] * gradient for shares, gradient in parts])


def _module_gradients(problem: Objective, vector: Array) -> list[Array]:
    parts = zip(problem.shares, _by_group(problem, vector), strict=True)
    return [part / shares[..., None] for shares, part in parts]


def _precondition(problem: Objective, inverses: Sequence[Inverse | None], vector: Array) -> Array:
    parts = zip(problem.layout.groups, inverses, _module_gradients(problem, vector), strict=True)
    return flatten([v if own is None else own.times(g, v) for g, own, v in parts])


def _direction(problem: Objective, search: Search) -> Array:
    """The inverse Hessian times the gradient."""
    backend, xp = problem.layout.backend, problem.layout.backend.xp
    steps, changes, gradient = search.steps, search.changes, search.gradient[..., None]
    products = steps @ changes.mT
    curvatures = xp.linalg.diagonal(products)[..., None]
    unused = xp.astype(curvatures == 0, xp.float64)
    solver = inverse(xp.triu(products) + unused * backend.eye(steps.shape[1]))
    alphas = solver @ (steps @ gradient)
    middle = _precondition(problem, search.inverses, (gradient - changes.mT @ alphas)[..., 0])
    last, absent = changes[:, -1, :], unused[:, -1, :]
    size = xp.sum(last * _precondition(problem, search.inverses, last), axis=1, keepdims=True)
    middle = middle * (curvatures[:, -1, :] + absent) / (size + absent)
    betas = solver.mT @ (curvatures * alphas - changes @ middle[..., None])
    return middle + (steps.mT @ betas)[..., 0]


def _gradient_change(search: Search, step: Array, gradient: Array) -> tuple[Array, Array]:
    """The change over a step, and whether it is usable, (B, 1).

    A step along which the loss hardly curves would make the next one huge. Powell's damping
    blends in the change that the search foresaw, so that a fifth of that curvature is left.
    """
    xp = namespace(step)
    change, expected = gradient - search.gradient, -search.length[:, None] * search.gradient
    found, foreseen = (xp.sum(step * v, axis=1, keepdims=True) for v in (change, expected))
    flat = (5 * found < foreseen) & (foreseen > 0)
    blend = xp.where(flat, foreseen / 5 - found, 0.0) / xp.where(flat, foreseen - found, 1.0)
    return change + blend * (expected - change), foreseen > 0


def _step(problem: Objective, search: Search, iteration: int) -> Search:
    xp = problem.layout.backend.xp
    if iteration % _REFRESH == 0:
        inverses = tuple(
            inverse_curvature(problem, search.network, index, gradient, search.damping)
            if gradient.shape[-1]
            else None
            for index, gradient in enumerate(_module_gradients(problem, search.gradient))
        )
        search = replace(search, inverses=inverses)
    step = -search.length[:, None] * _direction(problem, search)
    moves = zip(search.network.parameters, _by_group(problem, step), strict=True)
    trial, gradient = _evaluate(problem, [values + move for values, move in moves], search.network)
    accepted = trial.loss < search.loss
    change, informative = _gradient_change(search, step, gradient)
    informative &= accepted[:, None]

    def remember(past: Array, new: Array) -> Array:
        return xp.concat([past[:, 1:, :], xp.where(informative, new, 0.0)[:, None, :]], axis=1)

    network, gradient = choose(accepted, (trial, gradient), (search.network, search.gradient))
    longer = 3 * search.length
    damping = xp.where(accepted, 0.8 * search.damping, 2 * search.damping)
    return Search(
        network,
        gradient,
        remember(search.steps, step),
        remember(search.changes, change),
        xp.where(accepted, xp.where(longer < 1, longer, 1.0), search.length / 3),
        xp.where(damping > _LEAST_DAMPING, damping, _LEAST_DAMPING),
        search.inverses,
    )


def accelerate(
    problem: Objective, start: Sequence[Array] | Search, stop: Stop, near: Network | None = None
) -> tuple[Search, Progress]:
    """Minimise from parameters, or from where a search on other rows or penalties stopped.

    `near` is a network with like variates, from which Step 2 may start.
    """
    backend = problem.layout.backend
    n_members = len(stop.budgets)
    if isinstance(start, Search):
        network, gradient = _evaluate(problem, start.network.parameters, start.network)
        memory, damping = (start.steps, start.changes), start.damping
    else:
        network, gradient = _evaluate(problem, start, near)
        memory = (backend.zeros((n_members, _MEMORY, gradient.shape[1])),) * 2
        damping = backend.full((n_members,), _FIRST_DAMPING)
    search = Search(network, gradient, *memory, backend.full((n_members,), 1.0), damping, ())
    return descend(_step, problem, search, stop, lambda last: replace(last, inverses=()))
