"""GCCA's leading eigenvalue, step by step, on rearranged rows.

At step h each block has lost its own first h scores. That would leave nothing of a block of rank h
or less, such as one variable. Those blocks stay whole, and together lose only the h combinations of
their columns that give the earlier variates. If all the blocks are such, the observed statistic is
the fit's own eigenvalue, and the test is a parallel analysis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xgcca.solvers.core.algebra import dot, inverse_root, join, reciprocal, unit
from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca.solvers.linear.data.operators import Deflatable
from xgcca.solvers.linear.data.spectrum import spectrum
from xgcca.solvers.linear.permutation.stepwise import Removed, Statistic, in_coordinates, stepwise
from xgcca.solvers.linear.updates.matrix import Whitened
from xgcca_backends import Array, eigvalsh, gram, namespace, read


@dataclass(frozen=True)
class _Step:
    features: list[Array]
    """(1, r, m): each block's whitened basis, times the root of its weight."""
    combinations: Array | None
    """(1, h, Σr): orthonormal rows, the combinations that the narrow blocks lose."""

    def __call__(self, moves: Sequence[Rearrangement]) -> Array:
        moved = [move.apply(own) for move, own in zip(moves, self.features, strict=True)]
        features = join(moved, axis=1)
        if self.combinations is not None:
            features = features - self.combinations.mT @ (self.combinations @ features)
        xp = namespace(features)
        smaller = features if features.shape[1] > features.shape[2] else features.mT
        # Ties between exhausted steps must not be decided by rounding.
        return xp.round(eigvalsh(gram(smaller))[:, 0] * 1e12) / 1e12


def permuted_eigenvalues(
    operators: Sequence[Deflatable],
    weights: list[Array],
    taus: Sequence[float],
    block_weights: Sequence[float],
    is_tall: bool,
) -> Statistic:
    """From the fit's `weights` (1, H, p)."""
    backend = operators[0].backend
    operators, bases = in_coordinates(operators) if is_tall else (operators, None)
    first = blocks = [
        Whitened.of(spectrum(operator, tau, unit_free=tau == 0), backend.full((1, 1, 1), tau))
        for operator, tau in zip(operators, taus, strict=True)
    ]
    ranks = read(backend.xp.concat([block.spectrum.rank for block in blocks]))
    scores = [operator.times(own) for operator, own in zip(operators, weights, strict=True)]
    roots = [share**0.5 for share in block_weights]
    steps, removed = [], list[Removed]()
    for h in range(weights[0].shape[1]):
        narrow = [j for j, rank in enumerate(ranks) if rank <= h]
        if h:
            blocks, latest = list(blocks), Removed()
            for j in set(range(len(blocks))) - set(narrow):
                latest[j] = scores[j][:, h - 1 : h, :]
                for earlier in removed:
                    latest[j] = latest[j] - dot(latest[j], unit(earlier[j])) * unit(earlier[j])
                blocks[j] = blocks[j].without_own_score(latest[j], weights[j][:, h - 1 : h, :])
            removed.append(latest)
        features = [(first if j in narrow else blocks)[j].basis.matrix() for j in range(len(first))]
        combinations = None
        if h and narrow:
            parts = [
                (j in narrow) * roots[j] * _coordinates(scores[j][:, :h, :], own)
                for j, own in enumerate(features)
            ]
            combinations = join(parts, axis=2)
            combinations = inverse_root(combinations @ combinations.mT) @ combinations
        steps.append(_Step([r * own for r, own in zip(roots, features, strict=True)], combinations))
    return partial(stepwise, steps, removed, bases)


def _coordinates(scores: Array, basis: Array) -> Array:
    """In a basis of orthogonal rows."""
    return scores @ basis.mT * reciprocal(dot(basis, basis)).mT
