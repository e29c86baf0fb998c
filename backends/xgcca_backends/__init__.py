"""Where xgcca computes: backend choice, primitives outside the Array API, passes over rows."""

from xgcca_backends.choice import choose_backend
from xgcca_backends.device import HOST, Array, Backend, backend_of, namespace, read, to_host
from xgcca_backends.memory import free_memory, require_memory, working_bytes
from xgcca_backends.primitives import (
    cholesky,
    eigh,
    gram,
    scatter_add,
    seeded_normal,
    sigmoid,
    solve_positive,
    synchronize,
)
from xgcca_backends.rows import Source, is_resident, map_over_rows, sum_over_rows, take_rows

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "Source",
    "backend_of",
    "cholesky",
    "choose_backend",
    "eigh",
    "free_memory",
    "gram",
    "is_resident",
    "map_over_rows",
    "namespace",
    "read",
    "require_memory",
    "scatter_add",
    "seeded_normal",
    "sigmoid",
    "solve_positive",
    "sum_over_rows",
    "synchronize",
    "take_rows",
    "to_host",
    "working_bytes",
]
