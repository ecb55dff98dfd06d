import os
import re
import sys
import types

import mxnet as mx
import pytest

from batchload.cli import doctor
from batchload.cli.main import main
from tests.helpers import ROOT, WINDOWS, run_python
from tests.install.fakes import add_distribution, add_package


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder whose packages hide the installed ones, here and in the doctor's probes."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    monkeypatch.setattr(doctor, "_FIND_CACHE", "print('.')")  # saves an import of Numba
    return tmp_path


def test_a_healthy_environment(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert re.search(f"import mxnet +works.*{mx.__version__}", report)
    assert f"0 compiled kernels in {tmp_path}" in report
    assert re.search(r"cores +\d+ usable", report)


def missing(library):
    return f"raise OSError('{library}: cannot open shared object file: No such file or directory')"


@pytest.mark.parametrize(
    ("code", "fix"),
    [
        (missing("libgomp.so.1"), "apt-get install libgomp1"),
        (missing("libquadmath.so.0"), "apt-get install libquadmath0 libgomp1"),
        (missing("libarmpl_lp64_mp.so"), "Install Arm Performance Libraries"),
        (missing("libcudnn.so.8"), "MXNet needs libcudnn.so.8. Install the CUDA"),
        ("raise ModuleNotFoundError(\"No module named 'requests'\")", "pip install requests"),
        ("raise OSError('[WinError 126] The module could not be found')", "Visual C++"),
        ("import os; os.kill(os.getpid(), 9)", "exit code 9" if WINDOWS else "killed by SIGKILL"),
        ("import os; os._exit(255)", "exit code 255"),
    ],
)
def test_mxnet_does_not_import(site, capsys, code, fix):
    add_package(site, "mxnet", code)
    assert main(["doctor"]) == 1
    assert fix in capsys.readouterr().out


@pytest.mark.parametrize(
    ("system", "for_none", "for_two"),
    [
        ("linux", 'mxnet "numpy<', 'mxnet-cu102==1.7.0 "numpy<'),
        ("win32", "--no-deps mxnet==1.7.0.post2", "--no-deps mxnet-cu102==1.7.0"),
    ],
)
def test_the_command_suits_the_system_and_keeps_cuda(
    site, capsys, monkeypatch, system, for_none, for_two
):
    add_package(site, "mxnet", "raise ModuleNotFoundError(\"No module named 'mxnet'\")")
    add_distribution(site, "mxnet-cu102", "1.7.0", top_level="mxnet")
    monkeypatch.setattr(doctor, "sys", types.SimpleNamespace(**{**vars(sys), "platform": system}))
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert f"missing. Run: pip install {for_none}" in report
    assert f"such as: pip install {for_two}" in report


def test_numpy_is_as_old_as_mxnets_windows_wheel_wants(site, capsys):
    add_distribution(site, "numpy", "1.16.6")
    add_package(site, "mxnet", "__version__ = '1.7.0'")
    assert main(["doctor"]) == 1
    assert 'too old for Numba. Run: pip install --upgrade "numpy<' in capsys.readouterr().out


def test_numpy_is_too_new(site, capsys):
    add_distribution(site, "numpy", "2.1.0")
    add_package(site, "mxnet", "raise AttributeError('`np.PZERO` was removed')")
    assert main(["doctor"]) == 1
    assert 'NumPy 2.1.0 is too new for MXNet. Run: pip install "numpy<' in capsys.readouterr().out


def test_mxnet_needs_the_shims(site, capsys):
    code = "import os, sys; sys.modules['batchload']; print('1.9.1', flush=True); os._exit(0)"
    add_package(site, "mxnet", code)
    assert main(["doctor"]) == 0
    assert re.search("Advice: .*mport batchload before MXNet", capsys.readouterr().out)


def test_two_builds(site, capsys):
    add_package(site, "mxnet", "raise OSError")
    add_distribution(site, "mxnet-cu117", files=["mxnet/__init__.py"])
    add_distribution(site, "mxnet-model-server", top_level="mms")
    assert main(["doctor"]) == 1
    assert "pip uninstall mxnet mxnet-cu117, then" in capsys.readouterr().out


def test_runs_where_nothing_imports(tmp_path):
    for name in ("mxnet", "numba", "numpy"):
        add_package(tmp_path, name, f"raise ImportError('{name} is broken')")
    code = "import runpy; runpy.run_module('batchload', run_name='__main__')"
    result = run_python(code, "doctor", cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr) == (1, "")
    assert "Numba does not import" in result.stdout
    assert "Run 'batchload doctor'" in run_python(code, "demo", cwd=tmp_path, check=False).stderr
