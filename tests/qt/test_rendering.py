"""What the canvas displays while the dock records, shows the live view, or opens a recording."""

import numpy as np
import pytest
from oracles import camera, halve, noise, with_zarr
from qt.canvas import assert_canvas_shows

from napari_chucky import Axis, Settings, Writer


@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 3)], ids=["gray", "rgb"])
def test_preview_displays_each_frame_of_a_recorded_layer(user, viewer, path, shape):
    frames, source = noise((2, *shape), "uint8"), user.pick_layer(shape=shape, dtype=np.uint8)
    stored_frames = np.moveaxis(frames, -1, 1) if source.rgb else frames
    expected_planes = stored_frames.reshape(2, -1, 40, 50)
    user.click("Record")
    previews = [layer for layer in viewer.layers if layer is not source]
    for frame, planes in zip(frames, expected_planes, strict=True):
        source.data = frame
        user.qtbot.waitUntil(
            lambda planes=planes: assert_canvas_shows(viewer, *planes, layers=previews),
            timeout=30_000,
        )
    user.click("Stop")
    user.finish()
    assert_canvas_shows(viewer, *expected_planes[1], layers=previews)
    viewer.dims.set_current_step(0, 0)
    assert_canvas_shows(viewer, *expected_planes[0], layers=previews)
    np.testing.assert_array_equal(with_zarr(path), stored_frames)


def test_live_view_displays_each_new_frame(user, viewer):
    user["live"].click()
    user.wait(lambda: "Live view" in viewer.layers)
    layer = viewer.layers["Live view"]
    viewer.scene.camera.zoom = 8 / layer.scale[-1]  # 8 screen pixels for each camera pixel
    previous_frame = layer.data
    for _ in range(2):
        user.wait(lambda frame=previous_frame: not np.array_equal(layer.data, frame))
        previous_frame = layer.data
        assert_canvas_shows(viewer, previous_frame, layers=[layer])


@pytest.mark.parametrize("level", [0, 1])
def test_reader_displays_the_committed_frames_of_a_growing_store(viewer, path, level):
    frames = camera((4, 24, 32))
    expected = halve(frames, {1, 2})[0] if level else frames
    axes = [Axis("t"), Axis("y", 24), Axis("x", 32)]
    with Writer(path, axes, "uint16", Settings(levels=2)) as writer:
        for stop in (2, 4):
            writer.append(frames[stop - 2 : stop])
            writer.flush()
            (layer,) = viewer.open(path, plugin="napari-chucky")
            layer.locked_data_level = level
            for index in range(stop):
                viewer.dims.set_current_step(0, index)
                assert_canvas_shows(viewer, expected[index], layers=[layer])
