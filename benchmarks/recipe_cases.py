"""The transforms of the recipes suite, each beside the OpenCV code for one image."""

from __future__ import annotations

import random

import cv2
import numpy as np

from batchload import transforms as T
from batchload.transforms.policies import POLICIES
from batchload.transforms.randaugment import Edit
from benchmarks.transform_cases import OPERATIONS, Case, Image, sometimes

_SOLARIZED = np.uint8([level if level < 128 else 255 - level for level in range(256)])
_PAIRS = [
    [
        (OPERATIONS[Edit[name.replace("invert", "solarize").upper()]], int(tenths))
        for name, tenths, *_ in map(str.split, pair.split(","))
    ]
    for pair in POLICIES["imagenet"].split(";")[:-1]
]


def cases(side: int) -> list[Case]:
    size, sizes = (side, side), [side - 32, side + 32]

    def resized(name: str, ours: T.Transform, opencv: object) -> Case:
        chain = T.Compose([ours, T.Resize(side)])
        return Case(f"{name}, Resize", side, chain, None, lambda x: cv2.resize(opencv(x), size))

    def affine(code: int, name: str) -> Case:
        ours = T.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), interpolation=code)
        return Case(f"RandomAffine, {name}", side, ours, None, lambda image: _affine(image, code))

    def blur(kernel: int) -> Case:
        def opencv(image: Image) -> Image:
            return cv2.GaussianBlur(image, (kernel, kernel), random.uniform(0.1, 2))

        return Case(f"GaussianBlur({kernel})", side, T.GaussianBlur(kernel), None, opencv)

    def rescale(image: Image) -> Image:
        return cv2.resize(image, (random.randint(side // 2, 2 * side),) * 2)

    def one_operation(image: Image) -> Image:
        return random.choice(OPERATIONS)(image)

    solarize = sometimes(lambda image: cv2.LUT(image, _SOLARIZED))
    return [
        affine(cv2.INTER_NEAREST, "nearest"),
        affine(cv2.INTER_LINEAR, "bilinear"),
        resized("RandomRescale", T.RandomRescale(), rescale),
        resized("RandomExpand", T.RandomExpand(), sometimes(_expand)),
        resized("RandomIoUCrop", T.RandomIoUCrop(), _crop),
        resized(
            "MultiScale", T.MultiScale(sizes), lambda x: cv2.resize(x, (random.choice(sizes),) * 2)
        ),
        blur(3),
        blur(23),
        Case("RandomSolarize", side, T.RandomSolarize(), None, solarize),
        Case("TrivialAugment", side, T.TrivialAugment(), None, one_operation),
        Case("AutoAugment", side, T.AutoAugment(), None, _auto_augment),
    ]


def _affine(image: Image, code: int) -> Image:
    side, uniform = len(image), random.uniform
    matrix = cv2.getRotationMatrix2D((side / 2, side / 2), uniform(-20, 20), uniform(0.8, 1.2))
    matrix[:, 2] += uniform(-0.1, 0.1) * side, uniform(-0.1, 0.1) * side
    return cv2.warpAffine(image, matrix, (side, side), flags=code)


def _expand(image: Image) -> Image:
    slack = int(len(image) * random.uniform(0, 3))
    top, left = random.randint(0, slack), random.randint(0, slack)
    return cv2.copyMakeBorder(image, top, slack - top, left, slack - left, cv2.BORDER_CONSTANT)


def _crop(image: Image) -> Image:
    """Without boxes, the sampler takes its first window."""
    side, scale = len(image), random.uniform(0.3, 1)
    stretch = random.uniform(max(0.5, scale**2), min(2, scale**-2)) ** 0.5
    height, width = int(side * scale / stretch), int(side * scale * stretch)
    top, left = random.randint(0, side - height), random.randint(0, side - width)
    return image[top : top + height, left : left + width]


def _auto_augment(image: Image) -> Image:
    for operation, tenths in random.choice(_PAIRS):
        if random.random() < tenths / 10:
            image = operation(image)
    return image
