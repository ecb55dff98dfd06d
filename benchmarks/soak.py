"""Kill workers at random for some minutes, and compare every batch with an undisturbed run."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import multiprocessing
import random
import signal
import sys
import threading
import time
import warnings
from typing import Any, Iterator

import numpy as np
import psutil

import batchload
from benchmarks import worker_loads
from benchmarks.report import table

_SAMPLES, _BATCH_SIZE, _WORKERS = 2048, 32, 4
_MEAN_PAUSE = 0.3  # seconds between kills
_TEMPLATE_SHARE = 0.02


class Killer(threading.Thread):
    """Signals this process's own workers, and now and then their template."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.kills = 0
        self.may_kill = (
            False  # once a batch has come since the last kill, so that some work is done
        )
        self.done = threading.Event()
        self._random = random.Random(0)  # the global one is borrowed by the undisturbed loader

    def run(self) -> None:
        while not self.done.wait(self._random.expovariate(1 / _MEAN_PAUSE)):
            with contextlib.suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                wants_template = self._random.random() < _TEMPLATE_SHARE
                victims = [child for child in family if bool(child.children()) == wants_template]
                if victims and self.may_kill:
                    number = self._random.choice([signal.SIGKILL, signal.SIGSEGV])
                    self._random.choice(victims).send_signal(number)
                    self.kills, self.may_kill = self.kills + 1, False


def soak(method: str, code: str, seconds: float) -> list[Any]:
    """One row of the report. Exits at the first batch that differs."""
    data = worker_loads.dataset(code, _SAMPLES)
    options = {"batch_size": _BATCH_SIZE, "shuffle": True, "seed": 0}
    undisturbed = batchload.DataLoader(data, **options)
    descriptors, compared, given_up = psutil.Process().num_fds(), 0, 0
    with batchload.DataLoader(data, num_workers=_WORKERS, start_method=method, **options) as loader:
        deadline, killer = time.monotonic() + seconds, Killer()
        killer.start()
        for epoch in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            expected = list(_epoch(undisturbed, epoch))
            try:
                for number, pair in enumerate(
                    itertools.zip_longest(_epoch(loader, epoch), expected)
                ):
                    if None in pair or not all(map(np.array_equal, *pair)):
                        sys.exit(f"{method}, {code}: batch {number} of epoch {epoch} differs")
                    compared, killer.may_kill = compared + 1, True
            except RuntimeError as error:  # chance may hit one batch three times, or every start
                if "3 workers died" not in str(error) and "while it was starting" not in str(error):
                    raise
                given_up += 1
        killer.done.set()
        killer.join()
    leaked = psutil.Process().num_fds() - descriptors
    left = len(psutil.Process().children(recursive=True))
    if leaked > 0 or left:
        sys.exit(f"{method}, {code}: {leaked} descriptors and {left} processes were left")
    return [f"{method}, {code}", killer.kills, compared, given_up]


def _epoch(loader: Any, epoch: int) -> Iterator[list[np.ndarray]]:
    loader.set_epoch(epoch)
    return ([field.asnumpy() for field in batch] for batch in loader)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=3, help="in all (default: 3)")
    minutes = parser.parse_args().minutes
    if not minutes > 0:
        parser.error("--minutes must be positive")
    warnings.filterwarnings("ignore", "batchload's .* died")
    runs = [(method, "own") for method in multiprocessing.get_all_start_methods()]
    runs.append((runs[0][0], "ndarray"))
    rows = [soak(*run, 60 * minutes / len(runs)) for run in runs]
    print(table(["Workers", "Kills", "Identical batches", "Epochs ended by an error"], rows))


if __name__ == "__main__":
    main()
