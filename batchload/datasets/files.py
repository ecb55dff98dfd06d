"""Find and read a dataset's local files, and decide whether Gluon may download the rest."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import os
import pathlib
import posixpath
import re
import tarfile
import zipfile
import zlib
from typing import IO, Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence, cast

import numpy as np
from mxnet.gluon.data.dataset import _DownloadedDataset
from mxnet.gluon.utils import check_sha1

from batchload.bridge import arrays
from batchload.datasets import images

MAX_BYTES = arrays.MAX_ELEMENTS
ARCHIVE = re.compile(r".*\.(tar|tar\.gz|tgz|zip|npz)", re.I)
_GZIP_MAGIC = b"\x1f\x8b"
# Scripts, what training writes, and what a download of Gluon's leaves when it is interrupted.
_NO_DATA = r"\.(py|ipynb|sh|md|log|params|json|png|jpg|[-0-9a-f]{36})$"
_CHUNK_BYTES = 2**24


class LocalDataset(_DownloadedDataset):
    """Goes between Gluon's MNIST or CIFAR and their base class, so that `root` may be a file."""

    def __init__(self, root: str, transform: Callable[..., Any] | None) -> None:
        self._root, self._transform = os.path.expanduser(root), transform
        if os.path.isfile(self._root):
            self._get_data()
            return
        if self._root.lower().endswith((".gz", ".tgz", ".tar", ".zip", ".npz", ".csv")):
            os.stat(self._root)  # a mistyped file is not to become a folder to download to
        super().__init__(root, transform)


class File(NamedTuple):
    """A file on disk or in an archive."""

    path: pathlib.Path
    member: str = ""
    open_member: Callable[[], IO[bytes]] | None = None

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        """Without .gz, since browsers unzip a file without renaming it."""
        return re.sub(r"\.gz$", "", posixpath.basename(self.member) or self.path.name)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its content, unzipped."""
        with _reading(self), self.open_member() if self.open_member else self.path.open(
            "rb"
        ) as file:
            is_zipped = file.read(2) == _GZIP_MAGIC
            file.seek(0)
            yield cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if is_zipped else file

    def read(self) -> bytes:
        if not self.member:
            check_size(self, _claimed_size(self.path))
        with self.open() as file, io.BytesIO() as content:
            while content.write(file.read(_CHUNK_BYTES)):
                check_size(self, content.tell())
            return content.getvalue()


def listed(root: pathlib.Path, folders: str, depth: int = 3) -> list[File]:
    """The files and broken links in `root`, and then in the subfolders that match `folders`."""
    entries = images.visible(root)
    # Of x and x.gz, the one that has a checksum comes first.
    files = [File(root / each.name) for each in entries if not each.is_dir()]
    files.sort(key=lambda file: (file.name, file.path.suffix != ".gz"))
    for each in reversed(entries) if depth else ():
        if each.is_dir() and re.fullmatch(folders, each.name, re.I) and os.access(each, os.R_OK):
            files += listed(root / each.name, folders, depth - 1)
    return files


def unpacked(archive: File, names: str) -> list[File]:
    """The members whose names match the pattern `names`."""
    members = (File(archive.path, *each) for each in _members(archive))
    with _reading(archive):
        return [
            file
            for file in members
            if re.fullmatch(names, file.name) and not images.is_hidden(file.name)
        ]


def _members(archive: File) -> Iterator[tuple[str, Callable[[], Any]]]:
    if archive.path.suffix.lower() in (".zip", ".npz"):
        zipped = zipfile.ZipFile(archive.path)
        for entry in zipped.infolist():
            check_size(archive, entry.file_size)
            yield entry.filename, functools.partial(zipped.open, entry)
        return
    # Unzipped as a whole, because tarfile stops before gzip's checksum.
    tar = tarfile.TarFile(fileobj=io.BytesIO(archive.read()))
    for member in tar:
        check_size(archive, member.size)
        if member.isfile():
            yield member.name, functools.partial(tar.extractfile, member)


@contextlib.contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise unreadable(file, "is truncated: its gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise unreadable(file, f"is a damaged gzip file: {error}") from None
    except (tarfile.TarError, zipfile.BadZipFile, RuntimeError) as error:  # the last for a password
        raise unreadable(file, f"is truncated, or not a tar archive or zip file: {error}") from None


def _claimed_size(path: pathlib.Path) -> int:
    """The size after unzipping, which a gzip file gives in its last four bytes."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size < 4 or file.read(2) != _GZIP_MAGIC:
            return size
        file.seek(-4, os.SEEK_END)
        claim = int.from_bytes(file.read(), "little")
    # Deflate shrinks data 1,032 times at most. A larger claim is the chance end of a cut file.
    return claim if claim <= 1032 * size else size


