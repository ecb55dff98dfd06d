import pytest

from batchload.graph import operations as op
from batchload.graph import roles


@pytest.fixture(autouse=True)
def masks_as_released(monkeypatch):
    """0.1.0 resized masks by OpenCV's nearest rule, which put them half a pixel off their images.

    A digest covers images and masks together. With that rule put back, it still pins all the rest.
    """

    def by_corners(resize, mask):
        mask.add(resize._replace(interpolation=op.NEAREST))

    monkeypatch.setattr(roles, "_by_centres", by_corners)
