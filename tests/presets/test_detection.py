"""Each recipe against GluonCV's own code. For training, GluonCV is made to draw what we drew."""

import random
from unittest import mock

import numpy as np
import pytest
from mxnet import gluon

from batchload import DataLoader
from batchload.presets import center_net, rcnn, single_shot
from tests.helpers import assert_same, resize_tolerance
from tests.presets.support import (
    ANCHORS,
    MOMENTS,
    batchify,
    gluoncv,
    presets,
    rcnn_net,
    samples,
    stacked,
    yolo_net,
)

VALIDATION = {
    "ssd": (presets.ssd.SSDDefaultValTransform(64, 48, **MOMENTS), stacked(1, 1)),
    "yolo": (presets.yolo.YOLO3DefaultValTransform(32, 64), stacked(1, 1)),
    "rcnn": (
        presets.rcnn.FasterRCNNDefaultValTransform(50, 90, **MOMENTS),
        batchify.Tuple([batchify.Append()] * 3),
    ),
    "center_net": (
        presets.center_net.CenterNetDefaultValTransform(64, 48, **MOMENTS),
        stacked(1, 1),
    ),
}
LEVEL = resize_tolerance(130) / 255 / 0.2


@pytest.mark.parametrize("name", VALIDATION)
@pytest.mark.parametrize("dtype", ["files", np.float32, int])
def test_validation_gives_gluons_batches(voc, name, dtype):
    preset, joined = VALIDATION[name]
    dataset = voc if dtype == "files" else gluon.data.SimpleDataset(samples(dtype))
    loader = DataLoader(dataset.transform(preset), 3, batchify_fn=joined)
    assert "GluonCV's preset" in str(loader.explain())
    found = list(loader)  # first, since CenterNet's own code overwrites the dataset's boxes
    expected = gluon.data.DataLoader(dataset.transform(preset), 3, batchify_fn=joined)
    assert_same(found, list(expected), LEVEL)


def replayed(draws_class, answers, preset, dataset, joined, epochs=1):
    """Pairs of our batch and GluonCV's. `answers` lists what its random functions are to give."""
    draw, draws = draws_class.draw, []
    loader = DataLoader(dataset.transform(preset), len(dataset), batchify_fn=joined, seed=3)

    def noting(*args):
        draws.append(draw(*args))
        return draws[-1]

    for _ in range(epochs):
        with mock.patch.object(draws_class, "draw", noting):
            (batch,) = loader
        drawn, results = draws.pop(), []
        for row, (image, label) in enumerate(dataset):
            with pytest.MonkeyPatch.context() as patch:
                left = []
                for (owner, name), values in answers(drawn, row, image, preset).items():
                    left.append(values)
                    patch.setattr(owner, name, _giving(values))
                results.append(preset(image, label))
                assert not any(left)
        yield batch, joined(results)


def _giving(values):
    def give(*args, **options):
        value = values.pop(0)
        return value(*args) if callable(value) else value

    return give


def single_shot_answers(drawn, row, image, preset):
    brightness, contrast, saturation, hue = (each[row] for each in drawn.distortion)
    is_contrast_first, is_turned = row % 2, not np.isnan(hue)
    steps = [[1, saturation] if saturation != 1 else [0], [int(is_turned)]]
    steps.insert(0 if is_contrast_first else 2, [1, contrast] if contrast != 1 else [0])
    steps.insert(0, [1, brightness] if brightness else [0])
    ratio = max(drawn.canvases[row, 2:] / image.shape[1::-1])
    expands, crop = bool(ratio > 1), tuple(drawn.crops[row].tolist())

    def cropped(boxes, size):
        assert size == tuple(drawn.canvases[row, 2:])
        kept = gluoncv.data.transforms.bbox.crop(boxes, crop, allow_outside_center=False)
        return (kept, crop) if len(kept) else (boxes, (0, 0, *size))

    return {
        (np.random, "uniform"): [number for step in steps for number in step] + [int(expands)],
        (np.random, "randint"): [is_contrast_first, int(drawn.interpolations[row])],
        (np.random, "choice"): [False, drawn.flips[row]],
        (random, "uniform"): [hue] * is_turned + [ratio + 1e-9] * expands,
        (random, "randint"): drawn.places[row, 1::-1].tolist() * expands,
        (gluoncv.data.transforms.experimental.bbox, "random_crop_with_constraints"): [cropped],
    }


SSD, YOLO = presets.ssd.SSDDefaultTrainTransform, presets.yolo.YOLO3DefaultTrainTransform
SINGLE_SHOT = {
    "ssd": lambda: (SSD(64, 48, ANCHORS), stacked(3)),
    "ssd, own settings": lambda: (
        SSD(64, 48, ANCHORS, iou_thresh=0.3, box_norm=(1, 2, 3, 4), neg_thresh=0.1, **MOMENTS),
        stacked(3),
    ),
    "ssd, no anchors": lambda: (SSD(33, 50), stacked(1, 1)),
    "yolo": lambda: (YOLO(96, 64, yolo_net(), **MOMENTS), stacked(6, 1)),
    "yolo, mixup": lambda: (YOLO(72, 64, yolo_net(), mixup=True), stacked(6, 1)),
    "yolo, no net": lambda: (YOLO(32, 32), stacked(1, 1)),
}


