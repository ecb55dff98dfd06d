"""What holds for every transform. A new one is covered by being listed in `CASES`."""

import inspect
import pickle

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader, transform_batch
from batchload import transforms as T
from tests.helpers import assert_same, mx_array
from tests.transforms.support import (
    CASES,
    RandomInvert,
    batched,
    dataset_of,
    load,
    nd,
    seeded,
)

every_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))


def test_every_transform_is_listed():
    assert {*CASES, "MixUp", "CutMix", "Draws", "Views", "Clip"} == set(T.__all__)


@pytest.mark.parametrize("name", [name for name in T.__all__ if hasattr(G, name)])
def test_arguments_and_defaults_are_gluons(name):
    theirs, ours = (
        [(each.name, each.default) for each in inspect.signature(cls).parameters.values()]
        for cls in (getattr(G, name), getattr(T, name))
    )
    assert ours[: len(theirs)] == theirs
    assert all(default is not inspect.Parameter.empty for _, default in ours[len(theirs) :])


@every_case
@pytest.mark.parametrize("shape", [(11, 9, 3), (9, 13, 1), (40, 37, 3)])
def test_a_batch_equals_its_samples_one_by_one(case, shape):
    images = case.images(7, *shape)
    whole = batched(case.make(), images)
    assert_same(batched(case.make(), images, batch_size=1), whole)
    assert_same(batched(case.make(), images, batch_size=3), whole)


@every_case
def test_samples_of_different_sizes_get_what_they_get_alone(case):
    images = [case.images(1, 9 + row % 3, 14 - row)[0] for row in range(6)]
    dataset = transform_batch(images, case.make())
    together, alone = (
        [
            sample.asnumpy()
            for batch in DataLoader(dataset.transform(lambda x: x), size, seed=3, batchify_fn=list)
            for sample in batch
        ]
        for size in (6, 1)
    )
    assert_same(together, alone)


@every_case
def test_each_sample_has_its_own_draw(case):
    copies = np.repeat(case.images(1), 64, axis=0)
    different = len({sample.tobytes() for sample in case.make()(copies)})
    assert (different > 1) == case.is_random


@every_case
def test_it_gives_the_same_between_calls_that_run_for_each_sample(case):
    def opaque(image):
        np.random.random()
        return image

    dataset = dataset_of(mx_array(case.images()), np.arange(6)).transform_first(opaque)
    between = dataset.transform_first(case.make()).transform_first(opaque)
    assert_same(load(between), load(dataset.transform_batch(case.make())))


@every_case
def test_transform_first_equals_transform_batch(case, either_mode):
    dataset = dataset_of(mx_array(case.images()), np.arange(6))
    first = dataset.transform_first(case.make())
    assert_same(load(first), load(dataset.transform_batch(case.make())))
    assert DataLoader(first, 6).explain().batched


@every_case
def test_the_result_is_of_the_kind_of_the_input(case, either_mode):
    images, transform = case.images(), case.make()
    for values in (images, images[0]):
        expected = seeded(transform, values)
        assert type(expected) is np.ndarray and expected.ndim == values.ndim
        assert_same(seeded(transform, mx_array(values)), mx_array(expected))


@every_case
def test_one_image_is_a_batch_of_one(case):
    images, transform = case.images(), case.make()
    assert_same(seeded(transform, images[0]), seeded(transform, images)[0])


@every_case
def test_strided_input_gives_the_same(case):
    images, transform = case.images(), case.make()
    expected = seeded(transform, images)
    views = [
        np.asfortranarray(images),
        np.repeat(images, 2, axis=0)[::2],
        np.repeat(images, 2, axis=2)[:, :, ::2],
        images[::-1].copy()[::-1],
        images[..., ::-1].copy()[..., ::-1],
        images.astype(images.dtype.newbyteorder()),
    ]
    for view in views:
        assert_same(seeded(transform, view).astype(expected.dtype), expected)


@every_case
def test_the_input_is_neither_changed_nor_shared(case):
    images = case.images()
    for source in (images.copy(), nd(images)):
        result = case.make()(source)
        result[:] = 1
        assert_same(source if isinstance(source, np.ndarray) else source.asnumpy(), images)


@every_case
def test_it_works_in_a_hybridized_stock_compose(case):
    image, stock = nd(case.images()[0]), G.Compose([case.make(), G.Cast("float64")])
    stock.initialize()
    stock.hybridize()
    assert_same(seeded(stock, image), seeded(case.make(), image).astype("float64"))
    assert repr(case.make()).splitlines()[0] in repr(stock)
    dataset = dataset_of(nd(case.images()), np.arange(6)).transform_first(stock)
    assert_same(load(dataset)[0], batched(case.make(), case.images()).astype("float64"))


@every_case
def test_it_works_under_gluons_loader(case):
    dataset = dataset_of(nd(case.images()), np.arange(6))
    first, whole = (
        seeded(list, gluon.data.DataLoader(each, 6))[0][0]
        for each in (dataset.transform_first(case.make()), dataset.transform_batch(case.make()))
    )
    assert first.shape == case.make()(case.images()).shape
    assert_same(whole, first)


@every_case
def test_a_pickle_and_the_repr_rebuild_it(case):
    transform, images = case.make(), case.images()
    expected = seeded(transform, images)
    rebuilt = eval(repr(transform), {**vars(T), "RandomInvert": RandomInvert})
    for twin in (pickle.loads(pickle.dumps(transform)), rebuilt):
        assert_same(seeded(twin, images), expected)


def test_repr_leaves_out_defaults():
    assert repr(T.RandomCrop(32, pad=4)) == "RandomCrop(32, pad=4)"
    assert repr(T.Compose([T.ToTensor()])) == "Compose([\n    ToTensor(),\n])"


def test_arguments_are_neither_changed_nor_kept():
    mean, std, members = [0.1, 0.2, 0.3], np.array([1.0, 2.0, 4.0]), [T.ToTensor()]
    members.append(T.Normalize(mean, std))
    transform, images = T.Compose(members), CASES["ToTensor"].images()
    expected = transform(images)
    assert (mean, std.tolist(), len(members)) == ([0.1, 0.2, 0.3], [1, 2, 4], 2)
    mean[0], std[0], members[1] = 9, 9, T.Cast("uint8")
    assert_same(transform(images), expected)


def test_compose_passes_block_calls_on_to_its_blocks(tmp_path):
    dense = gluon.nn.Dense(2, in_units=12)
    transform = T.Compose([T.ToTensor(), T.RandomApply(T.Cutout(1)), dense])
    transform.initialize(mx.init.One())
    transform.hybridize()
    assert list(transform.collect_params()) == list(dense.collect_params())
    assert transform(nd(np.zeros((5, 2, 2, 3), np.uint8))).shape == (5, 2)
    outer = G.Compose([transform])
    outer.save_parameters(str(tmp_path / "saved"))
    dense.weight.set_data(mx.nd.zeros((2, 12)))
    outer.load_parameters(str(tmp_path / "saved"))
    assert dense.weight.data().asnumpy().min() == 1
