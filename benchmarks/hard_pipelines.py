"""Pipelines in which there is little to batch, and much that a loader could waste.

A case gives a dataset and the loader's arguments.
"""

import math
import random

import numpy as np
from mxnet import image, nd
from mxnet.gluon.data import ArrayDataset, Dataset, SimpleDataset
from mxnet.gluon.data.vision import ImageFolderDataset
from mxnet.gluon.data.vision import transforms as T

# The stride of each level of a feature pyramid, and the sizes of the boxes that it detects.
LEVELS = [(64, 256, math.inf), (32, 128, 256), (16, 64, 128), (8, 0, 64)]


class Computed(Dataset):
    def __init__(self, function, length):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


def noise(*shape, dtype="float32"):
    return np.random.RandomState(0).randint(0, 256, shape, np.uint8).astype(dtype)


def ndarrays(count, *shape, dtype="float32"):
    return [nd.array(values, dtype=dtype) for values in noise(count, *shape, dtype=dtype)]


def crops_of_large_ndarray():
    (scene,) = ndarrays(1, 1100, 1200, 3)

    def patch(_):
        return nd.image.crop(scene, random.randrange(1000), random.randrange(1000), 64, 64) / 255

    return Computed(patch, 64), {"batch_size": 16}


def resizes_of_large_ndarray():
    (scene,), resize = ndarrays(1, 1100, 1200, 3), T.Resize(96)
    return Computed(lambda _: (resize(scene), random.random()), 64), {"batch_size": 16}


def crops_of_large_rows():
    photos = ArrayDataset(nd.array(noise(32, 600, 600, 3, dtype="uint8"), dtype="uint8"))
    return photos.transform(lambda x: image.random_crop(x, (64, 64))[0]), {"batch_size": 16}


def crops_of_listed_ndarrays():
    photos = SimpleDataset(ndarrays(16, 600, 600, 3, dtype="uint8") * 8)
    return photos.transform(lambda x: image.random_crop(x, (64, 64))[0]), {"batch_size": 16}


def large_ndarrays_to_workers():
    dataset, options = crops_of_listed_ndarrays()
    return dataset, {**options, "num_workers": 2}


def large_ndarrays_from_workers():
    photos = ndarrays(16, 600, 600, 3, dtype="uint8")
    dataset = Computed(lambda _: random.choice(photos), 128).transform(T.RandomResizedCrop(64))
    return dataset, {"batch_size": 16, "num_workers": 2}


def one_item_of_long_list():
    table = list(range(4000))
    return ArrayDataset(noise(512, 8)).transform(lambda x: x * table[7]), {"batch_size": 1}


def all_of_long_list():
    table = list(range(4000))
    return ArrayDataset(noise(512, 8)).transform(lambda x: x / sum(table)), {"batch_size": 1}


def mean_image():
    images, (mean,) = nd.array(noise(16, 512, 512, 3)), ndarrays(1, 512, 512, 3)
    return ArrayDataset(images).transform(lambda x: x - mean), {"batch_size": 1}


def numpy_mean_image():
    images, mean = noise(16, 512, 512, 3), noise(512, 512, 3)
    return ArrayDataset(images).transform(lambda x: x - mean), {"batch_size": 1}


class Annealing:
    """A batch sampler that changes a setting at every step, as a training loop might."""

    def __init__(self):
        self.scale = 1.0

    def __len__(self):
        return 128

    def __iter__(self):
        for step in range(len(self)):
            self.scale = 1 - step / 1000
            yield list(range(4 * step, 4 * step + 4))


def value_that_changes_at_every_step():
    schedule = Annealing()
    dataset = ArrayDataset(noise(512, 8)).transform(lambda x: x * schedule.scale)
    return dataset, {"batch_sampler": schedule}


def pad_tokens(samples):
    longest = max(len(tokens) for tokens, _ in samples)
    padded = [tokens + [0] * (longest - len(tokens)) for tokens, _ in samples]
    return nd.array(padded), nd.array([label for _, label in samples])


def sentences():
    return [(list(range(3 + index % 9)), index % 2) for index in range(1024)]


def lists_with_own_batchify():
    return SimpleDataset(sentences()), {"batch_size": 32, "batchify_fn": pad_tokens}


def lists_in_small_batches():
    dataset = ArrayDataset(*map(list, zip(*sentences())))
    return dataset, {"batch_size": 2, "batchify_fn": pad_tokens}


def numbers_in_small_batches():
    return SimpleDataset([(index / 2, index) for index in range(512)]), {"batch_size": 1}


