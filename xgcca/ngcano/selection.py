"""`penalty="auto"`: weight decay chosen on held-out rows, along a warm-started path."""

from dataclasses import dataclass, replace

import numpy as np

from xgcca.ngcano.columns import rows_in_play
from xgcca.ngcano.holdout import (
    Folds,
    Trial,
    agreement,
    held_out_trial,
    host_weights,
    kurtosis,
    on_folds,
    sample_and_folds,
    standard_error,
)
from xgcca.ngcano.training import (
    Batch,
    Parameters,
    all_patterns,
    minimise,
)
from xgcca.solvers.core.batch import choose, take_members
from xgcca.solvers.network.objective import Network, solve_heads
from xgcca_backends import Array, to_host

_LADDER = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
# Modules that span their few patterns can hardly overfit, so there a real decay must prove itself.
_PATTERN_LADDER = (1e-6, 1e-3)
_RIDGE_LADDER = (1e2, 1e1, 1.0, 1e-1, 1e-2, 1e-3)
_RUNG_ITERATIONS = 10
_RENEWAL = 0.3
# The networks replace linear GCCA only if they beat it by this many standard errors.
_EVIDENCE = 3.0


@dataclass(frozen=True)
class Validation:
    """What `penalty="auto"` found, as `NGCANO.validation_`.

    Agreement is the correlation between the scores of two blocks, averaged over components and
    over pairs by their block weights: 0 for none and 1 for perfect. Linear GCCA's is NaN for
    blocks too wide for it.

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
    rows, sample, folds = sample_and_folds(batch, groups)
    blueprints = batch.architecture.blueprints
    widest = max(blueprint.columns.with_ranks().coding.n_inputs for blueprint in blueprints)
    narrow = 2 * widest < (folds.n_units.min() if groups is None else sample.rows.n_rows)
    ladder: tuple[float, ...]
    if all(blueprint.is_linear for blueprint in blueprints):
        # The classical analyses are well defined without a penalty, unless a block is wide.
        ladder, may_be_linear = (0.0,) if narrow else _RIDGE_LADDER, False
    elif all_patterns(batch.architecture) is not None:
        ladder = _PATTERN_LADDER
    else:
        ladder = _LADDER if narrow or widest < 64 else (1e-1, 3e-2, *_LADDER)
    strength, trial, network, path = _follow_path(sample, automatic, folds, ladder)
    if sample.rows.n_rows < n_rows:
        # A fixed prior on the weights is a decay in inverse proportion to the rows.
        strength = strength * sample.rows.n_rows / len(rows_in_play(batch.rows.weights, n_rows))
    is_linear, reference = np.zeros(n_members, bool), np.full(n_members, np.nan)
    linear = linear.on_rows(rows) if linear is not None and narrow else None
    if linear is not None:
        rival, holds = _challenge(linear, trial, kurtosis(sample, network), folds)
        is_linear = holds & may_be_linear
        reference, trial = rival.value, choose(is_linear, rival, trial)
    error = standard_error(trial.influence, folds)
    return Selection(
        strength,
        is_linear,
        network.parameters,
        ladder,
        path,
        trial.value,
        error,
        reference,
        rows,
        linear,
    )


def _challenge(linear: Batch, challenger: Trial, tails: Array, folds: Folds) -> tuple[Trial, Array]:
    """Linear GCCA's trial, and whether it holds its place, (B,) booleans.

    Where either's variates have heavy tails (`tails` is the challenger's kurtosis), the agreement
    of new rows will rest on values beyond any yet seen, which a linear map follows and a bounded
    unit does not. The evidence must then be up to three times as strong.
    """
    batch = on_folds(linear, folds)
    network = _solve_linear(batch)
    trial = held_out_trial(batch, network, folds)
    first = _first_folds(network, batch, folds)
    evidence = _EVIDENCE * np.sqrt(np.clip(np.maximum(tails, kurtosis(linear, first)) / 3, 1, 9))
    error = standard_error(challenger.influence - trial.influence, folds)
    full_rank = to_host(first.mixing)[:, -1, -1] > 0
    return trial, full_rank & (challenger.value - trial.value <= evidence * error)


def _first_folds(network: Network, batch: Batch, folds: Folds) -> Network:
    n_members, n_folds, _ = folds.training.shape
    return take_members(network, range(0, n_members * n_folds, n_folds), batch.layout.backend)


def _solve_linear(batch: Batch) -> Network:
    n_members = 1 if batch.rows.weights is None else batch.rows.weights.shape[0]
    nothing = batch.architecture.start(0, 0, range(n_members))
    return solve_heads(batch.problem(), nothing)


def _follow_path(
    batch: Batch, automatic: Array, folds: Folds, ladder: tuple[float, ...]
) -> tuple[Array, Trial, Network, Array]:
    """Follow the ladder until agreement stops rising. Returns the chosen rung, and the path.

    A later rung must win by a standard error, since a short run overfits less than the full one
    will.
    """
    settings, backend = batch.settings, batch.layout.backend
    n_members, n_folds, _ = folds.training.shape
    copies = np.repeat(np.arange(n_members), n_folds).tolist()
    start = batch.architecture.start(settings.seed, 0, copies)
    batch, automatic = on_folds(batch, folds), take_members(automatic, copies, backend)
    problem, parameters = batch.problem(), start
    path: list[Array] = []
    going, rising = np.ones((2, n_members), bool)
    for rung in ladder:
        decay = batch.decay + rung * automatic
        problem = replace(problem, penalties=batch.architecture.penalties(decay, batch.forms))
        if path:
            # Units that a stronger decay has switched off or merged would never wake by themselves.
            parameters = tuple(
                v + _RENEWAL * first for v, first in zip(parameters, start, strict=True)
            )
        budgets = [_RUNG_ITERATIONS] * len(copies)
        parameters = minimise(problem, parameters, "accelerated", budgets, 0.0)[0]
        network = solve_heads(problem, parameters)
        trial = held_out_trial(batch, network, folds)
        settings.say(f"penalty {rung:g}: held-out agreement {trial.value[0]:.4f}")
        firsts = _first_folds(network, batch, folds)
        if not path:
            strength, best, kept = np.full(n_members, rung), trial, firsts
        path.append(np.where(going, trial.value, np.nan))
        error = standard_error(trial.influence - best.influence, folds)
        better = going & (trial.value > best.value + error)
        going &= (trial.value >= best.value - error) & (better | rising)
        rising = better | (len(path) == 1)
        strength, best = np.where(better, rung, strength), choose(better, trial, best)
        kept = choose(backend.asarray(better), firsts, kept)
        if not going.any():
            break
    return strength, best, kept, np.array(path)


def report(selection: Selection, batch: Batch, network: Network) -> Validation:
    """For a batch of one. Training agreement is taken on the rows that the selection used."""

    def training_agreement(sample: Batch, fitted: Network) -> float:
        return float(agreement(sample, fitted, host_weights(sample))[0][0])

    linear_training = np.nan
    if (linear := selection.linear_batch) is not None:
        linear_training = training_agreement(linear, _solve_linear(linear))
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
