import threading

import numpy as np
import pytest
import zarr
from recorder.cameras import AXES, FRAME_BYTES, Pushing, Scripted, assert_holds, pixels, until

from napari_chucky import Axis, DemoCamera, Frame, LiveView, Recorder, info

TWO_CHANNELS = [Axis("t"), Axis("c", 2), *AXES[1:]]


def record(source, path, **options):
    with Recorder(source, path, **options) as recorder:
        recorder.wait()
    return recorder


def test_every_nth_keeps_whole_time_points_and_only_their_losses(path):
    numbers = [0, 1, 2, 3, 4, 5, 6, 13, 14, 15, 16, 17, 18, 19]
    record(Scripted(lambda stop: numbers, TWO_CHANNELS), path, every=3)
    assert_holds(path, [0, 1, 6, None, None, 13, 18, 19])


def test_every_nth_stretches_the_time_axis_and_still_takes_one_pass(path):
    axes = [Axis("t", scale=0.5, unit="s"), *AXES[1:]]
    source = Scripted(lambda stop: range(99), axes, can_wait=True, default_frames=7)
    assert record(source, path, every=3).layout.axes[0].scale == 1.5
    assert_holds(path, [0, 3, 6])


def test_an_interval_keeps_to_its_grid(path):
    times = [0, 0.6, 1.3, 1.9, 2.1, 5.5, 5.9, 6.0]
    frames = [Frame(pixels(n), 100 + seconds) for n, seconds in enumerate(times)]
    record(Scripted(lambda stop: frames), path, interval=1)
    assert_holds(path, [0, 2, 4, 5, 7])


@pytest.mark.parametrize("can_wait", [False, True])
def test_a_region(path, can_wait):
    source = Scripted(lambda stop: range(2), can_wait=can_wait)
    record(source, path, region={"y": (2, 9), "x": slice(5, None)})
    expected = [pixels(n)[2:9, 5:] for n in range(2)]
    np.testing.assert_array_equal(zarr.open_array(path / "0"), expected)
    assert info(path).metadata["region"] == {"y": [2, 9], "x": [5, 24]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": {"y": (0, 17)}}, "end along y must be from 1 to 16"),
        ({"region": {"z": (0, 1)}}, "Use y, x"),
        ({"region": (0, 0, 4, 4)}, "region must be like"),
        ({"every": 0}, "every must be at least 1"),
        ({"every": 2, "interval": 1}, "Choose one"),
        ({"max_bytes": 10}, "may not hold even one frame"),
        ({"numbered": True, "overwrite": True}, "always starts a new store"),
    ],
)
def test_bad_options(path, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Recorder(Pushing(), path, **options).start()
    assert not path.exists()


@pytest.mark.parametrize(("fps", "least"), [(None, 0.7), (1000, 0.2)])
def test_a_size_ends_the_recording_before_it_is_passed(path, fps, least):
    recorder = record(DemoCamera(256, fps=fps), path, max_bytes=8_000_000)
    assert least * 8e6 < info(path).stored_bytes <= 8e6
    assert (recorder.stop_reason, info(path).dropped) == ("The recording has reached its size.", 0)


def test_numbered_names_never_meet(path):
    record([pixels(0)], path)
    recorders = [Recorder([pixels(0)], path, numbered=True) for _ in range(2)]
    assert [r.path.name for r in recorders] == ["run_002.ome.zarr", "run_003.ome.zarr"]


def test_a_live_view_shows_frames_and_records_none_from_before(path):
    with LiveView(camera := Pushing()) as live:
        camera.send(range(5))
        np.testing.assert_array_equal(live.latest.pixels, pixels(4))
        with Recorder(live, path):
            camera.send([5, 6, 8])
        camera.send([9])
        assert live.latest.number == 9
    assert_holds(path, [5, 6, None, 8])


def test_pretrigger_frames_come_first_and_outside_the_limit(path):
    with LiveView(camera := Pushing(), pretrigger=600, ring_bytes=6 * FRAME_BYTES) as live:
        camera.send(range(20))
        with Recorder(live, path, frames=2) as recorder:
            until(lambda: recorder.stats.frames_in == 6)
            camera.send(range(20, 24))
            recorder.wait()
    assert_holds(path, range(14, 22))
    assert recorder.frames_expected == 8


def test_a_full_ring_loses_nothing_to_the_frames_that_follow(path, disk_ready):
    with LiveView(camera := Pushing(), pretrigger=600, ring_bytes=6 * FRAME_BYTES) as live:
        camera.send(range(20))
        with Recorder(live, path, backlog_bytes=FRAME_BYTES, when_full="wait"):
            camera.send(range(20, 24))
            disk_ready.set()
    assert_holds(path, range(14, 24))


def test_the_ring_forgets_by_age_and_starts_at_a_time_point(path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("napari_chucky._sources.live.monotonic", lambda: clock[0])
    with LiveView(camera := Pushing(TWO_CHANNELS), pretrigger=4.5) as live:
        for clock[0] in range(10):
            camera.send([clock[0]])
        assert live.held_seconds == 4
        Recorder(live, path).start().stop()
    assert_holds(path, [6, 7, 8, 9])


def test_a_live_source_that_fails_ends_its_recording_with_the_cause(path):
    go = threading.Event()

    def script(stop):
        go.wait()
        yield 0
        raise OSError("cable out")

    with LiveView(Scripted(script)) as live:
        recorder = Recorder(live, path).start()
        go.set()
        with pytest.raises(RuntimeError, match="cable out"):
            recorder.wait()
        assert not live.running
    assert_holds(path, [0])