@pytest.mark.parametrize("name", SINGLE_SHOT)
def test_ssd_and_yolo_with_pinned_draws(voc, name):
    preset, joined = SINGLE_SHOT[name]()
    dataset = gluoncv.data.MixupDetection(voc) if "mixup" in name else voc
    for found, expected in replayed(
        single_shot.SingleShotDraws, single_shot_answers, preset, dataset, joined, 3
    ):
        assert_same(found, expected, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, int])
def test_boxes_that_no_crop_holds_keep_the_whole_image(dtype):
    dataset = samples(dtype)
    dataset[0] = dataset[0][0], np.full((1, 6), -1, dtype)  # COCO's image without objects
    dataset[1][1][0, 2] = dataset[1][1][0, 0]
    dataset = gluon.data.SimpleDataset(dataset)
    for preset, joined in SINGLE_SHOT["ssd, no anchors"](), SINGLE_SHOT["yolo"]():
        for pair in replayed(
            single_shot.SingleShotDraws, single_shot_answers, preset, dataset, joined, 2
        ):
            assert_same(*pair, 1e-4)


def rcnn_answers(drawn, row, image, preset):
    short_sides = [int(drawn.short_sides[row])] if preset._random_resize else []
    return {
        (presets.rcnn, "randint"): short_sides,
        (np.random, "choice"): [False, drawn.flips[row]],
    }


@pytest.mark.parametrize(
    ("strides", "short", "ashape", "shards"),
    [((), 50, 0, 0), ((8,), 60, 32, 1), ((8,), 60, 9, 2), ((4, 8, 16), (40, 70), 32, 2)],
)
def test_faster_rcnn_with_pinned_draws(voc, strides, short, ashape, shards):
    net = rcnn_net(*strides) if strides else None
    preset = presets.rcnn.FasterRCNNDefaultTrainTransform(
        short,
        100,
        net,
        box_norm=(1, 2, 3, 4),
        num_sample=10_000,  # so that no anchor is drawn
        pos_iou_thresh=0.6,
        neg_iou_thresh=0.2,
        ashape=ashape,
        multi_stage=len(strides) > 1,
        **MOMENTS,
    )
    functions = [batchify.FasterRCNNTrainBatchify(net, shards)] if net else []
    for joined in [*functions, list]:
        for found, expected in replayed(rcnn.RcnnDraws, rcnn_answers, preset, voc, joined):
            assert_same(found, expected, max(LEVEL, 1e-5))
    for joined in functions:
        with mock.patch("mxnet.nd.concat", side_effect=AssertionError):  # which its own code calls
            assert len(list(DataLoader(voc.transform(preset), 2, batchify_fn=joined))) == 4


def test_faster_rcnn_samples_its_anchors(voc):
    net = rcnn_net(4)
    options = {"num_sample": 20, "pos_ratio": 0.1, "pos_iou_thresh": 0.35, "ashape": 32}
    preset = presets.rcnn.FasterRCNNDefaultTrainTransform(60, 100, net, **options)
    joined = batchify.FasterRCNNTrainBatchify(net)
    ((_, _, (classes,), _, _),) = DataLoader(voc.transform(preset), len(voc), batchify_fn=joined)
    assert ((classes >= 0).sum(axis=1) == 20).asnumpy().all()
    assert (classes == 1).sum(axis=1).max() == 2


def center_net_answers(drawn, row, image, preset):
    def ordered(steps):
        steps[:] = [steps[at] for at in drawn.order[row]]

    preset._data_rng = mock.Mock()
    return {
        (np.random, "choice"): [False, drawn.flips[row]],
        (np.random, "randint"): drawn.centres[row].tolist(),
        (np.random, "randn"): [(drawn.zooms[row] - 1) / 0.4],
        (random, "shuffle"): [ordered],
        (preset._data_rng, "uniform"): (drawn.factors[row] - 1).tolist(),
        (preset._data_rng, "normal"): [drawn.lighting[row]],
    }


@pytest.mark.parametrize(("width", "height", "factor"), [(64, 64, 4), (71, 50, 2)])
def test_center_net_with_pinned_draws(voc, width, height, factor):
    preset = presets.center_net.CenterNetDefaultTrainTransform(width, height, 20, factor, **MOMENTS)
    for found, expected in replayed(
        center_net.CenterNetDraws, center_net_answers, preset, voc, stacked(6), 2
    ):
        assert_same(found, expected, 1e-4)
