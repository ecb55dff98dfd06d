"""An expression: one array of a sample, as where it comes from and what is done to it.

Recognised transforms, traced functions and deferred code all describe their work with it.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Dict, Hashable, Iterator, NamedTuple, Tuple, Union

from batchload.graph.operations import Operation
from batchload.graph.types import ArrayType


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Expr:
    """The result of `operations` on `source`, which has `type`.

    In a graph, the source is the key of an input field, and one that only passes through has no
    type. In deferred code, it is a NumPy array that nobody changes, or an encoded image.
    """

    source: Any
    operations: tuple[Operation, ...]
    type: Any  # an `ArrayType`, where it is known
    keeps_library: bool  # or else it becomes an MXNet array

    def __init__(
        self, source: Any, operations: Any = (), type: Any = None, keeps_library: bool = True
    ) -> None:
        # The generated one takes three times as long, and deferred code makes one for each call.
        fields = self.__dict__
        fields["source"], fields["operations"] = source, operations
        fields["type"], fields["keeps_library"] = type, keeps_library


@dataclasses.dataclass(frozen=True, eq=False)
class Literal:
    """A field that is the same number or text for every sample."""

    value: object


Outputs = Union[Expr, Literal, Tuple["Outputs", ...], Dict[Hashable, "Outputs"]]


class Graph(NamedTuple):
    """An expression for each field of the resulting sample."""

    inputs: dict[Hashable, ArrayType]  # of the fields that anything looked at
    outputs: Outputs


def exprs_in(outputs: Any) -> Iterator[Expr]:
    if isinstance(outputs, (tuple, dict)):
        for output in outputs.values() if isinstance(outputs, dict) else outputs:
            yield from exprs_in(output)
    elif isinstance(outputs, Expr):
        yield outputs
