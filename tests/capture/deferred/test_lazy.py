"""Nothing that the user's code can ask tells a lazy array from a real one."""

import copy
import linecache
import math
import pickle
import random
import sys
import threading

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, image, nd

from batchload import DataLoader
from batchload.bridge import patches
from batchload.capture.deferred import lazy
from tests.capture.deferred.support import Calls, assert_invisible, is_real
from tests.helpers import assert_same, image_dataset, random_images

REAL = nd.ones(3)
QUESTIONS = [
    "type(x) is nd.NDArray",
    "x.__class__ is nd.NDArray",
    "isinstance(REAL, type(x))",
    "{nd.NDArray: 1}.get(type(x))",
    "type(x).__mro__ == type(REAL).__mro__",
    "x.writable",
    "hasattr(x, 'no_such_thing'), hasattr(x, '__dict__')",
    "x.stype, x.context, getattr(x, 'ctx', None), x.dtype, x.shape, x.size, x.ndim, len(x)",
    "x.grad",
    "x.handle.value is None",
    "x[:] is x, x.astype('float32', copy=False) is x, x.as_in_context(mx.cpu()) is x",
    "repr(x[0, 0]), str(type(x))",
    "sys.getsizeof(x)",
    "type(copy.copy(x)), type(pickle.loads(pickle.dumps(x)))",
    "x.as_np_ndarray().sum().item()",
    "x.detach().asnumpy().tolist()",
]
NAMES = {"copy": copy, "pickle": pickle, "sys": sys, **globals()}


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_late_question_gets_the_real_arrays_answer(question):
    answers = []

    def function(x, label):
        x = x.astype("float32") / 2
        if label == 10:
            answers.append((is_real(x), eval(question, {**NAMES, "x": x})))
        return x, label

    assert_invisible(lambda: image_dataset().transform(function))
    (was_real, expected), (is_still_real, actual) = answers
    assert (was_real, is_still_real, actual) == (True, False, expected)


def test_a_scope_of_numpy_shapes():
    def function(x):
        with mx.util.np_shape(True):
            inside = x[0, 0, 0].ndim
        return x, inside, x[0, 0, 0].ndim + 0 * random.random()

    assert_invisible(lambda: gluon.data.SimpleDataset(image_dataset()._data[0]).transform(function))


def test_gradients_of_arrays_that_were_lazy_or_constant_before():
    def function(index):
        gain, x = nd.ones(3) * 2, nd.array(random_images(1, seed=index)[0])
        gain.wait_to_read()
        x = x - gain
        gain.attach_grad(), x.attach_grad()
        with autograd.record():
            loss = ((x * gain)[1:] / 2).sum()
        loss.backward()
        return x.grad, gain.grad, is_real(x + 1)

    batches = list(DataLoader(Calls(function), 4))
    expected = list(DataLoader(Calls(function), 4, vectorize=False))
    assert_same([batch[:2] for batch in batches], [batch[:2] for batch in expected])
    assert not batches[0][2].asnumpy().any()  # deferring goes on after the block


def test_another_thread_can_use_and_change_a_lazy_array():
    def function(x):
        x = x.astype("float32") + random.randrange(2)
        thread = threading.Thread(target=lambda: x[1:].__imul__(x.shape[0]))
        thread.start(), thread.join()
        return x * 2

    assert_invisible(lambda: image_dataset().transform_first(function))


def test_an_array_minus_its_own_row():
    def function(x):
        x = x.astype("float32") + random.randrange(2)
        before = x.asnumpy()
        x -= x[0].copy()
        assert_same(x.asnumpy(), before - before[0])
        return x

    assert_invisible(lambda: image_dataset().transform_first(function))


@pytest.mark.parametrize("mode", [1, 4])
@pytest.mark.parametrize("sides", [(0, 0, 1, 23), (19, 1, 0, 2), (3, 3, 3, 3)])
@pytest.mark.parametrize("size", [1, 2, 6])
def test_borders_wider_than_the_image(size, sides, mode):
    def function(x):
        return image.copyMakeBorder(x[:size, :size], *sides, type=mode).asnumpy()

    assert_invisible(lambda: image_dataset().transform_first(function))


@pytest.mark.parametrize("seed", [None, 0])
def test_an_interrupt_at_any_line_leaves_mxnet_as_it_was(seed):
    """Each run is interrupted one line of batchload's later than the run before."""
    owners = [mx.base._LIB, mx.nd.register, mx.nd.utils, nd.NDArray, gluon.HybridBlock]
    kept = []

    def function(index):
        kept.append(nd.array([index]) * 2)
        return kept[-1] + 1

    def ours():
        values = [value for owner in owners for value in list(vars(owner).values())]
        codes = [getattr(getattr(it, "fget", it), "__code__", None) for it in values]
        return sum("batchload" in getattr(code, "co_filename", "") for code in codes)

    def interrupt(frame, event, argument):
        nonlocal lines_left
        if frame.f_code.co_filename != patches.__file__:
            return None
        # Python takes no signal between the end of a `with` block and its lock's release.
        text = linecache.getline(patches.__file__, frame.f_lineno)
        lines_left -= event == "line" and not text.lstrip().startswith("with ")
        if lines_left < 0:
            lines_left = math.inf
            raise KeyboardInterrupt
        return interrupt

    loader = DataLoader(Calls(function, 1), 1, seed=seed)
    list(loader)
    before, outer, interrupts = ours(), sys.gettrace(), 0
    while True:
        lines_left = 3 * interrupts
        try:
            sys.settrace(interrupt)
            list(loader)
            break
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.settrace(outer)
        assert ours() == before
    assert interrupts > 100
    assert {float(np.sum(array.asnumpy())) for array in kept} == {0}


