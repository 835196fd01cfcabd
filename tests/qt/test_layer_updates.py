"""Recording a layer of a real viewer, for each way in which a producer updates it."""

import sys
import threading
from contextlib import nullcontext

import dask.array
import numpy as np
import pytest
import zarr
from napari.layers import Image
from napari.settings import get_settings
from oracles import with_zarr
from qtpy.QtCore import QTimer
from recorder.cameras import FRAME_BYTES, SHAPE, until
from recorder.conftest import disk_ready  # noqa: F401

from napari_chucky import LayerSource, LiveView, Recorder, info
from napari_chucky._controller.pace import LayerRate


@pytest.fixture
def layer(viewer):
    return viewer.add_image(np.zeros(SHAPE, "uint16"), name="live", contrast_limits=(0, 9))


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr("napari_chucky._sources.layer.POLL_SECONDS", 0.02)
    monkeypatch.setattr("napari_chucky._sources.layer.REFRESH_TIMEOUT_SECONDS", 0.1)


def assign_frames(layer, values):
    for value in values:
        layer.data = np.full(SHAPE, value, "uint16")


def write_in_place(layer, values):
    for value in values:
        layer.data[:] = value
        layer.refresh()


def read_values(path):
    """Return the value of each frame, which must be uniform."""
    frames = with_zarr(path).reshape(info(path).shape[0], -1)
    assert (frames == frames[:, :1]).all()
    return frames[:, 0].tolist()


@pytest.mark.parametrize("is_async", [False, True])
def test_refresh_after_write_in_place_is_one_frame(qtbot, viewer, path, is_async):
    get_settings().experimental.async_ = is_async
    layer = viewer.add_image(np.zeros((3, *SHAPE), "uint16"))
    with Recorder(layer, path) as recorder:
        for value in range(1, 6):
            write_in_place(layer, [value])
            qtbot.waitUntil(lambda: layer.loaded)
    assert (read_values(path), recorder.message) == ([1, 2, 3, 4, 5], "")


def test_refresh_from_qt_timer_is_recorded(qtbot, layer, path):
    with Recorder(layer, path) as recorder:
        layer.data[:] = 4
        QTimer.singleShot(0, layer.refresh)
        qtbot.waitUntil(lambda: recorder.stats.frames_in == 1)
    assert read_values(path) == [4]


