"""The strength of an automatic penalty, and the length of training, chosen on held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from xgcca.solvers.core.batch import choose
from xgcca.solvers.core.folds import HeldOut
from xgcca.solvers.network.objective import Network, solve_heads
from xgcca.solvers.network.training.batches import Batch
from xgcca.solvers.network.training.holdout import FoldFits, Holdout
from xgcca_backends import Array

_DECAYS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
_WIDE_DECAYS = (1e-1, 3e-2, *_DECAYS)
# Modules that span their few patterns can hardly overfit, so there a real decay must prove itself.
_PATTERN_DECAYS = (1e-6, 1e-3)
_RIDGES = (1e2, 1e1, 3.0, 1.0, 0.3, 0.1, 1e-2, 1e-3)
_ITERATIONS = 10
_RENEWAL = 0.3
_LEAST_GAIN = 0.05
# Iterations on all rows, from a fit that held-out rows have passed.
_BUDGET, _LARGE_BUDGET = 30, 12


@dataclass(frozen=True)
class Tuned:
    """The best fits on the folds. Host arrays, apart from the network."""

    fits: FoldFits
    network: Network
    """Of B·F members."""
    strength: Array
    """(B,)."""
    held_out: HeldOut
    strengths: tuple[float, ...]
    path: Array
    """(strengths, B): the held-out agreement. NaN where a member had stopped."""
    budget: int | None = None
    """The iterations that are worth taking on all rows, if that is limited."""

    def error(self, other: HeldOut | None = None) -> Array:
        """(B,): the standard error of the agreement, or of its difference from another."""
        influence = self.held_out.influence
        return self.fits.folds.standard_error(influence - other.influence if other else influence)

    def training_agreement(self) -> float:
        """Of one member's linear fit to all the rows of its folds."""
        batch = self.fits.sample.with_decay(self.strength)
        network = solve_heads(batch.problem(), batch.start())
        return self.fits.agreement_in_training(network)

    def unless(
        self, is_better: Array, network: Network, strength: Array, found: HeldOut
    ) -> "Tuned":
        """With other fits in the members where they are better."""
        by_fold = self.fits.batch.layout.backend.asarray(self.fits.by_fold(is_better))
        return replace(
            self,
            network=choose(by_fold, network, self.network),
            strength=np.where(is_better, strength, self.strength),
            held_out=choose(is_better, found, self.held_out),
        )


def tune(batch: Batch, holdout: Holdout, evidence: float, least: Array | float = 0.0) -> Tuned:
    """Networks try no decay below `least`, which may be given for each member.

    Linear modules of narrow blocks are well defined without a penalty. They get one only if it
    wins by `evidence` standard errors.
    """
    fits, blueprints = FoldFits(batch, holdout), batch.architecture.blueprints
    widest = max(blueprint.columns.width for blueprint in blueprints)
    is_narrow = 2 * widest < holdout.n_distinct
    least = np.broadcast_to(least, len(batch))
    is_table = batch.architecture.patterns is not None
    if all(blueprint.is_linear for blueprint in blueprints):
        if is_narrow.all() and (is_table or batch.has_parameters):
            return _descend(fits, (0.0,), least)
        if batch.has_parameters:
            return _descend(fits, _RIDGES, least)
        return _best_ridge(fits, is_narrow, evidence)
    if is_table:
        return _descend(fits, _PATTERN_DECAYS, least)
    strengths = _DECAYS if is_narrow.all() or widest < 64 else _WIDE_DECAYS
    # A small group shows only under a weak decay, however flat the path is before that.
    return _prolong(
        _descend(fits, strengths, least, batch.outlying is not None), np.isfinite(least)
    )


def _best_ridge(fits: FoldFits, is_narrow: Array, evidence: float) -> Tuned:
    strengths = (*_RIDGES, 0.0) if is_narrow.any() else _RIDGES
    start, network, path = fits.batch.start(), None, []
    for ridge in strengths:
        strength = np.full(len(is_narrow), ridge)
        network = fits.train(strength, start, network, 0 * strength)
        found = fits.agreement(fits.outputs(network))
        path.append(found.value)
        if len(path) == 1:
            best = Tuned(fits, network, strength, found, strengths, np.empty(0))
        needed = best.held_out.value - (0 if ridge else evidence * best.error(found))
        best = best.unless(
            (found.value >= needed) & (is_narrow | bool(ridge)), network, strength, found
        )
        if fits.batch.settings.monitor.is_late:
            break
    return replace(best, strengths=strengths[: len(path)], path=np.array(path))


def _descend(
    fits: FoldFits, strengths: tuple[float, ...], least: Array, is_patient: bool = False
) -> Tuned:
    """Train briefly at each strength, from the last, until agreement stops rising.

    A later strength must win by a standard error, since a short run overfits less than a full one.
    """
    monitor, start = fits.batch.settings.monitor, fits.batch.start()
    parameters, network = start, None
    going = rising = np.isfinite(least)
    path: list[Array] = []
    for decay in strengths:
        going = going & (decay >= least)
        if path and (not going.any() or monitor.is_late):
            break
        strength = np.full(len(going), decay)
        network = fits.train(strength, parameters, network, _ITERATIONS * going)
        found = fits.agreement(fits.outputs(network))
        monitor.announce(f"penalty {decay:g}: held-out agreement {found.value[0]:.4f}")
        if not path:
            best = Tuned(fits, network, strength, found, strengths, np.empty(0))
        path.append(np.where(going, found.value, np.nan))
        gain, error = found.value - best.held_out.value, best.error(found)
        # Agreement that rests on a few far rows comes with a wider error of its own.
        doubt = np.maximum(fits.folds.standard_error(found.influence) - best.error(), 0)
        is_better = going & (gain > error + doubt)
        best = best.unless(is_better, network, strength, found)
        going = going & (
            gain >= -3 * error if is_patient else (gain >= -error) & (is_better | rising)
        )
        rising = is_better | (len(path) == 1)
        # Units that a stronger decay has switched off or merged would never wake by themselves.
        pairs = zip(network.parameters, start, strict=True)
        parameters = tuple(values + _RENEWAL * first for values, first in pairs)
    return replace(best, strengths=strengths[: len(path)], path=np.array(path))


def _prolong(best: Tuned, going: Array) -> Tuned:
    """Train on while agreement rises by a standard error, and by a share of what it lacks."""
    fits, settings = best.fits, best.fits.batch.settings
    for _ in range(0, settings.max_iter, _ITERATIONS):
        if not going.any() or settings.monitor.is_late:
            break
        start = best.network
        network = fits.train(best.strength, start.parameters, start, _ITERATIONS * going)
        found = fits.agreement(fits.outputs(network))
        settings.monitor.announce(f"training on: held-out agreement {found.value[0]:.4f}")
        gain = found.value - best.held_out.value
        is_rising = going & (gain > np.maximum(best.error(found), _LEAST_GAIN * (1 - found.value)))
        best = best.unless(going & (gain > 0), network, best.strength, found)
        going = is_rising
    is_chosen = np.array(best.strengths)[:, None] == best.strength
    budget = _LARGE_BUDGET if fits.batch.is_large else _BUDGET
    return replace(best, budget=budget, path=np.where(is_chosen, best.held_out.value, best.path))
