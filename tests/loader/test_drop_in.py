"""Scripts that work under Gluon, and the mistakes that it lets pass."""

import functools
import pathlib
import re
import threading
import warnings
from unittest import mock

import mxnet as mx
import numba
import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon.data import ArrayDataset, dataloader, vision
from PIL import Image

import batchload
from batchload import DataLoader
from batchload import transforms as T
from batchload.kernels.compiler import compile_cached
from batchload.loader.random_transform import RandomTransformDataLoader
from tests.helpers import (
    assert_same,
    epochs,
    image_dataset,
    needs_fork,
    not_on_windows,
    random_images,
    run_python,
)

pytestmark = pytest.mark.filterwarnings("ignore:Ignoring .* not a directory")

Stock = gluon.data.DataLoader


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cat").mkdir()
    writer = mx.recordio.MXIndexedRecordIO(str(tmp_path / "a.idx"), str(tmp_path / "a.rec"), "w")
    for number, image in enumerate(random_images(4)):
        Image.fromarray(image).save(path := tmp_path / "cat" / f"{number}.png")
        header = mx.recordio.IRHeader(0, number, 0, 0)
        writer.write_idx(number, mx.recordio.pack(header, path.read_bytes()))
    writer.close()
    return tmp_path


def first_again(method):
    return lambda self, index: method(self, 0)


def halved(function):
    return lambda *args, **options: function(*args, **options) / 2


def backwards(method):
    return lambda self: iter(list(method(self))[::-1])


STOCK = gluon.data.dataset
DATASETS = {
    "arrays": lambda _: image_dataset().take(9).transform_first(vision.transforms.ToTensor()),
    "crop": lambda _: image_dataset().transform_first(vision.transforms.CenterCrop(4)),
    "function": lambda _: image_dataset().transform_first(lambda x: mx.image.resize_short(x, 3, 1)),
    "folder": lambda root: vision.ImageFolderDataset(str(root)),
    "records": lambda root: vision.ImageRecordDataset(str(root / "a.rec")),
}
PATCHES = [
    ("arrays", ArrayDataset, "__getitem__", first_again),
    ("arrays", STOCK._SampledDataset, "__getitem__", first_again),
    ("arrays", STOCK._LazyTransformDataset, "__getitem__", first_again),
    ("arrays", STOCK._TransformFirstClosure, "__call__", lambda _: lambda self, *fields: fields),
    ("arrays", gluon.data.RandomSampler, "__iter__", backwards),
    ("arrays", gluon.data.BatchSampler, "__iter__", backwards),
    ("arrays", dataloader, "default_batchify_fn", lambda _: lambda samples: len(samples)),
    ("arrays", nd.image, "to_tensor", halved),
    ("arrays", vision.transforms.ToTensor, "hybrid_forward", halved),
    ("crop", mx.image, "center_crop", lambda f: lambda *args: (f(*args)[0] / 2, None)),
    ("crop", mx.image.image, "fixed_crop", halved),
    ("function", mx.image, "resize_short", halved),
    ("function", mx.image.image, "imresize", halved),
    ("folder", vision.ImageFolderDataset, "__getitem__", first_again),
    ("folder", mx.image, "imread", halved),
    ("records", mx.image, "imdecode", halved),
    ("records", gluon.data.RecordFileDataset, "__getitem__", first_again),
    ("records", mx.recordio.MXIndexedRecordIO, "read_idx", first_again),
    ("records", mx.recordio, "unpack", lambda f: lambda s: (f(s)[0]._replace(label=7), f(s)[1])),
]


@pytest.mark.parametrize(("dataset", "owner", "name", "wrap"), PATCHES)
def test_patched_code_runs(folder, dataset, owner, name, wrap):
    dataset, original = DATASETS[dataset](folder), getattr(owner, name)
    early = DataLoader(dataset, 3, True)
    unpatched = epochs(early)
    with mock.patch.object(owner, name, functools.wraps(original)(wrap(original))):
        expected = epochs(Stock(dataset, 3, True))
        assert str(expected) != str(unpatched)
        assert_same(epochs(DataLoader(dataset, 3, True)), expected)
        if owner is not dataloader:  # which Gluon too reads when the loader is made
            assert_same(epochs(early), expected)
    assert_same(epochs(early), unpatched)


