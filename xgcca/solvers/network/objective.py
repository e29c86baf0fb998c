"""The penalised loss: Step 2, which solves for the heads and variates, and the gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from xgcca.solvers.core.algebra import join, take_last
from xgcca.solvers.core.integrator import integrate
from xgcca.solvers.network.modules import (
    Group,
    backward,
    block_product,
    flatten,
    stack_modules,
    unstack_modules,
)
from xgcca.solvers.network.samples import Held, Layout, Piece, Sample, Sums
from xgcca_backends import Array, eigh, inner_products, namespace

# While iterating, heads have at least this ridge, lest the search chase rounding errors.
LEAST_RIDGE = {"float32": 1e-6, "float64": 1e-11}
# Once whitened under that ridge, a direction with less variance than this is rounding noise.
_NOISE = {"float32": 1e-5, "float64": 1e-8}


@dataclass(frozen=True)
class Penalty:
    """The quadratic penalties of one group's modules."""

    decay: Array
    """(B, M, P): the factor on each hidden weight's square."""
    first: Array | None
    """(B, M, p + 1, p + 1): a form on the weights of each unit of the first hidden layer."""
    head: Array
    """(B, M, h + 1, h + 1): a form on the weights of each output."""

    def gradient(self, group: Group, weights: Array) -> Array:
        """By the hidden weights. Its inner product with them is their penalty."""
        gradient = self.decay * weights
        if self.first is not None:
            part = flatten([group.split(weights)[0] @ self.first])
            gradient[..., : part.shape[-1]] += part
        return gradient

    def on_hidden(self, group: Group, parameters: Array) -> Array:
        weights = group.weights(parameters)
        return namespace(weights).vecdot(weights, self.gradient(group, weights))


@dataclass(frozen=True)
class Objective:
    """What a solver minimises."""

    layout: Layout
    penalties: tuple[Penalty, ...]
    n_components: int
    sample: Sample
    probe: Held
    """A few of the rows: enough to estimate curvature."""
    is_brief: bool = False
    """Whether training is too short to repay exact curvature and exact eigenvectors."""

    @cached_property
    def ridges(self) -> list[Array]:
        """The heads' penalties with the least ridge."""
        backend, least = self.layout.backend, LEAST_RIDGE[self.layout.dtype]
        ridges = []
        for penalty in self.penalties:
            identity = backend.eye(penalty.head.shape[-1])
            identity[-1, -1] = 0.0
            ridges.append(backend.xp.maximum(penalty.head, least * identity) * identity)
            ridges[-1] += penalty.head * (1 - identity)
        return ridges

    @cached_property
    def shares(self) -> list[Array]:
        """ω per group, (B, M)."""
        return [self.layout.shares[:, group.span] for group in self.layout.groups]

    @cached_property
    def unit_shares(self) -> Array:
        """ω of each unit of the last layers, (B, Σ h)."""
        xp = self.layout.backend.xp
        pairs = zip(self.shares, self.layout.groups, strict=True)
        parts = [xp.broadcast_to(s[..., None, None], (*s.shape, g.sizes[-1], 1)) for s, g in pairs]
        return stack_modules(parts)[..., 0]

    @cached_property
    def identity(self) -> Array:
        """(H, H)."""
        return self.layout.backend.eye(self.n_components)

    def weighted_sum(self, values: Sequence[Array]) -> Array:
        """Σ ω_k value_k, from (B, M) per group to (B,)."""
        xp = self.layout.backend.xp
        parts = [xp.vecdot(s, v) for s, v in zip(self.shares, values, strict=True)]
        return sum(parts[1:], parts[0])


@dataclass(frozen=True)
class Network:
    """All modules, and the common variates that they are fitted to. Tuples run over groups."""

    parameters: tuple[Array, ...]
    """(B, M, P)."""
    heads: tuple[Array, ...]
    """(B, M, H, h + 1)."""
    mixing: Array
    """(B, H, H): the variates are this times the consensus."""
    offsets: tuple[Array | None, ...]
    """(B, M, H, 1): the variates' mean over a module's own rows, which it is not asked to fit.

    None where no block lacks a row.
    """
    loss: Array
    """(B,)."""


@dataclass(frozen=True)
class CrossProducts:
    """Mean cross-products of the last activations."""

    joint: Array
    """(B, Q, Q)."""
    own: Sequence[Array]
    """(B, M, h + 1, h + 1) per group."""

    def centring(self, index: int) -> Array:
        """The means of a group's activations over each module's rows, (B, M, 1, h)."""
        own = self.own[index]
        mass = own[..., -1:, -1:]
        return own[..., -1:, :-1] / namespace(own).where(mass > 0, mass, 1.0)


