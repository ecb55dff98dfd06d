"""Which versions of MXNet are supported."""

from __future__ import annotations

import warnings

from batchload.bridge.startup import version_tuple


def warn_if_untested(version: str) -> None:
    if notice := untested_notice(version):
        warnings.warn(notice, stacklevel=2)


def untested_notice(version: str) -> str | None:
    if (1, 6) <= version_tuple(version) < (2,):
        return None
    return f"batchload is untested with MXNet {version}; it supports 1.6 to 1.9.1."
