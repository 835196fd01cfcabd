"""The preview against a real writer whose commits the test makes."""

import copy
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from napari.settings import get_settings
from oracles import camera, halve, noise, with_zarr
from qt.canvas import assert_canvas_shows

from napari_chucky import Axis, Settings, Writer
from napari_chucky._controller.preview import WAITING, Preview
from napari_chucky._controller.stage import is_preview
from napari_chucky._sources.layer import LayerSource
from napari_chucky._store.levels import Levels

PLANE = [Axis("y", 24, scale=0.5, unit="um"), Axis("x", 32, scale=0.5, unit="um")]
BLOCK_SIZE = 32
LARGE_PLANE = [Axis("y", 24 * BLOCK_SIZE), Axis("x", 32 * BLOCK_SIZE)]
SMALL_CHUNKS = {"y": 64, "x": 64}

# Replaces the `ViewerModel` with a viewer that has a window, and so a canvas to capture.
with_window = pytest.mark.parametrize("viewer", ["window"], indirect=True)


class Run:
    def __init__(self, viewer, writer, path, live):
        self.viewer, self.writer, self.path = viewer, writer, path
        self.running = True
        self.preview = Preview(viewer, writer.layout, live)

    def commit(self, frames):
        for frame in frames:
            self.writer.append(frame)
        self.writer.flush()
        self.settle(running=True)

    def close(self):
        self.writer.close()
        self.settle(running=False)

    def assert_shows(self, *planes):
        self.wait_for_tiles()
        assert_canvas_shows(self.viewer, *planes)

    def wait_for_tiles(self):
        """Draw the canvas, which selects the level and the tiles, and wait until they are read."""
        self.viewer.screenshot(flash=False)
        self.settle(self.running)

    def settle(self, running):
        self.running = running
        while True:
            self.preview.poll(self.path, self.writer.stats, running)
            if not self.preview.busy:
                return
            time.sleep(0.001)


@pytest.fixture
def viewer(viewer, request):
    if getattr(request, "param", None) == "window":
        return request.getfixturevalue("make_napari_viewer")(show=True)
    return viewer


@pytest.fixture
def reader_threads(monkeypatch):
    """The thread of each read from the store."""
    threads, read = [], Levels.read

    def record_thread_and_read(*args):
        threads.append(threading.current_thread())
        return read(*args)

    monkeypatch.setattr(Levels, "read", record_thread_and_read)
    return threads


@pytest.fixture
def start(viewer, tmp_path):
    def start(*outer, dtype="uint16", live=None, name="run", plane=PLANE, **settings):
        path = tmp_path / f"{name}.ome.zarr"
        axes = [*(outer or [Axis("t")]), *plane]
        writer = Writer(path, axes, dtype, Settings(**{"levels": 2, **settings}))
        return Run(viewer, writers.enter_context(writer), path, live)

    with ExitStack() as writers:
        yield start


def enlarge_frames(frames):
    """Repeat each pixel to fill `LARGE_PLANE`, so that every level displays the same image."""
    return frames.repeat(BLOCK_SIZE, axis=-2).repeat(BLOCK_SIZE, axis=-1)


def get_view_state(viewer):
    camera_model = viewer.scene.camera
    layer_states = [
        (layer.visible, layer.data_level, layer.locked_data_level, tuple(layer.contrast_limits))
        for layer in viewer.layers
    ]
    return camera_model.center, camera_model.zoom, viewer.dims.point, layer_states


def halved(frames):
    return halve(frames, {frames.ndim - 2, frames.ndim - 1})[0]


@with_window
def test_it_grows_and_shows_the_newest_frame_without_reading_on_this_thread(
    viewer, start, reader_threads
):
    frames, run = camera((9, 24, 32)), start(Axis("t", scale=2, unit="s"))
    run.assert_shows(np.zeros((24, 32)))
    for stop in (3, 6, 9):
        run.commit(frames[stop - 3 : stop])
        (layer,) = viewer.layers
        assert layer.data.shapes == ((stop, 24, 32), (stop, 12, 16))
        assert viewer.dims.current_step[0] == stop - 1
        run.assert_shows(frames[stop - 1])
    assert reader_threads
    assert threading.current_thread() not in reader_threads
    assert (layer.name, list(layer.scale)) == ("Preview: run", [2, 0.5, 0.5])
    assert [str(unit) for unit in layer.units] == ["second", "micrometer", "micrometer"]
    np.testing.assert_array_equal(layer.data[0], frames)
    np.testing.assert_array_equal(layer.data[0][-1, ::2, 5], frames[-1, ::2, 5])


