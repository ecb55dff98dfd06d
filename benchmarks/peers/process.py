"""Drive a peer's process, which is frozen outside its own rounds.

So it prefetches on no other loader's time, and gets no batch for free.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
import select
import signal
import subprocess
import tempfile

import numpy as np

from benchmarks.peers import ROOT, Peer

_PATIENCE = 600


class PeerProcess:
    def __init__(self, peer: Peer, workload: str, folder: pathlib.Path | None = None) -> None:
        self.peer = peer
        self._scratch = tempfile.TemporaryDirectory(prefix="batchload-peer-")
        self._batch = pathlib.Path(self._scratch.name, "batch.npz")
        self._log = pathlib.Path(self._scratch.name, "log")
        arguments = [peer.adapter, workload, self._batch, *filter(None, [folder])]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [peer.python, "-m", "benchmarks.peers", *arguments],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def first_batch(self) -> tuple[np.ndarray, np.ndarray]:
        """Wait until the peer has started. Call it once, before any round."""
        self._answer()
        with np.load(self._batch) as fields:
            return fields["arr_0"], fields["arr_1"]

    def run(self, seconds: float) -> int:
        """Load for at least that long, and return the number of images."""
        with contextlib.suppress(ProcessLookupError, BrokenPipeError):  # no answer will say why
            os.killpg(self.pid, signal.SIGCONT)
            self._process.stdin.write(f"{seconds}\n".encode())
        return self._answer()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()  # in case it has yet to make its group
        self._process.communicate()
        self._scratch.cleanup()

    def _answer(self) -> int:
        has_answered = select.select([self._process.stdout], [], [], _PATIENCE)[0]
        line = self._process.stdout.readline() if has_answered else b""
        if not line:
            output = self._log.read_text(errors="replace")[-4000:]
            raise RuntimeError(f"{self.peer.name} gave no answer. Its output ends:\n{output}")
        os.killpg(self.pid, signal.SIGSTOP)
        return int(line)
