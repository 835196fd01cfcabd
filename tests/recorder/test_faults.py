import errno
import shutil
import threading
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from recorder.cameras import Pushing, Scripted, assert_holds, pixels, until

from napari_chucky import Axis, Frame, Recorder, Settings, WriteError, info
from napari_chucky._recorder import reader, stall
from napari_chucky._writer.sinks.filesystem import FolderSink

LARGE = (Axis("t"), Axis("y", 512), Axis("x", 512))


@pytest.mark.parametrize("can_wait", [True, False])
def test_a_source_that_fails_leaves_what_came_before(path, can_wait):
    def script(stop):
        yield from range(3)
        raise OSError("USB link lost")

    recorder = Recorder(Scripted(script, can_wait=can_wait), path).start()
    with pytest.raises(RuntimeError, match=r"USB link lost\. The first 3 frames are saved"):
        recorder.wait()
    recorder.stop()
    assert_holds(path, range(3))
    assert recorder.state == "failed"
    assert isinstance(recorder.error.__cause__, OSError)


def test_a_bare_array_is_refused_with_the_remedy(path):
    source = SimpleNamespace(describe=Pushing().describe, frames=lambda stop: iter([pixels(0)]))
    with pytest.raises(RuntimeError, match=r"each image as a Frame\(pixels\)"):
        Recorder(source, path).start().wait()


def test_leaving_the_block_raises_an_error_that_nobody_has_seen(path):
    def experiment():
        with Recorder(camera := Pushing(), path):
            camera.send(range(2))
            camera.fail(TimeoutError())

    with pytest.raises(RuntimeError, match="failed: TimeoutError"):
        experiment()
    assert_holds(path, range(2))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (pixels(0, (8, 8)), "Frame 2 is 8×8, but this recording is 16×24"),
        (pixels(0, (1, 24)), "Frame 2 is 1×24"),
        (pixels(0).astype("uint8"), "Frame 2 is uint8, but this recording is uint16"),
    ],
)
def test_a_change_of_shape_or_type_ends_the_recording(path, odd, message):
    with pytest.raises(ValueError, match=message):
        Recorder(Scripted(lambda stop: [0, 1, Frame(odd), 3]), path).start().wait()
    assert_holds(path, range(2))


def test_a_change_of_shape_does_not_raise_in_the_camera_callback(path):
    recorder = Recorder(camera := Pushing(), path).start()
    camera.send([0])
    camera.send([1], (8, 8))
    with pytest.raises(ValueError, match="Frame 1 is 8×8"):
        recorder.wait()
    assert_holds(path, [0])


def test_big_endian_and_strided_frames_are_stored_as_they_look(path):
    frames = [Frame(pixels(0).astype(">u2")), Frame(np.asfortranarray(pixels(1)))]
    Recorder(Scripted(lambda stop: frames), path).start().wait()
    assert_holds(path, range(2))


def test_a_stall_is_reported_and_the_recording_goes_on(path, monkeypatch, caplog):
    monkeypatch.setattr(stall, "STALL_SECONDS", 0.2)
    with Recorder(camera := Pushing(), path) as recorder:
        camera.send([0])
        until(lambda: recorder.stats.frames_committed == 1 and "No frame has come" in caplog.text)
        assert recorder.state == "stalled"
        assert "The first frame is saved" in recorder.message
        camera.send([1])
    assert_holds(path, range(2))


def test_a_source_that_hangs_does_not_keep_the_store_open(path, monkeypatch, caplog):
    monkeypatch.setattr(reader, "GRACE_SECONDS", 0.1)
    unstuck = threading.Event()

    def script(stop):
        yield from range(2)
        unstuck.wait()
        yield 2

    with Recorder(Scripted(script), path) as recorder:
        until(lambda: recorder.stats.frames_in == 2)
    unstuck.set()
    assert_holds(path, range(2))
    assert "has not stopped" in caplog.text


def test_a_disk_error_ends_the_recording_even_while_the_source_is_quiet(path, monkeypatch):
    def unplugged(*_):
        raise OSError(errno.EIO, "Input/output error")

    recorder = Recorder(camera := Pushing(), path).start()
    camera.send(range(3))
    until(lambda: recorder.stats.frames_committed == 3)
    monkeypatch.setattr(FolderSink, "put", unplugged)
    camera.send([3])
    with pytest.raises(WriteError, match=r"Input/output error\. The first 3 frames are saved"):
        recorder.wait()
    np.testing.assert_array_equal(zarr.open_array(path / "0")[:3], [pixels(n) for n in range(3)])


@pytest.fixture
def small_disk(monkeypatch, tmp_path):
    """Makes `tmp_path` look like a disk of 100 MB."""

    def usage(_):
        files = (file.stat() for file in tmp_path.rglob("*") if file.is_file())
        used = sum(min(s.st_size, getattr(s, "st_blocks", s.st_size) * 512) for s in files)
        return SimpleNamespace(free=100_000_000 - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return lambda: usage(tmp_path).free


@pytest.mark.parametrize(
    ("facts", "most_left"), [({"can_wait": True}, 20e6), ({}, 100e6)], ids=["waits", "free"]
)
def test_it_stops_cleanly_before_the_disk_fills(path, small_disk, facts, most_left):
    recorder = Recorder(Scripted(lambda stop: count(), LARGE, **facts), path, frames=1000).start()
    with pytest.raises(WriteError, match="Stopped before the disk fills"):
        recorder.wait()
    found = info(path)
    assert 0 < small_disk() < most_left
    assert (found.complete, found.dropped, found.frames) == (True, 0, recorder.stats.frames_in)
    assert found.frames > 50
    last = zarr.open_array(path / "0")[-1]
    np.testing.assert_array_equal(last, pixels(found.frames - 1, (512, 512)))


@pytest.mark.parametrize(
    ("codec", "limit"),
    [("none", {"frames": 200}), ("none", {"seconds": 20}), ("blosc-zstd", {"frames": 10**6})],
)
def test_a_run_that_cannot_fit_is_refused(path, small_disk, codec, limit):
    source = Scripted(lambda stop: count(), LARGE, frame_rate=10)
    with pytest.raises(WriteError, match="cannot fit in the 100 MB"):
        Recorder(source, path, Settings(codec=codec), **limit).start()
    assert not path.exists()


def test_a_run_that_fits_once_compressed_is_recorded(path, small_disk):
    flat = Frame(np.full((512, 512), 7, "uint16"))
    source = Scripted(lambda stop: [flat] * 300, LARGE, can_wait=True)
    Recorder(source, path, frames=300).start().wait()
    assert info(path).frames == 300
