"""An error names the step and the fix."""

import numpy as np
import pytest

from batchload import transforms as T
from tests.helpers import random_images
from tests.transforms.support import as_tensors, batched

IMAGES = random_images(4, 8, 6)
TENSORS = as_tensors(IMAGES)


@pytest.mark.parametrize(
    ("chain", "images", "message"),
    [
        ([T.ToTensor(), T.Resize(4)], IMAGES, r"Resize\(4\) got .*3×8×6.*put it before ToTensor"),
        ([T.Resize(4)], TENSORS, "Resize.*put it before ToTensor"),
        ([T.RandomFlipLeftRight()], TENSORS, "RandomFlipLeftRight.*before ToTensor"),
        ([T.RandomHue(0.1)], TENSORS, "RandomHue.*before ToTensor"),
        ([T.Normalize(), T.ToTensor()], IMAGES, "Normalize.*put it after ToTensor"),
        ([T.Cast(), T.Normalize()], IMAGES, "Normalize.*put it after ToTensor"),
        ([T.CenterCrop(3), T.Cast(), T.Normalize()], IMAGES, "Normalize.*after ToTensor"),
        ([T.Rotate(5)], IMAGES, "Rotate.*put it after ToTensor"),
        ([T.ToTensor(), T.ToTensor()], IMAGES, "ToTensor.*once only"),
        ([T.ToTensor()], IMAGES[..., 0], "ToTensor.*a last axis of 1"),
        ([T.Normalize((1, 2))], TENSORS, "2 values for 3 channels"),
        ([T.RandomContrast(0.1)], IMAGES[..., :2], "RandomContrast.*1 or 3 channels"),
        ([T.Resize(4)], IMAGES.astype("int64"), r"Resize.*put Cast\('float32'\) before it"),
        ([T.Cast(), T.RandAugment()], IMAGES, "RandAugment.*needs uint8"),
        ([T.Pad(1, 300)], IMAGES, "Pad.*cannot fill them with 300"),
        ([T.Cutout(2, (1, 2))], IMAGES, "Cutout.*one for each channel"),
        ([T.CropResize(3, 0, 4, 4)], IMAGES, "CropResize.*4 rows and 7 columns"),
        ([T.Resize(4)], IMAGES[:, :0], "Resize.*at least one pixel"),
        ([T.RandomCrop(2)], IMAGES[:, 0, 0], "RandomCrop.*2 or 3 axes"),
        ([T.RandomApply(T.ToTensor())], IMAGES, "move Cast and ToTensor out of it"),
        ([T.RandomApply(lambda x: x.astype("int32"), 1)], IMAGES, "new dtype or layout"),
        ([T.CropResize(0, 0, 6, 8)], [IMAGES[0], IMAGES[1, 1:]], "sample 1 is 7×6×3 at CropR"),
        ([T.Resize(4)], [*IMAGES, IMAGES[0, ..., :1]], "sample 4 .* 3 channels like the other"),
    ],
)
def test_samples_that_do_not_fit(chain, images, message):
    with pytest.raises(ValueError, match=message):
        batched(T.Compose(chain), images)


@pytest.mark.parametrize(
    ("name", "args", "argument"),
    [
        ("Cast", ("int16",), "dtype"),
        ("Cast", ("nonsense",), "dtype"),
        ("CenterCrop", ((1, 2, 3),), "size"),
        ("CropResize", (-1, 0, 2, 2), "x"),
        ("CutMix", (0,), "num_classes"),
        ("Cutout", (2.5,), "size"),
        ("MixUp", (10, 0), "alpha"),
        ("Normalize", (0, (1, 0, 1)), "std"),
        ("Normalize", ((1, 2, 3), (1, 2)), "std"),
        ("Normalize", (float("nan"),), "mean"),
        ("Pad", (-1,), "pad"),
        ("Pad", ((1, 2),), "pad"),
        ("Pad", (1, 0, "wrap"), "mode"),
        ("RandAugment", (2, 31), "magnitude"),
        ("RandomApply", (abs, 2), "p"),
        ("RandomBrightness", (-0.1,), "brightness"),
        ("RandomColorJitter", (0, "much"), "contrast"),
        ("RandomErasing", (0.5, 0.5, 0.4), "s_max"),
        ("RandomFlipLeftRight", (1.5,), "p"),
        ("RandomResizedCrop", (8, (1, 0.5)), "scale"),
        ("RandomResizedCrop", (8, (0.5, 1), (0, 1)), "ratio"),
        ("RandomRotation", (30,), "angle_limits"),
        ("Resize", (0,), "size"),
        ("Resize", (8, False, 7), "interpolation"),
        ("Rotate", (5, True, True), "zoom_out"),
    ],
)
def test_bad_arguments(name, args, argument):
    with pytest.raises(ValueError, match=f"^{name}: {argument} must be "):
        getattr(T, name)(*args)


def test_things_that_are_no_transform_or_no_array():
    with pytest.raises(TypeError, match=r"did you mean ToTensor\(\)"):
        T.Compose([T.ToTensor])
    with pytest.raises(TypeError, match=r"not list; convert it"):
        T.ToTensor()([[1]])
    with pytest.raises(ValueError, match="without samples"):
        T.ToTensor()(IMAGES[:0])
    with pytest.raises(ValueError, match="needs real numbers"):
        T.Cast()(np.zeros(3, complex))
