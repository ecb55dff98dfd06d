"""`python -m benchmarks [suite ...] [--write]`."""

from __future__ import annotations

import argparse
import importlib
import pathlib
import re
import subprocess
import sys

PAGE = pathlib.Path(__file__).resolve().parent.parent / "docs" / "benchmarks.md"

# Each is a module with `run(options) -> Section`.
SUITES = (
    "arrays",
    "photos",
    "training",
    "footprint",
    "transforms",
    "workers",
    "profiling",
    "scale",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--write", action="store_true", help="rewrite the results page and chart")
    parser.add_argument("--photos", type=pathlib.Path, help="a folder of JPEGs to measure on")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if len(options.suites) == 1:
        _run_suite(options.suites[0], options)
        return
    flags = ["--write"] * options.write + ["--photos", str(options.photos)] * bool(options.photos)
    for suite in options.suites or SUITES:  # a process each, so that none inherits another's heap
        subprocess.run([sys.executable, "-m", "benchmarks", suite, *flags], check=True)


def _run_suite(suite: str, options: argparse.Namespace) -> None:
    import batchload  # noqa: F401  (on Python 3.12 it has to come before MXNet)

    section = str(importlib.import_module(f"benchmarks.{suite}").run(options))
    print(section, end="\n\n", flush=True)
    if options.write:
        start, end = f"<!-- {suite} -->", f"<!-- /{suite} -->"
        page = PAGE.read_text(encoding="utf-8")
        old = re.search(f"{start}.*{end}", page, re.DOTALL)
        new = f"{start}\n{section}\n{end}"
        PAGE.write_text(page.replace(old[0], new) if old else f"{page}\n{new}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
