"""How much memory a backend has, and how much of it one step may use."""

import psutil

from xgcca_backends.device import Backend

# A chunk and its temporaries should stay in a processor's last-level cache.
_HOST_WORKING_BYTES = 8 << 20


def free_memory(backend: Backend) -> int:
    """Bytes that can still be allocated."""
    if backend.library == "cupy":
        with backend.activate():
            return int(
                backend.device.mem_info[0] + backend.xp.get_default_memory_pool().free_bytes()
            )
    if backend.is_gpu:
        return int(backend.xp.cuda.mem_get_info(backend.device)[0])
    return int(psutil.virtual_memory().available)


def working_bytes(backend: Backend) -> int:
    """The size to aim at for one chunk of rows."""
    return min(free_memory(backend) // 8, 1 << 30) if backend.is_gpu else _HOST_WORKING_BYTES


def require_memory(n_bytes: float, backend: Backend, purpose: str, remedy: str) -> None:
    """Refuse at once a step that cannot fit."""
    if n_bytes > working_bytes(backend) and n_bytes > (free := free_memory(backend)):
        raise ValueError(
            f"{purpose} needs about {n_bytes / 2**30:.1f} GiB of memory, "
            f"and {free / 2**30:.1f} GiB are free. {remedy}"
        )
