"""The loaders of GluonCV's training scripts, with their presets and batchify functions."""

import os
import shutil

import numpy as np
from gluoncv import model_zoo
from gluoncv.data import MixupDetection, VideoClsCustom, VOCDetection
from gluoncv.data.batchify import Append, FasterRCNNTrainBatchify, Pad, Stack, Tuple
from gluoncv.data.mscoco.keypoints import COCOKeyPoints
from gluoncv.data.transforms import video
from gluoncv.data.transforms.presets import center_net, rcnn, simple_pose, ssd, yolo
from mxnet import autograd, image, nd

from benchmarks.data import MEAN, STD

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


class _People(COCOKeyPoints):
    """With made-up people in the place of the annotation files."""

    def __init__(self, data):
        self._items, self._labels, rng = data.photos(32), [], np.random.RandomState(0)
        for path, boxes in zip(self._items, data.boxes(32)):
            corners = boxes[0, :4].reshape(2, 2) * image.imread(path).shape[1::-1]
            joints = np.zeros((17, 3, 2), np.float32)
            joints[:, :2, 0], joints[:, :2, 1] = (
                rng.uniform(*corners, (17, 2)),
                rng.rand(17, 1) < 0.8,
            )
            self._labels.append({"bbox": tuple(corners.ravel()), "joints_3d": joints})


def pose_training(data):
    people = _People(data)
    preset = simple_pose.SimplePoseDefaultTrainTransform(
        17, people.joint_pairs, (256, 192), (64, 48), scale_factor=0.3, rotation_factor=40
    )
    return people.transform(preset), {**TRAINING, "batch_size": 32}


def pose_validation(data):
    people = _People(data)
    preset = simple_pose.SimplePoseDefaultValTransform(17, people.joint_pairs, (256, 192))
    return people.transform(preset), {"batch_size": 32}


def _clips(data, **settings):
    """Eight folders of 20 frames, at the size to which GluonCV's tools extract them."""
    root, frames = os.path.join(data.tmp, "clips"), data.photos(28, (340, 256))
    for clip in range(8):
        os.makedirs(f"{root}/{clip}", exist_ok=True)
        for number in range(1, 21):
            shutil.copy(frames[clip + number], f"{root}/{clip}/img_{number:05}.jpg")
    with open(f"{root}/list.txt", "w") as listing:
        listing.writelines(f"{clip} 20 {clip % 4}\n" for clip in range(8))
    return VideoClsCustom(root, listing.name, **settings)


def video_training(data):
    """TSN's: one frame from each of seven segments."""
    preset = video.VideoGroupTrainTransform((224, 224), [1, 0.875, 0.75, 0.66], MEAN, STD)
    return _clips(data, num_segments=7, transform=preset), {**TRAINING, "batch_size": 4}


def video_validation(data):
    """A 3D net's: every second frame of 16."""
    preset = video.VideoGroupValTransform(224, MEAN, STD)
    return _clips(data, train=False, new_length=8, new_step=2, transform=preset), {"batch_size": 4}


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
    pose_training,
    pose_validation,
    video_training,
    video_validation,
]
