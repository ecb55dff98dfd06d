"""The datasets in which GluonCV's tutorials keep one's own detection data."""

import multiprocessing
import pathlib

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

from batchload import DataLoader
from tests.helpers import assert_same
from tests.presets.support import SIZES, gluoncv, presets, stacked


@pytest.fixture(params=["LstDetection", "RecordFileDetection"])
def make(request, voc, tmp_path):
    """Makes a dataset of VOC's photos. The sample `broken` gets a label that is cut short."""

    def make(base=lambda cls: cls, broken=None, **options):
        lines, writer = [], mx.recordio.MXIndexedRecordIO(*files, "w")
        for at, (height, width) in enumerate(SIZES):
            path, boxes = voc._image_path.format(*voc._items[at]), voc._label_cache[at]
            rows = np.hstack([boxes[:, 4:5], boxes[:, :4] / ([width, height] * 2), boxes[:, 5:]])
            label = [2, 6, *rows.ravel().tolist()][: -1 if at == broken else None]
            lines.append("\t".join(map(str, [at, *label, path])))
            header = mx.recordio.IRHeader(0, label, at, 0)
            writer.write_idx(at, mx.recordio.pack(header, pathlib.Path(path).read_bytes()))
        writer.close()
        (tmp_path / "all.lst").write_text("\n".join(lines))
        name = "all.lst" if request.param == "LstDetection" else "all.rec"
        return base(getattr(gluoncv.data, request.param))(str(tmp_path / name), **options)

    files = str(tmp_path / "all.idx"), str(tmp_path / "all.rec")
    return make


@pytest.mark.parametrize("coord_normalized", [True, False])
def test_samples_equal_gluons_without_a_process(make, coord_normalized):
    dataset = make(coord_normalized=coord_normalized)
    resized = dataset.transform_first(gluon.data.vision.transforms.Resize(16))
    validation = dataset.transform(presets.ssd.SSDDefaultValTransform(32, 24))
    before = set(multiprocessing.active_children())
    for each in resized, validation, gluoncv.data.MixupDetection(dataset):
        expected = list(gluon.data.DataLoader(each, 4, batchify_fn=list))
        options = {"batchify_fn": list, "cache": "10MB", "num_workers": 2 * (each is validation)}
        with DataLoader(each, 4, **options) as loader:
            assert_same([list(loader), list(loader)], [expected, expected], 0.02)
            assert set(multiprocessing.active_children()) <= before


def test_mixup_stays_batched(make):
    dataset = gluoncv.data.MixupDetection(make(), np.random.uniform, 0.25, 0.25)
    dataset = dataset.transform(presets.yolo.YOLO3DefaultValTransform(32, 32))
    ((_, boxes),) = DataLoader(dataset, 8, batchify_fn=stacked(1, 1), vectorize="require")
    assert {tuple(np.unique(it[it > 0])) for it in boxes.asnumpy()[..., 6]} == {(0.25, 0.75)}


def test_a_bad_label_is_named_or_skipped(make):
    dataset = make(broken=2)
    with pytest.raises(ValueError, match=r"Broken label.*sample 2"):
        list(DataLoader(dataset, 8, batchify_fn=list))
    with pytest.warns(RuntimeWarning, match="skipped sample 2"):
        (batch,) = DataLoader(dataset, 8, batchify_fn=list, on_error="skip")
    assert_same(batch, [dataset[at] for at in range(8) if at != 2])


def test_a_subclass_runs_as_written(make):
    def shifted(cls):
        class Shifted(cls):
            def __getitem__(self, index):
                image, boxes = super().__getitem__(index)
                return image, boxes + 1

        return Shifted

    dataset = make(shifted)
    assert_same(list(DataLoader(dataset, 8, batchify_fn=list)), [[dataset[at] for at in range(8)]])