@pytest.mark.parametrize("side", [4, 160])
@pytest.mark.parametrize("write", ["store[row][:] = 7", "store[row][:] = zeros", "store[row] *= 2"])
@pytest.mark.parametrize("is_list", [False, True])
def test_a_later_write_to_the_dataset_changes_no_result(side, write, is_list):
    def make():
        zeros = np.zeros((side, side, 3), np.float32)
        store = nd.array(np.random.RandomState(0).rand(8, side, side, 3))
        store = [each.copy() for each in store] if is_list else store

        def refresh(x, row):
            result = x / 255
            exec(write, {"store": store, "row": row, "zeros": zeros})
            return result

        return gluon.data.ArrayDataset(store, list(range(8))).transform(refresh)

    assert_invisible(make)


def test_an_inner_loader_may_compute_on_the_outer_ones_arrays():
    def outer(row):
        x = nd.array(np.full((4, 4, 3), row)) * 2
        kept = []
        inner = Calls(lambda at: kept.append(x + at) or kept[-1][1:], 2)
        (batch,) = DataLoader(inner, 2)
        return batch, kept[0] * kept[1]

    assert_invisible(lambda: Calls(outer))


def test_a_hybridized_block_may_leave_a_shape_to_be_inferred():
    class Plus(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return F.elemwise_add(x, F.ones((0, 0, 0)))

    def make():
        block = Plus()
        block.hybridize()
        return Calls(lambda row: block(nd.array(np.full((4, 4, 3), row))))

    assert_invisible(make)


def test_an_error_computes_no_sample_that_was_waiting(monkeypatch):
    def sample(row):
        if row == 7:
            raise KeyError(row)
        return nd.array(np.ones((4, 4, 3))) * row

    computed, evaluate = [], lazy.evaluate
    monkeypatch.setattr(lazy, "evaluate", lambda expr: computed.append(expr) or evaluate(expr))
    with pytest.raises(KeyError):
        list(DataLoader(Calls(sample), 8))
    assert len(computed) <= 1


def test_a_kept_array_that_cannot_be_computed_leaves_mxnet_unpatched(monkeypatch):
    def out_of_memory(expr):
        raise MemoryError

    kept = []
    monkeypatch.setattr(lazy, "_real_array", out_of_memory)
    with pytest.raises(MemoryError):
        list(DataLoader(Calls(lambda row: kept.append(nd.array([row, 1])) or row), 4))
    assert "handle" not in vars(nd.NDArray)
    assert [array.handle.value is None for array in kept] == [False] * 4


def test_a_crop_of_a_large_real_array_is_its_own():
    def make():
        scene = nd.array(np.random.RandomState(0).rand(400, 300, 3))

        def sample(row):
            crop = nd.image.crop(scene, row, 2 * row, 8, 6)
            scene[:] *= 2
            return crop / 255, image.fixed_crop(scene, 1, row, 4, 4)

        return Calls(sample)

    assert_invisible(make)


@pytest.mark.parametrize("side", [33, 1101])
@pytest.mark.parametrize(
    "call, channels, expected",
    [
        (nd.image.flip_left_right, 3, np.fliplr),
        (nd.image.flip_top_bottom, 1, np.flipud),
        (lambda x: nd.image.random_hue(x, 0.5, 1.5), 1, np.copy),
        (lambda x: nd.image.random_lighting(x, 9), 1, np.copy),
        (lambda x: nd.image.adjust_lighting(x, (9, 9, 9)), 1, np.copy),
        (lambda x: nd.image.random_color_jitter(x, 0, 0, 0, 0), 3, np.copy),
        (lambda x: nd.image.random_color_jitter(x, 0, 0, 0, 0.5), 1, np.copy),
    ],
)
def test_no_pixel_is_left_uninitialised_at_any_size(side, call, channels, expected):
    pixels = np.random.RandomState(0).randint(0, 256, (side, side, channels), np.uint8)
    real = nd.array(pixels, dtype="uint8")
    (batch,) = DataLoader(Calls(lambda row: call(real), 2), 2)
    assert (batch.asnumpy() == expected(pixels)).all()


@pytest.mark.parametrize("axis, name", [(0, "top_bottom"), (1, "left_right")])
def test_a_random_flip_of_a_large_real_array_keeps_its_middle_line(axis, name):
    pixels = np.random.RandomState(0).randint(0, 256, (1101, 1101, 1), np.uint8)
    real, flip = nd.array(pixels, dtype="uint8"), getattr(nd.image, f"random_flip_{name}")
    (batch,) = DataLoader(Calls(lambda row: flip(real), 8), 8, seed=0)
    ways = [pixels.tobytes(), np.flip(pixels, axis).tobytes()]
    assert {sample.tobytes() for sample in batch.asnumpy()} == set(ways)
