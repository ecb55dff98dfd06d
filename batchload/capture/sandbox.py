"""Hands out the proxies of one trace, and applies transforms to those of the sample."""

from __future__ import annotations

from typing import Any

from batchload.bridge import arrays
from batchload.bridge.arrays import ArrayLibrary
from batchload.capture import stock
from batchload.capture.captured import Captured
from batchload.capture.rebinding import is_harmless
from batchload.capture.rules.probing import is_numeric
from batchload.capture.samples import Sample
from batchload.capture.trace import Subject, Trace, UnknownSize, is_plain, real, subject_of
from batchload.capture.values import Stored
from batchload.graph.operations import Crop
from batchload.graph.params import Param
from batchload.steps.assembly import is_fusable
from batchload.steps.guards import watch
from batchload.steps.inputs import type_of_value
from batchload.transforms.crops import CenterCrop
from batchload.transforms.rotation import Rotate

_LONGEST_SHAPE = 5  # in a `__getitem__`, a longer tuple is data that the index may look into


class Sandbox:
    """An object always gets the same proxy, and so is guarded once."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._proxies: dict[int, tuple[Any, Any]] = {}

    def wrap(self, value: Any, name: str = "") -> Any:
        if is_plain(value) or is_harmless(value) or subject_of(value):
            return value
        if type(value) is tuple and not (self.trace.reader and len(value) > _LONGEST_SHAPE):
            return tuple(self.wrap(item, name) for item in value)
        if type(value) is slice:
            return slice(*self.wrap((value.start, value.stop, value.step)))
        if id(value) not in self._proxies:
            self._proxies[id(value)] = (
                value,
                self._subject(value, name or type(value).__name__).proxy,
            )
        return self._proxies[id(value)][1]

    def transform(self, function: Any, value: Any, stream: int | None) -> Any:
        """Apply a stock transform or one of ours, or a `Compose` of them."""
        watch(function, self.trace.guards)
        sample = subject_of(value)
        for member in stock.members(function):
            transform: Any = stock.batched(member)
            if not is_fusable(transform):
                self.trace.refuse(f"runs {type(member).__name__}, which has code of its own")
            if not isinstance(sample, Sample):
                self.trace.refuse("is not given a single array of the sample", for_any_input=False)
            if stock.has_stock_code(member):
                sample.require_mxnet()
                # Gluon's own cannot run on mx.np arrays, and so gives nothing to compare with.
                is_np = sample.array_type().library is ArrayLibrary.MX_NP
                self.trace.skips_check |= is_np and isinstance(transform, Rotate)
            sample = sample.transformed(transform, stream)
        return value if sample is None else sample.proxy

    def image_function(self, build: Any, name: str, args: Any, kwargs: Any) -> Any:
        sample = subject_of(args[0]) if args else None
        if not isinstance(sample, Sample):
            self.trace.refuse(f"calls {name} on something other than the sample")
        sample.require_mxnet()
        settings = {key: real(self.trace, value) for key, value in kwargs.items()}
        transform = build(*real(self.trace, args[1:]), **settings)
        result = sample.transformed(transform, None)
        if not isinstance(transform, CenterCrop):
            return result.proxy
        crop = [each for each in result.value().operations if isinstance(each, Crop)][-1]
        box = crop.left, crop.top, crop.width, crop.height
        return result.proxy, tuple(
            UnknownSize(self.trace).proxy if isinstance(number, Param) else number for number in box
        )

    def _subject(self, value: Any, name: str) -> Subject:
        found = type_of_value(value) if arrays.library_of(value) else None
        if found is None or not is_numeric(found):
            return Captured(self, value, name)
        return Stored(self.trace, self.wrap, value, name)
