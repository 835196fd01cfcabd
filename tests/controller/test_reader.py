"""Dropping a recording on napari."""

import shutil
from importlib.resources import files

import numpy as np
import pytest
import zarr
from npe2 import PluginManifest
from oracles import camera, halve

from napari_chucky import Axis, Settings, Writer, WriterGroup
from napari_chucky._controller.reader import get_reader

PLANE = [Axis("y", 24, scale=0.5, unit="um"), Axis("x", 32, scale=0.5, unit="um")]
CHANNELS = Axis("c", labels=["DAPI", "GFP"], colors=["blue", "green"])
FRAMES = camera((12, 24, 32))


@pytest.fixture(autouse=True)
def _the_plugin(npe2pm):
    npe2pm.register(PluginManifest.from_file(files("napari_chucky") / "napari.yaml"))


def test_channels_scale_and_dropped_frames_are_shown(viewer, path):
    axes = [Axis("t", scale=2, unit="s"), Axis("z", 2), CHANNELS, *PLANE]
    with Writer(path, axes, "uint16", Settings(levels=2)) as writer:
        for number, frame in enumerate(FRAMES):
            writer.skip() if number in (5, 10, 11) else writer.append(frame)
    dapi, gfp, dropped = viewer.open(path, plugin="napari-chucky")
    assert (dapi.name, gfp.name, gfp.colormap.name) == ("DAPI (run)", "GFP (run)", "green")
    assert list(gfp.scale) == [2, 1, 0.5, 0.5]
    np.testing.assert_array_equal(gfp.data[0][0], FRAMES[[1, 3]])
    np.testing.assert_array_equal(dapi.data[1][0, 1], halve(FRAMES[2], {0, 1})[0])
    assert dropped.name == "Dropped frames (3)"
    assert dropped.data[:, :2].tolist() == [[1, 0], [2, 1]]
    assert list(dropped.text.values) == ["Dropped: GFP", "Dropped: DAPI, GFP"]
    assert list(dropped.scale) == list(gfp.scale)


def test_a_growing_recording_and_one_that_was_never_closed(viewer, path):
    with Writer(path, [Axis("t"), *PLANE], "uint16") as writer:
        with pytest.raises(ValueError, match="no frames"):
            get_reader(str(path))(str(path))
        writer.append(FRAMES[:5])
        writer.flush()
        killed = shutil.copytree(path, path.with_name("killed.zarr"))
        (growing,) = viewer.open(path, plugin="napari-chucky")
        writer.append(FRAMES[5:])
        writer.flush()
        np.testing.assert_array_equal(growing.data[0], FRAMES[:5])
    (layer,) = viewer.open(killed, plugin="napari-chucky")
    assert layer.name == "killed, unfinished"
    np.testing.assert_array_equal(layer.data[0], FRAMES[:5])


def test_other_folders_are_left_to_other_readers(path):
    assert get_reader(str(path)) is None
    zarr.create_group(path)
    assert get_reader(str(path)) is None


def test_the_sample_data_is_a_time_lapse(viewer):
    (layer,) = viewer.open_sample("napari-chucky", "cells")
    assert (layer.data.shape, layer.axis_labels) == ((48, 512, 512), ("t", "y", "x"))
    assert not np.array_equal(layer.data[0], layer.data[1])


@pytest.mark.parametrize(
    ("outer", "names"),
    [
        ([Axis("t"), Axis("p", wells=["A1", "B2", "B3"]), CHANNELS], ["A1", "B2", "B3"]),
        (
            [Axis("p", labels=["left", "mid", "right"]), Axis("t", 2), CHANNELS],
            ["left", "mid", "right"],
        ),
        ([Axis("t"), Axis("p", 3), Axis("a", 1), CHANNELS], [f"Position {n}" for n in range(3)]),
    ],
    ids=["plate", "one after another", "not ome"],
)
def test_positions_lie_along_a_slider_even_if_the_last_is_cut_short(viewer, path, outer, names):
    frames = FRAMES.copy()
    frames[[3, 10, 11]] = 0
    with Writer(path, [*outer, *PLANE], "uint16", Settings(levels=2)) as writer:
        for number, frame in enumerate(frames[:10]):
            writer.skip() if number == 3 else writer.append(frame)
    _, gfp, positions, dropped = viewer.open(path, plugin="napari-chucky")
    revisited = outer[0].name == "t"
    green = frames[1::2].reshape((2, 3, 24, 32) if revisited else (3, 2, 24, 32))
    expected = green.swapaxes(0, 1) if revisited else green
    assert gfp.axis_labels[:2] == ("p", "t")
    np.testing.assert_array_equal(np.squeeze(gfp.data[0]), expected)
    np.testing.assert_array_equal(np.squeeze(gfp.data[1][2, 1]), np.zeros((12, 16)))
    assert list(positions.text.values[::2]) == names
    assert dropped.data[:, :2].tolist() == [[1, 0] if revisited else [0, 1]]


def test_a_store_of_several_recordings_gives_each(viewer, path):
    axes = [Axis("t"), *PLANE]
    with WriterGroup(path, dict.fromkeys(("left", "right", "idle"), (axes, "uint16"))) as group:
        group["left"].append(FRAMES[:2])
        group["right"].append(FRAMES[2:])
    left, right = viewer.open(path, plugin="napari-chucky")
    assert (left.name, right.name) == ("left", "right")
    np.testing.assert_array_equal(right.data[0], FRAMES[2:])
    assert get_reader(str(path / "left" / "0")) is None
