"""The checks accept right batches, and refuse each way of doing less work."""

import io

import numpy as np
import pytest
from PIL import Image

from benchmarks import checks, data, photo_sets


def normalised(pixels):
    images = (np.asarray(pixels) / 255 - data.MEAN) / data.STD
    return images.transpose(0, 3, 1, 2).astype(np.float32)


def shuffled_labels(workload, among):
    return np.random.randint(among, size=data.BATCH_SIZES[workload])


@pytest.fixture
def samples(monkeypatch):
    images = np.random.randint(0, 256, (300, 32, 32, 3), dtype=np.uint8)
    monkeypatch.setattr(data, "arrays", lambda workload: (images, None))
    return images


def test_scaled_images_must_match_their_labels(samples):
    labels = shuffled_labels("mnist", len(samples))
    images = samples[labels].transpose(0, 3, 1, 2) / np.float32(255)
    checks.check("mnist", images, labels)
    in_order = labels.argsort()
    for complaint, batch in {
        "values": (images, labels[::-1]),
        "float64": (images.astype(np.float64), labels),
        "50 images": (images[:50], labels[:50]),
        "shape": (images.transpose(0, 2, 3, 1), labels),
        "not shuffled": (images[in_order], labels[in_order]),
    }.items():
        with pytest.raises(checks.WrongOutput, match=complaint):
            checks.check("mnist", *batch)


def test_each_image_needs_its_own_crop_and_flip(samples):
    labels = shuffled_labels("cifar", len(samples))
    padded = np.pad(samples[labels], ((0, 0), (4, 4), (4, 4), (0, 0)))
    corners = np.random.randint(9, size=(len(labels), 2))
    crops = np.array([image[y : y + 32, x : x + 32] for image, (y, x) in zip(padded, corners)])
    with pytest.raises(checks.WrongOutput, match="same flip"):
        checks.check("cifar", normalised(crops), labels)
    crops[::2] = crops[::2, :, ::-1]
    checks.check("cifar", normalised(crops), labels)
    with pytest.raises(checks.WrongOutput, match="no normalised crop"):
        checks.check("cifar", normalised(crops[..., ::-1]), labels)


def test_photos_must_be_crops_of_the_labelled_photo(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_CHECKED_IMAGES", 4)
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8), (256, 256))
    photos = [np.dstack([ramp, ramp.T, np.full_like(ramp, blue)]) for blue in (40, 200)]
    files = [io.BytesIO() for _ in photos]
    for photo, file in zip(photos, files):
        Image.fromarray(photo).save(file, "JPEG", quality=98)
    photo_sets.write(tmp_path, [file.getvalue() for file in files], 2)
    labels = np.arange(data.BATCH_SIZES["photos"]) % 2
    corners = normalised([photo[:224, :224] for photo in photos])[labels]
    centres = normalised([photo[16:240, 16:240] for photo in photos])[labels]

    checks.check("photos", corners, labels, tmp_path)
    checks.check("validation", centres, labels, tmp_path)
    for complaint, arguments in {
        "colours": ("photos", corners, 1 - labels),
        "at random": ("photos", centres, labels),
        "not normalised": ("photos", corners * 255, labels),
        "centres": ("validation", corners, labels),
        "brightness": ("imagenet", corners, 1 - labels),
    }.items():
        with pytest.raises(checks.WrongOutput, match=complaint):
            checks.check(*arguments, tmp_path)
