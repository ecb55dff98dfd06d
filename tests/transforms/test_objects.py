"""Labels, instances and keypoints stay in the row of their box, and all of them on their paint."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from batchload import DataLoader, batchify, transform_batch
from batchload import transforms as T
from tests.helpers import assert_same
from tests.transforms.support import load

OBJECTS = 3  # each is painted into a channel of its own
FIELDS = {"boxes": 1, "labels": 2, "instances": 3, "keypoints": 4}

GEOMETRIC = {
    "AutoAugment": T.AutoAugment("svhn"),
    "CenterCrop": T.CenterCrop((44, 36)),
    "CropResize": T.Compose([T.Resize(60), T.CropResize(14, 9, 40, 45, 56, antialias=True)]),
    "Letterbox": T.Letterbox((70, 56)),
    "MultiScale": T.MultiScale([(66, 50), 72]),
    "Pad": T.Pad((1, 2, 3, 4), mask_value=255),
    "RandAugment": T.RandAugment(1, 30),
    "RandomAffine": T.RandomAffine(180, (0.2, 0.2), (0.9, 1.2), 9, 1),
    "RandomApply": T.RandomApply([T.RandomCrop(40), T.RandomRotate90()]),
    "RandomChoice": T.RandomChoice([T.RandomCrop(40), T.Pad(3), [T.Resize(70), T.CenterCrop(50)]]),
    "RandomCrop": T.RandomCrop((40, 44), pad=3, pad_if_needed=True),
    "RandomExpand": T.RandomExpand(1.3, keep_ratio=False),
    "RandomFlipLeftRight": T.RandomFlipLeftRight(),
    "RandomFlipTopBottom": T.RandomFlipTopBottom(),
    "RandomIoUCrop": T.RandomIoUCrop(0.6),
    "RandomPerspective": T.RandomPerspective(0.3, p=0.8),
    "RandomRescale": T.RandomRescale((0.9, 1.3)),
    "RandomResizedCrop": T.RandomResizedCrop(52, (0.5, 1)),
    "RandomRotate90": T.RandomRotate90(),
    "Resize": T.Resize(64, keep_ratio=True, max_size=70, antialias=True),
    "TrivialAugment": T.TrivialAugment(),
}
ON_TENSORS = {"Rotate": T.Rotate(30, zoom_out=True), "RandomRotation": T.RandomRotation((-99, 99))}
RECOLOURING = {"AutoAugment", "RandAugment", "TrivialAugment"}


def test_every_geometric_transform_is_tried():
    moving = {name for name in T.__all__ if getattr(getattr(T, name), "_moves_pixels", False)}
    assert moving == {*GEOMETRIC, *ON_TENSORS} - {"RandomApply", "RandomChoice"}


def painted(seed, size):
    """Object k has the class 10 + k, a keypoint at its middle, and k as that one's visibility."""
    rng, (height, width) = np.random.RandomState(seed), size
    numbers = rng.permutation(OBJECTS)[: rng.randint(OBJECTS + 1)]
    image, boxes, points = np.zeros((*size, OBJECTS), np.uint8), [], []
    for number in numbers:
        x, y, across, down = rng.randint([0, 0, 12, 12], [width - 18, height - 18, 19, 19])
        image[y : y + down, x : x + across, number] = 255
        boxes.append([x, y, x + across, y + down, number])
        points.append([[x + (across - 1) / 2, y + (down - 1) / 2, 1 + number]] * 2)
    instances = image.transpose(2, 0, 1)[numbers] > 0
    return image, boxes, (10 + numbers).astype(np.uint8), instances, points


def unchanged(images):
    return images


