"""Have Windows end the workers when the loader's process ends, even one that holds the GIL."""

from __future__ import annotations

import ctypes
import functools
import sys
from ctypes import wintypes
from typing import Any

_EXTENDED_LIMITS = 9  # the number of JOBOBJECT_EXTENDED_LIMIT_INFORMATION
_KILL_ON_JOB_CLOSE, _CHILDREN_ARE_FREE = 0x2000, 0x1000
_SET_QUOTA_AND_TERMINATE = 0x0101

if sys.platform == "win32":
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
else:
    _kernel: Any = None


def end_with_this_process(pid: int) -> None:
    """If Windows refuses, the worker still ends once it sees its pipe to the loader close."""
    process = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
    _kernel.AssignProcessToJobObject(_job(), process)
    _kernel.CloseHandle(process)


@functools.lru_cache(maxsize=None)
def _job() -> wintypes.HANDLE:
    """Nothing closes this handle but the end of the process."""
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
    limits = (wintypes.DWORD * 36)()
    limits[4] = _KILL_ON_JOB_CLOSE | _CHILDREN_ARE_FREE  # LimitFlags
    _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
    return job
