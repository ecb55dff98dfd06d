"""Code for workers, in a module that does not import MXNet, so that spawning them is quick."""

import ctypes
import faulthandler
import os
import pathlib
import random
import sys
import time

import numpy as np

SHARED = "batchload-" if sys.platform == "win32" else "/memfd:batchload"  # in shared memory's path


def pid_of(_):
    return os.getpid()


def noisy(value):
    return value, np.random.rand(), random.random()


def loaded_modules(_):
    return " ".join(name for name in ("mxnet", "numba") if name in sys.modules)


def file_behind(array):
    """The inode and the path of the mapping that holds an array."""
    address = np.asarray(array).ctypes.data
    if sys.platform == "win32":
        name, process = ctypes.create_unicode_buffer(999), ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetMappedFileNameW(process, ctypes.c_void_p(address), name, len(name))
        return name.value
    for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= address < high:
            return " ".join(line.split()[4:])
    raise AssertionError


def segfault():
    faulthandler._read_null()  # under ctypes, Windows would turn it into an exception


def exit_if_exists(path):
    if path.exists():
        os._exit(1)


def sleep_here():
    time.sleep(600)


def sleep_with_the_gil():
    if sys.platform == "win32":
        ctypes.PyDLL("kernel32").Sleep(600_000)
    else:
        ctypes.PyDLL(None).sleep(600)


def opaque(function):
    """The same function, but one that no trace can follow."""

    def call(*fields):
        os.getpid()
        return function(*fields)

    return call


class Trap:
    """`noisy`, but it calls `action` on one sample: as many times as `arm` says, in any process."""

    def __init__(self, folder, sample, action):
        self.folder, self.sample, self.action = folder, sample, action

    def arm(self, times=1):
        for number in range(times):
            (self.folder / f"charge {number}").touch()
        return self

    @property
    def is_sprung(self):
        return (self.folder / "sprung").exists()

    def __call__(self, value):
        if value == self.sample:
            for charge in self.folder.glob("charge *"):
                charge.unlink()
                (self.folder / "sprung").touch()
                self.action()
                break
        return noisy(value)


class Indexed:
    """An opaque dataset, whose item i is `function(i, *held)`."""

    def __init__(self, length, function, *held):
        self.length, self.function, self.held = length, function, held

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        os.getpid()  # which no trace can follow
        return self.function(index, *self.held)
