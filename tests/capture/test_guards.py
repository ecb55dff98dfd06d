"""Whatever a traced function captures may change, and the next batch shows it."""

import enum
import functools
import sys
import types

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from tests.capture.support import gluon_batches
from tests.helpers import assert_same, image_dataset

SHIFT = 1


def assert_shows_change(function, change, stays_batched=True):
    dataset = image_dataset(15).transform_first(function)
    loader = DataLoader(dataset, 5)
    batches, before = iter(loader), gluon_batches(dataset)
    assert_same(next(batches), before[0])
    assert loader.explain().batched
    change()
    after = gluon_batches(dataset)
    assert not np.array_equal(after[1][0].asnumpy(), before[1][0].asnumpy())
    assert_same(list(batches), after[1:])
    assert loader.explain().batched == stays_batched


def test_a_global(monkeypatch):
    module = sys.modules[__name__]
    assert_shows_change(lambda x: x + SHIFT, lambda: monkeypatch.setattr(module, "SHIFT", 2))


def test_a_global_that_comes_to_shadow_a_builtin(monkeypatch):
    def shadow():
        monkeypatch.setitem(globals(), "abs", lambda number: 9)

    assert_shows_change(lambda x: x + abs(-1), shadow)


def test_a_cell():
    shift = 1

    def change():
        nonlocal shift
        shift = 2

    assert_shows_change(lambda x: x + shift, change)


class Slotted:
    __slots__ = ("shift",)


class Mode(enum.Enum):
    TRAIN, TEST = 1, 2


@pytest.mark.parametrize("make", [types.SimpleNamespace, Slotted, lambda: type("Options", (), {})])
def test_an_attribute(make):
    options = make()
    options.shift = 1
    assert_shows_change(lambda x: x + options.shift, lambda: setattr(options, "shift", 2))


def test_an_attribute_that_comes_to_shadow_the_classs():
    options = type("Options", (), {"mode": Mode.TRAIN})()
    assert_shows_change(
        lambda x: x + 1 if options.mode == Mode.TRAIN else x,
        lambda: setattr(options, "mode", Mode.TEST),
    )


def test_items_of_containers():
    options = {"shifts": [1]}
    assert_shows_change(lambda x: x + options["shifts"][-1], lambda: options["shifts"].append(2))
    assert_shows_change(lambda x: x + options.get("more", 0), lambda: options.update(more=2))


def test_one_item_of_a_long_container():
    listed, keyed = [1] * 10_000, dict.fromkeys(range(10_000), 1)
    assert_shows_change(lambda x: x + listed[7], lambda: listed.__setitem__(7, 2))
    assert_shows_change(lambda x: x + listed[-1], lambda: listed.append(3))
    assert_shows_change(lambda x: x + keyed[7], lambda: keyed.update({7: 2}))
    assert_shows_change(lambda x: x + keyed.get(7, 5), lambda: keyed.pop(7))
    assert_shows_change(lambda x: x + 1 if 7 in keyed else x, lambda: keyed.update({7: 2}))


def test_items_that_the_code_does_not_read_may_change_at_every_step():
    settings = {"shift": 1, "step": 0}
    loader = DataLoader(image_dataset(15).transform_first(lambda x: x + settings["shift"]), 1)
    for _ in loader:
        settings["step"] += 1
    assert loader.explain().batched


def test_containers_that_are_read_whole():
    listed, keyed = [1, 2], {1: 1, 2: 2}
    assert_shows_change(lambda x: x + sum(listed), lambda: listed.__setitem__(1, 3))
    assert_shows_change(lambda x: x + sum(listed), lambda: listed.append(3))
    assert_shows_change(lambda x: x + sum(keyed.values()), lambda: keyed.update({2: 3}))
    assert_shows_change(lambda x: x + sum(keyed), lambda: keyed.update({5: keyed.pop(2)}))


@pytest.mark.parametrize("equal", [1.0, np.float64(1)])
def test_an_item_of_a_long_list_that_changes_only_its_type(equal):
    counts = [0] * 999 + [1]
    assert_shows_change(
        lambda x: x + 1 if isinstance(sum(counts), int) else x,
        lambda: counts.__setitem__(-1, equal),
    )


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda x: x[::-1]])
def test_the_last_value_of_an_array_in_any_layout(layout):
    scales = layout(np.ones((2, 3), np.float32))
    assert_shows_change(
        lambda x: x.astype("float32") * nd.array(scales)[1], lambda: scales.__setitem__((1, 2), 3)
    )


