"""Generated pipelines give Gluon's batches whether they are recognised, traced or deferred."""

import io
import os
import random
import warnings

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import gluon, image, nd
from mxnet.gluon.data.vision import transforms as G
from PIL import Image

from batchload import DataLoader
from tests.capture.support import gluon_batches
from tests.formats.files import COMPARABLE
from tests.helpers import WINDOWS, assert_same, random_images

COUNT, BATCH, RARE, DAMAGED = 40, 8, 37, 13

# Each step as a Block, and as the calls that a function would make.
STEPS = [
    (lambda: G.Resize((26, 22), interpolation=0), lambda x: image.imresize(x, 26, 22, 0)),
    (lambda: G.Resize(24, True, 0), lambda x: nd.image.resize(x, 24, True, 0)),
    (lambda: G.CenterCrop(16, 0), lambda x: image.center_crop(x, (16, 16), 0)[0]),
    (lambda: G.CropResize(1, 2, 12, 10), lambda x: nd.image.crop(x, 1, 2, 12, 10)),
    (lambda: G.Cast("float32"), lambda x: x.astype("float32")),
    (lambda: G.Cast("uint8"), lambda x: nd.cast(x, "uint8")),
]
ENDING = [G.Resize(12, interpolation=0), G.ToTensor(), G.Normalize(0.5, (1, 2, 4))]
# What only deferred code can do. `log` is its side effect.
STATEMENTS = [
    "x[:2] = 0",
    "x += 1",
    "nd.abs(x, out=x)",
    "row = x[0]; row *= 2",
    "x[1:, 0] = x[:-1, 1]",
    "log.append(x.asnumpy().sum())",
    "log.append(type(x) is nd.NDArray)",
    "log.append(random.random())",
    "x = x[:, ::-1] if random.random() < 0.5 else x",
    "x = G.RandomContrast(0.5)(x)",
    "x = nd.sort(x.astype('float32'), 0).astype(x.dtype)",
]


def pixels_for(source):
    side = 160 if source.startswith("large") else 30  # 77 kB, which is not copied with its batch
    return random_images(COUNT, side, side + 2)


def dataset_for(source):
    pixels, labels = pixels_for(source), np.arange(COUNT)
    if source.endswith("list"):
        return gluon.data.ArrayDataset([nd.array(each, dtype="uint8") for each in pixels], labels)
    if source.endswith("array"):
        return gluon.data.ArrayDataset(nd.array(pixels, dtype="uint8"), labels)
    files = [io.BytesIO() for _ in pixels]
    for file, each in zip(files, pixels):
        Image.fromarray(each).save(file, "JPEG", **COMPARABLE)
    files = [file.getvalue() for file in files]
    files[DAMAGED] = files[DAMAGED][: len(files[DAMAGED]) // 2]
    return gluon.data.ArrayDataset(files, labels).transform_first(image.imdecode)


SOURCES = st.sampled_from(["array", "large array", "list", "large list", "files", "large files"])
PIPELINES = st.lists(st.sampled_from(STEPS), max_size=3)


def loaded(dataset, **options):
    """Two epochs, which have to agree, since nothing may change the dataset."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "batchload skipped")
        with DataLoader(dataset, BATCH, on_error="skip", **options) as loader:
            runs = []
            for _ in range(2):
                random.seed(1), mx.random.seed(1)
                runs.append(list(loader))
    assert_same(*runs)
    return runs[0], loader


def under_gluon(dataset, source):
    """Without the damaged file, which Gluon would deliver."""
    random.seed(1), mx.random.seed(1)
    kept = [row for row in range(COUNT) if row != DAMAGED or "files" not in source]
    parts = [[row for row in kept if row // BATCH == at] for at in range(COUNT // BATCH)]
    return [gluon_batches([dataset[row] for row in rows], BATCH)[0] for rows in parts]


@settings(max_examples=20)
@given(SOURCES, PIPELINES)
def test_recognised_traced_and_deferred(source, steps):
    def calls(x):
        for _, function in steps:
            x = function(x)
        return ENDING[2](ENDING[1](ENDING[0](x)))

    ways = {
        "fused kernel": G.Compose([make() for make, _ in steps] + ENDING),
        "traced, batched": calls,
        "deferred, fused": lambda x: calls(x) if os.getpid() else x,
    }
    dataset = dataset_for(source)
    try:
        expected = under_gluon(dataset.transform_first(calls), source)
    except mx.MXNetError:  # a window that does not fit
        return
    for way, function in ways.items():
        batches, loader = loaded(dataset.transform_first(function))
        assert_same(batches, expected)
        assert way in str(loader.explain()) or (way, "files") == ("traced, batched", source[-5:])


def with_statements(source, statements, steps, log):
    compiled = [(compile(text, text, "exec"), is_rare) for text, is_rare in statements]

    def function(x, label):
        log.append(int(label))
        names = {"x": x, "log": log, "nd": nd, "G": G, "random": random}
        for code, is_rare in compiled:
            if label == RARE or not is_rare:
                exec(code, names)
        return names["x"], label

    blocks = G.Compose([make() for make, _ in steps if make().name[:4] != "crop"] + ENDING)
    return dataset_for(source).transform(function).transform_first(blocks)


PROGRAMS = st.lists(st.tuples(st.sampled_from(STATEMENTS), st.booleans()), min_size=1, max_size=5)


@settings(max_examples=25)
@given(SOURCES, PROGRAMS, PIPELINES)
def test_side_effects_writes_and_rare_branches(source, statements, steps):
    theirs, ours = [], []
    expected = under_gluon(with_statements(source, statements, steps, theirs), source)
    batches, _ = loaded(with_statements(source, statements, steps, ours))
    assert_same(batches, expected)
    assert ours == 2 * theirs


@pytest.mark.parametrize("options", [{"thread_pool": True}, {"start_method": None}][: 2 - WINDOWS])
@settings(max_examples=6)
@given(SOURCES, PROGRAMS, PIPELINES)
def test_in_workers(options, source, statements, steps):
    statements = [each for each in statements if "andom" not in each[0]]
    expected = under_gluon(with_statements(source, statements, steps, []), source)
    batches, _ = loaded(with_statements(source, statements, steps, []), num_workers=2, **options)
    assert_same(batches, expected)
