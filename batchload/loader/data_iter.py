"""A loader as an ``mx.io.DataIter``, for ``Module.fit``."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any, Iterator, Protocol

import numpy as np
from mxnet import io, nd

from batchload.bridge import arrays
from batchload.common.stored import stored
from batchload.loader.stats import Stats
from batchload.sampling.schedule import HeldState
from batchload.stock.gluon_data import Batching

_LARGEST_EXACT = 2**24  # in float32
_MODULE_PACKAGES = ("mxnet.module.", "mxnet.contrib.svrg_optimization.")


class Loader(Protocol):
    stats: Stats

    def __iter__(self) -> Iterator[Any]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def _hold_state(self, state: HeldState | None) -> HeldState | None: ...


@stored
class LoaderIter(io.DataIter):
    """What `DataLoader.as_data_iter` returns. Each `reset` leads to the loader's next epoch.

    As with MXNet's own iterators, fields become float32 (float16 is kept), and a short batch is
    filled up with repeated samples, which its ``pad`` counts. The batches of a custom
    `batch_sampler` keep their sizes.
    """

    batch_size: int

    def __init__(
        self, loader: Loader, batching: Batching | None, data_name: Any, label_name: Any
    ) -> None:
        super().__init__(batching.batch_size if batching else 0)
        self.stats = loader.stats
        self._loader = loader
        self._pads = batching is not None
        data_names = _names("data_name", data_name)
        self._names = data_names + ([] if label_name is None else _names("label_name", label_name))
        self._data_count = len(data_names)
        if not data_names or len(set(self._names)) < len(self._names):
            raise ValueError(f"give at least one data_name, and no name twice; got {self._names}")
        self._descriptions: list[io.DataDesc] | None = None
        self._batches: Iterator[Any] | None = None
        self._current: Any = None
        # A batch that was loaded for its shapes, and the loader's state just before.
        self._peeked: tuple[io.DataBatch, HeldState] | None = None

    @property
    def provide_data(self) -> list[io.DataDesc]:
        return self._described()[: self._data_count]

    @property
    def provide_label(self) -> list[io.DataDesc]:
        return self._described()[self._data_count :]

    def reset(self) -> None:
        if self._peeked is None:  # after only a peek, no batch of the epoch was delivered
            self._batches = None
            self._loader._hold_state(None)

    def next(self) -> io.DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self._current

    def iter_next(self) -> bool:
        peeked, state_at_peek = self._peeked or (None, None)
        self._peeked = None
        held, fetcher = self._loader._hold_state(None), _fetcher_ahead()
        if state_at_peek is not None and state_at_peek is held:
            self._current, before = peeked, state_at_peek()
        else:
            if peeked is not None:  # `set_epoch` or `load_state_dict` has moved the loader since
                self._batches = None
            before = self._loader.state_dict() if fetcher else None
            self._current = self._load()
        if fetcher and self._current is not None:
            self._loader._hold_state(functools.partial(_state_while_ahead, fetcher, before))
        return self._current is not None

    def getdata(self) -> list[Any]:
        return self._current.data

    def getlabel(self) -> list[Any]:
        return self._current.label

    def getpad(self) -> int:
        return self._current.pad

    def _described(self) -> list[io.DataDesc]:
        if self._descriptions is None:
            self._batches, before = None, self._loader.state_dict().copy
            if (batch := self._load()) is not None:
                self._peeked = batch, before
                self._loader._hold_state(before)
        if self._descriptions is None:
            raise ValueError("the loader gave no batch, so its shapes are unknown")
        return self._descriptions

    def _load(self) -> io.DataBatch | None:
        if self._batches is None:
            self._batches = iter(self._loader)
        batch = next(self._batches, None)
        if batch is None:
            return None
        fields = self._fields(batch)
        count = len(fields[0])
        pad = max(self.batch_size - count, 0) if self._pads else 0
        fields = [_for_module(name, field, pad) for name, field in zip(self._names, fields)]
        described = [
            io.DataDesc(name, field.shape, field.dtype) for name, field in zip(self._names, fields)
        ]
        if self._descriptions is None:
            self._descriptions, self.batch_size = described, self.batch_size or count
        cut = self._data_count
        return io.DataBatch(
            fields[:cut], fields[cut:], pad, None, None, described[:cut], described[cut:]
        )

    def _fields(self, batch: Any) -> list[Any]:
        if isinstance(batch, dict):
            is_named = all(name in batch for name in self._names)
            batch = [batch[key] for key in (self._names if is_named else batch)]
        fields = list(batch) if isinstance(batch, (list, tuple)) else [batch]
        if len(fields) != len(self._names):
            raise ValueError(
                f"a batch has {len(fields)} field(s), but there are {len(self._names)} name(s): "
                f"{self._names}; pass a list as data_name or label_name, or label_name=None"
            )
        for name, field in zip(self._names, fields):
            if not (arrays.is_mxnet(field) or isinstance(field, np.ndarray)):
                raise TypeError(
                    f"the field {name!r} is a {type(field).__name__}, but a Module needs one "
                    "array; it splits batches itself, so give the loader no list as ctx"
                )
        return fields


def _fetcher_ahead() -> types.FrameType | None:
    """The caller that fetches batches before it needs them: `fit`, or a `PrefetchingIter`."""
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(_MODULE_PACKAGES):
        if frame.f_code.co_name == "prefetch_func":
            return frame
        frame = frame.f_back
    return frame if frame and frame.f_code.co_name == "fit" else None  # and not `score`


def _state_while_ahead(fetcher: types.FrameType, before: Any) -> dict[str, Any] | None:
    if fetcher.f_code.co_name != "fit":
        raise RuntimeError(
            "a PrefetchingIter has fetched batches that were not trained on, so this state would "
            "skip them; leave it out, and give the loader num_workers to prefetch"
        )
    # A `ResizeIter` ends the epoch without asking us, and then `fit` has used all that it fetched.
    return None if fetcher.f_locals.get("end_of_batch") else before


def _names(argument: str, value: Any) -> list[str]:
    names = list(value) if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a name or a list of names, not {value!r}")
    return names


def _for_module(name: str, field: Any, pad: int) -> Any:
    dtype = np.float16 if field.dtype == np.float16 else np.float32
    if arrays.is_mxnet(field) and field.dtype == dtype and not pad:
        return arrays.as_library(field, arrays.ArrayLibrary.LEGACY)
    if getattr(field, "stype", "default") != "default":  # it stays sparse
        rows = nd.arange(len(field) + pad, ctx=field.context) % len(field)
        padded = nd.take(field, rows) if pad else field
        return padded.astype(dtype).tostype(field.stype)
    values = arrays.view(field)
    is_integer = values.dtype.kind in "iu" and values.size
    if is_integer and max(int(values.max()), -int(values.min())) > _LARGEST_EXACT:
        raise ValueError(
            f"the field {name!r} holds integers beyond 2**24, which a Module's float32 would "
            "round; renumber them, or cast them yourself"
        )
    if pad:
        values = values.take(range(len(values) + pad), axis=0, mode="wrap")
    return arrays.copy_in(values.astype(dtype, copy=False), arrays.ArrayLibrary.LEGACY)
