"""A worker that reads photos needs neither Numba nor MXNet."""

import pickle

import numpy as np

from batchload.formats.decoding import Decoding, Encoded
from tests.formats.files import encoded, oriented, picture
from tests.helpers import run_python

DECODE = """
    import pathlib, pickle, sys
    from batchload.formats.decoding import Decoding, Encoded

    path = pathlib.Path(sys.argv[1])
    images = [Encoded(data, Decoding()).decode() for data in pickle.loads(path.read_bytes())]
    path.write_bytes(pickle.dumps(images))
    assert "numba" not in sys.modules
    assert "mxnet" not in sys.modules or sys.platform == "win32"  # where we ask it about EXIF
"""


def test_whole_images_decode_to_the_same_pixels_without_numba(tmp_path):
    files = [encoded(picture().convert(mode), "PNG") for mode in ("L", "LA", "RGB", "RGBA", "P")]
    files += [encoded(picture()), oriented(6, jfif=False), encoded(picture(), "BMP")]
    (path := tmp_path / "files").write_bytes(pickle.dumps(files))
    run_python(DECODE, path)
    for image, data in zip(pickle.loads(path.read_bytes()), files):
        np.testing.assert_array_equal(image, Encoded(data, Decoding()).decode())
