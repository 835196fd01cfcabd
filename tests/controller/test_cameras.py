"""Real cameras and experiments through the controller, on Micro-Manager's demo adapters."""

import shlex
import sys
import threading

import numpy as np
import pytest
import useq
from oracles import attributes, camera, with_zarr
from sources.devices import SIMULATOR, demo_core, write_video

from napari_chucky import MicroManagerCamera, Recorder, Settings, info
from napari_chucky._cli import app
from napari_chucky._controller import Controller, costs
from napari_chucky._controller.choices import CORE, DEMO, GENICAM, MM_CONFIG, MM_DEMO, VIDEO
from napari_chucky._controller.grid import NAME as GRID
from napari_chucky._controller.grid import REGION_NAME
from napari_chucky._sources import running_core
from napari_chucky._sources.micromanager.core import demo_config

FRAMES = camera((6, 48, 64))


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr("napari_chucky._controller.bench.TRIAL_SECONDS", 0)


@pytest.fixture
def core(viewer, controller, monkeypatch):
    """A running core, picked by way of a layer like napari-micromanager's."""
    with demo_core() as core:
        monkeypatch.setattr("pymmcore_plus.core._mmcore_plus._instance", core)
        layer = viewer.add_image(np.zeros((24, 40), np.uint16), metadata={"mode": "preview"})
        controller.pick(next(c for c in controller.sources.choices if c.layer is layer))
        yield core
        controller.close(wait=True)


@pytest.fixture
def streams(monkeypatch):
    """One entry for each time that a camera is started."""
    started, frames = [], MicroManagerCamera.frames
    monkeypatch.setattr(
        MicroManagerCamera, "frames", lambda *args: started.append(1) or frames(*args)
    )
    return started


def fill(controller, **texts):
    for name, text in texts.items():
        controller.set_field(name, text)


def test_a_camera_is_opened_only_on_request_and_is_released(controller, viewer, until):
    controller.pick(MM_CONFIG)
    controller.set_file(str(demo_config()))
    until()
    assert controller.problem == "Click Connect to open the camera."
    for leave in (lambda: controller.set_connected(False), lambda: controller.close(wait=True)):
        controller.set_connected(True)
        until()
        core = controller.sources.source.core
        assert running_core() is not core
        leave()
        until()
        assert core.getLoadedDevices() == ("Core",)
    again = Controller(viewer)
    again.poll()
    assert (again.sources.choice, again.sources.file) == (MM_CONFIG, str(demo_config()))
    assert (again.sources.source, again.sources.busy) == (None, False)
    again.close(wait=True)


def test_a_camera_that_is_left_while_it_opens_is_released(controller, until, monkeypatch):
    closed, close = [], MicroManagerCamera.close
    monkeypatch.setattr(MicroManagerCamera, "close", lambda self: closed.append(close(self)))
    controller.pick(MM_DEMO)
    controller.pick(DEMO)
    until()
    assert len(closed) == 1


def test_a_bad_configuration_says_so_and_can_be_tried_again(controller, until, path):
    controller.pick(MM_CONFIG)
    controller.set_file(str(path.with_name("absent.cfg")))
    controller.set_connected(True)
    until()
    until()
    assert controller.problem.startswith("There is no file")
    assert not controller.sources.connected


def test_a_genicam_producer_and_a_video_are_recorded(controller, until, path):
    controller.pick(GENICAM)
    controller.set_file(str(SIMULATOR))
    controller.set_connected(True)
    until()
    controller.set_field("frames", "2")
    controller.record()
    until()
    assert info(path).frames == 2
    frames = np.stack([FRAMES.astype(np.uint8)] * 3, -1)
    write_video(video := path.with_name("in.avi"), frames)
    controller.pick(VIDEO)
    controller.set_file(str(video))
    until()
    controller.record()
    until()
    np.testing.assert_array_equal(
        with_zarr(controller.deck.finished.path)[:, 0], frames[:2, ..., 0]
    )


def test_the_specimen_is_exposed_only_on_request(controller, core, streams, until):
    for section in ("chunks", "pyramid"):
        controller.unfold(section, True)
    until()
    assert not streams
    assert "Take a sample" in costs.trial_verdict(controller.setup.job, controller.bench).text
    controller.bench.ask()
    until()
    assert controller.bench.trial.result is not None
    fill(controller, codec="zstd", region="x=0:16", exposure_ms="3")
    until()
    assert (len(streams), core.isSequenceRunning(), core.getExposure()) == (1, False, 3)


