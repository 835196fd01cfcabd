"""Recording through the controller, with a viewer model and no window."""

import errno
import gc
import os
import sys
import threading

import numpy as np
import pytest
import tifffile
from oracles import attributes, camera, with_zarr

from napari_chucky import Recorder, Writer
from napari_chucky._controller.choices import DEMO, FILE
from napari_chucky._paths import get_config_directory
from napari_chucky._writer import opening
from napari_chucky._writer.sinks.filesystem import FolderSink

FRAMES = camera((5, 48, 64))


def record(controller, layer, frames=FRAMES):
    controller.record()
    for frame in frames:
        layer.data = frame


def labels(controller):
    return [choice.label for choice in controller.sources.choices]


def test_every_frame_between_record_and_stop_is_saved(controller, live, until, path):
    record(controller, live)
    controller.stop()
    live.data = FRAMES[0]
    until()
    np.testing.assert_array_equal(with_zarr(path), FRAMES)
    assert attributes(path)["napari_chucky"]["complete"]
    assert controller.status.tone == "good"
    assert controller.status.text.startswith("Saved 5 frames")
    assert controller.status.text.endswith(str(path))


def test_a_disk_that_hangs_holds_up_no_call_and_loses_no_frame(
    controller, live, until, path, monkeypatch
):
    answer, lexists = threading.Event(), os.path.lexists

    def hanging(name):
        assert threading.current_thread() is not threading.main_thread()
        answer.wait()
        return lexists(name)

    until(lambda: not controller.warming.busy)
    reused = np.empty_like(FRAMES[0])
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "lexists", hanging)
        try:
            controller.record()
            for frame in FRAMES:
                reused[:] = frame
                live.data = reused
            controller.poll()
            assert controller.status.text == "Starting…"
            controller.stop()
            assert not controller.can_toggle
        finally:
            answer.set()
        until()
    np.testing.assert_array_equal(with_zarr(path), FRAMES)


def test_a_click_before_the_kernels_are_ready_says_so_and_loses_no_frame(
    controller, live, until, path, monkeypatch
):
    until(lambda: not controller.warming.busy)
    compiled, choose, threads = threading.Event(), opening.choose, []

    def compiling(*args):
        threads.append(threading.current_thread().name)
        compiled.wait()
        return choose(*args)

    usual = sys.getswitchinterval()
    monkeypatch.setattr(opening, "choose", compiling)
    try:
        controller.set_field("reducer", "max")
        until(lambda: threads)
        assert threads == ["chucky-warm-up"]
        record(controller, live)
        controller.poll()
        assert controller.status.text.startswith("Getting ready")
    finally:
        compiled.set()
    controller.stop()
    until(lambda: not (controller.busy or controller.warming.busy))
    np.testing.assert_array_equal(with_zarr(path), FRAMES)
    assert (sys.getswitchinterval(), gc.get_freeze_count()) == (pytest.approx(usual, 0.01), 0)


def test_beside_a_layer_with_no_units_the_preview_has_none_to_clash(controller, viewer, until):
    controller.set_field("frames", "1")
    controller.record()
    until()
    (preview,) = viewer.layers
    assert str(preview.units[-1]) == "micrometer"
    viewer.add_image(FRAMES[0])
    controller.poll()
    for _ in range(2):
        assert list(map(str, viewer.layers.units)) == ["second", "pixel", "pixel"]
        assert preview.scale[-1] == pytest.approx(0.325)
        controller.record()
        until()


def test_a_size_for_the_first_axis_stops_by_itself(controller, live, until, path):
    controller.edit(0, "size", "3")
    record(controller, live)
    until()
    np.testing.assert_array_equal(with_zarr(path), FRAMES[:3])


def test_a_path_in_use_is_left_alone(controller, live, until, path):
    for frames in (FRAMES[:2], FRAMES[2:]):
        record(controller, live, frames)
        controller.stop()
        until()
    np.testing.assert_array_equal(with_zarr(path), FRAMES[:2])
    np.testing.assert_array_equal(with_zarr(path.with_name("run_002.ome.zarr")), FRAMES[2:])
    assert controller.status.text.endswith("run_002.ome.zarr")


def test_an_output_that_cannot_be_made_gives_cause_and_remedy(controller, live, until, path):
    (file := path.with_name("notes.txt")).write_text("mine")
    controller.set_output(str(file / "run.ome.zarr"))
    controller.poll()
    listeners = len(live.events.data.callbacks)
    record(controller, live)
    until()
    status = controller.status
    assert status.tone == "error"
    assert status.text.startswith("Could not start.")
    assert "notes.txt" in status.text
    assert "resume" not in status.text
    assert file.read_text() == "mine"
    assert len(live.events.data.callbacks) == listeners
    assert controller.can_toggle


def test_a_frame_of_another_shape_stops_and_keeps_the_rest(controller, live, until, path):
    record(controller, live, [*FRAMES, np.zeros((8, 8), np.uint16)])
    until()
    assert controller.status.tone == "error"
    assert "Frame 5 is 8×8, but this recording is 48×64" in controller.status.text
    np.testing.assert_array_equal(with_zarr(path), FRAMES)
    assert [row[1].text for row in controller.setup.rows] == ["", "8", "8"]


