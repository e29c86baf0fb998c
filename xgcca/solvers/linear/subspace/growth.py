"""The loop: solve the small problem, and extend the bases until no residual is left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from xgcca.solvers.core.algebra import TINY, join, norm, unit
from xgcca.solvers.linear.costs import Report, is_for_host, start_size, unreported
from xgcca.solvers.linear.data.operators import Operator, Stored
from xgcca.solvers.linear.subspace.basis import Basis, Probe
from xgcca.solvers.linear.subspace.course import Course
from xgcca.solvers.linear.subspace.reduction import Reduction, Subspace
from xgcca_backends import HOST, Array, backend_of, read, seeded_normal

Result = TypeVar("Result")

# A basis that is full keeps the solutions of so many rounds, as conjugate gradients would.
_REMEMBERED = 4
# Until then each small problem is solved afresh, from all its starts, as the whole one would be.
_FRESH_ROUNDS = 5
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
    may_resume: bool = False
    """Whether the small solver gains from its last solution."""
    may_move: bool = True
    """Whether the small problem can be solved on another backend than the blocks'."""


class Resumption(NamedTuple):
    """How a small problem may be solved sooner."""

    weights: list[Array]
    """Each block's last probe's, in the present basis."""
    slack: float
    """The multiple of the final tolerance that is enough for now."""


Solver: TypeAlias = Callable[
    [tuple[Stored, ...], Resumption | None], tuple[Result, Sequence[Probe]]
]
"""From a small problem's operators to a result and each block's probe."""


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


def grow(bases: Sequence[Basis], solve: Solver[Result], effort: Effort) -> Grown[Result]:
    subspace, growing = Subspace.of(bases), effort.growing
    backend = backend_of(subspace.products)
    courses = {j: Course(bases[j].size) for j in growing}

    def reduced(subspace: Subspace) -> Reduction:
        is_small = effort.may_move and is_for_host(backend, subspace.products.shape)
        return Reduction.of(subspace, HOST if is_small else backend)

    reduction, slack = reduced(subspace), 1.0
    result, probes = solve(reduction.operators, None)
    # Two halves take turns. Each then answers the other's latest step, which halves the rounds.
    turns = [turn for turn in (growing[::2], growing[1::2]) if turn]
    unchecked = set(growing)
    for step in range(effort.max_rounds * len(turns)):
        n_rounds, turn = divmod(step, len(turns))
        for j in turns[turn]:
            subspace = _examined(subspace, reduction, j, probes[j], courses[j], effort.tol)
        unchecked -= set(turns[turn])
        is_unchanged = subspace is reduction.subspace
        if is_unchanged and not unchecked and slack == 1:
            break
        if turn == len(turns) - 1:
            _review(list(courses.values()), n_rounds + 1, effort)
        if is_unchanged and slack == 1:
            continue
        earlier, reduction, unchecked = reduction, reduced(subspace), set(growing)
        resumption = None
        if effort.may_resume and n_rounds >= _FRESH_ROUNDS:
            slack = 1 if is_unchanged else max(min(c.excess for c in courses.values()) / 10, 1)
            weights = [reduction.carried(j, own.weights, earlier) for j, own in enumerate(probes)]
            resumption = Resumption(weights, slack)
        result, probes = solve(reduction.operators, resumption)
    settled = zip(*(course.is_settled for course in courses.values()), strict=True)
    return Grown(result, reduction, backend.asarray(list(map(all, settled)) or [True]), growing)


def _examined(
    subspace: Subspace, reduction: Reduction, j: int, probe: Probe, course: Course, tol: float
) -> Subspace:
    """The subspace with block j's residuals added, if it has any."""
    basis = subspace.bases[j]
    backend = basis.operator.backend
    xp = backend.xp
    steps, residual, error = basis.corrections(
        probe._replace(scores=reduction.lengthened(probe.scores), tau=reduction.here(probe.tau)),
        reduction.here(reduction.operators[j].back(probe.scores)),
    )
    beyond = (residual - error) / (tol + 1e-16)
    allowed = course.judged(read(xp.max(beyond[:, : beyond.shape[1] - probe.n_spare, 0], axis=1)))
    if all(course.is_settled):
        return subspace

    def pooled(rows: Array) -> Array:
        """Candidates on the same rows share one basis."""
        is_shared = subspace.products.shape[0] == 1
        return xp.reshape(rows, (1, -1, rows.shape[2])) if is_shared else rows

    is_wanted = beyond > backend.asarray(allowed, "float64")[:, None, None]
    steps, n_same = pooled(xp.where(is_wanted, steps, 0.0)), basis.size
    course.solutions = [*course.solutions[1 - _REMEMBERED :], pooled(reduction.here(probe.weights))]
    if basis.is_full(course.n_first, steps.shape[1]):
        padded = [
            join([own, backend.zeros((1, own.shape[1], basis.size - own.shape[2]))], axis=2)
            for own in course.solutions
        ]
        basis = basis.compressed(course.n_first, join(padded, axis=1))
        course.solutions, n_same = [], course.n_first
    basis = basis.extended(steps, max(2 * probe.weights.shape[1], 16))
    return subspace.with_basis(j, basis, n_same)


def _review(courses: list[Course], n_rounds: int, effort: Effort) -> None:
    excess = max(course.excess for course in courses)
    effort.report(f"Round {n_rounds}: the residual is {excess:.3g} times the tolerance")
    is_tried = n_rounds >= max(_TRIAL * effort.patience, 2)
    if is_tried and n_rounds + max(course.rounds_left for course in courses) > effort.patience:
        raise TooSlow
