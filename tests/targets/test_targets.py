"""Targets, compared with GluonCV's generators."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mxnet import autograd, gluon

import batchload
from batchload import batchify, targets
from batchload import transforms as T
from tests.helpers import assert_same

HEIGHT, WIDTH, CLASSES = 64, 96, 3
ANCHORS = [(x, y, s, s) for x in range(8, WIDTH, 16) for y in (16, 32, 48) for s in (16, 32)]
YOLO_ANCHORS = [[(48, 32), (32, 48)], [(16, 16), (8, 32), (32, 8)], [(4, 4)]]
RPN_ANCHORS = [[(-4, -4, 11, 11), (-8, 0, 15, 7), (0, -8, 7, 15)], [(-8, -8, 23, 23)]]


def stock(module):
    return pytest.importorskip(f"gluoncv.model_zoo.{module}")


@st.composite
def box(draw, least_side=0):
    """Corners on a coarse grid give ties."""
    step = draw(st.sampled_from([8, 8, 1, 0.37]))

    def ends(side):
        low = draw(st.integers(0, int(side / step) - 1))
        return step * low, step * draw(st.integers(low + least_side, int(side / step)))

    (left, right), (top, bottom) = ends(WIDTH), ends(HEIGHT)
    return [left, top, right, bottom, draw(st.integers(0, CLASSES - 1)), draw(st.floats(0.25, 1))]


def batches(least_side=0):
    rows = st.lists(box(least_side), max_size=4)
    with_twins = st.builds(lambda own, twins: own + own[:twins], rows, st.integers(0, 2))
    sample = with_twins.map(lambda own: np.array(own, np.float32).reshape(-1, 6))
    return st.lists(sample, min_size=1, max_size=3)


def encoded(encoder, samples):
    """For each sample, its targets."""
    _, *fields = encoder(np.zeros((len(samples), 3, HEIGHT, WIDTH), np.uint8), samples)
    assert {field.dtype for field in fields} == {np.dtype(np.float32)}
    return list(zip(*fields))


def or_padding(rows):
    """GluonCV's form of an image without objects."""
    return mx.nd.array(rows if len(rows) else np.full((1, 6), -1))


def assert_close(ours, theirs):
    assert len(ours) == len(theirs)
    for own, other in zip(ours, theirs):
        other = other.asnumpy() if hasattr(other, "asnumpy") else other
        assert own.shape == other.shape
        np.testing.assert_allclose(own, other, rtol=1e-6, atol=1e-6)


@given(batches(), st.sampled_from([0.5, 0.25, 0.9]))
def test_ssd_equals_gluoncvs(samples, threshold):
    norm = (0.1, 0.2, 0.3, 0.4)
    generator = stock("ssd.target").SSDTargetGenerator(threshold, 0.5, -1, norm)
    for rows, ours in zip(samples, encoded(targets.SSD(ANCHORS, threshold, norm), samples)):
        boxes = or_padding(rows)[None]
        classes, offsets, _ = generator(mx.nd.array(ANCHORS), None, boxes[..., :4], boxes[..., 4:5])
        # Without objects GluonCV's offsets are -inf, which makes the loss NaN.
        assert_close(ours, [classes[0], offsets[0] if len(rows) else np.zeros(offsets.shape[1:])])


