"""Spawned workers do not run the main script, and yet see the settings that it made."""

from tests.helpers import run_python


def output_of(files, folder):
    """Write the files, and run `job.py`."""
    for name, text in files.items():
        (folder / name).write_text(text)
    return run_python(folder / "job.py").stdout


PROJECT = {
    "project/__init__.py": "",
    "project/settings.py": """
import types
SIZE = COPIED = 0
options = types.SimpleNamespace(sizes=[0])
table, is_loaded = None, False
""",
    "setup_pillow.py": "from PIL import Image as Im\nIm.MAX_IMAGE_PIXELS = 5",
    "log.py": "open(__file__ + '.txt', 'a').write('imported')",
    "reader.py": """
import numpy as np
from project import settings
from project.settings import COPIED

class Reader:
    def __len__(self):
        if not settings.is_loaded:
            settings.table, settings.is_loaded = [7], True
        return 1

    def __getitem__(self, index):
        from PIL import Image, ImageFile
        len(self)
        assigned = settings.SIZE, settings.options.sizes[0], ImageFile.LOAD_TRUNCATED_IMAGES
        return np.array([COPIED, *assigned, settings.table[0], Image.MAX_IMAGE_PIXELS])
""",
    "job.py": """
import batchload, log, setup_pillow, project.settings
from PIL import ImageFile
from reader import Reader
from project.settings import options as chosen

project.settings.COPIED = project.settings.SIZE = 1 + 1
project.settings.is_loaded = False
chosen.sizes = [3]
ImageFile.LOAD_TRUNCATED_IMAGES = log.IS_ON = True
if not chosen:
    project.absent.name = 4
print(Reader()[0].tolist())
for batch in batchload.DataLoader(Reader(), 1, num_workers=1, start_method="spawn"):
    print(batch[0].asnumpy().tolist())
""",
}


def test_settings_that_the_script_assigns_reach_spawned_workers(tmp_path):
    (tmp_path / "project").mkdir()
    assert output_of(PROJECT, tmp_path).splitlines() == ["[0, 2, 3, 1, 7, 5]"] * 2
    assert (tmp_path / "log.py.txt").read_text() == "imported"


SETTINGS = {
    "config.py": """
import threading
import numpy as np

class Options:
    depth = 0

    def __init__(self):
        self.guard, self.size = threading.Lock(), 0

SIZE, MEAN, UNSET, NET = 0, np.zeros(300), object(), None
options, cfg = Options(), {"merged": 0, "inner": {"size": 0}, "dropped": 0}
connection, is_open = None, False

def merge(**values):
    cfg.update(values)

def connect():
    global connection, is_open
    if not is_open:
        connection, is_open = threading.Lock(), True
    return connection

def is_unset(value=UNSET):
    return value is UNSET
""",
    "reader.py": """
import io, sys
import numpy as np
import config
from PIL import Image
from config import SIZE, cfg, options

class Reader:
    twice = 2 * SIZE

    def __len__(self):
        return 1

    def __getitem__(self, index, size=SIZE):
        with config.connect(), options.guard:
            changed = cfg["merged"], cfg["inner"]["size"], config.MEAN[-1], options.size
        kept = config.is_unset(), cfg is config.cfg, "dropped" not in cfg
        found = SIZE, self.twice, size, *changed, options.depth, config.scale(1), *kept
        Image.new("L", (1, 1)).save(io.BytesIO(), "TIFF")  # for which it has to load its plugins
        return np.array([*found, "mxnet" in sys.modules], np.int32)
""",
    "job.py": """
import batchload, config, mxnet, numpy as np
config.SIZE, config.MEAN, config.NET = 1, np.full(300, 5), mxnet.nd.ones(1)
config.merge(merged=3)
config.cfg["inner"]["size"] = 4
del config.cfg["dropped"]
config.options.size, config.Options.depth = 6, 7
config.scale = lambda value: 8 * value
config.connect()
from reader import Image, Reader
Image.init()
config._initialized = True  # a name that Pillow has too
for batch in batchload.DataLoader(Reader(), 1, num_workers=1, start_method="spawn"):
    print(batch[0].asnumpy().tolist())
""",
}


