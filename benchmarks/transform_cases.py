"""What the transforms suite compares: each transform in batchload, in Gluon and in OpenCV."""

from __future__ import annotations

import math
import random
from typing import Any, Callable, NamedTuple

import cv2
import mxnet as mx
import numpy as np
from mxnet.gluon.data.vision import transforms as G

from batchload import transforms as T

CHAIN = "RandomResizedCrop, flip, ToTensor, Normalize"
CLASSES = 10

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MEANS, _STDS = (np.array(values, np.float32)[:, None, None] for values in (_MEAN, _STD))
_GREY = (0.299, 0.587, 0.114)
_LIGHTS = np.array([[-31.5, 3.45, 0.46], [-32.2, -0.02, -0.93], [-32.4, -3.33, 0.48]])
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_LEVELS = np.arange(256, dtype=np.uint8)

Image = np.ndarray


class Case(NamedTuple):
    name: str
    side: int
    ours: Any
    gluon: Callable[[Any], Any] | None
    opencv: Callable[[Image], Image]
    is_tensor: bool = False

    def images(self, count: int) -> np.ndarray:
        shape = (count, self.side, self.side, 3)
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        if self.is_tensor:
            return np.ascontiguousarray(images.transpose(0, 3, 1, 2)) / np.float32(255)
        return images


