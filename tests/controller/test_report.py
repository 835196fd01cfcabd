"""The status line, from made-up figures."""

from functools import partial
from types import SimpleNamespace

import pytest

from napari_chucky import Axis, Description, Stats
from napari_chucky._controller import pacer, report
from napari_chucky._controller.pace import History
from napari_chucky._recorder.job import plan_job

AXES = [Axis("t"), Axis("y", 8), Axis("x", 8)]


def after_five_seconds(path, fill, compressing, *, can_wait=False, rate=10):
    """`fill` and `compressing`, the seconds that each worker has spent, are functions of time."""
    job = plan_job(Description("it", AXES, "uint8", frame_rate=rate, can_wait=can_wait))
    recorder = SimpleNamespace(state="keeping up", path=path, frames_expected=200, message="")
    take, history = SimpleNamespace(job=job, recorder=recorder), History(64)
    for tick in range(11):
        now = tick / 2
        stages = {"compress": compressing(now) * job.layout.budget.workers}
        stats = Stats(
            frames_in=5 * tick, backlog_fill=fill(now), stage_seconds=stages, backend="cpu"
        )
        history.add(stats, now)
    return take, stats, history


@pytest.mark.parametrize(
    ("fill", "compressing", "source", "text"),
    [
        (lambda t: 0.0, lambda t: t, {}, "Keeping up."),
        (lambda t: 0.8 - t / 10, lambda t: t, {}, "Keeping up."),
        (lambda t: 1.0, lambda t: t, {"can_wait": True, "rate": None}, "Keeping up."),
        (lambda t: 0.15 + t / 20, lambda t: t, {}, "compression is the limit, buffer full in 12 s"),
        (lambda t: 0.15 + t / 20, lambda t: 99, {}, "the disk is the limit, buffer full in 12 s"),
        (lambda t: 1.0, lambda t: t, {"can_wait": True}, "the source has to wait"),
    ],
    ids=["empty", "draining", "unpaced", "processor", "disk of late", "held back"],
)
def test_the_line_sees_a_full_buffer_coming(path, fill, compressing, source, text):
    assert text in report.progress(*after_five_seconds(path, fill, compressing, **source)).text


@pytest.mark.parametrize(
    ("fill", "compressing", "share"),
    [
        (lambda t: 0.0, lambda t: t / 5, 1),
        (lambda t: 0.0, lambda t: t, pacer.LEAST_SHARE),
        (lambda t: 0.15 + t / 20, lambda t: 0, pacer.LEAST_SHARE),
    ],
    ids=["room", "busy", "filling"],
)
def test_drawing_gives_way_to_a_writer_near_its_limit(path, fill, compressing, share):
    assert pacer.drawing_share(report.load(*after_five_seconds(path, fill, compressing))) == share


def test_a_costly_refresh_puts_off_the_next_but_not_for_ever(monkeypatch):
    clocks = {"monotonic": 0.0, "thread_time": 0.0}
    for name in clocks:
        monkeypatch.setattr(pacer, name, partial(clocks.get, name))
    paced, due = pacer.Pacer(), []
    for seconds, worked in ((1, 0.1), (2.5, 0.1), (4, 3), (5, 3)):
        clocks.update(monotonic=seconds, thread_time=worked)
        due.append(paced.due(0.05, longest_seconds=5))
    assert due == [False, True, False, True]


def test_a_bounded_run_tells_the_time_left(path):
    state = after_five_seconds(path, lambda t: 0, lambda t: 0)
    assert report.completion(*state) == (0.25, "50 of 200 frames, 15 s left")
    assert state[2].moments[-1].bytes_in_per_second == 640


def test_frames_from_before_the_first_look_are_no_burst():
    history = History(64)
    for now in (0, 1):
        history.add(Stats(frames_in=50 + 10 * now), now)
    assert history.moments[-1].frames_per_second == 10
