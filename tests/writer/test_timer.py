from itertools import pairwise

import numpy as np
import pytest

from napari_chucky import Axis, Settings, plan
from napari_chucky._writer.timer import CommitTimer


def commits(frames_at, depth):
    """The time and the frames of each commit, if the timer is asked after each frame and poll."""
    axes = [Axis("t"), Axis("y", 2048), Axis("x", 2048)]
    tier = plan(axes, "uint16", Settings(backend="cpu", chunks={"t": depth})).tiers[0]
    timer, made = CommitTimer(tier, 0.0, 0), []
    for now in np.arange(0, 30, 0.002):
        if timer.is_due(now, frames := int(frames_at(now))):
            timer.restart(now, frames)
            made.append((now, frames))
    return made


@pytest.mark.parametrize("depth", [1, 16, 64])
@pytest.mark.parametrize("rate", [3, 20, 45, 150, 400])
def test_commits_are_never_over_2_s_apart(rate, depth):
    times = [0, *(now for now, _ in commits(lambda now: rate * now, depth)), 30]
    assert max(b - a for a, b in pairwise(times)) < 2.01
    assert len(times) < 45


@pytest.mark.parametrize("rate", [60, 150, 400])
def test_a_fast_recording_commits_only_whole_chunks(rate):
    assert {frames % 64 for _, frames in commits(lambda now: rate * now, 64)} == {0}


def test_a_slow_recording_shows_its_first_frames_after_half_a_second():
    assert commits(lambda now: 10 * now, 64)[0][0] == pytest.approx(0.5, abs=0.01)


def test_a_camera_that_stops_just_short_of_a_whole_chunk_is_still_committed():
    assert commits(lambda now: min(200 * now, 63), 64) == [(pytest.approx(1.95, abs=0.06), 63)]
