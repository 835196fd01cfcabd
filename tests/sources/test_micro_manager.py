import subprocess
import sys
import threading
from itertools import islice

import numpy as np
import pytest
import useq
import zarr
from napari.layers import Image
from recorder.cameras import column, until

from napari_chucky import MicroManagerCamera, Recorder, info, open_source


def test_the_demo_records_with_its_pixel_size_and_exposure(path):
    with Recorder("mm:demo", path, frames=5, exposure_ms=3) as recorder:
        recorder.wait()
    assert (info(path).shape, column(path, "number")) == ([5, 512, 512], [0, 1, 2, 3, 4])
    assert info(path).metadata["micro_manager"]["exposure_ms"] == 3
    assert zarr.open_group(path).attrs["ome"]["multiscales"][0]["axes"][-1]["unit"] == "micrometer"


@pytest.mark.parametrize(
    ("pixel_type", "dtype", "shape"),
    [
        ("8bit", "uint8", (24, 40)),
        ("32bit", "float32", (24, 40)),
        ("32bitRGB", "uint8", (3, 24, 40)),
        ("64bitRGB", "uint16", (3, 24, 40)),
    ],
)
def test_every_pixel_type(core, path, pixel_type, dtype, shape):
    core.setProperty("Camera", "Mode", "Artificial Waves")
    core.setProperty("Camera", "PixelType", pixel_type)
    with Recorder(core, path, frames=2) as recorder:
        recorder.wait()
    stored = zarr.open_array(path / "0")[:]
    assert (stored.dtype, stored.shape) == (dtype, (2, *shape))
    assert 1e-3 < stored.max() < 1e5


def test_a_running_stream_is_joined_without_its_old_frames_and_keeps_its_preview(core, path):
    core.startContinuousSequenceAcquisition(0)
    until(lambda: core.getRemainingImageCount() > 10)
    old = int(core.getLastImageAndMD()[1]["ImageNumber"])
    with Recorder(core, path, frames=60) as recorder:
        while not recorder.wait(0.001):
            assert core.getRemainingImageCount() > 0
    numbers = column(path, "number")
    assert numbers[0] > old
    assert numbers == list(range(numbers[0], numbers[0] + 60))
    assert core.isSequenceRunning()


def test_an_overflow_of_the_cores_buffer_is_stored_as_dropped_frames(core, path):
    core.setProperty("Camera", "OnCameraCCDXSize", 4096)
    core.setCircularBufferMemoryFootprint(1)
    camera = MicroManagerCamera(core)

    class Slow:
        describe = camera.describe

        def frames(self, stop):
            frames = camera.frames(stop)
            yield (first := next(frames))
            beyond = first.number + 3 * core.getBufferTotalCapacity()
            until(lambda: _last_number(core) > beyond)
            yield from islice(frames, 3)

    with Recorder(Slow(), path) as recorder:
        recorder.wait()
    kept = {i: n for i, n in enumerate(column(path, "number")) if n >= 0}
    assert len({n - i for i, n in kept.items()}) == 1
    assert info(path).dropped == info(path).frames - 4 > 0


def _last_number(core):
    try:
        return int(core.getLastImageAndMD()[1]["ImageNumber"])
    except (IndexError, RuntimeError):
        return -1


def test_a_restart_for_a_new_exposure_is_no_loss(core, path):
    core.startContinuousSequenceAcquisition(0)
    with Recorder(core, path) as recorder:
        until(lambda: recorder.stats.frames_in > 5)
        core.stopSequenceAcquisition()
        core.setExposure(3)
        before = recorder.stats.frames_in
        core.startContinuousSequenceAcquisition(0)
        until(lambda: recorder.stats.frames_in > before + 20)
    assert info(path).dropped == 0
    assert (np.diff(column(path, "number")) < 0).sum() == 1


def test_a_camera_that_stops_by_itself_is_an_error(path):
    camera = MicroManagerCamera("demo")
    recorder = Recorder(camera, path).start()
    until(lambda: recorder.stats.frames_in)
    camera.core.stopSequenceAcquisition()
    with pytest.raises(RuntimeError, match=r"stopped by itself.*saved"):
        recorder.wait()


def test_a_sequence_that_takes_the_camera_over_is_given_as_the_reason(core, path):
    with Recorder(core, path) as recorder:
        until(lambda: recorder.stats.frames_in)
        core.run_mda(iter([useq.MDAEvent(min_start_time=600)]))
        recorder.wait()
    core.mda.cancel()
    until(lambda: not core.mda.is_running())
    assert recorder.stop_reason == "A sequence took the camera over."


def test_a_slow_start_of_the_camera_takes_none_of_the_seconds(core, path, monkeypatch):
    clock, start = [0.0], core.startContinuousSequenceAcquisition

    def slow_start(interval):
        clock[0] += 60
        start(interval)

    monkeypatch.setattr("napari_chucky._recorder.intake.monotonic", lambda: clock[0])
    monkeypatch.setattr(core, "startContinuousSequenceAcquisition", slow_start)
    Recorder(core, path, seconds=10, frames=50).start().wait()
    assert info(path).frames == 50


def test_an_exposure_that_the_camera_ignores_is_refused(core, path):
    with pytest.raises(ValueError, match="refused an exposure"):
        Recorder(core, path, exposure_ms=1e9)
    assert core.getExposure() == 2


def test_a_second_reader_is_told_that_the_camera_is_busy(core):
    first = open_source(core).frames(threading.Event())
    next(first)
    with pytest.raises(OSError, match="busy with another recording"):
        next(open_source(core).frames(threading.Event()))
    first.close()
    assert not core.isSequenceRunning()


@pytest.mark.parametrize("metadata", [{"mode": "preview"}, {"napari_micromanager": {}}])
def test_a_layer_of_napari_micromanager_stands_for_the_core(core, monkeypatch, metadata):
    monkeypatch.setattr("pymmcore_plus.core._mmcore_plus._instance", core)
    assert open_source(Image(np.zeros((8, 8)), metadata=metadata)).core is core


GLOBAL_CORE_PROGRAM = """
from contextlib import closing
from pymmcore_plus import CMMCorePlus
from napari_chucky import MicroManagerCamera
from napari_chucky._sources.micromanager.core import running_core

with closing(MicroManagerCamera("demo")) as camera:
    assert running_core() is None
    core = CMMCorePlus.instance()
    assert running_core() is core is not camera.core
"""


def test_the_running_core_is_the_global_one_and_never_our_own():
    subprocess.run([sys.executable, "-c", GLOBAL_CORE_PROGRAM], check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "There is no file"),
        ("Device,Cam,NoSuchAdapter,Cam\n", r"cannot load .*NoSuchAdapter"),
        ("# nothing\n", "selects no camera"),
    ],
)
def test_a_bad_configuration(tmp_path, text, message):
    if text:
        (tmp_path / "scope.cfg").write_text(text)
    with pytest.raises((OSError, ValueError), match=message):
        open_source(f"mm:{tmp_path / 'scope.cfg'}")


@pytest.mark.parametrize(
    ("spec", "module"),
    [("mm:demo", "pymmcore_plus"), ("opencv:0", "cv2"), ("genicam:x.cti", "harvesters.core")],
)
def test_a_missing_package_gives_the_command(monkeypatch, spec, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r'pip install "napari-chucky\[cameras\]"'):
        open_source(spec)
