"""Where xgcca computes: backend choice, primitives outside the Array API, passes over rows."""

from xgcca_backends.activations import (
    relu_in_place,
    tanh_in_place,
    times_relu_slope,
    times_tanh_slope,
)
from xgcca_backends.choice import choose_backend
from xgcca_backends.device import HOST, Array, Backend, backend_of, namespace, read, to_host
from xgcca_backends.leading import leading_eigh
from xgcca_backends.memory import free_memory, require_memory, working_bytes
from xgcca_backends.primitives import (
    cholesky,
    eigh,
    gram,
    inner_products,
    inverse,
    matmul,
    scatter_add,
    seeded_normal,
    solve_positive,
    synchronize,
)
from xgcca_backends.rows import (
    defer_over_rows,
    is_distributed,
    keep_on_workers,
    map_over_rows,
    sum_over_rows,
)
from xgcca_backends.sources import (
    Source,
    by_columns,
    has_dtype,
    is_resident,
    keep_on_device,
    take_rows,
)

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "Source",
    "backend_of",
    "by_columns",
    "cholesky",
    "choose_backend",
    "defer_over_rows",
    "eigh",
    "free_memory",
    "gram",
    "has_dtype",
    "inner_products",
    "inverse",
    "is_distributed",
    "is_resident",
    "keep_on_device",
    "keep_on_workers",
    "leading_eigh",
    "map_over_rows",
    "matmul",
    "namespace",
    "read",
    "relu_in_place",
    "require_memory",
    "scatter_add",
    "seeded_normal",
    "solve_positive",
    "sum_over_rows",
    "synchronize",
    "take_rows",
    "tanh_in_place",
    "times_relu_slope",
    "times_tanh_slope",
    "to_host",
    "working_bytes",
]