def test_their_layer_records_the_core_as_it_is_by_then(controller, viewer, core, until, path):
    assert controller.sources.choice == CORE
    controller.set_field("frames", "3")
    core.setProperty("Camera", "Binning", 2)
    controller.record()
    viewer.layers.pop(0)
    until()
    assert with_zarr(path).shape == (3, 12, 20)
    until(lambda: controller.setup.job.layout.frame_shape == (12, 20))
    controller.pick(DEMO)
    until()
    assert core.getCameraDevice() == "Camera"  # it is not ours to release


def test_live_view_feeds_the_pretrigger_and_the_trial(controller, viewer, core, until, path):
    fill(controller, pretrigger="1 min", frames="2")
    assert controller.problem.startswith("Pre-trigger: It needs live view")
    controller.set_live(True)
    controller.unfold("chunks", True)
    until(lambda: controller.bench.trial.result)
    assert viewer.layers["Live view"].data.shape == (24, 40)
    assert "Live view" not in [choice.label for choice in controller.sources.choices]
    before = controller.live.view.latest.number
    controller.record()
    until()
    assert info(path).frames >= before + 2
    assert core.isSequenceRunning()
    viewer.layers.remove("Live view")
    until()
    assert (controller.live.on, core.isSequenceRunning()) == (False, False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("frames", "0"),
        ("seconds", "soon"),
        ("max_bytes", "1,5GB"),
        ("every", "2.5"),
        ("interval", "0"),
        ("region", "y=0:9999"),
        ("pretrigger", "-1"),
        ("timer", "0"),
        ("exposure_ms", "5"),
    ],
)
def test_a_mistake_is_told_at_its_field(controller, name, text):
    controller.set_field(name, text)
    assert controller.field(name)[1]
    assert not controller.can_toggle
    controller.set_field(name, "")
    assert controller.can_toggle


def test_a_sequence_file_runs_and_is_copied(controller, until, path):
    (file := path.with_name("plan.yaml")).write_text("chanels: [DAPI]")
    controller.pick(MM_DEMO)
    controller.set_sequence(str(file))
    until()
    assert "Did you mean 'channels'?" in controller.problem
    (file := path.with_name("two.yaml")).write_text("channels: [DAPI, FITC]")
    controller.set_sequence(str(file))
    fill(controller, exposure_ms="2", region="y=8:40,x=:16", every="2")
    until()
    assert "A sequence keeps every frame" in controller.field("every")[1]
    controller.set_field("every", "")
    controller.record()
    until()
    exec(controller.sharing.snippet("python", controller.output), {})
    words = shlex.split(
        controller.sharing.snippet("command", controller.output), posix=sys.platform != "win32"
    )
    app([word.strip('"') for word in words[1:]], standalone_mode=False)
    for name in ("run", "run_002", "run_003"):
        stored = path.with_name(f"{name}.ome.zarr")
        assert with_zarr(stored).shape[-3:] == (2, 32, 16)
        facts = attributes(stored)["napari_chucky"]["metadata"]
        assert facts["region"] == {"y": [8, 40], "x": [0, 16]}
        assert facts["micro_manager"]["exposure_ms"] == 2


def test_arming_records_each_sequence_until_disarmed(controller, core, until, path):
    controller.set_field("every", "2")
    controller.arm()
    assert controller.status.text.startswith("Could not arm.")
    controller.set_field("every", "")
    controller.edit(0, "chunk", "4")  # of t, which the sequences lack
    controller.arm()
    for name, channels in (("run", ["DAPI", "FITC"]), ("run_002", ["DAPI", "FITC", "Cy5"])):
        core.run_mda(useq.MDASequence(channels=channels)).join()
        until()
        assert controller.status.text.startswith(f"Saved {len(channels)} frames")
        assert controller.deck.finished.path == path.with_name(f"{name}.ome.zarr")
    controller.stop()
    core.run_mda(useq.MDASequence(channels=["DAPI"])).join()
    until()
    assert (controller.recording, len(list(path.parent.glob("*.zarr")))) == (False, 2)


