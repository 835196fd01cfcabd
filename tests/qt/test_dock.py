"""Clicking through the real dock in a real viewer."""

import gc
import threading
import weakref
from collections import Counter

import numpy as np
import psutil
import pytest
from oracles import attributes, camera, noise, with_zarr
from qt.canvas import assert_canvas_shows
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_chucky import DemoCamera, Writer
from napari_chucky._controller.pace import Moment
from napari_chucky._qt.destruction import waiting_slots

FRAMES = camera((5, 48, 64))


def record(user, layer, frames=FRAMES):
    user.click("Record")
    for frame in frames:
        layer.data = frame


def type_in_cell(user, row, column, text):
    table = user["dimensions"]
    table.setCurrentCell(row, column)
    editor = table.indexWidget(table.currentIndex())
    editor.selectAll()
    user.qtbot.keyClicks(editor, text)
    return editor


def assert_closed_with(path, frames):
    assert attributes(path)["napari_chucky"]["complete"]
    np.testing.assert_array_equal(with_zarr(path), frames)


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("chucky")]


def test_the_demo_camera_fills_the_meters_and_the_viewer(user, viewer, path):
    user["fold_details"].click()
    user.click("Record")
    (preview,) = viewer.layers
    user.wait(lambda: preview.name == "Preview: run")
    # The preview can come before the polls that a rate takes.
    user.wait(lambda: np.size(user["throughput_plot"].rate_in.getData()[1]) > 1)
    assert user["throughput_plot"].rate_in.getData()[1].max() > 0
    assert "ms a frame" in user["stage_compress"].text()
    length_while_recording = preview.data.shape[0]
    assert not user["output"].isEnabled()
    for name in ("rate", "in", "out", "ratio"):
        assert float(user[f"reading_{name}"].text().split()[0].rstrip("×")) > 0
    stats = user.dock.controller.deck.stats
    assert user["reading_back_end"].text().lower() == stats.backend != ""
    assert user["backend_reason"].text() == stats.backend_reason
    assert user["backend_reason"].isVisible()
    user.wait(lambda: user.dock.controller.deck.stats.frames_in > length_while_recording)
    user.click("Stop")
    user.finish()

    stored = with_zarr(path)
    for frame, expected in zip(stored, DemoCamera().frames(threading.Event()), strict=False):
        assert np.array_equal(frame, expected.pixels)
    assert user["status"].text().startswith(f"Saved {len(stored):,} frames")
    assert preview.multiscale
    assert preview.data.shape[0] == len(stored) > length_while_recording
    assert viewer.dims.current_step[0] == len(stored) - 1
    assert user["output"].isEnabled()


def test_one_preview_layer_serves_recordings_of_any_rank(user, viewer, path):
    for name, shape in {"colour": (40, 50, 3), "volume": (3, 40, 50), "plain": (40, 50)}.items():
        layer, output = user.pick_layer(name, shape, np.uint8), path.with_name(name)
        user["output"].setText(str(output))
        frames = noise((2, *shape), "uint8")
        record(user, layer, frames)
        user.click("Stop")
        user.finish()
        stored = np.moveaxis(frames, -1, 1) if name == "colour" else frames
        assert_closed_with(output, stored)
        layer.visible = False
        assert np.ptp(viewer.screenshot(flash=False)[..., :3]) > 200
    preview = viewer.layers["Preview: plain"]
    assert_canvas_shows(viewer, frames[-1], layers=[preview])


def test_napari_has_no_units_to_warn_of_beside_a_plain_layer(user, viewer, monkeypatch):
    warnings = []
    monkeypatch.setattr("napari._vispy.canvas.show_warning", warnings.append)
    viewer.add_image(FRAMES[0])
    user["frames"].setText("1")
    for live in (False, True):
        user.dock.controller.set_live(live)
        user.wait(lambda live=live: ("Live view" in viewer.layers) == live)
        user.click("Record")
        user.finish()
    assert viewer.layers["Preview: run_002"].scale[-1] == pytest.approx(0.325)
    assert not warnings


