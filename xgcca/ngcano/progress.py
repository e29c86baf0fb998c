"""Showing a fit's progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tqdm import tqdm

from xgcca.solvers.network.descent import Monitor
from xgcca.solvers.network.training.batches import Settings

_QUIET_SECONDS = 10.0


@contextmanager
def monitored(settings: Settings, progress: bool, verbose: bool) -> Iterator[Settings]:
    """The settings of a fit that starts now, and reports on itself."""
    with tqdm(desc="NGCANO", unit=" iterations", delay=_QUIET_SECONDS, disable=not progress) as bar:

        def announce(message: str) -> None:
            bar.set_postfix_str(message, refresh=False)
            if verbose:
                print(f"[NGCANO] {message}")

        yield replace(settings, monitor=Monitor(announce=announce, count=bar.update)).started()
