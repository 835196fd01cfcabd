"""The folded sections, in a real viewer."""

from functools import partial

import numpy as np
from oracles import attributes, camera, with_zarr
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QAbstractButton, QApplication, QComboBox, QFileDialog, QLineEdit, QSlider

from napari_chucky import Settings, tune
from napari_chucky._controller.fields import ALL_FIELDS, FIELDS
from napari_chucky._controller.memory import presets_folder

FRAME = camera((48, 64))
FOLDS = ("details", "axes", "chunks", "tune", "pyramid", "more", "presets")


def test_tuning_by_eye_and_by_a_click_on_the_plot(user, viewer, monkeypatch):
    monkeypatch.setattr("napari_chucky._controller.bench.tune", partial(tune, seconds=0.5))
    user.pick_layer().data = FRAME
    bench = user.dock.controller.bench
    user["fold_chunks"].click()
    user["frame_rate"].setText("10")
    user["chunk_depth"].setValue(0)
    user.qtbot.keyClick(user["chunk_edge"], Qt.Key.Key_Home)
    assert user["cost_chunk"].text().startswith("512 B")
    user.wait(lambda: "× smaller" in user["trial"].text())
    user["grid"].click()
    user.wait(lambda: not viewer.layers[-1].visible)
    user["chunk_edge"].setValue(1)  # fewer lines than it had when it was hidden
    user["grid"].click()
    user.wait(lambda: viewer.layers[-1].visible)
    viewer.layers[-1].visible = False
    user.wait(lambda: not user["grid"].isChecked())
    user["fold_chunks"].click()

    user["fold_tune"].click()
    user["auto_tune"].click()
    assert user["auto_tune"].text() == "Cancel"
    user["auto_tune"].click()
    assert user["auto_tune"].text() == "Auto-tune"
    user["codec"].setCurrentText("none")
    user["auto_tune"].click()
    user.finish()
    plot, plain = user["candidate_plot"], bench.tuning.result.candidates[0]
    assert np.isclose(10 ** plot.camera.value() * 1e6, 10 * FRAME.nbytes)
    user["codec"].setCurrentText("lz4")
    plot.view.grab()
    spot = QPointF(np.log10(plain.bytes_per_second / 1e6), plain.compression_ratio)
    at = plot.view.mapFromScene(plot.item.vb.mapViewToScene(spot))
    user.qtbot.mouseClick(plot.view.viewport(), Qt.MouseButton.LeftButton, pos=at)
    assert bench.applied is not None
    assert user["codec"].currentText() == bench.applied.settings.codec
    assert "chunks" in user["candidate_read_a_plane"].text()


def test_every_section_fits_and_every_control_has_a_tooltip(user, viewer):
    user.pick_layer().data = FRAME
    assert not any(user[name].isVisible() for name in FIELDS)
    for name in FOLDS:
        user[f"fold_{name}"].click()
    user.wait(user["reducer_max"].isVisible)
    assert all(user[name].isVisible() for name in FIELDS)
    user.finish()  # the sections above it have all their results
    for _ in range(2):
        user["fold_presets"].click()
    user.wait(lambda: not user["copy_python"].visibleRegion().isEmpty())  # it scrolls there
    assert all(isinstance(user[name], QLineEdit | QComboBox | QSlider) for name in ALL_FIELDS)
    user["reducer_max"].click()
    assert user["reducer"].currentText() == "max"
    assert user["sections"].widget().minimumSizeHint().width() <= 370
    assert user.dock.minimumSizeHint().height() <= 400
    for kind in (QAbstractButton, QComboBox, QLineEdit, QSlider):
        named = [each for each in user.dock.findChildren(kind) if each.objectName()]
        assert [w.objectName() for w in named if w.isVisible() and not w.toolTip()] == []

    user["memory_bytes"].setText("lots")
    assert user["memory_bytes_error"].isVisible()
    assert "'lots' is not a size" in user["memory_bytes_error"].text()
    assert not user["record"].isEnabled()
    assert "Memory" in user["record"].toolTip()


def test_a_lossy_preset_from_shortcut_to_summary(user, viewer, path, monkeypatch):
    layer, opened = user.pick_layer(), []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    monkeypatch.setattr(QFileDialog, "exec", lambda _: 1)
    monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [presets_folder() / "small.toml"])
    user["max_error"].setText("2")
    user["save_preset"].click()
    user["defaults"].click()
    assert user.dock.controller.setup.settings == Settings()
    assert not user["lossy"].isVisible()
    user["presets"].setCurrentText("small")
    assert (user["record"].text(), user["max_error"].text()) == ("Record (lossy)", "2")
    assert user["lossy"].isVisible()
    user["copy_python"].click()
    assert "Settings(max_error=2)" in QApplication.clipboard().text()

    user["dimensions"].item(0, 1).setText("2")
    window = user.dock.window()
    window.activateWindow()
    user.wait(window.isActiveWindow)
    keys = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.ShiftModifier
    user.qtbot.keyClick(window, Qt.Key.Key_R, keys)
    layer.data = FRAME
    user.wait(lambda: user["time_left"].text().startswith("1 of 2 frames"))
    assert user["progress"].value() == 500
    layer.data = FRAME
    user.finish()
    assert "lossy to within 2" in user["status"].text()
    assert attributes(path)["napari_chucky"]["settings"]["max_error"] == 2
    for name in ("verify", "open", "show_in_folder"):
        user[name].click()
    user.finish()
    assert user["verdict"].text().startswith("Verified")
    np.testing.assert_array_equal(viewer.layers["run"].data[0], with_zarr(path))
    assert path.parent.samefile(opened[0].toLocalFile())