def loaded(members, wrapping, seed):
    """The fields of each image, from whole batches of mixed sizes."""
    sizes = [(48 + 5 * row, 60 - 3 * row) for row in range(4)]
    samples = [painted(seed + row, size) for row, size in enumerate(sizes)]
    if wrapping == "clips":
        frames = [
            [painted(seed + 3 * row + at, sizes[row]) for at in range(row + 1)] for row in (0, 1, 2)
        ]
        samples = [tuple(map(list, zip(*clip))) for clip in frames]
    wrap = {"views": lambda each: T.Views([each, each]), "clips": T.Clip}.get(wrapping, T.Compose)
    dataset = transform_batch(samples, wrap(members), **FIELDS)
    if wrapping == "apart":  # a graph for each, with padded rows between them
        dataset = samples
        for member in members:
            dataset = transform_batch(dataset, member, **FIELDS).transform(as_written)
    loader = DataLoader(dataset.transform(as_written), 4, seed=seed, batchify_fn=list)
    results = [[field.asnumpy() for field in sample] for batch in loader for sample in batch]
    if wrapping == "views":
        return [sample[view::2] for sample in results for view in (0, 1)]
    return [frame for clip in results for frame in zip(*clip)] if wrapping == "clips" else results


def as_written(*fields):
    np.random.random()  # so that it cannot be traced
    return fields


def extent(plane):
    ys, xs = np.nonzero(plane)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def assert_together(image, boxes, labels, instances, points, has_colours):
    assert len(boxes) == len(labels) == len(instances) == len(points)
    assert instances.shape[1:] == image.shape[:2] and instances.dtype == bool
    count = (boxes[:, 4] >= 0).sum()
    assert (boxes[count:] == -1).all() and (labels[count:] == -1).all()
    assert not instances[count:].any() and (points[count:] == -1).all()
    for box, label, mask, (point, _) in list(zip(boxes, labels, instances, points))[:count]:
        number = int(box[4])
        assert label == 10 + number and point[2] in (0, 1 + number)
        if mask.any():  # it may be thinner than a pixel. A box grows with each turn, but holds it
            assert (extent(mask) * [1, 1, -1, -1] >= box[:4] * [1, 1, -1, -1] - 2.5).all()
        if point[2]:
            x, y = np.clip(np.rint(point[:2]), 0, None).astype(int)
            assert mask[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].any()
        if has_colours:
            paint = image[..., number] > 127
            assert (paint != mask).sum() <= 0.25 * (paint | mask).sum() + 24
    return count


@pytest.mark.parametrize("wrapping", ["fused", "apart", "views", "clips"])
def test_painted_objects_keep_their_box_label_mask_and_keypoints_in_one_row(wrapping):
    counts = []

    @settings(max_examples=12)
    @given(
        st.lists(st.sampled_from(list(GEOMETRIC)), min_size=2, max_size=4),
        st.sampled_from([None, *ON_TENSORS]),
        st.integers(0, 999),
    )
    def holds(names, last, seed):
        members = [GEOMETRIC[name] for name in names]
        members += [T.ToTensor(), ON_TENSORS[last]] if last else []
        for image, *rest in loaded(members, wrapping, seed):
            image = 255 * image.transpose(1, 2, 0) if last else image
            counts.append(assert_together(image, *rest, RECOLOURING.isdisjoint(names)))

    for seed, name in enumerate(GEOMETRIC):
        holds = example([name], None, seed)(holds)
    for name in ON_TENSORS:
        holds = example([], name, 1)(holds)
    holds()
    assert np.mean(counts) > 0.8


