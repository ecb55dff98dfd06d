"""Objects whose pickles and states were recorded from earlier commits. Public names only."""

import collections
import io
import pathlib

import mxnet as mx
import numpy as np
from mxnet import gluon
from PIL import Image

from batchload import BucketSampler, DataLoader, batchify, datasets
from batchload import transforms as T
from tests.datasets import files
from tests.released.cases import COUNT, MIXERS, TRANSFORMS, cifar, labelled, loader, pixels, ragged

COMMITS = ("a8b40d0", "69b5917")
Pair = collections.namedtuple("Pair", "tokens label")


class OwnCrop(T.RandomCrop):
    __slots__ = ("note",)

    def __init__(self):
        super().__init__(20, pad=2)
        self.note = "kept"


class OwnLoader(DataLoader):
    pass


def write_files():
    """The files, in the working folder, that the pickled datasets name."""
    writer = mx.recordio.MXIndexedRecordIO("photos.idx", "photos.rec", "w")
    for row in range(4):
        content, path = io.BytesIO(), pathlib.Path("photos", "ab"[row % 2], f"{row}.png")
        Image.fromarray(pixels(9, 7, 3, seed=row)).save(content, "PNG")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())
        header = mx.recordio.IRHeader(0, row, row, 0)
        writer.write_idx(row, mx.recordio.pack(header, content.getvalue()))
    writer.close()
    png = pathlib.Path("photos/a/0.png").read_bytes()
    pathlib.Path("photos.tar").write_bytes(files.tar({"0.png": png, "0.cls": b"4"}))
    files.write_mnist(pathlib.Path("mnist"))
    files.write_all(pathlib.Path("cifar"), files.cifar10_contents())
    hundred = files.cifar_records(pixels(2, 32, 32, 3), [1, 2], [30, 40])
    files.write_all(pathlib.Path("cifar100"), {"train.bin": hundred, "test.bin": hundred})


def _half_read():
    dataset = labelled(8, 8).transform_batch(cifar())
    made = loader(dataset, last_batch="rollover", num_workers=2)
    list(made)
    next(iter(made))
    return made


def _sentences():
    token = int if np.dtype(int) == np.int64 else np.int64  # as recorded, also on Windows
    return [([*map(token, range(1 + row % 6))], row, {"name": str(row)}) for row in range(COUNT)]


def _joiner():
    fields = batchify.Pad(pad_val=-1, ret_length=True, round_to=4), batchify.Stack("float32")
    return batchify.Tuple(*fields, batchify.Dict({"name": batchify.List()}))


def _attached(transforms, data=labelled):
    def use(transform):
        return loader(data().transform_batch(transform))

    return {name: (make, use) for name, make in transforms.items()}


def _clips():
    return gluon.data.ArrayDataset(pixels(COUNT, 2, 12, 14, 3), np.arange(COUNT, dtype=np.int32))


def _annotated(*transforms):
    boxes = np.tile(np.float32([[2, 3, 30, 28, 1]]), (COUNT, 1, 1))
    dataset = gluon.data.ArrayDataset(pixels(COUNT, 37, 41, 3), boxes, boxes[..., :2] + 5)
    return dataset.transform_batch(T.Compose(transforms), boxes=1, keypoints=2, min_visibility=0.2)