def test_the_form_reaches_the_store(user, path, monkeypatch):
    layer = user.pick_layer()
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path.parent / "sub"))
    user["browse_output"].click()
    user["fold_axes"].click()
    user["codec"].setCurrentText("zstd")
    user["levels"].setCurrentText("3")
    user.qtbot.keyClick(type_in_cell(user, 1, 2, "0"), Qt.Key.Key_Return)
    user.wait(lambda: not user["record"].isEnabled())
    assert "chunks for 'y'" in user["status"].text()
    user["dimensions"].item(1, 2).setText("16")
    type_in_cell(user, 0, 1, "4")  # and not confirmed
    record(user, layer)
    user.finish()
    output = path.parent / "sub" / path.name
    assert_closed_with(output, FRAMES[:4])
    settings = attributes(output)["napari_chucky"]["settings"]
    assert (settings["codec"], settings["levels"], settings["chunks"]) == ("zstd", 3, {"y": 16})


def test_an_error_is_plain_text_that_does_not_widen_the_dock(user, path):
    name = "<b>live & <img src=x>" + "W" * 150
    layer, width = user.pick_layer(name), user.dock.minimumSizeHint().width()
    user.click("Record")
    user.wait(lambda: name in user["status"].text())
    layer.data = FRAMES[0, :8, :8]
    user.finish()
    assert user["status"].text().startswith("Recording stopped. Frame 0 is 8×8")
    assert user["status"].textFormat() == Qt.TextFormat.PlainText
    assert user["source"].currentText() == name
    assert user.dock.minimumSizeHint().width() == width <= 400
    assert user["record"].isEnabled()


def test_closing_the_dock_does_not_wait_and_still_saves_every_frame(user, path, monkeypatch):
    go_on, append = threading.Event(), Writer.append

    def stalled(*args, **kwargs):
        go_on.wait()
        append(*args, **kwargs)

    monkeypatch.setattr(Writer, "append", stalled)
    layer = user.pick_layer()
    try:
        record(user, layer)
        user.frame.hide()
        layer.data = FRAMES[0]  # a hidden dock records on
        user.frame.destroyOnClose()
        layer.data = FRAMES[1]
    finally:
        go_on.set()
    dock = weakref.ref(user.dock)
    del user.dock, user.frame
    user.wait(lambda: not our_threads())
    assert_closed_with(path, [*FRAMES, FRAMES[0]])
    gc.collect()
    assert dock() is None


def test_the_slot_for_a_docks_end_outlives_the_dock_and_then_goes(user):
    user.frame.destroyOnClose()
    slots, dock = set(waiting_slots), weakref.ref(user.dock)
    del user.dock, user.frame
    user.wait(lambda: (gc.collect(), dock())[1] is None)
    assert len(slots - waiting_slots) == 1


def test_a_closed_dock_works_when_it_is_docked_again(user, viewer, path):
    viewer.window.remove_dock_widget(user.dock)
    viewer.window.add_dock_widget(user.dock)
    user.wait(user.dock.isVisible)
    record(user, user.pick_layer())
    user.click("Stop")
    user.finish()
    assert_closed_with(path, FRAMES)


def test_closing_napari_returns_with_the_store_closed(user, viewer, path):
    record(user, user.pick_layer())
    viewer.close()
    assert_closed_with(path, FRAMES)


def test_record_and_stop_cycles_leak_nothing(user, viewer):
    layer, process = user.pick_layer(), psutil.Process()

    def after_cycles(count):
        for _ in range(count):
            record(user, layer)
            user.click("Stop")
            user.finish()
        user.wait(lambda: not our_threads())
        gc.collect()
        ours = [o for o in gc.get_objects() if "napari_chucky" in str(type(o).__module__)]
        return Counter(type(o) for o in ours if not isinstance(o, Moment)), {
            "files": len(process.open_files()),
            "widgets": len(QApplication.allWidgets()),
            "layers": len(viewer.layers),
            "listeners": len(layer.events.data.callbacks),
        }

    (objects, handles), (objects_later, handles_later) = after_cycles(2), after_cycles(5)
    assert handles == handles_later
    # A count can differ by a tile or so, with when napari painted. A leak adds one each cycle.
    assert [kind for kind, more in (objects_later - objects).items() if more >= 5] == []
