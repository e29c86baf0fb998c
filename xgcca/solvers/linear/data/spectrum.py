"""The singular values and vectors of a block, as accurately as its τ needs them.

They come from the smaller Gram matrix. That squares the condition number, so where the ridge
τ/(1 − τ) does not cover the loss they come from an SVD instead.
"""

from dataclasses import dataclass, replace

from xgcca.solvers.core.algebra import inverse_root, norm, reciprocal
from xgcca.solvers.linear.data.operators import Operator
from xgcca_backends import Array, eigh, namespace, read, require_memory

# The eigenvalue ratio, as a power of the precision, that a Gram matrix still resolves well.
TRUSTED_POWER = 0.44


@dataclass(frozen=True)
class Spectrum:
    """Directions v_i whose scores A v_i are orthogonal. With τ > 0 the v_i are orthonormal."""

    values: Array
    """(B, r, 1): the lengths of the scores, falling; 0 for a direction that is only noise."""
    scores: Array
    """(B, r, m)."""
    directions: Array
    """(B, r, p); or (B, r, m), to be mapped by `dual.back` and multiplied by `balance`."""
    dual: Operator | None = None
    balance: Array | None = None
    """(B, p): the factors that the columns were multiplied by, if they were."""

    @property
    def rank(self) -> Array:
        """(B,)."""
        xp = namespace(self.values)
        return xp.sum(xp.astype(self.values > 0, xp.float64), axis=(1, 2))

    def weights(self, combination: Array) -> Array:
        """Weights (B, S, p) from a combination of the rows of `directions`."""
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
        "Use fewer variables.",
    )
    balance = _balance(operator) if unit_free else None
    block = operator if balance is None else operator.rescaled(balance)
    squares, vectors = eigh(block.smaller_gram())
    exists = backend.arange(size, xp.float64) < block.free_rows
    top = xp.maximum(squares[:, :1], _largest_square(block.deviation))
    floor = xp.maximum(block.epsilon**TRUSTED_POWER * top, 10 * _largest_square(block.noise))
    is_doubtful = exists & (squares < floor)
    if least_tau > 0:
        is_uncovered = (1 - least_tau) * (floor - squares) > least_tau
        is_doubtful = is_doubtful & (is_uncovered | _hides_columns(block))
    if read(xp.any(is_doubtful)) or (unit_free and not block.is_wide and read(xp.any(~exists))):
        return _by_svd(block, balance)
    if block.is_wide:
        # Blocks that lack different rows can exceed the bound, once a superblock joins them.
        exists = squares > xp.where(exists, size * block.epsilon * top, floor)
        values = xp.sqrt(xp.where(exists, squares, 0.0))[..., None]
        return Spectrum(
            values, values * vectors.mT, reciprocal(values) * vectors.mT, block, balance
        )
    # Products with the block itself are exact even where the eigenvalues are not.
    scores = block.times(vectors.mT)
    return _primal(
        block, balance, _above_noise(norm(scores), vectors.mT, block), scores, vectors.mT
    )


def _largest_square(lengths: Array) -> Array:
    return namespace(lengths).max(lengths, axis=-1, keepdims=True) ** 2


def _hides_columns(operator: Operator) -> Array | bool:
    """(B, 1): whether a kernel would lose the columns in small units among those in large ones."""
    deviation = operator.deviation
    return (
        operator.is_wide
        and _largest_square(deviation) * _largest_square(reciprocal(deviation)) > 1e6
    )


def _balance(operator: Operator) -> Array | None:
    xp = operator.backend.xp
    # Balancing would change a wide superblock's least-norm weights, so it waits for need.
    if operator.is_wide and not read(xp.any(_hides_columns(operator))):
        return None
    return reciprocal(operator.deviation)


def _above_noise(lengths: Array, directions: Array, block: Operator) -> Array:
    return block.backend.xp.where(
        lengths > norm(directions * block.noise[:, None, :]), lengths, 0.0
    )


def _primal(
    block: Operator, balance: Array | None, values: Array, scores: Array, directions: Array
) -> Spectrum:
    xp = block.backend.xp
    columns = xp.astype(block.deviation > 0, xp.float64) if balance is None else balance
    return Spectrum(values, scores, directions * columns[:, None, :], None, balance)


def _by_svd(block: Operator, balance: Array | None) -> Spectrum:
    xp = block.backend.xp
    require_memory(
        32 * block.deviation.shape[0] * block.n_scores * block.width,
        block.backend,
        "The decomposition of an ill-conditioned block",
        "Raise tau, or scale its columns.",
    )
    left, values, right = xp.linalg.svd(block.matrix(), full_matrices=False)
    values = _above_noise(values[..., None], right, block)
    values = xp.where(values > 1e-14 * values[:, :1, :], values, 0.0)
    result = _primal(block, balance, values, values * left.mT, right)
    if balance is None or block.is_wide:
        return result
    # Least norm in the block's own units: no part along a direction that has no score. Rounding
    # error is cleared from those first, since the balance could magnify it.
    null = xp.where((values == 0) & (xp.abs(right) > 1e-13), result.directions, 0.0)
    null = inverse_root(null @ null.mT) @ null
    return replace(result, directions=result.directions - (result.directions @ null.mT) @ null)