def test_settings_reach_light_workers_however_they_were_made(tmp_path):
    printed = output_of(SETTINGS, tmp_path).strip()
    assert printed == "[1, 2, 1, 3, 4, 5, 6, 7, 8, 1, 1, 1, 0]"


IMPORTS = {
    "config.py": """
CLASSES, recipe = ["a"], None
ACTIVE, LARGE = {"size": 1}, {"size": 5}
SMALL, ORDER, STEPS = ACTIVE, {1: "a", 4: "b"}, {"train": [abs]}

def scaling(factor):
    return lambda value: factor * value

scale = scaling(1)
""",
    "reader.py": """
import numpy as np
import config

config.CLASSES.append("b")

class Recipe:
    size = 0

class Reader:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        np.random.random()
        made = len(config.CLASSES), config.recipe.size, config.scale(1)
        chosen = config.ACTIVE["size"], config.SMALL["size"], config.STEPS["TRAIN".lower()][0](-6)
        return np.array([*made, *chosen, *config.ORDER], np.int32)
""",
    "job.py": """
import batchload, config, pickle, reader

def load():
    return list(batchload.DataLoader(reader.Reader(), 1, num_workers=1, start_method="spawn"))

config.recipe, config.scale = reader.Recipe(), config.scaling(8)
config.recipe.size, config.STEPS["train"] = 3, [int]
config.ACTIVE, config.ORDER = config.LARGE, {4: "b", 1: "a"}
print(load()[0][0].asnumpy().tolist())

class Broken:
    def __reduce__(self):
        return int, ("no number",)

config.recipe = Broken()
try:
    load()
except pickle.UnpicklingError as error:
    print(error)
""",
}


def test_settings_outlast_later_imports_and_one_that_cannot_be_made_is_an_error(tmp_path):
    values, error = output_of(IMPORTS, tmp_path).splitlines()
    assert values == "[2, 3, 8, 5, 1, -6, 4, 1]"
    assert error.startswith("the setting config.recipe cannot be made in a worker")


UNNAMED = {
    "reader.py": """
import collections
import functools
import numpy as np
from mxnet import nd
from PIL import ImageOps

Size = collections.namedtuple("Size", "across down")
OPTIONS = {"mean": nd.zeros(1), "kind": np.dtype("u1"), "extent": Size(0, 0)}

def settings(mean, kind, extent):
    return mean.asscalar(), kind.itemsize, extent.down, settings.factor

settings.factor = 0

@functools.lru_cache()
def get_config():
    return {"size": 0}

class Reader:
    depth, made = property(lambda self: 0), classmethod(lambda cls: 0)

    def __len__(self):
        return 1

    def __call__(self):
        return 0

    def __getitem__(self, index):
        patched = self(), self.depth, self.made(), ImageOps.flip()
        return np.int32([*settings(**OPTIONS), *patched, get_config()["size"]])
""",
    "job.py": """
import sys
import batchload
from reader import OPTIONS, ImageOps, Reader, Size, get_config, nd, np, settings

OPTIONS.update(mean=nd.ones(1), kind=np.dtype("u2"), extent=Size(0, 3))
settings.factor, Reader.__call__ = 4, lambda self: 5
Reader.depth, Reader.made = property(lambda self: 6), classmethod(lambda cls: 7)
ImageOps.flip = lambda: 8
dict([], text=sys.version_info, looks_assigned=True)
get_config()["size"] = 9
options = {"num_workers": 1, "start_method": "spawn", "backend": "processes"}
for batch in batchload.DataLoader(Reader(), 1, **options):
    print(batch[0].asnumpy().tolist())
""",
}


