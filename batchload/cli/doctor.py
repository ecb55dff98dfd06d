"""`batchload doctor`: describe the environment, and name the fix for what is wrong with it.

What may fail or crash is imported in a process of its own.
"""

from __future__ import annotations

import argparse
import os
import pathlib
import platform
import re
import signal
import subprocess
import sys
from importlib import metadata
from typing import Iterator, NamedTuple

from batchload import __version__
from batchload.bridge import versions
from batchload.common.limits import usable_cores

_PACKAGES = ("numpy", "numba", "cloudpickle", "pillow", "psutil", "isal", "simplejpeg", "tqdm")
_NUMPY = '"numpy<2"'
_PROBE_SECONDS = 120

# A library's package on Debian, and on Fedora.
_SYSTEM_LIBRARIES = {
    "libgomp.so.1": ("libgomp1", "libgomp"),
    "libquadmath.so.0": ("libquadmath0", "libquadmath"),
}

_LOAD_MXNET = "import batchload, mxnet; print(mxnet.__version__)"
_FIND_CACHE = """
import numba
from batchload.kernels.compiler import compile_cached
try:
    print(numba.njit(cache=True)(compile_cached).stats.cache_path)
except RuntimeError:
    print()
"""


class _Finding(NamedTuple):
    topic: str
    state: str
    fix: str = ""
    is_fatal: bool = False


class _ProbeResult(NamedTuple):
    """The last line that some code printed, or else why it failed."""

    output: str = ""
    error: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if it finds a problem, and with 0 if it has only advice."


def main(options: argparse.Namespace) -> int:
    findings = []
    for check in (_versions, _mxnet_builds, _mxnet_import, _cores, _kernel_cache):
        for finding in check():
            print(f"{finding.topic:<15}{finding.state}", flush=True)
            findings.append(finding)
    for finding in findings:
        if finding.fix:
            print(f"\n{'Problem' if finding.is_fatal else 'Advice'}: {finding.fix}")
    if any(finding.is_fatal for finding in findings):
        return 1
    print("\nNo problems found.")
    return 0


def _versions() -> Iterator[_Finding]:
    yield _Finding("batchload", f"{__version__} in {pathlib.Path(__file__).parent.parent}")
    yield _Finding("Python", f"{platform.python_version()} at {sys.executable}")
    yield _Finding("system", platform.platform())
    for package in _PACKAGES:
        version = _installed(package)
        if package == "numpy" and version and versions.version_tuple(version) < (1, 22):
            fix = (  # as MXNet's Windows wheels leave it, if pip follows their pins
                f"NumPy {version} is too old for Numba. Run: pip install --upgrade {_NUMPY}"
            )
            yield _Finding(package, version, fix, is_fatal=True)
        elif version:
            yield _Finding(package, version)
        else:
            requirement = _NUMPY if package == "numpy" else package
            fix = f"{package} is missing. Run: pip install {requirement}"
            yield _Finding(package, "not installed", fix, is_fatal=True)


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def _mxnet_builds() -> Iterator[_Finding]:
    builds = {
        each.metadata["Name"]: each.version
        for each in metadata.distributions()
        if "mxnet" in (each.read_text("top_level.txt") or "").split()
        or re.search(r"^mxnet/__init__\.py,", each.read_text("RECORD") or "", re.MULTILINE)
    }
    listed = ", ".join(f"{name} {version}" for name, version in sorted(builds.items()))
    if len(builds) < 2:
        yield _Finding("MXNet builds", listed or "none that pip knows of")
        return
    kept = max(sorted(builds), key=lambda name: "-cu" in name)
    fix = (
        "Several MXNet builds are installed, and overwrite or hide each other. Run: "
        f"pip uninstall {' '.join(sorted(builds))}, then install only the one that you want, "
        f"such as: {_mxnet_command(f'{kept}=={builds[kept]}')}"
    )
    yield _Finding("MXNet builds", listed, fix, is_fatal=True)


