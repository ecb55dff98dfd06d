"""GluonCV's datasets and YOLO's loader, on files in their real layouts."""

import json
import pickle
import shutil
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from PIL import Image

import batchload
from batchload import DataLoader
from batchload import transforms as T
from tests.formats.files import COMPARABLE
from tests.helpers import assert_same, random_images

gluoncv = pytest.importorskip("gluoncv")

COUNT = 7
SPLITS = [(2012, "trainval")]


def boxes_of(number):
    return [[2 + at, 3, 12 + number, 14 + at] for at in range(number % 3)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("voc")
    voc, images, objects = root / "VOC2012", [], []
    for (
        name
    ) in "JPEGImages Annotations SegmentationClass ImageSets/Main ImageSets/Segmentation".split():
        (voc / name).mkdir(parents=True)
    for number in range(COUNT):
        height, width = 20 + number, 31 - number
        pixels = random_images(1, height, width)[0]
        Image.fromarray(pixels).save(voc / f"JPEGImages/{number}.jpg", **COMPARABLE)
        mask = np.where(pixels[..., 0] > 200, 255, pixels[..., 1] % 21).astype(np.uint8)
        Image.fromarray(mask).save(voc / f"SegmentationClass/{number}.png")
        text = f"<annotation><size><width>{width}</width><height>{height}</height></size>"
        for box in boxes_of(number):
            corners = zip(("xmin", "ymin", "xmax", "ymax"), box)
            text += "<object><name>cat</name><difficult>0</difficult><bndbox>"
            text += (
                "".join(f"<{tag}>{at + 1}</{tag}>" for tag, at in corners) + "</bndbox></object>"
            )
            bbox = [*box[:2], box[2] - box[0] + 1, box[3] - box[1] + 1]
            objects.append({"id": len(objects), "image_id": number, "bbox": bbox})
        (voc / f"Annotations/{number}.xml").write_text(text + "</annotation>")
        url = f"JPEGImages/{number}.jpg"
        images.append({"id": number, "coco_url": url, "width": width, "height": height})
    for task in ("Main", "Segmentation"):
        (voc / f"ImageSets/{task}/trainval.txt").write_text("\n".join(map(str, range(COUNT))))
    names = gluoncv.data.COCODetection.CLASSES
    coco = {
        "images": images,
        "annotations": [{**each, "area": 9, "category_id": 7} for each in objects],
        "categories": [{"id": at, "name": name} for at, name in enumerate(names)],
    }
    (voc / "annotations").mkdir(exist_ok=True)
    (voc / "annotations/all.json").write_text(json.dumps(coco))
    return root


def coco(root):
    pytest.importorskip("pycocotools")
    return gluoncv.data.COCODetection(str(root / "VOC2012"), "all")


DETECTION = {
    "voc": lambda root: gluoncv.data.VOCDetection(str(root), SPLITS),
    "voc unloaded": lambda root: gluoncv.data.VOCDetection(str(root), SPLITS, preload_label=False),
    "coco": coco,
}
DATASETS = {
    **DETECTION,
    "masks": lambda root: gluoncv.data.VOCSegmentation(str(root), mode="testval"),
}


@pytest.mark.parametrize("make", DATASETS.values(), ids=list(DATASETS))
@pytest.mark.parametrize("cache", [None, "1MB"])
def test_the_samples_are_the_datasets_own(root, make, cache):
    dataset = make(root)
    expected = [dataset[index] for index in range(len(dataset))]
    loader = DataLoader(dataset, 3, batchify_fn=list, cache=cache)
    assert "batched reads" in str(loader.explain())
    for _ in range(2):
        samples = [sample for batch in loader for sample in batch]
        assert_same(samples, expected)
        for _, label in samples:
            label[:] = 99


@pytest.mark.parametrize("make", DETECTION.values(), ids=list(DETECTION))
def test_boxes_follow_photos_of_mixed_sizes(root, make):
    dataset = make(root)
    chain = T.Compose([T.Resize((40, 24)), T.RandomFlipLeftRight(1), T.ToTensor()])
    loader = DataLoader(dataset.transform_batch(chain, boxes=1), COUNT, num_workers=2)
    ((images, boxes),) = loader
    assert loader.explain().batched and len(images) == len(dataset)
    moves = gluoncv.data.transforms.bbox
    for (image, label), found in zip(dataset, boxes.asnumpy()):
        if len(label):
            label = moves.flip(moves.resize(label, image.shape[1::-1], (40, 24)), (40, 24), True)
            np.testing.assert_allclose(found[: len(label)], label, atol=1e-4)
        assert (found[len(label) :] == -1).all()


def test_masks_follow_them_too(root):
    dataset = DATASETS["masks"](root)
    loader = DataLoader(dataset.transform_batch(T.CropResize(1, 2, 9, 8), masks=1), COUNT)
    expected = [mx.nd.stack(*(each[2:10, 1:10] for each in field)) for field in zip(*dataset)]
    assert_same(next(iter(loader)), expected)
    assert loader.explain().batched


def test_a_subclass_with_code_of_its_own_runs_it(root):
    class Shifted(gluoncv.data.VOCDetection):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, label + 1

    dataset = Shifted(str(root), SPLITS)
    assert_same(next(iter(DataLoader(dataset, COUNT, batchify_fn=list))), list(dataset))


def test_a_bad_annotation_names_its_sample(root, tmp_path):
    dataset = DETECTION["voc unloaded"](root)
    dataset._anno_path = dataset._anno_path + ".missing"
    with pytest.raises(FileNotFoundError, match=r"sample 0 .*0\.jpg"):
        next(iter(DataLoader(dataset, 2, batchify_fn=list)))


class Times:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, value, label):
        return value * self.factor, label


