"""Scores of any rows: a fixed matrix where one exists, else a replay of the deflation."""

from collections.abc import Sequence
from dataclasses import dataclass

from xgcca.solvers.core.algebra import join, product
from xgcca.solvers.linear.data.preprocessing import Standardiser, standardised_copy
from xgcca.solvers.linear.data.raw import RawRows
from xgcca_backends import Array, Backend, Source, namespace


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

    @property
    def has_superblock(self) -> bool:
        return self.blocks[0].superblock_weights is not None

    def scores(
        self,
        sources: Sequence[Source | None],
        present: Sequence[Array | None] | None,
        gaps: Sequence[bool] | None,
        backend: Backend,
    ) -> list[Array | None]:
        """(B, n, H) per block, a superblock last. To a superblock, an absent block is its mean."""
        masks = [
            None if has is None else has[None, None, :] for has in present or [None] * len(sources)
        ]
        given = [j for j, source in enumerate(sources) if source is not None]
        if gaps is not None and any(gaps):
            scores, common = self._replayed(sources, masks, gaps, given)
        else:
            scores, common = self._direct(sources, masks, given, backend)
        results = [scores[j].mT if j in scores else None for j in range(len(sources))]
        return results if common is None else [*results, common.mT]

    def _direct(
        self,
        sources: Sequence[Source],
        masks: list[Array | None],
        given: list[int],
        backend: Backend,
    ) -> tuple[dict[int, Array], Array | None]:
        scores, common = {}, None
        for j in given:
            block = self.blocks[j]
            standardiser, count = block.standardiser, block.rotations.shape[1]
            rotations = block.rotations
            if block.superblock_rotations is not None:
                rotations = join([rotations, block.superblock_rotations], axis=1)
            rotations = rotations * standardiser.scale[:, None, :]
            raw = RawRows(
                sources[j], standardiser.origin, standardiser.is_far, backend, standardiser.dtype
            )
            both = raw.times(rotations, standardiser.offset)
            scores[j] = both[:, :count, :]
            if self.has_superblock:
                share = _masked(both[:, count:, :] * block.boost, masks[j])
                common = share if common is None else common + share
        if self.deflation == "scores" and common is not None:
            xp = namespace(common)
            for j in given:
                block = self.blocks[j]
                if block.deflators is not None:
                    overlap = xp.tril(block.weights @ block.deflators.mT, k=-1)
                    scores[j] = scores[j] - overlap @ common[:, :-1, :] / block.boost
        return scores, common

    def _replayed(
        self,
        sources: Sequence[Source],
        masks: list[Array | None],
        gaps: Sequence[bool],
        given: list[int],
    ) -> tuple[dict[int, Array], Array | None]:
        """A gap counts as 0 again after each deflation, so no one matrix serves every row."""
        values, observed = {}, {}
        for j in given:
            values[j], observed[j] = standardised_copy(
                sources[j], self.blocks[j].standardiser, None, gaps[j]
            )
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
        joined = {j: join(parts, axis=1) for j, parts in scores.items()}
        return joined, join(common, axis=1) if common else None


def _masked(values: Array, mask: Array | None) -> Array:
    return values if mask is None else values * mask
