import time

import numpy as np
import pytest
from napari.components import ViewerModel

from napari_chucky._controller import Controller


@pytest.fixture
def viewer():
    return ViewerModel()


@pytest.fixture
def controller(viewer, path):
    controller = Controller(viewer)
    controller.set_output(str(path))
    yield controller
    controller.close(wait=True)


@pytest.fixture
def live(viewer, controller):
    """A layer that is picked as the source."""
    layer = viewer.add_image(np.zeros((48, 64), np.uint16), name="live")
    controller.pick(next(c for c in controller.sources.choices if c.layer is layer))
    return layer


@pytest.fixture
def until(controller):
    """Poll as the dock's timer does, until `condition()` holds or else all work is done."""

    def until(condition=lambda: not controller.busy):
        deadline = time.monotonic() + 120
        controller.poll()
        while not condition():
            assert time.monotonic() < deadline, controller.status
            time.sleep(0.002)
            controller.poll()

    return until
