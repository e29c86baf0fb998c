"""The scores of the training rows or of others, and the one score that the blocks share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from xgcca.analysis.results import attribute, chosen_blocks, each_block, unlabelled
from xgcca.core.completion import standardised
from xgcca.core.protocol import Model
from xgcca.inputs import Dataset, labelling
from xgcca.inputs.dataset import Origin
from xgcca.inputs.settings import block_names
from xgcca.solvers.core.agreement import block_correlations
from xgcca.solvers.core.signs import agreeing
from xgcca_backends import Array, to_host


def common_scores(model: Any, blocks: Any = None, y: Any = None) -> Any:
    """Each row's position on the components that the blocks share.

    For GCCA and NGCANO these are the common variates, each with its eigenvalue as variance: in
    MCA, the coordinates of the individuals. For a model with a superblock they are its scores.
    Otherwise they are the mean of the blocks' standardised scores, less the response's.

    Parameters
    ----------
    model : fitted estimator, or a predictor or search around one
    blocks : list, dict or Blocks, optional
        Blocks of shape (n, ...), such as supplementary individuals. By default, the training rows.
    y : array-like of shape (n,), optional
        The response, where the common variates of a predictor are to use it as in training.

    Returns
    -------
    array or frame of shape (n, n_components)
        NaN in a row that has no block.

    Examples
    --------
    >>> import xgcca
    >>> items = xgcca.datasets.make_survey(300).blocks
    >>> model = xgcca.GCCA(2, levels="nominal").fit(items)
    >>> xgcca.common_scores(model, {name: x[:5] for name, x in items.items()}).shape
    (5, 2)
    """
    rows = ScoredRows.of(with_all_rows(model, "common_scores"), blocks, y)
    return labelling.by_row(rows.common, rows.origin)


def with_all_rows(source: Any, table: str) -> Model:
    """The model inside, if it has the training scores that a table is measured against."""
    model = Model.inside(source)
    model.fit_record.require_all_rows(table)
    return model


@dataclass(frozen=True)
class ScoredRows:
    """Some rows under a fitted model. Arrays are on the host, with NaN where a row is absent."""

    model: Model
    scores: list[Array | None]
    """(n, H_j) per block, a superblock last."""
    weights: Array
    origin: Origin
    data: Dataset | None = None
    """None for the training rows as the model keeps them."""
    is_training: bool = True
    cache: dict[int | None, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, blocks: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """The training rows, given again, get back their weights."""
        if blocks is None:
            scores = list(map(_doubles, each_block(model, "scores_").values()))
            return cls(model, scores, _weights(model.fit_record.weights, scores), model.origin)
        data = model.read_new(blocks, y, sample_weight)
        scores = list(map(_doubles, model.scores(data)))
        rows = cls(model, scores, _weights(data.weights, scores), data.origin, data, False)
        if (places := rows.places_in_training()) is None:
            return rows
        trained, same = np.append(rows.training.weights, 0.0)[places], rows
        if model.schema.within and sample_weight is None and (trained != 1).any():
            # The fit centred its labels under those weights.
            data = replace(data, weights=data.backend.asarray(trained))
            same = replace(rows, scores=list(map(_doubles, model.scores(data))), data=data)
        if not same.has_training_scores(places):
            return rows
        weights = trained if sample_weight is None else rows.weights
        return replace(same, weights=weights, is_training=True)

    @cached_property
    def training(self) -> "ScoredRows":
        return self if self.data is None else ScoredRows.of(self.model)

    def places_in_training(self) -> Array | None:
        """If these could be all the training rows: where each stood, or −1 if it was dropped."""
        training, places = self.training, np.arange(len(self.weights))
        index, trained, dropped = self.origin.index, training.origin.index, training.origin.dropped
        if index is not None and trained is not None and trained.is_unique:
            places = trained.get_indexer(index)
        elif dropped is not None and len(places) == len(training.weights) + len(dropped):
            kept = ~np.isin(places if index is None else index, dropped)
            places = np.where(kept, kept.cumsum() - 1, -1)
        kept = places >= 0
        if not np.array_equal(np.sort(places[kept]), np.arange(len(training.weights))):
            return None
        return None if dropped is None and not kept.all() else places

    def has_training_scores(self, places: Array) -> bool:
        # A superblock's scores depend on which blocks are given.
        pairs = zip(self.scores, self.training.scores[: self.n_blocks], strict=False)
        return not any(
            (abs(own - fitted[places])[places >= 0] > 1e-4 * np.nanmax(abs(fitted))).any()
            for own, fitted in pairs
            if own is not None and fitted is not None
        )

    @property
    def given(self) -> Dataset:
        if self.data is None:
            raise TypeError("This needs the blocks too, since a model does not keep its data.")
        return self.data

    @property
    def n_blocks(self) -> int:
        return len(self.model.schema.blocks)

    def of_block(self, block: int) -> Array:
        if (scores := self.scores[block]) is None:
            name = block_names(self.model.schema, superblock=True)[block]
            raise ValueError(f"The data give no scores for block {name!r}.")
        return scores

    @property
    def fits_common_scores(self) -> bool:
        """Whether the model has common scores of its own, and not just a mean of the blocks'."""
        return self.model.has_variates or len(self.scores) > self.n_blocks

    @cached_property
    def common(self) -> Array:
        """(n, H), as `common_scores` gives them."""
        if self.model.has_variates:
            spread = np.sqrt(to_host(attribute(self.model, "eigenvalues_")))
            return spread * standardised(
                self.variates, self.training.variates, self.training.weights
            )
        if self.fits_common_scores:
            return self.of_block(-1)
        blocks = chosen_blocks(self.model)
        signs = self.training.signs
        total, count = np.zeros((2, len(self.weights), len(signs)))
        for j, sign in zip(blocks, signs.T, strict=True):
            if self.scores[j] is not None:
                own = self.standard(j)
                total[:, : own.shape[1]] += np.nan_to_num(own) * sign[: own.shape[1]]
                count[:, : own.shape[1]] += ~np.isnan(own)
        return total / np.where(count > 0, count, np.nan)

    @cached_property
    def variates(self) -> Array:
        if self.data is None:
            return _doubles(attribute(self.model, "variates_"))
        return _doubles(self.model.variates(self.data))

    @cached_property
    def signs(self) -> Array:
        """(H, predictor blocks): −1 for a block whose scores oppose those of most others."""
        signs = agreeing(self.correlations(chosen_blocks(self.model)))[..., 0]
        return signs * np.sign(signs.sum(axis=1) + signs[:, 0] / 2)[:, None]

    def correlations(self, blocks: list[int]) -> Array:
        """(H, blocks, blocks), with 0 where two blocks share no rows or one lacks the component."""
        scores = list(map(self.of_block, blocks))
        absent = [np.isnan(own[:, 0]) for own in scores]
        present = [1.0 - rows if rows.any() else None for rows in absent]
        return np.nan_to_num(block_correlations(scores, self.weights, present))

    def standard(self, block: int | None = None) -> Array:
        """A block's scores, or the common ones, with mean 0 and variance 1 on the training rows."""
        if block not in self.cache:
            both = (
                rows.common if block is None else rows.of_block(block)
                for rows in (self, self.training)
            )
            self.cache[block] = standardised(next(both), next(both), self.training.weights)
        return self.cache[block]

    @property
    def counts(self) -> Array:
        """(n,): how many observations each row stands for, in a test.

        Whole weights count rows. Others are scaled to add up to Kish's effective sample size.
        """
        weights = self.weights
        return weights * weights.sum() / (weights @ weights) if (weights % 1).any() else weights

    @property
    def labels(self) -> Any:
        """The rows' index, or their positions in the input."""
        if self.origin.index is not None:
            return self.origin.index
        dropped = [] if self.origin.dropped is None else self.origin.dropped
        return np.delete(np.arange(len(self.weights) + len(dropped)), dropped)


def _doubles(result: Any) -> Array:
    return None if result is None else unlabelled(result).astype(np.float64)


def _weights(weights: Array | None, scores: list[Array]) -> Array:
    n_rows = next(len(own) for own in scores if own is not None)
    return np.ones(n_rows) if weights is None else to_host(weights)