def test_the_slider_reaches_the_last_frame_whatever_the_step(viewer, start):
    step = 1 / 30
    length = next(n for n in range(2, 200) if int((n - 1) * step / step) < n - 1)
    start(Axis("t", scale=step, unit="s")).commit(camera((length, 24, 32)))
    assert (viewer.dims.nsteps[0], viewer.dims.current_step[0]) == (length, length - 1)


@with_window
def test_it_stays_where_the_user_put_the_slider_and_the_level(viewer, start):
    frames, run = camera((9, 24, 32)), start()
    run.commit(frames[:3])
    (layer,) = viewer.layers
    layer.locked_data_level, layer.contrast_limits = 0, (5, 50)
    viewer.dims.set_current_step(0, 1)
    run.commit(frames[3:6])
    run.assert_shows(frames[1])
    viewer.dims.set_current_step(0, 5)
    run.commit(frames[6:])
    run.assert_shows(frames[8])
    assert list(layer.contrast_limits) == [5, 50]


@pytest.mark.parametrize(
    ("outer", "settings"),
    [
        ([Axis("t"), Axis("z", 3)], {"downsample": "zyx"}),
        ([Axis("t"), Axis("z", 3)], {"chunks": {"t": 2, "z": 2}, "codec": "none"}),
        ([Axis("t")], {"downsample": "tyx", "chunks": {"t": 4}, "levels": 3}),
        ([Axis("t"), Axis("a", 2), Axis("b", 2)], {}),
    ],
    ids=["z halved", "deep chunks", "t halved", "not ome"],
)
def test_no_pixel_that_it_offers_differs_from_the_finished_store(viewer, start, outer, settings):
    run, seen = start(*outer, **settings), []
    for frame in camera((10, 24, 32)):
        run.commit([frame])
        if (layer := viewer.layers[0]).name != WAITING:
            seen.append([np.array(level) for level in layer.data])
    run.close()
    final = [with_zarr(run.path, n) for n in range(len(run.writer.layout.levels))]
    assert len({len(levels[0]) for levels in seen}) > 1
    for levels in seen:
        for level, whole in zip(levels, final, strict=True):
            np.testing.assert_array_equal(level, whole[: len(level)])
    for level, whole in zip(viewer.layers[0].data, final, strict=True):
        np.testing.assert_array_equal(level, whole)


@with_window
def test_each_channel_has_a_layer_with_its_name_and_color(viewer, start):
    frames = camera((4, 24, 32))
    run = start(Axis("t"), Axis("c", labels=["DAPI", "GFP"], colors=["blue", "12AB34"]))
    run.commit(frames)
    dapi, gfp = viewer.layers
    assert (dapi.name, gfp.name) == ("DAPI (Preview: run)", "GFP (Preview: run)")
    assert (dapi.colormap.name, gfp.colormap.name) == ("blue", "#12AB34")
    np.testing.assert_array_equal(dapi.data[0], frames[::2])
    run.assert_shows(frames[2], frames[3])


@pytest.mark.parametrize("dtype", ["uint16", "int8", "float32", "bool"])
def test_contrast_comes_from_the_first_frame_that_is_not_blank(viewer, start, dtype):
    run, frame = start(dtype=dtype, levels=1), noise((24, 32), dtype)
    run.commit([np.zeros_like(frame)])
    run.commit([frame])
    expected = np.percentile(frame.astype(float), (0.1, 99.9))
    np.testing.assert_allclose(viewer.layers[0].contrast_limits, expected, atol=1)


