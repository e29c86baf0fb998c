"""Two dense blocks have a closed form, which spares weak components their many sweeps.

If the rows of B_j are the scores of block j's whitened coordinates, the optimum is the leading
singular pair of B_1 B_2'. With τ = 0, deflation leaves the later pairs as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from xgcca.solvers.core.algebra import TINY, dot, unit
from xgcca.solvers.linear.problem import Problem
from xgcca.solvers.linear.updates.matrix import Updater, dense_basis
from xgcca_backends import Array, eigh, gram, matmul, namespace

# Leading components tend to be strong, and then a few sweeps cost less than a decomposition,
# unless that one serves the later components too.
_FIRST_COMPONENT = 2
_LARGEST = 600


@dataclass(frozen=True)
class Pairs:
    scores: tuple[Array, Array]
    """(1, k, m) for each block: the unit scores of this component and the later ones."""

    @classmethod
    def of(
        cls, updaters: Sequence[Updater], problem: Problem, component: int, earlier: Self | None
    ) -> Self | None:
        """None unless a single fit of two such blocks would gain."""
        if len(updaters) != 2 or len(problem.specs) <= _FIRST_COMPONENT or problem.n_starts > 1:
            return None
        if component < _FIRST_COMPONENT and not _holds(problem, _FIRST_COMPONENT):
            return None
        if (
            problem.has_closed_form
            or problem.superblock
            or problem.connection[0][0]
            or problem.connection[1][1]
        ):
            return None
        if earlier is not None and earlier.scores[0].shape[1] > 1 and _holds(problem, component):
            return cls((earlier.scores[0][:, 1:, :], earlier.scores[1][:, 1:, :]))
        if any(len(spec.tau or ()) > 1 for spec in problem.specs[component]):
            return None
        first, second = map(dense_basis, updaters)
        if first is None or second is None or min(first.shape[1], second.shape[1]) > _LARGEST:
            return None
        if first.shape[0] > 1 or second.shape[0] > 1:
            return None
        order = 1 if first.shape[1] <= second.shape[1] else -1
        short, long = (first, second)[::order]
        cross = matmul(long, short.mT)
        cross = cross / (namespace(cross).max(abs(cross)) + TINY)
        count = min(len(problem.specs) - component, short.shape[1])
        vectors = eigh(gram(cross))[1].mT[:, :count, :]
        one, other = (unit(vectors @ short), unit(vectors @ cross.mT @ long))[::order]
        return cls((one, other))

    def targets(self, usual: list[Array]) -> list[Array]:
        """Each block aims at the other's score, unless they have nothing left in common."""
        first, second = (scores[:, :1, :] for scores in self.scores)
        xp, is_related = namespace(first), dot(first, second) > 1e-6
        return [xp.where(is_related, second, usual[0]), xp.where(is_related, first, usual[1])]


def _holds(problem: Problem, component: int) -> bool:
    specs = (*problem.specs[component - 1], *problem.specs[component])
    return all(spec.tau == (0.0,) for spec in specs) and all(
        problem.deflation_of(j, component - 1) == "scores" for j in range(2)
    )
