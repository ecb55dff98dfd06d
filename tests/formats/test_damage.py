import contextlib
import os
import pathlib
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet.gluon.data import RecordFileDataset, vision
from PIL import ImageFile

from batchload import DataLoader, datasets
from batchload import transforms as T
from batchload.formats.decoding import Decoding, Encoded
from batchload.formats.recordio import DamagedFile, RecordFile, unpack_image
from tests.formats.files import (
    MAGIC,
    ODD_METADATA,
    encoded,
    jpegs,
    oriented,
    picture,
    png_of,
    resampled,
    tiff_of,
    write_folder,
    write_records,
)
from tests.helpers import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:batchload skipped")

SOUND = encoded(picture(200, 160), quality=90)
PROGRESSIVE = encoded(picture(200, 160), progressive=True)
PNG = encoded(picture(), "PNG")
STRAY_FIRST = encoded(picture(200, 160), restart_marker_rows=1).replace(
    b"\xff\xd0", bytes(50) + b"\xff\xd0", 1
)
PALETTE = encoded(picture().quantize(50), "PNG")
UNUSUAL = resampled([0x31, 0x11, 0x11])
LZW = encoded(picture().convert("RGBA"), "TIFF", compression="tiff_lzw")
TOP_CORNER = T.CropResize(0, 0, 8, 8)


