import re

import pytest

import batchload
from batchload.cli.demo import SAMPLE
from batchload.cli.main import main
from tests.datasets.files import write_mnist
from tests.helpers import run_python


def test_version_loads_neither_mxnet_nor_numba():
    code = """
        import atexit, runpy, sys
        atexit.register(lambda: print({"mxnet", "numba"} & set(sys.modules)))
        runpy.run_module("batchload", run_name="__main__")
    """
    assert run_python(code, "--version").stdout == f"batchload {batchload.__version__}\nset()\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["dmeo"], "invalid choice"),
        (["demo", "--epochs", "0"], "0 is not a whole number above 0"),
        (["demo", "--data", "no/such/folder"], "no/such/folder is not a folder"),
    ],
)
def test_wrong_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_demo_learns_the_same_through_both_loaders(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--epochs", "1"]) == 0
    report = capsys.readouterr().out
    stock, ours = re.search(r"accuracy +([\d.]+)% +([\d.]+)%", report).groups()
    assert float(stock) == float(ours) > 60
    assert "weights are identical" in report
    assert re.search(r"loading( +[\d.]+ s){2}.*\ntraining( +[\d.]+ s){2}", report)


def test_demo_reads_a_given_folder(capsys, tmp_path):
    write_mnist(tmp_path, count=7)
    assert main(["demo", "--data", str(tmp_path)]) == 0
    assert "7 training and 7 test images" in capsys.readouterr().out


def test_demo_never_downloads(capsys, tmp_path):
    assert main(["demo", "--data", str(tmp_path)]) == 1
    assert "lacks train-images-idx3-ubyte.gz" in capsys.readouterr().err


def test_demo_refuses_an_empty_set(capsys, tmp_path):
    write_mnist(tmp_path, count=0)
    assert main(["demo", "--data", str(tmp_path)]) == 1
    assert "has no training images" in capsys.readouterr().err


def test_the_sample_is_small():
    assert 0 < sum(path.stat().st_size for path in SAMPLE.iterdir()) < 2_000_000
