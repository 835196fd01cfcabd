import threading
from itertools import islice

import numpy as np
import pytest

from napari_chucky import DemoCamera


def frames_of(camera, count):
    return np.array([f.pixels for f in islice(camera.frames(threading.Event()), count)])


def test_a_seed_gives_the_same_frames():
    first, again, other = (frames_of(DemoCamera(64, seed=seed), 3) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_no_frame_repeats_the_one_before():
    frames = frames_of(DemoCamera(64), 200)
    assert (frames[1:] != frames[:-1]).mean(axis=(1, 2)).min() > 0.5


def test_cells_are_bright_on_the_sensor_offset_and_noisier_than_it():
    frame = frames_of(DemoCamera(400), 1)[0].astype(float)
    level = (frame[:, 1:] + frame[:, :-1]) / 2
    step = np.abs(np.diff(frame, axis=1))
    assert 100 < np.median(frame) < 140
    assert 0.05 < (frame > 200).mean() < 0.5
    assert np.median(step[level > 600]) > 3 * np.median(step[level < 140]) > 0


def test_the_cells_move():
    bright = frames_of(DemoCamera(256), 60) > 400
    assert (bright[0] & bright[1]).sum() > 2 * (bright[0] & bright[59]).sum()


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (500, 3), (65, 33)])
def test_any_size_works(shape):
    assert frames_of(DemoCamera(shape), 300).shape == (300, *shape)


def test_fps_holds_frames_back_and_sets_the_time_scale():
    camera = DemoCamera(16, fps=100)
    times = [frame.time for frame in islice(camera.frames(threading.Event()), 11)]
    assert times[-1] - times[0] > 0.05
    assert (camera.describe().axes[0].scale, camera.describe().axes[0].unit) == (0.01, "second")


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf"), "fast"])
def test_an_impossible_rate_is_refused(fps):
    with pytest.raises(ValueError, match="fps must be a number above 0"):
        DemoCamera(fps=fps)
