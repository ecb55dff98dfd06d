"""`batchload run` with `--explain`, `--seed`, `--cache` and `-m`."""

import numpy as np
import pytest
from PIL import Image

from batchload import DataLoader
from tests.profiling.test_run import python, run

SCRIPT = """
import os
from mxnet import gluon

for _ in range(2):
    loader = gluon.data.DataLoader(list(range(20)), 20, shuffle=True)
    print(*(next(iter(loader)).asnumpy().tolist() for _ in range(2)))
photos = gluon.data.DataLoader(gluon.data.vision.ImageFolderDataset("photos"), 1)
list(photos)
os.remove("photos/cat/0.png")
print(len(list(photos)))
"""
RANK = """
import sys
from batchload import DataLoader

rank, numbers = int(sys.argv[1]), list(range(16))
validation = DataLoader(numbers, 8) if rank == 0 else None
print(*next(iter(DataLoader(numbers, 8, shuffle=True, shard=(rank, 2)))).asnumpy())
"""
MODULE = """
import sys
print(__name__, __package__, __spec__.name, __file__, sys.argv, sys.path[0])
print(sys.modules["__main__"].__dict__ is globals())
sys.exit(3)
"""


def test_options_reach_every_loader(tmp_path):
    (tmp_path / "photos/cat").mkdir(parents=True)
    Image.fromarray(np.zeros((4, 4, 3), np.uint8)).save(tmp_path / "photos/cat/0.png")
    (tmp_path / "job.py").write_text(SCRIPT)
    result = run(tmp_path, "--explain", "--seed", "7", "--cache", "1MB", "job.py")
    expected = []
    for seed in (7, 8):
        loader = DataLoader(list(range(20)), 20, shuffle=True, seed=seed)
        expected.append(" ".join(str(next(iter(loader)).asnumpy().tolist()) for _ in range(2)))
    assert result.stdout.splitlines() == [*expected, "1"], result.stderr
    assert [result.stderr.count(f"batchload: loader {n}\nstep") for n in (1, 2, 3)] == [1, 1, 1]


@pytest.mark.parametrize("name", ["tools.train", "tools"])
def test_a_module_runs_as_under_python(tmp_path, name):
    (tmp_path / "tools").mkdir()
    for file, text in {"__init__": "", "train": MODULE, "__main__": MODULE}.items():
        (tmp_path / "tools" / f"{file}.py").write_text(text)
    argv = "-m", name, "--seed", "x"
    expected, actual = python(tmp_path, *argv), run(tmp_path, *argv)
    assert (actual.returncode, actual.stdout, actual.stderr) == (3, expected.stdout, "")


@pytest.mark.parametrize(
    ("argv", "text"),
    [
        (["-m", "absent"], "no module named 'absent'"),
        (["-m", "absent.train"], "no module named 'absent.train'"),
        (["-m", "job.py"], "without .py"),
        (["--cache", "lots", "job.py"], '--cache must be a number of bytes or text such as "4GB"'),
        (["--stock", "--seed", "0", "job.py"], "leave --stock out"),
    ],
)
def test_mistakes(tmp_path, argv, text):
    (tmp_path / "job.py").write_text("")
    result = run(tmp_path, *argv)
    assert result.returncode == 2
    assert text in result.stderr


def test_ranks_share_a_seed_though_one_makes_more_loaders(tmp_path):
    (tmp_path / "job.py").write_text(RANK)
    parts = [run(tmp_path, "--seed", "5", "job.py", rank).stdout.split() for rank in "01"]
    assert sorted(map(int, parts[0] + parts[1])) == list(range(16))
