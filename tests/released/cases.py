"""Pipelines whose batches a release has fixed. They use public names only."""

import hashlib
import random

import numpy as np
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T

COUNT = 23
MEAN, STD = (0.49, 0.48, 0.45), (0.2, 0.21, 0.22)
# These pass through the C library's sine or power, whose last bit depends on the machine.
INEXACT = ("Rotat", "MixUp")
INTEGER_LABELS = ("ImageFolderDataset", "ImageTarDataset")


def pixels(*shape, seed=0):
    return np.random.RandomState(seed).randint(0, 256, shape, np.uint8)


def labelled(height=37, width=41, channels=3, library=np):
    images = library.array(pixels(COUNT, height, width, channels), dtype="uint8")
    return gluon.data.ArrayDataset(images, np.arange(COUNT, dtype=np.int32) % 10)


def masked():
    return gluon.data.ArrayDataset(pixels(COUNT, 37, 41, 3), pixels(COUNT, 37, 41, seed=1) % 20)


def ragged():
    sizes = [(20 + 3 * (row % 7), 45 - 2 * (row % 9)) for row in range(COUNT)]
    images = [pixels(*size, 3, seed=row) for row, size in enumerate(sizes)]
    return gluon.data.ArrayDataset(images, [image[..., 0] % 20 for image in images])


class Noise(T.Transform):
    def draw(self, rng, shape):
        return rng.integers(0, 9, size=(1, 1, shape[-1])) * rng.coin(0.7, size=(1, 1, 1))

    def apply_batch(self, images, params):
        return (images + params).astype(images.dtype)


def halved(images):
    return images / 2


def after_to_tensor(*transforms):
    return T.Compose([T.ToTensor(), *transforms])


def cifar(module=T):
    tail = [module.RandomFlipLeftRight(), module.ToTensor(), module.Normalize(MEAN, STD)]
    return T.Compose([T.RandomCrop(32, pad=4), *tail])


def imagenet(module=T):
    head = [module.RandomResizedCrop(24), module.RandomFlipLeftRight()]
    colours = [module.RandomColorJitter(0.4, 0.4, 0.4), module.RandomLighting(0.1)]
    return module.Compose([*head, *colours, module.ToTensor(), module.Normalize(MEAN, STD)])


TRANSFORMS = {
    "Cast": lambda: T.Cast("float16"),
    "CenterCrop": lambda: T.CenterCrop((50, 20)),
    "CropResize": lambda: T.CropResize(1, 2, 15, 17, size=(19, 23)),
    "Cutout": lambda: T.Cutout((9, 5), fill=(1, 2, 3), p=0.8),
    "Normalize": lambda: after_to_tensor(T.Normalize(MEAN, STD)),
    "Pad": lambda: T.Pad((1, 2, 3, 4), (7, 8, 9), mask_value=255),
    "Pad reflect": lambda: T.Pad(5, mode="reflect"),
    "RandAugment": lambda: T.RandAugment(3, 17, fill=9, mask_value=254),
    "RandomApply": lambda: T.RandomApply([T.RandomFlipTopBottom(), T.RandomContrast(0.5)], 0.6),
    "RandomApply of a function": lambda: T.RandomApply([halved, T.RandomFlipLeftRight()]),
    "RandomApply of a size": lambda: T.Compose([T.RandomApply(T.RandomCrop(18)), T.Resize(21)]),
    "RandomBrightness": lambda: T.RandomBrightness(0.5),
    "RandomColorJitter": lambda: T.RandomColorJitter(0.4, 0.3, 0.5, 0.2),
    "RandomContrast": lambda: T.RandomContrast(0.5),
    "RandomCrop": lambda: T.RandomCrop((30, 26), pad=(1, 0, 2, 3), pad_value=9, mask_value=99),
    "RandomErasing": lambda: T.RandomErasing(0.8),
    "RandomFlipLeftRight": T.RandomFlipLeftRight,
    "RandomFlipTopBottom": lambda: T.RandomFlipTopBottom(0.4),
    "RandomGray": T.RandomGray,
    "RandomHue": lambda: T.RandomHue(0.3),
    "RandomLighting": lambda: T.RandomLighting(0.3),
    "RandomResizedCrop": lambda: T.RandomResizedCrop((20, 28), scale=(0.5, 1), ratio=(0.3, 3)),
    "RandomRotation": lambda: after_to_tensor(T.RandomRotation((-40, 40), True, False, 0.7)),
    "RandomSaturation": lambda: T.RandomSaturation(0.8),
    "Resize": lambda: T.Resize((50, 19)),
    "Resize at random": lambda: T.Resize(24, interpolation=10),
    "Resize by ratio": lambda: T.Compose([T.Resize(22, keep_ratio=True), T.CenterCrop(20)]),
    "Resize of floats": lambda: T.Compose([T.Cast(), T.RandomResizedCrop(16), T.RandomHue(0.1)]),
    "Rotate": lambda: after_to_tensor(T.Rotate(25, zoom_out=True, mask_value=77)),
    "ToTensor": T.ToTensor,
    "Transform": lambda: T.Compose([T.RandomFlipLeftRight(), Noise(), T.RandomCrop(16)]),
    "cifar": cifar,
    "imagenet": imagenet,
}
MIXERS = {
    "MixUp": lambda: after_to_tensor(T.MixUp(10, 0.4, 0.8)),
    "CutMix": lambda: T.Compose([T.RandomCrop(32), T.CutMix(10), T.ToTensor()]),
}
STOCK = {
    "RandomBrightness": lambda: G.RandomBrightness(0.5),
    "RandomColorJitter": lambda: G.RandomColorJitter(0.4, 0.3, 0.5, 0.2),
    "RandomContrast": lambda: G.RandomContrast(0.5),
    "RandomFlipTopBottom": G.RandomFlipTopBottom,
    "RandomHue": lambda: G.RandomHue(0.3),
    "RandomSaturation": lambda: G.RandomSaturation(0.8),
    "cifar": lambda: cifar(G),
    "imagenet": lambda: imagenet(G),
    "around a function": lambda: T.Compose([G.RandomHue(0.1), halved, G.RandomResizedCrop(9)]),
}


