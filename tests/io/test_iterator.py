"""Order, padding, labels and the `DataIter` protocol, beside MXNet's iterator."""

import gc
import inspect
import os
import pathlib
import re
import struct
import threading
import warnings

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchload
from batchload.io import ImageRecordIter
from batchload.io.options import Options
from batchload.io.records import IteratorDataset
from batchload.loader import script
from tests.execution.support import eventually
from tests.io.support import both, encoded, images, labels, noise, write
from tests.profiling.test_run import run

COUNT = 23


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    files = [encoded(noise(8 + at, 8, at)) for at in range(COUNT)]
    paths = write(tmp_path_factory.mktemp("small"), files)
    return {**paths, "batch_size": 5, "data_shape": (3, 8, 8)}


def epochs(iterator, count=4):
    result = []
    for _ in range(count):
        result.append(labels(iterator))
        iterator.reset()
    return result


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(0, 2), st.booleans())
def test_parts_and_round_batches_are_mxnets(small, batch_size, parts, part, is_indexed):
    options = {**small, "batch_size": batch_size, "num_parts": parts, "part_index": part % parts}
    ours, stock = both(**{**options, "path_imgidx": small["path_imgidx"] * is_indexed})
    assert epochs(ours) == epochs(stock)


def test_pad_counts_the_repeated_records(small):
    ours, stock = both(**small)
    assert [batch.pad for batch in ours] == [batch.pad for batch in stock] == [0, 0, 0, 0, 2]
    ours.reset()
    assert [batch.pad for batch in ours] == [0, 0, 0, 0, 4]  # MXNet's has stale ones from here on


def test_without_round_batch_each_epoch_is_whole_and_its_end_is_padded(small):
    iterator = ImageRecordIter(**small, round_batch=False)
    for _ in range(2):
        batches = list(iterator)
        own = [batch.label[0].asnumpy()[: 5 - batch.pad] for batch in batches]
        assert np.concatenate(own).tolist() == list(range(COUNT))
        assert batches[-1].data[0].shape == (5, 3, 8, 8)
        iterator.reset()


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_may_be_larger_than_the_file(small, shuffle):
    iterator = ImageRecordIter(**{**small, "batch_size": 50}, shuffle=shuffle)
    (batch,) = iterator
    assert batch.pad == 27
    assert sorted(batch.label[0].asnumpy()[:COUNT]) == list(range(COUNT))
    assert [np.shape(epoch) for epoch in epochs(iterator)[1:]] == [(1, 50)] * 3


@pytest.mark.parametrize("is_indexed", [False, True])
def test_shuffled_epochs_continue_each_other_and_follow_the_seed(small, is_indexed):
    options = {**small, "path_imgidx": small["path_imgidx"] * is_indexed, "shuffle": True}
    ours, stock = (epochs(each) for each in both(**options))
    assert list(map(len, ours)) == list(map(len, stock))
    passes = np.concatenate(ours).ravel()[: 4 * COUNT].reshape(4, COUNT)
    assert (np.sort(passes) == range(COUNT)).all()
    assert len(np.unique(passes, axis=0)) == 4
    assert ours == epochs(ImageRecordIter(**options)) != epochs(ImageRecordIter(**options, seed=1))


def test_a_reset_in_the_middle_starts_again_and_leaves_batches_alone(small):
    iterator = ImageRecordIter(**small)
    kept = iterator.next().data[0]
    values = kept.asnumpy()
    iterator.next()
    iterator.reset()
    np.testing.assert_array_equal(images(iterator)[:5], values)
    np.testing.assert_array_equal(kept.asnumpy(), values)
    assert not iterator.iter_next()


def test_the_older_protocol_and_the_fields_of_a_batch(small):
    ours, stock = both(**small, data_name="x", label_name="y")
    assert (ours.provide_data, ours.provide_label) == (stock.provide_data, stock.provide_label)
    assert ours.batch_size == stock.batch_size
    assert str(ours.next()) == str(stock.next())
    while stock.iter_next():
        assert ours.iter_next()
        for method in ("getdata", "getlabel"):
            assert (getattr(ours, method)().asnumpy() == getattr(stock, method)().asnumpy()).all()
        assert ours.getindex().tolist() == stock.getindex().tolist()
    assert not ours.iter_next()
    assert ours.explain().batched


