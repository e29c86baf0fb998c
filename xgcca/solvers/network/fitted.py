"""Fitted modules, and their outputs on any rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from xgcca.solvers.core.batch import map_arrays, move
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.network.coding import Coding, Encoder, encode
from xgcca.solvers.network.modules import forward, through
from xgcca.solvers.network.samples import Layout
from xgcca_backends import Array, backend_of, map_over_rows


@dataclass(frozen=True)
class Module:
    """One block's network in B members, in the form that `forward` takes, without padding."""

    coding: Coding
    layers: tuple[Array, ...]
    """(B, units + 1, inputs + 1)."""
    transfers: tuple[str, ...]
    straight: tuple[Array, ...] | None
    head: Array
    """(B, H, h + 1)."""

    def activations(
        self, encoder: Encoder, dtype: str, chunk: Array, aligned: Array | None = None
    ) -> list[Array]:
        xp = backend_of(chunk).xp
        precision = getattr(xp, dtype)
        inputs = encode([encoder], [chunk], [aligned], self.coding.n_inputs, precision)[:, 0, ...]
        layers = [xp.astype(layer, precision, copy=False) for layer in self.layers]
        return forward(layers, self.transfers, self.straight, inputs)

    def outputs(
        self, encoder: Encoder, dtype: str, chunk: Array, aligned: Array | None = None
    ) -> Array:
        """(B, H, n). NaN where an input is not finite, which a bounded unit would hide."""
        xp, activations = backend_of(chunk).xp, self.activations(encoder, dtype, chunk, aligned)
        outputs = xp.astype(self.head, activations[0].dtype, copy=False) @ activations[-1]
        return outputs + 0 * xp.sum(activations[0], axis=1, keepdims=True)

    def scores(self, rows: WeightedRows, block: int, has_gaps: bool) -> Array:
        """The outputs on every row of a block, (B, n, H)."""
        module, backend = move(self, rows.backend), rows.backend
        encoder, aligned = module.coding.on(rows, block, has_gaps)
        sizes = [self.coding.n_inputs, *(layer.shape[1] for layer in self.layers)]
        (outputs,) = map_over_rows(
            partial(_outputs_by_row, module, encoder, rows.dtype),
            [rows.sources[block], aligned],
            backend,
            row_bytes=int(32 * self.head.shape[0] * sum(sizes)),
        )
        return backend.xp.moveaxis(outputs, 0, 1)


def _outputs_by_row(
    module: Module, encoder: Encoder, dtype: str, chunk: Array, aligned: Array | None
) -> tuple[Array]:
    return (backend_of(chunk).xp.moveaxis(module.outputs(encoder, dtype, chunk, aligned), -1, 0),)


def extract_modules(
    layout: Layout,
    sizes: Sequence[Sequence[int]],
    parameters: Sequence[Array],
    heads: Sequence[Array],
) -> list[Module]:
    """From each group's parameters and heads, given each module's `sizes` without padding."""
    backend, xp, modules = layout.backend, layout.backend.xp, []
    codings = map_arrays(layout.of_members, tuple(own.coding for own in layout.encoders))

    def cut(array: Array, axis: int, size: int) -> Array:
        """Drop the padding, which stands before the constant."""
        if array.shape[axis] == size + 1:
            return array
        kept = backend.asarray([*range(size), array.shape[axis] - 1], "int64")
        return xp.take(array, kept, axis=axis)

    for group, values, head in zip(layout.groups, parameters, heads, strict=True):
        layers = group.layers(values, xp.float64)
        for place, own in enumerate(sizes[group.span]):
            module = Module(
                codings[group.first + place],
                tuple(
                    cut(cut(layer[:, place, ...], 1, own[depth + 1]), 2, own[depth])
                    for depth, layer in enumerate(layers)
                ),
                group.transfers,
                group.straight
                and tuple(
                    cut(mask[:, place, ...], 1, size)
                    for mask, size in zip(group.straight, own[1:], strict=True)
                ),
                cut(head[:, place, ...], 2, own[-1]),
            )
            modules.append(_on_columns(module))
    return modules


def _on_columns(module: Module) -> Module:
    """The module with weights on the block's columns, if they were on a basis."""
    if (basis := module.coding.basis) is None:
        return module
    first, *later = (*module.layers, module.head)
    *layers, head = through(first, basis), *later
    return replace(
        module, coding=replace(module.coding, basis=None), layers=tuple(layers), head=head
    )
