"""Deferring photos, workers, the cache, errors, the order of steps and `explain()`."""

import functools
import importlib
import inspect
import itertools
import os
import pathlib
import random
import shutil
import sys
import threading
import types

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, image, nd
from mxnet.gluon.data.vision import transforms as G

from batchload import DataLoader
from batchload import transforms as T
from batchload.bridge import decoder
from batchload.capture.deferred import lazy
from batchload.formats.decoding import Encoded
from tests.capture.deferred.support import (
    Calls,
    assert_invisible,
    is_real,
    rows_of,
    seeded,
    write_photos,
)
from tests.capture.support import OneByOne, gluon_batches
from tests.formats.files import oriented
from tests.helpers import assert_same, epochs, image_dataset, needs_fork, random_images

DEFERRED = "deferred, fused"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def augmented(photo):
    options = {"rand_crop": True, "rand_mirror": True, "mean": True, "std": True}
    for augmenter in image.CreateAugmenter((3, 64, 48), **options):
        photo = augmenter(photo)
    return nd.transpose(photo, (2, 0, 1))


def centre(photo):
    return G.Compose([G.CenterCrop(64), G.ToTensor(), G.Normalize(0.5, (1, 2, 3))])(photo)


class Looping(Calls):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Stacking(Calls):
    def __getitems__(self, indices):
        photos, labels = zip(*map(self.__getitem__, indices))
        return nd.stack(*photos), np.array(labels)


@pytest.mark.parametrize("cls", [Looping, Stacking])
def test_a_getitems_that_loops_over_getitem(paths, cls):
    are_real = []

    def sample(index):
        photo = augmented(image.imread(paths[index]))
        are_real.append(is_real(photo))
        return photo, index

    loader = assert_invisible(lambda: cls(sample))
    assert cls is Stacking or not loader.explain().batched
    assert are_real == [True] * 8 + [False] * 8


@pytest.mark.parametrize("then", [G.CenterCrop(64), centre, lambda x: centre(x).asnumpy()])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_transforms_after_such_a_loop(paths, then, workers):
    def make():
        return Looping(lambda index: (image.imread(paths[index]), index)).transform_first(then)

    assert_invisible(make, num_workers=workers)


def test_photos_in_numpy_mode(paths, np_mode):
    def sample(index):
        photo = image.random_crop(image.imread(paths[index]), (40, 30))[0]
        photo = (photo / 255 - mx.np.array([0.4, 0.5, 0.6])).transpose(2, 0, 1)
        return photo, is_real(photo)

    expected, *_ = seeded(lambda: gluon_batches(Calls(sample), 4))
    actual, *_ = seeded(lambda: list(DataLoader(Calls(sample), 4)))
    assert_same([batch[0] for batch in actual], [batch[0] for batch in expected])
    assert not any(batch[1].asnumpy().any() for batch in actual)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp"])
@pytest.mark.parametrize("options", [{}, {"flag": 0}, {"to_rgb": False}])
def test_imread_and_imdecode(tmp_path, suffix, options):
    paths = write_photos(tmp_path, 4, suffix)

    def sample(index):
        packed = mx.recordio.pack((0, index, 0, 0), pathlib.Path(paths[index]).read_bytes())
        header, data = mx.recordio.unpack(packed)
        both = image.imread(paths[index], **options), image.imdecode(data, **options)
        crops = [image.random_crop(photo, (40, 30))[0] for photo in both]
        return *crops, nd.array([header.label]).asscalar()

    assert_invisible(lambda: Calls(sample, 4))


@pytest.mark.parametrize("function", [augmented, centre])
def test_a_batch_calls_no_operator(paths, function, monkeypatch):
    dataset = Calls(lambda index: function(image.imread(paths[index])))
    loader = assert_invisible(lambda: dataset)
    monkeypatch.setattr(mx.base._LIB, "MXImperativeInvokeEx", None)
    monkeypatch.setattr(mx.base._LIB, "MXInvokeCachedOpEx", None)
    assert len(list(loader)) == 2


def test_the_photos_of_a_recognised_dataset(paths, tmp_path):
    shutil.copytree(os.path.dirname(paths[0]), tmp_path / "class")
    folder = gluon.data.vision.ImageFolderDataset(str(tmp_path))
    assert_invisible(lambda: folder.transform_first(augmented))
    assert_invisible(lambda: folder.transform_first(lambda x: x.asnumpy()[:9, :9]))


