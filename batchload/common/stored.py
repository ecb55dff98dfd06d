"""How batchload's objects are pickled: with a format version, and by a name that never changes.

A pickle calls `new(version, name, ...)`, and names no other part of the package. So this module
and `new` stay where they are, and any class may move. A named tuple is stored by position, so a
new field goes last and has a default. For a new attribute, see `compat.py`.
"""

from __future__ import annotations

import functools
import importlib
import pickle
import sys
from typing import Any, TypeVar, cast

from batchload.common import compat

VERSION = 1  # raise it when earlier releases would misread new pickles

# Their public classes are stored by their public names, such as "transforms.Resize".
_PUBLIC_PACKAGES = ("batchify", "datasets", "targets", "transforms")
# Where each other class is today, by its stored name. When one moves, change only the right side.
_HOMES = {
    "BatchTransformDataset": "loader.dataset.BatchTransformDataset",
    "Batching": "stock.gluon_data.Batching",
    "BucketSampler": "sampling.buckets.BucketSampler",
    "Cursor": "sampling.cursor.Cursor",
    "DamagedFile": "formats.recordio.DamagedFile",
    "DataLoader": "loader.data_loader.DataLoader",
    "Decoding": "formats.decoding.Decoding",
    "ExplainRow": "steps.base.ExplainRow",
    "Explanation": "planning.explain.Explanation",
    "History": "sampling.history.History",
    "InputError": "common.errors.InputError",
    "LoaderIter": "loader.data_iter.LoaderIter",
    "RecordFile": "formats.recordio.RecordFile",
    "RecordStore": "sources.stores.RecordStore",
    "SampleError": "steps.batch.SampleError",
    "SampleList": "bridge.sample_list.SampleList",
    "Schedule": "sampling.schedule.Schedule",
    "Selection": "steps.selection.Selection",
    "Settings": "execution.settings.Settings",
    "Shard": "sampling.order.Shard",
    "Stats": "loader.stats.Stats",
    "TarStore": "sources.stores.TarStore",
}
_NAMES = {f"batchload.{home}": name for name, home in _HOMES.items()}

_Class = TypeVar("_Class", bound=type)


def stored(cls: _Class) -> _Class:
    """Give a class, and those of our classes that inherit from it, the stable pickle form."""

    def reduce(self: Any, protocol: int) -> Any:
        name = _name_of(type(self))
        if name is None:  # the user's subclass, which is pickled by its own name
            return super(cls, self).__reduce_ex__(protocol)  # type: ignore[arg-type]
        make, arguments, *rest = cast(tuple, object.__reduce_ex__(self, 2))
        arguments = arguments if make is type(self) else arguments[1:]  # without the class
        return (new, (VERSION, name, *arguments), *rest)

    cls.__reduce_ex__ = reduce  # type: ignore[assignment]
    if not hasattr(cls, "__setstate__"):
        cls.__setstate__ = set_state  # type: ignore[attr-defined]
    if cls.__module__ in compat.MODULES:
        compat.add_old_names(sys.modules[cls.__module__], find)
    return cls


def new(version: int, name: str, *arguments: Any) -> Any:
    """An instance of the class with that stored name, for pickle to fill."""
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"this {name} was pickled by a later batchload (format {version}, while this one "
            f"reads up to {VERSION}); upgrade batchload to open it"
        )
    cls = find(name)
    return cls.__new__(cls, *arguments)


def set_state(instance: Any, state: Any) -> None:
    """What pickle does by default, after adding the attributes that an old pickle lacks."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    for cls in type(instance).__mro__:
        vars(instance).update(compat.ADDED_ATTRIBUTES.get(_name_of(cls), ()))
    vars(instance).update(attributes or ())
    for slot, value in slots.items():
        setattr(instance, slot, value)


@functools.lru_cache(maxsize=None)
def find(name: str) -> Any:
    """The class with that stored name."""
    module, _, attribute = f"batchload.{_HOMES.get(name, name)}".rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def _name_of(cls: type) -> str | None:
    for package in _PUBLIC_PACKAGES:
        if getattr(sys.modules.get(f"batchload.{package}"), cls.__name__, None) is cls:
            return f"{package}.{cls.__name__}"
    return _NAMES.get(f"{cls.__module__}.{cls.__name__}")
