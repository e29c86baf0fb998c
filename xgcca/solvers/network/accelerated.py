"""The accelerated algorithm: L-BFGS on the hidden weights, with Step 2 inside every evaluation.

Solving for heads and variates at each point (variable projection) removes the lag of the
alternating algorithms. Each module's damped Gauss–Newton matrix is the starting inverse Hessian,
and the L-BFGS pairs learn how the modules move each other. The update is in the compact form of
Byrd, Nocedal and Schnabel, so that its cost in array calls does not grow with the memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf

from xgcca.solvers.core.algebra import TINY, dot
from xgcca.solvers.core.batch import choose
from xgcca.solvers.network.curvature import Inverse, inverse_curvature
from xgcca.solvers.network.descent import Progress, Stop, descend
from xgcca.solvers.network.modules import flatten
from xgcca.solvers.network.objective import Network, Objective, gradients
from xgcca.solvers.network.tracking import follow_heads
from xgcca_backends import Array, inverse, namespace

# Curvature changes fast in a network: a short memory and frequent refreshes measured best.
_MEMORY, _REFRESH = 6, 5
# Of the controls: their start, their factors after a good step and a bad one, and their bounds.
_START, _GOOD, _BAD, _LEAST, _MOST = (1.0, 0.1), (3.0, 0.8), (1 / 3, 2.0), (0.0, 3e-3), (1.0, inf)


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
    controls: Array
    """(B, 2): the share of the next direction to try, and the damping."""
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


def _direction(problem: Objective, search: Search, identity: Array) -> Array:
    """The inverse Hessian times the gradient."""
    xp = problem.layout.backend.xp
    steps, changes, gradient = search.steps, search.changes, search.gradient[..., None]
    products = steps @ changes.mT
    curvatures = xp.linalg.diagonal(products)[..., None]
    unused = curvatures == 0
    solver = inverse(xp.where(unused, identity, xp.triu(products)))
    alphas = solver @ (steps @ gradient)
    middle = _precondition(
        problem, search.inverses, search.gradient - (alphas.mT @ changes)[:, 0, :]
    )
    last = changes[:, -1, :]
    size = dot(last, _precondition(problem, search.inverses, last))
    middle = middle * xp.where(unused[:, -1, :], 1.0, curvatures[:, -1, :] / (size + TINY))
    betas = (curvatures * alphas - changes @ middle[..., None]).mT @ solver
    return middle + (betas @ steps)[:, 0, :]


def _gradient_change(
    search: Search, step: Array, expected: Array, gradient: Array
) -> tuple[Array, Array]:
    """The change over a step, and whether it is usable, (B, 1).

    A step along which the loss hardly curves would make the next one huge. Powell's damping
    blends in the change that the search foresaw, so that a fifth of that curvature is left.
    """
    xp = namespace(step)
    change = gradient - search.gradient
    foreseen, surprise = dot(step, expected), change - expected
    allowed = -0.8 * foreseen
    share = allowed / (xp.minimum(dot(step, surprise), allowed) - TINY)
    return expected + share * surprise, foreseen > 0


def _step(constants: Sequence[Array], problem: Objective, search: Search, iteration: int) -> Search:
    xp = problem.layout.backend.xp
    identity, good, bad, least, most = constants
    if iteration % _REFRESH == 0:
        inverses = tuple(
            inverse_curvature(problem, search.network, index, gradient, search.controls[:, 1])
            if gradient.shape[-1]
            else None
            for index, gradient in enumerate(_module_gradients(problem, search.gradient))
        )
        search = replace(search, inverses=inverses)
    backward = -search.controls[:, :1]
    step = backward * _direction(problem, search, identity)
    moves = zip(search.network.parameters, _by_group(problem, step), strict=True)
    trial, gradient = _evaluate(problem, [values + move for values, move in moves], search.network)
    accepted = trial.loss < search.loss
    change, informative = _gradient_change(search, step, backward * search.gradient, gradient)
    informative &= accepted[:, None]

    def remember(past: Array, new: Array) -> Array:
        return xp.concat([past[:, 1:, :], xp.where(informative, new, 0.0)[:, None, :]], axis=1)

    network, gradient = choose(accepted, (trial, gradient), (search.network, search.gradient))
    controls = search.controls * xp.where(accepted[:, None], good, bad)
    return Search(
        network,
        gradient,
        remember(search.steps, step),
        remember(search.changes, change),
        xp.minimum(xp.maximum(controls, least), most),
        search.inverses,
    )


def accelerate(
    problem: Objective, start: Sequence[Array] | Search, stop: Stop, near: Network | None = None
) -> tuple[Search, Progress]:
    """Minimise from parameters, or from where a search on other rows or penalties stopped.

    `near` is a network with like variates, from which Step 2 may start.
    """
    backend, n_members = problem.layout.backend, len(stop.budgets)
    first, *constants = backend.xp.unstack(backend.asarray([_START, _GOOD, _BAD, _LEAST, _MOST]))
    controls = backend.zeros((n_members, 2)) + first
    if isinstance(start, Search):
        network, gradient = _evaluate(problem, start.network.parameters, start.network)
        memory, controls[:, 1] = (start.steps, start.changes), start.controls[:, 1]
    else:
        network, gradient = _evaluate(problem, start, near)
        memory = (backend.zeros((n_members, _MEMORY, gradient.shape[1])),) * 2
    step = partial(_step, [backend.eye(_MEMORY), *constants])
    search = Search(network, gradient, *memory, controls, ())
    return descend(step, problem, search, stop, lambda last: replace(last, inverses=()))
