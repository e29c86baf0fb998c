"""One component: sweep from every start, and finish the best."""

from collections.abc import Sequence
from dataclasses import dataclass

from xgcca.solvers.core.algebra import unit
from xgcca.solvers.core.batch import choose, map_arrays
from xgcca.solvers.core.iteration import may_hold
from xgcca.solvers.core.signs import agreeing
from xgcca.solvers.linear.ascent.criterion import Criterion
from xgcca.solvers.linear.ascent.loop import Ascent, ascend
from xgcca.solvers.linear.ascent.stack import Stack
from xgcca.solvers.linear.ascent.sweeps import Iterate, Sweep
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.updates.matrix import Coefficients, Updater
from xgcca_backends import Array, backend_of, namespace, read

# Starts race to this tolerance, which tells their optima apart; only the winner goes on.
_RACE_TOL = 5e-3
_SAME_OPTIMUM = 0.99


@dataclass(frozen=True)
class Optimum:
    """Of one start for each member."""

    scores: Array
    """(B, 1, J, m)."""
    coefficients: tuple[Coefficients, ...]
    criterion: Array
    """(B,)."""
    converged: Array
    """(B,)."""
    is_alone: Array
    """(B, J): nothing correlates with the block, so it keeps its start."""
    n_agreeing: Array
    """(B,): how many starts reached this optimum."""
    n_sweeps: int
    history: Array | None
    """(sweeps,): the criterion, for a batch of one."""


def maximise(
    updaters: tuple[Updater, ...],
    targets: list[Array],
    problem: Problem,
    component: int,
    epsilon: float,
) -> Optimum:
    """From each block's starting targets, (B, S, m)."""
    if problem.has_closed_form:
        return _answers_to_response(updaters, targets, problem, epsilon)
    starts = [
        updater.start(target, (problem.seed, component, j))
        for j, (updater, target) in enumerate(zip(updaters, targets, strict=True))
    ]
    return _maximise(updaters, starts, problem, component, epsilon)


def _answers_to_response(
    updaters: tuple[Updater, ...], targets: list[Array], problem: Problem, epsilon: float
) -> Optimum:
    assert problem.response is not None
    backend = backend_of(targets[0])
    xp, known = backend.xp, updaters[problem.response].start(targets[problem.response], ())
    answers = [
        known if j == problem.response else updater.start(unit(known[0]), ())
        for j, updater in enumerate(updaters)
    ]
    members = max(score.shape[0] for score, _ in answers)
    scores = xp.stack(_for_all([score for score, _ in answers], members), axis=2)
    found = [_for_all(own, members) for _, own in answers]
    criterion = Criterion.of(problem.scheme, problem.connection, scores)
    relative = scores / criterion.lengths
    is_alone = criterion.is_alone(relative, epsilon)
    if may_hold(is_alone):
        for j, (updater, target) in enumerate(zip(updaters, targets, strict=True)):
            own = choose(
                is_alone[:, :, j], updater.start(target, ()), (scores[:, :, j, :], found[j])
            )
            scores[:, :, j, :], found[j] = own
    value = (criterion.value(relative @ relative.mT) * criterion.unit)[:, 0]
    ones = backend.full((members,), 1, xp.int64)
    history = value if members == 1 else None
    return Optimum(scores, tuple(found), value, ones > 0, is_alone[:, 0, :], ones, 1, history)


def resume(
    updaters: tuple[Updater, ...],
    scores: list[Array],
    factors: list[Coefficients | None],
    problem: Problem,
    component: int,
    epsilon: float,
) -> Optimum:
    """From each block's score (B, 1, m) and each tensor's factors, near an optimum."""
    starts = [
        updater.start(score, ()) if own is None else (score, own)
        for updater, score, own in zip(updaters, scores, factors, strict=True)
    ]
    return _maximise(updaters, starts, problem, component, epsilon, scores)


