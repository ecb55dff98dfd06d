import pytest


@pytest.fixture
def voc(tmp_path):
    from tests.presets.support import write_voc

    return write_voc(tmp_path)
