"""`penalty="auto"`: weight decay chosen on held-out rows, along a warm-started path."""

from dataclasses import dataclass, replace

import numpy as np

from xgcca.ngcano.holdout import (
    Folds,
    Trial,
    agreement,
    held_out_trial,
    on_folds,
    split_rows,
    standard_error,
)
from xgcca.ngcano.training import Batch, Parameters, minimise, reweighted, settle_block_weights
from xgcca.solvers.network.members import choose, pick
from xgcca.solvers.network.objective import Network, solve_heads
from xgcca_backends import Array, to_host

MOST_ROWS = 12_000
LADDER = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
RIDGE_LADDER = (1e2, 1e1, 1.0, 1e-1, 1e-2, 1e-3)
RUNG_ITERATIONS = 12
RENEWAL = 0.3
# The networks replace linear GCCA only if they beat it by this many standard errors.
EVIDENCE = 2.0


@dataclass(frozen=True)
class Validation:
    """What `penalty="auto"` found, as `NGCANO.validation_`.

    Agreement is the correlation between the scores of two blocks, averaged over pairs and
    components: 0 for none and 1 for perfect. Linear GCCA's is NaN for blocks too wide for it.

    Attributes
    ----------
    training, held_out : float
        The agreement of the fit on its own rows, and that of fits like it on rows left out.
    linear_training, linear_held_out : float
        The same for linear GCCA.
    standard_error : float
        Of `held_out`.
    penalties, path : tuple of float
        The strengths of weight decay that were tried, and the networks' held-out agreement at each.
    linear : bool
        Whether the networks did not clearly beat linear GCCA, so that the fit is linear.

    Examples
    --------
    >>> import xgcca
    >>> report = xgcca.NGCANO().fit(xgcca.datasets.make_nonlinear(400).blocks).validation_
    >>> report.held_out > report.linear_held_out
    True
    """

    training: float
    held_out: float
    linear_training: float
    linear_held_out: float
    standard_error: float
    penalties: tuple[float, ...]
    path: tuple[float, ...]
    linear: bool


@dataclass(frozen=True)
class Selection:
    """For each of B members. Host arrays, apart from the parameters."""

    strength: Array
    linear: Array
    """Booleans: whether linear GCCA takes the networks' place."""
    parameters: Parameters
    """From the first fold, at the chosen strength."""
    ladder: tuple[float, ...]
    path: Array
    """(rungs, B). NaN where a member had stopped."""
    held_out: Array
    standard_error: Array
    reference: Array
    """Linear GCCA's held-out agreement."""
    rows: Array | slice
    """The rows that were used."""
    linear_batch: Batch | None
    """Linear GCCA on those rows."""


def select(
    batch: Batch, automatic: Array, linear: Batch | None, may_be_linear: bool, groups: Array | None
) -> Selection:
    """Choose the decay to add where `automatic` (B, K) is 1, and compare with `linear`."""
    n_members, n_rows = batch.decay.shape[0], batch.rows.n_rows
    most = min(MOST_ROWS, batch.rows_that_fit())
    rows = slice(0, n_rows) if n_rows <= most else np.sort(batch.shuffled_rows(most))
    sample = batch.on_rows(rows)
    folds = split_rows(sample, None if groups is None else groups[rows], n_members)
    blueprints = batch.architecture.blueprints
    narrow = (
        2 * max(b.columns.with_ranks().coding.n_inputs for b in blueprints) < folds.n_units.min()
    )
    if any(not blueprint.is_linear for blueprint in blueprints):
        ladder: tuple[float, ...] = LADDER
    else:
        # The classical analyses are well defined without a penalty, unless a block is wide.
        ladder, may_be_linear = (0.0,) if narrow else RIDGE_LADDER, False
    strength, trial, parameters, path = _follow_path(sample, automatic, folds, ladder)
    if isinstance(rows, np.ndarray) and len(rows) == most:
        # A fixed prior on the weights is a decay in inverse proportion to the rows.
        strength = strength * most / n_rows
    is_linear, reference = np.zeros(n_members, bool), np.full(n_members, np.nan)
    linear = linear.on_rows(rows) if linear is not None and narrow else None
    if linear is not None:
        on_training, network = _solve_linear(on_folds(linear, folds))
        rival = held_out_trial(on_training, network, folds)
        error = standard_error(trial.influence - rival.influence, folds)
        full_rank = (to_host(network.mixing)[:, -1, -1] > 0).reshape(n_members, -1).any(axis=1)
        is_linear = may_be_linear & full_rank & (trial.value - rival.value <= EVIDENCE * error)
        reference, trial = rival.value, choose(is_linear, rival, trial)
    error = standard_error(trial.influence, folds)
    return Selection(
        strength, is_linear, parameters, ladder, path, trial.value, error, reference, rows, linear
    )


