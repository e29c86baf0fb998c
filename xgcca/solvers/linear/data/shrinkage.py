"""Schäfer and Strimmer's estimate of the best τ, with no p × p matrix for a wide block.

With Z the block with columns of length 1, r = Z'Z its correlations and w the row weights,

    τ = n/(n − 1) · (Σ_i Σ_{k≠l} Z_ik² Z_il² / w_i − Σ_{k≠l} r_kl² / n) / Σ_{k≠l} r_kl².

The first sum needs only each row's sums of squares and of fourth powers; the second is the
squared norm of either Gram matrix, less its diagonal.
"""

from collections.abc import Sequence

from xgcca.solvers.core.algebra import reciprocal
from xgcca.solvers.linear.data.operators import Operator, joined
from xgcca_backends import Array, namespace


def optimal_tau(parts: Sequence[Operator], rows: Sequence[Operator], weights: Array) -> Array:
    """τ (B, 1, 1) for `parts` side by side. `rows` are the same blocks, with n entries a score."""
    xp = namespace(weights)
    standardised, n_varying, squares, fourths = [], 0.0, 0.0, 0.0
    for part, by_row in zip(parts, rows, strict=True):
        lengths = xp.sqrt(part.summed(column_squares)[0])
        varies = lengths > part.noise
        balance = reciprocal(lengths, varies)
        standardised.append(part.rescaled(balance))
        n_varying = n_varying + xp.sum(xp.astype(varies, xp.float64), axis=1)
        row_squares, row_fourths = by_row.rescaled(balance).mapped(_row_powers)
        squares, fourths = squares + row_squares, fourths + row_fourths
    whole = standardised[0] if len(parts) == 1 else joined(tuple(standardised))
    correlations = xp.sum(whole.smaller_gram() ** 2, axis=(1, 2)) - n_varying
    n = xp.sum(weights, axis=1)
    products = xp.sum((squares * squares - fourths) * reciprocal(weights), axis=1)
    is_correlated = correlations > 1e-12
    tau = n / (n - 1) * (products * reciprocal(correlations, is_correlated) - 1 / n)
    tau = xp.where(is_correlated & (tau < 1), tau, 1.0)
    return xp.where(tau > 0, tau, 0.0)[:, None, None]


def column_squares(rows: Array) -> tuple[Array]:
    xp = namespace(rows)
    return (xp.sum(rows * rows, axis=1, dtype=xp.float64),)


def _row_powers(rows: Array) -> tuple[Array, Array]:
    xp = namespace(rows)
    squares = xp.astype(rows, xp.float64, copy=False) ** 2
    return xp.sum(squares, axis=2), xp.vecdot(squares, squares)