def test_it_lies_beside_the_live_layer(viewer, start):
    live = viewer.add_image(camera((24, 32)), scale=(0.5, 0.5), units=("um", "um"))
    start(live=live).commit(camera((1, 24, 32)))
    corner = viewer.layers[1].extent.world[0]
    assert corner[-1] > live.extent.world[1, -1]
    assert corner[-2] == live.extent.world[0, -2]
    assert viewer.layers.selection.active is live


def test_the_next_recording_takes_over_the_layer_but_not_a_duplicate(viewer, start):
    first, second = camera((3, 24, 32)), noise((4, 24, 32), "uint8")
    start().commit(first)
    (layer,) = viewer.layers
    data, state, _ = layer.as_layer_data_tuple()
    kept = viewer.add_image(copy.deepcopy(data), **state)
    start(Axis("t"), Axis("z", 2), dtype="uint8", name="next", levels=3).commit(second)
    assert list(viewer.layers) == [layer, kept]
    assert not is_preview(kept)
    np.testing.assert_array_equal(layer.data[0], second.reshape(2, 2, 24, 32))
    np.testing.assert_array_equal(kept.data[0], first)


def test_a_layer_that_the_next_recording_does_not_need_is_emptied(viewer, start):
    start(Axis("t"), Axis("c", 2)).commit(camera((2, 24, 32)))
    start(name="next").commit(camera((1, 24, 32)))
    used, unused = viewer.layers
    assert (used.name, unused.name) == ("Preview: next", "Preview (unused)")
    assert (unused.visible, unused.data.size) == (False, 1)
    assert viewer.layers.selection.active is used


def test_a_preview_that_was_removed_stays_away(viewer, start):
    run = start()
    run.commit(camera((1, 24, 32)))
    viewer.layers.clear()
    run.commit(camera((1, 24, 32)))
    assert not viewer.layers


def test_a_store_that_cannot_be_read_is_reported_until_it_can(viewer, start):
    frames, run = camera((3, 24, 32)), start()
    run.commit(frames[:1])
    run.writer.append(frames[1])
    run.writer.flush()
    (run.path / "zarr.json").unlink()
    run.settle(running=True)
    assert run.preview.problem.startswith("The preview is out of date.")
    np.testing.assert_array_equal(viewer.layers[0].data[1], halved(frames)[:1])
    run.commit(frames[2:])
    assert not run.preview.problem
    np.testing.assert_array_equal(viewer.layers[0].data[0], frames)


@with_window
def test_sliding_and_zooming_read_on_another_thread_until_the_end(viewer, start, reader_threads):
    frames, run = camera((9, 24, 32)), start()
    run.commit(frames)
    (layer,) = viewer.layers
    run.assert_shows(frames[8])
    viewer.dims.set_current_step(0, 2)
    assert_canvas_shows(viewer, frames[8])  # until the next poll
    run.assert_shows(frames[2])
    layer.locked_data_level = 1
    run.assert_shows(halved(frames)[2])
    layer.locked_data_level = 0
    run.assert_shows(frames[2])
    assert threading.current_thread() not in reader_threads
    np.testing.assert_array_equal(layer.data[0][5], frames[5])  # the user's own read waits
    viewer.dims.set_current_step(0, 3)
    run.close()
    run.assert_shows(frames[3])
    viewer.dims.set_current_step(0, 4)
    run.assert_shows(frames[4])


@pytest.mark.parametrize("positions", [Axis("p", 3), Axis("p", wells=["A1", "A1", "C4"])])
@with_window
def test_positions_get_a_slider_and_time_is_still_followed(viewer, start, positions):
    frames, run = camera((9, 24, 32)), start(Axis("t"), positions)
    run.commit(frames[:4])
    (layer,) = viewer.layers
    assert layer.data.shape == (3, 1, 24, 32)
    viewer.dims.set_current_step(0, 2)
    run.commit(frames[4:])
    assert viewer.dims.current_step[:2] == (2, 2)
    run.assert_shows(frames[8])
    np.testing.assert_array_equal(layer.data[0], frames.reshape(3, 3, 24, 32).swapaxes(0, 1))


