"""The exact Gauss–Newton matrix J'J of each module.

With one hidden layer, output o moves with the weight from input j to unit u by W_ou s_u x_j, where
s are the slopes. So J'J is (ZZ') ∘ (W'W ⊗ 11') with Z = s ⊗ x, whatever the number of outputs.
An entry Σ s_u s_v x_j x_k is symmetric in u, v and in j, k, so a product of the distinct pairs of
slopes with those of inputs takes half the work of ZZ'. Deeper modules add up one ZZ' per output.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement, product
from math import prod

from xgcca.solvers.network.modules import backward, flatten, times_slope
from xgcca.solvers.network.objective import Objective
from xgcca.solvers.network.samples import Piece, Sums
from xgcca_backends import (
    Array,
    Backend,
    add_to_diagonal,
    backend_of,
    inner_products,
    namespace,
    sum_over_rows,
)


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


@cache
def _pairs(size: int, backend: Backend) -> tuple[Array, Array, Array]:
    """The two members of each distinct pair, and the place among them of each (i, j), flat."""
    pairs = list(combinations_with_replacement(range(size), 2))
    places = {pair: place for place, pair in enumerate(pairs)}
    square = [places[min(pair), max(pair)] for pair in product(range(size), repeat=2)]
    first, second = zip(*pairs, strict=True)
    return backend.asarray(list(first)), backend.asarray(list(second)), backend.asarray(square)


def _shallow_sums(slopes: Array, inputs: Array, features: Array) -> Sums:
    """ZZ' and Z times the features, in chunks of rows whose products stay in the cache."""
    backend = backend_of(slopes)
    xp, sizes = backend.xp, (slopes.shape[-2], inputs.shape[-2])
    # The pairs of a much longer side would take more time to form than they save.
    pairs = [_pairs(size, backend) for size in sizes] if max(sizes) <= 3 * min(sizes) else None

    def sums(*chunks: Array) -> Sums:
        slopes, inputs, features = (xp.moveaxis(chunk, 0, -1) for chunk in chunks)
        if pairs is None:
            z = _row_products(slopes, inputs)
            return inner_products(z, z), inner_products(z, features)
        sides = []
        for values, (first, second, _) in zip((slopes, inputs), pairs, strict=True):
            sides.append(xp.take(values, first, axis=-2))
            sides[-1] *= xp.take(values, second, axis=-2)
        cross = inner_products(slopes, _row_products(inputs, features))
        return inner_products(*sides), xp.reshape(cross, (*cross.shape[:-2], prod(sizes), -1))

    sources = [xp.moveaxis(values, -1, 0) for values in (slopes, inputs, features)]
    row_bytes = 32 * prod(slopes.shape[:2]) * prod(sizes)
    products, cross = sum_over_rows(sums, sources, backend, row_bytes=row_bytes, min_rows=64)
    if pairs is not None:
        products = xp.take(xp.take(products, pairs[1][2], axis=-1), pairs[0][2], axis=-2)
        products = xp.reshape(
            products, (*products.shape[:2], sizes[0], sizes[0], sizes[1], sizes[1])
        )
        products = xp.reshape(xp.moveaxis(products, 3, 4), (*cross.shape[:3], -1))
    return products, cross


def gauss_newton(
    piece: Piece, index: int, parameters: Array, head: Array, whole_head: bool = True
) -> Sums:
    """J'J in three parts: hidden by hidden (B, M, P, P), hidden by head, and one output's head.

    Unless `whole_head`, a head is only its biases.
    """
    backend, group = piece.layout.backend, piece.layout.groups[index]
    xp = backend.xp
    activations = piece.run(index, parameters)[1]
    features = _rooted(
        piece, index, activations[-1] if whole_head else activations[-1][..., -1:, :]
    )
    own = inner_products(features, features)
    if not group.transfers:
        empty = parameters[..., None]
        return empty @ empty.mT, empty * flatten([head[..., -own.shape[-1] :]])[..., None, :], own
    if len(group.transfers) == 1:
        slopes = times_slope(group, 0, xp.ones_like(activations[1]), activations[1])[..., :-1, :]
        products, cross = _shallow_sums(_rooted(piece, index, slopes), activations[0], features)
        by_weight = _kron(head[..., :-1].mT, backend.full((group.sizes[0] + 1, 1), 1.0))
        cross = by_weight[..., None] * cross[..., None, :]
        return products * (by_weight @ by_weight.mT), flatten([cross]), own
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
    hidden = xp.asarray(hidden, copy=True)
    if penalty.first is not None:
        form = _kron(backend.eye(group.sizes[1]), penalty.first)
        hidden[..., : form.shape[-1], : form.shape[-1]] += form
    chain, diagonal = group.chain(parameters), 1 - group.free
    if group.squared is not None:
        # The square's own curvature, which is all that is left as a weight nears its bound.
        ratio = gradient / xp.where(parameters == 0, 1.0, parameters)
        diagonal = xp.where(group.squared, xp.abs(ratio), diagonal)
    hidden *= chain[..., None]
    hidden *= chain[..., None, :]
    hidden = add_to_diagonal(hidden, diagonal + penalty.decay * chain * chain)
    size = own.shape[-1]
    return hidden, chain[..., None] * cross, own + problem.ridges[index][..., -size:, -size:]


def head_curvature(own: Array, n_components: int) -> Array:
    """From one output's (B, M, h + 1, h + 1) to all outputs'."""
    return _kron(backend_of(own).eye(n_components), own)
