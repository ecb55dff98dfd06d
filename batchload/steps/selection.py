"""Which fields of a sample a batch step receives."""

from __future__ import annotations

import inspect
from typing import Any, Callable, Hashable, NamedTuple, Sequence

from batchload.common.arguments import Arguments
from batchload.common.naming import name_of
from batchload.common.stored import stored
from batchload.graph.types import Role

ARGUMENTS = {
    Role.MASK: "masks",
    Role.BOXES: "boxes",
    Role.KEYPOINTS: "keypoints",
    Role.INSTANCES: "instances",
    Role.BOX_LABELS: "labels",
}
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@stored
class Selection(NamedTuple):
    """The arguments of `transform_batch`. No fields means: it depends on the step."""

    fields: tuple[Hashable, ...] = ()
    masks: tuple[Hashable, ...] = ()
    takes_all: bool = False
    boxes: tuple[Hashable, ...] = ()
    keypoints: tuple[Hashable, ...] = ()
    min_visibility: float = 0.0
    labels: tuple[Hashable, ...] | None = None  # () says that there are none
    instances: tuple[Hashable, ...] = ()
    layout: str | None = None

    @classmethod
    def parse(
        cls, fields: Any, labels: Any, min_visibility: Any, layout: Any, **followers: Any
    ) -> Selection:
        takes_all, check = isinstance(fields, str) and fields == "all", Arguments()
        has_no_labels = isinstance(labels, (tuple, list)) and not labels
        selection = cls(
            fields=() if takes_all else _keys("fields", fields),
            takes_all=takes_all,
            min_visibility=check.probability("min_visibility", min_visibility),
            labels=() if has_no_labels else _keys("labels", labels) or None,
            layout=check.choice("layout", layout, (None, "HWC", "CHW")),
        )._replace(**{name: _keys(name, keys) for name, keys in followers.items()})  # type: ignore[arg-type]
        for name in ("min_visibility", "labels"):
            if getattr(selection, name) and not selection.boxes:
                raise ValueError(f"{name} is about boxes; name their field, such as boxes=1")
        return selection

    @property
    def has_objects(self) -> bool:
        """Whether it names fields whose number of rows may differ between samples."""
        return bool(self.boxes or self.keypoints or self.instances)

    @property
    def following(self) -> str:
        """The first argument that names fields which follow the image, if any does."""
        return next((name for name in ARGUMENTS.values() if getattr(self, name)), "")

    def chosen(self, keys: Sequence[Hashable], default_count: int = 1) -> list[Hashable]:
        """The keys of the fields to transform; by default the first ones."""
        followers = self.followers(keys)
        if self.takes_all:
            return [key for key in keys if key not in followers]
        chosen = _resolve("fields", self.fields or tuple(range(default_count)), keys)
        for name in (ARGUMENTS[followers[key]] for key in chosen if key in followers):
            raise ValueError(
                f"{name}={getattr(self, name)} names the image itself; name the field of the "
                f"{name}, such as {name}=1, or that of the image with fields="
            )
        return chosen

    def followers(self, keys: Sequence[Hashable]) -> dict[Hashable, Role]:
        roles: dict[Hashable, Role] = {}
        for role, name in ARGUMENTS.items():
            for key in _resolve(name, getattr(self, name) or (), keys):
                if roles.setdefault(key, role) is not role:
                    both = f"{ARGUMENTS[roles[key]]}= and {name}="
                    raise ValueError(f"{both} both name field {key!r}; give each its own")
        return roles


class Arity(NamedTuple):
    """How many positional arguments a function needs, and how many it can take."""

    required: int
    most: float

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Arity:
        if hasattr(function, "collect_params"):  # a Block, whose __call__ takes *args
            return cls(1, 1)
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # a compiled function
            return cls(1, 1)
        positional = [parameter for parameter in parameters if parameter.kind in _POSITIONAL]
        is_open = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        required = sum(parameter.default is parameter.empty for parameter in positional)
        return cls(required, float("inf") if is_open else len(positional))

    @property
    def takes_one(self) -> bool:
        return self.required <= 1 <= self.most < float("inf")

    def takes_all(self, function: Callable[..., Any], field_count: int) -> bool:
        """Whether the function gets every field, and not just the first."""
        if self.takes_one:
            return False
        if self.required <= field_count <= self.most:
            return True
        raise TypeError(
            f"{name_of(function)} takes {self.required} arguments, but the samples have "
            f"{field_count} field{'s' * (field_count != 1)}; give it one argument for the first "
            "field or one for each, or choose its fields with fields="
        )


def _keys(argument: str, value: Any) -> tuple[Hashable, ...]:
    if value is None:
        return ()
    keys = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    if not keys or not all(isinstance(key, Hashable) for key in keys) or len(set(keys)) < len(keys):
        raise ValueError(
            f"{argument} must be a position, a dict key or a tuple of different ones, not {value!r}"
        )
    return keys


def _resolve(argument: str, wanted: Sequence[Any], keys: Sequence[Hashable]) -> list[Hashable]:
    resolved = []
    for key in wanted:
        if key not in keys:
            if not (isinstance(key, int) and -len(keys) <= key < len(keys)):
                raise ValueError(
                    f"{argument} names field {key!r}, but the samples have {len(keys)}: "
                    + ", ".join(map(repr, keys))
                )
            key = keys[key]
        if key in resolved:
            raise ValueError(f"{argument}={tuple(wanted)} names field {key!r} twice; name it once")
        resolved.append(key)
    return resolved
