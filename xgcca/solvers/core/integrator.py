"""Step 2 of NGCANO's Algorithm II, batched: Carroll's closed form, from a Gram matrix.

Block k has centred features A_k (n × q_k), whitened so that A_k A_k' is its (possibly shrunken)
projector, and a weight ω_k, with Σ ω_k = 1. The common variates F, with F'F = I, are the leading
eigenvectors of the mean projector Σ ω_k A_k A_k'. With A = [A_1, …, A_K] and Ω the diagonal of each
feature's ω, they come from an eigenproblem of order Q = Σ q_k:

    Ω^½ A'A Ω^½ U = U Λ,    F = A Ω^½ U Λ^-½,    A_k'F = (Ω^-½ U Λ^½)_k.

A'A may be a mean over rows instead of a sum; F'F = I then holds as a mean too.
"""

from dataclasses import dataclass

from xgcca_backends import Array, leading_eigh, namespace

# A mean projector's eigenvalues lie in [0, 1]. Below this, a component is rounding noise.
NULL_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class Integration:
    """The H leading components of each member. A null component has zero coefficients."""

    eigenvalues: Array
    """(B, H), falling."""
    common: Array
    """(B, Q, H): F = A @ common."""
    coefficients: Array
    """(B, Q, H): A'F. Block k's best approximation of F is A_k @ its rows of this."""


def integrate(gram: Array, feature_weights: Array, n_components: int) -> Integration:
    """Solve for `gram` = A'A (B, Q, Q) and the diagonal of Ω, (Q,) or (B, Q). Zeros are allowed.

    With Q < `n_components`, only Q components come back.
    """
    xp = namespace(gram)
    roots = xp.sqrt(feature_weights)[..., None]
    values, vectors = leading_eigh(roots * gram * roots.mT, n_components)
    real = values > NULL_EIGENVALUE
    inverse_roots = xp.where(real, 1 / xp.sqrt(xp.where(real, values, 1.0)), 0.0)
    common = roots * vectors * inverse_roots[..., None, :]
    return Integration(xp.where(real, values, 0.0), common, gram @ common)
