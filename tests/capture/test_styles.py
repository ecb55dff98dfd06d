"""Pipelines in the styles that scripts use, against Gluon's loader."""

import functools

import mxnet as mx
import numpy as np
import PIL.Image
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from tests.capture.support import (
    assert_like_gluon,
    gluon_batches,
    numpy_dataset,
    ragged_dataset,
)
from tests.helpers import assert_same, epochs, image_dataset, mx_array, random_images

MEAN, STD = (0.49, 0.48, 0.45), (0.2, 0.25, 0.3)
SIZES = [(8 + n % 5, 7 + n * 3 % 7) for n in range(12)]


def assert_like_the_loader(dataset, tolerance=0.0):
    ours = DataLoader(dataset, 5, True, vectorize="require")
    assert_same(epochs(ours), epochs(gluon.data.DataLoader(dataset, 5, True)), tolerance)


class Digits(gluon.data.vision.MNIST):
    def _get_data(self):
        self._data = mx_array(random_images(12, 28, 28, 1))
        labels = np.arange(12, dtype=np.int32)
        self._label = mx_array(labels) if mx.util.is_np_array() else labels


def test_the_script_that_started_it(tmp_path):
    def to_chw(data):
        return nd.moveaxis(data, 2, 0).astype("float32") / 255

    assert_like_the_loader(Digits(str(tmp_path)).transform_first(to_chw))


def test_flatten_and_scale_as_the_datasets_transform(either_mode, tmp_path):
    def flatten(data, label):
        return data.reshape((-1,)).astype(np.float32) / 255, label.astype(np.float32)

    assert_like_the_loader(Digits(str(tmp_path), transform=flatten))


def test_to_tensor_and_normalize(either_mode):
    compose = G.Compose([G.ToTensor(), G.Normalize(MEAN, STD)])
    assert_like_the_loader(image_dataset().transform_first(compose))


def test_resize_and_to_tensor(either_mode, tmp_path):
    compose = G.Compose([G.Resize(40), G.ToTensor()])
    assert_like_the_loader(Digits(str(tmp_path)).transform_first(compose))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_gans_resize_transpose_scale_and_tile(either_mode, channels):
    library = mx.np if either_mode == "np" else nd

    def prepare(data, label):
        data = mx.image.imresize(data, 16, 16)
        data = library.transpose(data, (2, 0, 1))
        data = data.astype(np.float32) / 128 - 1
        if data.shape[0] == 1:
            data = library.tile(data, (3, 1, 1))
        return data, label

    assert_like_the_loader(image_dataset(channels=channels).transform(prepare))


def test_a_label_cast(either_mode, tmp_path):
    digits = Digits(str(tmp_path))
    assert_like_the_loader(digits.transform(lambda data, label: (data, np.float32(label))))


def test_bytes_divide_by_the_rules_of_their_library():
    for dataset, dtype in ((image_dataset(), np.uint8), (numpy_dataset(), np.float64)):
        loader = assert_like_gluon(dataset.transform_first(lambda x: x / 255))
        assert next(iter(loader))[0].dtype == dtype


def scaled(x, by=2.0, *, shift=0.0):
    return x.astype("float32") * by + shift


def scaled_in_place(x):
    x = x.astype("float32")
    same = x
    x /= 255
    x -= 0.5
    return same


def powered(x):
    x = x.astype("float32")
    before = x
    x **= 2  # in place for NumPy, but a new array for MXNet
    return before


def looped(x):
    for step in [n * 2 for n in range(3)]:
        x = x + step
    return x


class Scaler:
    offset = 1

    def __init__(self, by):
        self.by = by

    @property
    def factor(self):
        return self.by / 2

    @classmethod
    def shifted(cls, x):
        return x + cls.offset

    def __call__(self, x):
        return x if self.by is None else self.shifted(scaled(x, self.factor))


