"""Vision transforms that take whole batches, with a separate draw for each sample.

They have the names, arguments and defaults of ``gluon.data.vision.transforms``.

Called directly, one takes an image or a batch (four axes), as an NDArray, ``mx.np`` or NumPy array,
returns the same kind, and draws from ``np.random``. Colour transforms take 1 or 3 channels in
0..255. They, and all resizing but nearest, need uint8, float32 or float64. Resizing follows the
OpenCV in MXNet's wheels, and `RandAugment`'s colours follow Pillow's within one level.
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
from batchload.transforms.compose import Compose, RandomApply, RandomChoice
from batchload.transforms.convert import Cast, Normalize, ToTensor
from batchload.transforms.crops import (
    CenterCrop,
    CropResize,
    RandomCrop,
    RandomIoUCrop,
    RandomResizedCrop,
)
from batchload.transforms.erasing import Cutout, RandomErasing
from batchload.transforms.filters import GaussianBlur, GaussianNoise, RandomSolarize
from batchload.transforms.geometry import (
    Letterbox,
    Pad,
    RandomFlipLeftRight,
    RandomFlipTopBottom,
    Resize,
)
from batchload.transforms.mixing import CutMix, MixUp
from batchload.transforms.randaugment import AutoAugment, RandAugment, TrivialAugment
from batchload.transforms.rotation import (
    RandomAffine,
    RandomPerspective,
    RandomRotate90,
    RandomRotation,
    Rotate,
)
from batchload.transforms.scaling import MultiScale, RandomExpand, RandomRescale
from batchload.transforms.views import Clip, Views

__all__ = [
    "AutoAugment",
    "Cast",
    "CenterCrop",
    "Clip",
    "Compose",
    "CropResize",
    "CutMix",
    "Cutout",
    "Draws",
    "GaussianBlur",
    "GaussianNoise",
    "Letterbox",
    "MixUp",
    "MultiScale",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomBrightness",
    "RandomChoice",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomErasing",
    "RandomExpand",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomGray",
    "RandomHue",
    "RandomIoUCrop",
    "RandomLighting",
    "RandomPerspective",
    "RandomRescale",
    "RandomResizedCrop",
    "RandomRotate90",
    "RandomRotation",
    "RandomSaturation",
    "RandomSolarize",
    "Resize",
    "Rotate",
    "ToTensor",
    "Transform",
    "TrivialAugment",
    "Views",
]
