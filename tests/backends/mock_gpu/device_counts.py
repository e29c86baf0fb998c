"""What the stand-in for CuPy is asked to do: `with counting() as counts: ...`."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_PLUMBING = ("cupy", "array_api_compat", "xgcca_backends", "device_counts")
_open = []


@dataclass(eq=False)
class Counts:
    """Each counter is by the "file:line" that asked. `.total()` sums it."""

    operations: Counter = field(default_factory=Counter)
    """Calls that launch at least one kernel or copy. Views are free."""
    reads: Counter = field(default_factory=Counter)
    """Calls for which the host waits."""
    bytes_written: Counter = field(default_factory=Counter)


@contextmanager
def counting():
    _open.append(counts := Counts())
    try:
        yield counts
    finally:
        _open.remove(counts)


def note_operation(n_bytes):
    for counts in _open:
        counts.operations[caller := _caller()] += 1
        counts.bytes_written[caller] += n_bytes


def note_read():
    for counts in _open:
        counts.reads[_caller()] += 1


def _caller():
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
