"""What lives in a worker lasts, and a worker finds itself where one of Gluon's would."""

import contextvars
import itertools
import multiprocessing
import os
import tempfile
import threading
import time

import numpy as np
import pytest
from mxnet import gluon, nd

from batchload import transforms as T
from batchload.execution.processes import open_files
from tests.execution import light
from tests.execution.support import numbers, shared_bytes
from tests.helpers import needs_fork, run_python


class Counter:
    count = 0

    def __call__(self, *_):
        self.count += 1
        return np.full((2, 2, 1), self.count, np.uint8)


def values(loader):
    return [int(sample.flat[0]) for batch in loader for sample in batch.asnumpy()]


@pytest.mark.filterwarnings("error")
def test_workers_outlast_a_new_plan(load):
    sometimes = T.RandomApply(T.RandomFlipLeftRight(), p=0.1)
    loader = load(numbers(Counter(), 2).transform_batch(sometimes), num_workers=1)
    assert values(loader) == [1, 2]
    sometimes.p = 0.9
    assert values(loader) == [3, 4]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_sample_objects_keep_their_state_until_the_list_changes(load, method):
    counters = [Counter(), Counter()]
    loader = load(
        gluon.data.SimpleDataset(counters).transform(lambda c: c()), method, num_workers=1
    )
    assert [values(loader), values(loader)] == [[1, 1], [2, 2]]
    counters[1] = Counter()
    with pytest.warns(RuntimeWarning, match="starts new workers"):
        assert values(loader) == [1, 1]


@needs_fork
def test_large_samples_are_read_in_the_worker_and_stay_current(load):
    volumes, labels = np.zeros((2, 1024, 1024), np.uint8), np.arange(2)
    read_only, start = volumes.view(), volumes.ctypes.data
    read_only.flags.writeable = False  # so that the code gets views
    dataset = gluon.data.ArrayDataset(read_only, labels)
    loader = load(dataset.transform(lambda v, y: v[:1] + y + (v.ctypes.data != start + y * v.size)))
    assert values(loader) == [0, 1]
    volumes[1, 0, 0] = 20
    assert values(loader) == [1, 22]  # they are now sent, and so lie elsewhere


@needs_fork
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", [np.array, nd.array, list])
def test_one_changed_value_shows_and_workers_keep_their_state(load, form):
    images, counter = form(np.zeros((2, 160, 160, 3), np.float32)), Counter()
    dataset = gluon.data.ArrayDataset(images)
    loader = load(dataset.transform(lambda x: x[:1, :1, :1] + counter().item(0)), num_workers=1)
    assert values(loader) == [1, 2]
    images[1][0, 0, 0] = 10
    assert values(loader) == [3, 14]
    images[0][0, 0, 0] = 20
    assert values(loader) == [25, 16]


@needs_fork
@pytest.mark.parametrize("form", [np.array, nd.array])
def test_large_arrays_in_a_list_are_not_sent_and_stay_current(load, form):
    photos = [(form(np.zeros((512, 512), np.float32)), label) for label in range(2)]
    corner = light.opaque(lambda photo, label: photo[:1, :1] + label)
    before = shared_bytes()
    loader = load(gluon.data.SimpleDataset(photos).transform(corner), num_workers=1)
    assert values(loader) == [0, 1]
    assert shared_bytes() - before < 4 * 512 * 512
    photos[1][0][:] = 10
    assert values(loader) == [0, 11]


def test_workers_are_named_and_numbered_as_a_pools(load, method):
    def who(_):
        me, parent = multiprocessing.current_process(), multiprocessing.parent_process()
        is_named = me.name.endswith(f"PoolWorker-{me._identity[0]}")
        return np.array([os.getpid(), *me._identity, is_named, parent.pid, parent.is_alive()])

    loader, rows = load(numbers(who), method), set()
    while len(rows) < 2:
        rows |= {tuple(row) for batch in loader for row in batch.asnumpy()}
    assert len({row[1] for row in rows}) == 2
    assert {row[2:] for row in rows} == {(True, os.getpid(), True)}


