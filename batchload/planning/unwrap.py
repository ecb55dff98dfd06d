"""Take a dataset apart into where its samples come from and what is done to them."""

from __future__ import annotations

import itertools
from typing import Any, Callable, NamedTuple, Union

from batchload.capture import stock
from batchload.planning import declared, files
from batchload.planning.layers import (
    AnyLayer,
    Batched,
    Picked,
    Presets,
    is_preset,
    layers,
    parts_in,
    reorderings_in,
)
from batchload.planning.picker import Pickers
from batchload.presets.step import PresetStep
from batchload.sources.arrays import ArraySource, Field
from batchload.sources.base import IndexSource, Source
from batchload.sources.getitems import GetItemsStep, reads_batches
from batchload.sources.joined import Joined
from batchload.steps.assembly import is_fusable
from batchload.steps.attached import Attached
from batchload.steps.base import Step
from batchload.steps.sample_step import Passing, SampleCall
from batchload.stock import gluon_data

Stage = Union[SampleCall, Attached, Step]

_FIRST_INNER_STREAM = 1 << 16
_ONE_BY_ONE = "reads one sample at a time"
_TRANSFORMING = (Batched, Presets, gluon_data.Mapped)


class Pipeline(NamedTuple):
    source: Source
    stages: list[Stage]
    parts: list[Any]  # every object that it was made of, to tell later whether it still holds


def unwrap(
    dataset: Any,
    splits_composes: bool = True,
    pickers: Pickers | None = None,
    first_stream: int = 0,
) -> Pipeline:
    """Reordering commutes with every transform, so all of it moves into the source."""
    *wrappers, (dataset, innermost) = layers(dataset, pickers)
    reorderings = reorderings_in(wrappers)
    source, stages, parts, own_function = _innermost(
        dataset, innermost, reorderings, splits_composes
    )
    if own_function is not None:
        wrappers.append((dataset, gluon_data.Mapped(dataset, own_function, first_only=False)))
    # Transforms outside a wrapper of the user's draw the same, whether or not it can be opened.
    boundary = next((it for _, it in wrappers if isinstance(it, Picked) and it.is_users), None)
    outside = itertools.takewhile(lambda each: each[1] is not boundary, wrappers)
    has_both = boundary and any(isinstance(it, _TRANSFORMING) for _, it in outside)
    offset = _FIRST_INNER_STREAM if has_both else 0
    for wrapper, layer in reversed(wrappers):
        stream = first_stream + offset + _next_stream(stages)
        if layer is boundary:
            offset = -_next_stream(stages)
            stages = [
                it._replace(precedes_batchify=True) if isinstance(it, Attached) else it
                for it in stages
            ]
        elif isinstance(layer, Batched):
            stages += declared.stages_of(wrapper, stream)
            parts += wrapper, layer.function
        elif isinstance(layer, Presets):
            stages.append(PresetStep(layer.functions, stream))
            parts += (*layer.functions, PresetStep)
        elif isinstance(layer, gluon_data.Mapped) and splits_composes and is_preset(layer):
            stages.append(PresetStep([layer.function], stream))
            parts += layer.function, PresetStep
        elif isinstance(layer, gluon_data.Mapped):
            passing = Passing.FIRST if layer.first_only else Passing.SPREAD
            calls = _calls(layer.function, passing, stream, splits_composes)
            stages += calls
            parts += (part for call in calls for part in (call.function, call.passing))
    return Pipeline(source, stages, parts + parts_in(wrappers))


def _innermost(
    dataset: Any, layer: AnyLayer | None, reorderings: list[Any], replaces_code: bool
) -> tuple[Source, list[Stage], list[Any], Callable[..., Any] | None]:
    """The start of a `Pipeline`, and the dataset's own `transform=`."""
    name = type(dataset).__name__
    if type(dataset) is Joined:
        if (found := files.joined_source(dataset, reorderings)) is not None:
            return found.source, [], found.parts, found.function
        reason = f"{_ONE_BY_ONE}, since one of its datasets cannot be read in batches"
        call = SampleCall(dataset, Passing.WHOLE, stream=-1, reason=reason)
        reorderings.append(dataset.pairs)
        return IndexSource(dataset.name, reorderings), [call], [], None
    if reads_batches(dataset):
        return IndexSource(name, reorderings), [GetItemsStep(dataset)], [dataset], None
    if isinstance(layer, gluon_data.Zipped):
        fields = tuple(field for field in map(Field.of, layer.fields) if field is not None)
        if len(fields) == len(layer.fields):
            return ArraySource(name, reorderings, fields), [], list(layer.fields), layer.function
    found = files.source_for(dataset, reorderings)
    if found is None and replaces_code:
        found = files.frames_for(dataset, reorderings)
    if found is not None:
        return found.source, [*found.stages], found.parts, found.function
    values = layer.inner if isinstance(layer, gluon_data.Wrapped) else dataset
    field = Field.of(values)
    if field is not None:
        return ArraySource(name, reorderings, field), [], [values], None
    call = SampleCall(dataset.__getitem__, Passing.WHOLE, stream=-1, reason=_ONE_BY_ONE)
    return (
        IndexSource(name, reorderings),
        [call],
        [dataset, getattr(type(dataset), "__getitem__", None)],
        None,
    )


def _next_stream(stages: list[Stage]) -> int:
    """Streams count the transforms alone, so that draws do not depend on the kind of dataset."""
    return sum(stage.stream >= 0 for stage in stages)


def _calls(
    function: Callable[..., Any], passing: Passing, first_stream: int, splits_composes: bool
) -> list[SampleCall]:
    members = stock.members(function) if splits_composes else [function]
    return [
        SampleCall(
            member,
            passing if number == 0 else Passing.FIRST,
            first_stream + number,
            feeds_next=number < len(members) - 1,
            is_recognised=splits_composes and is_fusable(stock.batched(member)),
        )
        for number, member in enumerate(members)
    ]
