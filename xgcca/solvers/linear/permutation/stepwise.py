"""The rearrangements of each step of a test, on the rows or on short vectors in their place.

Step h tests the blocks without their own first h scores. Those blocks lack nearly the same
directions, and so meet in fewer dimensions than plainly rearranged ones would. Each removed score
therefore stays in place, or later components would be rejected too often.

A tall block is held as its r coordinates in an orthonormal basis E (r × n) of its columns. One
Gram matrix of the rearranged bases then serves every step: the rows of its Cholesky factor are
short vectors with the same inner products.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

from xgcca.solvers.core.algebra import EPSILON, join, shifted_factor, unit
from xgcca.solvers.core.batch import take_members
from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca.solvers.linear.data.operators import Deflatable, Stored
from xgcca_backends import Array, backend_of, gram, namespace

Statistic: TypeAlias = Callable[[Sequence[Rearrangement]], Array]
Removed: TypeAlias = dict[int, Array]
"""By block, the score (1, 1, m) that it loses before a step."""

# Cells of rearranged bases that are quickest to form together on a processor.
_CACHED_CELLS = 1 << 17


def in_coordinates(operators: Sequence[Deflatable]) -> tuple[Sequence[Deflatable], list[Array]]:
    """The blocks as square matrices, and their bases (1, r, n)."""
    squares: list[Deflatable] = []
    bases = []
    for operator in operators:
        xp = operator.backend.xp
        basis, square = xp.linalg.qr(operator.matrix())
        squares.append(Stored(values=square, **operator.facts() | {"n_scores": square.shape[1]}))
        # In C order, so that a row is gathered in one piece.
        bases.append(xp.reshape(xp.reshape(basis, (-1,)), basis.shape).mT)
    return squares, bases


def stepwise(
    steps: Sequence[Statistic],
    removed: list[Removed],
    bases: list[Array] | None,
    moves: Sequence[Rearrangement],
) -> Array:
    """(B, H): each step's statistic. `removed` has an entry for each step but the first."""
    kept = {
        (step, j): unit(score)
        for step, scores in enumerate(removed, 1)
        for j, score in scores.items()
        if moves[j].moves
    }
    places = kept
    if bases is not None:
        on_rows = [score @ bases[j] for (_, j), score in kept.items()]
        short = _shortened([*bases, *on_rows], [*moves, *[Rearrangement()] * len(kept)])
        moves = [Rearrangement(embedding=own) for own in short[: len(bases)]]
        places = dict(zip(kept, short[len(bases) :], strict=True))
    statistics = []
    for step, statistic in enumerate(steps):
        moves = [
            move.sending(kept[step, j], places[step, j]) if (step, j) in kept else move
            for j, move in enumerate(moves)
        ]
        statistics.append(statistic(moves))
    return namespace(statistics[0]).stack(statistics, axis=1)


def _shortened(vectors: list[Array], moves: list[Rearrangement]) -> list[Array]:
    """For unit vectors (1, k, n), short ones (B, k, Σk) with their products once rearranged."""
    backend = backend_of(vectors[0])
    ends = list(accumulate((own.shape[1] for own in vectors), initial=0))
    members = range(max(move.n_members for move in moves))
    size = len(members) if backend.is_gpu else _CACHED_CELLS // (ends[-1] * vectors[0].shape[2]) + 1
    grams = []
    for start in members[::size]:
        some = take_members(tuple(moves), members[start : start + size], backend)
        moved = [move.apply(own).mT for move, own in zip(some, vectors, strict=True)]
        grams.append(gram(join(moved, axis=2)))
    roots = shifted_factor(namespace(grams[0]).concat(grams), EPSILON["float64"])[0]
    return [roots[:, start:end, :] for start, end in pairwise(ends)]
