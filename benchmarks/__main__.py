"""Measure batchload beside other loaders. With no suite named, all of them run."""

from __future__ import annotations

import argparse
import importlib
import pathlib
import subprocess
import sys

from benchmarks import machine, page

# Each is a module with `run(options) -> Section`.
SUITES = (
    "arrays",
    "batch_cost",
    "photos",
    "pipelines",
    "worst_cases",
    "wrappers",
    "decoding",
    "files",
    "record_iter",
    "training",
    "detectors",
    "footprint",
    "transforms",
    "antialias",
    "recipes",
    "workers",
    "spawned",
    "profiling",
    "scale",
    "drop_in",
    "windows",  # only when it is named, since it runs under Wine
)


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows cannot take "≥" otherwise
    options = _parse_arguments()
    machine.keep_to_two_cores()
    if len(options.suites) == 1:
        _run_suite(options.suites[0], options)
        return
    flags = ["--write"] * options.write + ["--quick"] * options.quick
    flags += ["--photos", str(options.photos)] * bool(options.photos)
    failed = [
        suite
        for suite in options.suites or [name for name in SUITES if name != "windows"]
        # A process each, so that none inherits another's heap.
        if subprocess.run([sys.executable, "-m", "benchmarks", suite, *flags]).returncode
    ]
    if failed:
        sys.exit(f"these suites failed: {', '.join(failed)}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--photos", type=pathlib.Path, metavar="DIR", help="JPEGs to measure on")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="save the results; refresh the manual")
    mode.add_argument("--quick", action="store_true", help="one short round, for rough figures")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    if options.photos and not options.photos.is_dir():
        parser.error(f"--photos takes a folder of JPEGs, and {options.photos} is not a folder")
    return options


def _run_suite(suite: str, options: argparse.Namespace) -> None:
    import batchload  # noqa: F401  (a checkout that is not installed has to come before MXNet)

    section = importlib.import_module(f"benchmarks.{suite}").run(options)
    print(section, end="\n\n", flush=True)
    if options.write:
        page.write(suite, section)


if __name__ == "__main__":
    main()
