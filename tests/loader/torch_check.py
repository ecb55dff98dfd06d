"""`output="torch"`. Only `make test-torch` runs this file."""

import re

import numpy as np
import pytest
import torch

from batchload import DataLoader
from batchload.cli.demo import SAMPLE
from tests.helpers import ROOT, run_python
from tests.loader.test_output import *  # noqa: F403


@pytest.fixture
def output():
    return "torch"


def test_an_array_of_text_stays_numpys():
    (batch,) = DataLoader(["a", "b"], 2, batchify_fn=np.array, output="torch")
    assert batch.tolist() == ["a", "b"]


def test_worker_processes():
    code = {"batchify_fn": lambda rows: np.array(rows) * 2, "backend": "processes"}
    with DataLoader(range(8), 4, num_workers=2, output="torch", **code) as loader:
        batches = list(loader)
    assert torch.cat(batches).tolist() == list(range(0, 16, 2))


def test_pytorch_is_imported_only_if_asked_for():
    code = "import batchload, sys; list(batchload.DataLoader([1], 1, output='numpy'))\n"
    run_python(code + "assert 'torch' not in sys.modules")


def test_the_example_learns():
    report = run_python(ROOT / "examples/train_pytorch.py", "--data", SAMPLE).stdout
    assert float(re.findall(r"accuracy ([\d.]+)%", report)[-1]) > 65
