import gc

import numpy as np
import pytest
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QApplication, QWidget


class User:
    """Finds the dock's widgets by their object names, and works them."""

    def __init__(self, qtbot, viewer):
        self.qtbot, self.viewer = qtbot, viewer
        self.frame, self.dock = viewer.window.add_plugin_dock_widget("napari-chucky")

    def __getitem__(self, name):
        return self.dock.findChild(QWidget, name)

    def click(self, caption):
        self.wait(lambda: self["record"].text() == caption and self["record"].isEnabled())
        self.qtbot.mouseClick(self["record"], Qt.MouseButton.LeftButton)

    def wait(self, condition):
        self.qtbot.waitUntil(condition, timeout=120_000)

    def finish(self):
        self.wait(lambda: not self.dock.controller.busy)

    def pick_layer(self, name="live", shape=(48, 64), dtype=np.uint16):
        layer = self.viewer.add_image(np.zeros(shape, dtype), name=name)
        self["source"].setCurrentText(name)
        return layer


@pytest.fixture(autouse=True)
def _no_leaked_widgets(qapp):
    before = set(qapp.topLevelWidgets())
    yield
    for _ in range(2):  # deleting a widget frees the Python objects that own others
        qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        gc.collect()
    leaked = [type(w).__name__ for w in set(QApplication.topLevelWidgets()) - before]
    assert not leaked


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer(show=True)


@pytest.fixture
def user(qtbot, viewer, path):
    user = User(qtbot, viewer)
    user["output"].setText(str(path))
    yield user
    user.__dict__.clear()  # pytest keeps the fixture's value until after the check for leaks
