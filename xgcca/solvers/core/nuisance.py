"""What is removed from a block: the constant or the means of labels, and covariates.

With row weights w, a block X (n × p) is replaced by the residuals of

    min over M, Γ of  Σ_i w_i ‖x_i − M_g(i) − Γ'c_i‖²,

for labels g(i) among G, and covariates c_i (c of them). Vectors over rows are held multiplied by
√w, which makes this an orthogonal projection. The labels' indicators are never formed: covariates
are centred within labels, and the two projections then add. B counts the weightings.
"""

from dataclasses import dataclass
from typing import Self

from xgcca.solvers.core.algebra import join, norm, reciprocal, take_last
from xgcca.solvers.core.rows import WeightedRows
from xgcca_backends import Array, backend_of, eigh, inner_products, namespace, scatter_add

# Unit covariates whose Gram matrix has a smaller eigenvalue are collinear, even in float32.
_COLLINEAR = 1e-12


def label_sums(values: Array, codes: Array, n_labels: int) -> Array:
    """(B, S, G) of values (B, S, n), by codes (B or 1, n)."""
    backend = backend_of(values)
    xp = backend.xp
    if n_labels == 1:
        return xp.sum(values, axis=-1, keepdims=True)
    members, count, _ = values.shape
    starts = xp.reshape(backend.arange(members * count) * n_labels, (members, count, 1))
    index = xp.reshape(starts + codes[:, None, :], (-1,))
    sums = scatter_add(index, xp.reshape(values, (-1,)), members * count * n_labels)
    return xp.reshape(sums, (members, count, n_labels))


def by_row(table: Array, codes: Array) -> Array:
    """(B, S, n): each row's entry of a table (B, S, G). With one label, (B, S, 1)."""
    return table if table.shape[-1] == 1 else take_last(table, codes[:, None, :])


@dataclass(frozen=True)
class Centring:
    """The projection that centres vectors within labels."""

    codes: Array
    """(1, n)."""
    units: Array
    """(B, n): all the labels' weighted indicators, each of length 1, in one vector."""
    n_labels: int

    @classmethod
    def of(cls, rows: WeightedRows, block: int) -> Self:
        backend, weights = rows.backend, rows.counts_in(block)
        xp = backend.xp
        codes = backend.zeros((1, 1), xp.int64) if rows.within is None else rows.within[None, :]
        codes, n_labels = backend.asarray(codes), rows.n_labels
        shares = reciprocal(label_sums(weights[:, None, :], codes, n_labels))
        return cls(codes, xp.sqrt(weights * by_row(shares, codes)[:, 0, :]), n_labels)

    @property
    def rank(self) -> Array:
        """(B, 1): how many labels carry weight."""
        xp = namespace(self.units)
        return xp.round(xp.sum(self.units**2, axis=1, keepdims=True))

    def __call__(self, values: Array) -> Array:
        """Of vectors (B, S, n)."""
        units = self.units[:, None, :]
        sums = label_sums(values * units, self.codes, self.n_labels)
        return values - units * by_row(sums, self.codes)


def centred_by_own_rows(values: Array, rows: WeightedRows, block: int) -> Array:
    """Plain values (B, S, n) less their label's mean. Rows of weight 0 count as a new sample."""
    codes, weights, n_labels = own_labels(rows, block)
    weights = weights[:, None, :]
    shares = reciprocal(label_sums(weights, codes, n_labels))
    return values - by_row(label_sums(values * weights, codes, n_labels) * shares, codes)


def own_labels(rows: WeightedRows, block: int) -> tuple[Array, Array, int]:
    """Codes (B, n), weights (B, n) and G, with a second set of labels for held-out rows."""
    xp, codes = rows.backend.xp, rows.backend.asarray(rows.within)[None, :]
    if rows.weights is None:
        return codes, rows.counts_in(block), rows.n_labels
    is_held_out = rows.weights == 0
    weights = rows._replace(weights=xp.where(is_held_out, 1.0, rows.weights)).counts_in(block)
    return xp.where(is_held_out, codes + rows.n_labels, codes), weights, 2 * rows.n_labels


@dataclass(frozen=True)
class Nuisance:
    """The space that is removed from one block. Without covariates, c is 0."""

    centring: Centring
    basis: Array
    """(B, c, n): orthonormal rows, or 0 where covariates are collinear. All are centred."""
    whitener: Array
    """(B, c, c): from the centred covariates to the basis."""
    mean: Array
    """(B, c), of the covariates."""

    @classmethod
    def of(cls, rows: WeightedRows, block: int) -> Self:
        backend, centring = rows.backend, Centring.of(rows, block)
        xp, members = backend.xp, centring.units.shape[0]
        if (covariates := rows.covariates_of(block)) is None:
            shapes = [(members, 0, rows.n_rows), (members, 0, 0), (members, 0)]
            return cls(centring, *map(backend.zeros, shapes))
        weights = rows.counts_in(block)
        total = xp.sum(weights, axis=1, keepdims=True)
        mean = weights @ covariates * reciprocal(total)
        values = (covariates.mT - mean[:, :, None]) * xp.sqrt(weights)[:, None, :]
        rounding = 1e-9 * norm(values) + 1e-14 * (xp.abs(mean) * xp.sqrt(total))[:, :, None]
        return cls(centring, *orthonormalised(centring(values), rounding), mean)

    @property
    def rank(self) -> Array:
        """(B, 1): the number of dimensions that are removed."""
        xp = namespace(self.basis)
        return self.centring.rank + xp.round(xp.sum(self.basis**2, axis=(1, 2)))[:, None]

    def residuals(self, values: Array) -> Array:
        """Vectors (B, S, n) without their part in this space."""
        return self.centring(values) - (values @ self.basis.mT) @ self.basis

    def full_basis(self) -> Array:
        """(B, G + c, n): the labels' indicators, or else the constant, and then `basis`."""
        centring, backend = self.centring, backend_of(self.basis)
        marks = centring.codes[:, None, :] == backend.arange(centring.n_labels)[:, None]
        return join([backend.xp.where(marks, centring.units[:, None, :], 0.0), self.basis], axis=1)


def orthonormalised(vectors: Array, rounding: Array, error: float = 0.0) -> tuple[Array, Array]:
    """A basis for vectors (B, c, m), with 0 for what is collinear, and the (B, c, c) that gives it.

    A vector no longer than its `rounding` (B, c, 1) counts as 0. `error` is relative to its length.
    """
    backend, lengths = backend_of(vectors), norm(vectors)
    whitener = reciprocal(lengths, lengths > rounding) * backend.eye(vectors.shape[1])
    vectors = whitener @ vectors
    # The second round restores the digits that the first Gram matrix lost.
    for _ in range(2):
        values, axes = eigh(inner_products(vectors, vectors))
        turn = (
            backend.xp.sqrt(reciprocal(values, values > _COLLINEAR + error**2))[:, :, None]
            * axes.mT
        )
        vectors, whitener = turn @ vectors, turn @ whitener
    return vectors, whitener
