"""One fit: its checks, and the frozen record that the estimator keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from xgcca.inputs import Dataset, describe, report_constant_columns
from xgcca.inputs.evaluation import common_rows
from xgcca.inputs.messages import warn
from xgcca.ngcano.columns import Columns, rows_in_play
from xgcca.ngcano.fitting import Fits, fit_members, too_many_components
from xgcca.ngcano.networks import Module, evaluate
from xgcca.ngcano.penalties import Terms
from xgcca.ngcano.preparation import own_rows, plan_modules
from xgcca.ngcano.selection import Validation, report
from xgcca.ngcano.settings import Settings
from xgcca.solvers.core.variates import common_variates, orthonormaliser
from xgcca.solvers.network.samples import matches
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


def solve(data: Dataset, settings: Settings, terms: Sequence[Terms]) -> NetworkSolution:
    rows = own_rows(data)
    blueprints = plan_modules(data, settings, rows, [terms])
    columns = [blueprint.columns for blueprint in blueprints]
    for block, studied in enumerate(columns):
        report_constant_columns(data.schema, block, studied.constant[0])
    (fits,), selection = fit_members(data, settings, rows, blueprints, [terms])
    _check(data, fits, terms)
    count, eigenvalues = len(columns), fits.result.eigenvalues[0, :]
    scores = tuple(_scores(data, k, fits.modules[k], columns[k]) for k in range(count))
    shares = tuple(fits.by_block(fits.batch.layout.shares)[0].tolist())
    if data.present is None:
        to_variates = 0 * eigenvalues, data.backend.eye(settings.n_components) / eigenvalues
    else:
        # The solver's variates are orthonormal under weights that count each row's blocks.
        weights, held = data.weights, common_rows(data.present, "mask")
        if held is not None:
            weights = held if weights is None else weights * held
        to_variates = orthonormaliser(common_variates(scores, data.present, shares), weights)
    if selection is not None:
        _report_lone_axis(data, common_variates(scores, data.present, shares))
    return NetworkSolution(
        scores,
        to_variates,
        tuple(fits.modules),
        tuple(studied.ranges for studied in columns),
        tuple(studied.patterns for studied in columns),
        tuple(loadings[0, ...] for loadings in fits.loadings),
        tuple(fits.by_block(fits.result.ranks)[0].tolist()),
        tuple(int(studied.constant.sum()) for studied in columns),
        eigenvalues,
        shares,
        tuple(fits.by_block(fits.batch.decay)[0].tolist()),
        count * float(to_host(fits.result.network.loss)[0]),
        data.backend.asarray(count * np.array(fits.progress.histories[0])),
        fits.progress.converged[0],
        None if selection is None else report(selection, fits.batch, fits.result.network),
    )


def _check(data: Dataset, fits: Fits, terms: Sequence[Terms]) -> None:
    settings, result = fits.batch.settings, fits.result
    rank = int((to_host(result.eigenvalues) > _NULL[fits.batch.layout.dtype]).sum())
    if rank < settings.n_components:
        raise too_many_components(settings.n_components, rank)
    rows, decay = fits.batch.rows, fits.by_block(fits.batch.decay)[0]
    n_rows = len(rows_in_play(rows.weights, rows.n_rows))
    for block, span in enumerate(fits.by_block(result.ranks)[0]):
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
        warn(
            f"NGCANO stopped at max_iter={settings.max_iter} before its loss settled. "
            "Raise max_iter or tol.",
            ConvergenceWarning,
        )


def _report_lone_axis(data: Dataset, variates: Array) -> None:
    xp = data.backend.xp
    squares = variates**2 if data.weights is None else variates**2 * data.weights[:, None]
    parts = to_host(xp.max(squares, axis=0) / xp.sum(squares, axis=0))
    if data.n_rows >= 50 and parts.max() > 0.5:
        component = int(parts.argmax())
        row = int(to_host(xp.argmax(squares[:, component])))
        warn(
            f"The row at position {row} is an outlier that several blocks share, and makes up "
            f"{parts.max():.0%} of component {component + 1}. Check it, or give it a "
            "sample_weight of 0."
        )


def _scores(data: Dataset, block: int, module: Module, columns: Columns) -> Array:
    source, backend = data.sources[block], data.backend
    # Patterns cover only the rows that carry weight.
    if columns.patterns is None or data.weights is not None or data.present is not None:
        gaps = bool(data.gaps and data.gaps[block])
        return evaluate(module, source, gaps, backend, data.dtype)[0, ...]
    patterns = backend.asarray(columns.patterns)
    outputs = backend.xp.astype(
        module.outputs(patterns, False, "float64")[0, ...].mT, getattr(backend.xp, data.dtype)
    )
    look_up = partial(_look_up, patterns, outputs)
    return map_over_rows(look_up, [source], backend, row_bytes=8 * patterns.shape[0])[0]


def _look_up(patterns: Array, outputs: Array, chunk: Array) -> tuple[Array]:
    return (namespace(chunk).astype(matches(patterns, chunk), outputs.dtype).mT @ outputs,)
