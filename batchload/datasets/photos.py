"""Image datasets that take files as people really have them."""

from __future__ import annotations

import os
import warnings
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np
from mxnet.gluon.data import Dataset, vision

from batchload.common.arguments import Arguments
from batchload.datasets import images, lists, tables
from batchload.datasets.cells import Files
from batchload.datasets.images import Path
from batchload.datasets.layout import ColumnKey
from batchload.formats.decoding import MAX_PIXELS
from batchload.formats.recordio import DamagedFile, RecordFile
from batchload.sources.photo_dataset import PhotoDataset
from batchload.sources.stores import FileStore, RecordStore

# A broken link with one of these extensions was a file, and not a class's folder.
_FILE_ENDS = (*images.EXTENSIONS, *".txt .md .csv .json .lst .rec .idx .tar .gz .zip".split())


class ImageFolderDataset(PhotoDataset, vision.ImageFolderDataset):
    """Images in a folder for each class: ``root/cat/0042.jpg``. Items are (image, label).

    Hidden files and folders are left out, and the classes are numbered in sorted order.

    Parameters
    ----------
    root : str or path
        The folder that holds the classes.
    flag : {1, 0}
        1 for uint8 images of shape (H, W, 3), 0 for grey ones of shape (H, W, 1).
    transform : callable, optional
        Takes an image and its label, and returns the new item.
    recursive : bool
        Also take the images in the subfolders of a class, at any depth.
    apply_exif : bool
        Turn every image upright by its EXIF orientation. By default only those are turned that
        Gluon turns: JPEGs that do not begin with a JFIF segment.
    max_pixels : int
        An image whose header claims more is refused before it takes any memory.

    Attributes
    ----------
    synsets : list of str
        The names of the classes.
    items : list of (str, int)
        Each image's path and label.

    Notes
    -----
    It reads JPEG, PNG, BMP, WebP, TIFF and PPM files as 8 bits without alpha, and refuses floats
    and 32-bit integers. Pillow's ``LOAD_TRUNCATED_IMAGES`` has no effect. A JPEG loads if its whole
    picture is there, with a warning if it has stray bytes in or after the picture.

    Examples
    --------
    >>> ImageFolderDataset("photos/train", apply_exif=True).synsets  # doctest: +SKIP
    ['cat', 'dog']
    """

    def __init__(
        self,
        root: Path,
        flag: int = 1,
        transform: Callable[..., Any] | None = None,
        *,
        recursive: bool = False,
        apply_exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self._decoding = images.decoding(flag, apply_exif, max_pixels)
        self._is_recursive = bool(recursive)
        super().__init__(
            images.expanded(root), flag, Arguments(self).function("transform", transform)
        )

    def _store(self) -> FileStore:
        return FileStore(self.items)

    def _list_images(self, root: str) -> None:
        entries = images.visible(root)
        for entry in entries:
            if _is_broken_link(entry) and not entry.name.lower().endswith(_FILE_ENDS):
                raise FileNotFoundError(
                    f"{entry.path} is a link to {os.readlink(entry.path)}, which does not exist. "
                    "Without this class the later labels would shift; mend the link or remove it"
                )
        self.synsets = [entry.name for entry in entries if entry.is_dir()]
        self.items: list[tuple[str, int]] = []
        left_out = [entry for entry in entries if _is_image(entry)]
        for label, name in enumerate(self.synsets):
            for entry in _walk(os.path.join(root, name), self._is_recursive):
                if _is_image(entry):
                    self.items.append((entry.path, label))
                else:
                    left_out.append(entry)
        subfolders = (entry.path for entry in left_out if entry.is_dir() and not self._is_recursive)
        deeper = next((path for path in subfolders if _holds_images(path)), None)
        advice = f"; pass recursive=True for the images in subfolders such as {deeper}" * bool(
            deeper
        )
        if not self.items:
            raise FileNotFoundError(
                f"{root} has no images directly in folders of their classes, such as "
                f"{os.path.join(root, 'cat', '0042.jpg')}{advice}"
                f"{', or' if deeper else ';'} pass the folder that holds the classes"
            )
        if left_out:
            warnings.warn(
                f"Ignoring {len(left_out)} files or folders that are no images in a class's "
                f"folder, such as {left_out[0].path}{advice}",
                stacklevel=4,
            )


class ImageRecordDataset(PhotoDataset, vision.ImageRecordDataset):
    """Images in a RecordIO file, as im2rec writes it. Items are (image, label).

    A label is a float, or an array of float32. If there is no ``.idx`` beside the file, the index
    is rebuilt in memory.

    Parameters
    ----------
    filename : str or path
        The ``.rec`` file.
    flag, transform, apply_exif, max_pixels
        As for `ImageFolderDataset`.
    images_only : bool
        Leave out the records that hold only labels, as face-recognition sets have them. The
        others are numbered without gaps.

    Examples
    --------
    >>> image, label = ImageRecordDataset("train.rec")[0]  # doctest: +SKIP
    """

    def __init__(
        self,
        filename: Path,
        flag: int = 1,
        transform: Callable[..., Any] | None = None,
        *,
        images_only: bool = False,
        apply_exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self._decoding = images.decoding(flag, apply_exif, max_pixels)
        self._transform = Arguments(self).function("transform", transform)
        self.filename = images.expanded(filename)
        self.idx_file = os.path.splitext(self.filename)[0] + ".idx"
        file = RecordFile(os.path.abspath(self.filename))
        offsets = (
            tables.read_offsets(self.idx_file) if os.path.exists(self.idx_file) else file.offsets()
        )
        if not len(offsets) and file.status().st_size:
            raise DamagedFile(f"{self.idx_file} is empty; delete it to have the index rebuilt")
        if images_only:
            offsets = offsets[file.have_images(offsets)]
        self._records = RecordStore(file, offsets)

    def _store(self) -> RecordStore:
        return self._records


class ImageListDataset(PhotoDataset, Dataset):
    """Images that a list names, with their labels. Items are (image, label).

    The list is im2rec's ``.lst``, lines of ``path label``, or a CSV or TSV file. A label is a
    float, or an array of float32, as it would be in a record file, except that ids stay exact.
    Names become class numbers.

    Parameters
    ----------
    root : str or path
        The folder that the paths start from. Without `imglist`, the list's file, whose folder
        they then start from.
    imglist : str, path or list of pairs, optional
        The list's file, or pairs of a label and a path, in either order.
    flag, transform, apply_exif, max_pixels
        As for `ImageFolderDataset`.
    path_column, label_columns : optional
        A column's name in the header, or its position from 0; for labels also a list of them.
    suffix : str
        Added to each name that does not end with it, such as ``".png"``.
    classes : list of str, optional
        The names of the classes, in the order of their numbers. By default those in the list,
        sorted; so pass the training set's `synsets` when reading another split.
    encoding : str, optional
        The file's, if it is not UTF-8, UTF-16 or the locale's code page. Where the locale is
        UTF-8, Windows-1252 is assumed for paths, but not for the names of classes.

    Attributes
    ----------
    items : list of (str, label)
        Each image's path and label.
    synsets : list of str
        The names of the classes. Empty if the labels are numbers.

    Notes
    -----
    - Cells are separated by spaces, tabs, commas, semicolons or bars. Blank lines and ``#``
      comments are skipped. The path's column is the one that names an image in the first 1,000
      lines.
    - Without a header, the labels are all other columns but an index in front of the path. With
      one, they are ``label`` (or ``label1``, ``label2``, …), else ``class``, ``category`` or
      ``target``, else the only other column that is no index.
    - A single whole number stays exact below 2⁵³. Among several labels, one that float32 would
      change is an error. Other numbers are rounded, with a warning if one changes by 0.01 or more.
    - A blank cell, a label that names a file and several tags in one cell are errors. So is
      whatever has two readings, such as ``1,234``; the message names the argument that settles it.

    Examples
    --------
    >>> ImageListDataset("photos", [(1, "cat/0042.jpg")]).items[0][1]
    1.0
    >>> ImageListDataset("photos", [("1.jpg", "dog"), ("2.jpg", "cat")]).synsets
    ['cat', 'dog']
    """

    synsets: Sequence[str] = ()

    def __init__(
        self,
        root: Path = ".",
        imglist: Path | Iterable[Any] | None = None,
        flag: int = 1,
        transform: Callable[..., Any] | None = None,
        *,
        path_column: ColumnKey | None = None,
        label_columns: ColumnKey | Iterable[ColumnKey] | None = None,
        suffix: str = "",
        classes: Iterable[str] | None = None,
        encoding: str | None = None,
        apply_exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self._decoding = images.decoding(flag, apply_exif, max_pixels)
        self._transform = Arguments(self).function("transform", transform)
        root = images.expanded(root)
        if imglist is None and not os.path.isdir(root):
            root, imglist = os.path.dirname(root), root
        if imglist is None or os.path.isfile(root):
            raise ValueError("ImageListDataset takes the images' folder first, and then the list")
        if isinstance(classes, (str, dict, set, frozenset)):
            raise TypeError(f"classes must be a list of names in order, not {classes!r:.80}")
        names = None if classes is None else list(map(str, classes))
        files = Files(root, suffix)
        self._advice = ""
        if isinstance(imglist, (str, os.PathLike)):
            path = images.expanded(imglist)
            if not os.path.exists(path) and os.path.exists(os.path.join(root, path)):
                path = os.path.join(root, path)
            if isinstance(label_columns, (str, int, np.integer)):
                label_columns = [label_columns]
            columns = None if label_columns is None else list(label_columns)
            text = tables.Text.read(path, encoding)
            self.items, names = lists.from_text(text, files, path_column, columns, names)
            self._advice = (
                f" (named in {path}, which was read as {text.encoding}; if the name is garbled, "
                "pass encoding=)"
            )
        elif any(each is not None for each in (path_column, label_columns, encoding)):
            raise ValueError("path_column, label_columns and encoding are for a list in a file")
        else:
            self.items, names = lists.from_entries(imglist, files, names)
        if names:  # else a subclass may have its own
            self.synsets = names

    def _store(self) -> FileStore:
        return FileStore(self.items, self._advice)


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry.path)


def _walk(
    folder: str, is_recursive: bool, above: tuple[str, ...] = ()
) -> Iterator[os.DirEntry[str]]:
    """A folder's files, and then its folders or what they hold."""
    entries = images.visible(folder)
    yield from (entry for entry in entries if not entry.is_dir())
    above = (*above, os.path.realpath(folder))
    for entry in (entry for entry in entries if entry.is_dir()):
        # A link back up would lead in a circle, and through the other classes.
        inside = os.path.join(os.path.realpath(entry.path), "")
        if is_recursive and not any(os.path.join(each, "").startswith(inside) for each in above):
            yield from _walk(entry.path, True, above)
        else:
            yield entry


def _holds_images(folder: str) -> bool:
    return any(images.is_image(name) for _, _, names in os.walk(folder) for name in names)


def _is_image(entry: os.DirEntry[str]) -> bool:
    return images.is_image(entry.name) and not entry.is_dir()
