"""The one way in which inference, prediction, analysis and plots reach a model.

They use an estimator's public attributes, and `Model` for all else. They never touch its private
members, and ask what it can do, not which class it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xgcca.core.estimator import MultiblockEstimator
from xgcca.core.fitted import Fit
from xgcca.core.replicates import PermutedStatistics, Replicates
from xgcca.inputs import Dataset, Schema, labelling
from xgcca.inputs.assembly import Options
from xgcca.inputs.dataset import Origin
from xgcca.solvers.core.standardising import Standardiser
from xgcca_backends import Array, to_host


@dataclass(frozen=True)
class Model:
    """A view of one GCCA, RGCCA, MGCCA or NGCANO. Lists run over blocks, a superblock last."""

    estimator: Any

    def __post_init__(self) -> None:
        if not isinstance(self.estimator, MultiblockEstimator):
            raise TypeError(
                f"This needs an RGCCA, MGCCA, GCCA or NGCANO, not {type(self.estimator).__name__}."
            )

    @classmethod
    def inside(cls, source: Any) -> Self:
        """The fitted model itself, or the one in a search, a predictor or a resampling result."""
        for wrapper in ("best_estimator_", "model_", "model"):
            if not isinstance(source, MultiblockEstimator) and wrapper in dir(source):
                return cls.inside(getattr(source, wrapper))
        model = cls(source)
        _ = model.fit_record
        return model

    # What it can do

    @property
    def takes_response(self) -> bool:
        """Whether `fit` takes `y` as a block."""
        return bool(self.estimator._y_is_block)

    @property
    def has_variates(self) -> bool:
        """Whether its blocks approximate common variates, and so share each component's sign."""
        return hasattr(self.estimator, "transform_variates")

    @property
    def is_linear(self) -> bool:
        return hasattr(self.estimator, "_affine_maps")

    @property
    def batched_settings(self) -> tuple[str, ...]:
        """The settings in which the candidates of `refit_candidates` may differ."""
        return tuple(self.estimator._batched_settings)

    # Reading and fitting

    @property
    def options(self) -> Options:
        return self.estimator._options()  # type: ignore[no-any-return]

    def read(
        self, blocks: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Dataset:
        """Training input. The estimator is not changed."""
        return self.estimator._read(blocks, y, sample_weight, groups)  # type: ignore[no-any-return]

    def fit(self, data: Dataset) -> Self:
        self.estimator._fit_dataset(data)
        return self

    def links(self, data: Dataset | None = None) -> Array:
        """(J, J) on the host: how much each pair counts in `score`, as fitted or on `data`."""
        links = np.array(self.estimator._links(data), float)
        return links * (1 - np.eye(len(links)))

    # Many fits as one batch

    def refit(self, data: Dataset, row_weights: Array) -> Replicates:
        """One fit for each row of `row_weights` (B, n), which replace `data.weights`.

        Member b equals `fit(..., sample_weight=row_weights[b])`, preprocessing included.
        """
        return self.estimator._refit(data, row_weights)  # type: ignore[no-any-return]

    def estimates(self, data: Dataset) -> dict[str, list[Array | None]]:
        """Of the fit on `data`, without refitting: what `Replicates.estimates` gives for B = 1."""
        return self.estimator._estimates(data)  # type: ignore[no-any-return]

    def refit_candidates(
        self, data: Dataset, row_weights: Array, candidates: Sequence[Any]
    ) -> Replicates:
        """One fit for each candidate estimator, all on the same `row_weights` (n,)."""
        fits: Replicates = self.estimator._refit_candidates(data, row_weights, list(candidates))
        return fits

    def permuted_statistics(self, data: Dataset) -> PermutedStatistics:
        """Of the fit on `data`: a function from `Rearrangement`s to stepwise statistics (B, H).

        Statistic h is the agreement that a refit reaches after the observed components before h
        are removed and each block's rows are rearranged. Larger is stronger; the identity gives
        the observed values. Work that the rearrangements share is done here, once.
        """
        return self.estimator._permuted_statistics(data)  # type: ignore[no-any-return]

    def nonnegative_modes(self, data: Dataset) -> list[dict[int, bool]]:
        """Per block and mode, whether the weights cannot be negative. It may be empty."""
        return list(getattr(self.estimator, "_nonnegative_modes", lambda _: [])(data))

    def member_bytes(self, data: Dataset) -> int:
        """About the working memory of one member of `refit`."""
        return int(self.estimator._member_bytes(data))

    # A fitted model

    @property
    def is_fitted(self) -> bool:
        return bool(self.estimator.__sklearn_is_fitted__())

    @property
    def fit_record(self) -> Fit[Any]:
        """The schema, origin, repair and row weights. Of its solution, read only `scores`."""
        return self.estimator._fit_record  # type: ignore[no-any-return]

    @property
    def schema(self) -> Schema:
        return self.fit_record.schema

    @property
    def origin(self) -> Origin:
        return self.fit_record.origin

    @property
    def training_scores(self) -> tuple[Array, ...]:
        """(n, H_j), finite even in the rows that a block lacks."""
        return tuple(self.fit_record.solution.scores)

    def read_new(self, blocks: Any, y: Any = None, sample_weight: Any = None) -> Dataset:
        """Rows in the fitted schema, with their gaps still NaN."""
        data: Dataset = self.estimator._read_unrepaired(blocks, y, sample_weight)
        return data

    def scores(self, data: Dataset) -> list[Array | None]:
        """(n, H_j) of rows from `read_new`: NaN where a row is absent, None for an absent block."""
        return list(self.estimator._evaluate(type(self.estimator)._block_scores, data))

    def variates(self, data: Dataset) -> Array:
        """If it `has_variates`: (n, H) of rows from `read_new`, NaN in a row that has none."""
        return self.estimator._evaluate(type(self.estimator)._common_scores, data)[0]

    def preprocessed(self, data: Dataset) -> list[Any]:
        """Per block of rows from `read_new`, a linear map: 0 in gaps and absent rows. Or None."""
        return list(self.estimator._preprocessed(data))

    @property
    def standardisers(self) -> list[Standardiser]:
        """Per block, over its columns with indicators."""
        return list(self.estimator._standardisers())

    def affine_maps(self) -> list[tuple[Array, Array]]:
        """If `is_linear`, per block on the host: (mean (p,), map (H, p)) from columns to scores."""
        return [(to_host(mean), to_host(own)) for mean, own in self.estimator._affine_maps()]

    def unused_columns(self, block: int) -> Array | None:
        """Flat over a block's columns, with indicators: True where no score depends on it."""
        return self.estimator._unused_columns(block)

    # Putting the training labels on results

    def per_block(self, values: Sequence[Any]) -> Any:
        return labelling.per_block_result(values, self.schema, self.origin)

    def per_mode(self, block: int, values: Sequence[Any]) -> Any:
        return self.estimator._per_mode(block, values)

    def by_variable(self, block: int, array: Array) -> Any:
        return labelling.by_variable(array, block, self.schema, self.origin)

    def by_mode(self, block: int, mode: int, array: Array, rank: int = 1) -> Any:
        return labelling.by_mode(array, block, mode, rank, self.schema, self.origin)

    def plain(self, array: Array) -> Array:
        return labelling.plain(array, self.origin)
