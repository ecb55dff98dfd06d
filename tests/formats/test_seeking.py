"""Seeking gives the pixels of a whole decode, or its error. `make test-bounds` runs this too."""

import os
import pathlib
import re

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet.gluon.data import vision
from PIL import Image

from batchload import DataLoader
from batchload import transforms as T
from batchload.formats.decoding import Decoding, Encoded
from batchload.formats.recordio import DamagedFile
from batchload.formats.seeking import SeekIndex
from batchload.kernels import jpeg_scan
from tests.formats.files import (
    decoded_together,
    encoded,
    oriented,
    picture,
    resampled,
    write_folder,
)
from tests.helpers import assert_same, epochs

pytestmark = pytest.mark.filterwarnings("ignore:.*It is loaded as Gluon loads it")

TRAILER = bytes(8000)  # makes a small file large enough for seeking
PHOTO = encoded(picture(200, 240), quality=95, subsampling=2)
UNTOUCHED = 7


@st.composite
def regions(draw, height, width):
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    return [top, draw(st.integers(top + 1, height)), left, draw(st.integers(left + 1, width))]


def decoded(image, region, index):
    if index is None:
        return image.decode()
    (pixels,), (is_done,) = decoded_together([image], [region], index, UNTOUCHED)
    if not is_done:
        image.decode_into(pixels)
    return pixels


def assert_regions_are_right(data, decoding, draw, budget=10**6):
    whole, index = Encoded(data, decoding).decode(), SeekIndex(1, budget)
    for _ in range(3):
        top, bottom, left, right = region = draw(regions(*whole.shape[:2]))
        part = decoded(Encoded(data, decoding), region, index)
        assert_same(part[top:bottom, left:right], whole[top:bottom, left:right])


SAVING = st.fixed_dictionaries(
    {
        "progressive": st.sampled_from([False, False, False, True]),
        "optimize": st.booleans(),
        "subsampling": st.integers(0, 2),
        "restart_marker_blocks": st.sampled_from([0, 0, 1, 3, 20]),
        "quality": st.sampled_from([5, 75, 100]),
    }
)


@settings(max_examples=300)
@given(
    st.tuples(st.integers(1, 120), st.integers(1, 120)),
    st.sampled_from(["RGB", "RGB", "L", "CMYK"]),
    SAVING,
    st.booleans(),
    st.sampled_from([0, 400, 10**6]),
    st.data(),
)
def test_a_region_equals_that_of_the_whole(size, mode, options, is_grey, budget, data):
    file = encoded(picture(*size).convert(mode), **options) + TRAILER
    assert_regions_are_right(file, Decoding(is_grey), data.draw, budget)


@settings(max_examples=100)
@given(
    st.sampled_from(["121111", "411111", "141111", "222121", "221212", "112222", "311111"]),
    st.data(),
)
def test_rare_sampling_factors(factors, data):
    file = resampled(bytes.fromhex(factors), 5, 4) + TRAILER
    assert_regions_are_right(file, Decoding(), data.draw)


@settings(max_examples=60)
@given(st.integers(1, 8), st.data())
def test_a_photo_that_is_turned_upright(turn, data):
    assert_regions_are_right(oriented(turn, jfif=False) + TRAILER, Decoding(), data.draw)


def test_a_crop_far_from_the_first_dc_value():
    ramp = Image.fromarray(np.tile(np.linspace(128, 255, 800).astype(np.uint8), (32, 1)))
    image = Encoded(encoded(ramp, quality=100, optimize=True) + TRAILER, Decoding())
    part = decoded(image, [8, 24, 720, 800], SeekIndex(1, 10**6))
    assert_same(part[8:24, 720:], image.decode()[8:24, 720:])
    assert (part[:, :720] == UNTOUCHED).all()


@pytest.mark.parametrize(
    ("options", "first", "later"),
    [
        ({"subsampling": 0}, (70, 90, 100, 120), (70, 90, 100, 120)),
        ({"subsampling": 2, "restart_marker_blocks": 4}, (70, 90, 100, 120), (70, 90, 100, 120)),
    ],
)
def test_what_lies_around_the_region_is_left_out(options, first, later):
    image = Encoded(encoded(picture(200, 240), quality=95, **options), Decoding())
    index = SeekIndex(1, 10**6)
    for expected in (first, later):
        rows, columns, _ = np.nonzero(decoded(image, [70, 90, 100, 120], index) != UNTOUCHED)
        assert (rows.min(), rows.max() + 1, columns.min(), columns.max() + 1) == expected


def noted(loader):
    row = re.search(r"seek index.* (\d+) of \d+ images so far, ([\d.]+) MB", str(loader.explain()))
    return int(row[1]), float(row[2])


@pytest.mark.parametrize(("budget", "count"), [("1GB", 20), (10_000, 20), (2000, 5), (0, 0)])
def test_a_smaller_budget_makes_the_index_coarser_and_then_partial(budget, count, tmp_path):
    dataset = vision.ImageFolderDataset(write_folder(tmp_path, [PHOTO] * 20))
    dataset = dataset.transform_batch(T.RandomCrop(50))
    loader = DataLoader(dataset, 8, seed=0, seek_index=budget)
    assert_same(epochs(loader, 2), epochs(DataLoader(dataset, 8, seed=0, cache="1GB"), 2))
    assert noted(loader)[0] == count


