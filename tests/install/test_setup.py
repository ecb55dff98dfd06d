"""Run setup.py as pip does: with the target's interpreter, and setuptools from elsewhere."""

import os
import pathlib
import shutil
import subprocess
import sys
import venv

import mxnet as mx
import pytest

import batchload
from tests.helpers import ROOT, WINDOWS, run_python
from tests.install.fakes import add_distribution, add_package
from tests.install.test_imports import USE_BOTH, WITHOUT_OLD_NAMES


class Target:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", symlinks=not WINDOWS)
        self.python = folder / "venv" / ("Scripts/python.exe" if WINDOWS else "bin/python")
        self.site = next(folder.glob("venv/**/site-packages"))
        (folder / "tools").mkdir()
        link = shutil.copytree if WINDOWS else os.symlink
        for home in map(pathlib.Path, sys.path):
            if (home / "setuptools").is_dir():
                for pattern in ("setuptools*", "pkg_resources", "_distutils_hack"):
                    for path in home.glob(pattern):
                        link(path, folder / "tools" / path.name)
                return
        pytest.skip("needs setuptools")

    def setup(self, *arguments):
        subprocess.run(
            [self.python, "setup.py", "-q", *arguments],
            env={**os.environ, "PYTHONPATH": str(self.folder / "tools")},
            cwd=ROOT,
            check=True,
        )

    def metadata(self, name):
        self.setup("egg_info", "--egg-base", self.folder)
        return (self.folder / "batchload.egg-info" / name).read_text().splitlines()


@pytest.fixture
def target(tmp_path):
    return Target(tmp_path)


@pytest.mark.parametrize(
    ("installed", "is_asked_for"),
    [
        ({}, True),
        ({"mxnet": {"top_level": "mxnet"}, "mxnet-model-server": {"top_level": "mms"}}, True),
        ({"mxnet-cu117": {}}, False),
        ({"aws-mx": {"files": ["mxnet/__init__.py"]}}, False),
        ({"mxnet": {"top_level": "mxnet"}, "in-house": {"top_level": "mxnet"}}, False),
    ],
)
def test_asks_for_mxnet_unless_another_build_is_there(target, installed, is_asked_for):
    (target.site / "interrupted-1.0.dist-info").mkdir()
    for name, options in installed.items():
        add_distribution(target.site, name, **options)
    assert ("mxnet>=1.6" in target.metadata("requires.txt")) == is_asked_for


def test_a_build_that_pip_does_not_know_is_left_alone(target):
    add_package(target.site, "mxnet")
    assert "mxnet>=1.6" not in target.metadata("requires.txt")


def test_on_windows_mxnet_is_left_to_the_user(target):
    lines = target.metadata("requires.txt")
    assert lines[lines.index("mxnet>=1.6") - 1] == '[:sys_platform != "win32"]'


def test_version(target):
    assert f"Version: {batchload.__version__}" in target.metadata("PKG-INFO")


def test_every_file_of_the_package_is_shipped(target):
    def files(folder):
        paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
        return {path.relative_to(folder) for path in paths if path.is_file()}

    built = target.folder / "built"
    target.setup("build_py", "--build-lib", built)
    assert sorted(os.listdir(built)) == ["_batchload_startup.py", "batchload", "batchload.pth"]
    assert files(built / "batchload") == files(ROOT / "batchload")


def test_the_start_up_file_lets_mxnet_come_first(target):
    target.setup("build_py", "--build-lib", target.site)
    (target.site / "dependencies.pth").write_text(str(pathlib.Path(mx.__file__).parent.parent))
    code = WITHOUT_OLD_NAMES + "assert 'batchload' not in sys.modules; import batchload" + USE_BOTH
    output = subprocess.check_output([target.python, "-I", "-c", code], text=True)
    assert output == "[2.0, 2.0]\n"


def test_a_newer_python_is_refused_at_once():
    code = "import runpy, sys; sys.version_info = (3, 13, 0); runpy.run_path('setup.py')"
    result = run_python(code, cwd=ROOT, check=False)
    assert result.returncode == 1
    assert "needs Python 3.8 to 3.12" in result.stderr
