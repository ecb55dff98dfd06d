"""Boxes and keypoints. The oracle paints each into a mask, which other code then transforms."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchload import DataLoader, batchify, transform_batch
from batchload import transforms as T
from tests.helpers import assert_same
from tests.transforms.support import load

BOXES, POINTS = 3, 4
TO_TENSOR = T.ToTensor()

GEOMETRY = {
    "flips": [T.RandomFlipLeftRight(), T.RandomFlipTopBottom()],
    "crop": [T.RandomCrop((40, 30), pad=(1, 5, 9, 2))],
    "padded crop": [T.RandomCrop((70, 50), pad_if_needed=True)],
    "centre": [T.CenterCrop((30, 44)), T.Pad((1, 2, 3, 4))],
    "fixed": [T.CropResize(5, 9, 30, 20, size=(90, 40))],
    "resized crop": [T.RandomResizedCrop(120)],
    "resize": [T.Resize(130, keep_ratio=True)],
    "rescale": [T.RandomRescale((1, 2))],
    "expand": [T.RandomExpand(2, keep_ratio=False), T.RandomCrop(45)],
    "some": [T.RandomApply([T.RandomCrop(30), T.RandomFlipLeftRight(1), T.Resize(60)])],
    "some padded": [T.RandomApply(T.Pad(7)), T.RandomFlipTopBottom()],
    "scales": [T.MultiScale([(100, 80), 128])],
    "randaugment": [T.RandAugment(1, 30)],
    "affine": [T.RandomAffine(180, (0.3, 0.3), (0.9, 1.3), (-15, 15, -9, 9), 1)],
    "autoaugment": [T.AutoAugment("cifar10")],
    "trivial": [T.Resize(120), T.GaussianBlur(), T.TrivialAugment(), T.RandomSolarize()],
    "rotation": [TO_TENSOR, T.RandomRotation((-180, 180), rotate_with_proba=0.8)],
    "zoom in": [TO_TENSOR, T.RandomRotation((-90, 90), zoom_in=True)],
    "zoom out": [T.Resize(140, True), TO_TENSOR, T.Rotate(30, zoom_out=True)],
}


def painted(seed):
    """An image, boxes with their number, points, and a mask with a channel for each of those."""
    rng = np.random.RandomState(seed)
    height, width = rng.randint(48, 64, 2)
    mask = np.zeros((height, width, BOXES + POINTS), np.uint8)
    boxes, points = [], []
    for number in range(rng.randint(BOXES + 1)):
        x, y, across, down = rng.randint([0, 0, 6, 6], [width - 24, height - 24, 25, 25])
        boxes.append([x, y, x + across, y + down, number])
        mask[y : y + down, x : x + across, number] = 1
    for number in range(POINTS):
        x, y = rng.randint(1, [width - 1, height - 1])
        points.append([x, y, 2])
        mask[y - 1 : y + 2, x - 1 : x + 2, BOXES + number] = 1
    return np.zeros((height, width, 3), np.uint8), boxes, np.array(points), mask


def transformed(members, count, **options):
    samples = [painted(seed) for seed in range(count)]
    dataset = transform_batch(samples, T.Compose(members), None, 3, 1, 2, **options)
    loader = DataLoader(dataset.transform(lambda *fields: fields), 8, seed=1, batchify_fn=list)
    return [[field.asnumpy() for field in sample] for batch in loader for sample in batch]


def extent(plane):
    ys, xs = np.nonzero(plane)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def assert_as_painted(boxes, mask, tolerance, may_drop=False):
    found = {int(box[4]): box[:4] for box in boxes if box[4] >= 0}
    for number in range(BOXES):
        plane = mask[..., number]
        if number in found and plane.any():
            assert np.abs(found[number] - extent(plane)).max() <= tolerance
        elif number in found:
            assert (found[number][2:] - found[number][:2]).min() <= tolerance
        else:
            assert may_drop or not plane.any()
    return len(found)


@pytest.mark.parametrize("name", GEOMETRY)
def test_they_go_where_their_paint_goes(name):
    is_exact = name in ("flips", "crop", "padded crop", "centre", "expand", "some padded")
    # Nearest neighbour is off by up to a source pixel, and blunts the corners that it turns.
    tolerance = 0 if is_exact else {"resized crop": 9}.get(name, 3)
    boxes_seen = points_seen = 0
    for _, boxes, points, mask in transformed(GEOMETRY[name], 40):
        boxes_seen += assert_as_painted(boxes, mask, tolerance)
        height, width = mask.shape[:2]
        for (x, y, visibility), plane in zip(points, np.moveaxis(mask[..., BOXES:], 2, 0)):
            if visibility:
                assert (
                    visibility == 2 and plane[min(round(y), height - 1), min(round(x), width - 1)]
                )
                box = extent(plane)
                if plane.sum() >= 9 and box.min() > 0 and (box[2:] < (width, height)).all():
                    assert np.abs((box[:2] + box[2:] - 1) / 2 - (x, y)).max() <= tolerance
                    points_seen += 1
            elif plane.any():  # then only its rim is left
                assert plane.sum() <= 6 * max(tolerance, 1) ** 2
    assert boxes_seen > 20 and points_seen > 20


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["flips", "crop", "padded crop", "some padded"]), max_size=4))
def test_any_chain_of_moves_is_exact(names):
    pad = [T.RandomCrop(70, pad_if_needed=True)]
    members = [each for name in names for each in GEOMETRY[name] + pad] or pad
    for _, boxes, _, mask in transformed(members, 8):
        assert_as_painted(boxes, mask, 0)


@pytest.mark.parametrize("wrap", [list, lambda members: [T.RandomApply(members, 1)]])
def test_the_iou_crop_keeps_a_box_and_drops_those_whose_centre_it_loses(wrap):
    dropped = 0
    for seed, (_, boxes, _, mask) in enumerate(
        transformed(wrap([T.RandomExpand(), T.RandomIoUCrop()]), 200)
    ):
        kept = assert_as_painted(boxes, mask, 0, may_drop=True)
        assert bool(kept) == bool(painted(seed)[1])
        dropped += mask[..., :BOXES].any(axis=(0, 1)).sum() - kept
    assert dropped > 3


IMAGE = np.zeros((20, 30, 3), np.uint8)
FLIP = T.RandomFlipLeftRight(1)


def boxes_after(transform, *samples, role="boxes", **options):
    dataset = transform_batch(
        [(IMAGE, each) for each in samples], transform, **{role: 1}, **options
    )
    return load(dataset)[1]


def test_boxes_arrive_clipped_and_padded_with_their_extra_columns(either_mode):
    first = [[0, 0, 4, 4, 7, 1], [8, 2, 14, 30, 8, 0], [12, 3, 15, 5, 9, 1]]
    boxes = boxes_after(T.CropResize(10, 0, 20, 20), first, [], np.zeros((0, 6)), first[:1])
    expected = np.full((4, 2, 6), -1, np.float32)
    expected[0] = [[0, 2, 4, 20, 8, 0], [2, 3, 5, 5, 9, 1]]
    assert_same(boxes, expected)


@pytest.mark.parametrize("least, count", [(0, 3), (0.25, 3), (0.3, 2), (0.6, 1), (1, 1)])
def test_the_threshold_is_on_what_all_crops_together_leave(least, count):
    crops = T.Compose([T.CropResize(10, 0, 20, 20, 37), T.Resize(20), T.CropResize(0, 10, 20, 10)])
    boxes = [[13, 11, 30, 20], [8, 12, 12, 16], [8, 8, 12, 12]]
    assert boxes_after(crops, boxes, min_visibility=least).shape == (1, count, 4)


def test_a_batch_without_boxes_has_one_row_of_padding():
    assert boxes_after(FLIP, np.zeros((0, 6)), []).tolist() == [[[-1] * 6]] * 2
    samples = [(IMAGE, [[1, 2, 3, 4, 5, 6]]), (IMAGE, [])]
    assert load(transform_batch(samples, FLIP, boxes=1), 1)[1].shape == (2, 1, 6)


def test_every_way_to_hold_them_gives_the_same():
    boxes = np.array([[[1, 2, 9, 8, 0], [-1] * 5], [[3, 4, 5, 6, 1], [0, 0, 30, 20, 2]]])
    expected = np.array([[[21, 2, 29, 8, 0], [-1] * 5], [[25, 4, 27, 6, 1], boxes[1, 1]]], "f4")
    images, ragged = np.stack([IMAGE] * 2), [boxes[0, :1], boxes[1]]
    for field in (boxes, mx.nd.array(boxes), ragged, list(map(mx.nd.array, ragged))):
        dataset = mx.gluon.data.ArrayDataset(images, field).transform_batch(FLIP, boxes=1)
        assert_same(load(dataset)[1], expected)
        assert_same(load(pickle.loads(pickle.dumps(dataset)))[1], expected)
        assert_same(dataset[0][1].asnumpy(), expected[0, :1])
    padding = batchify.Tuple(batchify.Stack(), batchify.Pad(pad_val=-1))
    assert_same(load(dataset, batchify_fn=padding)[1], expected)


@pytest.mark.parametrize("convert", [np.array, mx.nd.array])
def test_gluoncvs_batchify_fn_on_mixed_sizes(convert):
    stock = pytest.importorskip("gluoncv.data.batchify")
    images = [convert(np.zeros((size, size, 3), np.float32)) for size in (10, 20)]
    samples = list(zip(images, [[[1, 2, 3, 4]], [[2, 4, 6, 8], [0, 0, 20, 20]]]))
    padding = stock.Tuple(stock.Stack(), stock.Pad())
    resized, boxes = load(transform_batch(samples, T.Resize(40), boxes=1), batchify_fn=padding)
    assert resized.shape == (2, 40, 40, 3)
    assert boxes.tolist() == [[[4, 8, 12, 16], [-1] * 4], [[4, 8, 12, 16], [0, 0, 40, 40]]]
    masked = transform_batch(list(zip(images, images)), T.Resize(40), masks=1)
    with pytest.raises(ValueError, match=r"sample 1 in field 0 is 20×20×3.*leave it out"):
        load(masked, batchify_fn=stock.Tuple(stock.Stack(), stock.Stack()))


def test_functions_before_and_after_them():
    dataset = mx.gluon.data.ArrayDataset(np.stack([IMAGE] * 4), np.ones((4, 1, 5)) * range(1, 6))
    dataset = dataset.transform(lambda image, boxes: (image, boxes[:, :4] * 2))
    dataset = dataset.transform_batch(FLIP, boxes=1).transform(lambda x, boxes: (x, boxes + 1))
    assert load(dataset)[1].tolist() == [[[25, 5, 29, 9]]] * 4


def test_keypoints_keep_their_rows():
    crop = T.Compose([T.CropResize(10, 0, 20, 20), T.Pad(10)])
    points = [[9, 5, 2], [10, 5, 1], [15, 5, 0]]
    moved = boxes_after(crop, points, points[1:2], [], role="keypoints")
    assert moved[0].tolist() == [[9, 15, 0], [10, 15, 1], [15, 15, 0]]
    assert moved[1:].tolist() == [[[10, 15, 1], [-1] * 3, [-1] * 3], [[-1] * 3] * 3]
    plain = boxes_after(crop, [[9, 5], [10, 5], [-1, -1]], role="keypoints")
    assert plain.tolist() == [[[-1, -1], [10, 15], [-1, -1]]]


def test_a_flip_swaps_pairs_only_where_it_flips():
    points = [[0, 1, 2], [5, 2, 1], [7, 3, 0]]
    flip = T.RandomFlipLeftRight(pairs=[(1, 2)])
    moved = boxes_after(flip, *[points] * 20, [], role="keypoints").tolist()
    flipped = [[29, 1, 2], [22, 3, 0], [24, 2, 1]]
    assert moved.count(points) + moved.count(flipped) == 20 and 0 < moved.count(points) < 20
    with pytest.raises(ValueError, match=r"sample 1 has 2 keypoints, too few .* \(1, 2\)"):
        boxes_after(flip, points, points[:2], role="keypoints")


@pytest.mark.parametrize(
    "role, bad, message",
    [
        ("boxes", [[5, 2, 3, 4]], r"\[5, 2, 3, 4\] that has reversed corners"),
        ("boxes", [[1, np.nan, 3, 4]], "not finite"),
        ("boxes", [[1, 2, 3]], "1×3, but need rows of xmin"),
        ("boxes", [1, 2, 3, 4], "are 4, but need rows"),
        ("boxes", [[1, 2, 3, 4, 5]], "4 columns like the others"),
        ("keypoints", [[1, 2, 3, 4]], "rows of x, y and an optional"),
        ("keypoints", [[np.inf, 2]], "not finite"),
    ],
)
def test_bad_rows_name_their_sample_and_can_be_skipped(role, bad, message):
    good = [[1, 2, 3, 4]] if role == "boxes" else [[1, 2]]
    dataset = transform_batch([(IMAGE, each) for each in (good, good, bad)], FLIP, **{role: 1})
    with pytest.raises(ValueError, match=f"{message}.*sample 2"):
        load(dataset)
    with pytest.warns(RuntimeWarning, match="skipped sample 2"):
        assert len(load(dataset, on_error="skip")[1]) == 2


@pytest.mark.parametrize(
    "role, samples",
    [
        ("boxes", [[[0.1, 0.2, 0.5, 1, 7]], []]),
        ("boxes", [[[0, 0, 0.5, 1.001]]]),
        ("boxes", [[[0.5, 0.5, 0.2, 0.2]]]),  # YOLO's centre and size
        ("boxes", [[[0.1, 0.2, 0.5, 1]], [[1, 2, 9, 9]]]),
        ("keypoints", [[[0.25, 0.5, 2], [0, 0, 0]]]),
    ],
)
def test_fractions_are_refused(role, samples):
    with pytest.raises(ValueError, match=f"sample 0 .* like fractions .* {role}= takes pixels"):
        boxes_after(FLIP, *samples, role=role)


def test_a_pixel_or_a_sliver_in_the_corner_is_no_fraction():
    assert boxes_after(FLIP, [[0, 0, 1, 1]]).tolist() == [[[29, 0, 30, 1]]]
    assert boxes_after(FLIP, [[0, 0, 0.5, 1]], [[1, 2, 9, 9]])[0].tolist() == [[29.5, 0, 30, 1]]


@pytest.mark.parametrize(
    "transform, options, message",
    [
        (FLIP, {"boxes": 0}, "names the image itself"),
        (FLIP, {"boxes": 1, "keypoints": -1}, "both name field 1"),
        (FLIP, {"boxes": 1, "min_visibility": 2}, "from 0 to 1"),
        (FLIP, {"min_visibility": 0.5}, "is about boxes"),
        (FLIP, {"labels": 1}, "labels is about boxes"),
        (FLIP, {"layout": "NCHW"}, "must be one of"),
        (T.MixUp(2), {"boxes": 1}, "cannot be used with boxes="),
        (abs, {"keypoints": 1}, "keypoints= needs batchload's transforms"),
    ],
)
def test_wrong_arguments(transform, options, message):
    with pytest.raises(ValueError, match=message):
        load(transform_batch([(IMAGE, [[1, 2, 3, 4]])], transform, **options))


class ShiftRight(T.Transform):
    def apply_batch(self, images, params):
        return np.roll(images, 3, axis=2)

    def apply_boxes(self, boxes, params):
        return boxes + np.array([3, 0, 3, 0])


def test_a_users_transform_moves_them_with_its_own_method():
    samples = [[1, 2, 3, 4]], [[1, 2, 3, 4], [5, 6, 7, 8]]
    moved = boxes_after(T.Compose([ShiftRight(), FLIP]), *samples)
    assert moved.tolist() == [[[24, 2, 26, 4], [-1] * 4], [[24, 2, 26, 4], [20, 6, 22, 8]]]
    some = boxes_after(T.RandomApply(ShiftRight()), *samples * 10)
    assert set(some[:, 0, 0]) == {1, 4} and (some[::2, 1] == -1).all()
