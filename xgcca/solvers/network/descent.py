"""When a network's descent stops: its loss has settled, or its iterations or its time are spent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from time import monotonic
from typing import TypeVar

from xgcca.solvers.core.iteration import Method, iterate
from xgcca.solvers.network.objective import Objective

State = TypeVar("State")

# Progress is judged over this many iterations, since a single step may be refused.
_WINDOW = 10
# Below this loss, progress is judged as if the loss were this large.
_SMALL_LOSS = 1e-2


@dataclass(frozen=True)
class Monitor:
    """A fit's link to the world outside it."""

    deadline: float = inf
    """On the clock of `time.monotonic`."""
    announce: Callable[[str], object] = lambda _: None
    """Is told what the fit is working on."""
    count: Callable[[], object] = lambda: None
    """Is called after each iteration."""

    @property
    def is_late(self) -> bool:
        return monotonic() >= self.deadline


@dataclass(frozen=True)
class Stop:
    budgets: Sequence[int]
    """Each member's most iterations."""
    tol: float = 0.0
    """The least mean relative gain in the loss that is worth going on for."""
    monitor: Monitor = Monitor()


@dataclass(frozen=True)
class Progress:
    """For each member: its loss after every iteration, and whether it stopped by itself."""

    histories: list[list[float]]
    converged: list[bool]


def descend(
    step: Callable[[Objective, State, int], State],
    problem: Objective,
    state: State,
    stop: Stop,
    result: Callable[[State], State] = lambda whole: whole,
) -> tuple[State, Progress]:
    """Step until every member has stopped. A state has a `loss`, (B,)."""
    longest = max(stop.budgets)

    def counted_step(problem: Objective, state: State, iteration: int) -> State:
        # On a GPU the driver steps ahead of its reads, which is idle once every budget is spent.
        if iteration >= longest:
            return state
        stop.monitor.count()
        return step(problem, state, iteration)

    def has_stopped(member: int, losses: list[float]) -> bool:
        is_spent = len(losses) > stop.budgets[member] or stop.monitor.is_late
        return is_spent or _has_settled(losses, stop.tol)

    method = Method(counted_step, attrgetter("loss"), has_stopped, result)
    state, losses = iterate(method, problem, state, problem.layout.backend)
    converged = [_has_settled(own, stop.tol) for own in losses]
    return state, Progress([own[1:] for own in losses], converged)


def _has_settled(losses: list[float], tol: float) -> bool:
    if len(losses) <= _WINDOW:
        return False
    return losses[-1 - _WINDOW] - losses[-1] <= _WINDOW * tol * max(losses[-1], _SMALL_LOSS)
