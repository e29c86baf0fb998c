"""The one iteration driver: step a batch until each member has stopped.

A step keeps every shape and reads nothing from the device. The driver reads the reports of several
steps at once, and gives each member the result that it had at the step where it stopped. So a
result depends neither on the other members nor on how often the device is read.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from xgcca.solvers.core.batch import join_members, take_members
from xgcca_backends import Array, Backend, backend_of, read

Problem = TypeVar("Problem")
State = TypeVar("State")
Result = TypeVar("Result")

History: TypeAlias = list[Any]
"""One member's reports as Python numbers: of its start, and then after each step."""

_STEPS_PER_DEVICE_READ = 8
# Dropping the stopped members copies the others, so it waits until this share has stopped.
_STOPPED_SHARE = 0.3


@dataclass(frozen=True)
class Method(Generic[Problem, State, Result]):
    """An iterative method. Problems, states and results are trees with the members on axis 0."""

    step: Callable[[Problem, State, int], State]
    """The next state, given the number of steps so far. It must not overwrite a `result`."""
    report: Callable[[State], Array]
    """(B, …): the few numbers by which a member is judged."""
    has_stopped: Callable[[int, History], bool]
    """For a member, by its place in the whole batch. It must come true at some step."""
    result: Callable[[State], Result]
    """The part of a state to keep. None of its arrays is shared."""


def may_hold(mask: Array) -> bool:
    """Whether a step must allow for a true entry. Only NumPy can tell without a read."""
    backend = backend_of(mask)
    return backend.library != "numpy" or bool(backend.xp.count_nonzero(mask))


def iterate(
    method: Method[Problem, State, Result], problem: Problem, state: State, backend: Backend
) -> tuple[Result, list[History]]:
    """Each member's result and history."""
    stride = _STEPS_PER_DEVICE_READ if backend.is_gpu else 1
    reports, results = [method.report(state)], [method.result(state)]
    running = list(range(reports[0].shape[0]))
    histories: list[History] = [[] for _ in running]
    waiting = dict(enumerate(running))
    kept: list[Result] = []
    order: list[int] = []
    n_steps = 0
    while True:
        rows = [read(reports[0])] if len(reports) == 1 else read(backend.xp.stack(reports))
        for row, result in zip(rows, results, strict=True):
            stopping = []
            for place, member in waiting.items():
                histories[member].append(row[place])
                if method.has_stopped(member, histories[member]):
                    stopping.append(place)
            if stopping:
                is_whole = len(stopping) == len(running)
                kept.append(result if is_whole else take_members(result, stopping, backend))
                order += map(waiting.pop, stopping)
        if not waiting:
            break
        if len(waiting) <= (1 - _STOPPED_SHARE) * len(running):
            problem, state = take_members((problem, state), list(waiting), backend)
            running = list(waiting.values())
            waiting = dict(enumerate(running))
        reports, results = [], []
        for _ in range(stride):
            state = method.step(problem, state, n_steps)
            reports.append(method.report(state))
            results.append(method.result(state))
            n_steps += 1
    if len(kept) == 1:
        return kept[0], histories
    places = sorted(range(len(order)), key=order.__getitem__)
    return take_members(join_members(kept), places, backend), histories
