"""Step 2 for many units, without its eigenproblem of order Q.

The variates move little from one iteration to the next. So the leading eigenvectors of

    S = T G T',    where G = E h h' / m, and T whitens each module and scales it by √ω,

are sought in the block Krylov space of the last variates, by the Rayleigh–Ritz method. The loss
that comes back is that of the heads that come back, so it is never below the least one.

Only products with G are needed. With many modules, a pass for each costs less than G itself.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xgcca.solvers.core.algebra import reciprocal, triangular_inverse
from xgcca.solvers.core.integrator import NULL_EIGENVALUE
from xgcca.solvers.network.modules import block_product, stack_modules, unstack_modules
from xgcca.solvers.network.objective import (
    CrossProducts,
    Network,
    Objective,
    consensus_weights,
    moments,
    network_of,
    solve_heads,
    weighted,
)
from xgcca.solvers.network.samples import Held, Piece, Sums
from xgcca_backends import Array, cholesky, eigh, inner_products

# Many variates are each other's best guides, and need fewer products.
_DEPTH, _MANY_VARIATES = 3, 16
# Up to this order, the whole eigenproblem is as quick.
_LEAST_ORDER = 128
# The passes cost about as much as a G of this order for each component.
_ORDER_PER_PASS = 150
# Cross-products have errors of this relative size, which a Cholesky factor must survive.
_ROUNDING = {"float32": 2e-7, "float64": 1e-15}


def _order(problem: Objective) -> int:
    return sum(group.n_modules * group.sizes[-1] for group in problem.layout.groups)


def follow_heads(
    problem: Objective,
    parameters: Sequence[Array],
    previous: Network | None,
    sums: CrossProducts | None = None,
) -> Network:
    """Step 2, from the variates of a `previous` network nearby where that is quicker."""
    order, count = _order(problem), problem.n_components
    if previous is None or order <= max(0 if problem.is_brief else _LEAST_ORDER, _DEPTH * count):
        return solve_heads(problem, parameters, sums)
    sample, n_members = problem.sample, parameters[0].shape[0]
    is_cheap = isinstance(sample, Held) and sample.keeps_activations(n_members)
    if sums is None and is_cheap and order > _ORDER_PER_PASS * count:
        own = sample.mean(partial(_own_products, parameters), n_members)

        def times(vectors: Array) -> Array:
            return sample.mean(partial(_joint_times, parameters, vectors), n_members)[0]

        return _ritz(problem, parameters, previous, own, times)
    sums = sums or moments(problem, parameters)
    return _ritz(problem, parameters, previous, sums.own, sums.joint.__matmul__)


def _own_products(parameters: Sequence[Array], piece: Piece) -> Sums:
    features = enumerate(piece.features(parameters))
    return tuple(inner_products(weighted(piece, index, own), own) for index, own in features)


def _joint_times(parameters: Sequence[Array], vectors: Array, piece: Piece) -> Sums:
    features = piece.features(parameters)
    parts = unstack_modules(piece.cast(vectors), [own.shape[1:3] for own in features])
    common = piece.common([part.mT @ own for part, own in zip(parts, features, strict=True)])
    products = [
        inner_products(own, weighted(piece, index, common[index]))
        for index, own in enumerate(features)
    ]
    return (stack_modules(products),)


def _whitening(problem: Objective, own: Array, ridge: Array) -> Array:
    """(B, M, h, h + 1). It is 0 for a module whose covariance could not be factored."""
    backend, xp, size = problem.layout.backend, problem.layout.backend.xp, own.shape[-1] - 1
    means = own[..., :-1, -1:] * reciprocal(own[..., -1:, -1:])
    guard = 1 + _ROUNDING[problem.layout.dtype] * size**0.5 * backend.eye(size)
    covariance = own[..., :-1, :-1] * guard + ridge[..., :-1, :-1] - means * own[..., -1:, :-1]
    factor, succeeded = cholesky(covariance)
    linear = xp.reshape(triangular_inverse(xp.reshape(factor, (-1, size, size))), factor.shape)
    return xp.where(succeeded[..., None, None], xp.concat([linear, -linear @ means], axis=-1), 0.0)


def _ritz(
    problem: Objective,
    parameters: Sequence[Array],
    previous: Network,
    own: Sequence[Array],
    times: Callable[[Array], Array],
) -> Network:
    xp, count = problem.layout.backend.xp, problem.n_components
    whitenings = [
        _whitening(problem, products, ridge) * xp.sqrt(shares)[..., None, None]
        for products, ridge, shares in zip(own, problem.ridges, problem.shares, strict=True)
    ]
    transposes = [whitening.mT for whitening in whitenings]
    image = block_product(whitenings, times(consensus_weights(problem, previous.heads)))
    blocks: list[Array] = []
    images = []
    for _ in range(_DEPTH - (count > _MANY_VARIATES)):
        blocks.append(xp.linalg.qr(xp.concat([*blocks, image], axis=-1))[0][..., -count:])
        image = block_product(whitenings, times(block_product(transposes, blocks[-1])))
        images.append(image)
    basis = xp.concat(blocks, axis=-1)
    values, turn = (part[..., :count] for part in eigh(basis.mT @ xp.concat(images, axis=-1)))
    values = xp.where(values > NULL_EIGENVALUE, values, 0.0)
    combination = block_product(transposes, basis @ turn * xp.sqrt(values)[:, None, :])
    parts = unstack_modules(combination, [whitening.shape[1::2] for whitening in whitenings])
    heads = [part.mT / w[..., None, None] for part, w in zip(parts, problem.shares, strict=True)]
    return network_of(problem, parameters, heads, values, own, times)
