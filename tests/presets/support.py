"""Small datasets and nets for GluonCV's detection presets."""

import functools
import types

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from PIL import Image

from tests.formats.files import COMPARABLE
from tests.helpers import mx_array, random_images

gluoncv = pytest.importorskip("gluoncv")
batchify, presets = gluoncv.data.batchify, gluoncv.data.transforms.presets

SIZES = [(60, 80), (90, 70), (24, 30), (48, 64), (96, 128), (40, 100), (75, 75), (130, 61)]
MOMENTS = {"mean": (0.3, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
ANCHORS = mx.nd.array(
    [[(x, y, s, s) for x in range(4, 64, 8) for y in range(4, 48, 8) for s in (12, 30)]]
)


def label_for(number, height, width):
    rng, size = np.random.RandomState(number), np.array([width, height])
    sides = rng.uniform(0.2, 0.8, (1 + number % 3, 2)) * size
    corners = rng.rand(*sides.shape) * (size - sides)
    classes = rng.randint(0, 20, len(sides))
    return np.column_stack([corners, corners + sides, classes, 0 * classes]).astype(int)


def samples(dtype=float):
    return [
        (mx_array(random_images(1, *size, seed=at)[0]), label_for(at, *size).astype(dtype))
        for at, size in enumerate(SIZES)
    ]


def write_voc(root):
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / "VOC2007" / name).mkdir(parents=True)
    for number, (image, label) in enumerate(samples(int)):
        photo = Image.fromarray(image.asnumpy())
        photo.save(root / f"VOC2007/JPEGImages/{number}.jpg", **COMPARABLE)
        text = f"<size><width>{photo.width}</width><height>{photo.height}</height></size>"
        for box in label:
            name = gluoncv.data.VOCDetection.CLASSES[box[4]]
            corners = zip(("xmin", "ymin", "xmax", "ymax"), box)
            text += f"<object><name>{name}</name><difficult>0</difficult><bndbox>"
            text += "".join(f"<{tag}>{at + 1}</{tag}>" for tag, at in corners)
            text += "</bndbox></object>"
        (root / f"VOC2007/Annotations/{number}.xml").write_text(f"<annotation>{text}</annotation>")
    (root / "VOC2007/ImageSets/Main/all.txt").write_text("\n".join(map(str, range(len(SIZES)))))
    return gluoncv.data.VOCDetection(str(root), [(2007, "all")])


@functools.lru_cache(maxsize=None)
def yolo_net():
    net = gluoncv.model_zoo.get_model("yolo3_mobilenet0.25_voc", pretrained_base=False)
    net.initialize()
    return net


def rcnn_net(*strides):
    """All that the preset asks of a net. Its features round down, unlike those of the zoo."""
    from gluoncv.model_zoo.rcnn.rpn.anchor import RPNAnchorGenerator

    levels = [RPNAnchorGenerator(it, it, (0.5, 1, 2), (2, 4), (32, 32)) for it in strides]
    generator = nn.HybridSequential()
    generator.add(*levels)
    generator.initialize()

    def features(data):
        maps = [mx.sym.Pooling(data, kernel=(it, it), stride=(it, it)) for it in strides]
        return maps if len(maps) > 1 else maps[0]

    rpn = types.SimpleNamespace(anchor_generator=generator if len(levels) > 1 else levels[0])
    return types.SimpleNamespace(rpn=rpn, features=features)


def stacked(count, padded=0):
    return batchify.Tuple([batchify.Stack()] * count + [batchify.Pad(pad_val=-1)] * padded)
