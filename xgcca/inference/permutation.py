"""A stepwise test of the components, by permutations and by sign flips.

After Winkler, Renaud, Smith and Nichols (2020), "Permutation inference for canonical correlation
analysis": each component is tested with the earlier ones removed, and no p-value is smaller than
the one before it. Permutations alone would also reject blocks whose rows are merely noisy together.
Sign flips keep each row's size, but assume symmetry. The larger p-value holds if either does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from xgcca.core.checks import one_of, seed_of, whole_number
from xgcca.core.protocol import Model
from xgcca.core.tables import table_of
from xgcca.inference.batches import MOST_DRAWS, DrawResults, Schedule
from xgcca.inference.shuffling import Shuffler
from xgcca.inference.study import private_copy, read_data
from xgcca.inputs import Dataset
from xgcca.solvers.core.rearrangement import Rearrangement
from xgcca_backends import Array, Backend, to_host


@dataclass(frozen=True, eq=False)
class PermutationResult:
    """The result of `permutation_test`.

    Attributes
    ----------
    pvalues : (n_components,)
        The larger of those from permutations and from sign flips. Never 0, and never falling from
        one component to the next.
    statistics : (n_components,)
        As observed, once each block has lost its earlier scores: the criterion of RGCCA and MGCCA,
        and an eigenvalue for GCCA and NGCANO.
    null_statistics, flipped_statistics : (n_permutations, n_components)
        After each permutation, and after each draw of signs. The second is None without flips.
    exchange : str or tuple of str
        What changed places: "rows", "whole", "within", "shift" or "given"; with nested groups,
        one rule for each level.
    seed : int

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(100, (5, 4)).blocks
    >>> list(xgcca.permutation_test(xgcca.GCCA(2), blocks, n_permutations=19).table())
    ['component', 'statistic', 'null_mean', 'null_deviation', 'pvalue']
    """

    pvalues: Array
    statistics: Array
    null_statistics: Array = field(repr=False)
    flipped_statistics: Array | None = field(repr=False)
    exchange: str | tuple[str, ...]
    seed: int

    def table(self, library: str | None = None) -> Any:
        """One row for each component. The null's mean and deviation are the permutations'.

        Parameters
        ----------
        library : "pandas", "polars", "pyarrow" or "dict", optional
            By default the first of these that is installed.
        """
        columns = {
            "component": np.arange(len(self.pvalues)) + 1,
            "statistic": self.statistics,
            "null_mean": self.null_statistics.mean(axis=0),
            "null_deviation": self.null_statistics.std(axis=0),
            "pvalue": self.pvalues,
        }
        return table_of([columns], library)


def permutation_test(
    model: Any,
    blocks: Any,
    y: Any = None,
    *,
    n_permutations: int = 999,
    groups: Any = None,
    exchange: Any = "auto",
    permutations: Any = None,
    flip_signs: bool = True,
    random_state: Any = None,
    n_jobs: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> PermutationResult:
    """Test each component against blocks that share nothing beyond the earlier components.

    Rows count as independent unless `groups`, `exchange` or `permutations` says otherwise.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA, NGCANO, or a classifier or regressor around one
        Fitted or not. Only its settings are used, and it is not changed.
    blocks : list, dict or Blocks
        Blocks of shape (n, ...). With covariates or `within`, the test is of what those leave.
    y : array-like of shape (n,) or (n, q), optional
        A response, which is tested against the other blocks together. For it, GCCA and NGCANO
        need a classifier or regressor around them.
    n_permutations : int, default=999
        At most 1,000,000. The least p-value is 1 / (n_permutations + 1).
    groups : array-like of shape (n,) or (n, levels), optional
        Labels of rows that are not independent, such as those of one subject. Several columns are
        nested levels, outermost first.
    exchange : "auto", "whole", "within" or "shift", or one for each level, default="auto"
        "whole" exchanges groups of the same size and keeps the order of their rows; "within"
        leaves the groups in place and shuffles what is inside; "shift" rotates the rows of a
        series, in each group if there are any. "auto" is "within" where the response varies
        within groups and "whole" where it does not; with no response, it exchanges the innermost
        groups whole.
    permutations : array-like of shape (m, n) or (m, n_blocks, n), optional
        Your own row orders, counted from 0, in place of `n_permutations`, `groups` and `exchange`:
        for the response or else the last block, or one for each block.
    flip_signs : bool, default=True
        Also test against as many random sign flips of the centred rows, so that rows which share
        only a noise level or a pattern of gaps are not taken to agree. This doubles the time. It
        does not apply to networks, shifts or `permutations`.
    random_state, n_jobs, batch_size, progress
        As for `bootstrap`.

    Returns
    -------
    PermutationResult

    Examples
    --------
    >>> import xgcca
    >>> blocks = xgcca.datasets.make_linear(200, (8, 6), n_components=1).blocks
    >>> result = xgcca.permutation_test(xgcca.RGCCA(2), blocks, n_permutations=99, random_state=0)
    >>> (result.pvalues <= 0.01).tolist()
    [True, False]
    """
    count = whole_number(n_permutations, "n_permutations", MOST_DRAWS)
    one_of(flip_signs, "flip_signs", (True, False))
    schedule, seed = Schedule(n_jobs, batch_size, progress), seed_of(random_state, fresh=True)
    data = read_data(model, blocks, y, None, groups)
    if y is not None and not data.origin.outcome:
        raise ValueError(
            f"{type(model).__name__} ignores y, so its test would say nothing about y. Test "
            "MultiblockRegressor(model) or MultiblockClassifier(model), or leave y out."
        )
    if permutations is None:
        shuffler = Shuffler.of(data, seed, exchange, flip_signs)
    elif groups is None and isinstance(exchange, str) and exchange == "auto":
        shuffler = Shuffler.of_orders(data, seed, permutations)
        count = len(np.asarray(shuffler.orders)) - 1
    else:
        raise ValueError(
            "permutations already says which rows move. Leave out groups and exchange."
        )
    nulls = null_statistics(Model(private_copy(model)).fit(data), data, shuffler, count, schedule)
    pvalues = np.max([share_as_large(own, data) for own in nulls], axis=0)
    return PermutationResult(
        np.maximum.accumulate(pvalues),
        nulls[0, 0],
        nulls[0, 1:],
        nulls[1, 1:] if len(nulls) > 1 else None,
        shuffler.exchange,
        seed,
    )


def null_statistics(
    model: Model, data: Dataset, shuffler: Shuffler, count: int, schedule: Schedule
) -> Array:
    """(1 or 2, 1 + count, H), of a model fitted to `data`: under permutations, and any sign flips.

    The observed rows come first, and are searched exactly as hard as the others.
    """
    backend = data.backend
    with backend.activate():
        statistics = model.permuted_statistics(data)
    nulls = {"permutations": shuffler.permuted}
    if statistics.is_linear and shuffler.flipper is not None:
        nulls["sign flips"] = shuffler.flipped
    size = schedule.members(
        model.estimator,
        data,
        extra_bytes=shuffler.row_bytes * data.n_rows,
        cached_bytes=1 << 20 if statistics.shares_passes else 800 * data.n_rows * len(data.sources),
    )
    runs = [
        schedule.run(partial(_batch, statistics.of, draw, backend), 1 + count, size, data, title)
        for title, draw in nulls.items()
    ]
    return np.stack([run.each["statistics"] for run in runs])


def _batch(
    statistics: Callable[[Sequence[Rearrangement]], Array],
    draw: Callable[[range, Backend], list[Rearrangement]],
    backend: Backend,
    draws: range,
) -> DrawResults:
    return DrawResults({"statistics": to_host(statistics(draw(draws, backend)))}, {})


def share_as_large(statistics: Array, data: Dataset) -> Array:
    """The share of all orders that reach the first one's statistic. Rounding breaks no tie."""
    slack = (1e-5 if data.dtype == "float32" else 1e-9) * np.abs(statistics[0])
    return np.mean(~(statistics < statistics[0] - slack), axis=0)
