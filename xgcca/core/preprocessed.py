"""Any rows as a fitted model preprocesses them, as operators that copy no large block."""

from collections.abc import Sequence
from dataclasses import replace

from xgcca.inputs import Dataset, with_indicators
from xgcca.inputs.gaps import with_gaps_marked
from xgcca.solvers.core.batch import move
from xgcca.solvers.core.standardising import Standardiser
from xgcca.solvers.linear.data.operators import Deflatable
from xgcca.solvers.linear.data.preprocessing import fitted_operator


def preprocessed(standardisers: Sequence[Standardiser], data: Dataset) -> list[Deflatable | None]:
    """Per block, the unweighted rows of `read_new`, with 0 in their gaps and absent rows."""
    data = with_indicators(with_gaps_marked(data))
    rows, gaps = replace(data, weights=None).rows(), data.gaps or [False] * len(data.sources)
    with data.backend.activate():
        return [
            None if source is None else fitted_operator(move(own, data.backend), rows, j, gaps[j])
            for j, (own, source) in enumerate(zip(standardisers, data.sources, strict=True))
        ]
