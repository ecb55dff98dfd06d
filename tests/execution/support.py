"""Datasets for the workers' tests, and ways to watch processes."""

import contextlib
import multiprocessing
import os
import pathlib
import time

import numpy as np
import psutil
from mxnet import gluon

from batchload.execution.processes import descriptors
from tests.helpers import WINDOWS

METHODS = multiprocessing.get_all_start_methods()  # the default comes first


def numbers(function, count=24):
    return gluon.data.ArrayDataset(np.arange(count)).transform(function)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Offspring:
    """The processes that this one has started since the object was made, zombies included."""

    def __init__(self):
        self._earlier = set(psutil.Process().children(recursive=True))

    def all(self):
        return set(psutil.Process().children(recursive=True)) - self._earlier

    def template(self):
        (template,) = (child for child in self.all() if child.children())
        return template


def workers_of(loader, count=2):
    """Its workers, once `count` of them are idle and ready."""
    supervisor = loader._DataLoader__executor._pool._supervisor

    def ready():
        with supervisor._changed:
            idle = [each for each in supervisor._idle if each.is_ready or each.await_ready()]
            return len(idle) == count and [each._process for each in idle]

    return eventually(ready)


def shared_bytes():
    """The size of the nameless files that this process holds in shared memory."""
    if WINDOWS:  # where they are temporary files
        files = [each for each in descriptors._private if hasattr(each, "name") and not each.closed]
        return sum(os.fstat(file.fileno()).st_size for file in files)
    sizes = {}
    for link in pathlib.Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith("/memfd:batchload"):
                status = link.stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
