"""The one sweep loop, as a step for the iteration driver.

Sweeps converge only linearly, so each starts from a point extrapolated from the last few, and is
kept only if the criterion has not fallen. After one that is not kept, the next is a plain sweep.
"""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from xgcca.solvers.core.algebra import norm
from xgcca.solvers.core.batch import choose
from xgcca.solvers.core.iteration import History, Method, iterate, may_hold
from xgcca.solvers.linear.ascent.anderson import Anderson
from xgcca.solvers.linear.ascent.sweeps import Iterate, Sweep
from xgcca_backends import Array, backend_of, namespace

# The start need not be feasible, so the first change to learn from ends with the third sweep.
_PLAIN_SWEEPS = 3
# Blocks that nothing correlates with are looked for only in fits that are slow to settle.
_PATIENCE = 50


@dataclass(frozen=True)
class Ascent:
    iterate: Iterate
    converged: Array
    """(B, S)."""
    slowness: Array
    """(B, S): an estimate of the distance left, in steps."""


@dataclass(frozen=True)
class _State:
    ascent: Ascent
    past: Anderson
    step_length: Array
    """(B, S): of the last sweep."""
    n_falls: Array
    """(B, S): how many sweeps in a row have been rejected."""


def ascend(
    sweep: Sweep, start: Ascent, tol: float, max_iter: int, epsilon: float
) -> tuple[Ascent, list[list[float]]]:
    """Sweep until the scores are within `tol` of their limit.

    With the result comes the criterion of each member's first start after each of its sweeps.
    """
    backend, first = backend_of(start.slowness), start.iterate
    past = Anderson.of(
        sweep.point(first, first.coordinates), sum(sweep.block_sizes(first)), epsilon
    )
    zeros = backend.zeros(start.slowness.shape)

    def has_stopped(member: int, history: History) -> bool:
        return len(history) > max_iter or all(history[-1][1])

    step = partial(_step, tol=tol, epsilon=epsilon)
    method = Method(step, _report, has_stopped, attrgetter("ascent"))
    result, histories = iterate(method, sweep, _State(start, past, zeros, zeros), backend)
    return result, [[values[0] for values, _ in history[1:]] for history in histories]


def _report(state: _State) -> Array:
    """(B, 2, S)."""
    ascent, xp = state.ascent, namespace(state.n_falls)
    converged = xp.astype(ascent.converged, xp.float64)
    return xp.concat([ascent.iterate.criterion[:, None, :], converged[:, None, :]], axis=1)


def _step(sweep: Sweep, state: _State, count: int, *, tol: float, epsilon: float) -> _State:
    xp, past = namespace(state.n_falls), state.past
    best, converged, slowness = state.ascent.iterate, state.ascent.converged, state.ascent.slowness
    point, size = past.image, past.residual.shape[2]
    may_fall = (state.n_falls == 0) & ~converged
    if count >= _PLAIN_SWEEPS:
        leap = xp.where(may_fall[..., None], past.leap(), 0.0)
        distance = norm(leap[..., :size])[..., 0]
        slowness = xp.maximum(slowness, distance / (state.step_length + 1e3 * epsilon))
        point = point + leap
    if count and sweep.stack is not None and sweep.stack.is_linked:
        point, may_fall = _shortened(point, past.residual, state.n_falls), True
    elif count < _PLAIN_SWEEPS:
        may_fall = False

    trial, image = sweep(point, best)
    residual = image[..., :size] - point[..., :size]
    if count > _PATIENCE:
        is_alone = sweep.criterion.is_alone(trial.scores, epsilon)
        if may_hold(is_alone):
            owners = [j for j, n in enumerate(sweep.block_sizes(best)) for _ in range(n)]
            owners = backend_of(point).asarray(owners)
            residual = xp.where(xp.take(is_alone, owners, axis=2), 0.0, residual)
    length = norm(residual)[..., 0]
    settled = length <= tol / slowness + 30 * epsilon
    fell = (best.criterion - trial.criterion > 32 * epsilon * abs(best.criterion)) & may_fall
    rejected = fell if may_hold(fell) else None
    if rejected is not None:
        trial, settled = choose(fell, best, trial), settled & ~fell
    past = past.with_image(image, residual, count if count >= _PLAIN_SWEEPS - 1 else None, rejected)
    n_falls = xp.where(fell, state.n_falls + 1, 0.0)
    return _State(Ascent(trial, converged | settled, slowness), past, length, n_falls)


def _shortened(point: Array, residual: Array, n_falls: Array) -> Array:
    """Linked blocks that move together can overshoot, so each further fall halves their move."""
    if not may_hold(n_falls > 1):
        return point
    xp = namespace(point)
    point = xp.asarray(point, copy=True)
    undone = xp.where(n_falls > 1, 1 - 0.5 ** (n_falls - 1), 0.0)
    point[..., : residual.shape[2]] -= undone[..., None] * residual
    return point
