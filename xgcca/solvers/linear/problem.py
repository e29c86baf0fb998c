"""What to solve: the design, and each block's constraints for each component."""

from collections.abc import Callable
from dataclasses import dataclass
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

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(mode.size for mode in self.modes)

    @property
    def has_factors(self) -> bool:
        """Whether the Kronecker solver solves it."""
        first = self.modes[0]
        return len(self.modes) > 1 or first.smoothness > 0 or first.metric is not None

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

    @property
    def has_joint_start(self) -> bool:
        return self.n_starts > 1 and any(len(spec.modes) > 1 for spec in self.specs[0])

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
