"""What a fit shows while it runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from time import monotonic
from typing import Any

from tqdm import tqdm

from xgcca.solvers.linear.costs import Report

_QUIET_SECONDS = 5.0


@contextmanager
def progress(verbose: bool) -> Iterator[Report]:
    """With `verbose` every line is printed. Without, a long fit shows its latest on stderr."""
    start = monotonic()
    with ExitStack() as stack:

        @cache
        def status() -> Any:
            return stack.enter_context(tqdm(bar_format="{desc}", leave=False))

        def show(line: str) -> None:
            if (seconds := monotonic() - start) > _QUIET_SECONDS:
                status().set_description_str(f"{line} [{seconds:.0f} s]")

        yield print if verbose else show
