"""Any rows as a fitted model preprocesses them, as operators that copy no large block."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from xgcca.inputs import Dataset, with_indicators
from xgcca.inputs.gaps import with_gaps_marked
from xgcca.inputs.sources import map_rows
from xgcca.solvers.core.batch import move
from xgcca.solvers.core.standardising import Standardiser
from xgcca.solvers.linear.data.operators import Deflatable
from xgcca.solvers.linear.data.preprocessing import fitted_operator
from xgcca_backends import Array, Source, to_host


def preprocessed(standardisers: Sequence[Standardiser], data: Dataset) -> list[Deflatable | None]:
    """Per block, the unweighted rows of `read_new`, with 0 in their gaps and absent rows."""
    data = with_indicators(with_gaps_marked(data))
    gaps = data.gaps or [False] * len(data.sources)
    with data.backend.activate():
        if data.within is not None and data.weights is not None:
            centred = map(partial(_centred_under_weights, data), standardisers, count(), gaps)
            data = replace(data, sources=tuple(centred), within=None)
        rows = replace(data, weights=None).rows()
        return [
            None if source is None else fitted_operator(move(own, data.backend), rows, j, gaps[j])
            for j, (own, source) in enumerate(zip(standardisers, data.sources, strict=True))
        ]


def _centred_under_weights(data: Dataset, own: Standardiser, block: int, has_gaps: bool) -> Source:
    """The weights count in the labels' means, though the operator's rows have none."""
    if (source := data.sources[block]) is None:
        return None
    view = move(own, data.backend).on(data.rows(), block, has_gaps)
    shifts = (to_host(view.label_means) - to_host(own.offset)).reshape(-1, *source.shape[1:])
    return map_rows(partial(_less, shifts), source, source.shape[1:], to_host(view.aligned)[:, -1:])


def _less(shifts: Array, chunk: Array, places: Array) -> Array:
    return chunk - shifts[places[:, 0].astype(int)]
