"""The parts of a tensor block's metric M: each mode's K_i, the absent cells, and a bound on A'A."""

from functools import partial
from math import prod

from xgcca.solvers.core.algebra import TINY, norm, reciprocal
from xgcca.solvers.linear.data.operators import Operator
from xgcca.solvers.linear.problem import BlockSpec, ModeSpec
from xgcca.solvers.linear.updates.metrics import Dense, LowRank, Metric, Smooth
from xgcca.solvers.linear.updates.tensors import all_fibres, mode_covariances
from xgcca_backends import Array, Backend, require_memory

# Up to this order, the Gram matrix that gives a close bound costs less than a few sweeps.
_SMALL_GRAM = 1000
# What is left keeps factors from growing without bound where they meet no data.
_UNSEEN_SHARE = 0.99


def given_metric(mode: ModeSpec, backend: Backend) -> Metric:
    if mode.metric is not None:
        return Dense.of(mode.metric, mode.smoothness)
    if not mode.smoothness:
        return Metric()
    _require_metric(mode.size, backend, "Bin that mode, or do not smooth it.")
    return Smooth.of(mode.size, mode.smoothness, backend)


def separable_metrics(
    operator: Operator, spec: BlockSpec, tau: Array, covariances: tuple[Array, ...] | None
) -> tuple[list[Metric], tuple[Array, ...]]:
    """Each mode's shrunken covariance, and the covariances of those that are not long."""
    backend, order, short = operator.backend, len(spec.modes), short_modes(operator, spec)
    for i in short:
        _require_metric(spec.shape[i], backend, "Use metric='exact'.")
    covariances = covariances or operator.summed(partial(mode_covariances, spec.shape, short))
    ridge = tau ** (1 / order)
    total = backend.xp.linalg.trace(covariances[0])[:, None, None]
    scale = (1 - ridge) * reciprocal(backend.xp.abs(total) ** (1 - 1 / order))
    metrics: list[Metric] = []
    for i, mode in enumerate(spec.modes):
        if i in short:
            matrix = ridge * backend.eye(mode.size) + scale * covariances[short.index(i)]
            metrics.append(Dense.of(matrix, mode.smoothness))
        else:
            rows = all_fibres(operator.matrix(), spec.shape, i)
            metrics.append(LowRank.of(ridge, (scale / ridge) ** 0.5 * rows))
    return metrics, covariances


def short_modes(operator: Operator, spec: BlockSpec) -> list[int]:
    """All but a mode with so few fibres that its metric is a ridge plus a matrix of low rank."""
    n_cells, has_ridge = operator.n_scores * prod(spec.shape), min(spec.tau or (0.0,)) > 1e-6
    return [
        i
        for i, mode in enumerate(spec.modes)
        if 2 * n_cells > mode.size**2 or mode.smoothness or not has_ridge
    ]


def unseen_shares(spec: BlockSpec, backend: Backend) -> Array | None:
    """The factors pass through cells that no row has, but are 0 in a slab that is wholly absent."""
    if not spec.unobserved:
        return None
    xp, cells = backend.xp, [0.0] * prod(spec.shape)
    for cell in spec.unobserved:
        cells[cell] = _UNSEEN_SHARE
    shares = xp.reshape(backend.asarray(cells), spec.shape)
    modes = range(len(spec.shape))
    slabs = [xp.min(shares, axis=tuple(k for k in modes if k != i), keepdims=True) for i in modes]
    return xp.reshape(xp.where(sum(slabs) > 0, 0.0, shares), (1, 1, -1))


def _require_metric(size: int, backend: Backend, remedy: str) -> None:
    require_memory(40 * size**2, backend, f"The metric of a mode of length {size}", remedy)


def variance_bound(operator: Operator) -> Array:
    """(B, 1, 1): at least the largest eigenvalue of A'A."""
    xp, spread = operator.backend.xp, norm(operator.deviation[:, None, :])
    if min(operator.width, operator.n_scores) > _SMALL_GRAM:
        return spread * spread
    products = operator.smaller_gram() / (spread * spread + TINY)
    return spread * spread * norm(xp.reshape(products, (products.shape[0], 1, -1)))
