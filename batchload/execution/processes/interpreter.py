"""Start a new Python that is set up like this one, without importing the user's main script."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from multiprocessing import spawn
from typing import Sequence

from batchload.execution.processes import windows_job


def start(handles: Sequence[int], contents_at: int) -> int:
    """Call `run_spawned` with the new process's copies of `handles`, and return its pid."""
    # The workers are the parallelism, and a pool of threads in each would only take memory.
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
    if sys.platform == "win32":
        command = _command(handles, contents_at)
        if command[0] == sys.executable != sys._base_executable:
            # A virtual environment's python.exe only starts this one, which is the one to kill.
            command[0], environment["__PYVENV_LAUNCHER__"] = sys._base_executable, sys.executable
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            env=environment,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # which Ctrl-C does not reach
        )
        process.returncode = 0  # it is watched by its pid, so dropping this is worth no warning
        windows_job.end_with_this_process(process.pid)
        return process.pid
    # Before Python 3.10, `subprocess` forks, and so stops MXNet's engine under the training.
    copies = [number for number in range(3, 3 + 2 * len(handles)) if number not in handles]
    command = _command(copies[: len(handles)], contents_at)
    return os.posix_spawn(
        command[0],
        command,
        environment,
        file_actions=[
            *((os.POSIX_SPAWN_DUP2, *pair) for pair in zip(handles, copies)),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ],
        setsigmask=[signal.SIGINT],  # until the worker has got as far as ignoring it
    )


def _command(handles: Sequence[int], contents_at: int) -> list[str]:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    code = (
        f"import sys; sys.path[:] = {list(map(os.path.abspath, sys.path))!r}; "
        "from batchload.execution.processes.worker import run_spawned; "
        f"run_spawned({handles}, {contents_at})"
    )
    return [os.fsdecode(spawn.get_executable()), *flags, "-c", code]