def moments(
    problem: Objective, parameters: Sequence[Array], bases: Sequence[Array] | None = None
) -> CrossProducts:
    """One pass. With `bases`, (B, M, h + 1, h + 1), of the activations in those coordinates."""
    xp = problem.layout.backend.xp
    n_members = parameters[0].shape[0]
    joint, *own = problem.sample.mean(partial(_cross_products, parameters, bases), n_members)
    joint = xp.broadcast_to(joint, (n_members, *joint.shape[1:]))
    start = 0
    for group in () if own else problem.layout.groups:
        count, size = group.n_modules, group.sizes[-1] + 1
        span = slice(start, start + count * size)
        square = xp.reshape(joint[:, span, span], (n_members, count, size, count, size))
        diagonal = xp.linalg.diagonal(xp.permute_dims(square, (0, 2, 4, 1, 3)))
        own.append(xp.permute_dims(diagonal, (0, 3, 1, 2)))
        start = span.stop
    return CrossProducts(joint, own)


def _cross_products(
    parameters: Sequence[Array], bases: Sequence[Array] | None, piece: Piece
) -> Sums:
    features = piece.features(parameters)
    if bases is not None:
        features = [piece.cast(b) @ values for b, values in zip(bases, features, strict=True)]
    return piece.cross_products(features)


def _whitenings(sums: CrossProducts, ridges: Sequence[Array], least: float) -> list[Array]:
    """(B, M, h, h + 1) per group: centres, then whitens under the covariance plus the ridge."""
    xp = namespace(sums.joint)
    whitenings = []
    for index, (own, ridge) in enumerate(zip(sums.own, ridges, strict=True)):
        means = sums.centring(index)
        values, vectors = eigh((own + ridge)[..., :-1, :-1] - own[..., :-1, -1:] * means)
        linear = vectors.mT * (xp.where(values > least, values, xp.inf) ** -0.5)[..., None]
        whitenings.append(xp.concat([linear, -(linear @ means.mT)], axis=-1))
    return whitenings


@dataclass(frozen=True)
class Integrated:
    """The outcome of Step 2."""

    network: Network
    eigenvalues: Array
    """(B, H)."""
    covariances: Array
    """(B, K·H, K·H): of all outputs, over the rows that two modules share."""
    ranks: Array
    """(B, K): the dimensions that each module's activations span, with its ridge."""


def solve_heads(
    problem: Objective, parameters: Sequence[Array], sums: CrossProducts | None = None
) -> Network:
    """Step 2 of Algorithm II: the best heads and variates for fixed hidden weights."""
    sums = sums or moments(problem, parameters)
    whitenings = _whitenings(sums, problem.ridges, LEAST_RIDGE[problem.layout.dtype] / 2)
    return _integrate(problem, parameters, sums, whitenings)[0]


def finish(
    problem: Objective, parameters: Sequence[Array], kept: Array | None = None
) -> Integrated:
    """Step 2 to full accuracy, and under the stated penalties alone.

    Activations are collinear, and their cross-products square that. So a first pass whitens them
    roughly, and a second works in those coordinates.
    `kept` (B, H) picks other eigenvectors than the first.
    """
    xp = problem.layout.backend.xp
    rough = _whitenings(moments(problem, parameters), problem.ridges, 0.0)
    bases = []
    for whitening in rough:
        constant = xp.zeros_like(whitening[..., :1, :])
        constant[..., -1] = 1.0
        bases.append(xp.concat([whitening, constant], axis=-2))
    sums = moments(problem, parameters, bases)
    ridges = [b @ p.head @ b.mT for b, p in zip(bases, problem.penalties, strict=True)]
    whitenings = _whitenings(sums, ridges, _NOISE[problem.layout.dtype])
    network, eigenvalues = _integrate(problem, parameters, sums, whitenings, kept)
    heads = tuple(head @ basis for head, basis in zip(network.heads, bases, strict=True))
    return Integrated(
        Network(network.parameters, heads, network.mixing, network.offsets, network.loss),
        eigenvalues,
        block_product(network.heads, block_product(network.heads, sums.joint).mT),
        xp.concat([xp.count_nonzero(xp.any(w != 0, axis=-1), axis=-1) for w in whitenings], axis=1),
    )


def _integrate(
    problem: Objective,
    parameters: Sequence[Array],
    sums: CrossProducts,
    whitenings: Sequence[Array],
    kept: Array | None = None,
) -> tuple[Network, Array]:
    shapes = [whitening.shape[1:3] for whitening in whitenings]
    gram = block_product(whitenings, block_product(whitenings, sums.joint).mT)
    count = problem.n_components if kept is None else gram.shape[-1]
    result = integrate(gram, problem.unit_shares, count)
    values, coefficients = result.eigenvalues, result.coefficients
    if kept is not None:
        values, coefficients = (
            take_last(values[:, None, :], kept[:, None, :])[:, 0, :],
            take_last(coefficients, kept[:, None, :]),
        )
    parts = zip(unstack_modules(coefficients, shapes), whitenings, strict=True)
    heads = [part.mT @ whitening for part, whitening in parts]
    return network_of(problem, parameters, heads, values, sums.own, sums.joint.__matmul__), values


