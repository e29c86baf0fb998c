"""`penalty="auto"`: what to fit on all rows, as held-out rows decide it for each member.

Wide blocks are reduced if linear GCCA loses little by that. Networks are then tuned, and replace
linear GCCA only if they clearly beat it. Where one of their variates is a harmonic, networks with
spare outputs look for a factor that it has displaced.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xgcca.solvers.core.agreement import agreement
from xgcca.solvers.core.algebra import reciprocal
from xgcca.solvers.core.batch import take_members
from xgcca.solvers.network.harmonics import PLAIN, SUSPECT, Standard, harmonics_among
from xgcca.solvers.network.samples import Piece
from xgcca.solvers.network.training.batches import Batch, Parameters, rows_in_play
from xgcca.solvers.network.training.holdout import Holdout
from xgcca.solvers.network.training.path import Tuned, tune
from xgcca_backends import Array, to_host

# A more elaborate model must win by this many standard errors.
_EVIDENCE = 3.0
# More components than this are a representation of the data, in which curves have their place.
_MOST_FACTORS = 8
# Principal components serve if linear GCCA keeps this share of its agreement on them.
_KEPT_AGREEMENT = 0.9


class Rivals(NamedTuple):
    """The same inputs under the modules that were asked for, and under linear ones."""

    networks: Batch
    linear: Batch | None

    def members(self, members: list[int]) -> Self:
        linear = None if self.linear is None else self.linear.members(members)
        return type(self)(self.networks.members(members), linear)


@dataclass(frozen=True)
class Choice:
    """Some members, ready to be trained on all rows."""

    batch: Batch
    start: Parameters | None = None
    budget: int | None = None
    rows_seen: int = 0
    n_factors: Array | None = None
    """(B,): where there are spare outputs, how many variates are to be no harmonics."""


@dataclass(frozen=True)
class Evidence:
    """What the held-out rows showed for the first member."""

    chosen: Tuned
    networks: Tuned
    linear: Tuned | None


def select(
    whole: Rivals, reduced: Rivals | None, may_be_linear: bool, groups: Array | None
) -> tuple[list[Choice], Evidence]:
    holdout = Holdout.of((reduced or whole).networks, groups)
    linear = None if whole.linear is None else tune(whole.linear, holdout, 1.0)
    if reduced is None or reduced.linear is None:
        return _contest(whole, linear, holdout, may_be_linear)
    few = tune(reduced.linear, holdout, 1.0)
    if linear is None:
        linear, suffices = few, few.held_out.value > _EVIDENCE * few.error()
    else:
        least = _KEPT_AGREEMENT * linear.held_out.value - linear.error(few.held_out)
        reduced, suffices = reduced._replace(linear=whole.linear), few.held_out.value >= least
    if suffices.all():
        return _contest(reduced, linear, holdout, may_be_linear)
    results = [
        select(rivals.members(np.flatnonzero(mask).tolist()), None, may_be_linear, groups)
        for rivals, mask in [(whole, ~suffices), (reduced, suffices)]
        if mask.any()
    ]
    return [choice for choices, _ in results for choice in choices], results[0][1]


def _contest(
    rivals: Rivals, linear: Tuned | None, holdout: Holdout, may_be_linear: bool
) -> tuple[list[Choice], Evidence]:
    batch, count = rivals.networks, rivals.networks.settings.n_components
    networks = tune(batch, holdout, _EVIDENCE)

    def loses(tuned: Tuned) -> Array:
        if linear is None or not may_be_linear or batch.layout.is_linear:
            return np.zeros(len(batch), bool)
        return _linear_holds(linear, tuned)

    is_linear, is_wider = loses(networks), np.zeros(len(batch), bool)
    options: list[tuple[Batch, Tuned, Array | None]] = [(batch, networks, None)]
    spare = min(2 * count + 4, sum(own.sizes[-1] for own in batch.architecture.blueprints))
    if networks.budget is not None and 1 < count <= _MOST_FACTORS and not is_linear.all():
        harmonics = _harmonics(networks, holdout, count, PLAIN)[:: len(holdout.folds)]
        if (wanted := harmonics.any(axis=1) & ~is_linear).any() and spare > count:
            # Further harmonics would draw the spare outputs to ever weaker decays.
            least = np.where(wanted, networks.strength, np.inf)
            wider = tune(batch.with_outputs(spare), holdout, _EVIDENCE, least)
            wider, n_factors = _without_harmonics(wider, holdout, count)
            is_wider = wanted & (n_factors > (~harmonics).sum(axis=1))
            is_linear |= is_wider & loses(wider)
            options.append((batch.with_outputs(spare), wider, n_factors))
    if linear is not None and rivals.linear is not None:
        options.append((rivals.linear, linear, None))
    winners = np.where(is_linear, len(options) - 1, is_wider)
    choices = [
        _choice(own, tuned, holdout, n_factors, members)
        for place, (own, tuned, n_factors) in enumerate(options)
        if (members := np.flatnonzero(winners == place).tolist())
    ]
    tried = options[int(is_wider[0])][1]
    return choices, Evidence(
        options[winners[0]][1], tried, linear if batch.has_parameters else networks
    )


def _choice(
    batch: Batch, tuned: Tuned, holdout: Holdout, n_factors: Array | None, members: list[int]
) -> Choice:
    """Each member goes on from its first fold."""
    n_rows, strength = tuned.fits.sample.rows.n_rows, tuned.strength
    if holdout.rows is not None:
        # A fixed prior on the weights is a decay in inverse proportion to the rows.
        strength = strength * n_rows / len(rows_in_play(batch.rows.weights, batch.rows.n_rows))
    firsts = [member * len(holdout.folds) for member in members]
    return Choice(
        batch.with_decay(strength).members(members),
        take_members(tuned.network.parameters, firsts, batch.layout.backend),
        tuned.budget,
        n_rows,
        None if n_factors is None else n_factors[members],
    )


def _linear_holds(linear: Tuned, networks: Tuned) -> Array:
    """(B,) booleans. The noise of a linear fit does not count against the networks.

    Where blocks share heavy tails, the agreement of new rows will rest on values beyond any yet
    seen, which a linear map follows and a bounded unit does not. The evidence must then be up to
    three times as strong.
    """
    tails = np.maximum(_shared_kurtosis(linear), _shared_kurtosis(networks))
    error = np.minimum(networks.error(), networks.error(linear.held_out))
    needed = _EVIDENCE * np.sqrt(np.clip(tails / 3, 1, 9)) * error
    has_rank = to_host(linear.network.mixing)[:: len(linear.fits.folds), -1, -1] > 0
    return has_rank & (networks.held_out.value - linear.held_out.value <= needed)


def _shared_kurtosis(tuned: Tuned) -> Array:
    """(B,): the mean E z_k² z_l² of two blocks' standard scores, where it is greatest."""
    fits, xp = tuned.fits, tuned.fits.batch.layout.backend.xp
    squares, weights = fits.outputs(tuned.network) ** 2, _all_rows(tuned).weights_by_module()
    rows = xp.max(weights, axis=1)
    variances = xp.vecdot(squares, weights) * reciprocal(xp.sum(weights, axis=-1))
    held = xp.sign(weights) * fits.batch.layout.shares[:, :, None, None]

    def between(values: Array) -> Array:
        return xp.vecdot(xp.sum(values, axis=1) ** 2 - xp.sum(values**2, axis=1), rows)

    ratios = between(held * squares * reciprocal(variances)[..., None]) * reciprocal(between(held))
    return to_host(ratios)[:: len(fits.folds)].max(axis=1)


