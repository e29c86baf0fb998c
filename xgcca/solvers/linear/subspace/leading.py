"""The leading singular vectors of one block, by whichever route costs less."""

from contextlib import suppress
from functools import partial
from math import prod

from xgcca.solvers.core.algebra import norm, reciprocal, unit
from xgcca.solvers.linear import costs
from xgcca.solvers.linear.data.operators import Operator, Stored
from xgcca.solvers.linear.subspace.basis import Probe
from xgcca.solvers.linear.subspace.growth import Effort, TooSlow, first_bases, grow
from xgcca_backends import Array, leading_eigh, read, require_memory

_TOL, _MAX_ROUNDS = 1e-11, 1000


def leading_scores(operator: Operator, count: int) -> Array:
    """(B, count, m): the left singular vectors, times their singular values."""
    members = operator.deviation.shape[0]
    shape, speed = (operator.n_scores, operator.width), costs.speed_of(operator.backend)
    block, python = costs.BlockCost(*shape, prod(shape), speed=speed), 2 * costs.MILLISECOND * speed
    each = costs.round_cost([block], 0, count, members, python)
    gram = block.gram() if operator.kept_kernel is None else 0
    patience = members * (gram + block.eigenproblem() / 2) / each
    if patience > costs.ROUNDS:
        with suppress(TooSlow):
            bases = first_bases([operator], [None], count, 0, own_lead=True)
            grown = grow(bases, partial(_solve, count), Effort((0,), _TOL, _MAX_ROUNDS, patience))
            if all(read(grown.converged)):
                return grown.reduction.lengthened(grown.result)
    require_memory(
        24 * members * block.size**2,
        operator.backend,
        f"The principal components of {block.n_rows} rows and {block.width} variables",
        "Use fewer variables.",
    )
    squares, vectors = leading_eigh(operator.smaller_gram(), count)
    if operator.is_wide:
        return operator.backend.xp.sqrt(abs(squares))[..., None] * vectors.mT
    return operator.times(vectors.mT)


def _solve(count: int, operators: tuple[Stored, ...], _: object) -> tuple[Array, list[Probe]]:
    probe = principal_probe(operators[0], count)
    return operators[0].times(probe.weights), [probe]


def principal_probe(block: Stored, count: int) -> Probe:
    """For the leading singular vectors of a small problem's block."""
    weights = leading_eigh(block.covariance(), count)[1].mT
    scores = block.times(weights)
    lengths = norm(scores)
    inverse = reciprocal(lengths, lengths > 1e-5 * lengths[:, :1, :])
    return Probe(unit(scores) * inverse, weights, block.backend.xp.ones_like(lengths))
