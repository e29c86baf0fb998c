"""One fit: its checks, and the frozen record that the estimator keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from xgcca.core.links import pair_weights
from xgcca.inputs import Dataset, describe, report_constant_columns
from xgcca.inputs.evaluation import common_rows
from xgcca.inputs.messages import warn
from xgcca.ngcano.columns import column_ranges
from xgcca.ngcano.preparation import (
    as_inputs,
    fit_modules,
    plan_modules,
    reveals_adjustment,
    shared_gaps,
    too_many_components,
)
from xgcca.ngcano.validation import Validation, validation_of
from xgcca.solvers.core.agreement import block_correlations
from xgcca.solvers.core.variates import common_variates, orthonormaliser
from xgcca.solvers.linear.components.pairwise import mixed
from xgcca.solvers.network.fitted import Module
from xgcca.solvers.network.patterns import matches
from xgcca.solvers.network.training.batches import Settings, Terms, rows_in_play
from xgcca.solvers.network.training.blueprints import Columns
from xgcca.solvers.network.training.fitting import Fits
from xgcca_backends import Array, map_over_rows, namespace, to_host

# An eigenvalue below this is rounding noise.
_NULL = {"float32": 1e-6, "float64": 1e-10}


@dataclass(frozen=True)
class NetworkSolution:
    """Tuples run over blocks."""

    scores: tuple[Array, ...]
    to_variates: tuple[Array, Array]
    """The centre (H,) and matrix (H, H) that turn the weighted mean of the scores into F."""
    modules: tuple[Module, ...]
    ranges: tuple[Array, ...]
    patterns: tuple[Array | None, ...]
    loadings: tuple[Array, ...]
    ranks: tuple[int, ...]
    n_constant: tuple[int, ...]
    eigenvalues: Array
    shares: tuple[float, ...]
    """The block weights, which sum to 1."""
    decay: tuple[float, ...]
    loss: float
    history: Array
    converged: bool
    validation: Validation | None
    links: Array
    """(K, K) on the host: how much each pair of blocks counts in `score`."""


def solve(data: Dataset, settings: Settings, terms: Sequence[Terms]) -> NetworkSolution:
    inputs = as_inputs(data)
    blueprints = plan_modules(inputs, settings, inputs.rows(), [terms])
    columns = [blueprint.columns for blueprint in blueprints]
    for block, studied in enumerate(columns):
        report_constant_columns(inputs.schema, block, studied.constant[0])
        if set(blueprints[block].transfers) - {"linear"} and reveals_adjustment(inputs, block):
            warn(
                f"A network can read what was removed from {describe(data.schema, block)} back "
                "from its discrete columns, and agree with other blocks through that. Give the "
                "block hidden='auto' or ()."
            )
    if gapped := shared_gaps(inputs):
        warn(
            f"The gaps of {' and '.join(describe(data.schema, j) for j in gapped)} fall in the "
            "same rows, and networks could agree on the filled cells alone. So hidden='auto' keeps "
            'these blocks linear. For networks, use missing="drop".'
        )
    (fits,), evidence = fit_modules(inputs, settings, inputs.rows(), blueprints, [terms])
    _check(data, fits, terms)
    count, eigenvalues = len(columns), fits.result.eigenvalues[0, :]
    scores = tuple(_scores(inputs, k, fits.modules[k], columns[k]) for k in range(count))
    shares = tuple(fits.batch.by_block(fits.batch.layout.shares)[0].tolist())
    if fits.mixture is not None:
        measured = block_correlations(scores, data.weights, data.present)
        eigenvalues = mixed(fits.mixture, measured[None, ...])[0, :]
    if data.present is None:
        to_variates = 0 * eigenvalues, data.backend.eye(settings.n_components) / eigenvalues
    else:
        # The solver's variates are orthonormal under weights that count each row's blocks.
        mean, has = common_variates(scores, data.present, shares), common_rows(data.present, "mask")
        to_variates = orthonormaliser(mean, data.weights, has)
    return NetworkSolution(
        scores,
        to_variates,
        tuple(fits.modules),
        tuple(column_ranges(data, k, studied.patterns) for k, studied in enumerate(columns)),
        tuple(studied.patterns for studied in columns),
        tuple(loadings[0, ...] for loadings in fits.loadings),
        tuple(fits.batch.by_block(fits.result.ranks)[0].tolist()),
        tuple(int(studied.constant.sum()) for studied in columns),
        eigenvalues,
        shares,
        tuple(fits.batch.by_block(fits.batch.decay)[0].tolist()),
        count * float(to_host(fits.result.network.loss)[0]),
        data.backend.asarray(count * np.array(fits.progress.histories[0])),
        fits.progress.converged[0],
        None if evidence is None else validation_of(evidence, data, scores, shares),
        pair_weights(shares, data.schema.response),
    )


def _check(data: Dataset, fits: Fits, terms: Sequence[Terms]) -> None:
    settings, result = fits.batch.settings, fits.result
    rank = int((to_host(result.eigenvalues) > _NULL[fits.batch.layout.dtype]).sum())
    if rank < settings.n_components:
        raise too_many_components(settings.n_components, rank)
    rows, decay = fits.batch.rows, fits.batch.by_block(fits.batch.decay)[0]
    n_rows = len(rows_in_play(rows.weights, rows.n_rows))
    for block, span in enumerate(fits.batch.by_block(result.ranks)[0]):
        if span >= n_rows - 1 and not decay[block] and terms[block].form is None:
            raise ValueError(
                f"The module of {describe(data.schema, block)} has rank {span} on {n_rows} rows, "
                "so a correlation of 1 is guaranteed. Set its penalty above 0."
            )
    owners = np.arange(len(terms)).repeat(settings.n_components)
    between = to_host(result.covariances)[0][owners[:, None] != owners]
    if np.abs(between).max() < _NULL[fits.batch.layout.dtype]:
        warn("The blocks are exactly uncorrelated, so the variates are arbitrary.")
    if not fits.progress.converged[0]:
        limit = "max_time" if settings.monitor.is_late else "max_iter"
        warn(
            f"NGCANO stopped at {limit}={getattr(settings, limit):g} before its loss settled. "
            f"Raise {limit} or tol.",
            ConvergenceWarning,
        )


def _scores(data: Dataset, block: int, module: Module, columns: Columns) -> Array:
    source, backend = data.sources[block], data.backend
    # Patterns cover only the rows that carry weight.
    if columns.patterns is None or data.weights is not None or data.present is not None:
        return module.scores(data.rows(), block, columns.has_gaps)[0, ...]
    patterns = backend.asarray(columns.patterns)
    outputs = backend.xp.astype(
        module.outputs(module.coding.alone(), "float64", patterns)[0, ...].mT,
        getattr(backend.xp, data.dtype),
    )
    look_up = partial(_look_up, patterns, outputs)
    return map_over_rows(look_up, [source], backend, row_bytes=8 * patterns.shape[0])[0]


def _look_up(patterns: Array, outputs: Array, chunk: Array) -> tuple[Array]:
    return (namespace(chunk).astype(matches(patterns, chunk), outputs.dtype).mT @ outputs,)