def _since_69b5917():
    transforms = {
        "AutoAugment, with Rotate": T.AutoAugment,
        "GaussianBlur": lambda: T.GaussianBlur(3, (1.0, 1.0)),
        "MultiScale": lambda: T.MultiScale([16, 24]),
        "RandomAffine": lambda: T.RandomAffine(0, (0.2, 0.1)),
        "RandomCrop if needed": lambda: T.RandomCrop(44, pad_if_needed=True),
        "RandomExpand": lambda: T.Compose([T.RandomExpand(2), T.Resize(16)]),
        "RandomRescale": lambda: T.Compose([T.RandomRescale(), T.Resize(16)]),
        "RandomSolarize": lambda: T.RandomSolarize(127.5),
        "TrivialAugment, with Rotate": T.TrivialAugment,
        "Views": lambda: T.Views([T.RandomCrop(9), T.RandomCrop(12)]),
    }

    def joining(samples):
        return lambda join: loader(samples, batchify_fn=join)

    pairs = [Pair(*sample[:2]) for sample in _sentences()]
    return {
        **_attached(transforms),
        **_attached({"Clip": lambda: T.Clip(T.RandomCrop(8))}, _clips),
        "boxes": (lambda: _annotated(T.RandomCrop(24)), loader),
        "RandomIoUCrop": (lambda: _annotated(T.RandomIoUCrop(), T.Resize(8)), loader),
        "Append": (batchify.Append, joining([pixels(2, 2, seed=row) for row in range(COUNT)])),
        "NamedTuple": (
            lambda: batchify.NamedTuple(
                Pair, [batchify.Pad(dtype="int32"), batchify.Stack("int32")]
            ),
            joining(pairs),
        ),
        "ImageTarDataset": (lambda: datasets.ImageTarDataset("photos.tar"), loader),
    }


def pickled(commit):
    """By name, a function that makes an object, and one that makes a loader out of that."""
    return {
        **(_since_69b5917() if commit != "a8b40d0" else {}),
        **_attached({**TRANSFORMS, **MIXERS, "a subclass of a transform": OwnCrop}),
        "a subclass of DataLoader": (lambda: OwnLoader(labelled(4, 4), 5, seed=1), lambda it: it),
        "MNIST": (lambda: datasets.MNIST("mnist"), loader),
        "FashionMNIST": (lambda: datasets.FashionMNIST("mnist"), loader),
        "CIFAR10": (lambda: datasets.CIFAR10("cifar", train=False), loader),
        "CIFAR100": (lambda: datasets.CIFAR100("cifar100", fine_label=True), loader),
        "batchify": (_joiner, lambda join: loader(_sentences(), batchify_fn=join)),
        "BucketSampler": (
            lambda: BucketSampler([len(sample[0]) for sample in _sentences()], 4, num_buckets=2),
            lambda sampler: DataLoader(np.arange(COUNT, dtype="i8"), batch_sampler=sampler, seed=7),
        ),
        "transform_batch": (
            lambda: ragged().transform_batch(T.RandomResizedCrop(9), fields=0, masks=1),
            loader,
        ),
        "DataLoader": (_half_read, lambda made: made),
        "ImageFolderDataset": (lambda: datasets.ImageFolderDataset("photos", 0), loader),
        "ImageListDataset": (lambda: datasets.ImageListDataset("photos", [(3, "b/1.png")]), loader),
        "ImageRecordDataset": (lambda: datasets.ImageRecordDataset("photos.rec"), loader),
    }


def _error_of(call):
    try:
        call()
    except ValueError as error:
        return error


def results():
    """By name, what a loader returns or raises."""
    listing = loader([(1, "a"), (2, "b")], batchify_fn=batchify.List())
    pathlib.Path("damaged.png").write_bytes(b"no image")
    damaged = datasets.ImageListDataset(".", [(0, "photos/a/0.png"), (1, "damaged.png")])
    skipping = loader(damaged, on_error="skip")
    list(skipping)
    return {
        "batch": next(iter(listing)),
        "stats": listing.stats,
        "explanation": listing.explain(),
        "errors": skipping.errors,
        "refusal": _error_of(lambda: T.Normalize((0, 0), (1, 1))(np.zeros((3, 2, 2), "f4"))),
        "iterator": loader(labelled(4, 4)).as_data_iter(),
    }


def resumable():
    """By name, a function that makes a loader whose state is recorded after two batches."""
    dataset = labelled(8, 8).transform_batch(cifar())
    buckets = BucketSampler(np.arange(COUNT) % 6, 4, num_buckets=2)
    return {
        "shuffled": lambda: loader(dataset),
        "rollover": lambda: loader(dataset, last_batch="rollover"),
        "a shard": lambda: loader(dataset, 3, shard=(1, 2)),
        "buckets": lambda: DataLoader(dataset, batch_sampler=buckets, seed=7),
    }
