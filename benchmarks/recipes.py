"""Detection, segmentation and two-view recipes beside their usual loaders."""

from __future__ import annotations

import argparse
import contextlib
import functools
import pathlib
import tempfile
from typing import Any, NamedTuple

import cv2
import gluoncv
import mxnet as mx

import batchload
from batchload import transforms as T
from benchmarks import data, photo_sets, recipe_cases, transforms, voc
from benchmarks.lineup import Pace
from benchmarks.peers import Peer, gluon_recipes
from benchmarks.peers.process import PeerProcess
from benchmarks.report import Section, Target, number, table
from benchmarks.timing import Rate, epochs_of, for_at_least, race
from examples import train_ssd

PHOTOS, PACE = 384, Pace(3, 0.7)
OURS, OURS_MIXED = "batchload", "batchload, with the preset's five interpolations"

_GLUON = (
    Peer("Gluon, 0 workers", "gluon_recipes.without_workers", ()),
    Peer("Gluon, 2 workers", "gluon_recipes.with_workers", ()),
)
_OTHERS = tuple(
    Peer(f"{name}, 2 workers", f"pytorch_ssd.with_{name}", (), ".venv-peers", name)
    for name in ("albumentations", "torchvision")
)


class Recipe(NamedTuple):
    title: str
    peers: tuple[Peer, ...]
    goal: float
    aim: float


RECIPES = {
    "ssd-targets": Recipe("SSD at 512 px with targets", _GLUON, 4, 8),
    "ssd": Recipe("SSD at 512 px without targets", _OTHERS, 1.5, 3),
    "segments": Recipe("Segmentation at 480 px", _GLUON, 3, 6),
    "small-views": Recipe("Two SimCLR views at 32 px", _GLUON, 60, 150),
    "views": Recipe("Two SimCLR views of photos", _GLUON, 5, 8),
}

METHOD = f"""\
{PHOTOS} photos in Pascal VOC's layout, with one to four seeded boxes each and a mask, read through
GluonCV's datasets; at 32 px, random pixels in memory. batchload has two workers and no cache. The
loaders take turns for {PACE}, and the others are frozen between their rounds.

- SSD is the recipe of `examples/train_ssd.py` with `targets.SSD`, for 24,564 anchors, beside
  GluonCV's `SSDDefaultTrainTransform`. That preset draws one of five interpolations for each image,
  where all others here resize bilinearly, so batchload is measured both ways. albumentations has
  no IoU sampler, and gets a cheaper crop.
- Segmentation is `VOCSegmentation`'s own recipe: flip, rescale, crop, blur and normalize.
- A view is a resized crop, a flip, colour jitter, grey, on photos a blur, and normalization."""


def run(options: argparse.Namespace) -> Section:
    parts, targets = [METHOD], []
    source = options.photos
    jpegs = photo_sets.from_folder(source, PHOTOS) if source else photo_sets.from_scikit_image(50)
    with tempfile.TemporaryDirectory(prefix="batchload-voc-") as name:
        voc.write(pathlib.Path(name), jpegs, PHOTOS)
        for workload, recipe in RECIPES.items():
            rates = measure(workload, pathlib.Path(name), PACE.as_asked(options))
            rows = [(who, rate, number(rate.cpu_seconds * 1e6)) for who, rate in rates.items()]
            parts.append(table([recipe.title, "Images per second", "CPU µs per image"], rows))
            if others := [rates[peer.name].median for peer in recipe.peers if peer.name in rates]:
                title, gain = (
                    f"{recipe.title}, over the fastest other",
                    rates[OURS].median / max(others),
                )
                targets.append(Target.at_least(title, gain, recipe.goal, aim=recipe.aim))
    cv2.setNumThreads(1)
    costs = {
        case.name: transforms.measure(case, data.CROP) for case in recipe_cases.cases(data.CROP)
    }
    leads = {name: cost["OpenCV"] / cost[OURS] for name, cost in costs.items()}
    rows = [
        (name, *map(number, (cost[OURS], cost["OpenCV"], leads[name])))
        for name, cost in costs.items()
    ]
    parts.append(
        "These recipes' transforms on one thread, measured as in [Transforms](transforms.md):"
    )
    parts.append(table([f"µs at {data.CROP} px", OURS, "OpenCV", "× OpenCV"], rows))
    slowest = min(leads, key=leads.__getitem__)
    targets.append(Target.at_least(f"The smallest lead over OpenCV ({slowest})", leads[slowest], 1))
    return Section("Recipes", parts, targets)


def measure(workload: str, folder: pathlib.Path, pace: Pace) -> dict[str, Rate]:
    with contextlib.ExitStack() as stack:
        built = [peer for peer in RECIPES[workload].peers if peer.version()]
        processes = [
            stack.enter_context(contextlib.closing(PeerProcess(peer, workload, folder)))
            for peer in built
        ]
        contenders = {}
        for name, dataset in datasets(workload, folder).items():
            size = voc.BATCH_SIZES[workload]
            loader = batchload.DataLoader(dataset, size, shuffle=True, num_workers=data.CORES)
            shape = next(iter(stack.enter_context(loader)))[0].shape
            contenders[name] = for_at_least(pace.seconds, epochs_of(loader))
        for process in processes:
            if (theirs := process.first_batch()[0].shape) != shape:
                raise RuntimeError(f"{process.peer.name} gives images of {theirs}, not {shape}")
            contenders[process.peer.name] = functools.partial(process.run, pace.seconds)
        return race(contenders, pace.rounds)


def datasets(workload: str, folder: pathlib.Path) -> dict[str, Any]:
    to_tensor = [T.ToTensor(), T.Normalize(data.MEAN, data.STD)]
    if workload == "segments":
        steps = [
            T.Cast("uint8"),
            T.RandomFlipLeftRight(),
            T.RandomRescale((0.5, 2), voc.BASE_SIZE),
            T.RandomCrop(voc.CROP_SIZE, pad_if_needed=True),
            T.RandomApply(T.GaussianBlur(sigma=(0, 1))),
        ]
        pairs = gluoncv.data.VOCSegmentation(str(folder), mode="testval")
        return {OURS: pairs.transform_batch(T.Compose([*steps, *to_tensor]), masks=1)}
    photos = gluoncv.data.VOCDetection(str(folder), voc.SPLITS)
    if workload == "ssd":
        return {OURS: photos.transform_batch(train_ssd.augmentation(voc.SSD_SIZE), boxes=1)}
    if workload == "ssd-targets":
        encode = batchload.targets.SSD(gluon_recipes.anchors())
        return {
            name: photos.transform_batch(
                train_ssd.augmentation(voc.SSD_SIZE, code), boxes=1
            ).transform_batch(encode)
            for name, code in ((OURS, 1), (OURS_MIXED, 10))
        }
    is_small = workload == "small-views"
    view = [
        T.RandomResizedCrop(32 if is_small else data.CROP),
        T.RandomFlipLeftRight(),
        T.RandomApply(T.RandomColorJitter(0.4, 0.4, 0.4, 0.1), 0.8),
        T.RandomGray(0.2),
        *([] if is_small else [T.RandomApply(T.GaussianBlur(23))]),
        *to_tensor,
    ]
    if is_small:
        images = mx.gluon.data.ArrayDataset(*data.arrays("cifar"))
    else:
        images = batchload.datasets.ImageListDataset(
            imglist=[[0, str(x)] for x in voc.photos(folder)]
        )
    return {OURS: images.transform_batch(T.Views([view, view]))}
