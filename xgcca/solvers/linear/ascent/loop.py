"""The one sweep loop, as a step for the iteration driver.

Sweeps converge only linearly, so each starts from a point extrapolated from the last few, and is
kept only if the criterion has not fallen. One that is not kept empties the memory, so that the next
is a plain sweep.
"""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

from xgcca.solvers.core.algebra import length
from xgcca.solvers.core.batch import choose
from xgcca.solvers.core.iteration import History, Method, iterate, may_hold
from xgcca.solvers.linear.ascent.anderson import Anderson
from xgcca.solvers.linear.ascent.sweeps import Iterate, Sweep
from xgcca_backends import Array, backend_of, namespace

# The start need not be feasible, so the first change to learn from ends with the third sweep.
_PLAIN_SWEEPS = 3
# Blocks that nothing correlates with are looked for only in fits that are slow to settle.
_PATIENCE = 50


class Ascent(NamedTuple):
    iterate: Iterate
    converged: Array
    """(B, S)."""
    slowness: Array
    """(B, S): an estimate of the distance left, in steps."""


class _State(NamedTuple):
    ascent: Ascent
    past: Anderson
    step_length: Array
    """(B, S): of the last sweep."""
    n_falls: Array | None
    """(B, S): how many sweeps in a row have been rejected, or None if none has."""


def ascend(
    sweep: Sweep, start: Ascent, tol: float, max_iter: int, epsilon: float
) -> tuple[Ascent, list[list[float]]]:
    """Sweep until the scores are within `tol` of their limit.

    With the result comes the criterion of each member's first start after each of its sweeps.
    """
    backend, first = backend_of(start.slowness), start.iterate
    past = Anderson.of(sweep.point(first, first.coordinates), sweep.residual_size(first), epsilon)

    def has_stopped(member: int, history: History) -> bool:
        return len(history) > max_iter or all(history[-1][start.slowness.shape[1] :])

    step = partial(_step, tol=tol, epsilon=epsilon)
    method = Method(step, _report, has_stopped, attrgetter("ascent"))
    result, histories = iterate(method, sweep, _State(start, past, start.slowness, None), backend)
    return result, [[report[0] for report in history[1:]] for history in histories]


def _report(state: _State) -> Array:
    """(B, 2·S): the criteria, and then whether each start has converged."""
    (best, converged, _), xp = state.ascent, namespace(state.step_length)
    return xp.concat([best.criterion, xp.astype(converged, xp.float64)], axis=1)


def _step(sweep: Sweep, state: _State, count: int, *, tol: float, epsilon: float) -> _State:
    (best, converged, slowness), past, step_length, n_falls = state
    xp, point, size = namespace(slowness), past.image, past.residual.shape[2]
    is_linked = sweep.stack is not None and sweep.stack.is_linked
    if count >= _PLAIN_SWEEPS:
        leap = past.leap()
        slowness = xp.maximum(slowness, length(leap[..., :size]) / (step_length + 1e3 * epsilon))
        point = point + leap
    if is_linked and n_falls is not None:
        point = _shortened(point, past.residual, n_falls)

    trial, image = sweep(point, best)
    residual = image[..., :size] - point[..., :size]
    if count > _PATIENCE:
        residual = _without_lone_blocks(residual, sweep, trial, epsilon)
    step_length = length(residual)
    settled, fell = step_length <= tol / slowness + 30 * epsilon, None
    if count >= (1 if is_linked else _PLAIN_SWEEPS):
        fell = best.criterion - trial.criterion > 32 * epsilon * abs(best.criterion)
        if n_falls is not None and not is_linked:
            # A plain sweep can fall only by rounding.
            fell = fell & (n_falls == 0)
        fell = fell if may_hold(fell) else None
    if fell is None:
        n_falls = None
    else:
        trial, settled = choose(fell, best, trial), settled & ~fell
        n_falls = xp.astype(fell, xp.float64) * (1.0 if n_falls is None else n_falls + 1)
    past = past.with_image(image, residual, count if count >= _PLAIN_SWEEPS - 1 else None, fell)
    return _State(Ascent(trial, converged | settled, slowness), past, step_length, n_falls)


def _shortened(point: Array, residual: Array, n_falls: Array) -> Array:
    """Linked blocks that move together can overshoot, so each further fall halves their move."""
    xp = namespace(point)
    point = xp.asarray(point, copy=True)
    undone = xp.where(n_falls > 1, 1 - 0.5 ** (n_falls - 1), 0.0)
    point[..., : residual.shape[2]] -= undone[..., None] * residual
    return point


def _without_lone_blocks(residual: Array, sweep: Sweep, trial: Iterate, epsilon: float) -> Array:
    is_alone = sweep.criterion.is_alone(trial.scores, epsilon)
    if not may_hold(is_alone):
        return residual
    xp, first = namespace(residual), sweep.n_stacked
    parts = zip(
        (is_alone[..., :first], is_alone[..., first:]), sweep.block_sizes(trial), strict=True
    )
    ignored = xp.concat([xp.repeat(own, size, axis=2) for own, size in parts], axis=2)
    return xp.where(ignored, 0.0, residual)
