"""A standardised block as an operator on the user's own rows, which are never copied.

The mean and the covariates are a term of low rank, Y'Q. Labels may be too many for that, so their
means are taken off the scores of each product instead. Gaps are set to 0 in each chunk.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from xgcca.solvers.core.algebra import EPSILON, join, product, reciprocal
from xgcca.solvers.core.nuisance import Centring
from xgcca.solvers.core.regression import label_tables
from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.core.standardising import Standardiser
from xgcca.solvers.linear.data.operators import ChunkFunction, Implicit, Operator
from xgcca.solvers.linear.data.raw import RawRows
from xgcca.solvers.linear.updates.tensors import Contraction
from xgcca_backends import Array, Source, is_resident, namespace, to_host


def _raw_rows(source: Source, standardiser: Standardiser, rows: WeightedRows) -> RawRows:
    backend = rows.backend
    if len(source.shape) > 2 and is_resident(source, backend):
        # A tensor that is not in C order is copied here once, and not by every product.
        unfolded = backend.xp.reshape(source, (source.shape[0], -1))
        source = backend.xp.reshape(unfolded, source.shape)
    return RawRows(source, standardiser.origin, standardiser.is_far, backend, standardiser.dtype)


def in_place(
    standardiser: Standardiser,
    rows: WeightedRows,
    block: int,
    roots: Array,
    has_gaps: bool,
    **fields: Any,
) -> Implicit:
    """`roots` (B, n) are those of the rows' weights, and `fields` are the operator's others.

    A block cannot have both gaps and labels.
    """
    scores, deflators = roots[:, None, :], standardiser.offset[:, None, :]
    if standardiser.slopes is not None:
        scores = join([scores, standardiser.centred_covariates(rows.covariates) * scores], axis=1)
        deflators = join([deflators, standardiser.slopes], axis=1)
    fields |= {
        "raw": _raw_rows(rows.sources[block], standardiser, rows),
        "roots": roots,
        "scale": standardiser.scale,
        "deflators": deflators * standardiser.scale[:, None, :],
        "n_scores": roots.shape[1],
        "epsilon": EPSILON[standardiser.dtype],
    }
    if rows.within is None:
        return (WithGaps if has_gaps else Implicit)(removed_scores=scores, **fields)
    centring = Centring.of(rows, block)
    return CentredWithin(centring=centring, removed_scores=centring(scores), **fields)


@dataclass(frozen=True, kw_only=True)
class WithGaps(Implicit):
    """A block whose NaN cells are 0, and stay 0 through deflation."""

    @property
    def deflates_exactly(self) -> bool:
        return False

    def times(self, weights: Array) -> Array:
        xp, count = self.backend.xp, weights.shape[1]
        function = partial(
            _times_observed,
            weights * self.scale[:, None, :],
            xp.reshape(weights[:, :, None, :] * self.deflators[:, None, :, :], self._flat(weights)),
        )
        scores, removed = self.raw.mapped(function, [], 1)
        removed = xp.reshape(
            xp.moveaxis(removed, 0, -1), (-1, count, *self.removed_scores.shape[1:])
        )
        scores = xp.moveaxis(scores, 0, -1) * self.roots[:, None, :]
        return scores - xp.sum(removed * self.removed_scores[:, None, :, :], axis=2)

    def back(self, scores: Array) -> Array:
        xp, count = self.backend.xp, scores.shape[1]
        pairs = scores[:, :, None, :] * self.removed_scores[:, None, :, :]
        aligned = [scores * self.roots[:, None, :], xp.reshape(pairs, self._flat(scores))]
        gradient, removed = self.raw.summed(
            _back_observed, [xp.moveaxis(own, -1, 0) for own in aligned], 1
        )
        removed = xp.reshape(removed, (-1, count, *self.deflators.shape[1:]))
        removed = xp.sum(removed * self.deflators[:, None, :, :], axis=2)
        return gradient * self.scale[:, None, :] - removed

    def _flat(self, vectors: Array) -> tuple[int, ...]:
        """The shape of each vector's products with each row of Y or Q."""
        return -1, vectors.shape[1] * self.deflators.shape[1], vectors.shape[2]

    def observed_sums(self, values: Array) -> Array:
        """(B, S, p): the sums of values (B, S, n) over each column's observed rows."""
        by_row = self.backend.xp.moveaxis(values, -1, 0)
        return self.raw.summed(_back_observed, [by_row[:, :, :1], by_row], 1)[1]

    def columns(self, index: Array) -> Array:
        return _zero_gaps(super().columns(index))

    def _on_chunks(self, function: ChunkFunction) -> tuple[Any, list[Array], int]:
        return super()._on_chunks(partial(_without_gaps, function))

    # The shortcuts of `Implicit` would spread the NaN.
    contracted, row_squares = Operator.contracted, Operator.row_squares
    covariance, _kernel = Operator.covariance, Operator._kernel