@pytest.mark.parametrize("platform", ["win32", "here"])
def test_a_photo_is_turned_only_if_mxnet_turns_it(tmp_path, monkeypatch, platform):
    """On Windows, the first such photo starts a trial of MXNet's decoder, inside the deferring."""
    importlib.import_module("batchload.formats.decoding")
    decoder.applies_exif.cache_clear()
    if platform != "here":
        system = types.SimpleNamespace(platform=platform, modules=sys.modules)
        monkeypatch.setattr(decoder, "sys", system)
    (tmp_path / "side.jpg").write_bytes(oriented(6, jfif=False))
    path = str(tmp_path / "side.jpg")
    assert_invisible(lambda: Calls(lambda index: image.imread(path)[2:].astype("float32")))


def test_a_graph_that_follows_decodes_the_photos(paths):
    dataset = Calls(lambda index: (image.imread(paths[index]), index))
    loader = assert_invisible(lambda: dataset.transform_first(G.CenterCrop(32)))
    assert rows_of(loader, "fused kernel")


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"start_method": "fork"}, marks=needs_fork),
        {"start_method": "spawn"},
        {"thread_pool": True},
    ],
    ids=str,
)
def test_workers_record_and_the_loader_caches(paths, options):
    def sample(index):
        import sys

        photo = image.center_crop(image.imread(paths[index]), (64, 64))[0].astype("float32")
        return photo / 255, nd.array(photo.asnumpy()[0]) - 1, "numba" in sys.modules

    dataset = gluon.data.SimpleDataset(list(range(8))).transform(sample)
    with DataLoader(dataset, 4, num_workers=1, cache="9MB", **options) as loader:
        batches = list(loader)
        assert_same(
            [each[:2] for each in batches], [each[:2] for each in gluon_batches(dataset, 4)]
        )
        assert batches[1][2].asnumpy().any() == (options.get("start_method") != "spawn")
        assert rows_of(loader, DEFERRED)


def test_a_batchify_function_gets_real_arrays(paths):
    def joined(samples):
        assert all(type(sample) is nd.NDArray for sample in samples)
        return nd.stack(*samples)

    dataset = Calls(lambda index: centre(image.imread(paths[index])))
    for num_workers in (0, 1):
        with DataLoader(dataset, 4, batchify_fn=joined, num_workers=num_workers) as loader:
            assert_same(list(loader), gluon_batches(dataset, 4))


def test_the_cache_fills_though_workers_run_the_batchify_function(paths):
    def joined(samples):
        return nd.stack(*samples)

    dataset = Calls(lambda index: centre(image.imread(paths[index])))
    with DataLoader(dataset, 4, batchify_fn=joined, num_workers=1, cache="9MB") as loader:
        assert_same(epochs(loader, 2), epochs(DataLoader(dataset, 4, vectorize=False), 2))
        assert "8 images" in str(loader.explain())


def test_the_cache_serves_numpy_mode(paths, np_mode):
    dataset = Calls(lambda index: image.imread(paths[index])[:8, :8])
    loader = DataLoader(dataset, 4, cache="9MB")
    assert_same(epochs(loader, 2), epochs(DataLoader(dataset, 4, vectorize=False), 2))
    assert "8 images" in str(loader.explain())


@pytest.mark.parametrize("reads_bytes", [False, True])
def test_the_cache_spares_decoding_until_a_file_changes(tmp_path, monkeypatch, reads_bytes):
    paths = [pathlib.Path(path) for path in write_photos(tmp_path)]
    read = (lambda path: image.imdecode(path.read_bytes())) if reads_bytes else image.imread
    dataset = Calls(lambda index: centre(read(paths[index])))
    loader = assert_invisible(lambda: dataset, cache="9MB")
    assert "8 images" in str(loader.explain())
    with monkeypatch.context() as patch:
        patch.setattr(Encoded, "__init__", None)
        assert_same(list(loader), gluon_batches(dataset, 4))
    paths[0].write_bytes(paths[1].read_bytes())
    assert_same(list(loader), gluon_batches(dataset, 4))