def network_of(
    problem: Objective,
    parameters: Sequence[Array],
    heads: Sequence[Array],
    eigenvalues: Array,
    own: Sequence[Array],
    joint_times: Callable[[Array], Array],
) -> Network:
    """From heads whose consensus is the variates times their `eigenvalues`."""
    xp = problem.layout.backend.xp
    mixing = problem.identity / xp.where(eigenvalues > 0, eigenvalues, xp.inf)[..., None]
    loss = problem.n_components - xp.sum(eigenvalues, axis=1) + hidden_penalty(problem, parameters)
    means = _offsets(problem, own, joint_times, heads, mixing)
    return Network(tuple(parameters), tuple(heads), mixing, means, loss)


def hidden_penalty(problem: Objective, parameters: Sequence[Array]) -> Array:
    parts = zip(problem.penalties, problem.layout.groups, parameters, strict=True)
    return problem.weighted_sum([penalty.on_hidden(group, v) for penalty, group, v in parts])


def consensus_weights(problem: Objective, heads: Sequence[Array]) -> Array:
    """(B, Q, H): from all activations to the consensus."""
    pairs = zip(problem.shares, heads, strict=True)
    return stack_modules([shares[..., None, None] * head.mT for shares, head in pairs])


def offsets(
    problem: Objective, sums: CrossProducts, heads: Sequence[Array], mixing: Array
) -> tuple[Array | None, ...]:
    return _offsets(problem, sums.own, sums.joint.__matmul__, heads, mixing)


def _offsets(
    problem: Objective,
    owns: Sequence[Array],
    joint_times: Callable[[Array], Array],
    heads: Sequence[Array],
    mixing: Array,
) -> tuple[Array | None, ...]:
    if not problem.layout.has_absent_rows:
        return (None,) * len(heads)
    xp = namespace(mixing)
    totals = joint_times(consensus_weights(problem, heads)) @ mixing.mT
    parts = unstack_modules(totals, [(head.shape[1], head.shape[3]) for head in heads])
    return tuple(
        part[..., -1:, :].mT / xp.where(own[..., -1:, -1:] > 0, own[..., -1:, -1:], 1.0)
        for part, own in zip(parts, owns, strict=True)
    )


def variates(piece: Piece, network: Network) -> list[Array]:
    """The common variates on a piece's rows, for each group: (B, M or 1, H, n)."""
    mixing = network.mixing[:, None, ...] * piece.layout.shares[..., None, None]
    parts = [
        piece.cast(mixing[:, group.span, ...] @ head) @ features
        for group, head, features in zip(
            piece.layout.groups, network.heads, piece.features(network.parameters), strict=True
        )
    ]
    return piece.common(parts)


def outputs(piece: Piece, network: Network) -> Array:
    """Of all modules, (B, K, H, n), in float64."""
    xp, pairs = (
        piece.layout.backend.xp,
        zip(network.heads, piece.features(network.parameters), strict=True),
    )
    return xp.astype(join([piece.cast(head) @ own for head, own in pairs], axis=1), xp.float64)


def residuals(
    piece: Piece, index: int, parameters: Array, head: Array, offset: Array | None, common: Array
) -> Array:
    """A group's outputs less their targets, (B, M, H, n)."""
    if offset is not None:
        head = namespace(head).concat([head[..., :-1], head[..., -1:] + offset], axis=-1)
    errors = piece.cast(head) @ piece.run(index, parameters)[1][-1]
    errors -= common
    return errors


def weighted(piece: Piece, index: int, values: Array) -> Array:
    weights = piece.module_weights[index]
    return values if weights is None else values * weights


def back_propagate(
    piece: Piece, index: int, parameters: Array, head: Array, errors: Array
) -> Array:
    """The misfit's gradient by the hidden weights, (B, M, P), from weighted residuals."""
    layers, activations = piece.run(index, parameters)
    if not layers:
        return parameters
    upstream = piece.cast(head.mT) @ errors
    steps = backward(piece.layout.groups[index], layers, activations, upstream)
    return flatten([inner_products(delta, inputs) for delta, inputs in steps][::-1])


def _misfit_gradients(network: Network, piece: Piece) -> Sums:
    sums = []
    for index, common in enumerate(variates(piece, network)):
        parameters, head = network.parameters[index], network.heads[index]
        errors = residuals(piece, index, parameters, head, network.offsets[index], common)
        sums.append(back_propagate(piece, index, parameters, head, weighted(piece, index, errors)))
    return tuple(sums)


def with_penalty(problem: Objective, index: int, parameters: Array, misfit: Array) -> Array:
    """From the misfit's gradient by a group's weights to g_k's by its parameters."""
    group = problem.layout.groups[index]
    penalty = problem.penalties[index].gradient(group, group.weights(parameters))
    return (misfit + penalty) * group.chain(parameters)


def gradients(problem: Objective, network: Network) -> list[Array]:
    """Of each g_k by its parameters. After Step 2, heads and variates may be taken as fixed."""
    function: Callable[[Piece], Sums] = partial(_misfit_gradients, network)
    misfits = problem.sample.mean(function, network.loss.shape[0])
    return [
        with_penalty(problem, index, network.parameters[index], misfit)
        for index, misfit in enumerate(misfits)
    ]