def check_size(file: File, size: int) -> None:
    if size > MAX_BYTES:
        raise unreadable(file, f"claims {size:,} bytes, over the limit of {MAX_BYTES:,}")


def unreadable(file: object, cause: str) -> ValueError:
    return ValueError(f"{file} {cause}. Replace it with a good copy.")


def download_missing(
    download: Callable[[], None] | None,
    root: pathlib.Path,
    missing: Sequence[str],
    similar: Iterable[pathlib.Path],
    hashes: Mapping[str, str],
    forms: str,
) -> None:
    """Let Gluon download, but only beside its own files: it overwrites whatever fails its hash.

    `similar` is all that looks like the data, and `forms` says what can be read.
    """
    lack = f"{root} lacks {', '.join(missing)}"
    own = [
        str(path.relative_to(root))
        for path in sorted(set(similar), reverse=True)
        if not (path.parent == root and path.name in hashes and path.is_file())
        or not check_sha1(str(path), hashes[path.name])
    ]
    if own:
        raise FileNotFoundError(
            f"{lack}. Nothing is downloaded beside your own {', '.join(own[:6])}, in which this "
            f"split was not found whole. What can be read is {forms}: add what is missing, name "
            "the file as root, or pass an empty folder as root."
        )
    if download is None:
        raise FileNotFoundError(f"{lack}.")
    if not os.access(root, os.W_OK):
        raise FileNotFoundError(f"{lack}, and is read-only, so nothing can be downloaded to it.")
    try:
        download()
    except OSError as error:
        raise OSError(f"{lack}, and the download failed. Put the files there yourself.") from error


def resembling(root: pathlib.Path, files: Iterable[File], names: str) -> list[pathlib.Path]:
    """The files, and the non-empty folders of `root`, whose names match the pattern `names`."""
    folders = [root / each.name for each in images.visible(root) if each.is_dir()]
    paths = [*(file.path for file in files), *folders]
    return [
        path
        for path in paths
        if re.fullmatch(names, path.name, re.I)
        and not re.search(_NO_DATA, path.name)
        and (not path.is_dir() or any(path.iterdir()))
    ]


def as_labels(file: File, values: Any, classes: int = 2**31) -> np.ndarray:
    """A flat array of whole numbers from 0 to `classes` - 1."""
    labels = np.asarray(values)
    if labels.dtype.kind not in "uif" or labels.shape[1:] not in ((), (1,)) or not labels.ndim:
        raise unreadable(file, f"has no list of labels, but {labels.dtype} of shape {labels.shape}")
    labels = labels.reshape(-1)
    is_wrong = (labels < 0) | (labels >= classes) | (labels != np.floor(labels, dtype=np.float64))
    if is_wrong.any():
        row = int(np.argmax(is_wrong))
        raise unreadable(
            file,
            f"is damaged, or of another dataset: record {row} has label {labels[row]:g}, not a "
            f"whole number from 0 to {classes - 1:,}",
        )
    return labels


def as_pixels(file: File, values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        pixels = values.astype(np.uint8, copy=False) if values.dtype.kind in "uif" else None
    if pixels is None or (pixels is not values and (pixels != values).any()):
        raise unreadable(file, "has pixels that are not whole numbers from 0 to 255")
    return pixels


def as_fields(pixels: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
    """Images and labels in the classes that Gluon's datasets keep them in."""
    library, labels = arrays.current_library(), labels.astype(np.int32)
    is_legacy = library is arrays.ArrayLibrary.LEGACY
    return arrays.copy_in(pixels, library), labels if is_legacy else arrays.copy_in(labels, library)