def test_kept_arrays_are_real_and_mxnet_is_left_as_it_was():
    kept, places = [], [mx.nd.register, mx.nd.utils, nd.NDArray, gluon.Block, gluon.HybridBlock]
    before = [dict(vars(place)) for place in places]

    def sample(index):
        kept.append(G.ToTensor()(nd.array(random_images(1)[0])))
        return kept[-1]

    list(DataLoader(Calls(sample), 4))
    assert all(type(array) is nd.NDArray and is_real(array) for array in kept)
    assert [dict(vars(place)) for place in places] == before


def test_other_threads_get_real_arrays():
    def sample(index):
        made = []
        thread = threading.Thread(target=lambda: made.append(nd.array([1]) * 2))
        thread.start(), thread.join()
        return is_real(made[0]), is_real(nd.array([1]) * 2)

    ((theirs, ours),) = DataLoader(Calls(sample, 1), 1)
    assert theirs.asscalar() and not ours.asscalar()


def test_gradients_are_recorded():
    weight = nd.array([2, 3, 4])
    weight.attach_grad()

    def sample(index):
        x = nd.array(random_images(1, seed=index)[0]) * weight
        with autograd.record():
            loss = (x * weight).sum()
        loss.backward()
        return weight.grad.copy()

    assert_invisible(lambda: Calls(sample))


def test_a_hybridized_block_runs_its_python_once():
    class Scaled(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return x.astype("float32") * random.random()

    def make():
        block = Scaled()
        block.hybridize()
        return image_dataset().transform_first(block)

    assert rows_of(assert_invisible(make), DEFERRED)


def test_a_helper_that_asks_for_the_exact_class_gets_real_arrays():
    def halved(x):
        return x / 2 if type(x) is nd.NDArray else x

    assert_invisible(lambda: Calls(lambda index: halved(nd.array([index, 1]) + 1)))


def test_so_does_one_that_asks_through_the_attribute():
    def halved(x):
        return x / 2 if x.__class__ is nd.NDArray else x

    assert_invisible(lambda: Calls(lambda index: halved(nd.array([index, 1]) + 1)))


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))), ids=str)
def test_axes_move_after_padding_to_one_size(axes):
    def letterbox(index):
        x = nd.array(random_images(1, 35 + index, 60 - index)[0], dtype="uint8")
        return image.copyMakeBorder(x, 0, 64 - x.shape[0], 0, 62 - x.shape[1]).transpose(axes)

    assert rows_of(assert_invisible(lambda: Calls(letterbox, 16), 8), DEFERRED)


def test_a_librarys_function_draws_in_gluons_order():
    def make():
        noisy = image_dataset().transform_first(lambda x: x + random.randint(0, 3))
        crop = functools.partial(image.random_crop, size=(4, 4))
        return noisy.transform_first(G.Cast()).transform_first(crop).transform_first(lambda r: r[0])

    assert_invisible(make)


@pytest.mark.parametrize("hooks", [["profile"], ["trace"], ["profile", "trace"]], ids=str)
def test_the_exact_class_holds_under_a_profiler_or_a_debugger(hooks):
    def halved(x):
        return x / 2 if type(x) is nd.NDArray else x

    def hook(*_):
        return None

    loader = DataLoader(Calls(lambda index: halved(nd.array([index, 1]) + 1)), 4)
    before = {name: getattr(sys, f"get{name}")() for name in hooks}
    try:
        for name in hooks:
            getattr(sys, f"set{name}")(hook)
        batch = next(iter(loader))
        after = [getattr(sys, f"get{name}")() for name in hooks]
    finally:
        for name, earlier in before.items():
            getattr(sys, f"set{name}")(earlier)
    assert batch.asnumpy().tolist() == [[0.5, 1], [1, 1], [1.5, 1], [2, 1]]
    assert after == [hook] * len(hooks)


def test_explain_looks_inside():
    def sample(index):
        x = nd.array(random_images(1)[0])
        x /= x.max().asscalar()
        return x.flip(1)

    first = inspect.getsourcelines(sample)[1]
    loader = assert_invisible(lambda: Calls(sample))
    (deferred,), (forced,) = rows_of(loader, DEFERRED), rows_of(loader, "at once")
    assert deferred.note == f"{__file__}:{first + 1},{first + 3}"
    assert "% of the time" in rows_of(loader, "per sample")[0].note
    assert forced.step.strip() == "max" and f"{__file__}:{first + 2}: needs" in forced.note