def test_the_programs_own_spawn_never_forks(load, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    loader = load(numbers(lambda _: gluon.__name__ and os.getppid(), 1), None, num_workers=1)
    assert values(loader) == [os.getpid()]


class Rows:
    def __init__(self, file):
        self.files = {"rows": file}

    def __len__(self):
        return 32

    def __getitem__(self, index):
        self.files["rows"].seek(index)
        time.sleep(0.002)
        return self.files["rows"].read(1)[0]


@pytest.mark.parametrize("mode", ["rb", "r+b"])
@needs_fork
def test_each_forked_worker_has_its_own_place_in_a_file(load, mode):
    with tempfile.NamedTemporaryFile(buffering=0) as written, open(written.name, mode, 0) as file:
        written.write(bytes(range(32)))
        assert values(load(Rows(file))) == list(range(32))
        assert file.tell() == 0


@needs_fork
def test_a_log_keeps_one_position(load, tmp_path):
    with open(tmp_path / "log", "wb", 0) as log:
        list(load(numbers(lambda _: log.write(b"x"))))
    assert (tmp_path / "log").read_bytes() == b"x" * 24


@needs_fork
def test_without_proc_a_file_is_opened_by_name_or_refused(load, tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "_DESCRIPTORS", str(tmp_path / "absent"))
    (path := tmp_path / "rows.bin").write_bytes(bytes(range(32)))
    with open(path, "rb", 0) as file:
        assert values(load(Rows(file))) == list(range(32))
        path.unlink()
        with pytest.raises(RuntimeError, match=r"rows\.bin.* share one position"):
            list(load(Rows(file)))


def test_threads_inherit_the_callers_settings(load):
    setting = contextvars.ContextVar("setting", default=0)
    setting.set(5)
    dataset = numbers(lambda _: setting.get() + (np.geterr()["divide"] == "raise"), 2)
    with np.errstate(divide="raise"):
        assert values(load(dataset, thread_pool=True)) == [6, 6]


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_sparse_samples_come_back_from_a_worker(load, stype, either_mode):
    dense = [np.diag([0, number]).astype(np.float32) for number in range(3)]
    samples = [nd.array(each).tostype(stype) for each in dense]
    (batch,) = load(numbers(lambda number: samples[number], 3))
    np.testing.assert_array_equal(batch.asnumpy(), dense)


def test_one_thread_stays_alone_after_a_dropped_epoch(load):
    inside, company = [], []

    def slow(number):
        inside.append(number)
        time.sleep(0.01)
        company.append(len(inside))
        return inside.pop()

    loader = load(numbers(slow), num_workers=1, thread_pool=True)
    for _ in loader:
        time.sleep(0.005)
        break
    assert len(list(loader)) == 6
    assert set(company) == {1}


def test_a_stuck_thread_does_not_hold_up_the_next_epoch(load):
    release, calls = threading.Event(), itertools.count()

    def stuck_once(number):
        if not next(calls):
            release.wait(60)
        return number

    loader = load(numbers(stuck_once), num_workers=1, thread_pool=True, timeout=3)
    with pytest.raises(multiprocessing.TimeoutError):
        list(loader)
    assert len(list(loader)) == 6
    release.set()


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
    for name, text in PROJECT.items():
        (tmp_path / name).write_text(text)
    assert run_python(tmp_path / "job.py").stdout.splitlines() == ["[0, 2, 3, 1, 7, 5]"] * 2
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
    for name, text in SETTINGS.items():
        (tmp_path / name).write_text(text)
    printed = run_python(tmp_path / "job.py").stdout.strip()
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
    for name, text in IMPORTS.items():
        (tmp_path / name).write_text(text)
    values, error = run_python(tmp_path / "job.py").stdout.splitlines()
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
    for name, text in UNNAMED.items():
        (tmp_path / name).write_text(text)
    assert run_python(tmp_path / "job.py").stdout.strip() == "[1, 2, 3, 4, 5, 6, 7, 8, 9]"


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
    (tmp_path / "job.py").write_text(CACHED)
    assert run_python(tmp_path / "job.py").stdout.strip() == "[[8, 8], [24, 24], [3, 3], [0, 1]]"