@pytest.mark.parametrize(
    "transform",
    [
        *(each for name, each in GEOMETRIC.items() if name not in RECOLOURING),
        *(T.Compose([T.ToTensor(), each]) for each in ON_TENSORS.values()),
        *(T.Resize(size, interpolation=code) for size in (23, 150) for code in (1, 2, 4, 9)),
        T.Resize(23, interpolation=2, antialias=True),
        T.RandomPerspective(p=1, interpolation=0),
    ],
    ids=lambda transform: " ".join(repr(transform).split())[:50],
)
def test_on_average_masks_and_keypoints_show_the_same_place_as_their_image(transform):
    """Image and mask both hold each pixel's own row and column, doubled so that halves show."""
    places = np.dstack([*np.indices((101, 113)) * 2, np.full((101, 113), 255)]).astype(np.uint8)
    given = np.random.uniform(20, 80, (200, 2))
    dataset = transform_batch([(places, places, given)] * 24, transform, masks=1, keypoints=2)
    loader = DataLoader(dataset.transform(as_written), 24, seed=0, batchify_fn=list)
    of_masks, of_points = [], []
    for sample in next(iter(loader)):
        image, mask, points = (field.asnumpy().astype(float) for field in sample)
        image = image if image.shape == mask.shape else 255 * image.transpose(1, 2, 0)
        is_inside = (abs(image[..., 2] - 255) < 0.01) & (mask[..., 2] == 255)
        of_masks.append((mask - image)[is_inside, :2] / 2)
        shows = (points > 0).all(axis=1) & (points + 1 < image.shape[1::-1]).all(axis=1)
        corners, shares = np.divmod(points[shows], 1)
        (x, y), seen = corners.astype(int).T, 0
        for across, down in np.ndindex(2, 2):
            weights = np.prod(np.where([across, down], shares, 1 - shares), axis=1, keepdims=True)
            seen = seen + weights * image[y + down, x + across, 1::-1]
        of_points.append(seen / 2 - given[shows])
    for offsets in (of_masks, of_points):
        assert np.abs(np.concatenate(offsets).mean(axis=0)).max() < 0.12


@pytest.mark.parametrize("name", sorted(RECOLOURING))
def test_where_a_policy_only_moves_an_image_its_mask_is_that_image(name):
    places = np.dstack([*np.indices((40, 50)) + 60, np.full((40, 50), 99)]).astype(np.uint8)
    images, masks = load(transform_batch([(places, places)] * 200, GEOMETRIC[name], masks=1))
    is_moved = (masks != places).any(axis=(1, 2, 3))
    keeps_colours = np.isin(images[..., 2], (0, 99)).all(axis=(1, 2)) & (images < 110).all(
        (1, 2, 3)
    )
    assert (is_moved & keeps_colours).sum() > 5
    assert np.array_equal(images[is_moved & keeps_colours], masks[is_moved & keeps_colours])


IMAGE = np.zeros((100, 120, 3), np.uint8)
LOST, KEPT = [0, 0, 6, 6], [40, 40, 80, 80]
CROP = T.CropResize(30, 30, 64, 64)


def cropped(*samples, transform=CROP, options=(), **fields):
    dataset = transform_batch([(IMAGE, *each) for each in samples], transform, boxes=1, **fields)
    return load(dataset, **dict(options))[1:]


@pytest.mark.parametrize(
    "dtype, widened",
    [
        ("bool", "i4"),
        ("u1", "i4"),
        ("u2", "i4"),
        ("u4", "i8"),
        ("i1", "i1"),
        ("i2", "i4"),
        ("f2", "f2"),
    ],
)
def test_labels_keep_their_further_axes_and_get_a_dtype_that_holds_the_padding(dtype, widened):
    labels = np.array([[0, 0], [1, 0], [1, 1]], dtype)
    _, result = cropped(([LOST, KEPT, KEPT], labels), ([], []), labels=2)
    assert_same(result, np.array([[[1, 0], [1, 1]], [[-1, -1]] * 2], widened))


def test_every_way_to_hold_labels_and_instances_gives_the_same(either_mode):
    boxes, labels = np.array([[LOST, KEPT], [KEPT, [-1] * 4]]), np.array([[1, 2], [3, -1]], "f4")
    masks = labels.clip(0)[..., None, None] * np.ones((100, 120), "f4")
    array = mx.np.array if either_mode == "np" else mx.nd.array
    ragged = [[field[0], field[1, :1]] for field in (labels, masks)]
    for fields in ([labels, masks], map(array, [labels, masks]), ragged):
        dataset = mx.gluon.data.ArrayDataset(np.stack([IMAGE] * 2), boxes, *fields)
        dataset = dataset.transform_batch(CROP, boxes=1, labels=2, instances=3)
        *_, classes, instances = load(pickle.loads(pickle.dumps(dataset)))
        assert classes.tolist() == [[2], [3]] and dataset[0][2].asnumpy().tolist() == [2]
        assert_same(instances, classes[..., None, None] * np.ones((64, 64), "f4"))


