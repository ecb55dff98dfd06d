"""The `batchload` command.

Each subcommand is a module with `add_arguments(parser)` and `main(options) -> int`. None loads
MXNet or Numba on import, so that `doctor` works where those do not.
"""
