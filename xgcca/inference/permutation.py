"""A stepwise permutation test of the components.

After Winkler, Renaud, Smith and Nichols (2020), "Permutation inference for canonical correlation
analysis": each component is tested with the earlier ones removed, and no p-value is smaller than
the one before it.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xgcca.core.checks import one_of, seed_of, whole_number
from xgcca.core.tables import table_of
from xgcca.inference.batches import DrawResults, Schedule
from xgcca.inference.draws import Shuffler
from xgcca.inference.study import private_copy, read_data
from xgcca.inputs import Dataset
from xgcca_backends import Array, to_host

EXCHANGES = ("auto", "whole", "within")


@dataclass(frozen=True, eq=False)
class PermutationResult:
    """The result of `permutation_test`.

    Attributes
    ----------
    pvalues : (n_components,)
        Never 0, and never falling from one component to the next.
    statistics : (n_components,)
        As observed: the criterion of RGCCA and MGCCA, and an eigenvalue for GCCA and NGCANO.
    null_statistics : (n_permutations, n_components)
    exchange : "rows", "whole" or "within"
        What changed places.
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
    exchange: str
    seed: int

    def table(self, library: str = "pandas") -> Any:
        """One row for each component, as a frame of "pandas", "polars" or "pyarrow"."""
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
    exchange: str = "auto",
    random_state: Any = None,
    n_jobs: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> PermutationResult:
    """Test each component against blocks that share nothing beyond the earlier components.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA, NGCANO, or a classifier or regressor around one
        Fitted or not. Only its settings are used, and it is not changed.
    blocks : list, dict or Blocks
        Blocks of shape (n, ...).
    y : array-like of shape (n,) or (n, q), optional
        As for the model's `fit`. A response is tested against the other blocks together.
    n_permutations : int, default=999
        The least p-value is 1 / (n_permutations + 1).
    groups : array-like of shape (n,), optional
        Labels of rows that are not independent, such as those of one subject.
    exchange : "auto", "whole" or "within", default="auto"
        With `groups`: "whole" exchanges groups of the same size and keeps the order of their rows;
        "within" shuffles the rows inside each group. "auto" is "whole", unless every group has the
        same responses in the same order, which only "within" can test.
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
    count = whole_number(n_permutations, "n_permutations")
    schedule, seed = Schedule(n_jobs, batch_size, progress), seed_of(random_state, fresh=True)
    data, model = read_data(model, blocks, y, None, groups), private_copy(model)
    shuffler = Shuffler.of(data, seed, one_of(exchange, "exchange", EXCHANGES))
    # What a fit would refuse, or warn of, holds for its test too.
    model._fit_dataset(data)
    statistics = permuted_statistics(model, data, shuffler, count, schedule)
    pvalues = np.maximum.accumulate(share_as_large(statistics, data))
    return PermutationResult(pvalues, statistics[0], statistics[1:], shuffler.exchange, seed)


def permuted_statistics(
    model: Any, data: Dataset, shuffler: Shuffler, count: int, schedule: Schedule
) -> Array:
    """(1 + count, H), with the observed order first."""
    backend = data.backend
    with backend.activate():
        statistics = model._permuted_statistics(data)

    def batch(draws: range) -> DrawResults:
        return DrawResults({"all": to_host(statistics(backend.asarray(shuffler.draw(draws))))}, {})

    size = schedule.members(model, data, cached_bytes=800 * data.n_rows * len(data.sources))
    return schedule.run(batch, 1 + count, size, backend, "permutations").each["all"]


def share_as_large(statistics: Array, data: Dataset) -> Array:
    """The share of all orders that reach the first one's statistic. Rounding breaks no tie."""
    slack = (1e-5 if data.dtype == "float32" else 1e-9) * np.abs(statistics[0])
    return np.mean(~(statistics < statistics[0] - slack), axis=0)
