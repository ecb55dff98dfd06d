import re
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import ROOT

SURROUNDINGS = """
    import atexit, pickle, sys
    import sibling
    class Mine: pass
    print(sys.argv, sys.path[0], __name__, __file__, __spec__, __package__, sorted(globals()))
    print("mxnet" in sys.modules)
    atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine()))), file=sys.stderr))
"""

TRAINING = """
    import sys
    import numpy as np
    {imports}
    import mxnet as mx

    class Subclass(mx.gluon.data.DataLoader):
        def __iter__(self):
            yield from super().__iter__()

    def run_epoch(loader):
        for batch in loader:  # shared
            pass

    rows = np.zeros((12, 2), np.float32)
    train = DataLoader(rows, 2)
    print(type(train).__module__)
    for _ in range(2):
        run_epoch(train)
        run_epoch(Subclass(rows, 3))
    for batch in mx.io.NDArrayIter(rows, batch_size=4):
        pass
    for step, batch in enumerate(DataLoader(rows, 1)):
        if step == 4:
            {ending}
"""


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def run(folder, *arguments):
    return python(folder, "-m", "batchload", "run", *arguments)


@pytest.mark.parametrize(
    "source",
    [
        SURROUNDINGS,
        "import sys; sys.exit(7)",
        "import sys; sys.exit('a message')",
        "def fail():\n    raise ValueError('bad') from KeyError(1)\nfail()",
        "raise KeyboardInterrupt",
        "x = = 1",
    ],
    ids=["surroundings", "code", "message", "exception", "interrupt", "syntax"],
)
def test_the_script_sees_what_python_gives_it(tmp_path, source):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "sibling.py").touch()
    (tmp_path / "code" / "script.py").write_text(textwrap.dedent(source))
    argv = ["code/script.py", "--", "--profile", "-h", "a b"]
    expected, actual = python(tmp_path, *argv), run(tmp_path, "--profile", *argv)
    assert (actual.returncode, actual.stderr) == (expected.returncode, expected.stderr)
    assert actual.stdout == expected.stdout + "\nNo step of a watched loop has ended.\n"


@pytest.mark.parametrize(
    ("flags", "imports", "ending", "home", "code"),
    [
        ([], "from mxnet.gluon.data import DataLoader", "raise OSError", "batchload", 1),
        (["--stock"], "from mxnet.gluon.data import DataLoader", "sys.exit(3)", "mxnet", 3),
        (["--stock"], "from batchload import DataLoader", "break", "batchload", 0),
    ],
)
def test_every_loop_of_an_unchanged_script_is_reported(
    tmp_path, flags, imports, ending, home, code
):
    (tmp_path / "job.py").write_text(
        textwrap.dedent(TRAINING).format(imports=imports, ending=ending)
    )
    result = run(tmp_path, "--profile", *flags, "job.py")
    assert result.returncode == code, result.stderr
    assert result.stdout.startswith(home)
    assert re.findall(r"^(job.py:.* epochs?),", result.stdout, re.MULTILINE) == [
        "job.py:12: 12 steps in 2 epochs",
        "job.py:12 #2: 8 steps in 2 epochs",
        "job.py:21: 3 steps in 1 epoch",
        "job.py:23: 5 steps in 1 epoch",
    ]
    assert ("loader stages" in result.stdout) == (home == "batchload")


def test_without_profile_nothing_is_added(tmp_path):
    (tmp_path / "job.py").write_text("print('done')")
    assert run(tmp_path, "job.py").stdout == "done\n"


@pytest.mark.parametrize(
    ("argv", "text"), [([], "name the script"), (["no.py"], "open file 'no.py'")]
)
def test_a_missing_script(tmp_path, argv, text):
    result = run(tmp_path, *argv)
    assert result.returncode == 2
    assert text in result.stderr


def test_the_example_runs(tmp_path):
    result = python(tmp_path, str(ROOT / "examples" / "where_time_goes.py"), "--steps", "3")
    assert result.returncode == 0, result.stderr
    assert re.search(r"both in one loop +[\d.]+ +[\d.]+\nbatchload.Profiler", result.stdout)
    assert "train: 3 steps in 1 epoch" in result.stdout