ON_ANY_FAMILY = {
    "partial": functools.partial(scaled, by=0.5, shift=1),
    "helper": lambda x: scaled(scaled(x), shift=-3),
    "object": Scaler(3),
    "idle object": Scaler(None),
    "method": Scaler(3).shifted,
    "in place": scaled_in_place,
    "power": powered,
    "shape": lambda x: x.reshape((x.shape[0] * x.shape[1], x.shape[2])),
    "slices": lambda x: x[1:-1, ::2, 0:2],
    "channels": lambda x: x[:, :, [2, 1, 0]],
    "dtype branch": lambda x: x.astype("float32") if x.dtype == np.uint8 else x,
    "class branch": lambda x: x + 1 if isinstance(x, np.ndarray) else x + 2,
    "loop": looped,
}


@pytest.mark.parametrize("function", ON_ANY_FAMILY.values(), ids=ON_ANY_FAMILY)
def test_functions_on_every_family(either_mode, function):
    assert_like_gluon(image_dataset().transform_first(function))
    assert_like_gluon(numpy_dataset().transform_first(function))


def test_constant_arrays(either_mode):
    mean, std = mx_array(np.float32(MEAN)), mx_array(np.float32(STD).reshape(3, 1, 1))
    image = mx_array(random_images(1, seed=3)[0].astype(np.float32))
    one = mx_array(np.full((1, 1, 1), 3, np.float32))
    for function in (
        lambda x: (x.astype("float32") / 255 - mean).transpose((2, 0, 1)) / std,
        lambda x: x.astype("float32") - image,
        lambda x: (x.astype("float32") * one).reshape((-1,)),
        lambda x: mx.image.color_normalize(x.astype("float32"), mean * 255, std.reshape((3,))),
    ):
        assert_like_gluon(image_dataset().transform_first(function))


IMAGE_FUNCTIONS = {
    "imresize": lambda x: mx.image.imresize(x, 5, 9),
    "cubic": lambda x: mx.image.imresize(x, 5, 9, interp=2),
    "short side": lambda x: mx.image.center_crop(mx.image.resize_short(x, 12), (10, 8))[0],
    "enlarging crop": lambda x: mx.image.center_crop(x, (20, 16), 1)[0],
    "fixed crop": lambda x: mx.image.fixed_crop(x, 1, 2, 4, 3),
    "operators": lambda x: nd.image.normalize(nd.image.to_tensor(nd.image.resize(x, 4)), MEAN, STD),
    "channel branch": lambda x: mx.image.imresize(x if x.shape[2] == 3 else -x, 4, 4),
    "block": lambda x, block=G.Resize(4): block(x) + 1,  # noqa: B008
}


@pytest.mark.parametrize("function", IMAGE_FUNCTIONS.values(), ids=IMAGE_FUNCTIONS)
def test_image_functions_on_one_size_and_on_many(function):
    assert_like_gluon(image_dataset().transform_first(function))
    assert_like_gluon(ragged_dataset(SIZES).transform_first(function))


def test_float_arithmetic_on_many_sizes():
    def prepare(x):
        return mx.image.imresize(mx.image.imresize(x, 9, 9).astype("float32") * 2, 4, 4)

    floats = ragged_dataset(SIZES).transform_first(lambda x: x.astype("float32"), lazy=False)
    assert_like_gluon(floats.transform_first(lambda x: prepare(x / 2)), tolerance=1e-3)


def test_the_box_of_a_centre_crop():
    def crop(x, y):
        x, (left, top, _, _) = mx.image.center_crop(x, (4, 2))
        return x, y + left * 10 + top

    assert_like_gluon(image_dataset().transform(crop))
    assert_like_gluon(ragged_dataset(SIZES).transform(crop), is_batched=False)


def test_more_fields_than_it_takes_and_none_shared(either_mode):
    def views(x, y):
        x = x.astype("float32") / 255
        return x, x, (x * 2, y + 1), 7, 0.5

    dataset = image_dataset().transform(views)
    first, second, *_ = next(iter(assert_like_gluon(dataset)))
    first[:] = -1
    assert second.asnumpy().min() >= 0


def test_dict_samples():
    images = random_images()
    samples = gluon.data.SimpleDataset([{"image": x, "label": y} for y, x in enumerate(images)])
    assert_like_gluon(samples.transform(lambda sample: (sample["image"] / 2, sample["label"])))


