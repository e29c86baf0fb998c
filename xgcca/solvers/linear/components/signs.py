"""The sign rule: a block's first weight that is not negligible is positive.

An even scheme leaves each block its own sign. Any other lets only a whole group of connected
blocks change sign, and the group's first block decides.
"""

from xgcca.solvers.core.algebra import TINY
from xgcca.solvers.linear.problem import BlockSpec, Problem
from xgcca.solvers.linear.updates.matrix import Coefficients
from xgcca_backends import Array, namespace


def leading_sign(vectors: Array) -> Array:
    """The sign (…, 1) of each vector's first entry above a millionth of its largest."""
    xp = namespace(vectors)
    sizes = xp.abs(vectors)
    matters = sizes > 1e-6 * xp.max(sizes, axis=-1, keepdims=True)
    first = xp.argmax(xp.astype(matters, xp.int8), axis=-1, keepdims=True)
    entry = xp.take_along_axis(vectors, first, axis=-1) + TINY
    return entry / xp.abs(entry)


def block_signs(weights: list[Array], problem: Problem) -> list[Array]:
    """(B, 1, 1) for each block, from its weights (B, 1, p) times the columns' lengths."""
    if problem.scheme.is_even:
        return [leading_sign(own) for own in weights]
    signs: dict[int, Array] = {}
    for first in range(len(weights)):
        if first not in signs:
            group = [first]
            for member in group:
                links = enumerate(problem.connection[member])
                group += [k for k, link in links if link > 0 and k not in group]
            signed = [j for j in group if problem.specs[0][j].is_signed]
            signs |= dict.fromkeys(group, leading_sign(weights[(signed or group)[0]]))
    return [signs[j] for j in range(len(weights))]


def signed_factors(coefficients: Coefficients, sign: Array, spec: BlockSpec) -> Coefficients:
    """Factors of `sign` times the weights. The first mode that is free to takes up the signs."""
    *factors, terms = coefficients
    free = [i for i, mode in enumerate(spec.modes) if not mode.nonnegative]
    if not free:
        return coefficients
    total = sign[..., None]
    for i in free[1:]:
        own = leading_sign(factors[i])
        factors[i], total = factors[i] * own, total * own
    factors[free[0]] = factors[free[0]] * total
    return (*factors, terms)
