"""Training targets for whole batches, equal to those of GluonCV's generators.

Attach one after your augmentation: ``dataset.transform_batch(targets.SSD(anchors), boxes=1)``. It
replaces the field of the boxes, or of the keypoints, by float32 targets. The other fields stay, and
only the size of the images is read. It can also be called on a batch, as ``SSD(anchors)(images,
boxes)``. GluonCV is not needed.

Boxes are rows of ``xmin, ymin, xmax, ymax, class`` in pixels. Rows of -1 are padding.
"""

from batchload.targets.heatmaps import CenterNet, PoseHeatmaps
from batchload.targets.rpn import RPN
from batchload.targets.ssd import SSD
from batchload.targets.yolo import YOLO3

__all__ = ["RPN", "SSD", "YOLO3", "CenterNet", "PoseHeatmaps"]