def test_update_with_several_notifications_is_one_frame(layer, path):
    source = LayerSource(layer)
    with Recorder(source, path):
        for _ in range(2):
            assign_frames(layer, [1])
            layer.refresh()
        for _ in range(2):
            write_in_place(layer, [2])
            source.push()
        for _ in range(2):
            write_in_place(layer, [3])
            layer.data = layer.data
        layer.data[:] = 4
        source.push()
        layer.refresh()
    assert read_values(path) == [1, 1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize("is_async", [False, True])
def test_view_changes_never_record_partly_written_frame(qtbot, viewer, path, is_async):
    get_settings().experimental.async_ = is_async
    volume = np.zeros((4, 64, 64), "uint16")
    layer = viewer.add_image([volume, volume[:, ::2, ::2]], multiscale=True)
    with Recorder(layer, path):
        for index in range(4):
            volume[index] = 7
            viewer.dims.set_current_step(0, index)
            viewer.scene.camera.zoom *= 2
            layer.scale, layer.gamma = (1, index + 1, index + 1), 1 + index / 10
            layer.visible = False
            layer.visible = True
            qtbot.waitUntil(lambda: layer.loaded)
            viewer.screenshot(flash=False)
        layer.refresh()
    assert read_values(path) == [7]


def test_painting_and_undoing_labels_are_frames(viewer, path):
    layer = viewer.add_labels(np.zeros(SHAPE, "uint8"))
    with Recorder(layer, path):
        layer.fill((0, 0), 3)
        layer.contour = 1
        layer.undo()
    assert read_values(path) == [3, 0]


def test_zarr_layer_written_in_place_is_recorded(viewer, path):
    layer = viewer.add_image(zarr.zeros(SHAPE, dtype="uint16"))
    with Recorder(layer, path):
        write_in_place(layer, [1, 2, 2, 3])
    assert read_values(path) == [1, 2, 3]


def test_assignment_overtaken_by_another_thread_keeps_its_frame(layer, path):
    """napari emits `set_data` between storing the array and emitting `data`."""

    def overtake():
        layer.events.set_data.disconnect(overtake)
        layer.refresh()
        with layer.events.set_data.blocker(), layer.events.thumbnail.blocker():  # both draw
            other = threading.Thread(target=assign_frames, args=[layer, [2]])
            other.start()
            other.join()

    with Recorder(layer, path):
        layer.events.set_data.connect(overtake)
        assign_frames(layer, [1])
        layer.refresh()
    assert read_values(path) == [2, 1]


def test_two_threads_lose_and_repeat_no_frame(path):
    layer, interval = Image(np.zeros(SHAPE, "uint16")), sys.getswitchinterval()

    def produce(values):
        for value in values:
            assign_frames(layer, [value])
            layer.refresh()

    threads = [threading.Thread(target=produce, args=[range(n, 301, 2)]) for n in (1, 2)]
    with Recorder(layer, path) as recorder:
        sys.setswitchinterval(1e-5)
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            sys.setswitchinterval(interval)
    assert (sorted(read_values(path)), recorder.message) == (list(range(1, 301)), "")


@pytest.mark.parametrize("is_live_view", [False, True])
def test_full_backlog_blocks_producer(layer, path, disk_ready, caplog, is_live_view):  # noqa: F811
    def release_disk():
        until(lambda: "Backpressure" in caplog.text)
        observed.extend([recorder.state, recorder.message, recorder.stats.frames_in])
        disk_ready.set()

    observed, observer = [], threading.Thread(target=release_disk)
    with (
        LiveView(layer, ring_bytes=FRAME_BYTES) if is_live_view else nullcontext(layer) as source,
        Recorder(source, path, backlog_bytes=4 * FRAME_BYTES) as recorder,
    ):
        observer.start()
        assign_frames(layer, range(1, 31))
        observer.join()
    state, message, frame_count = observed
    assert (state, frame_count) == ("falling behind", 4)
    assert "layer 'live' waits for the writer" in message
    assert (read_values(path), info(path).dropped) == (list(range(1, 31)), 0)


def test_hidden_layer_written_in_place_warns_during_and_after(layer, path, caplog, short_timeouts):
    with Recorder(layer, path) as recorder:
        layer.visible = False
        write_in_place(layer, [1, 2])
        until(lambda: recorder.state == "stalled")
        assert "while hidden" in recorder.message
        layer.visible = True
        write_in_place(layer, [3])
        assert recorder.state == "keeping up"
    assert "Keep the layer visible" in recorder.message
    assert (caplog.text.count(recorder.message), read_values(path)) == (1, [3])


@pytest.mark.parametrize("is_shown_again", [False, True])
def test_brief_loss_on_hidden_layer_is_reported(layer, path, caplog, is_shown_again):
    with Recorder(layer, path) as recorder:
        layer.visible = False
        write_in_place(layer, [1])
        layer.visible = is_shown_again
        write_in_place(layer, [2])
    assert "while hidden" in recorder.message
    assert recorder.message in caplog.text


def test_hidden_layer_that_is_assigned_gives_no_warning(qtbot, layer, path, caplog, short_timeouts):
    layer.visible = False
    with Recorder(layer, path) as recorder:
        assign_frames(layer, [1, 1])
        qtbot.wait(300)
        layer.visible = True
    assert (read_values(path), recorder.message, caplog.text) == ([1, 1], "", "")


def test_write_without_refresh_warns_until_next_frame(layer, path, short_timeouts):
    with Recorder(layer, path) as recorder:
        layer.data[:] = 1
        until(lambda: "Call layer.refresh()" in recorder.message)
        layer.refresh()
    assert (read_values(path), recorder.message) == ([1], "")


def test_empty_recording_of_changed_layer_names_the_remedy(layer, path):
    with Recorder(layer, path) as recorder:
        layer.data[:] = 1
    assert "Call layer.refresh()" in recorder.message


def test_hidden_lazy_layer_warns_without_being_read(viewer, path, short_timeouts):
    reads = []
    lazy = dask.array.zeros(SHAPE).map_blocks(lambda block: reads.append(1) or block, dtype=float)
    layer = viewer.add_image(lazy, visible=False, contrast_limits=(0, 1))
    reads.clear()
    with Recorder(layer, path) as recorder:
        until(lambda: "is hidden" in recorder.message)
    assert not reads


def test_frame_rate_counts_each_update_once(layer):
    rate = LayerRate()
    rate.watch(layer)
    assign_frames(layer, [1])
    layer.refresh()
    write_in_place(layer, [2, 3])
    layer.scale = (2, 2)
    assert rate.ticks == 3


def test_dock_records_in_place_frames_and_reports_hidden_layer(user, path):
    layer = user.pick_layer(shape=SHAPE)
    user.click("Record")
    write_in_place(layer, [1, 2])
    layer.visible = False
    write_in_place(layer, [3])
    user.wait(lambda: "Keep the layer visible" in user["status"].text())
    layer.visible = True
    write_in_place(layer, [4])
    user.click("Stop")
    user.finish()
    assert "Saved 3 frames" in user["status"].text()
    assert "while hidden" in user["status"].text()
    assert read_values(path) == [1, 2, 4]


def test_dock_shows_backpressure(user, path, disk_ready, monkeypatch):  # noqa: F811
    monkeypatch.setattr(
        "napari_chucky._recorder.recorder.default_backlog_bytes", lambda job: 4 * FRAME_BYTES
    )
    layer = user.pick_layer(shape=SHAPE)
    user.click("Record")
    user.wait(lambda: "Waiting for the first frame" in user["status"].text())
    threading.Timer(0.5, disk_ready.set).start()
    assign_frames(layer, range(1, 11))
    user.wait(lambda: "Backpressure" in user["status"].text())
    assert user["status"].text().startswith("Falling behind")
    user.click("Stop")
    user.finish()
    assert read_values(path) == list(range(1, 11))


def test_reloading_the_preview_adds_no_frame(user, viewer, path):
    layer = user.pick_layer(shape=SHAPE)
    user.click("Record")
    assign_frames(layer, [1])
    user.wait(lambda: viewer.layers[-1].name == "Preview: run")
    preview, delivered = viewer.layers[-1], []
    unsubscribe = LayerSource(preview).subscribe(delivered.append, delivered.append)
    assign_frames(layer, [2, 3])
    user.wait(lambda: preview.data.shape[0] == 3)
    user.click("Stop")
    user.finish()
    unsubscribe()
    assert (delivered, read_values(path)) == ([], [1, 2, 3])