def test_paths_are_listed_as_text_is():
    paths = [pathlib.Path("a"), pathlib.PureWindowsPath("b")]
    for dataset in (ArrayDataset(np.arange(2), paths), list(enumerate(paths))):
        assert next(iter(DataLoader(dataset, 2)))[1] == paths


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_sparse_batches_pass_contexts_and_the_data_iter(stype):
    def join(rows):
        return nd.array(rows).tostype(stype)

    rows = np.eye(5, dtype=np.float32)
    parts = next(iter(DataLoader(rows, 3, batchify_fn=join, ctx=[mx.cpu(0), mx.cpu(1)])))
    assert [(x.stype, x.context.device_id) for x in parts] == [(stype, 0), (stype, 1)]
    assert_same(np.concatenate([x.asnumpy() for x in parts]), rows[:3])
    *_, last = DataLoader(rows, 3, batchify_fn=join).as_data_iter(label_name=None)
    assert (last.data[0].stype, last.pad) == (stype, 1)
    assert_same(last.data[0].asnumpy(), rows[[3, 4, 3]])


def test_pandas():
    frame = pytest.importorskip("pandas").DataFrame({"x": range(4), "y": range(4)})
    shuffled = frame.iloc[[2, 0, 3, 1]]
    for fields in ((shuffled.x.values, shuffled.y), (frame.x[1:], frame.y[1:])):
        with pytest.raises(ValueError, match=r"field \d .* index .* to_numpy|series.to_numpy"):
            DataLoader(ArrayDataset(*fields), 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for fields in ((frame.x.values, frame.y), (shuffled.x, shuffled.y)):
            assert_same(*next(iter(DataLoader(ArrayDataset(*fields), 4))))
    for dataset in (frame, gluon.data.SimpleDataset(frame), ArrayDataset(frame, frame.y)):
        with pytest.raises(TypeError, match=r"DataFrame.*frame.to_numpy\(\)"):
            DataLoader(dataset, 2)


@pytest.mark.parametrize(
    ("shapes", "blames_images"),
    [([(2,), (3,)], False), ([(1, 5), (2, 5)], False), ([(8, 8, 3), (9, 8, 3)], True)],
)
def test_a_ragged_field_is_named_with_a_fix_that_works(shapes, blames_images):
    samples = [{"image": np.ones(1), "more": np.ones(shape)} for shape in shapes]
    with pytest.raises(ValueError, match=r"sample 1 in field 'more' is .* use Pad") as caught:
        list(DataLoader(samples, 2))
    assert ("Resize" in str(caught.value)) == blames_images


@pytest.mark.parametrize(
    "transform",
    [
        vision.transforms.ToTensor(),
        vision.transforms.Compose([vision.transforms.Resize(4), vision.transforms.ToTensor()]),
        T.ToTensor(),
        lambda image: image,
    ],
)
@pytest.mark.parametrize("vectorize", ["auto", False])
def test_an_image_transform_that_is_given_the_label_too(folder, transform, vectorize):
    dataset = vision.ImageFolderDataset(str(folder), transform=transform)
    with pytest.raises(Exception, match="transform_first"):
        list(DataLoader(dataset, 2, vectorize=vectorize))


@not_on_windows("control characters in the names of files")
def test_control_characters_in_a_name_are_spelt_out(folder):
    (folder / "cat" / "x\x1b[2J\nfake.png").write_text("junk")
    dataset = batchload.datasets.ImageFolderDataset(str(folder))
    with pytest.raises(OSError) as raised:
        list(DataLoader(dataset, 8))
    with pytest.warns(RuntimeWarning) as warned:
        list(DataLoader(dataset, 8, on_error="skip"))
    for text in map(str, (raised.value, warned[0].message)):
        assert r"x\x1b[2J\nfake.png" in text and text.isprintable()


@pytest.mark.parametrize(("call", "warns"), [("gluon.data.DataLoader([1], 1)", 0), ("pass", 1)])
def test_run_says_when_it_switched_nothing(tmp_path, call, warns):
    (tmp_path / "train.py").write_text(f"from mxnet import gluon\n{call}")
    code = "import runpy; runpy.run_module('batchload', run_name='__main__')"
    assert (
        run_python(code, "run", tmp_path / "train.py").stderr.count("nothing was switched") == warns
    )


def test_a_patched_random_function_is_not_taken_for_its_stock_self():
    dataset = image_dataset().transform_first(vision.transforms.RandomResizedCrop(4))
    with mock.patch.object(mx.image, "random_size_crop", lambda image, *_: (image * 0, None)):
        assert not next(iter(DataLoader(dataset, 2)))[0].asnumpy().any()


@needs_fork
def test_thread_local_settings_are_the_callers():
    class Settings(threading.local):
        scale = 1

    settings = Settings()
    settings.scale = 5
    dataset = ArrayDataset(np.ones(8)).transform(lambda x: x * settings.scale)
    with DataLoader(dataset, 2, num_workers=2, backend="processes", start_method="fork") as loader:
        assert {value for batch in loader for value in batch.asnumpy()} == {5}


@pytest.mark.skipif(not hasattr(vision.transforms, "Rotate"), reason="this MXNet has no Rotate")
def test_gluons_rotate_in_numpy_mode(request):
    images, rotate = np.random.rand(2, 3, 5, 5).astype(np.float32), vision.transforms.Rotate(30)
    expected = next(iter(Stock(ArrayDataset(nd.array(images)).transform(rotate), 2)))
    request.getfixturevalue("np_mode")
    (batch,) = DataLoader(ArrayDataset(mx.np.array(images)).transform(rotate), 2)
    assert_same(batch.asnumpy(), expected.asnumpy(), 1e-6)


def test_kernels_compile_though_numba_is_switched_off(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled = compile_cached(functools.partial(numba.njit, "int64(int64)"), doubled, "test")
    assert (compiled(2), len(compiled.signatures), numba.config.DISABLE_JIT) == (4, 1, 1)


def doubled(number):
    return 2 * number


def mixed():
    return image_dataset().transform_batch(T.ToTensor()).transform_batch(T.MixUp(12))


def test_mixing_one_sample_at_a_time_is_refused():
    for make in (
        lambda: Stock(mixed(), 4),
        lambda: DataLoader(ArrayDataset(mixed(), range(12)), 4),
    ):
        with pytest.raises(ValueError, match=r"MixUp would mix nothing.*outermost"):
            list(make())


def test_workers_can_be_turned_off_through_gluons_attribute():
    with DataLoader(np.arange(4), 2, num_workers=1, backend="threads") as loader:
        loader._num_workers = 0
        assert str(loader.explain()) == str(DataLoader(np.arange(4), 2).explain())


class Offset(gluon.data.Dataset):
    offset = 0

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return index + self.offset


def test_changes_through_the_random_transform_loaders_attributes_take_effect():
    dataset = Offset()
    loader = RandomTransformDataLoader([doubled], dataset, batch_size=2)

    def values():
        return [batch.asnumpy().tolist() for batch in loader]

    assert loader._dataset is dataset
    assert values() == [[0, 2]]
    loader._dataset.offset = 5
    assert values() == [[10, 12]]
    loader._transform_fns, loader._batch_sampler._batch_size = [abs], 1
    assert values() == [[5], [6]]
    loader._dataset = Offset()
    assert values() == [[0], [1]]


CLIPS = ArrayDataset(random_images().reshape(4, 3, 8, 6, 3))
FLIP = T.RandomFlipLeftRight()


@pytest.mark.parametrize(
    ("loader", "text"),
    [
        (lambda: DataLoader(image_dataset(), 4, cache="1MB"), "cache= has no effect on ArrayD"),
        (lambda: DataLoader(CLIPS.transform_first(T.Clip(FLIP)), 2), None),
        (lambda: DataLoader(mixed(), 4), None),
        (lambda: batchload.check(mixed()), None),
    ],
)
def test_what_has_no_effect_warns_once(loader, text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        list(loader())
    assert [bool(text and re.search(text, str(w.message))) for w in caught] == [True] * bool(text)
