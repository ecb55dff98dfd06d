"""A batch's JPEGs get libjpeg's pixels, and its PNGs MXNet's. `make test-bounds` runs this too."""

import os
import pathlib
import struct
import zlib

import mxnet as mx
import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import gluon
from mxnet.gluon.data import vision
from PIL import Image, ImageCms

from batchload import DataLoader
from batchload.formats.batch_decoding import shapes_if_alike
from batchload.formats.decoding import Decoding, Encoded
from tests.formats.files import (
    chunk,
    decoded_together,
    encoded,
    oriented,
    picture,
    png_of,
    resampled,
    write_folder,
)
from tests.helpers import assert_same, epochs


def noise(height, width, seed=0):
    return Image.fromarray(np.random.RandomState(seed).randint(0, 256, (height, width, 3), "u1"))


def assert_libjpegs(files, is_grey=False):
    """Returns which of them our kernel decoded."""
    images, are_done = decoded_together([Encoded(file, Decoding(is_grey)) for file in files])
    for file, pixels, is_done in zip(files, images, are_done):
        if is_done:
            assert_same(pixels, simplejpeg.decode_jpeg(file, "GRAY" if is_grey else "RGB"))
    return are_done


@st.composite
def plain_jpegs(draw):
    image = draw(st.sampled_from([picture, noise]))(
        draw(st.integers(1, 70)), draw(st.integers(5, 70)), draw(st.integers(0, 9))
    )
    if draw(st.booleans()):  # the strongest edges, whose ringing has to be clamped
        image = image.point(lambda level: 255 * (level > 127))
    return encoded(
        image.convert(draw(st.sampled_from(["RGB", "RGB", "L"]))),
        quality=draw(st.sampled_from([1, 30, 75, 95, 100])),
        subsampling=draw(st.integers(0, 2)),
        optimize=draw(st.booleans()),
        restart_marker_blocks=draw(st.sampled_from([0, 0, 1, 3])),
    )


@settings(max_examples=150)
@given(st.lists(plain_jpegs(), min_size=1, max_size=5), st.booleans())
def test_plain_jpegs_get_libjpegs_pixels(files, is_grey):
    assert all(assert_libjpegs(files, is_grey))


def test_colours_of_every_second_row():
    assert assert_libjpegs([resampled([0x12, 0x11, 0x11], 5, 4)]) == [True]


def test_other_jpegs_are_left_to_libjpeg_and_spoil_no_neighbour():
    plain = encoded(noise(16, 16), quality=100)
    steps = plain.index(b"\xff\xdb") + 5
    adobe = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"  # which says RGB
    others = [
        encoded(noise(16, 4)),
        encoded(noise(16, 16), progressive=True),
        encoded(noise(16, 16).convert("CMYK")),
        plain[:2] + adobe + plain[20:],
        plain[:steps] + b"\xff" * 64 + plain[steps + 64 :],  # it overflows libjpeg's lanes
        plain[:-40] + plain[-2:],
    ]
    files = [file for other in others for file in (other, plain)]
    assert assert_libjpegs(files) == [False, True] * len(others)


@settings(max_examples=60)
@given(st.integers(1, 255), st.integers(0, 9))
def test_coefficients_near_the_limit(step, seed):
    data = encoded(noise(8, 8, seed), quality=100)
    at = data.index(b"\xff\xdb") + 5
    (is_done,) = assert_libjpegs([data[:at] + bytes([step]) * 64 + data[at + 64 :]])
    assert is_done or step > 4


PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PRIMARIES = struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
COLOUR_SPACES = [
    b"",
    chunk(b"gAMA", struct.pack(">I", 45455)),
    chunk(b"gAMA", struct.pack(">I", 70000)) + chunk(b"cHRM", PRIMARIES),
    chunk(b"sRGB", b"\0"),
    chunk(b"sBIT", b"\5\5\5") + chunk(b"gAMA", struct.pack(">I", 45455)),
    chunk(b"gAMA", struct.pack(">I", 45455))[:-4] + bytes(4),
]


@pytest.mark.parametrize("is_grey", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA"])
def test_like_pngs_get_mxnets_pixels(mode, is_grey):
    def png(seed, **options):
        image = noise(9, 11, seed).convert(mode)
        if mode.endswith("A"):
            image.putalpha(noise(9, 11, 99).convert("L"))
        return encoded(image, "PNG", **options)

    files = [png(at)[:33] + space + png(at)[33:] for at, space in enumerate(COLOUR_SPACES * 2)]
    files.append(png(0, icc_profile=PROFILE))
    if mode in ("RGB", "P"):
        files.append(png(1, transparency=3 if mode == "P" else (1, 2, 3)))
    images, are_done = decoded_together([Encoded(file, Decoding(is_grey)) for file in files])
    if os.name == "nt":  # where each is inflated alone
        images = [Encoded(file, Decoding(is_grey)).decode() for file in files]
    else:
        assert all(are_done)
    assert_same(images, [mx.image.imdecode(file, int(not is_grey)).asnumpy() for file in files])


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "cache": 2000}])
def test_a_batch_of_mixed_files_with_damage(tmp_path, flag, options):
    kinds = ["PNG", "JPEG", "PNG", "BMP", "JPEG", "PNG"] * 2
    files = [encoded(noise(9, 11, at), kind, subsampling=0) for at, kind in enumerate(kinds)]
    dataset = vision.ImageFolderDataset(write_folder(tmp_path, files), flag)
    expected = epochs(gluon.data.DataLoader(dataset, batch_sampler=[[0, 1, 3, *range(5, 12)]]), 2)
    for at in (2, 4):
        with open(dataset.items[at][0], "wb") as file:
            file.write(files[at][:-60] + files[at][-12:])
    loader = DataLoader(dataset, 12, on_error="skip", **options)
    with loader, pytest.warns(RuntimeWarning, match="skipped sample [24]"):
        assert_same(epochs(loader, 2), expected)


