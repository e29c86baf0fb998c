"""The report of what held-out rows showed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xgcca.core.links import pair_weights
from xgcca.inputs import Dataset
from xgcca.solvers.core.agreement import agreement, block_correlations
from xgcca.solvers.network.training.selection import Evidence
from xgcca_backends import Array, to_host


@dataclass(frozen=True)
class Validation:
    """What `penalty="auto"` found, as `NGCANO.validation_`.

    Agreement is what `score` gives: the correlation between the scores of two blocks, averaged
    over components, and over pairs by their block weights. Linear GCCA's is NaN for blocks too
    wide for it.

    Attributes
    ----------
    training, held_out : float
        The agreement of the fit on its own rows, and that of fits like it on rows left out.
    linear_training, linear_held_out : float
        The same for linear GCCA, under the ridge that does best on the rows left out.
    standard_error : float
        Of `held_out`.
    penalties, path : tuple of float
        The strengths of weight decay that were tried, and the networks' held-out agreement at each.
    linear : bool
        Whether the networks did not clearly beat linear GCCA, so that the fit is linear.

    Examples
    --------
    >>> import xgcca
    >>> report = xgcca.NGCANO().fit(xgcca.datasets.make_nonlinear(400).blocks).validation_
    >>> report.held_out > report.linear_held_out
    True
    """

    training: float
    held_out: float
    linear_training: float
    linear_held_out: float
    standard_error: float
    penalties: tuple[float, ...]
    path: tuple[float, ...]
    linear: bool


def validation_of(
    evidence: Evidence, data: Dataset, scores: Sequence[Array], shares: Sequence[float]
) -> Validation:
    correlations = block_correlations(scores, data.weights, data.present)
    links = data.backend.asarray(pair_weights(shares))
    training = float(to_host(agreement(correlations, correlations, links)))
    chosen, networks, linear = evidence.chosen, evidence.networks, evidence.linear
    linear_training = training if chosen is linear else np.nan
    if linear is not None and chosen is not linear:
        linear_training = linear.training_agreement()
    return Validation(
        training,
        float(chosen.held_out.value[0]),
        linear_training,
        np.nan if linear is None else float(linear.held_out.value[0]),
        float(chosen.error()[0]),
        networks.strengths,
        tuple(networks.path[:, 0].tolist()),
        chosen is not networks,
    )
