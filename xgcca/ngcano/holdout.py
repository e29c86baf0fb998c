"""Holding rows out: the folds, agreement on them, and its standard error."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from xgcca.ngcano.networks import evaluate, extract_modules
from xgcca.ngcano.training import Batch, all_patterns
from xgcca.solvers.network.objective import Network
from xgcca_backends import Array, to_host

_MOST_ROWS = 12_000
_N_FOLDS = 4
# Folds are used until this many distinct rows have been held out.
_ENOUGH_HELD_OUT = 500


@dataclass(frozen=True)
class Folds:
    """How each of B members splits the rows into F folds. Host arrays."""

    held_out: Array
    """(B, F, n): the weight that each fold holds out."""
    training: Array
    """(B, F, n)."""
    units: Array
    """(B, n): rows with the same number are one observation: a group, or copies of a row."""
    observations: Array
    """(B, F, n): by unit, the independent observations that a fold holds out of it."""
    n_units: Array
    """(B,): the independent observations in all."""


def host_weights(batch: Batch) -> Array:
    """(B or 1, n)."""
    rows = batch.rows
    return np.ones((1, rows.n_rows)) if rows.weights is None else to_host(rows.weights)


def sample_and_folds(batch: Batch, groups: Array | None) -> tuple[Array | slice, Batch, Folds]:
    """All rows or a sample of them, the batch on those, and their folds."""
    n_rows, most = batch.rows.n_rows, min(_MOST_ROWS, batch.most_sample_rows)
    rows = slice(0, n_rows) if n_rows <= most else np.sort(batch.shuffled_rows(most))
    sample = batch.on_rows(rows)
    return rows, sample, _split_rows(sample, None if groups is None else groups[rows])


def _split_rows(batch: Batch, groups: Array | None) -> Folds:
    """Split rows that are in memory.

    Rows are dealt out by their content, so their order is immaterial, and copies of a row (from a
    bootstrap, or written as a weight) stay together. Only where every block has few patterns are
    equal rows taken for different individuals.
    """
    rng, n_rows = np.random.default_rng(batch.settings.seed), batch.rows.n_rows
    weights = np.broadcast_to(host_weights(batch), (batch.decay.shape[0], n_rows))
    keys = _content_keys(batch) if groups is None else rng.permutation(groups.max() + 1)[groups]
    repeats = groups is None and all_patterns(batch.architecture) is not None
    if repeats and (weights % 1).any():
        # Such weights are not counts: each row is one individual.
        repeats, keys = False, rng.permutation(n_rows)
    units = np.zeros(weights.shape, int)
    counts = np.zeros((len(weights), _N_FOLDS, n_rows))
    for member, key in enumerate(np.broadcast_to(keys, weights.shape)):
        live = np.flatnonzero(weights[member])
        live = live[np.argsort(key[live])]
        units[member, live] = np.cumsum(np.diff(key[live], prepend=key[live[:1]]) > 1e-10)
        totals = np.bincount(units[member], weights[member])
        if repeats:
            dealer = np.random.default_rng(batch.settings.seed)
            dealt = dealer.multinomial(
                np.minimum(totals, 2.0**53).astype(int), [1 / _N_FOLDS] * _N_FOLDS
            )
        else:
            dealt = np.arange(len(totals))[:, None] % _N_FOLDS == np.arange(_N_FOLDS)
        counts[member, :, : len(totals)] = dealt.T
    by_unit = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    held_out = weights[:, None] * np.take_along_axis(counts / by_unit, units[:, None], axis=2)
    training = np.maximum(weights[:, None] - held_out, 0)
    n_units = counts.sum(axis=(1, 2))
    if n_units.min() < (2 if groups is not None else 2 * _N_FOLDS):
        raise ValueError(
            "penalty='auto' and block_weights='robust' hold rows out, and there are only "
            f"{n_units.min():.0f} {'distinct rows' if groups is None else 'group'}. Give numbers."
        )
    wanted = np.ceil(_ENOUGH_HELD_OUT * _N_FOLDS / n_units)
    held_out *= (np.arange(_N_FOLDS) < wanted[:, None])[..., None]
    used = slice(min(ceil(wanted.max()), _N_FOLDS))
    return Folds(held_out[:, used], training[:, used], units, counts[:, used], n_units)


def _content_keys(batch: Batch) -> Array:
    """A random projection of each row's inputs, (B, n). Equal rows get equal keys."""
    layout = replace(batch.layout, dtype="float64")
    backend, keys = layout.backend, 0.0
    for group, inputs in zip(layout.groups, layout.inputs(batch.rows.sources), strict=True):
        direction = np.random.default_rng(batch.settings.seed).standard_normal(group.sizes[0])
        projected = backend.asarray(direction) @ inputs[..., :-1, :]
        if batch.rows.present is not None:
            projected = projected * batch.rows.present[:, group.span, :]
        keys = keys + backend.xp.sum(projected, axis=1)
    return to_host(keys)


