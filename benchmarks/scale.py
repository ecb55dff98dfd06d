"""Resume, shards and padding at the sizes of real jobs."""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import time
import tracemalloc
from typing import Any, Callable

import mxnet as mx
import numpy as np

import batchload
from batchload.batchify import Pad
from benchmarks.report import Section, Target, table
from benchmarks.timing import race, wait_for

BATCH_SIZE = 256
ROUNDS = 5

METHOD = f"""\
The loaders shuffle with `seed=0`, in batches of {BATCH_SIZE}, over a dataset that computes each \
sample from its index and so holds no memory. A time runs from building the loader to having its \
first batch, with MXNet and batchload already imported, and is the median of {ROUNDS} runs. \
The state is saved after really reading half of an epoch. The 1,024 ranks are simulated: one rank \
runs. Memory is the peak of Python's and NumPy's allocations in a further run, by `tracemalloc`. \
Gluon's loader can neither resume nor shard, so its row shows only the start of a shuffled epoch.

`Pad` joins 64 lists of 10 to 200 tokens into int64. The other way pads each list in Python, makes \
an NDArray of it, stacks them and waits for the result."""


class Numbers(mx.gluon.data.Dataset):
    def __init__(self, length: int) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> int:
        return index


def run(options: argparse.Namespace) -> Section:
    state = _halfway_state(10**7)
    starts = {
        "Resume halfway through 10 million samples": lambda: _resumed(10**7, state),
        "Start one of 1,024 ranks on 100 million samples": lambda: _loader(10**8, (517, 1024)),
        "Gluon: start on 10 million samples": lambda: mx.gluon.data.DataLoader(
            Numbers(10**7), BATCH_SIZE, shuffle=True
        ),
    }
    costs = {name: _start_cost(build) for name, build in starts.items()}
    (resume_seconds, _), (rank_seconds, rank_megabytes), _ = costs.values()
    rates = race(_padders())
    ours, theirs = rates.values()
    return Section(
        "Resume, shards and padding",
        [
            METHOD,
            table(
                ["To the first batch", "ms", "MB"],
                [(name, f"{s * 1000:,.1f}", f"{mb:,.1f}") for name, (s, mb) in costs.items()],
            ),
            table(["Padding", "Lists/s"], list(rates.items())),
        ],
        [
            Target.at_most("Resume in 10 million samples", resume_seconds, 1, " s"),
            Target.at_most("Size of that state", len(state) / 1000, 10, " kB"),
            Target.at_most("Start at 100 million samples, 1,024 ranks", rank_seconds, 1, " s"),
            Target.at_most("Memory for that start", rank_megabytes, 100, " MB"),
            Target.at_least("`Pad` against an NDArray for each", ours.median / theirs.median, 10),
        ],
    )


def _loader(length: int, shard: tuple[int, int] | None = None) -> Any:
    return batchload.DataLoader(Numbers(length), BATCH_SIZE, shuffle=True, seed=0, shard=shard)


def _resumed(length: int, state: str) -> Any:
    loader = _loader(length)
    loader.load_state_dict(json.loads(state))
    return loader


def _halfway_state(length: int) -> str:
    loader = _loader(length)
    batches = iter(loader)
    for _ in itertools.islice(batches, len(loader) // 2):
        pass
    state = json.dumps(loader.state_dict())
    if not np.array_equal(next(batches).asnumpy(), next(iter(_resumed(length, state))).asnumpy()):
        raise RuntimeError("the resumed loader gave another batch than the uninterrupted one")
    return state


def _start_cost(build: Callable[[], Any]) -> tuple[float, float]:
    """Seconds and megabytes."""
    laps = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        wait_for(next(iter(build())))
        laps.append(time.perf_counter() - start)
    tracemalloc.start()
    wait_for(next(iter(build())))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return statistics.median(laps), peak / 1e6


def _padders() -> dict[str, Callable[[], int]]:
    random = np.random.RandomState(0)
    lists = [random.randint(30_000, size=random.randint(10, 201)).tolist() for _ in range(64)]

    def one_by_one(samples: list[list[int]]) -> Any:
        longest = max(map(len, samples))
        rows = [mx.nd.array(row + [0] * (longest - len(row)), dtype="int64") for row in samples]
        return mx.nd.stack(*rows)

    def repeated(join: Callable[[Any], Any], count: int) -> Callable[[], int]:
        return lambda: sum(wait_for(join(lists)) for _ in range(count))

    if not np.array_equal(Pad()(lists).asnumpy(), one_by_one(lists).asnumpy()):
        raise RuntimeError("the two ways of padding disagree")
    return {"`Pad`": repeated(Pad(), 500), "An NDArray for each": repeated(one_by_one, 20)}
