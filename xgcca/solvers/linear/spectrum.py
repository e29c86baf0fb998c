"""The singular values and vectors of a block, as accurately as its τ needs them.

They come from the smaller Gram matrix. That squares the condition number, so where the ridge
τ/(1 − τ) does not cover the loss they come from an SVD instead.
"""

from dataclasses import dataclass

from xgcca.solvers.linear.algebra import inverse_root, norm, product, reciprocal
from xgcca.solvers.linear.operators import Operator
from xgcca_backends import Array, eigh, namespace, read, require_memory

# The eigenvalue ratio, as a power of the precision, that a Gram matrix still resolves well.
TRUSTED_POWER = 0.44


@dataclass(frozen=True)
class Spectrum:
    """Directions v_i whose scores A v_i are orthogonal. With τ > 0 the v_i are orthonormal."""

    values: Array
    """(D, r, 1): the lengths of the scores, falling; 0 for a direction that is only noise."""
    scores: Array
    """(D, r, m)."""
    directions: Array
    """(D, r, p); or (D, r, m), to be mapped by `dual.back` and multiplied by `balance`."""
    dual: Operator | None = None
    balance: Array | None = None
    """(D, p): the factors that the columns were multiplied by, if they were."""

    @property
    def rank(self) -> Array:
        """(D,)."""
        xp = namespace(self.values)
        return xp.sum(xp.astype(self.values > 0, xp.float64), axis=(1, 2))

    def weights(self, combination: Array) -> Array:
        """Weights (D, S, p) from a combination of the rows of `directions`."""
        if self.dual is None:
            return combination
        weights = self.dual.back(combination)
        return weights if self.balance is None else weights * self.balance[:, None, :]


def spectrum(operator: Operator, least_tau: float, unit_free: bool = False) -> Spectrum:
    """With `unit_free` (τ = 0), columns are balanced first, so that their units cannot matter."""
    backend = operator.backend
    xp = backend.xp
    size = min(operator.width, operator.n_scores)
    require_memory(
        24 * operator.deviation.shape[0] * size * (size + operator.n_scores),
        backend,
        f"The metric of a block of {operator.n_scores} rows and {operator.width} variables",
        "Set tau=1, which needs none.",
    )
    balance = _balance(operator) if unit_free else None
    block = operator if balance is None else operator.rescaled(balance)

    squares, vectors = eigh(block.smaller_gram())
    exists = backend.arange(size, xp.float64) < block.free_rows
    if least_tau < 1:
        floor = xp.maximum(
            block.epsilon**TRUSTED_POWER
            * xp.maximum(squares[:, :1], _largest_square(block.deviation)),
            10 * _largest_square(block.noise),
        )
        if read(xp.any(exists & (squares + least_tau / (1 - least_tau) < floor))):
            return _by_svd(block, balance, least_tau)
    values = xp.sqrt(xp.where(exists & (squares > 0), squares, 0.0))[..., None]
    if block.is_wide:
        return Spectrum(
            values, values * vectors.mT, reciprocal(values) * vectors.mT, block, balance
        )
    if unit_free and size > 1 and read(xp.any(~exists)):
        return _by_svd(block, balance, least_tau)
    directions = vectors.mT if balance is None else vectors.mT * balance[:, None, :]
    return Spectrum(values, block.times(vectors.mT), directions, None, balance)


def _largest_square(lengths: Array) -> Array:
    return namespace(lengths).max(lengths, axis=-1, keepdims=True) ** 2


def _balance(operator: Operator) -> Array | None:
    balance = reciprocal(operator.deviation)
    if operator.is_wide:
        # Balancing would change a wide superblock's least-norm weights, so it waits for need.
        spread = _largest_square(operator.deviation) * _largest_square(balance)
        return balance if read(operator.backend.xp.any(spread > 1e6)) else None
    return balance


def _by_svd(block: Operator, balance: Array | None, least_tau: float) -> Spectrum:
    xp = block.backend.xp
    require_memory(
        32 * block.deviation.shape[0] * block.n_scores * block.width,
        block.backend,
        "The decomposition of an ill-conditioned block",
        "Raise tau, or scale its columns.",
    )
    left, values, right = xp.linalg.svd(block.matrix(), full_matrices=False)
    values = values[..., None]
    if least_tau == 0:
        floor = xp.maximum(norm(right * block.noise[:, None, :]), 1e-14 * values[:, :1, :])
        values = xp.where(values > floor, values, 0.0)
    directions = right if balance is None else right * balance[:, None, :]
    if balance is not None and not block.is_wide:
        # Least norm in the block's own units: no part along a direction that has no score.
        null = xp.where(values == 0, directions, 0.0)
        null = inverse_root(null @ null.mT) @ null
        directions = directions - product(directions @ null.mT, null)
    return Spectrum(values, values * left.mT, directions, None, balance)
