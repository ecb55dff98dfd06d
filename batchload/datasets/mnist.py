"""MNIST and Fashion-MNIST from local files: IDX, Keras's .npz or Kaggle's CSV."""

from __future__ import annotations

import io
import math
import pathlib
import re
import struct
from typing import Iterator

import numpy as np
from mxnet.gluon.data import vision

from batchload.common.stored import stored
from batchload.datasets import files
from batchload.datasets.files import File
from batchload.datasets.labels import NUMBER
from batchload.datasets.tables import Text

_FORMS = "a pair of IDX files, an .npz with x_train and y_train, or a train.csv with labels"
_FILES = r".*idx[13]-ubyte|[xy]_(train|test)\.npy|(.*mnist.*)?(train|test)\.csv"
_ROW = re.compile(r"(?:[^,;\t]*[,;\t]){32}")
_FOLDERS = r"raw|gzip|digit-recognizer|.*-ubyte"
_LIKE = r".*idx\d.*|.*mnist.*\.\w+|mnist.+|digit-recognizer.*|gzip\.zip|(training|test)\.pt"


@stored
class MNIST(vision.MNIST, files.LocalDataset):
    """Gluon's MNIST, which also reads local files that fail Gluon's hash check.

    A sample is a uint8 image of shape (28, 28, 1) and an int32 label. The files are IDX files such
    as ``train-images-idx3-ubyte``, gzipped or not and with any prefix, Keras's ``mnist.npz`` or
    Kaggle's ``train.csv``. Missing files are downloaded as by Gluon, but never beside files of your
    own.

    Parameters
    ----------
    root : str or path, default ``$MXNET_HOME/datasets/mnist``
        The folder of the files, or their archive, or one of them. It may be read-only.
    train : bool, default True
        The training set, or else the test set.
    transform : callable, optional
        Takes a sample's image and label, and returns the new sample.

    Notes
    -----
    An archive is a ``.tar``, ``.tar.gz`` or ``.zip``; torchvision's ``MNIST/raw/`` is found too.
    Sizes come from the files, so KMNIST and EMNIST (transposed, as stored) work. Of several sets in
    a folder, pass one's file as `root`. Damage raises `ValueError`, except changed pixels in an
    uncompressed file, and a plain CSV file that is cut between two rows.

    Examples
    --------
    >>> import pathlib, struct, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     images, labels = struct.pack(">4I", 2051, 1, 28, 28), struct.pack(">2I", 2049, 1)
    ...     _ = pathlib.Path(root, "t10k-images.idx3-ubyte").write_bytes(images + bytes(784))
    ...     _ = pathlib.Path(root, "t10k-labels.idx1-ubyte").write_bytes(labels + bytes([7]))
    ...     image, label = MNIST(root, train=False)[0]
    >>> image.shape, int(label)
    ((28, 28, 1), 7)
    """

    _may_download = True
    _folder = "mnist"
    _foreign = "fashion|fmnist"  # matches the names of the other dataset's files

    def _get_data(self) -> None:
        root = pathlib.Path(self._root)
        split = "train" if self._train else "(?:t10k|test)"
        if root.is_dir():
            there = files.listed(root, f"{self._folder}|{_FOLDERS}")
            usable = [file for file in there if not re.search(self._foreign, file.name, re.I)]
            archives = (
                file
                for file in usable
                if files.ARCHIVE.fullmatch(file.path.name)
                and re.fullmatch(_LIKE, file.path.name, re.I)
            )
            chosen = _chosen(usable, split)
            while not chosen and (archive := next(archives, None)):
                chosen = _chosen(files.unpacked(archive, _FILES), split)
        elif not (chosen := _named_by(File(root), split)):
            raise files.unreadable(root, f"does not hold this split; what can be read is {_FORMS}")
        if chosen:
            self._data, self._label = files.as_fields(*_read(chosen))
            return
        hashes = dict([self._train_data, self._train_label, self._test_data, self._test_label])
        names = list(hashes)[:2] if self._train else list(hashes)[2:]
        present = {file.name.replace(".idx", "-idx") + ".gz" for file in there}
        missing = [name for name in names if name not in present]
        similar = files.resembling(root, there, f"{_FILES}|{_LIKE}")
        download = super()._get_data if self._may_download else None
        files.download_missing(download, root, missing, similar, hashes, _FORMS)


class FashionMNIST(MNIST, vision.FashionMNIST):
    """Gluon's Fashion-MNIST, which also reads local files such as Debian's.

    Files and parameters are those of `MNIST`; `root` defaults to
    ``$MXNET_HOME/datasets/fashion-mnist``.

    Examples
    --------
    >>> from batchload.cli.demo import SAMPLE
    >>> test = FashionMNIST(SAMPLE, train=False)
    >>> len(test), test[0][0].shape
    (1000, (28, 28, 1))
    """

    _folder = "fashion[-_]?mnist"
    _foreign = "^(?!.*(fashion|fmnist)).*mnist"


def _chosen(there: list[File], split: str) -> list[File]:
    """The split's images and labels, or its one table. Gluon's own names come first."""
    by_name = {file.name.replace(".idx", "-idx"): file for file in reversed(there)}
    forms = [
        (f"{split}-images-idx3-ubyte", "images-idx3", "labels-idx1"),
        (f".*{split}-images-idx3-ubyte", "images-idx3", "labels-idx1"),
        (rf"x_{split}\.npy", "x_", "y_"),
        (rf"(?:.*mnist.*)?{split}\.csv", "", ""),
    ]
    for pattern, of_images, of_labels in forms:
        pairs = [
            [file, by_name[mate]]
            for name, file in sorted(by_name.items())
            if re.fullmatch(pattern, name)
            and (mate := name.replace(of_images, of_labels)) in by_name
        ]
        if len(pairs) > 1 and pattern != forms[0][0]:
            raise ValueError(
                f"{pairs[0][0]} and {pairs[1][0]} are of different sets. Pass the one that you "
                "want as root, after extracting it if it is in an archive."
            )
        if pairs:
            return pairs[0] if of_images else pairs[0][:1]
    return []