@pytest.mark.parametrize("workers", [0, 2])
def test_install_switches_yolos_loader(workers):
    def epochs(workers):
        dataset = mx.gluon.data.ArrayDataset(np.arange(1, 41), np.arange(40))
        loader = gluoncv.data.RandomTransformDataLoader(
            [Times(1), Times(10), Times(100)],
            dataset,
            3,
            3,
            True,
            None,
            "rollover",
            None,
            None,
            workers,
        )
        np.random.seed(1)
        return loader, [[field.asnumpy() for field in batch] for _ in range(2) for batch in loader]

    stock, expected = epochs(0)
    batchload.install()
    try:
        loader, batches = epochs(workers)
    finally:
        batchload.uninstall()
    assert isinstance(loader, DataLoader) and len(loader) == len(stock)
    assert_same(batches, expected)
    assert len(pickle.loads(pickle.dumps(loader))) == len(loader)
    assert not isinstance(epochs(0)[0], DataLoader)


def test_it_is_switched_when_gluoncv_comes_later_too():
    script = (
        "import batchload; batchload.install()\n"
        "from gluoncv.data.dataloader import RandomTransformDataLoader as Loader\n"
        "from mxnet.gluon.data import SimpleDataset\n"
        "class Own(Loader): pass\n"
        "for cls in (Loader, Own):\n"
        "    loader = cls([abs], SimpleDataset([-1, -2]), batch_size=2)\n"
        "    print(hasattr(loader, 'explain'), next(iter(loader)).asnumpy())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "True [1 2]\nFalse [1 2]\n"


def test_a_batch_of_voc_without_objects_has_its_six_columns(root):
    dataset = DETECTION["voc"](root).transform_batch(T.Resize(8), boxes=1)
    assert {boxes.shape[2] for _, boxes in DataLoader(dataset, 1)} == {6}


@pytest.mark.parametrize("kind", DETECTION)
def test_a_photo_that_lies_on_its_side_is_refused_or_skipped(kind, root, tmp_path):
    root = shutil.copytree(root, tmp_path / "voc")
    path, exif = root / "VOC2012/JPEGImages/1.jpg", Image.Exif()
    exif[0x0112] = 6  # which MXNet ignores after a JFIF segment
    Image.open(path).transpose(Image.ROTATE_90).save(path, exif=exif)
    dataset = DETECTION[kind](root).transform_batch(T.Resize(8), boxes=1)
    with pytest.raises(ValueError, match=r"21 wide and 30 high.*EXIF orientation.*1\.jpg"):
        list(DataLoader(dataset, COUNT))
    with pytest.warns(RuntimeWarning, match="skipped sample"):
        ((images, _),) = DataLoader(dataset, COUNT, on_error="skip")
    assert len(images) == len(dataset) - 1
