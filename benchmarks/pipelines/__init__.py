"""Pipelines as people write them, unchanged under both loaders.

A case takes a `Material`, and gives a dataset and the loader's arguments.
"""

from __future__ import annotations

import argparse
import itertools
import os
import statistics
import tempfile
import warnings
from typing import Any, Callable, NamedTuple

import cv2
import mxnet as mx

import batchload
from benchmarks import photo_sets
from benchmarks.pipelines import batched, indexing, mixed, mxnet_calls, pillow_calls, presets
from benchmarks.pipelines.check import check, leaves
from benchmarks.pipelines.material import Material
from benchmarks.report import Section, Target, number, table
from benchmarks.timing import Contender, for_at_least, race

GROUPS = {
    "batched": batched.CASES,
    "indexing": indexing.CASES,
    "mxnet": mxnet_calls.CASES,
    "pillow": pillow_calls.CASES,
    "gluoncv": presets.CASES,
    "mixed": mixed.CASES,
}
CACHED = ("mxnet", "pillow", "mixed")  # the groups whose photo cases also run with `cache=`
METHOD = """\
Each case was written anew after a pipeline in a public repository, and runs unchanged under both \
loaders, with no workers and with OpenCV on one thread. Times are CPU microseconds for a sample. \
The photos are {origin}.

`batched` cases use stock transforms, plain arrays or simple functions; `indexing` ones have a \
`__getitem__` that only indexes; `mxnet` ones read and transform with MXNet's calls, and \
`pillow` ones with Pillow's; \
`gluoncv` ones are the loaders of GluonCV's scripts; `mixed` ones \
use OpenCV, text or detection targets. A group that is "cached" repeats its photo cases \
with `cache=`, after the first epoch, and is not part of "all".

Every case is first checked against Gluon under the same global seeds. "equal" is within 1e-6 of \
the range. "similar" is for random transforms that batchload draws itself: each sample's mean and \
spread agree within noise."""


class Result(NamedTuple):
    case: str
    group: str
    verdict: str
    stock_seconds: float
    our_seconds: float

    @property
    def gain(self) -> float:
        return self.stock_seconds / self.our_seconds


def run(options: argparse.Namespace) -> Section:
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # for the OpenCV inside MXNet
    cv2.setNumThreads(1)
    jpegs, origin = photo_sets.as_asked(options, 256)
    results, cached, rounds = [], [], 1 if options.quick else 3
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # GluonCV's, about its own arguments
        data = Material(jpegs, folder)
        for group, cases in GROUPS.items():
            for case in cases:
                data.gave_files = False
                results.append(_measure(case, group, data, rounds))
                if group in CACHED and data.gave_files:
                    cached.append(_measure(case, f"{group}, cached", data, rounds, cache="1GB"))
    rows = [
        (
            f"`{each.case}`",
            *each[1:3],
            *(number(1e6 * s) for s in each[3:]),
            number(each.gain) + "×",
        )
        for each in results + cached
    ]
    header = ["Case", "Group", "Batches", "Gluon", "batchload", "Gain"]
    parts = [METHOD.format(origin=origin), table(header, rows)]
    return Section("Pipelines as people write them", parts, _targets(results, cached))


def _measure(
    case: Callable[..., Any], group: str, data: Material, rounds: int, **own: Any
) -> Result:
    (theirs, options), (ours, _) = case(data), case(data)
    try:
        verdict = check(theirs, ours, options, **own)
    except AssertionError as error:
        raise SystemExit(f"{case.__name__}: {error}") from None
    with batchload.DataLoader(ours, **options, **own) as loader:
        for _ in loader if own else ():  # fills the cache
            pass
        loaders = {"Gluon": mx.gluon.data.DataLoader(theirs, **options), "batchload": loader}
        contenders = {name: for_at_least(0.1, _batch_of(each)) for name, each in loaders.items()}
        stock, ours = race(contenders, rounds).values()
    return Result(case.__name__, group, verdict, stock.cpu_seconds, ours.cpu_seconds)


def _batch_of(loader: Any) -> Contender:
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def load() -> int:
        fields = [value for _, value in leaves(next(batches))]
        for field in fields:
            if isinstance(field, mx.nd.NDArray):
                field.wait_to_read()
        return len(fields[0])

    return load


def _targets(results: list[Result], cached: list[Result]) -> list[Target]:
    def mean(name: str) -> float:
        chosen = [each for each in results if name in (each.group, each.case, "all")]
        chosen += [each for each in cached if each.group == name]
        return statistics.geometric_mean(each.gain for each in chosen)

    slowest = min(results, key=lambda each: each.gain)
    return [
        Target.at_least("`indexing`, geometric mean", mean("indexing"), 3, aim=10),
        Target.at_least("`mxnet`", mean("mxnet"), 3.5, aim=6),
        Target.at_least("`cifar_augmenter_list`", mean("cifar_augmenter_list"), 15, aim=40),
        Target.at_least("`mxnet, cached`", mean("mxnet, cached"), 8, aim=15),
        Target.at_least("`pillow`", mean("pillow"), 2.8, aim=4),
        Target.at_least("`gluoncv`", mean("gluoncv"), 5, aim=10),
        Target.at_least("`mixed`", mean("mixed"), 1.3, aim=2),
        Target.at_least("`mixed, cached`", mean("mixed, cached"), 2, aim=3),
        Target.at_least("All", mean("all"), 5.5, aim=10),
        Target.at_least(f"The slowest, `{slowest.case}`", slowest.gain, 0.95, aim=1),
    ]