def test_a_batch_without_objects_has_the_form_of_the_latest():
    masks = np.ones((1, 100, 120), np.int32)
    samples = ([KEPT], np.ones((1, 2), "f4"), masks, np.full((1, 17, 3), 50)), ([], [], [], [])
    fields = cropped(*samples, options={"batch_size": 1}, labels=2, instances=3, keypoints=4)
    assert [(field.shape[1:], field.dtype) for field in fields[1:]] == [
        ((1, 2), "f4"),
        ((1, 64, 64), "i4"),
        ((1, 17, 3), "f4"),
    ]


def test_instances_need_no_boxes():
    masks = np.random.randint(0, 2, (3, 100, 120)).astype(np.uint8)
    _, result = load(transform_batch([(IMAGE, masks), (IMAGE, masks[:1])], CROP, instances=1))
    assert_same(
        result, np.stack([masks, masks * np.uint8([[[1]], [[0]], [[0]]])])[..., 30:94, 30:94]
    )


@pytest.mark.parametrize("role", ["labels", "instances", "keypoints"])
@pytest.mark.parametrize("field", [["cat", "dog"], np.array(["1", "2"]), [[1], [2, 3]]])
def test_text_and_uneven_lists_are_refused_with_what_the_argument_takes(role, field):
    with pytest.raises(ValueError, match=f"sample 0 holds .*; {role}= takes") as raised:
        cropped(([LOST, KEPT], field), **{role: 2})
    assert "batchify" not in str(raised.value)


@pytest.mark.parametrize("sample", [("cat.jpg", IMAGE[..., 0]), (IMAGE, "cat.png")])
def test_text_as_an_image_or_a_mask_is_refused_with_what_a_transform_needs(sample):
    with pytest.raises(ValueError, match=r"holds str.*; a transform needs arrays") as raised:
        load(transform_batch([sample], CROP, masks=1))
    assert "batchify" not in str(raised.value)


def test_each_field_of_boxes_may_have_its_own_labels():
    sample = [LOST, KEPT], [KEPT, LOST], [1, 2], [3, 4]
    *_, first, second = load(transform_batch([(IMAGE, *sample)], CROP, boxes=(1, 2), labels=(3, 4)))
    assert (first.tolist(), second.tolist()) == ([[2]], [[3]])


def test_a_batchify_fn_gets_padded_rows_and_pads_the_images():
    samples = [painted(seed, (50 + seed, 60 - seed)) for seed in range(4)]
    dataset = transform_batch(samples, T.Resize(64, keep_ratio=True), **FIELDS)
    stack, planes = batchify.Stack(), batchify.Pad(axis=(1, 2))
    join = batchify.Tuple(batchify.Pad(axis=(0, 1)), stack, stack, planes, stack)
    assert sum(assert_together(*sample, True) for sample in zip(*load(dataset, batchify_fn=join)))


@pytest.mark.parametrize(
    "role, good, bad, message",
    [
        ("labels", [1], [1, 2], "1 boxes, but labels for 2"),
        ("labels", [1], 7, "1 boxes, but labels that are no list"),
        ("labels", [[1, 2]], [[1]], r"labels are 1×1, but need \?×2"),
        ("instances", np.ones((1, 100, 120)), [], "1 boxes, but instances for 0"),
        ("instances", np.ones((1, 100, 120)), np.ones((1, 9, 9)), "need objects×100×120"),
        ("keypoints", [[[50, 50]]], [[[50, 50]]] * 2, "1 boxes, but keypoints for 2"),
    ],
)
def test_rows_that_do_not_fit_name_their_sample_and_can_be_skipped(role, good, bad, message):
    samples = [([KEPT], each) for each in (good, good, bad)]
    with pytest.raises(ValueError, match=f"{message}.*sample 2"):
        cropped(*samples, **{role: 2})
    with pytest.warns(RuntimeWarning, match="skipped sample 2"):
        assert len(cropped(*samples, options={"on_error": "skip"}, **{role: 2})[1]) == 2


