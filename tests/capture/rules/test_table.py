"""The tables are complete, and tracing and deferring know the same calls."""

import random
import typing

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, image, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from batchload.capture.deferred.compute import VARYING
from batchload.capture.deferred.evaluate import EVALUATORS
from batchload.fusion import rules as fusion
from batchload.graph import operations as op
from batchload.steps.batch_passes import PASSES
from tests.capture.deferred.support import assert_invisible, is_real, rows_of
from tests.capture.support import assert_like_gluon, gluon_batches, ragged_dataset
from tests.helpers import assert_same, image_dataset, resize_tolerance

needs_rotate = pytest.mark.skipif(not hasattr(G, "Rotate"), reason="this MXNet has no Rotate")


def test_every_operation_is_in_every_table():
    operations = set(typing.get_args(op.Operation))
    assert set(fusion._RULES) | set(PASSES) == operations
    on_one_sample = set(fusion._RULES) - {op.Branch, op.Check}
    assert set(EVALUATORS) == set(VARYING) == on_one_sample
    for cls, names in VARYING.items():
        assert set(names) <= set(getattr(cls, "_fields", ()))


OFFSETS = [3, 5, 7]
PURE = [
    "255 - x",
    "x * 3 + 1",
    "x / 4",
    "x % 7",
    "x.astype('int32') * 1000 - nd.array(OFFSETS, dtype='int32')",
    "x.astype('float16')",
    "x.astype('float32') ** 2",
    "1 / (x.astype('float32') + 1)",
    "nd.sqrt(x.astype('float32'))",
    "nd.floor(x.astype('float32') / 3)",
    "nd.maximum(x, 100)",
    "x.clip(10, 200)",
    "-x.astype('float32')",
    "nd.tile(x, (2, 1, 1))",
    "nd.repeat(x, 2, axis=1)",
    "x.flatten()",
    "x[2:7, 1:5, ::-1]",
    "nd.flip(x, 1).T",
    "image.copyMakeBorder(x, 1, 2, 3, 4, type=4)",
    "image.copyMakeBorder(x, 1, 2, 3, 4, values=(1, 2, 3))",
    "image.imresize(x, 7, 5)",
    "nd.image.crop(x, 1, 2, 4, 5)",
    "nd.image.flip_left_right(x)",
    "nd.image.flip_top_bottom(x)",
    "nd.image.resize(x, 4, keep_ratio=True)",
    "nd.image.normalize(nd.image.to_tensor(x), (0.1, 0.2, 0.3), 0.5)",
    "nd.image.adjust_lighting(x, alpha=(0.1, -0.2, 0.3))",
]


PURE_IN_NUMPY_MODE = [
    "255 - x",
    "x * 3 + 1",
    "x / 255",
    "x % 7",
    "(x.astype('float32') - mx.np.array(OFFSETS)) / mx.np.array(OFFSETS)",
    "mx.np.sqrt(x.astype('float32'))",
    "mx.np.flip(x, 1).T",
    "mx.np.moveaxis(x, 2, 0)",
    "x.reshape(-1, 3)",
    "x[2:7, 1:5, ::-1]",
    "image.imresize(x, 7, 5)",
    "mx.npx.image.normalize(mx.npx.image.to_tensor(x), (0.1, 0.2, 0.3), 0.5)",
]


@pytest.mark.parametrize("text", PURE)
def test_a_pure_call_is_both_traced_and_deferred(text):
    assert_traced_and_deferred(text)


@pytest.mark.parametrize("text", PURE_IN_NUMPY_MODE)
def test_in_numpy_mode_too(np_mode, text):
    assert_traced_and_deferred(text)


def assert_traced_and_deferred(text):
    function, are_real = eval(f"lambda x: {text}"), []

    def opaque(x):
        result = function(x)
        are_real.append(is_real(result))
        return result

    assert_like_gluon(image_dataset().transform_first(function), vectorize="require")
    dataset = image_dataset().transform_first(opaque)
    batches = list(DataLoader(dataset, 5))
    assert are_real == [False] * 12
    assert_same(batches, gluon_batches(dataset))


@pytest.mark.parametrize("text", [text for text in PURE if "image." in text])
def test_image_operators_are_traced_on_many_sizes(text):
    resized = eval(f"lambda x: nd.image.resize({text}, 6, interp=0)")
    dataset = ragged_dataset([(8, 6), (10, 8), (12, 6), (8, 10), (14, 12)])
    function = (
        resized
        if "to_tensor" not in text
        else eval(f"lambda x: {text.replace('(x)', '(nd.image.resize(x, 6))')}")
    )
    assert_like_gluon(dataset.transform_first(function))


COLOURS = {
    "brightness": lambda: G.RandomBrightness(0.6),
    "contrast": lambda: G.RandomContrast(0.6),
    "saturation": lambda: G.RandomSaturation(0.6),
    "hue": lambda: G.RandomHue(0.4),
    "lighting": lambda: G.RandomLighting(0.5),
}


