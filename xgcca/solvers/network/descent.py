"""When a network's descent stops: its loss has settled, or its budget is spent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeVar

from xgcca.solvers.core.iteration import Method, iterate
from xgcca.solvers.network.objective import Objective

State = TypeVar("State")

# Progress is judged over this many iterations, since a single step may be refused.
_WINDOW = 10
# Below this loss, progress is judged as if the loss were this large.
_SMALL_LOSS = 1e-2


@dataclass(frozen=True)
class Progress:
    """For each member: its loss after every iteration, and whether it stopped by itself."""

    histories: list[list[float]]
    converged: list[bool]


def descend(
    step: Callable[[Objective, State, int], State],
    problem: Objective,
    state: State,
    budgets: Sequence[int],
    tol: float,
) -> tuple[State, Progress]:
    """Step until each member's mean relative gain in `state.loss` is at most `tol`."""

    def has_stopped(member: int, losses: list[float]) -> bool:
        return len(losses) > budgets[member] or _has_settled(losses, tol)

    method = Method(step, attrgetter("loss"), has_stopped, lambda whole: whole)
    state, losses = iterate(method, problem, state, problem.layout.backend)
    return state, Progress([own[1:] for own in losses], [_has_settled(own, tol) for own in losses])


def _has_settled(losses: list[float], tol: float) -> bool:
    if len(losses) <= _WINDOW:
        return False
    return losses[-1 - _WINDOW] - losses[-1] <= _WINDOW * tol * max(losses[-1], _SMALL_LOSS)
