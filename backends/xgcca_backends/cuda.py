"""Everything that only CuPy runs. Importing this module imports CuPy."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import prod
from typing import Any, TypeVar

import cupy
from cupy.cublas import syrk
from cupyx.scipy.linalg import solve_triangular

from xgcca_backends.device import Array

Chunk = TypeVar("Chunk")

# cuSOLVER's batched routines are built for many matrices of up to this order.
_BATCHED_ORDER = 32
_SEGMENT = 2048
# The triangle of a smaller Gram matrix has too few tiles to occupy a large GPU.
_SYMMETRIC_ORDER = 1024

times_tanh_slope = cupy.ElementwiseKernel(
    "T factor, T t", "T product", "product = factor * (T(1) - t * t);", "xgcca_times_tanh_slope"
)


def matmul(a: Array, b: Array) -> Array:
    """A product of stacks copies a transposed operand, and a product of matrices does not."""
    batch = cupy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if prod(batch) == 1:
        product = a.reshape(a.shape[-2:]) @ b.reshape(b.shape[-2:])
        return product.reshape(batch + product.shape)
    if b.size > a.size and b.mT.flags.c_contiguous:
        return (b.mT @ a.mT).mT
    return a @ b


def gram(x: Array) -> Array:
    """x'x. CuPy's product never notices the symmetry, which halves the work."""
    *batch, n_rows, order = x.shape
    if order < _SYMMETRIC_ORDER or not n_rows * prod(batch):
        return matmul(x.mT, x)
    return _stacked([_symmetric_product(own) for own in x.reshape(-1, n_rows, order)], batch)


def _symmetric_product(x: Array) -> Array:
    # `syrk` copies an operand in C order, misreads a strided one, and fills the upper triangle.
    upper = syrk("T", x) if x.flags.f_contiguous else syrk("N", cupy.ascontiguousarray(x).T)
    return upper + cupy.triu(upper, 1).T


def side_by_side(parts: list[Array], origin: Array, dtype: Any) -> Array:
    """Each cell is converted, shifted and placed by one kernel, and so written once."""
    values, start = cupy.empty((len(parts[0]), origin.size), dtype), 0
    for part in parts:
        own = slice(start, start := start + part.shape[1])
        cupy.subtract(part, origin[own], out=values[:, own])
    return values


def inner_products(a: Array, b: Array) -> Array:
    """A batched product is parallel over its results, so a few small ones leave a GPU idle.

    Cutting the long axis into segments makes them many. CuPy would copy `b.mT` in any case.
    """
    count = a.shape[-1] // _SEGMENT
    if count < 2 or max(a.shape[-2], b.shape[-2]) > _SEGMENT // 8:
        return matmul(a, b.mT)
    cut = count * _SEGMENT
    left, right = (
        cupy.swapaxes(x[..., :cut].reshape(*x.shape[:-1], count, _SEGMENT), -3, -2) for x in (a, b)
    )
    return (left @ right.mT).sum(axis=-3) + a[..., cut:] @ b[..., cut:].mT


def factorize(routine: Callable[[Array], tuple[Array, ...]], matrices: Array) -> tuple[Array, ...]:
    """Run a factorisation batched, or one matrix at a time where they are few and large."""
    *batch, order, _ = matrices.shape
    if order <= _BATCHED_ORDER or not 0 < prod(batch) < order // 4:
        return routine(matrices)
    members = [routine(matrix) for matrix in matrices.reshape(-1, order, order)]
    return tuple(_stacked(parts, batch) for parts in zip(*members, strict=True))


def _stacked(members: Sequence[Array], batch: Sequence[int]) -> Array:
    joined = members[0] if len(members) == 1 else cupy.stack(members)
    return joined.reshape((*batch, *members[0].shape))


def solve_factored(factors: Array, right: Array) -> Array:
    """Solve LL'x = right. `cupy.linalg.solve` would factorise again, past order 256 in a loop."""
    # CuPy's solvers do not broadcast.
    batch = cupy.broadcast_shapes(factors.shape[:-2], right.shape[:-2])
    factors = cupy.broadcast_to(factors, batch + factors.shape[-2:])
    right = cupy.broadcast_to(right, batch + right.shape[-2:])
    half = solve_triangular(factors, right, lower=True, check_finite=False)
    return solve_triangular(factors, half, trans="T", lower=True, check_finite=False)


def scatter_add(index: Array, values: Array | None, size: int) -> Array:
    """`cupy.bincount` would wait for the device twice."""
    sums = cupy.zeros(size, dtype=cupy.float64)
    cupy.add.at(sums, index, 1.0 if values is None else values)
    return sums


def free_memory(device: Any) -> int:
    """What the driver has left and what the pool holds idle, within the pool's limit."""
    with device:
        pool = cupy.get_default_memory_pool()
        free = device.mem_info[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def overlapped(uploads: Iterator[Chunk]) -> Iterator[Chunk]:
    """Copy each chunk to the device while the device still works on the one before.

    `cupy.asarray` stages its input in a pooled pinned buffer and queues the copy on the current
    stream, so advancing `uploads` under a second stream is enough.
    """
    compute, copy = cupy.cuda.get_current_stream(), _copy_stream(cupy.cuda.Device().id)
    copy.wait_event(compute.record())
    # The pool hands a dropped chunk's memory straight to the next copy, so a chunk is held until
    # the work on it has ended. That wait also keeps the host from running ahead without bound.
    held: deque[tuple[Chunk, Any]] = deque()
    try:
        while True:
            with copy:
                chunk = next(uploads, None)
            if chunk is None:
                return
            compute.wait_event(copy.record())
            yield chunk
            held.append((chunk, compute.record()))
            if len(held) > 1:
                held[0][1].synchronize()
                held.popleft()
    finally:
        compute.synchronize()


@cache
def _copy_stream(device_id: int) -> Any:
    """One for each device, since the pool reuses memory only within a stream."""
    return cupy.cuda.Stream(non_blocking=True)
