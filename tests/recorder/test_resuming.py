import pytest
import zarr
from recorder.cameras import AXES, Pushing, Scripted, assert_holds, column

from napari_chucky import Axis, DemoCamera, Recorder, Settings, info

CHANNELS = (Axis("t"), Axis("c", 3), *AXES[1:])


def record(path, numbers, axes=AXES, **options):
    recorder = Recorder(Scripted(lambda stop: numbers, axes), path, resume=True, **options).start()
    recorder.wait()
    return recorder


def test_the_limit_counts_new_frames_and_the_stats_count_all(path):
    record(path, [0, 2], settings=Settings(codec="none", chunks={"t": 4}))
    recorder = record(path, range(7, 99), frames=4)
    assert_holds(path, [0, None, 2, 7, 8, 9, 10])
    assert info(path).settings["codec"] == "none"
    stats = recorder.stats
    assert (stats.frames_in, stats.frames_committed, recorder.frames_expected) == (7, 7, 7)
    assert (stats.frames_dropped, recorder.dropped_before) == (1, 1)


def test_an_unfinished_time_point_is_skipped_so_that_channels_stay_in_step(path):
    record(path, range(4), CHANNELS)
    record(path, range(10, 13), CHANNELS)
    assert_holds(path, [0, 1, 2, 3, None, None, 10, 11, 12])
    assert column(path, "status") == [0, 0, 0, 0, 1, 1, 0, 0, 0]


def test_the_store_remembers_how_frames_were_grouped_and_how_many_fit(path):
    grouped = [Axis("t", 3), Axis("z", 2), *AXES[1:]]
    Recorder(Scripted(lambda stop: range(2)), path, axes=grouped).start().wait()
    record(path, range(2, 99))
    assert zarr.open_array(path / "0").shape == (3, 2, 16, 24)
    assert_holds(path, range(6))
    with pytest.raises(ValueError, match="room for 0 frames"):
        record(path, range(9))


def test_the_pace_may_change(path):
    for fps in (None, 500, 250):
        Recorder(DemoCamera(16, fps=fps), path, frames=2, resume=True).start().wait()
    assert info(path).frames == 6


def test_a_store_with_no_frames_can_be_resumed(path):
    Recorder(Pushing(), path).start().stop()
    record(path, range(2))
    assert_holds(path, range(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": (Axis("t"), Axis("y", 8), Axis("x", 24))}, "size of axis 'y' is 16, not 8"),
        ({"axes": CHANNELS}, "'t, y, x', not 't, c, y, x'"),
        ({"settings": Settings(codec="none")}, "codec is 'blosc-zstd', not 'none'"),
    ],
)
def test_what_contradicts_the_store_is_refused(path, options, message):
    record(path, range(2))
    with pytest.raises(ValueError, match=message):
        record(path, range(3), **options)
    assert_holds(path, range(2))
