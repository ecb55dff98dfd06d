"""Draw the picture on the transforms page: `python examples/gallery.py [output]`.

Needs matplotlib and scikit-image. The photo is "Chelsea the cat" by Stefan van der Walt (CC0),
which comes with scikit-image.
"""

import sys

import numpy as np
from skimage import data

import batchload
from batchload import transforms as T

SIDE = 128


def main(path):
    np.random.seed(4)
    photo = data.chelsea()
    cat = T.Compose([T.Resize(SIDE, keep_ratio=True), T.CenterCrop(SIDE)])(photo)
    pictures = {
        "original": cat,
        "RandomResizedCrop": T.RandomResizedCrop(SIDE, scale=(0.1, 0.3))(photo),
        "Letterbox": T.Letterbox(SIDE, fill=114)(photo),
        "Resize, antialias": T.Resize(32, antialias=True)(cat),
        "RandomRotation": T.RandomRotation((15, 30))(T.ToTensor()(cat)),
    }
    for transform in [
        T.RandomCrop(SIDE, pad=32),
        T.Pad(32, mode="reflect"),
        T.RandomFlipLeftRight(p=1),
        T.RandomFlipTopBottom(p=1),
        T.RandomBrightness(0.7),
        T.RandomContrast(0.9),
        T.RandomSaturation(1),
        T.RandomHue(0.5),
        T.RandomLighting(1),
        T.RandomGray(p=1),
        T.RandomErasing(1),
        T.Cutout(SIDE // 2),
        T.RandAugment(3, 15),
        T.TrivialAugment(),
        T.AutoAugment(),
        T.GaussianBlur(sigma=3),
        T.RandomSolarize(p=1),
        T.GaussianNoise(sigma=0.15),
        T.RandomChoice([T.RandomGray(p=1), T.RandomHue(0.5)]),
    ]:
        pictures[type(transform).__name__] = most_changed(transform, cat)
    pair = np.stack([cat, pictures["RandomHue"][::-1]])
    for mixer in (T.MixUp(2, alpha=20), T.CutMix(2, alpha=20)):
        pictures[type(mixer).__name__] = mixer(pair, [0, 1])[0][0]
    boxes, points = [[]] * len(pictures), [[]] * len(pictures)
    sample = cat, [[24, 32, 116, 72]], [[41, 48], [104, 57], [80, 101]]  # the eyes, and the nose
    for name, transform in {
        "boxes, keypoints": T.Resize(SIDE),
        "RandomAffine": T.RandomAffine((20, 25), (0.1, 0.1), (0.7, 0.8), 10, interpolation=1),
        "RandomPerspective": T.RandomPerspective(0.6, p=1),
        "RandomRotate90": T.RandomRotate90(),
        "RandomExpand": T.RandomExpand(2.5, fill=120, p=1),
        "RandomIoUCrop": T.RandomIoUCrop(0.6, 0.8, constraints=[(0.3, None)] * 20),
        "RandomRescale, crop": T.Compose(
            [T.RandomRescale((0.6, 0.7)), T.RandomCrop(SIDE, pad_if_needed=True)]
        ),
        "MultiScale": T.MultiScale([24, 32]),
    }.items():
        moved = batchload.transform_batch([sample], transform, boxes=1, keypoints=2)[0]
        pictures[name], *marks = (field.asnumpy() for field in moved)
        boxes, points = [*boxes, marks[0]], [*points, marks[1]]
    images, titles = list(pictures.values()), list(pictures)
    figure = batchload.show(images, titles, columns=7, limit=35, boxes=boxes, keypoints=points)
    figure.savefig(path, dpi=90)


def most_changed(transform, image):
    """The boldest of four draws, since a small picture hides a mild one."""
    results = transform(np.stack([image] * 4))
    if results.shape[1:] != image.shape:
        return results[0]
    return results[np.abs(results - image.astype(int)).sum(axis=(1, 2, 3)).argmax()]


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "docs/images/gallery.jpg")
