"""Random functions of the supported operations give Gluon's batches, and by proof alone."""

import warnings

import mxnet as mx
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from mxnet import gluon

from batchload import DataLoader
from batchload.capture import checking
from tests.capture.support import gluon_batches
from tests.helpers import assert_same, mx_array, random_images

NUMBERS = st.sampled_from(["2", "3", "255", "127.5", "1.5", "np.float32(2.5)", "np.int64(7)"])
DTYPES = st.sampled_from(["'float32'", "np.float32", "'float64'", "np.int32", "'int64'"])
OPERATORS = st.sampled_from("+-*/")

IMAGE_STEPS = st.one_of(
    st.builds("x = x.astype({})".format, DTYPES),
    st.builds("x = x {} {}".format, OPERATORS, NUMBERS),
    st.builds("x = {} {} x".format, st.sampled_from(["1", "2.5"]), st.sampled_from("+-*")),
    st.builds("x = x * 1; x {}= {}".format, OPERATORS, NUMBERS),
    st.builds("x = x {} along(x.shape, {}, x.dtype)".format, OPERATORS, st.integers(-1, 1)),
    st.builds("x = x.clip({}, {})".format, st.integers(0, 3), st.integers(4, 200)),
    st.sampled_from(
        [
            "x = F.floor(x.astype('float32'))",
            "x = -x",
            "x = x % 7",
            "x = x.T",
            "x = F.moveaxis(x, x.ndim - 1, 0)",
            "x = x.swapaxes(0, x.ndim - 1)",
            "x = x.reshape((-1,))",
            "x = x.reshape((x.shape[-1], -1))",
            "x = F.expand_dims(x, 0) if x.ndim < 4 else x",
            "x = F.squeeze(x, 0) if x.shape[0] == 1 and x.ndim > 1 else x",
            "x = F.tile(x, (2,) + (1,) * (x.ndim - 1))",
            "x = x[::-1]",
            "x = x[1:] if len(x) > 1 else x",
            "x = x[0] if x.ndim > 1 else x",
        ]
    ),
)
LABEL_STEPS = st.one_of(
    st.builds("y = y {} {}".format, st.sampled_from([*"+-*/%", "//"]), NUMBERS),
    st.builds("y = {} - y".format, NUMBERS),
    st.builds("y {}= {}".format, OPERATORS, NUMBERS),
    st.builds("y = {}(y)".format, st.sampled_from(["int", "float", "np.float32", "np.int32"])),
    st.builds("y = np.array(y, dtype={})".format, DTYPES),
    st.sampled_from(["y = abs(y) ** 2", "y = -y", "y = np.clip(y, 0, 3)", "y = np.floor(y)"]),
)
HELPER = """
def along(shape, axis, dtype):
    axis = axis % len(shape)
    sizes = [size if at == axis else 1 for at, size in enumerate(shape)]
    return F.array([2 + n % 5 for n in range(shape[axis])], dtype=dtype).reshape(tuple(sizes))
"""


@pytest.fixture(autouse=True)
def without_the_last_safeguard(monkeypatch):
    monkeypatch.setattr(checking, "find_mismatch", lambda *args: "")


def compare(dataset, lines, library):
    namespace = {"np": np, "F": library}
    exec("\n    ".join([f"{HELPER}\ndef generated(x, y):", *lines, "return x, y"]), namespace)
    dataset = dataset.transform(namespace["generated"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = gluon_batches(dataset)
            mx.nd.waitall()
        except (TypeError, ValueError, mx.MXNetError):
            assume(False)
        assert_same(list(DataLoader(dataset, 5, vectorize="require")), expected)


@pytest.mark.parametrize("family", ["mxnet", "numpy"])
@given(
    lines=st.lists(IMAGE_STEPS, min_size=1, max_size=6),
    dtype=st.sampled_from(["uint8", "uint8", "float32"]),
    channels=st.sampled_from([1, 3]),
)
def test_images(either_mode, family, lines, dtype, channels):
    images, library = random_images(7, 4, 5, channels).astype(dtype), np
    if family == "mxnet":
        images, library = mx_array(images), mx.np if either_mode == "np" else mx.nd
    compare(gluon.data.ArrayDataset(images, np.arange(7)), lines, library)


@given(
    lines=st.lists(LABEL_STEPS, min_size=1, max_size=4),
    cls=st.sampled_from([int, float, np.uint8, np.int32, np.int64, np.float32]),
    is_array=st.booleans(),
)
def test_labels(lines, cls, is_array):
    labels = [cls(label) for label in (0, 1, 200, 3, 1, 255, 9)]
    compare(
        gluon.data.ArrayDataset(np.arange(7), np.array(labels) if is_array else labels), lines, np
    )