def _mxnet_import() -> Iterator[_Finding]:
    topic = "import mxnet"
    version, error = _probe(_LOAD_MXNET)
    if error:
        yield _Finding(topic, f"fails: {error}", _import_fix(error), is_fatal=True)
        return
    if not _probe("import mxnet").error:
        yield _Finding(topic, f"works, version {version}")
    else:
        fix = (
            "Python did not run batchload's start-up file, batchload.pth. Install batchload with "
            "a recent pip, or always import batchload before MXNet."
        )
        yield _Finding(topic, f"works only after import batchload, version {version}", fix)
    if untested := versions.untested_notice(version):
        yield _Finding("MXNet version", "untested", untested)


def _import_fix(error: str) -> str:
    if "No module named 'mxnet'" in error:
        return f"MXNet is missing. Run: {_mxnet_command()}"
    if module := re.search(r"No module named '(requests|graphviz)'", error):
        return f"MXNet needs {module[1]}. Run: pip install {module[1]}"
    if re.search(r"WinError 126|Could not find module.*libmxnet", error):
        return (
            "Windows cannot load libmxnet.dll. Install the Visual C++ Redistributable, and for a "
            "CUDA build the CUDA release that it was made for, with CUDA_PATH set to its folder."
        )
    if library := re.search(r"(lib[\w+.-]+): cannot open shared object", error):
        return _library_fix(library[1])
    if versions.version_tuple(numpy := _installed("numpy")) >= (2,):
        return f"NumPy {numpy} is too new for MXNet. Run: pip install {_NUMPY}"
    if "SIGILL" in error:
        return "This MXNet build needs instructions that the CPU lacks. Build MXNet from source."
    return 'MXNet does not import. For the traceback, run: python -c "import batchload, mxnet"'


def _mxnet_command(build: str = "") -> str:
    if sys.platform == "win32":  # where its wheels pin a NumPy that is too old for Numba
        return f"pip install --no-deps {build or 'mxnet==1.7.0.post2'}"
    return f"pip install {build or 'mxnet'} {_NUMPY}"


def _library_fix(library: str) -> str:
    if library in _SYSTEM_LIBRARIES:
        # The error names only the first that is missing, so the command installs both.
        names = sorted(_SYSTEM_LIBRARIES, key=lambda name: name != library)
        debian, fedora = (" ".join(each) for each in zip(*map(_SYSTEM_LIBRARIES.get, names)))
        fix = f"Run: apt-get install {debian} (on Fedora: dnf install {fedora})"
        return f"MXNet needs {library} from the system. {fix}"
    if library.startswith(("libarmpl", "libamath", "libastring")):
        source = "Arm Performance Libraries"
    elif library.startswith(("libcu", "libnv", "libnccl")):
        source = "the CUDA, cuDNN and NCCL releases that this MXNet build was made for"
    else:
        source = "the system package that has it"
    return f"MXNet needs {library}. Install {source}, or add its folder to LD_LIBRARY_PATH."


def _cores() -> Iterator[_Finding]:
    yield _Finding("cores", f"{usable_cores()} usable of {os.cpu_count()}")


def _kernel_cache() -> Iterator[_Finding]:
    topic = "kernel cache"
    folder, error = _probe(_FIND_CACHE)
    if error:
        fix = f"Numba does not import. Run: pip install --upgrade numba {_NUMPY}"
        yield _Finding(topic, f"fails: {error}", fix, is_fatal=True)
    elif folder:
        count = len(list(pathlib.Path(folder).glob("*.nbc")))
        yield _Finding(topic, f"{count} compiled kernels in {folder}")
    else:
        fix = (
            "Every start compiles the kernels again. Point NUMBA_CACHE_DIR to a folder that you "
            "can write to."
        )
        yield _Finding(topic, "no writable folder", fix)


def _probe(code: str) -> _ProbeResult:
    command = [sys.executable, "-W", "ignore", "-c", code]
    # `-c` imports from the current folder first, and has to find the packages that we find.
    folder = sys.path[0] if os.path.isdir(sys.path[0]) else None
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return _ProbeResult(error=f"no answer in {_PROBE_SECONDS} s")
    if result.returncode == 0:
        return _ProbeResult(output=result.stdout.splitlines()[-1] if result.stdout else "")
    if result.returncode < 0:
        return _ProbeResult(error=f"killed by {signal.Signals(-result.returncode).name}")
    exceptions = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", result.stderr, re.MULTILINE)
    return _ProbeResult(error=exceptions[-1] if exceptions else f"exit code {result.returncode}")