@pytest.mark.parametrize("cache, line", [("auto", "23 of 23 images"), (0, None)])
def test_small_images_are_cached_and_still_get_new_draws(small, cache, line):
    options = {**small, "pad": 2, "rand_crop": True, "round_batch": False}
    iterator, uncached = (
        ImageRecordIter(**options, cache=cache),
        ImageRecordIter(**options, cache=0),
    )
    seen = []
    for _ in range(3):
        seen.append(images(iterator))
        np.testing.assert_array_equal(seen[-1], images(uncached))
        iterator.reset()
        uncached.reset()
    assert (seen[1] != seen[2]).any()
    found = re.search(r"cache +batched +(.*) so far", repr(iterator.explain()))
    assert (found and found[1]) == line


def test_debug_skip_load_repeats_a_batch(small):
    for iterator in both(**small):
        iterator.debug_skip_load()
        iterator.reset()
        assert {iterator.next().label[0].asnumpy().ptp() for _ in range(9)} == {4}


def test_batches_stay_ndarrays_in_numpy_mode(small):
    with mx.util.np_shape(True), mx.util.np_array(True):
        batch = ImageRecordIter(**small).next()
    assert type(batch.data[0]) is type(batch.label[0]) is mx.nd.NDArray


@pytest.mark.parametrize("width", [1, 3])
def test_labels_in_arrays_and_in_a_list(tmp_path, width):
    rows = np.arange(4 * width, dtype=np.float32).reshape(4, width) / 4
    paths = write(tmp_path, [encoded(noise(4, 4))] * 4, rows)
    options = {**paths, "batch_size": 2, "data_shape": (3, 4, 4), "label_width": width}
    ours, stock = both(**options)
    assert ours.provide_label == stock.provide_label
    assert labels(ours) == labels(stock)
    lines = ["\t".join(map(str, [103 - at, *-row, "a b.png\n"])) for at, row in enumerate(rows)]
    (tmp_path / "new.lst").write_text("".join(lines))
    ours, stock = map(labels, both(**options, path_imglist=str(tmp_path / "new.lst")))
    assert ours == stock
    assert np.ravel(ours).tolist() == (-rows[::-1]).ravel().tolist()


def test_module_fit_learns_the_same_weights(small):
    def trained(iterator):
        mx.random.seed(0)
        scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=COUNT, name="scores")
        module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
        module.fit(iterator, num_epoch=3)
        return module.get_params()[0]["scores_weight"].asnumpy()

    ours, stock = both(**small, scale=1 / 255)
    np.testing.assert_array_equal(trained(ours), trained(stock))


def test_mxnets_wrappers_take_it(small):
    ours, stock = (mx.io.PrefetchingIter(mx.io.ResizeIter(each, 7)) for each in both(**small))
    assert labels(ours) == labels(stock)


def test_its_threads_are_parked_with_it_and_serve_the_next(small):
    def at_work():
        return {it for it in threading.enumerate() if it.name.startswith("batchload thread")}

    before, used = at_work(), set()
    for _ in range(5):
        iterator = ImageRecordIter(**small, preprocess_threads=1)
        eventually(lambda: at_work() - before)
        used |= at_work() - before
        del iterator
        gc.collect()
        eventually(lambda: at_work() <= before)
    assert len(used) == 1


def test_it_has_every_option_of_mxnets_with_its_default():
    listed = re.findall(
        r"^(\w+) : .*default='?([^'\n]*)", inspect.getdoc(mx.io.ImageRecordIter), re.M
    )
    assert len(listed) > 50
    for name, text in listed:
        default = getattr(Options(), name)
        if text != "None":
            assert default == (text if isinstance(default, str) else float(text)), name


def test_options_may_be_text_paths_or_numpy_numbers(small, tmp_path):
    options = {"data_shape": "[3, 4, 4]", "batch_size": np.int64(5), "mirror": "true"}
    ours, stock = both(
        path_imgrec=tmp_path / small["path_imgrec"], mean_r="1e1", scale=np.float32(0.1), **options
    )
    np.testing.assert_array_equal(images(ours), images(stock))


