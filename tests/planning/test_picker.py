"""A `__getitem__` that only picks a sample keeps the plan of what it wraps."""

import gc
import itertools
import pathlib
import weakref

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from mxnet.gluon import data as gluon
from mxnet.gluon.data.vision import transforms as stock
from PIL import Image

import batchload
from batchload import DataLoader, datasets
from batchload import transforms as T
from tests.helpers import assert_same, epochs, image_dataset, mx_array, python_calls, random_images
from tests.planning.wrappers import CONCATENATIONS, WRAPPERS, Noisy, Part, Picks, by_length


def arrays(count, seed, labels=np.array, **shape):
    images = mx_array(random_images(count, seed=seed, **shape))
    return gluon.ArrayDataset(images, labels(range(10 * seed, 10 * seed + count)))


def assert_like_gluon(dataset, is_batched=True, **options):
    for shuffle in (False, True):
        loader = DataLoader(dataset, 4, shuffle, **options)
        assert_same(epochs(loader), epochs(gluon.DataLoader(dataset, 4, shuffle, **options)))
        assert loader.explain().batched == is_batched
    return loader


def augmented(dataset):
    return dataset.transform_batch(T.Compose([T.RandomCrop(6, pad=2), T.ToTensor(), T.MixUp(40)]))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    roots = [tmp_path_factory.mktemp("photos") for _ in range(2)]
    for seed, root in enumerate(roots):
        for at in range(5 + seed):
            (root / str(at % 2)).mkdir(exist_ok=True)
            (pixels,) = random_images(1, 10 + at, 12, seed=10 * seed + at)
            Image.fromarray(pixels).save(root / str(at % 2) / f"{at}.png")
    return roots


@pytest.mark.parametrize(
    ("name", "where"),
    [
        *itertools.product(WRAPPERS, ["inside"]),
        *itertools.product(["list", "ours", "nested"], ["nowhere", "outside", "one part"]),
    ],
)
def test_it_is_batched_and_equals_gluon(name, where):
    a, b = arrays(7, 1), arrays(5, 2)
    if where == "inside":
        a, b = a.transform_first(stock.ToTensor()), b.transform_first(stock.ToTensor())
    elif where == "one part":
        a = a.transform_first(lambda image: 255 - image)
    dataset = WRAPPERS[name](a, b)
    assert_like_gluon(dataset.transform_first(stock.ToTensor()) if where == "outside" else dataset)


@settings(max_examples=15)
@given(st.data())
def test_nested_subsets_and_concatenations_equal_gluon(data):
    def made(depth):
        kind = data.draw(st.integers(0, 4 * bool(depth)))
        if kind == 0:
            return arrays(
                4, data.draw(st.integers(0, 3)), data.draw(st.sampled_from([np.array, list]))
            )
        inner = made(depth - 1)
        if kind == 1:
            return inner.transform_first(data.draw(st.sampled_from(functions)))
        if kind == 2:
            rows = st.lists(st.integers(-len(inner), len(inner) - 1), min_size=1, max_size=6)
            return data.draw(st.sampled_from([Part, datasets.Subset]))(inner, data.draw(rows))
        if kind == 3:
            return datasets.ConcatDataset([inner, made(depth - 1)])
        return Picks(data.draw(st.sampled_from(CONCATENATIONS)), inner, made(depth - 1))

    functions = [lambda image: 255 - image, lambda image: image / 2]
    dataset = made(3)
    try:
        list(gluon.DataLoader(dataset, 4))
    except IndexError:  # some of the concatenations take no negative index
        reject()
    assert_like_gluon(dataset)


@pytest.mark.parametrize("labels", [np.array, list])
@pytest.mark.parametrize("output", ["mxnet", "numpy"])
def test_a_batch_takes_no_call_for_each_sample(labels, output):
    parts = [arrays(300, seed, labels).transform_batch(T.ToTensor()) for seed in (1, 2)]
    dataset, calls = Picks(by_length, *parts), []
    for size in (16, 128):
        batches = iter(DataLoader(dataset, size, shuffle=True, output=output))
        images, found = next(batches)
        calls.append(python_calls(lambda batches=batches: next(batches)))
    assert calls[0] == calls[1] < 128
    assert (images.shape, len(found)) == ((128, 3, 8, 6), 128)


@pytest.mark.parametrize("join", [datasets.ConcatDataset, lambda parts: Picks(by_length, *parts)])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "backend": "threads"}, {"shard": (1, 2)}]
)
def test_draws_and_mixup_are_those_of_the_whole(join, options):
    images, labels = random_images(12), np.arange(12)
    whole = augmented(gluon.ArrayDataset(images, labels))
    parts = [augmented(gluon.ArrayDataset(images[at], labels[at])) for at in np.s_[:5, 5:]]
    expected, actual = (DataLoader(it, 3, True, seed=3, **options) for it in (whole, join(parts)))
    assert_same(epochs(actual, 2), epochs(expected, 2))
    batches = iter(actual)
    next(batches)
    resumed = DataLoader(join(parts), 3, True, seed=3, **options)
    resumed.load_state_dict(actual.state_dict())
    assert_same(list(resumed), list(batches))
    assert "mixes the samples" in batchload.check(join(parts))


