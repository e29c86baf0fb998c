"""The choice of how to hold the blocks."""

from collections.abc import Sequence

from xgcca.solvers.core.rows import WeightedRows
from xgcca.solvers.linear.data.preprocessing import Prepared, Scaling, prepare_rows, prepare_scatter
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca_backends import is_resident

# Variables up to which one Gram product is quicker than the passes of typical sweeps.
_NARROW = 3000
_REDUCIBLE = 20_000
_FEW_CELLS = 1 << 15


def is_tall(rows: WeightedRows, scalings: Sequence[Scaling]) -> bool:
    """Whether to reduce the blocks to their joint covariance."""
    width = sum(rows.widths)
    if any(scaling.has_gaps for scaling in scalings) or rows.n_rows < 2 * width:
        return False
    if width <= _NARROW:
        return rows.n_members * rows.n_rows * width > _FEW_CELLS
    has_tensors = any(len(scaling.shape) > 1 for scaling in scalings)
    in_memory = all(is_resident(source, rows.backend) for source in rows.sources)
    return width <= _REDUCIBLE and not (has_tensors and in_memory)


def prepare(rows: WeightedRows, scalings: Sequence[Scaling], n_candidates: int = 1) -> Prepared:
    """Operators in the cheapest form, for `n_candidates` settings to share."""
    if is_tall(rows, scalings):
        return prepare_scatter(Scatter.of(rows), scalings, rows)
    return prepare_rows(rows, scalings, n_candidates)
