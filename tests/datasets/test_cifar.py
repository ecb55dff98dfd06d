import gzip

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
