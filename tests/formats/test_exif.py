"""Photos are turned exactly when MXNet turns them, however odd their EXIF block is."""

import struct

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchload import DataLoader
from batchload.bridge import decoder
from batchload.formats.decoding import Decoding, Encoded
from tests.formats.files import encoded, picture, write_folder

PLAIN = encoded(picture(8, 16))
JFIF, BODY = PLAIN[2:20], PLAIN[20:]
# Those that OpenCV reads, and a few that it does not.
TAGS = [0x010E, 0x010F, 0x0110, 0x011A, 0x011B, 0x0128, 0x0131, 0x0132, 0x013E, 0x013F, 0x0211]
TAGS += [0x0213, 0x0214, 0x8298, 0x8769, 0x0100, 0x013B, 0x8825]


def segment(code, content):
    return struct.pack(">BBH", 0xFF, code, len(content) + 2) + content


def entry(tag, count, value, order="<"):
    layout = "HHIH2x" if tag == 0x0112 else "HHII"
    return struct.pack(order + layout, tag, 3, count, value)


def block(entries, order="<", name=b"Exif\0\0", gap=b"", tail=bytes(4)):
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(gap))
    return name + header + gap + struct.pack(order + "H", len(entries)) + b"".join(entries) + tail


def jpeg(content, before=b""):
    return b"\xff\xd8" + before + segment(0xE1, content) + BODY


@st.composite
def photos(draw):
    """Sound pixels after an EXIF block whose offsets lie near its end, with a few bytes changed."""
    order = draw(st.sampled_from("<>"))
    tags = draw(st.lists(st.sampled_from(TAGS), max_size=2))
    tail = bytes(draw(st.sampled_from([0, 4, 60])))
    size = 10 + 12 * (len(tags) + 1) + len(tail)
    offsets = st.builds(
        lambda back, slack: max(size - back + slack, 0),
        st.sampled_from([5, 8, 16, 24, 48, size]),
        st.integers(0, 3),
    )
    counts = st.sampled_from([0, 4, 5, 8, 2**32 - 1])
    entries = [entry(tag, draw(counts), draw(offsets | st.just(2**32 - 4)), order) for tag in tags]
    turns = draw(st.lists(st.integers(2, 9), min_size=1, max_size=2))
    entries = draw(st.permutations(entries + [entry(0x0112, 1, turn, order) for turn in turns]))
    gap = draw(st.sampled_from([b""] * 4 + [b"\0\0", b"\1\0", b"\0\1", b"\0\2\0\0"]))
    content = bytearray(block(entries, order, gap=gap, tail=tail))
    for place in draw(st.lists(st.integers(0, len(content) - 1), max_size=2)):
        content[place] = draw(st.integers(0, 255))
    cut = draw(st.sampled_from([0] * 6 + [1, 3, 4, 5, 11, 13, len(content) - 5]))
    others = [b"\xff", JFIF, b"\xff\xd0", b"\xff\x01", segment(0xE1, b"http://ns.adobe.com/xap")]
    harmless = [segment(0xFE, b"a comment"), segment(0xED, b""), segment(0xDD, b"\0\0")]
    before = draw(st.lists(st.sampled_from(others + 3 * harmless), max_size=2))
    return jpeg(bytes(content[: len(content) - cut]), b"".join(before))


def assert_as_mxnet(data):
    expected = mx.image.imdecode(data).asnumpy()
    image = Encoded(data, Decoding())
    assert image.shape == expected.shape
    np.testing.assert_array_equal(image.decode(), expected)


@settings(max_examples=400)
@given(photos())
def test_generated_blocks(data):
    assert_as_mxnet(data)


@pytest.mark.parametrize("order", "<>")
def test_each_tag_at_every_offset_and_each_byte_changed(order):
    turn = entry(0x0112, 1, 6, order)
    for tag in TAGS:
        for offset in range(30, 90):
            assert_as_mxnet(
                jpeg(block([turn, entry(tag, 9, offset, order)], order, tail=bytes(48)))
            )
    sound = block([entry(0x010F, 4, 0, order), turn], order)
    for place in range(len(sound)):
        assert_as_mxnet(jpeg(sound[:place]))
        for value in 0, 1, 0x4D, 0xFF:
            assert_as_mxnet(jpeg(sound[:place] + bytes([value]) + sound[place + 1 :]))


ON_ITS_SIDE = entry(0x0112, 1, 6)


@pytest.mark.parametrize(
    ("data", "is_turned"),
    [
        pytest.param(jpeg(block([entry(0x010F, 20, 5000), ON_ITS_SIDE])), False, id="stale offset"),
        pytest.param(jpeg(block([ON_ITS_SIDE], name=b"Exif\0\xff")), True, id="padding byte"),
        pytest.param(jpeg(block([ON_ITS_SIDE]), before=b"\xff"), False, id="fill byte"),
    ],
)
def test_a_loader_gives_the_pixels_of_imread(data, is_turned, tmp_path):
    dataset = mx.gluon.data.vision.ImageFolderDataset(str(write_folder(tmp_path, [data])))
    ((images, _),) = DataLoader(dataset, 1)
    assert images.shape[1:3] == ((16, 8) if is_turned and decoder.applies_exif() else (8, 16))
    np.testing.assert_array_equal(images.asnumpy()[0], dataset[0][0].asnumpy())
