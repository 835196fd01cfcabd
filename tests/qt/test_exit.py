"""Ending the `napari-chucky` process in mid-recording."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from oracles import attributes, with_zarr

SCRIPT = """
import os, signal, sys

import napari, numpy as np
from napari.settings import get_settings
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from napari_chucky._qt import launch


def record_and_end():
    viewer = napari.current_viewer()
    (dock,) = viewer.window.dock_widgets.values()
    layer = viewer.add_image(np.zeros((32, 32), np.uint16), name="live")
    dock.findChild(QWidget, "source").setCurrentText("live")
    dock.findChild(QWidget, "output").setText(sys.argv[1])
    dock.findChild(QWidget, "record").click()
    for value in range(1, 21):
        layer.data = np.full((32, 32), value, np.uint16)
    if sys.argv[2] == "window":
        get_settings().application.confirm_close_window = False
        QTimer.singleShot(0, lambda: dock.window().windowHandle().close())
    else:
        os.kill(os.getpid(), getattr(signal, sys.argv[2]))


run = napari.run
napari.run = lambda: (QTimer.singleShot(0, record_and_end), run())
launch.main()
"""


@pytest.mark.parametrize("ending", ["window", "SIGINT", "SIGTERM"])
def test_every_frame_is_saved_and_the_store_is_closed(path, tmp_path, monkeypatch, ending):
    if ending != "window" and sys.platform == "win32":
        pytest.skip("Windows cannot deliver a signal that a process may handle")
    monkeypatch.setenv("NAPARI_CONFIG", str(tmp_path / "napari.yaml"))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, path, ending], capture_output=True, text=True, timeout=150
    )
    exits = {"window": 0, "SIGINT": -signal.SIGINT, "SIGTERM": 128 + signal.SIGTERM}
    assert done.returncode == exits[ending], done.stderr
    assert attributes(path)["napari_chucky"]["complete"]
    frames = np.broadcast_to(np.arange(1, 21)[:, None, None], (20, 32, 32))
    np.testing.assert_array_equal(with_zarr(path), frames)
