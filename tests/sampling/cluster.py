"""Run the distributed example as several processes on 127.0.0.1, and check what they report."""

import contextlib
import os
import subprocess
import sys
import time

import numpy as np

from tests.helpers import ROOT

HOST = "127.0.0.1"
SAMPLES = 257  # one more than four steps of two ranks, so that one rank needs padding
EPOCHS = 3


def example(engine, folder):
    script = ROOT / "examples" / "train_distributed.py"
    options = f"--engine {engine} --samples {SAMPLES} --epochs {EPOCHS} --report".split()
    return [sys.executable, str(script), *options, str(folder)]


def run_together(commands, folder, timeout=240):
    """Run (command, environment) pairs until all have ended, or one has failed."""
    shared = {**os.environ, "OMP_NUM_THREADS": "1"}
    log = folder / "log.txt"
    with contextlib.ExitStack() as stack:
        output, processes = stack.enter_context(log.open("a")), []
        for command, env in commands:
            process = subprocess.Popen(command, env={**shared, **env}, stdout=output, stderr=output)
            stack.callback(process.wait)
            stack.callback(process.kill)
            processes.append(process)
        deadline = time.monotonic() + timeout
        while None in (codes := [process.poll() for process in processes]):
            if any(codes) or time.monotonic() > deadline:
                break
            time.sleep(0.05)
    assert codes == [0] * len(processes), log.read_text()


def check_reports(folder):
    first, second = (dict(np.load(folder / f"rank{rank}.npz")) for rank in range(2))
    assert first["trained"].shape == second["trained"].shape == (EPOCHS, (SAMPLES + 1) // 2)
    for ours, theirs in zip(first["trained"], second["trained"]):
        assert sorted([*ours, *theirs[:-1]]) == list(range(SAMPLES))
        assert theirs[-1] == ours[0]
    assert len({frozenset(epoch) for epoch in first["trained"]}) == EPOCHS
    assert sorted([*first["tested"], *second["tested"]]) == list(range(201))
    np.testing.assert_array_equal(first["weight"], second["weight"])
    assert first["correct"] + second["correct"] > 190
