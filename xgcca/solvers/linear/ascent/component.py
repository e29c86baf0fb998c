"""One component: sweep from every start, and finish the best."""

from dataclasses import dataclass, replace

from xgcca.solvers.core.algebra import norm
from xgcca.solvers.core.batch import choose, map_arrays
from xgcca.solvers.linear.ascent.starts import aligned_signs
from xgcca.solvers.linear.ascent.sweeps import Ascent, Criterion, History, Iterate, ascend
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
    starts = [
        updater.start(target, (problem.seed, component, j))
        for j, (updater, target) in enumerate(zip(updaters, targets, strict=True))
    ]
    return _maximise(updaters, starts, problem, component, epsilon)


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
        (score, own or updater.start(score, ())[1])
        for updater, score, own in zip(updaters, scores, factors, strict=True)
    ]
    return _maximise(updaters, starts, problem, component, epsilon)


def _maximise(
    updaters: tuple[Updater, ...],
    starts: list[tuple[Array, Coefficients]],
    problem: Problem,
    component: int,
    epsilon: float,
) -> Optimum:
    backend = backend_of(starts[0][0])
    xp = backend.xp
    connection = backend.asarray(problem.connection, "float64")[None, None, ...]
    first, design = _start(starts, problem, component, connection)
    members, n_starts = first.criterion.shape
    state = Ascent(
        first, backend.zeros((members, n_starts), xp.bool), backend.full((members, n_starts), 1.0)
    )
    history: list[Array] = []
    n_agreeing = backend.full((members,), 1, xp.int64)
    if n_starts > 1:
        state, race = _race(updaters, design, state, problem, epsilon)
        best, n_agreeing = _best_start(state.iterate)
        history = _criteria(race, read(best)[0][0] if members == 1 else None)
        first, slowness = _pick(first, best), xp.take_along_axis(state.slowness, best, axis=1)
        state = Ascent(_pick(state.iterate, best), slowness < 0, slowness)
    state, rest = ascend(
        updaters, design, state, problem.tol, problem.max_iter - len(history), epsilon
    )
    history += _criteria(rest, None)

    last = state.iterate
    is_alone = design.is_alone(last.scores, epsilon)
    coefficients = tuple(
        choose(is_alone[:, :, j], first.coefficients[j], own)
        for j, own in enumerate(last.coefficients)
    )
    return Optimum(
        xp.where(is_alone[..., None], first.scores, last.scores) * design.lengths,
        coefficients,
        (last.criterion * design.unit)[:, 0],
        state.converged[:, 0],
        is_alone[:, 0, :],
        n_agreeing,
        len(history),
        (xp.concat(history) * design.unit)[:, 0] if members == 1 else None,
    )


def _start(
    starts: list[tuple[Array, Coefficients]], problem: Problem, component: int, connection: Array
) -> tuple[Iterate, Criterion]:
    xp = namespace(connection)
    members = max(score.shape[0] for score, _ in starts)

    def for_all(array: Array) -> Array:
        shared = array.shape[0] < members
        return xp.broadcast_to(array, (members, *array.shape[1:])) if shared else array

    scores = xp.stack([for_all(score) for score, _ in starts], axis=2)
    coefficients = tuple(tuple(map(for_all, own)) for _, own in starts)
    lengths = norm(scores[:, :1, :, :])
    lengths = xp.where(lengths > 0, lengths, 1.0)
    scores = scores / lengths
    design = Criterion.of(problem.scheme, connection, lengths)
    if not problem.scheme.is_even:
        signed = [j for j, spec in enumerate(problem.specs[component]) if spec.is_signed]
        scores = scores * aligned_signs(scores, design.links, (signed or [0])[0])
    return Iterate(scores, coefficients, design.criterion(scores)), design


def _race(
    updaters: tuple[Updater, ...],
    design: Criterion,
    state: Ascent,
    problem: Problem,
    epsilon: float,
) -> tuple[Ascent, History]:
    """The starts of a single fit run as members, so that each leaves the batch once it settles."""
    xp, is_single = namespace(state.slowness), state.slowness.shape[0] == 1

    def swapped(ascent: Ascent) -> Ascent:
        return map_arrays(lambda a: xp.moveaxis(a, 0, 1), ascent) if is_single else ascent

    tol, max_iter = max(problem.tol, _RACE_TOL), max(problem.max_iter // 2, 1)
    state, history = ascend(updaters, design, swapped(state), tol, max_iter, epsilon)
    return swapped(state), history


def _criteria(history: History, member: int | None) -> list[Array]:
    """At each sweep: of one member while it took part, or of all."""
    if member is None:
        return [values for _, values in history]
    places = [(own.index(member), values) for own, values in history if member in own]
    return [values[place : place + 1, :] for place, values in places]


def _best_start(race: Iterate) -> tuple[Array, Array]:
    """The best start (B, 1), and how many agree with it. Of those that agree, the first is kept."""
    xp = namespace(race.scores)
    scores = race.scores / (norm(race.scores) + 1e-300)
    top = _take_starts(scores, xp.argmax(race.criterion, axis=1, keepdims=True))
    highest = xp.max(race.criterion, axis=1, keepdims=True)
    agrees = xp.min(xp.abs(xp.vecdot(scores, top)), axis=2) > _SAME_OPTIMUM
    is_best = (agrees & (race.criterion >= highest - 1e-7 * xp.abs(highest))) | (
        race.criterion == highest
    )
    best = xp.argmax(xp.astype(is_best, xp.int64), axis=1, keepdims=True)
    return best, xp.sum(xp.astype(agrees | is_best, xp.int64), axis=1)


def _pick(iterate: Iterate, starts: Array) -> Iterate:
    return replace(
        iterate,
        scores=_take_starts(iterate.scores, starts),
        coefficients=tuple(
            tuple(_take_starts(a, starts) for a in own) for own in iterate.coefficients
        ),
        criterion=_take_starts(iterate.criterion, starts),
    )


def _take_starts(array: Array, starts: Array) -> Array:
    xp = namespace(array)
    index = xp.reshape(starts, (starts.shape[0], *[1] * (array.ndim - 1)))
    return xp.take_along_axis(
        array, xp.broadcast_to(index, (array.shape[0], 1, *array.shape[2:])), axis=1
    )
