"""MNIST and Fashion-MNIST from local IDX files."""

from __future__ import annotations

import math
import pathlib
import struct

import numpy as np
from mxnet.gluon.data import vision

from batchload.datasets import files


class MNIST(vision.MNIST):
    """Gluon's MNIST, which also reads local files that fail Gluon's hash check.

    A sample is a uint8 image of shape (28, 28, 1) and an int32 label. The files may be gzipped or
    not, and named like ``train-images-idx3-ubyte`` or ``train-images.idx3-ubyte``. Missing files
    are downloaded as by Gluon, but never beside files of your own.

    Parameters
    ----------
    root : str or path, default ``$MXNET_HOME/datasets/mnist``
        The folder of the files. It may be read-only.
    train : bool, default True
        The training set, or else the test set.
    transform : callable, optional
        Takes a sample's image and label, and returns the new sample.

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
    _torchvision_folder = "MNIST"

    def _get_data(self) -> None:
        root = pathlib.Path(self._root)
        hashes = dict([self._train_data, self._train_label, self._test_data, self._test_label])
        found = {name: path for name in hashes if (path := self._find(root, name))}
        names = list(hashes)[:2] if self._train else list(hashes)[2:]
        if missing := [name for name in names if name not in found]:
            download = super()._get_data if self._may_download else None
            files.download_missing(download, root, missing, found.values(), hashes)
            return
        image_file, label_file = (found[name] for name in names)
        images, labels = _read_idx(image_file, "images", 3), _read_idx(label_file, "labels", 1)
        if len(images) != len(labels):
            raise ValueError(
                f"{image_file} has {len(images):,} images, but {label_file} has {len(labels):,} "
                "labels. Use two files of the same set."
            )
        self._data, self._label = files.as_fields(images[..., np.newaxis], labels)

    def _find(self, root: pathlib.Path, gluon_name: str) -> pathlib.Path | None:
        name = gluon_name[: -len(".gz")]
        # Some unzip tools put each file into a folder of its own name.
        folders = (root, root / name, root / "raw", root / self._torchvision_folder / "raw")
        return files.find(folders, (name, name.replace("-idx", ".idx")))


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

    _torchvision_folder = "FashionMNIST"


def _read_idx(path: pathlib.Path, what: str, rank: int) -> np.ndarray:
    content = files.read(path)
    magic, header_size = bytes([0, 0, 8, rank]), 4 + 4 * rank
    if not magic.startswith(content[:4]):
        cause = f"is not an IDX file of {what}: it starts with {content[:4]!r}, not {magic!r}"
        raise files.unreadable(path, cause)
    if len(content) < header_size:
        raise files.unreadable(path, f"is truncated: it has only {len(content)} bytes")
    shape = struct.unpack_from(f">{rank}I", content, 4)
    expected, actual = math.prod(shape), len(content) - header_size
    if actual != expected:
        raise files.unreadable(
            path,
            f"is {'truncated' if actual < expected else 'too long'}: its header announces "
            f"{shape[0]:,} {what} in {expected:,} bytes, but {actual:,} follow",
        )
    return np.frombuffer(content, np.uint8)[header_size:].reshape(shape)
