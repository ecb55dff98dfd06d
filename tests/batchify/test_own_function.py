"""`nd.array` inside the user's `batchify_fn`, with the same call outside a loader as the oracle."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

from batchload import DataLoader

GRID = np.arange(-12, 12).reshape(2, 3, 4) * 1.25
SOURCES = {
    "lists": [[1, 2], [3, 2**24 + 1]],
    "tuple": (0.1, True),
    "text": ["1.5", "2"],
    "ragged": [[1], [2, 3]],
    "empty": [],
    "number": 3,
    "transposed": GRID.T,
    "big-endian": GRID.astype(">f8"),
    "bool": GRID > 0,
    "uint16": np.uint16([1, 300]),
    "objects": np.array([1, 2], object),
    "no axes": np.array(2.0),
    "large": np.arange(30_000.0)[::-2],
    "masked": np.ma.masked_less(GRID, 0),
}


def outcome(source, **options):
    try:
        array = nd.array(source, **options)
        values = array.asnumpy()
    except Exception as error:
        return type(error), str(error).partition("\n")[0][-40:]
    return type(array), array.context, array.dtype, array.shape, values.tobytes()


def inside_batchify(function):
    (result,) = DataLoader(gluon.data.SimpleDataset([0]), 1, batchify_fn=lambda _: function())
    return result


@pytest.mark.filterwarnings("ignore")  # about the values that do not fit
@pytest.mark.parametrize("name", SOURCES)
def test_an_array_is_what_mxnet_makes(name):
    settings = [{"dtype": dtype} for dtype in (None, "int32", np.int64, "float16", float, "int16")]
    settings.append({"ctx": mx.cpu(1)})

    def outcomes():
        return [outcome(SOURCES[name], **options) for options in settings]

    assert inside_batchify(outcomes) == outcomes()


def test_an_array_does_not_share_the_memory_of_its_source():
    source = np.float32([1, 2])
    array = inside_batchify(lambda: nd.array(source))
    source[:] = 0
    assert array.asnumpy().tolist() == [1, 2]


def test_mxnet_is_restored_after_an_error():
    before = mx.nd.utils._array
    with pytest.raises(ZeroDivisionError):
        inside_batchify(lambda: 1 / 0)
    assert mx.nd.utils._array is before
