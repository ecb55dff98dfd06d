"""A graph: for each field of the result, the field that it starts from and its operations."""

from __future__ import annotations

import dataclasses
from typing import Any, Dict, Hashable, Iterator, NamedTuple, Tuple, Union

from batchload.graph.operations import Operation
from batchload.graph.types import ArrayType


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """Without operations and without a type, it is a field that only passes through."""

    field: Hashable
    operations: tuple[Operation, ...] = ()
    type: ArrayType | None = None
    keeps_library: bool = True  # or else it becomes an MXNet array


@dataclasses.dataclass(frozen=True, eq=False)
class Literal:
    """A field that is the same number or text for every sample."""

    value: object


Outputs = Union[Value, Literal, Tuple["Outputs", ...], Dict[Hashable, "Outputs"]]


class Graph(NamedTuple):
    inputs: dict[Hashable, ArrayType]  # of the fields that anything looked at
    outputs: Outputs


def values_in(outputs: Any) -> Iterator[Value]:
    if isinstance(outputs, (tuple, dict)):
        for output in outputs.values() if isinstance(outputs, dict) else outputs:
            yield from values_in(output)
    elif isinstance(outputs, Value):
        yield outputs
