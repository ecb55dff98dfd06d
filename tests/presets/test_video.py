"""The video group transforms on folders of frames, compared with GluonCV's own code."""

import collections
import functools
import multiprocessing
import random
import re
import types
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import gluon
from PIL import Image

import batchload
from batchload import DataLoader
from batchload.presets import frames, video
from batchload.sampling.draws import Draws
from batchload.sampling.task import Task
from tests.helpers import assert_same, random_images
from tests.presets.support import MOMENTS, gluoncv

cv2 = pytest.importorskip("cv2")
stats = pytest.importorskip("scipy.stats")
stock, SIZE, DURATIONS = gluoncv.data.transforms.video, (12, 16), (9, 3, 1, 14)
TRAINING = {
    "fixed": stock.VideoGroupTrainTransform(SIZE, [1, 0.8, 0.66], **MOMENTS, prob=0.3),
    "five": stock.VideoGroupTrainTransform(SIZE, [0.9, 0.5], **MOMENTS, more_fix_crop=False),
    "free": stock.VideoGroupTrainTransform(
        SIZE, [1, 0.6], **MOMENTS, fix_crop=False, max_distort=0
    ),
    "V2": stock.VideoGroupTrainTransformV2(SIZE, 27, [1, 0.75], **MOMENTS, max_intensity=1),
    "V3": stock.VideoGroupTrainTransformV3(SIZE, 16, 21, **MOMENTS),
    "V4": stock.VideoGroupTrainTransformV4(SIZE, **MOMENTS),
    "V4 that often fails": stock.VideoGroupTrainTransformV4(
        SIZE, **MOMENTS, scale=(0.7, 1), ratio=(0.9, 1.2)
    ),
}
VALIDATION = [
    stock.VideoGroupValTransform(SIZE, **MOMENTS),
    stock.VideoGroupValTransformV2(SIZE, 19, [0.5], [0.25]),
]


def write_clips(root):
    """They differ in size, and one is turned by its EXIF orientation."""
    for clip, duration in enumerate(DURATIONS):
        (root / str(clip)).mkdir()
        exif = Image.Exif()
        exif[0x0112] = 6 if clip == 1 else 1
        size = [(25, 33), (40, 21), (38, 38), (120, 141)][clip]
        for at, pixels in enumerate(random_images(duration, *size, seed=clip), 1):
            Image.fromarray(pixels).save(root / f"{clip}/img_{at:05}.jpg", exif=exif, quality=90)
    (root / "list").write_text("".join(f"{at} {n} {7 - at}\n" for at, n in enumerate(DURATIONS)))
    sizes = {"target_height": SIZE[0], "target_width": SIZE[1], "new_height": 0}
    return functools.partial(gluoncv.data.VideoClsCustom, str(root), str(root / "list"), **sizes)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"))


def draws(count):
    return Draws(Task(range(count), range(count), key=1), stream=0)


SAMPLING = st.one_of(
    st.fixed_dictionaries({"new_length": st.integers(1, 4), "new_step": st.integers(1, 3)}),
    st.just(
        {"slowfast": True, "new_length": 8, "slow_temporal_stride": 4, "fast_temporal_stride": 2}
    ),
)


@given(st.sampled_from(VALIDATION), SAMPLING, st.integers(1, 3), st.booleans(), st.booleans())
def test_validation_batches_are_gluons(clips, preset, sampling, segments, test_mode, resizes):
    options = {"new_height": 19, "new_width": 19} if resizes else {}
    options.update(sampling, num_segments=segments, test_mode=test_mode)
    dataset = clips(train=False, transform=preset, **options)
    loader = DataLoader(dataset, 3)
    assert_same(list(loader), list(gluon.data.DataLoader(dataset, 3)), 2e-6)
    assert loader.explain().batched


class Spy:
    """Stands for a frame and for OpenCV, and notes what a transform does with them."""

    def __init__(self, size):
        self.shape, self.scaled, self.window = (*size, 3), size, None

    def __getitem__(self, key):
        self.window = [(part.start, part.stop - part.start) for part in key[:2]]
        return np.arange(2).reshape(1, 2, 1)

    def resize(self, frame, size):
        self.scaled = size[::-1] if frame is self else self.scaled
        return frame


def gluoncvs_draw(preset, size):
    """The scaled size, the window's start and sides, and the flip."""
    spy = Spy(size)
    with mock.patch.object(preset, "cv2", spy):
        (frame,) = preset([spy])
    return (*spy.scaled, *np.transpose(spy.window).ravel(), frame[0, 0, 0] > frame[0, 0, 1])


@pytest.mark.parametrize("name", TRAINING)
def test_windows_are_distributed_as_gluoncvs(name):
    preset, sizes = TRAINING[name], np.array([(30, 47), (41, 33)] * 1200)
    theirs = np.array([gluoncvs_draw(preset, size) for size in sizes.tolist()])
    scaled, starts, sides, flips = video.recipe_for(preset)(preset, draws(len(sizes)), sizes)
    sides = np.broadcast_to(SIZE if sides is None else sides, sizes.shape)
    ours = np.column_stack([sizes if scaled is None else scaled, starts, sides, flips])
    mixes = np.vstack([np.eye(7), np.random.randn(5, 7)])  # so that they also vary together alike
    for first in 0, 1:
        for own, other in zip(mixes @ ours[first::2].T, mixes @ theirs[first::2].T):
            assert stats.ks_2samp(own.round(6), other.round(6), method="asymp").pvalue > 1e-4
    if name in ("fixed", "five", "V2"):
        assert set(map(tuple, ours[:, :6])) == set(map(tuple, theirs[:, :6]))