def test_an_unknown_option_is_named(small):
    with pytest.warns(UserWarning, match="no option 'rand_miror'.*did you mean rand_mirror"):
        ImageRecordIter(**small, rand_miror=True)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"path_imgrec": ""}, "path_imgrec must be the path"),
        ({"path_imgrec": "absent.rec"}, "absent.rec"),
        ({"path_imgidx": "absent.idx"}, "absent.idx"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": "many"}, "batch_size must be a whole number"),
        ({"data_shape": (8, 8, 3)}, r"\(channels, height, width\)"),
        ({"shuffle": "maybe"}, "shuffle must be True or False"),
        ({"dtype": "float16"}, "dtype must be one of"),
        ({"inter_method": 7}, "inter_method must be 0"),
        ({"inter_method": 0, "rotate": 5}, "inter_method must be 1 for rotation"),
        ({"num_parts": 2, "part_index": 2}, "less than num_parts"),
        ({"num_parts": 20, "part_index": 19}, "23 records, and none in part 19 of 20"),
        ({"label_width": 2}, r"has 1 label\(s\), but label_width is 2.*record 0 of"),
        ({"random_resized_crop": 1, "rand_crop": 1}, "rand_crop must be left out"),
        ({"random_resized_crop": 1, "max_aspect_ratio": 4 / 3}, "range of the aspect ratio"),
        ({"max_crop_size": 4}, "min_crop_size must be from 1"),
        ({"min_crop_size": 4, "max_crop_size": 9}, "needs max_crop_size=9"),
        ({"min_random_scale": 0.01, "max_random_scale": 0.01}, "less than a pixel"),
        ({"data_shape": (1, 8, 8), "saturation": 0.1}, "saturation must be 0 for grey"),
    ],
    ids=str,
)
def test_bad_options_fail_at_once(small, options, message):
    with pytest.raises((ValueError, OSError), match=message):
        ImageRecordIter(**{**small, **options})


def test_bad_side_files_are_named(small, tmp_path):
    path = tmp_path / "side"
    for content, message in (("100\tcat\ta.png\n", "line 1 of"), ("100\t1\ta.png\n", "the id 101")):
        path.write_text(content)
        with pytest.raises(OSError, match=message):
            ImageRecordIter(**small, path_imglist=path)
    mx.nd.save(str(path), [mx.nd.zeros((3, 4, 4))])
    with pytest.raises(ValueError, match=r"at least 3×8×8, but .*side has 3×4×4; to have"):
        ImageRecordIter(**small, mean_img=path)


def test_a_damaged_record_is_named_and_the_iterator_works_again(tmp_path):
    paths = write(tmp_path, [encoded(noise(4, 4))] * 2 + [b"no image"])
    iterator = ImageRecordIter(**paths, batch_size=1, data_shape=(3, 4, 4))
    with pytest.raises(OSError, match=r"record 2 of .*data\.rec"):
        list(iterator)
    iterator.reset()
    assert iterator.next().label[0].asscalar() == 0


@pytest.fixture
def installed():
    batchload.install()
    yield
    batchload.uninstall()


def test_install_switches_to_it_and_back(small, installed):
    create = mx.io.ImageRecordIter
    assert type(create(**small)) is ImageRecordIter
    as_bytes = mx.io.ImageRecordUInt8Iter(**small), mx.io.ImageRecordInt8Iter(**small)
    assert {type(each) for each in as_bytes} == {ImageRecordIter}
    batchload.uninstall()
    assert type(create(**small)) is type(mx.io.ImageRecordIter(**small)) is mx.io.MXDataIter
    for ours, stock in zip(as_bytes, (mx.io.ImageRecordUInt8Iter, mx.io.ImageRecordInt8Iter)):
        np.testing.assert_array_equal(images(ours), images(stock(**small)))


