"""What it takes to open the pickles of version 0.1.0. No other module knows about the past.

Those pickles name each class by the module that it was in, and lack the attributes that came
later. `tests/released` fails if a class moves, or gains an attribute, without an entry here.
"""

from __future__ import annotations

import types
from typing import Any, Callable

# By old module: each name that pickles look up there, and that class's name in `stored.py`.
DELETED_MODULES = {
    "batchload.bridge.gluon_data": {"Batching": "Batching"},
    "batchload.data_iter": {"LoaderIter": "LoaderIter"},
    "batchload.dataset": {"BatchTransformDataset": "BatchTransformDataset"},
    "batchload.selection": {"Selection": "Selection"},
    "batchload.sources.decoding": {"Decoding": "Decoding"},
    "batchload.sources.recordio": {"DamagedFile": "DamagedFile", "RecordFile": "RecordFile"},
    "batchload.stats": {"Stats": "Stats"},
}
# The same for modules that became packages. These are empty, and so cost nothing to import.
PACKAGES = {
    "batchload.loader": {"DataLoader": "DataLoader"},
    "batchload.steps": {"Line": "ExplainRow", "SampleError": "SampleError"},
}
# The same for modules that still define a stored class. `stored` adds these names when they load.
MODULES = {"batchload.transforms.base": {"Unfit": "InputError"}}
# By stored name: the attributes that old pickles lack, with the values that keep their behaviour.
ADDED_ATTRIBUTES: dict[str | None, dict[str, Any]] = {
    "Cursor": {"history": None, "checksums": None},
    "DataLoader": {
        "_DataLoader__seek_index": 10**9,
        "_DataLoader__unexplained": 0,
        "_DataLoader__output": "mxnet",
    },
    "Schedule": {"_history": None, "held": None},
    "Stats": {"_recent": ()},
    "batchify.Pad": {"_num_shards": 1},
    "datasets.ImageFolderDataset": {"_is_recursive": False},
    "datasets.ImageListDataset": {"_advice": ""},
    "transforms.CenterCrop": {"_antialias": False},
    "transforms.CropResize": {"_antialias": False},
    "transforms.MultiScale": {"_antialias": False},
    "transforms.RandomCrop": {"_pad_if_needed": False, "_antialias": False},
    "transforms.RandomFlipLeftRight": {"_pairs": ()},
    "transforms.RandomFlipTopBottom": {"_pairs": ()},
    "transforms.RandomRescale": {"_antialias": False},
    "transforms.RandomResizedCrop": {"_antialias": False},
    "transforms.Resize": {"_antialias": False, "_max_size": None},
}


def add_old_names(module: types.ModuleType, find: Callable[[str], Any]) -> types.ModuleType:
    """Let pickle find the classes that were in `module`. `find` imports one when it is needed."""
    old_names = {**DELETED_MODULES, **PACKAGES, **MODULES}[module.__name__]

    def look_up(name: str) -> Any:
        if name not in old_names:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return find(old_names[name])

    vars(module)["__getattr__"] = look_up
    return module
