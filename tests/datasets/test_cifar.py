import gzip
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
from mxnet import gluon
from mxnet.gluon.data import vision

from batchload import DataLoader, datasets
from tests.datasets.files import (
    assert_holds,
    cifar10_contents,
    cifar_records,
    snapshot,
    tar,
    write_all,
    zipped,
)
from tests.helpers import assert_same, epochs, random_images

ARCHIVE, FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
IMAGES = random_images(12, 32, 32)
CONTENTS = cifar10_contents()
HUNDRED = {
    "train.bin": cifar_records(IMAGES[:3], [19, 0, 4], [99, 1, 30]),
    "test.bin": cifar_records(IMAGES[3:5], [1, 2], [50, 60]),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CIFAR10", {}),
        ("CIFAR10", {"train": False}),
        ("CIFAR100", {}),
        ("CIFAR100", {"fine_label": True}),
        ("CIFAR100", {"fine_label": True, "train": False}),
    ],
)
def test_equals_gluon(tmp_path, name, options, either_mode, gluon_trusts_local_files):
    write_all(tmp_path, {**CONTENTS, **HUNDRED})
    ours, stock = (getattr(home, name)(tmp_path, **options) for home in (datasets, vision))
    assert isinstance(ours, type(stock))
    assert_same(ours[1], stock[1])
    loader = DataLoader(ours, 4, shuffle=True)
    assert loader.explain().batched
    assert_same(epochs(loader), epochs(gluon.data.DataLoader(stock, 4, shuffle=True)))


