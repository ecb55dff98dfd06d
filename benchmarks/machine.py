"""The cores that the benchmarks run on, and the words that describe the machine."""

from __future__ import annotations

import importlib.metadata
import os
import pathlib
import platform
import re

import psutil

from benchmarks.data import CORES


def keep_to_two_cores() -> None:
    """Every loader gets the same cores: child processes and later threads inherit them."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])


def describe() -> str:
    import mxnet

    import batchload

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    version = importlib.metadata.version
    return (
        f"{cores} cores of {_processor()}, {memory:.0f} GiB, {platform.system()} "
        f"{platform.machine()}; Python {platform.python_version()}, MXNet {mxnet.__version__}, "
        f"NumPy {version('numpy')}, Numba {version('numba')}, batchload {batchload.__version__}"
    )


def _processor() -> str:
    info = pathlib.Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    vectors = [name for name in ("avx512f", "avx2") if re.search(rf"\b{name}\b", text)]
    name = model[1] if model else platform.processor() or "an unknown processor"
    return f"{name} ({vectors[0].upper()})" if vectors else name
