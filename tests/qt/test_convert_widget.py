import threading

import numpy as np
import tifffile
from oracles import camera, read
from qtpy.QtWidgets import QWidget

from napari_chucky._convert import conversion


def test_convert_fail_and_cancel(qtbot, viewer, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "in.tif", pixels := camera((5, 20, 30)))
    _, widget = viewer.window.add_plugin_dock_widget("napari-chucky", "Convert")
    button, status = (widget.findChild(QWidget, name) for name in ("convert", "status"))

    def finished():
        qtbot.waitUntil(lambda: button.text() == "Convert", timeout=120_000)
        return status.text()

    widget.findChild(QWidget, "input").setText(str(tmp_path / "in.tif"))
    button.click()
    assert "ratio:" in finished()
    np.testing.assert_array_equal(read(tmp_path / "in.ome.zarr"), pixels)
    button.click()
    assert "already exists" in finished()

    clicked = threading.Event()
    monkeypatch.setattr(conversion, "check_input", lambda *_: clicked.wait())
    widget.findChild(QWidget, "output").setText(str(tmp_path / "out.h5"))
    button.click()
    button.click()
    clicked.set()
    assert finished() == "Cancelled. Nothing was written."
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.ome.zarr", "in.tif"]
