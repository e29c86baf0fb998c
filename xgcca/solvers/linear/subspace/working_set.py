"""For sparse weights, a basis of single columns.

The small problem's solution is one of the whole block if the best answer to its target, among all
the columns, uses none outside the set. Those that it does use, and the runners-up, join the set.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

from xgcca.solvers.core.algebra import join, norm, product, take_last
from xgcca.solvers.linear.ascent.screening import screened_scores
from xgcca.solvers.linear.problem import ModeSpec, Problem
from xgcca.solvers.linear.subspace.basis import Basis, Probe
from xgcca.solvers.linear.updates.projections import Constraint
from xgcca_backends import Array, eigh, namespace

_RUNNERS_UP = 0.3


@dataclass(frozen=True)
class WorkingSet(Basis):
    """All the members share its columns. It has no `directions`."""

    index: Array
    """(k,)."""
    places: Array
    """(p,): each column's place in the set, counted from 1, or 0 outside it."""
    constraints: tuple[Constraint, ...]
    """One for each component."""

    @property
    def noise(self) -> Array:
        return namespace(self.index).take(self.operator.noise, self.index, axis=1)

    def lifted(self, coordinates: Array) -> Array:
        xp = namespace(coordinates)
        padded = join([xp.zeros_like(coordinates[:, :, :1]), coordinates], axis=2)
        return xp.take(padded, self.places, axis=2)

    def corrections(self, probe: Probe, inside: Array) -> tuple[Array, Array, Array]:
        """The steps mark the columns that are wanted."""
        xp, gradient = namespace(inside), self.operator.back(probe.scores)
        best = join(
            [own.best_unit(gradient[:, h : h + 1, :]) for h, own in enumerate(self.constraints)],
            axis=1,
        )
        n_used = xp.astype(xp.count_nonzero(best, axis=2, keepdims=True), xp.float64)
        outside = norm(xp.where(self.places > 0, 0.0, best))
        return _largest(gradient, (1 + _RUNNERS_UP) * n_used), outside, xp.zeros_like(outside)

    def extended(self, steps: Array, most: int = 0) -> Self:
        backend = self.operator.backend
        xp = backend.xp
        is_new = xp.any(steps > 0, axis=(0, 1)) & (self.places == 0)
        (index,) = xp.nonzero(is_new)
        places = self.size + xp.cumulative_sum(xp.astype(is_new, xp.int64))
        return replace(
            self,
            scores=join([self.scores, self.operator.columns(index).mT], axis=1),
            index=xp.concat([self.index, index]),
            places=xp.where(is_new, places, self.places),
        )

    def is_full(self, n_first: int, n_residuals: int) -> bool:
        return False


def support(mode: ModeSpec) -> int:
    """About how many weights differ from 0."""
    if mode.n_nonzero is not None:
        return max(mode.n_nonzero)
    return min(ceil(2.5 * max(mode.l1_bound or (mode.size,)) ** 2), mode.size)


def with_working_sets(
    bases: Sequence[Basis], blocks: Sequence[int], problem: Problem
) -> list[Basis]:
    """For the `blocks`, the columns that best reach the scores from which sweeps would start."""
    count, operators = len(problem.specs), [basis.operator for basis in bases]
    backend = operators[0].backend
    starts = [
        product(eigh(b.scores @ b.scores.mT)[1].mT[:, : min(count, b.size), :], b.scores)
        for b in bases
    ]
    screened = screened_scores(operators, problem, 0, count + problem.n_starts - 1)
    results = list(bases)
    for j in blocks:
        operator, modes = operators[j], [specs[j].modes[0] for specs in problem.specs]
        linked = [own for k, own in enumerate(starts) if k == j or problem.connection[j][k]]
        gradient = operator.back(join([*linked, *([] if screened is None else [screened])], axis=1))
        empty = WorkingSet(
            operator,
            backend.zeros((1, 0, operator.n_scores)),
            None,
            backend.arange(0),
            backend.zeros((operator.width,), backend.xp.int64),
            tuple(filter(None, (Constraint.of(mode, backend) for mode in modes))),
        )
        counts = backend.full((1, 1, 1), float(max(*map(support, modes), count)))
        results[j] = empty.extended(_largest(gradient, counts))
    return results


def _largest(gradient: Array, counts: Array) -> Array:
    """1 at the `counts` (B, G, 1) largest entries of each gradient, else 0."""
    xp = namespace(gradient)
    sizes, width = xp.abs(gradient), gradient.shape[2]
    place = xp.astype(width - xp.clip(xp.ceil(counts), 1.0, float(width)), xp.int64)
    cut = take_last(xp.sort(sizes, axis=2, stable=False), place)
    return xp.astype((sizes >= cut) & xp.any(sizes > 0, axis=2, keepdims=True), xp.float64)
