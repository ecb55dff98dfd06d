"""The seeded batches of release 0.1.0. The recorded values never change."""

import json
import pathlib

import pytest

from tests.released import cases

HERE = pathlib.Path(__file__).parent
BATCHES = json.loads((HERE / "batches.json").read_text())


@pytest.mark.parametrize("name", cases.loaders())
def test_seeded_batches(name):
    summary = cases.summary(name, cases.loaders()[name]())
    assert summary["digest"] == BATCHES[name]["digest"]
    assert summary["sums"] == pytest.approx(BATCHES[name]["sums"], rel=1e-6)