class Gain:
    gain = 1

    def __call__(self, x):
        return x.astype("float32") * self.gain


@pytest.mark.parametrize("num_workers", [0, 1])
def test_transforms_between_steps_that_share_a_value_keep_their_draws(num_workers):
    class Telling(OneByOne):
        def __getitem__(self, index):
            vars(gain).update(gain=index)
            return self.inner[index]

    gain, random_ones = Gain(), T.Compose([T.RandomCrop(4), G.RandomFlipLeftRight()])
    batched = DataLoader(image_dataset().transform_first(random_ones), 12, seed=5)
    dataset = Telling(image_dataset()).transform_first(random_ones).transform_first(gain)
    with DataLoader(dataset, 12, seed=5, num_workers=num_workers) as loader:
        ((images, _),), ((plain, _),) = loader, batched
    assert_same(images.asnumpy(), plain.asnumpy() * np.arange(12, dtype="f")[:, None, None, None])


def test_a_pure_function_after_opaque_code_is_deferred_in_its_turn():
    dataset = OneByOne(image_dataset())
    dataset = dataset.transform_first(lambda x, top=255: nd.flip(x, 0).astype(np.float32) / top)
    loader = assert_invisible(lambda: dataset)
    assert rows_of(loader, DEFERRED) and "in turn with OneByOne" in str(loader.explain())


def test_the_class_prints_as_mxnets():
    assert_invisible(lambda: Calls(lambda index: (nd.ones(2) * 2, len(str(type(nd.ones(2)))))))


def test_samples_are_lazy_only_while_the_code_gains_from_it():
    were_lazy = []

    def function(row, index):
        were_lazy.append(lazy.handle_of(row) is not None)
        result = row - row.mean() if index < 20 else row * 2
        row[:] = -1
        return result

    values = np.arange(400, dtype=np.float32).reshape(100, 4)
    rows = nd.array(values)
    loader = DataLoader(gluon.data.ArrayDataset(rows, np.arange(100)).transform(function), 1)
    batches = np.concatenate([batch.asnumpy() for batch in loader])
    assert (batches[:20] == [-1.5, -0.5, 0.5, 1.5]).all() and (
        batches[20:] == 2 * values[20:]
    ).all()
    assert (rows.asnumpy() == values).all()
    assert were_lazy[0] and not any(were_lazy[10:20]) and all(were_lazy[-20:])


def test_large_images_keep_their_middle_column_while_small_fields_are_real():
    def function(picture, box):
        random.random()
        return nd.image.flip_left_right(picture), box.copy().max() - box.copy().min()

    pictures = np.random.RandomState(0).randint(0, 256, (6, 601, 601, 3), np.uint8)
    dataset = gluon.data.ArrayDataset(nd.array(pictures, dtype="uint8"), nd.ones((6, 4)))
    batches = [batch.asnumpy() for batch, _ in DataLoader(dataset.transform(function), 1)]
    assert (np.concatenate(batches) == pictures[:, :, ::-1]).all()


@pytest.mark.parametrize("spare", [0, 3], ids=["alike", "ragged"])
def test_listed_ndarrays_are_the_codes_own_whether_lazy_or_real(spare):
    were_lazy = []

    def function(row, index):
        were_lazy.append(lazy.handle_of(row) is not None)
        result = row - row.max()
        row[:] = -1
        return result[:2], index

    values = [np.arange(at, at + 2 + spare * (at % 2), dtype=np.float32) for at in range(40)]
    samples = [(nd.array(row), at) for at, row in enumerate(values)]
    batches = list(DataLoader(gluon.data.SimpleDataset(samples).transform(function), 2))
    assert_same([row.asnumpy() for row, _ in samples], values)
    rows, indices = (np.concatenate([it.asnumpy() for it in field]) for field in zip(*batches))
    assert rows.tolist() == [(row - row.max())[:2].tolist() for row in values]
    assert indices.tolist() == list(range(40))
    assert were_lazy[0] and not any(were_lazy[10:])