def _maximise(
    updaters: tuple[Updater, ...],
    starts: list[tuple[Array, Coefficients]],
    problem: Problem,
    component: int,
    epsilon: float,
    warm_scores: list[Array] | None = None,
) -> Optimum:
    backend = backend_of(starts[0][0])
    xp = backend.xp
    shapes = [(own[0].shape[-1], score.shape[-1]) for score, own in starts]
    stack = Stack.of(updaters, shapes, problem.connection, backend)
    stacked = () if stack is None else stack.blocks
    others = [j for j in range(len(starts)) if j not in stacked]
    order = [*stacked, *others]

    members = max(score.shape[0] for score, _ in starts)
    coefficients = tuple(_for_all(starts[j][1], members) for j in order)
    first = xp.stack(_for_all([starts[j][0] for j in order], members), axis=2)
    connection = [[problem.connection[j][k] for k in order] for j in order]
    criterion = Criterion.of(problem.scheme, connection, first)
    lengths = criterion.lengths
    scores = first / lengths
    if warm_scores is not None:
        scores = xp.stack(_for_all([warm_scores[j] for j in order], members), axis=2) / lengths
    elif not problem.scheme.is_even:
        signed = [j for j, spec in enumerate(problem.specs[component]) if spec.is_signed]
        signs, anchor = (
            agreeing(criterion.links * (scores @ scores.mT)),
            order.index(min(signed, default=0)),
        )
        scores = scores * (signs * signs[:, :, anchor : anchor + 1, :])

    sweep = Sweep(criterion, stack, tuple(updaters[j] for j in others))
    start = sweep.start(scores, coefficients[len(stacked) :])
    slowness = backend.full(start.criterion.shape, 1.0)
    state = Ascent(start, slowness < 0, slowness)
    history: list[float] = []
    n_agreeing = backend.full((members,), 1, xp.int64)
    if slowness.shape[1] > 1:
        state, histories = _race(sweep, state, problem, epsilon)
        best, n_agreeing = _best_start(state.iterate)
        history = histories[read(best)[0][0]] if members == 1 else max(histories, key=len)
        first, coefficients, iterate, slowness = map_arrays(
            lambda array: _take_starts(array, best),
            (first, coefficients, state.iterate, state.slowness),
        )
        state = Ascent(iterate, slowness < 0, slowness)
    state, histories = ascend(sweep, state, problem.tol, problem.max_iter - len(history), epsilon)
    history = history + max(histories, key=len)

    last = state.iterate
    scores, found = last.scores * lengths, list(last.coefficients)
    if stack is not None:
        found[:0] = stack.split(last.coordinates, coefficients[: len(stacked)])
    is_alone = criterion.is_alone(last.scores, epsilon)
    if may_hold(is_alone):
        scores = xp.where(is_alone[..., None], first, scores)
        found = [choose(is_alone[:, :, j], coefficients[j], own) for j, own in enumerate(found)]
    if order != sorted(order):
        places = sorted(range(len(order)), key=order.__getitem__)
        scores, is_alone = (xp.take(a, backend.asarray(places), axis=2) for a in (scores, is_alone))
        found = [found[place] for place in places]
    return Optimum(
        scores,
        tuple(found),
        (last.criterion * criterion.unit)[:, 0],
        state.converged[:, 0],
        is_alone[:, 0, :],
        n_agreeing,
        len(history),
        backend.asarray(history, "float64") * criterion.unit[0, :] if members == 1 else None,
    )


def _for_all(arrays: Sequence[Array], members: int) -> tuple[Array, ...]:
    xp = namespace(arrays[0])
    return tuple(
        a if a.shape[0] == members else xp.broadcast_to(a, (members, *a.shape[1:])) for a in arrays
    )


def _race(
    sweep: Sweep, state: Ascent, problem: Problem, epsilon: float
) -> tuple[Ascent, list[list[float]]]:
    """The starts of a single fit run as members, so that each leaves the batch once it settles."""
    xp, is_single = namespace(state.slowness), state.slowness.shape[0] == 1

    def swapped(ascent: Ascent) -> Ascent:
        return map_arrays(lambda a: xp.moveaxis(a, 0, 1), ascent) if is_single else ascent

    tol, max_iter = max(problem.tol, _RACE_TOL), max(problem.max_iter // 2, 1)
    state, histories = ascend(sweep, swapped(state), tol, max_iter, epsilon)
    return swapped(state), histories


def _best_start(race: Iterate) -> tuple[Array, Array]:
    """The best start (B, 1), and how many agree with it. Of those that agree, the first is kept."""
    xp, scores = namespace(race.scores), unit(race.scores)
    top = _take_starts(scores, xp.argmax(race.criterion, axis=1, keepdims=True))
    highest = xp.max(race.criterion, axis=1, keepdims=True)
    agrees = xp.min(xp.abs(xp.vecdot(scores, top)), axis=2) > _SAME_OPTIMUM
    is_best = (agrees & (race.criterion >= highest - 1e-7 * xp.abs(highest))) | (
        race.criterion == highest
    )
    best = xp.argmax(xp.astype(is_best, xp.int64), axis=1, keepdims=True)
    return best, xp.sum(xp.astype(agrees | is_best, xp.int64), axis=1)


def _take_starts(array: Array, starts: Array) -> Array:
    xp = namespace(array)
    index = xp.reshape(starts, (starts.shape[0], *[1] * (array.ndim - 1)))
    return xp.take_along_axis(
        array, xp.broadcast_to(index, (array.shape[0], 1, *array.shape[2:])), axis=1
    )
