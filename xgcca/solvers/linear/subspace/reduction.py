"""The small problem: the scores of all the bases, shortened to a root of their inner products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from xgcca.solvers.core.algebra import (
    EPSILON,
    join,
    product,
    reciprocal,
    shifted_factor,
    spans,
    triangular_inverse,
)
from xgcca.solvers.linear.data.operators import Stored
from xgcca.solvers.linear.subspace.basis import Basis
from xgcca_backends import Array, Backend, inner_products, namespace


@dataclass(frozen=True)
class Subspace:
    bases: tuple[Basis, ...]
    products: Array
    """(B, K, K): of the scores."""

    @classmethod
    def of(cls, bases: Sequence[Basis]) -> Self:
        return cls(tuple(bases), join([_products(b.scores, bases) for b in bases], axis=1))

    @property
    def spans(self) -> list[slice]:
        return spans(basis.size for basis in self.bases)

    def with_basis(self, j: int, basis: Basis, n_same: int) -> Self:
        """With another basis for block j, whose first `n_same` scores are as they were."""
        bases = (*self.bases[:j], basis, *self.bases[j + 1 :])
        old, cut, end = self.products, self.spans[j].start + n_same, self.spans[j].stop
        new = _products(basis.scores[:, n_same:, :], bases)
        across = join([new[:, :, :cut], new[:, :, cut + new.shape[1] :]], axis=2)
        old = join([old[:, :, :cut], old[:, :, end:]], axis=2)
        old = join([old[:, :cut, :], across, old[:, end:, :]], axis=1)
        return type(self)(bases, join([old[:, :, :cut], new.mT, old[:, :, cut:]], axis=2))


def _products(scores: Array, bases: Sequence[Basis]) -> Array:
    return join([inner_products(scores, basis.scores) for basis in bases], axis=2)


@dataclass(frozen=True)
class Reduction:
    """It may live on another backend than its subspace."""

    subspace: Subspace
    operators: tuple[Stored, ...]
    """With K entries in a score."""
    expansion: Array
    """(B, K, K): from a short score to its combination of the long ones."""

    @classmethod
    def of(cls, subspace: Subspace, backend: Backend) -> Self:
        xp, products = backend.xp, backend.asarray(subspace.products)
        lengths = xp.sqrt(xp.linalg.diagonal(products))[:, None, :]
        balance = reciprocal(lengths)
        absent = xp.where(lengths > 0, 0.0, backend.eye(products.shape[-1]))
        factor, shift = shifted_factor(balance.mT * products * balance + absent, EPSILON["float64"])
        root = factor.mT * lengths
        operators = tuple(
            Stored(
                values=root[:, :, own],
                deviation=lengths[:, 0, own],
                noise=3 * shift**0.5 * lengths[:, 0, own] + backend.asarray(basis.noise),
                free_rows=backend.asarray(basis.operator.free_rows),
                n_scores=root.shape[1],
                epsilon=EPSILON["float64"],
            )
            for basis, own in zip(subspace.bases, subspace.spans, strict=True)
        )
        return cls(subspace, operators, triangular_inverse(factor) * balance)

    def here(self, array: Array) -> Array:
        """On the backend of the blocks."""
        return self.subspace.bases[0].operator.backend.asarray(array)

    def lengthened(self, scores: Array) -> Array:
        """(B, G, m), from short scores (B, G, K)."""
        shares = self.here(product(scores, self.expansion))
        parts = zip(self.subspace.bases, self.subspace.spans, strict=True)
        return sum(product(shares[:, :, own], basis.scores) for basis, own in parts)

    def lifted(self, j: int, coordinates: Array) -> Array:
        """Block j's weights (B, G, p). One past the last block is their superblock."""
        bases, coordinates = self.subspace.bases, self.here(coordinates)
        if j < len(bases):
            return bases[j].lifted(coordinates)
        parts = zip(bases, self.subspace.spans, strict=True)
        return join([basis.lifted(coordinates[:, :, own]) for basis, own in parts], axis=2)

    def carried(self, j: int, coordinates: Array, earlier: Self) -> Array:
        """Block j's coordinates in an `earlier` basis, as coordinates in this one."""
        basis = self.subspace.bases[j]
        if basis is not earlier.subspace.bases[j]:
            assert basis.directions is not None
            coordinates = product(earlier.lifted(j, coordinates), basis.directions.mT)
        return self.operators[j].backend.asarray(coordinates)

    def seen_from(self, scores: Array) -> tuple[Array, Array, tuple[Stored, ...]]:
        """Orthonormal axes of some short scores, short and long, and the whole blocks on them.

        After this one pass, deflators, signs and loadings need no other.
        """
        axes = namespace(scores).linalg.qr(scores.mT)[0].mT
        long = self.lengthened(axes)
        return (
            axes,
            long,
            tuple(
                Stored(
                    values=basis.operator.back(long),
                    **basis.operator.facts() | {"n_scores": axes.shape[1]},
                )
                for basis in self.subspace.bases
            ),
        )
