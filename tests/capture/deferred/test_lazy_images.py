"""Pillow's calls in per-sample code, with the same calls outside a loader as the oracle."""

import copy
import io
import pickle
import random
import struct
import threading
import weakref
import zlib

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from mxnet import gluon, nd
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from batchload import DataLoader
from batchload.capture.deferred import image_calls, image_files, lazy_images
from batchload.capture.rules import pillow
from batchload.capture.rules.table import RULES
from tests.formats.files import ODD_METADATA, encoded, picture

PHOTO = picture(170, 210)
FILES = {
    "4:2:0": encoded(PHOTO, quality=95, subsampling=2),
    "4:2:2": encoded(PHOTO, quality=95, subsampling=1),
    "grey": encoded(PHOTO.convert("L"), quality=95),
    "progressive": encoded(PHOTO, progressive=True),
    "cmyk": encoded(PHOTO.convert("CMYK")),
    "png": encoded(PHOTO, "PNG"),
    "grey png": encoded(PHOTO.convert("L"), "PNG"),
    "palette": encoded(PHOTO.quantize(40), "PNG", transparency=3),
    "four bits": encoded(PHOTO.quantize(9), "PNG", bits=4),
    "alpha": encoded(PHOTO.convert("RGBA"), "PNG"),
    "16 bits": encoded(Image.fromarray(np.array(PHOTO)[..., 0] * np.uint16(257)), "PNG"),
    "bmp": encoded(PHOTO, "BMP"),
}


@pytest.fixture(autouse=True, scope="module")
def small_images_count_as_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy_images, "_FEWEST_DECODED", 20_000)
        patch.setattr(pillow, "_FEWEST_HEAVY_BYTES", 20_000)
        yield


def opened(name="4:2:0"):
    return Image.open(io.BytesIO(FILES[name]))


def is_lazy(image):
    return lazy_images._pending_of(image) is not None


def inside_loader(function, times=3, **options):
    """Its results. The first call finds a file new, the second sound, and the third indexed."""
    results = []

    class Calling(gluon.data.Dataset):
        def __len__(self):
            return times

        def __getitem__(self, index):
            results.append(function())
            return index

    list(DataLoader(Calling(), times, **options))
    return results


def described(image):
    pixels = np.array(image)
    facts = type(image), image.mode, image.size, image.info, image.getpalette(), image.readonly
    return *facts, pixels.shape, pixels.tobytes(), image.convert("RGBA").tobytes()


def outcome(function):
    try:
        return function()
    except Exception as error:
        return type(error), str(error).partition(" at 0x")[0]


def assert_like_pillow(function, **options):
    expected = outcome(function)
    for result in inside_loader(lambda: outcome(function), **options):
        assert result == expected


SIDES, PLACES = st.integers(1, 320), st.integers(-30, 120)
COLOURS = st.sampled_from([0, 7, 255, 300, (9, 80, 200), "teal", None])
CALLS = st.one_of(
    st.builds("x.resize(({}, {}), {})".format, SIDES, SIDES, st.integers(0, 4) | st.none()),
    st.builds("x.resize((x.width * {} // 4, x.height), 2)".format, st.integers(0, 6)),
    st.builds("x.crop(({0}, {1}, {0} + {2}, {1} + {3}))".format, PLACES, PLACES, SIDES, SIDES),
    st.builds("x.crop((.5, 1.5, x.width * {0}, x.height * {0}))".format, st.floats(0, 1)),
    st.builds("x.transpose({})".format, st.integers(0, 7)),
    st.builds(
        "x.rotate({}, {}, {}, fillcolor={!r})".format,
        st.floats(-180, 180) | st.sampled_from([45, 90, 180, 270]),
        st.sampled_from([0, 2, 3]),
        st.booleans(),
        COLOURS,
    ),
    st.builds(
        "ImageOps.expand(x, {}, {!r})".format,
        st.integers(-1, 9) | st.tuples(*[st.integers(0, 40)] * 4),
        COLOURS,
    ),
    st.builds("x.filter(ImageFilter.GaussianBlur({}))".format, st.floats(0, 4)),
    st.builds("x.convert({!r})".format, st.sampled_from(["RGB", "L"])),
    st.sampled_from(
        [
            "x.copy()",
            "ImageOps.mirror(x)",
            "ImageOps.fit(x, (190, 180))",
            "ImageEnhance.Brightness(x).enhance(1.2)",
            "x.paste(5, (0, 0, 9, 9)) or x",
            "first.paste(9, (2, 2, 50, 50)) or x",
            "x.paste(first.crop((9, 9, 40, 40))) or x",
            "x.thumbnail((100, 100)) or x",
            "x.putpalette(range(90)) or x",
            "x.info.update(note=1) or x",
            "first.close() or x",
            "np.array(x).any() and x",
            "first",
        ]
    ),
)


