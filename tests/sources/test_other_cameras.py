import signal
import threading
from contextlib import closing
from itertools import islice
from time import time

import cv2
import numpy as np
import pytest
import zarr
from sources.devices import SIMULATOR, write_video

from napari_chucky import Axis, DemoCamera, GenICamCamera, Recorder, info, list_cameras, open_source


def noise(*shape):
    return np.random.default_rng(0).integers(1, 250, shape, dtype="uint8")


def record(source, path, **options):
    with Recorder(source, path, **options) as recorder:
        recorder.wait()
    return zarr.open_array(path / "0")[:]


@pytest.fixture
def video(tmp_path):
    write_video(tmp_path / "in.avi", noise(6, 24, 40, 3))
    return tmp_path / "in.avi"


def test_a_video_gives_one_pass_in_red_green_blue(video, path):
    np.testing.assert_array_equal(record(video, path), np.moveaxis(noise(6, 24, 40, 3), -1, 1))
    assert open_source(video).describe().axes[0].scale == 1 / 25


def test_an_interval_goes_by_the_videos_own_clock(video, path):
    stored = record(video, path, interval=0.08)
    np.testing.assert_array_equal(stored, np.moveaxis(noise(6, 24, 40, 3)[::2], -1, 1))


def write_y4m(file, form, frames):
    head = f"YUV4MPEG2 W40 H24 F25:1 C{form}\n".encode()
    file.write_bytes(head + b"".join(b"FRAME\n" + frame.tobytes() for frame in frames))
    return f"opencv:{file}"


@pytest.mark.parametrize(("form", "dtype"), [("mono", "uint8"), ("mono16", "uint16")])
def test_a_gray_video_keeps_its_one_channel_and_its_bits(tmp_path, path, form, dtype):
    frames = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (3, 24, 40), dtype)
    np.testing.assert_array_equal(record(write_y4m(tmp_path / "a.y4m", form, frames), path), frames)


@pytest.mark.parametrize(("form", "planes"), [("mono12", 1), ("444p10", 3)])
def test_a_video_that_would_lose_bits_is_refused(tmp_path, form, planes):
    frames = noise(2, planes, 24, 40).astype("uint16")
    with pytest.raises(ValueError, match="over 8 bits a sample"):
        open_source(write_y4m(tmp_path / "a.y4m", form, frames))


@pytest.mark.parametrize(
    ("spec", "message"),
    [("scope.cfg", "as mm:scope.cfg"), ("genicam:", "names no file"), (DemoCamera, "Call Demo")],
)
def test_a_slip_in_naming_a_source_gives_the_remedy(spec, message):
    with pytest.raises((TypeError, ValueError), match=message):
        open_source(spec)


def test_a_generators_first_frame_has_the_time_when_it_was_taken(path):
    recorder = Recorder(iter(noise(2, 20, 30)), path)
    made = time()
    recorder.start().wait()
    first, second = zarr.open_array(path / "frames/time")[:]
    assert first <= made <= second


def test_a_webcam_that_is_unplugged_keeps_its_frames(video, path, monkeypatch):
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: capture(str(video)))
    with pytest.raises(RuntimeError, match=r"webcam 3.*stopped sending.*first 6 frames are saved"):
        record("opencv:3", path)


def test_an_absent_webcam_or_a_broken_video_gives_one_message(tmp_path, capfd):
    with pytest.raises(OSError, match=r"Cannot read webcam 63.*no other program"):
        open_source("opencv:63")
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    with pytest.raises(ValueError, match="complete video file"):
        open_source(tmp_path / "bad.mp4")


@pytest.mark.parametrize(("serial", "strongest"), [("0", 0), ("2", 2)], ids=["red", "blue"])
def test_genicam_colours_are_in_order(path, serial, strongest):
    stored = record(f"genicam:{SIMULATOR}#{serial}", path, frames=2)
    assert stored.sum(axis=(0, 2, 3)).argmax() == strongest


def test_genicam_frames_outlive_the_drivers_buffers():
    with closing(GenICamCamera(SIMULATOR)) as camera:
        frames = list(islice(camera.frames(threading.Event()), 2))
    assert all(frame.pixels.flags.owndata and frame.pixels.any() for frame in frames)


def test_a_genicam_camera_is_busy_until_it_is_closed_and_leaves_ctrl_c_alone():
    handler = signal.getsignal(signal.SIGINT)
    with closing(GenICamCamera(SIMULATOR)) as camera:
        assert signal.getsignal(signal.SIGINT) is handler
        with pytest.raises(OSError, match="Close whatever else is using it"):
            GenICamCamera(SIMULATOR)
        assert next(camera.frames(threading.Event())).pixels.any()
    GenICamCamera(SIMULATOR).close()


def test_a_recorder_that_is_refused_releases_the_camera(path):
    with pytest.raises(ValueError, match=r"exposure of Viky 0 cannot be set") as _kept_alive:
        Recorder(f"genicam:{SIMULATOR}", path, exposure_ms=5)
    GenICamCamera(SIMULATOR).close()


def test_a_bad_producer_or_serial_number(tmp_path):
    with pytest.raises(OSError, match=r"has no camera 7\. Choose one of 0, 1, 2"):
        open_source(f"genicam:{SIMULATOR}#7")
    with pytest.raises(FileNotFoundError, match="There is no file"):
        open_source(f"genicam:{tmp_path / 'bad.cti'}")
    (tmp_path / "bad.cti").write_text("no library")
    with pytest.raises(ValueError, match="Cannot load"):
        open_source(f"genicam:{tmp_path / 'bad.cti'}")


def test_a_generator_may_reuse_its_buffer(path):
    def frames():
        buffer = noise(20, 30)
        for value in range(5):
            buffer[:] = value
            yield buffer

    assert record(frames(), path)[:, 0, 0].tolist() == [0, 1, 2, 3, 4]


def test_items_that_could_be_stacks_or_colour_need_axes(path):
    volumes = noise(2, 3, 20, 30)
    with pytest.raises(ValueError, match="could be a stack or a colour image"):
        Recorder(list(volumes), path)
    axes = [Axis("t"), Axis("z", 3), Axis("y", 20), Axis("x", 30)]
    np.testing.assert_array_equal(record(iter(volumes), path, axes=axes), volumes)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (about := tmp_path / "acme-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[napari_chucky.sources]\nacme = acme_camera:make\n")
    (tmp_path / "acme_camera.py").write_text(
        "from napari_chucky import DemoCamera\nmake = lambda size='16': DemoCamera(int(size))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_another_package_can_register_a_source(plugin, path):
    record("acme:32", path, frames=2)
    assert info(path).shape == [2, 32, 32]
    with pytest.raises(ValueError, match=r"no kind of source called 'acne'.*, or acme"):
        open_source("acne:32")


def test_cameras_are_listed_by_the_names_that_open_them(plugin, monkeypatch):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(SIMULATOR.parent))
    specs = {camera.spec for camera in list_cameras()}
    assert {"demo", "mm:demo", "acme", f"genicam:{SIMULATOR}#1"} <= specs
