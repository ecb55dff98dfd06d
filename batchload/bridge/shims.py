"""Let MXNet import on versions of NumPy and Python that came after it."""

from __future__ import annotations

import importlib.util
import re
import sys
import warnings
from importlib.machinery import ModuleSpec


def prepare_import() -> None:
    """Restore the names that MXNet reads while it is imported."""
    import numpy as np  # here, so that the doctor runs without it

    if "bool" not in vars(np):
        # It has to stay: masked assignment in mx.np reads it much later.
        vars(np)["bool"] = bool
    if "distutils" not in sys.modules and importlib.util.find_spec("distutils") is None:
        _provide_distutils_version()


def warn_if_untested(version: str) -> None:
    if notice := untested_notice(version):
        warnings.warn(notice, stacklevel=2)


def untested_notice(version: str) -> str | None:
    if (1, 6) <= version_tuple(version) < (2,):
        return None
    return f"batchload is untested with MXNet {version}; it supports 1.6 to 1.9.1."


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def _provide_distutils_version() -> None:
    # MXNet only ever compares two versions, and tuples can do that.
    package = importlib.util.module_from_spec(ModuleSpec("distutils", None, is_package=True))
    module = importlib.util.module_from_spec(ModuleSpec("distutils.version", None))
    vars(module).update(LooseVersion=version_tuple, StrictVersion=version_tuple)
    vars(package).update(version=module)
    sys.modules.update({"distutils": package, "distutils.version": module})
