"""Harmonics: variates that are only curved functions of earlier ones.

If blocks share a factor they also share its square, which may agree better than a weaker factor
does. With Π the projector on smooth functions of the earlier variates, a component's novelty is

    Σ ω_k ω_l o_k'(I − Π) o_l  /  Σ ω_k ω_l o_k'o_l,    over modules k ≠ l.

It is near 1 for a factor of its own, and near or below 0 for a harmonic.
"""

from itertools import combinations_with_replacement
from math import comb, pi, prod
from typing import NamedTuple

from xgcca.solvers.core.algebra import inverse_root, reciprocal, unit
from xgcca_backends import Array, inner_products, namespace


class Standard(NamedTuple):
    """A variate is a harmonic if its novelty is less than this, beside curves of this degree."""

    least_novelty: float
    degree: int


PLAIN, SUSPECT = Standard(0.1, 7), Standard(0.5, 16)
"""Only a plain harmonic gives way, and only to a variate that is not even suspect."""

# Curves are taken of this many variates at most, and are so few that rows are left for each.
_MOST_CURVED, _ROWS_PER_TERM = 8, 6


def smooth_functions(variates: Array, roots: Array, n_rows: int, most_degree: int) -> Array:
    """An orthonormal basis (B, q, n) for smooth functions of centred variates (B, h, n).

    `roots` (B, 1, n) are those of the rows' weights, which the basis is multiplied by.
    """
    xp, count = namespace(variates), min(variates.shape[1], _MOST_CURVED)
    squares = xp.sum((variates * roots) ** 2, axis=-1, keepdims=True)
    standard = variates * xp.sqrt(xp.sum(roots**2, axis=-1, keepdims=True) * reciprocal(squares))
    first, room = standard[:, :count, :], min(n_rows // _ROWS_PER_TERM, 8 * most_degree)
    # Waves over about the ranks follow the bulk of the rows, and powers follow the tails.
    angles = pi / 2 * (1 + xp.tanh(0.85 * first))
    waves = [xp.cos(k * angles) for k in range(min(max(room // count, 2), most_degree) + 1)]
    terms = [waves[0][:, :1, :], standard, *waves[1:]]
    terms += [first**3, first**4, *(first[:, h : h + 1, :] * first[:, h:, :] for h in range(count))]
    for degree in range(2, len(waves)):
        if comb(degree + count, count) > room:
            break
        for factors in combinations_with_replacement(range(count), degree):
            if len(own := sorted(set(factors))) > 1:
                terms.append(prod(waves[factors.count(h)][:, h : h + 1, :] for h in own))
    basis = unit(xp.concat(terms, axis=1) * roots)
    return inverse_root(inner_products(basis, basis)) @ basis


def novelty(outputs: Array, shares: Array, basis: Array) -> Array:
    """(B, H), for centred outputs (B, K, H, n) times the roots of their rows' weights."""
    xp = namespace(outputs)

    def between(values: Array) -> Array:
        weighted = values * shares[:, :, None, None]
        total = xp.sum(weighted, axis=1)
        return xp.vecdot(total, total) - xp.sum(xp.vecdot(weighted, weighted), axis=1)

    explained = between(inner_products(outputs, basis[:, None, ...]))
    return 1 - explained * reciprocal(between(outputs))


def harmonics_among(
    outputs: Array, shares: Array, weights: Array, n_rows: int, n_factors: int, standard: Standard
) -> Array:
    """(B, H) booleans: which of the outputs (B, K, H, n) are harmonics of earlier factors.

    `weights` (B, K or 1, 1, n) are those of each module's rows. Only the first `n_factors`
    variates that are no harmonics count as earlier factors.
    """
    xp = namespace(outputs)
    held = shares[:, :, None, None] * weights
    total = xp.sum(held, axis=1)
    variates = xp.sum(held * outputs, axis=1) * reciprocal(total)
    roots, rooted = xp.sqrt(xp.max(weights, axis=1)), outputs * xp.sqrt(weights)
    flags = xp.zeros_like(variates[..., 0], dtype=xp.bool)
    for h in range(1, outputs.shape[2]):
        # A trace of a factor in a harmonic must not explain that factor away.
        earlier = xp.where(flags[:, :h, None], 0.0, variates[:, :h, :])
        first = xp.argsort(xp.astype(flags[:, :h], xp.int8), axis=1, stable=True)[
            :, : min(h, n_factors)
        ]
        index = xp.broadcast_to(first[..., None], (*first.shape, earlier.shape[2]))
        basis = smooth_functions(
            xp.take_along_axis(earlier, index, axis=1), roots, n_rows, standard.degree
        )
        flags[:, h] = (
            novelty(rooted[:, :, h : h + 1, :], shares, basis)[:, 0] < standard.least_novelty
        )
    return flags
