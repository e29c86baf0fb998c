"""The criterion Σ_jk c_jk g(y_j'y_k), and each block's target z_j = Σ_k c_jk g′(y_j'y_k) y_k.

Scores (B, S, J, m) are divided by their starting lengths, so that they are near 1 in any units.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from xgcca.solvers.core.algebra import TINY, norm
from xgcca.solvers.core.batch import SHARED
from xgcca.solvers.linear.problem import Scheme
from xgcca_backends import Array, backend_of, namespace


@dataclass(frozen=True)
class Criterion:
    scheme: Scheme = field(metadata=SHARED)
    lengths: Array
    """(B, 1, J, 1)."""
    links: Array
    """(B, 1, J, J): the connection. A homogeneous g lets it absorb the lengths."""
    stretch: Array | None
    """(B, 1, J, J): for any other g, from inner products to covariances."""
    pulls: Array
    """(B, 1, J, J): the weight of g′·y_k in z_j."""
    unit: Array
    """(B, 1): from the criterion as computed to the true one."""

    @classmethod
    def of(cls, scheme: Scheme, connection: Sequence[Sequence[float]], starts: Array) -> Self:
        backend = backend_of(starts)
        xp, lengths = backend.xp, norm(starts[:, :1, :, :])
        lengths = xp.where(lengths > 0, lengths, 1.0)
        links = backend.asarray(connection, "float64")[None, None, ...]
        longest = xp.max(lengths, axis=2, keepdims=True)
        relative = lengths / longest
        if scheme.degree is None:
            stretch, pulls = lengths * lengths.mT, links * relative.mT
        else:
            links, stretch = links * (relative * relative.mT) ** scheme.degree, None
            pulls = links / (xp.max(links, axis=3, keepdims=True) + TINY)
        unit = longest[:, :, 0, 0] ** (2 * (scheme.degree or 0))
        # Dividing by its own length keeps a block's gradient near 1 too.
        return cls(scheme, lengths, links, stretch, pulls / lengths, unit)

    def value(self, products: Array) -> Array:
        """(B, S), from the inner products of the scores."""
        xp = namespace(products)
        values = self.scheme.function(products if self.stretch is None else products * self.stretch)
        return xp.vecdot(
            xp.reshape(values, (*values.shape[:2], -1)),
            xp.reshape(self.links, (*self.links.shape[:2], -1)),
        )

    def targets(self, products: Array, scores: Array, blocks: slice) -> Array:
        """(B, S, ·, m) for some blocks, from their rows of the inner products."""
        if self.stretch is not None:
            products = products * self.stretch[:, :, blocks, :]
        return (self.scheme.derivative(products) * self.pulls[:, :, blocks, :]) @ scores

    def is_alone(self, scores: Array, epsilon: float) -> Array:
        """(B, S, J): whether a block's score is uncorrelated with all that it is connected to."""
        xp = namespace(scores)
        linked = xp.where(self.links > 0, xp.abs(scores @ scores.mT), 0.0)
        return xp.max(linked, axis=3) <= 100 * epsilon