def listed_ndarrays_in_small_batches():
    return SimpleDataset(ndarrays(512, 8)), {"batch_size": 1}


def small_calls_on_listed_ndarrays():
    dataset = SimpleDataset(list(zip(ndarrays(1024, 16), range(1024))))
    return dataset.transform_first(lambda x: x - x.mean()), {"batch_size": 64}


def small_calls_on_ragged_ndarrays():
    dataset = SimpleDataset([(nd.ones(16 + index % 5), index) for index in range(1024)])
    return dataset.transform_first(lambda x: (x - x.mean())[:8]), {"batch_size": 64}


def own_code_in_small_batches():
    rows = noise(512, 8)
    return Computed(lambda index: (rows[index] + random.random(), index), 512), {"batch_size": 1}


def grid(rows, columns):
    x, y = nd.arange(columns).reshape((1, -1)), nd.arange(rows).reshape((-1, 1))
    return nd.tile(x, reps=(rows, 1)), nd.tile(y, reps=(1, columns))


def dense_targets(photo, boxes):
    """For a detector without anchors: which box each cell of each level is to predict."""
    height, width, _ = photo.shape
    boxes = nd.concat(nd.zeros((1, 5)), nd.array(boxes), dim=0)
    *edges, classes = nd.split(boxes, num_outputs=5, axis=-1, squeeze_axis=True)
    left, top, right, bottom = (edge.reshape((1, 1, -1)) for edge in edges)
    x, y = (each.reshape(-2, 1) for each in grid(height, width))
    sides = x - left, y - top, right - x, bottom - y
    distances = nd.concat(*[side.reshape(-2, 1) for side in sides], dim=-1)
    class_maps, box_maps = [], []
    for stride, least, most in LEVELS:
        x, y = (each.reshape(-1) for each in grid(height // stride, width // stride))
        here = distances[y * stride, x * stride]
        fits = (here.max(axis=-1) >= least) * (here.max(axis=-1) <= most)
        allowed = nd.prod(here > 0, axis=-1) * fits
        allowed[:, 0] = 0
        owner = nd.argmax(allowed, axis=-1)
        class_maps.append(classes[owner])
        box_maps.append(boxes[owner, :4])
    tensor = nd.image.normalize(nd.image.to_tensor(photo), mean=0.45, std=0.22)
    return tensor, nd.concat(*class_maps, dim=0), nd.concat(*box_maps, dim=0)


def dense_detection_targets():
    boxes = [np.float32([[9, 20, 90, 70, 1], [100, 40 + at, 400, 300, 2]]) for at in range(4)]
    dataset = ArrayDataset(ndarrays(4, 384, 512, 3, dtype="uint8"), boxes)
    return dataset.transform(dense_targets), {"batch_size": 1}


def patches_of_writable_numpy():
    def patch(scene):
        top = random.randrange(500)
        return scene[top : top + 64, :64]

    return ArrayDataset(noise(32, 600, 600, 3)).transform(patch), {"batch_size": 16}


CASES = (
    crops_of_large_ndarray,
    resizes_of_large_ndarray,
    crops_of_large_rows,
    crops_of_listed_ndarrays,
    large_ndarrays_to_workers,
    large_ndarrays_from_workers,
    one_item_of_long_list,
    all_of_long_list,
    mean_image,
    numpy_mean_image,
    value_that_changes_at_every_step,
    lists_with_own_batchify,
    lists_in_small_batches,
    numbers_in_small_batches,
    listed_ndarrays_in_small_batches,
    small_calls_on_listed_ndarrays,
    small_calls_on_ragged_ndarrays,
    own_code_in_small_batches,
    dense_detection_targets,
)
# Copied so that the code's writes cannot reach the dataset, and so allowed to be slower.
EXCEPTION = patches_of_writable_numpy


def through_numpy(folder):
    """As after `cv2.imread`: the original is an array of the user's own."""

    def shrink(photo):
        return image.imresize(nd.array(photo.asnumpy()[::-1], dtype="uint8"), 64, 64)

    return ImageFolderDataset(folder).transform_first(shrink)


def by_slicing(folder):
    return ImageFolderDataset(folder).transform_first(lambda x: x.asnumpy()[::30, ::40].copy())


def by_stock_resize(folder):
    photos = ImageFolderDataset(folder)

    def read(index):
        return nd.array(photos[index][0].asnumpy(), dtype="uint8"), random.random()

    return Computed(read, len(photos)).transform_first(T.Resize(64))


# Each takes a folder of large photos, and gives a dataset of small images.
SHRINKERS = {each.__name__: each for each in (through_numpy, by_slicing, by_stock_resize)}
