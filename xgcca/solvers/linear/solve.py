"""From weighted rows to a fit, by the cheapest route."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from xgcca.solvers.core.batch import move
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Scaling
from xgcca.solvers.core.transfer import transferred
from xgcca.solvers.linear.carroll import CarrollFit, carroll, signed
from xgcca.solvers.linear.components.deflation import RowView
from xgcca.solvers.linear.components.fit import LinearFit, fit
from xgcca.solvers.linear.costs import Report, is_for_host, unreported
from xgcca.solvers.linear.data.operators import Stored
from xgcca.solvers.linear.data.preprocessing import Prepared, prepare_reduced, prepare_rows
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.routes import Job, Route, job_of, route_of
from xgcca.solvers.linear.saturation import Taus, shrinkage
from xgcca.solvers.linear.subspace.criterion import fit_in_subspace
from xgcca.solvers.linear.subspace.growth import Effort, TooSlow
from xgcca.solvers.linear.subspace.variates import variates_in_subspace
from xgcca_backends import HOST, backend_of

Result = TypeVar("Result")

# GCCA has no settings for these, since its other routes are exact.
_CARROLL_TOL, _CARROLL_ROUNDS = 1e-8, 1000


class Routed(NamedTuple, Generic[Result]):
    prepared: Prepared
    """The result's scores are in the coordinates of these operators.

    Both are on the host if a GPU would have been slower at so small a problem.
    """
    result: Result
    route: str


class Observer(NamedTuple):
    report: Report = unreported
    inspect: Callable[[Prepared], None] = lambda prepared: None
    """Sees the preprocessed blocks once, before anything is solved."""


_UNOBSERVED = Observer()


def solve_criterion(
    rows: WeightedRows,
    scalings: Sequence[Scaling],
    problems: Sequence[Problem],
    n_candidates: int = 1,
    observer: Observer = _UNOBSERVED,
) -> list[Routed[LinearFit]]:
    """RGCCA's or MGCCA's fit for each problem. They share the work on the rows."""
    jobs = [job_of(problem, rows, scalings, n_candidates=n_candidates) for problem in problems]
    job = max(jobs, key=lambda job: len(job.estimated))._replace(
        whole=frozenset().union(*(job.whole for job in jobs)),
        supports={j: size for job in jobs for j, size in job.supports.items()},
    )

    def in_subspace(prepared: Prepared, route: Route) -> list[tuple[Prepared, LinearFit]]:
        return [confined(prepared, problem, route) for problem in problems]

    def confined(prepared: Prepared, problem: Problem, route: Route) -> tuple[Prepared, LinearFit]:
        effort = Effort(route.growing, problem.tol, problem.max_iter, route.patience, report)
        return fit_in_subspace(prepared, problem, view(prepared, problem), effort)

    def directly(prepared: Prepared) -> list[tuple[Prepared, LinearFit]]:
        return [swept(prepared, problem) for problem in problems]

    def swept(prepared: Prepared, problem: Problem) -> tuple[Prepared, LinearFit]:
        if problem.scheme.degree is not None and not job.estimated:
            if backend_of(prepared.divisors[0]) != rows.backend:
                problem = move(problem, HOST)
            elif _is_small(prepared, n_candidates):
                prepared, problem = transferred((prepared, problem), rows.backend, HOST)
            elif _has_small_scores(prepared, job):
                return confined(prepared, problem, Route(is_reduced=False))
        return prepared, fit(prepared, problem, view(prepared, problem), report)

    report, view = observer.report, partial(_row_view, rows, scalings)
    may_move = n_candidates == 1 and not job.estimated and all(p.scheme.degree for p in problems)
    fits, name = _routed(rows, scalings, job, in_subspace, directly, observer, may_move)
    return [Routed(*own, name) for own in fits]


def _row_view(
    rows: WeightedRows, scalings: Sequence[Scaling], prepared: Prepared, problem: Problem
) -> RowView | None:
    """What `tau="optimal"` needs, if any block asks for it."""
    if all(spec.tau is not None for specs in problem.specs for spec in specs):
        return None
    weights = rows.backend.full((1, rows.n_rows), 1.0) if rows.weights is None else rows.weights
    return RowView(weights, prepare_rows(rows, scalings).operators if prepared.is_reduced else None)


def solve_carroll(
    rows: WeightedRows,
    scalings: Sequence[Scaling],
    taus: Taus,
    block_weights: Sequence[float],
    n_components: int,
    observer: Observer = _UNOBSERVED,
) -> Routed[CarrollFit]:
    """GCCA's fit. `block_weights` sum to 1."""

    def in_subspace(prepared: Prepared, route: Route) -> tuple[Prepared, CarrollFit]:
        chosen = shrinkage(prepared.operators, taus, block_weights)
        effort = Effort(
            route.growing, _CARROLL_TOL, _CARROLL_ROUNDS, route.patience, observer.report
        )
        found = variates_in_subspace(
            prepared.operators, chosen, block_weights, n_components, effort
        )
        return prepared, signed(found, chosen, prepared, block_weights)

    def directly(prepared: Prepared) -> tuple[Prepared, CarrollFit]:
        home = HOST if _is_small(prepared, job.n_candidates) else rows.backend
        result = carroll(
            transferred(prepared, rows.backend, home), taus, block_weights, n_components
        )
        return prepared, transferred(result, home, rows.backend)

    job = Job(n_components, max(map(len, taus)))
    result, name = _routed(rows, scalings, job, in_subspace, directly, observer)
    return Routed(*result, name)


def _is_small(prepared: Prepared, n_candidates: int) -> bool:
    """Whether a GPU should hand the blocks, as they are held, to the host."""
    operators = prepared.operators
    members = n_candidates * max(operator.deviation.shape[0] for operator in operators)
    shape = (members, operators[0].n_scores, sum(operator.width for operator in operators))
    return is_for_host(operators[0].backend, shape) and all(
        isinstance(operator, Stored) for operator in operators
    )


def _has_small_scores(prepared: Prepared, job: Job) -> bool:
    """Whether it should hand over their singular vectors' scores: a subspace that is complete."""
    operators = prepared.operators
    members = job.n_candidates * max(operator.deviation.shape[0] for operator in operators)
    size = sum(min(operator.width, operator.n_scores) for operator in operators)
    is_plain = not (job.whole or job.supports or job.is_one_by_one)
    return is_plain and is_for_host(operators[0].backend, (members, size, size))


def _routed(
    rows: WeightedRows,
    scalings: Sequence[Scaling],
    job: Job,
    in_subspace: Callable[[Prepared, Route], Result],
    directly: Callable[[Prepared], Result],
    observer: Observer,
    may_move: bool = False,
) -> tuple[Result, str]:
    route = route_of(rows, scalings, job)
    name, prepared = route.direct_name, None
    if route.growing:
        observer.report("Route: subspace")
        prepared = prepare_rows(rows, scalings, job.n_candidates)
        observer.inspect(prepared)
        try:
            return in_subspace(prepared, route), "subspace"
        except TooSlow:
            name += ", after a slow subspace"
    observer.report(f"Route: {name}")
    if route.is_reduced:
        prepared = prepare_reduced(rows, scalings, may_move)
    elif prepared is None:
        prepared = prepare_rows(rows, scalings, job.n_candidates)
    if not route.growing:
        observer.inspect(prepared)
    return directly(prepared), name