def test_install_keeps_mxnets_for_what_it_lacks_and_says_so(small, installed, tmp_path):
    with_alpha = write(tmp_path, [encoded(np.zeros((8, 8, 4), np.uint8))] * 5)
    for options, message in (
        ({**with_alpha, "data_shape": (4, 8, 8)}, "lacks data_shape with 4 channels"),
        ({"rotate": 5, "inter_method": 2}, "lacks inter_method=2 together with rotation"),
        ({"aug_seq": "aug_default,aug_default"}, "lacks aug_seq"),
        ({"path_imgrec": ";".join([small["path_imgrec"]] * 2), "path_imgidx": ""}, "one local"),
    ):
        with pytest.raises(NotImplementedError, match=message):
            ImageRecordIter(**{**small, **options})
        with pytest.warns(UserWarning, match=f"{message}.*MXNet's own is used") as caught:
            assert type(mx.io.ImageRecordIter(**{**small, **options})) is mx.io.MXDataIter
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("side", "cache", "is_ours"),
    [(32, 0, False), (32, "10kB", False), (32, "20kB", True), (32, None, True), (64, 0, True)],
)
def test_install_keeps_mxnets_for_small_images_that_are_not_cached(
    installed, tmp_path, recwarn, side, cache, is_ours
):
    options = write(tmp_path, [encoded(np.zeros((side, side, 3), np.uint8))] * 8)
    options.update(data_shape=(3, 32, 32), batch_size=4, cache=cache, verbose=False)
    iterator = mx.io.ImageRecordIter(**options)
    assert type(iterator) is (ImageRecordIter if is_ours else mx.io.MXDataIter)
    assert labels(iterator) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    advice = "(cache='1MB' would do), so MXNet's own is used"
    assert any(advice in str(each.message) for each in recwarn) != is_ours


def test_the_seed_of_batchload_run_reaches_mxnets_iterator_too(small, installed, monkeypatch):
    options = {**small, "shuffle": True, "cache": 0, "verbose": False}
    with pytest.warns(UserWarning, match="MXNet's own is used"):
        seeded, unseeded = (labels(mx.io.ImageRecordIter(**options, seed=n)) for n in (7, 0))
        monkeypatch.setattr(script, "options", script.ScriptOptions(seed=7))
        assert labels(mx.io.ImageRecordIter(**options)) == seeded != unseeded


def test_batchload_run_switches_an_unchanged_script_and_passes_its_options_on(small, tmp_path):
    options = {**small, "shuffle": True}
    (tmp_path / "train.py").write_text(
        "from mxnet.io import ImageRecordIter\n"
        f"print([batch.label[0].asnumpy().tolist() for batch in ImageRecordIter(**{options})])"
    )
    result = run(tmp_path, "--explain", "--seed", "7", "--cache", "3MB", "train.py")
    assert result.stdout.strip() == str(labels(ImageRecordIter(**options, seed=7))), result.stderr
    assert "within 3 MB" in result.stderr and "nothing was switched" not in result.stderr


@pytest.mark.parametrize(("parts", "counts"), [(1, [20]), (4, [5, 5, 5, 5])])
def test_a_file_of_over_four_gigabytes_is_read_whole(tmp_path, parts, counts):
    path, size = tmp_path / "large.rec", 2**28
    with path.open("wb") as file:  # with holes, so that it takes no room
        for at in range(20):
            file.seek(at * size)
            file.write(struct.pack("<II", 0xCED7230A, size - 8))
        file.truncate(20 * size)
    options = Options(path_imgrec=str(path), data_shape=(3, 8, 8), num_parts=parts)
    assert [len(IteratorDataset(options._replace(part_index=at))) for at in range(parts)] == counts


@pytest.mark.parametrize(
    ("options", "is_ours"),
    [
        ({"max_rotate_angle": -1}, True),
        ({"max_img_size": float("inf")}, True),
        ({"max_rotate_angle": 10**9, "rotate": 30}, True),
        ({"rotate_list": "22.5"}, False),
        ({"rotate_list": "90 degrees"}, False),
        ({"min_img_size": -1}, False),
        ({"min_random_area": -1}, False),
    ],
    ids=str,
)
def test_install_runs_what_mxnet_runs(small, options, is_ours):
    options = {**small, "verbose": False, **options}
    expected = images(mx.io.ImageRecordIter(**options))
    batchload.install()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            iterator = mx.io.ImageRecordIter(**options)
    finally:
        batchload.uninstall()
    assert (type(iterator) is ImageRecordIter) == is_ours
    assert any("MXNet's own is used" in str(each.message) for each in caught) != is_ours
    np.testing.assert_array_equal(images(iterator), expected)


@pytest.mark.skipif(os.name == "nt", reason="a path's backslashes would be part of the pattern")
def test_install_leaves_a_pattern_to_mxnet(small, installed):
    options = {**small, "path_imgidx": "", "path_imgrec": small["path_imgrec"][:-5] + ".*rec"}
    with pytest.warns(UserWarning, match="MXNet's own is used here, which skips no damaged"):
        iterator = mx.io.ImageRecordIter(**options, on_error="skip")
    assert labels(iterator) == labels(ImageRecordIter(**small))