@pytest.mark.parametrize("budget", [10**9, 10_000, 2000])
def test_the_index_keeps_to_its_budget_and_to_3_percent(budget):
    index = SeekIndex(20, budget)
    for key in range(20):
        decoded(Encoded(PHOTO, Decoding(), key), [0, 9, 0, 9], index)
    limit = min(budget, 0.03 * 20 * len(PHOTO))
    assert 0.7 * limit < index.size <= limit


def test_a_changed_file_drops_its_entries_even_if_its_size_and_time_stay(tmp_path):
    files = [encoded(picture(200, 240, seed)).ljust(20_000) for seed in (0, 1)]
    dataset = vision.ImageFolderDataset(write_folder(tmp_path, files[:1]))
    path = pathlib.Path(dataset.items[0][0])
    loader = DataLoader(dataset.transform_batch(T.CropResize(100, 120, 60, 50)), 1)
    for file in files:
        path.write_bytes(file)
        os.utime(path, (1, 1))
        ((images, _),) = loader
        assert_same(images.asnumpy()[0], simplejpeg.decode_jpeg(file)[120:170, 100:160])
    assert noted(loader)[0] == 1


SEEDS = [
    encoded(picture(40, 56), quality=90),
    encoded(picture(40, 56), quality=100, subsampling=0, optimize=True),
    encoded(picture(40, 56), optimize=True, restart_marker_blocks=2),
    encoded(picture(40, 56).convert("L"), optimize=True),
]


def mangled(rng):
    data = bytearray(SEEDS[rng.randint(len(SEEDS))])
    reach = data.index(b"\xff\xda") + 14 if rng.rand() < 0.5 else len(data)
    for _ in range(rng.randint(1, 4)):
        at, way = rng.randint(2, reach), rng.randint(4)
        if way == 0:
            data[at : at + rng.randint(4)] = rng.bytes(rng.randint(4))
        elif at < len(data):
            data[at] = [data[at] ^ 1 << rng.randint(8), rng.randint(256), 255][way - 1]
    return bytes(data[: rng.randint(len(data))] if rng.rand() < 0.1 else data)


def outcome(data, region, index):
    try:
        image = Encoded(data, Decoding(max_pixels=10**5))
        height, width, _ = image.shape
        top, bottom, left, right = (region * [height, height, width, width]).astype(int).tolist()
        pixels = decoded(image, [top, bottom + 1, left, right + 1], index)
    except DamagedFile:
        return None
    return pixels[top : bottom + 1, left : right + 1].tobytes()


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1))
def test_any_bytes_give_the_pixels_of_a_whole_decode_or_its_error(seed):
    rng, index = np.random.RandomState(seed), SeekIndex(1, 10**6)
    for _ in range(50):
        data = mangled(rng) + TRAILER
        for _ in range(2):
            region = np.sort(rng.rand(2, 2)).ravel()
            assert outcome(data, region, index) == outcome(data, region, None)


class Exact:
    """No more memory than the kernel is promised, and of no helpful value."""

    def arrays(self, *sizes):
        return [np.full(size, 255, np.uint8) for size in sizes]


def sought(data, known, region):
    """Whether the kernel decoded it, and the entries to keep."""
    jobs = np.zeros(1, jpeg_scan.JOB)
    jobs["size"], jobs["shape"], jobs["region"] = len(data), (40, 56, 3), region
    jobs["room"], jobs["known"], jobs["target"] = 96, len(known), 64
    entries, memory = np.frombuffer(bytearray(known.ljust(96)), np.uint8), np.zeros(6848, np.uint8)
    jpeg_scan.decode(data, jobs, entries, memory, Exact())
    assert not memory[:64].any() and not memory[-64:].any()
    return jobs["is_done"][0], entries[: jobs["fresh"][0]].tobytes()


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1))
def test_the_kernel_stays_in_its_memory_whatever_the_file_and_the_entries(seed):
    rng = np.random.RandomState(seed)
    for _ in range(50):
        data = mangled(rng).ljust(8) if rng.rand() < 0.5 else SEEDS[rng.randint(len(SEEDS))]
        is_done, entries = sought(data, b"", [0, 1, 0, 1])
        assert is_done or data not in SEEDS
        entries = bytearray(entries)
        for at in rng.randint(8, len(entries), 3) if len(entries) > 8 else ():
            entries[at] = rng.randint(256)
        sought(
            data, bytes(entries), np.sort(rng.randint(0, 40, (2, 2))).ravel() + np.tile([0, 1], 2)
        )


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("components", [rb"[\x02\x03]", rb"[\x01-\x03]"])
def test_a_progressive_file_without_its_fine_scans(subsampling, components):
    """libjpeg smooths such blocks, from two rows of blocks on either side."""
    coarse = np.random.RandomState(0).randint(0, 256, (20, 6, 3), np.uint8)
    image = Image.fromarray(coarse).resize((48, 163))
    scans = rb"(?s)\xff\xda\x00\x08\x01" + components + rb"....(?:[^\xff]|\xff\x00)*"
    data = re.sub(scans, b"", encoded(image, progressive=True, subsampling=subsampling)) + TRAILER
    whole, index = Encoded(data, Decoding()).decode(), SeekIndex(1, 10**6)
    for bottom in range(1, 135):
        part = decoded(Encoded(data, Decoding()), [0, bottom, 0, 48], index)
        assert_same(part[:bottom], whole[:bottom])