@pytest.mark.parametrize("transform", [CROP, T.Views([CROP]), T.RandomApply([unchanged, CROP], 1)])
@pytest.mark.parametrize(
    "field", [[1, 2], ["cat", "dog"], np.ones((2, 9, 9)), mx.nd.ones(2), {"area": [1, 2]}]
)
def test_an_unnamed_field_with_a_row_for_each_box_is_refused_once_one_is_dropped(transform, field):
    def first_batch(boxes, **fields):
        dataset = transform_batch([(IMAGE, boxes, field)] * 2, transform, boxes=1, **fields)
        return next(iter(DataLoader(dataset, 2)))

    for boxes in ([LOST, KEPT], [KEPT, LOST]):
        with pytest.raises(ValueError, match=r"field 2 has an entry for each box.*labels=2"):
            first_batch(boxes)
    assert first_batch([KEPT, KEPT])[1].shape == (2, 2, 4)
    assert first_batch([LOST, KEPT, KEPT])[1].shape == (2, 2, 4)
    assert first_batch([LOST, KEPT], labels=())[1].shape == (2, 1, 4)


@pytest.mark.parametrize(
    "role, field, fix",
    [
        ("masks", np.ones((100, 120, 2)), "instances=2"),
        ("keypoints", [[3, 3], [50, 50]], "objects"),
    ],
)
def test_so_are_masks_and_keypoints_that_would_keep_their_rows(role, field, fix):
    with pytest.raises(ValueError, match=f"entry for each box.*{fix}"):
        cropped(([LOST, KEPT], field), **{role: 2})
    assert len(cropped(([KEPT, LOST], field), **{role: 2})) == 2


@pytest.mark.parametrize("labels", [[1, 2], [[1, 2], [1, 2], [1, 2]]])
def test_so_are_those_of_a_clip(labels):
    sample = np.stack([IMAGE] * 3), [[LOST, KEPT]] * 3, labels
    with pytest.raises(ValueError, match="labels=2"):
        load(transform_batch([sample], T.Clip(CROP), boxes=1))


@pytest.mark.parametrize("labels, expected", [(2, [[2]]), ((), [[1, 2]])])
def test_what_one_call_says_of_labels_holds_for_the_next(labels, expected):
    dataset = transform_batch([(IMAGE, [LOST, KEPT], [1, 2])], CROP, boxes=1, labels=labels)
    assert load(dataset.transform_batch(T.ToTensor(), boxes=1))[2].tolist() == expected


def test_labels_can_be_made_before_and_changed_after():
    dataset = mx.gluon.data.SimpleDataset([(IMAGE, np.array([[*LOST, 1], [*KEPT, 2]]))] * 2)
    dataset = dataset.transform(lambda image, rows: (image, rows[:, :4], rows[:, 4]))
    dataset = dataset.transform_batch(CROP, boxes=1, labels=2)
    assert load(dataset.transform(lambda image, boxes, labels: labels)).tolist() == [[2]] * 2
    assert_same(load(dataset.transform_batch(T.Cast(), fields=2))[2], np.float32([[2]] * 2))


def test_pairs_swap_within_each_object():
    faces = [[[x, 20, 2], [x - 5, 10, 2], [x + 5, 10, 1]] for x in (20, 80)]
    flip = T.RandomFlipLeftRight(p=1, pairs=[(1, 2)])
    _, points = load(transform_batch([(IMAGE, faces), (IMAGE, faces[1:])], flip, keypoints=1))
    first, second = ([[x, 20, 2], [x - 5, 10, 1], [x + 5, 10, 2]] for x in (99, 39))
    assert points.tolist() == [[first, second], [second, [[-1] * 3] * 3]]


