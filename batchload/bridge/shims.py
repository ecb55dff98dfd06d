"""Let MXNet import on versions of NumPy and Python that came after it."""

from __future__ import annotations

import importlib.util
import re
import sys
import types
import warnings

import numpy as np


def prepare_import() -> None:
    """Restore the names that MXNet reads while it is imported."""
    if "bool" not in vars(np):
        # It has to stay: masked assignment in mx.np reads it much later.
        vars(np)["bool"] = bool
    if "distutils" not in sys.modules and importlib.util.find_spec("distutils") is None:
        _provide_distutils_version()


def warn_if_untested(version: str) -> None:
    if not (1, 6) <= _version_tuple(version) < (2,):
        warnings.warn(
            f"batchload is untested with MXNet {version}; it supports 1.6 to 1.9.1.",
            stacklevel=2,
        )


def _version_tuple(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def _provide_distutils_version() -> None:
    # MXNet only ever compares two versions, and tuples can do that.
    package, module = types.ModuleType("distutils"), types.ModuleType("distutils.version")
    vars(module).update(LooseVersion=_version_tuple, StrictVersion=_version_tuple)
    vars(package).update(version=module, __path__=[])
    sys.modules.update({"distutils": package, "distutils.version": module})
