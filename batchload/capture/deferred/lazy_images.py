"""Lazy Pillow images: Pillow's own objects, which hold an expression in the place of their pixels.

Pillow reaches an image's pixels through one attribute, `CORE`. During a batch that is a property
which computes them, so a call without a rule gets a real image. Where Numba is not loaded, as in a
spawned worker, no call has a rule, and only the cache is used.
"""

from __future__ import annotations

import functools
import math
import sys
import threading
import weakref
from pathlib import PurePath
from typing import Any, Callable

import numpy as np
from PIL import Image, ImageFile, ImageOps

from batchload.bridge import patches
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture.deferred import image_files
from batchload.capture.deferred.image_files import CORE
from batchload.capture.deferred.session import Session
from batchload.graph.expr import Expr
from batchload.graph.types import ArrayType

# In pixels. On a smaller image, Pillow is faster than building a program of kernels.
_FEWEST_DECODED, _FEWEST_COPIED = 100_000, 10_000
_LONGEST_CHAIN = 16
_MOST_NEW_BYTES = 24 << 20
_CLASSES = (Image.Image, *image_files.CODECS)
_OWNERS = {"Image": Image.Image, "ImageOps": ImageOps}


class _Pending:
    """An image's pixels, not computed yet. `core` is a single pixel with its mode and palette."""

    def __init__(self, batch: _BatchImages, expr: Expr, core: Any) -> None:
        self.batch, self.expr, self.core = batch, expr, core
        self.has_dependents = False

    def values(self) -> np.ndarray:
        """The pixels, for reading. They are kept, so that nothing is computed twice."""
        expr = self.expr
        if expr.operations or type(expr.source) is not np.ndarray:
            from batchload.capture.deferred.image_calls import computed  # it loads Numba

            expr = self.expr = Expr(computed(expr, self.batch.reader.seek_index), (), expr.type)
        return expr.source


class _BatchImages:
    """The lazy images of one batch in one thread."""

    def __init__(self, session: Session, has_kernels: bool) -> None:
        self.reader, self.lock, self.has_kernels = session.reader, session.lock, has_kernels
        self.session = session
        self._images: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._new_bytes = 0  # of the sources that were made since memory was last freed

    def open(self, image: Any) -> _Pending | None:
        """Load it lazily, if it is a file that allows that."""
        if image_files.is_unread(image):
            uses_kernels = self.has_kernels and _is_large(image)
            source = image_files.source_of(image, self.reader, uses_kernels)
            if source is not None:
                image_files.load_one_pixel(image)
                self._hold(image, self._start(image, source))
        return _pending_of(image)

    def record(self, name: str, function: Any, image: Any, args: Any, kwargs: Any) -> Any:
        """The result of the call as a lazy image, or None if Pillow has to make the call."""
        pending = _pending_of(image)
        if pending is None and image.height * image.width < _FEWEST_COPIED:
            return None
        from batchload.capture.deferred import image_calls  # here, since it loads Numba
        from batchload.capture.rules import pillow

        given = pending.expr.type if pending else _type_of(image)
        if (change := image_calls.change_for(name, given, image.mode, args, kwargs)) is None:
            return None
        is_heavy = pending is None and pillow.is_heavy(given, change)
        if not (pending or is_heavy or (_is_large(image) and image_files.is_unread(image))):
            return None
        if not image_calls.agrees(name, function):
            return None
        early_keys = list(image.info)  # a PNG may have more after its pixels
        if (pending := pending or self.open(image)) is None:
            if not is_heavy:
                return None
            pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(given.shape)
            pending = self._start(image, pixels)
        if pending.has_dependents or len(pending.expr.operations) > _LONGEST_CHAIN:
            pending.values()
        pending.has_dependents, expr = True, pending.expr
        result = image_calls.blank_result(name, function, image, pending.core)
        if name == "Image.transform":  # which alone takes the info before it loads the file
            result.info = {key: value for key, value in result.info.items() if key in early_keys}
        expr = Expr(expr.source, pillow.joined(expr.operations, change), change.type)
        self._hold(result, _Pending(self, expr, result.im))
        result._size = change.type.shape[1::-1]
        return result

    def fill_all(self) -> None:
        """Make real the images that the user's code has kept, before the patches are removed."""
        for image in list(self._images.values()):
            _fill(image)

    def _start(self, image: Any, source: Any) -> _Pending:
        if self._new_bytes > _MOST_NEW_BYTES:
            self._free_memory()
        self._new_bytes += source.nbytes
        return _Pending(self, Expr(source, (), _type_of(image)), image.im.crop((0, 0, 1, 1)))

    def _free_memory(self) -> None:
        """Compute the images that are smaller than their sources, which can then be freed."""
        self._new_bytes = 0
        for pending in filter(None, map(_pending_of, list(self._images.values()))):
            if 2 * math.prod(pending.expr.type.shape) < pending.expr.source.nbytes:
                pending.values()

    def _hold(self, image: Any, pending: _Pending) -> None:
        self._images[id(image)] = image
        vars(image)[CORE] = pending