@settings(max_examples=40)
@given(st.sampled_from(["RGB", "P"]), st.integers(0, 2**32 - 1))
def test_a_changed_png_is_left_alone_or_gets_its_own_pixels(mode, seed):
    rng, sound = np.random.RandomState(seed), encoded(picture(6, 7).convert(mode), "PNG")
    for _ in range(25):
        at = rng.randint(33, len(sound))
        changed = sound[:at] + rng.bytes(rng.randint(3)) + sound[at + rng.randint(3) :]
        images = [Encoded(file, Decoding()) for file in (changed, sound)]
        pixels, are_done = decoded_together(images)
        if are_done[0]:
            assert_same(pixels, [image.decode() for image in images])


@settings(max_examples=60)
@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 2, 4, 6]), st.integers(2, 19))
def test_every_filter_beside_every_other(height, width, colour_type, count):
    rng, bands = np.random.RandomState(count), {0: 1, 2: 3, 4: 2, 6: 4}[colour_type]
    stack = rng.randint(0, 256 if count % 2 else 3, (count, height, 1 + width * bands), np.uint8)
    stack[..., 0] = rng.randint(0, 5, (count, height))
    start = png_of(stack[:0], colour_type, 8, (width, height))[:33]
    streams = [zlib.compress(rows.tobytes()) for rows in stack]
    end = chunk(b"IEND", b"")
    files = [start + chunk(b"IDAT", each[:5]) + chunk(b"IDAT", each[5:]) + end for each in streams]
    images, are_done = decoded_together([Encoded(file, Decoding()) for file in files])
    assert all(are_done) or os.name == "nt"
    if all(are_done):
        assert_same(images, [mx.image.imdecode(file).asnumpy() for file in files])
    stack[0, -1, 0] = 5
    files[0] = start + chunk(b"IDAT", zlib.compress(stack[0].tobytes())) + end
    assert not decoded_together([Encoded(file, Decoding()) for file in files])[1][0]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("damaged", [0, 3])
def test_like_files_share_a_header_and_a_damaged_one_is_named(tmp_path, kind, damaged):
    files = [encoded(noise(9, 11, at), kind, subsampling=0) for at in range(5)]
    dataset = vision.ImageFolderDataset(write_folder(tmp_path, files))
    assert_same(epochs(DataLoader(dataset, 5)), epochs(gluon.data.DataLoader(dataset, 5)))
    sound = [[at for at in range(5) if at != damaged]]
    expected = epochs(gluon.data.DataLoader(dataset, batch_sampler=sound))
    for content in (files[damaged][:-40], files[damaged][:20]):
        pathlib.Path(dataset.items[damaged][0]).write_bytes(content)
        with pytest.raises(OSError, match=rf"truncated.*sample {damaged} .*000{damaged}\."):
            list(DataLoader(dataset, 5))
        with pytest.warns(RuntimeWarning, match=f"skipped sample {damaged}"):
            assert_same(epochs(DataLoader(dataset, 5, on_error="skip")), expected)


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1))
def test_shapes_that_are_found_together_are_each_files_own(seed):
    rng, decoding = np.random.RandomState(seed), Decoding(max_pixels=10**4)
    sound = [encoded(picture(9, 11)), encoded(picture(20, 7), comment=b"cat", optimize=True)]
    assert shapes_if_alike(sound, decoding).tolist() == [[9, 11, 3], [20, 7, 3]]
    assert shapes_if_alike([*sound, oriented(6, jfif=False)], decoding) is None
    for file in [*sound, encoded(picture(9, 11), "PNG")] * 10:
        at = rng.randint(180)
        changed = file[:at] + rng.bytes(rng.randint(3)) + file[at + rng.randint(3) :]
        files = [changed[: rng.choice([at, len(file) + 2])], file][:: rng.choice([1, -1])]
        if (shapes := shapes_if_alike(files, decoding)) is not None:
            assert shapes.tolist() == [list(Encoded(each, decoding).shape) for each in files]


def test_a_stack_may_have_more_rows_than_libpng_takes():
    images = [Encoded(encoded(noise(128, 1), "PNG"), Decoding(is_grey=True))] * 8000
    pixels, are_done = decoded_together(images)
    assert os.name == "nt" or (all(are_done) and (np.array(pixels) == images[0].decode()).all())
