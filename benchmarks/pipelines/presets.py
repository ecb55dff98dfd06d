"""The loaders of GluonCV's training scripts, with their presets and batchify functions."""

import numpy as np
from gluoncv import model_zoo
from gluoncv.data import MixupDetection, VOCDetection
from gluoncv.data.batchify import Append, FasterRCNNTrainBatchify, Pad, Stack, Tuple
from gluoncv.data.transforms.presets import center_net, rcnn, ssd, yolo
from mxnet import autograd, nd

TRAINING = {"batch_size": 8, "shuffle": True, "last_batch": "rollover"}


def _voc(data):
    return VOCDetection(data.voc(), splits=[(2007, "train")])


def _net(name):
    net = model_zoo.get_model(name, pretrained_base=False)
    net.initialize()
    return net


def _stacked(count, padded=0):
    return Tuple([Stack()] * count + [Pad(pad_val=-1)] * padded)


def ssd_training(data):
    with autograd.train_mode():
        _, _, anchors = _net("ssd_512_mobilenet1.0_voc")(nd.zeros((1, 3, 512, 512)))
    preset = ssd.SSDDefaultTrainTransform(512, 512, anchors)
    return _voc(data).transform(preset), {**TRAINING, "batchify_fn": _stacked(3)}


def ssd_validation(data):
    """YOLO's validation preset has the same code."""
    preset = ssd.SSDDefaultValTransform(512, 512)
    return _voc(data).transform(preset), {"batch_size": 8, "batchify_fn": _stacked(1, 1)}


def yolo_training(data):
    preset = yolo.YOLO3DefaultTrainTransform(416, 416, _net("yolo3_mobilenet0.25_voc"))
    return _voc(data).transform(preset), {**TRAINING, "batchify_fn": _stacked(6, 1)}


def yolo_mixup_training(data):
    preset = yolo.YOLO3DefaultTrainTransform(416, 416, _net("yolo3_mobilenet0.25_voc"), mixup=True)
    mixed = MixupDetection(_voc(data), np.random.beta, 1.5, 1.5)
    return mixed.transform(preset), {**TRAINING, "batchify_fn": _stacked(6, 1)}


def _rcnn_training(data, name, **settings):
    net = _net(name)
    preset = rcnn.FasterRCNNDefaultTrainTransform(600, 1000, net, ashape=net.ashape, **settings)
    options = {"batch_size": 2, "shuffle": True, "batchify_fn": FasterRCNNTrainBatchify(net)}
    return _voc(data).transform(preset), options


def rcnn_training(data):
    return _rcnn_training(data, "faster_rcnn_resnet50_v1b_voc")


def rcnn_pyramid_training(data):
    return _rcnn_training(data, "faster_rcnn_fpn_resnet50_v1b_coco", multi_stage=True)


def rcnn_validation(data):
    preset = rcnn.FasterRCNNDefaultValTransform(600, 1000)
    return _voc(data).transform(preset), {"batch_size": 1, "batchify_fn": Tuple([Append()] * 3)}


def center_net_training(data):
    preset = center_net.CenterNetDefaultTrainTransform(512, 512, num_class=20)
    return _voc(data).transform(preset), {**TRAINING, "batchify_fn": _stacked(6)}


def center_net_validation(data):
    preset = center_net.CenterNetDefaultValTransform(512, 512)
    return _voc(data).transform(preset), {"batch_size": 8, "batchify_fn": _stacked(1, 1)}


CASES = [
    ssd_training,
    ssd_validation,
    yolo_training,
    yolo_mixup_training,
    rcnn_training,
    rcnn_pyramid_training,
    rcnn_validation,
    center_net_training,
    center_net_validation,
]