class _ThreadImages(threading.local):
    batch: _BatchImages | None = None


_current = _ThreadImages()


def begin(session: Session) -> None:
    """Answer this thread's calls of Pillow and OpenCV until the session's scope is closed."""
    has_kernels = "numba" in sys.modules and "mxnet" in sys.modules
    has_cache, scope, outer = session.reader.shared is not None, session.scope, _current.batch
    if not (has_kernels or has_cache):
        return
    scope.replace(Image.Image, CORE, _filling)
    scope.replace(Image.Image, "tobytes", _tobytes)
    for owner, name, wrap in _recorders() if has_kernels else ():
        scope.replace(owner, name, wrap)
    if has_cache:
        scope.replace(ImageFile.ImageFile, "load", _load)
        if hasattr(sys.modules.get("cv2"), "imread"):
            scope.replace(sys.modules["cv2"], "imread", _imread)
    batch = _BatchImages(session, has_kernels)
    scope.on_close(batch.fill_all)
    scope.on_close(functools.partial(setattr, _current, "batch", outer))
    _current.batch = batch


def _is_large(image: Any) -> bool:
    return image.height * image.width >= _FEWEST_DECODED


def _type_of(image: Any) -> ArrayType:
    shape = image.height, image.width, len(image.getbands())
    return ArrayType(ArrayLibrary.NUMPY, shape, np.dtype(np.uint8))


def _pending_of(image: Any) -> _Pending | None:
    core = vars(image).get(CORE)
    return core if type(core) is _Pending else None


def _fill(image: Any) -> None:
    if (pending := _pending_of(image)) is None:
        return
    with pending.batch.lock:  # the code may hand its images to other threads
        if _pending_of(image) is pending:
            height, width, _ = pending.expr.type.shape
            real = Image.new(pending.core.mode, (width, height), None)
            if real.mode == "P":  # a crop has the palette
                real.im = pending.core.crop((0, 0, width, height))
            real.frombytes(pending.values())
            vars(image)[CORE] = real.im


def _filling(original: Any) -> property:
    def get(self: Any) -> Any:
        if type(vars(self).get(CORE)) is _Pending:
            _fill(self)
        return vars(self).get(CORE)

    return property(get, lambda self, core: vars(self).__setitem__(CORE, core))


def _tobytes(original: Callable[..., bytes]) -> Callable[..., bytes]:
    """`np.asarray` and `mx.nd.array` read an image through `tobytes`."""

    def tobytes(self: Any, *args: Any, **kwargs: Any) -> bytes:
        if batch := _current.batch:
            batch.session.uses_pillow = True
            if batch.reader.shared or _is_large(self):
                batch.open(self)
            if not (args or kwargs) and (pending := _pending_of(self)):
                return pending.values().tobytes()
        return original(self, *args, **kwargs)

    return tobytes


def _load(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def load(self: Any) -> Any:
        if (batch := _current.batch) and batch.reader.shared:
            batch.open(self)
        return original(self)

    return load


def _imread(original: Callable[..., Any]) -> Callable[..., Any]:
    def imread(*args: Any, **kwargs: Any) -> Any:
        cache = _current.batch and _current.batch.reader.shared
        flags = [*args[1:], *kwargs.values()]
        is_usual = kwargs.keys() <= {"flags"} and list(map(type, flags)) in ([], [int])
        if cache and is_usual and args and isinstance(args[0], (str, PurePath)):
            return image_files.read_by_opencv(original, cache, args[0], *flags)
        return original(*args, **kwargs)

    return imread


def _recording(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        batch, result = _current.batch, None
        if batch and args and type(args[0]) in _CLASSES:
            batch.session.uses_pillow = True
            result = batch.record(name, original, args[0], args[1:], kwargs)
        return original(*args, **kwargs) if result is None else result

    return call


@functools.lru_cache(maxsize=None)
def _recorders() -> list[tuple[Any, str, patches.Wrap]]:
    from batchload.capture.rules.table import RULES  # here, since it loads MXNet

    names = (name.partition(".") for name in RULES)
    return [
        (_OWNERS[owner], name, functools.partial(_recording, f"{owner}.{name}"))
        for owner, _, name in names
        if owner in _OWNERS
    ]
