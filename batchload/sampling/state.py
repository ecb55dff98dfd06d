"""A cursor as a small dict that survives JSON, and back.

Format 1 is released: a later format must go on reading it.
"""

from __future__ import annotations

import base64
import copy
import json
import zlib
from typing import Any, Mapping, NamedTuple

import numpy as np

from batchload.sampling.cursor import Cursor

FORMAT_VERSION = 1

_CHECKED = (
    "format_version dataset_length order seed epoch position errors carried key numpy_state head"
).split()
_ORDER = "sampler_checksum"  # only within an epoch of a sampler of the user's
_HISTORY = "sampler_history"  # only where the sampler shuffles its own lists


class Setting(NamedTuple):
    """What a cursor's numbers mean, which a resumed loader must share."""

    dataset_length: int | None
    order: str
    seed: int | None


def encode(cursor: Cursor, setting: Setting) -> dict[str, Any]:
    is_drawn = not setting.order.startswith("sequential")
    state = {
        "format_version": FORMAT_VERSION,
        "dataset_length": setting.dataset_length,
        "order": setting.order,
        # Seed and key are text, since many JSON readers round integers above 2**53.
        "seed": None if setting.seed is None else str(setting.seed),
        "epoch": cursor.epoch,
        "position": cursor.position,
        "errors": cursor.errors,
        "carried": [_index_as_json(index) for index in cursor.carried or ()],
        "key": None if cursor.key is None else f"{cursor.key:016x}",
        "numpy_state": _as_text(cursor.numpy_state) if is_drawn else None,
        "head": None if cursor.head is None else list(cursor.head),
    }
    if cursor.checksums and cursor.position in cursor.checksums:
        state[_ORDER] = cursor.checksums[cursor.position]
    if cursor.history:
        state[_HISTORY] = copy.deepcopy(cursor.history)
    return {**state, "checksum": _checksum(state)}


def decode(state: Any, own: Setting) -> tuple[Cursor, int | None]:
    """The cursor and its seed."""
    if not isinstance(state, Mapping):
        raise TypeError(
            "load_state_dict takes the dict that state_dict() returned, not "
            f"{type(state).__name__}; read a saved one with json.load"
        )
    version = state.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"the state has format version {version}, but this batchload reads up to "
            f"{FORMAT_VERSION}; upgrade batchload"
        )
    if not all(name in state for name in _CHECKED) or state.get("checksum") != _checksum(state):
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
    cursor = Cursor(
        epoch=state["epoch"],
        position=state["position"],
        errors=state["errors"],
        key=None if state["key"] is None else int(state["key"], 16),
        carried=[_index_from_json(index) for index in state["carried"]],
        numpy_state=_from_text(state["numpy_state"]),
        head=None if state["head"] is None else list(state["head"]),
        checksums={state["position"]: state[_ORDER]} if _ORDER in state else None,
        history=copy.deepcopy(state.get(_HISTORY, {})),
    )
    return cursor, seed


def _checksum(state: Mapping[str, Any]) -> str:
    names = _CHECKED + [name for name in (_HISTORY, _ORDER) if name in state]
    text = json.dumps([state[name] for name in names], sort_keys=True, default=repr)
    return f"{zlib.crc32(text.encode()):08x}"


def _index_as_json(index: Any) -> Any:
    if isinstance(index, (tuple, list)):
        parts = [_index_as_json(part) for part in index]
        return {"tuple": parts} if isinstance(index, tuple) else parts
    index = index.item() if isinstance(index, np.generic) else index
    if index is not None and not isinstance(index, (int, float, str)):
        raise TypeError(
            f"a state cannot hold the index {index!r}, which rolled over; let the sampler give "
            'numbers, text or tuples of them, or use last_batch="keep"'
        )
    return index


def _index_from_json(index: Any) -> Any:
    if isinstance(index, dict):
        return tuple(_index_from_json(index["tuple"]))
    return [_index_from_json(part) for part in index] if isinstance(index, list) else index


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
