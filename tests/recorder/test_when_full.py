import threading

import pytest
from recorder.cameras import FRAME_BYTES, Pushing, Scripted, assert_holds, column, pixels, until

from napari_chucky import Axis, Frame, Recorder, WriteError, info

FOUR_FRAMES = 4 * FRAME_BYTES


def test_the_backlog_rides_out_a_stall(path, disk_ready):
    with Recorder(camera := Pushing(), path) as recorder:
        camera.send(range(500))
        assert (recorder.stats.frames_in, recorder.stats.frames_committed) == (500, 0)
        disk_ready.set()
    assert_holds(path, range(500))


def test_a_free_running_source_drops_and_later_frames_keep_their_index(path, disk_ready, caplog):
    with Recorder(camera := Pushing(), path, backlog_bytes=FOUR_FRAMES) as recorder:
        camera.send(range(7))
        assert (recorder.stats.backlog_fill, recorder.stats.frames_dropped) == (1, 3)
        disk_ready.set()
        until(lambda: recorder.stats.backlog_fill == 0)
        camera.send([7, 8])
    assert_holds(path, [0, 1, 2, 3, None, None, None, 7, 8])
    assert column(path, "status") == [0, 0, 0, 0, 2, 2, 2, 0, 0]
    assert info(path).dropped_ranges == [[4, 7]]
    assert caplog.text.count("dropped") == 1


@pytest.mark.parametrize(
    ("facts", "when_full"), [({"can_wait": True, "frame_rate": 1000}, None), ({}, "wait")]
)
def test_waiting_loses_nothing(path, disk_ready, facts, when_full):
    source = Scripted(lambda stop: range(20), **facts)
    with Recorder(source, path, when_full=when_full, backlog_bytes=FOUR_FRAMES) as recorder:
        until(lambda: recorder.state == "falling behind")
        assert recorder.stats.frames_in == 4
        disk_ready.set()
        recorder.wait()
    assert_holds(path, range(20))


def test_a_callback_waits_only_if_asked_to(path, disk_ready):
    with Recorder(camera := Pushing(), path, when_full="wait", backlog_bytes=FOUR_FRAMES) as r:
        driver = threading.Thread(target=camera.send, args=[range(20)])
        driver.start()
        until(lambda: r.stats.backlog_fill == 1)
        disk_ready.set()
        driver.join()
    assert_holds(path, range(20))


@pytest.mark.parametrize(("size", "ahead"), [(512, 1), (128, 32)])
def test_a_source_that_can_wait_is_not_read_far_ahead(path, disk_ready, size, ahead):
    taken, axes = [], [Axis("t"), Axis("y", size), Axis("x", size)]
    source = Scripted(lambda stop: (taken.append(n) or n for n in range(80)), axes, can_wait=True)
    with Recorder(source, path) as recorder:
        until(lambda: taken)
        assert not recorder.wait(0.2)
        assert len(taken) <= ahead
        disk_ready.set()
        recorder.wait()
    assert column(path, "number") == list(range(80))


def test_stop_ends_the_recording_with_no_gap(path, disk_ready):
    recorder = Recorder(camera := Pushing(), path, when_full="stop", backlog_bytes=FOUR_FRAMES)
    recorder.start()
    camera.send(range(9))
    disk_ready.set()
    with pytest.raises(WriteError, match=r"fell behind.*first 4 frames are saved"):
        recorder.wait()
    assert_holds(path, range(4))
    assert recorder.stats.frames_dropped == 0


def test_a_gap_in_the_camera_numbers_is_dropped_frames_up_to_the_limit(path):
    recorder = Recorder(Scripted(lambda stop: [10, 11, 14, 30]), path, frames=7).start()
    recorder.wait()
    assert_holds(path, [10, 11, None, None, 14, None, None])
    assert info(path).dropped_ranges == [[2, 4], [5, 7]]
    assert recorder.stats.frames_dropped == 4


def test_a_counter_that_is_reset_is_no_loss(path):
    numbers = [5, 6, 0, 1, 1 << 31]
    source = Scripted(lambda stop: [Frame(pixels(i), number=n) for i, n in enumerate(numbers)])
    Recorder(source, path).start().wait()
    assert_holds(path, range(5))
    assert column(path, "number") == numbers
