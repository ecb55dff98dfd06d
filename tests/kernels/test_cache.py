"""Kernels are compiled once, and a cache that cannot be used only costs time."""

import pathlib
import shutil

import batchload
from tests.helpers import run_python

CODE = """
    import logging
    logging.basicConfig(level=logging.DEBUG)
    import numpy as np
    from numba.core import event
    from batchload import transforms as T
    from batchload.kernels.compiling import seconds_compiling

    with event.install_recorder("numba:run_pass") as recorder:
        result = T.Cast("float32")(np.full((2, 2, 1), 7, np.uint8))
    print(result.sum(), bool(recorder.buffer))
    assert seconds_compiling() == seconds_compiling() > 0
    assert logging.getLogger("numba").isEnabledFor(logging.DEBUG)
"""


def test_a_second_start_compiles_nothing_and_a_damaged_cache_is_passed_over(tmp_path):
    def start():
        result = run_python(CODE, env={"NUMBA_CACHE_DIR": str(tmp_path)})
        assert "DEBUG:numba" not in result.stderr
        return result

    assert [start().stdout.split() for _ in range(2)] == [["28.0", "True"], ["28.0", "False"]]
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    damaged = start()
    assert damaged.stdout.split() == ["28.0", "True"]
    assert "NUMBA_CACHE_DIR" in damaged.stderr


EDITED = """
    import sys
    sys.path.insert(0, {folder!r})
    from batchload.kernels import compiler, patch, pointwise

    print(*(compiler._fingerprint(module.__file__) for module in (patch, pointwise)))
"""


def test_an_edit_outdates_only_the_kernels_that_import_the_file(tmp_path):
    package, skipped = pathlib.Path(batchload.__file__).parent, shutil.ignore_patterns("__pyc*")
    shutil.copytree(package, tmp_path / "batchload", ignore=skipped)

    def fingerprints():
        return run_python(EDITED.format(folder=str(tmp_path))).stdout.split()

    before = fingerprints()
    with open(tmp_path / "batchload/kernels/colour.py", "a") as file:
        file.write("# edited\n")
    assert [old == new for old, new in zip(before, fingerprints())] == [False, True]
