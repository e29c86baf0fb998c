"""Gauss–Newton curvature of each module: exact, or as Kronecker factors for large modules.

With one hidden layer, output o moves with the weight from input j to unit u by W_ou s_u x_j, where
s are the slopes. So J'J is (ZZ') ∘ (W'W ⊗ 11') with Z = s ⊗ x, whatever the number of outputs.
Deeper modules add up one such product for each output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from xgcca.solvers.network.modules import Group, backward, flatten, times_slope
from xgcca.solvers.network.objective import Network, Objective, weighted
from xgcca.solvers.network.samples import Piece, Sums
from xgcca_backends import Array, backend_of, eigh, inner_products, inverse, namespace

# Up to this many weights, a module's exact curvature repays its inversion.
_EXACT = 200
_LEAST_CURVATURE = 1e-10
# Beyond this many inputs, a layer's input factor keeps only the directions of a few rows.
_FULL_FACTOR = 1024
_FEW_ROWS = 128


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


@dataclass(frozen=True)
class ExactInverse:
    """The inverse of the damped curvature, with the head free to follow the hidden weights."""

    matrix: Array

    def times(self, group: Group, vector: Array) -> Array:
        return (self.matrix @ vector[..., None])[..., 0]


@dataclass(frozen=True)
class KroneckerInverse:
    """Per layer, the inverse of E δδ' ⊗ E xx' plus damping, in the factors' eigenvectors."""

    units: tuple[Array, ...]
    inputs: tuple[Array, ...]
    scales: tuple[Array, ...]
    """(B, M, units, directions + 1). The last column serves all other directions of the inputs."""

    def times(self, group: Group, vector: Array) -> Array:
        layers = []
        for layer, units, inputs, scales in zip(
            group.split(vector), self.units, self.inputs, self.scales, strict=True
        ):
            turned, others = units.mT @ layer, scales[..., -1:]
            scaled = ((turned @ inputs) * (scales[..., :-1] - others)) @ inputs.mT
            layers.append(units @ (scaled + others * turned))
        return flatten(layers) * group.free


Inverse = ExactInverse | KroneckerInverse


def _is_exact(group: Group) -> bool:
    """Kronecker factors cannot follow the squares and absent connections of ordinal columns."""
    return group.n_parameters <= (_EXACT if group.squared is None else 4 * _EXACT)


def curvature_size(sizes: Sequence[int], n_components: int, exact: bool) -> int:
    """About the cells of one module's curvature, and of a search's memory of it."""
    count = sum(units * (inputs + 1) for inputs, units in pairwise(sizes))
    if exact or count <= _EXACT:
        return (count + n_components * (sizes[-1] + 1)) ** 2 if count else 0
    return 16 * count + sum(min(size, _FULL_FACTOR) * size for size in sizes)


def inverse_curvature(
    problem: Objective, network: Network, index: int, gradient: Array, damping: Array
) -> Inverse:
    """On the probe's rows. `damping` (B,) is relative to the module's mean curvature."""
    backend, xp = problem.layout.backend, problem.layout.backend.xp
    group, parameters, head = (
        problem.layout.groups[index],
        network.parameters[index],
        network.heads[index],
    )
    if not _is_exact(group):
        return _kronecker_inverse(problem, index, parameters, head, damping)
    parts = problem.probe.mean(
        partial(gauss_newton, index=index, parameters=parameters, head=head),
        parameters.shape[0] * (1 + group.n_parameters // sum(group.sizes)),
    )
    hidden, cross, own = penalised(problem, index, parameters, gradient, parts)
    level = xp.sum(xp.linalg.diagonal(hidden) * group.free, axis=-1) / xp.sum(group.free, axis=-1)
    shift = (damping[:, None] * level + _LEAST_CURVATURE)[..., None, None]
    own = own + shift * backend.eye(own.shape[-1])
    hidden = hidden - cross @ head_curvature(inverse(own), problem.n_components) @ cross.mT
    return ExactInverse(inverse(hidden + shift * backend.eye(group.n_parameters)))


def _factors(piece: Piece, index: int, parameters: Array, head: Array) -> Sums:
    """E δδ' of each layer, then E xx' of each layer that is narrow enough."""
    outputs = list(_sensitivities(piece, index, parameters, head))
    units = [sum(inner_products(d, d) for d, _ in layer) for layer in zip(*outputs, strict=True)]
    narrow = [x for _, x in outputs[0] if x.shape[-2] <= _FULL_FACTOR]
    return (*units, *(inner_products(weighted(piece, index, x), x) for x in narrow))


def _leading_directions(inputs: Array) -> tuple[Array, Array]:
    xp = namespace(inputs)
    few = xp.astype(inputs[..., :_FEW_ROWS], xp.float64)
    values, vectors = eigh(few.mT @ few)
    real = values > 1e-8 * values[..., :1]
    directions = few @ vectors * (xp.where(real, values, xp.inf) ** -0.5)[..., None, :]
    return xp.where(real, values / few.shape[-1], 0.0), directions


def _kronecker_inverse(
    problem: Objective, index: int, parameters: Array, head: Array, damping: Array
) -> KroneckerInverse:
    xp = problem.layout.backend.xp
    group, penalty = problem.layout.groups[index], problem.penalties[index]
    n_members, depth = parameters.shape[0], len(group.transfers)
    factors = problem.probe.mean(
        partial(_factors, index=index, parameters=parameters, head=head), n_members
    )
    narrow = iter(factors[depth:])
    units, inputs, scales = [], [], []
    for layer, decay in enumerate(group.split(penalty.decay)):
        unit_values, unit_vectors = eigh(factors[layer])
        level = xp.mean(unit_values, axis=-1)[..., None, None] + _LEAST_CURVATURE
        if decay.shape[-1] > _FULL_FACTOR:
            values, vectors = _leading_directions(
                problem.probe.piece.run(index, parameters)[1][layer]
            )
        elif layer == 0 and penalty.first is not None:
            values, vectors = eigh(next(narrow) + penalty.first / level)
        else:
            values, vectors = eigh(next(narrow))
        values = xp.concat([values, xp.ones_like(values[..., :1])], axis=-1)
        shift = decay[..., :1, :1] + damping[:, None, None, None] * level
        units.append(unit_vectors)
        inputs.append(xp.broadcast_to(vectors, (n_members, *vectors.shape[1:])))
        scales.append(1 / (xp.abs(unit_values[..., None] * values[..., None, :]) + shift))
    return KroneckerInverse(tuple(units), tuple(inputs), tuple(scales))
