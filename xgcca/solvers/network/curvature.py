"""The inverse of each module's damped Gauss–Newton matrix: exact, or by Kronecker factors.

A layer's Kronecker factors are E xx' of its inputs and E δδ' of the outputs' derivatives by its
sums. For the last layer, E δδ' = (E ss') ∘ W'W, where s are the slopes. Each earlier layer takes
the matrix of the next in place of W'W, so the cost does not depend on the number of outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from xgcca.solvers.network.jacobians import gauss_newton, penalised
from xgcca.solvers.network.modules import Group, flatten, times_slope
from xgcca.solvers.network.objective import Network, Objective, weighted
from xgcca.solvers.network.samples import Piece, Sums
from xgcca_backends import Array, eigh, inner_products, inverse, namespace

# Up to this many weights, exact curvature repays its inversion: in a long or a brief run.
_EXACT, _BRIEFLY_EXACT = 200, 40
_LEAST_CURVATURE = 1e-10
# Beyond this many inputs, a layer's input factor keeps only the directions of a few rows.
_FULL_FACTOR = 1024
_FEW_ROWS = 128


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


def _is_exact(group: Group, is_brief: bool) -> bool:
    """Kronecker factors cannot follow the squares and absent connections of ordinal columns."""
    if group.squared is not None:
        return group.n_parameters <= 4 * _EXACT
    return group.n_parameters <= (_BRIEFLY_EXACT if is_brief else _EXACT)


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
    if not _is_exact(group, problem.is_brief):
        return _kronecker_inverse(problem, index, parameters, head, damping)
    parts = problem.probe.mean(
        partial(gauss_newton, index=index, parameters=parameters, head=head),
        parameters.shape[0] * (1 + group.n_parameters // sum(group.sizes)),
    )
    hidden, cross, own = penalised(problem, index, parameters, gradient, parts)
    level = xp.sum(xp.linalg.diagonal(hidden) * group.free, axis=-1) / xp.sum(group.free, axis=-1)
    shift = (damping[:, None] * level + _LEAST_CURVATURE)[..., None, None]
    own = own + shift * backend.eye(own.shape[-1])
    by_output = xp.reshape(cross, (*cross.shape[:2], -1, own.shape[-1]))
    hidden = hidden - xp.reshape(by_output @ inverse(own), cross.shape) @ cross.mT
    return ExactInverse(inverse(hidden + shift * backend.eye(group.n_parameters)))


def _slope_moments(piece: Piece, index: int, parameters: Array) -> Sums:
    """E ss' of each layer."""
    xp, group = piece.layout.backend.xp, piece.layout.groups[index]
    activations = piece.run(index, parameters)[1]
    slopes = [
        times_slope(group, depth, xp.ones_like(values), values)[..., :-1, :]
        for depth, values in enumerate(activations[1:])
    ]
    return tuple(_second_moments(piece, index, values) for values in slopes)


def _second_moments(piece: Piece, index: int, values: Array) -> Array:
    return inner_products(weighted(piece, index, values), values)


def _input_spectrum(
    problem: Objective, index: int, parameters: Array, layer: int, level: Array
) -> Sums:
    """Of E xx' of a layer's inputs, with a form on its weights if it has one."""
    probe, form = problem.probe, None if layer else problem.penalties[index].first
    is_fixed = layer == 0 and form is None
    if is_fixed and index in probe.memo:
        return probe.memo[index]

    def inputs(piece: Piece) -> Array:
        return piece.run(index, parameters)[1][layer] if layer else piece.inputs[index]

    if problem.layout.groups[index].sizes[layer] >= _FULL_FACTOR:
        spectrum = _leading_directions(inputs(probe.piece))
    else:
        (factor,) = probe.mean(
            lambda piece: (_second_moments(piece, index, inputs(piece)),), parameters.shape[0]
        )
        spectrum = eigh(factor if form is None else factor + form / level)
    if is_fixed:
        probe.memo[index] = spectrum
    return spectrum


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
    factors = list(
        problem.probe.mean(partial(_slope_moments, index=index, parameters=parameters), n_members)
    )
    onward = [*group.split(group.weights(parameters))[1:], head]
    for layer in reversed(range(depth)):
        weights = onward[layer][..., :-1]
        weighed = weights if layer == depth - 1 else factors[layer + 1] @ weights
        factors[layer] = factors[layer] * (weights.mT @ weighed)
    units, inputs, scales = [], [], []
    for layer, decay in enumerate(group.split(penalty.decay)):
        unit_values, unit_vectors = eigh(factors[layer])
        level = xp.mean(unit_values, axis=-1)[..., None, None] + _LEAST_CURVATURE
        values, vectors = _input_spectrum(problem, index, parameters, layer, level)
        values = xp.concat([values, xp.ones_like(values[..., :1])], axis=-1)
        shift = decay[..., :1, :1] + damping[:, None, None, None] * level
        units.append(unit_vectors)
        inputs.append(xp.broadcast_to(vectors, (n_members, *vectors.shape[1:])))
        scales.append(1 / (xp.abs(unit_values[..., None] * values[..., None, :]) + shift))
    return KroneckerInverse(tuple(units), tuple(inputs), tuple(scales))
