"""Correlations between the modules' inputs and the common variates."""

from functools import partial

from xgcca.solvers.network.modules import stack_modules
from xgcca.solvers.network.objective import Network, Problem, variates, weighted
from xgcca.solvers.network.samples import Piece, Sums
from xgcca_backends import Array, inner_products


def input_loadings(problem: Problem, network: Network) -> list[Array]:
    """(B, M, p, H) per group, over each module's own rows. A constant input gets 0."""
    xp = problem.layout.backend.xp
    sums = problem.sample.mean(partial(_sums, network), network.loss.shape[0])
    products, squares = sums[::2], sums[1::2]
    masses = [square[..., -1:, :] for square in squares]
    # The variates have unit variance under the weights m, whose mean this is.
    held = problem.layout.coverage(stack_modules(masses))[..., None]
    loadings = []
    for product, square, mass in zip(products, squares, masses, strict=True):
        # Inputs are centred already.
        variances = square[..., :-1, :] * mass / held
        loading = product[..., :-1, :] / xp.sqrt(xp.where(variances > 1e-24, variances, xp.inf))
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
