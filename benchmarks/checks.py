"""Hold a loader's first batch against NumPy, so that no loader is timed on less work.

A label says which sample or photo an image must have come from.
"""

from __future__ import annotations

import itertools
import pathlib

import numpy as np
from PIL import Image

from benchmarks import data

_CHECKED_IMAGES = 64
_COLOUR_STEP = 16


class WrongOutput(Exception):
    pass


def check(
    workload: str, images: np.ndarray, labels: np.ndarray, folder: pathlib.Path | None = None
) -> None:
    labels = labels.reshape(-1).astype(int)
    size = data.BATCH_SIZES[workload]
    _require(len(images) == len(labels) == size, f"the batch has {len(images)} images, not {size}")
    _require(images.dtype == np.float32, f"the images are {images.dtype}, not float32")
    _require((np.diff(labels) < 0).sum() > size // 8, "the samples are not shuffled")
    images, labels = images[:_CHECKED_IMAGES], labels[:_CHECKED_IMAGES]
    if folder is not None:
        paths = {label: path for path, label in zip(*data.photo_files(folder))}
        _check_photos(workload, images, [paths[label] for label in labels])
        return
    sources = data.arrays(workload)[0][labels]
    if workload == "cifar":
        _check_crops(images, sources)
    elif workload.startswith("dense"):
        expected = sources[:, 0] @ np.linalg.multi_dot(data.dense_weights()[::-1]).T
        _require_close(images.reshape(len(images), -1), expected, 1e-4)
    else:
        _require_close(images, sources.transpose(0, 3, 1, 2) / 255, 1e-6)


def _check_crops(images: np.ndarray, sources: np.ndarray) -> None:
    """Each image is one of the possible crops of its source, and the draws differ."""
    padded = np.pad(sources, ((0, 0), (data.PAD, data.PAD), (data.PAD, data.PAD), (0, 0)))
    pixels = np.rint(_as_pixels(images, 32))
    offsets = range(2 * data.PAD + 1)
    draws = list(itertools.product(offsets, offsets, (1, -1)))
    matches = np.array(
        [
            (padded[:, y : y + 32, x : x + 32][:, :, ::direction] == pixels).all(axis=(1, 2, 3))
            for y, x, direction in draws
        ]
    )
    _require(matches.any(axis=0).all(), "an image is no normalised crop of its padded source")
    for values in zip(*[draws[match] for match in matches.argmax(axis=0)]):
        _require(len(set(values)) > 1, "all images got the same offset or the same flip")


def _check_photos(workload: str, images: np.ndarray, paths: list[pathlib.Path]) -> None:
    pixels = _as_pixels(images, data.CROP)
    photos = [Image.open(path).convert("RGB") for path in paths]
    if workload == "imagenet":  # jitter changes every colour, but bright photos stay brighter
        means = [np.mean(photo) for photo in photos]
        agreement = np.corrcoef(pixels.mean(axis=(1, 2, 3)), means)[0, 1]
        _require(agreement > 0.2, "the images' brightness does not follow that of their photos")
        return
    differences = [np.abs(image - _centre(photo)).mean() for image, photo in zip(pixels, photos)]
    if workload == "validation":  # Pillow's resize is antialiased, so it is only close
        _require(np.median(differences) < 6, "the images are not their photos' centres")
        return
    _require(np.median(differences) > 6, "the images are not cropped at random")
    shares = [_share_of_colours(image, photo) for image, photo in zip(pixels, photos)]
    _require(np.mean(shares) > 0.97, "the images have colours that their photos lack")


def _centre(photo: Image.Image) -> np.ndarray:
    side = min(photo.size) * data.CROP / data.SHORT_SIDE
    left, top = (photo.width - side) / 2, (photo.height - side) / 2
    box = (left, top, left + side, top + side)
    return np.asarray(photo.resize((data.CROP, data.CROP), Image.BILINEAR, box))


def _share_of_colours(pixels: np.ndarray, photo: Image.Image) -> float:
    """How many of the pixels have, roughly, a colour that occurs in the photo."""
    occurs = np.zeros((256 // _COLOUR_STEP,) * 3, bool)
    occurs[tuple(np.asarray(photo).T // _COLOUR_STEP)] = True
    return occurs[tuple(np.rint(pixels).astype(np.uint8).T // _COLOUR_STEP)].mean()


def _as_pixels(images: np.ndarray, side: int) -> np.ndarray:
    """Undo ToTensor and Normalize."""
    _require(images.shape[1:] == (3, side, side), f"an image has the shape {images.shape[1:]}")
    pixels = images.transpose(0, 2, 3, 1) * np.float32(data.STD_255) + np.float32(data.MEAN_255)
    _require(pixels.min() > -0.5 and pixels.max() < 255.5, "the images are not normalised")
    return pixels


def _require_close(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    _require(actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}")
    _require(np.abs(actual - expected).max() <= tolerance, "the values are wrong")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise WrongOutput(otherwise)
