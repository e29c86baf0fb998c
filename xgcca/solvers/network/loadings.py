"""Correlations between the modules' inputs, before any basis, and the common variates."""

from collections.abc import Callable, Sequence
from functools import partial

from xgcca.solvers.network.modules import stack_modules
from xgcca.solvers.network.objective import Objective, weighted
from xgcca.solvers.network.samples import Layout, ModuleRows, Piece, Streamed, Sums
from xgcca_backends import Array, inner_products, namespace

VariatesOnRows = Callable[[Piece], list[Array]]
"""On a piece's rows, for each group: (B, M or 1, H, n)."""


def input_loadings(
    problem: Objective, rows: ModuleRows, variates: VariatesOnRows, n_members: int
) -> list[Array]:
    """(B, p, H) per module, over its own rows. A constant input gets 0."""
    layout, xp = problem.layout, problem.layout.backend.xp
    sums = problem.sample.mean(partial(_input_sums, variates), n_members)
    products, squares = sums[::2], sums[1::2]
    masses = [xp.where(own[..., -1:, :] > 0, own[..., -1:, :], 1.0) for own in squares]
    # The variates have unit variance under the weights m, whose mean this is.
    held = layout.coverage(stack_modules(masses))
    of_columns: Sums = ()
    if any(encoder.coding.basis is not None for encoder in layout.encoders):
        streamed = Streamed(layout, rows, rows.total(layout.backend))
        of_columns = streamed.mean_of_chunks(partial(_column_sums, layout, variates), n_members)
    reduced, loadings = iter(of_columns), []
    for group, product, square, mass in zip(layout.groups, products, squares, masses, strict=True):
        for place, encoder in enumerate(layout.encoders[group.span]):
            if encoder.coding.basis is None:
                own = [part[:, place, : encoder.coding.n_inputs, :] for part in (product, square)]
            else:
                own = [next(reduced), next(reduced)]
            # Inputs are centred already.
            covariances, variances = (part / mass[:, place, ...] for part in own)
            loading = covariances / xp.sqrt(xp.where(variances > 1e-24, variances / held, xp.inf))
            loadings.append(loading / xp.where(xp.abs(loading) > 1, xp.abs(loading), 1.0))
    return loadings


def _sums(scaled: Array, values: Array, common: Array) -> Sequence[Array]:
    return inner_products(scaled, common), namespace(values).vecdot(scaled, values)[..., None]


def _input_sums(variates: VariatesOnRows, piece: Piece) -> Sums:
    pairs = enumerate(zip(piece.inputs, variates(piece), strict=True))
    return tuple(s for i, (x, common) in pairs for s in _sums(weighted(piece, i, x), x, common))


def _column_sums(layout: Layout, variates: VariatesOnRows, *chunks: Array | None) -> Sums:
    xp, piece, count = layout.backend.xp, layout.piece(*chunks), len(layout.encoders)
    weights = xp.unstack(piece.weights_by_module(), axis=1)
    sums: list[Array] = []
    common = [own for group in variates(piece) for own in xp.unstack(group, axis=1)]
    for module, encoder in enumerate(layout.encoders):
        if encoder.coding.basis is not None:
            values = layout.of_members(encoder.numbers(*chunks[2 + module :: count]))
            scaled = values * weights[module % len(weights)]
            sums += _sums(scaled, values, xp.astype(common[module % len(common)], xp.float64))
    return tuple(sums)