@pytest.mark.parametrize("batch_size", [1, 11])
def test_small_batches_stay_batched(batch_size):
    dataset = gluon.data.SimpleDataset(list(image_dataset()))
    dataset = dataset.transform_first(lambda x: x.reshape((-1,)))
    loader = assert_like_gluon(dataset, is_batched=None, batch_size=batch_size)
    assert "traced, batched" in str(loader.explain())


def test_sizes_that_vary_between_batches_are_not_traced_for_ever(monkeypatch):
    from batchload.capture import tracer

    traces, trace_stages = [], tracer.trace_stages
    monkeypatch.setattr(
        tracer, "trace_stages", lambda *args: traces.append(1) or trace_stages(*args)
    )
    dataset = ragged_dataset([(4 + n, 5) for n in range(30)])
    assert_like_gluon(dataset.transform_first(lambda x: x + 1), batch_size=1)
    assert len(traces) < 10


def test_photos_of_many_sizes(tmp_path):
    (tmp_path / "cats").mkdir()
    for number, size in enumerate(SIZES):
        picture = PIL.Image.fromarray(random_images(1, *size, seed=number)[0])
        picture.save(tmp_path / "cats" / f"{number:02}.png")
    photos = gluon.data.vision.ImageFolderDataset(str(tmp_path))
    mean = nd.array(MEAN)

    def prepare(x, y):
        x = mx.image.imresize(x.astype("float32") / 255 - mean, 4, 4, 0)
        return x.transpose((2, 0, 1)), np.float32(y)

    dataset = photos.transform(prepare)
    assert_like_gluon(dataset)
    (expected,) = gluon_batches(dataset, 12)
    damaged = tmp_path / "cats" / "00.png"
    damaged.write_bytes(damaged.read_bytes()[:60])
    loader = DataLoader(dataset, 12, on_error="skip", vectorize="require")
    with pytest.warns(RuntimeWarning, match="sample 0"):
        assert_same(list(loader), [[field[1:] for field in expected]])


def test_a_new_constant_or_shape_compiles_nothing():
    from numba.core import event

    def load(size, constant):
        compose = G.Compose([G.Resize(size + 3), G.ToTensor(), G.Normalize(constant, 2)])
        dataset = image_dataset(height=size).transform_first(compose)
        return list(DataLoader(dataset.transform_first(lambda x: x[:, ::2] * constant), 5))

    load(8, 0.5)
    with event.install_recorder("numba:compiler_lock") as recorder:
        load(13, 0.75)
    assert recorder.buffer == []


def test_our_transforms_under_transform_first_draw_as_under_transform_batch():
    compose = T.Compose([T.RandomCrop(4, pad=2), T.RandomFlipLeftRight(), T.ToTensor()])
    first, batch = (
        image_dataset().transform_first(compose),
        image_dataset().transform_batch(compose),
    )
    assert_same(list(DataLoader(first, 5, seed=1)), list(DataLoader(batch, 5, seed=1)))


def test_the_reference_is_gluons_loader():
    dataset = image_dataset().transform_first(scaled)
    assert_same(gluon_batches(dataset), list(gluon.data.DataLoader(dataset, 5)))


@pytest.mark.parametrize("form", [np.asarray, mx_array])
@pytest.mark.parametrize("size", [1, 2])
def test_a_large_mean_image(either_mode, form, size):
    values = np.random.RandomState(0).rand(4, 160, 160, 3).astype(np.float32)
    images, mean = form(values[:3]), form(values[3])
    dataset = gluon.data.ArrayDataset(images).transform(lambda x: (x - mean) * 2)
    assert_same(list(DataLoader(dataset, size, vectorize="require")), gluon_batches(dataset, size))


@pytest.mark.parametrize("same", [lambda x: x.astype("float32", copy=False), lambda x: x * 1])
def test_a_batch_of_one_large_sample_shares_no_memory_with_the_dataset(same):
    images = mx_array(np.ones((2, 160, 160, 3), np.float32))
    for batch in DataLoader(gluon.data.ArrayDataset(images).transform(same), 1):
        batch[:] = 0
    assert images.asnumpy().all()
