"""What every kind of resampling starts from: a private copy of the model, and its data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from xgcca.core.checks import seed_of
from xgcca.core.protocol import Model
from xgcca.core.replicates import Replicates
from xgcca.inference.batches import DrawResults, Schedule
from xgcca.inference.draws import Resampler
from xgcca.inputs import Dataset
from xgcca.inputs.covariates import adjusted_for
from xgcca.inputs.gaps import imputes_in_batches, refit_imputations
from xgcca.prediction.outcome import model_of, read_for
from xgcca_backends import Array, to_host


def read_data(model: Any, blocks: Any, y: Any, sample_weight: Any, groups: Any) -> Dataset:
    """The data as the model reads them."""
    try:
        own = model_of(model)
    except TypeError:
        raise TypeError(
            "model must be an xgcca estimator, such as RGCCA() or MultiblockClassifier(RGCCA()), "
            f"not {model!r}."
        ) from None
    data = read_for(model, blocks, y, sample_weight, groups)
    if own.is_fitted and own.origin.outcome and not data.origin.outcome:
        raise ValueError(
            "This model was fitted with y, and would be another model without it. Pass y, and if "
            "the model is part of a classifier or regressor, pass that in its place."
        )
    if own.is_fitted and (words := adjusted_for(own.schema)) and not adjusted_for(data.schema):
        raise ValueError(
            f"This model was adjusted for {words}, and would be another model without that. Pass "
            "the Blocks that it was fitted to, or an unfitted model."
        )
    return data


def private_copy(model: Any) -> Any:
    """An unfitted clone of the multiblock model, whose random starts are the same in every call."""
    own = clone(model_of(model).estimator)
    if isinstance(getattr(own, "random_state", None), np.random.Generator | np.random.RandomState):
        own.random_state = seed_of(own.random_state, fresh=True)
    return own


def resample(
    model: Any,
    data: Dataset,
    resampler: Resampler,
    count: int,
    schedule: Schedule,
    measure: Callable[[Replicates, Dataset, Array], DrawResults],
    title: str,
) -> DrawResults:
    """Measure `count` refits of a fitted model, from the fits, their data and their row weights."""

    def batch(draws: range) -> DrawResults:
        weights = data.backend.asarray(resampler.draw(draws))
        own = refit_imputations(data, weights)
        fits = Model(model).refit(own, weights)
        result = measure(fits, own, weights)
        converged, degenerate = to_host(data.backend.xp.stack([fits.converged, fits.degenerate]))
        result.sums.update(unconverged=np.sum(~converged), degenerate=np.sum(degenerate))
        return result

    n_scores = sum(scores.shape[1] for scores in Model(model).training_scores)
    # A draw that imputes for itself has cells of its own, which no other can share.
    n_own = sum(data.rows().widths) if data.unfilled else 0
    size = schedule.members(model, data, extra_bytes=data.n_rows * (80 * n_scores + 48 * n_own))
    is_alone = data.unfilled and not (Model(model).is_linear and imputes_in_batches(data))
    return schedule.run(batch, count, 1 if is_alone else size, data, title)
