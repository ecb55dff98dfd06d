"""Give each forked worker its own position in the files that it inherits.

They would share one, and a worker that seeks and then reads would get another's bytes.
"""

from __future__ import annotations

import contextlib
import io
import os
import stat
import sys
from typing import Any, NamedTuple, Sequence

from batchload.execution.processes import reachable

if sys.platform != "win32":
    import fcntl

_DESCRIPTORS = "/proc/self/fd"  # opening an entry opens the file anew, even a deleted one


class OpenFile(NamedTuple):
    descriptor: int
    flags: int
    position: int
    status: os.stat_result
    name: str | None  # if the user's code holds it


def noted(code: Sequence[Any]) -> list[OpenFile]:
    """The files that are open for reading alone, and those of `code` that it can also write.

    Any other may be a log, to which workers have to write one after the other.
    """
    held = {}
    for value in reachable.objects(code):
        with contextlib.suppress(Exception):  # the user's objects may raise anything
            if issubclass(type(value), io.IOBase) and value.readable():
                held[value.fileno()] = str(getattr(value, "name", ""))
    listed = map(int, os.listdir(_DESCRIPTORS)) if os.path.isdir(_DESCRIPTORS) else held
    files = []
    for descriptor in set(listed) - {0, 1, 2}:
        with contextlib.suppress(OSError):  # it was closed meanwhile, or has no position
            flags, status = fcntl.fcntl(descriptor, fcntl.F_GETFL), os.fstat(descriptor)
            is_read = descriptor in held or flags & os.O_ACCMODE == os.O_RDONLY
            if is_read and stat.S_ISREG(status.st_mode):
                position = os.lseek(descriptor, 0, os.SEEK_CUR)
                files.append(OpenFile(descriptor, flags, position, status, held.get(descriptor)))
    return files


def reopen(files: Sequence[OpenFile]) -> None:
    for file in files:
        paths = f"{_DESCRIPTORS}/{file.descriptor}", file.name or ""
        is_shared = _leads_to(file.descriptor, file) and not any(_reopen(file, at) for at in paths)
        if is_shared and file.name is not None:
            raise RuntimeError(
                f"the open file {file.name!r} cannot be opened again, so forked workers would "
                "share one position and read each other's bytes; open it on first use inside the "
                "worker, or pass num_workers=0"
            )


def _reopen(file: OpenFile, path: str) -> bool:
    if not _leads_to(path, file):
        return False
    try:
        own = os.open(path, file.flags & (os.O_ACCMODE | os.O_APPEND))
    except OSError:
        return False
    os.lseek(own, file.position, os.SEEK_SET)
    os.dup2(own, file.descriptor, os.get_inheritable(file.descriptor))
    os.close(own)
    return True


def _leads_to(place: int | str, file: OpenFile) -> bool:
    try:
        return os.path.samestat(os.stat(place), file.status)
    except OSError:  # it was closed or deleted since
        return False
