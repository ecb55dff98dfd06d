"""The table of rooms in the architecture page, held against the code."""

import ast
import re

import pytest

from tests.helpers import ROOT, run_python

PACKAGE = ROOT / "batchload"


def read_rooms():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in page.splitlines() if line.startswith("| `")]
    return [(re.findall(r"`(\w+)", row[1]), row[3].lower()) for row in rows]


ROOMS = read_rooms()
LEVELS = {place: level for level, (places, _) in enumerate(ROOMS) for place in places}


def files_of(place):
    return sorted([*PACKAGE.glob(f"{place}.py"), *PACKAGE.glob(f"{place}/**/*.py")])


def imported_places(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "batchload" and len(name) > 1)


def test_every_module_has_a_room():
    places = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {place.partition(".")[0] for place in places} - {"__init__", "__main__"} == set(LEVELS)


@pytest.mark.parametrize("place", LEVELS)
def test_imports_point_down(place):
    upward = [
        (path.name, other)
        for path in files_of(place)
        for other in imported_places(path)
        if LEVELS.get(other, len(ROOMS)) < LEVELS[place]
    ]
    assert not upward


@pytest.mark.parametrize("allowed", ["neither", "numba"])
def test_what_a_room_loads_on_import(allowed):
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).replace(".__init__", "")
        for places, loads in ROOMS
        for place in places
        for path in files_of(place)
        if loads.strip() == allowed
    ]
    code = """
        import importlib, sys
        for name in sys.argv[2:]:
            importlib.import_module(name)
            loaded = {"mxnet", "numba"} & set(sys.modules)
            assert loaded <= {sys.argv[1]}, (name, loaded)
    """
    assert modules
    run_python(code, allowed, *modules)