def _standard_outputs(batch: Batch, network: Network, weights: Array) -> tuple[Array, Array, Array]:
    """Outputs (B, K, H, n) standardised under `weights` (B, n), and 0 where a block is absent.

    They come with each row's share of the weight (B, n, 1) and each block's ω in it (B, K, 1, n).
    """
    layout, order = batch.layout, batch.architecture.order
    modules = extract_modules(batch.architecture, layout, network)
    by_module = [
        evaluate(modules[block], source, gaps, layout.backend, layout.dtype).mT
        for block, source, gaps in zip(order, batch.rows.sources, layout.gaps, strict=True)
    ]
    outputs = to_host(layout.backend.xp.stack(by_module, axis=1))
    present = np.ones((1, len(order), 1))
    if batch.rows.present is not None:
        present = to_host(batch.rows.present)
    within = weights[:, None] * present
    within = _ratio(within, within.sum(axis=2, keepdims=True))[..., None]
    centred = (outputs - outputs @ within) * present[:, :, None]
    variances = centred**2 @ within
    return (
        centred * np.where(variances > 1e-24, variances, np.inf) ** -0.5,
        _ratio(weights, weights.sum(axis=1, keepdims=True))[..., None],
        (present * to_host(layout.shares)[..., None])[:, :, None],
    )


def agreement(batch: Batch, network: Network, weights: Array) -> tuple[Array, Array]:
    """The agreement (B,) under `weights` (B, n), and each row's share of its error (B, n).

    It is the mean correlation over components and pairs of blocks, a pair weighing ω_k ω_l.
    """
    standard, share, omega = _standard_outputs(batch, network, weights)
    weighted = omega * standard
    products = weighted.sum(axis=1) ** 2 - (weighted**2).sum(axis=1)
    squares = (weighted * standard * (omega.sum(axis=1, keepdims=True) - omega)).sum(axis=1)
    scale = squares @ share
    correlations = _ratio(products @ share, scale)
    influence = _ratio(products - correlations * squares, scale).mean(axis=1) * share[..., 0]
    return correlations.mean(axis=(1, 2)), influence


def block_agreement(batch: Batch, network: Network, weights: Array) -> Array:
    """(B, K): each block's correlation with the consensus of the others, over the components."""
    standard, share, omega = _standard_outputs(batch, network, weights)
    others = ((omega * standard).sum(axis=1, keepdims=True) - omega * standard) * (omega > 0)
    pairs = [(standard, others), (standard, standard), (others, others)]
    products, own, rest = ((a * b @ share[:, None]).sum(axis=(2, 3)) for a, b in pairs)
    return _ratio(products, np.sqrt(own * rest))


def kurtosis(batch: Batch, network: Network) -> Array:
    """(B,): of the consensus on the batch's rows, in the component where it is greatest."""
    standard, share, omega = _standard_outputs(batch, network, host_weights(batch))
    squares = _ratio((omega * standard).sum(axis=1), omega.sum(axis=1)) ** 2
    return _ratio(squares**2 @ share, (squares @ share) ** 2).max(axis=(1, 2))


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


@dataclass(frozen=True)
class Trial:
    """The held-out agreement (B,) of one candidate, and each row's share of its error (B, F, n)."""

    value: Array
    influence: Array


def standard_error(influence: Array, folds: Folds) -> Array:
    variances = np.zeros(len(influence))
    for member, fold in np.ndindex(influence.shape[:2]):
        sums = np.bincount(folds.units[member], influence[member, fold], influence.shape[2])
        variances[member] += _ratio(sums**2, folds.observations[member, fold]).sum()
    return np.sqrt(variances)


def on_folds(batch: Batch, folds: Folds) -> Batch:
    n_members, n_folds, n_rows = folds.training.shape
    batch = batch.members(np.repeat(np.arange(n_members), n_folds).tolist())
    weights = batch.layout.backend.asarray(folds.training.reshape(-1, n_rows))
    return replace(batch, rows=replace(batch.rows, weights=weights))


def held_out_trial(batch: Batch, network: Network, folds: Folds) -> Trial:
    shape = folds.held_out.shape
    values, influence = agreement(batch, network, folds.held_out.reshape(-1, shape[2]))
    sizes = folds.held_out.sum(axis=2)
    parts = _ratio(sizes, sizes.sum(axis=1, keepdims=True))
    return Trial(
        (values.reshape(shape[:2]) * parts).sum(axis=1), influence.reshape(shape) * parts[..., None]
    )
