"""OpenCV, text and detection targets."""

import random
import string
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from gluoncv.data import batchify
from mxnet import image, nd
from mxnet.gluon.data import ArrayDataset, Dataset
from mxnet.gluon.data.vision import transforms as T

from benchmarks.data import MEAN, STD

HEAT_SIDE, CELLS = 512, 128
BGR_MEAN, BGR_STD = np.float32([0.41, 0.45, 0.47]), np.float32([0.29, 0.27, 0.28])
BUMP = np.outer(np.hanning(13), np.hanning(13))


class Centres(Dataset):
    def __init__(self, paths, boxes):
        self.paths, self.boxes = paths, boxes

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        photo, boxes = cv2.imread(self.paths[i]), self.boxes[i].copy()
        size = np.array(photo.shape[1::-1])
        if np.random.random() < 0.5:
            photo, boxes[:, [0, 2]] = photo[:, ::-1], 1 - boxes[:, [2, 0]]
        zoom = HEAT_SIDE / size.max() / np.random.choice(np.arange(0.6, 1.4, 0.1))
        shift = HEAT_SIDE / 2 - zoom * np.random.randint(size // 4, size - size // 4)
        photo = cv2.warpAffine(
            photo, np.column_stack([zoom * np.eye(2), shift]), (HEAT_SIDE, HEAT_SIDE)
        )
        photo = photo.astype(np.float32) / 255
        grey, blend = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY), np.random.uniform(0.6, 1.4)
        photo = (blend * photo + (1 - blend) * grey[..., None]) * np.random.uniform(0.6, 1.4)
        heat = np.zeros((20, CELLS, CELLS), np.float32)
        extents, offsets = np.zeros((2, 128, 2), np.float32)
        places, present = np.zeros(128, np.int64), np.zeros(128, np.uint8)
        for k, (*box, kind) in enumerate(boxes):
            low, high = np.clip((np.reshape(box, (2, 2)) * size * zoom + shift) / 4, 6, CELLS - 7)
            x, y = ((low + high) / 2).astype(np.int32)
            area = heat[int(kind), y - 6 : y + 7, x - 6 : x + 7]
            np.maximum(area, BUMP, out=area)
            extents[k], offsets[k] = high - low, (low + high) / 2 - (x, y)
            places[k], present[k] = y * CELLS + x, 1
        return (
            ((photo - BGR_MEAN) / BGR_STD).transpose(2, 0, 1),
            heat,
            extents,
            offsets,
            places,
            present,
        )


def detection_heat_maps(data):
    """A random affine crop, colour noise, and a heat map with a bump for each box."""
    stack = batchify.Tuple(*[batchify.Stack() for _ in range(6)])
    options = {"batch_size": 4, "shuffle": True, "batchify_fn": stack, "last_batch": "rollover"}
    return Centres(data.photos(24), data.boxes(24)), options


TILE = 640


def join_mosaics(samples):
    for i, (_, rows) in enumerate(samples):
        rows[:, 0] = i
    photos = np.concatenate([photo[np.newaxis] for photo, _ in samples])
    return photos, np.concatenate([rows for _, rows in samples])


def tint(photo):
    gains = 1 + np.random.uniform(-1, 1, 3) * (0.015, 0.7, 0.4)
    tables = np.minimum(np.outer(gains, np.arange(256)), [[179], [255], [255]]).astype(np.uint8)
    planes = cv2.split(cv2.cvtColor(photo, cv2.COLOR_BGR2HSV))
    return cv2.cvtColor(cv2.merge(list(map(cv2.LUT, planes, tables))), cv2.COLOR_HSV2BGR)


