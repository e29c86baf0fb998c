"""Scores of any rows: a fixed matrix where one exists, else a replay of the deflation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Self

from xgcca.solvers.core.algebra import join, product
from xgcca.solvers.core.nuisance import centred_by_own_rows
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Standardiser, Standardising
from xgcca.solvers.linear.components import pairwise
from xgcca.solvers.linear.data.preprocessing import Prepared
from xgcca.solvers.linear.data.raw import RawRows
from xgcca_backends import Array, map_over_rows, namespace

# Blocks times components, beyond which a fit on complete rows keeps no covariance of them.
_MOST_PARTS = 500


@dataclass(frozen=True)
class BlockMap:
    """Arrays are (B, H, p), for the preprocessed block."""

    standardiser: Standardiser
    weights: Array
    rotations: Array
    """For the undeflated block. Under deflation by a superblock, just the weights."""
    deflators: Array | None = None
    """One row for each time that the block was deflated."""
    superblock_weights: Array | None = None
    superblock_rotations: Array | None = None
    boost: Array | None = None
    """(B, 1, 1): a block that lacks rows enters a superblock times √(N / its own N)."""


@dataclass(frozen=True)
class ScoreMap:
    blocks: tuple[BlockMap, ...]
    deflation: str = "scores"
    part_covariance: Array | None = None
    """(B, J, J, H, H). Without it, a block that a row lacks is its mean to the superblock."""

    @property
    def has_superblock(self) -> bool:
        return self.blocks[0].superblock_weights is not None

    def superblock_parts(self, prepared: Prepared) -> Array:
        """(B, H, J, m): what each block adds to the superblock's scores."""
        pairs = zip(prepared.operators, self.blocks, strict=True)
        parts = [operator.times(own.superblock_rotations)[:, :, None, :] for operator, own in pairs]
        return join(parts, axis=2)

    def for_absent_blocks(self, prepared: Prepared) -> Self:
        """With what a superblock needs to score the rows that lack some of its blocks."""
        if not self.has_superblock or not all(own.deflates_exactly for own in prepared.operators):
            return self
        size = len(self.blocks) * max(block.weights.shape[1] for block in self.blocks)
        if size > _MOST_PARTS and prepared.overlap is None:
            return self
        covariance = pairwise.part_covariance(self.superblock_parts(prepared), prepared.overlap)
        return replace(self, part_covariance=covariance)

    def scores(self, rows: WeightedRows, gaps: Sequence[bool] | None) -> list[Array | None]:
        """(B, n, H) per block, a superblock last.

        The rows' weights matter only to their centring within labels.
        """
        sources, present = rows.sources, rows.present
        masks = [
            None if has is None else has[None, None, :] for has in present or [None] * len(sources)
        ]
        given = [j for j, source in enumerate(sources) if source is not None]
        if gaps is not None and any(gaps):
            scores, common = self._replayed(rows, gaps, given)
        else:
            scores, common = self._direct(rows, masks, given)
        results = [scores[j].mT if j in scores else None for j in range(len(sources))]
        return results if common is None else [*results, common.mT]

    def _direct(
        self, rows: WeightedRows, masks: list[Array | None], given: list[int]
    ) -> tuple[dict[int, Array], Array | None]:
        scores, parts = {}, {}
        for j in given:
            block = self.blocks[j]
            rotations, count = block.rotations, block.rotations.shape[1]
            if block.superblock_rotations is not None:
                rotations = join([rotations, block.superblock_rotations], axis=1)
            both = _standardised_times(block.standardiser, rows, j, rotations)
            scores[j] = both[:, :count, :]
            if self.has_superblock:
                parts[j] = _masked(both[:, count:, :], masks[j])
        if not parts:
            return scores, None
        xp, common = rows.backend.xp, self._common(parts, rows)
        for j in given if self.deflation == "scores" else ():
            if (block := self.blocks[j]).deflators is not None:
                overlap = xp.tril(block.weights @ block.deflators.mT, k=-1)
                scores[j] = scores[j] - overlap @ common[:, :-1, :] / block.boost
        return scores, common

    def _common(self, parts: dict[int, Array], rows: WeightedRows) -> Array:
        """The superblock's scores (B, H, n), from the parts of the blocks that were given."""
        if self.part_covariance is None:
            return sum(part * self.blocks[j].boost for j, part in parts.items())
        if len(parts) == len(self.blocks) and rows.present is None:
            return sum(parts.values())
        has = [rows.presence(j) * float(j in parts) for j in range(len(self.blocks))]
        has = rows.backend.xp.concat(has)
        return pairwise.completed(sum(parts.values()), has, self.part_covariance)

    def _replayed(
        self, rows: WeightedRows, gaps: Sequence[bool], given: list[int]
    ) -> tuple[dict[int, Array], Array | None]:
        """A gap counts as 0 again after each deflation, so no one matrix serves every row."""
        views = {j: self.blocks[j].standardiser.on(rows, j, gaps[j]) for j in given}
        present = rows.present or [None] * len(gaps)
        sources = [own for j in given for own in (rows.sources[j], views[j].aligned, present[j])]
        cells = sum(prod(self.blocks[j].standardiser.scale.shape) for j in given)
        bare = {j: replace(view, aligned=None) for j, view in views.items()}
        results = map_over_rows(
            partial(self._replay, bare), sources, rows.backend, row_bytes=32 * cells
        )
        scores = [rows.backend.xp.moveaxis(own, 0, -1) for own in results]
        return dict(zip(given, scores, strict=False)), scores[-1] if self.has_superblock else None

    def _replay(self, views: dict[int, Standardising], *chunks: Array) -> tuple[Array, ...]:
        """(rows, B, H) for each block and then a superblock, from three chunks for each block."""
        xp, given = namespace(chunks[0]), list(views)
        values, observed, masks = {}, {}, {}
        for place, (j, view) in enumerate(views.items()):
            cells, aligned, masks[j] = chunks[3 * place : 3 * place + 3]
            values[j], cells = view(cells, aligned), xp.reshape(cells, (cells.shape[0], -1))
            observed[j] = xp.astype(cells == cells, xp.float64) if view.has_gaps else None
        scores: dict[int, list[Array]] = {j: [] for j in given}
        common: list[Array] = []
        own = dict(values) if self.deflation == "superblock" else values
        for h in range(max(block.weights.shape[1] for block in self.blocks)):
            now = (slice(None), slice(h, h + 1), slice(None))
            active = [j for j in given if h < self.blocks[j].weights.shape[1]]
            for j in active:
                scores[j].append(product(self.blocks[j].weights[now], own[j].mT))
            if self.has_superblock:
                shares = [(j, self.blocks[j].superblock_weights) for j in given]
                common.append(
                    sum(
                        _masked(product(w[now], values[j].mT), masks[j])
                        for j, w in shares
                        if w is not None
                    )
                )
            for j in active:
                deflators = self.blocks[j].deflators
                if deflators is not None and h < deflators.shape[1]:
                    score = common[h] if common and self.deflation != "weights" else scores[j][h]
                    values[j] = _masked(values[j] - score.mT * deflators[now], observed[j])
        results = [*scores.values(), *([common] if common else [])]
        return tuple(xp.moveaxis(join(parts, axis=1), -1, 0) for parts in results)


def _standardised_times(own: Standardiser, rows: WeightedRows, block: int, weights: Array) -> Array:
    """Scores (B, S, n) of weights (B, S, p). All that is removed is taken off the scores."""
    weights = weights * own.scale[:, None, :]
    raw = RawRows(rows.sources[block], own.origin, own.is_far, rows.backend, own.dtype)
    if (cells := rows.cells_of(block)) is None:
        scores = raw.times(weights, own.offset)
    else:
        scores = weights @ (cells - own.origin - own.offset[:, None, :]).mT
    if own.slopes is not None:
        scores -= (weights @ own.slopes.mT) @ own.centred_covariates(rows.covariates)
    return scores if rows.within is None else centred_by_own_rows(scores, rows, block)


def _masked(values: Array, mask: Array | None) -> Array:
    return values if mask is None else values * mask
