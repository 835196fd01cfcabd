import gc
import threading
import weakref
from itertools import count

import numpy as np
import psutil
import pytest
import tensorstore as ts
import zarr
from recorder.cameras import AXES, Pushing, Scripted, assert_holds, column, pixels, until

from napari_chucky import Axis, DemoCamera, Frame, Recorder, Settings, Writer, info

CHANNELS = (Axis("t"), Axis("c", 3), *AXES[1:])


def endless(**facts):
    return Scripted(lambda stop: count(), **facts)


@pytest.mark.parametrize(
    "facts", [{"can_wait": True}, {"can_wait": True, "frame_rate": 500}, {}], ids=str
)
def test_it_records_exactly_the_frames_asked_for(path, facts):
    with Recorder(endless(**facts), path, frames=40) as recorder:
        assert recorder.wait()
    assert_holds(path, range(40))
    assert column(path, "number") == list(range(40))
    stats = recorder.stats
    assert (stats.frames_in, stats.frames_committed, stats.frames_dropped) == (40, 40, 0)
    assert (recorder.state, recorder.running, recorder.message) == ("done", False, "")


def test_the_demo_reads_back_in_tensorstore(path):
    with Recorder(DemoCamera(96), path, Settings(codec="blosc-lz4", levels=2), frames=9) as r:
        r.wait()
    frames = DemoCamera(96).frames(threading.Event())
    stored = ts.open({"driver": "zarr3", "kvstore": (path / "0").as_uri()}).result()
    np.testing.assert_array_equal(stored.read().result(), [next(frames).pixels for _ in range(9)])
    assert (info(path).levels, info(path).settings["codec"]) == (2, "blosc-lz4")


def test_it_ends_with_its_source_and_keeps_the_camera_times(path):
    source = Scripted(lambda stop: (Frame(pixels(n), time=100.5 + n) for n in range(3)))
    Recorder(source, path).start().wait()
    assert_holds(path, range(3))
    assert column(path, "time") == [100.5, 101.5, 102.5]


def test_seconds_end_a_recording_even_if_no_frame_comes(path):
    assert Recorder(Pushing(), path, seconds=0.1).start().wait()
    assert (info(path).frames, info(path).complete) == (0, True)


def test_seconds_limit_a_paced_source(path):
    Recorder(DemoCamera(16, fps=50), path, seconds=0.3).start().wait()
    assert 1 <= info(path).frames <= 16


def test_wait_returns_false_on_a_timeout(path):
    with Recorder(Pushing(), path) as recorder:
        assert not recorder.wait(0.01)


def test_stop_keeps_the_frames_that_a_camera_still_holds(path):
    def script(stop):
        yield 0
        stop.wait()
        yield from (1, 2)

    with Recorder(Scripted(script), path):
        pass
    assert_holds(path, range(3))


def test_an_exception_in_the_block_still_saves_the_frames(path):
    def experiment():
        with Recorder(camera := Pushing(), path):
            camera.send(range(5))
            raise KeyError

    with pytest.raises(KeyError):
        experiment()
    assert_holds(path, range(5))


def test_axes_regroup_the_frames_and_a_fixed_size_ends_the_run(path):
    axes = [Axis("t", 2), Axis("z", 4), *AXES[1:]]
    Recorder(endless(can_wait=True), path, axes=axes).start().wait()
    assert zarr.open_array(path / "0").shape == (2, 4, 16, 24)
    assert_holds(path, range(8))


def test_a_pause_holds_a_source_that_can_wait(path):
    def script(stop):
        yield 0
        recorder.pause()
        yield from range(1, 6)

    recorder = Recorder(Scripted(script, can_wait=True), path)
    with recorder:
        until(lambda: recorder.state == "paused")
        assert not recorder.wait(0.2)
        assert recorder.stats.frames_in <= 2
        recorder.resume()
        recorder.wait()
    assert_holds(path, range(6))


def test_a_pause_leaves_out_whole_time_points_of_a_free_running_source(path):
    with Recorder(camera := Pushing(CHANNELS), path) as recorder:
        camera.send([0])
        recorder.pause()
        camera.send(range(1, 7))
        recorder.resume()
        camera.send(range(7, 12))
    assert_holds(path, [0, 1, 2, 9, 10, 11])
    assert info(path).dropped == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames": 0}, "frames must be at least 1"),
        ({"frames": 2.5}, "frames must be a whole number"),
        ({"seconds": -1}, "seconds must be a number above 0"),
        ({"when_full": "block"}, "one of wait, drop, stop"),
        ({"backlog_bytes": 0}, "backlog_bytes must be at least 1"),
        ({"axes": [Axis("t"), Axis("y", 8), Axis("x", 8)]}, "delivers 16×24"),
        ({"axes": [Axis("t", 2), *AXES[1:]], "frames": 3}, "room for 2 frames"),
        ({"overwrite": True, "resume": True}, "Choose one"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(path, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Recorder(endless(), path, **arguments).start()
    assert not path.exists()


def test_a_store_is_replaced_only_when_asked(path):
    Recorder(endless(), path, frames=5).start().wait()
    with pytest.raises(FileExistsError):
        Recorder(endless(), path, frames=2).start()
    assert_holds(path, range(5))
    Recorder(endless(), path, frames=2, overwrite=True).start().wait()
    assert_holds(path, range(2))


def test_a_store_that_is_being_written_is_not_replaced(path):
    with Writer(path) as writer:
        writer.append(pixels(0))
        with pytest.raises(FileExistsError, match="being written"):
            Recorder(Pushing(), path, overwrite=True).start().wait()
    assert_holds(path, [0])


def test_a_recorder_records_once(path):
    recorder = Recorder(endless(), path, frames=1)
    with pytest.raises(RuntimeError, match="has not started"):
        recorder.wait()
    recorder.start().wait()
    with pytest.raises(RuntimeError, match="records once"):
        recorder.start()


def test_a_finished_recorder_frees_its_source_without_the_collector(path):
    source = endless()
    alive = weakref.ref(source)
    gc.disable()
    try:
        Recorder(source, path, frames=2).start().wait()
        del source
        until(lambda: alive() is None)
    finally:
        gc.enable()


def test_200_recordings_leak_nothing(path):
    process, camera = psutil.Process(), Pushing([Axis("t"), Axis("y", 256), Axis("x", 256)])
    handles = getattr(process, "num_fds", None) or process.num_handles

    def cycles(number):
        for _ in range(number):
            with Recorder(camera, path, Settings(levels=1), overwrite=True):
                camera.send(range(4), (256, 256))
        until(lambda: not any(t.name == "chucky-recorder" for t in threading.enumerate()))
        gc.collect()
        return threading.active_count(), handles(), process.memory_info().rss

    threads, files, memory = cycles(20)
    after = cycles(180)
    assert after[0] <= threads
    assert after[1] <= files
    assert after[2] - memory < 40e6  # one kept backlog a cycle would be 94 MB
    assert info(path).frames == 4
