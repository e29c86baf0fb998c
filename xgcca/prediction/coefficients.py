"""A linear model and a linear head, as one map from the raw variables."""

from typing import NamedTuple

import numpy as np

from xgcca.core.protocol import Model
from xgcca.inputs.covariates import design
from xgcca.prediction.heads import Head
from xgcca_backends import Array, to_host


class RawCoefficients(NamedTuple):
    """For q outcomes or classes; for two classes, q is 1. Arrays are on the host."""

    blocks: list[Array]
    """(*variables, q) each."""
    covariates: Array
    """(c, q)."""
    intercepts: Array


def raw_coefficients(model: Model, head: Head) -> RawCoefficients:
    """With `within`, they apply to blocks and covariates that are centred within its labels."""
    if not model.is_linear:
        name = type(model.estimator).__name__
        raise AttributeError(f"{name} is not linear, so it has no coefficients.")
    if head.seen is not None:
        raise AttributeError(
            "A class lacked a block in training, so the classes are not compared on the same "
            "variables, and no one set of coefficients gives the predictions."
        )
    if head.estimator is None:
        slopes, intercepts = head.coefficients(np.arange(head.n_scores))
        if head.classes is not None and len(head.classes) == 2:
            slopes, intercepts = np.diff(slopes), np.diff(intercepts)
    else:
        slopes = np.reshape(head.estimator.coef_, (-1, head.n_scores)).T
        intercepts = np.ravel(head.estimator.intercept_)
    columns = model.schema.covariates and design(model.schema.covariates).shape[0]
    blocks, covariates, at_means = [], np.zeros((columns or 0, len(intercepts))), 0.0
    for (mean, rotations), standardiser, schema in zip(
        model.affine_maps()[:-1], model.standardisers, model.schema.blocks, strict=False
    ):
        raw, slopes = rotations.T @ slopes[: len(rotations)], slopes[len(rotations) :]
        blocks.append(raw.reshape(*schema.shape[:-1], -1, raw.shape[-1]))
        at_means = at_means + mean @ raw
        if standardiser.slopes is not None:
            removed = to_host(standardiser.slopes)[0] @ raw
            covariates -= removed
            at_means = at_means - to_host(standardiser.covariate_mean)[0] @ removed
    return RawCoefficients(
        blocks, covariates, intercepts - (0 if model.schema.within else at_means)
    )
