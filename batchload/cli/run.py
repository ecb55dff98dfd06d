"""`batchload run`: run an unchanged script with batchload in the place of Gluon's loader."""

from __future__ import annotations

import argparse
import builtins
import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any, Callable, Dict, TextIO

import batchload
from batchload.bridge import patches
from batchload.common.sizes import bytes_in
from batchload.loader import script

_USAGE_ERROR = 2

# Fills in the globals of `__main__`, and gives its code.
Start = Callable[[Dict[str, Any]], types.CodeType]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module) [args ...]"
    add = parser.add_argument
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add("--explain", action="store_true", help="say how each loader runs, after its first batch")
    add("--seed", type=int, metavar="N", help="seed=N for the first loader, N+1 for the next, ...")
    add("--cache", metavar="SIZE", help="cache=SIZE for each loader, such as 4GB")
    add("--on-error", choices=("raise", "skip"), help="skip: every loader leaves bad samples out")
    add("--profile", action="store_true", help="report where each step's time went")
    add("--stock", action="store_true", help="keep Gluon's own loader")
    # One list, since argparse would drop a "--" that follows a positional argument.
    add("argv", nargs=argparse.REMAINDER, metavar="script.py", help="the script and its arguments")


def main(options: argparse.Namespace) -> int:
    argv = options.argv[1:] if options.argv[:1] == ["--"] else options.argv
    if not argv:
        return _refuse("name the script to run, as in: batchload run train.py")
    skips = options.on_error == "skip"
    if options.stock and (
        options.explain or skips or (options.seed, options.cache) != (None, None)
    ):
        return _refuse(
            "Gluon's loader has no --explain, --seed, --cache or --on-error; leave --stock out"
        )
    try:
        cache = None if options.cache is None else bytes_in(options.cache, "--cache")
        start = _module(argv[0]) if options.is_module else _script(argv[0])
    except ValueError as error:
        return _refuse(str(error))
    except OSError as error:
        return _refuse(f"can't open file {argv[0]!r}: {error.strerror}")
    script.options = script.ScriptOptions(options.seed, cache, options.explain, skips)
    # Both wait for the script to import MXNet, since it may first set MXNet's variables.
    if not options.stock:
        batchload.install()
    process = os.getpid()
    status = (_run_profiled if options.profile else _run_as_main)(start, argv)
    # At exit, since the script's threads may still make a loader. A profile says what it saw.
    if not (options.stock or options.profile or status):
        patches.at_exit(functools.partial(_warn_if_unused, process))
    return status


def _warn_if_unused(process: int) -> None:
    is_used = {"batchload.loader.data_loader", "batchload.io"} & sys.modules.keys()
    if os.getpid() == process and not is_used:
        print(
            "batchload run: nothing was switched, since this process never called "
            "gluon.data.DataLoader(...) or mx.io.ImageRecordIter(...). A subclass of the loader "
            "keeps Gluon's code: derive it from batchload.DataLoader. For another mx.io iterator, "
            "see as_data_iter().",
            file=sys.stderr,
        )


def _script(name: str) -> Start:
    with open(name, "rb") as file:
        source = file.read()
    path = os.path.join(os.getcwd(), name) if sys.version_info >= (3, 9) else name

    def start(names: dict[str, Any]) -> types.CodeType:
        _search_first(os.path.dirname(os.path.realpath(path)))
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        names.update(__file__=path, __cached__=None, __loader__=loader)
        return compile(source, path, "exec", dont_inherit=True)

    return start


def _module(name: str) -> Start:
    def start(names: dict[str, Any]) -> types.CodeType:
        _search_first(os.getcwd())
        spec = _spec_of(name)
        if spec.submodule_search_locations is not None:
            spec = _spec_of(f"{name}.__main__")
        names.update(__file__=spec.origin, __cached__=spec.cached, __loader__=spec.loader)
        names.update(__package__=spec.parent, __spec__=spec)
        sys.argv[0] = spec.origin
        return spec.loader.get_code(spec.name)

    return start


def _spec_of(name: str) -> Any:
    """This imports the packages above the module, which is the user's code already."""
    try:
        spec = None if name.startswith(".") else importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # one of them lacks something else
            raise
        spec = None
    if spec is None:
        raise SystemExit(_refuse(f"no module named {name!r}; give a dotted name, without .py"))
    return spec


def _search_first(folder: str) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder


def _run_profiled(start: Start, argv: list[str]) -> int:
    from batchload.profiling.everywhere import ScriptProfiler

    profiler, process, stdout = ScriptProfiler(), os.getpid(), sys.stdout
    patches.when_loaded("mxnet", profiler.attach)
    try:
        return _run_as_main(start, argv)
    finally:
        if os.getpid() == process:  # and not a child that the script forked
            _show(profiler.final_report(), sys.stderr if stdout.closed else stdout)


def _run_as_main(start: Start, argv: list[str]) -> int:
    """Unlike `runpy`, this leaves the script as `__main__` for its threads and exit handlers."""
    module = types.ModuleType("__main__")
    vars(module).update(__annotations__={}, __builtins__=builtins)
    sys.modules["__main__"], sys.argv = module, list(argv)
    try:
        exec(start(vars(module)), vars(module))
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        scripts_frames = error.__traceback__
        while scripts_frames and scripts_frames.tb_frame.f_globals is globals():
            scripts_frames = scripts_frames.tb_next
        sys.excepthook(type(error), error.with_traceback(scripts_frames), scripts_frames)
        if not isinstance(error, KeyboardInterrupt):
            return 1
        sys.excepthook = lambda *_: None
        raise  # so that Python ends by the signal, which is what stops a shell's loop
    return 0


def _show(report: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print("\n" + report.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def _refuse(problem: str) -> int:
    print(f"batchload run: {problem}", file=sys.stderr)
    return _USAGE_ERROR
