"""A Griffe extension that takes the API reference's defaults from the signatures.

Griffe's parser gives all names in "flag, transform" the type and default of the first, and takes
the first choice in ``{"fork", "spawn"}`` for the default.
"""

from __future__ import annotations

from typing import Any

import griffe


class DefaultsFromSignature(griffe.Extension):
    def on_object(self, *, obj: Any, **_: Any) -> None:
        if not (obj.docstring and (obj.is_class or obj.is_function)):
            return
        for section in obj.docstring.parsed:
            if section.kind is griffe.DocstringSectionKind.parameters:
                for documented in section.value:
                    _correct(documented, obj.parameters)


def _correct(documented: Any, parameters: griffe.Parameters) -> None:
    if documented.name not in parameters:
        return
    actual = parameters[documented.name]
    if any(documented.annotation is other.annotation for other in parameters):
        documented.annotation = actual.annotation
    documented.value = actual.default
