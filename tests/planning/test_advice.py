"""What `explain()` says of a step that stays per sample."""

import os
import re

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import data as gluon
from mxnet.gluon.data.vision import transforms as stock
from PIL import Image

from batchload import DataLoader
from batchload import transforms as T
from batchload.loader.random_transform import RandomTransformDataLoader
from batchload.planning.advice import Situation, advised
from batchload.planning.explain import advised_rows
from batchload.steps.user_code import per_sample_line
from tests.helpers import image_dataset, random_images, run_python

FLIP = stock.RandomFlipLeftRight()


class Own(gluon.Dataset):
    def __init__(self, read, held=None):
        self.read, self.held = read, held

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.read(self.held, index)


def by_pillow(path, index):
    return np.array(Image.open(os.path.join(path)))


def by_mxnet(path, index):
    return mx.image.imread(path)


def by_opencv(path, index):
    import cv2

    return cv2.imread(path)


def augments(image):
    return FLIP(mx.image.random_crop(image, (4, 4))[0])


def counts(text):
    return np.float32(text.count("a"))


def notes(loader):
    return [row.note for row in loader.explain()._lines if row.runs == "per sample"]


@pytest.mark.parametrize(
    ("read", "library"), [(by_pillow, "Pillow"), (by_mxnet, "MXNet"), (by_opencv, "OpenCV")]
)
def test_code_that_reads_images_is_offered_the_cache_which_then_holds_them(tmp_path, read, library):
    if library == "OpenCV":
        pytest.importorskip("cv2")
    Image.fromarray(random_images(1)[0]).save(path := str(tmp_path / "a.png"))
    (note,) = notes(DataLoader(Own(read, path), 4))
    assert re.fullmatch(rf".*test_advice.py:\d+: reads images with {library}; pass cache=.*", note)
    list(cached := DataLoader(Own(read, path), 4, cache="1MB"))
    assert "1 images" in str(cached.explain()) and "cache=" not in str(cached.explain())


def test_transforms_are_offered_by_name():
    (note,) = notes(DataLoader(image_dataset().transform_first(augments), 4))
    assert note.endswith("transform_batch and batchload's RandomCrop, RandomFlipLeftRight")


@pytest.mark.parametrize(
    ("function", "facts", "change"),
    [
        (counts, {}, "no simple change would help"),
        (counts, {"spare_cores": 3, "workers": 1}, "pass num_workers=4"),
        (counts, {"spare_cores": 3, "seconds": 1e-5}, "no simple change would help"),
        (counts, {"spare_cores": 3, "share": 0.05}, "nothing to gain"),
        (counts, {"spare_cores": 3, "wait_share": 0.01}, "nothing to gain, since the loop hardly"),
        (counts, {"reads_photos": True}, "pass cache="),
        (by_pillow, {"spare_cores": 2}, "pass cache="),
        (by_pillow, {"spare_cores": 2, "seconds": 0.05}, "pass num_workers=2"),
        (by_mxnet, {"has_cache": True}, "use batchload.datasets.ImageListDataset"),
        (
            by_mxnet,
            {"is_left_to_caller": True},
            'the loop waits mostly for this code, so pass backend="processes"',
        ),
        (by_mxnet, {"is_left_to_caller": True, "share": 0.2}, "pass cache="),
    ],
)
def test_the_one_change(function, facts, change):
    situation = Situation(**{"share": 0.8, "seconds": 1e-3, "wait_share": 0.9, **facts})
    _, share, advice = advised(per_sample_line(function, "why"), situation).note.split("; ")
    assert share == f"{situation.share:.0%} of the time" and advice.startswith(change)


def test_calls_that_take_turns_divide_their_steps_share():
    dataset = gluon.SimpleDataset(["a"] * 4).transform(counts).transform(lambda it: it.item())
    list(loader := DataLoader(dataset, 4))
    plan = loader._DataLoader__plan
    _, step, compute, _ = plan.steps
    assert len(compute.call_seconds) == 2 and all(compute.call_seconds)
    compute.call_seconds = [3, 1]
    rows = advised_rows(plan, {step.label: 8, "collate": 2}, Situation())
    assert re.findall(r"\d+%", str(list(rows))) == ["60%", "20%"]


def test_reasons_name_the_users_call_and_nothing_inside_it():
    def joins(_, index):
        return len(os.path.join("a", "b")) + index

    def unpacks(inner, index):
        return inner[index][0]

    flipped = image_dataset().transform_batch(T.RandomFlipLeftRight())
    (joined,), (unpacked,) = (notes(DataLoader(Own(it, flipped), 4)) for it in (joins, unpacks))
    assert joined.endswith(
        f"{joins.__code__.co_firstlineno + 1}: calls os.path.join, which has no batched equal"
    )
    assert "calls self.held.__getitem__, which" in unpacked
    loader = RandomTransformDataLoader(
        [lambda x, y: (augments(x), y)], image_dataset(), batch_size=4
    )
    list(loader)
    assert not re.search(r"\b_[A-Za-z]", str(loader.explain()))


def test_installed_code_is_not_to_be_edited():
    namespace = {"mx": mx}
    source = "def preset(image): return mx.image.random_crop(image, (4, 4))[0]"
    exec(compile(source, "/env/site-packages/gluoncv/presets.py", "exec"), namespace)
    dataset = image_dataset().transform_first(namespace["preset"])
    assert notes(DataLoader(dataset, 4)) == ["GluonCV's code runs as written"]


def test_a_getitems_that_loops_over_samples_is_not_batched():
    class Loop(Own):
        def __getitems__(self, indices):
            return [self[index] for index in indices]

    class Fields(Own):
        def __getitems__(self, indices):
            return tuple(field[indices] for field in self.held)

    class Mapping(Own):
        def __getitems__(self, indices):
            return list(map(float, indices))

    class Delegating(Mapping):
        def __getitems__(self, indices):
            return super().__getitems__(indices)

    class Pair(Own):
        def __getitems__(self, indices):
            return tuple(field[indices] for field in (self.held, self.held))

    loader = DataLoader(Delegating(None), 4)
    next(iter(loader))
    assert not loader.explain().batched
    assert not DataLoader(Mapping(None), 4).explain().batched
    assert DataLoader(Pair(None, np.arange(8)), 4).explain().batched
    assert not DataLoader(Loop(None), 4).explain().batched
    assert DataLoader(Fields(None, [np.arange(8)]), 4).explain().batched


def test_a_notebooks_cells_are_cited():
    result = run_python(
        """
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        for cell in (
            "import batchload, mxnet as mx",
            "def own(x):\\n    return mx.nd.array(x.asnumpy()) + 1",
            "data = mx.gluon.data.SimpleDataset(mx.nd.ones((4, 9))).transform(own)",
            "loader = batchload.DataLoader(data, 2); list(loader); print(loader.explain())",
        ):
            shell.run_cell(cell, store_history=True).raise_error()
        """
    )
    text = result.stdout
    assert text.count("Cell In[2]:2") >= 2 and "ipython-input" not in text