def test_a_full_disk_is_one_message(controller, live, until, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(FolderSink, "create", full)
    record(controller, live)
    controller.stop()
    until()
    assert controller.status.tone == "error"
    assert controller.status.text.count("No space left on device") == 1
    assert "Free some space" in controller.status.text


def test_falling_behind_and_dropped_frames_are_told(
    controller, viewer, live, until, path, monkeypatch
):
    go_on, append = threading.Event(), Writer.append

    def stalled(*args, **kwargs):
        go_on.wait()
        append(*args, **kwargs)

    def with_room_for_two(*args, **kwargs):
        return Recorder(*args, **kwargs, backlog_bytes=2 * FRAMES[0].nbytes, when_full="drop")

    monkeypatch.setattr(Writer, "append", stalled)
    monkeypatch.setattr("napari_chucky._controller.take.Recorder", with_room_for_two)
    try:
        record(controller, live)
        until(lambda: "Falling behind" in controller.status.text)
        assert controller.status.text.startswith("Dropped 3 frames.")
        assert (controller.deck.readings["Dropped"], controller.deck.stats.backlog_fill) == ("3", 1)
    finally:
        go_on.set()
    controller.stop()
    until()
    assert controller.status.text.startswith("Dropped 3 frames. Saved 2 frames")
    assert controller.status.tone == "warning"
    np.testing.assert_array_equal(with_zarr(path)[:2], FRAMES[:2])
    caption = viewer.canvas.overlays.text
    assert (caption.visible, caption.text) == (True, "Dropped")
    viewer.dims.set_current_step(0, 1)
    controller.poll()
    assert not caption.visible


def test_a_silent_layer_is_no_success(controller, viewer, live, until):
    controller.record()
    until(lambda: "Waiting for the first frame from layer 'live'" in controller.status.text)
    controller.stop()
    until()
    assert controller.status.tone == "warning"
    assert controller.status.text.startswith("No frame came")
    assert [layer for layer in viewer.layers if layer.visible] == [live]


def test_removing_the_layer_ends_its_recording(controller, viewer, live, until, path):
    record(controller, live)
    viewer.layers.remove(live)
    until()
    np.testing.assert_array_equal(with_zarr(path), FRAMES)
    assert controller.status.text.startswith("The layer was removed. Saved 5 frames")
    assert controller.sources.choice == DEMO


def test_the_choices_follow_the_image_layers(controller, viewer, live, until):
    viewer.add_points()
    live.name = "camera"
    record(controller, live)
    controller.stop()
    until()
    assert len(viewer.layers) == 3  # with the preview
    assert labels(controller)[:3] == ["Demo camera", "camera", "TIFF file"]
    assert controller.sources.choice.layer is live


def test_a_tiff_is_replayed_once(controller, until, path):
    tifffile.imwrite(file := path.with_name("in.tif"), FRAMES)
    controller.pick(FILE)
    assert controller.problem == "Choose the TIFF file to replay."
    controller.set_file(str(file))
    until()
    controller.record()
    until()
    np.testing.assert_array_equal(with_zarr(path).reshape(FRAMES.shape), FRAMES)


@pytest.mark.parametrize("content", [None, b"not a TIFF"])
def test_a_bad_file_disables_record(controller, until, path, content):
    file = path.with_name("in.tif")
    if content:
        file.write_bytes(content)
    controller.pick(FILE)
    controller.set_file(str(file))
    until()
    controller.record()
    assert not controller.can_toggle
    assert not controller.recording
    assert str(file) in controller.status.text


def test_a_blank_output_disables_record(controller):
    controller.set_output("  ")
    assert not controller.can_toggle
    assert controller.status.text == "Choose where to save the recording."


def test_a_finished_recording_can_be_verified_and_opened(controller, viewer, live, until, path):
    record(controller, live)
    controller.stop()
    until()
    finished = controller.deck.finished
    finished.verify_or_cancel()
    finished.open()
    until()
    assert finished.status.text.startswith("Verified: all 1 chunk")
    np.testing.assert_array_equal(viewer.layers["run"].data[0], FRAMES)
    (shard,) = (file for file in (path / "0" / "c").rglob("*") if file.is_file())
    shard.write_bytes(b"\xff" * 64 + shard.read_bytes()[64:])
    finished.verify_or_cancel()
    until()
    assert finished.status.text.startswith("Damaged: 5 frames.")


def test_a_viewer_that_fails_does_not_keep_record_from_starting(
    controller, viewer, live, until, path, caplog
):
    def refuse(_event):
        viewer.layers.events.inserting.disconnect(refuse)
        raise RuntimeError("no more layers")

    viewer.layers.events.inserting.connect(refuse)
    record(controller, live)
    controller.stop()
    until()
    assert "no more layers" in caplog.text
    np.testing.assert_array_equal(with_zarr(path), FRAMES)
    np.testing.assert_array_equal(viewer.layers["Preview: run"].data[0], FRAMES)


def test_a_bucket_is_recorded_to_and_previewed(controller, viewer, live, until, s3):
    Writer(s3.url).close()
    controller.set_output(s3.url)
    record(controller, live)
    controller.stop()
    until()
    s3.key = s3.key.replace("run.", "run_002.")
    np.testing.assert_array_equal(with_zarr(s3.download()), FRAMES)
    assert controller.status.text.endswith(f"s3://lab/{s3.key}")
    preview = viewer.layers["Preview: run_002"]
    np.testing.assert_array_equal(np.asarray(preview.data[0][4]), FRAMES[4])
    controller.deck.finished.open()
    until(lambda: "run_002" in viewer.layers)


def test_an_output_with_a_password_is_refused_and_not_remembered(controller, live):
    controller.set_output("s3://id:hunter2@lab/run.ome.zarr")
    assert "no credentials" in controller.problem
    controller.close(wait=True)
    assert "hunter2" not in (get_config_directory() / "dock.json").read_text()