def _named_by(root: File, split: str) -> list[File]:
    if files.ARCHIVE.fullmatch(root.path.name):
        return _chosen(files.unpacked(root, _FILES), split)
    if idx := re.fullmatch(r"(.*)(train|t10k|test)-\w+[-.]idx.*", root.name):
        name = rf"{re.escape(idx[1])}{split}-\w+[-.]idx.*"
        beside = files.listed(root.path.parent, "")
        return _chosen([file for file in beside if re.fullmatch(name, file.name)], split)
    is_of_other_split = re.search("train|test", root.name) and not re.search(split, root.name)
    return [root] if root.name.lower().endswith(".csv") and not is_of_other_split else []


def _read(chosen: list[File]) -> tuple[np.ndarray, np.ndarray]:
    image_file, label_file = chosen[0], chosen[-1]
    if len(chosen) == 1:
        images, labels = _read_csv(image_file)
    elif image_file.name.endswith(".npy"):
        images, labels = map(_read_npy, chosen)
    else:
        images, labels = _read_idx(image_file, "images", 3), _read_idx(label_file, "labels", 1)
    if images.ndim == 2 and math.isqrt(images.shape[1]) ** 2 == images.shape[1]:
        images = images.reshape(len(images), *[math.isqrt(images.shape[1])] * 2)
    if images.ndim < 3 or images.shape[3:] not in ((), (1,)):
        raise files.unreadable(image_file, f"has no grey images, but the shape {images.shape}")
    labels = files.as_labels(label_file, labels)
    if len(images) != len(labels):
        raise ValueError(
            f"{image_file} has {len(images):,} images, but {label_file} has {len(labels):,} "
            "labels. Use two files of the same set."
        )
    return files.as_pixels(image_file, images).reshape(*images.shape[:3], 1), labels


def _read_idx(file: File, what: str, rank: int) -> np.ndarray:
    magic, header_size = bytes([0, 0, 8, rank]), 4 + 4 * rank
    with file.open() as stream:
        header = stream.read(header_size)
        if not magic.startswith(header[:4]):
            cause = f"is not an IDX file of {what}: it starts with {header[:4]!r}, not {magic!r}"
            raise files.unreadable(file, cause)
        if len(header) < header_size:
            raise files.unreadable(file, f"is truncated: it has only {len(header)} bytes")
        shape = struct.unpack_from(f">{rank}I", header, 4)
        size = math.prod(shape)
        files.check_size(file, size)
        content = stream.read(size + 1)
    if len(content) != size:
        fault = "too long" if len(content) > size else f"truncated after {len(content):,} bytes"
        raise files.unreadable(
            file, f"is {fault}: its header announces {shape[0]:,} {what} in {size:,} bytes"
        )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _read_npy(file: File) -> np.ndarray:
    content = io.BytesIO(file.read())
    try:
        return np.lib.format.read_array(content, allow_pickle=False)
    except (ValueError, MemoryError) as error:  # the latter for a header that claims too much
        raise files.unreadable(file, f"is truncated, or no array of numbers: {error}") from None


def _read_csv(file: File) -> tuple[np.ndarray, np.ndarray]:
    """Each row has the pixels, and a label that comes first unless the header says otherwise."""
    text = Text(str(file), file.read())
    trimmed = ((number, line.rstrip(",; \t").replace('"', "")) for number, line in text)
    lines = [(number, line) for number, line in trimmed if line]
    # A title has a few cells, where the header and the rows have one for each pixel.
    start = next((at for at, (_, line) in enumerate(lines) if _ROW.match(line)), None)
    if start is None:
        raise files.unreadable(file, "has no rows of a label and an image's pixels")
    delimiter = max(",;\t", key=lines[start][1].count)
    names = [name.strip().lower() for name in lines[start][1].split(delimiter)]
    named = [at for at, name in enumerate(names) if name in ("label", "class", "target", "y")]
    has_header = bool(named) or not any(map(NUMBER.fullmatch, names))
    if has_header and len(named) != 1:
        raise ValueError(
            f"{file} has no column named label, as Kaggle's test.csv has none. Use a file with "
            "labels, or hold back a part of the training set."
        )
    label, *pixels = range(len(names))
    if has_header:  # a pixel's column is named by its place: pixel7, 1x8
        places = [[*map(int, re.findall(r"\d+", name))] for name in names]
        numbered = (at for at, name in enumerate(names) if places[at] and "unnamed" not in name)
        label, pixels = named[0], sorted(numbered, key=places.__getitem__)
    number = lines[start][0]

    def rows() -> Iterator[str]:
        nonlocal number
        for at, line in lines[start + has_header :]:
            number = at
            if line.count(delimiter) != len(names) - 1:
                raise ValueError
            yield line

    if len(lines) == start + has_header:
        raise files.unreadable(file, "has a header, but no rows")
    try:
        table = np.loadtxt(rows(), np.float32, None, delimiter, usecols=[label, *pixels], ndmin=2)
    except ValueError:
        raise text.fault(number, f"not {len(names)} numbers; correct or drop it") from None
    if not has_header and len(table) > 1 and table[:, -1].any() and not table[:, 0].any():
        raise ValueError(f"{file} seems to have its labels last. Add a header that says so.")
    return table[:, 1:], table[:, 0]
