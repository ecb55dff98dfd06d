"""Generated programs give Gluon's batches, errors and side effects.

A program is a list of statements on two variables. Draws choose among them as it runs, so the
samples of one batch take different ways.
"""

import copy
import pickle
import random

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import gluon, image, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader, batchify
from tests.capture.deferred.support import Calls, seeded
from tests.helpers import WINDOWS, assert_same, random_images


class Centred(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return (127.5 - F.cast(x, "float32")).swapaxes(0, 1) * (1 / 128)


def hybridized(block):
    block.hybridize()
    return block


def part(size):
    start = random.randrange(max(size - 1, 1))
    return slice(start, random.randint(start + 1, size))


def even(x):
    """MXNet's random flips leave the middle line of an odd size uninitialised."""
    return image.imresize(x, 48, 40, 0)


def exact_interpolation(x):
    """Nearest or bilinear. The Windows wheel rounds the second in its own way for floats."""
    return random.randrange(2) * (x.dtype == np.uint8 or not WINDOWS)


def floats(x):
    return x.astype("float32", copy=False)


MODULES = {"np": np, "copy": copy, "pickle": pickle}
STATEMENTS = [
    # Values
    "x = x.astype('float32')",
    "x = floats(x).clip(0, 255).astype('uint8')",
    "x = x.astype(np.float64).astype('float32')",
    "x = floats(x) / 255",
    "x = 3 - x * random.uniform(0.5, 2)",
    "x = x + 1.5",
    "x = floats(x) - nd.array([0.5, 20, 3])",
    "x = floats(x) / mean",
    "x = floats(x) * nd.array(random.choice([['1', '2.5', '3'], ['1', 'two', '3']]))",
    "x = floats(x) * floats(y)",
    "x = floats(x) + nd.sum(floats(x) * mean, axis=2, keepdims=True)",
    "x = nd.array(x, dtype='float32')",
    "x = image.color_normalize(floats(x), mean, nd.array([2.0]))",
    "x = image.ColorJitterAug(0.3, 0.3, 0.3)(floats(x))",
    "x = image.LightingAug(0.1, np.ones(3), np.eye(3))(floats(x))",
    "x = G.Normalize((0.4, 0.5, 0.6), 0.25)(G.ToTensor()(x)).transpose((1, 2, 0))",
    "x = tail(x).transpose((1, 2, 0))",
    "x = centred(x)",
    "x = G.RandomBrightness(0.3)(x)",
    # Geometry
    "x = x[part(x.shape[0]), part(x.shape[1])]",
    "x = x[part(x.shape[0])]",
    "x = x[:, ::-1]",
    "x = x[..., ::-1]",
    "x = x[::2, 1:, :]",
    "x = x[:500, :]",
    "x = nd.flip(x, axis=random.randrange(3))",
    "x = G.RandomFlipLeftRight()(even(x))",
    "x = G.RandomFlipTopBottom()(even(x))",
    "x = image.imresize(x, random.randint(20, 60), 44, exact_interpolation(x))",
    "x = image.resize_short(x.astype('uint8'), 30, random.randrange(5))",
    "x = G.Resize(36, keep_ratio=True, interpolation=0)(x)",
    "x = image.random_crop(x, (24, 20), 0)[0]",
    "x = image.copyMakeBorder(x, 1, random.randrange(4), 0, 3, type=random.choice([0, 1, 4]))",
    "x = image.copyMakeBorder(x, 2, 2, 2, 2, values=(1, 2, 3))",
    "x = image.copyMakeBorder(floats(x) / 5, 3, 0, 1, 2, value=random.choice([0, 0.1]))[2:] - mean",
    "x = nd.slice_axis(x, 1, 1, None)",
    "x = nd.concat(x, x[:, ::-1], dim=1)",
    "x = nd.stack(x, x)[1]",
    "x = x.expand_dims(0).squeeze(0)",
    "x = x.reshape((0, -1)).reshape(x.shape)",
    # Aliases and writes
    "y = x",
    "y = x.copy()",
    "y = x[part(x.shape[0])]",
    "y = x[:, :x.shape[1]]",
    "y = x.reshape((-1, 1, 3))",
    "x, y = y, x",
    "x *= 2",
    "y += 1",
    "x -= mean",
    "x[0] = 7",
    "y[0, 0, 1] = 9",
    "x[:] = x * 2",
    "x[:, :1] = x[:, -1:]",
    "nd.abs(x, out=x)",
    "mean[:] = random.randint(1, 9)",
    "pixels[:] = 0",
    # Reads, escapes and errors
    "log.append(x.asnumpy().sum())",
    "x = nd.array(x.asnumpy()[::-1], dtype=x.dtype)",
    "log.append(repr(y[0, 0]))",
    "log.append(x[0, 0, 0].asscalar())",
    "log.append((x.shape, x.dtype, x.context, len(y), isinstance(x, nd.NDArray), type(x) == kind))",
    "x = pickle.loads(pickle.dumps(x))",
    "y = copy.deepcopy(x)",
    "log.append(x)",
    "log.append(y)",
    "[each.__iadd__(1) for each in log[-1:] if isinstance(each, nd.NDArray)]",
    "x = image.imread('missing.jpg')",
    "x = x[1000]",
    "x = x.reshape((7, 11, 13))[:, :, :3]",  # MXNet 1.7 lets it drop the rest
    "x = nd.transpose(x, (0, 1))",
]

_LEGACY_ONLY = "nd. MakeBorder Aug( asscalar context reshape((0 centred expand_dims".split()
NUMPY_MODE_STATEMENTS = [
    *(text for text in STATEMENTS if not any(word in text for word in _LEGACY_ONLY)),
    "x = x / 255",
    "x = x * 0.5",
    "x = -x",
    "x = 7 / (x + 1)",
    "x = x - mean",
    "x /= 3",
    "x = x % 7 + mx.np.abs(x) ** 2",
    "x = mx.np.sqrt(floats(x).clip(0, 255)).round()",
    "x = mx.np.maximum(x, 100)",
    "x = x.astype('float32', order='C')",
    "x = mx.np.array(x)",
    "x = mx.np.array(x, dtype='float32')",
    "x = mx.np.array(x.asnumpy().astype(random.choice(['uint8', 'float64', 'int32'])))",
    "x = floats(x) - mx.np.array([0.5, 20, 3])",
    "x = mx.np.flip(x, random.choice([0, 1, 2, None, (0, 1)]))",
    "x = mx.np.moveaxis(x, 0, 1)",
    "x = mx.np.rot90(x)",
    "x = mx.np.stack([x, x])[1]",
    "x = mx.np.concatenate([x, x[:, ::-1]], axis=1)",
    "x = mx.np.expand_dims(x, 0).squeeze()",
    "x = x.T.transpose(2, 1, 0).swapaxes(0, 1)",
    "x = x.transpose(-2, 0, 2)",
    "x = x.reshape(-1, 3).reshape(x.shape)",
    "x = x.reshape(0, -1)",
    "x = x[:, :, 0][:, :, None].repeat(3, 2)",
    "x = numpy_centred(x)",
    "x = image.copyMakeBorder(x.as_nd_ndarray(), 1, 2, 0, 3).as_np_ndarray()",
    "y = x.as_nd_ndarray().as_np_ndarray()",
    "x.as_nd_ndarray().__imul__(2)",
    "log.append(x.as_nd_ndarray()[0, 0, 0].shape)",
    "log.append(x[0, 0][0].item())",
    "log.append((x.shape, x.dtype, x.ctx, len(y), x[0, 0, 0].shape, str(type(x[1:]))))",
    "x = nd.flip(x, 1)",
    "x = mx.np.array(x.as_nd_ndarray())",
]


class NumpyCentred(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return F.np.swapaxes(127.5 - F.npx.cast(x, "float32"), 0, 1) / 128


def dataset_for(program, log):
    library = mx.np if mx.util.is_np_array() else nd
    images, mean = random_images(6, 56, 64), library.array([1, 2, 4])
    tail = G.Compose([G.ToTensor(), G.Normalize(0.5, (1, 2, 3))])
    names = {**globals(), **MODULES, "kind": nd.NDArray, "log": log, "mean": mean, "tail": tail}
    names["centred"] = hybridized(Centred())
    names["numpy_centred"] = hybridized(NumpyCentred())
    compiled = [(compile(text, text, "exec"), chance) for text, chance in program]

    def sample(index):
        pixels = images[index].copy()
        x = library.array(pixels, dtype="uint8")
        own = {**names, "x": x, "y": x * 1, "pixels": pixels}
        for code, chance in compiled:
            try:
                if random.random() < chance:
                    exec(code, own)
            except (mx.MXNetError, ValueError, IndexError, TypeError, NotImplementedError) as error:
                log.append(type(error))
        return own["x"].astype("float32"), own["y"], even(own["x"].astype("float32"))

    return Calls(sample, len(images))


def listed(batches):
    return [[list(field) for field in batch] for batch in batches]


def programs_of(statements):
    chances = st.sampled_from([1, 1, 0.5])
    return st.lists(st.tuples(st.sampled_from(statements), chances), min_size=4, max_size=12)


def assert_like_gluon(program):
    logs = [], []
    theirs, ours = (dataset_for(program, log) for log in logs)
    joined = batchify.Tuple(batchify.List(), batchify.List(), batchify.Stack())
    expected, *draws = seeded(lambda: [list(zip(*[theirs[index] for index in range(6)]))])
    actual, *our_draws = seeded(lambda: list(DataLoader(ours, 6, batchify_fn=joined)))
    assert_same(listed(actual), listed(expected))
    assert_same(*logs)
    assert our_draws == draws


@pytest.mark.parametrize("first", ["pass", "x = floats(x)"])
def test_each_statement(either_mode, first):
    for statement in NUMPY_MODE_STATEMENTS if either_mode == "np" else STATEMENTS:
        assert_like_gluon([(first, 1), (statement, 1)])


@settings(max_examples=80)
@given(programs_of(STATEMENTS))
def test_programs(program):
    assert_like_gluon(program)


@given(programs_of(NUMPY_MODE_STATEMENTS))
def test_programs_in_numpy_mode(np_mode, program):
    assert_like_gluon(program)
