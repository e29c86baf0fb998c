"""Holding rows out: the folds, fits on them, and their agreement on the rows left out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from xgcca.solvers.core.agreement import agreement, agreement_with_influence, block_correlations
from xgcca.solvers.core.folds import Folds, HeldOut, units_by_key
from xgcca.solvers.network.accelerated import accelerate
from xgcca.solvers.network.descent import Stop
from xgcca.solvers.network.objective import CrossProducts, Network, moments, outputs
from xgcca.solvers.network.samples import Held, PatternTable, Piece, hold
from xgcca.solvers.network.tracking import follow_heads
from xgcca.solvers.network.training.batches import Batch, Parameters, RowSample
from xgcca_backends import Array, to_host

_MOST_ROWS = 12_000
N_FOLDS = 4
# Folds are used until this many distinct rows have been held out.
_ENOUGH_HELD_OUT = 500


@dataclass(frozen=True)
class Holdout:
    """All rows or a sample of them, and how each member splits those into folds."""

    rows: RowSample | None
    folds: Folds
    n_distinct: Array
    """(B,): the rows that differ."""

    @classmethod
    def of(cls, batch: Batch, groups: Array | None) -> Self:
        """Rows are dealt out by their content, so that their order is immaterial.

        Copies of a row, from a bootstrap or written as a weight, stay together. Only where every
        block has few patterns are equal rows taken for different individuals.
        """
        rows, seed = batch.up_to(_MOST_ROWS), batch.settings.seed
        batch, rng = batch.on_rows(rows), np.random.default_rng(seed)
        weights, is_table = batch.host_weights, batch.architecture.patterns is not None
        # Weights that are not whole numbers are not counts: each row is then one individual.
        are_counts = is_table and groups is None and not (weights % 1).any()
        if groups is not None:
            keys = rng.permutation(groups.max() + 1)[groups if rows is None else groups[rows[0]]]
        elif is_table and not are_counts:
            keys = rng.permutation(batch.rows.n_rows)
        else:
            keys = _content_keys(batch)
        units = units_by_key(keys, weights)
        if are_counts:
            folds = Folds.dealt_singly(units, weights, N_FOLDS, seed)
        else:
            folds = Folds.dealt(units, weights, N_FOLDS)
        if (fewest := folds.n_individuals.min()) < (2 * N_FOLDS if groups is None else 2):
            raise ValueError(
                "penalty='auto' and block_weights='robust' hold rows out, and there are only "
                f"{fewest:.0f} {'distinct rows' if groups is None else 'group'}. Give numbers."
            )
        n_distinct = folds.n_individuals if groups is None else (weights > 0).sum(axis=1)
        return cls(rows, folds.enough(_ENOUGH_HELD_OUT), n_distinct)


def _content_keys(batch: Batch) -> Array:
    """A random projection of each row's inputs, (B, n). Equal rows get equal keys."""
    layout, keys = replace(batch.layout, dtype="float64"), 0.0
    backend, piece = layout.backend, hold(layout, batch.rows).piece
    for index, group in enumerate(layout.groups):
        direction = batch.architecture.direction(index, batch.settings.seed, batch.places)
        projected = (direction @ piece.inputs[index])[..., 0, :]
        if piece.present is not None:
            projected = projected * piece.present[:, group.span, :]
        keys = keys + backend.xp.sum(projected, axis=1)
    return to_host(keys)


class FoldFits:
    """A batch on the folds of a holdout. Member b's fold f is member b·F + f here."""

    def __init__(self, batch: Batch, holdout: Holdout) -> None:
        self.folds, backend = holdout.folds, batch.layout.backend
        self.sample = batch.on_rows(holdout.rows)
        if batch.is_large:
            # Single precision is ample for a choice.
            self.sample = replace(self.sample, layout=replace(batch.layout, dtype="float32"))
        folded = self.sample.members(self.by_fold(np.arange(len(batch))).tolist())
        training, self.held_out = (
            backend.asarray(weights.reshape(len(folded), -1), "float64")
            for weights in (self.folds.training, self.folds.held_out)
        )
        self.batch = replace(folded, rows=replace(folded.rows, weights=training))
        self.problem = replace(self.batch.problem(), is_brief=self.batch.has_parameters)

    def by_fold(self, values: Array) -> Array:
        """From (B, …) to (B·F, …), on the host."""
        return np.repeat(values, len(self.folds), axis=0)

    @cached_property
    def piece(self) -> Piece:
        """The rows themselves, in memory."""
        passes = self.problem.sample
        if isinstance(passes, Held) and not isinstance(passes.piece, PatternTable):
            return passes.piece
        return hold(self.batch.layout, self.batch.rows).piece

    @cached_property
    def _fixed_sums(self) -> CrossProducts:
        return moments(self.problem, self.batch.start())

    def train(
        self, strength: Array, start: Parameters, near: Network | None, budgets: Array
    ) -> Network:
        """Under an automatic decay of `strength` (B,), for `budgets` (B,) iterations."""
        batch = self.batch.with_decay(self.by_fold(strength))
        penalties = batch.architecture.penalties(batch.decay, batch.forms)
        problem = replace(self.problem, penalties=penalties)
        if not batch.has_parameters:
            return follow_heads(problem, start, near, self._fixed_sums)
        stop = Stop(self.by_fold(budgets).tolist(), 0.0, batch.settings.monitor)
        return accelerate(problem, start, stop, near)[0].network

    def outputs(self, network: Network) -> Array:
        """(B·F, K, H, n)."""
        return outputs(self.piece, network)

    def _scores(self, values: Array) -> tuple[list[Array], Array, list[Array] | None]:
        xp, present = self.batch.layout.backend.xp, self.batch.rows.present
        scores = [block.mT for block in xp.unstack(values, axis=1)]
        return scores, self.held_out, None if present is None else list(xp.unstack(present[0, ...]))

    @property
    def links(self) -> Array:
        """(B·F or 1, K, K): a pair of blocks weighs ω_k ω_l."""
        shares = self.batch.layout.shares
        return shares[:, :, None] * shares[:, None, :]

    def agreement(self, values: Array) -> HeldOut:
        """Of `outputs`, on the rows held out."""
        results = agreement_with_influence(*self._scores(values), None, self.links)
        return self.folds.pooled(*map(to_host, results))

    def agreement_in_training(self, network: Network) -> float:
        """On all the rows, of the network of a batch of one."""
        scores, _, present = self._scores(self.outputs(network))
        correlations = block_correlations(scores, self.sample.rows.weights, present)
        return float(to_host(agreement(correlations, correlations, self.links))[0])

    def correlations(self, values: Array) -> Array:
        """(B·F, H, K, K) between `outputs`, on the rows held out."""
        return block_correlations(*self._scores(values))
