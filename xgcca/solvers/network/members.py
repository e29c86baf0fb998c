"""Members of a batch: picking and joining them, and iterating until each has stopped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Protocol, TypeVar

from xgcca_backends import Array, Backend, backend_of, namespace, read

Tree = TypeVar("Tree")
"""Tuples and dataclasses of arrays that have the members, or 1, on axis 0."""

SHARED = {"shared": True}
"""Metadata of a dataclass field that has no axis of members."""

# Progress is judged over this many iterations, since a single step may be refused.
_WINDOW = 10
# Below this loss, progress is judged as if the loss were this large.
_SMALL_LOSS = 1e-2


def _combine(function: Callable[..., Array], *trees: Any) -> Any:
    first = trees[0]
    if isinstance(first, tuple):
        return tuple(_combine(function, *parts) for parts in zip(*trees, strict=True))
    if is_dataclass(first) and not isinstance(first, type | Backend):
        values = {
            item.name: getattr(first, item.name)
            if item.metadata == SHARED
            else _combine(function, *(getattr(tree, item.name) for tree in trees))
            for item in fields(first)
            if item.init
        }
        return type(first)(**values)
    return function(*trees) if hasattr(first, "shape") else first


def pick(tree: Tree, members: Sequence[int], backend: Backend) -> Tree:
    """The listed members, in that order. Shared arrays stay shared."""
    index = backend.asarray(list(members), "int64")

    def take(array: Array) -> Array:
        return array if array.shape[0] == 1 else backend.xp.take(array, index, axis=0)

    picked: Tree = _combine(take, tree)
    return picked


def move(tree: Tree, backend: Backend) -> Tree:
    """The same members on another backend."""
    moved: Tree = _combine(backend.asarray, tree)
    return moved


def join(trees: Sequence[Tree]) -> Tree:
    """The members of each tree, one after another."""
    joined: Tree = _combine(lambda *arrays: namespace(arrays[0]).concat(arrays), *trees)
    return joined


def choose(mask: Array, chosen: Tree, other: Tree) -> Tree:
    """Members of `chosen` where `mask` (B,) holds, else those of `other`."""
    xp = namespace(mask)

    def where(left: Array, right: Array) -> Array:
        return xp.where(mask[(slice(None), *[None] * (left.ndim - 1))], left, right)

    merged: Tree = _combine(where, chosen, other)
    return merged


class _HasLoss(Protocol):
    @property
    def loss(self) -> Array: ...


State = TypeVar("State", bound=_HasLoss)
Problem = TypeVar("Problem")


@dataclass(frozen=True)
class Progress:
    """For each member: its loss after every iteration, and whether it stopped by itself."""

    histories: list[list[float]]
    converged: list[bool]


def iterate(
    step: Callable[[Problem, State, int], State],
    problem: Problem,
    state: State,
    budgets: Sequence[int],
    tol: float,
) -> tuple[State, Progress]:
    """Step until each member's mean relative gain is at most `tol`, or its budget is spent.

    A member's result is its state when it stops, so it does not depend on the other members.
    Every array of `state` has all members on axis 0.
    """
    backend = backend_of(state.loss)
    losses: list[list[float]] = [[] for _ in budgets]
    converged = [False] * len(budgets)
    running = list(range(len(budgets)))
    waiting = set(running)
    results: list[State] = []
    finished: list[int] = []
    iteration = 0
    while True:
        stopping = []
        for place, (member, loss) in enumerate(zip(running, read(state.loss), strict=True)):
            if member in waiting:
                losses[member].append(loss)
                converged[member] = _has_settled(losses[member], tol)
                if converged[member] or iteration >= budgets[member]:
                    stopping.append(place)
                    finished.append(member)
                    waiting.remove(member)
        if stopping:
            results.append(
                state if len(stopping) == len(running) else pick(state, stopping, backend)
            )
        if not waiting:
            break
        if 4 * len(waiting) <= 3 * len(running):
            places = [place for place, member in enumerate(running) if member in waiting]
            problem, state = pick((problem, state), places, backend)
            running = [running[place] for place in places]
        state = step(problem, state, iteration)
        iteration += 1
    if len(results) > 1:
        state = pick(join(results), sorted(range(len(finished)), key=finished.__getitem__), backend)
    return state, Progress([history[1:] for history in losses], converged)


def _has_settled(losses: list[float], tol: float) -> bool:
    if len(losses) <= _WINDOW:
        return False
    return losses[-1 - _WINDOW] - losses[-1] <= _WINDOW * tol * max(losses[-1], _SMALL_LOSS)
