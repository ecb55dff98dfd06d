"""Pickles and states of earlier commits open and run, and new pickles survive any later move."""

import copy
import io
import json
import pathlib
import pickle
import zipfile

import pytest

from batchload import batchify, datasets, targets, transforms
from batchload.common import stored
from batchload.common.errors import InputError
from tests.helpers import run_python
from tests.released import cases, objects

HERE = pathlib.Path(__file__).parent
RECORDED = [(commit, name) for commit in objects.COMMITS for name in objects.pickled(commit)]
LATEST = objects.COMMITS[-1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path := tmp_path_factory.mktemp("stored"))
        objects.write_files()
    # A pickle of a tar dataset knows its members' sizes, which differ with Pillow's version.
    (path / "photos.tar").write_bytes(recorded(LATEST, "photos.tar"))
    return path


@pytest.fixture(autouse=True)
def beside_the_files(folder, monkeypatch):
    monkeypatch.chdir(folder)


def recorded(commit, name):
    with zipfile.ZipFile(HERE / f"{commit}.zip") as archive:
        return archive.read(name)


def assert_as_recorded(commit, name, loader):
    summary = cases.summary(name, loader)
    expected = json.loads(recorded(commit, "summaries.json"))[name]
    assert summary["digest"] == expected["digest"]
    assert summary["sums"] == pytest.approx(expected["sums"], rel=1e-6)


def instances_in(value):
    """The objects of batchload's classes that `value` is made of, by class."""
    found = {}

    class Collector(pickle.Pickler):
        def persistent_id(self, part):
            if type(part).__module__.startswith("batchload.") and hasattr(part, "__dict__"):
                found[type(part)] = part

    Collector(io.BytesIO(), 4).dump(value)
    return found


def paths_in(data):
    paths = set()

    class Collector(pickle.Unpickler):
        def find_class(self, module, name):
            paths.add(f"{module}.{name}")
            return super().find_class(module, name)

    Collector(io.BytesIO(data)).load()
    return {path for path in paths if path.startswith("batchload.")}


@pytest.mark.parametrize(("commit", "name"), RECORDED)
def test_an_old_pickle_opens_whole_and_gives_the_same_batches(commit, name):
    make, use = objects.pickled(commit)[name]
    opened = pickle.loads(recorded(commit, name))
    old = instances_in(opened)
    for cls, fresh in instances_in(make()).items():
        lacking = [key for key in vars(fresh) if not hasattr(old.get(cls, fresh), key)]
        assert not lacking, f"add {lacking} of {cls.__name__} to compat.ADDED_ATTRIBUTES"
    assert_as_recorded(commit, name, use(opened))


@pytest.mark.parametrize("name", objects.resumable())
@pytest.mark.parametrize("commit", objects.COMMITS)
def test_an_old_state_resumes(commit, name):
    loader = objects.resumable()[name]()
    loader.load_state_dict(json.loads(recorded(commit, "states.json"))[name])
    assert_as_recorded(commit, f"resumed {name}", loader)


@pytest.mark.filterwarnings("ignore:batchload skipped")
@pytest.mark.parametrize("commit", [*objects.COMMITS, "today"])
def test_pickles_of_what_a_loader_returns_and_raises(commit):
    if commit == "today":
        data = pickle.dumps(objects.results())
        assert paths_in(data) == {"batchload.common.stored.new"}
    else:
        data = recorded(commit, "results")
    results = pickle.loads(data)
    assert sorted(results["batch"]) == [(1, "a"), (2, "b")]
    assert results["stats"].as_dict()["samples"] == 2
    assert not results["explanation"].batched and "per sample" in str(results["explanation"])
    ((index, error),) = results["errors"]
    assert index == 1 and isinstance(error, OSError) and "damaged.png" in str(error)
    assert type(results["refusal"]) is InputError and "Normalize" in str(results["refusal"])
    assert [batch.pad for batch in results["iterator"]] == [0, 0, 0, 0, 2]


@pytest.mark.parametrize("commit", objects.COMMITS)
def test_old_pickles_open_in_a_program_that_has_imported_nothing(commit):
    code = """
        import pickle, sys, zipfile
        import batchload  # as in conftest.py, before MXNet

        with zipfile.ZipFile(sys.argv[1]) as archive:
            for name in "results", "DataLoader":
                print(type(pickle.loads(archive.read(name))).__name__)
    """
    assert run_python(code, str(HERE / f"{commit}.zip")).stdout.split() == ["dict", "DataLoader"]


@pytest.mark.parametrize("name", objects.pickled(LATEST))
def test_a_new_pickle_names_one_stable_path_and_gives_the_same_batches(name):
    make, use = objects.pickled(LATEST)[name]
    data = pickle.dumps(make())
    assert paths_in(data) <= {"batchload.common.stored.new"}
    assert_as_recorded(LATEST, name, use(pickle.loads(data)))


def test_every_public_class_has_the_stable_form():
    classes = [
        getattr(package, name)
        for package in (batchify, datasets, targets, transforms)
        for name in set(package.__all__) - {"Draws", "Transform"}  # which have no state of ours
    ]
    assert [cls for cls in classes if cls.__reduce_ex__ is object.__reduce_ex__] == []


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_subclasses_and_cycles_survive_pickling_and_copying(protocol):
    chain = transforms.Compose([objects.OwnCrop()])
    chain.owner = chain
    for twin in pickle.loads(pickle.dumps(chain, protocol)), copy.deepcopy(chain):
        assert twin.owner is twin is not chain
        assert (type(twin[0]), twin[0].note) == (objects.OwnCrop, "kept")


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(stored, "VERSION", stored.VERSION + 1)
        data = pickle.dumps(transforms.ToTensor())
    with pytest.raises(pickle.UnpicklingError, match=r"ToTensor was pickled by a later.*upgrade"):
        pickle.loads(data)
