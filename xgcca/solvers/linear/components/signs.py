"""The sign rule for a finished fit.

An even scheme leaves each block its own sign. Any other lets only a whole group of connected
blocks change sign. Non-negative weights cannot change sign at all.
"""

from collections.abc import Iterator, Sequence

from xgcca.solvers.core.algebra import join, reciprocal, unit
from xgcca.solvers.core.signs import agreeing, sign_of, upright, upright_factors
from xgcca.solvers.linear.data.operators import Operator, joined
from xgcca.solvers.linear.problem import BlockSpec, Problem
from xgcca.solvers.linear.updates.matrix import Coefficients
from xgcca_backends import Array, backend_of, namespace


def block_signs(
    scores: Sequence[Array], operators: tuple[Operator, ...], problem: Problem
) -> list[Array]:
    """(B, H, 1) per block, from its scores (B, H, m). The operators are the undeflated blocks."""
    xp = namespace(scores[0])
    hub = problem.n_blocks if problem.superblock else problem.response
    operators += (joined(operators),) if problem.superblock else ()
    scores = list(map(unit, scores))
    signs: dict[int, Array] = {}
    for group in _connected_groups(problem.connection):
        relative = dict(zip(group, _relative_signs(scores, group, hub, problem), strict=True))
        if fixed := [j for j in group if problem.specs[0][j].is_signed]:
            common = relative[fixed[0]]
        else:
            loadings = [
                operators[j].back(scores[j] * relative[j])
                * reciprocal(operators[j].deviation)[:, None, :]
                for j in ([hub] if hub in group else group)
            ]
            common = upright(join(loadings, axis=-1))
        signs |= {j: xp.ones_like(common) if j in fixed else common * relative[j] for j in group}
    return [signs[j] for j in range(len(scores))]


def _connected_groups(connection: Sequence[Sequence[float]]) -> Iterator[list[int]]:
    left = list(range(len(connection)))
    while left:
        group = [left.pop(0)]
        for member in group:
            group += [k for k in left if connection[member][k]]
            left = [k for k in left if not connection[member][k]]
        yield sorted(group)


def _relative_signs(
    scores: list[Array], group: list[int], hub: int | None, problem: Problem
) -> Sequence[Array]:
    backend = backend_of(scores[0])
    xp = backend.xp
    if not problem.scheme.is_even:
        return [backend.full((*scores[0].shape[:2], 1), 1.0)] * len(group)
    stacked = xp.stack([scores[j] for j in group], axis=2)
    connection = [[problem.connection[j][k] * (j != k) for k in group] for j in group]
    links = backend.asarray(connection, "float64") * (stacked @ stacked.mT)
    signs = agreeing(links)
    if hub in group:
        # Where the links conflict, those with the hub come first.
        place = group.index(hub)
        with_hub = links[..., place : place + 1]
        signs = xp.where(
            with_hub == 0, signs * signs[:, :, place : place + 1, :], sign_of(with_hub)
        )
    return tuple(xp.unstack(signs, axis=2))


def signed_factors(coefficients: Coefficients, sign: Array, spec: BlockSpec) -> Coefficients:
    """The factors (B, H·R, p_i) and term weights of `sign` (B, H, 1) times a tensor's weights."""
    free = [i for i, mode in enumerate(spec.modes) if not mode.nonnegative]
    if not free:
        return coefficients
    by_term = namespace(sign).repeat(sign, spec.rank, axis=1)
    signed = dict(zip(free, upright_factors([coefficients[i] for i in free], by_term), strict=True))
    return tuple(signed.get(i, part) for i, part in enumerate(coefficients))


def signed_deflators(
    deflators: Sequence[Sequence[Array | None]], signs: list[Array], problem: Problem
) -> list[tuple[Array | None, ...]]:
    """[component][block]: each takes the sign of the score that it removes."""
    return [
        tuple(
            q
            if q is None
            else q * signs[-1 if problem.deflates_by_superblock else j][:, h, None, :]
            for j, q in enumerate(own)
        )
        for h, own in enumerate(deflators)
    ]