class MirrorAndDropFirst(T.Transform):
    def apply_batch(self, images, params):
        return images[:, :, ::-1]

    apply_masks = apply_batch

    def apply_boxes(self, boxes, params):
        moved = boxes[..., [2, 1, 0, 3]] * [-1, 1, -1, 1] + [120, 0, 120, 0]
        moved[:, 0] = -1
        return moved


@pytest.mark.parametrize("then, rows", [([], [-1, 2]), ([T.ToTensor()], [2])])
def test_they_follow_a_transform_of_the_users(then, rows):
    masks = np.random.randint(0, 2, (2, 100, 120))
    transform = T.Compose([MirrorAndDropFirst(), *then])
    sample = [LOST, KEPT], [1, 2], masks
    _, labels, instances = cropped(sample, transform=transform, labels=2, instances=3)
    assert labels.tolist() == [rows] and not instances[0, :-1].any()
    assert_same(instances[0, -1], masks[1, :, ::-1])


def test_all_frames_of_a_clip_get_one_window_around_their_boxes():
    frame = np.dstack([*np.indices((100, 120)), IMAGE[..., 0]]).astype(np.uint8)
    sample = np.stack([frame] * 3), [[[5, 5, 30, 30]], [], [[70, 60, 110, 95], KEPT]]
    clip = T.Clip([T.RandomIoUCrop(), T.Resize(16)])
    clips, boxes = load(transform_batch([sample] * 40, clip, boxes=1))
    assert (clips == clips[:, :1]).all() and len({each.tobytes() for each in clips}) > 10
    assert (boxes[..., 2] > 0).any(axis=(1, 2)).all()


@pytest.mark.parametrize(
    "transform",
    [
        T.Views([T.Clip(CROP)]),
        T.RandomApply(T.Clip(CROP), 1),
        T.Compose([T.Clip(unchanged), T.RandomApply(T.Clip(T.RandomGray())), T.Clip(CROP)]),
    ],
)
def test_clips_inside_other_transforms_keep_their_objects(transform):
    sample = np.stack([IMAGE] * 2), [[], [LOST, KEPT]], [[], [1, 2]]
    dataset = transform_batch([sample] * 4, transform, boxes=1, labels=2)
    _, boxes, labels = next(iter(DataLoader(dataset, 4, seed=0)))
    assert boxes.shape == (4, 2, 1, 4) and labels.asnumpy().tolist() == [[[-1], [2]]] * 4


@pytest.mark.parametrize("again", [{"labels": (3, 4)}, {}])
def test_labels_keep_their_own_boxes_in_a_later_call(again):
    sample = IMAGE, [LOST, KEPT], [KEPT, LOST], [1, 2], [3, 4]
    dataset = transform_batch([sample], T.RandomGray(), boxes=(1, 2), labels=(3, 4))
    *_, first, second = load(dataset.transform_batch(CROP, boxes=(1, 2), **again))
    assert (first.tolist(), second.tolist()) == ([[2]], [[3]])


def test_labels_do_not_pass_to_other_boxes_that_a_later_call_names():
    sample = IMAGE, [LOST, KEPT], [KEPT, LOST], [1, 2]
    dataset = transform_batch([sample], CROP, boxes=(1, 2), labels=3)
    assert load(dataset.transform_batch(T.ToTensor(), boxes=2))[3].tolist() == [[2]]


@pytest.mark.parametrize("first, point", [(T.Resize(30), [0, 0, 0]), (CROP, [3.5, 4.5, 2])])
def test_invisible_keypoints_are_not_taken_for_fractions_by_a_later_step(first, point):
    transform = T.Compose([first, lambda images: images, T.ToTensor()])
    _, points = load(transform_batch([(IMAGE, [point])], transform, keypoints=1))
    assert points[..., 2].tolist() == [[0]]