@hypothesis.settings(max_examples=150)
@hypothesis.given(st.sampled_from(list(FILES)), st.lists(CALLS, max_size=6), st.booleans())
def test_a_chain_of_calls_gives_what_pillow_gives(name, calls, is_cached):
    def chain():
        names = {"ImageOps": ImageOps, "ImageFilter": ImageFilter, "ImageEnhance": ImageEnhance}
        names["x"] = names["first"] = opened(name)
        for call in calls:
            names["x"] = eval(call, {"np": np}, names)
        return described(names["x"]), outcome(lambda: described(names["first"]))

    assert_like_pillow(chain, cache="9MB" if is_cached else None)


def augmented(image):
    image = ImageOps.mirror(image.convert(image.mode)).resize((300, 260), Image.BILINEAR)
    return ImageOps.expand(image.rotate(9), 4).crop((20, 30, 200, 190))


@pytest.mark.parametrize("name", ["4:2:0", "grey", "png", "palette"])
def test_usual_calls_stay_lazy(name):
    assert inside_loader(lambda: is_lazy(augmented(opened(name)))) == [True] * 3


@pytest.mark.parametrize("name", [name for name in RULES if name.startswith("Image")])
def test_every_rule_agrees_with_the_installed_pillow(name):
    owner, _, function = name.partition(".")
    assert image_calls.agrees(name, getattr(lazy_images._OWNERS[owner], function))


def test_a_rule_that_disagrees_is_left_out(monkeypatch, request):
    request.addfinalizer(image_calls.agrees.cache_clear)
    image_calls.agrees.cache_clear()
    monkeypatch.setitem(pillow._FILTERS, Image.BICUBIC, Image.NEAREST)
    assert not any(inside_loader(lambda: is_lazy(opened().resize((200, 200)))))
    assert_like_pillow(lambda: described(opened().resize((200, 200))))


def test_a_decoder_that_disagrees_is_left_out(monkeypatch, request):
    request.addfinalizer(image_files._agrees.cache_clear)
    image_files._agrees.cache_clear()
    decoded = image_files._decoded
    monkeypatch.setattr(image_files, "_decoded", lambda *args: decoded(*args) ^ 1)
    assert_like_pillow(lambda: described(opened().copy()))


def test_a_method_that_the_program_replaced_runs_once(monkeypatch):
    calls, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda *args: calls.append(1) or resize(*args))
    inside_loader(lambda: opened().resize((200, 200)))
    assert len(calls) == 3


