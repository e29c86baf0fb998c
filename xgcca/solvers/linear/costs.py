"""The cost model: rough counts of operations, in units of one in a large float64 product.

Only their ratios matter. The constants were measured on two cores with OpenBLAS, where a
millisecond is about 10⁸ units. Those for a GPU are estimates from its rated speeds.
"""

from collections.abc import Callable, Sequence
from math import prod, sqrt
from typing import NamedTuple, Self, TypeAlias

from xgcca_backends import (
    HOST,
    Backend,
    Source,
    free_memory,
    is_distributed,
    is_resident,
    is_sparse,
    stored_cells,
)

Report: TypeAlias = Callable[[str], None]
"""Takes a line of progress."""

MILLISECOND = 1e8
# Rounds for components that stand out from the noise, with the first and the last passes.
ROUNDS = 10
WORKING_SET_ROUNDS = 4
# For each component. It lies between the few of strong components and the hundreds of noise.
SWEEPS = 40
_GPU_SPEED = 100


def unreported(line: str) -> None:
    """The report that nobody reads."""


class BlockCost(NamedTuple):
    n_rows: int
    width: int
    stored: float
    """Cells, or non-zeros."""
    is_sparse: bool = False
    precision: float = 1.0
    """0.5 in float32."""
    reading: float = 0.0
    """What it costs to fetch the block for one pass."""
    speed: float = 1.0

    @classmethod
    def of(cls, source: Source, backend: Backend, dtype: str) -> Self:
        stored = stored_cells(source)
        return cls(
            source.shape[0],
            prod(source.shape[1:]),
            stored,
            is_sparse(source),
            0.5 if dtype == "float32" else 1.0,
            _reading(source, stored, backend) * speed_of(backend),
            speed_of(backend),
        )

    @property
    def size(self) -> int:
        """The order of its smaller Gram matrix."""
        return min(self.n_rows, self.width)

    def product(self, n_vectors: float) -> float:
        """One pass. With few vectors, the time goes to reading memory."""
        if self.is_sparse:
            return self.reading + self.stored * (50 if n_vectors == 1 else 100 + 6 * n_vectors)
        each = 12 if n_vectors == 1 else 38 + 2 * n_vectors
        return self.reading + self.stored * each * self.precision

    def gram(self) -> float:
        dense = self.n_rows * self.width * (self.size * self.precision + 100)
        # Only the products of two non-zeros are needed, but each costs a hundred times more.
        return self.reading + min(
            dense, 140 * self.size * self.stored**2 / (self.n_rows * self.width)
        )

    def spectrum(self) -> float:
        """Its singular vectors and their scores."""
        scores = self.product(self.size) if self.width <= self.n_rows else 0
        return self.gram() + self.eigenproblem() + scores

    def eigenproblem(self) -> float:
        """It gains far less from a GPU than a product does."""
        return (7 * self.size**3 + 2000 * self.size**2) * sqrt(self.speed)


def _reading(source: Source, stored: int, backend: Backend) -> float:
    if is_resident(source, backend) or is_sparse(source):
        return 0.0
    # A file that fits in memory is read from the disk once, but decompressed in every pass.
    is_compressed = not is_distributed([source]) and getattr(source, "chunks", None)
    is_cached = not is_compressed and 4 * stored < free_memory(HOST)
    return stored * (15 if is_cached else 400) + 20 * MILLISECOND * is_distributed([source])


def speed_of(backend: Backend) -> float:
    """How much more work it does in the time that Python or a transfer takes."""
    return _GPU_SPEED if backend.is_gpu else 1


def start_size(n_components: int, n_members: int) -> int:
    """Directions in a first basis. A single fit gets spare ones, which its passes hardly notice."""
    return n_components + (5 if n_members == 1 else 1)


def basis_limit(n_residuals: int) -> int:
    """Directions that a basis may gain before it is compressed."""
    return max(12 * n_residuals, 48)


def round_cost(
    growing: Sequence[BlockCost], n_whole: int, n_components: int, n_members: int, python: float
) -> float:
    """Two passes over each growing block, the work on their bases, and two small problems."""
    each = start_size(n_components, n_members) + 4 * n_components
    total = n_whole + each * len(growing)
    passes = sum(2 * block.product(max(n_components * n_members, 2)) for block in growing)
    bases = sum(each * block.width * 5 + total * block.n_rows * 2 for block in growing)
    small = 10 * total**3 + 400 * n_components * total**2
    return passes + n_members * (bases * (20 + 2 * n_components) + small) + python


def is_for_host(backend: Backend, shape: Sequence[int]) -> bool:
    """Whether sweeps over arrays of this shape end sooner on the host than a GPU launches them."""
    return backend.is_gpu and 24 * prod(shape) < MILLISECOND
