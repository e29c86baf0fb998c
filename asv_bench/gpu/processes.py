"""Python in a process of its own, with the real CuPy or with the stand-in."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def start(stack, *arguments, stand_in=False):
    """Python on this checkout, killed when the stack closes."""
    paths = [ROOT, ROOT / "backends", *[ROOT / "tests/backends/mock_gpu"] * stand_in]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUTF8": "1"}
        # cca-zoo takes CuPy arrays only under this setting.
        | {"SCIPY_ARRAY_API": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def finish(process, seconds):
    """Tell a process to go on and wait for it. Its output, and what went wrong if anything."""
    try:
        output, errors = process.communicate("\n", timeout=seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        output, errors = process.communicate()
        return output.strip(), f"{errors}\nstopped after {seconds:.0f} s".strip()
    failure = errors.strip() or f"exit status {process.returncode}"
    return output.strip(), failure if process.returncode else None
