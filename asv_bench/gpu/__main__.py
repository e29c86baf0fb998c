"""Run the tests on CuPy, then the GPU targets, and write a report.

Run it from the root of a checkout; xgcca need not be installed, and nothing is downloaded.
"""

import argparse
import sys
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from time import monotonic

from asv_bench.gpu.processes import finish, start
from asv_bench.targets.harness import HEADER, processor

TEST_SECONDS = 170

# The full sizes need about 100 GiB on the host and 70 GiB on the device.
DESCRIBE = """
import xgcca
from xgcca_backends import HOST, choose_backend, free_memory
device = choose_backend("cupy", [])
xgcca.show_versions()
print(round(min(1, free_memory(HOST) / 100 / 2**30, free_memory(device) / 70 / 2**30), 3))
"""


def as_text(text):
    return f"```text\n{text}\n```"


def run(stack, arguments):
    """Yields each part of the report, and whether it ran to a good end."""
    deadline = monotonic() + 60 * arguments.minutes

    def python(*words):
        return start(stack, *words, stand_in=arguments.cpu)

    described, failure = finish(python("-c", DESCRIBE), 60)
    if failure:
        sys.exit(failure.splitlines()[-1])
    versions, _, affordable = described.rpartition("\n")
    scale = arguments.scale or (0.0005 if arguments.cpu else float(affordable))
    mode = "No GPU was used: this only checks the command, and its times mean nothing. "
    title = f"# GPU report, {date.today()}"
    yield f"{title}\n\n{mode * arguments.cpu}{processor()}. Sizes: {scale:g} of full.", True
    yield as_text(versions), True

    # The rows' inputs are drawn while the tests run.
    rows = python("-m", "asv_bench.gpu.rows", str(scale), *arguments.rows)
    if not arguments.rows:
        options = ["-q", "-k", "cupy", "--continue-on-collection-errors", "--tb=short"]
        seconds = deadline - monotonic() if arguments.cpu else TEST_SECONDS
        output, failure = finish(python("-m", "pytest", *options), seconds)
        title = "a stand-in for CuPy" if arguments.cpu else "CuPy"
        yield f"## Tests on {title}\n\n{as_text(output)}\n\n{failure or 'Passed.'}", not failure

    output, failure = finish(rows, deadline - monotonic())
    lines = [line for line in output.splitlines() if line.startswith("|")]
    yield "## Targets\n\n" + "\n".join([HEADER, *lines]), True
    if failure:
        yield f"### Rows that failed or did not run\n\n{as_text(failure)}", False


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_bench.gpu", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="only these, and no tests")
    parser.add_argument("--cpu", action="store_true", help="check the command, with no GPU")
    parser.add_argument("--scale", type=float, help="of the full sizes; default: what fits")
    parser.add_argument("--minutes", type=float, default=9, help="when to stop; default: 9")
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