def test_a_transform_outside_draws_as_if_the_wrapper_were_closed():
    inner = image_dataset().transform_first(stock.Resize(8))
    dataset = Part(inner, range(12)).transform_batch(T.RandomCrop(4))
    opened, closed = (DataLoader(dataset, 4, seed=0, vectorize=it) for it in ("require", False))
    assert_same(list(opened), list(closed))


@pytest.mark.parametrize("depth", [1, 2])
def test_a_flip_outside_a_concatenation_does_not_undo_one_in_a_part(depth):
    dataset = plain = arrays(100, 0)
    for _ in range(depth):
        flipped = dataset.transform_batch(T.RandomFlipLeftRight())
        dataset = datasets.ConcatDataset([flipped, arrays(4, 1)])
    outer = dataset.transform_batch(T.RandomFlipLeftRight())
    given = [next(iter(DataLoader(it, 100, seed=0)))[0].asnumpy() for it in (plain, outer)]
    assert 30 < (given[0] == given[1]).all(axis=(1, 2, 3)).sum() < 70


def test_transforms_inside_the_users_wrapper_precede_the_batchify_fn():
    dataset = Part(image_dataset().transform_batch(T.ToTensor()), [3, 1, 2])
    assert_like_gluon(dataset, False, batchify_fn=lambda it: mx.nd.stack(*[x for x, _ in it]) + 1)


def test_code_outside_the_users_wrapper_gets_boxes_without_padding():
    boxes = [np.tile(np.float32([0, 0, 3, 3]), (count, 1)) for count in (1, 3, 2)]
    inner = gluon.ArrayDataset(random_images(3), boxes).transform_batch(T.Resize(12), boxes=1)
    dataset = Part(inner, [0, 1, 2]).transform(lambda image, boxes: np.float32(len(boxes)))
    assert_like_gluon(dataset, is_batched=False)


@pytest.mark.parametrize("wrap", [WRAPPERS[it] for it in ("list", "array", "ours", "by_table")])
def test_own_code_runs_in_gluons_order_with_gluons_indices(wrap):
    dataset = wrap(Noisy(1).transform_batch(T.ToTensor()), Noisy(9).transform_batch(T.ToTensor()))
    expected = epochs(gluon.DataLoader(wrap(Noisy(1), Noisy(9)).transform_batch(T.ToTensor()), 4))
    loader = DataLoader(dataset, 4)
    assert_same(epochs(loader), expected)
    assert "ToTensor()" in str(loader.explain())


@pytest.mark.parametrize("start_method", [None, "spawn"])
def test_workers_give_the_same_and_see_changed_indices(start_method):
    rows = [7, 0, 3, 11]
    dataset = Part(datasets.ConcatDataset([Noisy(1), Noisy(9)]), rows)
    with DataLoader(dataset, 2, seed=1, num_workers=1, start_method=start_method) as loader:
        inline = DataLoader(dataset, 2, seed=1)
        assert_same(list(loader), list(inline))
        rows.reverse()
        assert_same(list(loader), list(inline))


def test_workers_that_read_the_arrays_get_changed_indices():
    rows, images = [2, 0, 1], random_images(3, 200, 200)
    dataset = Part(gluon.SimpleDataset(images).transform(lambda it: it.max(0).tolist()[0][0]), rows)
    with DataLoader(dataset, 2, num_workers=1) as loader:
        for _ in range(2):
            assert_same(list(loader), list(gluon.DataLoader(dataset, 2)))
            rows.reverse()


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.pairs.reverse(),
        lambda it: setattr(it, "pairs", it.pairs[::-1]),
        lambda it: it.both.reverse(),
        lambda it: it.both.__setitem__(0, arrays(6, 3).transform_first(lambda x: 255 - x)),
        lambda it: setattr(it, "pick", lambda self, index: (self.a[0][0], index)),
        lambda it: it.a._data[0].__imul__(2),
    ],
)
def test_a_change_counts_at_once(change):
    def batches(cls):
        dataset = WRAPPERS["by_pairs"](arrays(6, 1), arrays(6, 2))
        loader, found = cls(dataset, 3), []
        for batch in loader:
            found.append(batch)
            if len(found) == 1:
                change(dataset)
        return found + list(loader)

    assert_same(batches(DataLoader), batches(gluon.DataLoader))


def retries_on_error(self, index):
    try:
        return self.a[index]
    except IndexError:
        return self.b[0]


def retries_on_none(self, index):
    sample = self.a[index % 7]
    return self.b[0] if sample is None else sample


def counts(self, index):
    self.offset += 1
    return self.a[self.offset % 7]


def at_random(self, index):
    return self.a[np.random.randint(7)]


def overflows(self, index):
    return self.a[int(index) * 6364136223846793005 * 31 % 7]


@pytest.mark.parametrize("pick", [retries_on_error, retries_on_none, counts, at_random, overflows])
def test_code_that_does_more_runs_as_written(pick):
    def batches(cls):
        a = arrays(7, 1).transform(
            lambda x, y: None if pick is retries_on_none and y % 2 else (x, y)
        )
        return epochs(cls(Picks(pick, a, arrays(5, 2)), 4))

    assert_same(batches(DataLoader), batches(gluon.DataLoader))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "backend": "threads"}])