def test_an_armed_recording_goes_to_a_bucket_that_the_click_does_not_wait_for(
    controller, core, until, s3
):
    folder, requests = s3.key.removesuffix("/run.ome.zarr"), []
    s3.client.put_object(Bucket="lab", Key=f"{folder}/notes.txt", Body=b"")
    s3.fault = lambda method, path: requests.append(path)
    controller.set_output(f"s3://lab/{folder}")
    controller.arm()
    assert (controller.deck.armed, requests) == (True, [])
    for name, channels in (("recording", ["DAPI", "FITC"]), ("recording_002", ["Cy5"])):
        core.run_mda(useq.MDASequence(channels=channels)).join()
        until()
        s3.key = f"{folder}/{name}.ome.zarr"
        assert controller.status.text.splitlines()[-2].endswith(f"s3://lab/{s3.key}")
        assert with_zarr(s3.download()).any(axis=(-2, -1)).sum() == len(channels)


def test_a_region_thinning_and_a_pause_reach_the_store(controller, viewer, live, until, path):
    live.data = FRAMES[0]
    fill(controller, region="y=8:24, x=32:", every="2", frame_rate="10", seconds="1 min")
    controller.unfold("chunks", True)
    controller.set_field("codec", "none")
    until()
    assert costs.plan_costs(controller.setup.job, controller.bench)["In all"].endswith("600 frames")
    np.testing.assert_array_equal(controller.bench.cropped.frames, FRAMES[:1, 8:24, 32:])
    assert list(viewer.layers[GRID].translate) == [8, 32]
    controller.sharing.reset()  # of the settings only
    controller.record()
    until(lambda: controller.deck.take.can_pause)
    for n, frame in enumerate(FRAMES):
        if n in (1, 3):
            controller.deck.take.pause_or_continue()
        live.data = frame
    assert controller.deck.completion[1].endswith("s left")
    controller.stop()
    until()
    np.testing.assert_array_equal(with_zarr(path), FRAMES[[0, 4], 8:24, 32:])


def test_the_view_gives_a_region_that_is_outlined(controller, viewer, live, until):
    live.scale, live.translate = (2, 2), (10, 20)
    viewer.canvas.size, viewer.scene.camera.zoom = (400, 800), 10  # 20×40 of its pixels
    viewer.scene.camera.center = 10 + 2 * 17.5, 20 + 2 * 49.5
    assert controller.region_in_view == "y=8:28,x=30:64"
    controller.set_field("region", controller.region_in_view)
    until()
    outline = viewer.layers[REGION_NAME]
    middle = outline.data[4:8]  # of the three strokes
    corners = [outline.data_to_world(point) for point in (middle[0, 0], middle[1].sum(axis=0))]
    np.testing.assert_allclose(list(map(live.world_to_data, corners)), [[7.5, 29.5], [27.5, 63.5]])
    viewer.scene.camera.zoom = 0.1
    assert controller.region_in_view == ""
    controller.set_field("region", "")
    until()
    assert not outline.visible


def test_a_layer_is_read_on_a_timer(controller, live, until, path):
    live.data[:] = FRAMES[0]
    fill(controller, timer="100", frames="3")
    assert "fps=100.0, frames=3" in controller.sharing.snippet("python", controller.output)
    controller.record()
    until()
    np.testing.assert_array_equal(with_zarr(path), [FRAMES[0]] * 3)


def test_a_copied_pretrigger_waits_for_enter(controller, path):
    fill(controller, pretrigger="2 s", frames="1", region="y=:8,x=:8")
    asked = threading.Event()
    script = controller.sharing.snippet("python", controller.output)
    exec(script, {"input": lambda _: asked.set()})
    assert asked.is_set()
    assert with_zarr(path).shape[1:] == (8, 8)
    assert "--pretrigger 2 " in controller.sharing.snippet("command", controller.output)


def test_labels_are_never_rounded(controller, viewer, path):
    layer = viewer.add_labels(np.zeros((8, 8), np.uint16))
    with pytest.raises(ValueError, match="are labels"):
        Recorder(layer, path, Settings(max_error=1))
    controller.pick(next(c for c in controller.sources.choices if c.layer is layer))
    controller.set_field("max_error", "1")
    assert "are labels" in controller.field("max_error")[1]


def test_outputs_inside_a_store_join_it(controller, viewer, live, until, path):
    for name, frames in (("left", FRAMES[:2]), ("left_002", FRAMES[2:])):
        controller.set_output(str(path / "left"))
        controller.record()
        for frame in frames:
            live.data = frame
        controller.stop()
        until()
        np.testing.assert_array_equal(viewer.layers[f"Preview: run/{name}"].data[0], frames)
    assert list(info(path).arrays) == ["left", "left_002"]
