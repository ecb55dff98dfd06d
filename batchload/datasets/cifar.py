"""CIFAR-10 and CIFAR-100 from the local files of their binary or their Python version."""

from __future__ import annotations

import collections
import pathlib
import re

import numpy as np
from mxnet.gluon.data import vision

from batchload.common.stored import stored
from batchload.datasets import files, pickles
from batchload.datasets.files import File

_PIXELS = 3 * 32 * 32
_RECORDS_OF_FILE = 10_000  # in each of CIFAR-10's own
_FORMS = "the files of CIFAR's binary or Python version, also in a .tar, .tar.gz or .zip"


@stored
class CIFAR10(vision.CIFAR10, files.LocalDataset):
    """Gluon's CIFAR-10, which also reads local files that fail Gluon's hash check.

    A sample is a uint8 image of shape (32, 32, 3) and an int32 label. `root` holds the files of
    the binary or the Python version, their folder, or their archive, which is read without being
    extracted. Missing files are downloaded as by Gluon, but never beside files of your own.

    Parameters
    ----------
    root : str or path, default ``$MXNET_HOME/datasets/cifar10``
        The folder of the files, or their archive. It may be read-only.
    train : bool, default True
        The training set, or else the test set.
    transform : callable, optional
        Takes a sample's image and label, and returns the new sample.

    Notes
    -----
    A pickle that asks for more than arrays and plain data is refused. Damage raises `ValueError`,
    except changed pixels in an uncompressed file, and a CIFAR-100 file cut between two records.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     _ = pathlib.Path(root, "test_batch.bin").write_bytes(bytes([3]) + bytes(3072))
    ...     image, label = CIFAR10(root, train=False)[0]
    >>> image.shape, int(label)
    ((32, 32, 3), 3)
    """

    _classes: tuple[int, ...] = (10,)  # for each label byte of a record
    _label_keys: tuple[str, ...] = ("labels",)  # the same in the Python version
    _fine_label = False

    def _get_data(self) -> None:
        root = pathlib.Path(self._root)
        hashes = dict([*self._train_data, *self._test_data, self._archive_file])
        names = [name for name, _ in (self._train_data if self._train else self._test_data)]
        ours = f"cifar[-_]?{self._classes[-1]}(-batches-bin|-batches-py|-binary|-python)?"
        if root.is_dir():
            there = files.listed(root, ours)
            packed = rf"{ours}\.(tar|tgz|zip)"
            archives = [file for file in there if re.fullmatch(packed, file.name, re.I)]
        else:
            there = [File(root)]
            archives = [] if _chosen(there, names) else there[:]
        while not (chosen := _chosen(there, names)) and archives:
            there += files.unpacked(archives.pop(0), "|".join(names).replace(".bin", r"(\.bin)?"))
        if chosen:
            parts = list(map(self._read, chosen))
            if chosen[0].name.endswith(".bin") and self._classes == (10,):
                self._check_lengths(chosen, [len(labels) for _, labels in parts], there)
            pixels, labels = map(np.concatenate, zip(*parts))
            images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            self._data, self._label = files.as_fields(images, labels)
            return
        missing = [name for name in names if not _chosen(there, [name])] or names
        for file in there:
            if file.path == root or file.name == self._archive_file[0][: -len(".gz")]:
                raise files.unreadable(file, f"does not hold {', '.join(missing)}")
        # Gluon's download of the other CIFAR may share the folder, and must not block this one.
        other = 100 if self._classes[-1] == 10 else 10
        like = rf"(?!cifar-?{other}(-binary.*)?$).*cifar.*"
        like += "".join(rf"|{name[:-4]}(\.bin|\.mat)(\.gz)?" for name in list(hashes)[:-1])
        like += r"|data_batch_\d|test_batch|trainLabels\.csv|(train|test)\.7z"
        similar = files.resembling(root, there, like)
        similar += [file.path for file in there if file.name in ("train", "test")]
        files.download_missing(super()._get_data, root, missing, similar, hashes, _FORMS)

    def _check_lengths(self, chosen: list[File], counts: list[int], there: list[File]) -> None:
        """A binary file that was cut between two records shows it only beside the others."""
        siblings = counts
        if not self._train and counts != [_RECORDS_OF_FILE]:
            others = [file for file in there if re.fullmatch(r"data_batch_\d\.bin", file.name)]
            siblings = [len(file.read()) // (1 + _PIXELS) for file in others] or counts
        usual, agreeing = collections.Counter(siblings).most_common(1)[0]
        # In a set of your own, the test file may have any length.
        if (usual == _RECORDS_OF_FILE and agreeing > 1) or (self._train and agreeing == 4):
            for file, count in zip(chosen, counts):
                if count != usual:
                    cause = f"has {count:,} records, and its sibling files {usual:,} each"
                    raise files.unreadable(file, f"is truncated, or of another set: it {cause}")

    def _read(self, file: File) -> tuple[np.ndarray, np.ndarray]:
        read = self._read_binary if file.name.endswith(".bin") else self._read_python
        pixels, columns = read(file, file.read())
        labels = [files.as_labels(file, *each) for each in zip(columns, self._classes)]
        if any(len(each) != len(pixels) for each in labels):
            raise files.unreadable(file, "does not have a label for each image")
        return pixels, labels[int(self._fine_label)]

    def _read_binary(self, file: File, content: bytes) -> tuple[np.ndarray, list[np.ndarray]]:
        size = len(self._classes) + _PIXELS
        if not content or len(content) % size:
            raise files.unreadable(
                file,
                f"is truncated, or not of CIFAR-{self._classes[-1]}'s binary version: it has "
                f"{len(content):,} bytes, and a record has {size:,}",
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        return records[:, -_PIXELS:], list(records[:, :-_PIXELS].T)

    def _read_python(self, file: File, content: bytes) -> tuple[np.ndarray, list[np.ndarray]]:
        try:
            batch = pickles.load_dict(content)
            pixels, columns = (
                batch["data"],
                [np.fromiter(batch[key], float) for key in self._label_keys],
            )
            if pixels.shape[1:] != (_PIXELS,):
                raise ValueError(f"its data has the shape {pixels.shape}")
        except Exception as error:
            raise files.unreadable(
                file,
                f"is truncated, or not of CIFAR-{self._classes[-1]}'s Python version, which holds "
                f"only arrays and plain data ({type(error).__name__}: {error})",
            ) from None
        return files.as_pixels(file, pixels), columns


class CIFAR100(CIFAR10, vision.CIFAR100):
    """Gluon's CIFAR-100, which also reads local files that fail Gluon's hash check.

    Its files are ``train.bin`` and ``test.bin``, or in the Python version ``train`` and ``test``.
    All else is as for `CIFAR10`.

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

    _classes = (20, 100)
    _label_keys = ("coarse_labels", "fine_labels")


def _chosen(there: list[File], names: list[str]) -> list[File]:
    """The first file of each name, if one version has them all."""
    by_name = {file.name: file for file in reversed(there)}
    for version in (names, [name[: -len(".bin")] for name in names]):
        if all(name in by_name for name in version):
            return [by_name[name] for name in version]
    return []