def test_an_index_that_the_plan_has_not_seen_is_left_to_the_code(options):
    def pick(self, index):
        return self.b[index[0]] if isinstance(index, tuple) else by_length(self, index)

    dataset = Picks(pick, arrays(7, 1), arrays(5, 2)).transform_batch(lambda images: images + 1)
    batches = [[0, 8], [(1,), 2], [-1, 9]]
    loader = DataLoader(dataset, batch_sampler=batches, **options)
    assert_same(list(loader), list(gluon.DataLoader(dataset, batch_sampler=batches)))
    with pytest.raises(IndexError, match="sample 12"):
        list(DataLoader(datasets.Subset(dataset, range(12)), batch_sampler=[[0, 12]], **options))


@pytest.mark.parametrize("cls", [datasets.ImageFolderDataset, gluon.vision.ImageFolderDataset])
@pytest.mark.parametrize("interpolation", [1, 0], ids=["alike", "different"])
def test_photos_keep_their_cache(folders, cls, interpolation):
    a = cls(str(folders[0])).transform_first(stock.Resize(8))
    b = cls(str(folders[1])).transform_first(stock.Resize(8, interpolation=interpolation))
    dataset = Part(Picks(by_length, a, b), list(range(11)))
    loader = DataLoader(dataset, 4, True, cache="1MB")
    assert_same(epochs(loader, 2), epochs(gluon.DataLoader(dataset, 4, True), 2))
    plan, dataset.rows = loader._DataLoader__plan, dataset.rows[::-1]
    assert_same(epochs(loader), epochs(gluon.DataLoader(dataset, 4, True)))
    assert loader._DataLoader__plan is plan
    cached = [line for line in str(loader.explain()).splitlines() if "cache" in line]
    counts = ["11 of 11"] if interpolation else ["5 of 5", "6 of 6"]
    assert len(cached) == len(counts) and all(any(it in row for row in cached) for it in counts)


@pytest.mark.parametrize("interpolation", [1, 0], ids=["alike", "different"])
def test_a_bad_photo_is_named_or_skipped(folders, tmp_path, interpolation):
    a, b = (datasets.ImageFolderDataset(root) for root in folders)
    good = datasets.ConcatDataset(
        [
            a.transform_batch(T.Resize(8)),
            b.transform_batch(T.Resize(8, interpolation=interpolation)),
        ]
    )
    (expected,) = DataLoader(datasets.Subset(good, [0, 8, 2, 5]), 4)
    (tmp_path / "bad.png").write_bytes(b"nothing")
    b.items[1] = str(tmp_path / "bad.png"), 0
    with pytest.raises(OSError, match=r"sample 6 .*bad\.png"):
        list(DataLoader(good, 11))
    loader = DataLoader(good, batch_sampler=[[0, 8, 6, 2, 5], [6]], on_error="skip")
    with pytest.warns(RuntimeWarning, match="skipped sample 6"):
        assert_same(list(loader), [expected])


def test_arrays_of_other_sizes_and_dtypes_are_joined():
    resize = T.Compose([T.Resize(4), T.Cast()])
    floats = gluon.ArrayDataset(mx.nd.ones((3, 5, 5, 3)), np.arange(3, dtype=np.int32))
    for other in (arrays(5, 2, height=11), floats):
        assert_like_gluon(
            Picks(by_length, *[it.transform_batch(resize) for it in (arrays(7, 1), other)])
        )


def test_ndarrays_of_two_dtypes_are_refused_in_one_batch():
    parts = [
        gluon.ArrayDataset(mx.nd.ones((2, 3), dtype=it), [0, 1]) for it in ("uint8", "float32")
    ]
    with pytest.raises(ValueError, match="cast every sample to one dtype"):
        next(iter(DataLoader(datasets.ConcatDataset(parts), 4)))


def test_a_dataset_is_freed_with_its_loader(folders):
    gc.disable()
    try:
        inner = datasets.ImageFolderDataset(folders[0])
        list(DataLoader(Part(inner, [1]), 1))
        reference = weakref.ref(inner)
        del inner
        assert reference() is None
    finally:
        gc.enable()


def test_a_photo_that_fails_while_parts_are_merged_is_skipped(folders, tmp_path):
    a, b = (datasets.ImageFolderDataset(root) for root in folders)
    dataset = Picks(by_length, a.transform_batch(T.Resize(8)), b.transform_batch(T.CenterCrop(8)))
    (expected,) = gluon.DataLoader(dataset, batch_sampler=[[0, 8, 2, 5]])
    (tmp_path / "cut.png").write_bytes(pathlib.Path(b.items[1][0]).read_bytes()[:100])
    b.items[1] = str(tmp_path / "cut.png"), 0
    loader = DataLoader(dataset, batch_sampler=[[0, 8, 6, 2, 5]], on_error="skip")
    with pytest.warns(RuntimeWarning, match="skipped sample 6"):
        assert_same(list(loader), [expected])