@with_window
def test_a_position_is_followed_while_it_fills(viewer, start):
    frames, run = camera((8, 24, 32)), start(Axis("p", 2), Axis("t", 4))
    viewer.layers[0].locked_data_level = 1
    for number in range(5):
        run.commit([frames[number]])
        assert viewer.dims.current_step[:2] == divmod(number, 4)
        run.assert_shows(halved(frames)[number])
    viewer.dims.set_current_step(1, 2)  # ahead of the camera
    run.assert_shows(np.zeros((12, 16)))
    run.commit(frames[5:])
    run.assert_shows(halved(frames)[6])


def test_a_dropped_frame_is_named_while_it_is_on_screen(viewer, start):
    run = start(Axis("t", scale=2, unit="s"), Axis("c", labels=["DAPI", "GFP"]))
    run.commit(camera((3, 24, 32)))
    run.writer.skip(3)
    run.commit(camera((2, 24, 32)))
    captions = []
    for step in range(4):
        viewer.dims.set_current_step(0, step)
        captions.append(run.preview.caption)
    assert captions == ["", "Dropped: GFP", "Dropped: DAPI, GFP", ""]


def test_it_reads_nothing_new_until_that_is_due_or_the_recording_ends(viewer, start):
    frames, run = camera((3, 24, 32)), start()
    run.commit(frames[:1])
    run.writer.append(frames[1:])
    run.writer.flush()
    assert not run.preview.poll(run.path, run.writer.stats, running=True, due=False)
    assert not run.preview.busy
    assert run.preview.poll(run.path, run.writer.stats, running=False, due=False)
    run.close()
    assert viewer.layers[0].data.shape[0] == 3


@with_window
def test_it_works_in_a_napari_that_lacks_the_private_hook(viewer, start, monkeypatch):
    monkeypatch.setattr("napari_chucky._controller.loader.SLICER", "_renamed")
    frames, run = camera((4, 24, 32)), start()
    run.commit(frames)
    for step in (3, 1):
        viewer.dims.set_current_step(0, step)
        run.assert_shows(frames[step])
    run.close()


@with_window
def test_an_emptied_layer_of_bright_pixels_can_be_used_again(viewer, start):
    frames = camera((2, 24, 32)) + 5000
    start(Axis("t"), Axis("c", 2)).commit(frames)
    start(dtype="uint8", name="bytes").commit(noise((1, 24, 32), "uint8"))
    run = start(Axis("t"), Axis("z", 1), Axis("c", 2), name="again", levels=1)
    run.commit(frames)
    run.assert_shows(*frames)


@pytest.mark.parametrize(("zoom", "level"), [(0.2, 2), (3, 0)], ids=["zoomed out", "zoomed in"])
@pytest.mark.parametrize("channel_count", [1, 3])
@with_window
def test_first_frame_replaces_the_black_placeholder(viewer, start, zoom, level, channel_count):
    frames = camera((channel_count, 24, 32))
    run = start(Axis("t"), Axis("c", channel_count), plane=LARGE_PLANE, levels=3)
    viewer.scene.camera.zoom = zoom
    run.assert_shows(*np.zeros_like(frames))
    run.commit(enlarge_frames(frames))
    run.assert_shows(*frames)
    assert {layer.data_level for layer in viewer.layers} == {level}
    run.close()
    viewer.scene.camera.zoom = 0.2
    run.assert_shows(*frames)


@with_window
def test_first_commit_is_displayed_when_time_points_share_a_coarse_plane(viewer, start):
    frames, run = camera((2, 24, 32)), start(downsample="tyx")
    viewer.layers[0].locked_data_level = 1
    run.assert_shows(np.zeros((12, 16)))
    run.commit(frames)
    run.close()
    assert viewer.dims.current_step[0] == 1
    run.assert_shows(halve(frames, {0, 1, 2})[0][0])


@with_window
def test_frame_that_only_the_close_commits_is_displayed(viewer, start):
    frames, run = camera((7, 24, 32)), start(Axis("p", 2), Axis("t", 4), levels=1)
    run.commit(frames[:5])
    viewer.dims.set_current_step(1, 2)
    run.assert_shows(np.zeros((24, 32)))
    run.writer.append(frames[5:])
    run.close()
    run.assert_shows(frames[6])


