"""A peer's process: save the first batch, then do a round for each line that comes in.

A request is a number of seconds, and its answer is the number of images that were loaded.
"""

from __future__ import annotations

import importlib
import os
import pathlib
import sys
import tempfile
import time

import numpy as np

from benchmarks import data


def serve(adapter: str, workload: str, first_batch: str, folder: str | None = None) -> None:
    os.setpgid(0, 0)  # one signal then reaches the loader's workers too
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    tempfile.tempdir = os.path.dirname(first_batch)  # which the benchmark removes
    module, function = adapter.rsplit(".", 1)
    generator = getattr(importlib.import_module(f"benchmarks.peers.{module}"), function)
    batches = generator(workload, pathlib.Path(folder) if folder else None)
    fields = [f.asnumpy() if hasattr(f, "asnumpy") else np.asarray(f) for f in next(batches)]
    np.savez(first_batch, *fields)
    print(len(fields[0]), file=answers)
    for request in sys.stdin:
        deadline, count = time.perf_counter() + float(request), 0
        while not count or time.perf_counter() < deadline:
            # Workers finish at about the same time, so a round takes equally many from each.
            count += sum(len(next(batches)[0]) for _ in range(data.CORES))
        print(count, file=answers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