def drawing(image):
    """No trace can follow it, and its own draws do not show."""
    np.random.randint(9), random.getrandbits(3)
    return image + 1


def between_calls(**options):
    dataset = labelled(40, 40, library=nd).transform_first(drawing)
    around = G.Compose([G.RandomFlipLeftRight(), G.RandomResizedCrop(20), G.RandomHue(0.2)])
    dataset = dataset.transform_first(around).transform_first(T.RandomCrop(16, pad=3))
    return loader(dataset.transform_first(drawing), **options)


def loader(dataset, batch_size=5, **options):
    return DataLoader(dataset, batch_size, shuffle=True, seed=7, **options)


def _resumed():
    first, second = (loader(labelled().transform_batch(cifar()), size) for size in (5, 4))
    list(first)
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    return second


def loaders():
    """By name, a function that makes a seeded loader."""

    def attached(data, make, then=list, **fields):
        return lambda: loader(data().transform_batch(T.Compose([make(), *then()]), **fields))

    cases = {}
    for name, make in TRANSFORMS.items():
        cases[name] = attached(labelled, make)
        cases[f"{name}, with masks"] = attached(masked, make, masks=1)
        if not any(part in name for part in ("ToTensor", "Rotat", "Normalize", "function")):
            even = list if name in ("cifar", "imagenet") else lambda: [T.Resize(16, False, 0)]
            cases[f"{name}, of mixed sizes"] = attached(ragged, make, even, masks=1)
    cases.update((name, attached(labelled, make)) for name, make in MIXERS.items())
    for name, make in STOCK.items():
        cases[f"Gluon's {name}"] = lambda make=make: loader(
            labelled(library=nd).transform_first(make())
        )
    return {
        **cases,
        "grey": attached(lambda: labelled(28, 28, 1), lambda: T.Compose(imagenet()[:5])),
        "two fields": attached(masked, lambda: T.RandomCrop(20), fields=(0, 1)),
        "both ways to attach": lambda: loader(
            labelled(library=nd)
            .transform_first(G.RandomFlipLeftRight())
            .transform_batch(T.RandomCrop(20))
            .transform_first(imagenet(G))
            .transform_batch(T.Cutout(5))
        ),
        "between the user's calls": between_calls,
        "between the user's calls, in a worker": lambda: between_calls(num_workers=1),
        "a shard": lambda: loader(labelled().transform_batch(cifar()), 3, shard=(1, 3)),
        "rollover": lambda: loader(labelled().transform_batch(cifar()), last_batch="rollover"),
        "resumed": _resumed,
    }


def summary(name, made):
    """Two epochs of a loader: a digest, and sums of the floats whose last bit may differ."""
    digest, sums = hashlib.sha256(), []

    def add(value):
        if isinstance(value, (list, tuple, dict)):
            digest.update(f"{len(value)} fields".encode())
            for field in value.values() if isinstance(value, dict) else value:
                add(field)
            return
        values = value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)
        if name in INTEGER_LABELS and values.dtype == int:
            values = values.astype(np.int64)  # Python's integers were recorded on Linux
        digest.update(f"{values.dtype.str} {values.shape}".encode())
        if values.dtype.kind == "f" and any(part in name for part in INEXACT):
            sums.append(float((values.ravel() * (np.arange(values.size) % 11)).mean()))
        else:
            digest.update(values.tobytes())

    with made:
        add([list(made), list(made)])
    return {"digest": digest.hexdigest()[:16], "sums": sums}