@with_window
def test_hidden_layer_stays_hidden_and_displays_the_commit_when_shown(viewer, start):
    frames, run = camera((1, 24, 32)), start(levels=1)
    (layer,) = viewer.layers
    layer.visible = False
    run.commit(frames)
    assert not layer.visible
    run.assert_shows(np.zeros((24, 32)))
    layer.visible = True
    run.assert_shows(frames[0])


@pytest.mark.parametrize("depth", [1, 3])
@with_window
def test_3d_view_displays_each_new_volume(viewer, start, depth):
    volumes = camera((2, 1, 24, 32)).repeat(depth, axis=1)
    run = start(Axis("t"), Axis("z", depth), plane=LARGE_PLANE, levels=3)
    viewer.dims.ndisplay = 3
    run.assert_shows(np.zeros((24, 32)))
    for volume in volumes:
        run.commit(enlarge_frames(volume))
        run.assert_shows(volume.max(axis=0))


@pytest.mark.parametrize(
    ("zoom", "locked_level"),
    [(0.2, None), (3, None), (3, 1)],
    ids=["zoomed out", "zoomed in", "locked level"],
)
@with_window
def test_commit_keeps_the_camera_sliders_level_and_contrast(viewer, start, zoom, locked_level):
    frames = camera((8, 24, 32))
    run = start(Axis("p", 2), Axis("t", 4), plane=LARGE_PLANE, levels=3, chunks=SMALL_CHUNKS)
    viewer.scene.camera.zoom = 0.2  # so that no tile contains all of level 0
    run.wait_for_tiles()
    run.commit(enlarge_frames(frames[:5]))
    (layer,) = viewer.layers
    layer.contrast_limits, layer.locked_data_level = (150, 450), locked_level
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 300, 600), zoom
    viewer.dims.set_current_step(1, 2)
    run.assert_shows(np.zeros((24, 32)))
    expected_state = get_view_state(viewer)
    run.commit(enlarge_frames(frames[5:]))
    assert get_view_state(viewer) == expected_state  # before a draw can select the level again
    run.assert_shows(frames[6])
    run.close()
    assert get_view_state(viewer) == expected_state
    run.assert_shows(frames[6])


@with_window
def test_last_commit_after_panning_is_read_on_another_thread(viewer, start, reader_threads):
    frames = camera((2, 24, 32))
    run = start(plane=LARGE_PLANE, levels=3, chunks=SMALL_CHUNKS)
    viewer.scene.camera.zoom = 0.2  # so that no tile contains all of level 0
    run.wait_for_tiles()
    run.commit(enlarge_frames(frames[:1]))
    viewer.scene.camera.zoom = 5
    for x in (200, 500, 800):
        viewer.scene.camera.center = (0, 300, x)
        run.assert_shows(frames[0])
    run.writer.append(enlarge_frames(frames[1]))
    run.close()
    run.assert_shows(frames[1])
    assert threading.current_thread() not in reader_threads


@with_window
def test_commit_is_displayed_with_asynchronous_slicing(viewer, start, qtbot):
    get_settings().experimental.async_ = True
    frames, run = camera((1, 24, 32)), start(levels=1)
    qtbot.waitUntil(lambda: viewer.layers[0].loaded)
    run.commit(frames)
    qtbot.waitUntil(lambda: run.assert_shows(frames[0]))


@with_window
def test_commit_redraws_once_and_is_not_a_frame_for_a_layer_source(viewer, start, reader_threads):
    frames, run = camera((2, 24, 32)), start(levels=1)
    (layer,) = viewer.layers
    run.commit(frames[:1])
    run.assert_shows(frames[0])
    deliveries, event_types = [], []
    unsubscribe = LayerSource(layer).subscribe(deliveries.append, deliveries.append)
    layer.events.connect(lambda event: event_types.append(event.type))
    run.commit(frames[1:])
    read_count = len(reader_threads)
    for _ in range(3):
        run.assert_shows(frames[1])
    unsubscribe()
    assert deliveries == []
    assert event_types.count("set_data") == 1
    assert not {"visible", "locked_data_level"} & set(event_types)
    assert len(reader_threads) == read_count
