"""A model simple enough that tests of the input layer know its exact answer."""

from dataclasses import dataclass

from xgcca.core.variates import VariatesEstimator
from xgcca.inputs import refuse_non_finite, with_indicators
from xgcca_backends import take_rows


@dataclass(frozen=True)
class Sums:
    scores: tuple


class RowSums(VariatesEstimator[Sums]):
    """Scores each row by Σ x_i and Σ (i + 1) · x_i over its flat columns, with NaN as 0."""

    _accepts_tensors = True
    _y_is_block = True

    def __init__(self, *, backend=None, dtype=None, missing="raise", levels=None, response=None):
        self.backend = backend
        self.dtype = dtype
        self.missing = missing
        self.levels = levels
        self.response = response

    def _fit(self, data):
        for block in range(len(data.sources)):
            refuse_non_finite(data, block)
        return Sums(tuple(self._transform(data)))

    def _transform(self, data):
        backend, xp = data.backend, data.backend.xp
        scores = []
        for block, source in enumerate(with_indicators(data).sources):
            if source is None:
                scores.append(None)
                continue
            rows = take_rows(source, slice(0, data.n_rows), backend)
            cells = xp.astype(xp.reshape(rows, (data.n_rows, -1)), xp.float64)
            if data.gaps is not None and data.gaps[block]:
                cells = xp.where(xp.isnan(cells), 0.0, cells)
            ramp = backend.arange(cells.shape[1], xp.float64) + 1
            scores.append(cells @ xp.stack([ramp * 0 + 1, ramp], axis=1))
        return scores

    def _variates(self, data):
        present = data.present or [None] * len(data.sources)
        pairs = zip(self._transform(data), present, strict=True)
        return sum(s if p is None else s * p[:, None] for s, p in pairs if s is not None)
