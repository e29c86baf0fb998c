"""The statistics of a permutation test: eigenvalues of networks trained briefly from one start.

Statistic h is the largest eigenvalue whose variate is no harmonic of the observed variates before
h, less the penalty on the hidden weights. Each block's inputs first lose the linear combinations
that best give those variates, unless the block is a single variable. Every rearrangement, the
identity too, gets the same training under the same penalty, which keeps the test exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from xgcca.solvers.core.algebra import join, reciprocal
from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca.solvers.network.accelerated import accelerate
from xgcca.solvers.network.descent import Stop
from xgcca.solvers.network.harmonics import SUSPECT, novelty, smooth_functions
from xgcca.solvers.network.objective import Objective, hidden_penalty, outputs, solve_heads
from xgcca.solvers.network.samples import Held, Piece, hold
from xgcca.solvers.network.training.batches import Batch
from xgcca_backends import Array

_ITERATIONS = 20


def permuted_eigenvalues(
    batch: Batch, variates: Array, is_single: Sequence[bool]
) -> Callable[[Sequence[Rearrangement]], Array]:
    """From one rearrangement for each block to (B, H), given the observed `variates` (H, n).

    `is_single` marks the blocks that stand for one variable.
    """
    backend, xp = batch.layout.backend, batch.layout.backend.xp
    piece, order = hold(batch.layout, batch.rows).piece, batch.architecture.order
    deflates = backend.asarray([float(not is_single[block]) for block in order])
    roots = xp.sqrt(xp.max(piece.weights_by_module(), axis=1))
    variates, steps = xp.astype(variates, xp.float64), [partial(_eigenvalue, batch, piece, 1, None)]
    n_units = sum(blueprint.sizes[-1] for blueprint in batch.architecture.blueprints)
    for h in range(1, variates.shape[0]):
        basis = smooth_functions(variates[None, :h, :], roots, batch.rows.n_rows, SUSPECT.degree)
        count = min(4 * h + 6 if any(is_single) else 2, n_units)
        deflated = _deflated(piece, variates[:h, :], deflates)
        steps.append(partial(_eigenvalue, batch, deflated, count, basis))
    return lambda moves: xp.stack([step([moves[k] for k in order]) for step in steps], axis=1)


def _deflated(piece: Piece, variates: Array, deflates: Array) -> Piece:
    """The inputs less their parts along each module's linear fit to the `variates` (h, n).

    Removing the module's own scores would leave a curved function of them, from which a network
    could get them back.
    """
    xp, deflated = piece.layout.backend.xp, []
    for group, inputs, weights in zip(
        piece.layout.groups, piece.inputs, piece.module_weights, strict=True
    ):
        values = xp.astype(inputs, xp.float64)
        roots = 1.0 if weights is None else xp.sqrt(xp.astype(weights, xp.float64))
        linear = (variates * roots) @ xp.linalg.pinv(values * roots, rtol=1e-6) @ values
        slopes = (values * roots) @ xp.linalg.pinv(linear * roots, rtol=1e-6)
        slopes[..., -1, :] = 0.0
        deflated.append(piece.cast(values - deflates[group.span, None, None] * slopes @ linear))
    return replace(piece, inputs=tuple(deflated))


def _eigenvalue(
    batch: Batch, piece: Piece, n_outputs: int, basis: Array | None, moves: Sequence[Rearrangement]
) -> Array:
    layout, xp = batch.layout, batch.layout.backend.xp
    count, moved = max(move.n_members for move in moves), []
    for group, inputs in zip(layout.groups, piece.inputs, strict=True):
        pairs = zip(moves[group.span], xp.unstack(inputs, axis=1), strict=True)
        moved.append(join([move.apply(own)[:, None, ...] for move, own in pairs], axis=1))
    piece = replace(piece, inputs=tuple(moved))
    sample = Held(piece, batch.rows.total(layout.backend))
    penalties = batch.architecture.penalties(batch.decay, batch.forms)
    problem = Objective(layout, penalties, n_outputs, sample, sample, is_brief=True)
    start = batch.architecture.start(batch.settings.seed, 0, [0] * count)
    if batch.has_parameters:
        network = accelerate(problem, start, Stop([_ITERATIONS] * count))[0].network
    else:
        network = solve_heads(problem, start)
    if basis is None:
        return 1 - network.loss
    rooted = outputs(piece, network) * xp.sqrt(piece.weights_by_module())
    eigenvalues = reciprocal(xp.linalg.diagonal(network.mixing))
    is_new = novelty(rooted, layout.shares, basis) >= SUSPECT.least_novelty
    largest = xp.max(xp.where(is_new, eigenvalues, 0.0), axis=1)
    return largest - hidden_penalty(problem, network.parameters)