def replaced(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def claiming(height, width):
    return replaced(SOUND, SOUND.index(b"\xff\xc0") + 5, struct.pack(">HH", height, width))


DAMAGE = {
    "cut in the last rows": (SOUND[:-300], "truncated"),
    "cut, with an end marker": (SOUND[:-300] + b"\xff\xd9", "truncated"),
    "cut behind stray bytes": (SOUND.replace(b"\xff\xdb", b"??\xff\xdb", 1)[:-300], "truncated"),
    **{f"cut, odd {n}": (odd(SOUND[:-300]), "truncated") for n, odd in ODD_METADATA.items()},
    **{
        f"a piece missing, odd {name}": (odd(SOUND[:-2000] + SOUND[-500:]), "damaged")
        for name, odd in ODD_METADATA.items()
    },
    "cut in the header": (SOUND[:200], "truncated"),
    "cut between scans": (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")], "truncated"),
    "cut in a progressive scan": (PROGRESSIVE[:-200], "truncated"),
    "a piece missing": (SOUND[:-2000] + SOUND[-500:], "damaged"),
    "cut and padded": (SOUND[:-300] + bytes(9000), "truncated"),
    "cut, padded and ended": (SOUND[:-300] + bytes(9000) + b"\xff\xd9", "truncated"),
    "stray bytes, then a cut": (STRAY_FIRST[:-300] + b"\xff\xd9", "truncated"),
    "stray bytes, then a hole": (STRAY_FIRST[:-400] + STRAY_FIRST[-300:], "damaged"),
    "stray bytes, then 8 intervals missing": (
        STRAY_FIRST[: STRAY_FIRST.index(b"\xff\xd2")]
        + STRAY_FIRST[STRAY_FIRST.rindex(b"\xff\xd2") :],
        "damaged",
    ),
    "unusual sampling, with a hole": (UNUSUAL[:-200] + UNUSUAL[-50:], "damaged"),
    "a marker in the scan": (replaced(SOUND, len(SOUND) - 900, b"\xff\xc4"), "damaged"),
    "no size": (claiming(0, 160), "size of 160×0"),
    "huge": (claiming(60000, 60000), "over the limit of 250,000,000"),
    "huge png": (png_of(np.zeros((1, 1)), 0, size=(70000, 70000)), "over the limit"),
    "png cut after its header": (PNG[:40], "damaged"),
    "png cut": (PNG[:-200], "truncated or damaged"),
    "png with a flipped bit": (replaced(PNG, 500, bytes([PNG[500] ^ 1])), "damaged"),
    "png with too few rows": (png_of(np.zeros((9, 9)), 0, 8, (9, 20)), "truncated or damaged"),
    "png with an unknown filter": (png_of(np.full((12, 8), 9), 0, 8, (9, 10)), "damaged"),
    "palette png with a flipped bit": (replaced(PALETTE, 50, bytes([PALETTE[50] ^ 1])), "damaged"),
    "bmp cut": (encoded(picture(), "BMP")[:-99], "truncated or damaged"),
    "gif cut": (encoded(picture(), "GIF")[:-99], "truncated or damaged"),
    "ppm cut": (encoded(picture(), "PPM")[:-99], "truncated or damaged"),
    "tiff cut": (encoded(picture(), "TIFF")[:-99], "truncated or damaged"),
    "planar tiff cut": (tiff_of(np.asarray(picture()), 2, True)[:-99], "truncated"),
    "tiff with a hole": (replaced(LZW, 500, bytes(900)), "damaged"),
    "tiff cut in its header": (LZW[:20], "header is truncated"),
    "tiff of bands, deflated": (tiff_of(np.ones((9, 9, 5), "u1"), 1, False, 8), "not supported"),
    "float tiff": (encoded(picture().convert("F"), "TIFF"), "holds floats"),
    "32-bit tiff": (encoded(picture().convert("I"), "TIFF"), "32-bit integers"),
    "empty": (b"", "it is empty"),
    "html": (b"<html>404</html>", "begins with b'<html>"),
}


@pytest.mark.parametrize("name", DAMAGE)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damage_is_named_whatever_the_crop_and_pillows_settings(name, tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data, cause = DAMAGE[name]
    images = [SOUND, data, SOUND]
    folder = vision.ImageFolderDataset(write_folder(tmp_path / "folder", images))
    records = vision.ImageRecordDataset(write_records(tmp_path, images))
    for dataset, origin in ((folder, "cat.0001.jpg"), (records, "record 1 of .*data.rec")):
        loader = DataLoader(dataset.transform_batch(TOP_CORNER), 3)
        for _ in range(2):
            with pytest.raises(DamagedFile, match=f"{cause}.*sample 1 .*{origin}"):
                list(loader)


def test_an_item_of_our_datasets_names_its_file(tmp_path):
    with pytest.raises(DamagedFile, match=r"truncated.*0000\.jpg"):
        datasets.ImageFolderDataset(write_folder(tmp_path, [SOUND[:-300]]))[0]


def test_a_file_that_is_damaged_later_is_checked_again(tmp_path):
    dataset = vision.ImageFolderDataset(write_folder(tmp_path, [SOUND]))
    loader = DataLoader(dataset.transform_batch(TOP_CORNER), 1)
    list(loader)
    pathlib.Path(dataset.items[0][0]).write_bytes(SOUND[:-300])
    with pytest.raises(DamagedFile, match="truncated"):
        list(loader)
    os.remove(dataset.items[0][0])
    with pytest.raises(FileNotFoundError, match=r"sample 0 .*0000\.jpg"):
        list(loader)


def test_the_size_limit_comes_before_any_memory_and_can_be_set(tmp_path):
    root = write_folder(tmp_path, [claiming(30000, 30000)])
    loader = DataLoader(vision.ImageFolderDataset(root), 1)
    tracemalloc.start()
    try:
        with pytest.raises(DamagedFile, match="max_pixels"):
            list(loader)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    write_folder(tmp_path, [SOUND])
    assert datasets.ImageFolderDataset(root, max_pixels=32000)[0][0].shape == (200, 160, 3)
    with pytest.raises(DamagedFile, match="over the limit of 31,999"):
        datasets.ImageFolderDataset(root, max_pixels=31999)[0]


def opaque(image):
    return image.asnumpy()[:8, :8]


ATTACHMENTS = {
    "kernel": lambda d: d.transform_batch(T.RandomResizedCrop(8)),
    "stock": lambda d: d.transform_first(vision.transforms.Resize(8)),
    "function": lambda d: d.transform_first(opaque),
    "batch function": lambda d: d.transform_batch(lambda y: y + 0, 1).transform_batch(TOP_CORNER),
}


@pytest.mark.parametrize("name", ATTACHMENTS)
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "cache": "1GB"}])
def test_skipping_leaves_the_other_samples_as_they_are(name, options, tmp_path):
    def rows(images, folder, **options):
        (tmp_path / folder).mkdir()
        dataset = ATTACHMENTS[name](
            vision.ImageRecordDataset(write_records(tmp_path / folder, images))
        )
        with DataLoader(dataset, 3, seed=0, **options) as loader:
            batches = [(x.asnumpy(), y.asnumpy()) for _ in range(2) for x, y in loader]
        return [row for batch in batches for row in zip(*batch)], loader

    images, bad = jpegs(), [0, 3, 4, 5]
    expected, _ = rows(images, "sound")
    for index in bad:
        images[index] = b"junk" if index == 4 else images[index][:-99]
    actual, loader = rows(images, "damaged", on_error="skip", **options)
    assert_same(actual, [row for row in expected if row[1] not in bad])
    assert sorted(error.index for error in loader.errors) == bad
    assert all(isinstance(error.error, DamagedFile) for error in loader.errors)