@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", COLOURS)
def test_colour_operators_draw_what_mxnet_draws(name, dtype, is_read):
    steps = G.Compose([G.Cast(dtype), COLOURS[name](), G.RandomFlipLeftRight(), G.ToTensor()])

    def function(x):
        random.random()
        return steps(x).asnumpy() if is_read else steps(x)

    loader = assert_invisible(
        lambda: image_dataset(16, height=40, width=30).transform_first(function), 8
    )
    assert rows_of(loader, "deferred, fused") and bool(rows_of(loader, "at once")) == is_read


@pytest.mark.parametrize("statement", ["x / 0", "7 / (x * 0)", "x / nd.zeros(3, dtype='uint8')"])
def test_a_probe_never_divides_integers_by_zero(statement):
    function = eval(
        f"lambda x: {statement} if x.shape[0] == 99 or random.random() > 1 else 200 / (x / 2 + 1)"
    )
    assert_invisible(lambda: image_dataset().transform_first(function))


def flat_images(*shape):
    values = np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1) * 37 + 89
    return gluon.data.ArrayDataset(nd.array(np.broadcast_to(values, (4, *shape))), np.arange(4))


def resized_floats(x):
    return image.imresize(x, 47, 41, 2)


def drawing(function):
    return lambda x: function(x) if random.random() < 2 else x


ROUNDINGS = {
    "cast": lambda x: x.astype("uint8"),
    "floor": nd.floor,
    "half": lambda x: x.astype("float16"),
    "Block": G.Cast("int32"),
}


@pytest.mark.parametrize("way", [lambda function: function, drawing], ids=["pure", "opaque"])
@pytest.mark.parametrize("name", ROUNDINGS)
def test_no_rounding_difference_becomes_another_integer(name, way):
    dataset = flat_images(33, 29, 3).transform_first(way(resized_floats))
    assert_invisible(lambda: dataset.transform_first(ROUNDINGS[name]))
    assert_invisible(lambda: dataset, tolerance=resize_tolerance(47))


@needs_rotate
@pytest.mark.parametrize("name", ROUNDINGS)
def test_nor_after_a_rotation(name):
    dataset = flat_images(3, 32, 32).transform_first(G.Rotate(30, zoom_in=True))
    assert_invisible(lambda: dataset.transform_first(ROUNDINGS[name]))


@needs_rotate
def test_a_random_rotation_before_a_cast_keeps_its_draws_and_mxnets_bytes():
    angles = []

    class Angle(T.Transform):
        def draw(self, rng, shape):
            rng.coin()  # whether it rotates
            angles.extend(rng.uniform(-40, 40).tolist())

        def apply_batch(self, images, params):
            return images

    dataset = flat_images(3, 32, 32)
    list(DataLoader(dataset.transform_batch(Angle()), 4, seed=2))
    steps = G.Compose([G.RandomRotation((-40, 40)), G.Cast("uint8")])
    ((actual, _),) = DataLoader(dataset.transform_first(steps), 4, seed=2)
    expected = [mx.image.imrotate(dataset[row][0], angles[row]) for row in range(4)]
    assert_same(actual, nd.stack(*expected).astype("uint8"))


class Looked(gluon.data.Dataset):
    def __init__(self, images, function):
        self.images, self.function = images, function

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.function(self.images[index])


def attached(images, function):
    return gluon.data.SimpleDataset(images).transform(function)


WAYS = {
    "recognised": attached,
    "at random": lambda images, change: attached(images, G.RandomApply(change, 1)),
    "traced": lambda images, change: attached(images, lambda x: change(x)),
    "deferred": lambda images, change: attached(images, lambda x: [random.random(), change(x)][1]),
    "looked up": Looked,
}


@needs_rotate
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rotates", [True, False])
def test_a_cast_in_the_batchify_fn_sees_mxnets_floats(way, rotates):
    def to_integers(samples):
        return (nd.stack(*samples) * 2**24).astype("int32")

    shape = (8, 3, 30, 42) if rotates else (8, 30, 42, 3)
    images = nd.array(np.random.RandomState(0).rand(*shape))
    dataset = WAYS[way](images, G.Rotate(30) if rotates else G.Resize((21, 15)))
    expected = list(gluon.data.DataLoader(dataset, 4, batchify_fn=to_integers))
    assert_same(list(DataLoader(dataset, 4, batchify_fn=to_integers)), expected)


@needs_rotate
def test_a_comparison_sees_mxnets_floats():
    masks, rotate = nd.full((8, 3, 20, 20), 200 / 255), G.Rotate(30)
    masks[:4] = 0  # on which a trace agrees with the code
    dataset = Looked(masks, lambda mask: rotate(mask) >= 200 / 255)
    assert_same(list(DataLoader(dataset, 4)), list(gluon.data.DataLoader(dataset, 4)))
