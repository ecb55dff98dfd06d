"""What many test modules need: small datasets, comparisons and fresh interpreters."""

import gc
import os
import pathlib
import subprocess
import sys
import textwrap

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

ROOT = pathlib.Path(__file__).resolve().parent.parent
WINDOWS = sys.platform == "win32"


def not_on_windows(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


needs_fork = not_on_windows("fork")
needs_links = not_on_windows("symbolic links without a privilege, and Wine has none")


def resize_tolerance(side):
    """For floats up to 255. The Windows wheel alone does not round a pixel's place to float32."""
    return 255 * (1e-6 + WINDOWS * side * 2**-23)


def random_images(count=12, height=8, width=6, channels=3, seed=0):
    shape = (count, height, width, channels)
    return np.random.RandomState(seed).randint(0, 256, shape, dtype=np.uint8)


def mx_array(values):
    """An NDArray, or an mx.np array in NumPy mode, of the same dtype."""
    values = np.asarray(values)
    return (mx.np if mx.util.is_np_array() else mx.nd).array(values, dtype=values.dtype)


def image_dataset(count=12, **shape):
    """MXNet images with int32 labels that equal their indices."""
    images = mx_array(random_images(count, **shape))
    return gluon.data.ArrayDataset(images, np.arange(count, dtype=np.int32))


def assert_same(actual, expected, tolerance=0.0):
    """Equal in structure, class, dtype, shape and value."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), tolerance)
    elif isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected)
        for first, second in zip(actual, expected):
            assert_same(first, second, tolerance)
    elif hasattr(expected, "dtype"):
        first, second = (x.asnumpy() if hasattr(x, "asnumpy") else x for x in (actual, expected))
        assert (first.dtype, first.shape) == (second.dtype, second.shape)
        if second.dtype == object:
            assert_same(first.tolist(), second.tolist(), tolerance)
        elif tolerance:
            np.testing.assert_allclose(first, second, rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(first, second)
    else:
        assert actual == expected


def epochs(loader, count=1, seed=0):
    """The batches of several epochs, under a fixed `np.random.seed`."""
    np.random.seed(seed)
    return [list(loader) for _ in range(count)]


def run_python(code, *args, env=None, timeout=120, check=True, **options):
    """Run code, or the script at a path, in a new interpreter that can import the checkout."""
    source = [str(code)] if isinstance(code, pathlib.Path) else ["-c", textwrap.dedent(code)]
    result = subprocess.run(
        [sys.executable, *source, *map(str, args)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def python_calls(action):
    """How many Python functions `action` calls or resumes, itself not counted."""
    events = []
    gc.disable()  # A collection would add the finalizers of other tests' garbage.
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
        gc.enable()
    return events.count("call") - 1