@given(batches(), st.booleans())
def test_yolo_equals_gluoncvs(samples, mixup):
    generator = stock("yolo.yolo_target").YOLOV3PrefetchTargetGenerator(CLASSES)
    maps = [mx.nd.zeros((1, 1, HEIGHT // stride, WIDTH // stride)) for stride in (32, 16, 8)]
    layout = (
        mx.nd.zeros((1, 3, HEIGHT, WIDTH)),
        maps,
        [mx.nd.array(level) for level in YOLO_ANCHORS],
        [mx.nd.zeros((each.size, 2)) for each in maps],
    )
    most = max(1, *map(len, samples))
    yolo = targets.YOLO3(YOLO_ANCHORS, CLASSES, mixup=mixup)
    for rows, (*ours, corners) in zip(samples, encoded(yolo, samples)):
        boxes = or_padding(rows)[None]
        ratios = boxes[..., 5:] if mixup else None
        theirs = generator(*layout, boxes[..., :4], boxes[..., 4:5], ratios)
        assert_close(ours, [field[0] for field in theirs])
        assert corners.tolist() == rows[:, :4].tolist() + [[-1] * 4] * (most - len(rows))


def all_anchors(first, stride, height, width):
    """Of shape (rows, columns, anchors, 4)."""
    ys, xs = np.mgrid[:height:stride, :width:stride]
    return np.array(first) + np.stack([xs, ys, xs, ys], axis=2)[:, :, None]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # GluonCV's logarithm of an empty box
@given(batches(), st.data(), st.integers(1, 2), st.sampled_from([(0.7, 0.3), (0.25, 0.125)]))
def test_rpn_equals_gluoncvs_for_images_of_mixed_sizes(samples, data, depth, thresholds):
    options = 5000, *thresholds, 0.5, (0.1, 0.2, 0.3, 0.4)
    generator = stock("rcnn.rpn.rpn_target").RPNTargetGenerator(*options)
    size = st.tuples(st.integers(9, HEIGHT), st.integers(9, WIDTH))
    sizes = [data.draw(size) for _ in samples]
    levels = list(zip(RPN_ANCHORS, (8, 16)))[:depth]
    rpn = targets.RPN(*zip(*levels), *options) if depth > 1 else targets.RPN(*levels[0], *options)
    dataset = [(np.zeros((3, *size), np.uint8), rows) for size, rows in zip(sizes, samples)]
    join = batchify.Tuple(batchify.Pad(axis=(1, 2)), *[batchify.Stack()] * 4)
    dataset = batchload.transform_batch(dataset, rpn, boxes=1)
    ((images, _, *fields),) = batchload.DataLoader(dataset, len(samples), batchify_fn=join)

    for at, ((height, width), rows) in enumerate(zip(sizes, samples)):
        padded = [all_anchors(*level, *images.shape[2:]) for level in levels]
        own = [all_anchors(*level, height, width) for level in levels]
        is_own = [np.zeros(level.shape[:3], bool) for level in padded]
        for mask, level in zip(is_own, own):
            mask[: level.shape[0], : level.shape[1]] = True
        is_own = np.concatenate([mask.ravel() for mask in is_own])
        anchors = mx.nd.array(np.vstack([level.reshape(-1, 4) for level in own]))
        classes, offsets, masks = ours = [field.asnumpy()[at] for field in fields]
        theirs = generator(or_padding(rows)[:, :4], anchors, width, height)
        if np.isfinite(theirs[1]).all():
            assert_close([field[is_own] for field in ours], theirs)
        assert (classes[~is_own] == -1).all() and not (offsets + masks)[~is_own].any()


def test_rpn_samples_evenly_and_by_the_seed():
    rows = np.array([[8, 8, 30, 30, 0], [40, 20, 60, 45, 1]], np.float32)
    options = {"pos_iou_thresh": 0.3, "neg_iou_thresh": 0.1, "pos_ratio": 0.25}
    ((_, everything, _, _),) = encoded(targets.RPN(RPN_ANCHORS, (8, 16), 5000, **options), [rows])
    dataset = batchload.transform_batch(
        [(np.zeros((HEIGHT, WIDTH, 1), np.uint8), rows)] * 2000,
        targets.RPN(RPN_ANCHORS, (8, 16), 16, **options),
    )

    def classes(batch_size, seed):
        loader = batchload.DataLoader(dataset, batch_size, seed=seed)
        return np.vstack([batch[2].asnumpy() for batch in loader])

    drawn = classes(500, seed=0)
    for label, count in ((1, 4), (0, 12)):
        candidates = everything == label
        share = count / candidates.sum()
        assert share < 0.7 and ((drawn == label).sum(axis=1) == count).all()
        np.testing.assert_allclose((drawn == label).mean(axis=0), share * candidates, atol=0.04)
    assert (classes(300, seed=0) == drawn).all() and (classes(500, seed=1) != drawn).any()


@given(batches(), st.sampled_from([1, 4]))
def test_centernet_equals_gluoncvs(samples, factor):
    module = stock("center_net.target_generator")
    generator = module.CenterNetTargetGenerator(CLASSES, WIDTH // factor, HEIGHT // factor)
    for rows, ours in zip(samples, encoded(targets.CenterNet(CLASSES, factor), samples)):
        assert_close(ours, generator(rows[:, :4] / factor, rows[:, 4:5]))


def test_centernets_radius_is_gluoncvs():
    radius = stock("center_net.target_generator")._gaussian_radius
    sides = [(width, height) for width in range(1, 260, 3) for height in range(1, 260)]
    assert [targets.heatmaps._radius(*it) for it in sides] == [int(radius(it)) for it in sides]


joint = st.tuples(st.floats(-40, 140, width=32), st.integers(-40, 100), st.sampled_from([0, 1, 2]))


@given(
    st.lists(st.lists(joint, min_size=5, max_size=5), min_size=1, max_size=3),
    st.sampled_from([(24, 16), (20, 20)]),
    st.sampled_from([1, 2, 1.5, 1.1]),
)
def test_pose_heatmaps_equal_gluoncvs(samples, size, sigma):
    module = stock("simple_pose.pose_target")
    generator = module.SimplePoseGaussianTargetGenerator(5, (WIDTH, HEIGHT), size, sigma)
    samples = np.array(samples, np.float32)
    for rows, ours in zip(samples, encoded(targets.PoseHeatmaps(size, sigma), samples)):
        assert_close(ours, generator(np.stack([rows, rows[:, [2, 2, 2]]], axis=2)))


def test_from_net_finds_the_anchors_that_the_net_uses():
    net = stock("yolo").yolo3_mobilenet0_25_voc(pretrained_base=False)
    net.initialize()
    image, rows = (
        mx.nd.zeros((1, 3, 72, 100)),
        mx.nd.array([[[5, 5, 70, 70, 2], [9, 9, 22, 20, 7]]]),
    )
    with autograd.train_mode():
        _, anchors, offsets, maps, *_ = net(image)
    generator = stock("yolo.yolo_target").YOLOV3PrefetchTargetGenerator(20)
    theirs = generator(image, maps, anchors, offsets, rows[..., :4], rows[..., 4:])
    assert_close([it.asnumpy() for it in targets.YOLO3.from_net(net)(image, rows)[1:6]], theirs)

    for strides in (16, (8, 16)):
        is_pyramid, net = strides != 16, gluon.Block()
        net.rpn = stock("rcnn.rpn").RPN(
            *(4, strides, 16, (1, 2), (0.5, 1), (16, 16), 4, 0.7, 9, 9, 9, 9, 1, is_pyramid)
        )
        levels = net.rpn.anchor_generator if is_pyramid else [net.rpn.anchor_generator]
        rpn = targets.RPN.from_net(net)
        assert rpn._strides == (strides if is_pyramid else (16,))
        first = [level.anchors.value[0, 0, 0, 0].reshape(-1, 4).asnumpy() for level in levels]
        assert_same(rpn._anchors, np.vstack(first))


ENCODERS = [
    targets.SSD(ANCHORS),
    targets.YOLO3(YOLO_ANCHORS, CLASSES),
    targets.RPN(RPN_ANCHORS, (8, 16), 5000),
    targets.CenterNet(CLASSES),
]


def photos(classes=(0, 1, 2, 1)):
    return gluon.data.SimpleDataset(
        [
            (np.zeros((50 + at, 70, 3), np.uint8), [[5, 5, 30 + 9 * at, 40, number]] * (at % 3), at)
            for at, number in enumerate(classes)
        ]
    )


@pytest.mark.parametrize("encoder", ENCODERS, ids=repr)
def test_one_line_attaches_them_after_the_augmentation(encoder, either_mode):
    steps = [T.Resize((WIDTH, HEIGHT)), T.RandomFlipLeftRight(), T.ToTensor()]
    augmented = photos().transform_batch(T.Compose(steps), boxes=1)
    ((images, boxes, numbers),) = batchload.DataLoader(augmented, 4, seed=0)
    expected = [*encoder(images, boxes), numbers]
    for dataset in (
        augmented.transform_batch(pickle.loads(pickle.dumps(encoder)), boxes=1),
        photos().transform_batch(T.Compose([*steps, encoder]), boxes=1),
    ):
        loader = batchload.DataLoader(dataset, 4, seed=0, num_workers=1)
        assert_same(list(loader), [expected])
        assert repr(encoder) in str(loader.explain())
    assert b"batchload.targets" not in pickle.dumps(encoder)


def test_pose_heatmaps_follow_keypoints_in_a_dict():
    sample = {"image": np.zeros((32, 32, 3), np.uint8), "joints": [[4, 8], [30, 30]]}
    steps = T.Compose([T.CropResize(0, 0, 16, 16), targets.PoseHeatmaps(8, sigma=1)])
    dataset = batchload.transform_batch([sample], steps, "image", keypoints="joints")
    (batch,) = batchload.DataLoader(dataset, 1)
    heatmaps, weights = (field.asnumpy() for field in batch["joints"])
    assert heatmaps[0, 0, 4, 2] == 1 and not heatmaps[0, 1].any()
    assert weights.ravel().tolist() == [1, 0]


@pytest.mark.parametrize("encoder", ENCODERS[1::2], ids=repr)
def test_a_class_out_of_range_names_its_sample_and_can_be_skipped(encoder):
    dataset = photos((0, 1, 3, 1)).transform_batch(T.Compose([T.Resize(64), encoder]), boxes=1)
    with pytest.raises(ValueError, match=r"box of class 3, but num_class=3.*on sample 2"):
        list(batchload.DataLoader(dataset, 4))
    with pytest.warns(RuntimeWarning, match="skipped sample 2"):
        (batch,) = batchload.DataLoader(dataset, 4, on_error="skip")
    assert batch[-1].asnumpy().tolist() == [0, 1, 3]


def load(transform, **options):
    return list(batchload.DataLoader(photos().transform_batch(transform, **options), 4))


IMAGES = np.zeros((1, 3, HEIGHT, WIDTH))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: targets.SSD([1, 2, 3]), "4 numbers for each anchor"),
        (lambda: targets.SSD(ANCHORS, box_norm=1), "box_norm must be 4 positive"),
        (lambda: targets.YOLO3(YOLO_ANCHORS[:2], 3), "one for each of 2 levels"),
        (lambda: targets.RPN.from_net(gluon.Block()), "FasterRCNN"),
        (lambda: ENCODERS[0](IMAGES[0], [[1, 1, 9, 9, 0]]), "attach it with transform_batch"),
        (lambda: ENCODERS[0](IMAGES, [[[1, 1, 9, 9]]]), "has 1×4, where rows of 5.*sample 0"),
        (lambda: ENCODERS[0](IMAGES, [[[1, 1, np.nan, 9, 0]]]), "has NaN.*sample 0"),
        (lambda: ENCODERS[3](IMAGES, [[[90, 1, 150, 9, 0]]]), "centre is outside"),
        (lambda: targets.YOLO3([[4, 4]], 1, [8], True)(IMAGES, [[[1] * 5]]), "mix ratio"),
        (lambda: load(ENCODERS[0]), r"name it, as in transform_batch\(..., boxes=1\)"),
        (lambda: load(ENCODERS[0], boxes=1), "images of one size"),
        (lambda: load(T.Compose([ENCODERS[0], T.Resize(9)]), boxes=1), "must be the last"),
    ],
)
def test_mistakes_get_a_clear_error(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("encoder", ENCODERS, ids=repr)
def test_check_and_indexing_take_them(encoder):
    dataset = photos().transform_batch(T.Compose([T.Resize((WIDTH, HEIGHT)), encoder]), boxes=1)
    batchload.check(dataset)
    (batch,) = batchload.DataLoader(dataset.take(2), 2)
    assert_same(list(dataset[1][:-1]), [field[1] for field in batch[:-1]])