def test_photos_of_unequal_size_are_named(tmp_path):
    images = [encoded(picture(31 if index == 2 else 32, 32)) for index in range(4)]
    with pytest.raises(
        ValueError, match=r"sample 2 \(.*dog.0002.jpg\) .*is 31×32×3, .* add Resize"
    ):
        list(DataLoader(vision.ImageFolderDataset(write_folder(tmp_path, images)), 4))


@pytest.mark.parametrize(
    "cls", [vision.ImageRecordDataset, datasets.ImageRecordDataset, RecordFileDataset]
)
@pytest.mark.parametrize(
    ("offset", "cause"),
    [
        (10**9, "past the end of .*data.rec"),
        (12, "no record begins at byte 12"),
        (None, "truncated"),
    ],
)
def test_a_bad_offset_or_a_truncated_file(cls, offset, cause, tmp_path):
    path = write_records(tmp_path, [SOUND, SOUND])
    if offset is None:
        os.truncate(path, os.path.getsize(path) - 50)
    else:
        (tmp_path / "data.idx").write_text(f"0\t0\n1\t{offset}\n")
    with pytest.raises(DamagedFile, match=f"{cause}.*record 1 of"):
        list(DataLoader(cls(path), 2))


def test_a_truncated_file_without_an_index(tmp_path):
    path = write_records(tmp_path, [SOUND, SOUND])
    os.remove(tmp_path / "data.idx")
    os.truncate(path, os.path.getsize(path) - 50)
    with pytest.raises(DamagedFile, match=r"data\.rec is truncated"):
        datasets.ImageRecordDataset(path)


@st.composite
def mangled(draw, originals, reach):
    data = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, min(len(data), reach)))
        data[at : at + draw(st.integers(0, 3))] = draw(st.binary(max_size=3) | st.just(b"\xff"))
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


SMALL = picture(20, 20)
SEEDS = [
    encoded(SMALL),
    encoded(SMALL, progressive=True),
    oriented(6, False),
    encoded(SMALL, "PNG"),
    encoded(SMALL, "TIFF"),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=400)
@given(mangled(SEEDS, reach=700), st.booleans())
def test_any_bytes_give_an_image_of_the_announced_size_or_an_error(data, always_rotates):
    with contextlib.suppress(DamagedFile):
        image = Encoded(data, Decoding(always_rotates=always_rotates, max_pixels=10**6))
        pixels = image.decode()
        assert (pixels.shape, pixels.dtype) == (image.shape, np.uint8)


RECORDS = b"".join(
    MAGIC + struct.pack("<I", flag << 29 | 28) + bytes(28) for flag in (0, 1, 2, 3, 0)
)


@settings(max_examples=200)
@given(mangled([RECORDS], reach=200), st.integers(-8, 200))
def test_any_bytes_give_records_or_an_error(tmp_path_factory, data, offset):
    path = tmp_path_factory.getbasetemp() / "fuzzed.rec"
    path.write_bytes(data)
    file = RecordFile(str(path))
    with contextlib.suppress(DamagedFile):
        assert len(unpack_image(file.read(offset, len(data)))[0]) < len(data)
    with contextlib.suppress(DamagedFile):
        assert sum(len(file.read(at, len(data))) for at in file.offsets().tolist()) <= len(data)


@settings(max_examples=200)
@given(mangled([b"0\t0\n1\t36\n", b"0\t1.0\ta.jpg\n1 2 3 b c.jpg\n"], reach=40))
def test_any_bytes_give_a_table_or_an_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    path.write_bytes(data)
    with contextlib.suppress(DamagedFile):
        assert (datasets.tables.read_offsets(str(path)) >= 0).all()
    with contextlib.suppress(DamagedFile):
        assert all(isinstance(name, str) for name, _ in datasets.ImageListDataset(path).items)


def test_a_lossless_jpeg_is_called_so():
    frame = b"\xff\xc3\0\x0b\x10\0\1\0\1\1\1\x11\0"  # one grey pixel of 16 bits
    codes = b"\xff\xc4\0\x14\0\1" + bytes(16)
    scan = b"\xff\xda\0\x08\1\1\0\1\0\0\x7f"
    with pytest.raises(DamagedFile, match=r"the JPEG is lossless.*save it as PNG"):
        Encoded(b"\xff\xd8" + frame + codes + scan + b"\xff\xd9", Decoding()).decode()
