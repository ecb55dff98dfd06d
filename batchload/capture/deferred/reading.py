"""`mx.image.imread` and `imdecode` in deferred code.

MXNet's decoder hides damage, and may leave another image's pixels in the result. So the file is
checked inside the call, in any mode, where the user's `try` block can see the error.
"""

from __future__ import annotations

from typing import Any

import mxnet as mx
import numpy as np

from batchload.bridge import arrays
from batchload.capture.deferred import lazy
from batchload.capture.deferred.image_files import file_bytes
from batchload.capture.deferred.session import Session, current
from batchload.capture.rules import layout
from batchload.capture.rules.calls import NoRule
from batchload.common.errors import with_origin
from batchload.formats.recordio import DamagedFile


class DamagedImage(DamagedFile, mx.base.MXNetError):
    """Code that was written for MXNet catches an `MXNetError`."""


def imread(session: Session, inputs: Any, options: dict[str, str], cls: type) -> Any:
    path = options.pop("filename", "")
    if (data := file_bytes(path)) is None:  # MXNet reads it, or raises its own error
        raise NoRule
    return _image(session, data, path, options, cls)


def imdecode(session: Session, inputs: Any, options: dict[str, str], cls: type) -> Any:
    layout.require(len(inputs) == 1 and inputs[0].dtype == np.uint8)
    handle = lazy.handle_of(inputs[0])
    values = arrays.view(inputs[0]) if handle is None else lazy.values_of(handle)
    return _image(session, values.tobytes(), "an image for imdecode", options, cls)


def _image(session: Session, data: bytes, name: str, options: Any, cls: type) -> Any:
    flag, to_rgb = options.pop("flag", "1"), options.pop("to_rgb", "1")
    layout.require(not options and flag in ("0", "1") and to_rgb in ("0", "1", "False", "True"))
    try:
        source: Any = session.reader.read(data, flag == "0", name)
    except DamagedFile as error:
        raise with_origin(DamagedImage(str(error)), name) from None
    layout.require(source is not None)
    if current.recording:
        image = lazy.start(session, source, cls)
    else:
        pixels = source if type(source) is np.ndarray else source.decode()
        image = arrays.copy_in(pixels, arrays.library_for(cls))
    return image[:, :, ::-1] if flag == "1" and to_rgb in ("0", "False") else image