def _solve_linear(batch: Batch) -> tuple[Batch, Network]:
    n_members = 1 if batch.rows.weights is None else batch.rows.weights.shape[0]
    nothing = batch.architecture.start(0, 0, range(n_members))
    if batch.settings.robust:
        batch = settle_block_weights(batch, nothing)[0]
    return batch, solve_heads(batch.problem(), nothing)


def _follow_path(
    batch: Batch, automatic: Array, folds: Folds, ladder: tuple[float, ...]
) -> tuple[Array, Trial, Parameters, Array]:
    """Descend the ladder until agreement falls. Returns the best rung, and the path."""
    settings, backend = batch.settings, batch.layout.backend
    n_members, n_folds, _ = folds.training.shape
    copies = np.repeat(np.arange(n_members), n_folds).tolist()
    start = batch.architecture.start(settings.seed, 0, copies)
    batch, automatic = on_folds(batch, folds), pick(automatic, copies, backend)
    problem, parameters = batch.problem(), start
    path: list[Array] = []
    going = np.ones(n_members, bool)
    for rung in ladder:
        decay = batch.decay + rung * automatic
        problem = replace(problem, penalties=batch.architecture.penalties(decay, batch.forms))
        if path:
            # Units that a stronger decay has switched off or merged would never wake by themselves.
            parameters = tuple(
                v + RENEWAL * first for v, first in zip(parameters, start, strict=True)
            )
        budgets = [RUNG_ITERATIONS] * len(copies)
        parameters = minimise(problem, parameters, "accelerated", budgets, 0.0)[0]
        trial = held_out_trial(batch, solve_heads(problem, parameters), folds)
        settings.say(f"penalty {rung:g}: held-out agreement {trial.value[0]:.4f}")
        firsts = pick(parameters, range(0, len(copies), n_folds), backend)
        if not path:
            strength, best, kept = np.full(n_members, rung), trial, firsts
        path.append(np.where(going, trial.value, np.nan))
        better = going & (trial.value > best.value)
        going &= trial.value >= best.value - standard_error(trial.influence - best.influence, folds)
        strength, best = np.where(better, rung, strength), choose(better, trial, best)
        kept = choose(backend.asarray(better), firsts, kept)
        if not going.any():
            break
        if settings.robust:
            batch = reweighted(batch, problem, parameters)
            problem = batch.problem()
    return strength, best, kept, np.array(path)


def report(selection: Selection, batch: Batch, network: Network) -> Validation:
    """For a batch of one. Training agreement is taken on the rows that the selection used."""

    def training_agreement(sample: Batch, fitted: Network) -> float:
        weights = sample.rows.weights
        weights = np.ones((1, sample.rows.n_rows)) if weights is None else to_host(weights)
        return float(agreement(sample, fitted, weights)[0][0])

    linear_training = np.nan
    if selection.linear_batch is not None:
        linear_training = training_agreement(*_solve_linear(selection.linear_batch))
    return Validation(
        training_agreement(batch.on_rows(selection.rows), network),
        float(selection.held_out[0]),
        linear_training,
        float(selection.reference[0]),
        float(selection.standard_error[0]),
        selection.ladder[: len(selection.path)],
        tuple(selection.path[:, 0].tolist()),
        bool(selection.linear[0]),
    )