@pytest.mark.parametrize("name", TRAINING)
@pytest.mark.parametrize("resized", [{}, {"new_height": 30, "new_width": 47}])
def test_pixels_are_gluoncvs_with_the_draws_pinned(clips, name, resized):
    preset, drawn, expected = TRAINING[name], [], []
    dataset = clips(train=False, new_length=2, num_segments=2, transform=preset, **resized)
    for at, (folder, *_) in enumerate(dataset.clips):
        size = tuple(resized.values()) or cv2.imread(f"{folder}/img_00001.jpg").shape[:2]
        states = random.getstate(), np.random.get_state()
        drawn.append(gluoncvs_draw(preset, size))
        random.setstate(states[0]), np.random.set_state(states[1])
        expected.append(dataset[at])
    drawn = np.array(drawn)
    windows = video.Windows(drawn[:, :2], drawn[:, 2:4], drawn[:, 4:6], drawn[:, 6] > 0)
    own = video.recipe_for(preset)(preset, draws(4), drawn[:, :2])
    windows = windows._replace(**{key: None for key, it in own._asdict().items() if it is None})
    with mock.patch.dict(video._RECIPES, {type(preset).__name__: lambda *_: windows}):
        (ours,) = DataLoader(dataset, 4, batchify_fn=list)
    assert_same(ours, expected, 1e-6 * 2000 / preset.max_intensity)


@pytest.mark.parametrize("duration", [1, 5, 6, 7, 8, 14])
@pytest.mark.parametrize("mode", [{}, {"train": False}, {"test_mode": True}])
def test_frames_are_chosen_as_gluoncv_chooses_them(clips, duration, mode):
    dataset = clips(new_length=3, new_step=2, num_segments=3, temporal_jitter=True, **mode)
    dataset.cv2 = types.SimpleNamespace(imread=lambda path: np.full((1, 1, 1), int(path[-9:-4])))
    name = "test" if "test_mode" in mode else "val" if mode else "train"
    sample = getattr(dataset, f"_sample_{name}_indices")
    theirs = [dataset._image_TSN_cv2_loader("", duration, *sample(duration)) for _ in range(800)]
    ours = frames.frame_numbers(dataset, draws(800), np.full(800, duration))
    counts = [collections.Counter(map(tuple, np.reshape(it, (800, 9)))) for it in (ours, theirs)]
    table = np.array([[count[key] for key in counts[0] | counts[1]] for count in counts])
    assert stats.chi2_contingency(table)[1] > 1e-4


def test_the_loaders_options_work(tmp_path):
    dataset = write_clips(tmp_path)(new_length=3, num_segments=2, transform=TRAINING["V4"])
    load = functools.partial(DataLoader, dataset, seed=5)
    loader, before = load(1, shuffle=True), set(multiprocessing.active_children())
    expected = [list(loader), list(loader)]
    for cache in None, "20kB", "9MB":
        with load(1, shuffle=True, num_workers=2, cache=cache) as loader:
            assert_same([list(loader), list(loader)], expected)
            assert set(multiprocessing.active_children()) <= before
    assert re.search(r"cache .* [1-9]\d* of 27 images", str(loader.explain()))
    batchload.check(dataset)

    first, resumed = load(1, shuffle=True), load(1, shuffle=True)
    next(batches := iter(first))
    resumed.load_state_dict(first.state_dict())
    assert_same(list(resumed), expected[0][1:])
    batches.close()

    (whole,) = load(4, batchify_fn=list)
    assert_same(list(load(2, batchify_fn=list, shard=(1, 2))), [whole[1::2]])
    path = tmp_path / "2/img_00001.jpg"
    for damage in path.read_bytes()[:-300], b"no photo", None:
        path.write_bytes(damage) if damage else path.unlink()
        with pytest.raises(OSError, match=r"img_00001\.jpg"):
            list(load(4))
        with pytest.warns(RuntimeWarning, match="skipped sample 2"):
            (rest,) = load(4, batchify_fn=list, on_error="skip")
        assert_same(rest, [whole[0], whole[1], whole[3]])


def test_a_frame_that_is_too_small_is_named(clips):
    preset = stock.VideoGroupValTransform(30, **MOMENTS)
    dataset = clips(transform=preset, target_height=30, target_width=30)
    with pytest.raises(ValueError, match=r"frame of 25×33.*too small.*sample 0"):
        list(DataLoader(dataset, 4))


def test_anything_else_runs_as_written(clips):
    class Own(stock.VideoGroupValTransform):
        def __call__(self, clip):
            return [-frame for frame in super().__call__(clip)]

    class Reversed(gluoncv.data.VideoClsCustom):
        def _image_TSN_cv2_loader(self, *arguments):
            return super()._image_TSN_cv2_loader(*arguments)[::-1]

    hooked = stock.VideoGroupValTransform(SIZE, **MOMENTS)
    hooked.register_forward_pre_hook(lambda block, arguments: arguments[0].reverse())
    options = {**clips.keywords, "train": False, "new_length": 2}
    for cls, preset, vectorize in [
        (clips.func, Own(SIZE, **MOMENTS), "auto"),
        (clips.func, hooked, "auto"),
        (clips.func, VALIDATION[0], False),
        (Reversed, VALIDATION[0], "auto"),
    ]:
        dataset = cls(*clips.args, transform=preset, **options)
        loader = DataLoader(dataset, 4, vectorize=vectorize)
        assert_same(list(loader), list(gluon.data.DataLoader(dataset, 4)))
        assert not loader.explain().batched
    assert frames.has_frames(gluoncv.data.UCF101(*clips.args, transform=VALIDATION[0], **options))
