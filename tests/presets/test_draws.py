"""What the recipes draw, against what GluonCV's presets are seen to draw."""

import random

import mxnet as mx
import numpy as np
import pytest

from batchload import DataLoader
from batchload.presets import center_net, rcnn, single_shot
from batchload.presets.fields import Images
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task
from tests.helpers import mx_array
from tests.presets.support import gluoncv, presets

stats = pytest.importorskip("scipy.stats")
transforms = gluoncv.data.transforms

COUNT, HEIGHT, WIDTH = 4000, 30, 40
LABEL = np.array([[4.0, 3, 30, 25, 1], [20, 10, 38, 28, 2]])
IMAGE = mx.nd.zeros((HEIGHT, WIDTH, 3), dtype="uint8")


def draws():
    return Draws(Task(range(COUNT), range(COUNT), key=1), stream=0)


def images(height=HEIGHT, width=WIDTH):
    return Images.of(np.zeros((COUNT, height, width, 3), np.uint8))


def watch(monkeypatch, owner, name, note):
    """A list that gets `note(result, *args, **options)` for each call."""
    function, notes = getattr(owner, name), []

    def watched(*args, **options):
        result = function(*args, **options)
        notes.append(note(result, *args, **options))
        return result

    monkeypatch.setattr(owner, name, watched)
    return notes


def assert_alike(ours, theirs):
    """Each column by itself."""
    ours, theirs = (np.array(it, float).reshape(len(it), -1).round(3).T for it in (ours, theirs))
    assert len(ours) == len(theirs)
    assert min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in zip(ours, theirs)) > 1e-3


def test_the_colour_distortion():
    black_and_primaries = mx_array(np.eye(4, 3, -1, np.uint8)[None])
    distort = transforms.experimental.image.random_color_distort
    seen = np.array([distort(black_and_primaries).asnumpy()[0] for _ in range(1500)])
    ours = single_shot.Distortion.draw(draws()).matrices()
    assert_alike(ours[..., 3], seen[:, 0])
    assert_alike(ours[..., :3].swapaxes(1, 2), seen[:, 1:] - seen[:, :1])


def test_the_geometry_of_ssd_and_yolo(monkeypatch):
    crops = watch(
        monkeypatch,
        transforms.experimental.bbox,
        "random_crop_with_constraints",
        lambda result, boxes, size: (*(boxes - LABEL)[0, :2], *size, *result[1]),
    )
    codes = watch(monkeypatch, transforms.image, "imresize", lambda *_, interp: interp)
    flips = watch(monkeypatch, transforms.image, "random_flip", lambda it, *_, px: it[1][0])
    preset = presets.ssd.SSDDefaultTrainTransform(8, 8)
    for _ in range(300):
        preset(IMAGE, LABEL)
    monkeypatch.undo()
    ours = single_shot.SingleShotDraws.draw(draws(), images(), [LABEL] * COUNT)
    assert_alike(np.hstack([ours.places[:, :2], ours.canvases[:, 2:], ours.crops]), crops)
    assert_alike(ours.interpolations, codes)
    assert_alike(ours.flips, flips)


def test_faster_rcnns_scales_and_flips(monkeypatch):
    preset = presets.rcnn.FasterRCNNDefaultTrainTransform((10, 13), flip_p=0.2)
    flips = watch(monkeypatch, transforms.image, "random_flip", lambda it, *_, px: it[1][0])
    sides = [preset(IMAGE, LABEL)[0].shape[1] for _ in range(500)]
    ours = rcnn.RcnnDraws.draw(draws(), preset)
    assert_alike(ours.short_sides, sides)
    assert_alike(ours.flips, flips)


def test_center_nets_crops_and_colours(monkeypatch):
    preset = presets.center_net.CenterNetDefaultTrainTransform(8, 8, 3)
    preset._data_rng = rng = type("Watchable", (np.random.RandomState,), {})(0)
    names = ["brightness_", "contrast_", "saturation_"]
    flips = watch(monkeypatch, transforms.image, "random_flip", lambda it, *_, px: it[1][0])
    crops = watch(monkeypatch, transforms.bbox, "get_affine_transform", lambda _, c, s, *a: (*c, s))
    orders = watch(
        monkeypatch, random, "shuffle", lambda _, steps: [names.index(it.__name__) for it in steps]
    )
    factors = watch(monkeypatch, rng, "uniform", lambda result, **_: 1 + result)
    lighting = watch(monkeypatch, rng, "normal", lambda result, **_: result)
    for _ in range(600):
        preset(IMAGE, LABEL)
    ours = center_net.CenterNetDraws.draw(draws(), images())
    assert_alike(ours.flips, flips)
    assert_alike(np.column_stack([ours.centres, ours.zooms * WIDTH]), crops[::2])
    assert_alike(ours.order, orders)
    assert_alike(ours.factors, np.reshape(factors, (-1, 3)))
    assert_alike(ours.lighting, lighting)


def test_mixups_shares_and_partners(voc):
    def shares_and_partners(labels):
        firsts = [tuple(label[-1, :4]) for label in voc._label_cache]
        return [(it[0, -1], firsts.index(tuple(it[-1, :4]))) for it in labels]

    dataset = gluoncv.data.MixupDetection(voc, np.random.beta, 1.5, 0.8)
    loader = DataLoader(dataset, batch_sampler=[[2] * 600], batchify_fn=list)
    ours = shares_and_partners(label for _, label in next(iter(loader)))
    assert_alike(ours, shares_and_partners(dataset[2][1] for _ in range(400)))
    assert {partner for _, partner in ours} == set(range(len(voc))) - {2}