class Mosaics(Dataset):
    def __init__(self, paths, boxes):
        self.paths, self.boxes = paths, boxes

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        canvas, rows = np.full((2 * TILE, 2 * TILE, 3), 114, np.uint8), []
        for quarter, k in enumerate([i, *random.choices(range(len(self)), k=3)]):
            tile = cv2.imread(self.paths[k])
            h, w = (TILE * side // max(tile.shape) for side in tile.shape[:2])
            x, y = TILE - w * (quarter % 2), TILE - h * (quarter // 2)
            canvas[y : y + h, x : x + w] = cv2.resize(tile, (w, h), interpolation=cv2.INTER_CUBIC)
            rows.append(self.boxes[k] * (w, h, w, h, 1) + (x, y, x, y, 0))
        zoom = random.uniform(0.5, 1.5)
        dx, dy = (TILE * (random.uniform(0.2, 0.8) - zoom) for _ in range(2))
        matrix = np.array([[zoom, 0, dx], [0, zoom, dy]])
        photo = tint(cv2.warpAffine(canvas, matrix, (TILE, TILE), borderValue=(114,) * 3))
        rows = np.concatenate(rows)
        rows[:, :4] = np.clip((rows[:, :4] * zoom + (dx, dy, dx, dy)) / TILE, 0, 1)
        rows = rows[(rows[:, 2] > rows[:, 0]) & (rows[:, 3] > rows[:, 1])]
        if random.random() < 0.5:
            photo, rows[:, [0, 2]] = np.fliplr(photo), 1 - rows[:, [2, 0]]
        return np.ascontiguousarray(photo.transpose(2, 0, 1)), np.pad(rows, ((0, 0), (1, 0)))


def detection_mosaic(data):
    """Four photos on one canvas, warped and tinted, and a batchify_fn that returns NumPy."""
    options = {
        "batch_size": 2,
        "shuffle": True,
        "batchify_fn": join_mosaics,
        "last_batch": "discard",
    }
    return Mosaics(data.photos(24), data.boxes(24)), options


SIDE = 416
KINDS = {"bird": 0, "cat": 1, "dog": 2, "horse": 3}


def flip_and_scale(photo, rows):
    if random.random() < 0.5:
        photo = cv2.flip(photo, 1)
        rows[:, [1, 3]] = SIDE - rows[:, [3, 1]]
    mean, std = nd.array(MEAN), nd.array(STD)
    return nd.transpose(image.color_normalize(nd.array(photo) / 255, mean, std), (2, 0, 1)), rows


class Annotated(Dataset):
    def __init__(self, root):
        self.root, self.names = root, (root / "ImageSets/Main/train.txt").read_text().split()

    def __len__(self):
        return len(self.names)

    def __getitem__(self, i):
        photo = cv2.imread(f"{self.root}/JPEGImages/{self.names[i]}.jpg")
        photo = cv2.cvtColor(photo, cv2.COLOR_BGR2RGB)
        tags = ElementTree.parse(f"{self.root}/Annotations/{self.names[i]}.xml").iter("object")
        rows = [[KINDS[x.findtext("name")], *(int(e.text) for e in x.find("bndbox"))] for x in tags]
        rows = np.asarray(rows, np.float32)
        rows[:, 1:] *= [SIDE / photo.shape[1], SIDE / photo.shape[0]] * 2
        photo, rows = flip_and_scale(cv2.resize(photo, (SIDE, SIDE)), rows)
        rows[:, 1:] /= SIDE
        padded = np.full((56, 5), -1, np.float32)
        padded[: len(rows)] = rows
        return photo, padded


def detection_xml_flip(data):
    """Boxes parsed from XML for each sample, resized and flipped with the photo, and padded."""
    return Annotated(Path(data.voc(), "VOC2007")), {"batch_size": 8, "shuffle": True}


IDS = {char: i for i, char in enumerate(string.ascii_lowercase)}


class Lines(Dataset):
    def __init__(self, entries):
        self.entries = entries

    def __len__(self):
        return len(self.entries)

    def __getitem__(self, i):
        path, text = self.entries[i]
        strip = cv2.cvtColor(cv2.imread(path, 1), cv2.COLOR_BGR2RGB)
        height, width = (40, 340) if np.random.rand() > 0.5 else (32, 320)
        strip = cv2.resize(strip, (strip.shape[1] * height // strip.shape[0], height))
        blank = np.zeros((height, width - strip.shape[1], 3), strip.dtype)
        top, left = np.random.randint(height - 31), np.random.randint(width - 319)
        strip = np.column_stack((strip, blank))[top : top + 32, left : left + 320]
        ids = nd.zeros(80) - 1
        for position, char in enumerate(text.replace(" ", "")):
            ids[position] = IDS[char]
        return nd.array(strip, dtype=strip.dtype), ids


def ocr_padded_lines(data):
    """Lines of text resized and padded with OpenCV, labels written one by one, then stock steps."""
    paths = data.photos(128, (200, 32))
    dataset = Lines([(path, "no way out"[: 4 + i % 7]) for i, path in enumerate(paths)])
    steps = T.Compose([T.ToTensor(), T.Normalize(MEAN, STD)])
    return dataset.transform_first(steps), {"batch_size": 8, "shuffle": True}


ROWS = {char: i for i, char in enumerate(string.ascii_lowercase + string.digits + ".,!?")}
LENGTH = 1014


def one_hot(review):
    grid = np.zeros((len(ROWS), LENGTH), dtype="float32")
    for column, char in enumerate(review.lower()[:LENGTH]):
        if char in ROWS:
            grid[ROWS[char]][column] = 1
    return grid


def encode(review, topic):
    return one_hot(review), topic


def text_one_hot(data):
    """Reviews turned into one-hot characters by a loop."""
    rng = np.random.RandomState(0)
    words = ["Good", "poor", "book,", "sound", "10", "again!"]
    reviews = [" ".join(rng.choice(words, n)) for n in rng.randint(10, 150, 1024)]
    dataset = ArrayDataset(np.array(reviews, dtype=object), np.arange(1024) % 7)
    return dataset.transform(encode), {"batch_size": 128, "shuffle": True, "last_batch": "rollover"}


def join_contexts(samples):
    width = max(len(near) + len(far) for _, near, far in samples)

    def filled(values):
        return values + [0] * (width - len(values))

    return (
        nd.array([word for word, _, _ in samples]).reshape((-1, 1)),
        nd.array([filled(near + far) for _, near, far in samples]),
        nd.array([filled([1] * len(near + far)) for _, near, far in samples]),
        nd.array([filled([1] * len(near)) for _, near, _ in samples]),
    )


def text_skip_gram(data):
    """Ragged lists in an ArrayDataset, with all the work in the batchify_fn."""
    rng = np.random.RandomState(0)
    near = [rng.randint(0, 9000, n).tolist() for n in rng.randint(1, 11, 4096)]
    far = [rng.randint(0, 9000, 5 * len(words)).tolist() for words in near]
    dataset = ArrayDataset(rng.randint(0, 9000, 4096).tolist(), near, far)
    return dataset, {"batch_size": 512, "shuffle": True, "batchify_fn": join_contexts}


CASES = (
    detection_heat_maps,
    detection_mosaic,
    detection_xml_flip,
    ocr_padded_lines,
    text_one_hot,
    text_skip_gram,
)