def test_settings_that_no_code_names_and_patched_functions_reach_spawned_workers(tmp_path):
    assert output_of(UNNAMED, tmp_path).strip() == "[1, 2, 3, 4, 5, 6, 7, 8, 9]"


CACHED = """
import functools
import batchload

@functools.lru_cache()
def get_config():
    return {"size": 0}

@functools.lru_cache(maxsize=None)
def factorial(number):
    return number * factorial(number - 1) if number else 1

class Reader:
    @functools.cached_property
    def offset(self):
        return 3

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return get_config()["size"], factorial(4), self.offset, factorial.cache_info().hits

get_config()["size"] = 8
options = {"num_workers": 1, "start_method": "spawn", "backend": "processes"}
for batch in batchload.DataLoader(Reader(), 2, **options):
    print([field.asnumpy().tolist() for field in batch])
"""


def test_cached_functions_of_the_main_script_reach_spawned_workers(tmp_path):
    assert output_of({"job.py": CACHED}, tmp_path).strip() == "[[8, 8], [24, 24], [3, 3], [0, 1]]"


REMOVED_AND_REGISTERED = {
    "config.py": """
import functools

LIMIT = OLD_SIZE = 1

class Defaults:
    size = 2

class Options(Defaults):
    size = 0

@functools.singledispatch
def convert(value):
    return 0

@convert.register(str)
def _(value):
    return getattr(Options, value)
""",
    "reader.py": """
import numpy as np
import config
from config import OLD_SIZE

class Reader:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        try:
            quotient = np.float32(0) / np.float32(0)
        except FloatingPointError:
            quotient = 5
        converted = config.convert("size"), config.convert(1), config.convert(1.0)
        return np.float32([OLD_SIZE, *converted, quotient, getattr(config, "LIMIT", 6)])
""",
    "job.py": """
import batchload, config, reader
import numpy as np

del config.LIMIT, config.OLD_SIZE, config.Options.size
config.convert.register(int, lambda value: 3 * value)
config.convert.register(float, lambda value: 4 * value)
np.seterr(invalid="raise")
for batch in batchload.DataLoader(reader.Reader(), 1, num_workers=1, start_method="spawn"):
    print(batch[0].asnumpy().tolist())
""",
}


def test_deletions_registered_functions_and_float_errors_reach_spawned_workers(tmp_path):
    assert output_of(REMOVED_AND_REGISTERED, tmp_path).strip() == "[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]"


IMPORTED_LATE = {
    "config.py": """
import functools, types

state, cache, SIZE = types.SimpleNamespace(), {}, 0

@functools.singledispatch
def convert(value):
    return 0
""",
    "plugin.py": """
import config

class Box:
    pass

@config.convert.register(Box)
def of_box(value):
    return 1

def read():
    return config.convert(Box()), config.SIZE
""",
    "helper.py": "from config import cache, state",
    "job.py": """
import batchload, config, helper, plugin
import numpy as np

class Reader:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        import plugin, config
        config.state.scale, config.cache[index] = 3, 4
        import helper
        return np.int32([*plugin.read(), helper.state.scale, helper.cache[index]])

config.SIZE = 2
for batch in batchload.DataLoader(Reader(), 1, num_workers=1, start_method="spawn"):
    print(batch[0].asnumpy().tolist())
""",
}


def test_a_worker_may_import_modules_late_and_keeps_what_it_has_added(tmp_path):
    assert output_of(IMPORTED_LATE, tmp_path).strip() == "[1, 2, 3, 4]"


HANDLED = """
import batchload
import numpy as np

class Reader:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return np.float32([1]) / np.float32(0)

np.seterrcall(lambda *_: None)
np.seterr(divide="call")
for batch in batchload.DataLoader(Reader(), 1, num_workers=1, start_method="spawn"):
    print(batch[0].asnumpy().tolist())
"""


def test_a_handler_for_float_errors_does_not_break_spawned_workers(tmp_path):
    assert output_of({"job.py": HANDLED}, tmp_path).strip() == "[inf]"
