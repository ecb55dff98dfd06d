"""A cursor as a small dict that survives JSON, and back.

Format 1 is released: a later format must go on reading it.
"""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any, Mapping, NamedTuple

import numpy as np

from batchload.sampling.cursor import Cursor

FORMAT_VERSION = 1


class Setting(NamedTuple):
    """What a cursor's numbers mean, which a resumed loader must share."""

    dataset_length: int | None
    order: str
    seed: int | None


def encode(cursor: Cursor, setting: Setting) -> dict[str, Any]:
    state = {
        "format_version": FORMAT_VERSION,
        **setting._asdict(),
        "epoch": cursor.epoch,
        "position": cursor.position,
        "errors": cursor.errors,
        "carried": [
            index.item() if isinstance(index, np.generic) else index
            for index in cursor.carried or ()
        ],
        # As text, since many JSON readers round integers above 2**53.
        "seed": None if setting.seed is None else str(setting.seed),
        "key": None if cursor.key is None else f"{cursor.key:016x}",
        "numpy_state": None if setting.order == "sequential" else _as_text(cursor.numpy_state),
    }
    return {**state, "checksum": _checksum(state)}


def decode(state: Any, own: Setting) -> tuple[Cursor, int | None]:
    """The cursor and its seed."""
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict takes the dict that state_dict() returned, not {type(state).__name__}; "
            "read a saved one with json.load"
        )
    version = state.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"the state has format version {version}, but this batchload reads up to "
            f"{FORMAT_VERSION}; upgrade batchload"
        )
    content = {name: value for name, value in state.items() if name != "checksum"}
    if version != FORMAT_VERSION or state.get("checksum") != _checksum(content):
        raise ValueError(
            "the state is damaged, or did not come from state_dict(); use an earlier checkpoint, "
            "or start the epoch again with set_epoch"
        )
    seed = None if state["seed"] is None else int(state["seed"])
    saved = Setting(state["dataset_length"], state["order"], seed)
    for name, was, now in zip(("dataset length", "order", "seed"), saved, own):
        if was != now and not (name == "seed" and now is None):
            raise ValueError(
                f"the state was saved with {name} {was!r}, but this loader has {now!r}; build it "
                "as the first one was built"
            )
    key = None if state["key"] is None else int(state["key"], 16)
    numpy_state = _from_text(state["numpy_state"])
    return Cursor(
        state["epoch"], state["position"], state["errors"], key, list(state["carried"]), numpy_state
    ), seed


def _checksum(content: Mapping[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(content, sort_keys=True, default=repr).encode()):08x}"


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_text(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        return [value.dtype.str, base64.b64encode(value.tobytes()).decode()]
    return None if value is None else json.dumps(value)


def _from_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _from_text(item) for name, item in value.items()}
    if isinstance(value, list):
        return np.frombuffer(base64.b64decode(value[1]), value[0])
    return None if value is None else json.loads(value)