def test_install_leaves_a_list_without_numbers_to_mxnet(small, installed, tmp_path):
    (tmp_path / "list").write_text("".join(f"{100 + at}\t?\ta.png\n" for at in range(COUNT)))
    with pytest.warns(UserWarning, match="line 1 of .*MXNet's own is used"):
        iterator = mx.io.ImageRecordIter(**small, path_imglist=str(tmp_path / "list"))
    np.testing.assert_array_equal(images(iterator), images(ImageRecordIter(**small)))


def test_a_list_as_numpy_writes_it(small, tmp_path):
    rows = [[100 + at, -at] for at in range(COUNT)]
    np.savetxt(tmp_path / "list", rows, "%f", "\t", header="id\tlabel", comments="")
    ours, stock = map(labels, both(**small, path_imglist=str(tmp_path / "list")))
    assert ours == stock and ours[0] == [0, -1, -2, -3, -4]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_mean_image_may_be_larger_than_the_crop(small, tmp_path, channels):
    mx.nd.save(str(tmp_path / "mean"), [mx.nd.array(noise(9, 11).transpose(2, 0, 1))])
    options = {**small, "data_shape": (channels, 6, 7), "mirror": True}
    np.testing.assert_array_equal(*map(images, both(**options, mean_img=str(tmp_path / "mean"))))


def with_damage(folder, damaged, count=10):
    files = [b"no image" if at in damaged else encoded(noise(4, 4, at)) for at in range(count)]
    return {**write(folder, files), "batch_size": 3, "data_shape": (3, 4, 4)}


def own_labels(iterator):
    return [batch.label[0].asnumpy()[: 3 - batch.pad].tolist() for batch in iterator]


@pytest.mark.parametrize("cache", [0, None])
def test_damaged_records_can_be_skipped(tmp_path, cache):
    options = {**with_damage(tmp_path, {0, 3, 4, 5, 7}), "round_batch": False, "cache": cache}
    with pytest.warns(RuntimeWarning, match=r"skipped record \d.*data\.rec"):
        iterator = ImageRecordIter(**options, on_error="skip")
        for _ in range(2):
            batches = list(iterator)
            iterator.reset()
            assert labels(batches) == [[1, 2, 1], [6, 8, 6], [9, 1, 9]]
            assert own_labels(batches) == [[1, 2], [6, 8], [9]]
            assert [bad.index for bad in iterator.errors] == [0, 3, 4, 5, 7]
        expected = [noise(4, 4, at).transpose(2, 0, 1) for at in (1, 2, 1)]
        np.testing.assert_array_equal(images(batches[:1]), expected)
        with pytest.raises(RuntimeError, match="more than max_errors=4"):
            list(ImageRecordIter(**options, on_error="skip", max_errors=4))
        with pytest.raises(OSError, match="label_width is 2"):
            ImageRecordIter(**options, on_error="skip", label_width=2)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_skipping_gets_past_a_broken_header_and_a_cut(tmp_path, is_indexed):
    options = with_damage(tmp_path, (), 7)
    path = pathlib.Path(options["path_imgrec"])
    content, at = path.read_bytes(), np.loadtxt(options["path_imgidx"], int)[2, 1]
    path.write_bytes(content[:at] + bytes(12) + content[at + 12 : -9])
    options["path_imgidx"] *= is_indexed
    with pytest.warns(RuntimeWarning, match="skipped record [26]"):
        assert own_labels(ImageRecordIter(**options, on_error="skip")) == [[0, 1], [3, 4, 5]]


def test_batchload_run_can_skip_in_iterators_and_loaders(tmp_path):
    options = {**with_damage(tmp_path, {1}, 3), "cache": 0}
    (tmp_path / "train.py").write_text(
        "import mxnet as mx\n"
        f"print(mx.io.ImageRecordIter(**{options}).next().label[0].asnumpy())\n"
        "records = mx.gluon.data.vision.ImageRecordDataset('data.rec')\n"
        "print(next(iter(mx.gluon.data.DataLoader(records, 3)))[1].asnumpy())"
    )
    result = run(tmp_path, "--on-error", "skip", "train.py")
    assert result.stdout.splitlines() == ["[0. 2. 0.]", "[0. 2.]"], result.stderr
    assert "skipped record 1" in result.stderr and "skipped sample 1" in result.stderr
