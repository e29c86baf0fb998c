"""Harmonics: variates that are only curved functions of earlier ones.

If blocks share a factor they also share its square, which may agree better than a weaker factor
does. With Π the projector on polynomials of the earlier variates, a component's novelty is

    Σ ω_k ω_l o_k'(I − Π) o_l  /  Σ ω_k ω_l o_k'o_l,    over modules k ≠ l.

It is near 1 for a factor of its own, and near or below 0 for a harmonic.
"""

from xgcca.solvers.core.algebra import inverse_root, join, reciprocal, unit
from xgcca_backends import Array, inner_products, namespace

_LEAST_NOVELTY = 0.1
_MOST_DEGREE = 7
# Polynomials are taken of this many variates at most, and of so few that rows are left for each.
_MOST_CURVED, _ROWS_PER_TERM = 8, 6


def polynomials(variates: Array, roots: Array, n_rows: int) -> Array:
    """An orthonormal basis (B, q, n) for smooth functions of centred variates (B, h, n).

    `roots` (B, 1, n) are those of the rows' weights, which the basis is multiplied by.
    """
    xp, count = namespace(variates), min(variates.shape[1], _MOST_CURVED)
    squares = xp.sum((variates * roots) ** 2, axis=-1, keepdims=True)
    standard = variates * xp.sqrt(xp.sum(roots**2, axis=-1, keepdims=True) * reciprocal(squares))
    first = standard[:, :count, :]
    # Powers of a bounded function follow the bulk of the rows, and not the few farthest.
    terms = [xp.ones_like(first[:, :1, :]), standard, power := (bounded := xp.tanh(first / 2))]
    for _ in range(min(n_rows // (_ROWS_PER_TERM * count), _MOST_DEGREE) - 1):
        terms.append(power := power * bounded)
    terms += [first[:, h : h + 1, :] * first[:, h:, :] for h in range(count)]
    basis = unit(xp.concat(terms, axis=1) * roots)
    return inverse_root(inner_products(basis, basis)) @ basis


def are_harmonics(outputs: Array, shares: Array, basis: Array) -> Array:
    """(B, H) booleans, for centred outputs (B, K, H, n) times the roots of their rows' weights."""
    xp = namespace(outputs)

    def between(values: Array) -> Array:
        weighted = values * shares[:, :, None, None]
        total = xp.sum(weighted, axis=1)
        return xp.vecdot(total, total) - xp.sum(xp.vecdot(weighted, weighted), axis=1)

    explained = between(inner_products(outputs, basis[:, None, ...]))
    return explained >= (1 - _LEAST_NOVELTY) * between(outputs)


def harmonics_among(outputs: Array, shares: Array, weights: Array, n_rows: int) -> Array:
    """(B, H) booleans: which of the outputs (B, K, H, n) are harmonics of those before them.

    `weights` (B, K or 1, 1, n) are those of each module's rows.
    """
    xp = namespace(outputs)
    held = shares[:, :, None, None] * weights
    total = xp.sum(held, axis=1)
    variates = xp.sum(held * outputs, axis=1) * reciprocal(total)
    roots, rooted = xp.sqrt(xp.max(weights, axis=1)), outputs * xp.sqrt(weights)
    flags = [xp.zeros_like(variates[:, :1, 0], dtype=xp.bool)]
    for h in range(1, outputs.shape[2]):
        basis = polynomials(variates[:, :h, :], roots, n_rows)
        flags.append(are_harmonics(rooted[:, :, h : h + 1, :], shares, basis))
    return join(flags, axis=1)