def _zero_gaps(values: Array) -> Array:
    xp = namespace(values)
    return xp.where(xp.isnan(values), 0.0, values)


def _without_gaps(function: ChunkFunction, rows: Array) -> tuple[Array, ...]:
    return function(_zero_gaps(rows))


def _cells_and_mask(rows: Array) -> tuple[Array, Array]:
    xp = namespace(rows)
    rows, observed = xp.astype(rows, xp.float64, copy=False), rows == rows
    return xp.where(observed, rows, 0.0), xp.astype(observed, xp.float64)


def _times_observed(weights: Array, pairs: Array, rows: Array) -> tuple[Array, ...]:
    parts = zip((weights, pairs), _cells_and_mask(rows), strict=True)
    return tuple(namespace(rows).moveaxis(product(v, own.mT[None, ...]), -1, 0) for v, own in parts)


def _back_observed(rows: Array, scores: Array, pairs: Array) -> tuple[Array, ...]:
    parts = zip((scores, pairs), _cells_and_mask(rows), strict=True)
    return tuple(product(namespace(rows).moveaxis(v, 0, -1), own[None, ...]) for v, own in parts)


@dataclass(frozen=True, kw_only=True)
class CentredWithin(Implicit):
    """A = P diag(roots) (X − origin) diag(scale) − Y'Q, where P centres within labels."""

    centring: Centring

    def _centred_times(self, weights: Array) -> Array:
        scores = self.raw.times(weights * self.scale[:, None, :]) * self.roots[:, None, :]
        return self.centring(scores)

    def times(self, weights: Array) -> Array:
        removed = product(product(weights, self.deflators.mT), self.removed_scores)
        return self._centred_times(weights) - removed

    def back(self, scores: Array) -> Array:
        gradient = self.raw.back(self.centring(scores) * self.roots[:, None, :])
        removed = product(product(scores, self.removed_scores.mT), self.deflators)
        return gradient * self.scale[:, None, :] - removed

    def contracted(self, contraction: Contraction) -> Array:
        if self.common_scale is None:
            return super().contracted(contraction)
        xp = self.backend.xp
        rows = self.raw.contracted(contraction) * (self.roots * self.common_scale)[:, None, :, None]
        flat = xp.reshape(rows.mT, (rows.shape[0], -1, self.n_scores))
        rows = xp.reshape(self.centring(flat), rows.mT.shape).mT
        return rows - self.removed_scores.mT[:, None, :, :] @ contraction(self.deflators)

    def columns(self, index: Array) -> Array:
        take = self.backend.xp.take
        values = self.raw.columns(index) * take(self.scale, index, axis=1)[:, None, :]
        removed = self.removed_scores.mT @ take(self.deflators, index, axis=2)
        return self.centring(values.mT * self.roots[:, None, :]).mT - removed

    row_squares, covariance = Operator.row_squares, Operator.covariance

    def _kernel(self) -> Array:
        roots, scores, deflators = self.roots[:, None, :], self.removed_scores, self.deflators
        kernel = roots.mT * self.raw.kernel(self.scale, self.roots > 0) * roots
        images = self._centred_times(deflators) - (deflators @ deflators.mT / 2) @ scores
        half = scores.mT @ images
        return self.centring(self.centring(kernel).mT) - half - half.mT

    def _on_chunks(self, function: ChunkFunction) -> tuple[Any, list[Array], int]:
        """Only here is a table of the labels' means needed."""
        xp, raw, codes = self.backend.xp, self.raw, self.centring.codes[0, :]
        rows = WeightedRows([raw.source], None, None, raw.backend, raw.dtype, within=to_host(codes))
        tables = label_tables(rows, 0, raw.origin, self.roots[:, None, :] ** 2)
        means = xp.concat([(s * reciprocal(n))[:, 0, ...] for s, n in tables], axis=1)
        finish, aligned, members = super()._on_chunks(function)
        return partial(_less_label_means, finish, means), [codes, *aligned], members


def _less_label_means(
    finish: Any, means: Array, rows: Array, codes: Array, *aligned: Array
) -> tuple[Array, ...]:
    xp = namespace(rows)
    own = xp.astype(xp.take(means, codes, axis=1), rows.dtype, copy=False)
    results: tuple[Array, ...] = finish(rows - own, *aligned)
    return results
