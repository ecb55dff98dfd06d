"""Without randomness, the batches are those of MXNet's iterator."""

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import batchload
from batchload.bridge.decoder import iterator_applies_exif
from batchload.io import ImageRecordIter
from tests.io.support import both, encoded, images, noise, write

SIZES = [(40, 56), (57, 41), (24, 28), (13, 50), (50, 11), (9, 7), (48, 56), (33, 33)]
MEANS = {"mean_r": 123.68, "mean_g": 116.5, "mean_b": 103.939}
MOMENTS = {**MEANS, "std_r": 58.393, "std_g": 57.12, "std_b": 57.375}


def fixed(name, value):
    return {f"min_{name}": value, f"max_{name}": value}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    files = [encoded(noise(*size, at), ("PNG", "JPEG")[at % 2]) for at, size in enumerate(SIZES)]
    paths = write(tmp_path_factory.mktemp("mixed"), files)
    return {**paths, "batch_size": 4, "data_shape": (3, 24, 28)}


def assert_same(**options):
    ours, stock = both(**options)
    assert (ours.provide_data, ours.provide_label) == (stock.provide_data, stock.provide_label)
    ours, stock = images(ours), images(stock)
    assert ours.dtype == stock.dtype
    np.testing.assert_array_equal(ours, stock)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resize": 32, **MOMENTS},
        {"resize": 16, "mirror": True},
        {"scale": 1 / 255, "mirror": True, **MOMENTS},
        {"pad": 4, "fill_value": 127},
        {"pad": 9},
        {"pad": 3, "fill_value": 300},
        {"data_shape": (1, 24, 28), "mirror": True, **MOMENTS},
        {"dtype": "uint8", "scale": 2, **MOMENTS},
        {"dtype": "uint8", "mirror": True, "data_shape": (1, 8, 8)},
        {"dtype": "int8", "scale": 2, "mirror": True, **MOMENTS},
        {"dtype": "int8"},
        {"ctx": "cpu", "device_id": -1},
        {**fixed("crop_size", 7), "data_shape": (3, 20, 28)},
        {"random_resized_crop": True},
        {"random_resized_crop": True, **fixed("random_area", 1.5)},
        *({"resize": 20, "inter_method": method} for method in (0, 2, 3, 4, 9)),
        {"rotate": 30},
        {"rotate": 90, "fill_value": 0, "resize": 30, "pad": 2},
        {"rotate_list": "-17", "data_shape": (1, 24, 28)},
        {"rotate": 10, "inter_method": 3},
        fixed("random_scale", 0.7),
        {"min_img_size": 45.5, "max_img_size": 50},
        {"rotate": 200, **fixed("aspect_ratio", 1.3), **fixed("random_scale", 1.6)},
    ],
    ids=str,
)
def test_the_batches_are_mxnets(mixed, options):
    assert_same(**{**mixed, **options})


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.tuples(st.sampled_from([1, 3]), st.integers(1, 70), st.integers(1, 70)),
    st.fixed_dictionaries(
        {},
        optional={
            "resize": st.integers(2, 60),
            "pad": st.integers(0, 9),
            "rotate": st.integers(1, 359),
            "mirror": st.booleans(),
            "mean_r": st.floats(-300, 300).map(lambda mean: round(mean, 2)),
            "dtype": st.sampled_from(["float32", "uint8", "int8"]),
        },
    ),
)
def test_any_shape_gives_mxnets_batches(mixed, shape, options):
    assert_same(**{**mixed, **options, "data_shape": shape})


@pytest.mark.parametrize("options", [{}, {"pad": 2}, {"rotate": 5}, {"data_shape": (3, 40, 36)}])
def test_images_of_one_size(tmp_path, options):
    paths = write(tmp_path, [encoded(noise(32, 32, seed)) for seed in range(4)])
    assert_same(**{**paths, "batch_size": 2, "data_shape": (3, 28, 28), **options})


def test_a_crop_that_grows_to_the_size_of_its_image_is_right(tmp_path):
    """MXNet resizes it in place, and so reads pixels that it has overwritten."""
    paths = write(tmp_path, [encoded(noise(24, 28))])
    ours = ImageRecordIter(**paths, batch_size=1, data_shape=(3, 24, 28), **fixed("crop_size", 20))
    resized = mx.image.imresize(mx.nd.array(noise(24, 28)[2:22, 4:24], dtype="uint8"), 28, 24)
    np.testing.assert_array_equal(images(ours)[0], resized.asnumpy().transpose(2, 0, 1))


def tagged(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(noise(24, 40), format, exif=exif.tobytes())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", ["JPEG", "JPEG without JFIF", "JPEG with XMP first", "PNG"])
def test_photos_are_turned_upright_as_in_mxnet(tmp_path, kind, channels):
    files = [tagged(kind.split()[0], orientation) for orientation in range(1, 9)]
    if "JFIF" in kind:
        files = [file[:2] + file[20:] for file in files]
    if "XMP" in kind:
        xmp = b"\xff\xe1\0\x1fhttp://ns.adobe.com/xap/1.0/\0"
        files = [file[:20] + xmp + file[20:] for file in files]
    assert_same(**write(tmp_path, files), batch_size=4, data_shape=(channels, 24, 24))


def test_photos_are_turned_alike_once_mxnets_iterator_is_switched(tmp_path):
    options = {**write(tmp_path, [tagged("JPEG", 6)]), "batch_size": 1, "data_shape": (3, 24, 24)}
    stock = images(mx.io.ImageRecordIter(**options))
    iterator_applies_exif.cache_clear()
    batchload.install()
    try:
        ours = mx.io.ImageRecordIter(**options)
    finally:
        batchload.uninstall()
    assert isinstance(ours, ImageRecordIter)
    np.testing.assert_array_equal(images(ours), stock)


@pytest.mark.parametrize("options", [{"mirror": True, "scale": 0.5, **MOMENTS}, {"dtype": "int8"}])
def test_a_mean_image_is_subtracted_as_in_mxnet(mixed, tmp_path, options):
    mean = mx.nd.array(noise(24, 28).transpose(2, 0, 1) * 0.75)
    mx.nd.save(str(tmp_path / "mean.bin"), {"mean_img": mean})
    assert_same(**mixed, **options, mean_img=str(tmp_path / "mean.bin"))


def test_a_missing_mean_image_is_computed_and_saved_for_mxnet_too(mixed, tmp_path):
    ours, stock = str(tmp_path / "ours.bin"), str(tmp_path / "stock.bin")
    options = {**mixed, "batch_size": 3}
    centred = images(ImageRecordIter(**options, mean_img=ours))[: len(SIZES)]
    np.testing.assert_allclose(centred.mean(axis=0), 0, atol=1e-4)
    mx.io.ImageRecordIter(**{**options, "path_imgidx": ""}, mean_img=stock)
    np.testing.assert_allclose(*(mx.nd.load(it)["mean_img"].asnumpy() for it in (ours, stock)))
    assert_same(**mixed, mean_img=ours)