@pytest.mark.parametrize(
    ("folder", "contents"),
    [
        (".", CONTENTS),
        (FOLDER, CONTENTS),
        (".", {f"{name}.gz": gzip.compress(content) for name, content in CONTENTS.items()}),
        (".", {ARCHIVE: gzip.compress(tar(CONTENTS))}),
        (".", {ARCHIVE: gzip.compress(tar(CONTENTS, f"{FOLDER}/"))}),
        (".", {"cifar-10-binary.tar": tar(CONTENTS, f"{FOLDER}/")}),
        (".", {ARCHIVE: tar(CONTENTS), "data_batch_2.bin": CONTENTS["data_batch_2.bin"]}),
    ],
)
def test_reads_every_layout_and_writes_nothing(tmp_path, folder, contents):
    write_all(tmp_path / folder, contents)
    before = snapshot(tmp_path)
    assert_holds(datasets.CIFAR10(tmp_path), IMAGES[:10], np.arange(10))
    assert_holds(datasets.CIFAR10(tmp_path, train=False), IMAGES[10:], [0, 1])
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("folder", "contents"),
    [("cifar-100-binary", HUNDRED), (".", {"cifar-100-binary.tar.gz": tar(HUNDRED, "x/")})],
)
def test_cifar100_has_its_own_names(tmp_path, folder, contents):
    write_all(tmp_path / folder, contents)
    assert_holds(datasets.CIFAR100(tmp_path, fine_label=True), IMAGES[:3], [99, 1, 30])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("test_batch.bin", b"", "is truncated.* 0 bytes"),
        ("test_batch.bin", CONTENTS["test_batch.bin"][:-1], "is truncated.* 6,145 bytes"),
        ("test_batch.bin", HUNDRED["test.bin"], "not of CIFAR-10's binary version"),
        ("test_batch.bin", cifar_records(IMAGES[:2], [9, 10]), "record 1 has label 10"),
        (ARCHIVE, gzip.compress(tar(CONTENTS))[:-100], "is truncated"),
        (ARCHIVE, tar(CONTENTS)[:2000], "is truncated"),
        (ARCHIVE, b"<html>Not found</html>", "not a tar archive"),
        (ARCHIVE, tar(HUNDRED), "does not hold test_batch.bin"),
        (ARCHIVE, tar({"test_batch.bin": b"short"}), "is truncated.* 5 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_kept(tmp_path, name, content, cause):
    write_all(tmp_path, {name: content})
    with pytest.raises(ValueError, match=f"{name} .*{cause}"):
        datasets.CIFAR10(tmp_path, train=False)
    assert snapshot(tmp_path) == {tmp_path / name: content}


def test_the_download_cannot_overwrite_the_other_split(tmp_path):
    write_all(tmp_path, {"test_batch.bin": CONTENTS["test_batch.bin"]})
    with pytest.raises(FileNotFoundError, match=r"lacks data_batch_1\.bin.*your own test_batch"):
        datasets.CIFAR10(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_gluon_downloads_into_an_empty_folder(tmp_path, monkeypatch):
    write_all(tmp_path, {ARCHIVE: tar(CONTENTS)})
    monkeypatch.setattr(
        "mxnet.gluon.data.vision.datasets.download", lambda url, **_: tmp_path / url.split("/")[-1]
    )
    assert_holds(datasets.CIFAR10(tmp_path / "new", train=False), IMAGES[10:], [0, 1])


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def python_version(protocol=2):
    parts = zip(CONTENTS, np.split(IMAGES, 6), np.split(np.arange(12) % 10, 6))
    return {
        name[:-4]: pickle.dumps({b"data": planes(images), b"labels": list(labels)}, protocol)
        for name, images, labels in parts
    }


@pytest.mark.parametrize(
    ("folder", "contents", "root"),
    [
        *((".", python_version(protocol), ".") for protocol in (0, 2, 4, 5)),
        ("cifar-10-batches-py", python_version(), "."),
        (".", {"cifar-10-python.tar.gz": gzip.compress(tar(python_version(), "py/"))}, "."),
        (".", {"mine.tgz": gzip.compress(tar(python_version(), "py/"))}, "mine.tgz"),
        (".", {"archive.zip": zipped(python_version())}, "archive.zip"),
        (".", {ARCHIVE: gzip.compress(tar(CONTENTS))}, ARCHIVE),
    ],
)
def test_the_python_version_and_an_archive_as_root(tmp_path, folder, contents, root):
    write_all(tmp_path / folder, contents)
    before = snapshot(tmp_path)
    assert_holds(datasets.CIFAR10(tmp_path / root), IMAGES[:10], np.arange(10))
    assert_holds(datasets.CIFAR10(tmp_path / root, train=False), IMAGES[10:], [0, 1])
    assert snapshot(tmp_path) == before


def test_a_pickle_as_python_2_wrote_it(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R(K\1K\1M\0\x0c\x86"
        b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
        b"\x89T\0\x0c\0\0" + planes(IMAGES[:1]).tobytes() + b"tb"
    )
    content = b"\x80\2}(U\4data" + array + b"U\x0bfine_labels]KcaU\x0dcoarse_labels]K\5au."
    assert pickle.loads(content, encoding="bytes")[b"data"].shape == (1, 3072)
    write_all(tmp_path / "cifar-100-python", {"train": content})
    assert_holds(datasets.CIFAR100(tmp_path), IMAGES[:1], [5])
    assert_holds(datasets.CIFAR100(tmp_path, fine_label=True), IMAGES[:1], [99])


def test_unpickling_calls_nothing(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content, cause in (
        (pickle.dumps({"data": Call()}), "asks for .*mkdir"),
        (pickle.dumps({"data": np.array([None])}), "array of 'O"),
        (b"\x80\4\x8e" + struct.pack("<Q", 2**40), "truncated"),
        (b"\x80\2Nr\xff\xff\xff\x7f.", "more objects"),
        (python_version()["test_batch"][:-9], "truncated"),
        (pickle.dumps({"data": planes(IMAGES), "labels": [1]}), "a label for each"),
    ):
        write_all(tmp_path, {"test_batch": content})
        with pytest.raises(ValueError, match=f"test_batch .*{cause}"):
            datasets.CIFAR10(tmp_path, train=False)
    assert not (tmp_path / "made").exists()


def test_an_archive_needs_whole_members_but_no_end_blocks(tmp_path):
    content = tar({"test_batch.bin": CONTENTS["test_batch.bin"]})
    write_all(tmp_path, {ARCHIVE: gzip.compress(content[: 512 + 13 * 512])})
    assert_holds(datasets.CIFAR10(tmp_path, train=False), IMAGES[10:], [0, 1])
    write_all(tmp_path, {ARCHIVE: gzip.compress(content[: 512 + 3073])})
    with pytest.raises(ValueError, match="truncated"):
        datasets.CIFAR10(tmp_path, train=False)


def test_an_archive_that_claims_too_much(tmp_path):
    member = tarfile.TarInfo("test_batch.bin")
    member.size = 2**32
    write_all(tmp_path, {ARCHIVE: gzip.compress(member.tobuf())})
    with pytest.raises(ValueError, match="over the limit"):
        datasets.CIFAR10(tmp_path, train=False)
    bomb = gzip.compress(np.random.RandomState(0).bytes(2**22), 0)[:-4] + struct.pack("<I", 2**31)
    write_all(tmp_path, {"test_batch.bin.gz": bomb})
    with pytest.raises(ValueError, match=r"bin\.gz claims 2,147,483,648 bytes"):
        datasets.CIFAR10(tmp_path, train=False)


@pytest.mark.parametrize(
    "name", ["data_batch_1.mat", "data_batch_1", "cifar10.h5", "cifar-100-python/train", "train.7z"]
)
def test_what_only_resembles_the_data_is_named(tmp_path, name):
    write_all((tmp_path / name).parent, {os.path.basename(name): b"?"})
    with pytest.raises(FileNotFoundError, match=f"your own {name.split('/')[0]}"):
        datasets.CIFAR10(tmp_path)


def test_both_cifars_can_be_downloaded_to_one_folder(tmp_path, monkeypatch):
    def download(url, **options):
        raise ConnectionError

    write_all(tmp_path, {**CONTENTS, ARCHIVE: b"", "train_cifar.py": b""})
    monkeypatch.setattr("mxnet.gluon.data.vision.datasets.download", download)
    with pytest.raises(OSError, match="the download failed"):
        datasets.CIFAR100(tmp_path)


def write_blank(folder, counts):
    for name, count in zip(cifar10_contents(), counts):
        with open(folder / name, "wb") as file:
            file.truncate(3073 * count)


@pytest.mark.parametrize(
    ("counts", "train", "name"),
    [
        ([4, 4, 3, 4, 4, 4], True, "data_batch_3"),
        ([1, 4, 4, 4, 4, 4], True, "data_batch_1"),
        ([10_000, 7, 10_000, 9, 10_000, 1], True, "data_batch_2"),
        ([10_000] * 5 + [9], False, "test_batch"),
    ],
)
def test_a_cut_between_records_shows_beside_the_other_files(tmp_path, counts, train, name):
    write_blank(tmp_path, counts)
    with pytest.raises(ValueError, match=f"{name}.bin is truncated.*sibling files"):
        datasets.CIFAR10(tmp_path, train)


@pytest.mark.parametrize("counts", [[3, 3, 3, 2, 2, 1], [4, 4, 4, 4, 4, 2]])
def test_a_subset_may_have_files_of_other_lengths(tmp_path, counts):
    write_blank(tmp_path, counts)
    lengths = [len(datasets.CIFAR10(tmp_path, train)) for train in (True, False)]
    assert lengths == [sum(counts[:5]), counts[5]]
