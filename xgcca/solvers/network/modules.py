"""Groups of like-shaped modules, and the passes forward and backward through their layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xgcca.solvers.network.transfers import TRANSFERS
from xgcca_backends import Array, namespace


@dataclass(frozen=True)
class Group:
    """M modules padded to one shape. Parameters (B, M, P) list each layer's rows in turn."""

    first: int
    """The position of its first module among all K."""
    n_modules: int
    sizes: tuple[int, ...]
    """The inputs, then each hidden layer's units, without the constant."""
    transfers: tuple[str, ...]
    free: Array
    """(1, M, P): 0.0 for padding and for absent connections, else 1.0."""
    squared: Array | None = None
    """(1, M, P): where the weight is the parameter's square, which keeps it from going negative."""
    straight: tuple[Array, ...] | None = None
    """Per layer, (1, M, units + 1, 1): the units that skip the transfer function."""

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.n_modules)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(units, inputs + 1) for inputs, units in pairwise(self.sizes)]

    @property
    def n_parameters(self) -> int:
        return int(self.free.shape[-1])

    def weights(self, parameters: Array) -> Array:
        if self.squared is None:
            return parameters
        return namespace(parameters).where(self.squared, parameters * parameters, parameters)

    def chain(self, parameters: Array) -> Array:
        """Each weight's derivative by its parameter."""
        if self.squared is None:
            return self.free
        return namespace(parameters).where(self.squared, 2 * parameters, self.free)

    def split(self, values: Array) -> list[Array]:
        """From (B, M, P) to one (B, M, units, inputs + 1) per layer."""
        return split(values, self.shapes)

    def layers(self, parameters: Array, dtype: Array) -> list[Array]:
        """The matrices that `forward` takes."""
        xp = namespace(parameters)
        return [
            xp.concat([layer, xp.zeros_like(layer[..., :1, :])], axis=-2)
            for layer in self.split(xp.astype(self.weights(parameters), dtype, copy=False))
        ]


def split(values: Array, shapes: Sequence[tuple[int, int]]) -> list[Array]:
    """Cut the last axis into matrices."""
    xp = namespace(values)
    matrices, start = [], 0
    for shape in shapes:
        stop = start + shape[0] * shape[1]
        matrices.append(xp.reshape(values[..., start:stop], (*values.shape[:-1], *shape)))
        start = stop
    return matrices


def flatten(matrices: Sequence[Array]) -> Array:
    """The inverse of `split`."""
    xp = namespace(matrices[0])
    flat = [xp.reshape(matrix, (*matrix.shape[:-2], -1)) for matrix in matrices]
    return flat[0] if len(flat) == 1 else xp.concat(flat, axis=-1)


def through(layer: Array, matrix: Array) -> Array:
    """A layer (B, units, a + 1) with its weights, but not its biases, times (B, a, b)."""
    xp = namespace(layer)
    weights = layer[..., :-1] @ matrix
    return xp.concat([weights, xp.broadcast_to(layer[..., -1:], (*weights.shape[:-1], 1))], axis=-1)


def forward(
    layers: Sequence[Array],
    transfers: Sequence[str],
    straight: Sequence[Array] | None,
    inputs: Array,
) -> list[Array]:
    """The inputs and each layer's activations, (…, size + 1, n).

    A layer is (…, units + 1, inputs + 1). Its last row only makes room for the constant.
    """
    xp = namespace(inputs)
    activations = [inputs]
    for depth, (layer, name) in enumerate(zip(layers, transfers, strict=True)):
        values = layer @ activations[-1]
        if straight is None:
            values = TRANSFERS[name].apply(values)
        else:
            nonlinear = TRANSFERS[name].apply(xp.asarray(values, copy=True))
            values = xp.where(straight[depth], values, nonlinear)
        values[..., -1, :] = 1.0
        activations.append(values)
    return activations


def times_slope(group: Group, depth: int, factor: Array, activations: Array) -> Array:
    """`factor` times the slopes of a layer's units. It may overwrite `factor`."""
    times = TRANSFERS[group.transfers[depth]].times_slope
    if group.straight is None:
        return times(factor, activations)
    xp = namespace(factor)
    return xp.where(
        group.straight[depth], factor, times(xp.asarray(factor, copy=True), activations)
    )


def backward(
    group: Group, layers: Sequence[Array], activations: Sequence[Array], upstream: Array
) -> Iterator[tuple[Array, Array]]:
    """From derivatives by the last activations to those by each layer's sums, last layer first.

    Each comes with the layer's inputs. `upstream` (B, M, h + 1, n) may be overwritten.
    """
    for depth in reversed(range(len(layers))):
        delta = times_slope(group, depth, upstream, activations[depth + 1])
        yield delta[..., :-1, :], activations[depth]
        if depth:
            upstream = layers[depth].mT @ delta


def block_product(blocks: Sequence[Array], matrix: Array) -> Array:
    """diag(blocks) @ matrix, for blocks (B, M, a, b) per group and a matrix (B, Σ M·b, c)."""
    xp = namespace(matrix)
    parts, start = [], 0
    for block in blocks:
        _, n_modules, _, size = block.shape
        rows = matrix[:, start : start + n_modules * size, :]
        parts.append(block @ xp.reshape(rows, (rows.shape[0], n_modules, size, -1)))
        start += n_modules * size
    return stack_modules(parts)


def stack_modules(parts: Sequence[Array]) -> Array:
    """From (B, M, a, c) per group to (B, Σ M·a, c)."""
    xp = namespace(parts[0])
    flat = [xp.reshape(part, (part.shape[0], -1, part.shape[-1])) for part in parts]
    if len(flat) == 1:
        return flat[0]
    n_members = max(part.shape[0] for part in flat)
    return xp.concat([xp.broadcast_to(part, (n_members, *part.shape[1:])) for part in flat], axis=1)


def unstack_modules(stacked: Array, shapes: Sequence[tuple[int, int]]) -> list[Array]:
    """The inverse of `stack_modules`, given each group's (M, a)."""
    xp = namespace(stacked)
    parts, start = [], 0
    for n_modules, size in shapes:
        rows = stacked[:, start : start + n_modules * size, :]
        parts.append(xp.reshape(rows, (rows.shape[0], n_modules, size, -1)))
        start += n_modules * size
    return parts
