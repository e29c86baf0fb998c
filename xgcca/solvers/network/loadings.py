"""Correlations between the modules' inputs and the common variates."""

from functools import partial

from xgcca.solvers.network.modules import stack_modules
from xgcca.solvers.network.objective import Network, Objective, variates, weighted
from xgcca.solvers.network.samples import Piece, Sums
from xgcca_backends import Array, inner_products


def input_loadings(problem: Objective, network: Network) -> list[Array]:
    """(B, p, H) per module, over its own rows. A constant input gets 0."""
    layout, xp = problem.layout, problem.layout.backend.xp
    sums = problem.sample.mean(partial(_sums, network), network.loss.shape[0])
    products, squares = sums[::2], sums[1::2]
    masses = [xp.where(own[..., -1:, :] > 0, own[..., -1:, :], 1.0) for own in squares]
    # The variates have unit variance under the weights m, whose mean this is.
    held = layout.coverage(stack_modules(masses))
    loadings = []
    for group, product, square, mass in zip(layout.groups, products, squares, masses, strict=True):
        for place, coding in enumerate(layout.codings[group.span]):
            # Inputs are centred already.
            covariances = (product / mass)[:, place, : coding.n_inputs, :]
            variances = (square / mass)[:, place, : coding.n_inputs, :] / held
            if coding.basis is not None:
                covariances, variances = coding.basis.mT @ covariances, 1 / held
            loading = covariances / xp.sqrt(xp.where(variances > 1e-24, variances, xp.inf))
            loadings.append(loading / xp.where(xp.abs(loading) > 1, xp.abs(loading), 1.0))
    return loadings


def _sums(network: Network, piece: Piece) -> Sums:
    sums = []
    for index, (inputs, common) in enumerate(
        zip(piece.inputs, variates(piece, network), strict=True)
    ):
        scaled = weighted(piece, index, inputs)
        squares = inner_products(scaled[..., None, :], inputs[..., None, :])[..., 0]
        sums += [inner_products(scaled, common), squares]
    return tuple(sums)
