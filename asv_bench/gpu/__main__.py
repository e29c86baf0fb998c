"""Run the tests on CuPy, then the GPU targets, and write a report. It ends within eight minutes.

Run it from the root of a checkout; xgcca need not be installed, and nothing is downloaded.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from time import monotonic

from asv_bench.targets.harness import HEADER, processor, table_line

ROOT = Path(__file__).parents[2]
ROWS = ["network", "tall", "tensor", "resampling"]
TOTAL_SECONDS, TEST_SECONDS = 460, 170

# The full sizes need about 120 GiB on the host and 70 GiB on the device.
DESCRIBE = """
import sys, xgcca
from xgcca_backends import HOST, choose_backend, free_memory
device = choose_backend(sys.argv[1], [])
xgcca.show_versions()
print(round(min(1, free_memory(HOST) / 120 / 2**30, free_memory(device) / 70 / 2**30), 3))
"""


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
        return process.communicate()[0].strip(), f"stopped after {seconds:.0f} s"
    failure = errors.strip() or f"exit status {process.returncode}"
    return output.strip(), failure if process.returncode else None


def as_text(text):
    return f"```text\n{text}\n```"


def run(stack, arguments):
    """Yields each part of the report, and whether it ran to a good end."""
    deadline = monotonic() + TOTAL_SECONDS
    backend = "numpy" if arguments.cpu else "cupy"
    described, failure = finish(start(stack, "-c", DESCRIBE, backend), 60)
    if failure:
        sys.exit(failure.splitlines()[-1])
    versions, _, affordable = described.rpartition("\n")
    scale = arguments.scale or (0.002 if arguments.cpu else float(affordable))
    mode = "No GPU was used: this only checks the command. " * arguments.cpu
    yield f"# GPU report, {date.today()}\n\n{mode}{processor()}. Sizes: {scale:g} of full.", True
    yield as_text(versions), True

    # The rows draw their inputs while the tests run, then wait to be timed one at a time.
    rows = [start(stack, "-m", "asv_bench.gpu.rows", row, backend, str(scale)) for row in ROWS]
    pytest = ["-m", "pytest", "-q", "-k", "cupy", "--continue-on-collection-errors", "--tb=short"]
    output, failure = finish(start(stack, *pytest, stand_in=arguments.cpu), TEST_SECONDS)
    title = "a stand-in for CuPy" if arguments.cpu else "CuPy"
    yield f"## Tests on {title}\n\n{as_text(output)}\n\n{failure or 'Passed.'}", not failure

    lines, failures = [HEADER], []
    for position, (row, process) in enumerate(zip(ROWS, rows, strict=True)):
        share = (deadline - monotonic()) / (len(ROWS) - position)
        output, failure = finish(process, share)
        lines += [line for line in output.splitlines() if line.startswith("|")]
        if failure:
            lines.append(table_line([row, "did not finish: see below", *[""] * 6]))
            failures.append(f"### {row}\n\n{as_text(failure)}")
    yield "\n\n".join(["## Targets", "\n".join(lines), *failures]), not failures


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_bench.gpu", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="check the command, with no GPU")
    parser.add_argument("--scale", type=float, help="of the full sizes; default: what fits")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    arguments = parser.parse_args()
    parts, passed = [], True
    with ExitStack() as stack:
        for part, ended_well in run(stack, arguments):
            parts.append(part + "\n")
            passed &= ended_well
            print(parts[-1], flush=True)
            arguments.report.write_text("\n".join(parts), encoding="utf-8")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
