"""The loop: solve the small problem, and extend the bases until no residual is left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite, log
from typing import Generic, NamedTuple, TypeVar

from xgcca.solvers.core.algebra import TINY, join, norm, unit
from xgcca.solvers.linear.costs import Report, is_for_host, start_size, unreported
from xgcca.solvers.linear.data.operators import Operator, Stored
from xgcca.solvers.linear.subspace.basis import Basis, Probe
from xgcca.solvers.linear.subspace.reduction import Reduction, Subspace
from xgcca_backends import HOST, Array, backend_of, read, seeded_normal

Result = TypeVar("Result")

# A basis that is full keeps the solutions of so many rounds, as conjugate gradients would.
_REMEMBERED = 4
# The pace of the first rounds says little, so none is judged before this share of the patience.
_TRIAL = 0.15


class TooSlow(Exception):
    """The rounds that are still to come would cost more than a factorisation."""


@dataclass(frozen=True)
class Effort:
    growing: tuple[int, ...]
    """The blocks to confine. The others stay whole."""
    tol: float
    """The estimated distance of the weights from their limit, relative to their length."""
    max_rounds: int
    patience: float = inf
    """How many rounds a factorisation would cost."""
    report: Report = unreported
    may_move: bool = True
    """Whether the small problem can be solved on another backend than the blocks'."""


class Grown(NamedTuple, Generic[Result]):
    result: Result
    reduction: Reduction
    converged: Array
    """(B,)."""
    growing: tuple[int, ...]


def first_bases(
    operators: Sequence[Operator],
    whole: Sequence[Basis | None],
    n_components: int,
    seed: int,
    own_lead: bool = False,
) -> list[Basis]:
    """The `whole` bases, and for the other blocks a few directions toward the scores known so far.

    With `own_lead`, toward their own leading scores instead. Sweeps start from those, so where
    there are local optima they find the same one as on the whole blocks.
    """
    backend = operators[0].backend
    xp = backend.xp
    size = start_size(n_components, max(operator.deviation.shape[0] for operator in operators))
    bases = list(whole)
    for j, operator in enumerate(operators):
        if bases[j] is not None:
            continue
        length = operator.width if own_lead else operator.n_scores
        targets = seeded_normal((seed, j), (1, size, length), operator.deviation)
        if own_lead:
            targets = operator.times(targets)
        else:
            targets = 1e-3 * unit(targets)
            for known in filter(None, bases):
                leading = known.scores[:, : min(size, known.size), :]
                rest = backend.zeros((1, size - leading.shape[1], length))
                leading = leading / (xp.max(norm(leading), axis=1, keepdims=True) + TINY)
                targets = targets + join([leading, rest], axis=1)
        bases[j] = Basis.toward(operator, unit(targets))
    return list(filter(None, bases))


def grow(
    bases: Sequence[Basis],
    solve: Callable[[tuple[Stored, ...]], tuple[Result, Sequence[Probe]]],
    effort: Effort,
) -> Grown[Result]:
    """`solve` gets the small problem's operators, and gives a result and each block's probe."""
    subspace, growing = Subspace.of(bases), effort.growing
    backend = backend_of(subspace.products)
    courses = {j: _Course(bases[j].size, [], []) for j in growing}
    # Two halves take turns. Each then answers the other's latest step, which halves the rounds.
    turns = [turn for turn in (growing[::2], growing[1::2]) if turn] or [()]
    settled: dict[int, Array] = {}
    reduction = None
    for step in range(effort.max_rounds * len(turns)):
        if reduction is None or reduction.subspace is not subspace:
            is_small = effort.may_move and is_for_host(backend, subspace.products.shape)
            reduction = Reduction.of(subspace, HOST if is_small else backend)
            result, probes = solve(reduction.operators)
        for j in turns[step % len(turns)]:
            subspace, settled[j] = _examined(subspace, reduction, j, probes[j], courses[j], effort)
            courses[j].is_current = subspace is reduction.subspace
        if subspace is not reduction.subspace:
            for course in courses.values():
                course.is_current = False
        if all(course.is_current for course in courses.values()):
            break
        if (step + 1) % len(turns) == 0:
            _review(list(courses.values()), step // len(turns) + 1, effort)
    assert reduction is not None
    converged = backend.full((1,), True, backend.xp.bool)
    for own in settled.values():
        converged = converged & own
    return Grown(result, reduction, converged, growing)


@dataclass
class _Course:
    """How one block has fared."""

    n_first: int
    excesses: list[float]
    """In each round, the largest residual as a multiple of what is allowed."""
    solutions: list[Array]
    is_current: bool = False
    """It has no residual, and no basis has changed since."""

    def pace(self, n_rounds: int) -> float:
        """By how much each of the last few rounds has multiplied the residual."""
        recent = self.excesses[-1 - n_rounds :]
        return float((recent[-1] / recent[0]) ** (1 / (len(recent) - 1))) if recent[1:] else 0.0

    @property
    def rounds_left(self) -> float:
        """At best, for the pace tends to quicken."""
        pace = min(self.pace(2), self.pace(5))
        if self.excesses[-1] <= 1 or pace == 0:
            return 0.0
        return log(self.excesses[-1]) / -log(pace) if pace < 1 else inf


def _examined(
    subspace: Subspace, reduction: Reduction, j: int, probe: Probe, course: _Course, effort: Effort
) -> tuple[Subspace, Array]:
    """The subspace with block j's residuals added, if it has any, and the members with none."""
    basis = subspace.bases[j]
    xp = basis.operator.backend.xp
    steps, residual, error = basis.corrections(
        probe._replace(scores=reduction.lengthened(probe.scores), tau=reduction.here(probe.tau)),
        reduction.here(reduction.operators[j].back(probe.scores)),
    )
    n_judged = residual.shape[1] - probe.n_spare
    course.excesses.append(read(xp.max((residual / (effort.tol + error))[:, :n_judged, :])) + TINY)
    # The distance left is the sum of all the steps to come.
    excess = residual / (effort.tol * max(1 - course.pace(5), 0.03) + error)
    is_settled = xp.all(excess[:, :n_judged, 0] <= 1, axis=1)
    if read(xp.all(is_settled)):
        return subspace, is_settled

    def pooled(rows: Array) -> Array:
        """Candidates on the same rows share one basis."""
        is_shared = subspace.products.shape[0] == 1
        return xp.reshape(rows, (1, -1, rows.shape[2])) if is_shared else rows

    steps, n_same = pooled(xp.where(excess > 0.3, steps, 0.0)), basis.size
    course.solutions = [*course.solutions[1 - _REMEMBERED :], pooled(reduction.here(probe.weights))]
    if basis.is_full(course.n_first, steps.shape[1]):
        backend = basis.operator.backend
        padded = [
            join([own, backend.zeros((1, own.shape[1], basis.size - own.shape[2]))], axis=2)
            for own in course.solutions
        ]
        basis = basis.compressed(course.n_first, join(padded, axis=1))
        course.solutions, n_same = [], course.n_first
    basis = basis.extended(steps, max(2 * probe.weights.shape[1], 16))
    return subspace.with_basis(j, basis, n_same), is_settled


def _review(courses: list[_Course], n_rounds: int, effort: Effort) -> None:
    excess = max(course.excesses[-1] for course in courses)
    effort.report(f"Round {n_rounds}: the residual is {excess:.3g} times the tolerance")
    if not all(isfinite(course.excesses[-1]) for course in courses):
        raise TooSlow
    is_tried = n_rounds >= max(_TRIAL * effort.patience, 2)
    if is_tried and n_rounds + max(c.rounds_left for c in courses) > effort.patience:
        raise TooSlow