def flipped_byte(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


FLAWS = {
    "cut": lambda data: data[: len(data) // 2],
    "no end": lambda data: data[:-2],
    "no last chunk": lambda data: data[:-12],
    "garbled": lambda data: flipped_byte(data, len(data) // 2),
    "garbled checksum": lambda data: flipped_byte(data, len(data) - 14),
    "garbled header": lambda data: flipped_byte(data, 22),
    **ODD_METADATA,
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("loads_truncated", [False, True])
@pytest.mark.parametrize("cache", [None, "9MB"])
def test_errors_come_where_pillows_come(flaw, loads_truncated, cache, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", loads_truncated)

    def steps(data):
        image = Image.open(io.BytesIO(data))
        first = outcome(lambda: image.crop((0, 0, 9, 9)).size)
        return first, outcome(lambda: described(image.convert("RGB")))

    for name in ["4:2:0"] if flaw in ODD_METADATA else ["4:2:0", "palette"]:
        assert_like_pillow(lambda name=name: steps(FLAWS[flaw](FILES[name])), cache=cache)


USES = {
    "draft": lambda image: (image.draft("L", (60, 60)), described(image.copy())),
    "verify": lambda image: (image.verify(), image.copy()),
    "closed": lambda image: (image.fp.close(), image.copy()),
    "file": lambda image: (image.copy().size, image.fp, image.tile, getattr(image, "text", 0)),
    "pixel": lambda image: (image.copy().load()[5, 6], image.load()[5, 6]),
    "pickle": lambda image: described(pickle.loads(pickle.dumps(augmented(image)))),
    "deepcopy": lambda image: described(copy.deepcopy(augmented(image))),
    "save": lambda image: encoded(augmented(image), "PNG"),
    "equal": lambda image: augmented(image) == augmented(image),
    "blend": lambda image: described(Image.blend(image.copy(), ImageOps.flip(image), 0.3)),
    "ndarray": lambda image: nd.array(augmented(image)).asnumpy().tobytes(),
    "writable": lambda image: np.asarray(augmented(image)).flags.writeable,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", ["4:2:0", "palette"])
def test_other_uses(name, use):
    assert_like_pillow(lambda: USES[use](opened(name)))


WRITES = {
    "putpalette": lambda image: image.putpalette(range(255, 0, -1)),
    "putpixel": lambda image: image.putpixel((3, 3), 7),
    "putalpha": lambda image: image.putalpha(9),
    "draw": lambda image: ImageDraw.Draw(image).rectangle((2, 2, 50, 50), fill="red"),
    "transparency": lambda image: image.apply_transparency(),
    "close": lambda image: image.close(),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("name", ["grey", "palette"])
def test_a_write_changes_only_its_own_image(name, write):
    def written():
        images = [first := opened(name), middle := first.copy(), ImageOps.mirror(middle)]
        WRITES[write](middle)
        return [outcome(lambda image=image: described(image)) for image in images]

    assert_like_pillow(written)
    assert_like_pillow(written, cache="9MB")


@pytest.mark.parametrize("call", [lambda image: image.copy(), lambda image: image.rotate(9)])
def test_text_after_the_pixels_of_a_png(call):
    text = b"tEXtdate\0today"
    chunk = struct.pack(">I", len(text) - 4) + text + struct.pack(">I", zlib.crc32(text))
    data = FILES["png"][:-12] + chunk + FILES["png"][-12:]
    assert_like_pillow(lambda: described(call(Image.open(io.BytesIO(data)))))


def test_a_file_that_is_rewritten_after_the_call(tmp_path):
    def read():
        (tmp_path / "a.jpg").write_bytes(FILES["4:2:0"])
        with Image.open(tmp_path / "a.jpg") as image:
            result = image.convert("RGB")
        (tmp_path / "a.jpg").write_bytes(FILES["grey"])
        return described(result)

    assert_like_pillow(read)


@pytest.mark.parametrize("name", ["4:2:0", "palette"])
def test_an_image_outlives_its_batch(name):
    before = dict(vars(Image.Image)), dict(vars(ImageOps))
    for image in inside_loader(lambda: augmented(opened(name))):
        assert not is_lazy(image) and described(image) == described(augmented(opened(name)))
    for now, then in zip((vars(Image.Image), vars(ImageOps)), before):
        assert all(now[key] is then[key] for key in now if not key.startswith("__"))


def test_another_thread_gets_the_pixels():
    def handed_over():
        image, results = augmented(opened()), []
        thread = threading.Thread(target=lambda: results.append(described(image.rotate(5))))
        thread.start()
        thread.join()
        return results

    assert_like_pillow(handed_over)


def test_crops_that_are_kept_do_not_keep_their_photos(monkeypatch):
    monkeypatch.setattr(lazy_images, "_MOST_NEW_BYTES", 300_000)
    sources = []

    def crop():
        image = opened("png").crop((0, 0, 9, 9))
        sources.append(weakref.ref(lazy_images._pending_of(image).expr.source))
        return image, sum(source() is not None for source in sources)

    assert max(alive for _, alive in inside_loader(crop, times=12)) <= 4


@pytest.mark.parametrize("options", [{"num_workers": 1}, {"num_workers": 2, "thread_pool": True}])
def test_workers(options):
    def sample(index):
        size = random.Random(index).randint(200, 300)
        return np.array(opened().resize((size, size), Image.BICUBIC).crop((9, 9, 99, 99)))

    with DataLoader(gluon.data.SimpleDataset(range(8)).transform(sample), 2, **options) as loader:
        batches = np.concatenate([batch.asnumpy() for batch in loader])
    assert np.array_equal(batches, list(map(sample, range(8))))


def test_code_that_begins_to_call_pillow_late_gets_lazy_images_again():
    seen = []

    def function(index):
        if index >= 20:
            seen.append(is_lazy(opened().crop((0, 0, 9, 9))))
        return index + random.random()

    list(DataLoader(gluon.data.SimpleDataset(range(90)).transform(function), 1))
    assert not seen[0] and all(seen[-20:])
