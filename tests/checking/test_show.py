import sys

import numpy as np
import pytest
from matplotlib import pyplot

from batchload import DataLoader, show
from batchload import transforms as T
from tests.helpers import image_dataset, random_images
from tests.transforms.support import as_tensors, nd

IMAGES = random_images(5)


@pytest.fixture(autouse=True)
def figures_closed():
    yield
    pyplot.close("all")


def pixels(figure):
    return [np.asarray(axes.images[0].get_array()) for axes in figure.axes]


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


@pytest.mark.parametrize(
    "batch",
    [
        IMAGES,
        nd(as_tensors(IMAGES)),
        list(IMAGES),
        [IMAGES, IMAGES[..., 0]],
        (list(IMAGES), np.zeros((5, 2, 4))),
        {"image": nd(IMAGES)},
    ],
)
def test_any_form_of_batch_shows_the_same_pixels(batch):
    np.testing.assert_allclose(pixels(show(batch)), IMAGES / 255, atol=1e-6)


@pytest.mark.parametrize("grey", [IMAGES[..., 0], IMAGES[..., :1], as_tensors(IMAGES[..., :1])])
def test_grey_images(grey):
    np.testing.assert_allclose(pixels(show([grey, np.arange(5)])), IMAGES[..., 0] / 255, atol=1e-6)


def test_one_image_and_images_of_different_sizes():
    assert [image.shape for image in pixels(show(IMAGES[0]))] == [(8, 6, 3)]
    assert [len(image) for image in pixels(show([IMAGES[0], IMAGES[1, 2:]]))] == [8, 6]


def test_a_loaders_normalized_batch_is_stretched_and_titled(either_mode):
    dataset = image_dataset(12).transform_batch(T.Compose([T.ToTensor(), T.Normalize(0.5, 0.1)]))
    figure = show(next(iter(DataLoader(dataset, 12))), columns=4, limit=10)
    np.testing.assert_allclose(pixels(figure), random_images(10) / 255, atol=1e-6)
    assert titles(figure) == list("0123456789")
    assert figure.axes[0].get_gridspec().get_geometry() == (3, 4)


def test_soft_labels_show_their_largest_shares():
    assert titles(show([IMAGES[:2], np.array([[0, 0.25, 0.75], [1, 0, 0]])])) == [
        "2: 0.75, 1: 0.25",
        "0: 1.00",
    ]


def test_titles_stay_text(tmp_path):
    show(IMAGES[:1], [r"$\nonsense{$"]).savefig(tmp_path / "grid.png")
    assert (tmp_path / "grid.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: show(np.zeros((2, 5, 6, 7))), "samples of 5×6×7, but needs images"),
        (lambda: show(IMAGES[:0]), "without images"),
        (lambda: show(IMAGES, ["one"]), "1 titles for 5 images"),
        (lambda: show(IMAGES, columns=0), "at least 1"),
        (lambda: show(DataLoader(IMAGES, 2)), r"next\(iter\(loader\)\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        show(IMAGES)


def test_boxes_keypoints_and_masks_are_drawn_where_they_lie():
    images, masks = np.zeros((2, 3, 20, 30), np.float32), np.zeros((2, 20, 30), np.int32)
    masks[0, 2:5, 3:9], masks[0, 0] = 4, 255
    boxes = np.array([[[3, 2, 9, 5, 7], [-1] * 5], [[-1] * 5] * 2], np.float32)
    points = np.array([[[4, 3, 2], [9, 9, 0]], [[-1] * 3] * 2], np.float32)
    named = {"x": images, "b": boxes, "k": points, "m": masks}
    for figure in (
        show([images, boxes, points, masks]),
        show(named, boxes="b", keypoints="k", masks="m"),
        show(images, boxes=[boxes[0, :1], []], keypoints=points, masks=masks),
    ):
        first, second = figure.axes
        (box,) = first.patches
        assert box.get_xy()[[0, 2]].tolist() == [[2.5, 1.5], [8.5, 4.5]]
        assert [text.get_text() for text in first.texts] == ["7"] and not second.patches
        assert first.collections[0].get_offsets().tolist() == [[4, 3]]
        np.testing.assert_array_equal(~first.images[1].get_array().mask, masks[0] == 4)
        assert first.get_xlim() == (-0.5, 29.5)
    with pytest.raises(ValueError, match="boxes of 2×2×3, which do not fit"):
        show(images, boxes=points)


def test_instances_labels_and_sets_of_keypoints_are_drawn_with_class_names():
    images, instances = np.zeros((1, 3, 20, 30), np.float32), np.zeros((1, 3, 20, 30), np.uint8)
    instances[0, 0, 2:5, 3:9] = instances[0, 1, 9:, 20:] = 1
    boxes, labels = np.array([[[3, 2, 9, 5], [20, 9, 30, 20], [-1] * 4]]), np.array([[1, 7, -1]])
    points = np.array([[[[4, 3, 2], [9, 9, 0]], [[22, 12, 1], [25, 15, 2]], [[-1] * 3] * 2]])
    batch = [images, boxes, labels, instances, points]
    for figure in (
        show(batch, class_names=["cat", "dog"]),
        show(batch, boxes=1, labels=[["dog", "7"]], instances=3, keypoints=4),
    ):
        (axes,) = figure.axes
        assert [text.get_text() for text in axes.texts] == ["dog", "7"] and not axes.get_title()
        assert (
            axes.images[1].get_array().filled(0).tolist()
            == (instances[0, 0] + 2 * instances[0, 1]).tolist()
        )
        assert axes.collections[0].get_offsets().tolist() == [[4, 3], [22, 12], [25, 15]]
    titled = show([IMAGES[:2], np.float32([1, 0])], class_names={0: "cat", 1: "dog"})
    assert [axes.get_title() for axes in titled.axes] == ["dog", "cat"]


def test_a_notebook_that_displays_the_figure_has_no_open_one_left_to_draw(monkeypatch):
    monkeypatch.setattr(pyplot, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure = show(IMAGES)
    assert pyplot.fignum_exists(figure.number)  # for a call that is not the cell's last line
    assert figure._repr_html_() is None and not pyplot.fignum_exists(figure.number)
