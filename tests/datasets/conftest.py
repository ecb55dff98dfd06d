import os

import pytest


@pytest.fixture
def gluon_trusts_local_files(monkeypatch):
    """Let Gluon's own classes read the test's files, as the reference."""
    module = "mxnet.gluon.data.vision.datasets"
    monkeypatch.setattr(f"{module}.check_sha1", lambda path, sha1: True)
    monkeypatch.setattr(
        f"{module}.download", lambda url, path, sha1_hash: os.path.join(path, url.split("/")[-1])
    )
