"""Code that reads and transforms with Pillow."""

import random

import mxnet as mx
import numpy as np
from gluoncv.data.segbase import SegmentationDataset
from mxnet import gluon, image, nd
from mxnet.gluon.data import Dataset
from mxnet.gluon.data.vision import transforms as T
from PIL import Image, ImageOps

from benchmarks.data import MEAN, STD


class ShortSide:
    def __init__(self, length):
        self.length = length

    def __call__(self, photo):
        size = [int(self.length * side / min(photo.size)) for side in photo.size]
        return photo.resize(size, Image.BILINEAR)


class Middle(ShortSide):
    def __call__(self, photo):
        left, top = (round((side - self.length) / 2) for side in photo.size)
        return photo.crop((left, top, left + self.length, top + self.length))


def to_planes(photo):
    return nd.array(np.array(photo).transpose(2, 0, 1).astype("float32"), ctx=mx.cpu())


class Contents(Dataset):
    def __init__(self, paths, steps):
        self.entries, self.steps = [(path, 0) for path in paths], steps

    def __len__(self):
        return len(self.entries)

    def __getitem__(self, i):
        path, target = self.entries[i]
        with open(path, "rb") as file, Image.open(file) as opened:
            photo = opened.convert("RGB")
        for step in self.steps:
            photo = step(photo)
        return photo, target


def list_pil_style_transfer(data):
    """PIL throughout, with the author's own Compose and steps."""
    dataset = Contents(data.photos(48), [ShortSide(256), Middle(256), to_planes])
    return dataset, {"batch_size": 4, "last_batch": "discard"}


class Open(gluon.Block):
    def forward(self, path):
        return nd.array(Image.open(path).convert("RGB"))


class Cut(gluon.Block):
    def forward(self, photo):
        return image.random_crop(photo, (128, 384), 3)[0]


class Listed(Dataset):
    def __init__(self, lines, steps):
        self.lines, self.steps = lines, steps

    def __len__(self):
        return len(self.lines)

    def __getitem__(self, i):
        path, person = self.lines[i].strip().rsplit(" ", 1)
        return self.steps(path), int(person)


def reid_reading_block(data):
    """Lines of text, and a Compose whose first Block takes a path and reads it with PIL."""
    geometry = [T.Resize((144, 432), interpolation=3), Cut(), T.RandomFlipLeftRight()]
    scale = [T.ToTensor(), T.Normalize(MEAN, STD)]
    lines = [f"{path} {i // 4}" for i, path in enumerate(data.photos(96, (64, 128)))]
    dataset = Listed(lines, T.Compose([Open(), *geometry, *scale]))
    return dataset, {"batch_size": 32, "shuffle": True, "last_batch": "discard"}


class Streets(SegmentationDataset):
    def __init__(self, root, pairs, transform):
        super().__init__(root, "train", "train", transform, base_size=520, crop_size=480)
        self.pairs, self.finish = pairs, transform

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, i):
        photo, mask = map(Image.open, self.pairs[i])
        photo, mask = self._sync_transform(photo.convert("RGB"), mask)
        return self.finish(photo), mask

    def _mask_transform(self, mask):
        classes = np.array(mask).astype("int32")
        classes[classes == 11] = -1
        return nd.array(classes)


def segmentation_gluoncv_base(data):
    """GluonCV's segmentation base, which augments photo and mask together with PIL."""
    steps = T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)])
    dataset = Streets(data.tmp, list(zip(data.photos(24), data.masks(24, 12))), steps)
    return dataset, {"batch_size": 4, "shuffle": True, "last_batch": "discard"}


ND_MEAN, ND_STD = nd.array(MEAN), nd.array(STD)


def stretch(photo, mask):
    return photo.resize((640, 320), Image.BILINEAR), mask.resize((640, 320), Image.NEAREST)


def cut(photo, mask):
    left, top = (random.randint(0, side - 256) for side in photo.size)
    area = left, top, left + 256, top + 256
    return photo.crop(area), mask.crop(area)


def mirror(photo, mask):
    if random.random() < 0.5:
        return photo.transpose(Image.FLIP_LEFT_RIGHT), mask.transpose(Image.FLIP_LEFT_RIGHT)
    return photo, mask


def finish(photo, mask):
    photo = nd.array(np.array(photo).astype(np.float32)) / 255
    photo = nd.transpose(image.color_normalize(photo, ND_MEAN, ND_STD), (2, 0, 1))
    return photo, nd.array(np.array(mask).astype(np.uint8))


class Paired(Dataset):
    def __init__(self, pairs, steps):
        self.pairs, self.steps = pairs, steps

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, i):
        both = Image.open(self.pairs[i][0]).convert("RGB"), Image.open(self.pairs[i][1])
        for step in self.steps:
            both = step(*both)
        return both


def segmentation_paired_steps(data):
    """A chain of steps that each take photo and mask, in PIL and then in MXNet."""
    pairs = list(zip(data.photos(24), data.masks(24, 34)))
    return Paired(pairs, [stretch, cut, mirror, finish]), {"batch_size": 4, "shuffle": True}


class Aerial(Paired):
    def __getitem__(self, i):
        photo, mask = map(Image.open, self.pairs[i])
        zoom, degrees = random.uniform(1, 1.5), random.uniform(-15, 15)
        size = [int(zoom * side) for side in photo.size]
        photo = photo.convert("RGB").resize(size, Image.BICUBIC).rotate(degrees, Image.BILINEAR)
        mask = mask.resize(size, Image.NEAREST).rotate(degrees, fillcolor=255)
        photo, mask = cut(ImageOps.expand(photo, 128), ImageOps.expand(mask, 128, fill=255))
        return self.steps(nd.array(photo)), np.array(mask, np.int32)


def segmentation_turned(data):
    """Photo and mask are enlarged, turned by a small angle, padded and cropped."""
    pairs = list(zip(data.photos(24), data.masks(24, 6)))
    steps = T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)])
    return Aerial(pairs, steps), {"batch_size": 4, "shuffle": True}


CASES = (
    list_pil_style_transfer,
    reid_reading_block,
    segmentation_gluoncv_base,
    segmentation_paired_steps,
    segmentation_turned,
)
