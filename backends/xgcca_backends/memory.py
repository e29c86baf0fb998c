"""How much memory a backend has, and how much of it one step may use."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from xgcca_backends.device import Backend

# A chunk and its temporaries should stay in a processor's last-level cache.
_HOST_WORKING_BYTES = 8 << 20
_GPU_WORKING_BYTES = 1 << 30
# Asking for the free memory would cost more than a step this small.
_NEGLIGIBLE_BYTES = 8 << 20

_OWN_GROUP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# glibc maps fresh pages for any array larger than the largest yet freed, up to 32 MiB. Freeing one
# of that size lets the temporaries of each iteration reuse memory, which is up to twice as fast.
np.empty(31 << 20, np.uint8)


def free_memory(backend: Backend) -> int:
    """Bytes that this process can still allocate there."""
    if backend.library == "cupy":
        return int(backend.cuda.free_memory(backend.device))
    if backend.is_gpu:
        cuda, device = backend.xp.cuda, backend.device
        idle = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return int(cuda.mem_get_info(device)[0] + idle)
    caps = [*_room_in_process(), *_room_in_groups()] if psutil.LINUX else []
    return max(min([int(psutil.virtual_memory().available), *caps]), 0)


def _room_in_process() -> Iterator[int]:
    """Under `ulimit -d` and `ulimit -v`."""
    process = psutil.Process()
    for resource, usage in [(psutil.RLIMIT_DATA, "data"), (psutil.RLIMIT_AS, "vms")]:
        if (cap := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield cap - getattr(process.memory_info(), usage)


def _room_in_groups() -> Iterator[int]:
    """Under the control groups (version 2) of a container or a batch job."""
    own = Path(_OWN_GROUP.read_text().partition("0::/")[2].strip() if _OWN_GROUP.exists() else "")
    for group in (_GROUPS / path for path in [own, *own.parents]):
        cap = group / "memory.max"
        if cap.exists() and (limit := cap.read_text().strip()) != "max":
            # Cached files count toward the cap too, but the kernel gives those pages back.
            usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            yield int(limit) - int(usage["anon"])


def working_bytes(backend: Backend) -> int:
    """The size to aim at for one chunk of rows."""
    if not backend.is_gpu:
        return _HOST_WORKING_BYTES
    # A power of two, so that passes keep the same chunks, and the same rounding, as memory moves.
    return min(1 << (free_memory(backend) // 16).bit_length(), _GPU_WORKING_BYTES)


def require_memory(n_bytes: float, backend: Backend, purpose: str, remedy: str) -> None:
    """Refuse at once a step that cannot fit."""
    if n_bytes > _NEGLIGIBLE_BYTES and n_bytes > (free := free_memory(backend)):
        raise ValueError(
            f"{purpose} needs about {_in_words(n_bytes)} of memory, "
            f"and {_in_words(free)} are free. {remedy}"
        )


def is_out_of_memory(error: Exception) -> bool:
    """NumPy and CuPy raise a MemoryError. PyTorch raises a RuntimeError, plain except on CUDA."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    said = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    return said or isinstance(error, MemoryError)


def _in_words(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:.0f} MiB"
