"""CIFAR-10 and CIFAR-100 from the local files of their binary version."""

from __future__ import annotations

import io
import pathlib
import posixpath
import tarfile
from typing import Sequence

import numpy as np
from mxnet.gluon.data import vision

from batchload.datasets import files

_PIXELS = 3 * 32 * 32


class CIFAR10(vision.CIFAR10):
    """Gluon's CIFAR-10, which also reads local files that fail Gluon's hash check.

    A sample is a uint8 image of shape (32, 32, 3) and an int32 label. `root` holds the ``.bin``
    files (gzipped or not), the folder ``cifar-10-batches-bin`` or ``cifar-10-binary.tar.gz``, which
    is read without being extracted. Missing files are downloaded as by Gluon, but never beside
    files of your own.

    Parameters
    ----------
    root : str or path, default ``$MXNET_HOME/datasets/cifar10``
        The folder of the files. It may be read-only.
    train : bool, default True
        The training set, or else the test set.
    transform : callable, optional
        Takes a sample's image and label, and returns the new sample.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     _ = pathlib.Path(root, "test_batch.bin").write_bytes(bytes([3]) + bytes(3072))
    ...     image, label = CIFAR10(root, train=False)[0]
    >>> image.shape, int(label)
    ((32, 32, 3), 3)
    """

    _extracted_folder = "cifar-10-batches-bin"
    _classes: tuple[int, ...] = (10,)  # for each label byte of a record
    _fine_label = False

    def _get_data(self) -> None:
        root = pathlib.Path(self._root)
        hashes = dict([*self._train_data, *self._test_data, self._archive_file])
        archive_name = self._archive_file[0]
        folders = (root, root / self._extracted_folder)
        found = {
            name: path
            for name in hashes
            if (path := files.find(folders, [name.replace(".gz", "")]))
        }
        names = [name for name, _ in (self._train_data if self._train else self._test_data)]
        missing = [name for name in names if name not in found]
        contents = {}
        if missing and archive_name not in found:
            files.download_missing(super()._get_data, root, missing, found.values(), hashes)
            return
        if missing:
            contents = _read_archive(found[archive_name], missing)
        records = np.concatenate(
            [
                self._records(found[name], files.read(found[name]))
                if name in found
                else self._records(f"{name} in {found[archive_name]}", contents.pop(name))
                for name in names
            ]
        )
        images = records[:, -_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self._data, self._label = files.as_fields(images, records[:, int(self._fine_label)])

    def _records(self, file: object, content: bytes) -> np.ndarray:
        size, title = len(self._classes) + _PIXELS, f"CIFAR-{self._classes[-1]}"
        if not content or len(content) % size:
            raise files.unreadable(
                file,
                f"is truncated, or not of {title}'s binary version: it has {len(content):,} "
                f"bytes, and a record has {size:,}",
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        for labels, classes in zip(records.T, self._classes):
            if labels.max() >= classes:
                row = int(np.argmax(labels >= classes))
                raise files.unreadable(
                    file,
                    f"is damaged, or not of {title}: record {row} has label {labels[row]}, but "
                    f"there are {classes} classes",
                )
        return records


class CIFAR100(CIFAR10, vision.CIFAR100):
    """Gluon's CIFAR-100, which also reads local files that fail Gluon's hash check.

    `root` holds ``train.bin`` and ``test.bin`` (gzipped or not), the folder ``cifar-100-binary`` or
    ``cifar-100-binary.tar.gz``. All else is as for `CIFAR10`.

    Parameters
    ----------
    root : str or path, default ``$MXNET_HOME/datasets/cifar100``
    fine_label : bool, default False
        Label with the 100 classes, or else with their 20 groups.
    train : bool, default True
    transform : callable, optional

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     _ = pathlib.Path(root, "test.bin").write_bytes(bytes([4, 72]) + bytes(3072))
    ...     [int(CIFAR100(root, fine, train=False)[0][1]) for fine in (False, True)]
    [4, 72]
    """

    _extracted_folder = "cifar-100-binary"
    _classes = (20, 100)


def _read_archive(path: pathlib.Path, names: Sequence[str]) -> dict[str, bytes]:
    contents = {}
    try:
        # Unzipped as a whole, because tarfile stops before gzip's checksum.
        with tarfile.open(fileobj=io.BytesIO(files.read(path)), mode="r:") as archive:
            for member in archive:
                name = posixpath.basename(member.name)
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
    except tarfile.TarError as error:
        raise files.unreadable(path, f"is truncated, or not a tar archive: {error}") from None
    if missing := [name for name in names if name not in contents]:
        raise files.unreadable(path, f"does not hold {', '.join(missing)}")
    return contents
