"""An antialiased resize and a crop, beside Pillow doing the same."""

from __future__ import annotations

import argparse
import io
import random
from typing import Any, Callable, NamedTuple

import numpy as np
from PIL import Image

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from benchmarks import photo_sets, timing
from benchmarks.lineup import Pace
from benchmarks.report import Section, Target, number, table

_PHOTOS, _BATCH_SIZE = 64, 32


class Recipe(NamedTuple):
    name: str
    shorter: tuple[int, int]  # the range of the shorter side after the resize
    crop: int

    def ours(self, photos: list[Image.Image], interpolation: int) -> Any:
        options: dict[str, Any] = {"interpolation": interpolation, "antialias": True}
        low, high = self.shorter
        resize: Any = T.Resize(low, keep_ratio=True, **options)
        if (
            high > low
        ):  # RandomRescale sets the longer side, so it gets the photos' mean proportions
            ratio = np.mean([max(photo.size) / min(photo.size) for photo in photos])
            resize = T.RandomRescale((low / high, 1), round(high * ratio), **options)
        return T.Compose([resize, T.RandomCrop(self.crop, pad_if_needed=True)])

    def by_pillow(self, photo: Image.Image, method: int) -> np.ndarray:
        zoom = random.randint(*self.shorter) / min(photo.size)
        width, height = (max(self.crop, int(zoom * side)) for side in photo.size)
        left, top = (random.randint(0, side - self.crop) for side in (width, height))
        window = left, top, left + self.crop, top + self.crop
        return np.asarray(photo.resize((width, height), method).crop(window))


RECIPES = (
    Recipe("to 480..1040, crop 480", (480, 1040), 480),
    Recipe("to 256, crop 224", (256, 256), 224),
    Recipe("to 64, crop 64", (64, 64), 64),
)
FILTERS = {"bilinear": (1, Image.BILINEAR), "bicubic": (2, Image.BICUBIC)}


def run(options: argparse.Namespace) -> Section:
    jpegs, origin = photo_sets.as_asked(options, _PHOTOS)
    photos = [Image.open(io.BytesIO(jpeg)).convert("RGB") for jpeg in jpegs[:_PHOTOS]]
    arrays, pace = [np.array(photo) for photo in photos], Pace(5, 0.2).as_asked(options)
    rows, targets = [], []
    for name, (code, method) in FILTERS.items():
        for recipe in RECIPES:
            loader = DataLoader(transform_batch(arrays, recipe.ours(photos, code)), _BATCH_SIZE)
            contenders = {"ours": timing.epochs_of(loader), "Pillow": _loop(recipe, photos, method)}
            timed = {key: timing.for_at_least(pace.seconds, run) for key, run in contenders.items()}
            ours, pillow = (1e6 / rate.median for rate in timing.race(timed, pace.rounds).values())
            title = f"{name}, {recipe.name}"
            rows.append((title, number(ours), number(pillow), f"{pillow / ours:.1f}"))
            targets.append(Target.at_least(f"{title}, over Pillow", pillow / ours, 4))
    method_text = (
        f"Microseconds for each of {len(photos)} decoded photos {origin}, on one thread. batchload "
        f"is a whole `DataLoader`; Pillow resizes, crops and converts to NumPy. {pace}."
    )
    header = ["Shorter side", "batchload", "Pillow", "× Pillow"]
    return Section("Antialiased resizing", [method_text, table(header, rows)], targets)


def _loop(recipe: Recipe, photos: list[Image.Image], method: int) -> Callable[[], int]:
    return lambda: len([recipe.by_pillow(photo, method) for photo in photos])