def _all_rows(tuned: Tuned) -> Piece:
    """The rows of the folds, whether trained on or not."""
    backend, fits = tuned.fits.batch.layout.backend, tuned.fits
    return replace(fits.piece, weights=backend.asarray(fits.by_fold(fits.folds.weights), "float64"))


def _harmonics(tuned: Tuned, holdout: Holdout, count: int, standard: Standard) -> Array:
    """(B·F, outputs) booleans."""
    values, weights = tuned.fits.outputs(tuned.network), _all_rows(tuned).weights_by_module()
    shares = tuned.fits.batch.layout.shares
    return to_host(
        harmonics_among(values, shares, weights, int(holdout.n_distinct.min()), count, standard)
    )


def _without_harmonics(tuned: Tuned, holdout: Holdout, count: int) -> tuple[Tuned, Array]:
    """The agreement of the best `count` outputs, and how many of them are real factors, (B,)."""
    fits, folds, backend = tuned.fits, holdout.folds, tuned.fits.batch.layout.backend
    values, harmonics = fits.outputs(tuned.network), _harmonics(tuned, holdout, count, SUSPECT)
    each = agreement(fits.correlations(values)[:, :, None, ...], None, fits.links[:, None, ...])
    n_held_out = folds.n_individuals[:, None] * folds.held_out[:, 0].sum(axis=1, keepdims=True)
    n_held_out = n_held_out / folds.weights.sum(axis=1, keepdims=True)
    is_real = to_host(each)[:: len(folds)] * np.sqrt(n_held_out) > _EVIDENCE
    n_factors = np.minimum((is_real & ~harmonics[:: len(folds)]).sum(axis=1), count)
    kept = backend.asarray(kept_outputs(harmonics, fits.by_fold(n_factors), count))
    index = backend.xp.broadcast_to(
        kept[:, None, :, None], (*values.shape[:2], count, values.shape[3])
    )
    held_out = fits.agreement(backend.xp.take_along_axis(values, index, axis=2))
    return replace(tuned, held_out=held_out), n_factors


def kept_outputs(harmonics: Array, n_factors: Array, count: int) -> Array:
    """(B, count) rising positions: the first `n_factors` that are no harmonics, then the first."""
    is_factor = ~harmonics & (np.cumsum(~harmonics, axis=1) <= n_factors[:, None])
    return np.sort(np.argsort(~is_factor, axis=1, kind="stable")[:, :count], axis=1)
