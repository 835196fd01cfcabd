import dask.array
import numpy as np
import pytest
import zarr
from napari.components import ViewerModel
from napari.layers import Image, Labels, Points
from recorder.cameras import until

from napari_chucky import LayerSource, Recorder, Settings, info


def noise(*shape):
    return np.random.default_rng(0).integers(1, 250, shape, dtype="uint8")


def record(layer, path, frames):
    with Recorder(layer, path):
        for frame in frames:
            layer.data = frame
    return zarr.open_array(path / "0")[:]


@pytest.mark.parametrize("kind", [Image, Labels])
def test_each_assignment_is_a_frame_even_of_equal_pixels(path, kind):
    frames = noise(3, 20, 30)[[0, 1, 1, 2]]
    np.testing.assert_array_equal(record(kind(noise(20, 30)), path, frames), frames)


def test_the_producer_may_reuse_its_buffer(path):
    buffer = noise(20, 30)
    layer = Image(buffer)
    with Recorder(layer, path):
        for value in range(50):
            buffer[:] = value
            layer.data = buffer
    assert zarr.open_array(path / "0")[:, 3, 3].tolist() == list(range(50))


def test_looking_at_the_layer_makes_no_frames_and_hiding_it_loses_none(path):
    layer = Image(noise(20, 30))
    with Recorder(layer, path):
        layer.refresh()
        layer.contrast_limits = (0, 9)
        layer.visible = False
        layer.data = noise(20, 30)
        layer.visible = True
    assert info(path).frames == 1


def test_push_records_a_change_in_place(path):
    source = LayerSource(layer := Image(noise(20, 30)))
    with Recorder(source, path):
        for value in (7, 8):
            layer.data[:] = value
            source.push()
    source.push()
    assert zarr.open_array(path / "0")[:, 0, 0].tolist() == [7, 8]


def test_fps_reads_the_layer_on_a_timer(path):
    with Recorder(Image(noise(20, 30)), path, fps=100, frames=3) as recorder:
        recorder.wait()
    np.testing.assert_array_equal(zarr.open_array(path / "0")[:], [noise(20, 30)] * 3)


def test_colour_becomes_channels(path):
    frames = noise(2, 40, 50, 3)
    stored = record(Image(frames[0], rgb=True), path, frames)
    np.testing.assert_array_equal(stored, np.moveaxis(frames, -1, 1))


def test_a_volume_is_one_frame_with_the_scale_of_the_layer(path):
    volumes = noise(2, 5, 20, 30)
    layer = Image(volumes[0], scale=(2, 0.5, 0.25), units="um")
    np.testing.assert_array_equal(record(layer, path, volumes), volumes)
    image = zarr.open_group(path).attrs["ome"]["multiscales"][0]
    assert [(a["name"], a.get("unit")) for a in image["axes"]] == [
        ("t", None),
        *((name, "micrometer") for name in "zyx"),
    ]
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 2, 0.5, 0.25]


def test_axis_labels_tell_channels_from_slices():
    layer = Image(noise(5, 2, 20, 30), axis_labels=("Z", "channel", "y", "x"))
    assert [axis.name for axis in LayerSource(layer).describe().axes] == list("tzcyx")


def test_a_multiscale_layer_gives_its_full_resolution(path):
    frames = noise(2, 20, 30)
    pyramids = [[frame, frame[::2, ::2]] for frame in frames]
    stored = record(Image(pyramids[0], multiscale=True), path, pyramids)
    np.testing.assert_array_equal(stored, frames)


def test_a_new_shape_ends_the_recording_and_spares_the_producer(path):
    layer = Image(noise(20, 30))
    recorder = Recorder(layer, path).start()
    for shape in [(20, 30), (20, 30), (10, 10), (20, 30)]:
        layer.data = noise(*shape)
    with pytest.raises(ValueError, match=r"Frame 2 is 10×10.*first 2 frames are saved"):
        recorder.stop()
    assert (info(path).frames, info(path).complete) == (2, True)


@pytest.mark.parametrize("placeholder", [np.zeros((20, 30)), np.zeros((2, 2), "uint8")])
def test_the_first_frame_overrules_a_placeholder(path, placeholder):
    layer, frames = Image(placeholder, scale=(0.5, 0.5), units="um"), noise(5, 20, 30)
    with Recorder(layer, path, frames=4, region={"x": (1, 2)}) as recorder:
        for frame in frames:
            layer.data = frame
        recorder.wait()
    np.testing.assert_array_equal(zarr.open_array(path / "0"), frames[:4, :, 1:2])
    assert (recorder.layout.dtype, recorder.layout.axes[1].scale) == ("uint8", 0.5)
    assert len(layer.events.data.callbacks) == len(Image(placeholder).events.data.callbacks)


def test_a_first_frame_never_replaces_a_resumed_store(path):
    record(layer := Image(noise(20, 30)), path, noise(2, 20, 30))
    recorder = Recorder(layer, path, resume=True).start()
    layer.data = noise(8, 8)
    with pytest.raises(ValueError, match="is 8×8"):
        recorder.stop()
    assert info(path).shape == [2, 20, 30]


def test_a_finished_recorder_lets_go_of_the_layer(path):
    layer = Image(noise(20, 30))
    before = len(layer.events.data.callbacks)
    record(layer, path, [noise(20, 30)])
    assert len(layer.events.data.callbacks) == before


def test_a_layer_without_pixels_is_refused(path):
    with pytest.raises(TypeError, match="type Points cannot be recorded"):
        Recorder(Points(np.zeros((3, 2))), path)


def test_a_dask_layer_is_computed_for_each_frame(path):
    frames = noise(3, 20, 30)
    lazy = [dask.array.from_array(frame, chunks=10) for frame in frames]
    np.testing.assert_array_equal(record(Image(lazy[0]), path, lazy), frames)


def test_sliding_and_zooming_add_no_frame(path):
    viewer, volume = ViewerModel(), noise(5, 64, 64)
    layer = viewer.add_image([volume, volume[:, ::2, ::2]], multiscale=True)
    with Recorder(layer, path):
        viewer.dims.set_current_step(0, 4)
        viewer.scene.camera.zoom *= 4
        viewer.dims.ndisplay = 3
        layer.data = [volume, volume[:, ::2, ::2]]
    assert info(path).shape == [1, 5, 64, 64]


@pytest.mark.parametrize("fps", [None, 200])
def test_removing_the_layer_ends_the_recording_cleanly(path, fps):
    viewer = ViewerModel()
    layer, other = viewer.add_image(noise(20, 30)), viewer.add_image(noise(20, 30))
    recorder = Recorder(layer, path, fps=fps).start()
    viewer.layers.remove(other)
    layer.data = noise(20, 30)
    until(lambda: recorder.stats.frames_in)
    assert recorder.stop_reason == ""
    viewer.layers.remove(layer)
    recorder.wait()
    assert (recorder.stop_reason, info(path).complete) == ("The layer was removed.", True)


def test_the_pyramid_of_a_labels_layer_invents_no_label(path):
    labels = np.where(noise(20, 30) > 125, 10, 200).astype("uint8")
    with Recorder(layer := Labels(labels), path, Settings(levels=3, downsample="tyx")):
        for _ in range(4):
            layer.data = labels = 210 - labels
    assert all({*zarr.open_array(path / level)[:].flat} <= {10, 200} for level in "12")
