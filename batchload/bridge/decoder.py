"""MXNet's own image decoder, and what it does with EXIF in this build."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import os
import sys
import tempfile

import numpy as np

from batchload.bridge import operators


def decode(data: bytes | memoryview, is_grey: bool) -> np.ndarray:
    """The pixels from MXNet's own decoder. An OSError if it refuses the file."""
    import mxnet as mx

    try:
        return operators.decode(data, is_grey)
    except mx.base.MXNetError as error:
        raise OSError("MXNet cannot decode the image; it may be damaged") from error


@functools.lru_cache(maxsize=None)
def applies_exif() -> bool:
    """Whether MXNet's decoder ever turns a JPEG. That of its Windows wheels does not."""
    if sys.platform != "win32":
        return True
    data = _jpeg_on_its_side()
    return len(operators.decode(data[:2] + data[20:], True)) == 16  # without the JFIF segment


@functools.lru_cache(maxsize=None)
def iterator_applies_exif() -> bool:
    """Whether `mx.io.ImageRecordIter` turns JPEGs. Only a trial tells which decoder a build has."""
    import mxnet as mx

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "trial.rec")
        with contextlib.closing(mx.recordio.MXRecordIO(path, "w")) as file:
            file.write(mx.recordio.pack(mx.recordio.IRHeader(0, 0, 0, 0), _jpeg_on_its_side()))
        iterator = inspect.unwrap(mx.io.ImageRecordIter)(
            path_imgrec=path, data_shape=(1, 8, 8), batch_size=1, device_id=-1, verbose=False
        )
        top_right = iterator.next().data[0].asnumpy()[0, 0, 0, -1]
        del iterator  # Windows cannot delete a file that is open.
    return bool(top_right > 127)


def _jpeg_on_its_side() -> bytes:
    """16×8 pixels. Its white half is on the left as stored, and on top when upright."""
    from PIL import Image

    image, exif, stream = Image.new("L", (16, 8)), Image.Exif(), io.BytesIO()
    image.paste(255, (0, 0, 8, 8))
    exif[0x0112] = 6  # the orientation
    image.save(stream, "JPEG", exif=exif.tobytes())
    return stream.getvalue()
