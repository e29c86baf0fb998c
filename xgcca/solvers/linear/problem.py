"""What to solve: the design, and each block's constraints for each component."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from xgcca_backends import Array, namespace

Deflation: TypeAlias = Literal["scores", "weights", "factors", "superblock"]


class Scheme(NamedTuple):
    """A convex function g of covariances, and its derivative."""

    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    is_even: bool
    degree: int | None = None
    """k, if g(cx) = cᵏ g(x) for c > 0. The units of the data then cannot overflow it."""


# How many starts after the first are aimed at what the blocks share.
AIMED_STARTS = 3


def _sign(x: Array) -> Array:
    xp = namespace(x)
    return xp.copysign(xp.ones_like(x), x)


# A sweep needs each derivative only up to a positive constant.
SCHEMES = {
    "horst": Scheme(lambda x: x, lambda x: namespace(x).ones_like(x), False, 1),
    "centroid": Scheme(abs, _sign, True, 1),
    "factorial": Scheme(lambda x: x * x, lambda x: x, True, 2),
    "quartic": Scheme(lambda x: (x * x) * (x * x), lambda x: x * x * x, True, 4),
}


class ModeSpec(NamedTuple):
    """One mode of a block. Tuples hold one value, or one for each candidate."""

    size: int
    l1_bound: tuple[float, ...] | None = None
    """On ‖w‖₁ / ‖w‖₂."""
    n_nonzero: tuple[int, ...] | None = None
    nonnegative: bool = False
    smoothness: float = 0.0
    metric: Array | None = None
    """(1, size, size), in place of the identity."""

    @property
    def is_constrained(self) -> bool:
        return self.nonnegative or self.l1_bound is not None or self.n_nonzero is not None


class BlockSpec(NamedTuple):
    """One block, for one component. A matrix has one mode."""

    modes: tuple[ModeSpec, ...]
    tau: tuple[float, ...] | None = (1.0,)
    """One value, or one for each candidate. None estimates it."""
    rank: int = 1
    orthogonal_mode: int = 0
    separable: bool = False
    unobserved: tuple[int, ...] = ()
    """A tensor's cells that no row has, which the norm of its weights leaves out."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(mode.size for mode in self.modes)

    @property
    def has_factors(self) -> bool:
        """Whether the Kronecker solver solves it."""
        first = self.modes[0]
        return len(self.modes) > 1 or first.smoothness > 0 or first.metric is not None

    @property
    def has_exact_metric(self) -> bool:
        """Whether A'A is part of its constraint."""
        return not self.separable and self.tau != (1.0,)

    @property
    def is_free_matrix(self) -> bool:
        """With two free modes the weights are any matrix of rank R, and an SVD gives factors."""
        return len(self.modes) == 2 and not any(mode.is_constrained for mode in self.modes)

    @property
    def is_solved_at_once(self) -> bool:
        """Whether one update gives its best weights for a target, whatever they were before."""
        is_kronecker = not self.has_exact_metric and not self.unobserved
        return not self.has_factors or (self.is_free_matrix and is_kronecker)

    @property
    def is_sparse(self) -> bool:
        return any(mode.l1_bound is not None or mode.n_nonzero is not None for mode in self.modes)

    @property
    def is_signed(self) -> bool:
        """Whether the constraints fix the sign of the weights."""
        return all(mode.nonnegative for mode in self.modes)


@dataclass(frozen=True)
class Problem:
    specs: tuple[tuple[BlockSpec, ...], ...]
    """[component][block], a superblock last."""
    n_components: tuple[int, ...]
    """Per block. A block with fewer than the others stays in the later fits."""
    connection: tuple[tuple[float, ...], ...]
    scheme: Scheme
    deflation: Deflation = "scores"
    superblock: bool = False
    response: int | None = None
    tol: float = 1e-7
    max_iter: int = 1000
    n_starts: int = 1
    seed: int = 0

    @property
    def n_blocks(self) -> int:
        """Without the superblock."""
        return len(self.n_components) - self.superblock

    @cached_property
    def has_closed_form(self) -> bool:
        """Whether the response is one column, and each block need only answer it, once."""
        if self.response is None or self.specs[0][self.response].shape != (1,):
            return False
        if self.n_starts > 1 or self.scheme.degree is None:
            return False
        links = (
            (j, k) for j, row in enumerate(self.connection) for k, link in enumerate(row) if link
        )
        return all(pair.count(self.response) == 1 for pair in links) and all(
            spec.is_solved_at_once and not spec.is_signed for row in self.specs for spec in row
        )

    @property
    def deflates_by_superblock(self) -> bool:
        return self.superblock and self.deflation in ("scores", "superblock")

    def deflation_of(self, block: int, component: int) -> Deflation | None:
        """How a block is deflated after a component, if at all."""
        if block == self.response or component + 1 >= self.n_components[block]:
            return None
        if self.deflation == "factors" and len(self.specs[0][block].modes) == 1:
            return "scores"
        if self.deflation == "superblock":
            return "scores" if block == self.n_blocks else None
        return self.deflation