def cases(side: int) -> list[Case]:
    longer, margin, size = side * 5 // 4, side // 8, (side, side)
    middle = slice(margin, margin + side)

    def stock(name: str, opencv: Any, *args: Any, source: int = side, tensor: bool = False) -> Case:
        return Case(name, source, getattr(T, name)(*args), getattr(G, name)(*args), opencv, tensor)

    def resized_crop(image: Image) -> Image:
        return cv2.resize(_random_window(image), size)

    def chain(module: Any) -> Any:
        crop, flip = module.RandomResizedCrop(side), module.RandomFlipLeftRight()
        return module.Compose([crop, flip, module.ToTensor(), module.Normalize(_MEAN, _STD)])

    def padded(image: Image) -> Image:
        return cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_CONSTANT)

    def letterboxed(image: Image) -> Image:
        return cv2.copyMakeBorder(
            cv2.resize(image, size), 0, 0, margin, margin, cv2.BORDER_CONSTANT
        )

    def gluon_padded(image: Any) -> Any:
        return mx.image.copyMakeBorder(image, margin, margin, margin, margin)

    def cropped(image: Image) -> Image:
        top, left = random.randint(0, 2 * margin), random.randint(0, 2 * margin)
        return image[top : top + side, left : left + side]

    def gluon_grey(image: Any) -> Any:
        return mx.nd.dot(image.astype("float32"), grey_weights).astype("uint8")

    grey_weights = mx.nd.array([_GREY] * 3).T
    other = np.zeros((side, side, 3), np.uint8)
    other_tensor = np.zeros((3, side, side), np.float32)
    gluon_other, gluon_tensor = mx.nd.array(other, dtype="uint8"), mx.nd.array(other_tensor)
    flip = sometimes(lambda image: cv2.flip(image, 1))
    return [
        stock("Cast", lambda image: image.astype(np.float32)),
        stock("ToTensor", _to_tensor),
        stock("Normalize", _normalize, _MEAN, _STD, tensor=True),
        stock("Resize", lambda image: cv2.resize(image, size), side, source=longer),
        stock("CenterCrop", lambda image: image[middle, middle], side, source=longer),
        stock(
            "CropResize",
            lambda image: cv2.resize(image[: side + margin, : side + margin], size),
            *(0, 0, side + margin, side + margin, size, 1),
            source=longer,
        ),
        stock("RandomResizedCrop", resized_crop, side, source=longer),
        stock("RandomFlipLeftRight", flip),
        stock("RandomFlipTopBottom", sometimes(lambda image: cv2.flip(image, 0))),
        stock("RandomBrightness", _brightness, 0.4),
        stock("RandomContrast", _contrast, 0.4),
        stock("RandomSaturation", _saturation, 0.4),
        stock("RandomHue", _hue, 0.1),
        stock("RandomColorJitter", _jitter, 0.4, 0.4, 0.4, 0.1),
        stock("RandomLighting", _lighting, 0.1),
        stock("Rotate", lambda image: _rotate(image, 20), 20, tensor=True),
        stock(
            "RandomRotation",
            lambda image: _rotate(image, random.uniform(-20, 20)),
            (-20, 20),
            tensor=True,
        ),
        Case(
            "RandomApply(RandomBrightness)",
            side,
            T.RandomApply(T.RandomBrightness(0.4)),
            G.RandomApply(G.RandomBrightness(0.4)),
            sometimes(_brightness),
        ),
        Case(
            "RandomCrop †",
            side,
            T.RandomCrop(side, pad=margin),
            lambda image: mx.image.random_crop(gluon_padded(image), size)[0],
            lambda image: cropped(padded(image)),
        ),
        Case("Pad †", side, T.Pad(margin), gluon_padded, padded),
        Case("RandomGray †", side, T.RandomGray(), sometimes(gluon_grey), sometimes(_grey)),
        Case("RandomErasing †", side, T.RandomErasing(), sometimes(_erase), sometimes(_erase)),
        Case("Cutout †", side, T.Cutout(side // 2), _cut_out, _cut_out),
        Case(
            "Resize(max_size=)",
            longer,
            T.Resize(longer, keep_ratio=True, max_size=side),
            None,
            lambda image: cv2.resize(image, size),
        ),
        Case("Letterbox", longer, T.Letterbox((side + 2 * margin, side)), None, letterboxed),
        Case(
            "RandomChoice of two crops",
            longer,
            T.RandomChoice([T.CenterCrop(side), T.RandomResizedCrop(side)]),
            None,
            lambda image: image[middle, middle] if random.random() < 0.5 else resized_crop(image),
        ),
        Case("RandomRotate90", side, T.RandomRotate90(), None, _quarter_turns),
        Case("RandomPerspective", side, T.RandomPerspective(), None, sometimes(_perspective)),
        Case("GaussianNoise", side, T.GaussianNoise(), None, _noise),
        Case("RandAugment", side, T.RandAugment(), None, _rand_augment),
        Case(
            "MixUp †",
            side,
            T.MixUp(CLASSES),
            lambda image: (share := _share()) * image + (1 - share) * gluon_tensor,
            lambda image: _blend(image, other_tensor, _share()),
            is_tensor=True,
        ),
        Case(
            "CutMix †",
            side,
            T.CutMix(CLASSES),
            lambda image: _paste(image, gluon_other),
            lambda image: _paste(image, other),
        ),
        Case(
            CHAIN,
            longer,
            chain(T),
            chain(G),
            lambda image: _normalize(_to_tensor(flip(resized_crop(image)))),
        ),
    ]


def sometimes(transform: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda image: transform(image) if random.random() < 0.5 else image


def _factor() -> float:
    return random.uniform(0.6, 1.4)


def _share() -> float:
    return np.random.beta(0.2, 0.2)


def _blend(image: Image, other: Image, share: float) -> Image:
    return cv2.addWeighted(image, share, other, 1 - share, 0)


def _to_tensor(image: Image) -> Image:
    return cv2.dnn.blobFromImage(image, 1 / 255)[0]


def _normalize(image: Image) -> Image:
    return (image - _MEANS) / _STDS


def _random_window(image: Image) -> Image:
    side = len(image)
    for _ in range(10):
        area = random.uniform(0.08, 1) * side * side
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if height <= side and width <= side:
            top, left = random.randint(0, side - height), random.randint(0, side - width)
            return image[top : top + height, left : left + width]
    return image


def _grey(image: Image) -> Image:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _brightness(image: Image) -> Image:
    return cv2.convertScaleAbs(image, alpha=_factor())


def _contrast(image: Image) -> Image:
    factor, mean = _factor(), cv2.mean(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[0]
    return cv2.addWeighted(image, factor, image, 0, (1 - factor) * mean)


def _saturation(image: Image) -> Image:
    return _blend(image, _grey(image), _factor())


def _hue(image: Image) -> Image:
    hls = cv2.cvtColor(image, cv2.COLOR_RGB2HLS_FULL)
    hls[..., 0] += np.uint8(round(random.uniform(-25, 25)) % 256)
    return cv2.cvtColor(hls, cv2.COLOR_HLS2RGB_FULL)


def _jitter(image: Image) -> Image:
    for change in random.sample([_brightness, _contrast, _saturation, _hue], 4):
        image = change(image)
    return image


def _lighting(image: Image) -> Image:
    return cv2.add(image, (*(_LIGHTS @ np.random.normal(0, 0.1, 3)).tolist(), 0))


def _turn(side: int, degrees: float) -> np.ndarray:
    return cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), degrees, 1)


def _rotate(image: Image, degrees: float) -> Image:
    size = image.shape[1:]
    return cv2.warpAffine(cv2.merge(list(image)), _turn(size[0], degrees), size).transpose(2, 0, 1)


def _quarter_turns(image: Image) -> Image:
    code = random.randrange(4)  # OpenCV has three
    return cv2.rotate(image, code) if code < 3 else image


def _perspective(image: Image) -> Image:
    half = len(image) / 2
    corners = np.float32([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half
    moved = corners * np.random.uniform(0.5, 1, (4, 2)).astype(np.float32)
    matrix = cv2.getPerspectiveTransform(corners + half, moved + half)
    return cv2.warpPerspective(image, matrix, image.shape[:2])


def _noise(image: Image) -> Image:
    noise = cv2.randn(np.empty(image.shape, np.int16), (0, 0, 0), (25.5, 25.5, 25.5))
    return cv2.add(image, noise, dtype=cv2.CV_8U)


def _box(side: int, height: int, width: int) -> tuple[slice, slice]:
    y, x = random.randrange(side) - height // 2, random.randrange(side) - width // 2
    return slice(max(y, 0), min(y + height, side)), slice(max(x, 0), min(x + width, side))


def _cut_out(image: Any) -> Any:
    image, side = image.copy(), len(image)
    image[_box(side, side // 2, side // 2)] = 0
    return image


def _erase(image: Any) -> Any:
    image, side = image.copy(), len(image)
    area, ratio = random.uniform(0.02, 0.4) * side * side, random.uniform(0.3, 1 / 0.3)
    image[_box(side, round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio)))] = 125
    return image


def _paste(image: Any, other: Any) -> Any:
    image, side = image.copy(), len(image)
    length = max(int(side * math.sqrt(random.random())), 1)
    box = _box(side, length, length)
    image[box] = other[box]
    return image


def _warp(image: Image, matrix: Any) -> Image:
    matrix = np.asarray(matrix, np.float64)
    return cv2.warpAffine(image, matrix, image.shape[:2], flags=cv2.INTER_NEAREST)


def _by_channel(change: Callable[[Image], Image]) -> Callable[[Image], Image]:
    return lambda image: cv2.merge([change(plane) for plane in cv2.split(image)])


_POSTERIZED, _SOLARIZED = _LEVELS & 0xFE, np.where(_LEVELS < 179, _LEVELS, 255 - _LEVELS)
OPERATIONS: list[Callable[[Image], Image]] = [
    lambda image: image,
    lambda image: _warp(image, [[1, 0.09, 0], [0, 1, 0]]),
    lambda image: _warp(image, [[1, 0, 0], [0.09, 1, 0]]),
    lambda image: _warp(image, [[1, 0, len(image) // 7], [0, 1, 0]]),
    lambda image: _warp(image, [[1, 0, 0], [0, 1, len(image) // 7]]),
    lambda image: _warp(image, _turn(len(image), 9)),
    _brightness,
    _saturation,
    _contrast,
    lambda image: _blend(image, cv2.filter2D(image, -1, _SMOOTH), _factor()),
    lambda image: cv2.LUT(image, _POSTERIZED),
    lambda image: cv2.LUT(image, _SOLARIZED),
    _by_channel(lambda plane: cv2.normalize(plane, None, 0, 255, cv2.NORM_MINMAX)),
    _by_channel(cv2.equalizeHist),
]


def _rand_augment(image: Image) -> Image:
    return random.choice(OPERATIONS)(random.choice(OPERATIONS)(image))
