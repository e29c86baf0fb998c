"""The exact Gauss–Newton matrix J'J of each module.

With one hidden layer, output o moves with the weight from input j to unit u by W_ou s_u x_j, where
s are the slopes. So J'J is (ZZ') ∘ (W'W ⊗ 11') with Z = s ⊗ x, whatever the number of outputs.
Deeper modules add up one such product for each output.
"""

from collections.abc import Iterator

from xgcca.solvers.network.modules import backward, flatten, times_slope
from xgcca.solvers.network.objective import Objective
from xgcca.solvers.network.samples import Piece, Sums
from xgcca_backends import Array, backend_of, inner_products, namespace


def _rooted(piece: Piece, index: int, values: Array) -> Array:
    weights = piece.module_weights[index]
    return values if weights is None else values * namespace(values).sqrt(weights)


def _row_products(left: Array, right: Array) -> Array:
    """(…, a, n) and (…, b, n) to (…, a·b, n)."""
    products = left[..., :, None, :] * right[..., None, :, :]
    return namespace(left).reshape(products, (*products.shape[:-3], -1, products.shape[-1]))


def _kron(left: Array, right: Array) -> Array:
    products = left[..., :, None, :, None] * right[..., None, :, None, :]
    rows, columns = left.shape[-2] * right.shape[-2], left.shape[-1] * right.shape[-1]
    return namespace(left).reshape(products, (*products.shape[:-4], rows, columns))


def _sensitivities(
    piece: Piece, index: int, parameters: Array, head: Array
) -> Iterator[list[tuple[Array, Array]]]:
    """For each output and layer: its derivatives by the layer's sums, and the layer's inputs."""
    layers, activations = piece.run(index, parameters)
    ones = namespace(head).ones_like(activations[-1][..., :1, :])
    for output in range(head.shape[-2]):
        upstream = piece.cast(head[..., output, :, None]) * _rooted(piece, index, ones)
        yield list(backward(piece.layout.groups[index], layers, activations, upstream))[::-1]


def gauss_newton(piece: Piece, index: int, parameters: Array, head: Array) -> Sums:
    """J'J in three parts: hidden by hidden (B, M, P, P), hidden by head, and one output's head."""
    xp = namespace(head)
    group = piece.layout.groups[index]
    activations = piece.run(index, parameters)[1]
    features = _rooted(piece, index, activations[-1])
    own = inner_products(features, features)
    if not group.transfers:
        empty = parameters[..., None]
        return empty @ empty.mT, empty * flatten([head])[..., None, :], own
    if len(group.transfers) == 1:
        slopes = times_slope(group, 0, xp.ones_like(activations[1]), activations[1])
        z = _row_products(_rooted(piece, index, slopes[..., :-1, :]), activations[0])
        by_weight = _kron(head[..., :-1].mT, backend_of(head).full((group.sizes[0] + 1, 1), 1.0))
        hidden = (inner_products(z, z)) * piece.cast(by_weight @ by_weight.mT)
        cross = piece.cast(by_weight[..., None]) * (inner_products(z, features))[..., None, :]
        return hidden, flatten([cross]), own
    hidden, crosses = 0.0, []
    for layers in _sensitivities(piece, index, parameters, head):
        z = xp.concat([_row_products(delta, inputs) for delta, inputs in layers], axis=-2)
        hidden = hidden + inner_products(z, z)
        crosses.append(inner_products(z, features))
    return hidden, xp.concat(crosses, axis=-1), own


def penalised(
    problem: Objective, index: int, parameters: Array, gradient: Array, parts: Sums
) -> tuple[Array, Array, Array]:
    """The parts of `gauss_newton` with the penalties, by parameters instead of weights."""
    backend, xp = problem.layout.backend, problem.layout.backend.xp
    group, penalty = problem.layout.groups[index], problem.penalties[index]
    hidden, cross, own = parts
    identity = backend.eye(group.n_parameters)
    hidden = hidden + penalty.decay[..., None] * identity
    if penalty.first is not None:
        form = _kron(backend.eye(group.sizes[1]), penalty.first)
        hidden[..., : form.shape[-1], : form.shape[-1]] += form
    chain = group.chain(parameters)[..., None]
    diagonal = 1 - group.free
    if group.squared is not None:
        # The square's own curvature, which is all that is left as a weight nears its bound.
        ratio = gradient / xp.where(parameters == 0, 1.0, parameters)
        diagonal = xp.where(group.squared, xp.abs(ratio), diagonal)
    hidden = chain * hidden * chain.mT + diagonal[..., None] * identity
    return hidden, chain * cross, own + problem.ridges[index]


def head_curvature(own: Array, n_components: int) -> Array:
    """From one output's (B, M, h + 1, h + 1) to all outputs'."""
    return _kron(backend_of(own).eye(n_components), own)
