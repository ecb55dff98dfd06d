"""Vision transforms that take whole batches, with a separate draw for each sample.

They have the names, arguments and defaults of ``gluon.data.vision.transforms``.
"""

from batchload.sampling.draws import Draws
from batchload.transforms.base import Transform
from batchload.transforms.colour import (
    RandomBrightness,
    RandomColorJitter,
    RandomContrast,
    RandomGray,
    RandomHue,
    RandomLighting,
    RandomSaturation,
)
from batchload.transforms.compose import Compose, RandomApply
from batchload.transforms.convert import Cast, Normalize, ToTensor
from batchload.transforms.crops import CenterCrop, CropResize, RandomCrop, RandomResizedCrop
from batchload.transforms.erasing import Cutout, RandomErasing
from batchload.transforms.geometry import Pad, RandomFlipLeftRight, RandomFlipTopBottom, Resize
from batchload.transforms.mixing import CutMix, MixUp
from batchload.transforms.randaugment import RandAugment
from batchload.transforms.rotation import RandomRotation, Rotate

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "CutMix",
    "Cutout",
    "Draws",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomErasing",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomGray",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
    "Transform",
]
