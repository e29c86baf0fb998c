"""The timer, and one line of the table of targets."""

import gc
import os
import platform
import tracemalloc
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from time import perf_counter


@dataclass(frozen=True)
class Comparison:
    """xgcca's cost beside a baseline's. With neither bound, the line only informs."""

    work: str
    ours: float
    baseline: str
    theirs: float
    _: KW_ONLY
    faster: float | None = None
    """The target: theirs / ours is at least this."""
    within: float | None = None
    """The target: ours / theirs is at most this."""
    unit: str = "s"
    """ "s", "bytes" or "count"."""
    quality: str = ""
    """What both sides reached, in words."""
    quality_met: bool = True

    @property
    def met(self):
        fast_enough = self.faster is None or self.theirs >= self.faster * self.ours
        close_enough = self.within is None or self.ours <= self.within * self.theirs
        return bool(self.quality_met) and fast_enough and close_enough

    def cells(self):
        """Work, ours, baseline, ratio, target, verdict and quality, as text."""
        if self.within is not None:
            ratio, target = f"{self.ours / self.theirs:.2f}× the baseline", f"≤ {self.within:g}×"
        else:
            ratio = f"{self.theirs / self.ours:.1f}× as fast"
            target = "" if self.faster is None else f"≥ {self.faster:g}×"
        verdict = "MISSED" if not self.met else "met" if target else ""
        baseline = f"{self.baseline}: {self._amount(self.theirs)}"
        return [self.work, self._amount(self.ours), baseline, ratio, target, verdict, self.quality]

    def _amount(self, value):
        if self.unit == "count":
            return f"{value:,.0f}" if value >= 10 else f"{value:.3g}"
        if self.unit == "bytes":
            return f"{value / 2**20:.1f} MiB"
        return f"{value:.2f} s" if value >= 1 else f"{1e3 * value:.3g} ms"


def timed(call, *, repeats=5, budget=3.0):
    """The least seconds of `repeats` calls, and the last result. Stops after `budget` seconds."""
    # A full collection takes 0.2 s once the peers are imported.
    gc.collect(1)
    times = []
    while len(times) < repeats and (not times or sum(times) < budget):
        start = perf_counter()
        result = call()
        times.append(perf_counter() - start)
    return min(times), result


def in_turns(*calls, repeats=5):
    """The least seconds of each call. Taking turns spreads a busy machine's slow spells evenly."""
    rounds = [[timed(call, repeats=repeats, budget=1.0)[0] for call in calls] for _ in range(3)]
    return tuple(map(min, zip(*rounds, strict=True)))


def peak_bytes(call):
    """The most memory that Python and NumPy hold during a call, beyond what they held before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def scaled(size, scale, least=20):
    """A size, shrunk for a smoke run."""
    return max(round(size * scale), min(least, size))


def processor():
    """The processor's name and the cores that this process may use."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if names else os.cpu_count()
    return f"{names[0] if names else platform.machine()}, {cores} cores"


def table_line(cells):
    return "| " + " | ".join(cells) + " |"


HEADER = "\n".join(
    [
        table_line(["Row", "Work", "xgcca", "Baseline", "Ratio", "Target", "Verdict", "Quality"]),
        "|---" * 8 + "|",
    ]
)
