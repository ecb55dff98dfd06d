"""Parse the command line and hand over to a subcommand."""

from __future__ import annotations

import argparse
from typing import Sequence

from batchload import __version__
from batchload.cli import demo, doctor, run

_COMMANDS = {
    "demo": (demo, "train a small net through Gluon's loader and batchload's, side by side"),
    "run": (run, "run a script with batchload in place of Gluon's loader"),
    "doctor": (doctor, "check this environment and name the fix for what is wrong"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="batchload", description="A batch-first replacement for MXNet Gluon's DataLoader."
    )
    parser.add_argument("--version", action="version", version=f"batchload {__version__}")
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, (module, summary) in _COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(arguments)
    module, _ = _COMMANDS[options.subcommand]
    return module.main(options)