def test_the_values_of_arrays():
    ours, numpys = nd.ones(3), np.ones(3, np.float32)
    assert_shows_change(lambda x: x.astype("float32") * ours, lambda: ours.__iadd__(1))
    assert_shows_change(lambda x: x.astype("float32") * nd.array(numpys), lambda: numpys.fill(3))


def test_defaults_keywords_and_code():
    def shifted(x, by=1, *, more=0):
        return x + by + more

    partial = functools.partial(shifted, by=3)
    assert_shows_change(shifted, lambda: setattr(shifted, "__defaults__", (2,)))
    assert_shows_change(shifted, lambda: shifted.__kwdefaults__.update(more=1))
    assert_shows_change(shifted, lambda: setattr(shifted, "__kwdefaults__", {"more": 5}))
    assert_shows_change(partial, lambda: partial.keywords.update(by=4))
    other = (lambda x, by=1, *, more=0: x * by).__code__
    assert_shows_change(shifted, lambda: setattr(shifted, "__code__", other))


def test_a_method_that_is_replaced():
    class Shift:
        def __call__(self, x):
            return x + 1

    assert_shows_change(Shift(), lambda: setattr(Shift, "__call__", lambda self, x: x + 2))


def test_the_settings_of_stock_transforms():
    resize, normalize = G.Resize(4), G.Normalize([0.1, 0.2, 0.3], 1)
    assert_shows_change(resize, lambda: setattr(resize, "_size", 6))
    compose = T.Compose([G.ToTensor(), normalize])
    assert_shows_change(compose, lambda: normalize._mean.__setitem__(0, 0.5))


def test_a_compose_that_grows():
    for compose in (G.Compose([G.Resize(4)]), T.Compose([G.Resize(4)])):
        grow = functools.partial(compose.add, G.ToTensor())
        assert_shows_change(lambda x, compose=compose: compose(x), grow)


def test_a_hook_on_a_stock_transform():
    resize, seen = G.Resize(4), []
    batches = iter(DataLoader(image_dataset(15).transform_first(resize), 5))
    next(batches)
    resize.register_forward_hook(lambda *args: seen.append(1))
    list(batches)
    assert len(seen) == 10


def test_a_switch_to_code_that_cannot_be_batched():
    options = types.SimpleNamespace(is_plain=True)
    assert_shows_change(
        lambda x: x + 1 if options.is_plain else nd.array(x.asnumpy()[::-1]),
        lambda: setattr(options, "is_plain", False),
        stays_batched=False,
    )


def test_such_a_switch_is_not_left_to_workers_that_hold_the_old_value():
    options = types.SimpleNamespace(is_plain=True)
    dataset = gluon.data.SimpleDataset(np.ones((4, 2)))
    dataset = dataset.transform(lambda x: x if options.is_plain else x + x)
    dataset = dataset.transform_batch(T.Cast()).transform(lambda x: nd.sort(x))
    with DataLoader(dataset, 4, num_workers=1) as loader:
        assert next(iter(loader)).asnumpy().max() == 1
        options.is_plain = False
        assert next(iter(loader)).asnumpy().max() == 2


def test_numpy_mode_between_epochs():
    dataset = gluon.data.SimpleDataset(np.ones((4, 2))).transform(lambda x: x.T + 1)
    loader = DataLoader(dataset, 4)
    assert type(next(iter(loader))) is nd.NDArray
    mx.npx.set_np()
    try:
        assert type(next(iter(loader))) is mx.np.ndarray
    finally:
        mx.npx.reset_np()


@pytest.mark.parametrize("attach", ["transform_first", "transform_batch"])
def test_a_setting_inside_views_shows_in_the_next_epoch(attach):
    flip = T.RandomApply(T.RandomFlipLeftRight(1.0), p=0.0)
    loader = DataLoader(getattr(image_dataset(), attach)(T.Views([flip, T.Cast()])), 12)

    def first_view():
        field = next(iter(loader))[0]
        return (field[0] if attach == "transform_first" else field).asnumpy()

    before = first_view()
    flip.p = 1.0
    assert np.array_equal(first_view(), before[:, :, ::-1])
