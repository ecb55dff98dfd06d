"""Make Gluon's loader and MXNet's record iterator give batchload's, in unedited scripts."""

from __future__ import annotations

import abc
import contextlib
import functools
import importlib
import sys
import warnings
from typing import Any, Callable

from batchload.bridge import patches
from batchload.loader import script
from batchload.stock import gluon_data

_HOMES = ("mxnet.gluon.data", "mxnet.gluon.data.dataloader")
_GLUONCV_HOMES = ("gluoncv.data", "gluoncv.data.dataloader")
_YOLO_LOADER = "RandomTransformDataLoader"
# By a stock class's module and name: the module that has ours, which needs MXNet and loads Numba.
_OURS = {
    (_HOMES[1], "DataLoader"): "batchload.loader.data_loader",
    (_GLUONCV_HOMES[1], _YOLO_LOADER): "batchload.loader.random_transform",
}
_ITERATOR_HOMES = ("mxnet.io", "mxnet.io.io")
_ITERATORS = {
    "ImageRecordIter": {},
    "ImageRecordUInt8Iter": {"dtype": "uint8"},
    "ImageRecordInt8Iter": {"dtype": "int8"},
}

_is_installed = False
_undo = contextlib.ExitStack()


def install() -> None:
    """Make ``gluon.data.DataLoader(...)`` return a `batchload.DataLoader` from now on.

    Likewise ``mx.io.ImageRecordIter(...)`` returns a `batchload.io.ImageRecordIter`, unless that
    cannot take the options or would be slower, which a warning then says.

    It works before or after MXNet is imported, and does not import it. GluonCV's
    ``RandomTransformDataLoader`` is switched too. Other subclasses of Gluon's loader keep Gluon's
    code, since they may rely on its private fields. So does a module that ran
    ``from mxnet.gluon.data import DataLoader`` before this call.

    Examples
    --------
    >>> from mxnet import gluon
    >>> install()
    >>> gluon.data.DataLoader([1, 2, 3], batch_size=2).explain().batched
    True
    >>> uninstall()
    """
    global _is_installed
    if not _is_installed:
        _is_installed = True
        patches.when_loaded("mxnet", _set_names)


def uninstall() -> None:
    """Undo `install`. Loaders that were made in the meantime go on working.

    Examples
    --------
    >>> from mxnet import gluon
    >>> install()
    >>> uninstall()
    >>> hasattr(gluon.data.DataLoader([1, 2, 3], batch_size=2), "explain")
    False
    """
    global _is_installed
    if _is_installed:
        _is_installed = False
        patches.when_loaded("mxnet", _set_names)


def _set_names(mxnet: object) -> None:
    _undo.close()
    if not _is_installed:
        return
    switch = _switch(gluon_data.stock_loader())
    for home in map(importlib.import_module, _HOMES):
        _undo.enter_context(patches.replaced(home, "DataLoader", lambda _: switch))
    # If GluonCV is imported later, its class inherits the switch.
    for home in filter(None, map(sys.modules.get, _GLUONCV_HOMES)):
        if hasattr(home, _YOLO_LOADER):
            _undo.enter_context(patches.replaced(home, _YOLO_LOADER, _switch))
    for home in map(importlib.import_module, _ITERATOR_HOMES):
        for name, fixed in _ITERATORS.items():
            _undo.enter_context(patches.replaced(home, name, functools.partial(_iterator, fixed)))


def _iterator(fixed: dict[str, str], stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def create(**options: Any) -> Any:
        from batchload.io.options import Lacking  # which needs MXNet, and loads Numba
        from batchload.io.record_iter import in_place_of_mxnets

        if not _is_installed:
            return stock(**options)
        number, seed, cache = script.options.next_loader(options.get("seed"), options.get("cache"))
        options.update({} if seed is None else {"seed": seed})
        ours = {**options, **fixed, "cache": cache}
        if script.options.skips:
            ours["on_error"] = "skip"
        try:
            iterator = in_place_of_mxnets(ours)
        except Lacking as lack:
            note = ", which skips no damaged record" * (ours.get("on_error") == "skip")
            warnings.warn(f"{lack}, so MXNet's own is used here{note}", stacklevel=2)
            return stock(**options)
        if script.options.explains:  # it has loaded its first batch already
            script.show(number, iterator.explain())
        return iterator

    return create


@functools.lru_cache(maxsize=None)
def _switch(stock: type) -> type:
    """The stock class in all but one thing: calling it, and not a subclass, gives our loader."""

    class DataLoader(stock, metaclass=abc.ABCMeta):
        __doc__ = stock.__doc__
        __module__ = stock.__module__
        __qualname__ = stock.__qualname__

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            if _is_installed and (module := _OURS.get((cls.__module__, cls.__qualname__))):
                return getattr(importlib.import_module(module), cls.__qualname__)(*args, **kwargs)
            return stock(*args, **kwargs) if cls is DataLoader else super().__new__(cls)

        @classmethod
        def __subclasshook__(cls, other: type) -> Any:
            # `isinstance` must go on accepting every loader, whenever it was made.
            return issubclass(other, stock) if cls is DataLoader else NotImplemented

    return DataLoader
