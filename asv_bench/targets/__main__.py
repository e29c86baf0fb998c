"""Print the table of targets: python -m asv_bench.targets [ROW ...]."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from asv_bench.targets.harness import HEADER, processor, table_line


def all_rows():
    """Every module here with a `ROWS` dict contributes its rows."""
    rows = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        rows |= getattr(import_module(f"asv_bench.targets.{path.stem}"), "ROWS", {})
    return rows


def main():
    rows = all_rows()
    parser = argparse.ArgumentParser(prog="python -m asv_bench.targets", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(rows)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="below 1, a smoke run")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in rows]:
        parser.error(f"unknown rows {unknown}; choose from {list(rows)}")

    print(f"{processor()}; seed {arguments.seed}; scale {arguments.scale:g}\n\n{HEADER}")
    all_met = True
    for name in arguments.rows or rows:
        for comparison in rows[name](arguments.seed, arguments.scale):
            print(table_line([name, *comparison.cells()]), flush=True)
            all_met &= comparison.met
    # The targets are stated for the full sizes.
    return 0 if all_met or arguments.scale != 1 else 1


if __name__ == "__main__":
    sys.exit(main())
